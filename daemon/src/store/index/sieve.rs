//! A Bloom filter over the keys of one node, so that a search passes most nodes without reading them.

use super::terms::Key;

/// A key sets four bits of one word. With four keys to a word, about one absent key in 200 gets through.
pub struct Sieve(Box<[u64]>);

impl Sieve {
    /// Its size is fixed, so more keys cost precision and never memory.
    pub fn new(words: u64) -> Self {
        Self(vec![0; words as usize].into())
    }

    pub fn add(&mut self, key: Key) {
        self.0[self.word_of(key)] |= bits_of(key);
    }

    pub fn may_hold(&self, key: Key) -> bool {
        self.0[self.word_of(key)] & bits_of(key) == bits_of(key)
    }

    fn word_of(&self, key: Key) -> usize {
        (((key >> 32) * self.0.len() as u64) >> 32) as usize
    }
}

/// From the part of the hash that does not pick the word.
fn bits_of(key: Key) -> u64 {
    [8, 14, 20, 26].into_iter().fold(0, |bits, shift| bits | 1 << ((key >> shift) & 63))
}
