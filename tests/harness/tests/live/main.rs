//! Daemons on simulated guests. This needs FUSE, so `tests/attestation` runs it.

mod administration;
mod audit;
mod boot;
mod calls;
mod cards;
mod derived_key;
mod metrics;
mod queue;
mod resumption;

use std::fs;

use ca2ad_api::v1::{admit_response::Decision, *};
use ca2ad_profile::chain::Chain;
use ca2ad_tests::{Client, Exchange, Node, Root, Simulator, call, task};
use serde_json::{Value, json};

const SOFTWARE: &str = "software";
const SECRET: &[u8] = b"the launch is on a Thursday";

/// A daemon with one agent, and the guest beneath it.
struct Guest {
    agent: Client,
    node: Node,
    simulator: Option<Simulator>,
}

/// `a` and `b` may call each other, and each demands of the other what its simulator's policy says.
struct World {
    root: Root,
    /// The chain of `a`.
    chain: Chain,
    a: Guest,
    b: Guest,
}

impl Guest {
    /// Not yet started. `simulator` is [`SOFTWARE`] or the arguments of `ca2ad-sim`.
    async fn new(name: &str, simulator: &str) -> Self {
        let mut node = Node::new(json!({name: {"allow": ["search"]}}));
        let simulator = if simulator == SOFTWARE { None } else { Some(Simulator::start(simulator).await) };
        if let Some(simulator) = &simulator {
            node.config["attestation"] =
                json!({"provider": simulator.platform(), "tsm_dir": simulator.folder(), "report_interval": "1ms"});
            if simulator.file("event-log.bin").exists() {
                node.config["attestation"]["event_log"] = json!(simulator.file("event-log.bin"));
            }
        }
        Self { agent: node.client(name), node, simulator }
    }

    fn simulator(&self) -> &Simulator {
        self.simulator.as_ref().unwrap()
    }

    fn settings(&mut self) -> &mut Value {
        &mut self.node.config["agents"][&self.agent.agent]
    }

    fn expect(&mut self, peer: &Self, root: &Root) {
        let (mutual, settings) = (self.simulator.is_some(), self.settings());
        settings["trusted_roots"] = json!([root.public()]);
        settings["peers"][&peer.agent.agent] = json!({"assurance": "software", "mutual": mutual});
        if let Some(policy) = peer.simulator.as_ref().map(|simulator| simulator.file("policy.toml")) {
            settings["peers"][&peer.agent.agent] =
                json!({"assurance": "simulated", "evidence_policy": policy, "mutual": mutual});
            settings["require_caller_attestation"] = json!("simulated");
            settings["caller_evidence_policy"] = json!(policy);
        }
    }

    /// Adds what this simulator's vendor would serve.
    async fn fetch_for(&self, simulator: &Simulator) {
        for file in simulator.collateral() {
            self.agent.add_collateral(AddCollateralRequest { collateral: fs::read(file).unwrap() }).await.unwrap();
        }
    }

    /// Reloads with a change that means nothing.
    async fn reload(&mut self) {
        let handles = &mut self.node.config["limits"]["handles"];
        *handles = json!(handles.as_u64().unwrap_or(10_000) + 1);
        assert!(self.node.reload().await.unwrap().changed);
    }

    fn reports(&self) -> u64 {
        self.simulator.as_ref().map_or(0, |simulator| simulator.counts().reports)
    }

    async fn bodies(&self, kind: &str) -> Vec<Value> {
        let entries =
            self.node.client("").entries(EntryFilter { kinds: vec![kind.into()], ..Default::default() }).await;
        entries.iter().map(|entry| parse(&entry.json)["body"].take()).collect()
    }

    async fn offer(&self, nonce: &str) -> ca2ad_tests::Rpc<Value> {
        Ok(parse(&self.agent.offer(OfferRequest { nonce: nonce.into(), ..Default::default() }).await?.offer))
    }
}

impl World {
    async fn start(a: &str, b: &str) -> Self {
        Self::start_with(a, b, |_, _| {}).await
    }

    async fn start_with(a: &str, b: &str, adjust: impl FnOnce(&mut Guest, &mut Guest)) -> Self {
        let (root, (mut a, mut b)) = (Root::generate(), tokio::join!(Guest::new("a", a), Guest::new("b", b)));
        a.expect(&b, &root);
        b.expect(&a, &root);
        adjust(&mut a, &mut b);
        let prepare = async |guest: &mut Guest| {
            guest.node.start().await;
            if let Some(simulator) = &guest.simulator {
                guest.fetch_for(simulator).await;
            }
            let chain = root.issue(guest.agent.key().await, &["search"]);
            guest.agent.install(&chain).await.unwrap();
            chain
        };
        let (chain, _) = tokio::join!(prepare(&mut a), prepare(&mut b));
        Self { root, chain, a, b }
    }

    /// `a` shakes hands with `b` and calls it.
    async fn call(&self) -> Exchange {
        call(&self.a.agent, &self.b.agent, task("search", SECRET), Some(b"done")).await
    }

    /// A call on a peer's handle, with a challenge from IssueChallenge.
    async fn send(&self, peer: &str) -> (PrepareCallResponse, Decision) {
        let challenge = self.b.agent.issue_challenge(IssueChallengeRequest::default()).await.unwrap().challenge;
        self.send_with(peer, challenge).await
    }

    async fn send_with(&self, peer: &str, challenge: String) -> (PrepareCallResponse, Decision) {
        let request = PrepareCallRequest { peer: peer.into(), challenge, ..task("search", SECRET) };
        let prepared = self.a.agent.prepare_call(request).await.unwrap();
        let decision = self.b.agent.decide(Binding::Reference, &prepared.message).await.unwrap();
        (prepared, decision)
    }

    /// How many reports `a` and `b` made meanwhile.
    async fn cost(&self, work: impl Future) -> [u64; 2] {
        let before = [self.a.reports(), self.b.reports()];
        work.await;
        [self.a.reports() - before[0], self.b.reports() - before[1]]
    }
}

fn parse(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}

fn has_evidence(prepared: &PrepareCallResponse) -> bool {
    String::from_utf8_lossy(&prepared.message).contains("\"raw_evidence\"")
}

#[track_caller]
fn admitted(decision: Decision) -> Admitted {
    let Decision::Admitted(admitted) = decision else { panic!("expected an admission, got {decision:?}") };
    admitted
}

#[track_caller]
fn refused(decision: Decision, code: &str, cause: &str) -> Refused {
    let Decision::Refused(refused) = decision else { panic!("expected a refusal, got {decision:?}") };
    assert!(refused.code == code && refused.message.contains(cause), "{}: {}", refused.code, refused.message);
    refused
}
