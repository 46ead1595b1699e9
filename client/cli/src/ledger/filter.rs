//! The filters that `list` and `follow` share.

use ca2ad_client::Filter;
use ca2ad_ledger::event::Event;
use ca2ad_profile::crypto::Digest;
use clap::{
    Args,
    builder::{NonEmptyStringValueParser, PossibleValuesParser},
};

use crate::values;

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// Of any of these kinds
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = PossibleValuesParser::new(Event::KINDS))]
    kind: Vec<String>,
    /// About this call
    #[arg(long, value_name = "DIGEST", value_parser = values::digest)]
    call_id: Option<Digest>,
    /// About a call that its caller named so
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    record_id: Option<String>,
    /// Holding this link record (bare hex) or TRACE record (sha256:...)
    #[arg(long, value_name = "HASH", value_parser = record_hash)]
    record_hash: Option<String>,
    /// Holding a child of this record
    #[arg(long, value_name = "HASH", value_parser = record_hash)]
    parent_record_hash: Option<String>,
    /// Naming this credential
    #[arg(long, value_name = "ID|DIGEST", value_parser = credential)]
    credential: Option<String>,
    /// Holding this document, such as a chain
    #[arg(long, value_name = "DIGEST", value_parser = values::digest)]
    document: Option<Digest>,
    /// From this time on: 2030-01-31T12:00:00Z, 2030-01-31, Unix seconds, or how long ago, as 15m
    #[arg(long, value_name = "TIME", value_parser = values::past_time)]
    since: Option<u64>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = values::past_time)]
    until: Option<u64>,
}

impl FilterArgs {
    pub fn build(self) -> Filter {
        let text = |digest: Option<Digest>| digest.map(|digest| digest.to_string()).unwrap_or_default();
        let filter = (self.kind.into_iter().fold(Filter::default(), Filter::kind))
            .call_id(text(self.call_id))
            .record_id(self.record_id.unwrap_or_default())
            .record_hash(self.record_hash.unwrap_or_default())
            .parent_record_hash(self.parent_record_hash.unwrap_or_default())
            .credential(self.credential.unwrap_or_default())
            .document(text(self.document));
        let filter = self.since.into_iter().fold(filter, |filter, seconds| filter.since_ms(seconds * 1000));
        self.until.into_iter().fold(filter, |filter, seconds| filter.until_ms(seconds * 1000))
    }
}

/// The prefix tells the two kinds of record apart, so it is kept as it was given.
fn record_hash(text: &str) -> Result<String, String> {
    values::digest(text).map(|_| values::trimmed(text).to_ascii_lowercase())
}

/// An id is any text, so only what has the prefix is read as a digest.
fn credential(text: &str) -> Result<String, &'static str> {
    match values::digest(text) {
        Ok(digest) if text.contains(':') => Ok(digest.to_string()),
        _ if text.is_empty() => Err("it is empty"),
        _ => Ok(text.to_owned()),
    }
}
