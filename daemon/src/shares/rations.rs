//! What the callers of one agent may each use of something scarce.
//!
//! A holder can delegate to as many fresh keys as it likes, so a caller's use counts against every subject on its
//! chain. The root's grantee has the whole ration, and each step down has half of the one above. So one delegate cannot
//! use up its siblings' ration either, whatever keys it makes.

use std::{collections::HashMap, time::Instant};

use ca2ad_profile::{chain::Chain, crypto::PublicKey};
use ca2ad_service::rate::Bucket;
use parking_lot::Mutex;

/// Deeper holders share the ration of the last of these.
const LEVELS: usize = 4;
/// Beyond this many rows only a root's grantees get new ones, and nobody else can add to their number.
const ROWS: usize = 16_384;

/// The subjects from the root's grantee down to one holder. What that holder does for one issuer so costs another nothing.
type Path = Vec<PublicKey>;

#[derive(Default)]
pub struct Rations(Mutex<HashMap<Path, Row>>);

struct Row {
    bucket: Bucket,
    per_second: f64,
}

/// So much at once, which comes back over so many seconds.
#[derive(Debug, Clone, Copy)]
pub struct Ration {
    pub amount: f64,
    pub seconds: f64,
}

impl Rations {
    pub fn allow(&self, chain: &Chain, ration: Ration) -> bool {
        let mut rows = self.0.lock();
        rows.is_empty()
            || holders(chain, ration).all(|(holder, amount)| {
                rows.get_mut(&holder)
                    .is_none_or(|row| row.bucket.used(amount / ration.seconds, Instant::now()) < amount)
            })
    }

    /// Only for a caller that has proved that it holds the chain.
    pub fn charge(&self, chain: &Chain, ration: Ration, cost: f64) {
        let (mut rows, now) = (self.0.lock(), Instant::now());
        for (holder, amount) in holders(chain, ration) {
            if holder.len() == 1 || rows.len() < ROWS || rows.contains_key(&holder) {
                let row = rows.entry(holder).or_insert(Row { bucket: Bucket::new(now), per_second: 0.0 });
                row.per_second = amount / ration.seconds;
                row.bucket.used(row.per_second, now);
                row.bucket.add(cost);
            }
        }
    }

    pub fn sweep(&self) {
        let now = Instant::now();
        self.0.lock().retain(|_, row| row.bucket.used(row.per_second, now) > 0.0);
    }
}

fn holders(chain: &Chain, ration: Ration) -> impl Iterator<Item = (Path, f64)> {
    let subjects: Path = chain.credentials().iter().take(LEVELS).map(|credential| credential.body().subject).collect();
    (0..subjects.len()).map(move |depth| (subjects[..=depth].to_vec(), ration.amount / f64::from(1u32 << depth)))
}
