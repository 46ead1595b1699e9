//! `fleet nodes`: every ledger on the stream, whether or not its node still runs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, UNIX_EPOCH},
};

use ca2ad_admin::document::{Document, Target};
use ca2ad_evidence::{Collateral, Evidence};
use ca2ad_fleet::{
    history::{Branch, BranchId, Event, Head, History, event_among},
    reader::Origin,
};
use ca2ad_ledger::{
    entry::Entry,
    event::{Event as Kind, boot_report_data},
};
use ca2ad_profile::{
    crypto::PublicKey,
    extension::identity::LogId,
    json,
    offer::{self, Assurance},
    text::from_b64u,
};
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{BrokerArgs, reading};
use crate::{failure::Result, output::Output, show, values};

/// List the ledgers on the broker, each with its node's measurement, assurance, lag and last serials
#[derive(Args)]
pub struct Nodes {
    /// Only this ledger
    #[arg(long, value_name = "LOG_ID", value_parser = values::log_id)]
    log: Option<LogId>,
    #[command(flatten)]
    broker: BrokerArgs,
}

/// What one branch's entries and messages have shown.
#[derive(Default)]
struct Seen {
    users: BTreeSet<String>,
    /// When the broker stored the last batch, and the time in that batch's first entry, in milliseconds.
    last: Option<(u64, u64)>,
    /// What the report of its boot entry must hold.
    report_data: Option<[u8; 64]>,
    /// The last, with its index and its time.
    collateral: Option<(u64, u64, Value)>,
    /// By index.
    serials: BTreeMap<u64, (Target, u64)>,
}

#[derive(Serialize)]
struct Node {
    log_id: LogId,
    /// The broker's users that published it.
    users: BTreeSet<String>,
    version: String,
    identities: BTreeMap<String, PublicKey>,
    runs: usize,
    entries: u64,
    /// As far as the evidence bears out `claimed_assurance`.
    assurance: Assurance,
    claimed_assurance: Assurance,
    measurement: Option<String>,
    last_heard: Option<u64>,
    lag_ms: Option<u64>,
    serials: BTreeMap<Target, u64>,
    /// No run on the way got new identities without the word of the old.
    vouched: bool,
    /// The log has another such history.
    has_rival: bool,
    /// Entries that its key has signed for, and that cannot be placed.
    missing: u64,
}

impl Nodes {
    pub async fn run(self, out: Output) -> Result<()> {
        let mut seen = HashMap::<(LogId, BranchId), Seen>::new();
        let broker = self.broker.connect().await?;
        let reader = reading::read(&broker, self.log, |origin, event| {
            if let Event::Entries { branch, .. } | Event::Filled { branch, .. } = event {
                let seen = seen.entry((origin.history.log_id, branch)).or_default();
                seen.note(&origin, &origin.history.branches[branch], &event);
            }
        });
        let reader = reader.await?;
        let of_log = |history: &History| -> Vec<_> {
            let mut nodes: Vec<_> = history.heads().into_iter().map(|head| Node::of(history, head, &seen)).collect();
            let vouched = nodes.iter().filter(|node| node.vouched).count();
            nodes.iter_mut().for_each(|node| node.has_rival = node.vouched && vouched > 1);
            nodes
        };
        let mut nodes: Vec<_> = reader.logs.values().flat_map(of_log).collect();
        nodes.sort_by(|a, b| a.users.cmp(&b.users));
        out.print(table(&nodes), &json!({"nodes": nodes, "skipped": reading::skipped(&reader)}))
    }
}

impl Seen {
    fn note(&mut self, origin: &Origin, branch: &Branch, event: &Event) {
        if let Event::Entries { .. } = event {
            self.users.insert(origin.node.to_owned());
            let stored = origin.stored_at.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            let first = reading::entries(event).next().and_then(|(_, bytes)| Entry::from_bytes(bytes).ok());
            self.last = stored.zip(first).map(|(stored, first)| (stored.as_millis() as u64, first.time_ms));
        }
        for (index, bytes) in reading::entries(event) {
            match event_among(bytes, &["boot", "collateral", "administration"]) {
                // From the bytes, since the report also covers members that a later release adds.
                Some(Kind::Boot(_)) if index == branch.first => {
                    let entry = serde_json::from_slice::<Value>(bytes).unwrap_or_default();
                    self.report_data = Some(boot_report_data(entry["body"].clone()));
                }
                Some(Kind::Collateral(held)) if self.collateral.as_ref().is_none_or(|(last, ..)| *last < index) => {
                    let time_ms = Entry::from_bytes(bytes).map_or(0, |entry| entry.time_ms);
                    self.collateral = Some((index, time_ms / 1000, held.content));
                }
                Some(Kind::Administration(applied)) => {
                    let signer = PublicKey::deserialize(&applied.document["signer"]).ok();
                    if let Some(Ok(document)) = signer.map(|signer| Document::verify(&applied.document, signer)) {
                        self.serials.insert(index, (document.body().target.clone(), document.body().serial));
                    }
                }
                _ => {}
            }
        }
    }
}

impl Node {
    fn of(history: &History, head: Head, seen: &HashMap<(LogId, BranchId), Seen>) -> Self {
        let (branch, path) = (&history.branches[head.branch], history.path(head.branch));
        let along = || path.iter().filter_map(|(id, end)| Some((seen.get(&(history.log_id, *id))?, *end)));
        let collateral = along().filter_map(|(seen, end)| seen.collateral.as_ref().filter(|(index, ..)| *index < end));
        let report_data = along().filter_map(|(seen, _)| seen.report_data).next_back();
        let last = along().next_back().and_then(|(seen, _)| seen.last);
        let held = collateral.into_iter().next_back().map(|(_, time, content)| (*time, content));
        let evidence = report_data.and_then(|report_data| examine(branch, report_data, held));
        let (measurement, backed) = evidence.unzip();
        Self {
            log_id: history.log_id,
            users: along().flat_map(|(seen, _)| seen.users.iter().cloned()).collect(),
            version: branch.boot.version.clone(),
            identities: branch.boot.agents.iter().map(|(name, keys)| (name.clone(), keys.identity)).collect(),
            runs: along().filter(|(seen, _)| seen.report_data.is_some()).count(),
            entries: branch.size(),
            assurance: branch.boot.assurance.min(backed.unwrap_or(Assurance::Software)),
            claimed_assurance: branch.boot.assurance,
            measurement,
            last_heard: last.map(|(stored_ms, _)| stored_ms / 1000),
            lag_ms: last.map(|(stored_ms, written_ms)| stored_ms.saturating_sub(written_ms)),
            serials: along().flat_map(|(seen, end)| seen.serials.range(..end).map(|(_, last)| last.clone())).collect(),
            vouched: head.is_vouched,
            has_rival: false,
            missing: branch.signed_size - branch.size(),
        }
    }

    fn cells(&self, now: u64) -> [String; 9] {
        let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
        let serials = self.serials.iter().map(|(target, serial)| match target {
            Target::Node(_) => format!("node {serial}"),
            Target::Group(group) => format!("{group} {serial}"),
        });
        let notes = [
            self.has_rival.then(|| "has a rival history".to_owned()),
            (!self.vouched).then(|| "unvouched".to_owned()),
            (self.missing > 0).then(|| format!("{} missing", show::count(self.missing, "entry"))),
            (self.assurance < self.claimed_assurance).then(|| format!("claims {}", self.claimed_assurance)),
        ];
        [
            show::list(&self.users),
            self.log_id.to_string(),
            self.assurance.to_string(),
            or_dash(self.measurement.as_ref().map(|text| show::short(text.trim_start_matches("sha384:")))),
            self.entries.to_string(),
            or_dash(self.last_heard.map(|heard| format!("{} ago", show::span(now.saturating_sub(heard))))),
            or_dash(self.lag_ms.map(|lag| format!("{:.1} s", Duration::from_millis(lag).as_secs_f64()))),
            show::list(serials),
            notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    }
}

/// The measurement of evidence that was made for this boot entry, and the most that its signatures bear out.
/// `held` is the node's last collateral and when it got that. No policy is applied: that is for the audit.
fn examine(branch: &Branch, report_data: [u8; 64], held: Option<(u64, &Value)>) -> Option<(String, Assurance)> {
    let presented = branch.boot.evidence.as_ref()?;
    let members: BTreeMap<_, _> =
        presented.members.iter().filter_map(|(name, text)| Some((name.as_str(), from_b64u(text)?))).collect();
    let (platform, member) = (presented.platform.parse().ok()?, |name| members.get(name).map(Vec::as_slice));
    let evidence = Evidence { platform, raw: member(offer::RAW_EVIDENCE)?, event_log: member(offer::EVENT_LOG) };
    let claims = ca2ad_evidence::decode(&evidence).ok().filter(|claims| claims.report_data() == report_data)?;
    let held_bytes = held.map(|(_, content)| json::to_bytes(content));
    let mut collateral = held_bytes.and_then(|bytes| Collateral::from_bytes(&bytes).ok()).unwrap_or_default();
    collateral.merge(Collateral::from_offer(platform, member).unwrap_or_default());
    let times = held.map(|(time, _)| time).into_iter().chain([show::now()]);
    let genuine = times.filter_map(|at| ca2ad_evidence::authenticate(&evidence, &collateral, at).ok());
    // As a node does, we call evidence that leads to no root simulated.
    let assurance = genuine.map(|(_, assurance)| assurance).max().unwrap_or(Assurance::Simulated);
    Some((format!("sha384:{}", hex::encode(claims.measurement())), assurance))
}

fn table(nodes: &[Node]) -> String {
    if nodes.is_empty() {
        return "The stream has no ledger yet.".to_owned();
    }
    let head = ["USER", "LOG", "ASSURANCE", "MEASUREMENT", "ENTRIES", "LAST HEARD", "LAG", "SERIALS", ""];
    reading::columns(head, nodes.iter().map(|node| node.cells(show::now())))
}
