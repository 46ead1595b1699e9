//! Logs go to standard error, as text or as one JSON object a line.

use std::{
    env,
    io::{self, IsTerminal},
};

use anyhow::{Result, bail};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

/// The target of the lines that every call has, so that `CA2AD_LOG` can ask for those alone.
pub const CALLS: &str = "ca2ad::calls";

pub fn start() -> Result<()> {
    let filter = EnvFilter::builder().with_env_var("CA2AD_LOG").with_default_directive(LevelFilter::INFO.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter.from_env_lossy()).with_target(false);
    // Its own error reports go to standard error with a macro that panics if that is closed or full.
    let log = log.with_writer(io::stderr).log_internal_errors(false);
    let format = env::var_os("CA2AD_LOG_FORMAT").unwrap_or_default();
    match format.to_ascii_lowercase().to_str() {
        Some("" | "text") => log.with_ansi(io::stderr().is_terminal()).init(),
        Some("json") => log.with_ansi(false).json().flatten_event(true).with_span_list(false).init(),
        _ => bail!("CA2AD_LOG_FORMAT is {format:?}; give text or json"),
    }
    Ok(())
}
