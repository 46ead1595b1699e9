//! Opaque names for what one agent has in progress: random, bounded in number, and expiring.

use std::{
    collections::HashMap,
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use ca2ad_profile::crypto::random_id;
use parking_lot::Mutex;

use crate::failure::{Failure, Reason, Result, overloaded};

pub struct Handles<T> {
    agent: String,
    kind: &'static str,
    table: Mutex<Table<T>>,
}

struct Table<T> {
    held: HashMap<String, (Instant, Arc<T>)>,
    reserved: usize,
    /// No handle expires before this, so a full table is not searched on every refusal.
    next_expiry: Option<Instant>,
}

/// Room for one handle, taken before the work that cannot be undone. Dropping it gives the room back.
pub struct Slot<T>(Arc<Handles<T>>);

impl<T> Handles<T> {
    pub fn new(agent: &str, kind: &'static str) -> Arc<Self> {
        let table = Table { held: HashMap::new(), reserved: 0, next_expiry: None };
        Arc::new(Self { agent: agent.to_owned(), kind, table: table.into() })
    }

    pub fn reserve(self: &Arc<Self>, limit: NonZeroUsize) -> Result<Slot<T>> {
        let mut table = self.table.lock();
        if table.taken() >= limit.get() {
            table.sweep();
        }
        if table.taken() >= limit.get() {
            let cause = format_args!("the agent holds its limit of {limit} {} handles; release some", self.kind);
            return Err(overloaded(&self.agent, "handles", cause));
        }
        table.reserved += 1;
        Ok(Slot(self.clone()))
    }

    pub fn get(&self, handle: &str) -> Result<Arc<T>> {
        self.unexpired(self.table.lock().held.get(handle).cloned())
    }

    /// Succeeds once for each handle.
    pub fn take(&self, handle: &str) -> Result<Arc<T>> {
        self.unexpired(self.table.lock().held.remove(handle))
    }

    /// `None` frees all.
    pub fn release_many(&self, handles: Option<&[String]>) {
        let held = &mut self.table.lock().held;
        match handles {
            Some(handles) => handles.iter().for_each(|handle| drop(held.remove(handle))),
            None => held.clear(),
        }
    }

    pub fn release(&self, handle: &str) {
        self.table.lock().held.remove(handle);
    }

    /// Drops what has expired, and its secrets with it.
    pub fn sweep(&self) {
        self.table.lock().sweep();
    }

    fn unexpired(&self, found: Option<(Instant, Arc<T>)>) -> Result<Arc<T>> {
        found.filter(|(expiry, _)| Instant::now() < *expiry).map(|(_, value)| value).ok_or_else(|| self.unknown())
    }

    fn unknown(&self) -> Failure {
        Reason::UnknownHandle.because(format_args!(
            "the agent has no such {} handle: it was used up, released or expired, or a reload, new collateral or a restart ended it",
            self.kind
        ))
    }
}

impl<T> Table<T> {
    fn taken(&self) -> usize {
        self.held.len() + self.reserved
    }

    fn sweep(&mut self) {
        let now = Instant::now();
        if self.next_expiry.is_some_and(|expiry| expiry <= now) {
            self.held.retain(|_, (expiry, _)| now < *expiry);
            self.next_expiry = self.held.values().map(|(expiry, _)| *expiry).min();
        }
    }
}

impl<T> Slot<T> {
    pub fn fill(self, value: T, lifetime: Duration) -> String {
        let handle = format!("{}-{}", self.0.kind, random_id());
        let expiry = Instant::now() + lifetime;
        let mut table = self.0.table.lock();
        table.next_expiry = Some(table.next_expiry.map_or(expiry, |next| next.min(expiry)));
        table.held.insert(handle.clone(), (expiry, Arc::new(value)));
        handle
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        self.0.table.lock().reserved -= 1;
    }
}
