//! The proxies in front of the gateway, and whom they speak for.

use std::net::{IpAddr, SocketAddr};

use hyper::HeaderMap;
use ipnet::IpNet;

pub struct Proxies(pub Vec<IpNet>);

impl Proxies {
    pub fn has(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address.to_canonical()))
    }

    /// Each proxy appends the address that it saw, so only the end of the list is not the client's own word.
    pub fn sender(&self, peer: IpAddr, headers: &HeaderMap) -> Option<IpAddr> {
        if !self.has(peer) {
            return Some(peer);
        }
        let lines = headers.get_all("x-forwarded-for").iter().rev();
        let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b',')).map(|hop| {
            let hop = str::from_utf8(hop).ok()?.trim();
            hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip())).ok()
        });
        // What cannot be read counts as the proxy's own.
        hops.find(|hop| hop.is_none_or(|hop| !self.has(hop))).map(|hop| hop.unwrap_or(peer))
    }
}
