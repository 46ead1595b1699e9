use ca2ad_ledger::stub::Stub;

use crate::*;

const STUB: &str = "state/log/00000000000000000000.stub";

async fn admissions(pair: &Pair) -> usize {
    bodies(&pair.researcher, "admission").await.len()
}

/// Every entry of `before` is still proved, and is either there or said to be archived.
async fn assert_serves(pair: &Pair, revoked: &Chain, before: &(Vec<Entry>, Checkpoint)) {
    let reader = pair.callee.client("");
    assert_revoked(pair, revoked).await;
    assert_extends(&pair.callee, &before.1).await;
    for entry in &before.0 {
        let request = ProveInclusionRequest { index: entry.index, allow_archived: true, ..default() };
        let ProveInclusionResponse { proof, checkpoint, .. } = reader.prove_inclusion(request).await.unwrap();
        let Checkpoint { size, root, .. } = checkpoint.unwrap();
        tlog_tiles::check_record(&tree_proof(&proof), size, tree_hash(&root), entry.index, tree_hash(&entry.hash))
            .unwrap();
        let selector = Some(get_entry_request::Selector::Hash(entry.hash.clone()));
        let by_hash =
            reader.get_entry(GetEntryRequest { selector, ..default() }).await.map(|found| found.entry.unwrap());
        for found in [get_entry(&reader, entry.index).await, by_hash] {
            match entry.kind.as_str() {
                "admission" => assert_eq!(code(found), "LEDGER_ARCHIVED"),
                _ => assert_eq!(found.as_ref(), Ok(entry)),
            }
        }
    }
    calls(pair, 1).await;
}

#[tokio::test]
async fn proofs_lookups_and_revocations_outlast_archiving_and_every_kind_of_start() {
    for has_state_key in [true, false] {
        let without_key = |node: &mut Node| node.config["state_key"] = json!({"source": "none"});
        let (mut pair, revoked) = if has_state_key { history().await } else { history_with(without_key).await };
        let before = export(&pair.callee, 0).await;
        let moved = pair.callee.ctl_ok(&format!("{ARCHIVE} --seal")).await;
        assert_eq!(moved["segments"].as_array().unwrap().len(), 3);
        assert!(!pair.callee.path(FIRST).exists());
        assert_serves(&pair, &revoked, &before).await;
        for between in ["true", "rm -f state/snapshot", "rm -r state/index"] {
            pair.callee.stop().await;
            sh(&pair.callee, between);
            pair.callee.start().await;
            assert_serves(&pair, &revoked, &before).await;
        }
        assert_eq!(admissions(&pair).await, 4);

        // The stubs that vouch for the first ones are archived in turn, under a MAC key that is then retired.
        pair.callee.ctl_ok(&format!("{ARCHIVE} --seal")).await;
        if has_state_key {
            write_state_key(&pair.callee.path("state.key"));
            pair.researcher.rekey(default()).await.unwrap();
        }
        for between in ["true", "rm -f state/snapshot"] {
            pair.callee.kill().await;
            sh(&pair.callee, between);
            pair.callee.start().await;
            assert_serves(&pair, &revoked, &before).await;
        }
        let boots = bodies(&pair.callee.client(""), "boot").await;
        assert!(boots[1..].iter().all(|boot| boot["inherited"]["authenticated"] == has_state_key));
        assert!(!pair.callee.log().contains("cannot be used"));
        for line in ["ledger verify", VERIFY] {
            assert_eq!(pair.callee.ctl_ok(line).await["archived"], 24);
            assert_eq!(pair.callee.ctl_ok(&format!("{line} --archive archive")).await["archived"], 0);
        }
        assert_eq!(pair.callee.ctl_ok("ledger verify --state-dir archive").await["archived"], 0);
    }
}

#[tokio::test]
async fn only_a_reader_of_the_whole_ledger_who_asks_gets_hashes() {
    let (pair, _) = history().await;
    pair.callee.ctl_ok(ARCHIVE).await;
    let reader = pair.callee.client("");
    assert_eq!(ending(&mut reader.export(default()).await.unwrap()).await, "LEDGER_ARCHIVED");
    for (client, allow_archived) in [(&reader, false), (&pair.researcher, true)] {
        let request = ProveInclusionRequest { index: 3, allow_archived, ..default() };
        assert_eq!(code(client.prove_inclusion(request).await), "LEDGER_ARCHIVED");
    }
}

#[tokio::test]
async fn a_segment_that_is_put_back_is_found_again_by_an_index_that_was_built_without_it() {
    let (mut pair, _) = history().await;
    // Enough for the index to reach sled.
    for _ in 0..256 {
        pair.researcher.reset_clock(default()).await.unwrap();
    }
    let before = export(&pair.callee, 0).await.0;
    pair.callee.ctl_ok(ARCHIVE).await;
    pair.callee.stop().await;
    sh(&pair.callee, "rm -r state/index");
    pair.callee.start().await;
    assert_eq!(admissions(&pair).await, 2);
    pair.callee.stop().await;

    sh(&pair.callee, "cp archive/log/*.seg state/log/");
    rot(&pair.callee.path(FIRST));
    assert_mentions(&failed_start(&mut pair.callee).await, "checksum");
    assert!(pair.callee.path(STUB).exists());
    sh(&pair.callee, "cp archive/log/*.seg state/log/");
    pair.callee.start().await;
    assert_eq!(admissions(&pair).await, 20);
    assert!(export(&pair.callee, 0).await.0.starts_with(&before));
    assert_eq!(pair.callee.ctl_ok(ARCHIVE).await["segments"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_stub_that_the_host_made_to_hide_a_revocation_stops_the_start() {
    let (mut pair, revoked) = history().await;
    pair.callee.stop().await;
    sh(&pair.callee, "cp -a state unarchived");
    pair.callee.start().await;
    pair.callee.ctl_ok(ARCHIVE).await;
    pair.callee.stop().await;
    let honest = fs::read(pair.callee.path(STUB)).unwrap();
    let mut hiding = Stub::decode(&honest).unwrap();
    assert_eq!(parse(&hiding.commit.leaves[1].entry.take().unwrap())["kind"], "revocation");

    for (folder, stub) in [("state", hiding.encode()), ("unarchived", hiding.encode()), ("unarchived", honest)] {
        for between in ["true", "rm case/snapshot"] {
            sh(
                &pair.callee,
                &format!("rm -rf case; cp -a {folder} case; rm -f case/log/00000000000000000000.seg; {between}"),
            );
            fs::write(pair.callee.path(&STUB.replace("state", "case")), &stub).unwrap();
            pair.callee.config["state_dir"] = json!("case");
            assert_mentions(&failed_start(&mut pair.callee).await, "no archive entry vouches");
            assert_mentions(&fails(&pair.callee, "ledger verify --state-dir case", "LEDGER_DAMAGED").await, "vouches");
        }
    }
    pair.callee.config["state_dir"] = json!("state");
    pair.callee.start().await;
    assert_revoked(&pair, &revoked).await;
}

#[tokio::test]
async fn archiving_that_died_after_any_step_loses_nothing_and_can_be_run_again() {
    let (mut pair, _) = history().await;
    let before = export(&pair.callee, 0).await.0;
    pair.callee.stop().await;
    sh(&pair.callee, "cp -a state before");
    pair.callee.start().await;
    pair.callee.ctl_ok(ARCHIVE).await;
    pair.callee.stop().await;
    sh(&pair.callee, "mv state after");
    for left in [
        "cp -a before state",
        "cp -a before state; cp after/log/*.stub state/log/",
        "cp -a after state; cp archive/log/*.seg state/log/",
    ] {
        sh(&pair.callee, &format!("rm -rf state; {left}"));
        pair.callee.start().await;
        assert!(export(&pair.callee, 0).await.0.starts_with(&before));
        assert_eq!(pair.callee.ctl_ok(ARCHIVE).await["segments"].as_array().unwrap().len(), 2);
        pair.callee.stop().await;
    }
}

#[tokio::test]
async fn no_segment_is_deleted_without_a_true_copy_or_under_a_reader() {
    let (pair, _) = history().await;
    let (node, path) = (&pair.callee, pair.callee.path(FIRST));
    let whole = fs::read(&path).unwrap();
    let reduce = async |first_index, copy: &[u8]| {
        code(
            pair.researcher
                .archive_segment(ArchiveSegmentRequest { first_index, digest: Digest::of(copy).to_string() })
                .await,
        )
    };
    assert_eq!(reduce(0, b"another file").await, "INVALID_ARGUMENT");
    assert_eq!(reduce(1, &whole).await, "INVALID_ARGUMENT");
    let open = fs::read(last_segment(node, "state")).unwrap();
    assert_eq!(reduce(Header::decode(&open).unwrap().first, &open).await, "INVALID_ARGUMENT");
    let reader = fs::File::open(node.path("state/log")).unwrap();
    reader.lock_shared().unwrap();
    assert_eq!(reduce(0, &whole).await, "LEDGER_UNAVAILABLE");
    reader.unlock().unwrap();

    assert_eq!(node.ctl_ok(&format!("{ARCHIVE} --before 1h")).await["segments"], json!([]));
    sh(node, "mkdir linked; ln -s ../state/log linked/log; cp -a state stopped");
    fails(node, "ledger archive --state-dir state --to linked", "USAGE").await;
    fails(node, "ledger archive --state-dir stopped --to archive", "USAGE").await;
    sh(node, &format!("cp {FIRST} archive/log/; echo >> archive/log/00000000000000000000.seg"));
    fails(node, ARCHIVE, "FILE_EXISTS").await;
    let foreign = format!("{ARCHIVE} --seal").replace("--to ", &format!("--to {}", node.path("").display()));
    assert_mentions(&fails(&pair.caller, &foreign, "FILE_EXISTS").await, "holds the log");

    forge(&path);
    assert_eq!(reduce(0, &fs::read(&path).unwrap()).await, "LEDGER_DAMAGED");
    assert!(path.exists() && !node.path(STUB).exists());

    // Nor may a forged segment that is put back replace a good stub.
    let forged = fs::read(&path).unwrap();
    fs::write(&path, &whole).unwrap();
    node.ctl_ok("ledger archive --state-dir state --to another").await;
    fs::write(&path, &forged).unwrap();
    assert_eq!(reduce(0, &forged).await, "LEDGER_DAMAGED");
}

#[tokio::test]
async fn an_archive_that_was_changed_is_found_out() {
    let (pair, _) = history().await;
    pair.callee.ctl_ok(&format!("{ARCHIVE} --before {}", now() + 60)).await;
    let path = pair.callee.path("archive/log/00000000000000000000.seg");
    let whole = fs::read(&path).unwrap();
    let strip_macs = |path: &Path| {
        rewrite(path, |frame, write| match frame.body {
            Body::Seal { note, .. } => write(Frame { body: Body::Seal { note, tag: None }, ..frame }),
            _ => write(frame),
        })
    };
    for (change, cause) in [(forge as fn(&Path), "not the entry that was archived"), (strip_macs, "not the file")] {
        fs::write(&path, &whole).unwrap();
        change(&path);
        for line in ["ledger verify", VERIFY] {
            assert_mentions(&fails(&pair.callee, &format!("{line} --archive archive"), "LEDGER_DAMAGED").await, cause);
        }
    }
}
