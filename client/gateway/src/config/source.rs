//! Where a certificate or a key comes from.

use std::{fmt, path::PathBuf};

use anyhow::{Context, Result, ensure};
use ca2ad_profile::text::quoted;
use ca2ad_service::credentials;
use serde::Deserialize;

use super::read_text;

#[derive(Debug, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a file's path, or { credential = \"NAME\" } with a name that is not a path"
)]
pub enum Source {
    File(PathBuf),
    Credential { credential: Name },
}

/// Of a systemd credential.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl Source {
    pub fn read(&self) -> Result<String> {
        match self {
            Self::File(path) => read_text(path),
            Self::Credential { credential: Name(name) } => {
                let path = credentials::folder().map(|folder| folder.join(name)).filter(|path| path.exists());
                read_text(&path.context("systemd did not pass it; put it in /etc/credstore, under LoadCredential=")?)
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Credential { credential: Name(name) } => write!(f, "credential {}", quoted(name)),
        }
    }
}

impl TryFrom<String> for Name {
    type Error = anyhow::Error;

    fn try_from(name: String) -> Result<Self> {
        ensure!(credentials::is_name(&name), "expected a credential's name, not a path");
        Ok(Self(name))
    }
}
