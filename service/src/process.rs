//! How each service sets up its own process.

use std::io;

use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};

pub fn protect() -> io::Result<()> {
    // Secrets are in our memory, so there is no core dump, and no ptrace by other processes of the same uid.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // Clients within their connection limits would pass the usual soft limit of 1024.
    let files = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?)
}
