//! Connections, signals and draining.

use std::{convert::Infallible, io, net::IpAddr, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use ca2ad_service::{notify, replies::Counted};
use hyper::{
    StatusCode,
    header::{HeaderValue, RETRY_AFTER},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustls::pki_types::CertificateDer;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::{
    config::Config,
    front,
    gateway::Gateway,
    metrics,
    sources::{Place, Refusal},
    tls,
};

const HEADER_BYTES: usize = 64 << 10;
const STREAMS_PER_CONNECTION: u32 = 100;

/// `inherited` is systemd's socket.
pub async fn serve(config: Config, inherited: Option<std::net::TcpListener>) -> anyhow::Result<()> {
    let mut acceptor = config.tls.as_ref().map(tls::acceptor).transpose()?;
    let (mut hangup, mut terminate) = (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?);
    let mut interrupt = signal(SignalKind::interrupt())?;
    let listener = match inherited {
        Some(listener) => TcpListener::from_std(listener),
        None => TcpListener::bind(config.listen).await,
    };
    let listener = listener.with_context(|| format!("cannot listen on {}", config.listen))?;
    let scheme = if acceptor.is_some() { "https" } else { "http" };
    let listening = format!("listening on {scheme}://{}", listener.local_addr()?);

    let limits = config.limits;
    let gateway = Arc::new(Gateway::new(config));
    if let Some(address) = gateway.config.metrics {
        let scrapes = TcpListener::bind(address).await.with_context(|| format!("cannot serve metrics on {address}"))?;
        tracing::info!("serving http://{}/metrics", scrapes.local_addr()?);
        tokio::spawn(metrics::serve(scrapes, gateway.clone()));
    }
    tracing::info!("{listening}");
    let (places, draining) = (Arc::new(Semaphore::new(limits.connections as usize)), CancellationToken::new());
    notify::ready(&listening);
    // Polled by the loop that accepts, so the pings stop if that does.
    let mut pings = pin!(ping_watchdog());
    loop {
        tokio::select! {
            Some((stream, peer, place)) = accept(&listener, &places) => match gateway.sources.connect(peer) {
                Ok(share) => {
                    let (gateway, draining) = (gateway.clone(), draining.clone());
                    let connection = Connection { gateway, peer, draining, _share: share, _place: place };
                    tokio::spawn(connection.open(stream, acceptor.clone()));
                }
                Err(refusal) => tracing::debug!(%peer, ?refusal, "closed a connection"),
            },
            _ = hangup.recv() => {
                notify::reloading();
                match reload(&gateway.config, &mut acceptor) {
                    Ok(()) => notify::ready(&listening),
                    Err(cause) => {
                        tracing::error!("kept the old certificates: {cause:#}");
                        notify::ready(format_args!("{listening}; kept the old certificates: {cause:#}"));
                    }
                }
            }
            never = &mut pings => match never {},
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    drop(listener);
    tracing::info!("draining");
    notify::stopping();
    draining.cancel();
    if timeout(limits.drain_time, places.acquire_many(limits.connections)).await.is_err() {
        tracing::warn!("cut off the calls that outlasted limits.drain_time");
    }
    Ok(())
}

fn reload(config: &Config, acceptor: &mut Option<TlsAcceptor>) -> anyhow::Result<()> {
    *acceptor = config.tls.as_ref().map(tls::acceptor).transpose()?;
    match acceptor {
        Some(_) => tracing::info!("reloaded the certificates"),
        None => tracing::info!("there are no certificates to reload"),
    }
    Ok(())
}

async fn ping_watchdog() -> Infallible {
    let Some(period) = notify::watchdog_period() else { return std::future::pending().await };
    loop {
        notify::ping();
        sleep(period).await;
    }
}

/// Past the limit, connections wait in the kernel's queue.
async fn accept(listener: &TcpListener, places: &Arc<Semaphore>) -> Option<(TcpStream, IpAddr, OwnedSemaphorePermit)> {
    let place = places.clone().acquire_owned().await.ok()?;
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => return Some((stream, peer.ip(), place)),
            Err(cause) => tracing::warn!("cannot accept a connection: {cause}"),
        }
        sleep(Duration::from_millis(100)).await;
    }
}

/// What a request knows of its connection. A connection counts as busy for as long as one of these lives.
pub struct Client {
    /// The verified leaf.
    pub certificate: Option<Arc<CertificateDer<'static>>>,
    pub place: Result<Place, Refusal>,
    busy: watch::Sender<usize>,
}

impl Drop for Client {
    fn drop(&mut self) {
        self.busy.send_modify(|requests| *requests -= 1);
    }
}

struct Connection {
    gateway: Arc<Gateway>,
    peer: IpAddr,
    draining: CancellationToken,
    /// Dropped before the place, whose next holder will need it.
    _share: Place,
    _place: OwnedSemaphorePermit,
}

impl Connection {
    async fn open(self, stream: TcpStream, acceptor: Option<TlsAcceptor>) {
        stream.set_nodelay(true).ok();
        match acceptor {
            // Boxed, since its state is many times that of a plain connection.
            Some(acceptor) => Box::pin(self.serve_tls(stream, acceptor)).await,
            None => self.serve(stream, None).await,
        }
    }

    async fn serve_tls(&self, stream: TcpStream, acceptor: TlsAcceptor) {
        match timeout(self.gateway.config.limits.client_time, acceptor.accept(stream)).await {
            Ok(Ok(stream)) => {
                let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
                self.serve(stream, leaf.map(Arc::new)).await;
            }
            Ok(Err(cause)) => tracing::debug!("a TLS handshake failed: {cause}"),
            Err(_) => tracing::debug!("a TLS handshake was too slow"),
        }
    }

    async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        certificate: Option<Arc<CertificateDer<'static>>>,
    ) {
        let (busy, mut requests) = watch::channel(0);
        let (gateway, peer) = (self.gateway.clone(), self.peer);
        let service = service_fn(move |request: hyper::Request<_>| {
            busy.send_modify(|requests| *requests += 1);
            let place = gateway.sources.request(peer, request.headers());
            let (sources, source) = (gateway.sources.clone(), place.as_ref().ok().and_then(Place::source));
            let client = Client { certificate: certificate.clone(), place, busy: busy.clone() };
            let gateway = gateway.clone();
            async move {
                let mut response = front::serve(gateway, client, request).await;
                if response.status() == StatusCode::TOO_MANY_REQUESTS {
                    response.headers_mut().entry(RETRY_AFTER).or_insert(HeaderValue::from_static("1"));
                }
                sources.metrics.responded(response.status());
                let hold = move |bytes| sources.reply(source, bytes).map_err(|_| io::ErrorKind::QuotaExceeded.into());
                Ok::<_, Infallible>(response.map(|body| Counted { body, hold }))
            }
        });
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().max_buf_size(HEADER_BYTES);
        builder.http2().max_header_list_size(HEADER_BYTES as u32).max_concurrent_streams(STREAMS_PER_CONNECTION);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));

        let patience = self.gateway.config.limits.client_time;
        tokio::select! {
            _ = &mut connection => return,
            () = self.draining.cancelled() => {}
            () = idle(&mut requests, patience) => {}
        }
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            _ = connection => {}
            () = idle(&mut requests, patience) => {}
        }
    }
}

/// Ends once we have had no request to work on for this long: the client is quiet, or slow to send its headers, or slow
/// to read its reply.
async fn idle(requests: &mut watch::Receiver<usize>, patience: Duration) {
    while requests.wait_for(|requests| *requests == 0).await.is_ok() {
        if timeout(patience, requests.changed()).await.is_err() {
            return;
        }
    }
}
