//! What each remote source holds of the gateway, so that none can take it all. `docs/limits.md` states the rules.

use std::{
    collections::HashMap,
    mem,
    net::{IpAddr, Ipv6Addr},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use ca2ad_a2a::errors::{Error, Kind};
use ca2ad_service::rate::Bucket;
use hyper::HeaderMap;
use ipnet::IpNet;

use crate::{config::Limits, gateway::overloaded, metrics::Metrics, proxies::Proxies};

/// The usual allocation to one site, whose owner can use any address in it.
const IPV6_PREFIX: u32 = 48;
/// Beyond this many sources, one that holds nothing is forgotten at once, and its rate with it.
const REMEMBERED: usize = 65_536;
/// A source's rate is whole again after this long.
const SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// A stranger decides how often it is refused, and must not fill the log with that.
const WARNING_PERIOD: Duration = Duration::from_secs(60);
/// A reply of up to this size is never cut, so that a source can read why it is refused.
const SMALL_REPLY: usize = 16 << 10;

/// An IPv4 address or an IPv6 prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Source(IpAddr);

#[derive(Debug, Clone, Copy)]
enum Resource {
    Connections,
    Requests,
    Bytes,
}

/// By [`Resource`].
type Amounts = [usize; 3];

pub struct Sources {
    pub metrics: Metrics,
    limits: Limits,
    proxies: Proxies,
    table: Mutex<Table>,
}

struct Table {
    total: Amounts,
    rows: HashMap<Source, Row>,
    swept: Instant,
    warned: Option<Instant>,
    /// Since then.
    refusals: u64,
}

struct Row {
    held: Amounts,
    rate: Bucket,
}

/// A connection's or a request's share. Dropping it gives that back.
pub struct Place {
    sources: Arc<Sources>,
    /// Absent for a proxy that speaks for nobody in particular.
    source: Option<Source>,
    held: Amounts,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    Full,
    OverShare,
    OverRate,
}

impl Sources {
    pub fn new(limits: Limits, proxies: Vec<IpNet>) -> Arc<Self> {
        let table =
            Table { total: Amounts::default(), rows: HashMap::new(), swept: Instant::now(), warned: None, refusals: 0 };
        Arc::new(Self { metrics: Metrics::default(), limits, proxies: Proxies(proxies), table: table.into() })
    }

    pub fn connect(self: &Arc<Self>, peer: IpAddr) -> Result<Place, Refusal> {
        let mut place = self.place((!self.proxies.has(peer)).then(|| Source::of(peer)));
        place.take(Resource::Connections, 1).map(|()| place)
    }

    pub fn request(self: &Arc<Self>, peer: IpAddr, headers: &HeaderMap) -> Result<Place, Refusal> {
        let mut place = self.place(self.proxies.sender(peer, headers).map(Source::of));
        place.take(Resource::Requests, 1)?;
        place.check_bytes().map(|()| place)
    }

    /// A reply's size is known only once the agent has acted, so the one that takes a source past its share is let by.
    pub fn reply(self: &Arc<Self>, source: Option<Source>, bytes: usize) -> Result<Place, Refusal> {
        let mut place = self.place(source);
        // What others hold must not cut off a source that holds little.
        let is_modest = source.is_some_and(|source| self.table().bytes_of(source) <= self.limits.body_bytes);
        if bytes > SMALL_REPLY && !is_modest {
            place.check_bytes()?;
        }
        place.add(&mut self.table(), Resource::Bytes, bytes);
        Ok(place)
    }

    /// By the keys of the limits.
    pub fn held(&self) -> [(&'static str, usize); 3] {
        let total = self.table().total;
        [Resource::Connections, Resource::Requests, Resource::Bytes].map(|one| (one.key(), total[one as usize]))
    }

    fn place(self: &Arc<Self>, source: Option<Source>) -> Place {
        Place { sources: self.clone(), source, held: Amounts::default() }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether a source that has `held` may take `more` out of `free`. It may have `percent` of what the others have left,
/// so each further source that floods gets less, and one that holds nothing can take whatever is free.
pub fn check_share(held: usize, more: usize, free: usize, percent: u8) -> Result<(), Refusal> {
    if more > free {
        Err(Refusal::Full)
    } else if held > 0 && (held + more) as u128 * 100 > (held as u128 + free as u128) * u128::from(percent) {
        Err(Refusal::OverShare)
    } else {
        Ok(())
    }
}

impl Table {
    fn bytes_of(&self, source: Source) -> usize {
        self.rows.get(&source).map_or(0, |row| row.held[Resource::Bytes as usize])
    }

    fn row(&mut self, source: Source) -> &mut Row {
        let new = || Row { held: Amounts::default(), rate: Bucket::new(Instant::now()) };
        self.rows.entry(source).or_insert_with(new)
    }
}

impl Resource {
    fn key(self) -> &'static str {
        match self {
            Self::Connections => "connections",
            Self::Requests => "requests",
            Self::Bytes => "buffered_bytes",
        }
    }
}

impl Source {
    fn of(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & !(u128::MAX >> IPV6_PREFIX)).into(),
            address => address,
        })
    }
}

impl Place {
    pub fn source(&self) -> Option<Source> {
        self.source
    }

    /// Makes room for a body of this many bytes in all.
    pub fn hold_body(&mut self, bytes: usize) -> Result<(), Refusal> {
        match bytes.saturating_sub(self.held[Resource::Bytes as usize]) {
            0 => Ok(()),
            more => self.take(Resource::Bytes, more),
        }
    }

    fn take(&mut self, resource: Resource, more: usize) -> Result<(), Refusal> {
        self.try_take(resource, more).inspect_err(|&refusal| self.warn(resource, refusal))
    }

    /// Whether the source's bodies and unread replies leave it any room.
    fn check_bytes(&self) -> Result<(), Refusal> {
        let (limits, index, table) = (&self.sources.limits, Resource::Bytes as usize, self.sources.table());
        let held = self.source.map_or(0, |source| table.bytes_of(source));
        let free = limits.buffered_bytes.saturating_sub(table.total[index]);
        drop(table);
        check_share(held, 1, free, limits.source_percent).inspect_err(|&refusal| self.warn(Resource::Bytes, refusal))
    }

    fn warn(&self, resource: Resource, refusal: Refusal) {
        let (limit, of) = match refusal {
            Refusal::OverRate => ("source_requests_per_second", "source"),
            Refusal::OverShare => (resource.key(), "source"),
            Refusal::Full => (resource.key(), "all"),
        };
        self.sources.metrics.refused(limit, of);
        let mut table = self.sources.table();
        table.refusals += 1;
        if table.warned.is_some_and(|warned| warned.elapsed() < WARNING_PERIOD) {
            return;
        }
        table.warned = Some(Instant::now());
        let refusals = mem::take(&mut table.refusals);
        drop(table);
        let source = self.source.map(|Source(address)| tracing::field::display(address));
        tracing::warn!(limit, of, source, refusals, "refused a client at a limit");
    }

    fn try_take(&mut self, resource: Resource, more: usize) -> Result<(), Refusal> {
        let sources = self.sources.clone();
        let (limits, now, index) = (&sources.limits, Instant::now(), resource as usize);
        let most = [limits.connections as usize, limits.requests as usize, limits.buffered_bytes][index];
        let table = &mut *sources.table();
        if now.saturating_duration_since(table.swept) >= SWEEP_PERIOD {
            let per_second = f64::from(limits.source_requests_per_second.get());
            table.rows.retain(|_, row| row.held != Amounts::default() || row.rate.used(per_second, now) > 0.0);
            table.swept = now;
        }
        let free = most.saturating_sub(table.total[index]);
        let percent = limits.percent([limits.unshared.connections, limits.unshared.requests, false][index]);
        // First, so that a source that gets nothing leaves no row.
        check_share(0, more, free, percent)?;
        if let Some(source) = self.source {
            let row = table.row(source);
            check_share(row.held[index], more, free, percent)?;
            // A new connection costs a TLS handshake, so it counts too.
            if !matches!(resource, Resource::Bytes) && !row.rate.take(limits.source_requests_per_second.get(), now) {
                return Err(Refusal::OverRate);
            }
        }
        self.add(table, resource, more);
        Ok(())
    }

    fn add(&mut self, table: &mut Table, resource: Resource, more: usize) {
        let index = resource as usize;
        if let Some(source) = self.source {
            table.row(source).held[index] += more;
        }
        table.total[index] += more;
        self.held[index] += more;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let give_back = |amounts: &mut Amounts| amounts.iter_mut().zip(self.held).for_each(|(all, own)| *all -= own);
        let table = &mut *self.sources.table();
        give_back(&mut table.total);
        let is_crowded = table.rows.len() > REMEMBERED;
        let Some((source, row)) = self.source.and_then(|source| Some((source, table.rows.get_mut(&source)?))) else {
            return;
        };
        give_back(&mut row.held);
        if is_crowded && row.held == Amounts::default() {
            table.rows.remove(&source);
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let (status, cause) = match refusal {
            Refusal::Full => (503, "the gateway is at its limit of requests"),
            Refusal::OverShare => (429, "this address has its share of the gateway's requests"),
            Refusal::OverRate => (429, "this address is over its rate"),
        };
        overloaded(Kind::Internal.error(format_args!("{cause}; try again")).with_status(status))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_that_others_have_filled_still_sends_a_modest_sources_reply() {
        let sources = Sources::new(Limits::default(), Vec::new());
        let [hoarder, modest] = [1, 2].map(|host| Some(Source::of([192, 0, 2, host].into())));
        let _unread = sources.reply(hoarder, Limits::default().buffered_bytes).unwrap();
        assert_eq!(sources.reply(hoarder, 1 << 20).err(), Some(Refusal::Full));
        assert_eq!(sources.reply(modest, 1 << 20).err(), None);
    }

    #[test]
    fn the_table_of_sources_stays_bounded_and_forgets_none_that_holds_something() {
        let sources = Sources::new(Limits { requests: 2, ..Limits::default() }, Vec::new());
        let request = |address: u32| sources.request(IpAddr::from(address.to_be_bytes()), &HeaderMap::new());
        // No sweep comes to help.
        sources.table().swept += Duration::from_secs(3600);
        let _held = request(0).unwrap();
        (1..2 * REMEMBERED as u32).for_each(|address| drop(request(address).unwrap()));
        assert_eq!(sources.table().rows.len(), REMEMBERED);
        assert_eq!(request(0).err(), Some(Refusal::OverShare));
    }
}
