//! P-6 and P-9: offers in both directions.

use ca2ad_profile::{
    Code, Result,
    inbound::Requirement,
    link::CallerAttestation,
    message::Request,
    offer::{self, Assurance, EvidenceVerifier, Expected, NoVerifier, Offer, Role},
};
use serde_json::json;

use crate::fixture::*;

const MUTUAL: Plan<'static> = Plan { mutual: true, ..BASIC };

/// Stands where a verifier of evidence goes, to show what the profile does with its result.
struct Finds(Assurance);

impl EvidenceVerifier for Finds {
    fn verify(&self, _: &Offer) -> Result<Assurance> {
        Ok(self.0)
    }
}

fn claim_tdx(request: &mut Request) {
    request.caller_offer.as_mut().unwrap().platform = "tdx".to_owned();
}

#[track_caller]
fn assert_failed(world: &World, bytes: &[u8], cause: &str) {
    let denial = world.callee.denies(bytes, Code::AttestationFailed);
    assert!(denial.error.message.contains(cause), "{}", denial.error);
    assert_eq!(denial.hop.record.caller_attestation, CallerAttestation::Failed);
    assert!(denial.hop.caller.is_none());
}

#[test]
fn an_offer_must_be_for_our_nonce_its_own_key_and_the_right_role() {
    let world = World::new();
    let good = world.callee.unsigned_offer();
    assert_eq!(appraise(&good.to_value()).unwrap().assurance(), Assurance::Software);
    for (offer, cause) in [
        (Offer { nonce: "old".to_owned(), ..good.clone() }, "not ours"),
        (Offer { channel_key: world.planner.channel.public(), ..good.clone() }, "another key"),
        (Offer { role: Role::Caller, ..good.clone() }, "other role"),
    ] {
        assert_refused(appraise(&offer.to_value()), Code::AttestationFailed, cause);
    }
}

#[test]
fn hardware_evidence_is_refused_without_a_verifier() {
    let world = World::new();
    for platform in ["sev-snp", "tdx", "tpm", "Software-Only"] {
        let mut offer = Offer { platform: platform.to_owned(), ..world.callee.unsigned_offer() };
        offer.evidence.insert("raw_evidence", vec![1; 1184]);
        assert_refused(appraise(&offer.to_value()), Code::AttestationFailed, "no verifier");
    }
    assert_failed(&world, &world.dishonest(MUTUAL, claim_tdx), "no verifier");
}

#[test]
fn a_software_offer_never_passes_as_more() {
    let mut offer = World::new().callee.unsigned_offer();
    offer.evidence.insert("raw_evidence", vec![1; 1184]);
    let expected = |at_least, verifier| Expected { role: Role::Callee, nonce: NONCE, at_least, verifier };
    for at_least in [Assurance::Simulated, Assurance::Hardware] {
        let appraised = offer.clone().appraise(&expected(at_least, &Finds(Assurance::Hardware)));
        assert_refused(appraised, Code::AttestationFailed, "has software assurance");
    }
    assert!(offer.appraise(&expected(Assurance::Software, &NoVerifier)).unwrap().offer().evidence.is_empty());
}

#[test]
fn a_callee_gets_the_caller_attestation_that_it_demands() {
    use CallerAttestation::*;
    let offers = [
        (None, NotOffered, [true, false, false]),
        (Some(Assurance::Software), SoftwareOnly, [true, true, false]),
        (Some(Assurance::Simulated), SoftwareOnly, [true, true, false]),
        (Some(Assurance::Hardware), Hardware, [true, true, true]),
    ];
    let mut world = World::new();
    for (assurance, recorded, passes) in offers {
        for (demand, passes) in [Requirement::None, Requirement::Any, Requirement::Hardware].into_iter().zip(passes) {
            world.callee.require_attestation = demand;
            let bytes = match assurance {
                None => world.call(BASIC).bytes,
                Some(Assurance::Software) => world.call(MUTUAL).bytes,
                Some(found) => {
                    world.callee.verifier = Box::new(Finds(found));
                    world.dishonest(MUTUAL, claim_tdx)
                }
            };
            let callee = &world.callee;
            let hop =
                if passes { callee.admits(&bytes).hop } else { callee.denies(&bytes, Code::AttestationFailed).hop };
            assert_eq!(hop.record.caller_attestation, recorded);
        }
    }
}

#[test]
fn a_caller_offer_and_its_proof_of_possession_come_together() {
    let world = World::new();
    assert_failed(&world, &world.tampered(MUTUAL, |request| request.caller_possession = None), "without one");
    assert_failed(&world, &world.dishonest(MUTUAL, |request| request.caller_offer = None), "without a caller offer");
}

#[test]
fn a_relayed_caller_offer_fails_without_its_private_key() {
    let world = World::new();
    let bytes = world.dishonest(MUTUAL, |request| {
        let offer = request.caller_offer.as_mut().unwrap();
        *offer = Offer::software(world.planner.channel.public(), &offer.nonce, Role::Caller);
    });
    assert_failed(&world, &bytes, "MAC");
}

#[test]
fn a_proof_of_possession_fits_one_request_and_one_version() {
    let world = World::new();
    let earlier = world.request(MUTUAL).caller_possession;
    assert_failed(&world, &world.tampered(MUTUAL, |request| request.caller_possession = earlier), "MAC");
    let bytes = world.tampered(MUTUAL, |request| request.caller_possession.as_mut().unwrap().version.push('0'));
    assert_failed(&world, &bytes, "version");
}

#[test]
fn a_caller_offer_must_answer_the_proofs_challenge_as_a_caller() {
    let world = World::new();
    let another = world.callee.challenges.issue(NOW + 60);
    assert_failed(
        &world,
        &world.dishonest(MUTUAL, |request| request.caller_offer.as_mut().unwrap().nonce = another),
        "nonce",
    );
    let bytes = world.dishonest(MUTUAL, |request| request.caller_offer.as_mut().unwrap().role = Role::Callee);
    assert_failed(&world, &bytes, "other role");
}

#[test]
fn report_data_differs_by_platform_role_key_and_nonce() {
    let bindings = [
        ("tdx", Role::Callee, "ab", "c"),
        ("tdx", Role::Callee, "a", "bc"),
        ("tdx", Role::Caller, "ab", "c"),
        ("sev-snp", Role::Callee, "ab", "c"),
    ];
    let data = bindings.map(|(platform, role, key, nonce)| offer::report_data(platform, role, key, nonce).unwrap());
    assert!(data.iter().all(|data| data[32..] == [0; 32]));
    assert_eq!(std::collections::HashSet::from(data).len(), bindings.len());
    assert_refused(
        offer::report_data("software-only", Role::Callee, "a", "b"),
        Code::AttestationFailed,
        "binds no key",
    );
}

#[test]
fn a_record_made_in_software_claims_no_hardware() {
    let call = World::new().call(EXTENDED);
    let record = call.trace.value();
    let claims =
        json!([record["runtime"]["platform"], record["appraisal"]["status"], record["build_provenance"]["slsa_level"]]);
    assert_eq!(claims, json!(["software-only", "none", 0]));
}
