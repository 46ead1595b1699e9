//! From the start of `ca2actl fleet revoke` until the last of ten idle nodes refuses the chain.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use ca2ad_api::v1::VerifyChainRequest;
use ca2ad_profile::{chain::Chain, json, revocation::Statement};
use ca2ad_tests::{Administrator, Brokers, DEADLINE, Node, Process, Root, now};
use serde::Serialize;
use serde_json::json;

use crate::{rows::Case, servers::Daemon};

const NODES: usize = 10;
const POLL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Serialize)]
pub struct Delay {
    pub nodes: usize,
    pub revocations: usize,
    pub median_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

pub async fn measure(brokers: &Brokers, disk: &Path, revocations: usize) -> Result<Delay> {
    let (root, administrator, mut desk) = (Root::generate(), Administrator::generate(), Node::new(json!({})));
    administrator.pin(&mut desk);
    let outbox = tempfile::Builder::new().prefix("bench-").tempdir_in(disk)?;
    let operate = |user, line| {
        Process::spawn(brokers.ctl(user, line).current_dir(desk.path("")).env("CA2AD_OUTBOX", outbox.path()))
    };
    let key = desk.ctl_ok("admin new heartbeat.key").await["public_key"].clone();
    let _heartbeat = operate("heartbeat", "heartbeat --key heartbeat.key");
    let mut nodes = Vec::new();
    for number in 1..=NODES {
        let mut daemon = Daemon::new(disk, root.public())?;
        administrator.pin(&mut daemon.node);
        daemon.node.config["administrator"]["heartbeat"] = json!({"key": key, "max_staleness": "1m"});
        daemon.node.start().await;
        nodes.push((Process::spawn(&mut brokers.sync(&format!("node-{number}"), &daemon.node)), daemon));
    }

    let mut delays = Vec::new();
    for _ in 0..revocations {
        let chain = root.issue(Root::generate().public(), &["search"]);
        fs::write(desk.path("revoked.json"), json::to_bytes(&Statement::sign_for_leaf(&root.key, &chain, now())?))?;
        for (_, daemon) in &nodes {
            comes_to(&daemon.node, &chain, None).await?;
        }
        let began = Instant::now();
        let mut revoking = operate("operator", "revoke revoked.json --key admin.key --group fleet");
        for (_, daemon) in &nodes {
            comes_to(&daemon.node, &chain, Some("CREDENTIAL_REVOKED")).await?;
        }
        delays.push(began.elapsed().as_secs_f64() * 1e3);
        let exit = revoking.exit().await;
        ensure!(exit.code == Some(0), "{exit:?}");
    }
    delays.sort_by(f64::total_cmp);
    let [median_ms, p99_ms, max_ms] = [50, 99, 100].map(|percent| delays[(revocations * percent).div_ceil(100) - 1]);
    Ok(Delay { nodes: NODES, revocations, median_ms, p99_ms, max_ms })
}

/// Waits until the node takes the chain, or refuses it with this code.
async fn comes_to(node: &Node, chain: &Chain, code: Option<&str>) -> Result<()> {
    let (client, began) = (node.client(Case::Usual.callee()), Instant::now());
    loop {
        let request = VerifyChainRequest { chain: chain.to_bytes().to_vec(), ..Default::default() };
        let fault = client.verify_chain(request).await.err();
        if fault.as_ref().map(|fault| fault.code.as_str()) == code {
            return Ok(());
        }
        ensure!(began.elapsed() < DEADLINE, "a node answers {fault:?}, and not {code:?}");
        tokio::time::sleep(POLL).await;
    }
}
