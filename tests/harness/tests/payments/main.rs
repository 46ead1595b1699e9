//! AP2 through real daemons, by way of `ca2ad-client`.

mod audit;
mod binding;
mod budgets;
mod carts;
mod config;
mod direct;
mod market;
mod receipts;
mod signing;
