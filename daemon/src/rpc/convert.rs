//! Conversions that several services share.

use std::{fmt::Display, str::FromStr};

use ca2ad_api::v1;
use ca2ad_ledger::{checkpoint::Checkpoint, event::Custody};
use ca2ad_profile::{
    chain::Chain,
    credential::Credential,
    json,
    link::LinkRecord,
    message::Binding,
    offer::Assurance,
    trace::{Facts, Reference},
};

use crate::{
    failure::{Failure, Reason, Result},
    node::{Authority, Description, Response},
};

pub fn parsed<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<T> {
    text.parse().map_err(|cause| Reason::InvalidArgument.because(format_args!("{field}: {cause}")))
}

pub fn missing(field: &str) -> Failure {
    Reason::InvalidArgument.because(format_args!("{field} is required"))
}

/// Protobuf cannot tell an empty string from an absent one.
pub fn unless_empty(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

pub fn binding(binding: v1::Binding) -> Result<Binding> {
    match binding {
        v1::Binding::Unspecified => Err(missing("binding")),
        v1::Binding::A2a => Ok(Binding::A2a),
        v1::Binding::Reference => Ok(Binding::Reference),
        v1::Binding::ReferenceAuthenticated => Ok(Binding::ReferenceAuthenticated),
    }
}

pub fn authority(authority: Option<v1::Authority>) -> Result<Authority> {
    Ok(match authority.and_then(|authority| authority.source) {
        None => Authority::Default,
        Some(v1::authority::Source::InstalledChain(digest)) => {
            Authority::Installed(parsed("installed_chain", &digest)?)
        }
        Some(v1::authority::Source::Chain(bytes)) => Authority::Given(Chain::from_file(&bytes)?),
    })
}

pub fn facts(facts: Option<v1::TraceFacts>) -> Result<Facts> {
    let facts = facts.ok_or_else(|| missing("trace"))?;
    let reference = |v1::TraceReference { rel, id, resolver, digest }| Reference {
        rel,
        id,
        resolver,
        digest: unless_empty(digest),
    };
    crate::failure::require!(
        facts.references.len() <= MAX_REFERENCES,
        InvalidArgument,
        "trace has more than {MAX_REFERENCES} references"
    );
    Ok(Facts {
        model_provider: facts.model_provider,
        model_id: facts.model_id,
        model_version: unless_empty(facts.model_version),
        data_class: facts.data_class,
        transcript_hash: unless_empty(facts.transcript_hash),
        nonce: unless_empty(facts.nonce),
        tool_call_count: facts.tool_call_count,
        references: facts.references.into_iter().map(reference).collect(),
    })
}

/// More would not fit in a record.
const MAX_REFERENCES: usize = 2000;

pub fn assurance(assurance: Option<Assurance>) -> i32 {
    match assurance {
        None => v1::Assurance::Unspecified,
        Some(Assurance::Software) => v1::Assurance::Software,
        Some(Assurance::Simulated) => v1::Assurance::Simulated,
        Some(Assurance::Hardware) => v1::Assurance::Hardware,
    }
    .into()
}

pub fn chain(chain: &Chain) -> v1::Chain {
    v1::Chain { json: chain.to_bytes().to_vec(), ..chain_summary(chain) }
}

fn chain_summary(chain: &Chain) -> v1::Chain {
    let credential = |credential: &Credential| {
        let body = credential.body();
        v1::Credential {
            id: body.credential_id.clone(),
            digest: credential.digest().to_string(),
            issuer: body.issuer.to_string(),
            subject: body.subject.to_string(),
            scope: body.scope.iter().cloned().collect(),
            not_before: body.not_before,
            not_after: body.not_after,
        }
    };
    v1::Chain {
        json: Vec::new(),
        digest: chain.digest().to_string(),
        credentials: chain.credentials().iter().map(credential).collect(),
        expires_at: chain.expires_at(),
    }
}

pub fn link_record(record: &LinkRecord) -> v1::LinkRecord {
    let (json, hash) = record.to_wire_bytes();
    v1::LinkRecord { json, hash: hash.to_string() }
}

pub fn verdict((status, body): Response) -> Option<v1::Verdict> {
    Some(v1::Verdict { http_status: status.into(), body })
}

pub fn checkpoint(checkpoint: &Checkpoint) -> v1::Checkpoint {
    v1::Checkpoint { note: checkpoint.note().to_owned(), size: checkpoint.size(), root: checkpoint.root().to_string() }
}

pub fn custody(custody: Custody) -> i32 {
    match custody {
        Custody::Memory => v1::KeyCustody::Memory,
        Custody::Private => v1::KeyCustody::Private,
        Custody::OperatorVisible => v1::KeyCustody::OperatorVisible,
    }
    .into()
}

pub fn description(description: Description) -> v1::AgentDescription {
    let (agent, keys) = (&description.agent, description.agent.public_keys());
    let installed = |(chain, problem): &(Chain, Option<ca2ad_profile::Code>)| v1::InstalledChain {
        chain: Some(chain_summary(chain)),
        problem: problem.map(|code| code.name().to_owned()).unwrap_or_default(),
    };
    v1::AgentDescription {
        name: agent.name.clone(),
        identity_key: keys.identity.to_string(),
        identity_custody: custody(keys.custody),
        channel_key: keys.channel.to_string(),
        assurance: assurance(Some(description.assurance)),
        trusted_roots: agent.config.trusted_roots.iter().map(ToString::to_string).collect(),
        policy_digest: keys.policy_digest.to_string(),
        chains: description.chains.iter().map(installed).collect(),
        card_extensions: json::to_bytes(&description.card_extensions),
        peers: agent.config.peers.keys().cloned().collect(),
        verbs: description.verbs.iter().map(ToString::to_string).collect(),
        unrecorded_refusals: description
            .unrecorded_refusals
            .into_iter()
            .map(|(code, count)| (code.to_owned(), count))
            .collect(),
    }
}
