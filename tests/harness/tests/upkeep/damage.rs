//! The ways out that `docs/upkeep.md` gives.

use crate::*;

#[tokio::test]
async fn a_lost_or_damaged_file_comes_back_from_a_backup_or_the_archive() {
    let (mut pair, revoked) = history().await;
    let identity = pair.researcher.key().await;
    pair.callee.ctl_ok(BACKUP).await;
    let latest = checkpoint(&pair.callee).await;
    let (segment, keys) =
        (format!("cp backup/current/log/00000000000000000000.seg {FIRST}"), "cp backup/current/keys.json state/");
    let from_archive = "cp archive/log/00000000000000000000.seg state/log/";
    let (cut, removed) = (format!("truncate -s -100 {FIRST}"), format!("rm {FIRST}"));
    for (archive, harm, remedy) in [
        (false, cut.as_str(), segment.as_str()),
        (false, &removed, &segment),
        (false, "rm state/keys.json", keys),
        (true, "truncate -s -100 state/log/00000000000000000000.stub", from_archive),
        (true, "rm state/log/00000000000000000000.stub", from_archive),
    ] {
        if archive {
            pair.callee.ctl_ok(ARCHIVE).await;
        }
        pair.callee.stop().await;
        sh(&pair.callee, harm);
        failed_start(&mut pair.callee).await;
        sh(&pair.callee, remedy);
        pair.callee.start().await;
        assert_eq!(pair.researcher.key().await, identity);
        assert_revoked(&pair, &revoked).await;
        assert_extends(&pair.callee, &latest).await;
    }
}

#[tokio::test]
async fn damage_after_the_last_backup_or_with_none_loses_no_revocation_and_no_readable_entry() {
    for has_backup in [true, false] {
        let (mut pair, early) = history().await;
        if has_backup {
            pair.callee.ctl_ok(BACKUP).await;
        }
        pair.researcher.seal_segment(default()).await.unwrap();
        calls(&pair, 2).await;
        let late = revoke_one(&pair).await;
        let entries = export(&pair.callee, 0).await.0;
        pair.callee.stop().await;
        rot(&last_segment(&pair.callee, "state"));
        assert_mentions(&failed_start(&mut pair.callee).await, "docs/upkeep.md");

        sh(&pair.callee, "mv state damaged");
        let evidence = contents(&pair.callee, "damaged");
        let salvaged = pair.callee.ctl_ok("ledger salvage --state-dir damaged --to salvaged").await;
        assert_eq!(salvaged, json!({"entries": entries.len() - 1, "revocations": 2}));
        let lines = fs::read_to_string(pair.callee.path("salvaged/entries.jsonl")).unwrap();
        let texts: Vec<_> = lines.lines().map(|line| parse(line.as_bytes())["entry"].take()).collect();
        let lost: Vec<_> =
            entries.iter().filter(|entry| !texts.contains(&json!(str::from_utf8(&entry.json).unwrap()))).collect();
        assert_eq!(lost.len(), 1);

        // What came before the damage still verifies, in a copy that is cut at the byte which the message names.
        let message = fails(&pair.callee, "ledger verify --state-dir damaged", "LEDGER_DAMAGED").await;
        let (file, rest) = message.split_once("damaged: damaged/").unwrap().1.split_once(": at byte ").unwrap();
        sh(&pair.callee, &format!("cp -a damaged sound; truncate -s {} sound/{file}", rest.split_once(',').unwrap().0));
        assert_eq!(pair.callee.ctl_ok("ledger verify --state-dir sound").await["size"], lost[0].index - 1);

        if has_backup {
            pair.callee.ctl_ok("ledger restore --from backup --state-dir state").await;
        }
        pair.callee.start().await;
        support::verify(&pair.researcher, &late).await.expect("the revocation is forgotten");
        pair.callee.ctl_ok("import-revocations salvaged/revocations-1.json").await;
        assert_revoked(&pair, &early).await;
        assert_revoked(&pair, &late).await;
        assert!(contents(&pair.callee, "damaged") == evidence);
    }
}
