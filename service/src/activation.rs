//! The listening socket that a socket unit passes.
//!
//! It must be the one that the config names, so that the config stays true about who can connect.
//! Both functions change the environment: call them before there is a second thread.

use std::{
    net::{SocketAddr, TcpListener},
    os::unix::net::UnixListener,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use listenfd::ListenFd;

const WRONG_KIND: &str = "the socket unit passed the wrong kind of socket";

pub fn unix_listener(configured: &Path) -> Result<Option<UnixListener>> {
    let Some(listener) = at_most_one()?.take_unix_listener(0).context(WRONG_KIND)? else { return Ok(None) };
    let address = listener.local_addr()?;
    let passed = address.as_pathname().context("the socket unit passed a socket that has no path")?;
    // /var/run is a link to /run.
    let resolved = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    ensure!(
        resolved(passed) == resolved(configured),
        "the socket unit listens on {passed:?}, but the config's socket is {configured:?}; make them the same"
    );
    listener.set_nonblocking(true)?;
    Ok(Some(listener))
}

pub fn tcp_listener(configured: SocketAddr) -> Result<Option<TcpListener>> {
    let Some(listener) = at_most_one()?.take_tcp_listener(0).context(WRONG_KIND)? else { return Ok(None) };
    let passed = listener.local_addr()?;
    ensure!(
        passed.ip() == configured.ip() && [0, passed.port()].contains(&configured.port()),
        "the socket unit listens on {passed}, but the config's listen is {configured}; make them the same"
    );
    listener.set_nonblocking(true)?;
    Ok(Some(listener))
}

fn at_most_one() -> Result<ListenFd> {
    let passed = ListenFd::from_env();
    ensure!(
        passed.len() <= 1,
        "the socket unit passed {} sockets, and only one is served; in a drop-in, put an empty ListenStream= first",
        passed.len()
    );
    Ok(passed)
}
