//! One whole history, read a second time, so that memory need not hold it.

use std::collections::{BTreeMap, HashMap};

use ca2ad_ledger::{frontier::Frontier, stream::Leaf};
use ca2ad_profile::{crypto::Digest, extension::identity::LogId};

use super::{Fill, Origin, Reader, fetch::patiently};
use crate::{
    Error, Result,
    history::{BranchId, Event},
};

impl Reader {
    /// Gives every leaf from the log's start to the checkpoint that this reader has of the branch. They are that
    /// checkpoint's only if the result is `Ok`.
    pub async fn replay(&self, log_id: LogId, head: BranchId, each: &mut impl FnMut(Leaf)) -> Result<()> {
        let history = &self.logs[&log_id];
        // A second reader of the same messages numbers the branches as the first did.
        let ends: HashMap<_, _> = history.path(head).into_iter().collect();
        let (checkpoint, mut tree) = (&history.branches[head].checkpoint, Frontier::default());
        let (mut second, mut filled) = (Self::new(self.batches.broker.clone(), Some(log_id)), (0, BTreeMap::new()));
        while tree.size() < checkpoint.size() {
            let mut leaves = Vec::new();
            let mut collect = |_: Origin, event: Event| {
                if let Event::Entries { branch, first, leaves: new, .. } = event
                    && let Some(&end) = ends.get(&branch)
                {
                    let own =
                        |leaf: &Leaf| if let Leaf::Entry(bytes) = leaf { Ok(bytes.to_vec()) } else { Err(leaf.hash()) };
                    leaves.extend((first..end).zip(new).map(|(index, leaf)| (branch, index, own(leaf))));
                }
            };
            if !second.step_patiently(&mut collect).await? {
                break;
            }
            for (branch, index, leaf) in leaves {
                let leaf = match &leaf {
                    Ok(bytes) => Leaf::Entry(bytes),
                    Err(hash) => {
                        let fills = self.fills.get(&(log_id, branch)).into_iter().flatten();
                        for &Fill { sequence, .. } in fills.filter(|fill| fill.indexes.contains(&index)) {
                            if !filled.1.contains_key(hash) && filled.0 != sequence {
                                filled = (sequence, patiently(async || self.entries_at(sequence).await).await?);
                            }
                        }
                        filled.1.get(hash).map_or(Leaf::Archived(*hash), |bytes| Leaf::Entry(bytes))
                    }
                };
                tree.push(leaf.hash());
                each(leaf);
            }
        }
        if (tree.size(), tree.root()) == (checkpoint.size(), checkpoint.root()) {
            return Ok(());
        }
        Err(Error::Broker(format!("the stream no longer has the entries of the log {log_id} that it had")))
    }

    /// The entries of a batch, by their hashes.
    async fn entries_at(&self, sequence: u64) -> Result<BTreeMap<Digest, Vec<u8>>> {
        let whole = self.batches.at(sequence).await?;
        let Some((batch, _)) = whole.as_ref().and_then(|whole| whole.decode().ok()) else { return Ok(BTreeMap::new()) };
        let own = |leaf: Leaf| if let Leaf::Entry(bytes) = leaf { Some((leaf.hash(), bytes.to_vec())) } else { None };
        Ok(batch.leaves.into_iter().filter_map(own).collect())
    }
}
