//! The profile and the extension, from a caller's bytes to a callee's decision and back.

mod answers;
mod attacks;
mod attestation;
mod chains;
mod extension;
mod fixture;
mod inbound;
mod limits;
mod links;
mod messages;
mod policy;
mod properties;
mod replies;
mod revocation;
mod trace;
mod vectors;
