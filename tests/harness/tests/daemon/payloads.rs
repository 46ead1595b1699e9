//! Boxes for data outside a task.

use ca2ad_profile::text::from_b64u;
use seal_request::Recipient;

use crate::support::*;

async fn open(agent: &Client, sealed: &[u8], context: &[u8]) -> Rpc<Vec<u8>> {
    Ok(agent.open(OpenRequest { sealed: sealed.into(), context: context.into(), ..default() }).await?.plaintext)
}

async fn seal(agent: &Client, recipient: Option<Recipient>) -> Rpc<Vec<u8>> {
    let request = SealRequest { recipient, plaintext: b"data".into(), context: b"context".into(), ..default() };
    Ok(agent.seal(request).await?.sealed)
}

#[tokio::test]
async fn a_box_opens_only_for_its_recipient_and_context_and_is_not_recorded() {
    let pair = Pair::start().await;
    let (planner, researcher) = (&pair.planner, &pair.researcher);
    let appraised = planner.appraise(researcher).await.unwrap();
    let before = (checkpoint(&pair.caller).await, checkpoint(&pair.callee).await);
    for (recipient, opener, other) in [
        (None, planner, researcher),
        (Some(Recipient::Peer(appraised.peer)), researcher, planner),
        (Some(Recipient::UnappraisedChannelKey(appraised.channel_key)), researcher, planner),
    ] {
        let mut sealed = seal(planner, recipient).await.unwrap();
        for _retry in 0..2 {
            assert_eq!(open(opener, &sealed, b"context").await.unwrap(), b"data");
        }
        assert_eq!(code(open(opener, &sealed, b"another").await), "SEALED_CHANNEL_ERROR");
        assert_eq!(code(open(other, &sealed, b"context").await), "SEALED_CHANNEL_ERROR");
        *sealed.last_mut().unwrap() ^= 1;
        assert_eq!(code(open(opener, &sealed, b"context").await), "SEALED_CHANNEL_ERROR");
    }
    assert_eq!((checkpoint(&pair.caller).await, checkpoint(&pair.callee).await), before);
}

#[tokio::test]
async fn a_box_opens_neither_for_a_neighbour_nor_after_a_restart() {
    let mut node = Node::serving(json!({"one": {}, "neighbour": {}})).await;
    let agent = node.client("one");
    let sealed = seal(&agent, None).await.unwrap();
    assert_eq!(code(open(&node.client("neighbour"), &sealed, b"context").await), "SEALED_CHANNEL_ERROR");
    node.config["agents"]["one"]["allow"] = json!(["search"]);
    node.reload().await.unwrap();
    open(&agent, &sealed, b"context").await.unwrap();
    node.restart().await;
    assert_eq!(code(open(&agent, &sealed, b"context").await), "SEALED_CHANNEL_ERROR");
}

#[tokio::test]
async fn open_cannot_open_a_tasks_box() {
    let pair = Pair::start().await;
    let (callee, holder) = (&pair.researcher, Holder::under(&pair.root));
    let offer = Holder::fetch_offer(callee).await;
    let bound = holder.bind(&offer);
    let task_box = bound.seal(&offer.channel_key, Some(b"question")).unwrap().0;
    let request = bound.record().referenced("ca2ad-request").next().unwrap().unwrap();
    let true_context = [request.0, bound.record().hash().0].concat();
    let reference_request = holder.request(callee, b"question").await;
    let reference_box = parse(&reference_request)["metadata"][format!("{PROFILE}/sealed_payload")].take();
    let reference_box = from_b64u(reference_box.as_str().unwrap()).unwrap();

    let data_box_marker = seal(callee, None).await.unwrap()[0];
    for (sealed, context) in [(&task_box, &true_context[..]), (&reference_box, &[])] {
        let relabelled = [&[data_box_marker], &sealed[1..]].concat();
        for sealed in [sealed, &relabelled] {
            assert_eq!(code(open(callee, sealed, context).await), "SEALED_CHANNEL_ERROR");
        }
    }
    admitted(callee, &holder.carrying(&offer, Some(task_box), Some(bound.record().value().clone()))).await;
    admitted(callee, &reference_request).await;
}

#[tokio::test]
async fn sealing_to_an_unusable_recipient_fails_with_a_code() {
    let node = Node::serving(json!({"one": {}})).await;
    for (recipient, expected) in [
        (Recipient::UnappraisedChannelKey("00".repeat(32)), "SEALED_CHANNEL_ERROR"),
        (Recipient::UnappraisedChannelKey("not a key".into()), "INVALID_ARGUMENT"),
        (Recipient::Peer("stale".into()), "UNKNOWN_HANDLE"),
        (Recipient::Peer(String::new()), "UNKNOWN_HANDLE"),
    ] {
        assert_eq!(code(seal(&node.client("one"), Some(recipient)).await), expected);
    }
}
