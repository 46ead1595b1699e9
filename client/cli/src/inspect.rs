//! `inspect`: what a report or a quote says, and a policy that would pin it.

use std::path::PathBuf;

use ca2ad_evidence::{
    Assurance, Claims, Digest, Evidence, Platform, Policy, Refusal, SnpClaims, TdxClaims, authenticate, decode,
};
use clap::Args;
use serde_json::json;

use crate::{
    appraise::{CollateralArgs, Verdict, read_evidence},
    failure::{Failure, Result},
    files,
    output::{self, Output},
    show::{BOLD, Block, GREEN, RED, YELLOW, paint},
};

/// Decode an SEV-SNP report or a TDX quote, and print a policy that would pin it
#[derive(Args)]
pub struct Inspect {
    /// The report or the quote, as raw bytes
    file: PathBuf,
    #[command(flatten)]
    collateral: CollateralArgs,
    /// Print the policy alone, to redirect it to a file
    #[arg(long)]
    policy_only: bool,
}

impl Inspect {
    pub fn run(self, out: Output) -> Result<()> {
        let raw = read_evidence(&self.file)?;
        let blame = |refusal| failure(refusal).context(files::name(&self.file));
        let evidence = Evidence { platform: Platform::of(&raw).map_err(blame)?, raw: &raw, event_log: None };
        let claims = decode(&evidence).map_err(blame)?;
        let (collateral, at) = (self.collateral.read()?.map_err(failure)?, self.collateral.at());
        let root = authenticate(&evidence, &collateral, at);
        let pinned = Policy::pin(&evidence, &collateral, at).map_err(blame)?;

        // Whoever redirects the policy to a file must still hear of these.
        let unverified = root.as_ref().err().map(|refusal| format!("the evidence is unverified: {refusal}"));
        let loosened = pinned.loosened.iter().map(|setting| format!("the policy loosens {setting}"));
        let policy_warnings = Policy::from_file(pinned.toml.as_bytes()).map(|policy| policy.warnings());
        let warnings: Vec<_> =
            unverified.into_iter().chain(loosened).chain(policy_warnings.into_iter().flatten()).collect();

        let policy = pinned.toml.trim_end();
        if self.policy_only {
            out.print(policy, &json!({"policy": pinned.toml, "warnings": warnings}))?;
        } else {
            let report = json!({
                "authentic": matches!(root, Ok((_, Assurance::Hardware))),
                "assurance": root.as_ref().ok().map(|(_, assurance)| assurance),
                "root": root.as_ref().ok().map(|(digest, _)| digest),
                "refusal": root.as_ref().err(),
                "claims": claims,
                "policy": pinned.toml,
                "warnings": warnings,
            });
            let heading = paint(BOLD, "A policy that would pin it");
            out.print(format_args!("{}\n\n{}\n\n{heading}\n{policy}", standing(&root), describe(&claims)), &report)?;
        }
        if !out.json {
            warnings.iter().for_each(output::warn);
        }
        Ok(())
    }
}

fn failure(refusal: Refusal) -> Failure {
    Failure::new("ATTESTATION_FAILED", refusal)
}

fn standing(root: &Verdict<(Digest, Assurance)>) -> String {
    let unjudged = "Revocation, the TCB and the measurements are not appraised: use ca2actl appraise.";
    match root {
        Ok((root, Assurance::Hardware)) => {
            format!("{} The signatures lead to the vendor's root {root}.\n{unjudged}", paint(GREEN, "Authentic."))
        }
        Ok((root, _)) => {
            let label = paint(YELLOW, "SIMULATED.");
            format!("{label} The signatures lead to {root}, which is no vendor's root. Anyone could have made this.")
        }
        Err(_) => format!("{} Nothing below is known to be true. The warning says why.", paint(RED, "UNVERIFIED.")),
    }
}

fn describe(claims: &Claims) -> Block {
    match claims {
        Claims::SevSnp(report) => describe_report(report),
        Claims::Tdx(quote) => describe_quote(quote),
    }
}

fn describe_report(report: &SnpClaims) -> Block {
    let product = report.product.map_or_else(|| "Milan or Genoa".to_owned(), |product| product.to_string());
    let model = report.cpuid.map(|cpu| format!(", family {:#x}, model {:#x}", cpu.family, cpu.model));
    let tcbs = [
        ("reported", report.reported_tcb),
        ("current", report.current_tcb),
        ("committed", report.committed_tcb),
        ("launch", report.launch_tcb),
    ];
    let mut block = Block::new(format_args!("SEV-SNP report, version {}", report.version));
    block
        .row("processor", product + &model.unwrap_or_default())
        .row("measurement", report.measurement)
        .row("report data", report.report_data)
        .row("host data", report.host_data)
        .row("debug", debug(report.debug))
        .row("VMPL", report.vmpl)
        .row("policy", report.guest_policy)
        .row("platform", report.platform_info)
        .row("signing key", report.signing_key)
        .row("chip id", if report.chip_id.is_zero() { "masked".to_owned() } else { hex::encode(report.hardware_id()) })
        .rows("TCB", tcbs.map(|(name, tcb)| format!("{name:<9} {tcb}")))
        .row("firmware", format_args!("{}, committed {}", report.current_firmware, report.committed_firmware))
        .row("mitigations", format_args!("{}, at launch {}", report.current_mitigations, report.launch_mitigations))
        .row("report id", report.report_id);
    if !report.id_key_digest.is_zero() {
        block
            .row("ID key", report.id_key_digest)
            .rows("author key", report.author_key_digest)
            .row("family id", report.family_id)
            .row("image id", report.image_id)
            .row("guest SVN", report.guest_svn);
    }
    block
}

fn describe_quote(quote: &TdxClaims) -> Block {
    let mut block = Block::new(format_args!("TDX quote, version {}", quote.version));
    block.row("MRTD", quote.mrtd);
    for (index, rtmr) in quote.rtmr.iter().enumerate() {
        block.row(&format!("RTMR{index}"), rtmr);
    }
    block
        .row("report data", quote.report_data)
        .row("debug", debug(quote.debug))
        .row("attributes", quote.td_attributes)
        .row("XFAM", quote.xfam)
        .row("config id", quote.mrconfigid)
        .rows("owner", [format!("id     {}", quote.mrowner), format!("config {}", quote.mrownerconfig)])
        .rows("service TD", quote.mrservicetd)
        .row("MRSEAM", quote.mrseam)
        .row("TEE_TCB_SVN", quote.tee_tcb_svn)
        .row("current SVN", quote.tee_tcb_svn2.unwrap_or(quote.tee_tcb_svn))
        .row("QE SVN", quote.qe_svn)
        .row("PCE SVN", quote.pce_svn)
        .row("FMSPC", quote.fmspc)
        .row("PCK CA", quote.pck_ca);
    block
}

fn debug(is_on: bool) -> String {
    if is_on { paint(RED, "ON: the host can look into this guest") } else { "off".to_owned() }
}
