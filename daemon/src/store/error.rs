//! Why the store could not do something. Messages name the file, the position and the way out.

use std::{fmt::Display, io, path::Path};

use ca2ad_ledger::commits::Fault;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Another daemon holds the folder.
    #[error("{0}")]
    Locked(String),
    /// The disk refused, or the index is being rebuilt. A retry may succeed.
    #[error("{0}")]
    Unavailable(String),
    #[error("too many entries are waiting for the disk; retry later")]
    Overloaded,
    #[error("{0}")]
    TooLarge(String),
    /// A batch that cannot be recorded as it stands.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Damaged(String),
    /// The log may be sound, but it is not for these keys or this release.
    #[error("{0}")]
    Mismatch(String),
    #[error("entry {0} was moved to an archive, and the node has only its hash; see docs/upkeep.md")]
    Archived(u64),
    #[error("the ledger is closed")]
    Closed,
}

impl StoreError {
    pub(super) fn io(action: &str, path: &Path, cause: io::Error) -> Self {
        let advice = if is_out_of_room(&cause) { "; free some space there" } else { "" };
        Self::Unavailable(format!("cannot {action} {}: {cause}{advice}", path.display()))
    }

    pub(super) fn damaged(path: &Path, what: impl Display) -> Self {
        Self::Damaged(format!(
            "the ledger is damaged: {}: {what}. Keep a copy of the state folder as evidence, then restore it from a \
             backup; see \"Damage\" in docs/upkeep.md",
            path.display()
        ))
    }

    pub(super) fn damaged_at(path: &Path, offset: u64, entry: u64, what: impl Display) -> Self {
        Self::damaged(path, format_args!("at byte {offset}, entry {entry}: {what}"))
    }

    pub(super) fn of_fault(path: &Path, fault: Fault) -> Self {
        match fault {
            Fault::Io(cause) => Self::io("read", path, cause),
            damage => Self::damaged(path, damage),
        }
    }

    pub(super) fn newer(path: &Path, what: impl Display) -> Self {
        Self::Mismatch(format!("{}: {what}. A newer release of ca2ad wrote it; run that release", path.display()))
    }
}

pub(super) fn is_out_of_room(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge)
}
