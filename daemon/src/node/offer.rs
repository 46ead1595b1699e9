//! A callee's answer to a handshake.

use ca2ad_profile::{
    extension::resumption::{Greeting, Received},
    limits,
    offer::{Offer, Role},
};

use super::Access;
use crate::{
    failure::{Result, require},
    tsm::Lane,
};

impl<'a> Access<'a> {
    /// The future waits for a report, if the offer needs one.
    pub fn offer(&self, nonce: &str) -> Result<impl Future<Output = Result<Offer>> + use<'a>> {
        require!(
            (1..=limits::NONCE_CHARS).contains(&nonce.chars().take(limits::NONCE_CHARS + 1).count()),
            InvalidArgument,
            "the nonce must be 1 to {} characters",
            limits::NONCE_CHARS
        );
        let (node, agent, identity) = (self.node, self.agent.clone(), self.node_identity());
        let mut offer = self.live.stature.claim(agent.keys.channel.public(), nonce, Role::Callee);
        let received = Greeting::read(nonce);
        let greeting = received.map(|received| received.greeting);
        let retention = greeting.and_then(|greeting| self.retention(greeting.caller_channel_key));

        let can_resume = greeting
            .and_then(|greeting| greeting.resumes)
            .is_some_and(|kept| kept == identity.digest(offer.channel_key));
        let wants_report = !can_resume || greeting.is_some_and(|greeting| greeting.renews);
        let attest = |guest: &'a crate::attestation::Guest| {
            guest.attest(self.lane(received), offer.report_data(Some(&identity))?)
        };
        let attesting = node.guest.as_ref().filter(|_| wants_report).map(attest);
        let (collateral, lifetime) = (self.live.collateral.clone(), self.limits().challenge_lifetime.0);
        Ok(async move {
            if let Some(attesting) = attesting {
                match async { attesting?.await }.await {
                    Ok(evidence) => offer.evidence = evidence.members(&collateral, true),
                    // The caller was only renewing early, and will ask again.
                    Err(_) if can_resume => {}
                    Err(failure) => return Err(failure),
                }
            }
            offer.challenge = Some(agent.keys.challenges.issue(node.clock.challenge_expiry(lifetime)));
            Ok(identity.sign_with_retention(offer, retention, &agent.keys.identity))
        })
    }

    pub fn issue_challenge(&self) -> String {
        self.agent.keys.challenges.issue(self.node.clock.challenge_expiry(self.limits().challenge_lifetime.0))
    }

    /// A caller is known if the config pins it or a call of its was admitted in this run, under a chain that still holds.
    fn lane(&self, received: Option<Received>) -> Lane {
        let Some(received) = received else { return Lane::Stranger };
        let (caller, callee) = (received.greeting.caller, self.agent.keys.identity.public());
        let is_pinned = self.agent.config.peers.values().any(|peer| peer.pins(caller));
        let known = &self.agent.tasks.known_callers;
        let is_known = (is_pinned || known.chain_of(caller).is_some_and(|chain| self.is_unrevoked(&chain)))
            && known.greets(&received, callee, self.node.clock.now_ms());
        if is_known { Lane::Known(caller) } else { Lane::Stranger }
    }
}
