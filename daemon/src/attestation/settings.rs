//! `[attestation]`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use ca2ad_evidence::Platform;
use serde::Deserialize;

use crate::{
    config::Span,
    failure::{Result, require},
    tsm,
};

/// It has no default, so that a node is never in software mode by omission.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(tag = "provider", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Provider {
    Software {},
    SevSnp(GuestSettings),
    Tdx(GuestSettings),
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GuestSettings {
    #[serde(default = "default_tsm_dir")]
    pub(super) tsm_dir: PathBuf,
    report_interval: Option<Span>,
    #[serde(default)]
    pub(super) measured: bool,
    pub(super) event_log: Option<PathBuf>,
}

impl Provider {
    pub fn resolve(mut self, folder: &Path) -> Result<Self> {
        if let Self::SevSnp(settings) = &self {
            require!(settings.event_log.is_none(), Config, "attestation.event_log is for TDX; SEV-SNP has none");
        }
        if let Self::SevSnp(settings) | Self::Tdx(settings) = &mut self {
            require!(
                settings.report_interval.is_none_or(|interval| interval.0 <= tsm::MAX_INTERVAL),
                Config,
                "attestation.report_interval is over the limit of 1h"
            );
            settings.tsm_dir = folder.join(&settings.tsm_dir);
            settings.event_log = settings.event_log.as_ref().map(|path| folder.join(path));
        }
        Ok(self)
    }
}

impl GuestSettings {
    pub(super) fn report_interval(&self, platform: Platform) -> Duration {
        let default = match platform {
            // An SNP guest that its host throttles for a minute loses its message key until a reboot.
            Platform::SevSnp => Duration::from_secs(2),
            Platform::Tdx => Duration::from_secs(1),
        };
        self.report_interval.map_or(default, |interval| interval.0)
    }
}

fn default_tsm_dir() -> PathBuf {
    tsm::DEFAULT_FOLDER.into()
}
