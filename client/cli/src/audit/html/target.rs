//! Where a report goes. It replaces nothing but an earlier report, and that only once it is whole.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use ca2ad_audit::{Audit, view::Report};
use tempfile::NamedTempFile;

use super::{MAX_HOPS, SIGNATURE};
use crate::{
    failure::{Failure, Result},
    files::{self, PUBLIC},
    output,
};

pub struct Target<'a>(&'a Path);

impl<'a> Target<'a> {
    /// Tries the path, so that a bad one costs no audit.
    pub fn new(path: &'a Path) -> Result<Self> {
        if files::is_standard(path) {
            return Err(Failure::usage("--html takes a file, since the verdict goes to standard output"));
        }
        let target = Self(path);
        target.draft().map(|_| target)
    }

    pub fn write(self, audit: &Audit<'_>, report: &Report) -> Result<()> {
        let (draft, fault) = (self.draft()?, files::fault("write", self.0));
        let progress = output::progress("Writing the report", "{pos}/{len} hops", report.hops.min(MAX_HOPS));
        let hops =
            progress.wrap_iter(audit.hops()).map(|hop| hop.map_err(|damage| io::Error::other(damage.to_string())));
        let shown = super::write(&mut draft.as_file(), report, hops).map_err(&fault)?;
        progress.finish_and_clear();
        draft.as_file().sync_all().map_err(&fault)?;
        let saved = if self.earlier()?.is_some() { draft.persist(self.0) } else { draft.persist_noclobber(self.0) };
        saved.map_err(|failed| fault(failed.error))?;
        if shown < report.hops {
            output::warn(format_args!(
                "the report is at its limit, with {shown} of {} hops, the worst tasks first; all were checked",
                report.hops
            ));
        }
        Ok(())
    }

    /// The permissions of the report that is there now, if one is.
    fn earlier(&self) -> Result<Option<Permissions>> {
        let metadata = match fs::symlink_metadata(self.0) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => found.map_err(files::fault("write", self.0))?,
        };
        let mut start = Vec::new();
        if metadata.is_file() {
            let read = File::open(self.0).and_then(|file| file.take(SIGNATURE.len() as u64).read_to_end(&mut start));
            read.map_err(files::fault("read", self.0))?;
        }
        if start != SIGNATURE.as_bytes() {
            let name = files::name(self.0);
            let message = format_args!("{name} is not an earlier report, so it is left as it is; name another file");
            return Err(Failure::new("FILE_EXISTS", message));
        }
        Ok(Some(metadata.permissions()))
    }

    /// It is no more readable than the report that it replaces, and is removed when dropped.
    fn draft(&self) -> Result<NamedTempFile> {
        let permissions = self.earlier()?.unwrap_or(Permissions::from_mode(PUBLIC));
        let dir = Path::new(".").join(self.0.parent().unwrap_or(self.0));
        let draft = tempfile::Builder::new().prefix(".report").permissions(permissions).tempfile_in(dir);
        draft.map_err(files::fault("create", self.0))
    }
}
