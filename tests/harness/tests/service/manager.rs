//! A service manager: it passes a socket and credentials, and listens for notifications.

use std::{collections::BTreeMap, fs, os::fd::AsFd, path::PathBuf, process::Command};

use ca2ad_tests::{DEADLINE, Process, temp_dir};
use tempfile::TempDir;
use tokio::{net::UnixDatagram, time::timeout};

use crate::assert_has;

/// systemd drops a longer message.
const MAX_MESSAGE_BYTES: usize = 4096;

pub struct Manager {
    /// Added to the service's environment.
    pub env: BTreeMap<&'static str, String>,
    notifications: UnixDatagram,
    dir: TempDir,
}

impl Manager {
    pub fn new() -> Self {
        let dir = temp_dir();
        let path = |name| dir.path().join(name).to_str().unwrap().to_owned();
        fs::create_dir(path("credentials")).unwrap();
        let env = [("NOTIFY_SOCKET", path("notify")), ("CREDENTIALS_DIRECTORY", path("credentials"))].into();
        Self { env, notifications: UnixDatagram::bind(path("notify")).unwrap(), dir }
    }

    pub fn with_watchdog() -> Self {
        let mut manager = Self::new();
        manager.env.insert("WATCHDOG_USEC", "200000".into());
        manager
    }

    pub fn credential(&self, name: &str) -> PathBuf {
        self.dir.path().join("credentials").join(name)
    }

    pub fn start(&self, mut service: Command) -> Process {
        Process::spawn(service.envs(&self.env))
    }

    /// Like systemd, the caller keeps the socket open too.
    pub fn activate(&self, service: Command, socket: impl AsFd) -> Process {
        // Only a shell can number a descriptor and learn the service's pid without unsafe code.
        let script = r#"LISTEN_PID=${LISTEN_PID:-$$} LISTEN_FDS=${LISTEN_FDS:-1} exec "$@" 3<&0 4<&0 0</dev/null"#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script, "sh"]).arg(service.get_program()).args(service.get_args()).envs(&self.env);
        Process::spawn_with_stdin(&mut shell, socket.as_fd().try_clone_to_owned().unwrap().into())
    }

    pub async fn next(&self) -> String {
        let mut buffer = [0; 2 * MAX_MESSAGE_BYTES];
        let length = timeout(DEADLINE, self.notifications.recv(&mut buffer)).await.expect("a notification").unwrap();
        assert!(length <= MAX_MESSAGE_BYTES);
        String::from_utf8(buffer[..length].into()).unwrap()
    }

    /// The next message with a line that starts so.
    pub async fn told(&self, start: &str) -> String {
        let skip_others = async {
            loop {
                let message = self.next().await;
                if message.lines().any(|line| line.starts_with(start)) {
                    return message;
                }
            }
        };
        timeout(DEADLINE, skip_others).await.unwrap_or_else(|_| panic!("never told {start:?}"))
    }

    /// The service must exit 1 without having been ready, and give the cause to both its log and the manager.
    pub async fn refuses(&self, mut service: Process, cause: &str) {
        loop {
            let message = self.next().await;
            assert!(!message.contains("READY=1"), "it started");
            if message.starts_with("STATUS=not serving: ") {
                assert_has(&message, cause);
                break;
            }
        }
        let exit = service.exit().await;
        assert_eq!(exit.code, Some(1));
        assert_has(&exit.stderr, cause);
    }
}
