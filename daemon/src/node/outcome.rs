//! Judging the answer to a call, recording it once, and opening a streamed reply.

use std::{mem, sync::Arc, time::Instant};

use ca2ad_ledger::{
    event::{self, CallResult, Event},
    receipt::{Receipt, VerifiedReceipt},
};
use ca2ad_profile::{
    Code,
    extension::{identity::NodeIdentity, reply::ReplyOpener},
    link::CallerAttestation,
    outbound::{Answer, Pending},
};
use ca2ad_service::log::CALLS;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Access, Response,
    session::Session,
    witness::{Seen, Watched},
};
use crate::{
    failure::{Reason, Result, require},
    metrics,
};

/// What a call's handle stands for.
pub(super) struct OpenCall {
    pending: Pending,
    phase: Mutex<Phase>,
    session: Arc<Session>,
    /// When the report that the call carried was asked for, if the callee may keep its appraisal.
    report: Option<Instant>,
    watched: Watched,
}

enum Phase {
    AwaitingVerdict,
    Finished,
    AwaitingChunks(Box<ReplyOpener>),
}

/// An answer whose outcome is on disk, and whose receipt, if it has one, has verified.
pub struct Finished {
    pub answer: Answer,
    pub index: u64,
    /// The peer's log does not extend what it signed before.
    pub alarm: Option<String>,
}

impl OpenCall {
    pub fn new(pending: Pending, session: Arc<Session>, report: Option<Instant>, watched: Watched) -> Self {
        Self { pending, phase: Mutex::new(Phase::AwaitingVerdict), session, report, watched }
    }

    /// Nobody on the path may cost us a report, so only an authenticated answer counts.
    fn learn_from(&self, answer: &Answer) {
        let record = answer.record.as_ref().filter(|_| answer.authenticated);
        match (record.map(|record| record.caller_attestation), self.report) {
            (Some(CallerAttestation::Failed), _) => self.session.refute(),
            (Some(_), Some(asked)) => self.session.confirm(asked),
            _ => {}
        }
    }
}

impl<'a> Access<'a> {
    pub fn finish(
        &self,
        handle: String,
        response: Option<Response>,
        expect_chunks: bool,
    ) -> Result<impl Future<Output = Result<Finished>> + use<'a>> {
        let calls = self.agent.tasks.calls.clone();
        let call = calls.get(&handle)?;
        self.room_in_queue()?;
        let (answer, seen) = match judge(&call, response) {
            Ok((answer, seen)) => (Ok(answer), seen),
            Err(error) => (Err(error), None),
        };
        let commit = {
            let mut phase = call.phase.lock();
            require!(matches!(*phase, Phase::AwaitingVerdict), UnknownHandle, "the call is already finished");
            let commit = self.submit_owed(Vec::new(), entries(&call.pending, answer.as_ref().ok(), seen.as_ref()))?;
            *phase = Phase::Finished;
            commit
        };
        let (node, agent) = (self.node, self.agent.clone());
        Ok(async move {
            let index = commit.durable().await.inspect_err(|_| *call.phase.lock() = Phase::AwaitingVerdict)?.index;
            let outcome = metrics::called(&agent.name, result_of(answer.as_ref().ok()));
            tracing::debug!(target: CALLS, agent = agent.name, call = %call.pending.call_id(), entry = index, outcome, "finished a call");
            seen.iter()
                .for_each(|seen| node.witness.note(&agent.name, &call.watched.peer_name, node.clock.now_ms(), seen));
            let mut answer = answer;
            answer.iter().for_each(|answer| call.learn_from(answer));
            match answer.as_mut().ok().and_then(|answer| mem::take(&mut answer.chunks)).filter(|_| expect_chunks) {
                Some(opener) => *call.phase.lock() = Phase::AwaitingChunks(Box::new(opener)),
                None => calls.release(&handle),
            }
            let answer =
                answer.map_err(|error| error.context("the outcome is unknown, and the peer may have acted"))?;
            let alarm = if let Some(Seen::Alarm(alarm)) = seen { Some(alarm.to_string()) } else { None };
            Ok(Finished { answer, index, alarm })
        })
    }

    /// Returns the plaintext and whether it ends the reply.
    pub fn open_chunk(&self, handle: &str, chunk: &[u8]) -> Result<(Vec<u8>, bool)> {
        let call = self.agent.tasks.calls.get(handle)?;
        let Phase::AwaitingChunks(opener) = &mut *call.phase.lock() else {
            return Err(Reason::InvalidArgument.because("chunks come after FinishCall with expect_chunks"));
        };
        let (plaintext, last) = opener.open(chunk)?;
        if last {
            self.agent.tasks.calls.release(handle);
        }
        Ok((plaintext, last))
    }
}

fn judge(call: &OpenCall, response: Option<Response>) -> ca2ad_profile::Result<(Answer, Option<Seen>)> {
    let (pending, mut seen) = (&call.pending, None);
    let (status, body) = response.ok_or_else(|| Code::ResponseAuthentication.error("no verdict came"))?;
    let mut answer = pending.read_answer(status, &body)?;
    match (pending.callee(), &answer.receipt) {
        (Some(callee), Some(receipt)) => {
            let verified = check_receipt(receipt, callee, pending, &answer)
                .map_err(|fault| Code::ResponseAuthentication.error(format_args!("the receipt {fault}")))?;
            seen = Some(call.watched.judge(pending.call_id(), &verified, answer.consistency.as_ref()));
            // Nothing signs members that we do not know, so anyone on the path may have added them.
            answer.receipt = Receipt::deserialize(receipt).ok().map(|known| known.to_value());
            answer.authenticated = true;
        }
        // A refusal may come before the callee records anything, so only an acceptance must have one.
        (Some(callee), None) if callee.receipts && answer.refusal.is_none() => {
            return Err(
                Code::ResponseAuthentication.error("the acceptance lacks the receipt that the peer's offer promised")
            );
        }
        _ => {}
    }
    Ok((answer, seen))
}

fn check_receipt(
    receipt: &Value,
    callee: &NodeIdentity,
    pending: &Pending,
    answer: &Answer,
) -> std::result::Result<VerifiedReceipt, String> {
    let receipt = Receipt::verify(receipt).map_err(|cause| format!("does not verify: {cause}"))?;
    if receipt.identity() != callee.identity || receipt.run() != callee.run {
        return Err("is not from the agent and run that signed the offer".to_owned());
    }
    let decision = receipt.decision(answer.refusal.as_ref().map(|(code, _)| code.as_str()));
    let decision = decision.ok_or("records another decision than the verdict gives")?;
    if decision.hop.call_id != pending.call_id() || Some(&decision.link.record) != answer.record.as_ref() {
        return Err("is for another call".to_owned());
    }
    Ok(receipt)
}

fn result_of(answer: Option<&Answer>) -> CallResult {
    /// A gateway says these when it has lost its daemon or its agent, which may be after the admission.
    const UNDECIDED: [&str; 2] = ["UNAVAILABLE", "AGENT_FAILED"];
    match answer.map(|answer| (&answer.refusal, &answer.record)) {
        None => CallResult::Unknown,
        Some((Some((code, _)), None)) if UNDECIDED.contains(&code.as_str()) => CallResult::Unknown,
        Some((Some(_), _)) => CallResult::Refused,
        Some((None, _)) => CallResult::Accepted,
    }
}

/// The outcome, after any alarm.
fn entries(pending: &Pending, answer: Option<&Answer>, seen: Option<&Seen>) -> Vec<Event> {
    let (held, alarm) = match seen {
        Some(Seen::Extends(held)) => (Some(held.clone()), None),
        Some(Seen::Alarm(alarm)) => (None, Some(Event::Alarm(alarm.clone()))),
        Some(Seen::Unproven) | None => (None, None),
    };
    let answer = answer.filter(|_| result_of(answer) != CallResult::Unknown);
    let refusal = answer.and_then(|answer| answer.refusal.as_ref());
    let outcome = event::Outcome {
        call_id: pending.call_id(),
        result: result_of(answer),
        authenticated: answer.is_some_and(|answer| answer.authenticated),
        code: refusal.map(|(code, _)| code.clone()),
        link: answer.and_then(|answer| answer.record.clone()).map(Into::into),
        receipt: answer.and_then(|answer| answer.receipt.clone()),
        held,
    };
    alarm.into_iter().chain([Event::Outcome(outcome.into())]).collect()
}
