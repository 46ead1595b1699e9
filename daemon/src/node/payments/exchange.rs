//! Whole A2A messages: what may leave, receiver checks 1 to 3, and the entries for what came in.

use std::{borrow::Cow, collections::HashSet};

use ca2ad_a2a::{
    Version,
    message::Kind,
    negotiation::{self, Declared},
};
use ca2ad_ap2::{
    Reason as Why, Refusal,
    binding::{self, DataKey, Document, Mandate, Parts},
    v02::{Family, Token},
};
use ca2ad_ledger::payment::Payment;
use ca2ad_profile::crypto::Digest;
use serde_json::Value;

use super::{Status, Teller, Verified, receive::Context};
use crate::{
    failure::{Failure, Result, overloaded},
    node::{A2aContext, PeerKey},
};

/// The share of refusals for all admitted callers that are not peers. No peer can have this name.
const ADMITTED: &str = "(admitted)";

pub enum Sender {
    Admission(String),
    ClientCertificate(Digest),
}

pub struct Request {
    pub message: Vec<u8>,
    pub a2a: A2aContext,
    pub sender: Option<Sender>,
    pub expected: Vec<DataKey>,
    pub nonce: Option<String>,
    pub open_checkout_hash: Option<String>,
    pub dry_run: bool,
}

pub struct Reply {
    pub peer: String,
    /// Empty for the one that the config loads.
    pub card: Vec<u8>,
    pub message: Vec<u8>,
    pub kind: Kind,
    pub http_json: bool,
    pub request: A2aContext,
    pub headers: Vec<(String, String)>,
    pub require_echo: bool,
    pub echoed_earlier: bool,
    pub expected: Vec<DataKey>,
}

pub type Checked<T> = std::result::Result<T, Refused>;

#[derive(Default)]
pub struct Passed {
    pub mandates: Vec<Verified>,
    pub peer: Option<String>,
    pub covered: bool,
    pub risk_data: Option<Value>,
    pub echoed: bool,
    pub index: Option<u64>,
}

pub struct Refused {
    pub refusal: Refusal,
    pub receipts: Vec<(DataKey, String)>,
    pub index: Option<u64>,
}

/// Who sent a message, and how far its checks have come.
#[derive(Default)]
struct Case {
    peer: Option<String>,
    is_admitted: bool,
    /// Absent for a message of our own.
    covered: Option<bool>,
    /// The call whose sealed payload the message is.
    admission: Option<Digest>,
    /// The mandate that is being checked.
    key: Option<DataKey>,
    /// The closed v0.2 mandates of a message that passed checks 1 to 3.
    tokens: Vec<(DataKey, String)>,
}

impl Teller<'_> {
    /// Returns the URI to activate, and the keys of the mandates.
    pub fn check_send(
        &mut self,
        peer: &str,
        card: &[u8],
        message: &[u8],
        a2a: &A2aContext,
    ) -> Result<Checked<(String, Vec<DataKey>)>> {
        let (card, uri) = (self.card_of(peer, card)?, self.config.uri_of(peer));
        let check = || -> Result<_> {
            let document = Document::parse(message)?;
            let mandates = binding::mandates(&document.request(version(a2a)?)?, |_| true, &[])?;
            if !mandates.is_empty() {
                binding::check_recipient(card.as_deref(), uri, &self.config.assigned_roles(peer), &mandates)?;
            }
            Ok((uri.to_owned(), mandates.iter().map(|mandate| mandate.key).collect()))
        };
        match check() {
            Ok(cleared) => Ok(Ok(cleared)),
            Err(failure) => self.refuse(Case { peer: Some(peer.to_owned()), ..Case::default() }, failure).map(Err),
        }
    }

    pub fn check_request(&mut self, request: &Request) -> Result<Checked<Passed>> {
        let mut case = self.authenticate(request)?;
        let mut check = || -> Result<_> {
            let extension = &self.config.extension;
            binding::check_activated(&request.a2a.headers, extension, !request.expected.is_empty())?;
            let document = Document::parse(&request.message)?;
            let parts = document.request(version(&request.a2a)?)?;
            binding::check_activated(&request.a2a.headers, extension, parts.has_mandates())?;
            let mandates = binding::mandates(&parts, |key| self.takes(key, &request.expected), &request.expected)?;
            let card = case.peer.as_ref().map(|peer| self.card_of(peer, &[])).transpose()?.flatten();
            self.check_roles(&mut case, &mandates, card.as_deref(), &extension.uri)?;
            let context = Context::new(request.nonce.as_deref(), request.open_checkout_hash.as_deref());
            self.verify_all(&mut case, &parts, mandates, context)
        };
        match (check(), request.dry_run) {
            (Ok(mut passed), true) => {
                let accepted = passed.mandates.iter_mut().filter(|mandate| mandate.status == Status::Accepted);
                accepted.for_each(|mandate| mandate.status = Status::Verified);
                Ok(Ok(passed))
            }
            (Err(failure), true) => {
                Ok(Err(Refused { refusal: failure.refusal().ok_or(failure)?, receipts: Vec::new(), index: None }))
            }
            (checked, false) => self.conclude(case, checked),
        }
    }

    pub fn check_reply(&mut self, reply: &Reply) -> Result<Checked<Passed>> {
        let (card, uri) = (self.card_of(&reply.peer, &reply.card)?, self.config.uri_of(&reply.peer));
        let mut case = Case { peer: Some(reply.peer.clone()), covered: Some(false), ..Case::default() };
        let mut check = || -> Result<_> {
            let (mut document, version) = (Document::parse(&reply.message)?, version(&reply.request)?);
            let shape = if reply.http_json { version.rest_shape() } else { version.rpc_shape() };
            let Some(parts) = document.reply(shape, reply.kind, !reply.http_json)? else {
                return Ok(Passed::default());
            };
            let echo = if reply.echoed_earlier { Ok(()) } else { binding::check_echo(&reply.headers, &parts, uri) };
            let echoed = echo.is_ok();
            if reply.require_echo || parts.has_mandates() {
                binding::check_activated(&reply.request.headers, &Declared { uri: uri.into(), required: false }, true)?;
                echo?;
            }
            let takes = |key: DataKey| key.is_for_replies() && self.takes(key, &reply.expected);
            let mandates = binding::mandates(&parts, takes, &reply.expected)?;
            self.check_roles(&mut case, &mandates, card.as_deref(), uri)?;
            Ok(Passed { echoed, ..self.verify_all(&mut case, &parts, mandates, Context::default())? })
        };
        let checked = check();
        self.conclude(case, checked)
    }

    fn authenticate(&self, request: &Request) -> Result<Case> {
        let (agent, clear) = (&self.access.agent, Case { covered: Some(false), ..Case::default() });
        Ok(match &request.sender {
            None => clear,
            Some(Sender::ClientCertificate(digest)) => Case {
                peer: self.access.find_peer(PeerKey::ClientCertificate(*digest)).ok().map(|(name, _)| name),
                ..clear
            },
            Some(Sender::Admission(handle)) => {
                let admission = agent.tasks.admissions.get(handle)?;
                let covered = admission.payload_digest == Some(Digest::of(&request.message));
                Case {
                    peer: agent.config.peer_with_identity(admission.caller).map(str::to_owned),
                    is_admitted: true,
                    covered: Some(covered),
                    admission: covered.then_some(admission.call_id),
                    ..clear
                }
            }
        })
    }

    fn takes(&self, key: DataKey, expected: &[DataKey]) -> bool {
        self.config.accepts.contains_key(&key) && (expected.is_empty() || expected.contains(&key))
    }

    fn check_roles(&self, case: &mut Case, mandates: &[Mandate], card: Option<&Value>, uri: &str) -> Result<()> {
        for &Mandate { key, .. } in mandates {
            case.key = Some(key);
            let stranger = || Why::Role.because("the sender is not authenticated as a peer, so it has no role");
            let peer = case.peer.as_ref().ok_or_else(stranger)?;
            let roles = binding::roles_of(card, uri, &self.config.assigned_roles(peer))?;
            binding::check_sender(key, &self.config.accepts[&key], &roles)?;
        }
        Ok(())
    }

    fn verify_all(
        &self,
        case: &mut Case,
        parts: &Parts,
        mut mandates: Vec<Mandate>,
        mut context: Context,
    ) -> Result<Passed> {
        mandates.sort_by_key(|mandate| mandate.key);
        let closed = mandates.iter().filter(|mandate| family_of(mandate.key).is_some());
        case.tokens = closed.filter_map(|mandate| Some((mandate.key, mandate.body.as_str()?.to_owned()))).collect();
        let mut verified = Vec::new();
        for mandate in mandates {
            case.key = Some(mandate.key);
            let named = |failure: Failure| failure.reason.because(format_args!("{}: {failure}", mandate.key));
            verified.push(self.verify(mandate, &mut context).map_err(named)?);
        }
        Ok(Passed {
            mandates: verified,
            peer: case.peer.clone(),
            covered: case.admission.is_some(),
            risk_data: parts.risk_data().cloned(),
            ..Passed::default()
        })
    }

    fn conclude(&mut self, case: Case, checked: Result<Passed>) -> Result<Checked<Passed>> {
        let passed = match checked {
            Ok(passed) => passed,
            Err(failure) => return self.refuse(case, failure).map(Err),
        };
        // Reading a task again shows the same carts again.
        let (offers, mut listed) = (&self.book().offers, HashSet::new());
        let is_new = |entry: &&Payment| {
            entry.offer.as_ref().and(entry.mandate).is_none_or(|hash| !offers.has(hash) && listed.insert(hash))
        };
        let entries = passed.mandates.iter().map(|mandate| &mandate.entry).filter(is_new);
        let entries: Vec<_> = entries.map(|entry| case.stamp(entry.clone())).collect();
        if entries.iter().any(|entry| entry.offer.is_some()) {
            offers.check_room("carts and checkouts")?;
        }
        if !self.desk.take_rows(case.peer.as_deref().unwrap_or(ADMITTED), &entries, false, self.now) {
            let cause = "the agent is short of payment records, and the peer has had its share today";
            return Err(overloaded(&self.access.agent.name, "payments", cause));
        }
        let index = if entries.is_empty() { None } else { Some(self.record(entries)?) };
        Ok(Ok(Passed { index, ..passed }))
    }

    /// A failure that is not the message's fault stays a failure, and answers no mandate.
    fn refuse(&mut self, case: Case, failure: Failure) -> Result<Refused> {
        let refusal = failure.refusal().ok_or(failure)?;
        let (mut answered, mut entries) = (Vec::new(), Vec::new());
        for (key, text) in &case.tokens {
            let Some((token, family)) = Token::parse(text).ok().zip(family_of(*key)) else { continue };
            if let Some(entry) = self.final_refusal(&token, family).ok().filter(|_| self.answers(&token, family)) {
                entries.push(case.stamp(entry));
                answered.push((*key, token, family));
            }
        }
        if entries.is_empty() {
            entries.push(case.stamp(Payment { data_key: case.key.map(|key| key.to_string()), ..Payment::default() }));
        }
        let index =
            self.record_refusal(case.peer.as_deref().or(case.is_admitted.then_some(ADMITTED)), &refusal, entries)?;
        answered.retain(|_| index.is_some());
        let receipts = answered.iter().map(|(key, token, family)| (*key, self.error_receipt(token, *family, &refusal)));
        Ok(Refused { receipts: receipts.collect(), refusal, index })
    }
}

impl<'a> Teller<'a> {
    /// What a peer signed: of the card that was fetched, or else of the one that the config loads.
    fn card_of(&self, peer: &str, fetched: &[u8]) -> Result<Option<Cow<'a, Value>>> {
        if fetched.is_empty() {
            Ok(self.access.peer_config(peer)?.card.as_ref().map(|card| Cow::Borrowed(&card.content)))
        } else {
            Ok(Some(Cow::Owned(self.access.verify_card(peer, fetched)?.content)))
        }
    }
}

impl Case {
    fn stamp(&self, entry: Payment) -> Payment {
        Payment { peer_name: self.peer.clone(), covered: self.covered, admission: self.admission, ..entry }
    }
}

fn family_of(key: DataKey) -> Option<Family> {
    match key {
        DataKey::CheckoutSdJwt => Some(Family::Checkout),
        DataKey::PaymentSdJwt => Some(Family::Payment),
        _ => None,
    }
}

/// That of the body.
fn version(context: &A2aContext) -> Result<Version> {
    let named = negotiation::version(&context.headers).map_err(|fault| Why::Malformed.because(fault))?;
    Ok(if context.converted_to_v1 { Version::V1 } else { named })
}
