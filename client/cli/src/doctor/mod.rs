//! `doctor`: whether this guest can attest, and how to mend it if not. It reads local files and uses no network.

mod interface;
mod probe;
mod trust;

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use ca2ad_api::v1::StatusResponse;
use ca2ad_evidence::Assurance;
use ca2ad_tsm::{DEFAULT_FOLDER, Guest};
use clap::Args;
use serde::Serialize;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use self::probe::Probe;
use crate::{
    collateral::{self, Subject},
    daemon::Daemon,
    failure::{Failure, Result},
    files,
    output::Output,
    show::{self, DIM, GREEN, RED, YELLOW, clean, paint},
    status,
};

/// Check that this guest can attest, and say how to mend what is wrong
#[derive(Args)]
pub struct Doctor {
    /// Make a report in this folder, and do not ask the daemon
    #[arg(long, value_name = "DIR")]
    tsm_dir: Option<PathBuf>,
    /// Certificates, CRLs or collateral to count as well; repeatable
    #[arg(long, value_name = "FILE")]
    collateral: Vec<PathBuf>,
}

#[derive(Debug, Serialize)]
struct Finding {
    name: &'static str,
    status: Grade,
    /// Says how to mend what is not well.
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    Warning,
    Failed,
    Skipped,
}

impl Doctor {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<ExitCode> {
        let more = collateral::read(&self.collateral)?;
        let status = match self.tsm_dir {
            Some(_) => None,
            None => Some(status::fetch(daemon).await),
        };
        let status = status.filter(|answer| !answer.as_ref().is_err_and(|fault| fault.code == "DAEMON_UNREACHABLE"));
        let status = status.transpose()?;
        let (mut findings, mut own) = match &status {
            Some(status) => ask(daemon, status).await,
            None => probe(self.tsm_dir.as_deref().unwrap_or(Path::new(DEFAULT_FOLDER)))?,
        };

        let (now, mut assurance) = (show::now(), None);
        if let Some(own) = &mut own {
            own.collateral.merge(more);
            let certificates;
            (certificates, assurance) = trust::certificates(own, now);
            let is_expected = status.is_some() || !self.collateral.is_empty();
            let collateral = assurance.map(|_| trust::collateral(own, is_expected, now));
            findings.extend([certificates, collateral.unwrap_or_else(|| Finding::hidden("collateral"))]);
        } else {
            findings.extend(["certificates", "collateral"].map(Finding::hidden));
        }
        findings.push(trust::clock(now, status.as_ref().map(|status| status.now), own.as_ref()));

        let failed = findings.iter().filter(|finding| finding.status == Grade::Failed).count();
        let json = json!({
            "ok": failed == 0,
            "source": if status.is_some() { "daemon" } else { "report" },
            "platform": own.map(|own| own.platform),
            "assurance": assurance,
            "checks": findings,
        });
        let lines: Vec<_> = findings.iter().map(Finding::line).collect();
        out.print(format_args!("{}\n\n{}", lines.join("\n"), verdict(failed, assurance)), &json)?;
        Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// A daemon paces its reports, so we make none beside it.
async fn ask(daemon: &Daemon, status: &StatusResponse) -> (Vec<Finding>, Option<Subject>) {
    let Some(guest) = &status.guest else {
        let message = format_args!(
            "it is in software mode; set attestation.provider to \"sev-snp\" or \"tdx\". \
             `ca2actl doctor --tsm-dir {DEFAULT_FOLDER}` tells whether this guest can attest"
        );
        return (vec![Grade::Failed.of("daemon", message)], None);
    };
    let own = Subject::of_daemon(daemon).await;
    let mut findings = vec![match &own {
        Ok(_) => Grade::Ok.of("daemon", format_args!("{} at {}", guest.platform, files::name(&daemon.socket))),
        Err(failure) => Grade::Failed.of("daemon", format_args!("it gives no evidence: {}", failure.message)),
    }];
    let shown = ["platform", "kernel", "mount", "driver", "rights"];
    findings.extend(shown.map(|name| Grade::Ok.of(name, "the daemon has made a report")));
    let counts =
        format!("{} made, {} refused, {} failed", guest.reports_made, guest.reports_refused, guest.reports_failed);
    findings.push(match (guest.trouble.as_str(), guest.reports_failed) {
        ("", 0) => Grade::Ok.of("quoting", counts),
        ("", _) => Grade::Warning.of("quoting", format_args!("{counts}; the daemon's log has the causes")),
        (trouble, _) => Grade::Failed.of("quoting", trouble),
    });
    (findings, own.ok())
}

fn probe(folder: &Path) -> Result<(Vec<Finding>, Option<Subject>)> {
    // An entry outlives its process, so from here on these signals wait for our end, which is one report away.
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup(), SignalKind::quit()] {
        drop(signal(kind).map_err(|cause| Failure::new("INTERNAL", format_args!("cannot catch signals: {cause}")))?);
    }
    let mut probe = Probe::new(folder);
    let report = probe.report();
    let guest = Guest::observe(|path| fs::read_to_string(path).ok());
    Ok((interface::diagnose(&guest, folder, probe.provider, report.as_ref().err().cloned()), report.ok()))
}

fn verdict(failed: usize, assurance: Option<Assurance>) -> String {
    let count = match failed {
        0 => paint(GREEN, "Nothing failed."),
        _ => paint(RED, format_args!("{} failed.", show::count(failed, "check"))),
    };
    match assurance {
        Some(Assurance::Hardware) => format!("{count} The evidence is from real hardware."),
        Some(_) => format!("{count} The evidence is {}: anyone could have made it.", paint(YELLOW, "simulated")),
        None => count,
    }
}

impl Grade {
    fn of(self, name: &'static str, message: impl Display) -> Finding {
        Finding { name, status: self, message: message.to_string() }
    }
}

impl Finding {
    fn hidden(name: &'static str) -> Self {
        Grade::Skipped.of(name, "mend what failed first")
    }

    fn line(&self) -> String {
        let (style, word) = match self.status {
            Grade::Ok => (GREEN, "ok"),
            Grade::Warning => (YELLOW, "warning"),
            Grade::Failed => (RED, "FAILED"),
            Grade::Skipped => (DIM, "skipped"),
        };
        format!("{} {:<12} {}", paint(style, format_args!("{word:<7}")), self.name, clean(&self.message))
    }
}
