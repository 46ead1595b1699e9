//! The reference's sealed box, version 1 (P-7). It is tied to no sender or request, so ca2ad peers
//! use [`crate::extension::task`] instead.

use std::{collections::HashSet, mem};

use parking_lot::Mutex;

use crate::{
    Code, Result,
    crypto::{ChannelKey, ChannelSecret, NONCE_BYTES, SecretKey, TAG_BYTES},
    error::ensure,
};

const VERSION: u8 = 1;
pub(crate) const OVERHEAD: usize = 1 + 32 + NONCE_BYTES + TAG_BYTES;

pub fn seal(
    recipient: &ChannelKey,
    ephemeral: &ChannelSecret,
    nonce: [u8; NONCE_BYTES],
    aad: &[u8],
    plaintext: &[u8],
) -> Result<Vec<u8>> {
    let key = box_key(ephemeral, recipient, &ephemeral.public(), recipient)?;
    Ok([&[VERSION][..], &ephemeral.public().0, &nonce, &key.seal(nonce, aad, plaintext)].concat())
}

/// Returns the box's ephemeral key and its plaintext.
pub fn open(recipient: &ChannelSecret, aad: &[u8], sealed: &[u8]) -> Result<(ChannelKey, Vec<u8>)> {
    let short = || Code::SealedChannel.error("the sealed box is too short");
    let (version, rest) = sealed.split_first().ok_or_else(short)?;
    ensure!(*version == VERSION, SealedChannel, "the sealed box has the unknown version {version}");
    let (ephemeral, rest) = rest.split_first_chunk().ok_or_else(short)?;
    let (nonce, ciphertext) = rest.split_first_chunk().ok_or_else(short)?;
    let ephemeral = ChannelKey(*ephemeral);
    let plaintext = box_key(recipient, &ephemeral, &ephemeral, &recipient.public())?.open(*nonce, aad, ciphertext);
    Ok((
        ephemeral,
        plaintext.ok_or_else(|| Code::SealedChannel.error("the sealed box was altered or is for another key"))?,
    ))
}

fn box_key(
    own: &ChannelSecret,
    peer: &ChannelKey,
    ephemeral: &ChannelKey,
    recipient: &ChannelKey,
) -> Result<SecretKey> {
    own.agree(peer, &[], &[&ephemeral.0, &recipient.0], "ca2a/sealed-channel/v1")
        .ok_or_else(|| Code::SealedChannel.error("the channel key has low order"))
}

/// The boxes opened lately, so that a captured one cannot be sent again in another caller's request.
#[derive(Default)]
pub struct OpenedBoxes(Mutex<[HashSet<ChannelKey>; 2]>);

impl OpenedBoxes {
    /// At least this many are remembered.
    const GENERATION: usize = 50_000;

    pub(crate) fn check_first_opening(&self, ephemeral: ChannelKey) -> Result<()> {
        let [recent, older] = &mut *self.0.lock();
        ensure!(
            !older.contains(&ephemeral) && recent.insert(ephemeral),
            SealedChannel,
            "the sealed box already came in another request"
        );
        if recent.len() >= Self::GENERATION {
            *older = mem::take(recent);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_is_remembered_for_one_generation_and_forgotten_after_two() {
        let boxes = OpenedBoxes::default();
        let open = |number: usize| {
            let mut key = [0; 32];
            key[..size_of::<usize>()].copy_from_slice(&number.to_le_bytes());
            boxes.check_first_opening(ChannelKey(key)).is_ok()
        };
        assert!((1..2 * OpenedBoxes::GENERATION).all(open));
        assert!(!open(1));
        assert!(open(0) && open(1));
    }
}
