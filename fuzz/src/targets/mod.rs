mod a2a;
mod ap2;
mod audit;
mod ca2a;
mod evidence;
mod fleet;
mod json;
mod ledger;
mod settings;

use crate::Target;

pub const TARGETS: [Target; 8] = [
    Target { name: "ledger", cases: &[ledger::CASES, fleet::CASES] },
    Target { name: "a2a", cases: &[a2a::CASES] },
    Target { name: "ap2", cases: &[ap2::CASES] },
    Target { name: "evidence", cases: &[evidence::CASES] },
    Target { name: "audit", cases: &[audit::CASES] },
    Target { name: "settings", cases: &[settings::CASES] },
    Target { name: "ca2a", cases: &[ca2a::CASES] },
    Target { name: "json", cases: &[json::CASES] },
];
