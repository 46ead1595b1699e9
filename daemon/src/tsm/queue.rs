//! What becomes of each request. Time is an argument, so that tests need no clock.

use std::time::{Duration, Instant};

use super::{
    Cause, Counts, Fault, Lane, PATIENCE, Provider, Report, TsmError,
    lanes::Lanes,
    pace::Pace,
    pending::{Job, Pending},
};

pub const MAX_ATTEMPTS: u32 = 4;

pub struct Queue {
    lanes: Lanes,
    pace: Pace,
    counts: Counts,
    trouble: Option<Fault>,
    /// When the attempt that the kernel now has was started.
    started: Option<Instant>,
    /// Why no report will be made again.
    stopped: Option<TsmError>,
}

/// What the worker must do.
pub enum Next {
    /// Make one attempt, and then call [`Queue::finish`].
    Make(Job),
    /// Ask again at this time, or after a new request.
    WaitUntil(Instant),
    /// Ask again after a new request.
    Idle,
    End,
}

impl Queue {
    pub fn new(provider: Provider, interval: Duration, now: Instant) -> Self {
        let pace = Pace::new(provider, interval, now);
        Self { lanes: Lanes::new(), pace, counts: Counts::default(), trouble: None, started: None, stopped: None }
    }

    pub fn request(&mut self, lane: Lane, report_data: [u8; 64], now: Instant) -> Result<Pending, TsmError> {
        if let Some(error) = self.stopped.clone() {
            self.counts.failed += 1;
            return Err(error);
        }
        self.expire(now);
        let (job, pending) = Job::new(lane, report_data, now);
        let out_of_reach = self.pace.wait(lane, now) >= PATIENCE;
        let Some(loser) = (if out_of_reach { Some(job) } else { self.lanes.add(job, self.pace.room(lane)) }) else {
            return Ok(pending);
        };
        let is_this_one = loser.lane == lane;
        self.end(loser, Err(TsmError::Overloaded));
        if is_this_one { Err(TsmError::Overloaded) } else { Ok(pending) }
    }

    pub fn next(&mut self, now: Instant) -> Next {
        if self.stopped.is_some() {
            return Next::End;
        }
        self.expire(now);
        if let Some(job) = self.lanes.take(|lane| self.pace.wait(lane, now).is_zero()) {
            self.started = Some(now);
            return Next::Make(job);
        }
        let turns = self.lanes.heads().map(|job| now + self.pace.wait(job.lane, now));
        turns.chain(self.lanes.jobs().map(|job| job.deadline)).min().map_or(Next::Idle, Next::WaitUntil)
    }

    pub fn finish(&mut self, mut job: Job, outcome: Result<Report, Fault>, now: Instant) {
        self.pace.record(job.lane, self.started.take().unwrap_or(now), now, outcome.is_ok());
        job.attempts += 1;
        let trouble = outcome.as_ref().err().cloned();
        if let Some(fault) = trouble.as_ref().filter(|_| trouble != self.trouble) {
            tracing::warn!("an attestation report failed: {fault}");
        }
        self.trouble = trouble;
        match outcome {
            Err(fault) if fault.cause == Cause::KeyLost => {
                self.stop(fault.clone().into());
                self.end(job, Err(fault.into()));
            }
            Err(fault) if fault.cause.is_transient() && job.attempts < MAX_ATTEMPTS && self.stopped.is_none() => {
                self.lanes.put_back(job);
            }
            outcome => self.end(job, outcome.map_err(TsmError::from)),
        }
    }

    /// Fails what waits, and every later request.
    pub fn stop(&mut self, error: TsmError) {
        for job in self.lanes.remove(|_| true) {
            self.end(job, Err(error.clone()));
        }
        self.stopped = Some(error);
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn waiting(&self) -> usize {
        self.lanes.jobs().count()
    }

    pub fn trouble(&self, now: Instant) -> Option<TsmError> {
        let is_stuck = self.started.is_some_and(|started| now >= started + PATIENCE);
        if is_stuck { Some(TsmError::NoAnswer) } else { self.trouble.clone().map(TsmError::from) }
    }

    fn expire(&mut self, now: Instant) {
        for job in self.lanes.remove(|job| now >= job.deadline || !job.is_wanted()) {
            if now >= job.deadline {
                // When failures have used up its time, they are the cause and not the load.
                self.end(job, Err(self.trouble(now).unwrap_or(TsmError::Overloaded)));
            }
        }
    }

    fn end(&mut self, job: Job, answer: Result<Report, TsmError>) {
        match answer {
            Ok(_) => self.counts.made += 1,
            Err(TsmError::Overloaded) => {
                self.counts.refused += 1;
                crate::metrics::over_limit("", "reports");
            }
            Err(_) => self.counts.failed += 1,
        }
        job.answer(answer);
    }
}
