//! The keys that outlast a run, and their file. Without a state key they stay in memory.

mod state_key;
#[cfg(test)]
mod tests;
mod wrapped;

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use ca2ad_ap2::key::PrivateKey;
use ca2ad_ledger::{checkpoint::Checkpoint, event::Custody};
use ca2ad_profile::{
    crypto::{Digest, PublicKey, SecretKey, SigningKey},
    extension::identity::LogId,
};
pub use state_key::{OnChange, StateKeySource};
use wrapped::{AgentSecrets, KeptKey, Secret, Secrets, UnwrapError};

use crate::{
    failure::{Failure, Reason, Result, require},
    files,
    store::Anchor,
};

const FILE: &str = "keys.json";
/// The next content of [`FILE`], between its writing and its renaming.
const STAGED_FILE: &str = "keys.json.next";
const MAX_FILE_BYTES: usize = 64 << 20;

/// A change is made on a clone, which takes the original's place once it is saved.
#[derive(Clone)]
pub struct Keyring {
    folder: PathBuf,
    log_id: LogId,
    source: StateKeySource,
    state_key: Option<SecretKey>,
    /// Nobody outside the guest can read its memory or change its code.
    guest_is_closed: bool,
    secrets: Secrets,
}

impl Keyring {
    /// Opens the folder's key file. If there is none, the ring is empty and names `log_id`.
    pub fn open(folder: &Path, source: &StateKeySource, state_key: Option<SecretKey>, log_id: LogId) -> Result<Self> {
        let (folder, source) = (folder.to_owned(), source.clone());
        let mut empty = Self { folder, log_id, source, state_key, guest_is_closed: false, secrets: Secrets::default() };
        let Some(bytes) = empty.read(FILE)? else { return Ok(empty) };
        match empty.unwrap(&bytes) {
            Err(UnwrapError::WrongKey) if empty.source == (StateKeySource::SevSnp { on_change: OnChange::Rotate }) => {
                // The old image can still open it, so it stays. The file itself is replaced by the next save.
                let kept = empty.folder.join(format!("{FILE}.{}.old", hex::encode(&Digest::of(&bytes).0[..8])));
                files::write_private(&kept, &bytes).map_err(|cause| empty.unwritable(&cause))?;
                tracing::warn!(?kept, "the derived state key has changed, so every agent gets a new identity");
                // With a MAC key and no anchor, the store takes the log as it is and says that nothing vouches for it.
                empty.add_mac_key();
                Ok(empty)
            }
            opened => opened.map_err(|cause| empty.fault(FILE, &cause)),
        }
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match files::read(&self.folder.join(name), MAX_FILE_BYTES) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|cause| self.fault(name, &cause)),
        }
    }

    fn unwrap(&self, bytes: &[u8]) -> std::result::Result<Self, UnwrapError> {
        let (log_id, secrets) = wrapped::unwrap(bytes, self.state_key.as_ref().ok_or(UnwrapError::NoKey)?)?;
        Ok(Self { log_id, secrets, ..self.clone() })
    }

    fn fault(&self, name: &str, cause: &dyn std::fmt::Display) -> Failure {
        Reason::Config.because(format_args!("the key file {}: {cause}", self.folder.join(name).display()))
    }

    /// Refuses a file from before a recorded rotation, unless a crash left its successor staged.
    pub fn without_retired(self, retired: &BTreeSet<PublicKey>) -> Result<Self> {
        let stale = |ring: &Self| {
            let is_retired =
                |secrets: &AgentSecrets| retired.contains(&SigningKey::from_seed(&secrets.identity.seed.0).public());
            ring.secrets.agents.iter().find(|(_, secrets)| is_retired(secrets)).map(|(name, _)| name.clone())
        };
        let Some(agent) = stale(&self) else { return Ok(self) };
        let staged = self.read(STAGED_FILE)?.and_then(|bytes| self.unwrap(&bytes).ok());
        let staged = staged.filter(|staged| staged.log_id == self.log_id && stale(staged).is_none());
        let staged = staged.ok_or_else(|| {
            Reason::Config.because(format_args!(
                "the key file {} is older than the ledger: it holds a key of agent {agent} that was rotated; restore the newer file",
                self.folder.join(FILE).display()
            ))
        })?;
        staged.commit_staged()?;
        Ok(staged)
    }

    pub fn log_id(&self) -> LogId {
        self.log_id
    }

    pub fn source(&self) -> &StateKeySource {
        &self.source
    }

    pub fn has_same_state_key(&self, other: &Self) -> bool {
        self.state_key.as_ref().map(|key| key.mac(b"")) == other.state_key.as_ref().map(|key| key.mac(b""))
    }

    pub fn anchor(&self) -> Option<Anchor> {
        self.secrets.anchor
    }

    /// Newest first.
    pub fn mac_keys(&self) -> Vec<SecretKey> {
        self.secrets.ledger_mac_keys.iter().map(|key| key.0.clone()).collect()
    }

    /// Decides the custody of keys that are made from here on.
    pub fn set_guest_closed(&mut self, closed: bool) {
        self.guest_is_closed = closed;
    }

    /// For a guest whose measurement does not cover its code: there, anyone's code derives the same key.
    pub fn expose_private_keys(&mut self) {
        let keys =
            self.secrets.agents.values_mut().flat_map(|agent| agent.payment.iter_mut().chain([&mut agent.identity]));
        keys.filter(|key| key.custody == Custody::Private).for_each(|key| key.custody = Custody::OperatorVisible);
    }

    /// The agent's identity key, which is made if it has none.
    pub fn identity(&mut self, agent: &str) -> (SigningKey, Custody) {
        let custody = self.custody_of_new_keys();
        let new = || AgentSecrets { identity: KeptKey { seed: Secret(SecretKey::generate()), custody }, payment: None };
        let kept = &self.secrets.agents.entry(agent.to_owned()).or_insert_with(new).identity;
        (SigningKey::from_seed(&kept.seed.0), kept.custody)
    }

    /// The payment key of an agent that has an identity. It is made if there is none, and goes when the identity does.
    pub fn payment(&mut self, agent: &str) -> Option<(PrivateKey, Custody)> {
        let custody = self.custody_of_new_keys();
        let new = || KeptKey { seed: Secret(PrivateKey::generate_scalar()), custody };
        let kept = self.secrets.agents.get_mut(agent)?.payment.get_or_insert_with(new);
        Some((PrivateKey::from_scalar(&kept.seed.0)?, kept.custody))
    }

    fn custody_of_new_keys(&self) -> Custody {
        match self.source {
            StateKeySource::None {} => Custody::Memory,
            StateKeySource::SevSnp { .. } if self.guest_is_closed => Custody::Private,
            _ => Custody::OperatorVisible,
        }
    }

    /// The next [`Self::identity`] makes a new key.
    pub fn forget_identity(&mut self, agent: &str) {
        self.secrets.agents.remove(agent);
    }

    /// Adds a key for the ledger's MAC, if there is a state key to keep it under. Older ones stay
    /// until [`Self::anchor_at`].
    pub fn add_mac_key(&mut self) -> Option<SecretKey> {
        let key = self.state_key.as_ref().map(|_| SecretKey::generate())?;
        self.secrets.ledger_mac_keys.insert(0, Secret(key.clone()));
        Some(key)
    }

    /// Every commit after `checkpoint` must use the newest MAC key.
    pub fn anchor_at(&mut self, checkpoint: &Checkpoint) {
        self.secrets.anchor = Some(Anchor { size: checkpoint.size(), root: checkpoint.root() });
        self.secrets.ledger_mac_keys.truncate(1);
    }

    /// Forgets each key that no operator could have seen, if one could see it under the new key.
    pub fn change_state_key(&mut self, source: &StateKeySource, state_key: Option<SecretKey>) -> Result<()> {
        require!(state_key.is_some(), Config, "a re-key needs a state key, and the config's source is \"none\"");
        (self.source, self.state_key) = (source.clone(), state_key);
        let is_derived = matches!(source, StateKeySource::SevSnp { .. });
        let survives = |key: &mut KeptKey| {
            let custody = &mut key.custody;
            let is_unseen = *custody == Custody::Private || (*custody == Custody::Memory && self.guest_is_closed);
            *custody = if is_unseen { Custody::Private } else { Custody::OperatorVisible };
            is_derived || !is_unseen
        };
        self.secrets.agents.retain(|_, agent| {
            agent.payment.take_if(|key| !survives(key));
            survives(&mut agent.identity)
        });
        Ok(())
    }

    pub fn save(&self) -> Result<()> {
        self.stage()?;
        self.commit_staged()
    }

    /// The half of saving that needs room on the disk. It changes nothing yet.
    pub fn stage(&self) -> Result<()> {
        let Some(state_key) = &self.state_key else { return Ok(()) };
        let bytes = wrapped::wrap(self.log_id, &self.secrets, state_key);
        files::write_private(&self.folder.join(STAGED_FILE), &bytes).map_err(|cause| self.unwritable(&cause))
    }

    pub fn commit_staged(&self) -> Result<()> {
        if self.state_key.is_none() {
            return Ok(());
        }
        files::replace(&self.folder.join(STAGED_FILE), &self.folder.join(FILE)).map_err(|cause| self.unwritable(&cause))
    }

    fn unwritable(&self, cause: &io::Error) -> Failure {
        Reason::LedgerUnavailable
            .because(format_args!("cannot write the key file {}: {cause}", self.folder.join(FILE).display()))
    }
}
