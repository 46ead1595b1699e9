//! A bounded table whose rows are dropped once their time has passed.

use std::{collections::BTreeMap, ops::Bound};

use ca2ad_profile::crypto::Digest;
use serde::{Deserialize, Serialize};

use crate::failure::{Result, require};

pub const MAX_ROWS: usize = 300_000;
/// The rows beyond these are rationed among peers.
const FREE_ROWS: usize = 250_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table<T> {
    /// Each with its last second, if it has one.
    rows: BTreeMap<Digest, (Option<u64>, T)>,
    /// The latest such time of any dropped row. A reset of the clock must not make those look new.
    forgotten_until: u64,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), forgotten_until: 0 }
    }
}

impl<T> Table<T> {
    pub fn get(&self, key: Digest) -> Option<&T> {
        self.rows.get(&key).map(|(_, row)| row)
    }

    pub fn has(&self, key: Digest) -> bool {
        self.rows.contains_key(&key)
    }

    /// Whether a row that lasts until then would still be here.
    pub fn would_remember(&self, until: Option<u64>) -> bool {
        until.is_none_or(|until| until > self.forgotten_until)
    }

    pub fn after(&self, key: Option<Digest>) -> impl Iterator<Item = &T> {
        self.rows.range((key.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).map(|(_, (_, row))| row)
    }

    pub fn is_crowded(&self) -> bool {
        self.rows.len() >= FREE_ROWS
    }

    /// One write may go over by the few rows that it adds.
    pub fn check_room(&self, what: &str) -> Result<()> {
        require!(self.rows.len() < MAX_ROWS, LimitReached, "the agent holds its limit of {MAX_ROWS} {what}");
        Ok(())
    }

    pub(super) fn get_mut(&mut self, key: Digest) -> Option<&mut T> {
        self.rows.get_mut(&key).map(|(_, row)| row)
    }

    /// A row that is there already stays, and lasts until the later of the two times.
    pub(super) fn row(&mut self, key: Digest, until: Option<u64>, new: T) -> &mut T {
        let (kept_until, row) = self.rows.entry(key).or_insert((until, new));
        *kept_until = kept_until.zip(until).map(|(one, two)| one.max(two));
        row
    }

    pub(super) fn sweep(&mut self, now: u64) {
        self.rows.retain(|_, (until, _)| {
            let passed = until.filter(|&until| until < now);
            self.forgotten_until = self.forgotten_until.max(passed.unwrap_or(0));
            passed.is_none()
        });
    }
}
