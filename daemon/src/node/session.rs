//! What a caller keeps of a peer between handshakes, so that neither side needs another report.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use ca2ad_profile::{
    challenge::stated_expiry,
    crypto::{ChannelSecret, Digest, PublicKey},
    extension::resumption::{EVIDENCE_GRACE, Retention},
    offer::{Appraised, Offer},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{attestation::Backing, failure::Result};

/// How long other handshakes leave it to one that is fetching evidence.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long one report of ours serves calls that the callee has not confirmed. It is well within the grace that callees give.
const REPORT_REUSE: Duration = Duration::from_secs(30);
/// The part of a session's life after which one handshake at a time asks for new evidence.
const RENEWAL: f64 = 0.75;
/// The part of a lifetime that is relied on. The rest is for calls that are under way.
const RELIED_ON: f64 = 0.9;

/// One appraisal of a peer, and our own key's standing with that peer.
pub(super) struct Session {
    /// The peer's node digest. Absent if it lacks our extension, and so cannot resume.
    pub node: Option<Digest>,
    pub identity: Option<PublicKey>,
    /// Absent if the peer is software.
    pub backing: Option<Arc<Backing>>,
    /// The key that our own offers attest, if the config asks for mutual attestation.
    pub own_key: Option<ChannelSecret>,
    began: Instant,
    lifetime: Duration,
    /// Held while a report is made, so that calls prepared together share it.
    own_report: tokio::sync::Mutex<Option<OwnReport>>,
    standing: Mutex<Standing>,
}

struct OwnReport {
    offer: Offer,
    asked: Instant,
}

/// What the callee has said of our key.
#[derive(Default)]
struct Standing {
    /// How long it keeps an appraisal. Absent if it keeps none.
    keeps_for: Option<Duration>,
    kept_until: Option<Instant>,
    /// Reports asked for before this are not worth sending again.
    refused: Option<Instant>,
}

/// The latest session with each peer of the config.
#[derive(Default)]
pub(super) struct Sessions(Mutex<HashMap<String, Line>>);

#[derive(Default)]
struct Line {
    session: Option<Arc<Session>>,
    /// When a handshake last set out for new evidence, until it ends.
    attesting: Option<Instant>,
    ended: watch::Sender<()>,
}

/// What a handshake asks for.
#[derive(Default)]
pub(super) struct Plan {
    pub resumes: Option<Arc<Session>>,
    turn: Option<Turn>,
}

/// A handshake's turn to fetch evidence. However that ends, the turn passes to one that waits.
struct Turn {
    sessions: Weak<Sessions>,
    peer: String,
    since: Instant,
}

impl Session {
    pub fn new(peer: &Appraised, backing: Option<Arc<Backing>>, mutual: bool, lifetime: Duration, now: u64) -> Self {
        let valid_for = backing.as_ref().map(|backing| Duration::from_secs(backing.valid_until.saturating_sub(now)));
        Self {
            node: peer.identity().map(|node| node.digest(peer.channel_key())),
            identity: peer.identity().map(|node| node.identity),
            backing,
            own_key: mutual.then(ChannelSecret::generate),
            began: Instant::now(),
            lifetime: valid_for.map_or(lifetime, |valid_for| valid_for.min(lifetime)),
            own_report: tokio::sync::Mutex::default(),
            standing: Mutex::default(),
        }
    }

    pub fn remaining(&self) -> Duration {
        self.lifetime.saturating_sub(self.began.elapsed())
    }

    fn is_within(&self, part: f64) -> bool {
        self.began.elapsed() < self.lifetime.mul_f64(part)
    }

    /// Takes the word of a signed offer.
    pub fn hear(&self, retention: Option<Retention>) {
        let relied_on = |seconds| Duration::from_secs(seconds).mul_f64(RELIED_ON);
        let mut standing = self.standing.lock();
        standing.keeps_for = retention.map(|retention| relied_on(retention.lifetime));
        standing.kept_until = retention.map(|retention| Instant::now() + relied_on(retention.remaining));
    }

    /// Our offer for one call: `bare` if the callee keeps our appraisal, and otherwise one with evidence. For
    /// that it also returns when the report was asked for, which [`Self::confirm`] needs.
    pub async fn own_offer<F: Future<Output = Result<Offer>>>(
        &self,
        bare: Offer,
        attest: impl FnOnce(Offer) -> F,
    ) -> Result<(Offer, Option<Instant>)> {
        let (keeps_for, refused) = {
            let standing = self.standing.lock();
            if standing.kept_until.is_some_and(|until| Instant::now() < until) {
                return Ok((bare, None));
            }
            (standing.keeps_for, standing.refused)
        };
        let Some(keeps_for) = keeps_for else { return Ok((attest(bare).await?, None)) };
        let mut own_report = self.own_report.lock().await;
        let is_fresh = |report: &&OwnReport| {
            // The report may answer a challenge that was long stale. Both expiries are on the callee's clock.
            let expiries = stated_expiry(&report.offer.nonce).zip(stated_expiry(&bare.nonce));
            expiries.is_some_and(|(answered, present)| present.abs_diff(answered) <= EVIDENCE_GRACE)
                && report.asked.elapsed() < REPORT_REUSE.min(keeps_for / 2)
                && Some(report.asked) > refused
        };
        if let Some(report) = own_report.as_ref().filter(is_fresh) {
            return Ok((report.offer.clone(), Some(report.asked)));
        }
        let (asked, offer) = (Instant::now(), attest(bare).await?);
        *own_report = Some(OwnReport { offer: offer.clone(), asked });
        Ok((offer, Some(asked)))
    }

    /// The callee's authenticated verdict shows that it appraised the report that was asked for then.
    pub fn confirm(&self, asked: Instant) {
        let mut standing = self.standing.lock();
        standing.kept_until = standing.keeps_for.map(|keeps_for| asked + keeps_for);
    }

    /// The callee's authenticated verdict refuses our attestation, so the next call brings a new report.
    pub fn refute(&self) {
        let mut standing = self.standing.lock();
        (standing.kept_until, standing.refused) = (None, Some(Instant::now()));
    }
}

impl Sessions {
    /// If another handshake is already fetching the evidence that this one needs, waits a while for it.
    pub async fn plan(self: &Arc<Self>, peer: &str, now: u64) -> Plan {
        let patience_ends = Instant::now() + PATIENCE;
        loop {
            match self.try_plan(peer, now, Instant::now() < patience_ends) {
                Ok(plan) => return plan,
                Err((mut ended, deadline)) => {
                    tokio::time::timeout_at(deadline.min(patience_ends).into(), ended.changed()).await.ok();
                }
            }
        }
    }

    fn try_plan(
        self: &Arc<Self>,
        peer: &str,
        now: u64,
        may_wait: bool,
    ) -> std::result::Result<Plan, (watch::Receiver<()>, Instant)> {
        let mut lines = self.0.lock();
        let line = lines.entry(peer.to_owned()).or_default();
        let other_ends = line.attesting.map(|since| since + PATIENCE).filter(|deadline| Instant::now() < *deadline);
        let is_valid = |session: &Session| session.backing.as_ref().is_none_or(|backing| now <= backing.valid_until);
        let resumes = line
            .session
            .clone()
            .filter(|session| session.node.is_some() && session.is_within(RELIED_ON) && is_valid(session));
        let could_resume = line.session.as_ref().is_none_or(|session| session.node.is_some());
        match (&resumes, other_ends) {
            (Some(session), other) if other.is_some() || session.is_within(RENEWAL) => Ok(Plan { resumes, turn: None }),
            (None, Some(deadline)) if may_wait && could_resume => Err((line.ended.subscribe(), deadline)),
            _ => {
                let since = *line.attesting.insert(Instant::now());
                Ok(Plan { resumes, turn: Some(Turn { sessions: Arc::downgrade(self), peer: peer.to_owned(), since }) })
            }
        }
    }

    /// Keeps the session that a handshake has begun.
    pub fn settle(&self, peer: &str, session: Arc<Session>) {
        if let Some(line) = self.0.lock().get_mut(peer) {
            (line.session, line.attesting) = (Some(session), None);
            line.ended.send_replace(());
        }
    }
}

impl Plan {
    pub fn wants_evidence(&self) -> bool {
        self.turn.is_some()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(sessions) = self.sessions.upgrade() else { return };
        if let Some(line) = sessions.0.lock().get_mut(&self.peer).filter(|line| line.attesting == Some(self.since)) {
            line.attesting = None;
            line.ended.send_replace(());
        }
    }
}
