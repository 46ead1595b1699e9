//! Values that the administrator delivers to one agent. They stay in memory, so each run is appraised before it has any.

use std::collections::BTreeMap;

use ca2ad_admin::{MAX_SECRET_BYTES, NAME_RULE, is_name};
use ca2ad_ledger::event::{self, Event};
use zeroize::Zeroizing;

use super::Authorized;
use crate::{
    failure::{Reason, Result, require},
    node::{Access, Node},
};

const MAX_PER_AGENT: usize = 64;

/// By agent, then by name.
pub(in crate::node) type Secrets = BTreeMap<String, BTreeMap<String, Zeroizing<Vec<u8>>>>;

impl Node {
    /// Blocks. Returns the index of the entry.
    pub fn deliver_secret(&self, by: Authorized, agent: &str, name: &str, value: Zeroizing<Vec<u8>>) -> Result<u64> {
        check_name(name)?;
        require!(
            (1..=MAX_SECRET_BYTES).contains(&value.len()),
            InvalidArgument,
            "a secret has 1 to {MAX_SECRET_BYTES} bytes"
        );
        let _one_change = self.keyring.lock();
        let commit = {
            let live = self.live.read();
            live.administrator_with(by.key())?;
            live.agent(agent)?;
            require!(
                live.secrets.get(agent).is_none_or(|held| held.len() < MAX_PER_AGENT || held.contains_key(name)),
                LimitReached,
                "the agent has its limit of {MAX_PER_AGENT} secrets"
            );
            self.submit(Some(agent), Vec::new(), vec![Event::Secret(event::Secret { name: name.to_owned() })])?
        };
        let recorded = commit.wait()?;
        self.live.write().secrets.entry(agent.to_owned()).or_default().insert(name.to_owned(), value);
        tracing::info!(agent, name, "the administrator delivered a secret");
        Ok(recorded.index)
    }
}

impl Access<'_> {
    pub fn secret(&self, name: &str) -> Result<&[u8]> {
        check_name(name)?;
        let agent = &self.agent.name;
        let absent = || Reason::NotFound.because(format_args!("the agent {agent} has no secret {name} in this run"));
        self.live.secrets.get(agent).and_then(|held| held.get(name)).map(|value| value.as_slice()).ok_or_else(absent)
    }
}

fn check_name(name: &str) -> Result<()> {
    require!(is_name(name), InvalidArgument, "for a secret, {NAME_RULE}");
    Ok(())
}
