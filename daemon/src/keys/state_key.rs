//! `[state_key]`: where the key that wraps all others comes from.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use ca2ad_ledger::event::StateKeyKind;
use ca2ad_profile::{crypto::SecretKey, text::without_bom};
use ca2ad_service::credentials;
use serde::Deserialize;
use zeroize::Zeroizing;

use crate::{
    failure::{Reason, Result, require},
    files,
};

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(tag = "source", rename_all = "kebab-case", deny_unknown_fields)]
pub enum StateKeySource {
    None {},
    File {
        path: PathBuf,
    },
    Credential {
        name: String,
    },
    SevSnp {
        #[serde(default)]
        on_change: OnChange,
    },
}

/// What a start does when a new image, chip or TCB derives a key that does not open the key file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnChange {
    #[default]
    Stop,
    Rotate,
}

impl StateKeySource {
    pub fn relative_to(self, folder: &Path) -> Self {
        match self {
            Self::File { path } => Self::File { path: folder.join(path) },
            other => other,
        }
    }

    pub fn kind(&self) -> StateKeyKind {
        match self {
            Self::None {} => StateKeyKind::None,
            Self::File { .. } => StateKeyKind::File,
            Self::Credential { .. } => StateKeyKind::Credential,
            Self::SevSnp { .. } => StateKeyKind::SevSnp,
        }
    }

    /// Says what is wrong with a key file, without keeping the key.
    pub fn check_file(&self) -> Result<()> {
        match self {
            Self::File { path } => read_named_key(path).map(drop),
            _ => Ok(()),
        }
    }

    pub(crate) fn read(&self, derive: impl FnOnce() -> Result<SecretKey>) -> Result<Option<SecretKey>> {
        let path = match self {
            Self::None {} => return Ok(None),
            Self::SevSnp { .. } => return derive().map(Some),
            Self::File { path } => path.clone(),
            Self::Credential { name } => {
                require!(credentials::is_name(name), Config, "state_key.name must be a credential's name, not a path");
                let folder = credentials::folder().ok_or_else(|| {
                    Reason::Config
                        .because("the state key is a systemd credential, but CREDENTIALS_DIRECTORY is not set")
                })?;
                folder.join(name)
            }
        };
        read_named_key(&path).map(Some)
    }
}

fn read_named_key(path: &Path) -> Result<SecretKey> {
    read_key(path).map_err(|fault| Reason::Config.because(format_args!("the state key {}: {fault}", path.display())))
}

fn read_key(path: &Path) -> Result<SecretKey> {
    let unreadable = |cause| Reason::Config.because(format_args!("cannot be read: {cause}"));
    let mode = fs::metadata(path).map_err(unreadable)?.permissions().mode();
    require!(mode & 0o006 == 0, Config, "every user can read or write it; run chmod o-rw on it");
    let text = Zeroizing::new(files::read(path, 4096).map_err(unreadable)?);
    // The parser's own message would show a character of the key.
    from_hex(without_bom(&text).trim_ascii())
        .ok_or_else(|| Reason::Config.because("it must hold 64 hex digits and nothing else"))
}

pub(super) fn from_hex(digits: &[u8]) -> Option<SecretKey> {
    let mut bytes = Zeroizing::new([0; 32]);
    hex::decode_to_slice(digits, bytes.as_mut_slice()).ok()?;
    SecretKey::from_slice(bytes.as_slice())
}
