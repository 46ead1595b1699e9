//! The cases of the ledger target that come through a broker: stream messages, histories and cosignatures.

use std::{collections::BTreeMap, fs, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD};
use ca2ad_audit::proof;
use ca2ad_fleet::{
    broker,
    documents::Index,
    history::{Event, History},
    witness::Witness,
};
use ca2ad_ledger::{
    checkpoint::Checkpoint,
    cosignature::{Cosigned, WitnessKey},
    entry::leaf_hash,
    event::{AgentKeys, Custody},
    frontier::Frontier,
    stream::{Batch, Leaf, Message},
};
use ca2ad_profile::{crypto::Digest, json};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Case, NOW, Printable, byte_seeds, items, json_seeds, parse,
    signer::{CHANNELS, KEYS, LOG},
    text,
};

pub const CASES: &[Case] = &[
    Case { letter: b'm', read: message, seeds: message_seeds },
    Case { letter: b'h', read: |bytes| reader(&Story::parse(bytes)?), seeds: story_seeds },
    Case { letter: b'w', read: |bytes| witness(&Story::parse(bytes)?), seeds: story_seeds },
    Case { letter: b'c', read: cosigned_file, seeds: || vec![cosigned_note().repeat(2).into_bytes()] },
    Case { letter: b'x', read: cosigned_text, seeds: || byte_seeds(&[super::ledger::note_text(5, Digest::of(b""))]) },
    Case { letter: b'k', read: witness_key, seeds: || byte_seeds(&[WITNESS.to_string()]) },
    Case { letter: b'j', read: subject, seeds: || byte_seeds(&[broker::subject("node_a", LOG)]) },
    Case { letter: b'i', read: index, seeds: || byte_seeds(&[r#"{"version":1,"base":2,"last":3}"#]) },
];

pub static WITNESS: LazyLock<WitnessKey> = LazyLock::new(|| WitnessKey::new("w.example", KEYS[3].public()).unwrap());

/// A message has one spelling.
fn message(bytes: &[u8]) -> Option<()> {
    let message = Message::decode(bytes).or_printable()?;
    assert_eq!(message.encode(), bytes);
    if let Message::Batch(batch) = message {
        History::new(LOG).offer(&batch, 0, &mut |_, _| {});
    }
    Some(())
}

fn message_seeds() -> Vec<Vec<u8>> {
    let log = Log::of(&json!([[0, 0], 1, [1, 0], 2]));
    let batches = [(0, 4, 0), (3, 4, 8)].map(|(first, end, pruned)| Message::Batch(log.batch(first, end, pruned)));
    let pieces = [Message::Part(b"part"), Message::Parts(vec![Digest::of(b"")])];
    batches.iter().chain(&pieces).map(Message::encode).collect()
}

/// Histories of one log, and the batches of them that a broker delivers.
struct Story {
    logs: Vec<Log>,
    /// Which history, its first and its end index, and a bit for each entry that comes as a hash.
    sends: Vec<(usize, usize, usize, u64)>,
}

#[derive(Default)]
struct Log {
    entries: Vec<Vec<u8>>,
    /// After each entry.
    checkpoints: Vec<Checkpoint>,
    /// The number of each run's key.
    keys: Vec<usize>,
}

impl Story {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let input = parse(bytes)?;
        let logs: Vec<_> = items(&input["logs"]).iter().take(3).map(Log::of).collect();
        let send = |send: &Value| {
            let number = |at: usize| send[at].as_u64().unwrap_or_default();
            let log = (number(0) as usize).checked_rem(logs.len())?;
            let last = (number(2) as usize).checked_rem(logs[log].entries.len())?;
            Some((log, number(1) as usize % (last + 1), last + 1, number(3)))
        };
        let sends = items(&input["sends"]).iter().take(8).map(send).collect::<Option<_>>()?;
        Some(Self { logs, sends })
    }

    fn batches(&self) -> Vec<Batch<'_>> {
        self.sends.iter().map(|&(log, first, end, pruned)| self.logs[log].batch(first, end, pruned)).collect()
    }

    /// The one history, if there is no other, it starts with a boot entry, and each run has a key of its own.
    fn honest(&self) -> Option<&Log> {
        let [log] = self.logs.as_slice() else { return None };
        let has_new_keys = log.keys.iter().enumerate().all(|(run, key)| !log.keys[..run].contains(key));
        (has_new_keys && parse(log.entries.first()?)?["kind"] == "boot").then_some(log)
    }
}

impl Log {
    /// `[LOG_KEY, IDENTITY]` is a boot entry, `[IDENTITY]` a rotation, and anything else an ordinary entry.
    fn of(steps: &Value) -> Self {
        let (mut log, mut tree, mut identity) = (Self::default(), Frontier::default(), 0);
        let key = |number: &Value| number.as_u64().unwrap_or_default() as usize % KEYS.len();
        for step in items(steps).iter().take(12) {
            let (kind, body) = match items(step) {
                [log_key, agent] => {
                    log.keys.push(key(log_key));
                    identity = key(agent);
                    ("boot", log.boot(identity))
                }
                [agent] => {
                    let previous = KEYS[std::mem::replace(&mut identity, key(agent))].public();
                    ("rotation", json!({"previous_identity": previous, "keys": log.agent_keys(identity)}))
                }
                _ => ("secret", json!({"name": step.to_string()})),
            };
            let entry = json::canonical_of(&json!({"v": 1, "salt": "", "time_ms": 1, "kind": kind, "body": body}));
            tree.push(leaf_hash(&entry));
            log.entries.push(entry);
            log.checkpoints.push(Checkpoint::sign(LOG, tree.size(), tree.root(), &KEYS[log.key()]));
        }
        log
    }

    fn key(&self) -> usize {
        self.keys.last().copied().unwrap_or_default()
    }

    fn boot(&self, identity: usize) -> Value {
        let inherited = self.checkpoints.last().map(|last| json!({"checkpoint": last.note(), "authenticated": true}));
        json!({
            "version": "1", "log_id": LOG, "log_key": KEYS[self.key()].public(), "assurance": "software",
            "state_key": "file", "config_digest": Digest([0; 32]), "agents": {"a": self.agent_keys(identity)},
            "inherited": inherited,
        })
    }

    fn agent_keys(&self, identity: usize) -> AgentKeys {
        let keys = AgentKeys {
            identity: KEYS[identity].public(),
            custody: Custody::Memory,
            channel: CHANNELS[0].public(),
            payment: None,
            policy_digest: Digest([0; 32]),
            signature: None,
        };
        AgentKeys { signature: Some(KEYS[identity].sign(&keys.statement(LOG, KEYS[self.key()].public()))), ..keys }
    }

    fn batch(&self, first: usize, end: usize, pruned: u64) -> Batch<'_> {
        let mut before = Frontier::default();
        self.entries[..first].iter().for_each(|entry| before.push(leaf_hash(entry)));
        let leaf = |at: usize| match pruned >> at & 1 {
            0 => Leaf::Entry(&self.entries[at]),
            _ => Leaf::Archived(leaf_hash(&self.entries[at])),
        };
        Batch { log_id: LOG, before, leaves: (first..end).map(leaf).collect(), note: self.checkpoints[end - 1].note() }
    }

    fn has(&self, size: u64, root: Digest) -> bool {
        self.checkpoints.iter().any(|ours| (ours.size(), ours.root()) == (size, root))
    }
}

/// A reader gives each branch's entries once and in order. Of an honest log it gives all, and sees no fork.
fn reader(story: &Story) -> Option<()> {
    let mut batches = story.batches();
    batches.extend(story.honest().map(|log| log.batch(0, log.entries.len(), 0)));
    let (mut history, mut ends, mut whole) = (History::new(LOG), BTreeMap::new(), Vec::new());
    let mut each = |history: &History, event: Event| match event {
        Event::Entries { branch, first, leaves, checkpoint } => {
            let before = ends.insert(branch, first + leaves.len() as u64).unwrap_or(history.branches[branch].first);
            assert_eq!((before, ends[&branch]), (first, checkpoint.size()));
            let log = story.logs.iter().find(|log| log.has(checkpoint.size(), checkpoint.root())).unwrap();
            for (index, leaf) in (first..).zip(leaves) {
                assert_eq!(leaf.hash(), leaf_hash(&log.entries[index as usize]));
                whole.extend(matches!(leaf, Leaf::Entry(_)).then_some(index));
            }
        }
        Event::Filled { index, .. } => whole.push(index),
        Event::Stray { conflicts, .. } => assert!(!conflicts || story.honest().is_none(), "an honest log is accused"),
    };
    let mut tickets: Vec<_> = (0..batches.len() as u64).rev().collect();
    while let Some(ticket) = tickets.pop() {
        history.offer(&batches[ticket as usize], ticket, &mut each);
        tickets.extend(history.take_ready());
    }
    let sizes: Vec<_> = history.heads().into_iter().map(|head| history.path(head.branch).last().unwrap().1).collect();
    if let Some(log) = story.honest() {
        whole.sort_unstable();
        assert!(whole.iter().copied().eq(0..log.entries.len() as u64), "it gave the entries {whole:?}");
        assert_eq!((history.branches.len(), sizes.iter().max()), (log.keys.len(), Some(&(log.entries.len() as u64))));
    }
    (!sizes.is_empty()).then_some(())
}

/// Across restarts a witness cosigns one history. It accuses no honest log, and its proofs verify.
fn witness(story: &Story) -> Option<()> {
    let folder = TempDir::new().unwrap();
    let mut cosigned = Vec::new();
    for batches in story.batches().chunks(3) {
        let mut witness = Witness::open(folder.path(), "w.example", Vec::new()).unwrap();
        for batch in batches {
            witness.take(batch).unwrap();
        }
        witness.cosign(|| NOW).unwrap();
        assert!(witness.alarms().next().is_none() || story.logs.len() > 1, "an honest log is accused");
        if let Ok(note) = fs::read(folder.path().join(format!("cosigned/{LOG}.note"))) {
            cosigned.extend(Cosigned::from_file(&note, &[witness.key.clone()]).unwrap());
        }
    }
    if let Ok(bytes) = fs::read(folder.path().join(format!("alarms/{LOG}.json"))) {
        proof::verify(&bytes).unwrap();
    }
    cosigned.first()?;
    assert!(cosigned.is_sorted_by_key(|one| one.size));
    assert!(story.logs.iter().any(|log| cosigned.iter().all(|one| log.has(one.size, one.root))), "it cosigned a fork");
    Some(())
}

fn story_seeds() -> Vec<Vec<u8>> {
    let log = json!([[0, 0], 1, 2, [1], [1, 1], 3]);
    json_seeds([
        json!({"logs": [log], "sends": [[0, 2, 5, 0], [0, 0, 2, 2], [0, 1, 3, 0], [0, 4, 5, 0]]}),
        json!({"logs": [log, [[0, 0], 1, 4]], "sends": [[0, 0, 5, 0], [1, 2, 2, 0]]}),
        json!({"logs": [log, [[0, 0], 1, [2, 0], 4]], "sends": [[0, 0, 2, 0], [1, 2, 3, 0]]}),
    ])
}

fn cosigned_note() -> String {
    WITNESS.cosign(&KEYS[3], &Checkpoint::sign(LOG, 5, Digest::of(b""), &KEYS[0]), NOW)
}

/// No change to a file makes the witness say anything else.
fn cosigned_file(bytes: &[u8]) -> Option<()> {
    let all = Cosigned::from_file(bytes, std::slice::from_ref(&WITNESS)).or_printable()?;
    assert!(all.iter().all(|one| (one.time, one.log_id, one.size, one.root) == (NOW, LOG, 5, Digest::of(b""))));
    all.first().map(drop)
}

/// A note's text, which gets the witness's signature.
fn cosigned_text(bytes: &[u8]) -> Option<()> {
    let id = hex::decode(WITNESS.to_string().split('+').nth(1).unwrap()).unwrap();
    let signature = KEYS[3].sign(&[format!("cosignature/v1\ntime {NOW}\n").as_bytes(), bytes].concat());
    let line = STANDARD.encode([&id[..], &NOW.to_be_bytes(), &signature.0].concat());
    let note = format!("{}\n— w.example {line}\n", text(bytes)?);
    let one = Cosigned::from_note(&note, std::slice::from_ref(&WITNESS)).or_printable()?.pop()?;
    assert_eq!(note.lines().nth(1).map(str::parse), Some(Ok(one.size)));
    Some(())
}

fn witness_key(bytes: &[u8]) -> Option<()> {
    let text = text(bytes)?;
    if let Some(named) = WitnessKey::new(text, WITNESS.public()).or_printable() {
        let note = named.cosign(&KEYS[3], &Checkpoint::sign(LOG, 1, Digest([0; 32]), &KEYS[0]), NOW);
        assert_eq!(Cosigned::from_file(note.as_bytes(), &[named.to_string().parse().unwrap()]).unwrap().len(), 1);
    }
    let key: WitnessKey = text.parse().or_printable()?;
    assert!(key.to_string().eq_ignore_ascii_case(text));
    Some(())
}

fn subject(bytes: &[u8]) -> Option<()> {
    let (node, log_id) = broker::parse_subject(text(bytes)?)?;
    crate::assert_printable(node);
    assert_eq!(broker::subject(node, log_id).as_bytes(), bytes);
    Some(())
}

fn index(bytes: &[u8]) -> Option<()> {
    let index = Index::from_bytes(bytes)?;
    assert_eq!(Index::from_bytes(&json::to_bytes(&index)), Some(index));
    Some(())
}
