//! What a real daemon signs and proves, as Go's `sumdb` packages judge it. `tests/sumdb` builds the judge.

#[allow(dead_code, unused_imports, reason = "shared with the daemon's other tests")]
#[path = "daemon/holder.rs"]
mod holder;
#[allow(dead_code, unused_imports, reason = "shared with the daemon's other tests")]
#[path = "daemon/support.rs"]
mod support;

use std::{env, fs, process::Command};

use support::*;

/// A checkpoint with the boot entry of the run that signed it.
async fn signed(node: &Node, checkpoint: Option<Checkpoint>) -> Value {
    let boots = node.client("").entries(EntryFilter { kinds: strings(&["boot"]), ..default() }).await;
    json!({"boot": String::from_utf8_lossy(&boots.last().unwrap().json), "note": checkpoint.unwrap().note})
}

/// Every entry's inclusion, and consistency with every earlier checkpoint.
async fn proofs(node: &Node, earlier: &[(u64, Value)]) -> Vec<Value> {
    let hexes = |proof: &[Vec<u8>]| proof.iter().map(hex::encode).collect::<Vec<_>>();
    let (reader, mut claims) = (node.client(""), Vec::new());
    let latest = signed(node, node.status().await.checkpoint).await;
    for index in 0..checkpoint(node).await.size {
        let request = ProveInclusionRequest { index, allow_archived: true, ..default() };
        let ProveInclusionResponse { entry, proof, checkpoint, receipt } =
            reader.prove_inclusion(request).await.unwrap();
        let Entry { json, hash, .. } = entry.unwrap();
        assert_eq!(checkpoint.unwrap().note, latest["note"]);
        let entry = String::from_utf8(json).unwrap();
        claims.push(json!({"inclusion":
            {"checkpoint": latest, "index": index, "entry": entry, "hash": hash, "proof": hexes(&proof)}}));
        claims.extend((!receipt.is_empty()).then(|| json!({"receipt": parse(&receipt)})));
    }
    for (old_size, old) in earlier {
        let proved = reader.prove_consistency(ProveConsistencyRequest { old_size: *old_size, ..default() }).await;
        claims.push(json!({"consistency": {"old": old, "new": latest, "proof": hexes(&proved.unwrap().proof)}}));
    }
    claims
}

async fn judge(claims: &[Value]) -> Vec<String> {
    let (dir, program) = (temp_dir(), env::var_os("SUMDB_CHECK").expect("tests/sumdb sets SUMDB_CHECK"));
    let file = dir.path().join("claims");
    fs::write(&file, claims.iter().map(|claim| format!("{claim}\n")).collect::<String>()).unwrap();
    let exit = Process::run(Command::new(program).arg(file)).await;
    assert_eq!((exit.code, exit.stdout.lines().count()), (Some(0), claims.len()), "{exit:?}");
    exit.stdout.lines().map(str::to_owned).collect()
}

/// The claim with one character changed, `back` from the end of a text.
fn altered(claim: &Value, pointer: &str, back: usize) -> Option<Value> {
    let mut claim = claim.clone();
    let Value::String(text) = claim.pointer_mut(pointer)? else { return None };
    let at = text.len().checked_sub(back)?;
    let other = if text.as_bytes()[at] == b'1' { "2" } else { "1" };
    text.replace_range(at..=at, other);
    Some(claim)
}

#[tokio::test]
async fn go_accepts_what_a_daemon_proves_across_a_restart_and_an_archive_and_refuses_it_altered() {
    let mut pair = Pair::start().await;
    let (mut checkpoints, mut claims) = (Vec::new(), Vec::new());
    for step in 0..36 {
        match step {
            12 => pair.callee.restart().await,
            24 => drop(pair.callee.ctl_ok("ledger archive --state-dir state --to archive --seal").await),
            _ => drop(call(&pair.planner, &pair.researcher, search(), None).await),
        }
        let latest = checkpoint(&pair.callee).await;
        checkpoints.push((latest.size, signed(&pair.callee, Some(latest)).await));
        if step % 12 == 11 {
            claims.extend(proofs(&pair.callee, &checkpoints).await);
        }
    }
    claims.extend(checkpoints.iter().map(|(_, checkpoint)| json!({"checkpoint": checkpoint})));
    let held = bodies(&pair.planner, "outcome").await;
    assert!(held.iter().all(|outcome| outcome["receipt"].is_object()));
    claims.extend(held.iter().map(|outcome| json!({"receipt": outcome["receipt"]})));
    assert!(claims.iter().any(|claim| claim["inclusion"]["entry"] == ""), "no proof is of an archived entry");
    for (claim, verdict) in claims.iter().zip(judge(&claims).await) {
        assert_eq!(verdict, "ok", "{claim}");
    }

    // The signature line is 145 bytes, and the root's line comes before it and a blank one.
    let (signature, root) = (20, 160);
    let mut lies = vec![json!({"checkpoint": {"boot": checkpoints[0].1["boot"], "note": checkpoints[35].1["note"]}})];
    for (pointer, back) in [
        ("/checkpoint/note", signature),
        ("/checkpoint/note", root),
        ("/inclusion/entry", 10),
        ("/inclusion/proof/0", 1),
        ("/consistency/proof/0", 1),
        ("/receipt/entry", 10),
        ("/receipt/proof/0", 1),
        ("/receipt/checkpoint", root),
        ("/receipt/endorsement/boot_entry", 1),
    ] {
        let before = lies.len();
        lies.extend(claims.iter().filter_map(|claim| altered(claim, pointer, back)));
        assert!(lies.len() > before, "no claim has {pointer}");
    }
    for (lie, verdict) in lies.iter().zip(judge(&lies).await) {
        assert!(verdict.starts_with("refused: "), "{lie}");
    }
}

#[tokio::test]
async fn go_recomputes_the_root_of_whole_and_partial_bundles() {
    let mut pair = Pair::start().await;
    let mut ids = Vec::new();
    for step in 0..20 {
        match step {
            5 => drop(pair.callee.ctl_ok("ledger archive --state-dir state --to archive --seal").await),
            10 => pair.callee.restart().await,
            _ => ids.push(call(&pair.planner, &pair.researcher, search(), None).await.prepared.call_id),
        }
    }
    let task = format!("--task {}", ids[7]);
    let (mut bundles, mut lies) = (Vec::new(), Vec::new());
    for (flags, is_whole) in
        [("--archive archive", true), ("--archive archive --state-dir state", true), (&task, false)]
    {
        let name = format!("{}.bundle", bundles.len());
        pair.callee.ctl_ok(&format!("export --out {name} {flags}")).await;
        let text = fs::read_to_string(pair.callee.path(&name)).unwrap();
        assert_eq!(text.lines().all(|line| !line[8..].starts_with(" gap ")), is_whole, "{flags}");
        let bundle = json!({"bundle": text});
        // Each entry and gap in turn is changed, and then dropped.
        let mut end = 0;
        for line in text.split_inclusive('\n') {
            end += line.len();
            if line[8..].starts_with(" entry ") || line[8..].starts_with(" gap ") {
                lies.extend(altered(&bundle, "/bundle", text.len() - end + 10));
                lies.push(json!({"bundle": text.replace(line, "")}));
            }
        }
        bundles.push(bundle);
    }
    assert_eq!(judge(&bundles).await, ["ok"; 3]);
    assert!(lies.len() > 100 && judge(&lies).await.iter().all(|verdict| verdict.starts_with("refused: ")));
}
