//! AP2 v0.2: chains of SD-JWTs, from a user's open mandate to the closed one that names a purchase.
//!
//! A [`Token`] has been read. A [`Chain`] has had its signatures, bindings and times verified. Its `approves_*` methods
//! then hold the closed mandate to the open ones and to the order.

mod approval;
mod chain;
mod checkout;
mod constraint;
mod content;
pub mod matching;
mod receipt;
pub mod sign;
mod token;

pub use approval::{Order, Usage};
pub use chain::Chain;
pub use checkout::Checkout;
pub use constraint::Frequency;
pub use content::{ClosedPayment, Family, Merchant, Open};
pub use receipt::{Outcome, Receipt, ReferenceForm};
pub use token::Token;
