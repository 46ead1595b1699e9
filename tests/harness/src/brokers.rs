//! NATS servers on loopback, under the example config that the package ships.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU16, Ordering},
};

use ca2ad_fleet::broker::{Broker, STREAM};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{net::TcpStream, sync::watch, task::JoinHandle};

use crate::{Node, Process, Signal, ca2actl, temp_dir, wait_for};

const CONFIG: &str = include_str!("../../../packaging/nats/nats-server.conf");
const USERS: &str = include_str!("../../../packaging/nats/users.conf");
const NODES: usize = 12;

/// Its users are those of the example, with `node-1` to `node-12`, `intruder`, who may do all that the operator may, and
/// `heartbeat-only`, who cannot write to the bucket.
pub struct Brokers {
    servers: Vec<Option<Process>>,
    pub addresses: Vec<SocketAddr>,
    users_ca: Authority,
    servers_ca: Authority,
    dir: TempDir,
}

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Brokers {
    /// One server or a cluster, with the stream and the bucket set up.
    pub async fn start(count: usize) -> Self {
        let (dir, users_ca, servers_ca) = (temp_dir(), Authority::new("users"), Authority::new("servers"));
        let addresses: Vec<_> = (0..count).map(|_| free_address()).collect();
        let routes: Vec<_> = (0..count).map(|_| free_address()).collect();
        let urls: Vec<_> = routes.iter().map(|route| format!("tls://{route}")).collect();
        for (number, (address, route)) in addresses.iter().zip(&routes).enumerate() {
            let home = dir.path().join(format!("server-{number}"));
            servers_ca.issue("127.0.0.1", &home);
            let own = format!("server_name: s{number}\nlisten: {address}\nCLUSTER_LISTEN: {route}\nROUTES: {urls:?}\n");
            let files = [("STORE", "store"), ("CERT", "cert.pem"), ("KEY", "key.pem")];
            let files = files.into_iter().chain([("USERS_CA", "users-ca.pem"), ("SERVERS_CA", "servers-ca.pem")]);
            let own = files.fold(own, |own, (name, file)| own + &format!("{name}: {:?}\n", home.join(file)));
            let (start, end) = (CONFIG.find("cluster {").expect("a cluster"), CONFIG.rfind("include").expect("users"));
            let config = if count > 1 { CONFIG.to_owned() } else { CONFIG.replace(&CONFIG[start..end], "") };
            // The server refuses a variable that nothing uses.
            let is_used = |line: &&str| {
                let name = line.split(':').next().unwrap_or_default();
                name.starts_with(char::is_lowercase) || config.contains(&format!("${name}"))
            };
            write(&home.join("server.conf"), &own.split_inclusive('\n').filter(is_used).collect::<String>());
            write(&home.join("nats-server.conf"), &config);
            write(&home.join("users.conf"), &users());
            write(&home.join("users-ca.pem"), &users_ca.0.pem());
            write(&home.join("servers-ca.pem"), &servers_ca.0.pem());
        }
        let mut brokers = Self { servers: (0..count).map(|_| None).collect(), addresses, users_ca, servers_ca, dir };
        for number in 0..count {
            brokers.start_server(number).await;
        }
        if count > 1 {
            let logs = || brokers.servers.iter().flatten().map(Process::stderr);
            wait_for("a leader", async || logs().any(|log| log.contains("new metadata leader")).then_some(())).await;
        }
        let setup = format!("setup --replicas {count}");
        let is_set_up = async || Process::run(&mut brokers.ctl("operator", &setup)).await.code == Some(0);
        wait_for("the stream", async || is_set_up().await.then_some(())).await;
        brokers
    }

    pub async fn start_server(&mut self, number: usize) {
        // Debian installs it there, which is not on every user's path.
        let program = Some("/usr/sbin/nats-server").filter(|path| Path::new(path).exists()).unwrap_or("nats-server");
        let mut process =
            Process::spawn(Command::new(program).arg("-c").arg(self.home(number).join("nats-server.conf")));
        wait_for("nats-server", async || {
            assert!(process.is_running(), "nats-server ended:\n{}", process.stderr());
            process.stderr().contains("Server is ready").then_some(())
        })
        .await;
        self.servers[number] = Some(process);
    }

    pub async fn stop_server(&mut self, number: usize, signal: Signal) {
        let mut process = self.servers[number].take().expect("the server runs");
        process.signal(signal);
        process.exit().await;
    }

    /// Has each server read its config again. It does so once.
    pub async fn reload(&mut self) {
        for server in self.servers.iter_mut().flatten() {
            server.signal(Signal::HUP);
            wait_for("the reload", async || server.stderr().contains("Reloaded server").then_some(())).await;
        }
    }

    /// Of the servers that run.
    pub fn pids(&self) -> Vec<u32> {
        self.servers.iter().flatten().map(Process::id).collect()
    }

    /// The server's folder, with its data in `store`.
    pub fn home(&self, number: usize) -> PathBuf {
        self.dir.path().join(format!("server-{number}"))
    }

    /// The server that leads the stream.
    pub async fn leader(&self) -> usize {
        let operator = self.connect("operator").await;
        wait_for("the stream's leader", async || {
            let stream = operator.jetstream.get_stream(STREAM).await.ok()?;
            stream.cached_info().cluster.as_ref()?.leader.as_ref()?.strip_prefix('s')?.parse().ok()
        })
        .await
    }

    /// The folder with a user's credentials.
    pub fn credentials(&self, user: &str) -> PathBuf {
        let folder = self.dir.path().join(user);
        if !folder.exists() {
            self.users_ca.issue(user, &folder);
            write(&folder.join("ca.pem"), &self.servers_ca.0.pem());
        }
        folder
    }

    pub async fn connect(&self, user: &str) -> Broker {
        let servers: Vec<_> = self.addresses.iter().map(|at| at.to_string().parse().expect("an address")).collect();
        Broker::connect(&servers, &self.credentials(user), false).await.expect("the broker takes the user")
    }

    /// `ca2actl fleet LINE --json` as this user. `line` is split at single spaces.
    pub fn ctl(&self, user: &str, line: &str) -> Command {
        let mut command = Command::new(ca2actl());
        command.arg("fleet").args(line.split(' ')).arg("--json").current_dir(&self.dir).env_remove("CA2AD_LOG");
        command.env("CA2AD_BROKER", joined(&self.addresses)).env("CA2AD_BROKER_CREDENTIALS", self.credentials(user));
        command
    }

    /// What a line that must succeed prints.
    pub async fn ctl_ok(&self, user: &str, line: &str) -> Value {
        let exit = Process::run(&mut self.ctl(user, line)).await;
        assert_eq!(exit.code, Some(0), "{line}: {exit:?}");
        serde_json::from_str(&exit.stdout).expect("the result is JSON")
    }

    /// The sync service of a node, as this user, with its state in the node's folder.
    pub fn sync(&self, user: &str, node: &Node) -> Command {
        let mut command = self.ctl(user, "sync");
        command.env("CA2AD_SOCKET", node.socket()).env("STATE_DIRECTORY", node.path("sync"));
        command
    }
}

/// A way to the brokers that can be cut.
pub struct Link {
    addresses: Vec<SocketAddr>,
    is_cut: watch::Sender<bool>,
    relays: Vec<JoinHandle<()>>,
}

impl Link {
    pub async fn to(brokers: &Brokers) -> Self {
        let mut link = Self { addresses: Vec::new(), is_cut: watch::Sender::new(false), relays: Vec::new() };
        for &server in &brokers.addresses {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a port on loopback");
            link.addresses.push(listener.local_addr().expect("it has an address"));
            let is_cut = link.is_cut.subscribe();
            link.relays.push(tokio::spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(relay(client, server, is_cut.clone()));
                }
            }));
        }
        link
    }

    /// Makes a command of [`Brokers`] go this way.
    pub fn carry(&self, mut command: Command) -> Command {
        command.env("CA2AD_BROKER", joined(&self.addresses));
        command
    }

    /// As with a pulled cable, nothing passes and nobody is told. Connections that it cut end when it is mended.
    pub fn cut(&self) {
        self.is_cut.send_replace(true);
    }

    pub fn mend(&self) {
        self.is_cut.send_replace(false);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.relays.iter().for_each(JoinHandle::abort);
    }
}

async fn relay(mut client: TcpStream, server: SocketAddr, mut is_cut: watch::Receiver<bool>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    tokio::select! {
        biased;
        _ = is_cut.wait_for(|is_cut| *is_cut) => {}
        copied = tokio::io::copy_bidirectional(&mut client, &mut server) => return copied.map(drop),
    }
    is_cut.wait_for(|is_cut| !is_cut).await.ok();
    Ok(())
}

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().expect("a key")).expect("a CA"))
    }

    fn issue(&self, name: &str, folder: &Path) {
        let key = KeyPair::generate().expect("a key");
        let certificate = CertificateParams::new([name.to_owned()]).and_then(|params| params.signed_by(&key, &self.0));
        fs::create_dir_all(folder).expect("the folder is made");
        write(&folder.join("cert.pem"), &certificate.expect("a certificate").pem());
        write(&folder.join("key.pem"), &key.serialize_pem());
    }
}

/// The example's users, with its last block copied as it says.
fn users() -> String {
    let (start, end) = (USERS.find("node-1 {").expect("a node"), USERS.rfind('}').expect("the accounts' end"));
    let nodes: String =
        (1..=NODES).map(|number| USERS[start..end].replace("node-1", &format!("node-{number}"))).collect();
    let mute = r#"{ user: heartbeat }, { user: heartbeat-only, permissions: { publish: ["_R_.>"] } }"#;
    let others = USERS[..start].replace("{ user: operator }", "{ user: operator }, { user: intruder }");
    format!("{}{nodes}{}", others.replace("{ user: heartbeat }", mute), &USERS[end..])
}

/// Below the ports that the kernel hands out, so that none is taken while its server is down.
fn free_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 200) as u16 * 100;
    let ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed));
    let mut free = ports.take(1000).filter_map(|port| TcpListener::bind(("127.0.0.1", port)).ok());
    free.next().and_then(|listener| listener.local_addr().ok()).expect("a free port")
}

fn joined(addresses: &[SocketAddr]) -> String {
    addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",")
}

fn write(path: &Path, text: &str) {
    fs::write(path, text).expect("the file is written");
}
