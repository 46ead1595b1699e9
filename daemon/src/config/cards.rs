//! The files of an agent's own card and of its peers' cards. `docs/cards.md` describes them.

use std::{collections::BTreeMap, fmt::Display, path::Path};

use ca2ad_a2a::card::{
    self, CardError, MAX_CARD_BYTES, MAX_KEY_FILE_BYTES, MAX_TEMPLATE_BYTES, PinnedKey, Template, VerifiedCard,
};
use ca2ad_profile::crypto::{Digest, PublicKey};

use super::PeerConfig;
use crate::{
    failure::{Reason, Result, require},
    files,
};

/// Reads one agent's files, and keeps what the config's digest must cover.
pub(super) struct CardFiles<'a> {
    pub folder: &'a Path,
    /// By each path as the config spells it.
    pub digests: BTreeMap<String, Digest>,
}

impl CardFiles<'_> {
    pub fn template(&mut self, name: String) -> Result<Template> {
        self.read(name, MAX_TEMPLATE_BYTES, Template::from_file)
    }

    /// Without a file, the peer's identity signs its card, as it does in ca2ad.
    pub fn keys(&mut self, name: Option<String>, identity: Option<PublicKey>) -> Result<Vec<PinnedKey>> {
        match name {
            Some(name) => self.read(name, MAX_KEY_FILE_BYTES, PinnedKey::from_file),
            None => Ok(identity.map(PinnedKey::from).into_iter().collect()),
        }
    }

    pub fn peer_card(&mut self, name: String, keys: &[PinnedKey], identity: Option<PublicKey>) -> Result<VerifiedCard> {
        require!(!keys.is_empty(), Config, "card needs card_keys or identity, to be verified under");
        let card = self.read(name, MAX_CARD_BYTES, |bytes| card::verify(bytes, keys))?;
        if let Some((named, pinned)) = card.terms.identity.zip(identity) {
            require!(named == pinned, Config, "the card names the identity {named}, and the config pins {pinned}");
        }
        Ok(card)
    }

    fn read<T>(
        &mut self,
        name: String,
        limit: usize,
        parse: impl FnOnce(&[u8]) -> std::result::Result<T, CardError>,
    ) -> Result<T> {
        let path = self.folder.join(&name);
        let fault = |cause: &dyn Display| Reason::Config.because(format_args!("{}: {cause}", path.display()));
        let text = files::read_text(&path, limit).map_err(|cause| fault(&cause))?;
        self.digests.insert(name, Digest::of(text.as_bytes()));
        parse(text.as_bytes()).map_err(|cause| fault(&cause))
    }
}

/// Whoever calls must lead to one card.
pub(super) fn check_ties(peers: &BTreeMap<String, PeerConfig>) -> Result<()> {
    let mut tied = BTreeMap::new();
    for (name, peer) in peers {
        let identity =
            peer.identity.filter(|_| peer.card.is_some()).map(|key| format!("the identity {key} and a card"));
        let certificates = peer.client_certificates.iter().map(|digest| format!("the client certificate {digest}"));
        for tie in certificates.chain(identity) {
            let other = tied.entry(tie.clone()).or_insert(name);
            require!(*other == name, Config, "the peers {other} and {name} both have {tie}");
        }
    }
    Ok(())
}
