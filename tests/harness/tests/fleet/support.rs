use std::collections::BTreeMap;

use ca2ad_api::v1::{ExportRequest, export_response::Item};
use ca2ad_fleet::{
    history::Event,
    reader::{Origin, Reader},
};
use ca2ad_ledger::stream::Leaf;
use ca2ad_profile::{crypto::Digest, extension::identity::LogId};
use ca2ad_tests::{Brokers, Node, wait_for};

pub async fn log_id(node: &Node) -> LogId {
    node.status().await.log_id.rsplit(':').next().unwrap().parse().unwrap()
}

/// The leaf hashes of the node's ledger.
pub async fn ledger(node: &Node) -> Vec<Digest> {
    let mut stream = node.client("").export(ExportRequest { start_index: 0, allow_archived: true }).await.unwrap();
    let mut hashes = Vec::new();
    while let Some(Item::Entry(entry)) = stream.message().await.unwrap().and_then(|response| response.item) {
        hashes.push(entry.hash.parse().unwrap());
    }
    hashes
}

/// Follows the stream, and keeps the hash of every leaf that it is given, in that order.
pub struct Follower {
    pub reader: Reader,
    pub given: BTreeMap<LogId, Vec<Digest>>,
}

impl Follower {
    pub async fn new(brokers: &Brokers) -> Self {
        Self { reader: Reader::new(brokers.connect("auditor").await, None), given: BTreeMap::new() }
    }

    /// Reads all that there is now, or until the broker fails.
    pub async fn read(&mut self) {
        let mut keep = |origin: Origin, event: Event| {
            if let Event::Entries { leaves, .. } = event {
                self.given.entry(origin.history.log_id).or_default().extend(leaves.iter().copied().map(Leaf::hash));
            }
        };
        while let Ok(true) = self.reader.step(&mut keep).await {}
    }

    /// Waits for the node's last entry, and requires that each came once and in order.
    pub async fn has_all_of(&mut self, node: &Node) {
        let (log_id, expected) = self.reaches(node).await;
        assert!(self.given[&log_id] == expected, "the stream gave other entries than the ledger has");
    }

    /// Waits for what is now the node's last entry. Returns its ledger as it was.
    pub async fn reaches(&mut self, node: &Node) -> (LogId, Vec<Digest>) {
        let (log_id, expected) = (log_id(node).await, ledger(node).await);
        wait_for("the stream to have the ledger", async || {
            self.read().await;
            self.given.get(&log_id)?.contains(expected.last()?).then_some(())
        })
        .await;
        (log_id, expected)
    }
}
