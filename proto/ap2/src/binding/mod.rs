//! AP2 over A2A: the card entry, activation, and receiver checks 1 to 3.

mod card;
mod document;
mod key;

use std::collections::BTreeMap;

use ca2ad_a2a::negotiation::{self, Declared, EXTENSIONS_HEADER, OLD_EXTENSIONS_HEADER};
use ca2ad_profile::{json, text::quoted};
pub use card::{Role, Roles, card_entry, check_recipient, roles_of};
pub use document::{Document, Parts};
pub use key::DataKey;
use serde_json::Value;

use crate::{Reason, Result, demand, limits};

/// What the makers' samples use, for both versions.
pub const SAMPLES_URI: &str = "https://github.com/google-agentic-commerce/ap2/v1";
/// What the v0.1 document names. It is another extension, since URIs match exactly.
pub const DOCUMENT_URI: &str = "https://github.com/google-agentic-commerce/ap2/tree/v0.1";
pub const URIS: [&str; 2] = [SAMPLES_URI, DOCUMENT_URI];

pub type Headers = [(String, String)];

/// The keys that an endpoint takes, each with the roles that may send it.
pub type Accepts = BTreeMap<DataKey, Roles>;

/// A data part that passed check 2.
#[derive(Debug, Clone, Copy)]
pub struct Mandate<'a> {
    pub key: DataKey,
    pub body: &'a Value,
}

/// Check 1 on a request. One that needs no AP2 may leave an optional extension off.
pub fn check_activated(headers: &Headers, extension: &Declared, is_needed: bool) -> Result<()> {
    let optional = Declared { required: false, ..extension.clone() };
    let negotiated = negotiation::negotiate(headers, &[optional]).map_err(|fault| Reason::Malformed.because(fault))?;
    if !negotiated.activated.is_empty() || !(extension.required || is_needed) {
        return Ok(());
    }
    let reason = if extension.required { Reason::ExtensionRequired } else { Reason::NotActivated };
    Err(reason.because(format_args!(
        "the header {} does not list {}{}",
        negotiation::extensions_header(negotiated.version),
        extension.uri,
        mismatch(&extension.uri, |other| lists(headers, other))
    )))
}

/// Check 1 on a reply. The 1.x Python SDK sends no header, so the reply's own `extensions` count too.
pub fn check_echo(headers: &Headers, reply: &Parts, uri: &str) -> Result<()> {
    let echoes = |uri: &str| lists(headers, uri) || reply.extensions.contains(&uri);
    demand!(
        echoes(uri),
        NotActivated,
        "the reply echoes {uri} neither in a header nor in its extensions, so the peer did not apply AP2{}",
        mismatch(uri, echoes)
    );
    Ok(())
}

/// Check 2. With no `expected` key, a message may hold no mandate at all.
pub fn mandates<'a>(
    parts: &Parts<'a>,
    is_wanted: impl Fn(DataKey) -> bool,
    expected: &[DataKey],
) -> Result<Vec<Mandate<'a>>> {
    let refuse = |problem: std::fmt::Arguments| {
        let seen: Vec<_> = parts.keys().take(8).map(quoted).collect();
        Reason::DataKey.because(format_args!("{problem}; the data parts have the keys [{}]", seen.join(", ")))
    };
    let (mut found, mut bytes) = (Vec::<Mandate>::new(), 0);
    for members in parts.data.iter().filter_map(|data| data.as_object()) {
        let Some((name, body)) = members.iter().find(|(name, _)| DataKey::is_resembled_by(name)) else { continue };
        let key = name.parse().ok().filter(|&key| is_wanted(key));
        let key = key.ok_or_else(|| refuse(format_args!("this endpoint does not take {}", quoted(name))))?;
        if members.len() > 1 {
            return Err(refuse(format_args!("{key} must be the only key of its part")));
        }
        if !key.is_for_replies() && found.iter().any(|mandate| mandate.key == key) {
            return Err(refuse(format_args!("{key} is given twice")));
        }
        demand!(found.len() < limits::MANDATES, Limit, "the message has over {} mandates", limits::MANDATES);
        bytes += json::to_bytes(body).len();
        demand!(bytes <= limits::MANDATES_BYTES, Limit, "the mandates are over {} bytes", limits::MANDATES_BYTES);
        found.push(Mandate { key, body });
    }
    match expected.iter().find(|&&key| found.iter().all(|mandate| mandate.key != key)) {
        Some(missing) => Err(refuse(format_args!("no data part has the key {missing}"))),
        None => Ok(found),
    }
}

/// Check 3.
pub fn check_sender(key: DataKey, allowed: &Roles, sender: &Roles) -> Result<()> {
    demand!(
        !allowed.is_disjoint(sender),
        Role,
        "{key} is taken from the roles {}, and the sender has the roles {}",
        card::listed(allowed),
        card::listed(sender)
    );
    Ok(())
}

fn lists(headers: &Headers, uri: &str) -> bool {
    let is_ours =
        |name: &str| [EXTENSIONS_HEADER, OLD_EXTENSIONS_HEADER].iter().any(|it| it.eq_ignore_ascii_case(name));
    headers.iter().any(|(name, value)| is_ours(name) && value.split(',').any(|item| item.trim() == uri))
}

/// The end of a message, if the other side has AP2's other URI.
fn mismatch(uri: &str, has: impl Fn(&str) -> bool) -> String {
    let other = URIS.iter().find(|&&other| other != uri && has(other));
    other
        .map(|other| format!("; it has {other}, which is another extension: both sides must pin one uri"))
        .unwrap_or_default()
}
