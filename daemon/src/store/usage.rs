//! How much room the ledger takes, and has left.

use std::{fs, sync::atomic::Ordering};

use super::Store;

pub struct Usage {
    /// Of the segments that are not archived. `None`, like the next, if the filesystem does not say.
    pub segment_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    pub queued_bytes: u64,
}

impl Store {
    /// Blocks.
    pub fn usage(&self) -> Usage {
        let log = &self.shared.log;
        let (sealed_bytes, active) = {
            let state = log.state.read();
            let whole = state.sealed.iter().filter(|segment| !segment.is_archived);
            (whole.map(|segment| segment.bytes).sum::<u64>(), state.active.first)
        };
        Usage {
            segment_bytes: fs::metadata(log.folder.segment(active)).ok().map(|file| sealed_bytes + file.len()),
            free_bytes: rustix::fs::statvfs(log.folder.log()).ok().map(|fs| fs.f_bavail.saturating_mul(fs.f_frsize)),
            queued_bytes: self.shared.queued.load(Ordering::Relaxed) as u64,
        }
    }
}
