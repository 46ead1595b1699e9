//! Revocations: enforced from the moment that they arrive, for every agent of the node.

use std::collections::{BTreeMap, HashMap};

use ca2ad_ledger::{
    event::{self, Event},
    term::Field,
};
use ca2ad_profile::{
    Code,
    chain::Chain,
    credential::Credential,
    crypto::{Digest, PublicKey},
    json,
    revocation::{RevocationSet, Snapshot, Statement, check_not_ahead},
};

use super::{Access, Client, Live, Node};
use crate::{
    config::Verb,
    failure::{Reason, Result, require},
};

/// Each agent has its own allowance, so that none can use up the room for another's revocations.
const MAX_PER_AGENT: usize = 250_000;
/// More room, for the agent's own statements and its roots'. Anyone can sign statements that hit nothing.
const RESERVED_PER_AGENT: usize = 50_000;
const STATEMENTS_PER_ENTRY: usize = 1000;
/// The holdings of entries that name no agent. No agent can have this name.
const ADMINISTRATOR: &str = "";

pub enum Target {
    LeafOf(Chain),
    Issued(Digest),
}

pub(super) struct Revocations {
    enforced: RevocationSet,
    /// Enforced and not yet on disk, with the agent that brought each.
    unrecorded: HashMap<(Digest, PublicKey), (String, Statement)>,
    /// Until a write fails, those are merely on their way there.
    write_failed: bool,
}

impl Revocations {
    pub fn restore(revoked: BTreeMap<Digest, BTreeMap<PublicKey, u64>>) -> Self {
        let mut enforced = RevocationSet::default();
        for (credential, revokers) in revoked {
            revokers.into_iter().for_each(|(revoker, issued_at)| enforced.insert(credential, revoker, issued_at));
        }
        Self { enforced, unrecorded: HashMap::new(), write_failed: false }
    }

    pub fn enforced(&self) -> &RevocationSet {
        &self.enforced
    }

    /// The statements that must be written again.
    pub fn overdue(&self) -> impl Iterator<Item = &(String, Statement)> {
        self.unrecorded.values().take_while(|_| self.write_failed)
    }
}

impl Live {
    /// The time of the latest snapshot that the agent or the administrator brought.
    pub(super) fn revocations_as_of(&self, agent: &str) -> Option<u64> {
        self.holdings(agent).revocations_as_of.max(self.holdings(ADMINISTRATOR).revocations_as_of)
    }

    /// The entries for the revocations in the administrator's document. Nothing is enforced yet.
    pub(super) fn weigh_revocations(&self, statements: &[Statement], as_of: Option<u64>) -> Result<Vec<Event>> {
        let Revocations { enforced, unrecorded, .. } = &self.revocations;
        let statements: BTreeMap<_, _> = statements.iter().map(|statement| (key(statement), statement)).collect();
        let unwritten =
            statements.iter().filter(|(key, statement)| !enforced.contains(statement) || unrecorded.contains_key(key));
        let unwritten: Vec<_> = unwritten.map(|(_, statement)| json::to_value(statement)).collect();
        require!(
            self.holdings(ADMINISTRATOR).revocations + unwritten.len() <= MAX_PER_AGENT,
            LimitReached,
            "the administrator would pass the limit of {MAX_PER_AGENT} revocations"
        );
        Ok(entries(&unwritten, as_of))
    }

    /// Call it once those entries are on disk.
    pub(super) fn take_revocations(&mut self, statements: &[Statement], as_of: Option<u64>) {
        let mut added = 0;
        for statement in statements {
            added += usize::from(!self.revocations.enforced.contains(statement));
            self.revocations.enforced.insert(statement.revoked_digest(), statement.revoker(), statement.issued_at());
            self.revocations.unrecorded.remove(&key(statement));
        }
        self.revocations.write_failed &= !self.revocations.unrecorded.is_empty();
        let holdings = self.holdings_mut(ADMINISTRATOR);
        holdings.revocations += added;
        holdings.revocations_as_of = holdings.revocations_as_of.max(as_of);
    }
}

impl Access<'_> {
    /// Statements are bounded in number, and so may use the disk's reserve. Entries that only bring a date are not.
    fn pay_for_date(&self, snapshot: &Snapshot) -> Result<()> {
        const ENTRY_BYTES: usize = 512;
        let is_known = |statement| self.live.revocations.enforced.contains(statement);
        if Some(snapshot.as_of) > self.holdings().revocations_as_of && snapshot.revocations.iter().all(is_known) {
            self.room()?;
            self.agent.tasks.accounts.ledger.add(ENTRY_BYTES);
        }
        Ok(())
    }
}

impl Node {
    /// Blocks.
    pub fn revoke(&self, client: &Client, target: Target) -> Result<Statement> {
        let agent = self.access(client, Verb::Revoke)?.agent;
        let (key, now) = (&agent.keys.identity, self.clock.now());
        let statement = match target {
            Target::LeafOf(chain) => Statement::sign_for_leaf(key, &chain, now)?,
            Target::Issued(digest) => {
                let issued = |event: &Event| match event {
                    Event::Delegation(delegation) => {
                        Credential::from_value(&delegation.credential).is_ok_and(|credential| {
                            credential.digest() == digest && credential.body().issuer == key.public()
                        })
                    }
                    _ => false,
                };
                let found =
                    self.find_entry(&agent.name, &["delegation"], (Field::Credential, digest.to_string()), issued)?;
                require!(
                    found.is_some(),
                    NotFound,
                    "the agent's entries show no credential {digest} under its present key"
                );
                Statement::sign(key, digest, now)
            }
        };
        self.enforce(&agent.name, std::slice::from_ref(&statement), None)?;
        Ok(statement)
    }

    /// Blocks. Returns how many statements were new.
    pub fn import_revocations(&self, client: &Client, document: &[u8]) -> Result<usize> {
        let agent = self.access(client, Verb::Revoke)?.agent;
        let document = json::parse_file(document).map_err(|error| error.recode(Code::InvalidRevocation))?;
        if document.get("revocations").is_none() && document.get("as_of").is_none() {
            return self.enforce(&agent.name, &[Statement::from_value(&document)?], None);
        }
        let snapshot = Snapshot::from_value(&document)?;
        check_not_ahead(snapshot.as_of, self.clock.now())?;
        self.access(client, Verb::Revoke)?.pay_for_date(&snapshot)?;
        self.enforce(&agent.name, &snapshot.revocations, Some(snapshot.as_of))
    }

    pub(super) fn record_pending_revocations(&self) -> Result<()> {
        let mut by_agent = BTreeMap::<String, Vec<Statement>>::new();
        for (agent, statement) in self.live.read().revocations.overdue() {
            by_agent.entry(agent.clone()).or_default().push(statement.clone());
        }
        by_agent.iter().try_for_each(|(agent, statements)| self.enforce(agent, statements, None).map(drop))
    }

    /// A statement that cannot be written is enforced all the same, and written when there is room.
    fn enforce(&self, agent: &str, statements: &[Statement], as_of: Option<u64>) -> Result<usize> {
        let statements: BTreeMap<_, _> = statements.iter().map(|statement| (key(statement), statement)).collect();
        let mut live = self.live.write();
        let new: Vec<_> =
            statements.values().filter(|statement| !live.revocations.enforced.contains(statement)).collect();
        let is_trusted = |statement: &&&Statement| {
            let revoker = statement.revoker();
            live.agents.get(agent).is_some_and(|agent| {
                agent.keys.identity.public() == revoker || agent.config.trusted_roots.contains(&revoker)
            })
        };
        let limit = MAX_PER_AGENT + if new.iter().all(is_trusted) { RESERVED_PER_AGENT } else { 0 };
        let holdings = live.holdings_mut(agent);
        require!(
            holdings.revocations + new.len() <= limit,
            LimitReached,
            "the agent would pass its limit of {limit} revocations"
        );
        holdings.revocations += new.len();
        let as_of = as_of.filter(|&as_of| Some(as_of) > holdings.revocations_as_of);
        for &&statement in &new {
            live.revocations.enforced.insert(statement.revoked_digest(), statement.revoker(), statement.issued_at());
            live.revocations.unrecorded.insert(key(statement), (agent.to_owned(), statement.clone()));
        }
        let unwritten = statements.iter().filter(|(key, _)| live.revocations.unrecorded.contains_key(key));
        let events = entries(&unwritten.map(|(_, statement)| json::to_value(statement)).collect::<Vec<_>>(), as_of);
        if events.is_empty() {
            return Ok(0);
        }
        let commit = self.submit(Some(agent), Vec::new(), events);
        drop(live);
        commit.and_then(|commit| Ok(commit.wait()?)).map_err(|cause| {
            self.live.write().revocations.write_failed = true;
            Reason::LedgerUnavailable.because(format_args!(
                "the revocation is enforced, but a restart would lose it until it is recorded: {cause}"
            ))
        })?;

        let mut live = self.live.write();
        live.revocations.unrecorded.retain(|key, _| !statements.contains_key(key));
        live.revocations.write_failed &= !live.revocations.unrecorded.is_empty();
        let holdings = live.holdings_mut(agent);
        holdings.revocations_as_of = holdings.revocations_as_of.max(as_of);
        tracing::info!(agent, added = new.len(), "recorded revocations");
        Ok(new.len())
    }
}

fn key(statement: &Statement) -> (Digest, PublicKey) {
    (statement.revoked_digest(), statement.revoker())
}

/// A snapshot's time goes with its last statements.
fn entries(statements: &[serde_json::Value], as_of: Option<u64>) -> Vec<Event> {
    let entry = |statements: &[_]| event::Revocation { statements: statements.to_vec(), as_of: None };
    let mut entries: Vec<_> = statements.chunks(STATEMENTS_PER_ENTRY).map(entry).collect();
    match entries.last_mut() {
        Some(last) => last.as_of = as_of,
        None if as_of.is_some() => entries.push(event::Revocation { statements: Vec::new(), as_of }),
        None => {}
    }
    entries.into_iter().map(Event::Revocation).collect()
}
