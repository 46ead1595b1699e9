//! The host reads the state folder and the logs, and must find nothing in them.

use std::{collections::HashSet, fs};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use ca2ad_profile::crypto::{ChannelSecret, SecretKey, random};

use crate::support::*;

const TASK: &[u8] = b"The task that only its callee may read.";
const REPLY: &[u8] = b"The reply that only its caller may read.";
const CHUNK: &[u8] = b"A chunk that only its caller may read.";
const DATA: &[u8] = b"Data that only its recipient may read.";

/// Some bytes, and whatever their runs of hex, base64 or decimal bytes decode to, two layers deep.
struct Haystack(HashSet<Vec<u8>>);

impl Haystack {
    fn of(sources: impl IntoIterator<Item = Vec<u8>>) -> Self {
        let mut layers: HashSet<_> = sources.into_iter().collect();
        for _layer in 0..2 {
            let decoded: Vec<_> = layers.iter().flat_map(|layer| decodings(layer)).collect();
            layers.extend(decoded);
        }
        Self(layers)
    }

    fn holds(&self, needle: &[u8]) -> bool {
        self.0.iter().any(|layer| find(layer, needle).is_some())
    }

    /// The public keys of everything that could be a private key, in hex.
    fn public_keys(&self) -> HashSet<String> {
        // Text and padding are skipped: fewer than one random key in a billion looks like either.
        let could_be_random =
            |window: &&[u8]| !window.is_ascii() && window.iter().filter(|byte| **byte == 0).count() < 8;
        let windows: HashSet<_> = self.0.iter().flat_map(|layer| layer.windows(32)).filter(could_be_random).collect();
        let secrets = windows.into_iter().map(|window| SecretKey::from_slice(window).unwrap());
        secrets
            .flat_map(|secret| {
                [SigningKey::from_seed(&secret).public().to_string(), ChannelSecret::new(secret).public().to_string()]
            })
            .collect()
    }
}

/// A run may start in the middle of a byte, so each is decoded from every offset.
fn decodings(text: &[u8]) -> Vec<Vec<u8>> {
    let runs = |belongs: fn(&u8) -> bool| text.split(move |byte| !belongs(byte)).filter(|run| run.len() >= 32);
    let whole_groups =
        |run: &[u8], skip: usize, group: usize| run[skip..][..(run.len() - skip) / group * group].to_vec();
    let mut decoded = Vec::new();
    for run in runs(u8::is_ascii_hexdigit) {
        decoded.extend((0..2).map(|skip| hex::decode(whole_groups(run, skip, 2)).unwrap()));
    }
    let base64 = runs(|byte| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte));
    for run in base64.filter(|run| !run.iter().all(u8::is_ascii_hexdigit)) {
        let run = format!("{}AAA", String::from_utf8_lossy(run)).replace('-', "+").replace('_', "/");
        decoded.extend((0..4).map(|skip| STANDARD.decode(whole_groups(run.as_bytes(), skip, 4)).unwrap()));
    }
    for run in runs(|byte| byte.is_ascii_digit() || b", ".contains(byte)) {
        decoded.push(String::from_utf8_lossy(run).split(',').filter_map(|number| number.trim().parse().ok()).collect());
    }
    decoded
}

#[test]
fn the_search_finds_a_planted_key_or_plaintext_in_every_encoding() {
    type Encoding = fn(&[u8]) -> Vec<u8>;
    let encodings: [Encoding; 7] = [
        |secret| secret.to_vec(),
        |secret| hex::encode(secret).into(),
        |secret| format!("a{}", hex::encode_upper(secret)).into(),
        |secret| STANDARD.encode([b"x", secret].concat()).into(),
        |secret| format!("key{}", URL_SAFE_NO_PAD.encode(secret)).into(),
        |secret| URL_SAFE_NO_PAD.encode(json!({"seed": hex::encode(secret)}).to_string()).into(),
        |secret| format!("{secret:?}").into(),
    ];
    for encode in encodings {
        let secret = SecretKey::generate();
        let planted = [&b"before: "[..], &encode(secret.expose()), b"; ", &encode(TASK), b". After."].concat();
        let haystack = Haystack::of([planted]);
        assert!(haystack.holds(TASK) && !haystack.holds(REPLY));
        let found = haystack.public_keys();
        assert!(found.contains(&SigningKey::from_seed(&secret).public().to_string()));
        assert!(found.contains(&ChannelSecret::new(secret).public().to_string()));
    }
}

/// Puts each plaintext through the daemons, on paths that succeed and on paths that fail.
async fn use_every_secret(pair: &Pair) {
    let (planner, researcher) = (&pair.planner, &pair.researcher);
    let parts = bytes(&json!({"parts": [{"text": str::from_utf8(TASK).unwrap()}]}));
    let request = PrepareCallRequest { binding: Binding::A2a.into(), message: parts, ..task("search", TASK) };
    call(planner, researcher, request, Some(REPLY)).await;
    refused(researcher, &planner.prepare(researcher, task("write", TASK)).await.unwrap().message).await;
    admitted(researcher, &Holder::under(&pair.root).request(researcher, TASK).await).await;
    refused(researcher, TASK).await;

    let (prepared, Admitted { admission, verdict, .. }) = admitted_search(pair).await;
    let call = prepared.call;
    planner
        .finish_call(FinishCallRequest { call: call.clone(), verdict, expect_chunks: true, ..default() })
        .await
        .unwrap();
    let chunk = SealChunkRequest { admission: admission.clone(), plaintext: CHUNK.into(), last: true, ..default() };
    let chunk = researcher.seal_chunk(chunk).await.unwrap().chunk;
    planner.open_chunk(OpenChunkRequest { call, chunk, ..default() }).await.unwrap();
    reply(researcher, &admission, REPLY).await.unwrap_err();

    let sealed = planner.seal(SealRequest { plaintext: DATA.into(), ..default() }).await.unwrap().sealed;
    planner.open(OpenRequest { sealed, ..default() }).await.unwrap();
}

#[tokio::test]
async fn no_plaintext_digest_of_one_or_private_key_is_in_the_state_folder_or_the_logs() {
    let mut pair = Pair::start_with(|caller, callee| {
        for node in [caller, callee] {
            node.env.insert("CA2AD_LOG", "trace".into());
        }
    })
    .await;
    crate::pins::demand(&mut pair, json!({"assurance": "software", "mutual": true})).await;
    use_every_secret(&pair).await;
    let caller_key = bodies(&pair.researcher, "admission").await[0]["caller"]["offer"]["channel_public_key"].take();

    let (mut public_keys, mut secrets, mut sources) = (vec![caller_key.as_str().unwrap().to_owned()], vec![], vec![]);
    for (node, agent) in [(&mut pair.caller, &pair.planner), (&mut pair.callee, &pair.researcher)] {
        let status = node.status().await;
        public_keys.extend([
            status.log_key,
            status.agents[0].identity_key.clone(),
            status.agents[0].channel_key.clone(),
        ]);
        public_keys.push(agent.rotate_identity(default()).await.unwrap().identity_key);
        let state_key = |node: &Node| hex::decode(fs::read_to_string(node.path("state.key")).unwrap().trim()).unwrap();
        secrets.push(state_key(node));
        write_state_key(&node.path("state.key"));
        secrets.push(state_key(node));
        agent.rekey(default()).await.unwrap();
        node.stop().await;
        assert_mentions(&node.log(), "TRACE");
        sources.push(node.log().into_bytes());
        sources.extend(files_under(&node.path("state")).iter().map(|file| fs::read(file).unwrap()));
    }
    let planted = SecretKey::from_slice(&random::<32>()).unwrap();
    sources[0].extend(hex::encode(planted.expose()).bytes());
    let haystack = Haystack::of(sources);

    assert!(haystack.holds(&pair.chain.digest().0), "the search does not see the ledger");
    for plaintext in [TASK, REPLY, CHUNK, DATA] {
        assert!(!haystack.holds(plaintext), "found {}", plaintext.escape_ascii());
        assert!(!haystack.holds(&Digest::of(plaintext).0), "found the digest of {}", plaintext.escape_ascii());
    }
    assert!(!secrets.iter().any(|secret| haystack.holds(secret)), "found a state key");
    let found = haystack.public_keys();
    assert!(found.contains(&SigningKey::from_seed(&planted).public().to_string()));
    for key in public_keys {
        assert!(!found.contains(&key), "found the private half of {key}");
    }
}

#[tokio::test]
async fn outside_text_cannot_forge_a_log_line_or_drive_a_terminal() {
    const HOSTILE: &str = "text\nFORGED line\r\u{1b}[2J\u{9b}2J\u{202e}";
    let mut pair = Pair::start_with(|caller, callee| {
        for node in [caller, callee] {
            node.env.insert("CA2AD_LOG", "ca2ad=trace".into());
        }
    })
    .await;
    let (planner, researcher) = (&pair.planner, &pair.researcher);
    let mut holder = Holder::of(|key| pair.root.issue(key, &["search", HOSTILE]));
    holder.record_id = HOSTILE.into();
    admitted(researcher, &holder.request(researcher, b"").await).await;
    holder.capability = HOSTILE.into();
    let request = holder.request(researcher, b"").await;
    let mut messages = Vec::new();
    for request in [
        with_key(&request, "delegation_chain", json!([{HOSTILE: 1}])),
        with_key(&request, "holder_proof", json!({"challenge": HOSTILE, "signature": HOSTILE})),
        format!("{{{key}: 1, {key}: 2}}", key = json!(HOSTILE)).into_bytes(),
        request,
    ] {
        messages.push(refused(researcher, &request).await.message);
    }

    let prepared =
        planner.prepare(researcher, PrepareCallRequest { record_id: HOSTILE.into(), ..search() }).await.unwrap();
    let verdict = Verdict { http_status: 403, body: bytes(&json!({"error": {"code": HOSTILE, "message": HOSTILE}})) };
    planner.finish(&prepared, Some(verdict)).await.unwrap();
    let ending_soon = Terms { not_after: Some(now() + 3600), ..terms(planner.key().await, &[HOSTILE]) };
    planner.install(&pair.root.issue_on(ending_soon)).await.unwrap();
    messages.extend(pair.caller.status().await.warnings);
    messages.push(planner.named(HOSTILE).describe(default()).await.unwrap_err().message);
    messages.push(planner.appraise(&researcher.named(HOSTILE)).await.unwrap_err().message);
    messages.push(planner.prepare(researcher, task("other\nFORGED", b"")).await.unwrap_err().message);
    pair.caller.config["limits"] = json!({HOSTILE: 1});
    pair.caller.reload().await.unwrap_err();
    pair.caller.signal(Signal::HUP);
    pair.caller.wait_for_log("reload failed").await;

    let logs = pair.caller.log() + &pair.callee.log();
    assert_mentions(&pair.callee.log(), "FORGED");
    for line in logs.split_terminator('\n') {
        assert!(line.starts_with(|first: char| first.is_ascii_digit()), "not the daemon's own line: {line:?}");
    }
    for text in logs.split('\n').chain(messages.iter().map(String::as_str)) {
        assert!(!text.contains(|character: char| character.is_control() || character == '\u{202e}'), "{text:?}");
    }
}
