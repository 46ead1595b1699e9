//! Two daemons: a shopper at home, and two merchants and two credentials providers in town.

use std::{collections::BTreeMap, fmt::Debug, fs};

pub use ca2ad_ap2::binding::{DOCUMENT_URI, SAMPLES_URI as URI};
use ca2ad_ap2::{
    jwt::hash,
    key::{PrivateKey, PublicKey},
    v02::{Family, sign},
};
use ca2ad_api::v1::EntryFilter;
pub use ca2ad_client::{
    Agent,
    payments::{Checked, Closed, MandateStatus, Purchase, Refusal, Reply, Request, Reservation, Verdict},
};
pub use ca2ad_profile::json::to_bytes;
use ca2ad_profile::{
    crypto::{Digest, random_id},
    text::{from_b64u, to_b64u},
};
pub use ca2ad_tests::{Node, now};
use ca2ad_tests::{Root, sample_card};
pub use serde_json::{Value, json};

pub const INTENT: &str = "ap2.mandates.IntentMandate";
pub const CART: &str = "ap2.mandates.CartMandate";
pub const PAYMENT: &str = "ap2.mandates.PaymentMandate";
pub const CHECKOUT_SD: &str = "ap2.mandates.CheckoutMandateSdJwt";
pub const PAYMENT_SD: &str = "ap2.mandates.PaymentMandateSdJwt";
pub const HEADERS: [(&str, &str); 2] = [("A2A-Version", "1.0"), ("A2A-Extensions", URI)];
const TOWN: [&str; 4] = ["books", "toys", "wallet", "bank"];

pub struct Market {
    pub user: PrivateKey,
    pub root: Root,
    pub home: Node,
    pub town: Node,
    pub shopper: Agent,
    pub books: Agent,
    pub toys: Agent,
    /// Marked as giving final answers, as `bank` is too.
    pub wallet: Agent,
    pub bank: Agent,
}

#[derive(Clone)]
pub struct Opens {
    pub checkout: String,
    pub payment: String,
}

impl Market {
    pub async fn open() -> Self {
        let (user, root) = (new_key(), Root::generate());
        let agent = |id: &str, role: &str| {
            let payments = json!({"id": id, "roles": [role], "user_keys": [user.public().to_jwk().to_string()]});
            json!({"trusted_roots": [root.public()], "allow": ["buy"], "payments": payments})
        };
        let mut home = Node::new(json!({"shopper": agent("shopper", "shopper")}));
        let roles = ["merchant", "merchant", "credentials-provider", "credentials-provider"];
        let mut town = Node::new(TOWN.iter().zip(roles).map(|(name, role)| (*name, agent(name, role))).collect());
        home.give_card("shopper", &sample_card());
        TOWN.iter().for_each(|name| town.give_card(name, &sample_card()));
        tokio::join!(home.start(), town.start());

        let mut keys = BTreeMap::new();
        for name in TOWN {
            introduce(&mut home, "shopper", &town, name).await;
            introduce(&mut town, name, &home, "shopper").await;
            keys.insert(name, key_of(&connect(&town, name).await).await.to_string());
        }
        let merchants = json!(["books", "toys"].map(|id| json!({"id": id, "keys": [keys[id]]})));
        let verifiers =
            ["wallet", "bank"].map(|name| (name, json!({"audience": name, "key": keys[name], "final_answers": true})));
        for (name, _) in &verifiers {
            town.config["agents"][name]["payments"]["merchants"] = merchants.clone();
        }
        town.config["agents"]["books"]["payments"]["relays_to"] = json!(["wallet"]);
        home.config["agents"]["shopper"]["payments"]["merchants"] = merchants;
        home.config["agents"]["shopper"]["payments"]["verifiers"] = Value::from_iter(verifiers);
        tokio::try_join!(home.reload(), town.reload()).unwrap();
        Self {
            shopper: connect(&home, "shopper").await,
            books: connect(&town, "books").await,
            toys: connect(&town, "toys").await,
            wallet: connect(&town, "wallet").await,
            bank: connect(&town, "bank").await,
            user,
            root,
            home,
            town,
        }
    }

    /// For one atlas at a time, from either merchant, as often as `dollars` allow.
    pub async fn budget(&self, dollars: f64) -> Opens {
        self.opens(json!([
            {"type": "payment.agent_recurrence", "frequency": "ON_DEMAND"},
            {"type": "payment.amount_range", "currency": "USD", "max": 5000},
            {"type": "payment.budget", "currency": "USD", "max": dollars},
        ]))
        .await
    }

    pub async fn opens(&self, constraints: Value) -> Opens {
        opens(&self.user, &PublicKey::from_jwk(&key_of(&self.shopper).await).unwrap(), constraints)
    }

    /// A checkout of `books`, to be paid through `wallet`.
    pub async fn purchase(&self, opens: &Opens, cents: u64) -> Purchase {
        opens.purchase(&self.books.sign_checkout(to_bytes(&checkout("books", cents))).await.unwrap().jwt)
    }

    pub async fn close(&self, opens: &Opens, cents: u64) -> ca2ad_client::Result<Closed> {
        self.shopper.close_mandates(self.purchase(opens, cents).await).await
    }

    /// In cents.
    pub async fn left(&self, opens: &Opens) -> u64 {
        self.shopper.budgets(Some(&opens.payment)).await.unwrap().remove(0).left.unwrap().minor_units
    }
}

impl Opens {
    pub fn purchase(&self, checkout_jwt: &str) -> Purchase {
        Purchase::new(&self.checkout, &self.payment, checkout_jwt, "wallet")
            .details(r#"{"payment_instrument": {"id": "card-4242", "type": "card"}}"#)
    }
}

pub fn opens(user: &PrivateKey, holder: &PublicKey, mut constraints: Value) -> Opens {
    let sign = |family, constraints| {
        let content = sign::open(family, &json!({"constraints": constraints}), holder, now(), now() + 3600);
        sign::root(content.unwrap(), user, now())
    };
    let items = json!([{"id": "r", "quantity": 1, "acceptable_items": [{"id": "atlas", "title": "Atlas"}]}]);
    let checkout = sign(Family::Checkout, json!([{"type": "checkout.line_items", "items": items}]));
    constraints.as_array_mut().unwrap().extend([
        json!({"type": "payment.reference", "conditional_transaction_id": hash(&checkout)}),
        json!({"type": "payment.allowed_payees", "allowed": [{"id": "spare", "name": ""}, {"id": "books", "name": ""}, {"id": "toys", "name": ""}]}),
    ]);
    Opens { checkout, payment: sign(Family::Payment, constraints) }
}

pub fn checkout(merchant: &str, cents: u64) -> Value {
    json!({
        "id": random_id(), "merchant": {"id": merchant, "name": "A shop"}, "status": "ready_for_complete", "currency": "USD",
        "line_items": [{"id": "l", "item": {"id": "atlas", "title": "Atlas", "price": cents}, "quantity": 1, "totals": []}],
        "totals": [{"type": "subtotal", "amount": cents}, {"type": "total", "amount": cents}], "links": [],
        "buyer": {"email": "buyer@mail.example"},
    })
}

pub fn intent() -> Value {
    json!({"natural_language_description": "An atlas", "intent_expiry": ca2ad_ap2::time::format(now() + 600)})
}

/// A 1.0 message with one data part for each.
pub fn message(parts: &[(&str, Value)]) -> Value {
    let parts: Vec<_> = parts.iter().map(|(key, body)| json!({"data": {*key: body}})).collect();
    json!({"messageId": "m-1", "role": "ROLE_USER", "parts": parts})
}

pub fn from_shopper(parts: &[(&str, Value)]) -> Request {
    Request::new(to_bytes(&message(parts)), HEADERS).client_certificate(certificate("shopper"))
}

pub async fn present(verifier: &Agent, closed: &Closed) -> Result<Checked, Refusal> {
    verifier.check_request(both(closed)).await.unwrap()
}

pub fn both(closed: &Closed) -> Request {
    from_shopper(&[(PAYMENT_SD, json!(closed.payment_mandate)), (CHECKOUT_SD, json!(closed.checkout_mandate))])
}

/// The digest of the client certificate that peers know an agent by.
pub fn certificate(agent: &str) -> String {
    Digest::of(agent.as_bytes()).to_string()
}

#[track_caller]
pub fn failure<T: Debug>(result: ca2ad_client::Result<T>) -> String {
    result.expect_err("the call should have failed").code().to_owned()
}

#[track_caller]
pub fn refused<T: Debug>(result: ca2ad_client::Result<Result<T, Refusal>>, code: &str) -> Refusal {
    let refusal = result.unwrap().expect_err("the message should have been refused");
    assert_eq!(refusal.code, code, "{}", refusal.message);
    refusal
}

/// The bodies of an agent's payment entries.
pub async fn payments(node: &Node, agent: &str) -> Vec<Value> {
    let entries = node.client(agent).entries(EntryFilter { kinds: vec!["payment".into()], ..Default::default() }).await;
    let entries = entries.iter().map(|entry| serde_json::from_slice::<Value>(&entry.json).unwrap());
    entries.filter(|entry| entry["agent"] == agent).map(|mut entry| entry["body"].take()).collect()
}

/// Without the first disclosure of its first segment: a payee that is not needed.
pub fn hide_a_payee(token: &str) -> String {
    let mut parts: Vec<_> = token.split('~').collect();
    assert!(String::from_utf8(from_b64u(parts.remove(1)).unwrap()).unwrap().contains("spare"));
    parts.join("~")
}

/// With `n - s` in place of the `s` of its last JWT, which verifies as well.
pub fn flip_s(token: &str) -> String {
    let order = hex::decode("ffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551").unwrap();
    let (signed, rest) = token.rsplit_once('.').unwrap();
    let (signature, disclosures) = rest.split_at(86);
    let (mut signature, mut borrow) = (from_b64u(signature).unwrap(), false);
    for (s, n) in signature[32..].iter_mut().zip(order).rev() {
        (*s, borrow) = n.borrowing_sub(*s, borrow);
    }
    format!("{signed}.{}{disclosures}", to_b64u(&signature))
}

pub fn new_key() -> PrivateKey {
    PrivateKey::from_scalar(&PrivateKey::generate_scalar()).unwrap()
}

pub async fn key_of(agent: &Agent) -> Value {
    serde_json::from_slice(&agent.describe_payments().await.unwrap().key).unwrap()
}

pub async fn connect(node: &Node, agent: &str) -> Agent {
    Agent::connect_to(node.socket()).await.unwrap().named(agent)
}

/// Gives `agent` the current card of `peer`, from the next reload.
pub async fn introduce(node: &mut Node, agent: &str, other: &Node, peer: &str) {
    let (client, file) = (other.client(peer), format!("{peer}.json"));
    fs::write(node.path(&file), client.get_card(Default::default()).await.unwrap().card).unwrap();
    node.config["agents"][agent]["peers"][peer] = json!({
        "identity": client.key().await, "assurance": "software", "card": file, "client_certificates": [certificate(peer)],
    });
}
