//! What an operator asks about payments: an agent's key, its budgets, and what a mandate says.

use std::path::{Path, PathBuf};

use ca2ad_ap2::{jwt::Jwt, v02::Token};
use ca2ad_audit::view::money as amount;
use ca2ad_client::payments::{Budget, Money};
use ca2ad_ledger::payment::Payment;
use ca2ad_profile::json;
use clap::Subcommand;
use serde_json::{Value, json};

use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    files,
    output::{self, Output},
    show::{self, Block},
    values,
};

/// Members whose strings are tokens themselves.
const TOKEN_MEMBERS: [&str; 9] = [
    "merchant_authorization",
    "user_authorization",
    "checkout_jwt",
    "open_checkout",
    "open_payment",
    "checkout_mandate",
    "payment_mandate",
    "ap2.mandates.CheckoutMandateSdJwt",
    "ap2.mandates.PaymentMandateSdJwt",
];

#[derive(Subcommand)]
pub enum Verb {
    /// Print the agent's payment key as a JWK, for users and for peers' configs
    Key,
    /// Show what is left of the agent's budgets
    Budget {
        /// An open payment mandate, or the file that `user open` wrote [default: every one in use]
        file: Option<PathBuf>,
    },
    /// Show what a mandate, a checkout or a receipt says, without verifying it
    Decode {
        /// A token, or JSON that holds some, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
    },
}

impl Verb {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        match self {
            Self::Key => {
                let key = json::parse_file(&daemon.agent().await?.describe_payments().await?.key)?;
                out.print(&key, &key)
            }
            Self::Budget { file } => {
                let open = file.as_deref().map(|file| read_token(file, "open_payment")).transpose()?;
                let budgets = daemon.agent().await?.budgets(open.as_deref()).await?;
                let shown: Vec<_> = budgets.iter().map(show_budget).collect();
                let text = if shown.is_empty() { "No open mandate is in use.".to_owned() } else { shown.join("\n") };
                out.print(text, &json!({"budgets": budgets.iter().map(budget_json).collect::<Vec<_>>()}))
            }
            Self::Decode { file } => {
                let decoded = match read_token_or_json(&file)? {
                    Value::String(token) => decode_token(&token).map_err(files::blame(&file))?,
                    document => decode_members(document),
                };
                let decoded = json!({"verified": false, "decoded": decoded});
                out.print(output::pretty(&decoded).trim_end(), &decoded)
            }
        }
    }
}

/// A bare token, or the one under `member` of a JSON object.
pub fn read_token(path: &Path, member: &str) -> Result<String> {
    let found = read_token_or_json(path)?;
    let token = found.get(member).unwrap_or(&found).as_str().map(str::to_owned);
    token.ok_or_else(|| {
        Failure::new("FILE_ERROR", format_args!("{} is no token, and has no {member}", files::name(path)))
    })
}

pub fn read_json(path: &Path) -> Result<Value> {
    parse_json(path, &files::read_document(path)?)
}

pub fn parse_json(path: &Path, bytes: &[u8]) -> Result<Value> {
    json::parse_file(bytes).map_err(|cause| Failure::new("FILE_ERROR", cause).context(files::name(path)))
}

fn read_token_or_json(path: &Path) -> Result<Value> {
    let bytes = files::read_document(path)?;
    match str::from_utf8(&bytes).map(values::trimmed) {
        // A token holds no space, so whatever wrapped its lines did no harm.
        Ok(text) if !text.starts_with(['{', '[', '"']) && !text.contains('\0') => {
            Ok(text.split_whitespace().collect::<String>().into())
        }
        _ => parse_json(path, &bytes),
    }
}

fn decode_token(text: &str) -> ca2ad_ap2::Result<Value> {
    let plain = |text| Jwt::parse(text).map(|jwt| json!({"header": jwt.header, "claims": jwt.payload}));
    let Some(end) = text.rfind('~') else { return plain(text) };
    let (chain, key_binding) = text.split_at(end + 1);
    let mut segments = Token::parse(chain)?.decode()?;
    if !key_binding.is_empty() {
        segments.push(plain(key_binding)?);
    }
    Ok(decode_members(segments.into()))
}

fn decode_members(value: Value) -> Value {
    let decode = |(name, value): (String, Value)| {
        let decoded = match value.as_str().filter(|_| TOKEN_MEMBERS.contains(&name.as_str())) {
            Some(token) => decode_token(token).unwrap_or_else(|cause| json!({"token": token, "error": cause.message})),
            None => decode_members(value),
        };
        (name, decoded)
    };
    match value {
        Value::Object(members) => members.into_iter().map(decode).collect(),
        Value::Array(items) => items.into_iter().map(decode_members).collect(),
        other => other,
    }
}

fn show_budget(budget: &Budget) -> String {
    let mut block = Block::new(format_args!("Open mandate {}", budget.id));
    for (label, money) in [("budget", &budget.limit), ("spent", &budget.spent), ("left", &budget.left)] {
        block.rows(label, money.iter().map(|money| amount(money.minor_units, &money.currency)));
    }
    block.row("uses", budget.max_uses.map_or(budget.uses.to_string(), |most| format!("{} of {most}", budget.uses)));
    for (label, time) in [("last used", budget.last_used_at), ("expires", budget.expires_at)] {
        block.rows(label, time.map(|time| show::when(time, show::now())));
    }
    block.to_string()
}

fn budget_json(budget: &Budget) -> Value {
    let money = |money: &Option<Money>| {
        money.as_ref().map(|it| json!({"minor_units": it.minor_units, "currency": it.currency}))
    };
    json!({
        "id": budget.id,
        "limit": money(&budget.limit),
        "spent": money(&budget.spent),
        "left": money(&budget.left),
        "uses": budget.uses,
        "max_uses": budget.max_uses,
        "last_used_at": budget.last_used_at,
        "expires_at": budget.expires_at,
    })
}

/// An entry in a line.
pub fn summary(payment: &Payment) -> String {
    let words = [
        json::to_value(&payment.action).as_str().map(str::to_owned),
        payment.data_key.as_ref().map(|key| key.trim_start_matches("ap2.mandates.").to_owned()),
        payment.mandate.map(show::short),
        payment.amount.as_ref().map(|money| amount(money.minor_units, &money.currency)),
        payment.peer_name.as_ref().map(|peer| format!("with {peer}")),
        payment.code.clone(),
        payment.admission.map(|call| format!("sealed in call {}", show::short(call))),
        (payment.covered == Some(false)).then(|| "(no holder proof covers it)".to_owned()),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
