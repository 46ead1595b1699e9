//! `card` and `card verify`.

use ca2ad_tests::sample_card;

use super::*;

#[tokio::test]
async fn the_printed_card_verifies_under_its_key_and_only_its_signed_part_is_shown() {
    let (shell, mut node) = Shell::with_node().await;
    shell.fails("card", "NOT_FOUND");
    let identity = shell.ok("identity").trim().to_owned();
    node.give_card("worker", &sample_card());
    node.config["agents"]["worker"]["peers"]["twin"] = json!({"identity": identity});
    node.reload().await.unwrap();
    shell.write("card.json", from_windows(&shell.ok("card").replacen('{', r#"{"note": "trust me","#, 1)));

    for trust in [format!("--key {identity}"), "--peer twin".to_owned()] {
        let ran = shell.run(&format!("card verify card.json {trust}"));
        assert_has(&ran.stderr, "'note'");
        assert!(ran.code == Some(0) && ran.stdout.contains("Atlas") && !ran.stdout.contains("trust me"), "{ran:?}");
        assert_eq!(shell.json(&format!("card verify card.json {trust}"))["form"], "sdk-1");
    }
    assert_has(&shell.fails(&format!("card verify card.json --key {OTHER}"), "INVALID_CARD"), "no signature verifies");
    shell.fails("card verify card.json --peer helper", "INVALID_CARD");
    shell.fails("card verify card.json --keys card.json", "INVALID_KEY");
    shell.fails("card verify card.json", "USAGE");
}
