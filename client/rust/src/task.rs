//! What a caller asks for.

use std::{fmt, sync::Arc, time::Duration};

use ca2ad_api::v1;

use crate::{Admission, Authority, Binding, handle::Handle};

/// One request to a peer.
///
/// ```no_run
/// # use ca2ad_client::{Admission, Task, TraceFacts};
/// # fn example(admission: &Admission, facts: TraceFacts) {
/// // Part of the work that we were asked to do, with less authority than we were given.
/// let task = Task::new("db.read", facts).payload("select 1").continuing(admission).onward(["db.read"], None);
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Task {
    pub(crate) capability: String,
    pub(crate) facts: TraceFacts,
    pub(crate) payload: Option<Vec<u8>>,
    pub(crate) binding: Binding,
    pub(crate) message: Vec<u8>,
    pub(crate) authority: Option<Authority>,
    pub(crate) onward: Option<(Vec<String>, Option<Duration>)>,
    pub(crate) admission: Option<Arc<Handle>>,
    pub(crate) record_id: String,
    pub(crate) streamed: bool,
}

/// What only the agent knows about its own work, for a TRACE record. The host can read all of it in the ledger.
#[derive(Debug, Clone)]
#[must_use]
pub struct TraceFacts(pub(crate) v1::TraceFacts);

impl Task {
    /// A request to use `capability`, as an A2A message with no payload.
    pub fn new(capability: impl Into<String>, facts: TraceFacts) -> Self {
        Self {
            capability: capability.into(),
            facts,
            payload: None,
            binding: Binding::A2a,
            message: Vec::new(),
            authority: None,
            onward: None,
            admission: None,
            record_id: String::new(),
            streamed: false,
        }
    }

    /// Up to 4 MiB, sealed to the peer. This is the only content that the caller's proof covers.
    pub fn payload(self, payload: impl Into<Vec<u8>>) -> Self {
        Self { payload: Some(payload.into()), ..self }
    }

    /// How the request travels. The default is [`Binding::A2a`].
    pub fn binding(self, binding: Binding) -> Self {
        Self { binding, ..self }
    }

    /// The A2A message or request, as JSON, to add cA2A's metadata to. Its parts travel in the clear.
    pub fn message(self, message: impl Into<Vec<u8>>) -> Self {
        Self { message: message.into(), ..self }
    }

    /// Names the chain to call under.
    pub fn under(self, authority: Authority) -> Self {
        Self { authority: Some(authority), ..self }
    }

    /// Passes `scope` on to the callee, for calls of its own. With no `lifetime`, it lasts as long as the config
    /// allows. Needs the verb `delegate` and a peer that runs ca2ad.
    pub fn onward(self, scope: impl IntoIterator<Item = impl Into<String>>, lifetime: Option<Duration>) -> Self {
        Self { onward: Some((scope.into_iter().map(Into::into).collect(), lifetime)), ..self }
    }

    /// Makes this a child of an admitted call: its records link to that call's, and it runs under the authority
    /// that the caller passed on, if any.
    pub fn continuing(self, admission: &Admission) -> Self {
        Self { admission: Some(admission.handle.clone()), ..self }
    }

    /// Your own name for the call, which both ledgers keep in the clear. The default is random.
    pub fn record_id(self, record_id: impl Into<String>) -> Self {
        Self { record_id: record_id.into(), ..self }
    }

    /// Expects the reply in chunks after the verdict, through [`Accepted::stream`](crate::Accepted::stream).
    pub fn streamed(self) -> Self {
        Self { streamed: true, ..self }
    }
}

/// Leaves the payload out, so that it does not reach a log.
impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("capability", &self.capability).finish_non_exhaustive()
    }
}

impl TraceFacts {
    /// The model that does the work, and the class of the data, such as `"confidential"`.
    pub fn new(model_provider: impl Into<String>, model_id: impl Into<String>, data_class: impl Into<String>) -> Self {
        Self(v1::TraceFacts {
            model_provider: model_provider.into(),
            model_id: model_id.into(),
            data_class: data_class.into(),
            ..Default::default()
        })
    }

    /// The model's version.
    pub fn model_version(mut self, version: impl Into<String>) -> Self {
        self.0.model_version = version.into();
        self
    }

    /// A verifier's nonce. Only a record that may claim hardware holds it.
    pub fn nonce(mut self, nonce: impl Into<String>) -> Self {
        self.0.nonce = nonce.into();
        self
    }

    /// A `sha256:` or `sha384:` digest of the tool transcript, and how many calls it holds. Salt a transcript that
    /// could be guessed.
    pub fn transcript(mut self, hash: impl Into<String>, tool_calls: Option<u64>) -> Self {
        (self.0.transcript_hash, self.0.tool_call_count) = (hash.into(), tool_calls);
        self
    }

    /// Adds an item to the record's `references`. A `rel` that starts with `ca2ad-` is refused.
    pub fn reference(mut self, rel: &str, id: &str, resolver: &str, digest: Option<&str>) -> Self {
        self.0.references.push(v1::TraceReference {
            rel: rel.to_owned(),
            id: id.to_owned(),
            resolver: resolver.to_owned(),
            digest: digest.unwrap_or_default().to_owned(),
        });
        self
    }
}
