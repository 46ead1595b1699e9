//! Delegation chains and their verification (P-4).

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::{
    Code, Result,
    credential::{Credential, Terms},
    crypto::{Digest, PublicKey, SigningKey},
    error::ensure,
    json, limits,
    revocation::RevocationCheck,
    text::quoted,
};

pub const DEFAULT_MAX_DEPTH: u64 = 8;

/// One or more well-formed credentials, root first. Cheap to clone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chain {
    credentials: Arc<[Credential]>,
    canonical: Arc<[u8]>,
    digest: Digest,
}

/// A chain that passed [`Chain::verify`].
#[derive(Debug, Clone)]
pub struct VerifiedChain(Chain);

/// Whom a verifier trusts, and when it is asking.
#[derive(Clone, Copy)]
pub struct Trust<'a> {
    pub roots: &'a [PublicKey],
    pub max_depth: u64,
    pub at: Moment,
    pub revocations: RevocationCheck<'a>,
    pub cache: Option<&'a SignatureCache>,
}

/// The time of a check, in Unix seconds.
#[derive(Debug, Clone, Copy)]
pub enum Moment {
    /// Now: every known revocation counts.
    Live(u64),
    /// A chosen time: only revocations issued by then count.
    Audit(u64),
}

impl Moment {
    pub fn time(self) -> u64 {
        let (Self::Live(time) | Self::Audit(time)) = self;
        time
    }
}

impl Chain {
    /// Reads a `chain.json`.
    pub fn from_file(bytes: &[u8]) -> Result<Self> {
        let document = json::parse_file(bytes).map_err(|error| error.recode(Code::InvalidCredential))?;
        Self::from_values(json::items(&document, "chain", Code::InvalidCredential)?)
    }

    pub fn from_values(values: &[Value]) -> Result<Self> {
        // One past the limit is enough for `new` to refuse the chain.
        let parse =
            |(hop, value)| Credential::from_value(value).map_err(|error| error.context(format_args!("hop {hop}")));
        Self::new(values.iter().take(limits::CHAIN_CREDENTIALS + 1).enumerate().map(parse).collect::<Result<_>>()?)
    }

    fn new(credentials: Vec<Credential>) -> Result<Self> {
        ensure!(!credentials.is_empty(), BrokenLink, "the chain is empty");
        ensure!(
            credentials.len() <= limits::CHAIN_CREDENTIALS,
            DepthExceeded,
            "the chain is over the limit of {} credentials",
            limits::CHAIN_CREDENTIALS
        );
        let mut canonical = Vec::with_capacity(1024 * credentials.len());
        for (hop, credential) in credentials.iter().enumerate() {
            canonical.push(if hop == 0 { b'[' } else { b',' });
            credential.write_canonical(&mut canonical);
        }
        canonical.push(b']');
        ensure!(
            canonical.len() <= limits::CHAIN_BYTES,
            InvalidCredential,
            "the chain is over the limit of {} bytes",
            limits::CHAIN_BYTES
        );
        Ok(Self { credentials: credentials.into(), digest: Digest::of(&canonical), canonical: canonical.into() })
    }

    /// Starts a chain with a root credential.
    pub fn issue(root: &SigningKey, terms: Terms) -> Result<Self> {
        Self::new(vec![Credential::issue(root, None, terms)?])
    }

    /// This chain and a new child of its leaf.
    pub fn delegate(&self, holder: &SigningKey, terms: Terms) -> Result<Self> {
        self.extended(Credential::issue(holder, Some(self.leaf()), terms)?)
    }

    pub fn extended(&self, child: Credential) -> Result<Self> {
        Self::new(self.credentials.iter().cloned().chain([child]).collect())
    }

    pub fn credentials(&self) -> &[Credential] {
        &self.credentials
    }

    pub fn leaf(&self) -> &Credential {
        &self.credentials[self.credentials.len() - 1]
    }

    pub fn root_key(&self) -> PublicKey {
        self.credentials[0].body().issuer
    }

    /// The canonical JSON array.
    pub fn to_bytes(&self) -> &[u8] {
        &self.canonical
    }

    /// The SHA-256 of [`Self::to_bytes`].
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The first second in which every credential is valid.
    pub fn starts_at(&self) -> Option<u64> {
        self.credentials.iter().filter_map(|credential| credential.body().not_before).max()
    }

    /// The last second in which every credential is valid.
    pub fn expires_at(&self) -> Option<u64> {
        self.credentials.iter().filter_map(|credential| credential.body().not_after).min()
    }

    /// Runs the profile's checks in its order. The first failure decides.
    pub fn verify(&self, trust: &Trust<'_>) -> Result<VerifiedChain> {
        ensure!(
            trust.roots.contains(&self.root_key()),
            UntrustedRoot,
            "the root issuer {} is not trusted",
            self.root_key()
        );
        let known = trust.cache.is_some_and(|cache| cache.0.lock().contains(&self.digest));
        for (hop, credential) in self.credentials.iter().enumerate() {
            check_hop(credential, &self.credentials[..hop], trust, known)
                .map_err(|error| error.context(format_args!("hop {hop}")))?;
        }
        if !known {
            // The other subjects have each signed a child, which a weak key cannot.
            let subject = self.leaf().body().subject;
            ensure!(subject.is_usable(), InvalidCredential, "the leaf subject {subject} is not a usable Ed25519 key");
            if let Some(cache) = trust.cache {
                cache.remember(self.digest);
            }
        }
        trust.revocations.check(self, trust.at)?;
        Ok(VerifiedChain(self.clone()))
    }
}

fn check_hop(credential: &Credential, earlier: &[Credential], trust: &Trust<'_>, signature_known: bool) -> Result<()> {
    let body = credential.body();
    credential.check_integers()?;
    if !signature_known {
        credential.check_signature()?;
    }
    credential.check_window(trust.at.time())?;
    ensure!(
        earlier.iter().all(|other| other.body().credential_id != body.credential_id),
        CredentialReplay,
        "the id {} is used twice",
        quoted(&body.credential_id)
    );
    ensure!(
        body.depth <= trust.max_depth,
        DepthExceeded,
        "depth {} is over the maximum of {}",
        body.depth,
        trust.max_depth
    );
    credential.check_link(earlier.last())
}

impl Serialize for Chain {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        self.credentials.serialize(to)
    }
}

impl VerifiedChain {
    /// Checks that `child` is signed, follows the leaf and grants no more than it.
    pub fn check_child(&self, child: &Credential) -> Result<()> {
        child.check_integers()?;
        child.check_signature()?;
        child.check_link(Some(self.leaf()))
    }
}

impl std::ops::Deref for VerifiedChain {
    type Target = Chain;

    fn deref(&self) -> &Chain {
        &self.0
    }
}

/// Chains whose signatures have verified. Everything else is still checked on each use.
#[derive(Default)]
pub struct SignatureCache(Mutex<HashSet<Digest>>);

impl SignatureCache {
    const CAPACITY: usize = 4096;

    fn remember(&self, chain: Digest) {
        let mut chains = self.0.lock();
        if chains.len() >= Self::CAPACITY {
            chains.clear();
        }
        chains.insert(chain);
    }
}
