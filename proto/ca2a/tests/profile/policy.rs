//! P-5 with Cedar.

use ca2ad_profile::{Code, limits, offer::Assurance, policy::Policy};

use crate::fixture::*;

const PERMIT_ALL: &str = "permit (principal, action, resource);";

fn permit_when(condition: &str) -> String {
    format!("permit (principal, action, resource) when {{ {condition} }};")
}

#[test]
fn the_effective_scope_is_never_wider_than_the_grant_or_the_policy() {
    let chain = World::new().chain;
    let cedar = Policy::cedar(r#"permit (principal, action in [Action::"read", Action::"audit"], resource);"#).unwrap();
    for policy in [Policy::allow_list(scope(&["audit", "read"])), cedar] {
        assert_eq!(policy.effective_scope(&chain, None), scope(&["read"]));
    }
    assert_eq!(Policy::cedar(PERMIT_ALL).unwrap().effective_scope(&chain, None), scope(&["read", "write"]));
    assert_eq!(Policy::cedar("").unwrap().effective_scope(&chain, None), scope(&[]));
}

#[test]
fn cedar_is_told_who_is_calling() {
    let world = World::new();
    let (root, planner, caller) = (world.root.public(), world.planner.key.public(), world.caller.key.public());
    for condition in [
        format!(r#"context.caller.subject == "{caller}""#),
        format!(r#"context.caller.issuer == "{planner}" && context.caller.root == "{root}""#),
        "context.caller.depth == 1".to_owned(),
        r#"!context.caller.scope.contains("admin")"#.to_owned(),
    ] {
        let policy = Policy::cedar(&permit_when(&condition)).unwrap();
        assert!(policy.effective_scope(&world.chain, None).contains("read"), "{condition}");
        assert!(policy.effective_scope(&world.grant, None).is_empty(), "{condition}");
    }
}

#[test]
fn cedar_is_told_the_callers_appraised_assurance() {
    let mut world = World::new();
    world.callee.policy = Policy::cedar(&permit_when(r#"context.caller.assurance == "software""#)).unwrap();
    world.callee.admits(&world.call(Plan { mutual: true, ..BASIC }).bytes);
    world.callee.denies(&world.call(BASIC).bytes, Code::ScopeNotPermitted);
    assert!(world.callee.policy.effective_scope(&world.chain, Some(Assurance::Hardware)).is_empty());
}

#[test]
fn a_forbid_that_fails_to_evaluate_denies() {
    let overflows = "forbid (principal, action, resource) when { context.caller.depth + 9223372036854775807 > 0 };";
    let policy = Policy::cedar(&format!("{PERMIT_ALL}{overflows}")).unwrap();
    assert!(policy.effective_scope(&World::new().chain, None).is_empty());
}

#[test]
fn a_policy_that_could_not_work_is_refused_at_load() {
    for (source, cause) in [
        (format!("{PERMIT_ALL}\npermit ("), "line 2"),
        (permit_when("context.risk > 1"), "risk"),
        (permit_when("context.caller.depth == \"1\""), "line 1"),
        ("permit (principal == ?principal, action, resource);".to_owned(), "template"),
        (" ".repeat(limits::POLICY_BYTES + 1), "over the limit"),
    ] {
        assert_refused(Policy::cedar(&source), Code::Config, cause);
    }
    assert!(!Policy::cedar("\"\u{1b}[2J\n\"").unwrap_err().message.contains(char::is_control));
}

#[test]
fn a_deeply_nested_policy_is_refused_and_does_not_overflow_the_stack() {
    let times = 50_000;
    for condition in [
        format!("{}true{}", "(".repeat(times), ")".repeat(times)),
        format!("true{}", " && true".repeat(times)),
        format!("context{}", ".a".repeat(times)),
    ] {
        assert_refused(Policy::cedar(&permit_when(&condition)), Code::Config, "invalid Cedar policy");
    }
}

#[test]
fn a_policy_saved_on_windows_loads() {
    let policy = Policy::cedar(&format!("\u{feff}// all\r\n{PERMIT_ALL}\r\n")).unwrap();
    assert_eq!(policy.effective_scope(&World::new().chain, None), scope(&["read", "write"]));
}
