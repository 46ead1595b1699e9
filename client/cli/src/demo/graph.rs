//! The verified graph, and its picture.

use std::collections::BTreeMap;

use ca2ad_profile::{
    credential::Scope,
    crypto::{Digest, PublicKey},
};
use serde::Serialize;

use crate::show::{self, BOLD, CYAN, DIM, GREEN, RED, clean, paint};

#[derive(Serialize)]
pub struct Graph {
    pub root: PublicKey,
    /// Each calls the next.
    pub agents: Vec<Vertex>,
}

#[derive(Serialize)]
pub struct Vertex {
    pub name: &'static str,
    pub identity_key: PublicKey,
    /// Its credential's scope. The last agent has none, and shows what it allowed its caller.
    pub scope: Scope,
    pub delegated_until: Option<u64>,
    pub revoked: bool,
    pub calls: Vec<Edge>,
    /// The daemon's own count, which no ledger backs.
    pub unrecorded_refusals: BTreeMap<String, u64>,
}

#[derive(Serialize)]
pub struct Edge {
    pub call_id: Digest,
    pub capability: String,
    pub refused_with: Option<String>,
    /// The entry that the callee's receipt proves.
    pub callee_entry: Option<u64>,
}

pub fn draw(graph: &Graph) -> String {
    let every: Scope = graph.agents.iter().flat_map(|agent| agent.scope.clone()).collect();
    let mut lines = vec![heading("◆", "root", graph.root)];
    for (at, agent) in graph.agents.iter().enumerate() {
        if let Some(end) = agent.delegated_until {
            let revoked = if agent.revoked { format!(", {}", paint(RED, "since revoked")) } else { String::new() };
            lines.push(format!("│  delegates for {}{revoked}", show::span(end.saturating_sub(show::now()))));
        }
        lines.push("▼".to_owned());
        lines.push(format!("{}   {}", heading("●", agent.name, agent.identity_key), narrowed(&agent.scope, &every)));
        if let Some(callee) = graph.agents.get(at + 1) {
            lines.extend(agent.calls.iter().map(|edge| call(edge, callee.name)));
        }
        for (code, times) in &agent.unrecorded_refusals {
            let note = paint(DIM, "unproven, so only counted");
            let requests = format!("turned away {times}");
            lines.push(format!("   {} {requests:<22} {} {note}", paint(RED, "✗"), refusal(code)));
        }
    }
    lines.iter().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}

fn heading(mark: &str, name: &str, key: PublicKey) -> String {
    format!("{} {} {}", paint(CYAN, mark), paint(BOLD, format_args!("{name:<12}")), paint(DIM, show::short(key)))
}

/// Each capability keeps its column, and one that was dropped leaves dots.
fn narrowed(scope: &Scope, every: &Scope) -> String {
    let cell = |capability: &String| match scope.contains(capability) {
        true => paint(CYAN, clean(capability)),
        false => paint(DIM, "·".repeat(capability.len())),
    };
    every.iter().map(cell).collect::<Vec<_>>().join("  ")
}

fn call(edge: &Edge, callee: &str) -> String {
    let (mark, result) = match &edge.refused_with {
        None => (paint(GREEN, "✓"), paint(GREEN, format_args!("{:<21}", "admitted"))),
        Some(code) => (paint(RED, "✗"), refusal(code)),
    };
    let proof = match edge.callee_entry {
        Some(index) => format!("receipt for entry {index}"),
        None => "the caller's word alone".to_owned(),
    };
    format!("├─ {mark} {:<8} → {callee:<10}  {result} {}", clean(&edge.capability), paint(DIM, proof))
}

fn refusal(code: &str) -> String {
    paint(RED, format_args!("{:<21}", clean(code)))
}
