//! `ca2actl export`, `audit` and `verify-proof`: on real daemons' ledgers, and on those of operators who lie.

mod administration;
mod alarms;
mod bundles;
mod cosignatures;
mod dishonest;
mod entries;
mod fixture;
mod framing;
mod live;
mod payments;
mod policy;
mod witnesses;

use ca2ad_profile::chain::Chain;
use ca2ad_tests::{Ask, Audited, Auditor, Decided, Root, Scribe, terms};

/// A planner that may "research", "read" and "write", a researcher to which it can pass on "read", and a database.
struct World {
    root: Root,
    auditor: Auditor,
    planner: Scribe,
    researcher: Scribe,
    database: Scribe,
    granted: Chain,
    onward: Chain,
}

impl World {
    fn new() -> Self {
        let root = Root::generate();
        let planner = Scribe::new("planner", &[]);
        let (researcher, database) =
            (Scribe::new("researcher", &["research"]), Scribe::new("database", &["read", "write"]));
        let granted = root.issue(planner.key(), &["research", "read", "write"]);
        let onward = granted.delegate(&planner.identity, terms(researcher.key(), &["read"])).unwrap();
        let mut auditor = Auditor::new(root.public());
        [&planner, &researcher, &database].into_iter().for_each(|scribe| auditor.know(&scribe.name, scribe.key()));
        Self { root, auditor, planner, researcher, database, granted, onward }
    }

    /// An admitted task, in which the researcher reads, is refused a write, and reads again.
    fn after_a_task() -> Self {
        let mut world = Self::new();
        let admitted = world.assign("research");
        for capability in ["read", "write", "read"] {
            world.query(world.ask(capability).continuing(&admitted));
        }
        world
    }

    /// The planner calls the researcher.
    fn assign(&mut self, capability: &str) -> Decided {
        let ask = Ask { onward: Some(self.onward.leaf().clone()), ..Ask::new(&self.granted, capability) };
        self.planner.call(&mut self.researcher, ask)
    }

    /// Under the researcher's chain.
    fn ask(&self, capability: &str) -> Ask {
        Ask::new(&self.onward, capability)
    }

    /// The researcher calls the database.
    fn query(&mut self, ask: Ask) -> Decided {
        self.researcher.call(&mut self.database, ask)
    }

    #[track_caller]
    fn audit(&self) -> Audited {
        self.auditor.audit_scribes(&[&self.planner, &self.researcher, &self.database])
    }

    /// With a fourth ledger.
    #[track_caller]
    fn audit_with(&self, other: &Scribe) -> Audited {
        let bundles = [
            ("planner", &self.planner),
            ("researcher", &self.researcher),
            ("database", &self.database),
            ("other", other),
        ];
        self.auditor.audit_bytes(&bundles.map(|(name, scribe)| (name, scribe.bundle())))
    }

    /// An agent that the auditor knows, with a chain of its own for "read".
    fn stranger(&mut self) -> (Scribe, Chain) {
        let mallory = Scribe::new("mallory", &["read"]);
        self.auditor.know("mallory", mallory.key());
        let chain = self.root.issue(mallory.key(), &["read", "research"]);
        (mallory, chain)
    }
}

/// Each hop as its depth, capability and result.
fn shape(audited: &Audited) -> Vec<String> {
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    audited
        .hops()
        .iter()
        .map(|hop| format!("{} {} {}", hop["depth"], text(&hop["capability"]), text(&hop["result"])))
        .collect()
}
