//! Exports the three ledgers, audits them as an outsider would, and builds the graph from what passes.

use std::fs;

use ca2ad_audit::{
    Audit, Class,
    view::{Basis, Hop, HopResult},
};
use ca2ad_client::Filter;
use ca2ad_ledger::{entry::Entry, event::Event};
use ca2ad_profile::{crypto::PublicKey, revocation::Statement};

use super::{
    Narrator, expect, failed,
    fleet::{Fleet, Node},
    folder::{BUNDLES, Folder, POLICY},
    graph::{Edge, Graph, Vertex},
};
use crate::{
    audit::{BundleFile, read_policy},
    export::{self, Ledgers, path::RecordPath},
    failure::Result,
    files::{Destination, PUBLIC},
    ledger::source::Source,
    show::count,
};

pub struct Audited {
    pub path: RecordPath,
    pub revocations: Vec<Statement>,
    pub graph: Graph,
}

impl Audited {
    pub async fn run(fleet: &Fleet, folder: &Folder, root: PublicKey, narrator: &mut Narrator) -> Result<Self> {
        let mut files = Vec::new();
        for (node, path) in fleet.nodes().into_iter().zip(BUNDLES.map(|name| folder.path(name))) {
            // An earlier run's. If it stays, the next line says so.
            let _ = fs::remove_file(&path);
            let to = Destination::new(Some(&path), PUBLIC)?;
            export::write(&Source::of_daemon(&node.daemon).await?, None, to, Some(&path)).await?;
            files.push(BundleFile::open(&path)?);
        }
        folder.write(POLICY, &policy(fleet).await?)?;
        let hops = audit(&files, folder, root, narrator)?;

        let [_, read, ..] = &hops[..] else { return Err(failed("the audit shows no onward call")) };
        let ledgers = Ledgers { own: Source::of_daemon(&fleet.researcher.daemon).await?, others: Vec::new() };
        let path = export::path::find(&ledgers, read.call_id).await?;
        let mut agents = Vec::new();
        for (place, node) in fleet.nodes().into_iter().enumerate() {
            let credential = read.chain.get(place);
            agents.push(Vertex {
                name: node.name,
                identity_key: node.identity,
                scope: credential.map(|held| held.scope.clone()).or(read.effective_scope.clone()).unwrap_or_default(),
                delegated_until: credential.and_then(|held| held.not_after),
                revoked: credential.is_some_and(|held| held.revoked_at.is_some()),
                calls: hops.iter().filter(|hop| hop.caller.key == Some(node.identity)).map(edge).collect(),
                unrecorded_refusals: node.agent.describe().await?.unrecorded_refusals,
            });
        }
        let mut revocations = Vec::new();
        for event in events(&fleet.database, "revocation").await? {
            let Event::Revocation(revocation) = event else { continue };
            revocations.extend(revocation.statements.iter().flat_map(Statement::from_value));
        }
        Ok(Self { path, revocations, graph: Graph { root, agents } })
    }
}

/// Returns the hops of this run's task.
fn audit(files: &[BundleFile], folder: &Folder, root: PublicKey, narrator: &mut Narrator) -> Result<Vec<Hop>> {
    let (bundles, policy) =
        (files.iter().map(BundleFile::bundle).collect::<Vec<_>>(), read_policy(&folder.path(POLICY))?);
    let audit = Audit::run(&bundles, &policy, &|_| {})?;
    let report = audit.report();
    let failing: Vec<_> =
        report.findings.iter().filter(|findings| findings.fails).map(|findings| findings.code.name()).collect();
    expect(report.verified, format_args!("the audit passes, and it finds {}", failing.join(", ")))?;
    let mut hops = audit.hops().collect::<std::result::Result<Vec<_>, _>>()?;
    hops.retain(|hop| hop.chain.first().is_some_and(|first| first.issuer == root));
    let results = hops.iter().map(|hop| (hop.depth, hop.result, hop.class));
    let expected = [
        (0, HopResult::Admitted, Class::Proved),
        (1, HopResult::Admitted, Class::Proved),
        (1, HopResult::Refused, Class::Proved),
        (1, HopResult::Refused, Class::Claimed),
    ];
    expect(results.eq(expected), "the audit shows one task, with two admissions and two refusals")?;

    let proved = report.proved;
    let (entries, checkpoints) = (count(proved.entries, "entry"), count(proved.checkpoints, "signed checkpoint"));
    narrator.passed("Merkle trees", format_args!("{entries} hash to {checkpoints}"))?;
    narrator.passed(
        "delegation chains",
        format_args!("{} by keys whose scope never widens", count(proved.holder_proofs, "holder proof")),
    )?;
    narrator.passed(
        "both lineages",
        format_args!("{} join {} into one task", count(proved.trace_records, "TRACE record"), count(hops.len(), "hop")),
    )?;
    narrator.passed("receipts", format_args!("{} that callers kept match their callees' ledgers", proved.receipts))?;
    Ok(hops)
}

fn edge(hop: &Hop) -> Edge {
    let decision = hop.entries.iter().find(|entry| ["admission", "refusal"].contains(&entry.kind));
    Edge {
        call_id: hop.call_id,
        capability: hop.capability.clone(),
        refused_with: hop.code.clone(),
        callee_entry: decision.filter(|_| hop.basis == Basis::LedgerAndReceipt).map(|decision| decision.entry),
    }
}

async fn policy(fleet: &Fleet) -> Result<String> {
    let mut roots = Vec::new();
    for event in events(&fleet.planner, "install").await? {
        let Event::Install(install) = event else { continue };
        roots.extend(install.chain[0]["issuer"].as_str().map(str::to_owned));
    }
    let gaps = match events(&fleet.database, "boot").await?.len() {
        1 => "allowed_gaps = []",
        _ => {
            "# An earlier run may have been interrupted, or on other guests.\nallowed_gaps = [\"MISSING_DECISION\", \"LOW_ASSURANCE\"]"
        }
    };
    let identities = fleet.nodes().map(|node| format!("{} = [\"{}\"]\n", node.name, node.identity)).concat();
    let demand = fleet.guests.demand_of_auditor();
    Ok(format!(
        "# Written by every run of `ca2actl demo`.\nroots = {roots:?}\n{demand}\n{gaps}\n\n[identities]\n{identities}"
    ))
}

async fn events(node: &Node, kind: &str) -> Result<Vec<Event>> {
    let (mut entries, mut events) = (node.agent.clone().named("").entries(Filter::default().kind(kind)), Vec::new());
    while let Some(entry) = entries.next().await? {
        events.push(Entry::from_bytes(&entry.json).map_err(failed)?.event);
    }
    Ok(events)
}
