//! `ca2ad-sim`: a configfs-tsm folder on FUSE, with a simulated guest behind it.

mod faults;
mod firmware;
mod fuse;
mod host;
mod options;
mod roots;
mod tsm;

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Write},
    path::Path,
    process::ExitCode,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Parser;
use fuser::{Config, MountOption, Session};
use rustix::{
    io::Errno,
    process::{Pid, getppid},
};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    firmware::Firmware,
    fuse::Folder,
    host::Host,
    options::{Command, Common},
    roots::Roots,
    tsm::Tsm,
};

/// Held by the simulator that uses a folder.
const LOCK: &str = "lock";

fn main() -> ExitCode {
    let parent = getppid();
    let result = match Command::parse() {
        Command::SevSnp(snp) => simulate(&snp.common, "sev-snp", parent, |roots| Firmware::snp(&snp, roots)),
        Command::Tdx(tdx) => simulate(&tdx.common, "tdx", parent, |roots| Firmware::tdx(&tdx, roots)),
        Command::Faults { folder, faults } => is_running(&folder).and_then(|()| faults.send(&folder)),
    };
    result.map_or_else(
        |error| {
            eprintln!("ca2ad-sim: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn simulate(
    options: &Common,
    platform: &str,
    parent: Option<Pid>,
    firmware: impl FnOnce(&Roots) -> Result<Firmware>,
) -> Result<()> {
    let folder = options.dir.join(options.name.as_deref().unwrap_or(platform));
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {folder:?}"))?;
    let lock = File::create(folder.join(LOCK)).with_context(|| format!("cannot write in {folder:?}"))?;
    ensure!(lock.try_lock().is_ok(), "another simulator is using {folder:?}: give this one its own --name");

    let firmware = firmware(&Roots::open(&options.dir)?)?;
    firmware.write_files(&folder)?;
    let tsm = Tsm::new(Host::new(firmware, options.faults.clone(), &folder)?);
    serve(tsm, &options.mount.clone().unwrap_or_else(|| folder.join("report")), parent)
}

#[tokio::main(flavor = "current_thread")]
async fn serve(tsm: Tsm, mount: &Path, parent: Option<Pid>) -> Result<()> {
    // From here on, no ordinary signal leaves a dead mount behind.
    let [terminate, interrupt, hang_up] =
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let (mut terminate, mut interrupt, mut hang_up) = (terminate?, interrupt?, hang_up?);

    prepare(mount)?;
    let mut config = Config::default();
    config.mount_options = vec![MountOption::FSName("ca2ad-sim".into()), MountOption::DefaultPermissions];
    let mut session = Session::new(Folder::new(tsm), mount, &config).map_err(|cause| explain(mount, cause))?;
    let mut unmounter = session.unmount_callable();
    // One thread answers everything, which is the kernel's one lock.
    let server = thread::spawn(move || session.run());
    // Whoever started us may not be reading.
    let _ = writeln!(io::stdout(), "ready: {}", mount.display());

    // The kernel's parent-death signal would come when the thread that started us ends, so we look instead.
    let abandoned = async {
        while getppid() == parent && !server.is_finished() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        _ = hang_up.recv() => {}
        () = abandoned => {}
    }
    unmounter.unmount().with_context(|| format!("cannot unmount {mount:?}"))
}

fn prepare(mount: &Path) -> Result<()> {
    match fs::read_dir(mount).map(|mut entries| entries.next()) {
        Ok(None) => Ok(()),
        Ok(Some(_)) => bail!("{mount:?} is not empty, and a mount would hide what it holds"),
        Err(cause) if Errno::from_io_error(&cause) == Some(Errno::NOTCONN) => {
            bail!("a simulator that was killed is still mounted at {mount:?}: run `umount` or `fusermount3 -u` on it")
        }
        Err(_) => fs::create_dir_all(mount).with_context(|| format!("cannot make {mount:?}")),
    }
}

fn explain(mount: &Path, cause: io::Error) -> anyhow::Error {
    let remedy = match File::options().read(true).write(true).open("/dev/fuse").map_err(|cause| cause.kind()) {
        Err(ErrorKind::PermissionDenied) => "this user may not open /dev/fuse: run as root, or give it mode 0666",
        Err(_) => "there is no /dev/fuse: run `modprobe fuse`, or start the container with `--device /dev/fuse`",
        Ok(_) => {
            "mounting takes root (in a container, `--cap-add SYS_ADMIN`), or else fusermount3 from the fuse3 package"
        }
    };
    anyhow!("cannot mount {mount:?} ({cause}); {remedy}")
}

fn is_running(folder: &Path) -> Result<()> {
    let held =
        File::open(folder.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)));
    ensure!(held, "no simulator is running in {folder:?}: name its own folder, such as DIR/sev-snp or DIR/tdx");
    Ok(())
}

/// A reader sees the old file or the new one.
fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_extension(format!("{}.new", std::process::id()));
    fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path)).with_context(|| format!("cannot write {path:?}"))
}
