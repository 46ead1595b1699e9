//! `ca2ad-client` against real daemons.

mod a2a;
mod agent;
mod calls;
mod handles;

use ca2ad_client::{
    Admission, Agent, Binding, BoxError, Decision, Entry, Filter, Task, TraceFacts, Transport, Verdict,
};
use ca2ad_tests::{Node, Pair};
use serde_json::Value;

/// The nodes, then the planner and the researcher.
async fn pair_with(adjust: impl FnOnce(&mut Node, &mut Node)) -> (Pair, Agent, Agent) {
    let pair = Pair::start_with(adjust).await;
    let planner = Agent::connect_to(pair.caller.socket()).await.unwrap();
    let researcher = Agent::connect_to(pair.callee.socket()).await.unwrap();
    (pair, planner, researcher)
}

async fn pair() -> (Pair, Agent, Agent) {
    pair_with(|_, _| {}).await
}

fn task(capability: &str) -> Task {
    Task::new(capability, TraceFacts::new("example", "example-1", "confidential")).payload("a secret question")
}

/// Gets offers from an agent, and gives each request to a closure.
struct Wire<'a, F>(&'a Agent, F);

impl<F, Answer> Transport for Wire<'_, F>
where
    F: Fn(Vec<u8>) -> Answer + Sync,
    Answer: Future<Output = Result<Verdict, BoxError>> + Send,
{
    async fn fetch_offer(&self, nonce: &str) -> Result<Vec<u8>, BoxError> {
        Ok(self.0.offer(nonce).await?)
    }

    async fn send(&self, request: &[u8]) -> Result<Verdict, BoxError> {
        self.1(request.to_vec()).await
    }
}

/// A callee that answers with the payload in upper case.
fn shouting(callee: &Agent, binding: Binding) -> impl Transport {
    Wire(callee, move |request| async move {
        match callee.admit(binding, request).await? {
            Decision::Admitted(task) => Ok(task.reply(task.payload.as_ref().unwrap().to_ascii_uppercase()).await?),
            Decision::Refused(refused) => Ok(refused.verdict),
            other => panic!("{other:?}"),
        }
    })
}

async fn admitted(callee: &Agent, request: &[u8]) -> Box<Admission> {
    match callee.admit(Binding::A2a, request).await.unwrap() {
        Decision::Admitted(admission) => admission,
        other => panic!("not admitted: {other:?}"),
    }
}

async fn all(agent: &Agent, filter: Filter) -> Vec<Entry> {
    let (mut entries, mut found) = (agent.entries(filter), Vec::new());
    while let Some(entry) = entries.next().await.unwrap() {
        found.push(entry);
    }
    found
}

/// The `result` of each outcome in the agent's ledger.
async fn outcomes(agent: &Agent) -> Vec<Value> {
    let entries = all(agent, Filter::default().kind("outcome")).await;
    entries.iter().map(|entry| serde_json::from_slice::<Value>(&entry.json).unwrap()["body"]["result"].take()).collect()
}
