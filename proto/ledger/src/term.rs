//! The values by which an entry can be found.

use ca2ad_profile::credential::Credential;
use serde_json::Value;

use crate::event::{Event, Hop, Link, SignedTrace};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Field {
    CallId,
    RecordId,
    /// Of a link record or a TRACE record, or the id of a mandate.
    RecordHash,
    ParentRecordHash,
    /// A credential's id or digest.
    Credential,
    /// The digest of a document that the entry holds.
    Document,
}

pub type Term = (Field, String);

impl Event {
    /// Sorted, without repeats.
    pub fn terms(&self) -> Vec<Term> {
        let mut terms = Terms::default();
        match self {
            Self::Document(document) => terms.chain(document.digest, &document.content),
            Self::Install(install) => terms.chain(install.chain_digest, &install.chain),
            Self::Delegation(delegation) => terms.credential(&delegation.credential),
            Self::Revocation(revocation) => {
                for statement in &revocation.statements {
                    terms.add_if(Field::Credential, statement["revoked_digest"].as_str());
                }
            }
            Self::Call(call) => terms.hop(&call.hop),
            Self::Outcome(outcome) => {
                terms.add(Field::CallId, outcome.call_id);
                outcome.link.iter().for_each(|link| terms.link(link));
            }
            Self::Admission(decision) | Self::Refusal(decision) => {
                terms.hop(&decision.hop);
                terms.link(&decision.link);
            }
            Self::Alarm(alarm) => terms.add(Field::CallId, alarm.call_id),
            Self::Trace(appended) => {
                terms.add(Field::CallId, appended.call_id);
                terms.trace(&appended.trace);
            }
            Self::Payment(payment) => {
                payment.admission.iter().for_each(|call_id| terms.add(Field::CallId, call_id));
                let opens = payment.charges.iter().map(|charge| &charge.open);
                payment
                    .mandate
                    .iter()
                    .chain(&payment.pays)
                    .chain(opens)
                    .for_each(|id| terms.add(Field::RecordHash, id));
            }
            Self::Boot(_) | Self::Config(_) | Self::Rekey(_) | Self::Rotation(_) | Self::Clock(_) => {}
            Self::Uninstall(_) | Self::Appraisal(_) | Self::Collateral(_) | Self::Archive(_) => {}
            Self::Administration(_) | Self::Secret(_) => {}
        }
        terms.0.sort_unstable();
        terms.0.dedup();
        terms.0
    }
}

#[derive(Default)]
struct Terms(Vec<Term>);

impl Terms {
    fn add(&mut self, field: Field, value: impl ToString) {
        self.0.push((field, value.to_string()));
    }

    fn add_if(&mut self, field: Field, value: Option<&str>) {
        self.0.extend(value.map(|value| (field, value.to_owned())));
    }

    fn chain(&mut self, digest: impl ToString, chain: &Value) {
        self.add(Field::Document, digest);
        chain.as_array().into_iter().flatten().for_each(|credential| self.credential(credential));
    }

    fn credential(&mut self, value: &Value) {
        if let Ok(credential) = Credential::from_value(value) {
            self.add(Field::Credential, &credential.body().credential_id);
            self.add(Field::Credential, credential.digest());
        }
    }

    fn hop(&mut self, hop: &Hop) {
        let body = &hop.proof.body;
        self.add(Field::CallId, hop.call_id);
        self.add(Field::RecordId, &body.record_id);
        self.add_if(Field::ParentRecordHash, body.parent_record_hash.as_deref());
        self.add(Field::Credential, &body.credential_id);
        self.add(Field::Credential, hop.credential);
        hop.trace.iter().for_each(|trace| self.trace(trace));
        hop.onward_credential.iter().for_each(|onward| self.credential(onward));
    }

    fn link(&mut self, link: &Link) {
        self.add(Field::RecordHash, link.hash);
        self.add(Field::RecordId, &link.record.record_id);
        self.add_if(Field::ParentRecordHash, link.record.parent_record_hash.as_deref());
    }

    fn trace(&mut self, trace: &SignedTrace) {
        self.add(Field::RecordHash, trace.hash);
        self.add_if(Field::ParentRecordHash, trace.record["delegation"]["parent_record_hash"].as_str());
    }
}
