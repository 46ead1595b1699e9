//! The ledger: segments, stubs, entries, checkpoints, proofs and receipts.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use ca2ad::store::{Filter, Folder, Opening, Store};
use ca2ad_ledger::{
    checkpoint::{self, Checkpoint},
    commits::Commits,
    entry::{Entry, leaf_hash},
    event::Event,
    frontier::Frontier,
    receipt::{Endorsement, Receipt},
    segment::{self, FRAME_HEADER_BYTES, Frame, Header},
    stub::{self, Stub},
    watch::{Consistency, Held, Watch},
};
use ca2ad_profile::{
    crypto::{Digest, SigningKey},
    extension::identity::{LogId, Run},
    json,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Case, Printable, byte_seeds, committed, items, json_seeds, parse,
    signer::{KEYS, LOG, secret},
    text,
};

pub const CASES: &[Case] = &[
    Case { letter: b's', read: |bytes| segment(&repaired(bytes, segment::HEADER_BYTES)?), seeds: segment_seeds },
    Case { letter: b't', read: segment, seeds: segment_seeds },
    Case { letter: b'u', read: |bytes| stub(&repaired(bytes, stub::HEADER_BYTES)?), seeds: || byte_seeds(&[STUB]) },
    Case { letter: b'e', read: entry, seeds: entries },
    Case { letter: b'o', read: store, seeds: store_seeds },
    Case { letter: b'n', read: note, seeds: || byte_seeds(&[note_text(5, Digest::of(b""))]) },
    Case { letter: b'p', read: proof, seeds: proof_seeds },
    Case { letter: b'r', read: receipt, seeds: receipt_seeds },
];

const STUB: &[u8] = committed!("daemon/tests/fixtures/archived-v1/log/00000000000000000012.stub");
const SEGMENTS: [&[u8]; 3] = [
    committed!("daemon/tests/fixtures/ledger-v1/log/00000000000000000000.seg"),
    committed!("daemon/tests/fixtures/ledger-v1/log/00000000000000000012.seg"),
    committed!("daemon/tests/fixtures/ledger-v1/log/00000000000000000015.seg"),
];

/// With good checksums on its header, and on whatever looks like a frame. A host can do as much.
fn repaired(bytes: &[u8], header_bytes: usize) -> Option<Vec<u8>> {
    let mut bytes = bytes.to_vec();
    let checksum = crc32fast::hash(&bytes.get(..header_bytes)?[..header_bytes - 4]);
    bytes[header_bytes - 4..header_bytes].copy_from_slice(&checksum.to_be_bytes());
    let log_id = bytes[12..28].to_vec();
    for at in (header_bytes..=bytes.len() - FRAME_HEADER_BYTES).rev() {
        let (header, rest) = bytes[at..].split_at_mut(FRAME_HEADER_BYTES);
        if header.starts_with(b"\xffca") {
            let length = u32::from_be_bytes(header[4..8].try_into().unwrap()) as usize;
            header[16..20].copy_from_slice(&crc32fast::hash(rest.get(..length).unwrap_or_default()).to_be_bytes());
            let checksum = crc32fast::hash(&[&log_id, &header[..20]].concat());
            header[20..].copy_from_slice(&checksum.to_be_bytes());
        }
    }
    Some(bytes)
}

fn segment(bytes: &[u8]) -> Option<()> {
    let loose: Vec<_> = segment::loose_entries(bytes).collect();
    let header = Header::decode(bytes).or_printable()?;
    let (start, frames) = bytes.split_at(segment::HEADER_BYTES);
    assert_eq!(header.encode(), start);

    let (mut rest, mut written) = (frames, Vec::new());
    while let Ok((frame, after)) = Frame::decode(header.log_id, rest) {
        frame.encode(header.log_id, &mut written);
        rest = after;
    }
    assert!(frames.starts_with(&written), "a frame has a second spelling");

    let mut commits = Commits::new(header, frames, true);
    while let Some(commit) = commits.read().or_printable()? {
        for leaf in commit.leaves {
            let entry = leaf.entry.filter(|entry| !entry.is_empty() && text(entry).is_some());
            assert!(
                entry.is_none_or(|entry| loose.contains(&(leaf.offset as usize, &entry))),
                "a salvage would miss it"
            );
        }
    }
    let torn = commits.end.torn.map_or(0, |torn| torn.len());
    assert_eq!(commits.end.length as usize + torn, bytes.len(), "bytes were dropped in silence");
    Some(())
}

fn segment_seeds() -> Vec<Vec<u8>> {
    let mut short = Header { log_id: LOG, first: 7 }.encode();
    let seal = segment::Body::Seal { note: "note", tag: None };
    for (durable, body) in [(7, segment::Body::Entry(b"{}")), (7, seal), (8, segment::Body::Synced)] {
        Frame { durable, body }.encode(LOG, &mut short);
    }
    vec![short, SEGMENTS[2].to_vec()]
}

fn stub(bytes: &[u8]) -> Option<()> {
    let stub = Stub::decode(bytes).ok()?;
    assert_eq!(Stub::decode(&stub.encode()), Ok(stub));
    Some(())
}

fn entry(bytes: &[u8]) -> Option<()> {
    let entry = Entry::from_bytes(bytes).or_printable()?;
    assert!(entry.event.terms().is_sorted());
    Watch::default().apply(&entry);
    // The daemon writes safe integers only, and no others survive canonical JSON.
    json::canonical(&parse(bytes)?).ok()?;
    assert_eq!(Entry::from_bytes(&entry.to_bytes().unwrap()), Ok(entry));
    Some(())
}

/// Entries that the host left in a state folder. A start from the snapshot must learn what a start from the log did.
fn store(bytes: &[u8]) -> Option<()> {
    let entries: Vec<_> = items(&parse(bytes)?).iter().map(json::canonical_of).collect();
    entries.iter().try_for_each(|entry| Entry::from_bytes(entry).ok().map(drop))?;
    let (mut file, mut tree) = (Header { log_id: LOG, first: 0 }.encode(), Frontier::default());
    for entry in &entries {
        Frame { durable: 0, body: segment::Body::Entry(entry) }.encode(LOG, &mut file);
        tree.push(leaf_hash(entry));
    }
    let checkpoint = Checkpoint::sign(LOG, tree.size(), tree.root(), &KEYS[0]);
    Frame { durable: 0, body: segment::Body::Seal { note: checkpoint.note(), tag: None } }.encode(LOG, &mut file);
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("log")).unwrap();
    fs::write(folder.path().join("log").join(segment::file_name(0)), file).unwrap();
    // With a file in its place sled cannot open. It is not our parser, and would take most of the time.
    fs::write(folder.path().join("index"), "").unwrap();

    let start = || {
        let log_key = SigningKey::from_seed(&secret(1));
        let opening = Opening { log_id: LOG, log_key, mac_keys: vec![secret(2)], anchor: None };
        let (store, recovered) = Store::open(Folder::lock(folder.path()).unwrap(), opening).or_printable()?;
        let listed = store.list(&Filter::default(), None, false, entries.len()).unwrap().entries;
        assert!(listed.iter().map(|stored| &stored.bytes).eq(&entries));
        Some(recovered.standing)
    };
    let from_log = start().filter(|_| folder.path().join("snapshot").exists())?;
    assert_eq!(start(), Some(from_log));
    Some(())
}

fn store_seeds() -> Vec<Vec<u8>> {
    let of_node = |bytes: &Vec<u8>| !Entry::from_bytes(bytes).unwrap().event.is_per_call();
    let of_node: Vec<_> = entries().into_iter().filter(of_node).map(|bytes| parse(&bytes).unwrap()).collect();
    json_seeds(of_node.chunks(3).map(Value::from).chain([super::audit::payments().into()]))
}

/// Those of the version 1 ledger.
pub fn entries() -> Vec<Vec<u8>> {
    SEGMENTS.iter().flat_map(|bytes| segment::loose_entries(bytes)).map(|(_, entry)| entry.to_vec()).collect()
}

pub fn note_text(size: u64, root: Digest) -> String {
    format!("{}\n{size}\n{}\n", LOG.uri(), STANDARD.encode(root.0))
}

/// A note's text, which gets the log key's signature, or a whole note.
fn note(bytes: &[u8]) -> Option<()> {
    let (text, key) = (text(bytes)?, &KEYS[0]);
    Checkpoint::verify(text, LOG, key.public()).or_printable();
    let key_id = Digest::of(&[LOG.uri().as_bytes(), b"\n\x01", &key.public().0].concat());
    let signature = STANDARD.encode([&key_id.0[..4], &key.sign(bytes).0].concat());
    let note = format!("{text}\n— {} {signature}\n", LOG.uri());
    let checkpoint = Checkpoint::verify(&note, LOG, key.public()).or_printable()?;
    assert_eq!(checkpoint::read_unverified(&note, LOG), Ok((checkpoint.size(), checkpoint.root())));
    assert_eq!(Checkpoint::verify(&note, LogId([0; 16]), key.public()).ok(), None);
    assert!(!checkpoint.includes(0, Digest([1; 32]), &[]) || checkpoint.root() == Digest([1; 32]));
    Some(())
}

/// A peer's receipt for any place in a tree of any size, against the algorithm of RFC 9162, section 2.1.3.2.
fn proof(bytes: &[u8]) -> Option<()> {
    let input = parse(bytes)?;
    let [index, size, held] = ["index", "size", "held"].map(|name| input[name].as_u64());
    let (index, size, entry) = (index?, size?, json::to_bytes(&input["entry"]));
    let proof: Vec<_> = items(&input["proof"]).iter().map(|item| Digest::of(&json::to_bytes(item))).collect();

    let join = |left: Digest, right: Digest| Digest::of(&[&[1], &left.0[..], &right.0].concat());
    let (mut node, mut last, mut root, mut fits) = (index, size.saturating_sub(1), leaf_hash(&entry), index < size);
    for &sibling in &proof {
        fits &= last != 0;
        if node % 2 == 1 || node == last {
            root = join(sibling, root);
            while node % 2 == 0 && node != 0 {
                (node, last) = (node / 2, last / 2);
            }
        } else {
            root = join(root, sibling);
        }
        (node, last) = (node / 2, last / 2);
    }

    let signed = Checkpoint::sign(LOG, size, root, &KEYS[0]);
    let checkpoint = Checkpoint::verify(signed.note(), LOG, KEYS[0].public()).or_printable()?;
    assert_eq!(checkpoint.includes(index, leaf_hash(&entry), &proof), fits && last == 0);
    let endorsement = Endorsement::sign(&KEYS[1], Run { log_id: LOG, log_key: KEYS[0].public(), boot_entry: root });
    let receipt = Receipt::new(&entry, index, proof.clone(), &checkpoint, &endorsement);
    let receipt = Receipt::verify(&receipt.to_value()).or_printable()?;
    let consistency = Consistency { root: receipt.root_before(), proof };
    Held { size: held?, ..Held::of("peer", &receipt) }.continuity(&receipt, Some(&consistency));
    Some(())
}

fn proof_seeds() -> Vec<Vec<u8>> {
    let entry = json!({"v": 1, "salt": "", "time_ms": 0, "kind": "secret", "body": {"name": "a"}});
    json_seeds([(5, 7, 3), (4, 5, 1), (1 << 40, (1 << 40) + 1, 1)].map(
        |(index, size, hashes): (u64, u64, usize)| {
            json!({"entry": entry, "index": index, "size": size, "held": 2, "proof": vec![0; hashes]})
        },
    ))
}

fn receipt(bytes: &[u8]) -> Option<()> {
    let receipt = Receipt::verify(&parse(bytes)?).or_printable()?;
    assert!(receipt.index() < receipt.checkpoint().size());
    Some(())
}

fn receipt_seeds() -> Vec<Vec<u8>> {
    json_seeds(entries().iter().filter_map(|bytes| match Entry::from_bytes(bytes).unwrap().event {
        Event::Outcome(outcome) => outcome.receipt,
        _ => None,
    }))
}
