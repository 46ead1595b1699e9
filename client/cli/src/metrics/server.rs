//! `GET /metrics`, for anyone who can connect. However many ask, the daemon is asked once a second.

use std::{
    collections::VecDeque,
    convert::Infallible,
    net::SocketAddr,
    time::{Duration, Instant},
};

use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{ALLOW, CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    output::{self, Output},
    show::clean,
};

const CONNECTIONS: usize = 32;
/// For the one request of a connection, and its answer.
const CONNECTION_TIME: Duration = Duration::from_secs(10);
/// The least that hyper allows.
const HEAD_BYTES: usize = 8192;
/// Also the finest grain at which a scraper can watch calls come in.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// The metrics, or the code of the failure to get them.
type Reading = std::result::Result<Bytes, String>;
type Requests = mpsc::Sender<oneshot::Sender<Reading>>;

pub async fn serve(address: SocketAddr, daemon: &Daemon, out: Output) -> Result<()> {
    let cannot_listen = |cause| Failure::new("CANNOT_LISTEN", format_args!("cannot listen on {address}: {cause}"));
    let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
    let url = format!("http://{}/metrics", listener.local_addr().map_err(cannot_listen)?);
    if !address.ip().is_loopback() {
        output::warn("whoever can reach this address can read the metrics, which travel in the clear");
    }
    out.print(format_args!("serving {url}"), &json!({"url": url}))?;
    let (requests, queue) = mpsc::channel(CONNECTIONS);
    tokio::join!(accept(listener, requests), read_for(queue, daemon));
    Ok(())
}

async fn accept(listener: TcpListener, requests: Requests) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely there is no file descriptor left, which will pass.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        // The oldest makes room, so that idle connections cannot keep a scraper out.
        if let Some(oldest) = (open.len() >= CONNECTIONS).then(|| open.pop_front()).flatten() {
            oldest.abort();
            oldest.await.ok();
        }
        open.push_back(tokio::spawn(converse(stream, requests.clone())));
    }
}

async fn converse(stream: TcpStream, requests: Requests) {
    let service = service_fn(|request| async { Ok::<_, Infallible>(answer(request, &requests).await) });
    let mut http = http1::Builder::new();
    let connection = http.keep_alive(false).max_buf_size(HEAD_BYTES).serve_connection(TokioIo::new(stream), service);
    // A client's faults are not logged, since it could fill the log with them.
    drop(timeout(CONNECTION_TIME, connection).await);
}

async fn answer(request: Request<Incoming>, requests: &Requests) -> Response<Full<Bytes>> {
    if request.uri().path() != "/metrics" {
        return response(StatusCode::NOT_FOUND, "only /metrics is served\n".into());
    }
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut refusal = response(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served\n".into());
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    let (reply, reading) = oneshot::channel();
    requests.send(reply).await.ok();
    match reading.await.unwrap_or_else(|_| Err("INTERNAL".to_owned())) {
        Ok(metrics) => response(StatusCode::OK, metrics),
        Err(code) => response(StatusCode::SERVICE_UNAVAILABLE, format!("the daemon gave no metrics: {code}\n").into()),
    }
}

fn response(status: StatusCode, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}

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
            last = Some((Instant::now(), fetched.map(Bytes::from).map_err(|failure| failure.code)));
        }
        if let Some((_, reading)) = &last {
            reply.send(reading.clone()).ok();
        }
    }
}
