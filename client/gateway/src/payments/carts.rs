//! The carts that were signed for the agent. Its tasks keep them unsigned and show them again, and a second signature
//! would void the first, which a user may be about to pay.

use std::collections::{HashMap, VecDeque};

use ca2ad_client::{Agent, Result};
use ca2ad_profile::{crypto::Digest, json, limits};
use serde_json::Value;
use tokio::sync::Mutex;

const KEPT_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct SignedCarts(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    by_contents: HashMap<Digest, Vec<u8>>,
    oldest_first: VecDeque<Digest>,
    bytes: usize,
}

impl SignedCarts {
    /// The mandate for these contents. Without a `signer` and its audiences, only one that was signed before.
    pub async fn signed(&self, contents: &Value, signer: Option<(&Agent, &[String])>) -> Result<Option<Value>> {
        let digest = Digest::of(&json::canonical_of(contents));
        let mut kept = self.0.lock().await;
        if let Some((daemon, audiences)) = signer.filter(|_| !kept.by_contents.contains_key(&digest)) {
            let mandate = daemon.sign_cart(json::to_bytes(contents), audiences.to_vec()).await?;
            kept.insert(digest, mandate);
        }
        Ok(kept.by_contents.get(&digest).and_then(|mandate| json::parse(mandate, limits::MESSAGE_BYTES).ok()))
    }
}

impl Kept {
    fn insert(&mut self, digest: Digest, mandate: Vec<u8>) {
        self.bytes += mandate.len();
        self.by_contents.insert(digest, mandate);
        self.oldest_first.push_back(digest);
        while self.bytes > KEPT_BYTES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.bytes -= self.by_contents.remove(&oldest).map_or(0, |mandate| mandate.len());
        }
    }
}
