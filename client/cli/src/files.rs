//! What verbs read and write. Reads have a limit, and writes never replace a file.

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use ca2ad_profile::{limits, text::quoted};

use crate::{
    failure::{Failure, Result},
    output,
};

pub const PUBLIC: u32 = 0o666;
pub const PRIVATE: u32 = 0o600;

/// A chain, a statement or a snapshot.
pub fn read_document(path: &Path) -> Result<Vec<u8>> {
    let bytes = read(path, limits::MESSAGE_BYTES)?;
    if bytes.is_empty() { Err(Failure::new("FILE_ERROR", format_args!("{} is empty", name(path)))) } else { Ok(bytes) }
}

/// Reads a file, or standard input for `-`.
pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    read_into(path, limit, &mut bytes).map(|()| bytes)
}

pub fn read_into(path: &Path, limit: usize, bytes: &mut Vec<u8>) -> Result<()> {
    let most = limit as u64 + 1;
    let read = if is_standard(path) {
        if io::stdin().is_terminal() {
            output::note("Reading standard input; end it with Ctrl-D.");
        }
        io::stdin().take(most).read_to_end(bytes)
    } else {
        File::open(path).and_then(|file| file.take(most).read_to_end(bytes))
    };
    if read.map_err(fault("read", path))? > limit {
        return Err(Failure::new("FILE_TOO_LARGE", format_args!("{} is over the limit of {limit} bytes", name(path))));
    }
    Ok(())
}

pub fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

/// An input, for a message.
pub fn name(path: &Path) -> String {
    if is_standard(path) { "standard input".to_owned() } else { quoted(&path.to_string_lossy()) }
}

pub fn fault(action: &str, path: &Path) -> impl Fn(io::Error) -> Failure {
    move |cause| Failure::new("FILE_ERROR", format_args!("cannot {action} {}: {cause}", name(path)))
}

/// Blames a file for what is wrong with its content, and not for a failure that has nothing to do with it.
pub fn blame<E: Into<Failure>>(path: &Path) -> impl Fn(E) -> Failure {
    move |error| {
        let failure = error.into();
        let of_content = ["CREDENTIAL", "DELEGATION", "REVOCATION", "SCOPE", "SEALED", "AP2"];
        if of_content.iter().any(|word| failure.code.contains(word)) { failure.context(name(path)) } else { failure }
    }
}

/// Standard output or a new file. The file is made before anything is signed, so that a bad path loses nothing,
/// and removed again unless it is written.
pub struct Destination(Option<(PathBuf, File)>);

impl Destination {
    pub fn new(path: Option<&Path>, mode: u32) -> Result<Self> {
        let Some(path) = path.filter(|path| !is_standard(path)) else { return Ok(Self(None)) };
        match File::options().write(true).create_new(true).mode(mode).open(path) {
            Ok(file) => Ok(Self(Some((path.to_owned(), file)))),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Err(Failure::new(
                "FILE_EXISTS",
                format_args!("{} exists and is left as it is; move it away or name another file", name(path)),
            )),
            Err(cause) => Err(fault("create", path)(cause)),
        }
    }

    pub fn is_file(&self) -> bool {
        self.0.is_some()
    }

    pub fn finish(self) -> Result<()> {
        self.write(&[])
    }

    pub fn write(mut self, bytes: &[u8]) -> Result<()> {
        let Some((path, file)) = &mut self.0 else { return output::bytes(bytes) };
        file.write_all(bytes).and_then(|()| file.sync_all()).map_err(fault("write", path))?;
        self.0 = None;
        Ok(())
    }
}

/// For a result that is too large for memory. Until `finish`, a file counts as unwritten.
impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.0 {
            Some((_, file)) => file.write(bytes),
            None => io::stdout().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.is_file() { Ok(()) } else { io::stdout().flush() }
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if let Some((path, _)) = &self.0 {
            let _ = fs::remove_file(path);
        }
    }
}
