//! What kills, and changes to the state folder, can and cannot do.

use std::{fs, io::Write, path::PathBuf};

use ca2ad_ledger::receipt::Receipt;
use ca2ad_profile::revocation::Statement;
use tokio::{sync::mpsc, task::JoinSet};

use crate::support::*;

/// What the daemon has said is on disk.
enum Acknowledged {
    Call { index: u64, call_id: String },
    Admission { index: u64, json: Vec<u8>, checkpoint: Checkpoint },
    Revocation(Chain),
}

/// One agent calls itself and revokes things until the daemon is gone.
async fn work(agent: Client, root: std::sync::Arc<Root>, acknowledged: mpsc::UnboundedSender<Acknowledged>) -> Rpc<()> {
    loop {
        let prepared = agent.prepare(&agent, search()).await?;
        acknowledged.send(Acknowledged::Call { index: prepared.entry_index, call_id: prepared.call_id }).unwrap();
        let Decision::Admitted(admitted) = agent.decide(Binding::Reference, &prepared.message).await? else {
            panic!("an honest call was not admitted");
        };
        let receipt = Receipt::verify(&parse(&admitted.verdict.unwrap().body)[EXTENSION]["receipt"]).unwrap();
        let signed = receipt.checkpoint();
        let checkpoint = Checkpoint { size: signed.size(), root: signed.root().to_string(), ..default() };
        let json = receipt.entry().to_bytes().unwrap();
        acknowledged.send(Acknowledged::Admission { index: admitted.entry_index, json, checkpoint }).unwrap();
        let chain = root.issue(root.public(), &["search"]);
        import(&agent, &Statement::sign(&root.key, chain.leaf().digest(), now())).await?;
        acknowledged.send(Acknowledged::Revocation(chain)).unwrap();
    }
}

async fn assert_kept(node: &Node, acknowledged: &[Acknowledged]) {
    let agent = node.client("one");
    for acknowledged in acknowledged {
        match acknowledged {
            Acknowledged::Call { index, call_id } => {
                let found = agent.entries(EntryFilter { call_id: call_id.clone(), ..default() }).await;
                assert_eq!((found[0].index, found[0].kind.as_str()), (*index, "call"));
            }
            Acknowledged::Admission { index, json, checkpoint } => {
                assert_eq!(&get_entry(&agent, *index).await.unwrap().json, json);
                assert_extends(node, checkpoint).await;
            }
            Acknowledged::Revocation(chain) => assert_eq!(code(verify(&agent, chain).await), "CREDENTIAL_REVOKED"),
        }
    }
}

#[tokio::test]
async fn fifty_kills_under_load_lose_no_acknowledged_entry() {
    let root = std::sync::Arc::new(Root::generate());
    let mut node = Node::serving(json!({"one": {"trusted_roots": [root.public()], "allow": ["search"]}})).await;
    let agent = node.client("one");
    node.pin("one", &agent).await;
    agent.install(&root.issue(agent.key().await, &["search"])).await.unwrap();

    let mut all = Vec::new();
    for kill in 0..50 {
        let ((sender, mut receiver), mut workers) = (mpsc::unbounded_channel(), JoinSet::new());
        for _ in 0..4 {
            workers.spawn(work(Client::new(&node.socket()).named("one"), root.clone(), sender.clone()));
        }
        drop(sender);
        let earlier = all.len();
        // Each kill comes at another point of the workers' cycle.
        for _ in 0..=kill * 7 % 23 {
            all.push(receiver.recv().await.expect("the workers stopped before the kill"));
        }
        node.kill().await;
        for ended in workers.join_all().await {
            assert_eq!(ended.unwrap_err().code, "", "only the kill may stop a worker");
        }
        receiver.recv_many(&mut all, usize::MAX).await;
        node.start().await;
        assert_kept(&node, &all[earlier..]).await;
    }
    assert_kept(&node, &all).await;
    let boots = bodies(&node.client(""), "boot").await;
    assert_eq!(boots.iter().filter(|boot| boot["inherited"]["authenticated"] == true).count(), 50);
}

#[tokio::test]
async fn deleting_or_damaging_sleds_folder_loses_nothing() {
    let mut pair = Pair::start().await;
    let (_, admission) = admitted_search(&pair).await;
    let revoked = pair.root.issue(pair.root.public(), &["search"]);
    import(&pair.researcher, &Statement::sign(&pair.root.key, revoked.leaf().digest(), now())).await.unwrap();
    // Enough that the first entries are looked up in sled and no longer in memory.
    crate::ledger::add_entries(&pair.researcher, 600).await;
    let (entries, history) = export(&pair.callee, 0).await;

    let index = pair.callee.path("state/index");
    let rewrite = |change: fn(&mut Vec<u8>)| {
        for file in files_under(&index) {
            let mut content = fs::read(&file).unwrap();
            change(&mut content);
            fs::write(file, content).unwrap();
        }
    };
    let damages: [&dyn Fn(); 4] = [
        &|| fs::remove_dir_all(&index).unwrap(),
        &|| rewrite(|content| content.fill(0x55)),
        &|| rewrite(|content| content.truncate(content.len() / 2)),
        &|| rewrite(|content| content.iter_mut().skip(512).step_by(97).for_each(|byte| *byte ^= 1)),
    ];
    for damage in damages {
        pair.callee.stop().await;
        assert!(!files_under(&index).is_empty());
        damage();
        pair.callee.start().await;
        let found = pair.researcher.entries(EntryFilter { call_id: admission.call_id.clone(), ..default() }).await;
        assert_eq!(found, [entries[admission.entry_index as usize].clone()]);
        assert_eq!(code(verify(&pair.researcher, &revoked).await), "CREDENTIAL_REVOKED");
        assert!(export(&pair.callee, 0).await.0.starts_with(&entries));
        assert_extends(&pair.callee, &history).await;
        admitted_search(&pair).await;
    }
}

/// The callee's only segment file, its bytes, and the same with one digit of an admission changed.
async fn log_with_an_edit(pair: &Pair) -> (PathBuf, Vec<u8>, Vec<u8>, u64) {
    let admission = admitted_search(pair).await.1;
    admitted_search(pair).await;
    let [segment] = files_under(&pair.callee.path("state/log")).try_into().unwrap();
    let good = fs::read(&segment).unwrap();
    let mut changed = good.clone();
    let digit = &mut changed[find(&good, admission.call_id.as_bytes()).unwrap() + 10];
    *digit = if *digit == b'0' { b'1' } else { b'0' };
    (segment, good, changed, admission.entry_index)
}

#[tokio::test]
async fn an_edited_log_stops_the_start_and_says_where() {
    for clean_stop in [true, false] {
        let mut pair = Pair::start().await;
        let (segment, good, changed, index) = log_with_an_edit(&pair).await;
        match clean_stop {
            true => pair.callee.stop().await,
            false => pair.callee.kill().await,
        }
        fs::write(&segment, &changed).unwrap();
        let said = failed_start(&mut pair.callee).await;
        for wanted in [segment.to_str().unwrap(), &format!("entry {index}"), "backup"] {
            assert_mentions(&said, wanted);
        }
        assert!(fs::read(&segment).unwrap() == changed, "the evidence was changed");
        fs::write(&segment, good).unwrap();
        pair.callee.start().await;
    }
}

#[tokio::test]
async fn an_entry_edited_under_a_running_daemon_is_never_served() {
    let pair = Pair::start().await;
    let (segment, _, changed, index) = log_with_an_edit(&pair).await;
    fs::File::options().write(true).open(segment).unwrap().write_all(&changed).unwrap();
    assert_eq!(code(get_entry(&pair.researcher, index).await), "LEDGER_DAMAGED");
    assert_eq!(code(pair.researcher.list_entries(default()).await), "LEDGER_DAMAGED");
    assert_eq!(ending(&mut pair.researcher.export(default()).await.unwrap()).await, "LEDGER_DAMAGED");
    assert_mentions(&pair.callee.status().await.warnings.concat(), "damaged");
}

#[tokio::test]
async fn a_log_cut_back_to_before_the_last_start_stops_the_next() {
    let mut pair = Pair::start().await;
    let (segment, older, ..) = log_with_an_edit(&pair).await;
    pair.callee.kill().await;
    pair.callee.start().await;
    pair.callee.kill().await;
    fs::write(segment, older).unwrap();
    assert_mentions(&failed_start(&mut pair.callee).await, "cut");
}

#[tokio::test]
async fn a_torn_tail_is_set_aside_and_recorded() {
    let mut pair = Pair::start().await;
    let (segment, before, ..) = log_with_an_edit(&pair).await;
    let history = checkpoint(&pair.callee).await;
    admitted_search(&pair).await;
    pair.callee.kill().await;
    // As if the power had gone early in the last write.
    fs::File::options().write(true).open(&segment).unwrap().set_len(before.len() as u64 + 100).unwrap();
    pair.callee.start().await;
    assert_extends(&pair.callee, &history).await;
    assert_eq!(body_at(&pair.callee.client(""), history.size, "boot").await["set_aside_bytes"], 100);
    admitted_search(&pair).await;
}
