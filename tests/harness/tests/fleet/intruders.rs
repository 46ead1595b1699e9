//! What others can put on the broker, and what the example's permissions keep them from.

use std::{fs, time::Duration};

use async_nats::HeaderMap;
use ca2ad_api::v1::ReadBatchRequest;
use ca2ad_fleet::{
    broker::{Broker, PATIENCE, STREAM, subject},
    publisher::{Position, Publisher, Reach},
};
use ca2ad_ledger::{
    checkpoint::Checkpoint,
    entry::{Entry, leaf_hash},
    event::{Boot, BootEvidence, Event, Inherited, Rotation, boot_report_data},
    stream::{Batch, Leaf, Message},
};
use ca2ad_profile::{
    crypto::{Digest, SigningKey},
    json::to_value,
    offer::{self, Assurance},
    text::to_b64u,
};
use ca2ad_tests::{Auditor, Brokers, Firmware, Node, Pair, Process, Scribe, call, task, temp_dir, wait_for};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::support::{Follower, log_id};

async fn put(broker: &Broker, subject: String, message: Vec<u8>) {
    broker.jetstream.publish(subject, message.into()).await.unwrap().await.unwrap();
}

/// What the node's sync service would publish from this index on, and where that ends.
async fn batch_of(node: &Node, start_index: u64) -> (Vec<u8>, u64) {
    let read = node.client("").read_batch(ReadBatchRequest { start_index }).await.unwrap();
    (read.batch, read.end_index)
}

fn decode(bytes: &[u8]) -> Batch<'_> {
    let Ok(Message::Batch(batch)) = Message::decode(bytes) else { panic!("it is no batch") };
    batch
}

/// The batch with its last entry replaced, under a checkpoint that fits and that a stranger signed.
fn resigned(bytes: &[u8], entry: &[u8], key: &SigningKey) -> Vec<u8> {
    let mut batch = decode(bytes);
    *batch.leaves.last_mut().unwrap() = Leaf::Entry(entry);
    let mut tree = batch.before.clone();
    batch.leaves.iter().for_each(|leaf| tree.push(leaf.hash()));
    let checkpoint = Checkpoint::sign(batch.log_id, tree.size(), tree.root(), key);
    Message::Batch(Batch { note: checkpoint.note(), ..batch }).encode()
}

/// A run that carries the log on from the end of this batch, under a stranger's key and the node's own identities.
fn takeover(first: &[u8], last: &[u8]) -> Vec<u8> {
    let (Leaf::Entry(boot), last, key) = (decode(first).leaves[0], decode(last), SigningKey::generate()) else {
        panic!()
    };
    let Entry { event: Event::Boot(boot), time_ms, .. } = Entry::from_bytes(boot).unwrap() else { panic!() };
    let inherited = Some(Inherited { checkpoint: last.note.to_owned(), authenticated: true });
    let boot = Event::Boot(Boot { log_key: key.public(), inherited, ..*boot }.into());
    let (entry, mut before) = (Entry::new(time_ms, None, boot).to_bytes().unwrap(), last.before.clone());
    last.leaves.iter().for_each(|leaf| before.push(leaf.hash()));
    let batch = Batch { before, leaves: vec![Leaf::Archived(leaf_hash(&entry))], ..last };
    resigned(&Message::Batch(batch).encode(), &entry, &key)
}

#[tokio::test]
async fn forged_reordered_and_malformed_messages_are_counted_and_hide_no_entry() {
    let (brokers, pair) = tokio::join!(Brokers::start(1), Pair::start());
    let (node, intruder) = (&pair.callee, brokers.connect("intruder").await);
    let (log, mut batches, mut end) = (log_id(node).await, Vec::new(), 0);
    for _ in 0..3 {
        call(&pair.planner, &pair.researcher, task("search", b"tides"), None).await;
        let (batch, next) = batch_of(node, end).await;
        batches.push(batch);
        end = next;
    }
    let stranger = SigningKey::generate();
    let mut altered = batches[1].clone();
    *altered.last_mut().unwrap() ^= 1;
    let mut pruned = decode(&batches[1]);
    pruned.leaves.iter_mut().for_each(|leaf| *leaf = Leaf::Archived(leaf.hash()));
    // The signature alone is false: it has the real key's id.
    let (real, fake) = (decode(&batches[1]).note, resigned(&batches[1], &[b'x'; 64], &stranger));
    let (text, signature) = (decode(&fake).note.split_once("\n\n").unwrap().0, real.split_once("\n\n").unwrap().1);
    let missigned = Message::Batch(Batch { note: &format!("{text}\n\n{signature}"), ..decode(&fake) }).encode();
    let mut newer = batches[0].clone();
    newer[11] = 2;
    // All of it is there before the node's own messages, on the node's own subject.
    for message in [
        Vec::new(),
        b"junk".to_vec(),
        batches[0][..batches[0].len() - 1].to_vec(),
        newer,
        batches[2].clone(),
        Message::Parts(vec![Digest::of(b"no such part")]).encode(),
        Message::Part(b"of nothing").encode(),
        batches[0].clone(),
        altered,
        missigned,
        resigned(&batches[0], &[b'x'; 64], &stranger),
        fake.clone(),
        Message::Batch(pruned).encode(),
        takeover(&batches[0], &batches[2]),
        batches[0].clone(),
    ] {
        put(&intruder, subject("node-1", log), message).await;
    }
    put(&intruder, subject("node-1", "0".repeat(32)), batches[1].clone()).await;
    // A list whose part is on another log's subject, where a reader of this log alone would not find it.
    let part = Message::Part(&takeover(&batches[0], &batches[2])).encode();
    put(&intruder, subject("node-1", log), Message::Parts(vec![Digest::of(&part)]).encode()).await;
    put(&intruder, subject("node-1", "0".repeat(32)), part).await;

    let _sync = Process::spawn(&mut brokers.sync("node-1", node));
    let mut auditor = Auditor::new(pair.root.public());
    let size = async || node.status().await.checkpoint.unwrap().size;
    // It goes on publishing while somebody else writes between its messages.
    for _ in 0..2 {
        put(&intruder, subject("node-1", log), b"more junk".to_vec()).await;
        call(&pair.planner, &pair.researcher, task("search", b"tides"), None).await;
        wait_for("the node's last entry", async || {
            let (listed, size) = (brokers.ctl_ok("auditor", "nodes").await, size().await);
            listed["nodes"].as_array()?.iter().find(|row| row["vouched"] == true && row["entries"] == size).map(drop)
        })
        .await;
    }

    let exported = brokers.ctl_ok("auditor", &format!("export --out {}", auditor.path("out").display())).await;
    let counts = ["malformed", "newer", "forged", "waiting"].map(|name| exported["skipped"][name].as_u64().unwrap());
    assert_eq!(counts, [6, 1, 3, 3], "{exported}");
    auditor.export(node, "own", &[]);
    let (own, bundle) = (fs::read(auditor.path("own")).unwrap(), format!("out/{log}.bundle"));
    assert!(fs::read(auditor.path(&bundle)).unwrap() == own, "the stream gave another bundle than the node");
    assert!(auditor.path(&format!("out/{log}.1.unvouched")).exists());
    assert_eq!(fs::read_dir(auditor.path("out")).unwrap().count(), 2);
    auditor.know("researcher", pair.researcher.key().await);
    auditor.audit(&[&bundle]).assert_finds(&[], &["MISSING_BUNDLE"]);
}

#[tokio::test]
async fn the_list_of_nodes_gives_no_more_assurance_than_the_evidence_bears_out() {
    let (brokers, firmware) = (Brokers::start(1).await, Firmware::tdx());
    let intruder = brokers.connect("intruder").await;
    let Firmware::Tdx(guest) = &firmware else { unreachable!() };
    let measurement = format!("sha384:{}", hex::encode(guest.quote.body.mrtd));
    let attest = |boot: &mut Boot, report_data| {
        let members = [(offer::RAW_EVIDENCE, firmware.sign(report_data)), (offer::COLLATERAL, firmware.collateral())];
        let members = members.map(|(name, bytes)| (name.to_owned(), to_b64u(&bytes))).into();
        boot.evidence = Some(BootEvidence { platform: "tdx".to_owned(), members });
    };
    type Change<'a> = &'a dyn Fn(&mut Boot);
    let cases: [(Change, _); 3] = [
        (&|_| {}, json!(["software", null])),
        (&|boot| attest(boot, [0; 64]), json!(["software", null])),
        (&|boot| attest(boot, boot_report_data(to_value(boot))), json!(["simulated", measurement])),
    ];
    for (backing, expected) in cases {
        let mut scribe = Scribe::new("one\u{1b}[2J", &[]);
        scribe.boot(|boot| {
            backing(boot);
            boot.assurance = Assurance::Hardware;
        });
        put(&intruder, subject("node-1", scribe.log_id), scribe.batch(0)).await;
        let row = &brokers.ctl_ok("auditor", &format!("nodes --log {}", scribe.log_id)).await["nodes"][0];
        assert_eq!(
            (json!([row["assurance"], row["measurement"]]), &row["claimed_assurance"]),
            (expected, &json!("hardware"))
        );
    }
    for line in [format!("nodes --log {}", "0".repeat(32)), "trace nothing".to_owned()] {
        let exit = Process::run(&mut brokers.ctl("auditor", &line)).await;
        assert!(exit.code == Some(1) && exit.stdout.contains("NOT_FOUND"), "{exit:?}");
    }
}

#[tokio::test]
async fn a_user_needs_a_certificate_from_the_users_ca_and_a_node_keeps_to_its_own_subject() {
    let (brokers, others, node) = tokio::join!(Brokers::start(1), Brokers::start(1), Node::serving(json!({"one": {}})));
    let refused = async |user| {
        let exit = Process::run(&mut brokers.ctl(user, "nodes")).await;
        assert!(exit.code == Some(1) && exit.stdout.contains("cannot connect to the broker"), "{user}: {exit:?}");
    };
    refused("unlisted").await;
    // A certificate from another CA, and a server under another CA.
    for (user, files) in [("witness", &["cert.pem", "key.pem"][..]), ("heartbeat", &["ca.pem"])] {
        for file in files {
            fs::copy(others.credentials(user).join(file), brokers.credentials(user).join(file)).unwrap();
        }
        refused(user).await;
    }

    let (log, neighbour) = (log_id(&node).await, brokers.connect("node-2").await);
    let _sync = Process::spawn(&mut brokers.sync("node-1", &node));
    Follower::new(&brokers).await.has_all_of(&node).await;
    let consumer = format!("$JS.API.CONSUMER.CREATE.{STREAM}.mine.{}", subject("node-1", log));
    let forbidden = [
        (subject("node-1", log), "junk"),
        ("$KV.ca2ad-documents.group.fleet.index".to_owned(), "junk"),
        (format!("$JS.API.STREAM.MSG.GET.{STREAM}"), r#"{"seq": 1}"#),
        (format!("$JS.API.STREAM.PURGE.{STREAM}"), ""),
        (consumer, "{}"),
    ];
    let ask = async |(subject, body): (String, &'static str)| {
        let answer = neighbour.client.request_with_headers(subject.clone(), HeaderMap::new(), body.into()).await;
        assert!(answer.is_err(), "{subject}: {answer:?}");
    };
    futures_util::future::join_all(forbidden.map(ask)).await;
    put(&neighbour, subject("node-2", log), b"its own subject".to_vec()).await;
}

const BUCKET_STREAM: &str = "KV_ca2ad-documents";
const INDEX: &str = "$KV.ca2ad-documents.group.fleet.index";
const PART: &str = "$KV.ca2ad-documents.group.fleet.0.0";

async fn api(broker: &Broker, subject: String, body: Value) -> Option<Value> {
    broker.jetstream.request(subject, &body).await.ok()
}

async fn state(operator: &Broker, stream: &str) -> Value {
    api(operator, format!("STREAM.INFO.{stream}"), json!({})).await.unwrap()["state"].take()
}

/// Whether the broker made it.
async fn consume(node: &Broker, name: &str, own: &str, mut config: Value) -> bool {
    (config["filter_subject"], config["ack_policy"]) = (own.into(), "none".into());
    let body = json!({"stream_name": STREAM, "config": config});
    api(node, format!("CONSUMER.CREATE.{STREAM}.{name}.{own}"), body).await.is_some_and(|made| made["error"].is_null())
}

#[tokio::test]
async fn no_user_can_turn_the_brokers_answers_or_deliveries_on_what_it_may_not_write() {
    let mut brokers = Brokers::start(1).await;
    let (operator, node) = (brokers.connect("operator").await, brokers.connect("node-1").await);
    let (own, theirs) = (subject("node-1", "0".repeat(32)), subject("node-2", "0".repeat(32)));
    let neighbour = brokers.connect("node-2").await;
    put(&node, own.clone(), b"{}".to_vec()).await;
    put(&neighbour, theirs.clone(), b"theirs".to_vec()).await;
    let mut woken = neighbour.client.subscribe(INDEX).await.unwrap();
    let _interest = node.client.subscribe(INDEX).await.unwrap();
    put(&operator, PART.to_owned(), b"part".to_vec()).await;
    let states = async || [state(&operator, STREAM).await, state(&operator, BUCKET_STREAM).await];
    let before = states().await;

    let mut targets = vec![INDEX.to_owned(), PART.to_owned(), theirs];
    for verb in ["PURGE", "MSG.DELETE", "DELETE"] {
        targets.extend([STREAM, BUCKET_STREAM].map(|stream| format!("$JS.API.STREAM.{verb}.{stream}")));
    }
    let get = |stream| format!("$JS.API.STREAM.MSG.GET.{stream}");
    let mut refused = HeaderMap::new();
    refused.insert("Nats-Expected-Stream", "another");
    // The heartbeat service may write to the bucket.
    for (user, request, targets) in [
        ("node-1", own.clone(), &targets[..]),
        ("node-1", get(BUCKET_STREAM), &targets),
        ("auditor", get(STREAM), &targets),
        ("witness", get(STREAM), &targets),
        ("heartbeat", get(BUCKET_STREAM), &targets[2..]),
    ] {
        let client = brokers.connect(user).await.client;
        for target in targets {
            let (request, body) = (request.clone(), r#"{"seq": 1}"#.into());
            client.publish_with_reply_and_headers(request, target.clone(), refused.clone(), body).await.unwrap();
        }
        client.request_with_headers(request, refused.clone(), r#"{"seq": 1}"#.into()).await.unwrap();
    }
    assert_eq!(states().await, before);
    // The broker itself refuses to deliver into the consumer's own stream.
    for target in targets.iter().filter(|target| !target.starts_with("ca2ad.ledger.")) {
        let _interest = node.client.subscribe(target.clone()).await.unwrap();
        assert!(consume(&node, "node-1", &own, json!({"deliver_subject": target})).await, "{target}");
        tokio::time::sleep(Duration::from_millis(100)).await;
        api(&node, format!("CONSUMER.DELETE.{STREAM}.node-1"), json!({})).await;
    }
    for stream in [STREAM, BUCKET_STREAM] {
        let purged = api(&operator, format!("STREAM.PURGE.{stream}"), json!({})).await.unwrap();
        assert_eq!(purged["error"]["description"], "stream purge not permitted", "{purged}");
    }
    assert_eq!(states().await, before);

    // What was subscribed to before a reload still crosses the accounts.
    let heartbeat = brokers.connect("heartbeat").await;
    let mut requests = heartbeat.client.subscribe("ca2ad.heartbeat").await.unwrap();
    heartbeat.client.flush().await.unwrap();
    brokers.reload().await;
    neighbour.client.publish("ca2ad.heartbeat", "request".into()).await.unwrap();
    assert_eq!(timeout(PATIENCE, requests.next()).await.unwrap().unwrap().payload, "request");
    put(&operator, INDEX.to_owned(), b"index".to_vec()).await;
    assert_eq!(timeout(PATIENCE, woken.next()).await.unwrap().unwrap().payload, "index");
}

#[tokio::test]
async fn a_node_has_one_consumer_which_its_services_share_also_after_a_reload() {
    let mut brokers = Brokers::start(3).await;
    let (operator, node) = (brokers.connect("operator").await, brokers.connect("node-1").await);
    brokers.reload().await;
    let own = subject("node-1", "0".repeat(32));
    for name in ["node-1", "node-2", "other"] {
        consume(&node, name, &own, json!({"durable_name": name})).await;
        consume(&node, name, &own, json!({"direct": true, "deliver_subject": "_INBOX.node-1.x"})).await;
    }
    assert_eq!(state(&operator, STREAM).await["consumer_count"], 1);

    // That one is in the way, and then each is in the others'.
    let resumes = async |_| {
        let scribe = Scribe::new("one", &[]);
        let reach = Reach { size: 1, root: scribe.checkpoint().root() };
        let mut first = Publisher::new(node.clone(), Position::start(scribe.log_id));
        first.publish(scribe.batch(0).into(), reach).await.unwrap();
        let mut second = Publisher::new(node.clone(), first.position().clone());
        assert_eq!(wait_for("its turn", async || second.resume().await.ok()).await, Some(reach));
    };
    resumes(0).await;
    futures_util::future::join_all((0..4).map(resumes)).await;
    assert_eq!(state(&operator, STREAM).await["messages"], 5);
}

/// The size of each history of the log, whether it is vouched for, and whether it has a rival.
async fn histories(brokers: &Brokers, scribe: &Scribe) -> Value {
    let listed = brokers.ctl_ok("auditor", &format!("nodes --log {}", scribe.log_id)).await;
    listed["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| json!([row["entries"], row["vouched"], row["has_rival"]]))
        .collect()
}

#[tokio::test]
async fn a_strangers_log_from_entry_0_is_no_rival_and_hides_nothing() {
    let brokers = Brokers::start(1).await;
    let intruder = brokers.connect("intruder").await;
    for (is_stranger, is_first, expected, files) in [
        (true, false, json!([[2, true, false], [1, false, false]]), ["bundle", "1.unvouched"]),
        (true, true, json!([[1, true, false], [2, false, false]]), ["bundle", "1.unvouched"]),
        (false, false, json!([[2, true, true], [1, true, true]]), ["bundle", "1.bundle"]),
    ] {
        let mut real = Scribe::new("one", &[]);
        let mut other = real.clone();
        real.boot(|_| {});
        if is_stranger {
            other.identity = SigningKey::generate().into();
        }
        other.rewrite(Vec::clear);
        other.boot(|_| {});
        for scribe in if is_first { [&other, &real] } else { [&real, &other] } {
            put(&intruder, subject("node-1", real.log_id), scribe.batch(0)).await;
        }
        assert_eq!(histories(&brokers, &real).await, expected);
        let out = temp_dir();
        brokers.ctl_ok("auditor", &format!("export --log {} --out {}", real.log_id, out.path().display())).await;
        let bundles = files.map(|file| fs::read(out.path().join(format!("{}.{file}", real.log_id))).unwrap());
        assert!(bundles[usize::from(is_first)] == real.bundle());
    }
}

#[tokio::test]
async fn a_rotation_that_comes_late_vouches_for_the_new_identity_and_not_the_old() {
    let (brokers, mut scribe) = (Brokers::start(1).await, Scribe::new("one", &[]));
    let intruder = brokers.connect("intruder").await;
    let old = std::mem::replace(&mut scribe.identity, SigningKey::generate().into());
    scribe.append(Event::Rotation(Rotation { previous_identity: old.public(), keys: scribe.signed_keys() }));
    let (whole, mut thief) = (scribe.batch(0), scribe.clone());
    let mut pruned = decode(&whole);
    pruned.leaves[1] = Leaf::Archived(pruned.leaves[1].hash());
    thief.identity = old;
    thief.boot(|_| {});
    scribe.boot(|_| {});
    scribe.boot(|_| {});
    for message in [Message::Batch(pruned).encode(), thief.batch(2), scribe.batch(2), whole.clone()] {
        put(&intruder, subject("node-1", scribe.log_id), message).await;
    }
    assert_eq!(histories(&brokers, &scribe).await, json!([[4, true, false], [3, false, false]]));
}

#[tokio::test]
async fn a_list_may_not_repeat_a_part_or_have_small_ones_and_a_nodes_own_never_does() {
    let brokers = Brokers::start(1).await;
    let node = brokers.connect("node-1").await;
    let uniform = |entries| {
        let mut scribe = Scribe::new("one", &[]);
        (0..entries).for_each(|_| _ = scribe.append_bytes(vec![b'x'; (32 << 10) - 4]));
        scribe
    };
    // Each would be a good batch.
    for (scribe, size) in [(uniform(8), 64 << 10), (uniform(0), 500)] {
        let (on, mut digests) = (subject("node-1", scribe.log_id), Vec::new());
        for part in scribe.batch(0).chunks(size).map(|part| Message::Part(part).encode()) {
            digests.push(Digest::of(&part));
            put(&node, on.clone(), part).await;
        }
        put(&node, on, Message::Parts(digests).encode()).await;
    }
    let mut follower = Follower::new(&brokers).await;
    follower.read().await;
    assert_eq!((follower.reader.counts.malformed, follower.reader.counts.taken), (2, 0));

    let scribe = Scribe::new("one", &[]);
    let reach = Reach { size: 1, root: scribe.checkpoint().root() };
    let mut publisher = Publisher::new(node.clone(), Position::start(scribe.log_id));
    publisher.publish(vec![b'x'; 3 << 20].into(), reach).await.unwrap();
    let operator = brokers.connect("operator").await;
    let stream = operator.jetstream.get_stream(STREAM).await.unwrap();
    let list = stream.get_last_raw_message_by_subject(&subject("node-1", scribe.log_id)).await.unwrap().payload;
    let Ok(Message::Parts(digests)) = Message::decode(&list) else { panic!("it is no list") };
    assert_eq!((digests.len(), std::collections::BTreeSet::from_iter(digests).len()), (4, 4));
}
