//! Who may read which entries, and the TRACE records that agents append. Everything here blocks.

use std::{ops::Range, sync::Arc};

use ca2ad_ledger::{
    checkpoint::Checkpoint,
    event::{self, Event, SignedTrace},
    term::{Field, Term},
};
use ca2ad_profile::{
    crypto::Digest,
    extension::task::CALL_REL,
    trace::{Facts, Reference, TraceRecord},
};

use super::{Client, Node};
use crate::{
    config::Verb,
    failure::{Failure, Reason, Result},
    store::{Filter, Held, Page, StoreError, Stored},
};

/// A client's view of the ledger: one agent's entries, or all.
pub struct Reader<'a> {
    node: &'a Node,
    agent: Option<String>,
}

pub struct Proven {
    pub entry: Held,
    pub proof: Vec<Digest>,
    pub checkpoint: Arc<Checkpoint>,
    pub receipt: Option<serde_json::Value>,
}

impl Node {
    pub fn reader(&self, client: &Client) -> Result<Reader<'_>> {
        let agent = if self.config().grants.of(client.uid)?.has_for_node(Verb::ReadLedger) {
            Some(client.agent.clone()).filter(|name| !name.is_empty())
        } else {
            Some(self.access(client, Verb::Read)?.agent.name.clone())
        };
        Ok(Reader { node: self, agent })
    }

    pub fn whole_ledger_reader(&self, uid: u32) -> Result<Reader<'_>> {
        self.config().grants.of(uid)?.require_for_node(Verb::ReadLedger)?;
        Ok(Reader { node: self, agent: None })
    }

    /// The same view as an earlier [`Reader::agent`], if the uid's grants still allow it.
    pub fn reader_of(&self, uid: u32, agent: Option<&str>) -> Result<Reader<'_>> {
        match agent {
            Some(agent) => self.reader(&Client { uid, agent: agent.to_owned() }),
            None => self.whole_ledger_reader(uid),
        }
    }

    /// Returns the record and its entry's index.
    pub fn append_trace(&self, client: &Client, call_id: Digest, mut facts: Facts) -> Result<(TraceRecord, u64)> {
        let agent = self.access(client, Verb::Append)?.agent;
        let hop =
            self.find_entry(&agent.name, &["call", "admission"], (Field::CallId, call_id.to_string()), |_| true)?;
        let hop = hop.ok_or_else(|| {
            Reason::NotFound
                .because(format_args!("the agent neither made nor admitted the call {call_id}, or it is archived"))
        })?;
        let reference = Reference {
            rel: CALL_REL.to_owned(),
            id: call_id.to_string(),
            resolver: self.run.log_id.uri(),
            digest: Some(hop.hash.to_string()),
        };

        facts.nonce.get_or_insert_with(|| call_id.to_string());
        let access = self.access(&Client { uid: client.uid, agent: agent.name.clone() }, Verb::Append)?;
        let record = access.draft_trace(&facts).sign(&access.agent.keys.identity, None, &reference)?;
        let commit =
            access.submit(Vec::new(), vec![Event::Trace(event::Trace { call_id, trace: signed_trace(&record) })])?;
        drop(access);
        Ok((record, commit.wait()?.index))
    }

    pub(super) fn find_entry(
        &self,
        agent: &str,
        kinds: &[&str],
        term: Term,
        fits: impl Fn(&Event) -> bool,
    ) -> Result<Option<Stored>> {
        let kinds = kinds.iter().map(|&kind| kind.to_owned()).collect();
        let filter = Filter { agent: Some(agent.to_owned()), kinds, terms: vec![term], ..Filter::default() };
        let mut from = None;
        loop {
            let page = self.store.list(&filter, from, false, 1)?;
            let found = page.entries.into_iter().find(|stored| fits(&stored.entry.event));
            if found.is_some() || page.next.is_none() {
                return Ok(found);
            }
            from = page.next;
        }
    }
}

impl Reader<'_> {
    /// `None` for the whole ledger.
    pub fn agent(&self) -> Option<&str> {
        self.agent.as_deref()
    }

    pub fn get(&self, index: u64) -> Result<Stored> {
        self.visible(self.node.store.get(index)?)
    }

    pub fn find(&self, hash: Digest) -> Result<Stored> {
        self.visible(self.node.store.find(hash)?)
    }

    pub fn list(&self, filter: &Filter, from: Option<u64>, newest_first: bool, limit: usize) -> Result<Page> {
        let filter = Filter { agent: self.agent.clone(), ..filter.clone() };
        Ok(self.node.store.list(&filter, from, newest_first, limit)?)
    }

    /// The first entries of a range, if they are all this reader's to see. Only a reader of the whole ledger gets the
    /// hash of an archived one, since nothing says whose it is.
    pub fn read(&self, range: Range<u64>, allow_archived: bool) -> Result<Vec<Held>> {
        let check = |held| match held {
            Held::Whole(stored) => Ok(Held::Whole(self.visible(Some(*stored))?.into())),
            Held::Archived { .. } if allow_archived && self.agent.is_none() => Ok(held),
            Held::Archived { index, .. } => Err(StoreError::Archived(index).into()),
        };
        self.node.store.read(range)?.into_iter().map(check).collect()
    }

    pub fn prove_inclusion(&self, index: u64, allow_archived: bool) -> Result<Proven> {
        let entry = self.read(index..index.saturating_add(1), allow_archived)?.pop().ok_or_else(no_such_entry)?;
        let proven = self.node.store.prove_inclusion(index)?;
        let (proof, checkpoint) =
            proven.ok_or_else(|| Reason::Internal.because("an entry is outside the latest checkpoint"))?;
        let mut receipt = None;
        if let Held::Whole(stored) = &entry {
            let agent = stored.entry.agent.as_ref().and_then(|name| self.node.live.read().agents.get(name).cloned());
            receipt = agent.map(|agent| agent.receipt(self.node.run, &stored.bytes, index, proof.clone(), &checkpoint));
        }
        Ok(Proven { entry, proof, checkpoint, receipt })
    }

    pub fn prove_consistency(&self, old_size: u64) -> Result<(Vec<Digest>, Arc<Checkpoint>)> {
        let proven = if old_size == 0 { None } else { self.node.store.prove_consistency(old_size)? };
        proven.ok_or_else(|| Reason::InvalidArgument.because("old_size must be from 1 to the size of the ledger"))
    }

    fn may_see(&self, stored: &Stored) -> bool {
        self.agent.is_none() || self.agent == stored.entry.agent
    }

    /// Another agent's entry looks like no entry at all.
    fn visible(&self, stored: Option<Stored>) -> Result<Stored> {
        stored.filter(|stored| self.may_see(stored)).ok_or_else(no_such_entry)
    }
}

fn no_such_entry() -> Failure {
    Reason::NotFound.because("there is no such entry that this uid may read")
}

pub(super) fn signed_trace(record: &TraceRecord) -> SignedTrace {
    SignedTrace { hash: record.hash(), record: record.value().clone() }
}
