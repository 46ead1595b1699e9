//! What the auditor's policy decides.

use std::fs;

use ca2ad_audit::Code;
use ca2ad_profile::crypto::SigningKey;
use ca2ad_tests::Ask;
use serde_json::json;

use crate::{World, shape};

#[test]
fn a_gap_fails_the_audit_unless_the_policy_allows_it_and_never_reads_as_complete() {
    let mut world = World::after_a_task();
    let audit = |world: &World| world.auditor.audit_scribes(&[&world.planner, &world.researcher]);
    audit(&world).assert_finds(&[], &["MISSING_BUNDLE"]);
    assert!(!audit(&world).is_verified());
    world.auditor.policy["allowed_gaps"] = json!(["MISSING_BUNDLE"]);
    let audited = audit(&world);
    assert_eq!([&audited.0["verified"], &audited.0["complete"]], [true, false]);
    assert_eq!([&audited.hops()[1]["basis"], &audited.hops()[1]["class"]], ["receipt", "missing"]);
    let text =
        world.auditor.run(&["audit", "--policy", "policy.toml", "planner", "researcher", "--max-hops", "2"]).stdout;
    for part in ["Verified, with gaps", "MISSING_BUNDLE (allowed)", "planner → researcher", "2 hops more"] {
        assert!(text.contains(part), "{part} is not in:\n{text}");
    }
}

#[test]
fn roots_identities_and_assurance_are_the_auditors() {
    let mut world = World::after_a_task();
    let strict = world.auditor.policy.clone();
    world.auditor.policy["roots"] = json!([SigningKey::generate().public()]);
    world.audit().assert_finds(&[], &["UNTRUSTED_ROOT"]);

    world.auditor.policy = strict.clone();
    world.auditor.know("database", SigningKey::generate().public());
    let audited = world.audit();
    audited.assert_finds(&[], &["UNKNOWN_OPERATOR"]);
    assert_eq!([&audited.hops()[1]["callee"]["listed"], &audited.hops()[1]["caller"]["listed"]], [false, true]);

    world.auditor.policy = strict;
    fs::write(world.auditor.path("guest.toml"), ca2ad_tests::Firmware::snp().policy()).unwrap();
    world.auditor.policy["evidence_policies"] = json!(["guest.toml"]);
    world.auditor.policy.as_object_mut().unwrap().remove("assurance");
    let audited = world.audit();
    audited.assert_finds(&[], &["LOW_ASSURANCE"]);
    for message in ["this run: ", "the callee that it accepted: "] {
        assert!(audited.0["findings"].to_string().contains(message), "{message}");
    }
}

#[test]
fn a_run_whose_agents_did_not_sign_its_keys_is_vouched_for_by_peers() {
    let mut world = World::new();
    world.database.boot(|boot| boot.agents.values_mut().for_each(|keys| keys.signature = None));
    world.query(world.ask("read"));
    world.audit().assert_finds(&[], &[]);
    let alone = world.auditor.audit_scribes(&[&world.database]);
    alone.assert_finds(&[], &["MISSING_BUNDLE", "UNKNOWN_OPERATOR", "UNPROVEN_AGENT"]);
    assert_eq!(alone.hops()[0]["basis"], "hearsay");
}

#[test]
fn a_task_through_a_reference_peer_has_gaps_and_claimed_parents() {
    let mut world = World::new();
    let admitted =
        world.planner.call(&mut world.researcher, Ask { extension: false, ..Ask::new(&world.granted, "research") });
    world.query(Ask { extension: false, ..world.ask("read").continuing(&admitted) });
    let (mut mallory, chain) = world.stranger();
    mallory.call(&mut world.database, Ask { extension: false, ..Ask::new(&chain, "read").continuing(&admitted) });
    let audited = world.auditor.audit_scribes(&[&world.planner, &world.database]);
    audited.assert_finds(&[], &["MISSING_PARENT", "REFERENCE_PEER"]);
    assert_eq!(shape(&audited), ["0 research admitted", "1 read admitted", "0 read admitted"]);
    assert_eq!([&audited.hops()[0]["basis"], &audited.hops()[1]["parent"]], ["hearsay", "claimed"]);
}

#[test]
fn a_policy_is_read_as_people_save_it_or_refused_with_the_cause() {
    let world = World::after_a_task();
    world.audit();
    let good = fs::read_to_string(world.auditor.path("policy.toml")).unwrap();
    let audit = |text: &str| {
        fs::write(world.auditor.path("mine.toml"), text).unwrap();
        world.auditor.run(&["audit", "--policy", "mine.toml", "planner", "researcher", "database"])
    };
    let root = world.root.public().to_string();
    assert_eq!(
        audit(&format!("\u{feff}{}", good.replace(&root, &root.to_uppercase()).replace('\n', "\r\n\r\n"))).code,
        Some(0)
    );
    for (text, cause) in [
        (format!("allow_gaps = []\n{good}"), "line 1: unknown field `allow_gaps`"),
        (format!("```toml\n{good}```"), "the line is a Markdown fence"),
        (good.replace("assurance = ", "assurance =\u{a0}"), "the invisible character U+00A0"),
        (good.replace("\"software\"", "“software”"), "the line has a curly quote"),
        (format!("allowed_gaps = [\"LOG_FORKED\"]\n{good}"), "'LOG_FORKED' is not a gap"),
        (format!("evidence_policies = [\"absent.toml\"]\n{good}"), "absent.toml"),
        (good.replace("assurance = \"software\"", ""), "hardware assurance needs evidence_policies"),
        (good.replace(&format!("\"{root}\""), ""), "roots is empty"),
        (good.replace(&root, "abc"), "expected 64 hex digits"),
        (format!("{good}twin = [\"{}\"]", world.planner.key()), "have the same key"),
    ] {
        let exit = audit(&text);
        assert!(exit.code == Some(2) && exit.stderr.contains(cause), "{cause}: {exit:?}");
    }
}

#[test]
fn the_manual_explains_every_code() {
    let page = include_str!("../../../../docs/audit.md");
    for code in Code::ALL {
        assert!(page.contains(&format!("`{code}`")), "{code}");
    }
}
