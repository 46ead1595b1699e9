//! What each kind of entry says. A later release may add optional members and new kinds, and nothing else.
//!
//! Documents that others signed stay JSON values, so that an entry still reads if the rules for
//! accepting them tighten.

use std::collections::BTreeMap;

use ca2ad_profile::{
    credential::Scope,
    crypto::{BareDigest, ChannelKey, Digest, PublicKey, Signature},
    extension::identity::LogId,
    holder::SignedProof,
    json,
    link::LinkRecord,
    offer::Assurance,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    payment::Payment,
    watch::{Alarm, Held},
};

macro_rules! events {
    ($($variant:ident($body:ty) $kind:literal,)*) => {
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "kind", content = "body")]
        pub enum Event {
            $(#[serde(rename = $kind)] $variant($body),)*
        }

        impl Event {
            pub const KINDS: &[&str] = &[$($kind,)*];

            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $kind,)*
                }
            }
        }
    };
}

events! {
    Boot(Box<Boot>) "boot",
    Config(Config) "config",
    Rekey(Rekey) "rekey",
    Rotation(Rotation) "rotation",
    Clock(Clock) "clock",
    Collateral(Collateral) "collateral",
    Document(Document) "document",
    Install(Install) "install",
    Uninstall(Uninstall) "uninstall",
    Delegation(Delegation) "delegation",
    Revocation(Revocation) "revocation",
    Appraisal(Appraisal) "appraisal",
    Call(Box<Call>) "call",
    Outcome(Box<Outcome>) "outcome",
    Admission(Box<Decision>) "admission",
    Refusal(Box<Decision>) "refusal",
    Trace(Trace) "trace",
    Payment(Box<Payment>) "payment",
    Archive(Archive) "archive",
    Alarm(Alarm) "alarm",
    Administration(Administration) "administration",
    Secret(Secret) "secret",
}

impl Event {
    /// Whether it is one of the kinds that grow with traffic, of which a stub keeps only the hash.
    pub fn is_per_call(&self) -> bool {
        use Event::*;
        matches!(self, Appraisal(_) | Call(_) | Outcome(_) | Admission(_) | Refusal(_) | Trace(_))
    }
}

/// The first entry of every run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    /// Of the daemon.
    pub version: String,
    pub log_id: LogId,
    /// Signs this run's checkpoints.
    pub log_key: PublicKey,
    pub assurance: Assurance,
    pub state_key: StateKeyKind,
    pub config_digest: Digest,
    pub agents: BTreeMap<String, AgentKeys>,
    /// The key that the config pins, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub administrator: Option<PublicKey>,
    /// Absent from a log's first entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited: Option<Inherited>,
    /// The length of a torn tail that this start set aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_aside_bytes: Option<u64>,
    /// Binds the other members: see [`boot_report_data`]. Absent in software mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<BootEvidence>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BootEvidence {
    pub platform: String,
    /// The evidence members of an offer, in unpadded base64url.
    pub members: BTreeMap<String, String>,
}

/// What the hardware signs for a boot entry's body. It leaves out the two members that follow from the report.
pub fn boot_report_data(mut body: Value) -> [u8; 64] {
    if let Some(members) = body.as_object_mut() {
        members.retain(|name, _| name != "evidence" && name != "assurance");
    }
    let mut data = [0; 64];
    data[..32].copy_from_slice(&Digest::of(&[b"ca2ad-boot-v1|", &json::canonical_of(&body)[..]].concat()).0);
    data
}

/// The log as a run found it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Inherited {
    /// The last checkpoint, as a signed note.
    pub checkpoint: String,
    /// A MAC under the state key showed that this node wrote it.
    pub authenticated: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StateKeyKind {
    None,
    File,
    Credential,
    #[serde(rename = "sev-snp")]
    SevSnp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentKeys {
    pub identity: PublicKey,
    pub custody: Custody,
    pub channel: ChannelKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payment: Option<PaymentKey>,
    pub policy_digest: Digest,
    /// By the identity key, over [`Self::statement`]. Without it, anyone's log could list this identity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
}

impl AgentKeys {
    /// The agent's word that it answers under this channel key, and that the log key speaks for it.
    pub fn statement(&self, log_id: LogId, log_key: PublicKey) -> Vec<u8> {
        let Self { identity, channel, .. } = self;
        let statement =
            serde_json::json!({"identity": identity, "channel": channel, "log_id": log_id, "log_key": log_key});
        json::tagged("ca2ad/agent-keys/v1", &statement)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PaymentKey {
    /// A public P-256 JWK.
    pub key: Value,
    pub custody: Custody,
}

/// Who could have seen a private key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Custody {
    Memory,
    OperatorVisible,
    /// Only ever under a key that the hardware derives for a measured image.
    Private,
}

/// A reload that changed something.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub config_digest: Digest,
    pub agents: BTreeMap<String, AgentKeys>,
    /// As in a boot entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub administrator: Option<PublicKey>,
}

/// The node applied a signed document. The entries for its parts come before it, in the same commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Administration {
    pub document: Value,
}

/// The administrator delivered a secret for the agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub name: String,
}

/// The stored keys went under another state key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rekey {
    pub state_key: StateKeyKind,
    pub agents: BTreeMap<String, AgentKeys>,
}

/// An agent got a new identity.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rotation {
    pub previous_identity: PublicKey,
    pub keys: AgentKeys,
}

/// The wall clock was found behind the mark, or the mark was reset to it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    pub change: ClockChange,
    pub mark_ms: u64,
    pub wall_ms: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClockChange {
    StepBack,
    Reset,
}

/// All the certificates, CRLs and TCB documents that the node holds from here on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Collateral {
    pub content: Value,
}

/// A sealed segment went to an archive, and a stub may stand in its place.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    /// The index of the segment's first entry.
    pub first: u64,
    pub entries: u64,
    /// Each of the file's bytes.
    pub segment_digest: Digest,
    pub stub_digest: Digest,
}

/// Something that later entries of the same agent name by digest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Document {
    pub r#type: DocumentType,
    /// Of the content's canonical JSON.
    pub digest: Digest,
    pub content: Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DocumentType {
    Chain,
    /// One evidence member of an offer, as its base64url text.
    Evidence,
}

/// Holds the chain itself, so that a start needs no look-up to restore it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Install {
    pub chain_digest: Digest,
    pub chain: Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Uninstall {
    pub chain_digest: Digest,
}

/// The agent signed a child credential.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    /// The document that the credential extends.
    pub parent_chain: Digest,
    pub credential_digest: Digest,
    pub credential: Value,
}

/// Statements that the node enforces from here on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Revocation {
    pub statements: Vec<Value>,
    /// The time of the snapshot that these complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_of: Option<u64>,
}

/// The agent accepted a callee's offer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Appraisal {
    pub peer_name: String,
    /// The config named the key that signed the offer.
    pub pinned: bool,
    #[serde(flatten)]
    pub appraised: AppraisedOffer,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AppraisedOffer {
    pub assurance: Assurance,
    /// Without its evidence members.
    pub offer: Value,
    /// What the assurance rests on. Absent for software.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// The nonce that the report answers. It is an earlier offer's if this one resumed.
    pub nonce: String,
    /// Each member's document.
    pub members: BTreeMap<String, Digest>,
}

/// What caller and callee both know of a request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hop {
    /// The digest of the proof's signed body.
    pub call_id: Digest,
    /// Its body holds the capability, the record id, the parent hash and the ciphertext's digest.
    pub proof: SignedProof,
    /// A document.
    pub chain: Digest,
    /// The digest of the chain's leaf.
    pub credential: Digest,
    /// The caller's record. A reference caller sends none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<SignedTrace>,
    /// The credential that the caller passed on to the callee.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub onward_credential: Option<Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SignedTrace {
    pub hash: Digest,
    pub record: Value,
}

/// The agent prepared a request. Nothing says that it was sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    #[serde(flatten)]
    pub hop: Hop,
    pub peer_name: String,
    /// The leaf hash of the callee's appraisal entry.
    pub appraisal: Digest,
    /// The id of the admitted call that this one continues.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continues: Option<Digest>,
}

/// How a call ended, as its caller saw it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub call_id: Digest,
    pub result: CallResult,
    /// A MAC, a receipt or a sealed reply showed that the verdict was the callee's.
    pub authenticated: bool,
    /// Of a refusal: the callee's text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<Link>,
    /// The callee's verified receipt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Value>,
    /// The receipt's checkpoint, if it is the peer's first or was shown to extend the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Held>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallResult {
    Accepted,
    Refused,
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub hash: BareDigest,
    pub record: LinkRecord,
}

impl From<LinkRecord> for Link {
    fn from(record: LinkRecord) -> Self {
        Self { hash: record.hash(), record }
    }
}

/// A callee's admission or refusal of a request whose holder proof verified.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    #[serde(flatten)]
    pub hop: Hop,
    pub link: Link,
    pub policy_digest: Digest,
    pub effective_scope: Scope,
    /// The caller's offer, if it made one that verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<AppraisedOffer>,
    /// Of a refusal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

/// A TRACE record that the agent appended about a call that it made or admitted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub call_id: Digest,
    #[serde(flatten)]
    pub trace: SignedTrace,
}
