//! Conversions for A2A's headers, errors and cards.

use ca2ad_a2a::{
    Fault,
    card::VerifiedCard,
    negotiation::{Header, Negotiated},
};
use ca2ad_api::v1;

use crate::node::A2aContext;

pub fn context(context: v1::A2aContext) -> A2aContext {
    A2aContext { headers: read_headers(context.headers), converted_to_v1: context.converted_to_v1 }
}

pub fn read_headers(headers: Vec<v1::Header>) -> Vec<(String, String)> {
    headers.into_iter().map(|header| (header.name, header.value)).collect()
}

pub fn headers(headers: Vec<Header>) -> Vec<v1::Header> {
    headers.into_iter().map(|(name, value)| v1::Header { name: name.to_owned(), value }).collect()
}

pub fn negotiated(Negotiated { version, activated, echo }: Negotiated) -> v1::Negotiated {
    v1::Negotiated { version: version.to_string(), activated, echo: headers(echo) }
}

pub fn error(Fault { kind, message }: Fault) -> v1::A2aError {
    v1::A2aError {
        code: kind.code(),
        reason: kind.reason().to_owned(),
        message,
        http_status: kind.http_status().into(),
    }
}

pub fn card(card: &VerifiedCard) -> v1::VerifiedCard {
    v1::VerifiedCard {
        payload: card.payload.clone(),
        form: card.form.name().to_owned(),
        unsigned_members: card.unsigned_members.clone(),
    }
}
