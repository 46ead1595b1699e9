//! A client for `ca2ad`, the daemon that holds an agent's keys, checks its calls and records them.
//!
//! The daemon opens no connection, so the agent carries the bytes. To call a peer, implement
//! [`Transport`] over your HTTP client and use [`Agent::call`]:
//!
//! ```no_run
//! use ca2ad_client::{Agent, BoxError, Task, TraceFacts, Transport};
//!
//! # async fn example(transport: impl Transport) -> Result<(), BoxError> {
//! let agent = Agent::connect().await?;
//! let task = Task::new("search", TraceFacts::new("example", "model-1", "internal")).payload("tide tables");
//! let reply = agent.call("researcher", task, &transport).await?.accepted()?.reply;
//! # Ok(())
//! # }
//! ```
//!
//! To serve one, answer handshakes with [`Agent::offer`] and pass each request to [`Agent::admit`]:
//!
//! ```no_run
//! use ca2ad_client::{Agent, Binding, Decision, Result, Verdict};
//!
//! async fn serve(agent: &Agent, request: &[u8]) -> Result<Verdict> {
//!     match agent.admit(Binding::A2a, request).await? {
//!         Decision::Admitted(task) if task.can_seal_reply => task.reply("high water at 06:12").await,
//!         Decision::Admitted(task) => Ok(task.verdict),
//!         Decision::Refused(refused) => Ok(refused.verdict),
//!         _ => Ok(Verdict::new(401, r#"{"error": "cA2A is required"}"#)),
//!     }
//! }
//! ```
//!
//! # Conventions
//!
//! - Keys are 64 lower-case hex digits, and a digest is `sha256:` and 64 more. Times are Unix seconds unless named
//!   `_ms`. Signed documents are JSON bytes.
//! - [`Error::code`] is stable. A peer's refusal is a result, not an error.
//! - [`Handshake`], [`Peer`], [`Call`], [`ReplyStream`] and [`Admission`] hold state in the daemon. Dropping one
//!   frees it from a background task; if the runtime ends first, the daemon frees it after its configured time.
//! - Every call needs a Tokio runtime with I/O and time enabled.

#![deny(missing_docs)]

mod a2a;
mod agent;
mod authority;
mod callee;
mod caller;
mod card;
mod error;
mod handle;
mod ledger;
mod outcome;
pub mod payments;
mod secret;
mod task;
mod types;

pub use a2a::{A2aError, Incoming, Negotiated, Ruling};
pub use agent::{Agent, Custody, Description, InstalledChain};
pub use authority::{Authority, Chain, Credential, Delegation, Revocation};
pub use callee::{Admission, Decision, Refused};
pub use caller::{Call, Handshake, Peer, PeerIdentity, Transport};
pub use card::{KnownPeer, VerifiedCard};
pub use error::{BoxError, Error, Result};
pub use ledger::{Appended, Entries, Entry, Filter, Follow};
pub use outcome::{Accepted, Evidence, Outcome, Refusal, ReplyStream};
pub use task::{Task, TraceFacts};
pub use types::{Assurance, Binding, LinkRecord, Verdict};
