//! What the conformance vectors leave out.

mod chains;
mod checkouts;
mod models;
mod properties;
