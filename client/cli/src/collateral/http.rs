//! GET with bounds on size and time, and with patience for servers that throttle or are down.

use std::{
    io::ErrorKind,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use ca2ad_profile::crypto::random;
use ureq::{
    Agent,
    http::{HeaderMap, StatusCode},
    tls::TlsConfig,
};

use crate::{
    failure::{Failure, Result},
    output,
    show::{self, clean},
    tls, values,
};

/// Twice what the largest CRL takes as hex.
const BODY_BYTES: u64 = 1 << 20;
const REQUEST_TIME: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Http {
    tls: TlsConfig,
    /// For all requests and pauses together.
    deadline: Instant,
}

pub struct Reply {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

struct Setback {
    cause: String,
    /// The least time to wait, if another attempt may work.
    retry_after: Option<Duration>,
}

impl Http {
    pub fn new(ca_file: Option<&Path>, patience: Duration) -> Result<Self> {
        Ok(Self { tls: tls::config(ca_file, None)?, deadline: Instant::now() + patience })
    }

    pub fn get(&self, url: &str) -> Result<Reply> {
        let mut backoff = FIRST_PAUSE;
        loop {
            let Setback { cause, retry_after } = match self.attempt(url) {
                Ok(reply) => return Ok(reply),
                Err(setback) => setback,
            };
            let failed = |more: &str| Failure::new("FETCH_FAILED", format_args!("{url}: {cause}{more}"));
            // The guests of one fleet share an address, and should not all come back at once.
            let jittered = backoff + backoff * u32::from(random::<1>()[0]) / 1024;
            let pause = retry_after.ok_or_else(|| failed(""))?.max(jittered);
            let span = show::span(pause.as_secs());
            if pause >= self.time_left() {
                return Err(failed(&format!("; the next try, in {span}, would be past --timeout")));
            }
            output::note(format_args!("  {}; trying again in {span}", clean(&cause)));
            thread::sleep(pause);
            backoff = LONGEST_PAUSE.min(2 * backoff);
        }
    }

    fn attempt(&self, url: &str) -> std::result::Result<Reply, Setback> {
        let is_secure = url.starts_with("https:");
        let config = Agent::config_builder()
            .tls_config(self.tls.clone())
            .https_only(is_secure)
            // A plain URL could otherwise lead through https and out of it again.
            .max_redirects(if is_secure { 5 } else { 0 })
            .http_status_as_error(false)
            .timeout_global(Some(REQUEST_TIME.min(self.time_left())))
            .user_agent(concat!("ca2actl/", env!("CARGO_PKG_VERSION")));
        let (head, body) = config.build().new_agent().get(url).call()?.into_parts();
        if head.status == StatusCode::OK {
            return Ok(Reply { headers: head.headers, body: body.into_with_config().limit(BODY_BYTES).read_to_vec()? });
        }
        // AMD's outages answer 404 too.
        let may_pass = matches!(head.status.as_u16(), 404 | 429 | 500..=599);
        let asked = head.headers.get("Retry-After").and_then(|value| retry_after(value.to_str().ok()?));
        let cause = format!("the server answered {}", head.status);
        Err(Setback { cause, retry_after: may_pass.then(|| asked.unwrap_or_default()) })
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

impl From<ureq::Error> for Setback {
    fn from(error: ureq::Error) -> Self {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        let may_pass = match &error {
            ureq::Error::Timeout(_) => true,
            ureq::Error::Io(cause) => {
                matches!(cause.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
            }
            _ => false,
        };
        let cause = match error {
            ureq::Error::RequireHttpsOnly(to) => format!("refused a redirect from https to {to}"),
            ureq::Error::BodyExceedsLimit(limit) => format!("the answer is over the limit of {limit} bytes"),
            other if other.to_string().contains("UnknownIssuer") => format!("{other}; --ca-file names a private CA"),
            other => other.to_string(),
        };
        Self { cause, retry_after: may_pass.then_some(Duration::ZERO) }
    }
}

/// Seconds, or a date as in `Sun, 06 Nov 1994 08:49:37 GMT`.
fn retry_after(text: &str) -> Option<Duration> {
    const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
    let seconds = match *text.split_whitespace().collect::<Vec<_>>() {
        [seconds] => seconds.parse().ok()?,
        [_, day, month, year, time, "GMT"] => {
            let month = MONTHS.iter().position(|name| *name == month)? + 1;
            values::time(&format!("{year}-{month:02}-{day}T{time}Z")).ok()?.saturating_sub(show::now())
        }
        _ => return None,
    };
    Some(Duration::from_secs(seconds))
}
