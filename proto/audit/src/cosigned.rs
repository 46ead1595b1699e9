//! Holds each ledger to the checkpoints that the policy's witnesses have cosigned, and finds its unwitnessed tail.

use std::collections::{BTreeMap, HashMap};

use ca2ad_ledger::{checkpoint::Checkpoint, cosignature::Cosigned, entry::leaf_hash, frontier::Frontier};
use ca2ad_profile::crypto::Digest;

use crate::{
    Audit, Code,
    bundle::{Record, Result},
    finding::Finding,
    ledger::Ledger,
    view::Witnessed,
};

impl Audit<'_> {
    pub(crate) fn check_cosigned(&mut self, cosigned: &[Cosigned]) -> Result<()> {
        let Some(witnesses) = &self.policy.witnesses else { return Ok(()) };
        let mut by_log = HashMap::<_, Vec<_>>::new();
        cosigned.iter().for_each(|one| by_log.entry(one.log_id).or_default().push(one));
        let (mut found, mut witnessed) = (Vec::new(), BTreeMap::new());
        for (bundle, ledger) in self.readable() {
            let of_log = by_log.get(&ledger.log_id).map_or(&[][..], Vec::as_slice);
            let roots = self.roots_at(bundle, of_log.iter().map(|one| one.size))?;
            let mut furthest = HashMap::new();
            for one in of_log {
                let agrees = roots[&one.size].map(|root| root == one.root);
                if agrees == Some(true) {
                    let reach = furthest.entry(one.witness).or_default();
                    *reach = (one.size, one.time).max(*reach);
                } else {
                    found.extend(judge(bundle, ledger, one, agrees));
                }
            }
            let reach = of_quorum(furthest.into_values().collect(), witnesses.quorum);
            let size = ledger.checkpoint.size();
            if size - reach.size > witnesses.max_tail {
                let (first, last, quorum) = (reach.size, size - 1, witnesses.quorum);
                let message = format!("entries {first} to {last} lack a quorum of cosignatures, which is {quorum}");
                found.push(Finding::new(Code::Unwitnessed, bundle, Some(first), message));
            }
            witnessed.insert(bundle, reach);
        }
        found.into_iter().for_each(|finding| self.findings.add(finding));
        self.witnessed = witnessed;
        Ok(())
    }

    /// `None` for a size that is past the bundle's end, or inside a part that it leaves out.
    fn roots_at(&self, bundle: u32, sizes: impl Iterator<Item = u64>) -> Result<BTreeMap<u64, Option<Digest>>> {
        let (source, last) = (&self.bundles[bundle as usize], &self.ledger(bundle).checkpoint);
        let mut roots: BTreeMap<_, _> = sizes.map(|size| (size, (size == last.size()).then(|| last.root()))).collect();
        if roots.range(..last.size()).next().is_none() {
            return Ok(roots);
        }
        let (mut reader, mut tree) = (source.reader()?, Frontier::default());
        loop {
            match reader.next_line()?.record {
                Record::Entry { bytes, .. } => tree.push(leaf_hash(&bytes)),
                Record::Gap { leaves, hash } => tree.push_subtree(leaves, hash),
                Record::Checkpoint(_) if tree.root() == last.root() => return Ok(roots),
                Record::Checkpoint(_) => return Err(source.changed()),
            }
            if let Some(root) = roots.get_mut(&tree.size()) {
                *root = Some(tree.root());
            }
        }
    }
}

/// `furthest` has each witness's largest size, with its time.
fn of_quorum(mut furthest: Vec<(u64, u64)>, quorum: usize) -> Witnessed {
    furthest.sort_unstable_by(|a, b| b.cmp(a));
    let Some(counted) = furthest.get(..quorum) else { return Witnessed::default() };
    Witnessed { size: counted[quorum - 1].0, time: counted.iter().map(|(_, time)| *time).min() }
}

/// A witness can sign anything, so only a signature by one of the ledger's own runs accuses it.
fn judge(bundle: u32, ledger: &Ledger, cosigned: &Cosigned, agrees: Option<bool>) -> Option<Finding> {
    let signed_by = |run: &crate::ledger::Run| Checkpoint::verify(&cosigned.note, ledger.log_id, run.log_key).is_ok();
    let (signer, size) = (ledger.runs.iter().rposition(signed_by), cosigned.size);
    let next_run = signer.and_then(|run| ledger.runs.get(run + 1)).map(|next| next.index);
    let last = size.saturating_sub(1);
    let (code, entry, but) = match (next_run.filter(|next| *next < size), agrees) {
        (Some(next), _) => (Code::LogRolledBack, next, "the next run starts here, from fewer"),
        (None, Some(_)) if signer.is_some() => (Code::LogForked, last, "this ledger has other entries up to there"),
        (None, Some(_)) => (Code::Disputed, last, "it is of another history, under a key that this bundle never names"),
        (None, None) if size > ledger.checkpoint.size() => {
            (Code::BundleEndsEarly, last, "this bundle ends before that")
        }
        (None, None) => return None,
    };
    let message = format!("the witness {} cosigned a checkpoint of {size} entries; {but}", cosigned.witness);
    Some(Finding::new(code, bundle, Some(entry), message))
}
