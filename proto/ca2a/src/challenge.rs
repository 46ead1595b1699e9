//! Challenges in the reference's format, each of which admits one request.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;

use crate::{
    Code, Result,
    crypto::{SecretKey, random_id},
    error::ensure,
    limits,
    text::from_hex,
};

/// Issuing stores nothing, so strangers cannot fill or flush it. Only an answered challenge is kept.
pub struct Challenges {
    secret: SecretKey,
    spent: Mutex<Spent>,
}

/// A challenge of ours that has not expired.
#[derive(Debug)]
pub struct Fresh {
    expiry: u64,
    id: [u8; 16],
}

#[derive(Default)]
struct Spent {
    by_expiry: BTreeMap<u64, HashSet<[u8; 16]>>,
    count: usize,
    /// The latest time seen. Challenges that expired by then are forgotten, and so must be refused
    /// even to a request that read the clock a moment earlier.
    latest: u64,
}

impl Challenges {
    pub fn new(secret: SecretKey) -> Self {
        Self { secret, spent: Mutex::default() }
    }

    pub fn issue(&self, expiry: u64) -> String {
        let head = format!("v1.{expiry}.{}", random_id());
        format!("{head}.{}", self.secret.mac(head.as_bytes()))
    }

    pub fn check(&self, challenge: &str, now: u64) -> Result<Fresh> {
        let foreign = || Code::AttestationFailed.error("the challenge was not issued by this agent in this run");
        let (head, mac) = challenge.rsplit_once('.').ok_or_else(foreign)?;
        if !mac.parse().is_ok_and(|mac| self.secret.verifies(head.as_bytes(), &mac)) {
            return Err(foreign());
        }
        let (expiry, id) = head.strip_prefix("v1.").and_then(|rest| rest.split_once('.')).ok_or_else(foreign)?;
        let fresh = Fresh { expiry: expiry.parse().map_err(|_| foreign())?, id: from_hex(id).ok_or_else(foreign)? };
        ensure!(now < fresh.expiry, AttestationFailed, "the challenge has expired");
        Ok(fresh)
    }

    /// Succeeds once for each challenge.
    pub fn spend(&self, challenge: Fresh, now: u64) -> Result<()> {
        let spent = &mut *self.spent.lock();
        spent.forget_expired(now);
        ensure!(spent.latest < challenge.expiry, HolderProofInvalid, "the challenge has expired");
        ensure!(
            spent.count < limits::SPENT_CHALLENGES,
            Overloaded,
            "too many challenges were answered within their lifetime"
        );
        let first_use = spent.by_expiry.entry(challenge.expiry).or_default().insert(challenge.id);
        ensure!(first_use, HolderProofInvalid, "the challenge was already used: this request is a replay");
        spent.count += 1;
        Ok(())
    }

    /// How many were spent and have not expired.
    pub fn answered(&self, now: u64) -> usize {
        let mut spent = self.spent.lock();
        spent.forget_expired(now);
        spent.count
    }
}

impl Spent {
    fn forget_expired(&mut self, now: u64) {
        self.latest = self.latest.max(now);
        while let Some(expired) = self.by_expiry.first_entry().filter(|oldest| *oldest.key() <= self.latest) {
            self.count -= expired.remove().len();
        }
    }
}

/// The expiry that a challenge states, on its issuer's clock. Only the issuer can tell whether it is true.
pub fn stated_expiry(challenge: &str) -> Option<u64> {
    challenge.strip_prefix("v1.")?.split_once('.')?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_refuses_challenges_until_some_expire() {
        let challenges = Challenges::new(SecretKey::generate());
        let spend = |expiry, now| challenges.spend(Fresh { expiry, id: crate::crypto::random() }, now);
        challenges.spent.lock().count = limits::SPENT_CHALLENGES - 1;
        spend(10, 9).unwrap();
        assert_eq!(spend(20, 9).unwrap_err().code, Code::Overloaded);
        assert_eq!(spend(20, 10), Ok(()));
    }
}
