//! What the holder of the config's administrator key does from outside. The uid that relays it is not trusted.

mod document;
mod heartbeat;
mod request;
mod secret;

use ca2ad_admin::Cause;
use ca2ad_profile::crypto::PublicKey;
pub use heartbeat::DocumentsHeld;
pub(super) use heartbeat::Pulse;
pub use request::Authorized;
pub(super) use request::Channel;
pub(super) use secret::Secrets;

use super::{Live, Node};
use crate::{
    config::{Administrator, Verb},
    failure::Result,
};

impl Node {
    /// The key under which to verify what this uid relays.
    fn administrator_for(&self, uid: u32) -> Result<PublicKey> {
        let config = self.config();
        config.grants.of(uid)?.require_for_node(Verb::Relay)?;
        Ok(config.require_administrator()?.key)
    }
}

impl Live {
    /// A signature is verified outside the lock, and a reload can come between.
    fn administrator_with(&self, key: PublicKey) -> Result<&Administrator> {
        let administrator = self.config.require_administrator()?;
        if administrator.key != key {
            return Err(Cause::WrongKey.because("a reload has just changed the administrator").into());
        }
        Ok(administrator)
    }
}
