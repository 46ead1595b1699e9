//! The keys and root certificates that simulators and their restarts share.

use std::{
    fs::{self, DirBuilder, File},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use ca2ad_sim::{Key, x509::Certificate};

/// The name carries the version of the layout: keys in PKCS #8 and certificates, both DER.
pub const FOLDER: &str = "roots-v1";

/// Locked while it lives, so that simulators which start together agree.
pub struct Roots {
    path: PathBuf,
    _lock: File,
}

impl Roots {
    pub fn open(dir: &Path) -> Result<Self> {
        let path = dir.join(FOLDER);
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            let lock = File::open(&path)?;
            lock.lock().map(|()| lock)
        };
        Ok(Self { _lock: open().with_context(|| format!("cannot open {path:?}"))?, path })
    }

    pub fn key(&self, name: &str, generate: fn() -> Key) -> Result<Key> {
        let file = format!("{name}.key");
        Key::from_pkcs8(&self.kept(&file, || generate().to_pkcs8())?).with_context(|| self.damaged(&file))
    }

    /// Gives a root the bytes that it had before. Signing it again would change them, and policies pin them.
    pub fn pin(&self, name: &str, root: &mut Certificate) -> Result<()> {
        let (file, key) = (format!("{name}.der"), root.key.public_info());
        let stored = self.kept(&file, || root.der())?;
        let is_whole = yasna::parse_der(&stored, |der| der.read_der()).is_ok();
        let is_its_own = stored.windows(key.len()).any(|part| part == key);
        root.stored = Some((is_whole && is_its_own).then_some(stored).with_context(|| self.damaged(&file))?);
        Ok(())
    }

    fn kept(&self, file: &str, make: impl FnOnce() -> Vec<u8>) -> Result<Vec<u8>> {
        let path = self.path.join(file);
        match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                let bytes = make();
                crate::replace(&path, &bytes).map(|()| bytes)
            }
            read => read.with_context(|| format!("cannot read {path:?}")),
        }
    }

    fn damaged(&self, file: &str) -> String {
        format!("{file} is damaged or has lost its key: delete {:?} to start again under new roots", self.path)
    }
}
