use std::os::unix::fs::MetadataExt;

use crate::*;

const RESTORE: &str = "ledger restore --from backup --state-dir state";

#[tokio::test]
async fn a_backup_taken_while_serving_grows_by_what_is_new_and_restores_the_node() {
    let (mut pair, revoked) = history().await;
    let identity = pair.researcher.key().await;
    let first = pair.callee.ctl_ok(BACKUP).await;
    calls(&pair, 1).await;
    let (second, latest) = (pair.callee.ctl_ok(BACKUP).await, checkpoint(&pair.callee).await);
    assert_eq!(second["copied_bytes"], fs::metadata(last_segment(&pair.callee, "state")).unwrap().len());
    assert!(second["copied_bytes"].as_u64() < first["copied_bytes"].as_u64());
    assert_eq!(fs::read_dir(pair.callee.path("backup")).unwrap().count(), 2, "a link and one run");
    assert_eq!(pair.callee.ctl_ok("ledger verify --state-dir backup").await["root"], latest.root);

    fails(&pair.callee, RESTORE, "FOLDER_IN_USE").await;
    pair.callee.stop().await;
    assert_mentions(&fails(&pair.callee, RESTORE, "FILE_EXISTS").await, "not empty");
    sh(&pair.callee, "rm -r state");
    let restored = Process::run(&mut pair.callee.ctl(RESTORE)).await;
    assert_mentions(&restored.stderr, "rollback");
    for path in ["state", "state/log", "state/keys.json", FIRST, "backup", "backup/current/keys.json"] {
        assert_eq!(fs::metadata(pair.callee.path(path)).unwrap().mode() & 0o077, 0, "{path}");
    }
    pair.callee.start().await;
    assert_eq!(pair.researcher.key().await, identity);
    assert_revoked(&pair, &revoked).await;
    assert_extends(&pair.callee, &latest).await;
    pair.callee.ctl_ok(BACKUP).await;
}

#[tokio::test]
async fn backups_taken_amid_calls_rekeys_rotations_and_archiving_all_start() {
    const BACKUPS: usize = 6;
    let (mut pair, revoked) = history().await;
    let changes = async {
        loop {
            calls(&pair, 1).await;
            pair.researcher.rekey(default()).await.unwrap();
            pair.researcher.rotate_identity(default()).await.unwrap();
        }
    };
    let backups = async {
        for number in 0..BACKUPS {
            let archive = format!("{ARCHIVE} --seal");
            let (_, archived) =
                tokio::join!(pair.callee.ctl_ok(BACKUP), async { Process::run(&mut pair.callee.ctl(&archive)).await });
            assert!(archived.code == Some(0) || archived.stdout.contains("being backed up"), "{archived:?}");
            pair.callee.ctl_ok(&format!("ledger restore --from backup --state-dir copy-{number}")).await;
        }
    };
    tokio::select! {
        () = backups => {}
        () = changes => {}
    }
    for number in 0..BACKUPS {
        pair.callee.config["state_dir"] = json!(format!("copy-{number}"));
        pair.callee.restart().await;
        assert_revoked(&pair, &revoked).await;
    }
}

#[tokio::test]
async fn a_rekey_between_reading_the_keys_and_the_log_is_noticed() {
    let (mut pair, revoked) = history().await;
    let log = fs::File::open(pair.callee.path("state/log")).unwrap();
    log.lock().unwrap();
    let mut backup = Process::spawn(&mut pair.callee.ctl(BACKUP));
    let waits = |line: &str| line.contains("->") && line.contains(&format!(" {} ", backup.id()));
    wait_for("the backup to wait", async || {
        fs::read_to_string("/proc/locks").unwrap().lines().any(waits).then_some(())
    })
    .await;
    write_state_key(&pair.callee.path("state.key"));
    pair.researcher.rekey(default()).await.unwrap();
    log.unlock().unwrap();
    assert_eq!(backup.exit().await.code, Some(0));

    pair.callee.stop().await;
    sh(&pair.callee, "rm -r state");
    pair.callee.ctl_ok(RESTORE).await;
    pair.callee.start().await;
    assert_revoked(&pair, &revoked).await;
}

#[tokio::test]
async fn a_rolled_back_forked_or_foreign_log_never_replaces_a_backup() {
    let (mut pair, _) = history().await;
    pair.callee.ctl_ok("ledger backup --state-dir state --to old").await;
    calls(&pair, 3).await;
    pair.callee.ctl_ok(BACKUP).await;
    let held = contents(&pair.callee, "backup");
    pair.callee.stop().await;
    sh(&pair.callee, "rm -r state");
    pair.callee.ctl_ok("ledger restore --from old --state-dir state").await;
    assert_mentions(&fails(&pair.callee, BACKUP, "BACKUP_DIVERGED").await, "and the ledger has");
    pair.callee.start().await;
    calls(&pair, 5).await;
    assert_mentions(&fails(&pair.callee, BACKUP, "BACKUP_DIVERGED").await, "entries differ");
    let foreign = format!("ledger backup --state-dir {} --to backup", pair.caller.path("state").display());
    assert_mentions(&fails(&pair.callee, &foreign, "BACKUP_DIVERGED").await, "of the log");
    assert!(contents(&pair.callee, "backup") == held);
}

#[tokio::test]
async fn a_backup_outlasts_a_run_that_dies_a_lost_link_and_a_damaged_ledger() {
    let (pair, _) = history().await;
    let node = &pair.callee;
    node.ctl_ok(BACKUP).await;
    sh(node, &format!("mkdir -p backup/run-{0}/log; echo half > backup/run-{0}/log/0.seg.new", "0".repeat(32)));
    node.ctl_ok("ledger verify --state-dir backup").await;
    sh(node, "rm backup/current");
    let last = last_segment(node, "state");
    assert_eq!(node.ctl_ok(BACKUP).await["copied_bytes"], fs::metadata(&last).unwrap().len());
    assert_eq!(fs::read_dir(node.path("backup")).unwrap().count(), 2);

    let held = contents(node, "backup");
    rot(&last);
    assert_mentions(&fails(node, BACKUP, "LEDGER_DAMAGED").await, "state/log");
    assert!(contents(node, "backup") == held);
}

#[tokio::test]
async fn a_damaged_or_cut_backup_is_not_restored() {
    let (pair, _) = history().await;
    let node = &pair.callee;
    node.ctl_ok(BACKUP).await;
    for (harm, cause) in [
        ("rm $(ls log/*.seg | tail -1)", "backup.json records"),
        ("rm keys.json", "keys.json"),
        ("truncate -s -1 log/00000000000000000000.seg", "ends early"),
        ("truncate -s -1 backup.json", "backup.json"),
    ] {
        sh(node, &format!("rm -rf harmed; cp -a backup harmed; cd harmed/current; {harm}"));
        assert_mentions(&fails(node, "ledger restore --from harmed --state-dir new", "LEDGER_DAMAGED").await, cause);
        assert!(!node.path("new").exists());
    }
    rot(&node.path("backup/current/log/00000000000000000000.seg"));
    assert_mentions(&fails(node, BACKUP, "LEDGER_DAMAGED").await, "backup/run-");
}

#[tokio::test]
async fn a_copy_goes_only_to_a_folder_of_its_own() {
    let (pair, _) = history().await;
    let node = &pair.callee;
    sh(node, "mkdir papers; touch papers/run-notes; ln -s state alias");
    for verb in ["backup", "archive", "salvage"] {
        let to = |to| format!("ledger {verb} --state-dir state --to {to}");
        assert_mentions(&fails(node, &to("papers"), "FILE_EXISTS").await, "run-notes");
        assert_mentions(&fails(node, &to("unmounted/disk"), "FILE_ERROR").await, "unmounted");
        for within in ["state", "alias/log/copy"] {
            fails(node, &to(within), "USAGE").await;
        }
    }
    assert_eq!(node.ctl_ok(VERIFY).await["archived"], 0);
}

#[tokio::test]
async fn a_backup_keeps_the_segments_that_the_node_has_archived() {
    let (pair, _) = history().await;
    for line in [BACKUP, ARCHIVE] {
        pair.callee.ctl_ok(line).await;
    }
    assert_eq!(pair.callee.ctl_ok(BACKUP).await["archived"], 18);
    assert_eq!(pair.callee.ctl_ok("ledger verify --state-dir backup --archive backup/archived").await["archived"], 0);
}

#[tokio::test]
async fn a_backup_keeps_what_it_held_of_a_segment_that_was_still_open() {
    for (grows, kept) in [(false, "backup/archived"), (true, "backup/archived-in-part")] {
        let pair = Pair::start().await;
        let search = async || call(&pair.planner, &pair.researcher, task("search", b"x"), None).await;
        search().await;
        pair.callee.ctl_ok(BACKUP).await;
        if grows {
            search().await;
        }
        for line in [&format!("{ARCHIVE} --seal"), BACKUP] {
            pair.callee.ctl_ok(line).await;
        }
        let exported = pair.callee.ctl_ok(&format!("export --state-dir backup --archive {kept} --out bundle")).await;
        assert_eq!(exported["shown"].as_u64().unwrap() + u64::from(grows), exported["size"]);
    }
}
