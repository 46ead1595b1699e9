//! What memory keeps of an entry about a hop. There may be millions, so each is small.

use ca2ad_ledger::event::CallResult;
use ca2ad_profile::{crypto::Digest, offer::Assurance};

use crate::finding::Codes;

/// Stands for a digest or a public key. It is salted anew in each audit, so nobody can craft a collision.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key([u8; 12]);

pub struct Keys([u8; 16]);

impl Key {
    pub const NONE: Self = Self([0; 12]);
}

impl Keys {
    pub fn new(salt: [u8; 16]) -> Self {
        Self(salt)
    }

    pub fn of(&self, value: [u8; 32]) -> Key {
        let mut salted = [0; 48];
        salted[..16].copy_from_slice(&self.0);
        salted[16..].copy_from_slice(&value);
        let mut key = [0; 12];
        key.copy_from_slice(&Digest::of(&salted).0[..12]);
        Key(key)
    }
}

/// Where an entry is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub struct Place {
    pub bundle: u32,
    pub index: u64,
    pub offset: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Sighting {
    pub place: Place,
    pub time_ms: u64,
    pub call: Key,
    pub side: Side,
    /// The subject of the holder proof.
    pub caller: Key,
    /// [`Key::NONE`] if the callee lacks the extension.
    pub callee: Key,
    /// The hash of the link record. In a call, the id of the admitted call that it continues.
    pub link: Key,
    pub parent_link: Key,
    /// The hash of the TRACE record that the callee was sent.
    pub trace: Key,
    pub parent_trace: Key,
    /// The offset of the chain's document.
    pub chain: u64,
    /// What the entry's evidence proves of the other end.
    pub peer: Assurance,
    /// The agent's own key vouches for the ledger. Known only once every bundle is read.
    pub vouched: bool,
    /// An outcome with no record, and a code that a callee may give before the holder proof has verified (P-4a).
    pub is_turned_away: bool,
    pub codes: Codes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Call,
    Outcome {
        result: CallResult,
        receipt: bool,
    },
    Decision {
        refused: bool,
    },
    /// A TRACE record that an agent added later.
    Appended,
}

impl Sighting {
    pub fn is_decision(&self) -> bool {
        matches!(self.side, Side::Decision { .. })
    }

    pub fn is_outcome(&self) -> bool {
        matches!(self.side, Side::Outcome { .. })
    }

    pub fn has_receipt(&self) -> bool {
        matches!(self.side, Side::Outcome { receipt: true, .. })
    }

    pub fn has_link(&self) -> bool {
        self.side != Side::Call && self.link != Key::NONE
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self.side, Side::Decision { refused: true } | Side::Outcome { result: CallResult::Refused, .. })
    }

    /// Whether the callee's own key stands behind this account of its decision.
    pub fn is_callees_word(&self) -> bool {
        self.has_receipt() || (self.is_decision() && self.vouched)
    }
}
