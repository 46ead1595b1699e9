//! A batch, cut at its boot entries into pieces that each have one run's checkpoint.

use ca2ad_ledger::{
    checkpoint,
    entry::Entry,
    event::{Boot, Event},
    frontier::Frontier,
    stream::{Batch, Leaf},
};
use ca2ad_profile::crypto::Digest;

/// Its leaves hash to its note, and its boot entry inherits what comes before. No signature has been checked.
pub struct Section<'a> {
    pub before: Frontier,
    pub leaves: &'a [Leaf<'a>],
    pub hashes: Vec<Digest>,
    pub note: String,
    /// Its first entry, if that starts a run.
    pub boot: Option<Box<Boot>>,
}

/// `None` if the batch contradicts itself, or has a note that no daemon writes.
pub fn split<'a>(batch: &'a Batch) -> Option<Vec<Section<'a>>> {
    let mut tree = batch.before.clone();
    let mut sections = Vec::<Section>::new();
    let seals = |note: &str, tree: &Frontier| {
        is_plain(note) && checkpoint::read_unverified(note, batch.log_id) == Ok((tree.size(), tree.root()))
    };
    for (at, leaf) in batch.leaves.iter().enumerate() {
        let boot = match leaf {
            Leaf::Entry(bytes) => match event_among(bytes, &["boot"]) {
                Some(Event::Boot(boot)) => Some(boot),
                _ => None,
            },
            Leaf::Archived(_) => None,
        };
        if let Some(boot) = &boot {
            let inherited = boot.inherited.as_ref().map(|inherited| inherited.checkpoint.as_str());
            if boot.log_id != batch.log_id || !inherited.map_or(tree.size() == 0, |note| seals(note, &tree)) {
                return None;
            }
            if let Some(previous) = sections.last_mut() {
                previous.note = inherited?.to_owned();
            }
        }
        if at == 0 || boot.is_some() {
            let leaves = &batch.leaves[at..];
            sections.push(Section { before: tree.clone(), leaves, hashes: Vec::new(), note: String::new(), boot });
        }
        let hash = leaf.hash();
        sections.last_mut()?.hashes.push(hash);
        tree.push(hash);
    }
    sections.last_mut()?.note = batch.note.to_owned();
    sections.iter_mut().for_each(|section| section.leaves = &section.leaves[..section.hashes.len()]);
    seals(batch.note, &tree).then_some(sections)
}

/// Three lines, a blank one and one signature, as a daemon writes it. A witness would pass anything more on to auditors.
fn is_plain(note: &str) -> bool {
    note.lines().count() == 5 && checkpoint::signer_id(note).is_some()
}

impl Section<'_> {
    pub fn end(&self) -> u64 {
        self.before.size() + self.hashes.len() as u64
    }

    pub fn root_at(&self, size: u64) -> Option<Digest> {
        let mut tree = self.before.clone();
        let count = usize::try_from(size.checked_sub(tree.size())?).ok()?;
        self.hashes.get(..count)?.iter().for_each(|hash| tree.push(*hash));
        Some(tree.root())
    }
}

/// Parses the entry only if it is of one of these kinds. In canonical JSON, no object comes after `kind`.
pub fn event_among(bytes: &[u8], kinds: &[&str]) -> Option<Event> {
    const KIND: &[u8] = br#","kind":""#;
    let kind = &bytes[bytes.windows(KIND.len()).rposition(|window| window == KIND)? + KIND.len()..];
    let kind = kind.split(|byte| *byte == b'"').next()?;
    kinds.iter().find(|wanted| wanted.as_bytes() == kind)?;
    Entry::from_bytes(bytes).ok().map(|entry| entry.event)
}
