//! The way to a guest through its gateway. Only what the appraised guest sealed is believed.

use std::{path::PathBuf, thread, time::Duration};

use ca2ad_admin::{
    CHALLENGE_PATH, DOCUMENT_PATH, REQUEST_PATH,
    request::{Exchange, Invitation},
};
use ca2ad_api::v1::{self, admin_reply::Answer, admin_request::Ask};
use ca2ad_evidence::{Collateral, Policy};
use ca2ad_profile::{crypto::SigningKey, extension::identity::LogId, json, offer, text::quoted};
use clap::Args;
use prost::Message;
use zeroize::Zeroizing;

use crate::{
    appraise,
    call::http::{self, Http, Url},
    collateral::{self, Subject},
    failure::{Failure, Result},
    files, output, root, show, tls, values,
};

const PATIENCE: Duration = Duration::from_secs(90);
const PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSES: usize = 120;

#[derive(Args)]
pub struct GuestArgs {
    /// The guest's gateway, as https://agent.example
    #[arg(value_name = "URL", value_parser = Url::parse)]
    url: Url,
    /// The administrator's key, or - for standard input
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The evidence policy that the guest must meet
    #[arg(long, value_name = "FILE", requires = "key")]
    policy: Option<PathBuf>,
    /// Collateral that the guest does not have yet; may be repeated
    #[arg(long, value_name = "FILE", requires = "policy")]
    collateral: Vec<PathBuf>,
    /// Appraise nothing. Whoever is on the path can then answer as the guest, and read a secret
    #[arg(long, conflicts_with = "policy", requires = "key")]
    unattested: bool,
    /// Refuse any node but the one with this log id
    #[arg(long, value_name = "LOG_ID", value_parser = values::log_id, requires = "key")]
    node: Option<LogId>,
    /// Trust these PEM roots in place of the web's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Present this PEM client certificate
    #[arg(long, value_name = "FILE", requires = "cert_key")]
    cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    cert_key: Option<PathBuf>,
}

pub struct Gateway {
    http: Http,
    origin: String,
}

/// One run of one node, which has met the policy unless the user waived that.
pub struct Guest {
    gateway: Gateway,
    key: SigningKey,
    first: Invitation,
    /// What was appraised.
    evidence: Option<Subject>,
}

/// Sends a request, and takes the reply's member of the same name.
macro_rules! ask {
    ($guest:expr, $member:ident($request:expr)) => {
        $guest.ask(ca2ad_api::v1::admin_request::Ask::$member($request)).and_then(|answer| match answer {
            ca2ad_api::v1::admin_reply::Answer::$member(answer) => Ok(answer),
            _ => Err($crate::administration::guest::unexpected("it answers another request")),
        })
    };
}
pub(super) use ask;

impl GuestArgs {
    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// Standard input can give only one of the two.
    pub fn check_other_input(&self, file: &std::path::Path) -> Result<()> {
        if files::is_standard(file) && self.key.as_deref().is_some_and(files::is_standard) {
            return Err(Failure::usage("standard input can give the key or the file, and not both"));
        }
        Ok(())
    }

    pub fn gateway(&self) -> Result<Gateway> {
        let tls = tls::config(self.ca_file.as_deref(), self.cert.as_deref().zip(self.cert_key.as_deref()))?;
        Ok(Gateway { http: Http::new(tls, PATIENCE), origin: self.url.origin.clone() })
    }

    pub fn open(&self) -> Result<Guest> {
        let key = self.key.as_deref().ok_or_else(|| Failure::usage("give the administrator's key with --key"))?;
        let policy = match &self.policy {
            Some(path) => Some((appraise::read_policy(path)?, collateral::read(&self.collateral)?)),
            None if self.unattested => None,
            None => return Err(Failure::usage("give --policy, or --unattested to trust whoever answers")),
        };
        let (key, gateway) = (root::read_key(key)?, self.gateway()?);
        let first = gateway.invitation()?;
        if let Some(wanted) = self.node.filter(|wanted| *wanted != first.log_id) {
            return Err(Failure::new("WRONG_TARGET", format_args!("the node is {}, and not {wanted}", first.log_id)));
        }
        let mut guest = Guest { gateway, key, first, evidence: None };
        match policy {
            Some((policy, collateral)) => guest.evidence = Some(guest.appraise(&policy, collateral)?),
            None => output::warn("nothing is appraised, so whoever is on the path can answer as the guest"),
        }
        Ok(guest)
    }
}

impl Guest {
    pub fn origin(&self) -> &str {
        &self.gateway.origin
    }

    pub fn log_id(&self) -> LogId {
        self.first.log_id
    }

    pub fn into_evidence(mut self) -> Result<Subject> {
        self.evidence.take().map_or_else(|| self.attest().map(|(subject, _)| subject), Ok)
    }

    pub fn status(&self) -> Result<v1::StatusResponse> {
        ask!(self, Status(v1::StatusRequest {}))
    }

    pub fn ask(&self, ask: Ask) -> Result<Answer> {
        let invitation = self.gateway.invitation()?;
        if (invitation.log_id, invitation.channel_key) != (self.first.log_id, self.first.channel_key) {
            let message = "another node or another run of the daemon now answers, so nothing more was sent; try again";
            return Err(Failure::new("GUEST_CHANGED", message));
        }
        self.exchange(invitation, ask).map(|(answer, _)| answer)
    }

    fn appraise(&self, policy: &Policy, mut collateral: Collateral) -> Result<Subject> {
        let (subject, exchange) = self.attest()?;
        collateral.merge(subject.collateral.clone());
        ca2ad_evidence::appraise(&subject.evidence(), &collateral, policy, &exchange.report_data, show::now())?;
        policy.warnings().iter().for_each(output::warn);
        Ok(subject)
    }

    fn attest(&self) -> Result<(Subject, Exchange)> {
        let (answer, exchange) = self.exchange(self.first.clone(), Ask::Attest(v1::AttestRequest {}))?;
        let Answer::Attest(v1::AttestResponse { platform, mut members }) = answer else {
            return Err(unexpected("it answers another request"));
        };
        if platform.is_empty() {
            return Err(Failure::new("ATTESTATION_FAILED", "the daemon is in software mode, and has no evidence"));
        }
        let platform = platform.parse()?;
        let collateral = Collateral::from_offer(platform, |name| members.get(name).map(Vec::as_slice))?;
        let (raw, event_log) = (members.remove(offer::RAW_EVIDENCE), members.remove(offer::EVENT_LOG));
        Ok((Subject { platform, raw: raw.unwrap_or_default(), event_log, collateral }, exchange))
    }

    fn exchange(&self, invitation: Invitation, ask: Ask) -> Result<(Answer, Exchange)> {
        let content = Zeroizing::new(v1::AdminRequest { ask: Some(ask) }.encode_to_vec());
        let (request, exchange) = invitation.answer(&content, &self.key)?;
        let reply = exchange.open_reply(&self.gateway.post(REQUEST_PATH, &request)?).ok_or_else(|| {
            let message = "the guest did not seal this answer, so whether it acted is unknown";
            Failure::new("RESPONSE_AUTHENTICATION_FAILED", message)
        })?;
        match v1::AdminReply::decode(&reply[..]).ok().and_then(|reply| reply.answer) {
            Some(Answer::Refusal(refusal)) => Err(Failure::new(&refusal.code, refusal.message)),
            Some(answer) => Ok((answer, exchange)),
            None => Err(unexpected("it is nothing that this ca2actl knows")),
        }
    }
}

impl Gateway {
    /// Returns the entry's index, on the gateway's word alone.
    pub fn deliver(&self, document: &[u8]) -> Result<u64> {
        let answer = json::parse_file(&self.post(DOCUMENT_PATH, document)?).unwrap_or_default();
        answer["entry_index"].as_u64().ok_or_else(|| unexpected("it names no entry"))
    }

    fn invitation(&self) -> Result<Invitation> {
        Invitation::from_bytes(&self.post(CHALLENGE_PATH, b"")?).map_err(|cause| unexpected(&cause.message))
    }

    /// Waits out the gateway's rate. The daemon acts on a body once at most, so sending it again is safe.
    fn post(&self, path: &str, body: &[u8]) -> Result<Vec<u8>> {
        let url = format!("{}{path}", self.origin);
        let unreachable = |cause| Failure::new("PEER_UNREACHABLE", format_args!("{}: {cause}", quoted(&url)));
        let mut pauses = 0;
        loop {
            let response = self.http.post(&url, &[], body).map_err(unreachable)?;
            match http::read(response).map_err(|cause| unreachable(cause.to_string()))? {
                (200, answer) => return Ok(answer),
                (429, _) if pauses < MAX_PAUSES => pauses += 1,
                (status, answer) => return Err(refusal(path, status, &answer).context("the gateway says")),
            }
            thread::sleep(PAUSE);
        }
    }
}

fn refusal(path: &str, status: u16, answer: &[u8]) -> Failure {
    let error = &json::parse_file(answer).unwrap_or_default()["error"];
    // The program acts on its own codes, such as USAGE, so a stranger must not pick one.
    let code = error["code"].as_str().filter(|code| ca2ad_admin::is_name(code) && !Failure::is_own_code(code));
    // A verdict on a document inside a request comes sealed. DOCUMENT_REPLAYED would pass for success.
    let code = code.filter(|code| path == DOCUMENT_PATH || !code.starts_with("DOCUMENT_"));
    match code.zip(error["message"].as_str()) {
        Some((code, message)) => Failure::new(code, &message[..message.floor_char_boundary(1200)]),
        None => Failure::new("UNEXPECTED_ANSWER", format_args!("status {status}, with no refusal of ca2ad's")),
    }
}

pub fn unexpected(what: &str) -> Failure {
    Failure::new("UNEXPECTED_ANSWER", format_args!("the answer cannot be used: {what}"))
}
