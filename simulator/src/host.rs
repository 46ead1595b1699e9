//! The driver and the host beneath it: the delays, the throttling and the failures of a request.

use std::{
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use fuser::Errno;
use serde::Serialize;

use crate::{
    faults::{Failure, Faults, Operation},
    firmware::Firmware,
};

/// The SNP driver asks a busy host again after this long.
const KERNEL_RETRY: Duration = Duration::from_secs(2);
/// An SNP guest that comes early this many times running is not served again.
const HOST_PATIENCE: u32 = 3;
const OVERSIZE: usize = 1 << 20;

pub struct Host {
    firmware: Firmware,
    faults: Faults,
    folder: PathBuf,
    counts: Counts,
    last_served: Option<Instant>,
    early_in_a_row: u32,
}

/// `counts.json`.
#[derive(Default, Serialize)]
struct Counts {
    /// Counted when they arrive, whatever becomes of them.
    requests: u64,
    /// Signed.
    reports: u64,
    throttled: u64,
    key_lost: bool,
}

#[derive(Default)]
pub struct Blobs {
    pub out: Vec<u8>,
    pub aux: Vec<u8>,
    /// Somebody else wrote to the entry first.
    pub conflict: bool,
}

impl Host {
    pub fn new(firmware: Firmware, faults: Faults, folder: &Path) -> Result<Self> {
        // These were meant for an earlier run.
        Faults::receive(folder);
        let counts = Counts::default();
        let host = Self { firmware, faults, folder: folder.into(), counts, last_served: None, early_in_a_row: 0 };
        host.write_counts().map(|()| host)
    }

    pub fn privlevel_floor(&self) -> Option<u32> {
        self.firmware.privlevel_floor()
    }

    /// Whether an entry may be made or removed.
    pub fn permit(&mut self, operation: Operation) -> Result<(), Errno> {
        self.due(operation).and_then(errno).map_or(Ok(()), Err)
    }

    pub fn report(&mut self, inblob: &[u8], privlevel: u32) -> Result<Blobs, Errno> {
        let report_data = inblob.try_into().map_err(|_| Errno::EINVAL)?;
        let failure = self.due(Operation::Report);
        self.counts.requests += 1;
        self.publish();
        let result = self.serve(report_data, privlevel, failure);
        // The SNP driver wipes its key when it cannot tell that the firmware saw a request.
        let is_fatal = matches!(result, Err(Errno::EIO | Errno::ETIMEDOUT | Errno::ENOTTY));
        self.counts.key_lost |= is_fatal && self.is_snp();
        self.publish();
        result
    }

    fn serve(&mut self, mut report_data: [u8; 64], privlevel: u32, failure: Option<Failure>) -> Result<Blobs, Errno> {
        if self.counts.key_lost {
            return Err(Errno::ENOTTY);
        }
        self.throttle()?;
        thread::sleep(self.faults.delay.unwrap_or_default());
        if privlevel < self.privlevel_floor().unwrap_or(0) {
            return Err(Errno::EINVAL);
        }
        match failure {
            Some(Failure::Empty) => return Ok(Blobs::default()),
            Some(Failure::WrongData) => report_data[63] ^= 1,
            _ => failure.and_then(errno).map_or(Ok(()), Err)?,
        }
        let (mut out, aux) = self.firmware.sign(report_data, privlevel);
        self.counts.reports += 1;
        if failure == Some(Failure::Oversize) {
            out.resize(OVERSIZE, 0);
        }
        Ok(Blobs { out, aux, conflict: failure == Some(Failure::Conflict) })
    }

    fn throttle(&mut self) -> Result<(), Errno> {
        let turn = self.last_served.zip(self.faults.throttle).map(|(last, period)| last + period);
        let is_early = || turn.is_some_and(|turn| Instant::now() < turn);
        if is_early() {
            self.counts.throttled += 1;
            self.early_in_a_row += 1;
            if !self.is_snp() {
                return Err(Errno::EBUSY);
            }
        } else {
            self.early_in_a_row = 0;
        }
        // A real kernel would keep asking for 60 s before it gave up. Nobody's tests want that wait.
        if self.early_in_a_row >= HOST_PATIENCE {
            return Err(Errno::ETIMEDOUT);
        }
        while is_early() {
            thread::sleep(KERNEL_RETRY);
        }
        self.last_served = Some(Instant::now());
        Ok(())
    }

    fn due(&mut self, operation: Operation) -> Option<Failure> {
        if let Some(faults) = Faults::receive(&self.folder) {
            (self.faults, self.last_served, self.counts.key_lost) = (faults, None, false);
            self.publish();
        }
        self.faults.due(operation)
    }

    fn is_snp(&self) -> bool {
        self.privlevel_floor().is_some()
    }

    fn publish(&self) {
        if let Err(error) = self.write_counts() {
            eprintln!("ca2ad-sim: {error:#}");
        }
    }

    fn write_counts(&self) -> Result<()> {
        crate::replace(&self.folder.join("counts.json"), (serde_json::to_string(&self.counts)? + "\n").as_bytes())
    }
}

fn errno(failure: Failure) -> Option<Errno> {
    Some(match failure {
        Failure::Eacces => Errno::EACCES,
        Failure::Eagain => Errno::EAGAIN,
        Failure::Ebusy | Failure::StuckEntry => Errno::EBUSY,
        Failure::Efbig => Errno::EFBIG,
        Failure::Eintr => Errno::EINTR,
        Failure::Einval => Errno::EINVAL,
        Failure::Eio => Errno::EIO,
        Failure::Enotty => Errno::ENOTTY,
        Failure::Enxio | Failure::NoProvider => Errno::ENXIO,
        Failure::Etimedout => Errno::ETIMEDOUT,
        Failure::Empty | Failure::Oversize | Failure::WrongData | Failure::Conflict => return None,
    })
}
