//! Payment entries that no honest daemon writes.

use ca2ad_ledger::{
    event::Event,
    payment::{Action, Charge, Money, Payment},
};
use ca2ad_profile::crypto::Digest;

use crate::World;

fn payment(action: Action, mandate: &str, cents: u64, max_uses: Option<u64>) -> Event {
    let usd = |minor_units| Some(Money { minor_units, currency: "USD".to_owned() });
    let charges = vec![Charge { open: Digest::of(b"open"), budget: usd(5000), max_uses, expires_at: None }];
    Event::Payment(
        Payment {
            action,
            mandate: Some(Digest::of(mandate.as_bytes())),
            amount: usd(cents),
            charges,
            ..Payment::default()
        }
        .into(),
    )
}

#[test]
fn spending_past_a_budget_is_caught_unless_the_bundle_may_hide_a_release() {
    let mut world = World::new();
    for (action, mandate) in
        [(Action::Reserved, "a"), (Action::Released, "a"), (Action::Reserved, "b"), (Action::Paid, "b")]
    {
        world.planner.append(payment(action, mandate, 3000, None));
    }
    world.planner.append(payment(Action::Reserved, "c", 2000, None));
    world.audit().assert_finds(&[], &[]);
    let pruned = world.planner.pruned(|index, _| index != 2);
    world.auditor.audit_bytes(&[("a", pruned)]).assert_finds(&[], &["MISSING_CONTEXT", "PARTIAL_BUNDLE"]);

    // Neither a second release nor that of a paid mandate frees anything.
    for (action, mandate, cents) in
        [(Action::Released, "a", 3000), (Action::Released, "b", 3000), (Action::Reserved, "d", 1)]
    {
        world.planner.append(payment(action, mandate, cents, None));
    }
    let audited = world.audit();
    audited.assert_finds(&["BUDGET_EXCEEDED by planner"], &[]);
    assert!(audited.instance("BUDGET_EXCEEDED")["message"].as_str().unwrap().contains("50.01 USD"));

    let mut world = World::new();
    ["a", "b"].into_iter().for_each(|mandate| _ = world.planner.append(payment(Action::Reserved, mandate, 1, Some(1))));
    world.audit().assert_finds(&["BUDGET_EXCEEDED by planner"], &[]);
}

#[test]
fn a_release_of_what_a_verifier_accepted_is_disputed() {
    let mut world = World::new();
    world.planner.append(payment(Action::Reserved, "a", 1, None));
    world.database.append(payment(Action::Accepted, "a", 1, None));
    world.audit().assert_finds(&[], &[]);
    world.planner.append(payment(Action::Released, "a", 1, None));
    world.audit().assert_finds(&[], &["DISPUTED"]);
}

#[test]
fn a_payment_must_name_an_admission_of_its_own_ledger() {
    for (capability, found) in [("read", [].as_slice()), ("write", &["BAD_ENTRY by database"])] {
        let mut world = World::new();
        let admission = Some(world.query(world.ask(capability)).entry.hop.call_id);
        world.database.append(Event::Payment(Payment { covered: Some(true), admission, ..Payment::default() }.into()));
        world.audit().assert_finds(found, &[]);
    }
}
