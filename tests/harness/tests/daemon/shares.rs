//! An agent or a caller that floods is refused, with nothing used up, and the others go on.

use ca2ad_profile::revocation::Statement;

use crate::support::*;

async fn two_agents(root: &Root, limits: Value) -> (Node, Client, Client) {
    let agent = json!({"trusted_roots": [root.public()], "allow": ["search"]});
    let mut node = Node::new(json!({"one": agent, "two": agent}));
    node.config["limits"] = limits;
    node.start().await;
    let (one, two) = (node.client("one"), node.client("two"));
    (node, one, two)
}

/// How often the metrics say that this limit has refused the client's agent.
pub async fn counted(client: &Client, limit: &str) -> usize {
    let series = format!(r#"ca2ad_limit_refusals_total{{agent="{}",limit="{limit}"}} "#, client.agent);
    let metrics = client.get_metrics(default()).await.unwrap().text;
    metrics.lines().find_map(|line| line.strip_prefix(&series)).map_or(0, |count| count.parse().unwrap())
}

/// A new key, one step below `parent`.
fn delegate_of(parent: &Holder, capability: &str) -> Holder {
    let chain = |subject| parent.chain.delegate(&parent.key, terms(subject, &["search", "write"])).unwrap();
    Holder { capability: capability.into(), ..Holder::of(chain) }
}

/// Calls under ever new keys of `parent`'s until the verdict is `OVERLOADED`. Returns how many calls were decided, and
/// the last one with its verdict's message.
async fn flood(callee: &Client, parent: &Holder, capability: &str) -> (usize, Vec<u8>, String) {
    for decided in 0..300 {
        let message = delegate_of(parent, capability).request(callee, b"").await;
        match callee.decide(Binding::Reference, &message).await.unwrap() {
            Decision::Refused(refused) if refused.code == "OVERLOADED" => {
                assert_eq!((refused.verdict.unwrap().http_status, refused.recorded), (503, None));
                return (decided, message, refused.message);
            }
            _ => {}
        }
    }
    panic!("the flood was never refused");
}

#[tokio::test]
async fn an_agent_over_its_rate_leaves_its_uids_rate_to_the_others() {
    let limits = json!({"requests_per_second": 20, "agent_requests_per_second": 2});
    let (_node, one, two) = two_agents(&Root::generate(), limits).await;
    let mut refusals = 0;
    for _ in 0..200 {
        if let Err(fault) = one.issue_challenge(default()).await {
            assert_eq!((fault.code.as_str(), fault.grpc), ("OVERLOADED", tonic::Code::ResourceExhausted));
            assert_mentions(&fault.message, "the agent is over its limit of 2 requests");
            refusals += 1;
        }
    }
    assert!(refusals > 0);
    assert_eq!(counted(&one, "agent_requests_per_second").await, refusals);
    two.issue_challenge(default()).await.unwrap();
    for _ in 0..5 {
        release(&one, "what frees something is not refused").await;
    }
}

#[tokio::test]
async fn each_reader_has_its_own_limit_of_streams() {
    let (node, one, two) = two_agents(&Root::generate(), json!({"streams": 2})).await;
    let whole = node.client("");
    let mut open = Vec::new();
    for reader in [&one, &one, &whole, &whole] {
        open.push(reader.follow_entries(default()).await.unwrap());
    }
    assert_eq!(code(one.follow_entries(default()).await), "OVERLOADED");
    assert_eq!(code(whole.export(default()).await), "OVERLOADED");
    two.follow_entries(default()).await.unwrap();
    assert_eq!([counted(&one, "streams").await, counted(&two, "streams").await], [1, 0]);
    drop(open);
    wait_for("room for a stream", async || one.follow_entries(default()).await.ok()).await;
    wait_for("room for an export", async || whole.export(default()).await.ok()).await;
}

#[tokio::test]
async fn a_holder_cannot_write_refusals_without_end_under_new_keys_nor_shut_out_its_siblings() {
    const RATION: usize = 80_000;
    let root = Root::generate();
    let (mut node, one, two) = two_agents(&root, json!({"refusal_bytes_per_hour": RATION})).await;
    let grantee = Holder::under(&root);
    let (greedy, sibling) = (delegate_of(&grantee, "search"), delegate_of(&grantee, "search"));
    let (decided, last, cause) = flood(&one, &greedy, "write").await;
    assert_mentions(&cause, "refused lately");
    let written: usize = one.entries(default()).await.iter().map(|entry| entry.json.len()).sum();
    assert!(decided > 1 && written < RATION * 3 / 4, "{decided} refusals took {written} bytes");
    assert_eq!(bodies(&one, "refusal").await.len(), decided);
    assert_eq!(one.description().await.unrecorded_refusals["OVERLOADED"], 1);
    assert_eq!(counted(&one, "refusal_bytes_per_hour").await, 1);

    admitted(&one, &sibling.request(&one, b"").await).await;
    admitted(&two, &greedy.request(&two, b"").await).await;
    node.config["limits"] = json!({});
    node.reload().await.unwrap();
    assert_eq!(refused(&one, &last).await.code, "SCOPE_NOT_PERMITTED", "its challenge was not spent");
}

#[tokio::test]
async fn what_a_delegate_does_for_one_issuer_costs_it_nothing_with_another() {
    let root = Root::generate();
    let (_node, one, _) = two_agents(&root, json!({"refusal_bytes_per_hour": 80_000})).await;
    let mut broker = delegate_of(&Holder::under(&root), "write");
    let is_shut_out =
        async || (refused(&one, &broker.request(&one, b"").await).await.code == "OVERLOADED").then_some(());
    wait_for("the ration to be used up", is_shut_out).await;

    let other = Holder::under(&root);
    broker.chain = other.chain.delegate(&other.key, terms(broker.key.public(), &["search"])).unwrap();
    broker.capability = "search".into();
    admitted(&one, &broker.request(&one, b"").await).await;
}

#[tokio::test]
async fn a_holder_that_fills_the_table_of_challenges_leaves_room_for_others() {
    let root = Root::generate();
    let (_node, one, _) = two_agents(&root, json!({"challenges": 16, "challenge_lifetime": "1h"})).await;
    let early = Holder::under(&root).request(&one, b"").await;
    let (decided, _, cause) = flood(&one, &Holder::under(&root), "search").await;
    assert_mentions(&cause, "its share of the agent's challenges");
    assert!((16..=18).contains(&decided), "{decided}");
    admitted(&one, &early).await;

    for _ in decided + 1..24 {
        admitted(&one, &Holder::under(&root).request(&one, b"").await).await;
    }
    assert_mentions(&flood(&one, &Holder::under(&root), "search").await.2, "too many challenges");
    assert_eq!(counted(&one, "challenges").await, 2);
}

#[tokio::test]
async fn one_caller_cannot_use_up_an_agents_quota_nor_one_agent_anothers() {
    let root = Root::generate();
    let (node, one, two) = two_agents(&root, json!({"ledger_bytes_per_day": 100_000})).await;
    let (greedy, own) = (Holder::under(&root), root.issue(one.key().await, &["read"]));
    one.install(&own).await.unwrap();
    assert_mentions(&flood(&one, &greedy, "search").await.2, "its share of the agent's ledger");
    admitted(&one, &Holder::under(&root).request(&one, b"").await).await;

    let newcomer = async || one.decide(Binding::Reference, &Holder::under(&root).request(&one, b"").await).await.err();
    assert_eq!(wait_for("the quota to be used up", newcomer).await.code, "OVERLOADED");
    let written: usize = one.entries(default()).await.iter().map(|entry| entry.json.len()).sum();
    assert!((70_000..105_000).contains(&written), "{written}");
    assert_eq!(code(one.install(&root.issue(one.key().await, &["search"])).await), "OVERLOADED");
    assert_eq!(code(import(&one, &json!({"as_of": now(), "revocations": []})).await), "OVERLOADED");
    assert_mentions(&node.status().await.warnings.join("\n"), "agent one can record no call");
    assert_eq!(counted(&one, "ledger_bytes_per_day").await, 4);
    one.uninstall_chain(UninstallChainRequest { chain_digest: own.digest().to_string(), ..default() }).await.unwrap();

    admitted(&two, &greedy.request(&two, b"").await).await;
    assert_eq!(import(&one, &Statement::sign(&root.key, greedy.chain.leaf().digest(), now())).await, Ok(1));
}

#[tokio::test]
async fn the_disks_reserve_is_for_revocations_and_administration() {
    let root = Root::generate();
    let (mut node, one, _) = two_agents(&root, json!({"disk_reserve_bytes": 1u64 << 60})).await;
    let message = Holder::under(&root).request(&one, b"").await;
    let fault = one.decide(Binding::Reference, &message).await.unwrap_err();
    assert_eq!(fault.code, "LEDGER_UNAVAILABLE");
    assert_mentions(&fault.message, "reserve");
    assert_eq!(refused(&one, b"{}").await.code, "TRANSPORT_ERROR");
    assert_eq!(counted(&one, "disk_reserve_bytes").await, 1);

    assert_eq!(import(&one, &Statement::sign(&root.key, Digest::of(b"a credential"), now())).await, Ok(1));
    node.client("two").rotate_identity(default()).await.unwrap();
    node.config["limits"] = json!({});
    node.reload().await.unwrap();
    admitted(&one, &message).await;
}
