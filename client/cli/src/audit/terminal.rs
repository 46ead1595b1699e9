//! An audit as text: the verdict, the findings by class, the bundles, then a tree for each task.

use anstyle::Style;
use ca2ad_audit::{
    Class,
    view::{Basis, BundleSummary, Findings, Hop, HopResult, Party, Payment, Report},
};
use ca2ad_profile::offer::Assurance;

use crate::show::{self, BOLD, CYAN, DIM, GREEN, RED, YELLOW, clean, count, paint};

/// How many findings of one kind in one bundle are spelt out.
const INSTANCES: usize = 3;
/// Deeper hops are not indented further.
const MAX_INDENT: usize = 24;

/// `most` is how many payments to show.
pub fn draw(report: &Report, hops: &[Hop], most: usize, proofs: &[String]) -> String {
    let mut sections = vec![verdict(report)];
    sections.extend(findings(report, Class::Contradicted, "Contradicted", Vec::new()));
    sections.extend(findings(report, Class::Missing, "Missing", Vec::new()));
    sections.extend(findings(report, Class::Claimed, "Only claimed", claims(report)));
    sections.push(section("Proved", proved(report)));
    sections.push(section("Bundles", report.bundles.iter().map(bundle)));
    sections.extend(hops.chunk_by(|a, b| a.task == b.task).map(task));
    if let unshown @ 1.. = report.hops - hops.len() as u64 {
        sections
            .push(format!("{} more checked and not shown; raise --max-hops, or see --html.", count(unshown, "hop")));
    }
    sections.extend((report.payments.entries > 0).then(|| payments(report, most)));
    sections.extend(
        (!proofs.is_empty())
            .then(|| section("Proofs, for `ca2actl verify-proof`", proofs.iter().map(|path| clean(path)))),
    );
    sections.join("\n\n")
}

pub fn verdict_words(report: &Report) -> (Style, &'static str) {
    match (report.verified, report.complete) {
        (false, _) => (RED, "Not verified"),
        (true, false) => (YELLOW.bold(), "Verified, with gaps that the policy allows"),
        (true, true) => (GREEN.bold(), "Verified"),
    }
}

fn verdict(report: &Report) -> String {
    let (style, word) = verdict_words(report);
    let (tasks, hops, refusals) =
        (count(report.tasks, "task"), count(report.hops, "hop"), count(report.refusals, "refusal"));
    format!("{}: {tasks}, {hops}, {refusals}; {} assurance", paint(style, word), report.assurance)
}

fn section(title: &str, lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().fold(paint(BOLD, title), |text, line| text + "\n  " + &line)
}

fn findings(report: &Report, class: Class, title: &str, mut lines: Vec<String>) -> Option<String> {
    for group in report.findings.iter().filter(|group| group.class == class) {
        let Findings { code, meaning, fails, count: total, instances, .. } = group;
        let allowed = if class == Class::Missing && !fails { paint(DIM, " (allowed)") } else { String::new() };
        lines.push(format!("{}{allowed}  {meaning}", paint(style(class), code)));
        for instance in instances.iter().take(INSTANCES) {
            let entry = instance.entry.map(|entry| format!(", entry {entry}")).unwrap_or_default();
            let accused = instance.accused.as_ref().map(|who| format!(" Signed by {}.", paint(BOLD, clean(who))));
            let place = paint(CYAN, format_args!("{}{entry}", clean(&report.bundles[group.bundle].name)));
            lines.push(format!("    {place}: {}.{}", clean(&instance.message), accused.unwrap_or_default()));
        }
        lines.extend((*total > INSTANCES as u64).then(|| format!("    and {} more", total - INSTANCES as u64)));
    }
    (!lines.is_empty()).then(|| section(title, lines))
}

fn claims(report: &Report) -> Vec<String> {
    let assurance = match report.assurance {
        Assurance::Hardware => None,
        Assurance::Simulated => Some("That the keys were protected: simulated evidence proves nothing about hardware"),
        Assurance::Software => Some("That the keys were protected: with software assurance, an operator can read them"),
    };
    ["Every time, and that no ledger goes on past its checkpoint"]
        .into_iter()
        .chain(assurance)
        .map(str::to_owned)
        .collect()
}

fn proved(report: &Report) -> [String; 2] {
    let proved = report.proved;
    let mut signed = vec![
        count(proved.holder_proofs, "holder proof"),
        count(proved.trace_records, "TRACE record"),
        count(proved.delegations, "delegation"),
        count(proved.revocations, "revocation"),
    ];
    signed.extend(
        (proved.administration_documents > 0)
            .then(|| count(proved.administration_documents, "administrator's document")),
    );
    let (entries, checkpoints) = (count(proved.entries, "entry"), count(proved.checkpoints, "signed checkpoint"));
    [
        format!("{entries} under {checkpoints}; {} found in their callees' ledgers", count(proved.receipts, "receipt")),
        signed.join(", "),
    ]
}

fn bundle(bundle: &BundleSummary) -> String {
    let name = paint(CYAN, clean(&bundle.name));
    let Some(ledger) = &bundle.ledger else { return format!("{name}  {}", paint(RED, "unreadable")) };
    let operator =
        if ledger.operator.is_empty() { "an unknown operator".to_owned() } else { show::list(&ledger.operator) };
    let extent = match ledger.shown == ledger.size {
        true => format!("all {}", count(ledger.size, "entry")),
        false => paint(YELLOW, format_args!("partial: {} of {} entries", ledger.shown, ledger.size)),
    };
    let assurance = ledger.runs.iter().map(|run| run.assurance).min().unwrap_or(Assurance::Software);
    let (runs, end) = (count(ledger.runs.len(), "run"), show::time(ledger.last_ms / 1000));
    let witnessed = ledger.witnessed.map(|witnessed| match (witnessed.time, ledger.size - witnessed.size) {
        (None, _) => format!("; {}", paint(YELLOW, "unwitnessed")),
        (Some(time), 0) => format!("; all witnessed at {}", show::time(time)),
        (Some(time), tail) => format!("; witnessed at {}, but for the last {}", show::time(time), count(tail, "entry")),
    });
    format!("{name}  {operator}: {extent} to {end}, {runs}, {assurance}{}", witnessed.unwrap_or_default())
}

fn payments(report: &Report, most: usize) -> String {
    let all = &report.payments;
    let agent = |name: &str, bundle: usize| {
        format!("{} in {}", paint(BOLD, clean(name)), paint(CYAN, clean(&report.bundles[bundle].name)))
    };
    let budgets = all.budgets.iter().take(most).map(|account| {
        let budget = account.budget.as_ref().map(|budget| format!(" of {budget}")).unwrap_or_default();
        let (who, uses) = (agent(&account.agent, account.bundle), count(account.uses, "use"));
        format!("{who} has spent {}{budget} under {}, in {uses}", account.spent, show::short(account.open_mandate))
    });
    let latest = &all.latest[all.latest.len().saturating_sub(most)..];
    let lines = latest.iter().map(|one| format!("{} {}", agent(&one.agent, one.bundle), payment(one)));
    let (entries, refusals) = (count(all.entries, "entry"), count(all.refusals, "refusal"));
    let extent =
        if (latest.len() as u64) < all.entries { format!("; the latest {}", latest.len()) } else { String::new() };
    section(&format!("Payments, by each ledger's word: {entries}, {refusals}{extent}"), budgets.chain(lines))
}

fn payment(payment: &Payment) -> String {
    let action = format!("{:?}", payment.action).to_lowercase();
    let mut parts = vec![payment.amount.iter().fold(action, |action, amount| action + " " + amount)];
    parts.extend(payment.data_key.as_deref().and_then(|key| key.rsplit('.').next()).map(clean));
    parts.extend(payment.peer_name.iter().map(|peer| format!("with {}", clean(peer))));
    parts.extend(payment.code.iter().map(|code| paint(RED, clean(code))));
    parts.extend(payment.covered.map(|covered| match payment.admission.filter(|_| covered) {
        Some(call) => paint(DIM, format_args!("sealed in the call {}", show::short(call))),
        None => paint(DIM, "not covered by a holder proof"),
    }));
    parts.join(", ")
}

fn task(hops: &[Hop]) -> String {
    let first = &hops[0];
    let root = first.chain.first().map(|credential| show::short(credential.issuer)).unwrap_or_default();
    let mut lines = vec![
        format!("{} {}", paint(BOLD, "Task"), first.call_id),
        paint(
            DIM,
            format_args!(
                "{} from {}, under the root {root}",
                count(first.task_hops, "hop"),
                show::time(first.time_ms / 1000)
            ),
        ),
    ];
    // For each depth so far, whether a later hop hangs from the same parent.
    let mut goes_on = Vec::new();
    for (hop, has_sibling) in hops.iter().zip(later_siblings(hops)) {
        goes_on.truncate(hop.depth as usize);
        let stem: String =
            goes_on.iter().take(MAX_INDENT).map(|&goes_on| if goes_on { "│  " } else { "   " }).collect();
        let (branch, below) = if has_sibling { ("├─ ", "│  ") } else { ("└─ ", "   ") };
        lines.push(format!("{stem}{branch}{}", headline(hop)));
        lines.push(format!("{stem}{below}  {}", details(hop)));
        goes_on.push(has_sibling);
    }
    lines.join("\n")
}

fn later_siblings(hops: &[Hop]) -> Vec<bool> {
    let (mut seen, mut siblings) = (Vec::new(), Vec::new());
    for depth in hops.iter().rev().map(|hop| hop.depth as usize) {
        seen.resize(depth + 1, false);
        siblings.push(std::mem::replace(&mut seen[depth], true));
    }
    siblings.into_iter().rev().collect()
}

fn headline(hop: &Hop) -> String {
    let (style, mark, result) = match hop.result {
        HopResult::Admitted => (GREEN, "✓", "admitted".to_owned()),
        HopResult::Refused => (RED, "✗", format!("refused: {}", clean(hop.code.as_deref().unwrap_or_default()))),
        HopResult::Unknown => (YELLOW, "?", "outcome unknown".to_owned()),
    };
    let findings: String = hop
        .findings
        .iter()
        .map(|code| format!("  {}", paint(self::style(code.class()), format_args!("[{code}]"))))
        .collect();
    let (caller, callee, capability) = (party(&hop.caller), party(&hop.callee), paint(CYAN, clean(&hop.capability)));
    format!("{} {caller} → {callee}  {capability}  {}{findings}", paint(style, mark), paint(style, result))
}

fn details(hop: &Hop) -> String {
    let basis = match hop.basis {
        Basis::LedgerAndReceipt => "in the callee's ledger, with a receipt",
        Basis::CalleesLedger => "in the callee's ledger",
        Basis::Receipt => "by the callee's receipt",
        Basis::Hearsay => "not signed by the callee",
        Basis::Nothing => "no verdict on record",
    };
    let mut parts = vec![format!("holds {}", show::list(hop.chain.last().iter().flat_map(|leaf| &leaf.scope)))];
    parts.extend(hop.onward.iter().map(|onward| format!("passes on {}", show::list(&onward.scope))));
    parts.push(basis.to_owned());
    parts.extend((hop.parent == Some(Class::Claimed)).then(|| "its parent is only claimed".to_owned()));
    paint(DIM, parts.join("; "))
}

/// A name that the policy does not give is only what some ledger says, so it comes with the key.
fn party(party: &Party) -> String {
    let (name, key) = (party.name.as_deref().map(clean), party.key.map(show::short));
    match (name, key) {
        (Some(name), _) if party.listed => paint(BOLD, name),
        (Some(name), key) => format!("{}({name:?}?)", key.map(|key| key + " ").unwrap_or_default()),
        (None, key) => key.unwrap_or_else(|| "an unnamed peer".to_owned()),
    }
}

fn style(class: Class) -> Style {
    match class {
        Class::Contradicted => RED,
        Class::Missing => YELLOW,
        Class::Claimed => DIM,
        Class::Proved => GREEN,
    }
}
