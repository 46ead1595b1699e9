//! The chains that an agent holds, and the credentials that it signs under them.

use ca2ad_ledger::event::{self, Event};
use ca2ad_profile::{
    Code,
    chain::{Chain, Moment, Trust, VerifiedChain},
    credential::{Scope, Terms},
    crypto::{Digest, PublicKey},
    json, limits,
    revocation::{RevocationCheck, check_not_cut_off},
    text::quoted,
};

use super::{Access, Client, Live, Node, callee::Admission};
use crate::{
    config::Verb,
    failure::{Failure, Reason, Result, require},
    store::{Commit, Document},
};

const MAX_INSTALLED_CHAINS: usize = 256;

/// Which chain to act under.
pub enum Authority {
    /// The admission's onward chain, or else the installed chain that fits and lasts longest.
    Default,
    Installed(Digest),
    Given(Chain),
}

pub enum Subject {
    Key(PublicKey),
    Peer(String),
}

impl Node {
    /// Blocks.
    pub fn install(&self, client: &Client, chain: &Chain) -> Result<()> {
        let _one_change = self.keyring.lock();
        let access = self.access(client, Verb::Install)?;
        access.verify_held(chain, self.clock.now().max(chain.starts_at().unwrap_or_default()))?;
        let installed = &access.holdings().chains;
        if installed.contains(chain) {
            return Ok(());
        }
        let ended = self.ended_chains(&access.live, installed, self.clock.now());
        check_room(installed.len() - ended.len())?;
        access.change_chains(&ended, Some(chain))
    }

    /// Blocks.
    pub fn uninstall(&self, client: &Client, digest: Digest) -> Result<()> {
        let _one_change = self.keyring.lock();
        let access = self.access(client, Verb::Install)?;
        access.installed(digest)?;
        access.change_chains(&[digest], None)
    }
}

impl Live {
    pub(super) fn drop_chains_of_past_keys(&mut self) {
        for (name, agent) in &self.agents {
            if let Some(holdings) = self.holdings.get_mut(name) {
                holdings.chains.retain(|chain| chain.leaf().body().subject == agent.keys.identity.public());
            }
        }
    }
}

impl Access<'_> {
    pub fn verify_chain(&self, chain: &Chain) -> Result<VerifiedChain> {
        Ok(chain.verify(&self.trust())?)
    }

    /// The chain is the caller's only once the commit is durable.
    pub fn delegate(
        &self,
        subject: Subject,
        scope: Scope,
        lifetime: u64,
        authority: Authority,
        admission: Option<&str>,
    ) -> Result<(Chain, Commit)> {
        let subject = match subject {
            Subject::Key(key) => key,
            Subject::Peer(name) => self.peer_config(&name)?.sole_identity().ok_or_else(|| {
                Reason::UnknownPeer.because(format_args!("the config pins no identity for the peer {name}, or several"))
            })?,
        };
        let terms = self.permitted_terms(subject, scope, lifetime)?;
        let admission = admission.map(|handle| self.agent.tasks.admissions.get(handle)).transpose()?;
        let parent = self.choose_chain(authority, admission.as_deref(), &terms.scope)?;
        let (chain, event) = self.sign_child(&parent, terms)?;
        Ok((chain, self.submit(vec![Document::from(&*parent)], vec![event])?))
    }

    /// Holds a delegation to the config's bounds. A `lifetime` of 0 is the longest allowed.
    pub(super) fn permitted_terms(&self, subject: PublicKey, scope: Scope, lifetime: u64) -> Result<Terms> {
        require!(!scope.is_empty(), InvalidArgument, "the scope to delegate is empty");
        let bounds = self.agent.config.delegation.as_ref().ok_or_else(|| {
            Reason::DelegationNotPermitted
                .because(format_args!("the config has no [agents.{}.delegation]", self.agent.name))
        })?;
        require!(
            self.agent.config.may_delegate_to(subject),
            DelegationNotPermitted,
            "the config's delegation.to does not include {subject}"
        );
        if let Some(extra) = scope.difference(&bounds.scope).next() {
            return Err(Reason::DelegationNotPermitted
                .because(format_args!("the config's delegation.scope does not include {}", quoted(extra))));
        }
        let longest = bounds.max_lifetime.whole_seconds();
        require!(
            lifetime <= longest,
            DelegationNotPermitted,
            "{lifetime} s is over the config's delegation.max_lifetime of {longest} s"
        );
        let not_after = self.node.clock.now() + if lifetime == 0 { longest } else { lifetime };
        // With no start, a callee whose clock is behind ours can use the credential at once.
        Ok(Terms { subject, scope, not_before: None, not_after: Some(not_after) })
    }

    pub(super) fn sign_child(&self, parent: &VerifiedChain, mut terms: Terms) -> Result<(Chain, Event)> {
        terms.not_after = terms.not_after.into_iter().chain(parent.expires_at()).min();
        let chain = parent.delegate(&self.agent.keys.identity, terms)?;
        let child = chain.leaf();
        let delegation = event::Delegation {
            parent_chain: parent.digest(),
            credential_digest: child.digest(),
            credential: json::to_value(child),
        };
        Ok((chain, Event::Delegation(delegation)))
    }

    /// `needed` matters only when choosing among installed chains.
    pub(super) fn choose_chain(
        &self,
        authority: Authority,
        admission: Option<&Admission>,
        needed: &Scope,
    ) -> Result<VerifiedChain> {
        check_not_cut_off(self.node.is_cut_off(&self.live))?;
        let now = self.node.clock.now();
        match (authority, admission.and_then(|admission| admission.onward.as_ref())) {
            (Authority::Given(chain), _) => self.verify_held(&chain, now),
            (Authority::Installed(digest), _) => self.verify_held(self.installed(digest)?, now),
            (Authority::Default, Some(onward)) => self.verify_held(onward, now),
            (Authority::Default, None) => {
                let mut fitting: Vec<_> = self
                    .holdings()
                    .chains
                    .iter()
                    .filter(|chain| needed.is_subset(&chain.leaf().body().scope))
                    .collect();
                fitting.sort_by_key(|chain| std::cmp::Reverse(chain.expires_at().unwrap_or(u64::MAX)));
                let mut first_fault = None;
                for chain in fitting {
                    match self.verify_held(chain, now) {
                        Ok(chain) => return Ok(chain),
                        Err(fault) => first_fault = first_fault.or(Some(fault)),
                    }
                }
                Err(no_chain(needed, first_fault))
            }
        }
    }

    /// What the agent demands of others' chains.
    pub(super) fn trust(&self) -> Trust<'_> {
        let config = &self.agent.config;
        Trust {
            roots: &config.trusted_roots,
            max_depth: config.max_depth,
            at: Moment::Live(self.node.clock.now()),
            revocations: RevocationCheck {
                known: Some(self.live.revocations.enforced()),
                as_of: self.live.revocations_as_of(&self.agent.name),
                max_staleness: config.max_revocation_staleness.map(|span| span.whole_seconds()),
                is_cut_off: self.node.is_cut_off(&self.live),
            },
            cache: Some(&self.node.signatures),
        }
    }

    fn verify_held(&self, chain: &Chain, time: u64) -> Result<VerifiedChain> {
        let (subject, own) = (chain.leaf().body().subject, self.agent.keys.identity.public());
        if subject != own {
            return Err(Code::InvalidCredential
                .error(format_args!("the chain's leaf subject is {subject}, and the agent's identity is {own}"))
                .into());
        }
        Ok(self.node.verify_under_own_root(&self.live, chain, time)?)
    }

    fn installed(&self, digest: Digest) -> Result<&Chain> {
        let found = self.holdings().chains.iter().find(|chain| chain.digest() == digest);
        found.ok_or_else(|| Reason::NoChain.because(format_args!("the agent has no installed chain {digest}")))
    }

    fn change_chains(self, removed: &[Digest], added: Option<&Chain>) -> Result<()> {
        if added.is_some() {
            self.room()?;
        }
        let commit = self.submit_owed(Vec::new(), chain_events(removed, added))?;
        let Self { node, live, agent, .. } = self;
        drop(live);
        commit.wait()?;
        let mut live = node.live.write();
        let chains = &mut live.holdings_mut(&agent.name).chains;
        chains.retain(|chain| !removed.contains(&chain.digest()));
        chains.extend(added.cloned());
        Ok(())
    }
}

impl Node {
    /// Those that can never be used again.
    pub(super) fn ended_chains(&self, live: &Live, chains: &[Chain], now: u64) -> Vec<Digest> {
        let has_ended = |chain: &&Chain| {
            let verified = self.verify_under_own_root(live, chain, now);
            verified.is_err_and(|error| matches!(error.code, Code::Expired | Code::Revoked))
        };
        chains.iter().filter(has_ended).map(Chain::digest).collect()
    }

    /// Whether its root and depth will do is for each callee to say.
    pub(super) fn verify_under_own_root(
        &self,
        live: &Live,
        chain: &Chain,
        time: u64,
    ) -> ca2ad_profile::Result<VerifiedChain> {
        chain.verify(&Trust {
            roots: &[chain.root_key()],
            max_depth: limits::CHAIN_CREDENTIALS as u64,
            at: Moment::Live(time),
            revocations: RevocationCheck { known: Some(live.revocations.enforced()), ..RevocationCheck::default() },
            cache: Some(&self.signatures),
        })
    }
}

/// For one more beside these.
pub(super) fn check_room(installed: usize) -> Result<()> {
    require!(
        installed < MAX_INSTALLED_CHAINS,
        LimitReached,
        "the agent has its limit of {MAX_INSTALLED_CHAINS} chains; uninstall or revoke one"
    );
    Ok(())
}

pub(super) fn chain_events(removed: &[Digest], added: Option<&Chain>) -> Vec<Event> {
    let uninstalls = removed.iter().map(|&chain_digest| Event::Uninstall(event::Uninstall { chain_digest }));
    let install = added
        .map(|chain| Event::Install(event::Install { chain_digest: chain.digest(), chain: json::to_value(chain) }));
    uninstalls.chain(install).collect()
}

fn no_chain(needed: &Scope, fault: Option<Failure>) -> Failure {
    let needed = needed.iter().take(8).map(|capability| quoted(capability)).collect::<Vec<_>>().join(" and ");
    Reason::NoChain.because(match fault {
        Some(fault) => format!("the installed chain that grants {needed} cannot be used: {fault}"),
        None => format!("no installed chain grants {needed}"),
    })
}
