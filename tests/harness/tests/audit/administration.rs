//! Entries that claim an administrator's word.

use ca2ad_admin::document::{Body, Target};
use ca2ad_ledger::event::{self, Event};
use ca2ad_profile::{crypto::SigningKey, extension::identity::LogId};
use ca2ad_tests::{Audited, Auditor, Root, Scribe, now};
use serde_json::{Value, json};

/// Audits a run that pins `pinned` and has these entries.
fn audit(pinned: Option<&SigningKey>, events: impl FnOnce(LogId) -> Vec<Event>) -> Audited {
    let (mut scribe, mut auditor) = (Scribe::new("worker", &[]), Auditor::new(Root::generate().public()));
    auditor.know("worker", scribe.key());
    scribe.boot(|boot| boot.administrator = pinned.map(SigningKey::public));
    for event in events(scribe.log_id) {
        scribe.append(event);
    }
    auditor.audit_scribes(&[&scribe])
}

fn body(log_id: LogId, serial: u64) -> Body {
    Body::new(Target::Node(log_id), serial, now(), now() + 3600)
}

fn applied(document: Value) -> Event {
    Event::Administration(event::Administration { document })
}

fn secret() -> Event {
    Event::Secret(event::Secret { name: "key".into() })
}

#[track_caller]
fn assert_bad(audited: &Audited, cause: &str) {
    assert!(!audited.is_verified());
    let message = audited.instance("BAD_ENTRY")["message"].as_str().unwrap();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn documents_of_the_pinned_key_are_counted() {
    let key = SigningKey::generate();
    let audited =
        audit(Some(&key), |log| vec![applied(body(log, 1).sign(&key)), secret(), applied(body(log, 2).sign(&key))]);
    audited.assert_finds(&[], &[]);
    assert_eq!(audited.0["proved"]["administration_documents"], 2);
}

#[test]
fn a_document_that_no_daemon_would_have_applied_is_a_bad_entry() {
    let key = SigningKey::generate();
    let one = |document: &dyn Fn(LogId) -> Value| audit(Some(&key), |log| vec![applied(document(log))]);
    assert_bad(&one(&|log| body(log, 1).sign(&SigningKey::generate())), "its signer is");
    assert_bad(&one(&|_| body(LogId([7; 16]), 1).sign(&key)), "it is for the node");
    assert_bad(&one(&|log| Body { expires_at: now() - 100, ..body(log, 1) }.sign(&key)), "expired");
    assert_bad(&one(&|_| json!([])), "no version");
    assert_bad(
        &audit(Some(&key), |log| [2, 1].map(|serial| applied(body(log, serial).sign(&key))).into()),
        "not above 2",
    );
    assert_bad(&audit(None, |log| vec![applied(body(log, 1).sign(&key))]), "pins no administrator");
    assert_bad(&audit(None, |_| vec![secret()]), "no administrator");
}
