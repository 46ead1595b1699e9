//! The daemon's life: start, serve, reload on SIGHUP, drain on SIGTERM.

mod gate;
mod metered;
mod socket;
mod watchdog;

use std::{os::unix::net::UnixListener, sync::Arc, time::Duration};

use anyhow::Context;
use ca2ad_service::notify;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::spawn_blocking,
};
use tonic::{
    service::{InterceptorLayer, RoutesBuilder},
    transport::Server,
};
use tonic_health::ServingStatus;
use tower::{layer::layer_fn, util::MapResponseLayer};

use self::{
    gate::{Gate, Metering},
    socket::Socket,
};
use crate::{
    attestation::derived_key::Derive, config::Config, failure::Reason, metrics::Measured, node::Node, rpc,
    store::Folder,
};

const STREAMS_PER_CONNECTION: u32 = 256;
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
const UPKEEPS_PER_WARNING_CHECK: u64 = 30;

/// Serves until SIGTERM or SIGINT. `ready` runs once clients can connect. `inherited` is systemd's socket.
pub async fn serve(
    config: Config,
    inherited: Option<UnixListener>,
    derive: Derive,
    ready: impl FnOnce(),
) -> anyhow::Result<()> {
    // First, so that a signal during a long start is answered afterwards and kills nothing.
    let mut terminations = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let hangups = signal(SignalKind::hangup())?;
    // A write past RLIMIT_FSIZE then fails as one to a full disk does, and does not kill us.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;

    let folder = Folder::lock(&config.state_dir)?;
    let path = config.socket.clone();
    if inherited.is_none() {
        Socket::clear_path(&path)?;
    }
    notify::status("starting: making the boot report and verifying the ledger");
    let node = Arc::new(spawn_blocking(move || Node::start(config, folder, derive)).await??);
    let socket = inherited.map_or_else(|| Socket::bind(&path), Socket::adopt);
    let socket = socket.with_context(|| format!("cannot listen on {}", path.display()))?;

    let mut routes = RoutesBuilder::default();
    let mut services = rpc::add_services(&node, &mut routes);
    services.push("");
    let (mut health, health_service) = tonic_health::server::health_reporter();
    for service in &services {
        health.set_service_status(service, ServingStatus::Serving).await;
    }
    routes.add_service(health_service).add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);

    let gate = Gate::new(node.clone());
    let metering = gate.clone();
    let server = Server::builder()
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .layer(layer_fn(Measured))
        .layer(InterceptorLayer::new(gate.clone()))
        .layer(layer_fn(move |inner| Metering(metering.clone(), inner)))
        .layer(MapResponseLayer::new(rpc::add_code_to_transport_errors))
        .add_routes(routes.routes())
        .serve_with_incoming_shutdown(
            socket.accept(gate, node.stopping.clone()),
            node.stopping.clone().cancelled_owned(),
        );
    let mut server = tokio::spawn(server);
    notify::ready(status_line(&node).await);
    tokio::spawn(node.stopping.clone().run_until_cancelled_owned(watchdog::ping_while_the_ledger_moves(node.clone())));
    tokio::spawn(node.stopping.clone().run_until_cancelled_owned(reload_on(hangups, node.clone())));
    tokio::spawn(node.stopping.clone().run_until_cancelled_owned(keep_up(node.clone())));
    tracing::info!(version = crate::VERSION, socket = ?path, config = %node.config().digest, "serving");
    ready();

    let [terminate, interrupt] = &mut terminations;
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        ended = &mut server => anyhow::bail!("the server stopped by itself: {ended:?}"),
    }
    tracing::info!("draining");
    notify::stopping();
    for service in &services {
        health.set_service_status(service, ServingStatus::NotServing).await;
        // Ends the streams that watch it, which would otherwise hold up the drain.
        health.clear_service_status(service).await;
    }
    node.stopping.cancel();
    if tokio::time::timeout(node.config().limits.drain.0, server).await.is_err() {
        tracing::warn!("some calls were still open when the drain ended");
    }
    spawn_blocking(move || {
        node.guest.iter().for_each(|guest| guest.reports.close());
        node.close();
    })
    .await?;
    tracing::info!("stopped");
    Ok(())
}

fn reflection() -> tonic_reflection::server::Builder<'static> {
    tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(ca2ad_api::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
}

async fn reload_on(mut hangups: Signal, node: Arc<Node>) {
    while hangups.recv().await.is_some() {
        notify::reloading();
        let reloading = node.clone();
        let reloaded = spawn_blocking(move || reloading.admin_by_signal().reload()).await;
        match reloaded.unwrap_or_else(|cause| Err(Reason::Internal.because(cause))) {
            Ok((_, changed)) => {
                if !changed {
                    tracing::info!("reload found the config unchanged");
                }
                notify::ready(status_line(&node).await);
            }
            Err(cause) => {
                tracing::error!(%cause, "reload failed; the old config stays in force");
                notify::ready(format_args!("serving the old config, since a reload failed: {cause}"));
            }
        }
    }
}

async fn status_line(node: &Arc<Node>) -> String {
    let node = node.clone();
    serving_with(&spawn_blocking(move || node.warnings()).await.unwrap_or_default())
}

fn serving_with(warnings: &[String]) -> String {
    match warnings {
        [] => "serving".to_owned(),
        [only] => format!("serving; warning: {only}"),
        [first, ..] => format!("serving; {} warnings, of which the first: {first}", warnings.len()),
    }
}

async fn keep_up(node: Arc<Node>) {
    let mut logged = Vec::new();
    for round in 0u64.. {
        let node = node.clone();
        let checked = spawn_blocking(move || {
            node.upkeep();
            round.is_multiple_of(UPKEEPS_PER_WARNING_CHECK).then(|| node.warnings())
        });
        if let Ok(Some(warnings)) = checked.await {
            warnings
                .iter()
                .filter(|warning| !logged.contains(*warning))
                .for_each(|warning| tracing::warn!("{warning}"));
            if warnings != logged {
                notify::status(serving_with(&warnings));
            }
            logged = warnings;
        }
        tokio::time::sleep(UPKEEP_PERIOD).await;
    }
}
