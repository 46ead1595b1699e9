//! An agent calls itself through `ca2ad dev`, and so shows both ends of a call. `docs/client.md` says how to run it.

use ca2ad_client::{Agent, Binding, BoxError, Decision, Task, TraceFacts, Transport, Verdict};

/// Stands where an HTTP client and server would.
struct Callee(Agent);

impl Transport for Callee {
    async fn fetch_offer(&self, nonce: &str) -> Result<Vec<u8>, BoxError> {
        Ok(self.0.offer(nonce).await?)
    }

    async fn send(&self, request: &[u8]) -> Result<Verdict, BoxError> {
        match self.0.admit(Binding::A2a, request).await? {
            Decision::Admitted(task) => {
                println!("callee: admitted {:?} from {}", task.capability, task.caller);
                Ok(task.reply(task.payload.as_deref().unwrap_or_default().to_ascii_uppercase()).await?)
            }
            Decision::Refused(refused) => Ok(refused.verdict),
            _ => Err("the request is not cA2A".into()),
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let agent = Agent::connect().await?;
    let task = Task::new("echo", TraceFacts::new("example", "no-model", "public")).payload("hello");
    let accepted = agent.call("self", task, &Callee(agent.clone())).await?.accepted()?;
    println!("caller: the reply is {:?}", String::from_utf8(accepted.reply.unwrap_or_default())?);
    println!("see it with: ca2actl ledger list --call-id {}", accepted.evidence.call_id);
    Ok(())
}
