//! `GET /metrics`, for anyone who can connect.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{ALLOW, CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::{sleep, timeout},
};

const CONNECTIONS: usize = 32;
/// For the one request of a connection, and its answer.
const CONNECTION_TIME: Duration = Duration::from_secs(10);
/// The least that hyper allows.
const HEAD_BYTES: usize = 8192;

pub type Reading = Result<Bytes, String>;

/// `read` gives the metrics, or the text of a 503.
pub async fn serve<F>(listener: TcpListener, read: impl Fn() -> F + Clone + Send + Sync + 'static)
where
    F: Future<Output = Reading> + Send + 'static,
{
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
        open.push_back(tokio::spawn(converse(stream, read.clone())));
    }
}

async fn converse<F: Future<Output = Reading>>(stream: TcpStream, read: impl Fn() -> F) {
    let service = service_fn(|request| async { Ok::<_, Infallible>(answer(request, &read).await) });
    let mut http = http1::Builder::new();
    let connection = http.keep_alive(false).max_buf_size(HEAD_BYTES).serve_connection(TokioIo::new(stream), service);
    // A client's faults are not logged, since it could fill the log with them.
    drop(timeout(CONNECTION_TIME, connection).await);
}

async fn answer<F: Future<Output = Reading>>(
    request: Request<Incoming>,
    read: &impl Fn() -> F,
) -> Response<Full<Bytes>> {
    if request.uri().path() != "/metrics" {
        return response(StatusCode::NOT_FOUND, "only /metrics is served\n".into());
    }
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut refusal = response(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served\n".into());
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    match read().await {
        Ok(metrics) => response(StatusCode::OK, metrics),
        Err(cause) => response(StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n").into()),
    }
}

fn response(status: StatusCode, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}
