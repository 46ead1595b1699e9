//! What the daemon promises, seen through its socket, its files and its signals. One binary, since linking is slow.

mod a2a;
mod access;
mod attacks;
mod calls;
mod cards;
mod chains;
mod config;
mod delegation;
mod durability;
mod holder;
mod input;
mod keys;
mod ledger;
mod lifecycle;
mod limits;
mod payloads;
mod pins;
mod refusals;
mod reload;
mod replies;
mod revocation;
mod secrets;
mod shares;
mod support;
mod tenfold;
mod verdicts;
