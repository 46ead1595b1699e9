//! Bounds on evidence, collateral and policies. `docs/limits.md` states them for users.

/// The buffer of Linux's TDX driver.
pub const QUOTE_BYTES: usize = 128 << 10;
pub const EVENT_LOG_BYTES: usize = 4 << 20;
pub const POLICY_BYTES: usize = 1 << 20;

/// A node's own collateral, which may hold a certificate for each chip of a fleet.
pub const COLLATERAL_BYTES: usize = 16 << 20;
pub const COLLATERAL_ITEMS: usize = 4096;
/// What a peer sends with one piece of evidence. Each item can cost a signature check.
pub const PEER_COLLATERAL_BYTES: usize = 384 << 10;
pub const PEER_COLLATERAL_ITEMS: usize = 16;
pub const TABLE_ENTRIES: usize = 16;

pub const CERTIFICATE_BYTES: usize = 8 << 10;
pub const CRL_BYTES: usize = 256 << 10;
/// Intel's TCB info or QE identity.
pub const DOCUMENT_BYTES: usize = 64 << 10;
