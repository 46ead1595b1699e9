//! Writes the bundles that tests/report audits, with a policy for each set: `DIR ENTRIES`.

use std::{env, fs, path::Path};

use anyhow::{Context, Result};
use ca2ad_ledger::{
    event::Event,
    payment::{Action, Money, Payment},
};
use ca2ad_profile::chain::Chain;
use ca2ad_tests::{Ask, Decided, Root, Scribe, terms};
use serde_json::json;

/// Follows a word that says which field it is in.
const MARKUP: &str = "</script><img src=x onerror=alert(1)><!--<script>\u{202e}\u{1b}\n\"'&amp;";

struct World {
    root: Root,
    planner: Scribe,
    researcher: Scribe,
    database: Scribe,
    granted: Chain,
    onward: Chain,
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [dir, entries] = &arguments[..] else { anyhow::bail!("expected DIR ENTRIES") };
    let dir = Path::new(dir);
    hostile().save(&dir.join("hostile"))?;
    dishonest().save(&dir.join("dishonest"))?;
    large(entries.parse().context("ENTRIES must be a number")?).save(&dir.join("large"))
}

/// Markup in every text that a peer chooses. The policy does not list the database.
fn hostile() -> World {
    let capability = format!("capability{MARKUP}");
    let mut world = World::new(&format!("agent{MARKUP}"), &capability);
    let assigned = world.assign();
    let ask = Ask { record_id: format!("record{MARKUP}"), ..Ask::new(&world.onward, &capability) };
    world.researcher.call(&mut world.database, ask.continuing(&assigned));
    let sent = world.researcher.prepare(&world.database, Ask::new(&world.onward, "write").continuing(&assigned));
    let refused = world.database.decide(&sent, |entry| {
        entry.link.record.denial_reason = Some(format!("reason{MARKUP}"));
        entry.link = entry.link.record.clone().into();
    });
    world.researcher.finish(&refused);
    let amount = Some(Money { minor_units: 1999, currency: "USD".to_owned() });
    let (admission, peer_name) = (Some(assigned.entry.hop.call_id), Some(format!("peer{MARKUP}")));
    let paid =
        Payment { action: Action::Accepted, amount, covered: Some(true), admission, peer_name, ..Payment::default() };
    world.researcher.append(Event::Payment(paid.into()));
    world
}

/// An honest task, and then one whose refusal the database edits.
fn dishonest() -> World {
    let mut world = World::new("database", "read");
    for capability in ["read", "write"] {
        let assigned = world.assign();
        world.query(capability, &assigned);
    }
    world.database.rewrite(|entries| {
        entries
            .iter_mut()
            .filter(|entry| matches!(entry.event, Event::Refusal(_)))
            .for_each(|entry| entry.time_ms -= 1);
    });
    world
}

/// A wide task, a deep one, and then small ones. A hop takes four entries.
fn large(entries: u64) -> World {
    let mut world = World::new("database", "read");
    let size = (entries / 12).min(3000);
    let wide = world.assign();
    for at in 0..size {
        world.query(if at % 10 == 9 { "write" } else { "read" }, &wide);
    }

    let own = world.root.issue(world.database.key(), &["research"]);
    let mut deep = world.assign();
    for _ in 0..size / 2 {
        let read = world.query("read", &deep);
        deep = world.database.call(&mut world.researcher, Ask::new(&own, "research").continuing(&read));
    }

    while world.planner.size() + world.researcher.size() + world.database.size() < entries {
        let assigned = world.assign();
        for capability in ["read", "write", "read"] {
            world.query(capability, &assigned);
        }
    }
    world
}

impl World {
    /// The planner passes `read` on to the researcher, and keeps "write" back.
    fn new(database: &str, read: &str) -> Self {
        let (root, planner) = (Root::generate(), Scribe::new("planner", &[]));
        let (researcher, database) =
            (Scribe::new("researcher", &["research"]), Scribe::new(database, &[read, "write"]));
        let granted = root.issue(planner.key(), &["research", read, "write"]);
        let onward = granted.delegate(&planner.identity, terms(researcher.key(), &[read])).expect("it narrows");
        Self { root, planner, researcher, database, granted, onward }
    }

    fn assign(&mut self) -> Decided {
        let ask = Ask { onward: Some(self.onward.leaf().clone()), ..Ask::new(&self.granted, "research") };
        self.planner.call(&mut self.researcher, ask)
    }

    fn query(&mut self, capability: &str, parent: &Decided) -> Decided {
        self.researcher.call(&mut self.database, Ask::new(&self.onward, capability).continuing(parent))
    }

    fn save(&self, dir: &Path) -> Result<()> {
        fs::create_dir_all(dir)?;
        let mut policy = json!({"roots": [self.root.public()], "assurance": "software"});
        for (name, scribe) in
            [("planner", &self.planner), ("researcher", &self.researcher), ("database", &self.database)]
        {
            fs::write(dir.join(format!("{name}.bundle")), scribe.bundle())?;
            if scribe.name == name {
                policy["identities"][name] = json!([scribe.key()]);
            }
        }
        Ok(fs::write(dir.join("audit-policy.toml"), toml::to_string(&policy)?)?)
    }
}
