//! Whether the node has lately been told that it has every published document. None of this is recorded or outlasts a run.

use std::time::Duration;

use ca2ad_admin::{
    Cause,
    document::Target,
    heartbeat::{Heartbeat, Request},
};
use ca2ad_profile::crypto::{PublicKey, SecretKey};

use crate::{
    clock::Reading,
    config::{Administrator, HeartbeatConfig},
    failure::Result,
    node::{Live, Node},
};

/// A heartbeat is due once this part of the limit has passed, which leaves time to ask again.
const ASKS_PER_LIMIT: u32 = 3;

pub(in crate::node) struct Pulse {
    /// Authenticates challenges, so that nobody can have one answered before its time.
    secret: SecretKey,
    /// When the node asked for the last heartbeat that it accepted, and under which config.
    last: Option<(Reading, Administrator)>,
}

/// What a relay needs to keep the node up to date.
pub struct DocumentsHeld {
    pub administrator: PublicKey,
    /// 0 for a target with no document.
    pub serials: Vec<(Target, u64)>,
    pub heartbeat_request: Option<Request>,
    pub is_stale: bool,
}

impl Pulse {
    pub fn new() -> Self {
        Self { secret: SecretKey::generate(), last: None }
    }

    fn challenge(&self, Reading { uptime_ms, time_ms }: Reading) -> String {
        let head = format!("{uptime_ms}.{time_ms}");
        format!("{head}.{}", self.secret.mac(head.as_bytes()))
    }

    fn asked_at(&self, challenge: &str) -> Option<Reading> {
        let (head, mac) = challenge.rsplit_once('.')?;
        let (uptime_ms, time_ms) = head.split_once('.')?;
        let reading = Reading { uptime_ms: uptime_ms.parse().ok()?, time_ms: time_ms.parse().ok()? };
        self.secret.verifies(head.as_bytes(), &mac.parse().ok()?).then_some(reading)
    }

    /// A heartbeat under another key, or for other groups, says nothing now.
    fn last_under(&self, administrator: &Administrator) -> Option<Reading> {
        self.last.as_ref().filter(|(_, under)| under == administrator).map(|(asked, _)| *asked)
    }
}

impl Node {
    pub fn documents_held(&self, uid: u32) -> Result<DocumentsHeld> {
        let key = self.administrator_for(uid)?;
        let live = self.live.read();
        let targets = self.targets(live.administrator_with(key)?);
        let serial = |target: &Target| (target.clone(), live.in_force.last.get(target).map_or(0, |last| last.serial));
        let request = || Request::new(live.pulse.challenge(self.clock.reading()), targets.clone());
        Ok(DocumentsHeld {
            administrator: key,
            serials: targets.iter().map(serial).collect(),
            heartbeat_request: self.lacks_heartbeat(&live, |limit| limit / ASKS_PER_LIMIT).then(request),
            is_stale: self.is_cut_off(&live),
        })
    }

    pub fn take_heartbeat(&self, uid: u32, bytes: &[u8]) -> Result<()> {
        self.administrator_for(uid)?;
        let config = self.config();
        let administrator = config.require_administrator()?;
        let none = || Cause::NoAdministrator.because("the daemon's config has no [administrator.heartbeat]");
        let HeartbeatConfig { key, max_staleness } = administrator.heartbeat.ok_or_else(none)?;
        let heartbeat = Heartbeat::verify(bytes, key)?;

        let live = self.live.read();
        let replayed = |why| Cause::RequestReplayed.because(why);
        let asked = live.pulse.asked_at(heartbeat.challenge());
        let asked = asked.ok_or_else(|| replayed("it answers no challenge of this run"))?;
        if self.clock.since(asked) > max_staleness {
            return Err(replayed("its challenge is older than max_staleness").into());
        }
        for target in self.targets(administrator) {
            heartbeat.check_applied(&target, live.in_force.last.get(&target).copied())?;
        }
        // Only news takes the write lock, so that a replay cannot stall calls.
        let is_news =
            |pulse: &Pulse| pulse.last_under(administrator).is_none_or(|last| last.uptime_ms < asked.uptime_ms);
        if is_news(&live.pulse) {
            drop(live);
            let pulse = &mut self.live.write().pulse;
            if is_news(pulse) {
                pulse.last = Some((asked, administrator.clone()));
            }
        }
        Ok(())
    }

    /// The config asks for heartbeats, and the last is too old: a revocation may have been kept from the node.
    pub(in crate::node) fn is_cut_off(&self, live: &Live) -> bool {
        self.lacks_heartbeat(live, |limit| limit)
    }

    fn lacks_heartbeat(&self, live: &Live, within: impl FnOnce(Duration) -> Duration) -> bool {
        let Some(administrator @ Administrator { heartbeat: Some(heartbeat), .. }) = &live.config.administrator else {
            return false;
        };
        let last = live.pulse.last_under(administrator);
        last.is_none_or(|asked| self.clock.since(asked) > within(heartbeat.max_staleness))
    }

    fn targets(&self, administrator: &Administrator) -> Vec<Target> {
        administrator.groups.iter().cloned().map(Target::Group).chain([Target::Node(self.run.log_id)]).collect()
    }
}
