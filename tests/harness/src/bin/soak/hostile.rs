//! Clients that misbehave, each in one way, over and over. Each returns what came of its attempt.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use ca2ad_a2a::routes::TASK_PATH;
use ca2ad_api::v1::{Binding, FollowEntriesRequest, ListEntriesRequest};
use ca2ad_profile::crypto::random;
use ca2ad_tests::{Client, Root};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::sleep,
};

use crate::{
    holder::Holder,
    world::{ROGUE, World, head, response},
};

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    /// From ever new addresses.
    Junk,
    Oversized,
    UntrustedChain,
    Replay,
    RefusalsUnderNewKeys,
    HangUp,
    ManyConnections,
    SlowHeaders,
    SlowBodies,
    SlowReader,
    LocalJunk,
    UnreadStreams,
}

/// Each with its pause in milliseconds, and an outcome that shows that it reached what it aims at.
pub const KINDS: [(Kind, u64, &str); 12] = [
    (Kind::Junk, 40, "200"),
    (Kind::Oversized, 1000, "413"),
    (Kind::UntrustedChain, 500, "UNTRUSTED_DELEGATION_ROOT"),
    (Kind::Replay, 2000, "HOLDER_PROOF_INVALID"),
    (Kind::RefusalsUnderNewKeys, 300, "OVERLOADED"),
    (Kind::HangUp, 500, "left"),
    (Kind::ManyConnections, 5000, "closed"),
    (Kind::SlowHeaders, 100, "cut off"),
    (Kind::SlowBodies, 100, "408 and 429"),
    (Kind::SlowReader, 100, "left"),
    (Kind::LocalJunk, 1000, "answered"),
    (Kind::UnreadStreams, 100, "OVERLOADED"),
];

pub async fn misbehave(world: Arc<World>, kind: Kind, pause: Duration) {
    let holder = Holder::under(&world.root);
    loop {
        let outcome = attempt(&world, kind, &holder).await.unwrap_or_else(|_| "no answer".to_owned());
        world.count(format!("{kind:?}: {outcome}"));
        sleep(pause).await;
    }
}

async fn attempt(world: &World, kind: Kind, holder: &Holder) -> Result<String> {
    let (source, [a, b, c]) = ([65, 0, 1 + kind as u8], random());
    let request = async |holder: &Holder, capability| {
        holder.request(&world.offer(source, "nonce").await?, capability, Some(b"payload"))
    };
    Ok(match kind {
        Kind::Junk => {
            let junk = [b"[".repeat(1000), random::<500>().into(), br#"{"a": 1, "a": 2}"#.into(), Vec::new()];
            response(world.send([66, a, b], "POST /", &junk[usize::from(c) % junk.len()]).await?).await?.0.to_string()
        }
        Kind::Oversized => {
            let mut stream = world.connect(source).await?;
            stream.write_all(head("POST /", 60 << 20).as_bytes()).await?;
            let mut line = [0; 12];
            stream.read_exact(&mut line).await?;
            String::from_utf8_lossy(&line[9..]).into()
        }
        Kind::UntrustedChain => {
            decide(world, source, &request(&Holder::under(&Root::generate()), "search").await?).await?
        }
        Kind::Replay => {
            let request = request(holder, "search").await?;
            decide(world, source, &request).await?;
            decide(world, source, &request).await?
        }
        Kind::RefusalsUnderNewKeys => decide(world, source, &request(&holder.delegate()?, "write").await?).await?,
        Kind::HangUp => {
            let _stream = world.send(source, &format!("POST {TASK_PATH}"), &request(holder, "search").await?).await?;
            sleep(Duration::from_millis(u64::from(a % 16))).await;
            "left".into()
        }
        Kind::ManyConnections => {
            let mut open = Vec::new();
            for _ in 0..120 {
                open.push(world.connect(source).await?);
            }
            let is_closed = world.offer(source, "nonce").await.is_err();
            sleep(Duration::from_secs(2)).await;
            if is_closed { "closed" } else { "served" }.into()
        }
        Kind::SlowHeaders => {
            let mut stream = world.connect(source).await?;
            stream.write_all(b"POST / HTTP/1.1\r\nX: ").await?;
            while stream.write_all(b"a").await.is_ok() {
                sleep(Duration::from_millis(500)).await;
            }
            "cut off".into()
        }
        Kind::SlowBodies => {
            let (mut open, mut statuses) = (Vec::new(), std::collections::BTreeSet::new());
            for _ in 0..30 {
                let mut stream = world.connect(source).await?;
                stream.write_all(&[head("POST /", 100_000).as_bytes(), &[b' '; 10_000]].concat()).await?;
                open.push(stream);
            }
            for stream in open {
                statuses.insert(response(stream).await?.0.to_string());
            }
            Vec::from_iter(statuses).join(" and ")
        }
        Kind::SlowReader => {
            let message = json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "much"}]});
            let call = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}});
            let _stream = world.send(source, "POST /", call.to_string().as_bytes()).await?;
            sleep(Duration::from_secs(12)).await;
            "left".into()
        }
        Kind::LocalJunk => {
            let rogue = Client::new(&world.socket).named(ROGUE);
            let junk = vec![b'['; usize::from(a) << 12];
            let listed = rogue.list_entries(ListEntriesRequest::default()).await;
            listed.and(rogue.decide(Binding::A2a, &junk).await).map_or("no answer", |_| "answered").into()
        }
        Kind::UnreadStreams => {
            // As a reader of the whole ledger, so that every commit adds to what it leaves unread.
            let (reader, mut streams) = (Client::new(&world.socket), Vec::new());
            for _ in 0..5 {
                streams.push(reader.follow_entries(FollowEntriesRequest::default()).await);
            }
            sleep(Duration::from_secs(if streams[0].is_ok() { 10 } else { 1 })).await;
            let code = streams.into_iter().find_map(Result::err).map(|fault| fault.code);
            code.filter(|code| !code.is_empty()).unwrap_or_else(|| "no answer".to_owned())
        }
    })
}

/// What a hostile caller is told was recorded must be there too.
async fn decide(world: &World, source: [u8; 3], request: &[u8]) -> Result<String> {
    let verdict: Value = serde_json::from_slice(&world.task(source, request).await?.1)?;
    let record_id = verdict["record"]["record_id"].as_str();
    world.state().decided.extend(record_id.map(str::to_owned));
    Ok(verdict["error"]["code"].as_str().unwrap_or("admitted").to_owned())
}
