//! The soak: honest calls among hostile clients, reloads throughout, and kills at both ends of one long stretch.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ca2ad_api::v1::{finish_call_response::Outcome, *};
use ca2ad_profile::crypto::random_id;
use ca2ad_tests::{Auditor, Node, Signal, strings, task, wait_for};
use serde_json::Value;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    hostile::{self, KINDS},
    memory::Series,
    world::{self, CALLER, FRONT, ROGUE, Servers, World, failed},
};

const HONEST_CLIENTS: u8 = 4;
const HONEST_PAUSE: Duration = Duration::from_millis(100);
/// Of the time, at each end.
const KILLING_PART: f64 = 0.1;
const SECONDS_BETWEEN_KILLS: u64 = 8;
const SECONDS_BETWEEN_RELOADS: u64 = 10;
/// Hostile callers keep no ledger and sign no TRACE record, and a kill loses calls on their way.
const EXPECTED_GAPS: [&str; 3] = ["MISSING_BUNDLE", "MISSING_DECISION", "REFERENCE_PEER"];

/// Returns what failed.
pub async fn soak(length: Duration) -> Result<Vec<String>> {
    let (mut servers, world) = world::start().await?;
    let world = Arc::new(world);
    let mut clients = JoinSet::new();
    for number in 1..=HONEST_CLIENTS {
        clients.spawn(behave(world.clone(), [67, 0, number]));
    }
    for (kind, pause, _) in KINDS {
        clients.spawn(hostile::misbehave(world.clone(), kind, Duration::from_millis(pause)));
    }

    let (start, mut memory, mut kills) = (Instant::now(), <[Series; 3]>::default(), 0);
    for second in 1u64.. {
        sleep(Duration::from_secs(1)).await;
        let part = start.elapsed().div_duration_f64(length);
        if part >= 1.0 {
            break;
        } else if (KILLING_PART..1.0 - KILLING_PART).contains(&part) {
            let pids = [servers.callee.process().id(), servers.gateway.id(), servers.callers.process().id()];
            memory.iter_mut().zip(pids).try_for_each(|(series, pid)| series.sample(pid))?;
        } else if second.is_multiple_of(SECONDS_BETWEEN_KILLS) || kills == 0 {
            kill(&mut servers, &world, kills % 3 == 2).await?;
            kills += 1;
        }
        if second.is_multiple_of(SECONDS_BETWEEN_RELOADS) {
            servers.callee.config["limits"]["expiry_warning"] = format!("{second}s").into();
            servers.callee.reload().await.map_err(failed)?;
            servers.gateway.signal(Signal::HUP);
            world.count("reloads");
        }
    }
    // So that what is read back has come from the disk.
    kill(&mut servers, &world, false).await?;
    ensure!(clients.try_join_next().is_none(), "a client panicked");
    clients.shutdown().await;
    servers.callers.kill().await;
    servers.callers.start().await;

    let state = std::mem::take(&mut *world.state());
    let mut failures = state.failures;
    state.counts.iter().for_each(|(what, count)| println!("{count:>8} {what}"));
    let expected = KINDS.map(|(kind, _, outcome)| format!("{kind:?}: {outcome}"));
    for outcome in expected.into_iter().chain(["honest calls".to_owned()]) {
        if !state.counts.contains_key(&outcome) {
            failures.push(format!("the run never saw \"{outcome}\""));
        }
    }
    let names = ["callee's daemon", "gateway", "callers' daemon"];
    failures.extend(memory.iter().zip(names).filter_map(|(series, name)| series.judge(name)));
    failures
        .extend(lost(&servers.callee, &["admission", "refusal"], "/body/link/record/record_id", &state.decided).await?);
    failures.extend(lost(&servers.callers, &["outcome"], "/body/call_id", &state.finished).await?);
    failures.extend(audit(&servers, &world).await);
    Ok(failures)
}

async fn behave(world: Arc<World>, source: [u8; 3]) {
    loop {
        let epoch = world.state().epoch;
        match call(&world, source).await {
            Ok(()) => world.count("honest calls"),
            Err(_) if epoch % 2 == 1 || world.state().epoch != epoch => world.count("honest calls that a kill cut off"),
            Err(cause) => {
                world.count("honest calls that failed");
                let failures = &mut world.state().failures;
                failures.extend((failures.len() < 10).then(|| format!("an honest call failed: {cause:#}")));
            }
        }
        sleep(HONEST_PAUSE).await;
    }
}

/// A whole call from the callers' daemon, with its sealed reply and its receipt.
async fn call(world: &World, source: [u8; 3]) -> Result<()> {
    let (caller, record_id) = (&world.caller, random_id());
    let start = StartHandshakeRequest { peer_name: FRONT.into(), ..Default::default() };
    let StartHandshakeResponse { handshake, nonce } = caller.start_handshake(start).await.map_err(failed)?;
    let appraise = AppraiseOfferRequest { handshake, offer: world.offer(source, &nonce).await?, ..Default::default() };
    let peer = caller.appraise_offer(appraise).await.map_err(failed)?.peer;
    let request =
        PrepareCallRequest { peer, release_peer: true, record_id: record_id.clone(), ..task("search", &[b'a'; 1024]) };
    let prepared = caller.prepare_call(request).await.map_err(failed)?;
    let verdict = world.task(source, &prepared.message).await.ok();
    let verdict = verdict.map(|(status, body)| Verdict { http_status: status.into(), body });
    let finished = caller.finish(&prepared, verdict).await.map_err(failed)?;

    let mut state = world.state();
    state.finished.insert(prepared.call_id);
    state.decided.extend(finished.record.map(|_| record_id));
    let has_answer = |reply: &[u8]| String::from_utf8_lossy(reply).contains("ROLE_AGENT");
    ensure!(
        matches!(&finished.outcome, Some(Outcome::Accepted(accepted)) if has_answer(accepted.reply())),
        "the outcome is {:?}",
        finished.outcome
    );
    Ok(())
}

/// SIGKILL in the middle of some calls, and a new start.
async fn kill(servers: &mut Servers, world: &Arc<World>, is_gateway: bool) -> Result<()> {
    world.state().epoch += 1;
    let burst = |_| {
        let world = world.clone();
        async move { while call(&world, [67, 1, 1]).await.inspect(|()| world.count("honest calls")).is_ok() {} }
    };
    let mut calls: JoinSet<_> = (0..4).map(burst).collect();
    sleep(Duration::from_millis(300)).await;
    if is_gateway {
        world.state().address = None;
        servers.gateway.signal(Signal::KILL);
        servers.gateway.exit().await;
    } else {
        servers.callee.kill().await;
    }
    while calls.join_next().await.is_some() {}
    if is_gateway {
        let (gateway, address) = world::start_gateway(&servers.callee).await?;
        (servers.gateway, world.state().address) = (gateway, Some(address));
    } else {
        servers.callee.start().await;
    }
    wait_for("a call to pass after a kill", async || call(world, [67, 1, 1]).await.ok()).await;
    world.count(if is_gateway { "kills of the gateway" } else { "kills of the daemon" });
    world.state().epoch += 1;
    Ok(())
}

/// Says how many of the acknowledged names no entry of these kinds has at `pointer`, if any.
async fn lost(node: &Node, kinds: &[&str], pointer: &str, acknowledged: &HashSet<String>) -> Result<Option<String>> {
    let mut missing = acknowledged.clone();
    for entry in node.client("").entries(EntryFilter { kinds: strings(kinds), ..Default::default() }).await {
        let entry: Value = serde_json::from_slice(&entry.json)?;
        missing.remove(entry.pointer(pointer).and_then(Value::as_str).context("an entry lacks its name")?);
    }
    let line = format!("{} of {} acknowledged {kinds:?} entries are missing", missing.len(), acknowledged.len());
    println!("{line}");
    Ok((acknowledged.is_empty() || !missing.is_empty()).then_some(line))
}

async fn audit(servers: &Servers, world: &World) -> Option<String> {
    let mut auditor = Auditor::new(world.root.public());
    auditor.policy["allowed_gaps"] = EXPECTED_GAPS.as_slice().into();
    for (node, name) in [(&servers.callee, FRONT), (&servers.callee, ROGUE), (&servers.callers, CALLER)] {
        auditor.know(name, node.client(name).key().await);
    }
    auditor.export(&servers.callers, "callers.bundle", &[]);
    auditor.export(&servers.callee, "callee.bundle", &[]);
    let audited = auditor.audit(&["callers.bundle", "callee.bundle"]);
    let found = format!("contradictions {:?}, gaps {:?}", audited.contradictions(), audited.gaps());
    println!("audit: {}, with {found}", if audited.is_verified() { "verified" } else { "not verified" });
    (!audited.is_verified()).then(|| format!("the audit did not pass: {found}"))
}
