//! The AP2 vectors. A reason in them is one of our codes, in lower case and without `AP2_`.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result, bail, ensure};
use ca2ad_a2a::{Version, message::Kind, negotiation::Declared};
use ca2ad_ap2::{
    Refusal,
    binding::{self, DataKey, Document, Roles},
    demand,
    trust::{Trusted, Users},
    v01,
    v02::{Chain, Checkout, Family, Order, Receipt, Token, Usage},
};
use ca2ad_profile::{crypto::Digest, json};
use serde_json::{Value, json};

use crate::{case::Case, suite::run_files};

/// A [`Refusal`] is a verdict. Any other error fails the case.
type Run = fn(&Vector) -> Result<()>;

const FILES: [(&str, Run); 7] = [
    ("envelope", envelope),
    ("v01_mandates", v01_mandate),
    ("v02_chain", payment),
    ("v02_payment", payment),
    ("v02_checkout", checkout),
    ("v02_pairs", pair),
    ("v02_receipts", receipt),
];

struct Vector {
    input: Case,
    keys: HashMap<String, Vec<Value>>,
    now: u64,
}

pub fn run(vectors: &Path) -> usize {
    let runs = HashMap::from(FILES);
    run_files(vectors, "ap2", &FILES.map(|(file, _)| file), |file, case| check(case, runs[file]))
}

fn check(case: &Case, run: Run) -> Result<()> {
    let vector = Vector { input: case.inner("input")?, keys: case.get("keys")?, now: case.get("now")? };
    let (verdict, reason, message) = match run(&vector) {
        Ok(()) => ("accept", "ok".to_owned(), String::new()),
        Err(error) => {
            let refusal: Refusal = error.downcast()?;
            ("reject", refusal.reason.name().trim_start_matches("AP2_").to_lowercase(), refusal.message)
        }
    };
    let expected = case.inner("expected")?;
    let wanted: (&str, &str) = (expected.get("verdict")?, expected.get("reason")?);
    ensure!(wanted == (verdict, &reason), "expected {wanted:?}, but we say {verdict}, {reason}: {message}");
    Ok(())
}

impl Vector {
    fn text(&self, key: &str) -> Option<&str> {
        self.input.0.get(key).and_then(Value::as_str)
    }

    fn list(&self, key: &str) -> &[Value] {
        self.input.0.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn trusted(&self, purpose: &str, party: &str) -> Result<Vec<Trusted>> {
        let jwks = self.keys.get(purpose).with_context(|| format!("the case has no {purpose} keys"))?;
        jwks.iter().map(|jwk| Trusted::from_jwk(party, jwk).map_err(|cause| anyhow::anyhow!("{cause}"))).collect()
    }

    fn users(&self, purpose: &str) -> Result<Users> {
        Ok(Users { keys: self.trusted(purpose, "user")?, ..Users::default() })
    }

    fn chain(&self, token: &str, audience: &str, family: Family) -> Result<Chain> {
        let chain = Chain::verify(&Token::parse(self.input.get(token)?)?, &self.users("root")?, family, self.now)?;
        chain.check_address(self.input.get(audience)?, Some(self.input.get("nonce")?))?;
        Ok(chain)
    }

    /// As the merchant whose latest checkout the case gives.
    fn approved_checkout(&self, chain: &Chain) -> Result<Checkout> {
        let latest: &str = self.input.get("checkout_jwt")?;
        let own = ca2ad_ap2::jwt::Jwt::parse(latest)?.payload["merchant"]["id"].take();
        let checkout =
            chain.approved_checkout(&self.trusted("merchant", own.as_str().unwrap_or_default())?, self.now)?;
        checkout.check_is_latest(Some(Digest::of(latest.as_bytes())))?;
        Ok(checkout)
    }
}

fn envelope(case: &Vector) -> Result<()> {
    let input = &case.input;
    let local = input.inner("local_extension")?;
    let extension = Declared { uri: local.get("uri")?, required: local.get("required")? };
    let version = Version::parse(input.get("version")?).context("the version is unknown")?;
    let expected: DataKey = input.get("expected_key")?;
    let body = input.value("message").or(input.value("artifact"))?;
    let mut document = Document::parse(&json::to_bytes(body))?;
    binding::check_activated(&input.get::<Vec<_>>("request_headers")?, &extension, true)?;
    let parts = if input.0.contains_key("message") {
        document.request(version)?
    } else {
        let parts = document.reply(version.rpc_shape(), Kind::Artifact, true)?.context("the artifact is an error")?;
        binding::check_echo(&input.get::<Vec<_>>("response_headers")?, &parts, &extension.uri)?;
        parts
    };
    let card = json!({"capabilities": {"extensions": [input.value("sender_extension")?]}});
    for mandate in binding::mandates(&parts, |key| key == expected, &[expected])? {
        let roles = binding::roles_of(Some(&card), &extension.uri, &Roles::new())?;
        binding::check_sender(mandate.key, &mandate.key.senders(), &roles)?;
        match mandate.key {
            DataKey::Intent => v01::check_intent(mandate.body, case.now)?,
            DataKey::Cart => drop(v01::Cart::parse(mandate.body)?),
            DataKey::Payment => drop(v01::Payment::parse(mandate.body)?),
            other => bail!("nothing here reads {other}"),
        }
    }
    Ok(())
}

fn v01_mandate(case: &Vector) -> Result<()> {
    let (input, now) = (&case.input, case.now);
    let mandate = match case.text("mandate_text") {
        Some(text) => json::parse_file(text.as_bytes()).map_err(Refusal::from)?,
        None => input.get("mandate")?,
    };
    match input.get("data_key")? {
        DataKey::Intent => v01::check_intent(&mandate, now)?,
        DataKey::Cart => {
            let (merchants, audience) = (case.trusted("merchant", input.get("issuer")?)?, input.get("audience")?);
            v01::Cart::parse(&mandate)?.verify(&merchants, |_| audience, now)?;
        }
        DataKey::Payment => {
            let blind = |text: &str| Digest::of(text.as_bytes());
            let cart = v01::Cart::parse(input.value("signed_cart")?)?.terms(blind);
            let address = (input.get("audience")?, Some(input.get("nonce")?));
            v01::Payment::parse(&mandate)?.verify(&cart, blind, &case.users("user_issuer")?, address, now)?;
        }
        other => bail!("{other} is not of v0.1"),
    }
    Ok(())
}

fn payment(case: &Vector) -> Result<()> {
    let chain = case.chain("token", "audience", Family::Payment)?;
    let mut usage = HashMap::<Digest, Usage>::new();
    let mut count = |chain: &Chain, amount: u64, earlier: &Value| {
        for open in chain.opens() {
            let Usage { spent, uses, last_at } = usage.entry(open.id).or_default();
            (*spent, *uses, *last_at) = (*spent + amount, *uses + 1, earlier["at"].as_u64().max(*last_at));
        }
    };
    for earlier in case.list("history") {
        count(&chain, earlier["amount"].as_u64().context("an earlier payment has no amount")?, earlier);
    }
    for earlier in case.list("accepted_before") {
        let token = Token::parse(earlier["token"].as_str().context("an earlier payment has no token")?)?;
        let accepted = Chain::verify(&token, &case.users("root")?, Family::Payment, case.now);
        let accepted = accepted.map_err(|cause| anyhow::anyhow!("an earlier token: {cause}"))?;
        demand!(accepted.id() != chain.id(), Replay, "it has the id of one that was accepted");
        count(&accepted, accepted.claimed_payment().context("an earlier token is no payment")?.amount.minor, earlier);
    }
    let order = Order {
        transaction_id: case.text("transaction_id"),
        checkout: None,
        open_checkout_hashes: case.text("open_checkout_hash").into_iter().collect(),
    };
    chain.approved_payment(&order, |open| usage.get(&open).copied().unwrap_or_default(), case.now)?;
    Ok(())
}

fn checkout(case: &Vector) -> Result<()> {
    case.approved_checkout(&case.chain("token", "audience", Family::Checkout)?).map(drop)
}

fn pair(case: &Vector) -> Result<()> {
    let order = case.chain("checkout_token", "checkout_audience", Family::Checkout)?;
    let checkout = case.approved_checkout(&order)?;
    let payment = case.chain("payment_token", "payment_audience", Family::Payment)?;
    payment.approved_payment(&order.order(&checkout), |_| Usage::default(), case.now)?;
    Ok(())
}

fn receipt(case: &Vector) -> Result<()> {
    let family = match case.input.get("kind")? {
        "payment" => Family::Payment,
        "checkout" => Family::Checkout,
        other => bail!("no receipt is of the kind {other}"),
    };
    let receipt = Receipt::verify(case.input.get("receipt")?, family, &case.trusted("receipt_issuer", "")?, case.now)?;
    Ok(receipt.check_answers(&Token::parse(case.input.get("mandate_token")?)?)?)
}
