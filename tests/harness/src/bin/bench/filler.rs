//! Grows a stopped daemon's ledger through the daemon's own store, many times faster than calls would.

use std::collections::VecDeque;

use anyhow::{Context, Result, anyhow, bail};
use ca2ad::{
    config::Config,
    keys::Keyring,
    store::{Batch, Commit, Folder, Opening, Store},
};
use ca2ad_ledger::event::{Decision, Event};
use ca2ad_profile::crypto::{Digest, SecretKey, SigningKey, random, random_id};
use ca2ad_tests::Node;

const BATCH: u64 = 25;
const BATCHES_IN_FLIGHT: usize = 40;

/// An entry to look up.
pub struct Known {
    pub index: u64,
    pub hash: Digest,
    pub call_id: Digest,
}

/// Copies the last entry, which is an admission, under new ids until there are `entries`. The copies' proofs do not
/// verify, which only an audit would see. Returns some of them, in random order.
pub fn fill(node: &Node, entries: u64) -> Result<Vec<Known>> {
    let (store, mut size) = open(node)?;
    let last = store.get(size - 1)?.context("the ledger is empty")?.entry;
    let Event::Admission(model) = &last.event else { bail!("the last entry is no admission") };

    let (mut in_flight, mut known) = (VecDeque::<(Commit, Digest)>::new(), Vec::new());
    while size < entries || !in_flight.is_empty() {
        if size < entries && in_flight.len() < BATCHES_IN_FLIGHT {
            let copies: Vec<_> = (0..BATCH.min(entries - size)).map(|_| renamed(model)).collect();
            let call_id = copies[copies.len() - 1].hop.call_id;
            size += copies.len() as u64;
            let events = copies.into_iter().map(Event::Admission).collect();
            let batch = Batch { time_ms: last.time_ms, agent: last.agent.clone(), documents: Vec::new(), events };
            in_flight.push_back((store.submit(batch)?, call_id));
        } else if let Some((commit, call_id)) = in_flight.pop_front() {
            let committed = commit.wait()?;
            known.push(Known { index: committed.index, hash: committed.hash, call_id });
        }
    }
    known.sort_by_key(|entry| entry.hash);
    Ok(known)
}

fn open(node: &Node) -> Result<(Store, u64)> {
    let config = Config::load(&node.config_file())?;
    let folder = Folder::lock(&config.state_dir)?;
    let log_id = folder.log_id()?.context("there is no ledger")?;
    let state_key = SecretKey::from_slice(&hex::decode(std::fs::read_to_string(node.path("state.key"))?.trim())?);
    let keys =
        Keyring::open(folder.path(), &config.state_key, state_key, log_id).map_err(|cause| anyhow!("{cause}"))?;
    let opening = Opening { log_id, log_key: SigningKey::generate(), mac_keys: keys.mac_keys(), anchor: keys.anchor() };
    let (store, _) = Store::open(folder, opening)?;
    let size = *store.subscribe().borrow();
    Ok((store, size))
}

fn renamed(model: &Decision) -> Box<Decision> {
    let mut copy = Box::new(model.clone());
    (copy.hop.call_id, copy.link.hash) = (Digest(random()), Digest(random()).bare());
    copy.hop.proof.body.record_id = random_id();
    copy.link.record.record_id.clone_from(&copy.hop.proof.body.record_id);
    copy
}
