//! `ca2a-gateway`.

fn main() {}
