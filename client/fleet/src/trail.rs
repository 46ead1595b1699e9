//! Places in the stream to fall back to, should the broker lose its tail.

use serde::{Deserialize, Serialize};

/// How many of the latest marks are all kept. A power of two.
const DENSE: u64 = 8;

/// The latest marks, and of older ones half as many each time that their age doubles.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trail<T>(Vec<(u64, T)>);

impl<T> Default for Trail<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Trail<T> {
    pub fn push(&mut self, mark: T) {
        let count = self.0.last().map_or(0, |(number, _)| number.wrapping_add(1));
        self.0.retain(|(number, _)| number.trailing_zeros() >= (count.wrapping_sub(*number) / DENSE).max(1).ilog2());
        self.0.push((count, mark));
    }

    pub fn pop(&mut self) {
        self.0.pop();
    }

    pub fn last(&self) -> Option<&T> {
        self.0.last().map(|(_, mark)| mark)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_trail_is_small_and_never_leads_back_much_too_far() {
        let mut trail = Trail::default();
        (0..=100_000).for_each(|mark| trail.push(mark));
        assert!(trail.0.len() < 130);
        for lost in [1, 5, 100, 3000, 60_000] {
            while trail.last().is_some_and(|mark| *mark > 100_000 - lost) {
                trail.pop();
            }
            assert!(100_000 - trail.last().unwrap() <= lost + lost / 4);
        }
    }
}
