//! Admissions and their replies.

use std::sync::Arc;

use ca2ad_a2a::{Fault, FaultKind, negotiation::Negotiated};
use ca2ad_ledger::event::{self, Event};
use ca2ad_profile::{
    Code, Error,
    chain::Chain,
    crypto::{Digest, PublicKey, random},
    extension::{self, reply::ReplySealer},
    inbound::{self, Callee, Decision, Denial, Hop},
    json, limits,
    message::Binding,
    outbound::Lineage,
    verdict::{Responder, Verdict},
};
use ca2ad_service::log::CALLS;
use parking_lot::Mutex;

use super::{A2aContext, Access, Agent, appraisal::appraised_offer, provenance::signed_trace};
use crate::{
    attestation::{Backing, Judge, Judged},
    config::Limits,
    failure::{Reason, Result, require},
    handles::Slot,
    store::{Commit, Committed, Document, Prover},
};

/// A request as it was received.
pub struct Incoming {
    pub binding: Binding,
    pub message: Vec<u8>,
    pub a2a: Option<A2aContext>,
    /// If not empty, all that its route serves.
    pub capabilities: Vec<String>,
}

/// What an admission's handle stands for.
pub(super) struct Admission {
    pub call_id: Digest,
    pub caller: PublicKey,
    /// Kept only for an agent with payments, so that it can show that a mandate was sealed.
    pub payload_digest: Option<Digest>,
    pub lineage: Lineage,
    pub onward: Option<Chain>,
    /// Absent unless the caller used our extension.
    reply: Option<Reply>,
}

struct Reply {
    sealer: Mutex<ReplySealer>,
    verdict: Verdict,
    responder: Responder,
}

/// A verdict in its binding: the HTTP status and the body.
pub type Response = (u16, Vec<u8>);

pub enum Ruling {
    Plain,
    /// Refused before the caller proved anything, and so not recorded.
    Rejected {
        error: Error,
        /// The same refusal, if it was A2A's own.
        fault: Option<Fault>,
        response: Response,
    },
    Denied {
        denial: Box<Denial>,
        index: u64,
        response: Response,
    },
    Admitted(Box<Admitted>),
}

/// Its entry is on disk.
pub struct Admitted {
    pub handle: String,
    pub hop: Hop,
    pub payload: Option<Vec<u8>>,
    pub has_unauthenticated_parts: bool,
    pub onward: Option<Chain>,
    pub can_seal_reply: bool,
    pub peer_name: Option<String>,
    pub index: u64,
    pub response: Response,
}

/// A decision that nobody may see until [`Self::recorded`] returns it.
pub struct Unrecorded {
    pub negotiated: Option<Negotiated>,
    fault: Option<Fault>,
    decision: Decision,
    responder: Responder,
    commit: Option<Commit>,
    slot: Slot<Admission>,
    limits: Limits,
    /// The caller's evidence, if it was new and may be resumed.
    to_keep: Option<Arc<Backing>>,
    agent: Arc<Agent>,
    run: extension::identity::Run,
    prover: Prover,
}

impl Access<'_> {
    pub fn admit(&self, incoming: &Incoming) -> Result<Unrecorded> {
        const MAX_CAPABILITIES: usize = 1000;
        let Incoming { binding, message, a2a, capabilities } = incoming;
        require!(a2a.is_none() || *binding == Binding::A2a, InvalidArgument, "an A2A context needs BINDING_A2A");
        require!(
            capabilities.len() <= MAX_CAPABILITIES,
            InvalidArgument,
            "there are more than {MAX_CAPABILITIES} capabilities"
        );
        let (agent, keys) = (&self.agent, &self.agent.keys);
        // First, so that a refusal for want of room leaves the challenge unspent.
        let slot = agent.tasks.admissions.reserve(self.limits().handles)?;
        let kept = |offer: &_| self.kept_appraisal(offer);
        let policy =
            ("caller_evidence_policy", agent.config.caller_evidence_policy.as_ref().map(|policy| &policy.rules));
        let judge = Judge::new(policy, &self.live.collateral, self.node.clock.now(), &kept);
        let callee = Callee {
            identity: keys.identity.public(),
            channel: &keys.channel,
            trust: self.trust(),
            challenges: &keys.challenges,
            challenge_time: self.node.clock.challenge_time(),
            opened_boxes: &keys.opened_boxes,
            policy: &agent.config.policy,
            capabilities,
            require_attestation: agent.config.require_caller_attestation,
            require_extension: agent.config.require_extension,
            verifier: &judge,
        };
        let (negotiated, fault) = a2a.as_ref().map(|context| self.check_send(context, message)).unwrap_or_default();
        let door = self.door();
        let (decision, responder) = match &fault {
            Some(fault) => (Decision::Rejected(in_profile_terms(fault)), Responder::default()),
            None => callee.decide_behind(&|chain| door.check(chain), message, *binding),
        };
        door.failure().map_or(Ok(()), Err)?;
        let judged = judge.into_judged();
        let to_keep = judged.as_ref().filter(|judged| !judged.resumed()).map(|judged| judged.backing.clone());
        let commit = match &decision {
            Decision::Plain => None,
            Decision::Rejected(error) => {
                *agent.tasks.unrecorded_refusals.lock().entry(error.code.name()).or_default() += 1;
                tracing::debug!(target: CALLS, agent = agent.name, code = error.code.name(), cause = %error, "refused an unproven request");
                None
            }
            Decision::Denied(denial) => Some(self.record(&denial.hop, judged, Some(denial.error.code))?),
            Decision::Admitted(admitted) => {
                if self.node.guest.is_some() {
                    agent.tasks.known_callers.add(&admitted.hop.chain);
                }
                Some(self.record(&admitted.hop, judged, None)?)
            }
        };
        door.charge(&decision, commit.as_ref().map_or(0, |commit| commit.bytes));
        Ok(Unrecorded {
            negotiated,
            fault,
            decision,
            responder,
            commit,
            slot,
            limits: self.limits(),
            to_keep,
            agent: agent.clone(),
            run: self.node.run,
            prover: self.node.store.prover(),
        })
    }

    fn record(&self, hop: &Hop, judged: Option<Judged>, refusal: Option<Code>) -> Result<Commit> {
        // Good evidence counts for nothing if its sender did not prove that it holds the key.
        let (backing, evidence) =
            judged.filter(|_| hop.caller.is_some()).map(|judged| (judged.backing, judged.documents)).unzip();
        let mut documents = evidence.unwrap_or_default();
        documents.push(Document::from(&*hop.chain));
        let decision = Box::new(event::Decision {
            hop: event::Hop {
                call_id: hop.call_id,
                proof: hop.proof.clone(),
                chain: hop.chain.digest(),
                credential: hop.chain.leaf().digest(),
                trace: hop.trace.as_ref().map(signed_trace),
                onward_credential: hop.onward_credential.as_ref().map(json::to_value),
            },
            link: hop.record.clone().into(),
            policy_digest: self.agent.config.policy.digest(),
            effective_scope: hop.effective_scope.clone(),
            caller: hop.caller.as_ref().map(|caller| appraised_offer(caller, backing.as_deref())),
            code: refusal.map(|code| code.name().to_owned()),
        });
        let event = if refusal.is_some() { Event::Refusal(decision) } else { Event::Admission(decision) };
        self.submit_after_use(documents, vec![event])
    }

    pub fn reply(&self, handle: &str, plaintext: &[u8], release: bool) -> Result<Response> {
        let admission = self.agent.tasks.admissions.get(handle)?;
        let reply = admission.reply()?;
        check_size(plaintext, reply.responder.room_for_reply(&reply.verdict))?;
        let sealed = reply.sealer.lock().seal_whole(plaintext)?;
        if release {
            self.agent.tasks.admissions.release(handle);
        }
        Ok(respond(&reply.responder, &reply.verdict.clone().with_reply(&sealed)))
    }

    pub fn seal_chunk(&self, handle: &str, plaintext: &[u8], last: bool) -> Result<Vec<u8>> {
        let admission = self.agent.tasks.admissions.get(handle)?;
        check_size(plaintext, limits::PAYLOAD_BYTES)?;
        Ok(admission.reply()?.sealer.lock().seal(plaintext, last)?)
    }
}

impl Unrecorded {
    pub async fn recorded(mut self) -> Result<Ruling> {
        let entry = match self.commit.take() {
            Some(commit) => Some(commit.durable().await?),
            None => None,
        };
        crate::metrics::decided(&self.agent.name, &self.decision);
        Ok(match (std::mem::replace(&mut self.decision, Decision::Plain), entry) {
            (Decision::Plain, _) => Ruling::Plain,
            (Decision::Rejected(error), _) => {
                let response = respond(&self.responder, &Verdict::refused(&error, None));
                Ruling::Rejected { response, error, fault: self.fault }
            }
            (Decision::Denied(denial), Some(entry)) => {
                let (verdict, index) = (Verdict::refused(&denial.error, Some(&denial.hop.record)), entry.index);
                let verdict = self.prove(verdict, &denial.hop, entry).await;
                self.denied(denial, index, &verdict)
            }
            (Decision::Admitted(admitted), Some(entry)) => {
                let (verdict, index) = (Verdict::accepted(&admitted.hop), entry.index);
                let verdict = self.prove(verdict, &admitted.hop, entry).await;
                self.admitted(*admitted, index, verdict)
            }
            (Decision::Denied(_) | Decision::Admitted(_), None) => {
                return Err(Reason::Internal.because("a decision has no entry"));
            }
        })
    }

    fn denied(self, denial: Box<Denial>, index: u64, verdict: &Verdict) -> Ruling {
        let Denial { hop, error } = &*denial;
        self.keep_appraisal(hop);
        tracing::info!(target: CALLS, agent = self.agent.name, call = %hop.call_id, entry = index, code = error.code.name(), cause = %error, "refused a call");
        Ruling::Denied { response: respond(&self.responder, verdict), denial, index }
    }

    fn admitted(self, admitted: inbound::Admitted, index: u64, verdict: Verdict) -> Ruling {
        let inbound::Admitted { hop, payload, has_unauthenticated_parts, onward, reply, .. } = admitted;
        let (link, onward) = (hop.record.hash(), onward.as_deref().cloned());
        self.keep_appraisal(&hop);
        tracing::debug!(target: CALLS, agent = self.agent.name, call = %hop.call_id, entry = index, "admitted a call");
        let response = respond(&self.responder, &verdict);
        let reply = reply.map(|secret| Reply {
            sealer: Mutex::new(secret.into_sealer(link, random())),
            verdict,
            responder: self.responder,
        });
        let can_seal_reply = reply.is_some();
        let lineage = Lineage { link, trace: hop.trace.as_ref().map(|record| record.hash()) };
        let payload_digest = payload.as_deref().filter(|_| self.agent.payment.is_some()).map(Digest::of);
        let handle = self.slot.fill(
            Admission {
                call_id: hop.call_id,
                caller: hop.proof.body.subject,
                payload_digest,
                lineage,
                onward: onward.clone(),
                reply,
            },
            self.limits.task_lifetime.0,
        );
        Ruling::Admitted(Box::new(Admitted {
            handle,
            peer_name: self.agent.config.peer_with_identity(hop.proof.body.subject).map(str::to_owned),
            hop,
            payload,
            has_unauthenticated_parts,
            onward,
            can_seal_reply,
            index,
            response,
        }))
    }

    /// Only now, because the entries of calls that resume will name the documents of this one.
    fn keep_appraisal(&self, hop: &Hop) {
        if let Some((backing, caller)) = self.to_keep.clone().zip(hop.caller.as_ref()).filter(|_| hop.uses_extension) {
            let lifetime = self.limits.resumption_lifetime.0;
            self.agent.appraised_callers.keep(caller.channel_key(), Chain::clone(&hop.chain), backing, lifetime);
        }
    }

    /// Adds the receipt, and the proof that its checkpoint extends the one that the caller holds.
    async fn prove(&self, verdict: Verdict, hop: &Hop, entry: Committed) -> Verdict {
        if !hop.uses_extension || !self.agent.config.receipts {
            return verdict;
        }
        let consistency = self.prover.consistency(hop.held_size.unwrap_or(0), entry.checkpoint.size()).await;
        let proof = self.prover.inclusion(&entry);
        let receipt = self.agent.receipt(self.run, &entry.bytes, entry.index, proof, &entry.checkpoint);
        verdict.with_receipt(Some(receipt)).with_consistency(consistency.as_ref().map(json::to_value))
    }
}

impl Admission {
    fn reply(&self) -> Result<&Reply> {
        let unkeyed = || {
            Code::ExtensionRequired
                .error(format_args!("the caller did not use {}, so it could not open a reply", extension::URI))
        };
        Ok(self.reply.as_ref().ok_or_else(unkeyed)?)
    }
}

fn in_profile_terms(fault: &Fault) -> Error {
    let is_extension = fault.kind == FaultKind::ExtensionSupportRequired;
    if is_extension { Code::ExtensionRequired } else { Code::BadRequest }.error(fault)
}

fn respond(responder: &Responder, verdict: &Verdict) -> Response {
    (verdict.http_status(), responder.write(verdict))
}

pub(super) fn check_size(plaintext: &[u8], limit: usize) -> Result<()> {
    require!(
        plaintext.len() <= limit,
        InvalidArgument,
        "the plaintext is {} bytes, over the limit of {limit}",
        plaintext.len()
    );
    Ok(())
}
