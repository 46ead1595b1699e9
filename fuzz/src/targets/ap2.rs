//! AP2: JWTs and SD-JWTs, both versions' mandates, checkouts, receipts, amounts, and their place in A2A.

use std::sync::LazyLock;

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use ca2ad_a2a::{Shape, Version, message::Kind};
use ca2ad_ap2::{
    binding::{self, Document},
    jwt::{self, hash},
    key::PrivateKey,
    money::Amount,
    trust::{Trusted, Users},
    v01::{self, Cart, Payment},
    v02::{Chain, Checkout, Family, Order, Receipt, Token, Usage, sign},
};
use ca2ad_profile::{
    crypto::Digest,
    json,
    text::{from_b64u, to_b64u},
};
use serde_json::{Value, json};

use crate::{Case, NOW, Printable, byte_seeds, committed, items, json_seeds, parse, signer::secret, text};

pub const CASES: &[Case] = &[
    Case { letter: b't', read: token, seeds: || byte_seeds(&[sign::root(closed_payment(), &KEY, NOW)]) },
    Case { letter: b'c', read: chain, seeds: chain_seeds },
    Case { letter: b'o', read: purchase, seeds: purchase_seeds },
    Case { letter: b'v', read: first_version, seeds: first_version_seeds },
    Case { letter: b'r', read: receipt, seeds: receipt_seeds },
    Case { letter: b'm', read: amount, seeds: || byte_seeds(&["19.99 USD", "1e3 JPY", "0.125 KWD"]) },
    Case { letter: b'd', read: document, seeds: document_seeds },
];

/// The user's, the agent's and the merchant's.
pub static KEY: LazyLock<PrivateKey> = LazyLock::new(|| PrivateKey::from_scalar(&secret(1)).unwrap());
static USERS: LazyLock<Users> =
    LazyLock::new(|| Users { keys: vec![Trusted::from_jwk("m", &KEY.public().to_jwk()).unwrap()], roots: Vec::new() });

/// Under any header, which `jwt::sign` would not write.
fn sign_jwt(header: &Value, payload: &Value) -> String {
    static PAIR: LazyLock<EcdsaKeyPair> = LazyLock::new(|| {
        let [x, y] = ["x", "y"].map(|name| from_b64u(KEY.public().bare_jwk()[name].as_str().unwrap()).unwrap());
        let point = [vec![4], x, y].concat();
        EcdsaKeyPair::from_private_key_and_public_key(&ECDSA_P256_SHA256_FIXED_SIGNING, secret(1).expose(), &point)
            .unwrap()
    });
    let signed = [header, payload].map(|part| to_b64u(&json::to_bytes(part))).join(".");
    format!("{signed}.{}", to_b64u(PAIR.sign(&SystemRandom::new(), signed.as_bytes()).unwrap().as_ref()))
}

fn token(bytes: &[u8]) -> Option<()> {
    let token = Token::parse(text(bytes)?).or_printable()?;
    assert_eq!(token.segments().iter().map(|segment| segment.text).collect::<Vec<_>>().join("~"), token.text);
    let _ = (token.issued_at(), token.claimed_family(), token.decode().or_printable());
    Chain::verify(&token, &USERS, Family::Payment, NOW).or_printable().map(drop)
}

/// Replaces placeholders, and then each `{"...": [salt, value]}` and `"_sd": [[salt, name, value]]` by its digest.
fn conceal(value: &mut Value, placeholders: &Value, disclosures: &mut String) {
    if let Some(meant) = value.as_str().and_then(|name| placeholders.get(name)) {
        *value = meant.clone();
    }
    value.as_array_mut().into_iter().flatten().for_each(|item| conceal(item, placeholders, disclosures));
    for (name, member) in value.as_object_mut().into_iter().flatten() {
        conceal(member, placeholders, disclosures);
        let hidden = match (name.as_str(), member) {
            ("_sd", Value::Array(listed)) => listed.as_mut_slice(),
            ("...", member) => std::slice::from_mut(member),
            _ => continue,
        };
        for disclosure in hidden.iter_mut().filter(|disclosure| disclosure.is_array()) {
            let text = to_b64u(&json::to_bytes(disclosure));
            disclosures.extend([&text, "~"]);
            *disclosure = hash(text).into();
        }
    }
}

/// A checkout, and the headers and claims of a chain's segments, all of which get signed.
fn chain(bytes: &[u8]) -> Option<()> {
    let input = parse(bytes)?;
    let signed_checkout = jwt::sign("JWT", &input["checkout"], &KEY);
    let mut placeholders =
        json!({"$key": KEY.public().bare_jwk(), "$jwt": signed_checkout, "$hash": hash(&signed_checkout)});
    let mut segments = Vec::new();
    for segment in items(&input["segments"]) {
        let (mut claims, mut disclosures) = (segment["claims"].clone(), "~".to_owned());
        conceal(&mut claims, &placeholders, &mut disclosures);
        let segment = sign_jwt(&segment["header"], &claims) + &disclosures;
        placeholders["$previous"] = hash(&segment).into();
        segments.push(segment);
    }
    let text = segments.join("~");
    let token = Token::parse(&text).or_printable()?;
    let chain = Chain::verify(&token, &USERS, token.claimed_family().unwrap_or(Family::Payment), NOW).or_printable()?;
    chain.check_address("a", Some("n")).or_printable()?;
    if chain.claimed_payment().is_none() {
        return chain.approved_checkout(&USERS.keys, NOW).or_printable().map(drop);
    }
    let checkout = Checkout::verify(&signed_checkout, &USERS.keys, NOW).or_printable()?;
    let order = Order { transaction_id: None, checkout: Some(&checkout), open_checkout_hashes: vec!["open"] };
    let usage = Usage { spent: 1, uses: 1, last_at: Some(0) };
    let payment = chain.approved_payment(&order, |_| usage, NOW).or_printable()?;
    assert_eq!(payment.amount, checkout.total);
    assert!(chain.opens().iter().filter_map(|open| open.budget()).all(|budget| payment.amount.minor < budget.minor));
    Some(())
}

fn merchant() -> Value {
    json!({"id": "m", "name": "M", "website": "https://m.example"})
}

fn checkout() -> Value {
    json!({
        "id": "c", "merchant": merchant(), "status": "ready_for_complete", "currency": "USD", "links": [],
        "line_items": [{"id": "1", "item": {"id": "atlas", "title": "Atlas", "price": 5}, "quantity": 1, "totals": []}],
        "totals": [{"type": "subtotal", "amount": 5}, {"type": "total", "amount": 5}], "expires_at": "2100-01-01T00:00:00Z",
    })
}

fn closed_payment() -> Value {
    json!({
        "vct": "mandate.payment.1", "transaction_id": "$hash", "payee": merchant(),
        "payment_amount": {"amount": 5, "currency": "USD"}, "payment_instrument": {"id": "card-1", "type": "card"},
        "pisp": {"legal_name": "l", "brand_name": "b", "domain_name": "d"}, "execution_date": "2030-01-01T00:00:00+01:00",
    })
}

fn terms() -> Value {
    parse(committed!("examples/bookshop/terms.json")).unwrap()
}

fn chain_seeds() -> Vec<Vec<u8>> {
    let (payment, hidden) = (closed_payment(), |value: Value| json!([{"...": ["salt", value]}]));
    let on_payment = json!([
        {"type": "payment.reference", "conditional_transaction_id": "open"},
        {"type": "payment.allowed_payees", "allowed": hidden(merchant())},
        {"type": "payment.allowed_payment_instruments", "allowed": [payment["payment_instrument"]]},
        {"type": "payment.allowed_pisps", "allowed": [payment["pisp"]]},
        {"type": "payment.execution_date", "not_before": "2020-01-01T00:00:00Z", "not_after": "2040-01-01T00:00:00Z"},
        {"type": "payment.agent_recurrence", "frequency": "MONTHLY", "max_occurrences": 2},
        {"type": "payment.amount_range", "currency": "USD", "min": 1, "max": 5},
        {"type": "payment.budget", "currency": "USD", "max": 0.06},
    ]);
    let on_checkout =
        json!([terms()["checkout"]["constraints"][0], {"type": "checkout.allowed_merchants", "allowed": [merchant()]}]);
    let order =
        json!({"vct": "mandate.checkout.1", "checkout_hash": "$hash", "_sd": [["salt", "checkout_jwt", "$jwt"]]});
    let families = [(Family::Payment, on_payment, payment), (Family::Checkout, on_checkout, order)];
    json_seeds(families.map(|(family, constraints, closed)| {
        let open = json!({"vct": family.open_vct(), "cnf": {"jwk": "$key"}, "exp": NOW, "constraints": constraints});
        let root = json!({"_sd_alg": "sha-256", "delegate_payload": hidden(open)});
        let hop =
            json!({"iat": NOW, "aud": ["a"], "nonce": "n", "sd_hash": "$previous", "delegate_payload": hidden(closed)});
        let segments = json!([
            {"header": {"alg": "ES256", "typ": "dc+sd-jwt"}, "claims": root},
            {"header": {"alg": "ES256", "typ": "kb+sd-jwt"}, "claims": hop},
        ]);
        json!({"checkout": checkout(), "segments": segments})
    }))
}

/// A user's terms and a merchant's checkout. What a shopper closes within them, a verifier must approve.
fn purchase(bytes: &[u8]) -> Option<()> {
    let mut input = parse(bytes).filter(Value::is_object)?;
    let checkout = Checkout::sign(input["offer"].clone(), &USERS.keys[0], &KEY, NOW).or_printable()?;
    assert_eq!(Checkout::verify_data(&checkout.to_data(), &USERS.keys, NOW).unwrap().total, checkout.total);

    let open = |family, terms: &Value| {
        let text = sign::root(sign::open(family, terms, KEY.public(), NOW, NOW).or_printable()?, &KEY, NOW);
        let chain = Chain::verify_open(&Token::parse(&text).or_printable()?, &USERS, family, KEY.public(), NOW);
        Some((chain.or_printable()?, text))
    };
    let (open_checkout, checkout_text) = open(Family::Checkout, &input["checkout"])?;
    let reference = json!({"type": "payment.reference", "conditional_transaction_id": hash(&checkout_text)});
    input["payment"].get_mut("constraints")?.as_array_mut()?.push(reference);
    let (open_payment, payment_text) = open(Family::Payment, &input["payment"])?;
    let opens = (&open_checkout, &open_payment);
    let purchase =
        sign::Purchase::within(opens, &checkout, &input["choices"], |_| Usage::default(), NOW).or_printable()?;

    let close = |family, open: &str, content| {
        let address = sign::Address { audience: "a", nonce: "n", issued_at: NOW };
        let hop = sign::Hop::new(&Token::parse(open).unwrap(), content, address, Digest([0; 32]));
        hop.check_limits().or_printable()?;
        Some(Chain::verify(&Token::parse(&hop.sign(&KEY)).unwrap(), &USERS, family, NOW).unwrap())
    };
    let ordered = close(Family::Checkout, &checkout_text, purchase.checkout)?;
    assert_eq!(ordered.approved_checkout(&USERS.keys, NOW).unwrap().digest, checkout.digest);
    let paid = close(Family::Payment, &payment_text, purchase.payment)?;
    assert_eq!(
        paid.approved_payment(&ordered.order(&checkout), |_| Usage::default(), NOW).unwrap().amount,
        checkout.total
    );
    Some(())
}

fn purchase_seeds() -> Vec<Vec<u8>> {
    let mut input = terms();
    (input["offer"], input["choices"]) = (checkout(), json!({"risk_data": {"score": 1}}));
    json_seeds([input])
}

/// An intent, a cart's contents and a payment response. `claims` are laid over those of the JWTs that we sign.
fn first_version(bytes: &[u8]) -> Option<()> {
    let input = parse(bytes)?;
    v01::check_intent(&input["intent"], NOW).or_printable()?;
    let overlaid = |text: &Value| {
        let text = text.as_str().unwrap();
        let (credential, last) = text.split_at(text.rfind('~').map_or(0, |at| at + 1));
        let mut jwt = jwt::Jwt::parse(last).unwrap();
        jwt.payload.as_object_mut().unwrap().extend(input["claims"].as_object().cloned().unwrap_or_default());
        Value::from(credential.to_owned() + &sign_jwt(&jwt.header, &jwt.payload))
    };
    let audiences = ["a".to_owned()];
    let mut mandate = Cart::sign(input["cart"].clone(), "m", &audiences, &KEY, NOW).or_printable()?;
    mandate["merchant_authorization"] = overlaid(&mandate["merchant_authorization"]);
    let cart = Cart::parse(&mandate).or_printable()?.verify(&USERS.keys, |_| "a", NOW).or_printable()?.cart;

    let contents = Payment::contents_for(&cart, input["response"].clone(), NOW).or_printable()?;
    let mut mandate = Payment::sign(contents, &cart, (&KEY, None), (&audiences, "n"), NOW);
    mandate["user_authorization"] = overlaid(&mandate["user_authorization"]);
    let payment = Payment::parse(&mandate).or_printable()?;
    let blind = |text: &str| Digest::of(text.as_bytes());
    payment.verify(&cart.terms(blind), blind, &USERS, ("a", Some("n")), NOW).or_printable()?;
    assert_eq!((payment.total, payment.claimed_cart()), (cart.total, Some(cart.hash())));
    Some(())
}

fn intent() -> Value {
    json!({"natural_language_description": "An atlas", "skus": ["a"], "intent_expiry": "2100-01-01T00:00:00+05:30"})
}

fn first_version_seeds() -> Vec<Vec<u8>> {
    let item = json!({"label": "Atlas", "amount": {"currency": "USD", "value": 19.99}, "refund_period": 30});
    let request = json!({
        "method_data": [{"supported_methods": "CARD", "data": {}}], "options": {"shipping_type": "pickup"},
        "details": {"id": "o", "display_items": [item], "total": item, "modifiers": [{"supported_methods": "CARD"}]},
    });
    let cart = json!({
        "id": "c", "user_cart_confirmation_required": true, "payment_request": request,
        "cart_expiry": "2100-01-01T00:00:00Z", "merchant_name": "M",
    });
    let response = json!({"method_name": "CARD", "shipping_address": {"address_line": ["a"]}});
    json_seeds([json!({"intent": intent(), "cart": cart, "response": response, "claims": {"aud": ["a"], "nbf": NOW}})])
}

fn receipt(bytes: &[u8]) -> Option<()> {
    let claims = parse(bytes)?;
    let read = |family| {
        let receipt = Receipt::read(&claims, family, NOW).or_printable()?;
        assert_eq!(Receipt::verify(&receipt.sign(&KEY, NOW), family, &USERS.keys, NOW), Ok(receipt));
        Some(())
    };
    read(Family::Checkout).or(read(Family::Payment))
}

fn receipt_seeds() -> Vec<Vec<u8>> {
    json_seeds([
        json!({"status": "Error", "error": "e", "error_description": "d", "iss": "i", "iat": NOW, "reference": "r"}),
        json!({
            "status": "Success", "iss": "i", "iat": NOW, "reference": "r", "order_id": "o", "payment_id": "p",
            "psp_confirmation_id": "a", "network_confirmation_id": "b",
        }),
    ])
}

/// A number, a space and a currency. The amount that we show must be the one that was given.
fn amount(bytes: &[u8]) -> Option<()> {
    let read = |text: &str| {
        let (number, currency) = text.split_once(' ')?;
        let major = serde_json::from_str::<f64>(number).ok()?;
        Some((major, Amount::from_major(major, currency.parse().or_printable()?).or_printable()?))
    };
    let (given, amount) = read(text(bytes)?)?;
    let (shown, again) = read(&amount.to_string()).unwrap();
    assert!(again == amount && (shown - given).abs() <= 2e-6, "{given} became {amount}");
    Some(())
}

/// An A2A request, reply or card.
fn document(bytes: &[u8]) -> Option<()> {
    binding::roles_of(parse(bytes).as_ref(), binding::SAMPLES_URI, &Default::default()).or_printable();
    let mut document = Document::parse(bytes).or_printable()?;
    let count = |parts: binding::Parts<'_>| {
        let found = binding::mandates(&parts, |_| true, &[]).or_printable()?.len();
        assert_eq!(found > 0, parts.has_mandates(), "a mandate would pass unread");
        (found > 0).then_some(())
    };
    let requests = [Version::V1, Version::V03].map(|version| document.request(version).or_printable().and_then(count));
    let replies = [Shape::V1, Shape::V03, Shape::V03Proto]
        .map(|shape| document.reply(shape, Kind::StreamItem, true).or_printable().flatten().and_then(count));
    requests.into_iter().chain(replies).flatten().next()
}

fn document_seeds() -> Vec<Vec<u8>> {
    let parts = json!([{"data": {"ap2.mandates.IntentMandate": intent()}}, {"data": {"risk_data": ""}}]);
    let message = json!({"messageId": "m", "role": "ROLE_USER", "parts": parts, "extensions": [binding::SAMPLES_URI]});
    let call = json!({"jsonrpc": "2.0", "method": "SendMessage", "params": {"message": message}});
    let task = json!({"id": "t", "status": {"state": 3}, "history": [message], "artifacts": [{"artifactId": "a", "parts": parts}]});
    let extensions = json!([{"uri": binding::SAMPLES_URI, "params": {"roles": ["merchant"]}}]);
    json_seeds([
        json!({"urn:ca2ad:a2a:v1/request": call}),
        json!({"jsonrpc": "2.0", "result": {"task": task}, "capabilities": {"extensions": extensions}}),
    ])
}
