//! `append`.

use ca2ad_client::TraceFacts;
use ca2ad_profile::crypto::Digest;
use clap::Args;
use serde_json::json;

use crate::{daemon::Daemon, failure::Result, output::Output, show::Block, values};

/// Sign and record a TRACE record about a call that the agent made or admitted
#[derive(Args)]
pub struct Append {
    /// The call, as `ca2actl ledger show` gives it
    #[arg(long, value_name = "DIGEST", value_parser = values::digest)]
    call_id: Digest,
    /// Who provides the model that did the work
    #[arg(long, value_name = "TEXT")]
    model_provider: String,
    /// The model
    #[arg(long, value_name = "TEXT")]
    model_id: String,
    /// Its version
    #[arg(long, value_name = "TEXT")]
    model_version: Option<String>,
    /// The class of the data, such as confidential
    #[arg(long, value_name = "TEXT")]
    data_class: String,
    /// A sha256: or sha384: digest of the tool transcript; salt one that could be guessed
    #[arg(long, value_name = "DIGEST")]
    transcript_hash: Option<String>,
    /// How many calls that transcript holds
    #[arg(long, value_name = "N", requires = "transcript_hash")]
    tool_calls: Option<u64>,
    /// Something that the record refers to; repeatable
    #[arg(long, value_name = "REL,ID,RESOLVER[,DIGEST]", value_parser = reference)]
    reference: Vec<Reference>,
    /// A verifier's nonce, which only a record that may claim hardware holds [default: the call id]
    #[arg(long, value_name = "TEXT")]
    nonce: Option<String>,
}

#[derive(Clone)]
struct Reference {
    parts: [String; 3],
    digest: Option<String>,
}

fn reference(text: &str) -> std::result::Result<Reference, &'static str> {
    match *text.split(',').map(str::trim).collect::<Vec<_>>() {
        [rel, id, resolver, ref digest @ ..] if digest.len() <= 1 => Ok(Reference {
            parts: [rel, id, resolver].map(str::to_owned),
            digest: digest.first().map(|digest| digest.to_ascii_lowercase()),
        }),
        _ => Err("expected three or four parts, with commas between them"),
    }
}

impl Append {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let mut facts = TraceFacts::new(self.model_provider, self.model_id, self.data_class)
            .model_version(self.model_version.unwrap_or_default())
            .nonce(self.nonce.unwrap_or_default());
        if let Some(hash) = self.transcript_hash {
            facts = facts.transcript(values::trimmed(&hash).to_ascii_lowercase(), self.tool_calls);
        }
        for Reference { parts: [rel, id, resolver], digest } in &self.reference {
            facts = facts.reference(rel, id, resolver, digest.as_deref());
        }
        let appended = daemon.agent().await?.append_trace(&self.call_id.to_string(), facts).await?;
        let mut block = Block::new("Appended a TRACE record");
        block.row("hash", &appended.record_hash).row("entry", appended.entry_index);
        let json = json!({
            "record_hash": appended.record_hash,
            "entry_index": appended.entry_index,
            "trace_record": super::parse(&appended.trace_record)?,
        });
        out.print(block, &json)
    }
}
