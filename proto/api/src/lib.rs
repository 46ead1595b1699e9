//! Generated code for the `ca2ad.v1` API.
//!
//! The `.proto` files are the stable interface. These Rust items are internal to ca2ad, because a
//! new protobuf field adds a struct member. Programs use `ca2ad-client` or generate their own.

#![doc(hidden)]

#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("ca2ad.v1");
}

/// The encoded `FileDescriptorSet`, comments included, that reflection serves.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// `ErrorInfo.domain` of every error that the daemon returns.
pub const ERROR_DOMAIN: &str = "ca2ad";

/// The largest gRPC message in either direction.
pub const MAX_MESSAGE_BYTES: usize = 8 << 20;

/// Where the daemon listens, and clients look, unless told otherwise.
pub const DEFAULT_SOCKET: &str = "/run/ca2ad/ca2ad.sock";
