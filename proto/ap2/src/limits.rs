//! Bounds on what a peer or an agent may send. `docs/limits.md` states them for users.

/// A JWT, a chain, or a v0.1 mandate as JSON.
pub const TOKEN_BYTES: usize = 512 << 10;
pub const SEGMENTS: usize = 8;
/// In one segment.
pub const DISCLOSURES: usize = 4096;
/// Of a payload with its disclosures in place.
pub const DEPTH: usize = 32;
/// In one open mandate.
pub const CONSTRAINTS: usize = 64;
/// Edges that the matching of line items may follow, for a whole chain.
pub const MATCHING_STEPS: usize = 5_000_000;
pub const CERTIFICATES: usize = 8;
/// That one cart offers.
pub const PAYMENT_METHODS: usize = 64;
/// That a merchant's cart may have left to live.
pub const CART_DAYS: u64 = 30;
/// In one A2A request or reply.
pub const MANDATES: usize = 256;
/// Of those together, so that the answer that repeats them fits a gRPC message.
pub const MANDATES_BYTES: usize = 3 * TOKEN_BYTES;
/// Of a cart that we sign.
pub const CART_AUDIENCES: usize = 16;
