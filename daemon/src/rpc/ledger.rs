use ca2ad_api::v1::{self, export_response::Item, get_entry_request::Selector, ledger_service_server::LedgerService};
use ca2ad_ledger::{event::Event, term::Field};
use ca2ad_profile::{crypto::Digest, json, limits, text::quoted};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{
    Api, Reply,
    convert::{self, missing, parsed, unless_empty},
    uid_of,
};
use crate::{
    config::Verb,
    failure::{Reason, Result, require},
    node::Client,
    store::{Excerpt, Filter, Held, Stored},
};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

type Stream<T> = ReceiverStream<std::result::Result<T, Status>>;
type Sink<T> = mpsc::Sender<std::result::Result<T, Status>>;

#[tonic::async_trait]
impl LedgerService for Api {
    type FollowEntriesStream = Stream<v1::FollowEntriesResponse>;
    type ExportStream = Stream<v1::ExportResponse>;

    async fn append_trace(&self, request: Request<v1::AppendTraceRequest>) -> Reply<v1::AppendTraceResponse> {
        let (client, request) = self.enter(request).await?;
        self.node.access(&client, Verb::Append)?;
        let (call_id, facts) = (parsed("call_id", &request.call_id)?, convert::facts(request.trace)?);
        let (record, entry_index) = self.blocking(move |node| node.append_trace(&client, call_id, facts)).await?;
        Ok(Response::new(v1::AppendTraceResponse {
            trace_record: json::canonical_of(record.value()),
            record_hash: record.hash().to_string(),
            entry_index,
        }))
    }

    async fn get_entry(&self, request: Request<v1::GetEntryRequest>) -> Reply<v1::GetEntryResponse> {
        let (client, request) = self.enter(request).await?;
        let stored = self.blocking(move |node| {
            let reader = node.reader(&client)?;
            match request.selector.ok_or_else(|| missing("index or hash"))? {
                Selector::Index(index) => reader.get(index),
                Selector::Hash(hash) => reader.find(parsed("hash", &hash)?),
            }
        });
        Ok(Response::new(v1::GetEntryResponse { entry: Some(entry(stored.await?)) }))
    }

    async fn list_entries(&self, request: Request<v1::ListEntriesRequest>) -> Reply<v1::ListEntriesResponse> {
        let (client, request) = self.enter(request).await?;
        let page = self.blocking(move |node| {
            let reader = node.reader(&client)?;
            let from = unless_empty(request.page_token).map(|token| parsed("page_token", &token)).transpose()?;
            let size = if request.page_size == 0 { DEFAULT_PAGE } else { MAX_PAGE.min(request.page_size as usize) };
            reader.list(&filter(request.filter)?, from, request.newest_first, size)
        });
        let page = page.await?;
        Ok(Response::new(v1::ListEntriesResponse {
            entries: page.entries.into_iter().map(entry).collect(),
            next_page_token: page.next.map(|index| index.to_string()).unwrap_or_default(),
        }))
    }

    async fn follow_entries(&self, request: Request<v1::FollowEntriesRequest>) -> Reply<Self::FollowEntriesStream> {
        let (client, request) = self.enter(request).await?;
        let agent = self.node.reader(&client)?.agent().map(str::to_owned);
        let (filter, api) = (filter(request.filter)?, self.clone());
        let from = request.start_index.unwrap_or_else(|| *self.node.store.subscribe().borrow());
        let uid = client.uid;
        self.stream(&client, move |sink| async move { api.follow(uid, agent, filter, from, sink).await })
    }

    async fn prove_inclusion(&self, request: Request<v1::ProveInclusionRequest>) -> Reply<v1::ProveInclusionResponse> {
        let (client, request) = self.enter(request).await?;
        let proven = self
            .blocking(move |node| node.reader(&client)?.prove_inclusion(request.index, request.allow_archived))
            .await?;
        Ok(Response::new(v1::ProveInclusionResponse {
            entry: Some(held(proven.entry)),
            proof: hashes(&proven.proof),
            checkpoint: Some(convert::checkpoint(&proven.checkpoint)),
            receipt: proven.receipt.as_ref().map(json::to_bytes).unwrap_or_default(),
        }))
    }

    async fn prove_consistency(
        &self,
        request: Request<v1::ProveConsistencyRequest>,
    ) -> Reply<v1::ProveConsistencyResponse> {
        let (client, request) = self.enter(request).await?;
        let (proof, checkpoint) =
            self.blocking(move |node| node.reader(&client)?.prove_consistency(request.old_size)).await?;
        Ok(Response::new(v1::ProveConsistencyResponse {
            proof: hashes(&proof),
            checkpoint: Some(convert::checkpoint(&checkpoint)),
        }))
    }

    async fn export(&self, request: Request<v1::ExportRequest>) -> Reply<Self::ExportStream> {
        let (uid, request, api) = (uid_of(&request)?, request.into_inner(), self.clone());
        self.node.whole_ledger_reader(uid)?;
        let client = Client { uid, agent: String::new() };
        self.stream(&client, move |sink| async move { api.export_from(uid, request, sink).await })
    }

    async fn read_batch(&self, request: Request<v1::ReadBatchRequest>) -> Reply<v1::ReadBatchResponse> {
        let (client, request) = self.enter(request).await?;
        let excerpt = self.blocking(move |node| {
            node.whole_ledger_reader(client.uid)?;
            Ok(node.store.excerpt(request.start_index)?)
        });
        let Excerpt { log_id, size, start_root, batch } = excerpt.await?;
        let (batch, end) = batch.unzip();
        Ok(Response::new(v1::ReadBatchResponse {
            log_id: log_id.to_string(),
            size,
            start_root: start_root.map(|root| root.to_string()).unwrap_or_default(),
            batch: batch.unwrap_or_default(),
            end_index: end.map_or(0, |end| end.size),
            end_root: end.map(|end| end.root.to_string()).unwrap_or_default(),
        }))
    }
}

impl Api {
    /// Runs `produce` until it ends, the client leaves or the daemon stops.
    fn stream<T, F>(&self, client: &Client, produce: impl FnOnce(Sink<T>) -> F) -> Reply<Stream<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (share, limits) = self.node.share_of(client);
        let place = share.open_stream(&limits)?;
        let (sink, stream) = mpsc::channel(2);
        let (producing, stopping) = (produce(sink.clone()), self.node.stopping.clone());
        tokio::spawn(async move {
            let _place = place;
            let ended = tokio::select! {
                ended = producing => ended,
                () = sink.closed() => Ok(()),
                () = stopping.cancelled() => Err(Reason::ShuttingDown.because("the daemon is stopping")),
            };
            if let Err(failure) = ended {
                send(&sink, Err(failure.into())).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn follow(
        &self,
        uid: u32,
        agent: Option<String>,
        filter: Filter,
        mut from: u64,
        sink: Sink<v1::FollowEntriesResponse>,
    ) -> Result<()> {
        let (mut sizes, mut reloads) = (self.node.store.subscribe(), self.node.reloads.subscribe());
        loop {
            let size = *sizes.borrow_and_update();
            let (view, wanted) = (agent.clone(), filter.clone());
            let page = self
                .blocking(move |node| {
                    node.reader_of(uid, view.as_deref())?.list(&wanted, Some(from), false, DEFAULT_PAGE)
                })
                .await?;
            let after_page = page.entries.last().map_or(from, |last| last.index + 1);
            from = page.next.unwrap_or(size.max(after_page));
            for stored in page.entries {
                // A slow client may still be reading this page after a reload has taken its grant.
                self.node.reader_of(uid, agent.as_deref())?;
                send(&sink, Ok(v1::FollowEntriesResponse { entry: Some(entry(stored)) })).await;
            }
            if page.next.is_none() {
                let woken = tokio::select! {
                    grown = sizes.changed() => grown,
                    reloaded = reloads.changed() => reloaded,
                };
                woken.map_err(|_| Reason::ShuttingDown.because("the daemon is stopping"))?;
            }
        }
    }

    async fn export_from(&self, uid: u32, request: v1::ExportRequest, sink: Sink<v1::ExportResponse>) -> Result<()> {
        let v1::ExportRequest { start_index: mut from, allow_archived } = request;
        let checkpoint =
            self.node.store.latest().ok_or_else(|| Reason::Internal.because("the ledger has no boot entry"))?;
        let size = checkpoint.size();
        require!(from <= size, InvalidArgument, "start_index is beyond the ledger, which has {size} entries");
        while from < size {
            let range = from..size.min(from + MAX_PAGE as u64);
            let page = self.blocking(move |node| node.whole_ledger_reader(uid)?.read(range, allow_archived)).await?;
            from += page.len() as u64;
            for entry in page {
                send(&sink, Ok(v1::ExportResponse { item: Some(Item::Entry(held(entry))) })).await;
            }
        }
        send(&sink, Ok(v1::ExportResponse { item: Some(Item::Checkpoint(convert::checkpoint(&checkpoint))) })).await;
        Ok(())
    }
}

/// It fails only when the client has left, which [`Api::stream`] notices.
async fn send<T>(sink: &Sink<T>, item: std::result::Result<T, Status>) {
    sink.send(item).await.ok();
}

fn filter(filter: Option<v1::EntryFilter>) -> Result<Filter> {
    let mut filter = filter.unwrap_or_default();
    if let Some(kind) = filter.kinds.iter().find(|kind| !Event::KINDS.contains(&kind.as_str())) {
        return Err(Reason::InvalidArgument.because(format_args!(
            "there is no kind {}; the kinds are {}",
            quoted(kind),
            Event::KINDS.join(", ")
        )));
    }
    filter.kinds.sort_unstable();
    filter.kinds.dedup();
    let fields = [
        (Field::CallId, filter.call_id),
        (Field::RecordId, filter.record_id),
        (Field::RecordHash, filter.record_hash),
        (Field::ParentRecordHash, filter.parent_record_hash),
        (Field::Credential, filter.credential),
        (Field::Document, filter.document),
    ];
    let terms: Vec<_> = fields.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    require!(
        terms.iter().all(|(_, value)| value.len() <= limits::NAME_BYTES),
        InvalidArgument,
        "a filter's value is over the limit of {} bytes",
        limits::NAME_BYTES
    );
    Ok(Filter { agent: None, kinds: filter.kinds, terms, since_ms: filter.since_ms, until_ms: filter.until_ms })
}

fn entry(stored: Stored) -> v1::Entry {
    v1::Entry {
        index: stored.index,
        json: stored.bytes,
        hash: stored.hash.to_string(),
        kind: stored.entry.event.kind().to_owned(),
        agent: stored.entry.agent.unwrap_or_default(),
        time_ms: stored.entry.time_ms,
    }
}

pub(super) fn held(held: Held) -> v1::Entry {
    match held {
        Held::Whole(stored) => entry(*stored),
        Held::Archived { index, hash } => v1::Entry { index, hash: hash.to_string(), ..Default::default() },
    }
}

fn hashes(proof: &[Digest]) -> Vec<Vec<u8>> {
    proof.iter().map(|hash| hash.0.to_vec()).collect()
}
