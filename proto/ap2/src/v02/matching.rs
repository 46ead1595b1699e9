//! Whether a checkout's units can be shared out among the requirements of `checkout.line_items`, exactly.
//!
//! This is a maximum flow, found along shortest paths, so the work does not depend on the quantities.

use std::collections::{BTreeMap, VecDeque};

use crate::{Result, demand, limits};

#[derive(Debug, Clone)]
pub struct Requirement {
    /// Item ids.
    pub accepts: Vec<String>,
    pub quantity: u64,
}

/// The work that one chain may still cause.
#[derive(Debug)]
pub struct Steps(pub usize);

impl Default for Steps {
    fn default() -> Self {
        Self(limits::MATCHING_STEPS)
    }
}

impl Steps {
    fn take(&mut self, steps: usize) -> Result<()> {
        demand!(steps <= self.0, Limit, "matching the line items takes over {} steps", limits::MATCHING_STEPS);
        self.0 -= steps;
        Ok(())
    }
}

/// `units` holds the checkout's quantities by item id.
pub fn fits(units: &BTreeMap<String, u64>, requirements: &[Requirement], steps: &mut Steps) -> Result<bool> {
    steps.take(units.len())?;
    let supply: u128 = units.values().map(|&quantity| u128::from(quantity)).sum();
    if supply != requirements.iter().map(|requirement| u128::from(requirement.quantity)).sum() {
        return Ok(false);
    }
    let mut network = Network::new(units, requirements);
    for (item, &quantity) in units.values().enumerate() {
        let mut left = quantity;
        while left > 0 {
            match network.route(item, left, steps)? {
                0 => return Ok(false),
                routed => left -= routed,
            }
        }
    }
    Ok(true)
}

/// Items are the first nodes, and requirements the rest.
struct Network {
    /// What each node can still take in. It is zero for an item.
    room: Vec<u64>,
    edges_from: Vec<Vec<usize>>,
    /// Target and capacity. An edge's reverse is its neighbour, `edge ^ 1`.
    edges: Vec<(usize, u64)>,
    /// The search that last reached each node, and by which edge.
    reached: Vec<(usize, usize)>,
    searches: usize,
}

impl Network {
    fn new(units: &BTreeMap<String, u64>, requirements: &[Requirement]) -> Self {
        let (ids, nodes): (Vec<_>, _) = (units.keys().collect(), units.len() + requirements.len());
        let (mut room, mut edges_from, mut edges) = (vec![0; nodes], vec![Vec::new(); nodes], Vec::new());
        for (node, requirement) in (ids.len()..).zip(requirements) {
            room[node] = requirement.quantity;
            for item in requirement.accepts.iter().filter_map(|id| ids.binary_search(&id).ok()) {
                edges_from[item].push(edges.len());
                edges_from[node].push(edges.len() + 1);
                edges.extend([(node, u64::MAX), (item, 0)]);
            }
        }
        Self { room, edges_from, edges, reached: vec![(0, 0); nodes], searches: 0 }
    }

    /// Places up to `most` units of an item, moving others aside if it must, and returns how many.
    fn route(&mut self, item: usize, most: u64, steps: &mut Steps) -> Result<u64> {
        self.searches += 1;
        self.reached[item].0 = self.searches;
        let mut queue = VecDeque::from([item]);
        while let Some(node) = queue.pop_front() {
            for &edge in &self.edges_from[node] {
                steps.take(1)?;
                let (next, capacity) = self.edges[edge];
                if capacity > 0 && self.reached[next].0 != self.searches {
                    self.reached[next] = (self.searches, edge);
                    if self.room[next] > 0 {
                        return Ok(self.augment(item, next, most));
                    }
                    queue.push_back(next);
                }
            }
        }
        Ok(0)
    }

    fn augment(&mut self, item: usize, end: usize, most: u64) -> u64 {
        let (mut path, mut node) = (Vec::new(), end);
        while node != item {
            let edge = self.reached[node].1;
            path.push(edge);
            node = self.edges[edge ^ 1].0;
        }
        let routed = path.iter().map(|&edge| self.edges[edge].1).fold(most.min(self.room[end]), u64::min);
        for edge in path {
            self.edges[edge].1 -= routed;
            self.edges[edge ^ 1].1 += routed;
        }
        self.room[end] -= routed;
        routed
    }
}
