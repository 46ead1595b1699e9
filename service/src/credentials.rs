//! The files that `LoadCredential=` gives a service.

use std::{env, path::PathBuf};

/// Whether this could name a credential, and nothing outside their folder.
pub fn is_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains('/')
}

/// Absent unless this process was given credentials.
pub fn folder() -> Option<PathBuf> {
    env::var_os("CREDENTIALS_DIRECTORY").filter(|folder| !folder.is_empty()).map(PathBuf::from)
}
