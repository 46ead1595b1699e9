//! The authority that an agent holds, passes on and takes back.

use std::{sync::Arc, time::Duration};

use ca2ad_api::v1::{
    self, agent_service_client::AgentServiceClient as AgentClient, delegate_request::Subject, revoke_request::Target,
};

use crate::{Admission, Agent, Error, Result, agent::rpc, handle::Handle};

/// A delegation chain and what it says.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chain {
    /// The credentials as a JSON array, root first.
    pub json: Vec<u8>,
    /// Names the whole chain.
    pub digest: String,
    /// Root first.
    pub credentials: Vec<Credential>,
    /// The earliest `not_after` of any credential. `None` if the chain never expires.
    pub expires_at: Option<u64>,
}

/// One grant of a scope from an issuer to a subject.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credential {
    /// The issuer's name for it.
    pub id: String,
    /// Names it in a revocation.
    pub digest: String,
    /// The key that signed it.
    pub issuer: String,
    /// The key that may use it.
    pub subject: String,
    /// The capabilities that it grants.
    pub scope: Vec<String>,
    /// The first second in which it is valid.
    pub not_before: Option<u64>,
    /// The last second in which it is valid.
    pub not_after: Option<u64>,
}

/// The chain to act under, where the daemon's choice will not do. The daemon takes the onward chain of the admission
/// that is continued, or else the installed chain that fits and lasts longest.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Authority {
    /// The installed chain with this digest.
    Installed(String),
    /// This chain, as JSON. Its leaf subject must be the agent.
    Chain(Vec<u8>),
}

/// What [`Agent::delegate`] is to grant. The daemon's config bounds all of it.
///
/// ```no_run
/// # async fn example(agent: ca2ad_client::Agent) -> ca2ad_client::Result<()> {
/// use std::time::Duration;
///
/// let grant = ca2ad_client::Delegation::to_peer("database", ["db.read"]).lifetime(Duration::from_secs(300));
/// let chain = agent.delegate(grant).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Delegation {
    subject: Subject,
    scope: Vec<String>,
    lifetime: Option<Duration>,
    authority: Option<Authority>,
    admission: Option<Arc<Handle>>,
}

/// A signed revocation, already in force on this node. Other nodes need to import it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Revocation {
    /// The statement, for [`Agent::import_revocations`].
    pub statement: Vec<u8>,
    /// The credential that it revokes.
    pub credential_digest: String,
}

impl Agent {
    /// Checks a chain against the agent's roots and the node's revocations, now. It does not show that anyone holds
    /// the leaf key: only [`admit`](Self::admit) does.
    pub async fn verify_chain(&self, chain: impl Into<Vec<u8>>) -> Result<Chain> {
        Chain::required(rpc!(self, AgentClient::verify_chain, VerifyChainRequest { chain: chain.into() }).await?.chain)
    }

    /// Keeps a chain whose leaf subject is the agent, for its calls and delegations.
    pub async fn install_chain(&self, chain: impl Into<Vec<u8>>) -> Result<Chain> {
        let install = rpc!(self, AgentClient::install_chain, InstallChainRequest { chain: chain.into() });
        Chain::required(install.await?.chain)
    }

    /// Forgets an installed chain. It stays valid until it expires or is revoked.
    pub async fn uninstall_chain(&self, digest: &str) -> Result<()> {
        rpc!(self, AgentClient::uninstall_chain, UninstallChainRequest { chain_digest: digest.to_owned() }).await?;
        Ok(())
    }

    /// Signs a child credential, and returns the chain that ends in it.
    pub async fn delegate(&self, delegation: Delegation) -> Result<Chain> {
        let delegate = rpc!(
            self,
            AgentClient::delegate,
            DelegateRequest {
                subject: Some(delegation.subject),
                scope: delegation.scope,
                lifetime_seconds: lifetime_seconds(delegation.lifetime)?,
                authority: delegation.authority.map(Authority::write),
                admission: delegation.admission.as_ref().map(|handle| handle.id.clone()).unwrap_or_default(),
            }
        );
        Chain::required(delegate.await?.chain)
    }

    /// Revokes a chain's leaf for good. The agent must have issued it or an earlier credential.
    pub async fn revoke_leaf(&self, chain: impl Into<Vec<u8>>) -> Result<Revocation> {
        self.revoke(Target::Chain(chain.into())).await
    }

    /// Revokes a credential that the agent issued, for good.
    pub async fn revoke_credential(&self, digest: &str) -> Result<Revocation> {
        self.revoke(Target::CredentialDigest(digest.to_owned())).await
    }

    /// Enforces a statement or a snapshot of statements, for every agent of the node. Returns how many were new.
    pub async fn import_revocations(&self, revocations: impl Into<Vec<u8>>) -> Result<u32> {
        let revocations = revocations.into();
        Ok(rpc!(self, AgentClient::import_revocations, ImportRevocationsRequest { revocations }).await?.added)
    }

    async fn revoke(&self, target: Target) -> Result<Revocation> {
        let answer = rpc!(self, AgentClient::revoke, RevokeRequest { target: Some(target) }).await?;
        Ok(Revocation { statement: answer.statement, credential_digest: answer.credential_digest })
    }
}

impl Delegation {
    /// Grants `scope` to an identity key.
    pub fn to_key(key: impl Into<String>, scope: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Subject::SubjectKey(key.into()), scope)
    }

    /// Grants `scope` to a peer whose identity the config pins.
    pub fn to_peer(name: impl Into<String>, scope: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Subject::PeerName(name.into()), scope)
    }

    /// At least a second. The default is the longest that the config allows. A credential never outlasts its chain.
    pub fn lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }

    /// Names the chain to extend.
    pub fn under(self, authority: Authority) -> Self {
        Self { authority: Some(authority), ..self }
    }

    /// Extends the chain that this admission's caller passed on.
    pub fn continuing(self, admission: &Admission) -> Self {
        Self { admission: Some(admission.handle.clone()), ..self }
    }

    fn new(subject: Subject, scope: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let scope = scope.into_iter().map(Into::into).collect();
        Self { subject, scope, lifetime: None, authority: None, admission: None }
    }
}

/// The API reads 0 as "the longest allowed", which a short lifetime must never round down to.
pub(crate) fn lifetime_seconds(lifetime: Option<Duration>) -> Result<u64> {
    match lifetime.map(|lifetime| lifetime.as_secs()) {
        Some(0) => Err(Error::invalid("a lifetime must be at least one second")),
        seconds => Ok(seconds.unwrap_or(0)),
    }
}

impl Authority {
    pub(crate) fn write(self) -> v1::Authority {
        let source = match self {
            Self::Installed(digest) => v1::authority::Source::InstalledChain(digest),
            Self::Chain(json) => v1::authority::Source::Chain(json),
        };
        v1::Authority { source: Some(source) }
    }
}

impl Chain {
    pub(crate) fn required(chain: Option<v1::Chain>) -> Result<Self> {
        chain.map(Self::read).ok_or_else(|| Error::missing("chain"))
    }

    pub(crate) fn read(chain: v1::Chain) -> Self {
        let credential = |v1::Credential { id, digest, issuer, subject, scope, not_before, not_after }| Credential {
            id,
            digest,
            issuer,
            subject,
            scope,
            not_before,
            not_after,
        };
        let credentials = chain.credentials.into_iter().map(credential).collect();
        Self { json: chain.json, digest: chain.digest, credentials, expires_at: chain.expires_at }
    }
}
