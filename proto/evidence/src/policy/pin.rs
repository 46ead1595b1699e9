//! Writes a policy that admits one piece of evidence and as little else as it can.

use std::fmt::Display;

use sev::firmware::guest::GuestPolicy;

use super::Policy;
use crate::{
    Assurance, Claims, Collateral, Evidence, Platform, Refusal, SnpClaims, TcbStatus, TdxClaims, pki::Revocations, snp,
    tdx,
};

/// A policy file made from evidence. It is only as good as the guest that the evidence came from.
#[derive(Debug, Clone, Default)]
pub struct Pinned {
    pub toml: String,
    /// Each setting that is looser than its default, and why. The file has the same as comments.
    pub loosened: Vec<String>,
}

impl Policy {
    /// Takes from the collateral what the evidence does not say: its root, its product and its TCB status.
    pub fn pin(evidence: &Evidence<'_>, collateral: &Collateral, at: u64) -> Result<Pinned, Refusal> {
        let claims = crate::decode(evidence)?;
        let mut file = Pinned::default();
        file.line("# Pins one guest as it reported itself. Compare the measurements with your own build.");
        if let Ok((root, Assurance::Simulated)) = crate::authenticate(evidence, collateral, at) {
            let why = "the root is not AMD's or Intel's, so whoever holds its key can forge evidence";
            file.loosen("test_roots", format_args!("[\"{root}\"]"), why);
        }
        file.line(format_args!("\n[{}]", evidence.platform));
        if claims.is_debug() {
            file.loosen("allow_debug", true, "the host can debug this guest, and so read and change its memory");
        }
        match &claims {
            Claims::SevSnp(report) => file.snp(report, evidence, collateral),
            Claims::Tdx(quote) => file.tdx(quote, evidence, collateral, at),
        }
        Ok(file)
    }
}

impl Pinned {
    fn snp(&mut self, report: &SnpClaims, evidence: &Evidence<'_>, collateral: &Collateral) {
        let chain = snp::own_chain(evidence, collateral);
        self.pin("measurements", report.measurement);
        if !report.host_data.is_zero() {
            self.pin("host_data", report.host_data);
        }
        if !report.id_key_digest.is_zero() {
            self.pin("id_key_digest", report.id_key_digest);
            self.pin("family_id", report.family_id);
            self.pin("image_id", report.image_id);
            self.line(format_args!("min_guest_svn = {}", report.guest_svn));
        }
        if chain.as_ref().is_none_or(|[.., root]| Revocations::of(root, collateral).is_empty()) {
            self.loosen("require_crl", false, "no CRL came with this report; remove this once you have AMD's");
        }
        match report.vmpl {
            0 => (),
            1..=3 => self.loosen("vmpl", report.vmpl, "the report is not from the guest's most privileged level"),
            _ => self.line("# No policy admits this report: its VMPL is none of a guest's."),
        }
        let guest = GuestPolicy(report.guest_policy.0);
        if guest.migrate_ma_allowed() {
            self.loosen("allow_migration_agent", true, "a migration agent can export this guest's memory");
        }
        if guest.cxl_allowed() {
            self.loosen("allow_cxl", true, "this guest allows CXL devices and memory");
        }
        if (report.committed_tcb, report.committed_firmware) != (report.current_tcb, report.current_firmware) {
            self.loosen("allow_uncommitted_firmware", true, "the host can still roll its firmware back");
        }

        let Some(product) = report.product.or_else(|| snp::product_of(&chain?[0])) else {
            return self.line("# No floor: a version 2 report does not name its product, and no VCEK came with it.");
        };
        self.line(format_args!("\n[[{}.floors]]\nproduct = \"{product}\"", Platform::SevSnp));
        self.line(format_args!("tcb = {}", report.reported_tcb));
        if !report.launch_tcb.meets(report.reported_tcb) {
            self.loosen("launch_tcb", report.launch_tcb, "this guest was launched under older firmware");
        }
        self.line(format_args!("firmware = \"{}\"", report.current_firmware));
        if report.current_mitigations.0 != 0 {
            self.line(format_args!("mitigations = {}", report.current_mitigations));
        }
        if !report.launch_mitigations.covers(report.current_mitigations) {
            self.loosen("launch_mitigations", report.launch_mitigations, "this guest was launched with fewer");
        }
    }

    fn tdx(&mut self, quote: &TdxClaims, evidence: &Evidence<'_>, collateral: &Collateral, at: u64) {
        match tdx::own_verdict(evidence, collateral, at) {
            Ok(verdict) => {
                self.line(format_args!("min_tcb_evaluation = {}", verdict.evaluation));
                if verdict.status != TcbStatus::UpToDate {
                    let statuses = format!("[\"{}\", \"{}\"]", TcbStatus::UpToDate, verdict.status);
                    self.loosen("tcb_statuses", statuses, "Intel does not rate this platform as up to date");
                }
            }
            Err(refusal) => {
                self.line(format_args!("# No TCB status is known, so only UpToDate is allowed: {refusal}."))
            }
        }
        if quote.has_service_td() {
            self.loosen("allow_service_td", true, "a service TD can reach into this TD");
        }
        for (key, bits, is_usual) in [
            ("td_attributes", quote.td_attributes, quote.has_usual_attributes()),
            ("xfam", quote.xfam, quote.has_usual_xfam()),
        ] {
            if !is_usual {
                self.loosen(key, format_args!("[{bits}]"), "this TD has features outside the default mask");
            }
        }
        for (key, digest) in
            [("mrconfigid", quote.mrconfigid), ("mrowner", quote.mrowner), ("mrownerconfig", quote.mrownerconfig)]
        {
            if !digest.is_zero() {
                self.pin(key, digest);
            }
        }
        self.line(format_args!("\n[[{}.images]]\nmrtd = \"{}\"", Platform::Tdx, quote.mrtd));
        for (index, rtmr) in quote.rtmr.iter().enumerate() {
            self.line(format_args!("rtmr{index} = \"{rtmr}\""));
        }
    }

    fn pin(&mut self, key: &str, value: impl Display) {
        self.line(format_args!("{key} = [\"{value}\"]"));
    }

    fn loosen(&mut self, key: &str, value: impl Display, why: &str) {
        self.line(format_args!("# LOOSENED: {why}.\n{key} = {value}"));
        self.loosened.push(format!("{key}: {why}"));
    }

    fn line(&mut self, text: impl Display) {
        self.toml += &format!("{text}\n");
    }
}
