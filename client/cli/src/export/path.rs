//! `export --path`: the records from a task's first hop to one call, as the reference reads them.

use std::{collections::HashMap, fs, path::Path};

use ca2ad_ledger::{
    entry::Entry,
    event::{Event, Hop},
};
use ca2ad_profile::{
    chain::Chain,
    crypto::Digest,
    json, limits,
    link::{LinkPath, LinkRecord},
};
use serde_json::{Value, json};

use super::Ledgers;
use crate::{
    failure::{Failure, Result},
    files::{self, Destination, PUBLIC},
    output::{self, Output},
    show,
};

/// Root first.
pub struct RecordPath {
    pub chain: Chain,
    pub links: Vec<Value>,
    /// Empty unless every hop has one.
    pub traces: Vec<Value>,
}

/// What has been found of the path, leaf first. Each record is named by its hash, so any ledger may supply it.
#[derive(Default)]
struct Search {
    hop: Option<Hop>,
    chain: Option<Value>,
    links: Vec<LinkRecord>,
    traces: Vec<Value>,
}

pub async fn export(ledgers: &Ledgers<'_>, call: Digest, dir: &Path, out: Output) -> Result<()> {
    let path = find(ledgers, call).await?;
    let documents = [
        ("chain.json", Some(json::to_value(&path.chain))),
        ("dag.json", Some(json!(path.links))),
        ("lineage.json", (!path.traces.is_empty()).then(|| json!(path.traces))),
    ];
    let documents: HashMap<_, _> = documents.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    fs::create_dir_all(dir).map_err(files::fault("make", dir))?;
    let create = |(name, value)| Ok((Destination::new(Some(&dir.join(name)), PUBLIC)?, value));
    for (to, value) in documents.iter().map(create).collect::<Result<Vec<_>>>()? {
        to.write(output::pretty(value).as_bytes())?;
    }
    if path.traces.is_empty() {
        output::warn("a hop of this path sent no TRACE record, so there is no lineage.json");
    }
    let admitted = path.links.iter().filter(|link| link.get("decision").is_none()).count();
    if admitted != path.chain.credentials().len() {
        output::warn(
            "the reference expects one admitted hop for each credential, so its cross-check refuses this path",
        );
    }
    let mut names: Vec<_> = documents.into_keys().collect();
    names.sort_unstable();
    let hops = show::count(path.links.len(), "hop");
    let text = format!("Wrote {} to {}, for a path of {hops}.", names.join(", "), files::name(dir));
    out.print(text, &json!({"files": names, "hops": path.links.len(), "root": path.chain.root_key()}))
}

pub async fn find(ledgers: &Ledgers<'_>, call: Digest) -> Result<RecordPath> {
    let mut search = Search::default();
    loop {
        let before = search.progress();
        ledgers.read_own(|_, entry| search.look(call, entry)).await?;
        ledgers.read_others(|_, entry| search.look(call, entry))?;
        if search.progress() == before || search.links.len() > limits::CHAIN_CREDENTIALS {
            return search.finish(call);
        }
    }
}

impl Search {
    fn progress(&self) -> (bool, bool, usize, usize) {
        (self.hop.is_some(), self.chain.is_some(), self.links.len(), self.traces.len())
    }

    fn look(&mut self, call: Digest, entry: &Entry) {
        let (id, hop, link) = match &entry.event {
            Event::Call(found) => (found.hop.call_id, Some(&found.hop), None),
            Event::Admission(found) | Event::Refusal(found) => (found.hop.call_id, Some(&found.hop), Some(&found.link)),
            Event::Outcome(found) => (found.call_id, None, found.link.as_ref()),
            Event::Document(found) if self.hop.as_ref().is_some_and(|hop| hop.chain == found.digest) => {
                self.chain.get_or_insert_with(|| found.content.clone());
                return;
            }
            _ => return,
        };
        if id == call && self.hop.is_none() {
            self.hop = hop.cloned();
        }
        let is_next = |link: &&LinkRecord| match self.links.last() {
            Some(child) => child.parent_record_hash.as_ref().is_some_and(|parent| *parent == link.hash().to_string()),
            None => id == call,
        };
        self.links.extend(link.map(|link| &link.record).filter(is_next).cloned());
        let is_next = |record: &&Value| match self.traces.last() {
            Some(child) => {
                trace_parent(child).is_some_and(|parent| parent == Digest::of(&json::canonical_of(record)).to_string())
            }
            None => id == call,
        };
        self.traces.extend(hop.and_then(|hop| hop.trace.as_ref()).map(|trace| &trace.record).filter(is_next).cloned());
    }

    fn finish(self, call: Digest) -> Result<RecordPath> {
        let lacking = |what| Failure::new("NOT_FOUND", what);
        let (Some(chain), Some(first)) = (self.chain, self.links.last()) else {
            return Err(lacking(format!("no entry holds the call {call} with its chain and a link record")));
        };
        if let Some(parent) = &first.parent_record_hash {
            let parent = show::clean(parent);
            return Err(lacking(format!("no entry holds the parent {parent}; add the bundle that does with --with")));
        }
        let links: Vec<_> = self.links.iter().rev().map(LinkRecord::to_wire).collect();
        if let Err(cause) = LinkPath::verify(&links) {
            output::warn(format_args!("the reference refuses this path: {cause}"));
        }
        let traces =
            if self.traces.len() == links.len() { self.traces.into_iter().rev().collect() } else { Vec::new() };
        Ok(RecordPath { chain: Chain::from_values(chain.as_array().map_or(&[], Vec::as_slice))?, links, traces })
    }
}

fn trace_parent(record: &Value) -> Option<&str> {
    record["delegation"]["parent_record_hash"].as_str()
}
