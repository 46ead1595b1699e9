//! Revocation statements and snapshots.

use ca2ad_profile::{
    Code, Result,
    chain::{Chain, Moment, Trust},
    crypto::SigningKey,
    json, limits,
    revocation::{RevocationCheck, Snapshot, Statement},
};
use serde_json::json;

use crate::fixture::*;

fn check(chain: &Chain, revocations: RevocationCheck<'_>, at: Moment) -> Result<()> {
    chain.verify(&Trust { revocations, at, ..trust(&[chain.root_key()]) }).map(drop)
}

fn after(statement: Statement, chain: &Chain, at: Moment) -> Result<()> {
    let file = json::to_bytes(&Snapshot { as_of: NOW, revocations: vec![statement] });
    let known = Snapshot::from_file(&file)?.to_set();
    check(chain, RevocationCheck { known: Some(&known), ..RevocationCheck::default() }, at)
}

#[test]
fn an_issuer_revokes_its_credential_and_everything_below() {
    let World { root, planner, grant, chain, .. } = World::new();
    for (revoker, target, cause) in
        [(&planner.key, &chain, "hop 1"), (&root, &chain, "hop 1"), (&root, &grant, "hop 0")]
    {
        let statement = Statement::sign_for_leaf(revoker, target, NOW).unwrap();
        assert_refused(after(statement, &chain, Moment::Live(NOW)), Code::Revoked, cause);
    }
}

#[test]
fn a_stranger_or_a_later_issuer_revokes_nothing() {
    let World { planner, grant, chain, .. } = World::new();
    for revoker in [&SigningKey::generate(), &planner.key] {
        assert_eq!(after(Statement::sign(revoker, grant.leaf().digest(), NOW), &chain, Moment::Live(NOW)), Ok(()));
        assert_refused(Statement::sign_for_leaf(revoker, &grant, NOW), Code::InvalidRevocation, "cannot revoke");
    }
}

#[test]
fn an_audit_counts_statements_made_by_then_and_a_live_check_counts_all() {
    let World { root, chain, .. } = World::new();
    let at = |moment| after(Statement::sign(&root, chain.leaf().digest(), NOW), &chain, moment);
    assert_eq!(at(Moment::Audit(NOW - 1)), Ok(()));
    assert_refused(at(Moment::Audit(NOW)), Code::Revoked, "revoked");
    assert_refused(at(Moment::Live(NOW - 1)), Code::Revoked, "revoked");
}

#[test]
fn a_later_statement_does_not_postpone_a_revocation() {
    let World { root, chain, .. } = World::new();
    let revocations = [NOW + 9, NOW, NOW + 5].map(|time| Statement::sign(&root, chain.leaf().digest(), time)).to_vec();
    let known = Snapshot { as_of: NOW, revocations }.to_set();
    let revocations = RevocationCheck { known: Some(&known), ..RevocationCheck::default() };
    assert_refused(check(&chain, revocations, Moment::Audit(NOW)), Code::Revoked, "revoked");
}

#[test]
fn one_bad_statement_spoils_a_snapshot() {
    let World { root, chain, .. } = World::new();
    let good = json::to_value(&Statement::sign(&root, chain.leaf().digest(), NOW));
    for (changes, cause) in [
        (json!({"issued_at": NOW + 1}), "does not verify"),
        (json!({"type": "other"}), "type"),
        (json!({"reason": "lost"}), "unknown member"),
    ] {
        let snapshot = json!({"as_of": NOW, "revocations": [good, with(good.clone(), changes)]});
        assert_refused(Snapshot::from_value(&snapshot), Code::InvalidRevocation, cause);
    }
}

#[test]
fn a_staleness_limit_needs_a_recent_snapshot_that_is_not_from_the_future() {
    let chain = World::new().chain;
    let dated = |as_of| {
        check(
            &chain,
            RevocationCheck { as_of, max_staleness: Some(60), ..RevocationCheck::default() },
            Moment::Live(NOW),
        )
    };
    assert_eq!([dated(Some(NOW - 60)), dated(Some(NOW + limits::CLOCK_SKEW))], [Ok(()), Ok(())]);
    assert_refused(dated(None), Code::RevocationUnknown, "there is none");
    assert_refused(dated(Some(NOW - 61)), Code::RevocationUnknown, "61 s old");
    assert_refused(dated(Some(NOW + limits::CLOCK_SKEW + 1)), Code::RevocationUnknown, "ahead");
}
