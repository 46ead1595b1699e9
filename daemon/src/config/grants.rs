//! `[[grants]]`: what each uid may do.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
};

use ca2ad_profile::text::quoted;
use serde::{Deserialize, Serialize};

use crate::failure::{Reason, Result, require};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Verify,
    Install,
    Delegate,
    Revoke,
    Offer,
    Admit,
    Call,
    Seal,
    Open,
    Append,
    Read,
    CheckMandates,
    SignMandates,
    Secret,
    ReadLedger,
    Collateral,
    Relay,
    Metrics,
    Admin,
}

impl Verb {
    fn is_for_the_node(self) -> bool {
        matches!(self, Self::ReadLedger | Self::Collateral | Self::Relay | Self::Metrics | Self::Admin)
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grants(HashMap<u32, Rights>);

/// The sum of one uid's grants.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rights {
    node: BTreeSet<Verb>,
    agents: BTreeMap<String, BTreeSet<Verb>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GrantTable {
    uid: Option<u32>,
    user: Option<String>,
    agent: Option<String>,
    verbs: BTreeSet<Verb>,
}

impl Grants {
    pub(super) fn resolve(tables: Vec<GrantTable>, is_agent: impl Fn(&str) -> bool) -> Result<Self> {
        let mut grants = HashMap::<u32, Rights>::new();
        for (number, table) in (1..).zip(tables) {
            let uid = table.check(&is_agent);
            let uid = uid.map_err(|fault| Reason::Config.because(format_args!("grant {number}: {fault}")))?;
            let rights = grants.entry(uid).or_default();
            match table.agent {
                Some(agent) => rights.agents.entry(agent).or_default().extend(table.verbs),
                None => rights.node.extend(table.verbs),
            }
        }
        Ok(Self(grants))
    }

    pub fn of(&self, uid: u32) -> Result<&Rights> {
        self.0.get(&uid).ok_or_else(|| Reason::NotGranted.because(format_args!("uid {uid} has no grant")))
    }
}

impl Rights {
    pub fn has_for_node(&self, verb: Verb) -> bool {
        self.node.contains(&verb)
    }

    pub fn require_for_node(&self, verb: Verb) -> Result<()> {
        require!(self.has_for_node(verb), NotGranted, "this uid is not granted the verb {verb}");
        Ok(())
    }

    /// The agent that a request names, or the only one granted. The refusal is the same whether or
    /// not such an agent exists.
    pub fn select(&self, named: &str) -> Result<&str> {
        let found = if named.is_empty() {
            require!(
                self.agents.len() < 2,
                InvalidArgument,
                "this uid is granted several agents, so name one of: {}",
                self.agents.keys().map(String::as_str).collect::<Vec<_>>().join(", ")
            );
            self.agents.first_key_value().ok_or_else(|| Reason::NotGranted.because("this uid is granted no agent"))
        } else {
            let refusal =
                || Reason::NotGranted.because(format_args!("this uid is not granted the agent {}", quoted(named)));
            self.agents.get_key_value(named).ok_or_else(refusal)
        };
        found.map(|(name, _)| name.as_str())
    }

    pub fn verbs(&self, agent: &str) -> Option<&BTreeSet<Verb>> {
        self.agents.get(agent)
    }
}

impl GrantTable {
    /// Returns the uid.
    fn check(&self, is_agent: impl Fn(&str) -> bool) -> Result<u32> {
        require!(!self.verbs.is_empty(), Config, "verbs is empty");
        for verb in &self.verbs {
            match &self.agent {
                Some(_) => require!(
                    !verb.is_for_the_node(),
                    Config,
                    "the verb {verb} covers the whole node; give it in a grant without an agent"
                ),
                None => require!(verb.is_for_the_node(), Config, "the verb {verb} needs an agent"),
            }
        }
        if let Some(agent) = &self.agent {
            require!(is_agent(agent), Config, "there is no agent {}", quoted(agent));
        }
        match (self.uid, &self.user) {
            (Some(uid), None) => Ok(uid),
            (None, Some(name)) => match nix::unistd::User::from_name(name) {
                Ok(Some(user)) => Ok(user.uid.as_raw()),
                Ok(None) => Err(Reason::Config.because(format_args!("there is no user {}", quoted(name)))),
                Err(cause) => {
                    Err(Reason::Config.because(format_args!("cannot look up the user {}: {cause}", quoted(name))))
                }
            },
            _ => Err(Reason::Config.because("give either uid or user")),
        }
    }
}
