//! The side that sends a task: [`Handshake`] → [`Peer`] → [`Call`] → [`Outcome`].

use ca2ad_api::v1::{self, caller_service_client::CallerServiceClient as CallerClient};

use crate::{
    Agent, Assurance, Authority, BoxError, Chain, Error, Outcome, Result, Task, Verdict,
    a2a::pairs,
    agent::rpc,
    authority::lifetime_seconds,
    handle::{Handle, OnDrop},
};

/// Carries bytes to one peer and back. It need not be secure: the daemon checks what comes back.
///
/// ```no_run
/// use ca2ad_client::{BoxError, Transport, Verdict};
/// # struct Http;
/// # impl Http {
/// #     async fn get(&self, _: &str) -> std::io::Result<Vec<u8>> { Ok(Vec::new()) }
/// #     async fn post(&self, _: &str, _: &[u8]) -> std::io::Result<(u16, Vec<u8>)> { Ok((200, Vec::new())) }
/// # }
///
/// struct Researcher(Http);
///
/// impl Transport for Researcher {
///     async fn fetch_offer(&self, nonce: &str) -> Result<Vec<u8>, BoxError> {
///         Ok(self.0.get(&format!("/.well-known/ca2a/channel?nonce={nonce}")).await?)
///     }
///
///     async fn send(&self, request: &[u8]) -> Result<Verdict, BoxError> {
///         let (status, body) = self.0.post("/ca2a/task", request).await?;
///         Ok(Verdict::new(status, body))
///     }
/// }
/// ```
pub trait Transport {
    /// Gets the peer's offer for this nonce: what its [`Agent::offer`] returns.
    fn fetch_offer(&self, nonce: &str) -> impl Future<Output = std::result::Result<Vec<u8>, BoxError>> + Send;

    /// Sends the request once and returns the response, whatever its status. Do not retry here.
    fn send(&self, request: &[u8]) -> impl Future<Output = std::result::Result<Verdict, BoxError>> + Send;

    /// Like [`send`](Self::send), with the call's [`headers`](Call::headers). This is what the client calls. The
    /// default leaves them out, so implement it to reach an A2A server.
    fn send_with_headers(
        &self,
        request: &[u8],
        _headers: &[(String, String)],
    ) -> impl Future<Output = std::result::Result<Verdict, BoxError>> + Send {
        self.send(request)
    }
}

/// A nonce that awaits a peer's offer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Handshake {
    /// Send this to the peer.
    pub nonce: String,
    handle: Handle,
}

/// A peer whose offer met the config's demands. It lasts for the daemon's `peer_lifetime`, or until a reload.
#[derive(Debug)]
#[non_exhaustive]
pub struct Peer {
    /// What stands behind its channel key.
    pub assurance: Assurance,
    /// `software-only`, `sev-snp` or `tdx`.
    pub platform: String,
    /// The appraised `sha384:` launch measurement or MRTD. Absent for software.
    pub measurement: Option<String>,
    /// The assurance rests on evidence that an earlier handshake brought.
    pub resumed: bool,
    /// What payloads are sealed to.
    pub channel_key: String,
    /// Present if it signed its offer, and so speaks ca2ad's extension.
    pub identity: Option<PeerIdentity>,
    handle: Handle,
}

/// Who signed an offer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerIdentity {
    /// The peer's Ed25519 key.
    pub identity_key: String,
    /// The config names this key. If false, it is merely whoever answered.
    pub pinned: bool,
    /// The permanent name of the peer's ledger.
    pub log_id: String,
    /// The config that the peer says it runs.
    pub config_digest: String,
}

/// A request that is sealed, proved and recorded. Dropping it unfinished records an unknown outcome.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call {
    /// The bytes to send.
    pub request: Vec<u8>,
    /// The A2A headers to send with them. Empty under the reference's bindings.
    pub headers: Vec<(String, String)>,
    /// The name of the call in both ledgers.
    pub call_id: String,
    /// The signed TRACE record of this hop.
    pub trace_record: Vec<u8>,
    /// The chain that the callee gets, if the task passes authority on.
    pub onward_chain: Option<Chain>,
    /// Where the call stands in the ledger.
    pub entry_index: u64,
    pub(crate) handle: Handle,
    pub(crate) streamed: bool,
}

impl Agent {
    /// Appraises the peer that the config calls `peer`, sends it the task and checks its verdict.
    ///
    /// Once the request may have left, every error has an [`unknown_call`](Error::unknown_call). If the transport
    /// fails then, or this future is dropped, the ledger records an unknown outcome. Nothing is ever sent twice.
    pub async fn call(&self, peer: &str, task: Task, transport: &impl Transport) -> Result<Outcome> {
        let mut peer = self.appraise(peer, transport).await?;
        let call = peer.prepare_call(task, None, true).await?;
        peer.handle.on_drop = OnDrop::Nothing;
        call.send(transport).await
    }

    /// Fetches a peer's offer and holds it to the config's demands: the first half of [`call`](Self::call).
    pub async fn appraise(&self, peer: &str, transport: &impl Transport) -> Result<Peer> {
        let handshake = self.start_handshake(peer).await?;
        let offer = transport.fetch_offer(&handshake.nonce).await;
        let failed = |cause| Error::of_transport(format_args!("no offer came from the peer {peer:?}"), cause);
        handshake.appraise(offer.map_err(failed)?).await
    }

    /// Makes the nonce to send to the peer that the config calls `peer`.
    pub async fn start_handshake(&self, peer: &str) -> Result<Handshake> {
        self.begin_handshake(peer.to_owned(), Vec::new()).await
    }

    /// Like [`start_handshake`](Self::start_handshake), with the peer's Agent Card as it was fetched. The card must
    /// verify under the peer's pinned keys, and the offer must then fit it as well as the config.
    pub async fn start_handshake_with_card(&self, peer: &str, card: impl Into<Vec<u8>>) -> Result<Handshake> {
        let card = card.into();
        if card.is_empty() {
            return Err(Error::new("INVALID_CARD", "the card is empty"));
        }
        self.begin_handshake(peer.to_owned(), card).await
    }

    async fn begin_handshake(&self, peer_name: String, card: Vec<u8>) -> Result<Handshake> {
        let start = rpc!(self, CallerClient::start_handshake, StartHandshakeRequest { peer_name, card });
        let answer = start.await?;
        Ok(Handshake { nonce: answer.nonce, handle: Handle::new(self, answer.handshake) })
    }
}

impl Handshake {
    /// Holds the peer's offer to the nonce and to the config's demands.
    pub async fn appraise(mut self, offer: impl Into<Vec<u8>>) -> Result<Peer> {
        let (handshake, offer) = (self.handle.id.clone(), offer.into());
        let agent = &self.handle.agent;
        let answer = rpc!(agent, CallerClient::appraise_offer, AppraiseOfferRequest { handshake, offer }).await?;
        self.handle.on_drop = OnDrop::Nothing;
        Ok(Peer {
            assurance: Assurance::read(answer.assurance()),
            platform: answer.platform,
            measurement: Some(answer.measurement).filter(|measurement| !measurement.is_empty()),
            resumed: answer.resumed,
            channel_key: answer.channel_key,
            identity: answer.identity.map(|v1::PeerIdentity { identity_key, pinned, log_id, config_digest }| {
                PeerIdentity { identity_key, pinned, log_id, config_digest }
            }),
            handle: Handle::new(agent, answer.peer),
        })
    }
}

impl Peer {
    /// Prepares the first call to this peer, which answers the challenge in its offer.
    pub async fn prepare(&self, task: Task) -> Result<Call> {
        self.prepare_call(task, None, false).await
    }

    /// Prepares a later call, which answers a challenge from the peer's [`Agent::issue_challenge`].
    pub async fn prepare_with_challenge(&self, task: Task, challenge: &str) -> Result<Call> {
        self.prepare_call(task, Some(challenge), false).await
    }

    /// Seals data outside a task, for the peer's [`Agent::open`] with the same `context`.
    pub async fn seal(&self, plaintext: impl Into<Vec<u8>>, context: impl Into<Vec<u8>>) -> Result<Vec<u8>> {
        let recipient = v1::seal_request::Recipient::Peer(self.handle.id.clone());
        self.handle.agent.seal_for(Some(recipient), plaintext.into(), context.into()).await
    }

    async fn prepare_call(&self, task: Task, challenge: Option<&str>, release_peer: bool) -> Result<Call> {
        let agent = &self.handle.agent;
        let onward = task
            .onward
            .map(|(scope, lifetime)| Ok(v1::Onward { scope, lifetime_seconds: lifetime_seconds(lifetime)? }))
            .transpose()?;
        let prepare = rpc!(
            agent,
            CallerClient::prepare_call,
            PrepareCallRequest {
                peer: self.handle.id.clone(),
                binding: task.binding.number(),
                capability: task.capability,
                payload: task.payload,
                trace: Some(task.facts.0),
                authority: task.authority.map(Authority::write),
                onward,
                admission: task.admission.as_ref().map(|handle| handle.id.clone()).unwrap_or_default(),
                challenge: challenge.unwrap_or_default().to_owned(),
                record_id: task.record_id,
                message: task.message,
                release_peer,
            }
        );
        let answer = prepare.await?;
        Ok(Call {
            request: answer.message,
            headers: pairs(answer.headers),
            call_id: answer.call_id,
            trace_record: answer.trace_record,
            onward_chain: answer.onward_chain.map(Chain::read),
            entry_index: answer.entry_index,
            handle: Handle { agent: agent.clone(), id: answer.call, on_drop: OnDrop::RecordUnknown },
            streamed: task.streamed,
        })
    }
}

impl Call {
    /// Sends the request and finishes the call: the second half of [`Agent::call`].
    pub async fn send(mut self, transport: &impl Transport) -> Result<Outcome> {
        let result = match transport.send_with_headers(&self.request, &self.headers).await {
            Ok(verdict) => self.finish(verdict).await,
            Err(cause) => {
                let error = Error::of_transport("no verdict came from the peer, which may have acted", cause);
                Err(error.after_sending(&self.call_id))
            }
        };
        self.handle.close().await;
        result
    }

    /// Checks the peer's verdict, opens its reply and records the outcome.
    ///
    /// A forged or garbled verdict fails with `RESPONSE_AUTHENTICATION_FAILED` and is recorded as an unknown outcome.
    /// After `LEDGER_UNAVAILABLE` or `OVERLOADED` you can try again with the same verdict.
    pub async fn finish(&mut self, verdict: Verdict) -> Result<Outcome> {
        let finish = rpc!(
            &self.handle.agent,
            CallerClient::finish_call,
            FinishCallRequest {
                call: self.handle.id.clone(),
                verdict: Some(v1::Verdict { http_status: verdict.status.into(), body: verdict.body }),
                expect_chunks: self.streamed,
            }
        );
        let answer = finish.await;
        answer.and_then(|answer| Outcome::read(self, answer)).map_err(|error| error.after_sending(&self.call_id))
    }
}
