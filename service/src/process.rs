//! How each service sets up its own process.

use std::io::{self, IsTerminal};

use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

pub fn protect() -> io::Result<()> {
    // Secrets are in our memory, so there is no core dump, and no ptrace by other processes of the same uid.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // Clients within their connection limits would pass the usual soft limit of 1024.
    let files = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?)
}

pub fn start_log() {
    let filter = EnvFilter::builder().with_env_var("CA2AD_LOG").with_default_directive(LevelFilter::INFO.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter.from_env_lossy()).with_target(false);
    // Its own error reports go to standard error with a macro that panics if that is closed or full.
    log.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).log_internal_errors(false).init();
}
