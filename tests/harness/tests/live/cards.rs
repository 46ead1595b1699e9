//! A guest's card.

use ca2ad_tests::sample_card;

use super::*;

#[tokio::test]
async fn a_guests_card_lists_the_measurement_that_its_offers_prove() {
    let world = World::start_with("sev-snp", "tdx", |a, b| {
        a.node.give_card("a", &sample_card());
        b.node.give_card("b", &sample_card());
    });
    let World { a, b, .. } = &world.await;
    for (caller, callee) in [(a, b), (b, a)] {
        let card = callee.agent.get_card(Default::default()).await.unwrap().card;
        let terms = ca2ad_a2a::card::verify(&card, &[callee.agent.key().await.into()]).unwrap().terms;
        let AppraiseOfferResponse { platform, measurement, .. } = caller.agent.appraise(&callee.agent).await.unwrap();
        assert_eq!(terms.measurements, [ca2ad_a2a::card::Measurement { platform, measurement }]);
    }
}
