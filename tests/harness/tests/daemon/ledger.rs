//! Reading the ledger, proving what it holds, and appending to it.

use ca2ad_ledger::{checkpoint::Checkpoint as SignedCheckpoint, receipt::Receipt};
use ca2ad_profile::{extension::identity::LogId, revocation::Statement, trace::TraceRecord};
use tokio::task::JoinSet;

use crate::support::*;

fn log_id(status: &StatusResponse) -> LogId {
    status.log_id.strip_prefix("urn:ca2ad:log:").unwrap().parse().unwrap()
}

fn indexes(entries: &[Entry]) -> Vec<u64> {
    entries.iter().map(|entry| entry.index).collect()
}

/// Small ones, all at once.
pub async fn add_entries(agent: &Client, count: u32) {
    let (revoker, mut imports) = (SigningKey::generate(), JoinSet::new());
    for number in 0..count {
        let (agent, statement) = (agent.clone(), Statement::sign(&revoker, Digest::of(&number.to_be_bytes()), now()));
        imports.spawn(async move { import(&agent, &statement).await.unwrap() });
    }
    imports.join_all().await;
}

/// RFC 6962, section 2.1, written out so that the daemon's library does not check itself.
fn merkle_root(entries: &[Entry]) -> Digest {
    if let [leaf] = entries {
        return Digest::of(&[&[0], &leaf.json[..]].concat());
    }
    let (left, right) = entries.split_at(entries.len().next_power_of_two() / 2);
    Digest::of(&[&[1][..], &merkle_root(left).0, &merkle_root(right).0].concat())
}

#[tokio::test]
async fn every_run_starts_with_a_boot_entry_that_names_its_keys_and_what_it_inherited() {
    let mut node = Node::serving(json!({"one": {}})).await;
    let first = node.status().await;
    node.restart().await;
    let (status, boots) = (node.status().await, bodies(&node.client(""), "boot").await);
    let agent = &status.agents[0];
    let keys = json!({
        "identity": agent.identity_key,
        "custody": "operator_visible",
        "channel": agent.channel_key,
        "policy_digest": agent.policy_digest,
        "signature": boots[1]["agents"]["one"]["signature"],
    });
    let (identity, channel) = (&agent.identity_key, &agent.channel_key);
    let statement =
        json!({"channel": channel, "identity": identity, "log_id": log_id(&first), "log_key": status.log_key});
    let signature = keys["signature"].as_str().unwrap().parse().unwrap();
    assert!(
        node.client("one").key().await.verifies(format!("ca2ad/agent-keys/v1\0{statement}").as_bytes(), &signature)
    );
    let expected = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "log_id": log_id(&first),
        "log_key": status.log_key,
        "assurance": "software",
        "state_key": "file",
        "config_digest": status.config_digest,
        "agents": {"one": keys},
        "inherited": {"checkpoint": first.checkpoint.unwrap().note, "authenticated": true},
    });
    assert_eq!((boots[0].get("inherited"), &boots[1]), (None, &expected));
    assert_eq!(first.agents[0].identity_key, agent.identity_key);
    assert!(first.log_key != status.log_key && first.agents[0].channel_key != agent.channel_key);
    assert_eq!((status.assurance(), status.state_key.as_str()), (Assurance::Software, "file"));
    assert!(status.started_at <= status.now && status.now.abs_diff(now()) < 60);
}

#[tokio::test]
async fn an_export_hashes_to_its_signed_checkpoint_and_every_proof_verifies() {
    let pair = Pair::start().await;
    for _ in 0..20 {
        admitted_search(&pair).await;
    }
    let (node, status) = (&pair.callee, pair.callee.status().await);
    let (entries, checkpoint) = export(node, 0).await;
    assert_eq!(indexes(&entries), Vec::from_iter(0..checkpoint.size));
    assert_eq!(merkle_root(&entries).to_string(), checkpoint.root);
    let signed = SignedCheckpoint::verify(&checkpoint.note, log_id(&status), status.log_key.parse().unwrap());
    assert_eq!(signed.map(|signed| (signed.size(), signed.root())), Ok((checkpoint.size, merkle_root(&entries))));
    assert_eq!(export(node, 5).await, (entries[5..].to_vec(), checkpoint.clone()));
    assert_eq!(export(node, checkpoint.size).await.0, []);
    let salts: std::collections::HashSet<_> =
        entries.iter().map(|entry| parse(&entry.json)["salt"].to_string()).collect();
    assert_eq!(salts.len(), entries.len());

    for (entry, size) in entries.iter().zip(1..) {
        let proven =
            node.client("").prove_inclusion(ProveInclusionRequest { index: entry.index, ..default() }).await.unwrap();
        assert_eq!((proven.entry.as_ref(), proven.checkpoint.as_ref()), (Some(entry), Some(&checkpoint)));
        let (root, leaf) = (tree_hash(&checkpoint.root), tree_hash(&entry.hash));
        tlog_tiles::check_record(&tree_proof(&proven.proof), checkpoint.size, root, entry.index, leaf).unwrap();
        if entry.agent.is_empty() {
            assert_eq!(proven.receipt, b"");
        } else {
            let receipt = Receipt::verify(&parse(&proven.receipt)).unwrap();
            assert_eq!((receipt.identity(), receipt.index()), (pair.researcher.key().await, entry.index));
        }
        assert_extends(
            node,
            &Checkpoint { size, root: merkle_root(&entries[..size as usize]).to_string(), ..default() },
        )
        .await;
    }
}

#[tokio::test]
async fn filters_find_exactly_the_entries_that_match_them_all() {
    let pair = Pair::start().await;
    let (_, first) = admitted_search(&pair).await;
    let holder = Holder { capability: "write".into(), record_id: "order-7".into(), ..Holder::under(&pair.root) };
    let refusal = refused(&pair.researcher, &holder.request(&pair.researcher, b"change").await).await.recorded.unwrap();
    let Exchange { prepared, admitted: last, .. } =
        call(&pair.planner, &pair.researcher, PrepareCallRequest { record_id: "order-7".into(), ..search() }, None)
            .await;
    let all = pair.researcher.entries(default()).await;
    let kinds: Vec<_> = all.iter().map(|entry| &entry.kind).collect();
    assert_eq!(kinds, ["document", "admission", "document", "refusal", "admission"]);

    let trace_hash = TraceRecord::verify(parse(&prepared.trace_record)).unwrap().hash().to_string();
    let (leaf, middle) = (holder.chain.leaf(), all[3].time_ms);
    let by_time = |later| (0..5).filter(|at| (all[*at].time_ms >= middle) == later).collect();
    for (filter, expected) in [
        (EntryFilter { kinds: strings(&["refusal", "admission"]), ..default() }, vec![1, 3, 4]),
        (EntryFilter { call_id: first.call_id, ..default() }, vec![1]),
        (EntryFilter { record_id: "order-7".into(), ..default() }, vec![3, 4]),
        (EntryFilter { record_id: "order".into(), ..default() }, vec![]),
        (EntryFilter { record_id: "order-7".into(), kinds: strings(&["admission"]), ..default() }, vec![4]),
        (EntryFilter { record_id: "order-7".into(), call_id: last.call_id, ..default() }, vec![4]),
        (EntryFilter { record_hash: refusal.record.unwrap().hash, ..default() }, vec![3]),
        (EntryFilter { record_hash: trace_hash, ..default() }, vec![4]),
        (EntryFilter { credential: leaf.digest().to_string(), ..default() }, vec![2, 3]),
        (EntryFilter { credential: leaf.body().credential_id.clone(), ..default() }, vec![2, 3]),
        (EntryFilter { document: pair.chain.digest().to_string(), ..default() }, vec![0]),
        (EntryFilter { since_ms: Some(middle), ..default() }, by_time(true)),
        (EntryFilter { until_ms: Some(middle), ..default() }, by_time(false)),
    ] {
        let expected: Vec<_> = expected.into_iter().map(|at: usize| all[at].index).collect();
        assert_eq!(indexes(&pair.researcher.entries(filter.clone()).await), expected, "{filter:?}");
    }
}

#[tokio::test]
async fn pages_cover_every_entry_once_in_either_order() {
    let pair = Pair::start().await;
    for _ in 0..6 {
        admitted_search(&pair).await;
    }
    for (reader, first) in [(pair.callee.client(""), 0), (pair.researcher.clone(), 1)] {
        for newest_first in [false, true] {
            let mut request = ListEntriesRequest { page_size: 3, newest_first, ..default() };
            let mut seen = Vec::new();
            loop {
                let page = reader.list_entries(request.clone()).await.unwrap();
                assert!(page.entries.len() <= 3);
                seen.extend(indexes(&page.entries));
                request.page_token = page.next_page_token;
                if request.page_token.is_empty() {
                    break;
                }
            }
            if newest_first {
                seen.reverse();
            }
            assert_eq!(seen, Vec::from_iter(first..8));
        }
    }
}

#[tokio::test]
async fn a_page_holds_100_entries_unless_asked_and_never_over_1000() {
    let node = Node::serving(json!({"one": {}})).await;
    add_entries(&node.client("one"), 1000).await;
    for (page_size, expected) in [(0, 100), (u32::MAX, 1000)] {
        let page = node.client("").list_entries(ListEntriesRequest { page_size, ..default() }).await.unwrap();
        assert_eq!((page.entries.len(), page.next_page_token.is_empty()), (expected, false));
    }
    assert_eq!(indexes(&export(&node, 0).await.0), Vec::from_iter(0..1001));
}

#[tokio::test]
async fn a_read_of_what_is_not_there_fails_with_a_code() {
    let node = Node::serving(json!({"one": {}})).await;
    let reader = node.client("");
    for index in [1, u64::MAX] {
        assert_eq!(code(get_entry(&reader, index).await), "NOT_FOUND");
        assert_eq!(code(reader.prove_inclusion(ProveInclusionRequest { index, ..default() }).await), "NOT_FOUND");
    }
    let by_hash = |hash| GetEntryRequest { selector: Some(get_entry_request::Selector::Hash(hash)), ..default() };
    assert_eq!(code(reader.get_entry(by_hash(Digest::of(b"absent").to_string())).await), "NOT_FOUND");
    for request in [by_hash("not a hash".into()), default()] {
        assert_eq!(code(reader.get_entry(request).await), "INVALID_ARGUMENT");
    }
    for old_size in [0, 2, u64::MAX] {
        let request = ProveConsistencyRequest { old_size, ..default() };
        assert_eq!(code(reader.prove_consistency(request).await), "INVALID_ARGUMENT");
    }
    for request in [
        ListEntriesRequest { page_token: "not a token".into(), ..default() },
        ListEntriesRequest { filter: Some(EntryFilter { kinds: strings(&["admision"]), ..default() }), ..default() },
        ListEntriesRequest { filter: Some(EntryFilter { record_id: "x".repeat(1025), ..default() }), ..default() },
    ] {
        assert_eq!(code(reader.list_entries(request).await), "INVALID_ARGUMENT");
    }
}

#[tokio::test]
async fn a_follower_gets_old_entries_if_it_asks_and_then_each_new_one() {
    let pair = Pair::start().await;
    let old = admitted_search(&pair).await.1.entry_index;
    let filter = Some(EntryFilter { kinds: strings(&["admission"]), ..default() });
    let follow = async |start_index| {
        pair.researcher
            .follow_entries(FollowEntriesRequest { filter: filter.clone(), start_index, ..default() })
            .await
            .unwrap()
    };
    let (mut from_start, mut from_now) = (follow(Some(0)).await, follow(None).await);
    assert_eq!(next(&mut from_start).await.unwrap().unwrap().entry.unwrap().index, old);
    for _ in 0..3 {
        let new = get_entry(&pair.researcher, admitted_search(&pair).await.1.entry_index).await.ok();
        for stream in [&mut from_start, &mut from_now] {
            assert_eq!(next(stream).await.unwrap().unwrap().entry, new);
        }
    }
}

#[tokio::test]
async fn either_end_appends_a_signed_trace_record_that_refers_to_the_call() {
    let mut pair = Pair::start().await;
    let call_id = admitted_search(&pair).await.0.call_id;
    pair.callee.restart().await;
    let own = TraceReference {
        rel: "source".into(),
        id: "doc-1".into(),
        resolver: "https://example.org".into(),
        ..default()
    };
    let trace = Some(TraceFacts { references: vec![own], ..facts() });
    for agent in [&pair.planner, &pair.researcher] {
        let request = AppendTraceRequest { call_id: call_id.clone(), trace: trace.clone(), ..default() };
        let appended = agent.append_trace(request).await.unwrap();
        let record = TraceRecord::verify(parse(&appended.trace_record)).unwrap();
        assert_eq!((record.signer(), record.hash().to_string()), (agent.key().await, appended.record_hash));
        let hop = EntryFilter { call_id: call_id.clone(), kinds: strings(&["call", "admission"]), ..default() };
        assert_eq!(
            record.referenced("ca2ad-call").collect::<Vec<_>>(),
            [agent.entries(hop).await[0].hash.parse().ok()]
        );
        assert_eq!(record.value()["references"][0]["id"], call_id);
        assert_eq!((record.referenced("source").count(), record.parent_hash()), (1, None));
        assert_eq!(record.value()["runtime"]["platform"], "software-only");
        let entry = body_at(agent, appended.entry_index, "trace").await;
        assert_eq!(entry, json!({"call_id": call_id, "hash": record.hash(), "record": record.value()}));
    }
}

#[tokio::test]
async fn a_trace_record_needs_an_admitted_call_and_honest_facts() {
    let pair = Pair::start().await;
    let call_id = admitted_search(&pair).await.0.call_id;
    let denied = pair.planner.prepare(&pair.researcher, task("write", b"change")).await.unwrap();
    refused(&pair.researcher, &denied.message).await;
    let reserved =
        TraceReference { rel: "ca2ad-request".into(), id: "1".into(), resolver: "urn:x:y".into(), ..default() };
    for (call_id, trace, expected) in [
        (&Digest::of(b"absent").to_string(), facts(), "NOT_FOUND"),
        (&denied.call_id, facts(), "NOT_FOUND"),
        (&String::new(), facts(), "INVALID_ARGUMENT"),
        (&call_id, TraceFacts { data_class: String::new(), ..facts() }, "TRACE_RECORD_INVALID"),
        (&call_id, TraceFacts { transcript_hash: "the transcript itself".into(), ..facts() }, "TRACE_RECORD_INVALID"),
        (&call_id, TraceFacts { tool_call_count: Some(1), ..facts() }, "TRACE_RECORD_INVALID"),
        (&call_id, TraceFacts { references: vec![reserved], ..facts() }, "TRACE_RECORD_INVALID"),
        (&call_id, TraceFacts { model_id: "x".repeat(100_000), ..facts() }, "TRACE_RECORD_INVALID"),
    ] {
        let request = AppendTraceRequest { call_id: call_id.clone(), trace: Some(trace), ..default() };
        assert_eq!(code(pair.researcher.append_trace(request).await), expected);
    }
    assert_eq!(bodies(&pair.researcher, "trace").await, [Value::Null; 0]);
}
