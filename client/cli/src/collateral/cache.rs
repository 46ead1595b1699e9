//! What earlier runs fetched, a file for each source. Whoever reads an item checks it as if it came from the network.

use std::{
    env, fs,
    io::{self, Write},
    path::PathBuf,
};

use ca2ad_evidence::{Collateral, Digest, limits};
use tempfile::NamedTempFile;

use super::sources::Source;
use crate::{
    failure::{Failure, Result},
    files, output,
    show::clean,
};

pub struct Cache(PathBuf);

impl Cache {
    pub fn new(folder: Option<PathBuf>) -> Result<Self> {
        let named = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let usual = named("XDG_CACHE_HOME").or_else(|| Some(named("HOME")?.join(".cache")));
        let folder = folder.or_else(|| Some(usual?.join("ca2ad/collateral")));
        folder.map(Self).ok_or_else(|| Failure::usage("neither XDG_CACHE_HOME nor HOME is set; give --cache-dir"))
    }

    /// `None` if the source was never fetched.
    pub fn read(&self, source: &Source) -> Option<Result<Collateral>> {
        let path = self.path(source);
        path.is_file().then(|| Ok(Collateral::from_bytes(&files::read(&path, limits::COLLATERAL_BYTES)?)?))
    }

    /// A failure costs only the next run's time.
    pub fn write(&self, source: &Source, collateral: &Collateral) {
        let write = || -> io::Result<()> {
            fs::create_dir_all(&self.0)?;
            let mut file = NamedTempFile::new_in(&self.0)?;
            file.write_all(&collateral.to_bytes())?;
            Ok(file.persist(self.path(source)).map(drop)?)
        };
        if let Err(cause) = write() {
            output::warn(clean(&format!("cannot cache the {} in {}: {cause}", source.name, files::name(&self.0))));
        }
    }

    fn path(&self, source: &Source) -> PathBuf {
        self.0.join(format!("{}.json", hex::encode(Digest::of(source.urls.join(" ").as_bytes()).0)))
    }
}
