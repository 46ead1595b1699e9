//! The checks of the three entries that tell of a hop: its call, its decision and its outcome.

use std::sync::Arc;

use ca2ad_ledger::{
    event::{Call, CallResult, Decision, Event, Hop, Link, Outcome},
    receipt::Receipt,
};
use ca2ad_profile::{
    chain::Chain,
    credential::Credential,
    crypto::{BareDigest, Digest, PublicKey},
    extension::task::RequestStatement,
    json,
    limits::CLOCK_SKEW,
    link::{CallerAttestation, LinkRecord},
    offer::{Assurance, Offer, Role},
    text::quoted,
    trace::TraceRecord,
};
use serde_json::Value;

use super::{
    chains::{Stored, revocable},
    check::{Checking, Step, fault, require},
};
use crate::{
    Code,
    sighting::{Key, Side, Sighting},
    witness::Claim,
};

/// Only a callee that has verified the holder proof gives these, and it records them.
const RECORDED_CODES: [ca2ad_profile::Code; 5] = {
    use ca2ad_profile::Code::*;
    [TraceInvalid, AttestationFailed, ExtensionRequired, ScopeNotPermitted, SealedChannel]
};

impl Checking<'_> {
    pub fn call(&mut self, call: &Call) -> Step<()> {
        let (hop, keys) = (&call.hop, self.agent()?);
        let own = hop.proof.body.subject == keys.identity;
        require(own, self.setting.unless_pruned(Code::BadHolderProof), "the holder proof is not the agent's own")?;
        let Event::Appraisal(appraisal) = self.event_at(self.referent("appraisal", call.appraisal)?)? else {
            return Err(fault(Code::BadEntry, "what it names as its appraisal is none"));
        };
        let offer = Offer::from_value(&appraisal.appraised.offer).map_err(|cause| fault(Code::BadEntry, cause))?;
        require(
            offer.channel_key == hop.proof.body.audience,
            Code::BadHolderProof,
            "the proof is not for the appraised peer",
        )?;
        let callee = offer.signer().map(|node| node.identity);

        let (mut sighting, _, record) = self.request(hop, Side::Call, callee, true)?;
        sighting.link = call.continues.map_or(Key::NONE, |admitted| self.key(admitted.0));
        // The appraisal's own entry answers for any fault in this.
        sighting.peer = self.evidence(&appraisal.appraised, &offer).map_or(Assurance::Software, |judged| judged.proven);
        self.found.sighting = Some(sighting);
        require(hop.trace.is_some(), Code::BadTraceRecord, "the call has no TRACE record")?;
        record.map_or(Ok(()), |record| self.check_own_runtime(&record, keys))
    }

    pub fn decision(&mut self, decision: &Decision, refused: bool) -> Step<()> {
        let (hop, keys) = (&decision.hop, self.agent()?);
        let for_us = hop.proof.body.audience == keys.channel;
        require(for_us, self.setting.unless_pruned(Code::BadHolderProof), "the holder proof is for another callee")?;
        // A bad onward credential is a reason to refuse, and so is no fault in a refusal.
        let (mut sighting, chain, _) = self.request(hop, Side::Decision { refused }, Some(keys.identity), !refused)?;
        sighting.link = self.link(&decision.link, refused)?;
        let caller = self.caller(decision);
        sighting.peer = self.note(caller)?.unwrap_or(Assurance::Software);
        self.found.sighting = Some(sighting);
        self.note(check_grant(decision, chain.leaf(), refused))?;
        let in_force = decision.policy_digest == keys.policy_digest;
        require(in_force, self.setting.unless_pruned(Code::BadEntry), "it names a policy that was not in force")
    }

    pub fn outcome(&mut self, outcome: &Outcome) -> Step<()> {
        let (result, caller) = (outcome.result, self.key(self.agent()?.identity.0));
        let mut sighting =
            Sighting { caller, ..self.sighting(Side::Outcome { result, receipt: false }, outcome.call_id) };
        let is_early = |code: &String| RECORDED_CODES.iter().all(|recorded| recorded.name() != code);
        sighting.is_turned_away =
            result == CallResult::Refused && outcome.link.is_none() && outcome.code.as_ref().is_some_and(is_early);
        if let Some(link) = &outcome.link {
            sighting.link = self.link(link, result == CallResult::Refused)?;
            sighting.parent_link = self.parent_keys(link.record.parent_record_hash.as_deref()).0;
        }
        self.found.sighting = Some(sighting);
        let Some(receipt) = &outcome.receipt else { return Ok(()) };

        let receipt = Receipt::verify(receipt).map_err(|cause| fault(Code::BadReceipt, cause))?;
        self.found.endorsement = Some((receipt.run(), receipt.identity()));
        self.found.claim = Some(Claim::of_receipt(&self.ledger.audit.keys, self.leaf.place, &receipt));
        // No more than the caller's daemon checks, since the rest of the entry is the callee's doing.
        let decision = receipt
            .decision(outcome.code.as_deref())
            .filter(|_| outcome.code.is_some() == (result == CallResult::Refused));
        let told = (outcome.call_id, outcome.link.as_ref().map(|link| &link.record));
        let agrees = result != CallResult::Unknown
            && decision.is_some_and(|decision| (decision.hop.call_id, Some(&decision.link.record)) == told);
        require(agrees, Code::BadReceipt, "the receipt is for another call, or another decision")?;
        let (side, callee) = (Side::Outcome { result, receipt: true }, self.key(receipt.identity().0));
        self.found.sighting = Some(Sighting { side, callee, ..sighting });
        Ok(())
    }

    /// What the caller signed: the holder proof, the chain that it names and the TRACE record.
    fn request(
        &mut self,
        hop: &Hop,
        side: Side,
        callee: Option<PublicKey>,
        with_onward: bool,
    ) -> Step<(Sighting, Chain, Option<TraceRecord>)> {
        let body = &hop.proof.body;
        let signed = hop.proof.verify_signature() == Some(hop.call_id);
        require(signed, Code::BadHolderProof, "the subject did not sign this holder proof, or it has another call id")?;
        let (offset, stored) = self.chain(hop.chain)?;
        let chain = stored.as_ref().as_ref().map_err(|cause| fault(Code::BadChain, cause))?.chain.clone();
        let leaf = chain.leaf();
        let fits = (leaf.digest(), &leaf.body().credential_id, leaf.body().subject)
            == (hop.credential, &body.credential_id, body.subject);
        require(fits, Code::BadHolderProof, "the holder proof is not for the chain's leaf")?;
        self.found.proved.holder_proofs += 1;

        self.note(self.check_use(&stored, hop.onward_credential.as_ref().filter(|_| with_onward)))?;
        if !self.ledger.audit.policy.roots.contains(&chain.root_key()) {
            self.note::<()>(Err(fault(
                Code::UntrustedRoot,
                format_args!("the chain starts from {}", chain.root_key()),
            )))?;
        }
        let record = self.note(self.bound_record(hop, leaf, callee))?.flatten();
        self.found.proved.trace_records += u64::from(record.is_some());

        let (parent_link, named_trace) = self.parent_keys(body.parent_record_hash.as_deref());
        // A record that was not sent is in no lineage.
        let sent = record.as_ref().filter(|_| callee.is_some());
        let sighting = Sighting {
            caller: self.key(body.subject.0),
            callee: callee.map_or(Key::NONE, |callee| self.key(callee.0)),
            parent_link,
            trace: sent.map_or(Key::NONE, |record| self.key(record.hash().0)),
            parent_trace: record.as_ref().map_or(named_trace, |record| self.parent_keys(record.parent_hash()).1),
            chain: offset,
            ..self.sighting(side, hop.call_id)
        };
        Ok((sighting, chain, record))
    }

    pub fn chain(&self, digest: Digest) -> Step<(u64, Arc<ca2ad_profile::Result<Stored>>)> {
        let (audit, offset) = (self.ledger.audit, self.referent("chain", digest)?);
        let stored = audit.chains.at(audit.bundles, self.leaf.place.bundle, offset)?;
        let named = stored.as_ref().as_ref().map_or(true, |stored| stored.chain.digest() == digest);
        require(named, Code::BadEntry, "its chain is not what its digest names")?;
        Ok((offset, stored))
    }

    /// Checks that the chain, and a child that is added to it, could be used at this point of the ledger.
    pub fn check_use(&self, stored: &ca2ad_profile::Result<Stored>, child: Option<&Value>) -> Step<()> {
        let bad = |cause: &ca2ad_profile::Error| {
            let widens = cause.code == ca2ad_profile::Code::ScopeEscalation;
            fault(if widens { Code::ScopeWidened } else { Code::BadChain }, cause)
        };
        let chain = stored.as_ref().map_err(bad)?.verified().as_ref().map_err(bad)?;
        if let Some(child) = child {
            let checked = Credential::from_value(child).and_then(|child| chain.check_child(&child));
            checked.map_err(|cause| bad(&cause.context("the credential that is passed on")))?;
        }
        // An entry's time is read a moment after its decision.
        let (start, end) = (chain.starts_at().unwrap_or(0), chain.expires_at().unwrap_or(u64::MAX));
        let valid = (start.saturating_sub(CLOCK_SKEW)..=end.saturating_add(CLOCK_SKEW)).contains(&self.time());
        require(valid, Code::BadChain, "by the entry's own time, the chain had expired or was not yet valid")?;
        for (hop, revoked) in revocable(chain).take_while(|_| !self.ledger.revocations.is_empty()) {
            if let Some((index, _)) =
                self.ledger.revocations.get(&revoked).filter(|(index, _)| *index < self.leaf.place.index)
            {
                return Err(fault(
                    Code::RevokedChainUsed,
                    format_args!("entry {index} had revoked credential {hop} of its chain"),
                ));
            }
        }
        Ok(())
    }

    fn bound_record(&self, hop: &Hop, leaf: &Credential, callee: Option<PublicKey>) -> Step<Option<TraceRecord>> {
        let Some(stored) = &hop.trace else {
            require(
                hop.onward_credential.is_none(),
                Code::BadTraceRecord,
                "no TRACE record covers the onward credential",
            )?;
            return Ok(None);
        };
        let bad = |cause| fault(Code::BadTraceRecord, cause);
        let body = &hop.proof.body;
        let statement = RequestStatement {
            callee,
            audience: body.audience,
            challenge: &body.challenge,
            chain: hop.chain,
            requested_capability: &body.requested_capability,
            record_id: &body.record_id,
            parent_record_hash: body.parent_record_hash.as_deref(),
            caller_channel_key: body.caller_channel_key,
            onward_credential: hop.onward_credential.clone().map(credential_digest),
        };
        Ok(Some(statement.bind(self.trace_record(stored)?, leaf).map_err(bad)?.into_record()))
    }

    fn link(&self, link: &Link, refused: bool) -> Step<Key> {
        require(link.hash == link.record.hash(), Code::BadEntry, "its link record has another hash")?;
        require(link.record.is_denial() == refused, Code::BadEntry, "its link record has the other decision")?;
        Ok(self.key(link.hash.0))
    }

    /// Returns what the caller's evidence proves.
    fn caller(&mut self, decision: &Decision) -> Step<Assurance> {
        let claimed = decision.caller.as_ref().map(|caller| caller.assurance);
        let on_record = decision.link.record.caller_attestation == CallerAttestation::Hardware;
        let backed = !on_record || claimed == Some(Assurance::Hardware);
        require(
            backed,
            Code::FalseAssurance,
            "its link record says that the caller is on hardware, and no offer does",
        )?;
        let Some(appraised) = &decision.caller else { return Ok(Assurance::Software) };
        let (offer, judged) = self.offer(appraised, Role::Caller)?;
        let body = &decision.hop.proof.body;
        let own = Some(offer.channel_key()) == body.caller_channel_key
            && offer.identity().is_none_or(|node| node.identity == body.subject);
        require(own, Code::FalseAssurance, "the offer that it gives for the caller is another's")?;
        Ok(judged.proven)
    }

    /// A parent hash as a link record's key or as a TRACE record's, by its spelling.
    fn parent_keys(&self, hash: Option<&str>) -> (Key, Key) {
        let Some(hash) = hash else { return (Key::NONE, Key::NONE) };
        match (hash.parse::<BareDigest>(), hash.parse::<Digest>()) {
            (Ok(link), _) => (self.key(link.0), Key::NONE),
            (_, Ok(trace)) => (Key::NONE, self.key(trace.0)),
            _ => {
                let of_no_record = self.key(Digest::of(format!("text:{hash}").as_bytes()).0);
                (of_no_record, of_no_record)
            }
        }
    }
}

/// Without reading it: a callee records a bad one too, and a number that was too large does not read back.
fn credential_digest(mut credential: Value) -> Digest {
    credential.as_object_mut().map(|members| members.remove("signature"));
    Digest::of(&json::canonical_of(&credential))
}

/// Holds what the callee granted and recorded to what the caller signed (P-5, P-8).
fn check_grant(decision: &Decision, leaf: &Credential, refused: bool) -> Step<()> {
    let (body, record) = (&decision.hop.proof.body, &decision.link.record);
    let mut granted =
        decision.effective_scope.iter().chain(&record.scope).chain((!refused).then_some(&body.requested_capability));
    if let Some(extra) = granted.find(|capability| !leaf.body().scope.contains(*capability)) {
        return Err(fault(
            Code::ScopeWidened,
            format_args!("it grants {}, which the caller's credential does not", quoted(extra)),
        ));
    }
    let permitted = refused || decision.effective_scope.contains(&body.requested_capability);
    require(permitted, Code::ScopeWidened, "it admits a capability outside its own effective scope")?;
    let same_parent = record.parent_record_hash == body.parent_record_hash;
    require(same_parent, Code::HopReparented, "its link record has another parent than the caller signed")?;
    let mut expected = LinkRecord::allow(body, leaf, record.caller_attestation);
    if refused {
        let reason = record.denial_reason.as_deref().unwrap_or_default();
        expected = expected.into_denial(&body.requested_capability, decision.effective_scope.clone(), reason);
    }
    require(
        *record == expected && decision.code.is_some() == refused,
        Code::BadEntry,
        "its link record is not that of its request",
    )
}
