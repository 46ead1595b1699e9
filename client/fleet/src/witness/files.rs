//! The witness's files. Each is whole or absent after a crash.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use ca2ad_profile::text::quoted;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

pub const VERSION: u64 = 1;

pub fn read_state<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    let value: Value = serde_json::from_slice(&bytes).map_err(|cause| damaged(path, cause))?;
    if value["version"] != VERSION {
        return Err(damaged(
            path,
            format_args!("it has version {}, and this release reads {VERSION}", value["version"]),
        ));
    }
    serde_json::from_value(value).map(Some).map_err(|cause| damaged(path, cause))
}

pub fn write_state(path: &Path, state: &impl Serialize) -> io::Result<()> {
    let mut value = serde_json::to_value(state)?;
    value["version"] = VERSION.into();
    write_durably(path, value.to_string().as_bytes())
}

pub fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_data()?;
    fs::rename(draft, path)?;
    sync_parent(path)
}

pub fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    sync_parent(path)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.with_file_name("."))?.sync_all()
}

pub fn damaged(path: &Path, cause: impl Display) -> io::Error {
    io::Error::other(format!("{} cannot be used: {cause}", quoted(&path.to_string_lossy())))
}
