//! The chains in recent use. The rest are read from their bundles again.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use ca2ad_ledger::event::Event;
use ca2ad_profile::{
    Code, Result,
    chain::{Chain, Moment, Trust, VerifiedChain},
    crypto::{Digest, PublicKey},
    limits,
    revocation::RevocationCheck,
};
use parking_lot::Mutex;

use crate::bundle::{self, Bundle};

/// Of the chains' JSON. They take a few times that.
const CAPACITY_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct Chains(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    /// By bundle and offset.
    chains: HashMap<(u32, u64), Arc<Result<Stored>>>,
    bytes: usize,
}

pub struct Stored {
    pub chain: Chain,
    verified: OnceLock<Result<VerifiedChain>>,
}

impl Chains {
    /// The chain in the document at this offset.
    pub fn at(&self, bundles: &[Bundle<'_>], bundle: u32, offset: u64) -> bundle::Result<Arc<Result<Stored>>> {
        if let Some(known) = self.0.lock().chains.get(&(bundle, offset)) {
            return Ok(known.clone());
        }
        let chain = match bundles[bundle as usize].entry_at(offset)?.event {
            Event::Document(document) => Chain::from_values(document.content.as_array().map_or(&[], Vec::as_slice)),
            _ => Err(Code::InvalidCredential.error("the entry is not a document")),
        };
        let bytes = chain.as_ref().map_or(1024, |chain| chain.to_bytes().len());
        let stored = Arc::new(chain.map(|chain| Stored { chain, verified: OnceLock::new() }));
        let mut recent = self.0.lock();
        if recent.bytes > CAPACITY_BYTES {
            *recent = Recent::default();
        }
        recent.bytes += bytes;
        Ok(recent.chains.entry((bundle, offset)).or_insert(stored).clone())
    }
}

impl Stored {
    /// Its signatures and links. Its root, its validity and revocations are left to each use.
    pub fn verified(&self) -> &Result<VerifiedChain> {
        self.verified.get_or_init(|| {
            self.chain.verify(&Trust {
                roots: &[self.chain.root_key()],
                max_depth: limits::CHAIN_CREDENTIALS as u64,
                at: Moment::Audit(self.chain.starts_at().unwrap_or(0)),
                revocations: RevocationCheck::default(),
                cache: None,
            })
        })
    }
}

/// Each credential's place and digest, with each key that may revoke it.
pub fn revocable(chain: &Chain) -> impl Iterator<Item = (usize, (Digest, PublicKey))> {
    let credentials = chain.credentials();
    credentials.iter().enumerate().flat_map(move |(hop, credential)| {
        credentials[..=hop].iter().map(move |above| (hop, (credential.digest(), above.body().issuer)))
    })
}
