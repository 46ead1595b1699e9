//! Checks the ledgers as an outsider would, knowing only public keys, and builds the graph from what passes.

use ca2ad_api::v1::{ExportRequest, export_response::Item};
use ca2ad_ledger::{
    checkpoint::Checkpoint,
    entry::{Entry, leaf_hash},
    event::{Call, CallResult, Decision, Event, Outcome},
    receipt::Receipt,
};
use ca2ad_profile::{
    Code,
    chain::{Chain, DEFAULT_MAX_DEPTH, Moment, Trust, VerifiedChain},
    credential::Credential,
    crypto::{Digest, PublicKey},
    json,
    link::LinkPath,
    revocation::{RevocationCheck, Snapshot, Statement},
    trace::TracePath,
};
use serde_json::Value;
use tlog_tiles::Hash;

use super::{
    Narrator, expect, failed,
    fleet::{Fleet, Node},
    graph::{Edge, Graph, Vertex},
};
use crate::{
    failure::Result,
    show::{self, count},
};

pub struct Audit {
    pub chain: VerifiedChain,
    pub links: Vec<Value>,
    pub traces: Vec<Value>,
    pub revocations: Vec<Statement>,
    pub graph: Graph,
}

impl Audit {
    pub async fn run(fleet: &Fleet, root: PublicKey, narrator: &mut Narrator) -> Result<Self> {
        let [planner, researcher, database] = fleet.nodes();
        let ledgers = [Ledger::read(planner).await?, Ledger::read(researcher).await?, Ledger::read(database).await?];
        let entries = count(ledgers.iter().map(|ledger| ledger.entries.len()).sum::<usize>(), "entry");
        narrator.passed("Merkle trees", format_args!("{entries} hash to {} signed checkpoints", ledgers.len()))?;

        let [first, last] = [ledgers[1].only_admission()?, ledgers[2].only_admission()?];
        let now = show::now();
        let revocations = RevocationCheck::default();
        let trust =
            Trust { roots: &[root], max_depth: DEFAULT_MAX_DEPTH, at: Moment::Live(now), revocations, cache: None };
        let chain = ledgers[2].chain(last.hop.chain)?.verify(&trust)?;
        let subjects: Vec<_> = chain.credentials().iter().map(|credential| credential.body().subject).collect();
        expect(subjects == [planner.identity, researcher.identity], "the chain runs through planner and researcher")?;
        let credentials = count(subjects.len(), "credential");
        narrator.passed("delegation chain", format_args!("{credentials} lead from the root, and never widen"))?;

        let links = vec![first.link.record.to_wire(), last.link.record.to_wire()];
        LinkPath::verify(&links)?.cross_check(&chain)?;
        narrator.passed("link records", format_args!("{} form a path that matches the chain", links.len()))?;

        let traces: Vec<_> = [first, last].iter().flat_map(|hop| &hop.hop.trace).map(|t| t.record.clone()).collect();
        TracePath::verify(&traces, &subjects, now, None)?.cross_check(&chain)?;
        narrator.passed("TRACE lineage", format_args!("{} records, each signed by its hop's agent", traces.len()))?;

        let calls = [ledgers[0].calls_to(&ledgers[1])?, ledgers[1].calls_to(&ledgers[2])?, Vec::new()];
        let receipts = calls.iter().flatten().filter(|edge| edge.callee_entry.is_some()).count();
        narrator.passed("receipts", format_args!("{receipts} that callers kept match their callees' ledgers"))?;

        let snapshot = Snapshot { as_of: now, revocations: ledgers[2].revocations()? };
        let known = snapshot.to_set();
        let revocations = RevocationCheck { known: Some(&known), ..revocations };
        let since = chain.verify(&Trust { revocations, ..trust });
        expect(since.is_err_and(|error| error.code == Code::Revoked), "the database's ledger revokes the chain")?;

        let mut agents = Vec::new();
        for (hop, (ledger, calls)) in ledgers.iter().zip(calls).enumerate() {
            let credential = chain.credentials().get(hop);
            let revokes =
                |statement: &Statement| Some(statement.revoked_digest()) == credential.map(Credential::digest);
            agents.push(Vertex {
                name: ledger.node.name,
                identity_key: ledger.node.identity,
                scope: credential.map_or(&last.effective_scope, |credential| &credential.body().scope).clone(),
                delegated_until: credential.and_then(|credential| credential.body().not_after),
                revoked: snapshot.revocations.iter().any(revokes),
                calls,
                unrecorded_refusals: ledger.node.agent.describe().await?.unrecorded_refusals,
            });
        }
        Ok(Self { chain, links, traces, revocations: snapshot.revocations, graph: Graph { root, agents } })
    }
}

/// Every entry of a node, under a checkpoint that verified.
struct Ledger<'a> {
    node: &'a Node,
    entries: Vec<Entry>,
}

impl<'a> Ledger<'a> {
    async fn read(node: &'a Node) -> Result<Self> {
        let export = node.daemon.ledger().await?.export(ExportRequest::default()).await;
        let mut export = export.map_err(node.daemon.failure())?.into_inner();
        let (mut leaves, mut note) = (Vec::new(), String::new());
        while let Some(item) = export.message().await.map_err(node.daemon.failure())?.and_then(|next| next.item) {
            match item {
                Item::Entry(entry) => leaves.push(entry.json),
                Item::Checkpoint(checkpoint) => note = checkpoint.note,
            }
        }
        let entries = leaves.iter().map(|leaf| Entry::from_bytes(leaf).map_err(failed)).collect::<Result<_>>()?;
        let ledger = Self { node, entries };
        let Some(Event::Boot(boot)) = ledger.this_run().next() else {
            return Err(failed("a ledger has no boot entry"));
        };
        let checkpoint = Checkpoint::verify(&note, boot.log_id, boot.log_key).map_err(failed)?;
        expect(
            checkpoint.size() == leaves.len() as u64 && checkpoint.root() == Digest(tree_root(&leaves).0),
            format_args!("the {}'s entries hash to its checkpoint", node.name),
        )?;
        Ok(ledger)
    }

    /// From the last boot entry on. What comes before it is an earlier demo's.
    fn this_run(&self) -> impl Iterator<Item = &Event> {
        let start = self.entries.iter().rposition(|entry| matches!(entry.event, Event::Boot(_)));
        self.entries[start.unwrap_or_default()..].iter().map(|entry| &entry.event)
    }

    fn only_admission(&self) -> Result<&Decision> {
        let admitted = self.this_run().filter_map(|event| match event {
            Event::Admission(decision) => Some(&**decision),
            _ => None,
        });
        match admitted.collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            ref all => Err(failed(format_args!("the {} admitted {} calls, not one", self.node.name, all.len()))),
        }
    }

    fn chain(&self, digest: Digest) -> Result<Chain> {
        let held = self.this_run().find_map(|event| match event {
            Event::Document(document) if document.digest == digest => document.content.as_array(),
            _ => None,
        });
        let chain = Chain::from_values(held.ok_or_else(|| failed("an admission's chain is not in its ledger"))?)?;
        expect(chain.digest() == digest, "a stored chain has the digest that names it").map(|()| chain)
    }

    fn revocations(&self) -> Result<Vec<Statement>> {
        let statements = self.this_run().flat_map(|event| match event {
            Event::Revocation(revocation) => &revocation.statements[..],
            _ => &[],
        });
        Ok(statements.map(Statement::from_value).collect::<ca2ad_profile::Result<_>>()?)
    }

    fn calls_to(&self, callee: &Self) -> Result<Vec<Edge>> {
        let mut edges = Vec::new();
        for event in self.this_run() {
            let Event::Call(call) = event else { continue };
            let outcome = self.this_run().find_map(|event| match event {
                Event::Outcome(outcome) if outcome.call_id == call.hop.call_id => Some(outcome),
                _ => None,
            });
            edges.push(self.edge(call, outcome.ok_or_else(|| failed("a call has no outcome"))?, callee)?);
        }
        Ok(edges)
    }

    fn edge(&self, call: &Call, outcome: &Outcome, callee: &Self) -> Result<Edge> {
        let (proof, signed) = (&call.hop.proof, json::canonical_of(&call.hop.proof.body));
        expect(
            self.node.identity.verifies(&signed, &proof.signature) && Digest::of(&signed) == call.hop.call_id,
            format_args!("the {} signed each of its calls", self.node.name),
        )?;
        let callee_entry =
            outcome.receipt.as_ref().map(|receipt| callee.check_receipt(receipt, outcome)).transpose()?;
        expect(callee_entry.is_some() || outcome.result == CallResult::Refused, "each admitted call has a receipt")?;
        Ok(Edge {
            call_id: call.hop.call_id,
            capability: proof.body.requested_capability.clone(),
            refused_with: outcome.code.clone(),
            callee_entry,
        })
    }

    /// Returns the index of the entry that a caller's receipt is for.
    fn check_receipt(&self, receipt: &Value, outcome: &Outcome) -> Result<u64> {
        let receipt = Receipt::verify(receipt).map_err(failed)?;
        let agrees = match (&receipt.entry().event, outcome.result) {
            (Event::Admission(decision), CallResult::Accepted) | (Event::Refusal(decision), CallResult::Refused) => {
                decision.hop.call_id == outcome.call_id && decision.code == outcome.code
            }
            _ => false,
        };
        let kept = usize::try_from(receipt.index()).ok().and_then(|index| self.entries.get(index));
        expect(
            agrees && receipt.identity() == self.node.identity && kept == Some(receipt.entry()),
            format_args!("the {}'s ledger holds what its receipt says", self.node.name),
        )?;
        Ok(receipt.index())
    }
}

/// RFC 6962, section 2.1.
fn tree_root(leaves: &[Vec<u8>]) -> Hash {
    match leaves {
        [] => tlog_tiles::EMPTY_HASH,
        [leaf] => Hash(leaf_hash(leaf).0),
        _ => {
            let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
            tlog_tiles::node_hash(tree_root(left), tree_root(right))
        }
    }
}
