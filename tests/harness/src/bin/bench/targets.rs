//! The targets, and whether this run met them. Each is judged by its median.

use std::fmt;

use crate::{
    calls::{Calls, Figures},
    figures::{Spread, table},
    rows::{BUSY, Case, Row, Server},
};

#[derive(Default)]
pub struct Targets(Vec<(String, Bound, Spread)>);

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Targets {
    pub fn add(&mut self, name: impl ToString, bound: Bound, measured: Spread) {
        self.0.push((name.to_string(), bound, measured));
    }

    pub fn add_calls(&mut self, calls: &Calls) {
        use Bound::{AtLeast, AtMost};
        let mut add = |name: &str, (server, case), loads: &[usize], bound, figure: fn(Figures) -> Option<Spread>| {
            for &clients in loads {
                if let Some(measured) = calls.figures(Row { server, case, clients }).and_then(figure) {
                    self.add(
                        format_args!("{name}, {clients} client{}", if clients == 1 { "" } else { "s" }),
                        bound,
                        measured,
                    );
                }
            }
        };
        let (usual, new_chain) = ((Server::Daemon, Case::Usual), (Server::Daemon, Case::NewChain));
        let (gateway, both) = ((Server::Gateway, Case::Usual), &[BUSY, 1]);
        add("The reference's CPU over the daemon's", usual, both, AtLeast(10.0), |it| it.cpu_ratio);
        add("The same with a new chain", new_chain, both, AtLeast(6.0), |it| it.cpu_ratio);
        add("The daemon's CPU over its primitives'", usual, both, AtMost(3.0), |it| it.over_primitives);
        add("The same with a new chain", new_chain, both, AtMost(3.0), |it| it.over_primitives);
        add("The gateway's rate over the reference's", gateway, &[BUSY], AtLeast(6.0), |it| it.rate_ratio);
        add("The reference's p99 over the gateway's", gateway, &[BUSY], AtLeast(20.0), |it| it.p99_ratio);
        add("The same with the reference's queue of 5", gateway, &[BUSY], AtLeast(20.0), |it| it.shipped_p99_ratio);
    }
}

impl fmt::Display for Targets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.0.iter().map(|(name, bound, measured)| {
            let (target, is_met) = match *bound {
                Bound::AtLeast(least) => (format!("at least {least}"), measured.median >= least),
                Bound::AtMost(most) => (format!("at most {most}"), measured.median <= most),
            };
            let decimals = if measured.median < 20.0 { 2 } else { 0 };
            vec![name.clone(), target, measured.text(decimals), if is_met { "met" } else { "**missed**" }.to_owned()]
        });
        table(f, &["In one run", "Target", "Measured", ""], lines)
    }
}
