//! What goes wrong, and how a running simulator is told.

use std::{fs, path::Path, str::FromStr, time::Duration};

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

/// Waits in a simulator's folder until its next operation.
const MAILBOX: &str = "new-faults";
const MAX_DURATION: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Args, Serialize, Deserialize)]
#[command(next_help_heading = "Faults")]
#[group(skip)]
pub struct Faults {
    /// How long each report takes, such as 1s or 8ms
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub delay: Option<Duration>,
    /// The host serves one report in this time. An SNP guest that comes early three times running loses its key
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub throttle: Option<Duration>,
    /// Fail once, or as often as ERROR:3, ERROR:every-3 or ERROR:always says. May be repeated
    ///
    /// Reading a report: EAGAIN, EBUSY, EFBIG, EINTR, EINVAL, EIO, ENOTTY, ENXIO, ETIMEDOUT, empty, oversize,
    /// wrong-data, conflict. Making an entry: EACCES, no-provider. Removing one: stuck-entry.
    #[arg(long, value_name = "ERROR[:WHEN]")]
    fail: Vec<Rule>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Failure {
    Eagain,
    Ebusy,
    Efbig,
    Eintr,
    Einval,
    Eio,
    Enotty,
    Enxio,
    Etimedout,
    Empty,
    Oversize,
    WrongData,
    Conflict,
    Eacces,
    NoProvider,
    StuckEntry,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Mkdir,
    Report,
    Rmdir,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Rule {
    failure: Failure,
    when: When,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum When {
    /// This many more times.
    Next(u64),
    Every {
        period: u64,
        seen: u64,
    },
}

impl Faults {
    pub fn send(&self, folder: &Path) -> Result<()> {
        crate::replace(&folder.join(MAILBOX), &serde_json::to_vec(self)?)
    }

    /// Takes what [`Faults::send`] left, if it left anything.
    pub fn receive(folder: &Path) -> Option<Self> {
        // Moved aside first, so that one sent meanwhile is not lost.
        let taken = folder.join(MAILBOX).with_extension("taken");
        fs::rename(folder.join(MAILBOX), &taken).ok()?;
        let faults = serde_json::from_slice(&fs::read(&taken).ok()?).ok();
        fs::remove_file(taken).ok().and(faults)
    }

    /// How this operation fails: by the first rule that is due.
    pub fn due(&mut self, operation: Operation) -> Option<Failure> {
        let mut due = None;
        for Rule { failure, when } in self.fail.iter_mut().filter(|rule| rule.failure.operation() == operation) {
            match when {
                When::Next(times @ 1..) if due.is_none() => (*times, due) = (*times - 1, Some(*failure)),
                When::Next(_) => {}
                When::Every { period, seen } => {
                    *seen += 1;
                    due = due.or(seen.is_multiple_of(*period).then_some(*failure));
                }
            }
        }
        due
    }
}

impl Failure {
    fn operation(self) -> Operation {
        match self {
            Self::Eacces | Self::NoProvider => Operation::Mkdir,
            Self::StuckEntry => Operation::Rmdir,
            _ => Operation::Report,
        }
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, when) = text.split_once(':').unwrap_or((text, "1"));
        let failure = ValueEnum::from_str(name, true).map_err(|_| "no such error; --help lists them")?;
        let count = |text: &str| {
            text.parse().ok().filter(|count| *count > 0).ok_or("expected N, every-N or always after the colon, from 1")
        };
        let when = match when.strip_prefix("every-") {
            Some(period) => When::Every { period: count(period)?, seen: 0 },
            None if when == "always" => When::Every { period: 1, seen: 0 },
            None => When::Next(count(when)?),
        };
        Ok(Self { failure, when })
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|cause| cause.to_string())?;
    if time <= MAX_DURATION { Ok(time) } else { Err("expected at most 1h".into()) }
}
