//! What stands behind this node's keys, and what judges the evidence of others.

pub mod derived_key;
mod judge;
mod own;
mod settings;

use std::{os::unix::ffi::OsStrExt, path::Path, sync::Arc};

use ca2ad_evidence::Platform;
use ca2ad_profile::crypto::Digest;
pub use judge::{Backing, Judge, Judged};
pub use own::{OwnEvidence, Stature};
pub use settings::Provider;

use crate::{
    failure::{Failure, Reason, Result},
    files,
    tsm::{self, Lane, Report, Reports, TsmError},
};

const MAX_EVENT_LOG_BYTES: usize = 256 << 10;

/// A confidential guest's source of evidence. A node in software mode has none.
pub struct Guest {
    platform: Platform,
    pub reports: Reports,
    /// The config says that the measurement covers the image and the config.
    pub measured: bool,
    event_log: Option<Arc<[u8]>>,
}

impl Guest {
    /// Fails rather than fall back to software.
    pub fn open(provider: &Provider, state_dir: &Path) -> Result<Option<Self>> {
        let (platform, provider, settings) = match provider {
            Provider::Software {} => return Ok(None),
            Provider::SevSnp(settings) => (Platform::SevSnp, tsm::Provider::SevGuest, settings),
            Provider::Tdx(settings) => (Platform::Tdx, tsm::Provider::TdxGuest, settings),
        };
        let state_dir = state_dir
            .canonicalize()
            .map_err(|cause| Reason::Config.because(format_args!("{}: {cause}", state_dir.display())))?;
        let reports = Reports::open(tsm::Settings {
            folder: settings.tsm_dir.clone(),
            provider,
            owner: hex::encode(&Digest::of(state_dir.as_os_str().as_bytes()).0[..16]),
            interval: settings.report_interval(platform),
        })?;
        let event_log = settings.event_log.as_deref().map(read_event_log).transpose()?;
        Ok(Some(Self { platform, reports, measured: settings.measured, event_log }))
    }

    /// Takes a place in the queue at once. Dropping the future gives it up.
    pub fn attest(
        &self,
        lane: Lane,
        report_data: [u8; 64],
    ) -> Result<impl Future<Output = Result<OwnEvidence>> + use<'_>> {
        let pending = self.reports.request(lane, report_data)?;
        Ok(async { self.read(pending.report().await?) })
    }

    pub fn attest_blocking(&self, report_data: [u8; 64]) -> Result<OwnEvidence> {
        self.read(self.reports.request(Lane::Own, report_data)?.wait()?)
    }

    fn read(&self, report: Report) -> Result<OwnEvidence> {
        OwnEvidence::new(self.platform, report, self.event_log.clone())
    }
}

fn read_event_log(path: &Path) -> Result<Arc<[u8]>> {
    let log = files::read(path, MAX_EVENT_LOG_BYTES);
    let log = log.map_err(|cause| Reason::Config.because(format_args!("the event log {}: {cause}", path.display())))?;
    crate::failure::require!(!log.is_empty(), Config, "the event log {} is empty", path.display());
    Ok(log.into())
}

impl From<TsmError> for Failure {
    fn from(error: TsmError) -> Self {
        let reason = match error {
            TsmError::Overloaded => Reason::Overloaded,
            TsmError::Closed => Reason::ShuttingDown,
            _ => Reason::AttestationUnavailable,
        };
        reason.because(error)
    }
}
