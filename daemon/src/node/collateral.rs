//! The certificates, CRLs and TCB documents that the node holds. An unprivileged client fetches them.

use std::sync::Arc;

use ca2ad_evidence::{Collateral, Item};
use ca2ad_ledger::event::{self, Event};

use super::{Agent, Live, Node};
use crate::{
    attestation::{OwnEvidence, Stature},
    config::{Config, Verb},
    failure::{Reason, Result, require},
    keys::Keyring,
};

/// All of it goes into one entry.
const MAX_BYTES: usize = 1 << 20;

/// Checked, and not yet recorded.
pub(super) struct NewCollateral {
    all: Collateral,
    content: serde_json::Value,
    stature: Stature,
}

impl NewCollateral {
    pub fn event(&self) -> Event {
        Event::Collateral(event::Collateral { content: self.content.clone() })
    }
}

impl Live {
    /// Call it once the entry is on disk, and then make the agents anew.
    pub(super) fn take_collateral(&mut self, new: NewCollateral, keyring: &mut Keyring) {
        keyring.set_guest_closed(new.stature.is_closed);
        (self.collateral, self.stature) = (Arc::new(new.all), new.stature);
        tracing::info!("the node has new collateral");
    }

    /// What the node holds, and what its offers carry.
    pub(super) fn collateral_in_use(&self) -> Collateral {
        let mut all = Collateral::clone(&self.collateral);
        self.stature.evidence.iter().for_each(|own| all.merge(own.collateral(&self.collateral)));
        all
    }

    /// With what the host supplied.
    fn all_collateral(&self) -> Collateral {
        let own = self.stature.evidence.as_ref();
        own.map_or_else(|| Collateral::clone(&self.collateral), |own| own.with_host_certificates(&self.collateral))
    }
}

impl Node {
    /// The boot evidence, if there is any, and all collateral.
    pub fn evidence(&self, uid: u32) -> Result<(Option<Arc<OwnEvidence>>, Collateral)> {
        self.require_collateral_verb(uid)?;
        let live = self.live.read();
        Ok((live.stature.evidence.clone(), live.all_collateral()))
    }

    /// Blocks. Returns whether anything was new, and all that is now held.
    pub fn add_collateral(&self, uid: u32, document: &[u8]) -> Result<(bool, Vec<Item>)> {
        self.require_collateral_verb(uid)?;
        let added = Collateral::from_file(document).map_err(|cause| Reason::InvalidCollateral.because(cause))?;
        require!(!added.is_empty(), InvalidCollateral, "the document holds no collateral");

        let mut keyring = self.keyring.lock();
        let new = {
            let live = self.live.read();
            let Some(new) = self.weigh_collateral(&live, &live.config, &added, self.clock.now())? else {
                return Ok((false, live.collateral.items()));
            };
            new
        };
        let mut live = self.live.write();
        self.submit(None, Vec::new(), vec![new.event()])?.wait()?;
        live.take_collateral(new, &mut keyring);
        // New agents keep none of the appraisals that were made under the old collateral.
        live.agents = Agent::all(&live.config, &mut keyring, &live.agents);
        Ok((true, live.collateral.items()))
    }

    /// What the node would hold with `added`, under the test roots of `config`. `None` if nothing is new.
    pub(super) fn weigh_collateral(
        &self,
        live: &Live,
        config: &Config,
        added: &Collateral,
        now: u64,
    ) -> Result<Option<NewCollateral>> {
        let own = live.stature.evidence.clone();
        let mut next = Collateral::clone(&live.collateral);
        next.merge(added.clone());
        // A simulated guest's own root is a test root to it, though no policy may name it.
        let own_root = Stature::new(own.clone(), &next, false, now).root.and_then(std::result::Result::ok);
        let test_roots: Vec<_> =
            config.evidence_policies().flat_map(|policy| policy.rules.test_roots()).copied().chain(own_root).collect();
        added
            .check(&live.all_collateral(), &test_roots, now)
            .map_err(|cause| Reason::InvalidCollateral.because(cause))?;
        next.prune(now);
        if next == *live.collateral {
            return Ok(None);
        }
        let bytes = next.to_bytes();
        require!(
            bytes.len() <= MAX_BYTES,
            LimitReached,
            "the node's collateral would pass its limit of {MAX_BYTES} bytes"
        );
        let content = serde_json::from_slice(&bytes).map_err(|cause| Reason::Internal.because(cause))?;
        let stature = Stature::new(own, &next, self.guest.as_ref().is_some_and(|guest| guest.measured), now);
        Ok(Some(NewCollateral { all: next, content, stature }))
    }

    fn require_collateral_verb(&self, uid: u32) -> Result<()> {
        let config = self.config();
        let rights = config.grants.of(uid)?;
        if rights.has_for_node(Verb::Admin) { Ok(()) } else { rights.require_for_node(Verb::Collateral) }
    }
}
