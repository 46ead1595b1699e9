//! Bounds on what a peer or an agent may send. `docs/limits.md` states them for users.

/// A whole A2A message or verdict: room for the largest payload in base64.
pub const MESSAGE_BYTES: usize = 6 << 20;
pub const PAYLOAD_BYTES: usize = 4 << 20;
/// The reference reads no more than this, in either direction.
pub const REFERENCE_BODY_BYTES: usize = 1 << 20;
pub const JSON_DEPTH: usize = 64;
/// A parsed value costs far more memory than its text.
pub const JSON_VALUES: usize = 250_000;

pub const CHAIN_CREDENTIALS: usize = 64;
pub const CHAIN_BYTES: usize = 512 << 10;
pub const CREDENTIAL_BYTES: usize = 64 << 10;
/// A capability, an id, a challenge or another short string.
pub const NAME_BYTES: usize = 1024;
pub const REASON_BYTES: usize = 8 << 10;
pub const NONCE_CHARS: usize = 256;
pub const OFFER_BYTES: usize = 512 << 10;
pub const TRACE_RECORD_BYTES: usize = 64 << 10;
pub const POLICY_BYTES: usize = 1 << 20;
pub const POLICY_DEPTH: usize = 64;

/// Answered challenges that have not expired, for each agent.
pub const SPENT_CHALLENGES: usize = 1_500_000;
/// How far another machine's clock may run ahead of ours, in seconds.
pub const CLOCK_SKEW: u64 = 300;
