//! What needs root: other uids, a disk that fills or loses power, and a daemon with a false clock. `tests/system` runs
//! these one at a time, since they change the uid of the whole process.

mod clock;
mod full_disk;
#[allow(dead_code, reason = "shared with the daemon's other tests")]
#[path = "../daemon/holder.rs"]
mod holder;
mod power_cut;
#[allow(dead_code, reason = "shared with the daemon's other tests")]
#[path = "../daemon/support.rs"]
mod support;
mod uids;
