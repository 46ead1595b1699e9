//! A two-segment AP2 v0.2 chain, beside its two signature checks alone. No daemon takes part.

use std::{fmt, hint::black_box, time::Instant};

use anyhow::{Context, Result, ensure};
use ca2ad_ap2::{
    key::PrivateKey,
    trust::{Trusted, Users},
    v02::{
        Chain, Family, Order, Token, Usage,
        sign::{self, Address, Hop},
    },
};
use ca2ad_profile::crypto::{Digest, random};
use serde::Serialize;
use serde_json::json;

const TARGET: f64 = 2.0;
const NOW: u64 = 1_800_000_000;
/// The two are timed in turns this short, so that other load falls on both alike.
const TURN: u32 = 50;

/// Medians of the turns.
#[derive(Serialize)]
pub struct Figures {
    chain_us: f64,
    signatures_us: f64,
    ratio: f64,
}

pub fn measure(rounds: u16, calls: u32) -> Result<Figures> {
    let key = || PrivateKey::from_scalar(&PrivateKey::generate_scalar()).context("a key");
    let (user, agent) = (key()?, key()?);
    let (reference, transaction) = (ca2ad_ap2::jwt::hash("an open checkout"), ca2ad_ap2::jwt::hash("a checkout"));
    let text = chain(&user, &agent, &reference, &transaction)?;
    let users = Users { keys: vec![Trusted::from_jwk("user", &user.public().to_jwk())?], ..Users::default() };
    let order = Order { transaction_id: Some(&transaction), checkout: None, open_checkout_hashes: vec![&reference] };

    let whole = || {
        let chain = Chain::verify(&Token::parse(black_box(&text))?, &users, Family::Payment, NOW)?;
        chain.check_address("credential-provider", Some("n-1"))?;
        chain.approved_payment(&order, |_| Usage::default(), NOW)?;
        Ok(())
    };
    let token = Token::parse(&text)?;
    let signatures = || {
        let mut signed = token.segments().iter().zip([&user, &agent]);
        ensure!(signed.all(|(segment, key)| black_box(&segment.jwt).is_signed_by(key.public())), "a signature failed");
        Ok(())
    };
    let (mut chains, mut bare) = (Vec::new(), Vec::new());
    for _ in 0..u32::from(rounds) * calls / TURN {
        chains.push(microseconds(whole)?);
        bare.push(microseconds(signatures)?);
    }
    let [chain_us, signatures_us] = [chains, bare].map(|mut turns| {
        turns.sort_by(f64::total_cmp);
        turns[turns.len() / 2]
    });
    Ok(Figures { chain_us, signatures_us, ratio: chain_us / signatures_us })
}

fn chain(user: &PrivateKey, agent: &PrivateKey, reference: &str, transaction: &str) -> Result<String> {
    let payee = json!({"id": "m-books", "name": "Tide Books", "website": "https://books.example"});
    let terms = json!({"constraints": [
        {"type": "payment.reference", "conditional_transaction_id": reference},
        {"type": "payment.amount_range", "currency": "USD", "max": 2000},
        {"type": "payment.budget", "currency": "USD", "max": 50.0},
        {"type": "payment.agent_recurrence", "frequency": "ON_DEMAND"},
        {"type": "payment.allowed_payees", "allowed": [payee]},
    ]});
    let open = sign::root(sign::open(Family::Payment, &terms, agent.public(), NOW, NOW + 3600)?, user, NOW);
    let closed = json!({
        "vct": Family::Payment.closed_vct(),
        "transaction_id": transaction,
        "payee": payee,
        "payment_amount": {"amount": 1500, "currency": "USD"},
        "payment_instrument": {"id": "pi-1", "type": "card"},
    });
    let address = Address { audience: "credential-provider", nonce: "n-1", issued_at: NOW };
    Ok(Hop::new(&Token::parse(&open)?, closed, address, Digest(random())).sign(agent))
}

fn microseconds(work: impl Fn() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..TURN).try_for_each(|_| work())?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(TURN))
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { chain_us, signatures_us, ratio } = self;
        let verdict = if *ratio <= TARGET { "met" } else { "missed" };
        writeln!(
            f,
            "A two-segment AP2 chain: {chain_us:.0} us, and its signature checks alone {signatures_us:.0} us. \
             That is {ratio:.2} times; the target of at most {TARGET} is {verdict}."
        )
    }
}
