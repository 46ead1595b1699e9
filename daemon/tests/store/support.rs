//! A state folder to open again and again, sample events, and ways to edit the files.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use ca2ad::store::{Anchor, Batch, Committed, Filter, Folder, Opening, Recovered, Store, StoreError, Stored};
use ca2ad_ledger::{
    event::{Decision, Event, Hop, Install, Uninstall},
    segment::{self, Body, Frame, HEADER_BYTES, Tag},
};
use ca2ad_profile::{
    chain::Chain,
    credential::Terms,
    crypto::{ChannelKey, Digest, SecretKey, SigningKey, random},
    extension::identity::LogId,
    holder::Commitment,
    json,
    link::{CallerAttestation, LinkRecord},
};
use serde_json::json;
use tempfile::TempDir;

pub struct Ledger {
    pub dir: TempDir,
    pub log_id: LogId,
    pub mac_keys: Vec<SecretKey>,
    pub anchor: Option<Anchor>,
    pub segment_bytes: u64,
}

/// A frame that can be changed and written back with good checksums.
#[derive(Clone)]
pub enum Part {
    Entry(Vec<u8>),
    Seal(String, Option<Tag>),
    Synced,
}

impl Ledger {
    pub fn new() -> Self {
        Self::with_segments_of(ca2ad::store::SEGMENT_BYTES)
    }

    pub fn with_segments_of(segment_bytes: u64) -> Self {
        let (dir, mac_keys) = (TempDir::new().unwrap(), vec![SecretKey::generate()]);
        Self { dir, log_id: LogId(random()), mac_keys, anchor: None, segment_bytes }
    }

    pub fn try_open(&self) -> Result<(Store, Recovered), StoreError> {
        let (log_key, mac_keys) = (log_key(), self.mac_keys.clone());
        let opening = Opening { log_id: self.log_id, log_key, mac_keys, anchor: self.anchor };
        Store::open_with_segment_bytes(Folder::lock(self.dir.path())?, opening, self.segment_bytes)
    }

    pub fn open(&self) -> Store {
        self.try_open().unwrap().0
    }

    pub fn recovered(&self) -> Recovered {
        self.try_open().unwrap().1
    }

    /// The message of a start that finds damage. Such a start must leave the log alone.
    #[track_caller]
    pub fn damage(&self) -> String {
        let contents = || self.files("log").iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>();
        let before = contents();
        match self.try_open() {
            Err(StoreError::Damaged(message)) if contents() == before => message,
            other => panic!("expected damage, and an untouched log: {:?}", other.map(|(_, recovered)| recovered)),
        }
    }

    /// A run that makes one commit for each number.
    pub fn run(&self, numbers: Range<u64>) -> Anchor {
        let store = self.open();
        numbers.for_each(|n| drop(commit(&store, batch(n, vec![small(n)]))));
        anchor(&store)
    }

    /// The same, but leaves no snapshot, as a run that is killed early.
    pub fn killed_run(&self, numbers: Range<u64>) -> Anchor {
        let anchor = self.run(numbers);
        self.remove("snapshot");
        anchor
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn remove(&self, name: &str) {
        let _ = fs::remove_file(self.path(name)).or_else(|_| fs::remove_dir_all(self.path(name)));
    }

    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        let mut files: Vec<_> = fs::read_dir(self.path(folder)).unwrap().map(|file| file.unwrap().path()).collect();
        files.sort();
        files
    }

    pub fn log_files(&self, extension: &str) -> Vec<PathBuf> {
        self.files("log").into_iter().filter(|path| path.extension().unwrap() == extension).collect()
    }

    pub fn segment(&self, number: usize) -> PathBuf {
        self.log_files("seg")[number].clone()
    }

    pub fn rewrite(&self, number: usize, change: impl FnOnce(&mut Vec<Part>)) {
        let path = self.segment(number);
        let bytes = fs::read(&path).unwrap();
        let (header, mut rest) = bytes.split_at(HEADER_BYTES);
        let mut parts = Vec::new();
        while !rest.is_empty() {
            let frame;
            (frame, rest) = Frame::decode(self.log_id, rest).unwrap();
            parts.push(match frame.body {
                Body::Entry(bytes) => Part::Entry(bytes.to_vec()),
                Body::Seal { note, tag } => Part::Seal(note.to_owned(), tag),
                Body::Synced => Part::Synced,
            });
        }
        change(&mut parts);
        let (mut out, mut durable) = (header.to_vec(), segment::Header::decode(header).unwrap().first);
        let mut size = durable;
        for part in &parts {
            let body = match part {
                Part::Entry(bytes) => Body::Entry(bytes),
                Part::Seal(note, tag) => Body::Seal { note, tag: *tag },
                Part::Synced => Body::Synced,
            };
            Frame { durable, body }.encode(self.log_id, &mut out);
            match part {
                Part::Entry(_) => size += 1,
                _ => durable = size,
            }
        }
        fs::write(path, out).unwrap();
    }
}

impl Part {
    /// Changes an entry without changing its length.
    pub fn forge(&mut self) {
        let Part::Entry(bytes) = self else { panic!("not an entry") };
        *bytes = String::from_utf8_lossy(bytes).replace("\"ann\"", "\"eve\"").into_bytes();
    }

    pub fn tag(&mut self) -> &mut Option<Tag> {
        let Part::Seal(_, tag) = self else { panic!("not a seal") };
        tag
    }
}

pub fn log_key() -> SigningKey {
    SigningKey::from_seed(&SecretKey::from_slice(&[7; 32]).unwrap())
}

pub fn anchor(store: &Store) -> Anchor {
    store.latest().map(|latest| Anchor { size: latest.size(), root: latest.root() }).unwrap()
}

pub fn size(store: &Store) -> u64 {
    *store.subscribe().borrow()
}

pub fn batch(time_ms: u64, events: Vec<Event>) -> Batch {
    Batch { time_ms, agent: Some("ann".to_owned()), documents: Vec::new(), events }
}

#[track_caller]
pub fn commit(store: &Store, batch: Batch) -> Committed {
    store.submit(batch).unwrap().wait().unwrap()
}

pub fn digest(n: u64) -> Digest {
    Digest::of(&n.to_be_bytes())
}

pub fn small(n: u64) -> Event {
    Event::Uninstall(Uninstall { chain_digest: digest(n) })
}

/// Changes the standing, and has a term of its own.
pub fn install(n: u64, padding: usize) -> Event {
    Event::Install(Install { chain_digest: digest(n), chain: json!("x".repeat(padding)) })
}

pub fn chain() -> Chain {
    let scope = ["search".to_owned()].into();
    Chain::issue(
        &SigningKey::generate(),
        Terms { subject: log_key().public(), scope, not_before: None, not_after: None },
    )
    .unwrap()
}

pub fn decision(chain: &Chain, record_id: &str, parent_record_hash: Option<&str>) -> Box<Decision> {
    let commitment = Commitment {
        audience: ChannelKey([9; 32]),
        leaf: chain.leaf(),
        requested_capability: "search",
        record_id,
        parent_record_hash,
        sealed_payload: Some(b"sealed"),
        caller_channel_key: None,
    };
    let (proof, call_id) = commitment.sign(&log_key(), "challenge");
    let link = LinkRecord::allow(&proof.body, chain.leaf(), CallerAttestation::NotOffered).into();
    let (credential, effective_scope) = (chain.leaf().digest(), chain.leaf().body().scope.clone());
    let hop = Hop { call_id, proof, chain: chain.digest(), credential, trace: None, onward_credential: None };
    Box::new(Decision { hop, link, policy_digest: digest(0), effective_scope, caller: None, code: None })
}

pub fn install_of(chain: &Chain) -> Event {
    Event::Install(Install { chain_digest: chain.digest(), chain: json::to_value(chain) })
}

/// Every page of a listing.
pub fn listed(store: &Store, filter: &Filter, newest_first: bool, limit: usize) -> Vec<Stored> {
    let (mut entries, mut from) = (Vec::new(), None);
    loop {
        let page = store.list(filter, from, newest_first, limit).unwrap();
        assert!(page.entries.len() <= limit);
        entries.extend(page.entries);
        match page.next {
            Some(next) => assert_ne!(from.replace(next), Some(next), "a page made no progress"),
            None => return entries,
        }
    }
}

pub fn everything(store: &Store) -> Vec<Stored> {
    listed(store, &Filter::default(), false, 1000)
}

/// The tree hash as RFC 6962 section 2.1 defines it, with none of the store's code.
pub fn tree_hash(entries: &[Vec<u8>]) -> Digest {
    if let [entry] = entries {
        return Digest::of(&[&[0], entry.as_slice()].concat());
    }
    let (left, right) = entries.split_at(entries.len().next_power_of_two() / 2);
    Digest::of(&[[1].as_slice(), &tree_hash(left).0, &tree_hash(right).0].concat())
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

pub fn length(path: &Path) -> usize {
    fs::metadata(path).unwrap().len() as usize
}

pub fn copy_folder(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match file.file_type().unwrap().is_dir() {
            true => copy_folder(&file.path(), &to.join(file.file_name())),
            false => drop(fs::copy(file.path(), to.join(file.file_name())).unwrap()),
        }
    }
}

/// Seeded numbers.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = u64::from_be_bytes(*digest(self.0).0.first_chunk().unwrap());
        self.0 as usize % bound
    }
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
}
