//! Keeping a ledger for years: `ca2actl ledger verify`, `backup`, `restore`, `archive` and `salvage`.

mod archive;
mod backup;
mod damage;
#[allow(dead_code, unused_imports, reason = "shared with the daemon's other tests")]
#[path = "../daemon/holder.rs"]
mod holder;
#[allow(dead_code, unused_imports, reason = "shared with the daemon's other tests")]
#[path = "../daemon/support.rs"]
mod support;
mod verify;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use ca2ad_ledger::segment::{Body, Frame, HEADER_BYTES, Header};
use ca2ad_profile::revocation::Statement;
use support::*;

const ARCHIVE: &str = "ledger archive --state-dir state --to archive";
const BACKUP: &str = "ledger backup --state-dir state --to backup";
const VERIFY: &str = "ledger verify --state-dir state";
const FIRST: &str = "state/log/00000000000000000000.seg";

/// A callee with two sealed segments and an open one. The first holds the revocation of the chain.
async fn history() -> (Pair, Chain) {
    history_with(|_| {}).await
}

async fn history_with(adjust: impl FnOnce(&mut Node)) -> (Pair, Chain) {
    let pair = Pair::start_with(|_, callee| adjust(callee)).await;
    let revoked = revoke_one(&pair).await;
    for _ in 0..2 {
        calls(&pair, 9).await;
        pair.researcher.seal_segment(default()).await.unwrap();
    }
    calls(&pair, 2).await;
    (pair, revoked)
}

async fn calls(pair: &Pair, count: usize) {
    let holder = Holder::under(&pair.root);
    for _ in 0..count {
        let admission = admitted(&pair.researcher, &holder.request(&pair.researcher, b"question").await).await;
        release(&pair.researcher, &admission.admission).await;
    }
}

/// A new chain that the callee knows to be revoked.
async fn revoke_one(pair: &Pair) -> Chain {
    let chain = Holder::under(&pair.root).chain;
    import(&pair.researcher, &Statement::sign(&pair.root.key, chain.leaf().digest(), now())).await.unwrap();
    chain
}

async fn assert_revoked(pair: &Pair, chain: &Chain) {
    assert_eq!(code(support::verify(&pair.researcher, chain).await), "CREDENTIAL_REVOKED");
}

/// Runs a line that must fail with this code. Returns the message.
async fn fails(node: &Node, line: &str, code: &str) -> String {
    let exit = Process::run(&mut node.ctl(line)).await;
    let error = &parse(exit.stdout.as_bytes())["error"];
    assert_eq!(
        (exit.code, &error["code"]),
        (Some(if code == "USAGE" { 2 } else { 1 }), &json!(code)),
        "{line}: {exit:?}"
    );
    error["message"].as_str().unwrap().to_owned()
}

/// Runs a shell line in the node's folder.
fn sh(node: &Node, line: &str) {
    assert!(Command::new("sh").args(["-ec", line]).current_dir(node.path("")).status().unwrap().success(), "{line}");
}

fn contents(node: &Node, folder: &str) -> Vec<(Vec<u8>, PathBuf)> {
    files_under(&node.path(folder)).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect()
}

fn last_segment(node: &Node, folder: &str) -> PathBuf {
    files_under(&node.path(folder).join("log")).into_iter().rfind(|path| path.extension().unwrap() == "seg").unwrap()
}

/// Flips a bit of the file's first admission.
fn rot(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let at = find(&bytes, b"\"admission\"").unwrap();
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

/// Changes every admission, and makes the checksums fit.
fn forge(path: &Path) {
    rewrite(path, |frame, write| match frame.body {
        Body::Entry(entry) => {
            let entry = String::from_utf8_lossy(entry).replace("record-1", "record-2");
            write(Frame { body: Body::Entry(entry.as_bytes()), ..frame })
        }
        _ => write(frame),
    });
}

/// Writes a segment again with good checksums, and with the frames that `edit` makes of each one.
fn rewrite(path: &Path, mut edit: impl FnMut(Frame, &mut dyn FnMut(Frame))) {
    let bytes = fs::read(path).unwrap();
    let (header, mut rest) = (Header::decode(&bytes).unwrap(), &bytes[HEADER_BYTES..]);
    let mut written = header.encode();
    while !rest.is_empty() {
        let frame;
        (frame, rest) = Frame::decode(header.log_id, rest).unwrap();
        edit(frame, &mut |frame| frame.encode(header.log_id, &mut written));
    }
    assert_ne!(written, bytes, "the edit changed nothing");
    fs::write(path, written).unwrap();
}
