//! Whose turn it is. The three kinds of lane take turns, and so do the known peers within theirs.

use std::{collections::VecDeque, mem};

use super::{Lane, pending::Job};

/// The kinds, the longest unserved first.
pub struct Lanes(VecDeque<Kind>);

/// The lanes of one kind, the longest unserved first. None is empty, and each has its oldest job first.
struct Kind {
    which: mem::Discriminant<Lane>,
    lanes: VecDeque<VecDeque<Job>>,
}

impl Lanes {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    /// Adds a job if its kind has room, or if room can be taken from a peer that has more than its share.
    /// Returns the job that lost.
    pub fn add(&mut self, job: Job, room: usize) -> Option<Job> {
        let kind = self.kind(job.lane);
        let mut loser = None;
        if kind.lanes.iter().map(VecDeque::len).sum::<usize>() >= room {
            let own = kind.position(job.lane).map_or(0, |at| kind.lanes[at].len());
            match kind.lanes.iter_mut().max_by_key(|jobs| jobs.len()).filter(|jobs| jobs.len() > own + 1) {
                Some(longest) => loser = longest.pop_back(),
                None => return Some(job),
            }
        }
        kind.lane(job.lane).push_back(job);
        loser
    }

    /// A retry keeps its place in its lane, but waits for that lane's next turn.
    pub fn put_back(&mut self, job: Job) {
        self.kind(job.lane).lane(job.lane).push_front(job);
    }

    /// The job that each kind would have served next.
    pub fn heads(&self) -> impl Iterator<Item = &Job> {
        self.0.iter().filter_map(Kind::head)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.0.iter().flat_map(|kind| &kind.lanes).flatten()
    }

    /// Takes the next job of the first kind that may go.
    pub fn take(&mut self, may_go: impl Fn(Lane) -> bool) -> Option<Job> {
        let at = self.0.iter().position(|kind| kind.head().is_some_and(|job| may_go(job.lane)))?;
        let mut kind = self.0.remove(at)?;
        let mut jobs = kind.lanes.pop_front()?;
        let job = jobs.pop_front();
        if !jobs.is_empty() {
            kind.lanes.push_back(jobs);
        }
        self.0.push_back(kind);
        job
    }

    pub fn remove(&mut self, goes: impl Fn(&Job) -> bool) -> Vec<Job> {
        let mut removed = Vec::new();
        for kind in &mut self.0 {
            for jobs in kind.lanes.iter_mut().filter(|jobs| jobs.iter().any(&goes)) {
                let (gone, kept): (VecDeque<_>, _) = mem::take(jobs).into_iter().partition(&goes);
                removed.extend(gone);
                *jobs = kept;
            }
            kind.lanes.retain(|jobs| !jobs.is_empty());
        }
        removed
    }

    fn kind(&mut self, lane: Lane) -> &mut Kind {
        let which = mem::discriminant(&lane);
        let at = self.0.iter().position(|kind| kind.which == which).unwrap_or_else(|| {
            self.0.push_front(Kind { which, lanes: VecDeque::new() });
            0
        });
        &mut self.0[at]
    }
}

impl Kind {
    fn head(&self) -> Option<&Job> {
        self.lanes.front()?.front()
    }

    fn position(&self, lane: Lane) -> Option<usize> {
        self.lanes.iter().position(|jobs| jobs.front().is_some_and(|job| job.lane == lane))
    }

    /// The caller must leave a job in it.
    fn lane(&mut self, lane: Lane) -> &mut VecDeque<Job> {
        let at = self.position(lane).unwrap_or_else(|| {
            self.lanes.push_back(VecDeque::new());
            self.lanes.len() - 1
        });
        &mut self.lanes[at]
    }
}
