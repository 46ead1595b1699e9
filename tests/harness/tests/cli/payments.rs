//! `user` and `payments`.

use ca2ad_client::{
    Agent,
    payments::{Purchase, Request},
};
use ca2ad_profile::{crypto::Digest, json::to_bytes};

use super::*;

const TERMS: &str = r#"{
  "checkout": {"constraints": [{"type": "checkout.line_items",
    "items": [{"id": "r", "quantity": 1, "acceptable_items": [{"id": "atlas", "title": "Atlas"}]}]}]},
  "payment": {"payment_instrument": {"id": "card-1", "type": "card"},
    "constraints": [{"type": "payment.budget", "currency": "USD", "max": 19.99}]}
}"#;

/// One agent that is its own merchant and verifier, and trusts `user.jwk`. Its key is in `agent.jwk`.
async fn shop() -> (Shell, Node, Agent) {
    let shell = Shell::offline();
    let payments = json!({"id": "shop", "roles": ["shopper", "merchant"], "user_keys": [shell.ok("user new user.jwk")], "peers": {"buyer": {"roles": ["shopper"]}}});
    let peers = json!({"buyer": {"client_certificates": [Digest::of(b"buyer")]}});
    let mut node = Node::serving(json!({"shop": {"payments": payments, "peers": peers}})).await;
    let shell = Shell { socket: node.socket(), ..shell };
    let key = shell.ok("payments key");
    shell.write("agent.jwk", &key);
    node.config["agents"]["shop"]["payments"]["merchants"] = json!([{"id": "shop", "keys": [key]}]);
    node.config["agents"]["shop"]["payments"]["verifiers"] = json!({"self": {"audience": "shop", "key": key}});
    node.reload().await.unwrap();
    let agent = Agent::connect_to(node.socket()).await.unwrap();
    (shell, node, agent)
}

async fn checkout(agent: &Agent) -> String {
    let checkout = json!({
        "id": "c-1", "merchant": {"id": "shop", "name": "Shop"}, "status": "ready_for_complete", "currency": "USD", "links": [],
        "line_items": [{"id": "l", "item": {"id": "atlas", "title": "Atlas", "price": 1500}, "quantity": 1, "totals": []}],
        "totals": [{"type": "subtotal", "amount": 1500}, {"type": "total", "amount": 1500}],
    });
    agent.sign_checkout(to_bytes(&checkout)).await.unwrap().jwt
}

async fn accepts(agent: &Agent, parts: Value) {
    let message = json!({"messageId": "m", "role": "user", "parts": parts});
    let request = Request::new(to_bytes(&message), [("X-A2A-Extensions", ca2ad_ap2::binding::SAMPLES_URI)]);
    agent.check_request(request.client_certificate(Digest::of(b"buyer").to_string())).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_user_opens_a_budget_and_the_operator_sees_what_is_left() {
    let (shell, _node, agent) = shop().await;
    assert_eq!(shell.json("user public user.jwk").get("d"), None);
    shell.fails("user new user.jwk", "FILE_EXISTS");
    shell.fails("user public agent.jwk", "INVALID_KEY");
    let open = "user open --key user.jwk --to agent.jwk --terms terms.json --lifetime 1h";
    for (from, to, code) in
        [("19.99", "19.995", "AP2_AMOUNT"), ("payment.budget", "payment.limit", "AP2_UNRESOLVED_CONSTRAINT")]
    {
        shell.write("terms.json", TERMS.replace(from, to));
        assert!(shell.fails(open, code).contains("terms.json"));
    }
    shell.write("terms.json", format!("\u{feff}{}", TERMS.replace('\n', "\r\n")));
    shell.ok(&format!("{open} --out open.json"));
    assert_eq!(shell.json("payments budget"), json!({"budgets": []}));
    assert_eq!(shell.json("payments budget open.json")["budgets"][0]["left"]["minor_units"], 1999);

    let opens: Value = serde_json::from_str(&shell.read("open.json")).unwrap();
    let [open_checkout, open_payment] = ["open_checkout", "open_payment"].map(|name| opens[name].as_str().unwrap());
    let closed = agent
        .close_mandates(Purchase::new(open_checkout, open_payment, &checkout(&agent).await, "self"))
        .await
        .unwrap();
    let shown = shell.ok("payments budget");
    assert!(shown.contains("4.99 USD") && shown.contains("1 of 1"), "{shown}");
    assert!(shell.ok("ledger list").contains("reserved PaymentMandateSdJwt"));

    shell.write("closed.txt", format!("{}\r\n", closed.checkout_mandate));
    let decoded = shell.json("payments decode closed.txt");
    assert_eq!(decoded["verified"], false);
    assert_eq!(decoded["decoded"][1]["claims"]["delegate_payload"][0]["checkout_jwt"]["claims"]["id"], "c-1");
    shell.write("closed.txt", "not a token");
    shell.fails("payments decode closed.txt", "AP2_MALFORMED");
}

#[tokio::test]
async fn a_user_approves_a_checkout_or_pays_a_cart_directly() {
    let (shell, _node, agent) = shop().await;
    let signer = "--key user.jwk --merchant shop --merchant-key agent.jwk";
    shell.write("checkout.txt", checkout(&agent).await);
    shell.write("details.json", r#"{"payment_instrument": {"id": "card-1", "type": "card"}}"#);
    let approve = format!("user approve {signer} --checkout checkout.txt --details details.json --audience shop");
    let approved = shell.json(&approve);
    shell.write("payment.txt", approved["payment_mandate"].as_str().unwrap());
    assert_eq!(shell.json("payments decode payment.txt")["decoded"][0]["claims"]["aud"], "shop");
    let parts = json!([
        {"data": {"ap2.mandates.CheckoutMandateSdJwt": approved["checkout_mandate"]}},
        {"data": {"ap2.mandates.PaymentMandateSdJwt": approved["payment_mandate"]}},
    ]);
    accepts(&agent, parts).await;

    let total = json!({"label": "Atlas", "amount": {"currency": "JPY", "value": 1500}});
    let request = json!({"method_data": [{"supported_methods": "CARD"}], "details": {"id": "o-1", "display_items": [], "total": total}});
    let contents = json!({"id": "c", "user_cart_confirmation_required": true, "payment_request": request, "cart_expiry": "2999-01-01T00:00:00Z", "merchant_name": "Shop"});
    shell.write("cart.json", agent.sign_cart(to_bytes(&contents), ["shop"]).await.unwrap());
    shell.write("response.json", r#"{"method_name": "CARD"}"#);
    let pay = format!("user pay {signer} --cart cart.json --response response.json --audience shop");
    accepts(&agent, json!([{"data": {"ap2.mandates.PaymentMandate": shell.json(&pay)}}])).await;
    shell.write("cart.json", shell.read("cart.json").replace("1500", "150"));
    shell.fails(&pay, "AP2_HASH_MISMATCH");
}
