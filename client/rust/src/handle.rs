//! State in the daemon that is freed on drop.

use std::{
    mem,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use ca2ad_api::v1::{
    agent_service_client::AgentServiceClient as AgentClient, caller_service_client::CallerServiceClient as CallerClient,
};

use crate::{Agent, agent::rpc};

/// Under load, how long dropped handles gather for one request.
const GATHERING: Duration = Duration::from_millis(5);

/// An agent's dropped handles. They are `Some` for as long as a task is releasing them.
#[derive(Default)]
pub(crate) struct Dropped(Mutex<Option<Vec<String>>>);

#[derive(Debug)]
pub(crate) struct Handle {
    pub agent: Agent,
    pub id: String,
    pub on_drop: OnDrop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnDrop {
    /// The daemon has freed it already.
    Nothing,
    Release,
    /// A call that may have been sent. Its ledger should say that no answer came.
    RecordUnknown,
}

impl Handle {
    pub fn new(agent: &Agent, id: String) -> Self {
        Self { agent: agent.clone(), id, on_drop: OnDrop::Release }
    }

    /// Does now what a drop would do later.
    pub async fn close(&mut self) {
        free(&self.agent, self.id.clone(), self.on_drop).await;
        self.on_drop = OnDrop::Nothing;
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let (agent, id, on_drop) = (self.agent.clone(), mem::take(&mut self.id), self.on_drop);
        match on_drop {
            OnDrop::Nothing => {}
            OnDrop::Release => {
                if agent.dropped.add(id) {
                    self.agent.runtime.spawn(release_dropped(agent));
                }
            }
            OnDrop::RecordUnknown => drop(self.agent.runtime.spawn(async move { free(&agent, id, on_drop).await })),
        }
    }
}

impl Dropped {
    /// True if no task is releasing them yet.
    fn add(&self, id: String) -> bool {
        let mut dropped = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_first = dropped.is_none();
        dropped.get_or_insert_default().push(id);
        is_first
    }

    /// `None` tells the task to end.
    fn take(&self) -> Option<Vec<String>> {
        let mut dropped = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        dropped.take_if(|handles| handles.is_empty());
        dropped.as_mut().map(mem::take)
    }
}

async fn release_dropped(agent: Agent) {
    while let Some(handles) = agent.dropped.take() {
        let is_busy = handles.len() > 1;
        release(&agent, handles).await;
        if is_busy {
            tokio::time::sleep(GATHERING).await;
        }
    }
}

/// Failures are dropped: nobody is left to tell, and the daemon frees every handle in time.
async fn free(agent: &Agent, id: String, on_drop: OnDrop) {
    if on_drop == OnDrop::RecordUnknown {
        let call = id.clone();
        let finish =
            rpc!(agent, CallerClient::finish_call, FinishCallRequest { call, verdict: None, expect_chunks: false });
        let _ = finish.await;
    }
    if on_drop != OnDrop::Nothing {
        release(agent, vec![id]).await;
    }
}

async fn release(agent: &Agent, handles: Vec<String>) {
    // A handle that overload leaves behind would count against the agent long after.
    for pause in [50, 200, 800, 3200, 0].map(Duration::from_millis) {
        match rpc!(agent, AgentClient::release, ReleaseRequest { handles: handles.clone(), all: false }).await {
            Err(error) if error.code() == "OVERLOADED" => tokio::time::sleep(pause).await,
            _ => break,
        }
    }
}
