//! What a dishonest party writes or sends must not make an honest one look guilty.

use ca2ad_ledger::{
    event::{Event, Revocation},
    receipt::Receipt,
};
use ca2ad_profile::{
    credential::Credential,
    crypto::{BareDigest, SigningKey},
    json,
    revocation::Statement,
};
use ca2ad_tests::{Ask, Decided, Scribe, now};
use serde_json::json;

use crate::{World, shape};

#[test]
fn a_parent_hash_from_anothers_task_joins_nothing_and_accuses_no_callee() {
    let mut world = World::new();
    let (admitted, refused) = (world.assign("research"), world.assign("write"));
    let (mut mallory, chain) = world.stranger();
    mallory.call(&mut world.database, Ask::new(&chain, "read").continuing(&admitted));
    let audited = world.audit();
    audited.assert_finds(&[], &["MISSING_BUNDLE", "MISSING_PARENT"]);
    assert_eq!(audited.0["tasks"], 3);

    mallory.call(&mut world.database, Ask::new(&chain, "read").continuing(&refused));
    let audited = world.audit();
    audited.assert_finds(&["HOP_AFTER_REFUSAL by mallory"], &["MISSING_BUNDLE", "MISSING_PARENT"]);
    assert_eq!(audited.0["tasks"], 4);
    world.audit_with(&mallory).assert_finds(&["HOP_AFTER_REFUSAL by mallory", "HOP_REPARENTED by mallory"], &[]);
}

#[test]
fn calls_with_equal_link_records_keep_their_own_children() {
    let mut world = World::new();
    let ask = Ask { record_id: "the same".to_owned(), ..Ask::new(&world.granted, "research") };
    let [first, second] = [0; 2].map(|_| world.planner.call(&mut world.researcher, ask.clone()));
    assert_eq!(first.entry.link, second.entry.link);
    world.query(world.ask("write").continuing(&second));
    world.query(world.ask("read").continuing(&first));
    let expected = ["0 research admitted", "1 read admitted", "0 research admitted", "1 write refused"];
    let audited = world.audit();
    audited.assert_finds(&[], &[]);
    assert_eq!(shape(&audited), expected);
    assert_eq!(shape(&world.auditor.audit_scribes(&[&world.planner, &world.database])), expected);
}

/// The refusal that the researcher never made of a call that it admitted.
fn false_refusal(admitted: &Decided) -> ca2ad_ledger::event::Decision {
    let mut entry = admitted.entry.clone();
    entry.link = entry.link.record.into_denial("research", entry.effective_scope.clone(), "no").into();
    entry.code = Some("SCOPE_NOT_PERMITTED".to_owned());
    entry
}

#[test]
fn a_ledger_that_lists_anothers_identity_does_not_speak_for_it() {
    let mut world = World::new();
    let admitted = world.assign("research");
    world.query(world.ask("read").continuing(&admitted));
    let (mut mallory, _) = world.stranger();
    let stolen = ca2ad_ledger::event::AgentKeys { signature: None, ..world.researcher.signed_keys() };
    mallory.boot(|boot| boot.agents.extend([("researcher".to_owned(), stolen)]));
    mallory.name = "researcher".to_owned();
    mallory.record(&world.granted, false_refusal(&admitted));

    let audited = world.auditor.audit_bytes(&[
        ("a", mallory.bundle()),
        ("b", world.planner.bundle()),
        ("c", world.database.bundle()),
    ]);
    audited.assert_finds(&[], &["MISSING_BUNDLE", "UNPROVEN_AGENT"]);
    assert_eq!(shape(&audited), ["0 research admitted", "1 read admitted"]);
    assert_eq!(audited.0["bundles"][0]["ledger"]["operator"], json!(["mallory"]));
    let audited = world.audit_with(&mallory);
    audited.assert_finds(&[], &["UNPROVEN_AGENT"]);
    assert!(audited.hops().iter().all(|hop| hop["class"] == "proved"));
}

#[test]
fn a_decision_on_anothers_request_is_no_word_of_its_callee() {
    let mut world = World::new();
    let admitted = world.assign("research");
    world.query(world.ask("read").continuing(&admitted));
    let (mut mallory, _) = world.stranger();
    let mut entry = false_refusal(&admitted);
    entry.policy_digest = mallory.signed_keys().policy_digest;
    let mut blunt = mallory.clone();
    blunt.record(&world.granted, entry.clone());
    world.audit_with(&blunt).assert_finds(&["BAD_HOLDER_PROOF by mallory"], &[]);

    // It claims the researcher's channel key, and leaves out the TRACE record that names the true callee.
    mallory.channel = world.researcher.channel.clone();
    mallory.boot(|_| {});
    (entry.hop.trace, entry.hop.onward_credential) = (None, None);
    mallory.record(&world.granted, entry);
    let audited = world.audit_with(&mallory);
    audited.assert_finds(&[], &["DISPUTED", "REFERENCE_PEER"]);
    assert!(shape(&audited).windows(2).any(|pair| pair == ["0 research admitted", "1 read admitted"]));
}

#[test]
fn a_callers_false_outcome_without_a_receipt_is_only_disputed() {
    let mut world = World::new();
    let admitted = world
        .researcher
        .decide(&world.planner.prepare(&world.researcher, Ask::new(&world.granted, "research")), |_| {});
    world.planner.finish(&Decided { entry: false_refusal(&admitted), receipt: None });
    world.query(world.ask("read").continuing(&admitted));
    let audited = world.audit();
    audited.assert_finds(&[], &["DISPUTED"]);
    assert_eq!(shape(&audited), ["0 research admitted", "1 read admitted"]);
}

#[test]
fn a_receipt_under_anothers_log_id_counts_for_nothing() {
    let mut world = World::after_a_task();
    let (mut mallory, chain) = world.stranger();
    let mut puppet = Scribe::new("puppet", &["read"]);
    puppet.rewrite(Vec::clear);
    puppet.log_id = world.database.log_id;
    puppet.boot(|_| {});
    mallory.call(&mut puppet, Ask::new(&chain, "read"));
    let audited = world.audit_with(&mallory);
    audited.assert_finds(&[], &["DISPUTED", "MISSING_BUNDLE"]);
    assert_eq!(audited.0["proofs"], json!([]));
}

#[test]
fn a_run_added_to_a_copy_of_anothers_log_is_its_authors() {
    let mut world = World::new();
    world.query(world.ask("read"));
    let (mallory, _) = world.stranger();
    let mut copy = world.database.clone();
    (copy.name, copy.identity) = (mallory.name, mallory.identity);
    copy.boot(|_| {});
    world.query(world.ask("read"));
    world.audit_with(&copy).assert_finds(&["LOG_ROLLED_BACK by mallory"], &["DISPUTED"]);
}

#[test]
fn a_copied_boot_entry_lends_neither_a_name_nor_a_word() {
    let mut world = World::new();
    let mut copy = world.researcher.clone();
    let admitted = world.assign("research");
    world.query(world.ask("read").continuing(&admitted));

    // The stranger lacks the researcher's keys, so its next run cannot show that the copied one signed anything.
    let stranger = Scribe::new("researcher", &[]);
    copy.record(&world.granted, false_refusal(&admitted));
    let previous_identity = copy.key();
    copy.identity = stranger.identity;
    copy.append(Event::Rotation(ca2ad_ledger::event::Rotation { previous_identity, keys: copy.signed_keys() }));
    copy.log_key = stranger.log_key;
    copy.boot(|_| {});
    let bundles = [("copy", copy.bundle()), ("planner", world.planner.bundle()), ("database", world.database.bundle())];
    let audited = world.auditor.audit_bytes(&bundles);
    let author = format!("by the log key {}", copy.log_key.public());
    assert!(audited.contradictions().iter().all(|found| found.ends_with(&author)), "{:?}", audited.contradictions());
    assert_eq!(audited.0["bundles"][0]["ledger"]["operator"], json!([]));
    assert_eq!(shape(&audited), ["0 research admitted", "1 read admitted"]);
}

#[test]
fn pruning_an_honest_bundle_accuses_nobody() {
    let mut world = World::after_a_task();
    world.researcher.channel = ca2ad_profile::crypto::ChannelSecret::generate().into();
    world.researcher.boot(|_| {});
    let admitted = world.assign("research");
    world.query(world.ask("read").continuing(&admitted));
    world.researcher.boot(|_| {});
    let last = world.researcher.size() as usize - 1;
    for hidden in 1..last {
        let pruned = world.researcher.pruned(|index, _| index != hidden);
        let audited =
            world.auditor.audit_bytes(&[("a", world.planner.bundle()), ("b", pruned), ("c", world.database.bundle())]);
        assert_eq!(audited.contradictions(), [""; 0], "without entry {hidden}");
        assert!(audited.gaps().contains(&"PARTIAL_BUNDLE".to_owned()) && !audited.is_verified());
    }
    for (hidden, finding) in [(0, "BUNDLE_DAMAGED"), (last, "BUNDLE_ALTERED")] {
        let audited = world.auditor.audit_bytes(&[("b", world.researcher.pruned(|index, _| index != hidden))]);
        audited.assert_finds(&[finding], &[]);
    }
}

#[test]
fn a_backdated_revocation_is_only_a_gap() {
    let mut world = World::after_a_task();
    let statement = Statement::sign(&world.planner.identity, world.onward.leaf().digest(), now() - 3600);
    world.planner.append(Event::Revocation(Revocation { statements: vec![json::to_value(&statement)], as_of: None }));
    world.audit().assert_finds(&[], &["MISSING_REVOCATION"]);
}

#[test]
fn junk_in_a_receipts_entry_is_not_its_holders_fault() {
    let mut world = World::new();
    let sent = world.researcher.prepare(&world.database, world.ask("read"));
    let decided = world.database.decide(&sent, |entry| entry.link.hash = BareDigest([0; 32]));
    assert!(
        Receipt::verify(decided.receipt.as_ref().unwrap()).unwrap().decision(None).is_some(),
        "a daemon would keep it"
    );
    world.researcher.finish(&decided);
    assert_eq!(world.audit().contradictions(), ["BAD_ENTRY by database"]);
}

#[test]
fn an_onward_credential_that_does_not_read_back_is_not_the_refusers_fault() {
    let mut world = World::new();
    let mut huge = json::to_value(world.onward.leaf());
    (huge["not_after"], huge["signature"]) = (json!(u64::MAX), json!(SigningKey::generate().sign(b"")));
    let ask = Ask { onward: Some(Credential::from_value(&huge).unwrap()), ..Ask::new(&world.granted, "research") };
    assert!(world.planner.call(&mut world.researcher, ask).entry.code.is_some());
    world.auditor.audit_scribes(&[&world.researcher]).assert_finds(&[], &["MISSING_BUNDLE"]);
}
