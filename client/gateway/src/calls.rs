//! Each call's id in the log: the one that the daemon's log and the ledgers of both ends have.

use std::sync::Arc;

use ca2ad_client::{Admission, Decision};
use ca2ad_service::log::CALLS;

tokio::task_local! {
    /// Not a span, which would be formatted for every call, and would put the id under another key than the daemon's.
    static SERVING: Arc<Admission>;
}

/// The `call` field of a line that may be written for an admitted call.
pub fn current() -> Option<String> {
    SERVING.try_with(|admission| admission.call_id.clone()).ok()
}

pub async fn serving<T>(admission: Arc<Admission>, work: impl Future<Output = T>) -> T {
    SERVING.scope(admission, work).await
}

pub fn log_decision(decision: &Decision) {
    match decision {
        Decision::Admitted(admission) => {
            tracing::debug!(target: CALLS, call = admission.call_id, capability = admission.capability, "passing a call on");
        }
        Decision::Refused(refused) => {
            tracing::debug!(target: CALLS, call = refused.call_id, code = refused.code, "the daemon refused a call");
        }
        _ => {}
    }
}

/// `error` is A2A's code, if the agent did not carry the call out.
pub fn log_end(error: Option<i64>) {
    tracing::debug!(target: CALLS, call = current(), error, "a call ended");
}
