//! Writes a bundle as its leaves come.

use std::{
    io::{self, Write},
    mem,
};

use ca2ad_ledger::frontier::Frontier;
use ca2ad_profile::{crypto::Digest, extension::identity::LogId, json};
use crc32fast::Hasher;

use super::{MAGIC, VERSION};

pub struct Writer<W> {
    to: W,
    checksum: Hasher,
    /// How many leaves the written lines cover.
    written: u64,
    /// The pruned leaves after those.
    pruned: Frontier,
}

impl<W: Write> Writer<W> {
    pub fn new(mut to: W, log_id: LogId) -> io::Result<Self> {
        writeln!(to, "{MAGIC}{VERSION}")?;
        let mut writer = Self { to, checksum: Hasher::new(), written: 0, pruned: Frontier::default() };
        writer.line(&format!("log {log_id}"), b"").map(|()| writer)
    }

    pub fn entry(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.cut()?;
        self.line(&format!("entry {} ", self.written), bytes)?;
        self.written += 1;
        self.pruned = Frontier::starting_at(self.written);
        Ok(())
    }

    /// Leaves out a leaf, or a whole subtree.
    pub fn prune(&mut self, leaves: u64, hash: Digest) {
        self.pruned.push_subtree(leaves, hash);
    }

    /// Ends the pruned subtrees here, so that a reader knows the log's root at this size.
    pub fn cut(&mut self) -> io::Result<()> {
        let next = Frontier::starting_at(self.pruned.size());
        for (leaves, hash) in mem::replace(&mut self.pruned, next).into_subtrees() {
            self.line(&format!("gap {} {leaves} {hash}", self.written), b"")?;
            self.written += leaves;
        }
        Ok(())
    }

    pub fn finish(mut self, checkpoint: &str) -> io::Result<W> {
        self.cut()?;
        self.line("checkpoint ", &json::canonical_of(&checkpoint))?;
        self.to.flush().map(|()| self.to)
    }

    fn line(&mut self, head: &str, rest: &[u8]) -> io::Result<()> {
        let pieces = [head.as_bytes(), rest, b"\n"];
        pieces.iter().for_each(|piece| self.checksum.update(piece));
        write!(self.to, "{:08x} ", self.checksum.clone().finalize())?;
        pieces.iter().try_for_each(|piece| self.to.write_all(piece))
    }
}
