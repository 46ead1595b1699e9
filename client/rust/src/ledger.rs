//! The agent's part of the ledger.

use std::{collections::VecDeque, path::Path, sync::Arc};

use ca2ad_api::v1::{self, get_entry_request::Selector, ledger_service_client::LedgerServiceClient as LedgerClient};
use tonic::Streaming;

use crate::{Agent, Error, Result, TraceFacts, agent::rpc};

/// One entry of the ledger.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its place in the log, from 0.
    pub index: u64,
    /// The exact bytes of its Merkle leaf: canonical JSON.
    pub json: Vec<u8>,
    /// The RFC 6962 leaf hash, as a digest.
    pub hash: String,
    /// Such as `admission`. Later releases add kinds.
    pub kind: String,
    /// `None` for an entry about the node.
    pub agent: Option<String>,
    /// When the node says it was written.
    pub time_ms: u64,
}

/// A TRACE record that [`Agent::append_trace`] signed and recorded.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The signed record.
    pub trace_record: Vec<u8>,
    /// Its digest.
    pub record_hash: String,
    /// Where it stands in the ledger.
    pub entry_index: u64,
}

/// Selects entries. Every condition must hold, and the default has none. An empty string sets no condition.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Filter(v1::EntryFilter);

/// Entries that are fetched a page at a time, as they are asked for.
///
/// ```no_run
/// # async fn example(agent: ca2ad_client::Agent) -> ca2ad_client::Result<()> {
/// let mut refusals = agent.entries(ca2ad_client::Filter::default().kind("refusal")).newest_first();
/// while let Some(entry) = refusals.next().await? {
///     println!("{} {}", entry.index, entry.hash);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Entries {
    agent: Agent,
    filter: Filter,
    newest_first: bool,
    page: VecDeque<v1::Entry>,
    /// `None` after the last page.
    token: Option<String>,
}

/// Entries in order, as they reach the disk.
#[derive(Debug)]
pub struct Follow {
    socket: Arc<Path>,
    stream: Streaming<v1::FollowEntriesResponse>,
}

impl Agent {
    /// Signs and records a TRACE record about a call that the agent made or admitted.
    pub async fn append_trace(&self, call_id: &str, facts: TraceFacts) -> Result<Appended> {
        let (call_id, trace) = (call_id.to_owned(), Some(facts.0));
        let v1::AppendTraceResponse { trace_record, record_hash, entry_index } =
            rpc!(self, LedgerClient::append_trace, AppendTraceRequest { call_id, trace }).await?;
        Ok(Appended { trace_record, record_hash, entry_index })
    }

    /// The entry at `index`. One that this user may not read is `NOT_FOUND`.
    pub async fn entry(&self, index: u64) -> Result<Entry> {
        self.select(Selector::Index(index)).await
    }

    /// The entry with this leaf hash.
    pub async fn entry_by_hash(&self, hash: &str) -> Result<Entry> {
        self.select(Selector::Hash(hash.to_owned())).await
    }

    /// The agent's entries that match, oldest first. With the verb `read-ledger` and no [name](Self::named), those of
    /// the whole node.
    pub fn entries(&self, filter: Filter) -> Entries {
        Entries { agent: self.clone(), filter, newest_first: false, page: VecDeque::new(), token: Some(String::new()) }
    }

    /// Follows the entries that match, from the index `start`, or from now on.
    pub async fn follow(&self, filter: Filter, start: Option<u64>) -> Result<Follow> {
        let follow = rpc!(
            self,
            LedgerClient::follow_entries,
            FollowEntriesRequest { filter: Some(filter.0), start_index: start }
        );
        Ok(Follow { socket: self.socket.clone(), stream: follow.await? })
    }

    async fn select(&self, selector: Selector) -> Result<Entry> {
        Entry::required(rpc!(self, LedgerClient::get_entry, GetEntryRequest { selector: Some(selector) }).await?.entry)
    }
}

impl Filter {
    /// Of this kind, or of any kind named before.
    pub fn kind(mut self, kind: impl Into<String>) -> Self {
        self.0.kinds.push(kind.into());
        self
    }

    /// About this call.
    pub fn call_id(self, call_id: impl Into<String>) -> Self {
        Self(v1::EntryFilter { call_id: call_id.into(), ..self.0 })
    }

    /// About a call that its caller named so.
    pub fn record_id(self, record_id: impl Into<String>) -> Self {
        Self(v1::EntryFilter { record_id: record_id.into(), ..self.0 })
    }

    /// Holding the link record with this bare hash, or the TRACE record with this digest.
    pub fn record_hash(self, hash: impl Into<String>) -> Self {
        Self(v1::EntryFilter { record_hash: hash.into(), ..self.0 })
    }

    /// Holding a child of that record.
    pub fn parent_record_hash(self, hash: impl Into<String>) -> Self {
        Self(v1::EntryFilter { parent_record_hash: hash.into(), ..self.0 })
    }

    /// Naming the credential with this id or digest.
    pub fn credential(self, id_or_digest: impl Into<String>) -> Self {
        Self(v1::EntryFilter { credential: id_or_digest.into(), ..self.0 })
    }

    /// Holding the document, such as a chain, with this digest.
    pub fn document(self, digest: impl Into<String>) -> Self {
        Self(v1::EntryFilter { document: digest.into(), ..self.0 })
    }

    /// Written at this Unix millisecond or later.
    pub fn since_ms(self, time_ms: u64) -> Self {
        Self(v1::EntryFilter { since_ms: Some(time_ms), ..self.0 })
    }

    /// Written before this Unix millisecond.
    pub fn until_ms(self, time_ms: u64) -> Self {
        Self(v1::EntryFilter { until_ms: Some(time_ms), ..self.0 })
    }
}

impl Entries {
    /// Starts again from the newest entry and goes back.
    pub fn newest_first(self) -> Self {
        Self { newest_first: true, ..self.agent.entries(self.filter) }
    }

    /// The next entry, or `None` after the last. After an error, or if the future is dropped, it can be called again.
    pub async fn next(&mut self) -> Result<Option<Entry>> {
        while self.page.is_empty()
            && let Some(page_token) = self.token.clone()
        {
            let list = rpc!(
                &self.agent,
                LedgerClient::list_entries,
                ListEntriesRequest {
                    filter: Some(self.filter.0.clone()),
                    page_size: 0,
                    page_token,
                    newest_first: self.newest_first,
                }
            );
            let answer = list.await?;
            self.page = answer.entries.into();
            self.token = Some(answer.next_page_token).filter(|token| !token.is_empty());
        }
        Ok(self.page.pop_front().map(Entry::read))
    }
}

impl Follow {
    /// Waits for the next entry. Dropping the future loses none.
    ///
    /// It ends only in an error, such as `SHUTTING_DOWN`. To go on, follow again from the last index plus one.
    pub async fn next(&mut self) -> Result<Entry> {
        let next = self.stream.message().await.map_err(|status| Error::of_status(&self.socket, &status))?;
        let ended = || Error::new("DAEMON_UNREACHABLE", format_args!("{} ended the stream", self.socket.display()));
        Entry::required(next.ok_or_else(ended)?.entry)
    }
}

impl Entry {
    fn required(entry: Option<v1::Entry>) -> Result<Self> {
        entry.map(Self::read).ok_or_else(|| Error::missing("entry"))
    }

    fn read(entry: v1::Entry) -> Self {
        let v1::Entry { index, json, hash, kind, agent, time_ms } = entry;
        Self { index, json, hash, kind, agent: Some(agent).filter(|name| !name.is_empty()), time_ms }
    }
}
