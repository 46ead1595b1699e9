//! Serves the daemon's metrics. However many ask, the daemon is asked once a second.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use ca2ad_service::scrape::{self, Reading};
use serde_json::json;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
};

use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    output::{self, Output},
    show::clean,
};

/// Also the finest grain at which a scraper can watch calls come in.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub async fn serve(address: SocketAddr, daemon: &Daemon, out: Output) -> Result<()> {
    let cannot_listen = |cause| Failure::new("CANNOT_LISTEN", format_args!("cannot listen on {address}: {cause}"));
    let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
    let url = format!("http://{}/metrics", listener.local_addr().map_err(cannot_listen)?);
    if !address.ip().is_loopback() {
        output::warn("whoever can reach this address can read the metrics, which travel in the clear");
    }
    out.print(format_args!("serving {url}"), &json!({"url": url}))?;
    let (requests, queue) = mpsc::channel(1);
    let read = move || {
        let (requests, (reply, reading)) = (requests.clone(), oneshot::channel::<Reading>());
        async move {
            requests.send(reply).await.ok();
            let reading = reading.await.unwrap_or_else(|_| Err("INTERNAL".to_owned()));
            reading.map_err(|code| format!("the daemon gave no metrics: {code}"))
        }
    };
    tokio::join!(scrape::serve(listener, read), read_for(queue, daemon));
    Ok(())
}

/// A failed reading is the failure's code.
async fn read_for(mut queue: mpsc::Receiver<oneshot::Sender<Reading>>, daemon: &Daemon) {
    let mut last: Option<(Instant, Reading)> = None;
    while let Some(reply) = queue.recv().await {
        if last.as_ref().is_none_or(|(time, _)| time.elapsed() >= FRESH_FOR) {
            let fetched = super::fetch(daemon).await;
            // The cause names local paths, so only the log gets it, and once.
            match (&fetched, last.and_then(|(_, reading)| reading.err())) {
                (Err(failure), before) if before.as_ref() != Some(&failure.code) => {
                    output::warn(clean(&format!("{} [{}]", failure.message, failure.code)));
                }
                (Ok(_), Some(_)) => output::note("the daemon gives its metrics again"),
                _ => {}
            }
            last = Some((Instant::now(), fetched.map(Into::into).map_err(|failure| failure.code)));
        }
        if let Some((_, reading)) = &last {
            reply.send(reading.clone()).ok();
        }
    }
}
