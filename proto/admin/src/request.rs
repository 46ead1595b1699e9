//! A signed request that only one run of one node can open, and the reply that only that run can have sealed.

use ca2ad_profile::{
    crypto::{ChannelKey, ChannelSecret, Digest, NONCE_BYTES, PublicKey, SecretKey, SigningKey, random},
    extension::{data, identity::LogId},
    json, limits,
    text::{from_b64u, to_b64u},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroize::Zeroizing;

use crate::{Cause, Result, refusal::ensure, signed};

/// Room for the largest document in base64.
pub const MAX_BYTES: usize = 9 << 18;
const MAX_INVITATION_BYTES: usize = 4 * limits::NAME_BYTES;
const TAG: &str = "ca2ad/admin-request/v1";
const EVIDENCE_TAG: &str = "ca2ad/admin-evidence/v1";

/// What a node tells anyone who asks. Nothing vouches for it until evidence binds a request that was made from it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Invitation {
    pub log_id: LogId,
    pub channel_key: ChannelKey,
    pub challenge: String,
}

#[derive(Serialize, Deserialize)]
struct Body {
    #[serde(flatten)]
    invitation: Invitation,
    sealed: String,
}

/// A request that the administrator signed. Whether its challenge is fresh is still open.
pub struct Request {
    body: Body,
    report_data: [u8; 64],
}

/// What both ends know once a request is sealed or opened.
pub struct Exchange {
    reply_key: SecretKey,
    /// What evidence must hold to answer this request.
    pub report_data: [u8; 64],
}

impl Invitation {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut value = json::to_value(self);
        value["version"] = signed::VERSION.into();
        json::to_bytes(&value)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let value = signed::parse(bytes, MAX_INVITATION_BYTES)?;
        signed::check_version(&value)?;
        Self::deserialize(&value).map_err(signed::malformed)
    }

    /// Returns the request to send.
    pub fn answer(self, content: &[u8], administrator: &SigningKey) -> Result<(Vec<u8>, Exchange)> {
        let reply_key = SecretKey::generate();
        let plaintext = Zeroizing::new([&reply_key.expose()[..], content].concat());
        let sealed = data::seal(&self.channel_key, self.challenge.as_bytes(), &plaintext);
        let sealed = to_b64u(&sealed.map_err(|error| Cause::Invalid.because(error.message))?);
        let request = signed::sign(TAG, &Body { invitation: self, sealed }, administrator);
        Ok((json::to_bytes(&request), Exchange { reply_key, report_data: report_data(&request) }))
    }
}

impl Request {
    pub fn verify(bytes: &[u8], administrator: PublicKey) -> Result<Self> {
        let request = signed::parse(bytes, MAX_BYTES)?;
        Ok(Self { body: signed::verify(TAG, &request, administrator)?, report_data: report_data(&request) })
    }

    pub fn challenge(&self) -> &str {
        &self.body.invitation.challenge
    }

    /// Evidence binds the log id and the channel key that a request names, so both must be the node's own.
    pub fn open(&self, log_id: LogId, channel: &ChannelSecret) -> Result<(Zeroizing<Vec<u8>>, Exchange)> {
        let Body { invitation, sealed } = &self.body;
        let named = invitation.log_id;
        ensure!(named == log_id, WrongTarget, "it is for the node {named}, and this is {log_id}");
        ensure!(invitation.channel_key == channel.public(), RequestReplayed, "it is for another run of the daemon");
        let unopened = || Cause::Invalid.because("its box does not open");
        let sealed = from_b64u(sealed).ok_or_else(unopened)?;
        let plaintext =
            Zeroizing::new(data::open(channel, self.challenge().as_bytes(), &sealed).map_err(|_| unopened())?);
        let (reply_key, content) = plaintext.split_first_chunk::<32>().ok_or_else(unopened)?;
        let reply_key = SecretKey::from_slice(reply_key).ok_or_else(unopened)?;
        Ok((Zeroizing::new(content.to_vec()), Exchange { reply_key, report_data: self.report_data }))
    }
}

impl Exchange {
    pub fn seal_reply(&self, reply: &[u8]) -> Vec<u8> {
        let nonce = random::<NONCE_BYTES>();
        [&nonce[..], &self.reply_key.seal(nonce, b"", reply)].concat()
    }

    /// `None` unless whoever opened the request sealed it.
    pub fn open_reply(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, ciphertext) = sealed.split_first_chunk()?;
        self.reply_key.open(*nonce, b"", ciphertext)
    }
}

fn report_data(request: &Value) -> [u8; 64] {
    let mut data = [0; 64];
    data[..32].copy_from_slice(&Digest::of(&json::tagged(EVIDENCE_TAG, request)).0);
    data
}
