//! `ca2actl top`: the daemon's metrics as rates, again and again.

mod frame;
mod screen;
mod window;

use std::{
    env,
    num::NonZeroU64,
    time::{Duration, Instant},
};

use console::Term;
use serde_json::json;
use tokio::time::{self, MissedTickBehavior};

use self::{frame::Frame, window::Window};
use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    metrics::{self, samples::Samples},
    output::Output,
    show::{self, RED, clean, paint},
};

/// Watch decisions, latencies, the ledger and expiries, live
///
/// Rates and quantiles are over the last interval. In the first frame, and after the daemon restarts, they are over
/// its whole run. Off a terminal the frames follow one another, and with --json each is one line.
#[derive(clap::Args)]
pub struct Top {
    /// The time between frames, from 100ms to 1h
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = interval)]
    interval: Duration,
    /// Stop after this many frames
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,
}

impl Top {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let mut ticks = time::interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (frames, mut last) = (self.count.map_or(u64::MAX, NonZeroU64::get), None::<(Instant, Samples)>);
        for number in 1..=frames {
            ticks.tick().await;
            match metrics::fetch(daemon).await.and_then(|text| Samples::parse(&text)) {
                Ok(samples) => {
                    let now = Instant::now();
                    let earlier = last.as_ref().map(|(time, samples)| (now - *time, samples));
                    let frame = Frame::of(&Window::new(earlier, &samples));
                    draw(out, &screen::text(&frame), &json!(frame))?;
                    last = Some((now, samples));
                }
                Err(failure) if number == 1 || number == frames => return Err(failure),
                Err(Failure { code, message }) => {
                    let heading = format!("{}  {}; trying again", show::time(show::now()), paint(RED, clean(&code)));
                    let text = format!("{heading}\n{}", clean(&message).replace("; ", ";\n"));
                    draw(out, &text, &json!({"error": {"code": code, "message": message}}))?;
                }
            }
        }
        Ok(())
    }
}

/// It leaves the terminal in no special mode between frames, so that Ctrl-C needs no handler.
fn draw(out: Output, text: &str, json: &serde_json::Value) -> Result<()> {
    let can_redraw = !out.json && env::var_os("TERM").is_some_and(|name| name != "dumb");
    let Some((rows, columns)) = Term::stdout().size_checked().filter(|_| can_redraw) else {
        return out.print(format_args!("{text}\n"), json);
    };
    screen::redraw(text, rows.into(), columns.into())
}

fn interval(text: &str) -> std::result::Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|cause| cause.to_string())?;
    let is_sane = (Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&time);
    if is_sane { Ok(time) } else { Err("give a time from 100ms to 1h".to_owned()) }
}
