//! The connection, and what an agent can ask about itself.

use std::{
    collections::BTreeMap,
    env, fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ca2ad_api::{
    DEFAULT_SOCKET, MAX_MESSAGE_BYTES,
    v1::{
        self, agent_service_client::AgentServiceClient as AgentClient,
        payload_service_client::PayloadServiceClient as PayloadClient,
    },
};
use tokio::runtime;
use tonic::{
    Response, Status,
    transport::{Channel, Endpoint},
};

use crate::{Assurance, Chain, Error, Result, handle::Dropped};

/// How long the daemon has to answer.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// Sends one request in the agent's name: `rpc!(agent, Client::method, Request { members })`.
macro_rules! rpc {
    ($agent:expr, $client:ident :: $method:ident, $request:ident { $($members:tt)* }) => {{
        let agent: &$crate::Agent = $agent;
        let request = ca2ad_api::v1::$request { agent: agent.name.to_string(), $($members)* };
        let mut client = $client::new(agent.channel.clone()).max_decoding_message_size(ca2ad_api::MAX_MESSAGE_BYTES);
        agent.ask(prost::Message::encoded_len(&request), async move { client.$method(request).await })
    }};
}
pub(crate) use rpc;

/// One agent of a daemon. Clones share a connection, which is made again if the daemon restarts. A request that
/// gets no answer in 30 seconds fails.
#[derive(Clone)]
pub struct Agent {
    pub(crate) name: Arc<str>,
    pub(crate) socket: Arc<Path>,
    pub(crate) channel: Channel,
    /// Frees handles, on whichever thread they are dropped.
    pub(crate) runtime: runtime::Handle,
    pub(crate) dropped: Arc<Dropped>,
}

/// What [`Agent::describe`] returns.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Description {
    /// The agent's name in the daemon's config.
    pub name: String,
    /// Ed25519: the subject of the agent's credentials.
    pub identity_key: String,
    /// Who could have seen the private half of the identity key.
    pub identity_custody: Custody,
    /// X25519: what payloads are sealed to. It lasts one run of the daemon.
    pub channel_key: String,
    /// What stands behind these keys.
    pub assurance: Assurance,
    /// The keys whose chains the agent admits.
    pub trusted_roots: Vec<String>,
    /// Names the policy in force.
    pub policy_digest: String,
    /// The chains that the agent can act under.
    pub chains: Vec<InstalledChain>,
    /// A JSON array of entries for `capabilities.extensions` of the Agent Card.
    pub card_extensions: Vec<u8>,
    /// The names of the peers that it may call.
    pub peers: Vec<String>,
    /// The verbs that this user holds for the agent.
    pub verbs: Vec<String>,
    /// How many requests were refused in this run before they proved anything, by code. They earn no ledger entry.
    pub unrecorded_refusals: BTreeMap<String, u64>,
}

/// A chain that the daemon keeps for the agent.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct InstalledChain {
    /// Its `json` is empty here; the ledger's install entry holds that.
    pub chain: Chain,
    /// Why it cannot be used now: a code such as `CREDENTIAL_EXPIRED`.
    pub problem: Option<String>,
}

/// Who could have seen a private key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Custody {
    /// It was never stored, and lasts one run.
    Memory,
    /// It is stored under a state key that the operator can read.
    OperatorVisible,
    /// Stored only under a key that the hardware derives for a measured image.
    Private,
    /// A kind that this client does not know.
    Unknown,
}

impl Custody {
    pub(crate) fn read(custody: v1::KeyCustody) -> Self {
        match custody {
            v1::KeyCustody::Memory => Self::Memory,
            v1::KeyCustody::OperatorVisible => Self::OperatorVisible,
            v1::KeyCustody::Private => Self::Private,
            v1::KeyCustody::Unspecified => Self::Unknown,
        }
    }
}

impl Agent {
    /// Connects to the socket that `CA2AD_SOCKET` names, or to `/run/ca2ad/ca2ad.sock`.
    pub async fn connect() -> Result<Self> {
        let named = env::var_os("CA2AD_SOCKET").filter(|path| !path.is_empty());
        Self::connect_to(named.map_or_else(|| DEFAULT_SOCKET.into(), PathBuf::from)).await
    }

    /// Connects to the daemon at `socket`, as the one agent that this user is granted.
    pub async fn connect_to(socket: impl AsRef<Path>) -> Result<Self> {
        let socket = socket.as_ref();
        let path = socket.to_str().ok_or_else(|| Error::invalid(format_args!("the path {socket:?} is not UTF-8")))?;
        let connect = async { Endpoint::from_shared(format!("unix://{path}"))?.timeout(PATIENCE).connect().await };
        let channel = connect.await.map_err(|cause| Error::unreachable(socket, &cause))?;
        let (runtime, dropped) = (runtime::Handle::current(), Arc::default());
        Ok(Self { name: "".into(), socket: socket.into(), channel, runtime, dropped })
    }

    /// Picks an agent by name, on the same connection. A user who is granted several must do so.
    #[must_use]
    pub fn named(&self, name: &str) -> Self {
        Self { name: name.into(), dropped: Arc::default(), ..self.clone() }
    }

    /// The agent's public keys, chains and peers.
    pub async fn describe(&self) -> Result<Description> {
        let answer = rpc!(self, AgentClient::describe, DescribeRequest {}).await?;
        Description::read(answer.agent.ok_or_else(|| Error::missing("agent"))?)
    }

    /// Seals data to this agent itself. `context` is not sent, and [`open`](Self::open) must be given the same.
    ///
    /// A box does not say who sealed it, and opens only until its recipient's daemon stops.
    pub async fn seal(&self, plaintext: impl Into<Vec<u8>>, context: impl Into<Vec<u8>>) -> Result<Vec<u8>> {
        self.seal_for(None, plaintext.into(), context.into()).await
    }

    /// Seals data to a channel key that nothing has attested. Prefer [`Peer::seal`](crate::Peer::seal).
    pub async fn seal_to_unappraised_key(
        &self,
        channel_key: &str,
        plaintext: impl Into<Vec<u8>>,
        context: impl Into<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let recipient = v1::seal_request::Recipient::UnappraisedChannelKey(channel_key.to_owned());
        self.seal_for(Some(recipient), plaintext.into(), context.into()).await
    }

    /// Opens what was sealed to this agent under `context`. It never opens a task's payload.
    pub async fn open(&self, sealed: impl Into<Vec<u8>>, context: impl Into<Vec<u8>>) -> Result<Vec<u8>> {
        let (sealed, context) = (sealed.into(), context.into());
        let open = rpc!(self, PayloadClient::open, OpenRequest { sealed, context });
        Ok(open.await?.plaintext)
    }

    pub(crate) async fn seal_for(
        &self,
        recipient: Option<v1::seal_request::Recipient>,
        plaintext: Vec<u8>,
        context: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let seal = rpc!(self, PayloadClient::seal, SealRequest { recipient, plaintext, context });
        Ok(seal.await?.sealed)
    }

    pub(crate) async fn ask<T>(
        &self,
        size: usize,
        request: impl Future<Output = std::result::Result<Response<T>, Status>>,
    ) -> Result<T> {
        // gRPC's own refusal would carry no code.
        if size > MAX_MESSAGE_BYTES {
            return Err(Error::invalid(format_args!(
                "the request is {size} bytes, over the limit of {MAX_MESSAGE_BYTES}"
            )));
        }
        request.await.map(Response::into_inner).map_err(|status| Error::of_status(&self.socket, &status))
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("name", &self.name).field("socket", &self.socket).finish_non_exhaustive()
    }
}

impl Description {
    fn read(agent: v1::AgentDescription) -> Result<Self> {
        let installed = |installed: v1::InstalledChain| {
            let problem = Some(installed.problem).filter(|code| !code.is_empty());
            Ok(InstalledChain { chain: Chain::required(installed.chain)?, problem })
        };
        Ok(Self {
            identity_custody: Custody::read(agent.identity_custody()),
            assurance: Assurance::read(agent.assurance()),
            name: agent.name,
            identity_key: agent.identity_key,
            channel_key: agent.channel_key,
            trusted_roots: agent.trusted_roots,
            policy_digest: agent.policy_digest,
            chains: agent.chains.into_iter().map(installed).collect::<Result<_>>()?,
            card_extensions: agent.card_extensions,
            peers: agent.peers,
            verbs: agent.verbs,
            unrecorded_refusals: agent.unrecorded_refusals.into_iter().collect(),
        })
    }
}
