//! An audit as one offline page. The scripts in `page/` draw it from the data that this writes.
//!
//! Outside text reaches the file only as JSON that has no `<`, or as base64, and the page only as text nodes.

mod chunk;
mod target;

use std::io::{self, Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use ca2ad_audit::view::{Hop, Report};
use ca2ad_profile::{crypto::Digest, json};
pub use target::Target;

/// How every report starts, before its format's version.
const SIGNATURE: &str = "<!doctype html>\n<!-- ca2ad-report ";

/// What a browser still opens in seconds.
const MAX_HOPS: u64 = 100_000;
/// Of what a browser keeps for the hops.
const MAX_BYTES: usize = 256 << 20;

const STYLE: &str = include_str!("page/style.css");
const BODY: &str = include_str!("page/body.html");
const DAGRE: &str = concat!("/*\n", include_str!("dagre/LICENSE"), "*/\n", include_str!("dagre/dagre.min.js"));
/// One scope, in which each file may use those before it. A new section is a file here, an element in `body.html` and
/// a call in `main.js`.
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("page/text.js"),
    include_str!("page/parts.js"),
    include_str!("page/hops.js"),
    include_str!("page/verdict.js"),
    include_str!("page/evidence.js"),
    include_str!("page/fold.js"),
    include_str!("page/graph.js"),
    include_str!("page/layout.js"),
    include_str!("page/tasks.js"),
    include_str!("page/timeline.js"),
    include_str!("page/search.js"),
    include_str!("page/payments.js"),
    include_str!("page/bundles.js"),
    include_str!("page/main.js"),
);

/// Returns how many hops the page has. The summary comes before them, so that it shows while they load.
fn write(to: &mut impl Write, report: &Report, hops: impl Iterator<Item = io::Result<Hop>>) -> io::Result<u64> {
    let (style, dagre, script) = (source(STYLE), source(DAGRE), source(SCRIPT));
    let ((_, verdict), version) = (super::terminal::verdict_words(report), env!("CARGO_PKG_VERSION"));
    let summary = json::to_ascii(&serde_json::to_string(report)?).replace('<', "\\u003c");
    write!(
        to,
        r#"{SIGNATURE}1 -->
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src {style}; script-src {dagre} {script}; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="ca2actl {version}">
<link rel="icon" href="data:,">
<title>{verdict}: ca2ad audit</title>
<style>{STYLE}</style>
<noscript><p>{verdict}. The rest of this report needs JavaScript.</p></noscript>
{BODY}
<script type="application/json" id="summary">{summary}</script>
<script>{DAGRE}</script>
<script>{SCRIPT}</script>
"#
    )?;
    let shown = chunk::write_all(to, hops, MAX_HOPS, MAX_BYTES)?;
    // A copy that lacks this was cut short, and says so.
    writeln!(to, r#"<div id="end" hidden></div>"#)?;
    Ok(shown)
}

/// As a content security policy names it.
fn source(text: &str) -> String {
    format!("'sha256-{}'", STANDARD.encode(Digest::of(text.as_bytes()).0))
}
