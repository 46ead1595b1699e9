//! The administrator's requests: each is signed, sealed to this run, and good once.

use std::collections::BTreeMap;

use ca2ad_admin::{
    Cause,
    request::{Exchange, Invitation, Request},
};
use ca2ad_evidence::Platform;
use ca2ad_profile::{
    Code,
    challenge::Challenges,
    crypto::{ChannelSecret, PublicKey, SecretKey},
};
use zeroize::Zeroizing;

use crate::{
    failure::{Result, overloaded},
    node::{Node, admin::Admin},
    store::Held,
    tsm::Lane,
};

/// A page and its envelope stay well within one gRPC message.
const PAGE_BYTES: usize = 4 << 20;
const PAGE_ENTRIES: u64 = 10_000;

type Members = BTreeMap<&'static str, Vec<u8>>;

/// It lasts one run, and is no agent's: an agent can have its own channel key open any data box.
pub(in crate::node) struct Channel {
    secret: ChannelSecret,
    challenges: Challenges,
}

/// Proof that the administrator is asking, and asking now.
#[derive(Clone, Copy)]
pub struct Authorized(PublicKey);

impl Channel {
    pub fn generate() -> Self {
        Self { secret: ChannelSecret::generate(), challenges: Challenges::new(SecretKey::generate()) }
    }
}

impl Authorized {
    pub(super) fn key(self) -> PublicKey {
        self.0
    }
}

impl Node {
    pub fn invite_administrator(&self, uid: u32) -> Result<Invitation> {
        self.administrator_for(uid)?;
        let Channel { secret, challenges } = &self.administration;
        let challenge = challenges.issue(self.clock.challenge_expiry(self.config().limits.challenge_lifetime.0));
        Ok(Invitation { log_id: self.run.log_id, channel_key: secret.public(), challenge })
    }

    /// Uses up the request's challenge, and returns what it asks.
    pub fn open_request(&self, uid: u32, bytes: &[u8]) -> Result<(Authorized, Zeroizing<Vec<u8>>, Exchange)> {
        let key = self.administrator_for(uid)?;
        let request = Request::verify(bytes, key)?;
        let (Channel { secret, challenges }, now) = (&self.administration, self.clock.challenge_time());
        let (content, exchange) = request.open(self.run.log_id, secret)?;
        let spent = challenges.check(request.challenge(), now).and_then(|fresh| challenges.spend(fresh, now));
        spent.map_err(|error| match error.code {
            Code::Overloaded => overloaded("", "administration", error.message),
            _ => Cause::RequestReplayed.because(error.message).into(),
        })?;
        Ok((Authorized(key), content, exchange))
    }

    /// The platform and an offer's evidence members. `None` in software mode.
    pub async fn attest_request(
        &self,
        authorized: Authorized,
        exchange: &Exchange,
    ) -> Result<Option<(Platform, Members)>> {
        let Some(guest) = &self.guest else { return Ok(None) };
        let evidence = guest.attest(Lane::Known(authorized.0), exchange.report_data)?.await?;
        let members = evidence.members(&self.live.read().collateral, true);
        Ok(Some((evidence.view().platform, members)))
    }

    pub fn admin_by_request(&self, _: Authorized) -> Admin<'_> {
        Admin(self)
    }

    /// The first entries of the range. Blocks.
    pub fn read_entries(&self, _: Authorized, start: u64, end: u64) -> Result<Vec<Held>> {
        let mut page = self.store.read(start..end.min(start.saturating_add(PAGE_ENTRIES)))?;
        let mut bytes = 0;
        page.retain(|held| {
            bytes += if let Held::Whole(stored) = held { stored.bytes.len() } else { 0 };
            bytes <= PAGE_BYTES
        });
        Ok(page)
    }
}
