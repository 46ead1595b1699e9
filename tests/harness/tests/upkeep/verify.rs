use ca2ad_ledger::{checkpoint::Checkpoint, entry::leaf_hash, frontier::Frontier, segment::file_name};

use crate::*;

#[tokio::test]
async fn a_ledger_verifies_through_the_daemon_and_in_place_serving_or_stopped() {
    let (mut pair, _) = history().await;
    pair.callee.restart().await;
    let (latest, node) = (checkpoint(&pair.callee).await, &mut pair.callee);
    let mut results = vec![node.ctl_ok("ledger verify").await, node.ctl_ok(VERIFY).await];
    node.stop().await;
    let before = contents(node, "state");
    results.push(node.ctl_ok(VERIFY).await);
    assert!(contents(node, "state") == before);
    for result in &results {
        assert_eq!(
            [&result["size"], &result["root"], &result["runs"]],
            [&json!(latest.size), &json!(latest.root), &json!(2)]
        );
    }
    assert!(results[2]["checkpoints"].as_u64().unwrap() > 20);
    assert_mentions(&fails(node, "ledger verify --state-dir nowhere", "FILE_ERROR").await, "nowhere");
}

#[tokio::test]
async fn what_was_never_acknowledged_is_left_out() {
    let (mut pair, _) = history().await;
    let (size, last) = (checkpoint(&pair.callee).await.size, last_segment(&pair.callee, "state"));
    let (node, whole) = (&mut pair.callee, fs::read(&last).unwrap());
    // With no synced frame, the last commit may yet be taken back by a daemon that runs, and by no other.
    fs::write(&last, &whole[..whole.len() - 24]).unwrap();
    assert_eq!(node.ctl_ok(VERIFY).await["size"], size - 1);
    node.kill().await;
    assert_eq!(node.ctl_ok(VERIFY).await["size"], size);
    fs::write(&last, [whole.as_slice(), &[0; 100]].concat()).unwrap();
    let result = node.ctl_ok(VERIFY).await;
    assert_eq!((&result["size"], &result["torn_bytes"]), (&json!(size), &json!(100)));
}

#[tokio::test]
async fn each_kind_of_damage_is_named_with_its_place() {
    let (mut pair, _) = history().await;
    pair.callee.stop().await;
    let (node, path) = (&pair.callee, pair.callee.path(FIRST));
    let whole = fs::read(&path).unwrap();
    let assert_found = async |cause: &str| {
        let message = fails(node, VERIFY, "LEDGER_DAMAGED").await;
        assert_mentions(&message, cause);
        fs::write(&path, &whole).unwrap();
        message
    };
    rot(&path);
    assert_mentions(&assert_found("entry 3: a checksum does not match").await, "00.seg: at byte ");
    fs::write(&path, &whole[..whole.len() - 30]).unwrap();
    assert_found("ends early").await;
    fs::remove_file(&path).unwrap();
    assert_found("a segment is missing").await;
    fs::write(&path, "").unwrap();
    assert_found("header").await;

    forge(&path);
    assert_found("entry 3: the commit's entries do not match its checkpoint").await;

    let log_id = Header::decode(&whole).unwrap().log_id;
    rewrite(&path, |frame, write| match frame.body {
        Body::Seal { note, tag } if frame.durable == 5 => {
            let (size, root) = ca2ad_ledger::checkpoint::read_unverified(note, log_id).unwrap();
            let forged = Checkpoint::sign(log_id, size, root, &SigningKey::generate());
            write(Frame { body: Body::Seal { note: forged.note(), tag }, ..frame })
        }
        _ => write(frame),
    });
    assert_found("entry 5: the checkpoint has no good signature").await;
    node.ctl_ok(VERIFY).await;
}

#[tokio::test]
async fn a_run_that_does_not_continue_the_one_before_it_is_found() {
    let (mut pair, _) = history().await;
    let stale = checkpoint(&pair.callee).await.note;
    calls(&pair, 1).await;
    let first = pair.researcher.seal_segment(default()).await.unwrap().sealed_entries;
    let (entries, last) = export(&pair.callee, 0).await;
    pair.callee.stop().await;

    let (key, log_id) =
        (SigningKey::generate(), Header::decode(&fs::read(pair.callee.path(FIRST)).unwrap()).unwrap().log_id);
    for (inherited, cause) in [(Some(stale), "does not continue"), (None, "inherits no"), (Some(last.note), "")] {
        let boot = edited(&entries[0].json, |boot| {
            boot["body"]["log_key"] = json!(key.public());
            boot["body"]["inherited"] = json!(inherited.map(|note| json!({"checkpoint": note, "authenticated": true})));
        });
        let (mut tree, mut bytes) = (Frontier::default(), Header { log_id, first }.encode());
        entries.iter().map(|entry| &entry.json).chain([&boot]).for_each(|entry| tree.push(leaf_hash(entry)));
        let signed = Checkpoint::sign(log_id, tree.size(), tree.root(), &key);
        for body in [Body::Entry(&boot), Body::Seal { note: signed.note(), tag: None }] {
            Frame { durable: first, body }.encode(log_id, &mut bytes);
        }
        fs::write(pair.callee.path("state/log").join(file_name(first)), bytes).unwrap();
        match cause {
            "" => assert_eq!(pair.callee.ctl_ok(VERIFY).await["runs"], 2),
            _ => assert_mentions(&fails(&pair.callee, VERIFY, "LEDGER_DAMAGED").await, cause),
        }
    }
    // Only a start has the key to see that this run has no MAC.
    assert_mentions(&failed_start(&mut pair.callee).await, "no MAC");
}
