//! What a backup held when it was made, so that a cut or a changed key file shows.

use std::{collections::BTreeMap, path::Path};

use ca2ad_profile::{crypto::Digest, extension::identity::LogId, json};
use serde::{Deserialize, Serialize};

use super::{
    copy::{self, Keys},
    disk::{self, Disk},
};
use crate::{failure::Result, files};

const FILE: &str = "backup.json";
const VERSION: u64 = 1;
const MAX_BYTES: usize = 1 << 20;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    version: u64,
    pub log_id: LogId,
    pub checkpoint: String,
    keys: BTreeMap<String, Digest>,
}

impl Manifest {
    pub fn of(disk: &Disk, keys: &Keys) -> Self {
        let keys = keys.iter().map(|(name, bytes)| (name.clone(), Digest::of(bytes))).collect();
        Self { version: VERSION, log_id: disk.log_id, checkpoint: disk.note.clone(), keys }
    }

    pub fn is_in(dir: &Path) -> bool {
        dir.join(FILE).exists()
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        copy::write(&dir.join(FILE), &json::to_bytes(self))
    }

    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE);
        match serde_json::from_slice::<Self>(&files::read(&path, MAX_BYTES)?) {
            Ok(manifest) if manifest.version == VERSION => Ok(manifest),
            Ok(Self { version, .. }) => {
                Err(disk::damaged(&path, format_args!("this release reads no version {version}")))
            }
            Err(cause) => Err(disk::damaged(&path, cause)),
        }
    }

    /// Passes a folder that is not a backup.
    pub fn check(disk: &Disk) -> Result<()> {
        if !Self::is_in(&disk.dir) {
            return Ok(());
        }
        let (made, found) = (Self::read(&disk.dir)?, Self::of(disk, &copy::keys(&disk.dir)?));
        if made.keys != found.keys {
            return Err(disk::damaged(&disk.dir.join("keys.json"), format_args!("it is not what {FILE} records")));
        }
        let cut = || format!("it ends after {} entries, and not at the checkpoint that {FILE} records", disk.size);
        if made == found { Ok(()) } else { Err(disk::damaged(&disk.log, cut())) }
    }
}
