//! Who gets a report when reports are scarce. Of the burst of four, the boot takes one and strangers may take two.

use std::time::{Duration, Instant};

use ca2ad_profile::{
    crypto::{PublicKey, SigningKey, random, random_id},
    extension::resumption::Greeting,
};
use ca2ad_tests::{code, now};
use tokio::{task::JoinSet, time::sleep};

use super::*;

#[tokio::test]
async fn strangers_leave_a_report_for_a_caller_that_was_admitted_before() {
    let world = World::start_with("tdx", "tdx", |_, b| b.node.config["attestation"]["report_interval"] = json!("1h"));
    let mut world = world.await;
    world.call().await;
    world.b.offer("a stranger").await.unwrap();
    assert_eq!(code(world.b.offer("another").await), "OVERLOADED");
    world.a.reload().await;
    assert_eq!(world.cost(world.call()).await, [1, 1]);
}

#[tokio::test]
async fn a_flood_stays_within_the_limit_while_known_callers_go_on() {
    const INTERVAL_MS: u64 = 250;
    let interval = json!(format!("{INTERVAL_MS}ms"));
    let world = World::start_with("tdx", "sev-snp", |_, b| b.node.config["attestation"]["report_interval"] = interval);
    let mut world = world.await;
    world.call().await;

    let (start, before) = (Instant::now(), world.b.reports());
    let stranger = |callee: Client| async move {
        loop {
            if let Err(fault) = callee.offer(OfferRequest { nonce: random_id(), ..Default::default() }).await {
                assert_eq!(fault.code, "OVERLOADED");
                sleep(Duration::from_millis(100)).await;
            }
        }
    };
    let mut flood = JoinSet::from_iter((0..32).map(|_| stranger(world.b.agent.clone())));
    while start.elapsed() < Duration::from_secs(4) {
        assert!(world.call().await.appraised.resumed);
    }
    world.a.reload().await;
    assert!(!world.call().await.appraised.resumed);

    assert!(flood.try_join_next().is_none());
    assert!(world.b.node.status().await.guest.unwrap().reports_refused > 0);
    // Strangers have half of the rate and of the burst, and one report was the known caller's.
    let made = world.b.reports() - before;
    assert!(made <= start.elapsed().as_millis() as u64 / (2 * INTERVAL_MS) + 3, "{made} in {:?}", start.elapsed());
}

#[tokio::test]
async fn a_replayed_forged_or_misdirected_greeting_is_a_strangers() {
    let (mut callee, known, unknown) = (Guest::new("b", "tdx").await, SigningKey::generate(), SigningKey::generate());
    callee.settings()["peers"]["a"] = json!({"identity": known.public(), "assurance": "software"});
    callee.node.config["attestation"]["report_interval"] = json!("20s");
    callee.node.start().await;
    let (this, caller) = (callee.agent.key().await, known.public());
    let greet = |signer: &SigningKey, caller: PublicKey, callee: PublicKey, ahead: u64| {
        let (random, time_ms) = (random(), (now() + ahead) * 1000);
        Greeting { random, time_ms, caller, resumes: None, renews: false, caller_channel_key: None }
            .to_nonce(signer, Some(callee))
    };
    let used = greet(&known, caller, this, 0);
    for nonce in [used.as_str(), "a stranger", "another"] {
        callee.offer(nonce).await.unwrap();
    }
    // From 10 s on, a known caller's turn is near enough to wait for. A stranger's is from 30 s on.
    sleep(Duration::from_millis(10_100)).await;
    let strangers = [
        ("replayed", used),
        ("forged", greet(&unknown, caller, this, 0)),
        ("unknown", greet(&unknown, unknown.public(), this, 0)),
        ("for another callee", greet(&known, caller, unknown.public(), 0)),
        ("dated far ahead", greet(&known, caller, this, 3600)),
    ];
    for (what, nonce) in strangers {
        assert_eq!(callee.offer(&nonce).await.err().map(|fault| fault.code).as_deref(), Some("OVERLOADED"), "{what}");
    }
    callee.offer(&greet(&known, caller, this, 0)).await.unwrap();
}
