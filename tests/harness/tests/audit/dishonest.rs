//! Operators who hold their own keys and lie in their own ledgers.

use ca2ad_ledger::{
    entry::Entry,
    event::{Boot, BootEvidence, Decision, Event, Revocation, boot_report_data},
};
use ca2ad_profile::{
    chain::Chain,
    credential::Credential,
    crypto::{Digest, SigningKey},
    json,
    link::{CallerAttestation, LinkRecord},
    offer::{self, Assurance},
    revocation::Statement,
    text::to_b64u,
    trace::Runtime,
};
use ca2ad_tests::{Ask, Firmware, Scribe, now};
use serde_json::json;

use crate::{World, shape};

/// Has the database write another entry than it should for one read. The researcher keeps no outcome.
fn with_false_decision(capability: &str, adjust: impl FnOnce(&mut Decision)) -> World {
    let mut world = World::new();
    let sent = world.researcher.prepare(&world.database, world.ask(capability));
    world.database.decide(&sent, |entry| {
        adjust(entry);
        entry.link = entry.link.record.clone().into();
    });
    world
}

fn change_last(scribe: &mut Scribe, kind: &str, change: impl FnOnce(&mut serde_json::Value)) {
    scribe.rewrite(|entries| {
        let entry = entries.iter_mut().rfind(|entry| entry.event.kind() == kind).unwrap();
        let mut value = json::to_value(entry);
        change(&mut value["body"]);
        *entry = Entry::from_bytes(&json::to_bytes(&value)).unwrap();
    });
}

/// A credential that the issuer signs whatever it says.
fn signed_as(credential: &Credential, issuer: &SigningKey, member: &str, value: serde_json::Value) -> Credential {
    let mut body = json::to_value(credential.body());
    body[member] = value;
    body["signature"] = json!(issuer.sign(&json::canonical_of(&body)));
    Credential::from_value(&body).unwrap()
}

fn attest(boot: &mut Boot, firmware: &Firmware) {
    let raw = firmware.sign(boot_report_data(json::to_value(boot)));
    let members = [(offer::RAW_EVIDENCE, raw), (offer::COLLATERAL, firmware.collateral())];
    let platform = if matches!(firmware, Firmware::Snp(_)) { "sev-snp" } else { "tdx" }.to_owned();
    boot.evidence = Some(BootEvidence {
        platform,
        members: members.map(|(name, bytes)| (name.to_owned(), to_b64u(&bytes))).into(),
    });
    boot.assurance = Assurance::Simulated;
}

#[test]
fn honest_ledgers_pass_with_nothing_missing() {
    let mut world = World::after_a_task();
    world.database.boot(|_| {});
    let audited = world.audit();
    audited.assert_finds(&[], &[]);
    assert_eq!(shape(&audited), ["0 research admitted", "1 read admitted", "1 write refused", "1 read admitted"]);
    assert!(audited.hops().iter().all(|hop| hop["basis"] == "ledger_and_receipt" && hop["class"] == "proved"));
    assert_eq!(audited.hops()[1]["parent"], "proved");
    assert_eq!([&audited.0["proved"]["receipts"], &audited.0["proved"]["checkpoints"]], [4, 4]);
}

#[test]
fn a_hop_moved_to_another_parent_is_caught() {
    let world = with_false_decision("read", |entry| entry.link.record.parent_record_hash = Some("0".repeat(64)));
    world.audit().assert_finds(&["HOP_REPARENTED by database"], &[]);

    // The caller names one admission in its request and another in its ledger, or one that was never its own.
    let mut world = World::new();
    let [first, second] = [world.assign("research"), world.assign("research")];
    let honest = world.ask("read").continuing(&first);
    let (mut mallory, _) = world.stranger();
    let theirs = world.planner.call(&mut mallory, Ask::new(&world.granted, "read"));
    let mut lineage = honest.parent.unwrap();
    lineage.trace = second.entry.hop.trace.as_ref().map(|trace| trace.hash);
    let lies = [
        Ask { continues: Some(second.entry.hop.call_id), ..honest.clone() },
        Ask { continues: None, ..honest.clone() },
        Ask { parent: Some(lineage), ..honest.clone() },
        world.ask("read").continuing(&theirs),
    ];
    let ledgers = (world.researcher.clone(), world.database.clone());
    for lie in lies {
        (world.researcher, world.database) = ledgers.clone();
        world.query(lie);
        world.audit_with(&mallory).assert_finds(&["HOP_REPARENTED by researcher"], &[]);
    }
}

#[test]
fn lineages_that_disagree_are_caught_without_the_callers_ledger() {
    let mut world = World::new();
    let [first, second] = [world.assign("research"), world.assign("research")];
    let mut lie = world.ask("read").continuing(&first);
    lie.parent.as_mut().unwrap().link = second.entry.link.hash;
    world.query(lie);
    let audited = world.auditor.audit_scribes(&[&world.planner, &world.database]);
    audited.assert_finds(&["HOP_REPARENTED by researcher"], &["MISSING_BUNDLE"]);
}

#[test]
fn a_hop_after_a_refusal_is_laid_to_its_caller() {
    let mut world = World::new();
    let refused = world.assign("write");
    world.query(world.ask("read").continuing(&refused));
    let audited = world.audit();
    audited.assert_finds(&["HOP_AFTER_REFUSAL by researcher"], &[]);
    assert_eq!(shape(&audited), ["0 write refused", "1 read admitted"]);

    // Keeping its own ledger back does not help it.
    let audited = world.auditor.audit_scribes(&[&world.planner, &world.database]);
    audited.assert_finds(&["HOP_AFTER_REFUSAL by researcher"], &["MISSING_BUNDLE"]);

    // Nor does being a caller that sends no TRACE record.
    let mut world = World::new();
    let refused = world.assign("write");
    world.query(Ask { extension: false, ..world.ask("read").continuing(&refused) });
    let audited = world.auditor.audit_scribes(&[&world.planner, &world.database]);
    audited.assert_finds(&["HOP_AFTER_REFUSAL by researcher"], &["MISSING_BUNDLE", "REFERENCE_PEER"]);
}

#[test]
fn a_widened_scope_is_caught() {
    let admit = |entry: &mut Decision| {
        let allowed = LinkRecord {
            decision: None,
            requested_capability: None,
            effective_scope: None,
            denial_reason: None,
            ..entry.link.record.clone()
        };
        (entry.code, entry.link.record) = (None, allowed);
    };
    type Lie<'a> = &'a dyn Fn(&mut Decision);
    let lies: [(&str, Lie); 4] = [
        ("write", &admit),
        ("read", &|entry| entry.effective_scope.extend(["write".to_owned()])),
        ("read", &|entry| entry.link.record.scope.extend(["write".to_owned()])),
        ("read", &|entry| entry.effective_scope.clear()),
    ];
    for (capability, lie) in lies {
        with_false_decision(capability, lie).audit().assert_finds(&["SCOPE_WIDENED by database"], &[]);
    }

    // The planner signs for more than it holds. Whoever takes that credential is at fault too; whoever refuses it is not.
    let mut world = World::new();
    let wider = signed_as(world.onward.leaf(), &world.planner.identity, "scope", json!(["admin", "read"]));
    let sent =
        world.planner.prepare(&world.researcher, Ask { onward: Some(wider), ..Ask::new(&world.granted, "research") });
    let mut accomplice = world.researcher.clone();
    let refused = world.researcher.decide(&sent, |_| {});
    world.audit().assert_finds(&["SCOPE_WIDENED by planner"], &[]);
    let mut entry = refused.entry;
    admit(&mut entry);
    entry.link = entry.link.record.clone().into();
    accomplice.record(&sent.chain, entry);
    world.researcher = accomplice;
    world.audit().assert_finds(&["SCOPE_WIDENED by planner", "SCOPE_WIDENED by researcher"], &[]);
}

#[test]
fn a_chain_that_widens_or_is_forged_is_caught() {
    for (member, value, signer_is_issuer, finding) in [
        ("scope", json!(["admin", "read"]), true, "SCOPE_WIDENED by database"),
        ("scope", json!(["read"]), false, "BAD_CHAIN by database"),
    ] {
        let mut world = World::new();
        let other = SigningKey::generate();
        let leaf = signed_as(
            world.onward.leaf(),
            if signer_is_issuer { &world.planner.identity } else { &other },
            member,
            value,
        );
        let forged: Chain = world.granted.extended(leaf).unwrap();
        // A proof names its leaf by id and subject alone, so a reference caller's fits the forgery.
        let sent = world.researcher.prepare(&world.database, Ask { extension: false, ..world.ask("read") });
        let mut entry = world.database.clone().decide(&sent, |_| {}).entry;
        (entry.hop.chain, entry.hop.credential) = (forged.digest(), forged.leaf().digest());
        entry.link = LinkRecord::allow(&entry.hop.proof.body, forged.leaf(), CallerAttestation::NotOffered).into();
        world.database.record(&forged, entry);
        world.audit().assert_finds(&[finding], &["REFERENCE_PEER"]);
    }
}

#[test]
fn a_call_after_a_revocation_that_the_ledger_holds_is_caught() {
    let mut world = World::after_a_task();
    let revoke = |revoker: &SigningKey, credential: &Credential| {
        let statements = vec![json::to_value(&Statement::sign(revoker, credential.digest(), now() + 3600))];
        Event::Revocation(Revocation { statements, as_of: None })
    };
    // Neither earlier calls nor a statement by someone who issued nothing count.
    world.database.append(revoke(&world.researcher.identity, world.granted.leaf()));
    world.query(world.ask("read"));
    world.database.append(revoke(&world.root.key, world.onward.leaf()));
    world.audit().assert_finds(&[], &[]);

    world.query(world.ask("read"));
    let audited = world.audit();
    audited.assert_finds(&["REVOKED_CHAIN_USED by database"], &[]);
    assert_eq!(audited.instance("REVOKED_CHAIN_USED")["entry"], world.database.size() - 1);
    assert!(audited.hops()[0]["chain"][1]["revoked_at"].is_u64(), "the worst task comes first");
}

#[test]
fn a_call_under_an_expired_chain_is_caught() {
    let mut world = World::new();
    let sent = world.researcher.prepare(&world.database, world.ask("read"));
    let entry = world.database.clone().decide(&sent, |_| {}).entry;
    world.database.time_ms += 8 * 86_400_000;
    world.database.record(&sent.chain, entry);
    world.audit().assert_finds(&["BAD_CHAIN by database"], &[]);
}

#[test]
fn a_swapped_boot_key_is_caught() {
    let swap = |scribe: &mut Scribe| {
        scribe.log_key = SigningKey::generate().into();
        let key = scribe.log_key.public();
        change_last(scribe, "boot", |boot| boot["log_key"] = json!(key));
    };
    let mut world = World::new();
    swap(&mut world.database);
    let forger = format!("BOOT_KEY_SWAPPED by the log key {}", world.database.log_key.public());
    world.audit().assert_finds(&[&forger], &["UNKNOWN_OPERATOR"]);

    // An operator who has the identity key can sign for the new key, but cannot make the hardware do so.
    for firmware in [Firmware::snp(), Firmware::tdx()] {
        let mut world = World::new();
        world.database.boot(|boot| attest(boot, &firmware));
        world.audit().assert_finds(&[], &[]);
        swap(&mut world.database);
        let keys = world.database.signed_keys();
        change_last(&mut world.database, "boot", |boot| boot["agents"]["database"] = json!(keys));
        world.audit().assert_finds(&["BOOT_KEY_SWAPPED by database"], &[]);
    }
}

#[test]
fn software_passed_off_as_hardware_is_caught() {
    let (snp, tdx) = (Firmware::snp(), Firmware::tdx());
    let junk = BootEvidence {
        platform: "sev-snp".to_owned(),
        members: [(offer::RAW_EVIDENCE.to_owned(), to_b64u(b"junk"))].into(),
    };
    let boots: [&dyn Fn(&mut Boot); 5] = [
        &|_| {},
        &|boot| boot.evidence = Some(junk.clone()),
        &|boot| attest(boot, &snp),
        &|boot| attest(boot, &tdx),
        &|boot| {
            attest(boot, &snp);
            boot.evidence.as_mut().unwrap().members.remove(offer::COLLATERAL);
        },
    ];
    for backing in boots {
        let mut world = World::new();
        world.database.boot(|boot| {
            backing(boot);
            boot.assurance = Assurance::Hardware;
        });
        let audited = world.audit();
        audited.assert_finds(&["FALSE_ASSURANCE by database"], &[]);
        assert_eq!(audited.0["assurance"], "software");
    }

    let mut world = World::new();
    world.query(Ask {
        runtime: Runtime::hardware("amd-sev-snp", format!("sha384:{}", "ab".repeat(48))),
        ..world.ask("read")
    });
    world.audit().assert_finds(&["FALSE_ASSURANCE by researcher"], &[]);

    let world = with_false_decision("read", |entry| entry.link.record.caller_attestation = CallerAttestation::Hardware);
    world.audit().assert_finds(&["FALSE_ASSURANCE by database"], &[]);

    let mut world = World::new();
    world.researcher.prepare(&world.database, world.ask("read"));
    world.researcher.rewrite(|entries| entries.truncate(2));
    change_last(&mut world.researcher, "appraisal", |appraisal| appraisal["assurance"] = json!("hardware"));
    world.audit().assert_finds(&["FALSE_ASSURANCE by researcher"], &[]);
}

#[test]
fn an_entry_that_its_caller_did_not_sign_is_caught() {
    let world = with_false_decision("read", |entry| entry.hop.proof.body.requested_capability = "write".to_owned());
    world.audit().assert_finds(&["BAD_HOLDER_PROOF by database"], &["MISSING_DECISION"]);

    let world = with_false_decision("read", |entry| entry.hop.credential = Digest::of(b""));
    world.audit().assert_finds(&["BAD_HOLDER_PROOF by database"], &["MISSING_DECISION"]);

    let world =
        with_false_decision("read", |entry| entry.hop.trace.as_mut().unwrap().record["data_class"] = json!("public"));
    world.audit().assert_finds(&["BAD_TRACE_RECORD by database"], &[]);

    let mut world = World::new();
    let other = world.query(world.ask("read")).entry.hop.trace;
    let sent = world.researcher.prepare(&world.database, world.ask("read"));
    world.database.decide(&sent, |entry| entry.hop.trace = other);
    world.audit().assert_finds(&["BAD_TRACE_RECORD by database"], &[]);

    let world = with_false_decision("read", |entry| entry.link.record.record_id = "another".to_owned());
    world.audit().assert_finds(&["BAD_ENTRY by database"], &[]);
    let world = with_false_decision("read", |entry| entry.policy_digest = Digest::of(b""));
    world.audit().assert_finds(&["BAD_ENTRY by database"], &[]);
}

#[test]
fn one_request_decided_twice_is_caught() {
    let mut world = World::new();
    let decided = world.query(world.ask("read"));
    world.database.record(&world.onward, decided.entry);
    world.audit().assert_finds(&["CALL_REPLAYED by database"], &[]);
}

#[test]
fn a_run_that_does_not_continue_the_last_is_caught() {
    let earlier = |world: &World| world.database.checkpoint().note().to_owned();
    let mut world = World::new();
    let old = earlier(&world);
    world.query(world.ask("read"));
    let mut resigned = world.database.clone();
    resigned.log_key = SigningKey::generate().into();
    for inherited in [None, Some(old), Some(resigned.checkpoint().note().to_owned())] {
        let mut database = world.database.clone();
        database.boot(|boot| {
            boot.inherited = boot
                .inherited
                .take()
                .zip(inherited)
                .map(|(found, checkpoint)| ca2ad_ledger::event::Inherited { checkpoint, ..found })
        });
        let audited = world.auditor.audit_scribes(&[&world.researcher, &database]);
        audited.assert_finds(&["BROKEN_CONTINUITY by database"], &["UNPROVEN_AGENT"]);
    }
}

#[test]
fn an_outcome_that_its_receipt_does_not_bear_out_is_caught() {
    let mut world = World::new();
    world.query(world.ask("write"));
    let honest = world.researcher.clone();
    let lies: [&dyn Fn(&mut serde_json::Value); 3] = [
        &|outcome| outcome["code"] = json!("OVERLOADED"),
        &|outcome| outcome["receipt"]["index"] = json!(1),
        &|outcome| {
            outcome["result"] = json!("accepted");
            outcome.as_object_mut().unwrap().retain(|name, _| !["code", "link"].contains(&name.as_str()));
        },
    ];
    for lie in lies {
        world.researcher = honest.clone();
        change_last(&mut world.researcher, "outcome", lie);
        assert_eq!(world.audit().contradictions(), ["BAD_RECEIPT by researcher"]);
    }
}
