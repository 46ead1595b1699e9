//! Two histories of one log as pruned bundles, from which the audit makes its portable proof.

use std::{collections::BTreeSet, io};

use ca2ad_audit::{
    bundle::Writer,
    proof::{self, Proof},
};
use ca2ad_ledger::stream::Leaf;

use super::{log::Log, tree::Tree};
use crate::history::{Section, keys::Keys};

struct Excerpt<'a> {
    log: &'a Log,
    tree: &'a Tree,
    /// The sizes at which a bundle must show its root: those of both sides' checkpoints.
    cuts: &'a BTreeSet<u64>,
    writer: Writer<Vec<u8>>,
}

/// `None` if the entries that tie the rival to the log's keys are among those that never came.
pub fn prove(log: &Log, rival: &Section) -> io::Result<Option<Proof>> {
    let Some(checkpoint) = &log.checkpoint else { return Ok(None) };
    let (tree, first) = (log.tree()?, rival.before.size());
    let cuts = log.keys.keys().copied().chain([first, rival.end(), checkpoint.size()]).collect();
    let excerpt =
        || io::Result::Ok(Excerpt { log, tree: &tree, cuts: &cuts, writer: Writer::new(Vec::new(), log.id)? });

    let mut ours = excerpt()?;
    ours.copy(0, checkpoint.size())?;

    let (mut theirs, mut at) = (excerpt()?, 0);
    for (leaves, hash) in rival.before.clone().into_subtrees() {
        if tree.subtree(at, leaves)? == hash {
            theirs.copy(at, at + leaves)?;
        } else {
            theirs.writer.prune(leaves, hash);
        }
        at += leaves;
    }
    for (index, leaf) in (first..).zip(rival.leaves) {
        theirs.cut_at(index)?;
        match leaf {
            Leaf::Entry(bytes) if Keys::of(bytes).is_some() => theirs.writer.entry(bytes)?,
            _ => theirs.writer.prune(1, leaf.hash()),
        }
    }
    Ok(proof::between(ours.writer.finish(checkpoint.note())?, theirs.writer.finish(&rival.note)?))
}

impl Excerpt<'_> {
    /// Writes our own history: its entries about keys, and hashes for the rest.
    fn copy(&mut self, mut at: u64, end: u64) -> io::Result<()> {
        while at < end {
            self.cut_at(at)?;
            if self.log.keys.contains_key(&at) {
                self.writer.entry(&self.log.entry(at)?)?;
                at += 1;
                continue;
            }
            let stop = self.cuts.range(at + 1..).next().map_or(end, |cut| end.min(*cut));
            let leaves = 1 << (stop - at).ilog2().min(at.trailing_zeros());
            self.writer.prune(leaves, self.tree.subtree(at, leaves)?);
            at += leaves;
        }
        Ok(())
    }

    fn cut_at(&mut self, index: u64) -> io::Result<()> {
        if self.cuts.contains(&index) { self.writer.cut() } else { Ok(()) }
    }
}
