//! The certificates, CRLs and TCB documents that the node holds. An unprivileged client fetches them.

use std::sync::Arc;

use ca2ad_evidence::{Collateral, Item};
use ca2ad_ledger::event::{self, Event};

use super::{Agent, Node};
use crate::{
    attestation::{OwnEvidence, Stature},
    config::Verb,
    failure::{Reason, Result, require},
};

/// All of it goes into one entry.
const MAX_BYTES: usize = 1 << 20;

impl Node {
    /// The boot evidence, if there is any, and all collateral.
    pub fn evidence(&self, uid: u32) -> Result<(Option<Arc<OwnEvidence>>, Collateral)> {
        self.require_collateral_verb(uid)?;
        let live = self.live.read();
        let own = live.stature.evidence.clone();
        let all = own
            .as_ref()
            .map_or_else(|| Collateral::clone(&live.collateral), |own| own.with_host_certificates(&live.collateral));
        Ok((own, all))
    }

    /// Blocks. Returns whether anything was new, and all that is now held.
    pub fn add_collateral(&self, uid: u32, document: &[u8]) -> Result<(bool, Vec<Item>)> {
        self.require_collateral_verb(uid)?;
        let invalid = |cause| Reason::InvalidCollateral.because(cause);
        let added = Collateral::from_file(document).map_err(invalid)?;
        require!(!added.is_empty(), InvalidCollateral, "the document holds no collateral");

        let mut keyring = self.keyring.lock();
        let (own, known) = self.evidence(uid)?;
        let (config, held, now) = (self.config(), self.live.read().collateral.clone(), self.clock.now());
        let mut next = Collateral::clone(&held);
        next.merge(added.clone());
        // A simulated guest's own root is a test root to it, though no policy may name it.
        let own_root = Stature::new(own.clone(), &next, false, now).root.and_then(std::result::Result::ok);
        let test_roots: Vec<_> =
            config.evidence_policies().flat_map(|policy| policy.rules.test_roots()).copied().chain(own_root).collect();
        added.check(&known, &test_roots, now).map_err(invalid)?;
        next.prune(now);
        if next == *held {
            return Ok((false, held.items()));
        }
        let bytes = next.to_bytes();
        require!(
            bytes.len() <= MAX_BYTES,
            LimitReached,
            "the node's collateral would pass its limit of {MAX_BYTES} bytes"
        );
        let content = serde_json::from_slice(&bytes).map_err(|cause| Reason::Internal.because(cause))?;
        let stature = Stature::new(own, &next, self.guest.as_ref().is_some_and(|guest| guest.measured), now);

        let mut live = self.live.write();
        self.submit(None, Vec::new(), vec![Event::Collateral(event::Collateral { content })])?.wait()?;
        keyring.set_guest_closed(stature.is_closed);
        // New agents keep none of the appraisals that were made under the old collateral.
        live.agents = Agent::all(&config, &mut keyring, &live.agents);
        (live.collateral, live.stature) = (Arc::new(next), stature);
        tracing::info!("the node has new collateral");
        Ok((true, live.collateral.items()))
    }

    fn require_collateral_verb(&self, uid: u32) -> Result<()> {
        let config = self.config();
        let rights = config.grants.of(uid)?;
        if rights.has_for_node(Verb::Admin) { Ok(()) } else { rights.require_for_node(Verb::Collateral) }
    }
}
