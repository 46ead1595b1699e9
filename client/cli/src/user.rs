//! The user of a shopping agent: a key in a file that the agent cannot read, used without a daemon.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use ca2ad_ap2::{
    jwt::hash,
    key::{PrivateKey, PublicKey},
    trust::Trusted,
    v01::{Cart, Payment},
    v02::{
        Checkout, Family,
        sign::{self, Purchase},
    },
};
use ca2ad_profile::{
    Code,
    crypto::{SecretKey, random_id},
    json::Members,
    text::{from_b64u, to_b64u},
};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::{
    failure::{Failure, Result},
    files::{self, Destination, PRIVATE},
    output::{self, Output},
    payments::{parse_json, read_json, read_token},
    show, values,
};

const KEY_FILE_BYTES: usize = 16 << 10;

#[derive(Subcommand)]
pub enum Verb {
    /// Make a user's key and print its public half, for `user_keys`
    New {
        /// Where to write it, as a private JWK with mode 0600; never overwritten
        file: PathBuf,
    },
    /// Print the public half of a user's key
    Public {
        /// A private P-256 JWK, or - for standard input
        file: PathBuf,
    },
    Open(Open),
    Approve(Approve),
    Pay(Pay),
}

#[derive(Args)]
struct Signer {
    /// The user's key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// A new file for the result [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(Args)]
struct Merchant {
    /// The merchant's id
    #[arg(long, value_name = "ID")]
    merchant: String,
    /// The merchant's public JWK
    #[arg(long, value_name = "FILE")]
    merchant_key: PathBuf,
}

/// Sign the open checkout and payment mandates (v0.2) within which an agent may buy
#[derive(Args)]
pub struct Open {
    #[command(flatten)]
    signer: Signer,
    /// The agent's key, as `ca2actl payments key` prints it
    #[arg(long, value_name = "FILE")]
    to: PathBuf,
    /// JSON with "checkout" and "payment", each with its "constraints"; payment.reference is added
    #[arg(long, value_name = "FILE")]
    terms: PathBuf,
    /// How long they last, as 15m or 30d
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    lifetime: Duration,
}

/// Sign the closed checkout and payment mandates (v0.2) for one checkout
#[derive(Args)]
pub struct Approve {
    #[command(flatten)]
    signer: Signer,
    #[command(flatten)]
    merchant: Merchant,
    /// The checkout JWT, or the value of ap2.checkout
    #[arg(long, value_name = "FILE")]
    checkout: PathBuf,
    /// JSON with "payment_instrument", and optionally "pisp", "execution_date" and "risk_data"
    #[arg(long, value_name = "FILE")]
    details: PathBuf,
    /// The one verifier that may accept the payment
    #[arg(long, value_name = "AUDIENCE")]
    audience: String,
}

/// Sign the payment mandate (v0.1) for one cart
#[derive(Args)]
pub struct Pay {
    #[command(flatten)]
    signer: Signer,
    #[command(flatten)]
    merchant: Merchant,
    /// The CartMandate
    #[arg(long, value_name = "FILE")]
    cart: PathBuf,
    /// A PaymentResponse without its request_id, such as {"method_name": "CARD"}
    #[arg(long, value_name = "FILE")]
    response: PathBuf,
    /// Who may accept the payment; repeat it for each. The cart must be addressed to the first
    #[arg(long, value_name = "AUDIENCE", required = true)]
    audience: Vec<String>,
    /// The verifier's challenge [default: random]
    #[arg(long, value_name = "TEXT")]
    nonce: Option<String>,
    /// An issuer's SD-JWT whose cnf is the user's key [default: the key vouches for itself]
    #[arg(long, value_name = "FILE")]
    credential: Option<PathBuf>,
}

impl Verb {
    pub fn run(self, out: Output) -> Result<()> {
        let key = match self {
            Self::New { file } => create_key(&file)?,
            Self::Public { file } => read_key(&file)?,
            Self::Open(open) => return open.run(out),
            Self::Approve(approve) => return approve.run(out),
            Self::Pay(pay) => return pay.run(out),
        };
        let jwk = key.public().to_jwk();
        out.print(&jwk, &jwk)
    }
}

impl Open {
    fn run(self, out: Output) -> Result<()> {
        let holder = PublicKey::from_jwk(&read_json(&self.to)?).map_err(files::blame(&self.to))?;
        let (terms, key, now) = (read_json(&self.terms)?, read_key(&self.signer.key)?, show::now());
        let expires_at = now + self.lifetime.as_secs();
        let sign_both = || -> ca2ad_ap2::Result<Value> {
            let fields = Members::of(&terms, "the terms", Code::BadRequest)?.only(&["checkout", "payment"])?;
            let open =
                |family, terms| sign::open(family, terms, &holder, now, expires_at).map(|it| sign::root(it, &key, now));
            let checkout = open(Family::Checkout, fields.value("checkout")?)?;
            let mut constraints = fields.object("payment")?.array("constraints")?.to_vec();
            constraints.push(json!({"type": "payment.reference", "conditional_transaction_id": hash(&checkout)}));
            let mut payment = terms["payment"].clone();
            payment["constraints"] = constraints.into();
            Ok(json!({"open_checkout": checkout, "open_payment": open(Family::Payment, &payment)?}))
        };
        let signed = sign_both().map_err(files::blame(&self.terms))?;
        let text = format!("The agent with the key {} may buy until {}.", holder.thumbprint(), show::time(expires_at));
        self.signer.deliver(&signed, &text, &json!({"holder": holder.thumbprint(), "expires_at": expires_at}), out)
    }
}

impl Approve {
    fn run(self, out: Output) -> Result<()> {
        let (jwt, now) = (read_token(&self.checkout, "checkout_jwt")?, show::now());
        let checkout = Checkout::verify(&jwt, &[self.merchant.read()?], now).map_err(files::blame(&self.checkout))?;
        let (purchase, key) =
            (Purchase::direct(&checkout, &read_json(&self.details)?, now)?, read_key(&self.signer.key)?);
        let checkout_mandate = sign::root(purchase.checkout, &key, now);
        let payment_mandate = sign::root_for(Some(&self.audience), purchase.payment, &key, now);
        let signed = json!({"checkout_mandate": checkout_mandate, "payment_mandate": payment_mandate});
        let text = format!("Approved {} to {}.", checkout.total, show::clean(&checkout.signer));
        self.signer.deliver(&signed, &text, &json!({"amount": checkout.total.to_value()}), out)
    }
}

impl Pay {
    fn run(self, out: Output) -> Result<()> {
        let (mandate, merchant, now) = (read_json(&self.cart)?, self.merchant.read()?, show::now());
        let verified = Cart::parse(&mandate).and_then(|cart| cart.verify(&[merchant], |_| &self.audience[0], now));
        let verified = verified.map_err(files::blame(&self.cart))?;
        let (cart, response) = (&verified.cart, read_json(&self.response)?);
        let contents = Payment::contents_for(cart, response, now).map_err(files::blame(&self.response))?;
        let credential = self.credential.as_deref().map(|file| read_token(file, "credential")).transpose()?;
        let (key, nonce) = (read_key(&self.signer.key)?, self.nonce.unwrap_or_else(random_id));
        let signed = Payment::sign(contents, cart, (&key, credential.as_deref()), (&self.audience, &nonce), now);
        let text = format!("Approved {} to {}.", cart.total, show::clean(&verified.merchant));
        self.signer.deliver(&signed, &text, &json!({"amount": cart.total.to_value()}), out)
    }
}

impl Signer {
    fn deliver(&self, signed: &Value, text: &str, summary: &Value, out: Output) -> Result<()> {
        out.document(Destination::new(self.out.as_deref(), PRIVATE)?, signed, text, summary)
    }
}

impl Merchant {
    fn read(&self) -> Result<Trusted> {
        Trusted::from_jwk(&self.merchant, &read_json(&self.merchant_key)?).map_err(files::blame(&self.merchant_key))
    }
}

fn create_key(path: &Path) -> Result<PrivateKey> {
    if files::is_standard(path) {
        return Err(Failure::usage("a user's key is written to a file, never to standard output"));
    }
    let scalar = PrivateKey::generate_scalar();
    let key = PrivateKey::from_scalar(&scalar).expect("the scalar was made for it");
    let mut jwk = key.public().to_jwk();
    jwk["d"] = to_b64u(scalar.expose()).into();
    Destination::new(Some(path), PRIVATE)?.write(Zeroizing::new(output::pretty(&jwk)).as_bytes())?;
    Ok(key)
}

fn read_key(path: &Path) -> Result<PrivateKey> {
    let jwk = parse_json(path, &Zeroizing::new(files::read(path, KEY_FILE_BYTES)?))?;
    let scalar = jwk["d"].as_str().and_then(from_b64u).and_then(|d| SecretKey::from_slice(&Zeroizing::new(d)));
    let is_whole = |key: &PrivateKey| ["crv", "x", "y"].iter().all(|name| jwk[name] == key.public().bare_jwk()[name]);
    let key = scalar.as_ref().and_then(PrivateKey::from_scalar).filter(is_whole).ok_or_else(|| {
        let name = files::name(path);
        Failure::new("INVALID_KEY", format_args!("{name} is not a private P-256 JWK; `ca2actl user new` makes one"))
    })?;
    if fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o077 != 0) {
        output::warn(format_args!("others can read the user's key {}; run chmod 600 on it", files::name(path)));
    }
    Ok(key)
}
