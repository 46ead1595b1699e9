//! The proofs that go with a receipt. Most entries need none.

use std::sync::Arc;

use ca2ad_ledger::watch::Consistency;
use ca2ad_profile::crypto::Digest;

use super::{Committed, Shared, Store, log::Block};

/// Can be held across an `await`.
pub struct Prover(Arc<Shared>);

impl Store {
    pub fn prover(&self) -> Prover {
        Prover(self.shared.clone())
    }
}

impl Prover {
    /// Under the entry's own checkpoint.
    pub fn inclusion(&self, entry: &Committed) -> Vec<Digest> {
        let (state, size) = (self.0.log.state.read(), entry.checkpoint.size());
        let view = state.tree.with(size - entry.leaves.len() as u64, &entry.leaves);
        view.inclusion_at(entry.index, size).expect("the leaves of the commit's blocks are at hand")
    }

    /// From an earlier size to that of a commit which was just made. `None` if there is no such proof at hand.
    pub async fn consistency(&self, old_size: u64, size: u64) -> Option<Consistency> {
        let last = old_size.checked_sub(1).filter(|_| old_size <= size)?;
        if let Some(recent) = self.prove(old_size, size, None) {
            return Some(recent);
        }
        let shared = self.0.clone();
        let block = tokio::task::spawn_blocking(move || shared.log.block(last)).await.ok()?.ok()?;
        self.prove(old_size, size, Some(&block))
    }

    fn prove(&self, old_size: u64, size: u64, block: Option<&Block>) -> Option<Consistency> {
        let state = self.0.log.state.read();
        let view = block.map_or(state.tree.with(0, &[]), |block| state.tree.with(block.first, &block.hashes));
        Some(Consistency { root: view.root(old_size)?, proof: view.consistency_at(old_size, size)? })
    }
}
