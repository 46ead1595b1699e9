//! SEV-SNP's derived key, which only this image on this chip can get again.

use std::io;

use ca2ad_evidence::Platform;
use ca2ad_profile::crypto::SecretKey;
use sev::firmware::guest::{DerivedKey, Firmware, GuestFieldSelect};
use zeroize::Zeroizing;

use super::OwnEvidence;
use crate::failure::{Reason, Result};

/// Asks the firmware. The daemon's is [`from_device`]; tests stand in for it, since an ioctl cannot be simulated.
pub type Derive = fn(DerivedKey) -> io::Result<[u8; 32]>;

const VMPL: usize = 0x030;
const COMMITTED_TCB: usize = 0x1E0;
const LAUNCH_TCB: usize = 0x1F0;

pub fn from_device(request: DerivedKey) -> io::Result<[u8; 32]> {
    // Every firmware takes message version 1.
    Firmware::open()?.get_derived_key(Some(1), request).map_err(io::Error::other)
}

pub(crate) fn state_key(derive: Derive, report: &OwnEvidence) -> Result<SecretKey> {
    let unavailable = |cause: &dyn std::fmt::Display| {
        Reason::AttestationUnavailable
            .because(format_args!("cannot derive the state key through /dev/sev-guest: {cause}"))
    };
    let report = Some(report.view()).filter(|report| report.platform == Platform::SevSnp);
    let request = report
        .and_then(|report| request(report.raw))
        .ok_or_else(|| unavailable(&"the guest's report is not SEV-SNP's"))?;
    let derived = Zeroizing::new(derive(request).map_err(|cause| unavailable(&cause))?);
    Ok(SecretKey::derive(&[], derived.as_slice(), "ca2ad/state-key/v1"))
}

fn request(report: &[u8]) -> Option<DerivedKey> {
    let vmpl = u32::from_le_bytes(*report.get(VMPL..)?.first_chunk()?);
    let committed: [u8; 8] = *report.get(COMMITTED_TCB..)?.first_chunk()?;
    let launch: [u8; 8] = *report.get(LAUNCH_TCB..)?.first_chunk()?;
    // No component may be above the committed TCB, nor on newer firmware above the launch TCB.
    let tcb = u64::from_le_bytes(std::array::from_fn(|component| committed[component].min(launch[component])));
    let mut fields = GuestFieldSelect::default();
    fields.set_measurement(true);
    fields.set_guest_policy(true);
    fields.set_tcb_version(true);
    // `false` selects the chip's key, and not the one that a migration agent could carry off.
    Some(DerivedKey::new(false, fields, vmpl, 0, tcb, None))
}
