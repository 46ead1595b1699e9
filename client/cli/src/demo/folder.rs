//! The demo's folder. A marker file says that the demo's names in it are the demo's to write again.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::{fs::OpenOptionsExt, net::SocketAddr},
    path::{self, Path, PathBuf},
};

use super::{failed, fleet::NAMES, guests::SIMULATORS};
use crate::{
    failure::{Failure, Result},
    files::{self, PRIVATE, fault},
};

const MARKER: &str = ".ca2actl-demo";
pub const POLICY: &str = "audit-policy.toml";
pub const BUNDLES: [&str; 3] = ["planner.bundle", "researcher.bundle", "database.bundle"];
const OTHERS: [&str; 7] =
    [SIMULATORS, POLICY, "root.pub", "chain.json", "dag.json", "lineage.json", "revocations.json"];

pub struct Folder {
    root: PathBuf,
    /// Locked for as long as the demo runs.
    _marker: File,
}

impl Folder {
    pub fn claim(dir: Option<PathBuf>) -> Result<Self> {
        let root = match dir {
            Some(dir) => dir,
            None => {
                let made = tempfile::Builder::new().prefix("ca2ad-demo-").tempdir();
                made.map_err(fault("make a folder in", &std::env::temp_dir()))?.keep()
            }
        };
        let root = path::absolute(&root).map_err(fault("find", &root))?;
        let name = files::name(&root);
        if NAMES.iter().any(|agent| SocketAddr::from_pathname(socket_in(&root, agent)).is_err()) {
            return Err(failed(format_args!("{name} is too long a path to hold a Unix socket; use a shorter --dir")));
        }
        let marker = root.join(MARKER);
        let taken =
            NAMES.iter().chain(&OTHERS).chain(&BUNDLES).find(|entry| root.join(entry).symlink_metadata().is_ok());
        if let Some(taken) = taken.filter(|_| !marker.exists()) {
            let message = format_args!("{name} holds a '{taken}' that the demo did not make; use another --dir");
            return Err(Failure::new("FILE_EXISTS", message));
        }
        for folder in NAMES.map(|agent| root.join(agent)) {
            fs::create_dir_all(&folder).map_err(fault("make", &folder))?;
        }
        let file = File::create(&marker).map_err(fault("write", &marker))?;
        file.try_lock().map_err(|cause| failed(format_args!("another demo is running in {name}: {cause}")))?;
        Ok(Self { root, _marker: file })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn socket(&self, agent: &str) -> PathBuf {
        socket_in(&self.root, agent)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path(name);
        let file = File::options().write(true).create(true).truncate(true).mode(PRIVATE).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(fault("write", &path))
    }
}

fn socket_in(root: &Path, agent: &str) -> PathBuf {
    root.join(agent).join("ca2ad.sock")
}
