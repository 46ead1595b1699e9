//! Hops go into the page a few at a time, twice: as rows that it reads at once, and in full for when one is opened.
//! `page/hops.js` reads both.

use std::io::{self, Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use ca2ad_audit::view::{Hop, Party};
use flate2::{Compression, write::ZlibEncoder};

const HOPS: usize = 128;
const BYTES: usize = 1 << 20;

/// Two lists of JSON, a hop to a line.
#[derive(Default)]
struct Chunk {
    hops: usize,
    rows: Vec<u8>,
    evidence: Vec<u8>,
}

/// Stops at either limit, and returns how many hops it wrote. It holds one chunk at a time.
pub fn write_all(
    to: &mut impl Write,
    hops: impl Iterator<Item = io::Result<Hop>>,
    max_hops: u64,
    max_bytes: usize,
) -> io::Result<u64> {
    let (mut chunk, mut written, mut bytes) = (Chunk::default(), 0, 0);
    for hop in hops {
        chunk.push(&hop?)?;
        written += 1;
        if chunk.hops == HOPS || chunk.evidence.len() >= BYTES {
            bytes += std::mem::take(&mut chunk).write(to)?;
        }
        if written == max_hops || bytes >= max_bytes {
            break;
        }
    }
    chunk.write(to).map(|_| written)
}

impl Chunk {
    fn push(&mut self, hop: &Hop) -> io::Result<()> {
        let entries: Vec<_> = hop.entries.iter().map(|at| (at.bundle, at.entry)).collect();
        let row = (
            (hop.depth, hop.task_hops, hop.task_class),
            (hop.call_id, &hop.record_id, &hop.capability, hop.time_ms),
            (party(&hop.caller), party(&hop.callee)),
            (hop.result, &hop.code, hop.basis, hop.class, &hop.findings, entries),
        );
        serde_json::to_writer(&mut self.rows, &row)?;
        serde_json::to_writer(&mut self.evidence, hop)?;
        self.rows.push(b'\n');
        self.evidence.push(b'\n');
        self.hops += 1;
        Ok(())
    }

    /// Returns the bytes that a browser keeps for it: what is written, and its rows inflated.
    fn write(self, to: &mut impl Write) -> io::Result<usize> {
        if self.hops == 0 {
            return Ok(0);
        }
        let (rows, evidence) = (pack(&self.rows)?, pack(&self.evidence)?);
        writeln!(to, r#"<script type="text/plain" class="rows">{rows}</script>"#)?;
        writeln!(to, r#"<script type="text/plain" class="in-full">{evidence}</script>"#)?;
        Ok(rows.len() + evidence.len() + self.rows.len())
    }
}

fn party(party: &Party) -> impl serde::Serialize {
    (party.key, &party.name, party.listed)
}

fn pack(bytes: &[u8]) -> io::Result<String> {
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::default());
    deflater.write_all(bytes)?;
    Ok(STANDARD.encode(deflater.finish()?))
}

#[cfg(test)]
mod tests {
    use std::iter;

    use ca2ad_audit::{
        Class,
        view::{Basis, HopResult, Records},
    };
    use ca2ad_profile::{crypto::Digest, offer::Assurance};
    use serde_json::json;

    use super::*;

    fn hop(reason_bytes: usize) -> io::Result<Hop> {
        let key = "3b6a27bcceb6a42d62a3a8d02a6f0d73653215771de243a63ac048a18b59da29";
        let body = json!({
            "domain": "", "audience": key, "challenge": "", "credential_id": "", "subject": key,
            "requested_capability": "read", "record_id": "1",
        });
        let holder_proof = serde_json::from_value(json!({"body": body, "signature": "0".repeat(128)}))?;
        let party = || Party { key: None, name: None, listed: false, assurance: Assurance::Software };
        Ok(Hop {
            task: 0,
            task_hops: 1,
            task_class: Class::Proved,
            depth: 0,
            parent: None,
            class: Class::Proved,
            findings: Vec::new(),
            call_id: Digest::of(b"call"),
            record_id: "1".to_owned(),
            capability: "read".to_owned(),
            time_ms: 0,
            caller: party(),
            callee: party(),
            result: HopResult::Refused,
            basis: Basis::Receipt,
            code: None,
            reason: Some("x".repeat(reason_bytes)),
            chain: Vec::new(),
            effective_scope: None,
            onward: None,
            entries: Vec::new(),
            records: Records { holder_proof, link: None, trace: None, receipt: None, appended: Vec::new() },
        })
    }

    /// How many of 1,000 hops are written, and in how many chunks.
    fn written(reason_bytes: usize, max_hops: u64, max_bytes: usize) -> (u64, usize) {
        let mut page = Vec::new();
        let hops = write_all(&mut page, iter::repeat_with(|| hop(reason_bytes)).take(1000), max_hops, max_bytes);
        (hops.unwrap(), String::from_utf8(page).unwrap().matches(r#"class="rows""#).count())
    }

    #[test]
    fn writing_stops_at_either_limit() {
        assert_eq!(written(0, 2000, usize::MAX), (1000, 8));
        assert_eq!(written(0, 130, usize::MAX), (130, 2));
        assert_eq!(written(0, 2000, 1), (128, 1));
    }

    #[test]
    fn large_hops_make_short_chunks() {
        assert_eq!(written(BYTES / 2, 4, usize::MAX), (4, 2));
    }
}
