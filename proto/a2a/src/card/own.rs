//! The operator's card, and the signed one that is made of it.

use std::collections::BTreeSet;

use ca2ad_profile::{
    crypto::SigningKey,
    extension, json, message,
    text::{quoted, to_b64u},
};
use serde_json::{Value, json};

use super::{Form, Result, extensions, legacy, malformed, schema::CARD};
use crate::negotiation::{Declared, fits_header};

pub const MAX_TEMPLATE_BYTES: usize = 256 << 10;

/// A valid 1.0 card with no signature and neither of our declarations.
#[derive(Debug, Clone)]
pub struct Template(Value);

impl Template {
    /// Reads a card of 1.0, 0.3 or both. Its signatures and any declarations of ours are dropped, so a card that was
    /// served can be fed back.
    pub fn from_file(bytes: &[u8]) -> Result<Self> {
        let (mut card, _) = super::parse(bytes, MAX_TEMPLATE_BYTES)?;
        card.as_object_mut().map(legacy::upgrade).transpose()?;
        CARD.normalise(&mut card, true);
        CARD.check(&card, "card")?;
        let is_served = |interface: &Value| legacy::version_of(interface).is_some() && interface["url"] != "";
        if !legacy::items(card.get("supportedInterfaces")).any(is_served) {
            return Err(malformed("the card needs an interface with a url and the protocolVersion 1.0 or 0.3"));
        }
        legacy::items(card.get("supportedInterfaces")).try_for_each(check_binding)?;
        let is_foreign = |entry: &&Value| entry["uri"] != message::URI && entry["uri"] != extension::URI;
        card["capabilities"]["extensions"] = extensions(&card).iter().filter(is_foreign).cloned().collect();
        let (template, mut seen) = (Self(card), BTreeSet::new());
        for Declared { uri, .. } in template.declared() {
            if !fits_header(&uri) {
                return Err(malformed(format_args!("no header can ask for the extension {}", quoted(&uri))));
            }
            if let Some(uri) = seen.replace(uri) {
                return Err(malformed(format_args!("the extension {} is declared twice", quoted(&uri))));
            }
        }
        Ok(template)
    }

    pub fn declared(&self) -> impl Iterator<Item = Declared> {
        extensions(&self.0).iter().map(Declared::of_entry)
    }

    /// The card with `declarations`, and a signature for each distinct form. The forms of a 1.0 card agree unless it
    /// has an empty value that means something, such as a security requirement with no scopes.
    pub fn sign(&self, declarations: &[Value], key: &SigningKey) -> Vec<u8> {
        let mut card = self.0.clone();
        card["capabilities"]["extensions"] = extensions(&self.0).iter().chain(declarations).cloned().collect();
        CARD.normalise(&mut card, true);
        if let Some(members) = card.as_object_mut() {
            legacy::add_old_members(members);
        }
        let protected = to_b64u(&json::canonical_of(&json!({"alg": "EdDSA", "kid": key.public(), "typ": "JOSE"})));
        let sign = |(_, payload): (Form, Vec<u8>)| {
            let signature = key.sign(format!("{protected}.{}", to_b64u(&payload)).as_bytes());
            json!({"protected": protected, "signature": to_b64u(&signature.0)})
        };
        card["signatures"] = Form::payloads(&card).into_iter().map(sign).collect();
        json::to_bytes(&card)
    }
}

/// Any name is legal, but no client would use an interface whose standard binding is misspelt.
fn check_binding(interface: &Value) -> Result<()> {
    let name = interface["protocolBinding"].as_str().unwrap_or_default();
    // An East Asian keyboard may type the full-width forms.
    let narrow = |c: char| if ('Ａ'..='ｚ').contains(&c) { char::from((u32::from(c) - 0xfee0) as u8) } else { c };
    let letters = |name: &str| -> String {
        name.chars().map(|c| narrow(c).to_ascii_uppercase()).filter(|c| c.is_alphanumeric()).collect()
    };
    match ["JSONRPC", "HTTP+JSON", "GRPC"].into_iter().find(|known| *known != name && letters(known) == letters(name)) {
        Some(known) => Err(malformed(format_args!("the binding {} must be written {known}", quoted(name)))),
        None => Ok(()),
    }
}
