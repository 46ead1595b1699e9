//! The `[tdx]` table.

use serde::Deserialize;

use super::{Invalid, refuse_empty, require};
use crate::{Bits, Hex, TcbStatus};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TdxPolicy {
    pub images: Vec<Image>,
    pub tcb_statuses: Vec<TcbStatus>,
    pub min_tcb_evaluation: u32,
    pub denied_advisories: Vec<String>,
    pub require_event_log: bool,
    pub allow_debug: bool,
    pub allow_service_td: bool,
    pub td_attributes: Option<Vec<Bits>>,
    pub xfam: Option<Vec<Bits>>,
    pub mrseam: Option<Vec<Hex<48>>>,
    pub mrconfigid: Option<Vec<Hex<48>>>,
    pub mrowner: Option<Vec<Hex<48>>>,
    pub mrownerconfig: Option<Vec<Hex<48>>>,
    pub min_tee_tcb_svn: Option<Hex<16>>,
    pub min_qe_svn: u16,
    pub min_pce_svn: u16,
}

/// Firmware together with what it booted.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Image {
    pub mrtd: Hex<48>,
    pub rtmr0: Option<Hex<48>>,
    pub rtmr1: Option<Hex<48>>,
    pub rtmr2: Option<Hex<48>>,
    pub rtmr3: Option<Hex<48>>,
}

impl Default for TdxPolicy {
    fn default() -> Self {
        Self {
            images: Vec::new(),
            tcb_statuses: vec![TcbStatus::UpToDate],
            min_tcb_evaluation: 0,
            denied_advisories: Vec::new(),
            require_event_log: false,
            allow_debug: false,
            allow_service_td: false,
            td_attributes: None,
            xfam: None,
            mrseam: None,
            mrconfigid: None,
            mrowner: None,
            mrownerconfig: None,
            min_tee_tcb_svn: None,
            min_qe_svn: 0,
            min_pce_svn: 0,
        }
    }
}

impl TdxPolicy {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        require(!self.images.is_empty(), "[tdx] must list at least one measurement, as mrtd under [[tdx.images]]")?;
        require(!self.tcb_statuses.is_empty(), "tdx.tcb_statuses must list at least one status")?;
        require(!self.tcb_statuses.contains(&TcbStatus::Revoked), "tdx.tcb_statuses cannot allow Revoked")?;
        refuse_empty("tdx.td_attributes", &self.td_attributes)?;
        refuse_empty("tdx.xfam", &self.xfam)?;
        refuse_empty("tdx.mrseam", &self.mrseam)?;
        refuse_empty("tdx.mrconfigid", &self.mrconfigid)?;
        refuse_empty("tdx.mrowner", &self.mrowner)?;
        refuse_empty("tdx.mrownerconfig", &self.mrownerconfig)
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.allow_debug {
            warnings.push("tdx.allow_debug admits TDs whose memory the host can read".to_owned());
        }
        for (number, image) in (1..).zip(&self.images) {
            let fault = match image.rtmrs() {
                [_, Some(_), Some(_), _] => continue,
                [None, None, None, None] => "pins MRTD alone, which is the firmware and does not identify the image",
                _ => "does not identify the image, since the kernel may be measured into either RTMR1 or RTMR2",
            };
            warnings.push(format!("TDX image {number} {fault}; pin both rtmr1 and rtmr2"));
        }
        if self.min_tcb_evaluation == 0 {
            let kinder = "tdx has no min_tcb_evaluation, so a peer may bring older, kinder collateral until it expires";
            warnings.push(kinder.to_owned());
        }
        warnings
    }
}

impl Image {
    pub fn rtmrs(&self) -> [Option<Hex<48>>; 4] {
        [self.rtmr0, self.rtmr1, self.rtmr2, self.rtmr3]
    }
}
