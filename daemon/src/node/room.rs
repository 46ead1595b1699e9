//! Whether there is room for a request, asked before it uses anything up.

use std::{cell::OnceCell, sync::Arc, time::Instant};

use ca2ad_profile::{Code, chain::Chain, inbound::Decision};

use super::{Access, Client, Node};
use crate::{
    config::Limits,
    failure::{Failure, Result},
    metrics,
    shares::{Ration, Rations, Room, Share, Shortage, Usage},
};

/// A root's grantee gets this part of what is scarce.
const PART: f64 = 16.0;

/// What one agent and its callers have used.
pub(super) struct Accounts {
    pub share: Arc<Share>,
    pub ledger: Arc<Usage>,
    refusals: Rations,
    /// These two count only while the agent is short of the thing.
    challenges: Rations,
    entries: Rations,
}

/// Stands between a verified chain and its holder proof, which spends the challenge.
pub(super) struct Door<'a> {
    access: &'a Access<'a>,
    room: std::result::Result<Room, Shortage>,
    answered_challenges: usize,
    is_reached: OnceCell<()>,
}

impl Node {
    /// Whose share a request counts against: its agent's, or else its uid's own.
    pub fn share_of(&self, client: &Client) -> (Arc<Share>, Limits) {
        let live = self.live.read();
        let name = live.config.grants.of(client.uid).and_then(|rights| rights.select(&client.agent));
        let share = match name.and_then(|name| live.agent(name)) {
            Ok(agent) => agent.tasks.accounts.share.clone(),
            Err(_) => self.shares.of_uid(client.uid).own.clone(),
        };
        (share, live.config.limits)
    }
}

impl Access<'_> {
    pub(super) fn room(&self) -> Result<Room> {
        self.look_for_room().map_err(|shortage| shortage.refuse(&self.agent.name))
    }

    /// For work that needs no quota, since it ends what had room when it began.
    pub(super) fn room_in_queue(&self) -> Result<()> {
        let checked = self.agent.tasks.accounts.ledger.check_queue(self.node.store.queued());
        checked.map_err(|shortage| shortage.refuse(&self.agent.name))
    }

    fn look_for_room(&self) -> std::result::Result<Room, Shortage> {
        self.node.disk.room(&self.agent.tasks.accounts.ledger, self.node.store.queued(), &self.live.config.limits)
    }

    pub(super) fn door(&self) -> Door<'_> {
        let answered_challenges = self.agent.keys.challenges.answered(self.node.clock.challenge_time());
        Door { access: self, room: self.look_for_room(), answered_challenges, is_reached: OnceCell::new() }
    }
}

impl Door<'_> {
    pub fn check(&self, chain: &Chain) -> ca2ad_profile::Result<()> {
        self.is_reached.get_or_init(|| ());
        let accounts = &self.access.agent.tasks.accounts;
        let most_challenges = self.access.live.config.limits.challenges.get();
        let (limit, lacking) = if self.room.is_err() {
            return Err(Code::Overloaded.error("the agent has no room in its ledger"));
        } else if !accounts.refusals.allow(chain, self.refusals()) {
            ("refusal_bytes_per_hour", "too many calls under this chain were refused lately")
        } else if self.answered_challenges >= most_challenges + most_challenges.div_ceil(2) {
            ("challenges", "too many challenges were answered within their lifetime")
        } else if self.challenges().is_some_and(|ration| !accounts.challenges.allow(chain, ration)) {
            ("challenges", "this chain has answered its share of the agent's challenges")
        } else if self.entries().is_some_and(|ration| !accounts.entries.allow(chain, ration)) {
            ("ledger_bytes_per_day", "this chain has had its share of the agent's ledger")
        } else {
            return Ok(());
        };
        metrics::over_limit(&self.access.agent.name, limit);
        Err(Code::Overloaded.error(format_args!("{lacking}; try again later")))
    }

    /// The agent's own want of room is no fault of the caller's, and so is not a verdict.
    pub fn failure(&self) -> Option<Failure> {
        self.is_reached
            .get()
            .and_then(|()| self.room.clone().err())
            .map(|shortage| shortage.refuse(&self.access.agent.name))
    }

    /// `bytes` is the most that the decision adds to the ledger.
    pub fn charge(&self, decision: &Decision, bytes: usize) {
        let accounts = &self.access.agent.tasks.accounts;
        let chain = match decision {
            Decision::Admitted(admitted) => &admitted.hop.chain,
            Decision::Denied(denial) => {
                accounts.refusals.charge(&denial.hop.chain, self.refusals(), bytes as f64);
                &denial.hop.chain
            }
            Decision::Plain | Decision::Rejected(_) => return,
        };
        if let Some(ration) = self.challenges() {
            accounts.challenges.charge(chain, ration, 1.0);
        }
        if let Some(ration) = self.entries() {
            accounts.entries.charge(chain, ration, bytes as f64);
        }
    }

    fn refusals(&self) -> Ration {
        Ration { amount: self.access.live.config.limits.refusal_bytes_per_hour.get() as f64, seconds: 3600.0 }
    }

    fn challenges(&self) -> Option<Ration> {
        let Limits { challenges, challenge_lifetime, .. } = &self.access.live.config.limits;
        (self.answered_challenges >= challenges.get())
            .then(|| Ration { amount: challenges.get() as f64 / PART, seconds: challenge_lifetime.0.as_secs_f64() })
    }

    fn entries(&self) -> Option<Ration> {
        let room = self.room.as_ref().ok().filter(|room| room.is_scarce())?;
        Some(Ration { amount: room.quota as f64 / PART, seconds: 24.0 * 3600.0 })
    }
}

impl Accounts {
    pub fn new(agent: &str) -> Self {
        let [refusals, challenges, entries] = Default::default();
        Self { share: Share::new(agent), ledger: Arc::default(), refusals, challenges, entries }
    }

    pub fn sweep(&self) {
        self.ledger.sweep(Instant::now());
        [&self.refusals, &self.challenges, &self.entries].into_iter().for_each(Rations::sweep);
    }
}
