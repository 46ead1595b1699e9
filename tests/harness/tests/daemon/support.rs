//! What most modules need, including the API's types.

use std::{
    fs,
    path::{Path, PathBuf},
};

pub use ca2ad_api::v1::{admit_response::Decision, finish_call_response::Outcome, *};
pub use ca2ad_profile::{
    chain::Chain,
    credential::Terms,
    crypto::{Digest, PublicKey, SigningKey},
    extension::URI as EXTENSION,
    message::URI as PROFILE,
};
pub use ca2ad_tests::*;
pub use serde_json::{Value, json};
use tonic::Streaming;

pub use crate::holder::Holder;

pub fn default<T: Default>() -> T {
    T::default()
}

pub fn parse(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}

pub fn bytes(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap()
}

/// A JSON document after a change.
pub fn edited(document: &[u8], edit: impl FnOnce(&mut Value)) -> Vec<u8> {
    let mut value = parse(document);
    edit(&mut value);
    assert_ne!(value, parse(document), "the edit changed nothing");
    bytes(&value)
}

/// A request with another value under one of the profile's keys.
pub fn with_key(message: &[u8], key: &str, value: Value) -> Vec<u8> {
    edited(message, |message| message["metadata"][format!("{PROFILE}/{key}")] = value)
}

pub fn remove(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().unwrap().remove(key).unwrap()
}

#[track_caller]
pub fn assert_mentions(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "{wanted:?} is not in {text:?}");
}

pub fn search() -> PrepareCallRequest {
    task("search", b"question")
}

pub fn under(chain: &Chain) -> Option<Authority> {
    Some(Authority { source: Some(authority::Source::Chain(chain.to_bytes().to_vec())) })
}

pub async fn admitted(callee: &Client, message: &[u8]) -> Admitted {
    match callee.decide(Binding::Reference, message).await.unwrap() {
        Decision::Admitted(admitted) => admitted,
        other => panic!("not admitted: {other:?}"),
    }
}

pub async fn refused(callee: &Client, message: &[u8]) -> Refused {
    refused_under(Binding::Reference, callee, message).await
}

pub async fn refused_under(binding: Binding, callee: &Client, message: &[u8]) -> Refused {
    match callee.decide(binding, message).await.unwrap() {
        Decision::Refused(refused) => refused,
        other => panic!("not refused: {other:?}"),
    }
}

/// The planner's search, prepared and admitted.
pub async fn admitted_search(pair: &Pair) -> (PrepareCallResponse, Admitted) {
    let prepared = pair.planner.prepare(&pair.researcher, search()).await.unwrap();
    let admitted = admitted(&pair.researcher, &prepared.message).await;
    (prepared, admitted)
}

pub async fn verify(agent: &Client, chain: &Chain) -> Rpc<VerifyChainResponse> {
    agent.verify_chain(VerifyChainRequest { chain: chain.to_bytes().to_vec(), ..default() }).await
}

/// Asks for a credential that lasts as long as the config allows.
pub fn delegation(subject: PublicKey, scope: &[&str]) -> DelegateRequest {
    let subject = Some(delegate_request::Subject::SubjectKey(subject.to_string()));
    DelegateRequest { subject, scope: strings(scope), ..default() }
}

pub async fn delegated(agent: &Client, request: DelegateRequest) -> Chain {
    Chain::from_file(&agent.delegate(request).await.unwrap().chain.unwrap().json).unwrap()
}

/// A `delegation` table that stands in no test's way.
pub fn free_delegation() -> Value {
    json!({"to": ["*"], "scope": ["search", "write"], "max_lifetime": "1h"})
}

pub async fn import(agent: &Client, revocations: &impl serde::Serialize) -> Rpc<u32> {
    Ok(agent.import_revocations(ImportRevocationsRequest { revocations: bytes(revocations), ..default() }).await?.added)
}

pub async fn release(agent: &Client, handle: &str) {
    agent.release(ReleaseRequest { handles: strings(&[handle]), ..default() }).await.unwrap();
}

pub async fn reply(callee: &Client, admission: &str, plaintext: &[u8]) -> Rpc<Verdict> {
    let request = ReplyRequest { admission: admission.into(), plaintext: plaintext.into(), ..default() };
    Ok(callee.reply(request).await?.verdict.unwrap())
}

pub async fn seal_to_peer(agent: &Client, peer: &str, plaintext: &[u8]) -> Rpc<Vec<u8>> {
    let recipient = Some(seal_request::Recipient::Peer(peer.into()));
    Ok(agent.seal(SealRequest { recipient, plaintext: plaintext.into(), ..default() }).await?.sealed)
}

pub async fn get_entry(reader: &Client, index: u64) -> Rpc<Entry> {
    let selector = Some(get_entry_request::Selector::Index(index));
    Ok(reader.get_entry(GetEntryRequest { selector, ..default() }).await?.entry.unwrap())
}

pub async fn body_at(reader: &Client, index: u64, kind: &str) -> Value {
    let entry = get_entry(reader, index).await.unwrap();
    assert_eq!(entry.kind, kind);
    parse(&entry.json)["body"].take()
}

/// The bodies of every entry of a kind, oldest first.
pub async fn bodies(reader: &Client, kind: &str) -> Vec<Value> {
    let entries = reader.entries(EntryFilter { kinds: strings(&[kind]), ..default() }).await;
    entries.iter().map(|entry| parse(&entry.json)["body"].take()).collect()
}

pub async fn checkpoint(node: &Node) -> Checkpoint {
    node.status().await.checkpoint.unwrap()
}

pub async fn export(node: &Node, start_index: u64) -> (Vec<Entry>, Checkpoint) {
    let mut stream = node.client("").export(ExportRequest { start_index, ..default() }).await.unwrap();
    let mut entries = Vec::new();
    loop {
        match next(&mut stream).await.unwrap().expect("an export ends with a checkpoint").item.unwrap() {
            export_response::Item::Entry(entry) => entries.push(entry),
            export_response::Item::Checkpoint(checkpoint) => {
                assert_eq!(next(&mut stream).await, Ok(None));
                return (entries, checkpoint);
            }
        }
    }
}

pub async fn next<T>(stream: &mut Streaming<T>) -> Rpc<Option<T>> {
    Ok(tokio::time::timeout(DEADLINE, stream.message()).await.expect("the stream went quiet")?)
}

/// Reads a stream until it fails, and gives the code.
pub async fn ending<T>(stream: &mut Streaming<T>) -> String {
    loop {
        match next(stream).await {
            Ok(item) => assert!(item.is_some(), "the stream ended without an error"),
            Err(fault) => return fault.code,
        }
    }
}

pub fn tree_hash(digest: &str) -> tlog_tiles::Hash {
    tlog_tiles::Hash(digest.parse::<Digest>().unwrap().0)
}

pub fn tree_proof(hashes: &[Vec<u8>]) -> Vec<tlog_tiles::Hash> {
    hashes.iter().map(|hash| tlog_tiles::Hash(hash.as_slice().try_into().unwrap())).collect()
}

/// The node proves that its log still starts with the one that `old` covered.
pub async fn assert_extends(node: &Node, old: &Checkpoint) {
    let request = ProveConsistencyRequest { old_size: old.size, ..default() };
    let ProveConsistencyResponse { proof, checkpoint } = node.client("").prove_consistency(request).await.unwrap();
    let new = checkpoint.unwrap();
    tlog_tiles::check_tree(&tree_proof(&proof), new.size, tree_hash(&new.root), old.size, tree_hash(&old.root))
        .unwrap();
}

/// Every file in a folder and below it, in order.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

pub fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    haystack.windows(needle.len()).position(|window| window == needle)
}

/// The start must fail with status 1. Gives what the daemon said.
pub async fn failed_start(node: &mut Node) -> String {
    let exit = node.try_start().await.expect_err("the daemon should not have started");
    assert_eq!(exit.code, Some(1), "{}", exit.stderr);
    exit.stderr
}
