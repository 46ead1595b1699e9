//! cA2A's documents and messages, TRACE records, and what an administrator signs.

use std::sync::LazyLock;

use ca2ad_admin::{document, heartbeat, request};
use ca2ad_profile::{
    chain::{Chain, DEFAULT_MAX_DEPTH, Moment, SignatureCache, Trust, VerifiedChain},
    challenge::{self, Challenges},
    credential::Credential,
    crypto::{Digest, PublicKey},
    extension::{
        data,
        identity::{NodeIdentity, Run},
        resumption::{Greeting, Retention},
    },
    holder::Commitment,
    inbound::{Callee, Decision, Requirement},
    json,
    link::{LinkPath, LinkRecord},
    message::{Binding, Request, URI},
    offer::{Appraised, Assurance, Expected, NoVerifier, Offer, Role},
    outbound::{Call, Prepared},
    policy::Policy,
    possession::Transcript,
    response::ResponseKey,
    revocation::{RevocationCheck, Snapshot},
    sealed::{self, OpenedBoxes},
    text::to_b64u,
    trace::{Draft, Facts, Runtime, TracePath, TraceRecord},
    verdict::{Responder, Verdict},
};
use serde_json::{Value, json};

use crate::{
    Case, NOW, Printable, assert_printable, byte_seeds, committed, items, json_seeds, parse,
    signer::{CHANNELS, KEYS, LOG, key_of, secret, sign_all, signed},
    text,
};

pub const CASES: &[Case] = &[
    Case { letter: b'c', read: chain, seeds: chain_seeds },
    Case { letter: b'm', read: |bytes| message(bytes, Binding::A2a), seeds: || message_seeds(Binding::A2a) },
    Case {
        letter: b'r',
        read: |bytes| message(bytes, Binding::Reference),
        seeds: || message_seeds(Binding::Reference),
    },
    Case { letter: b'e', read: envelope, seeds: || vec![wrapped().1] },
    Case { letter: b'o', read: offer, seeds: || json_seeds([false, true].map(|signs| own_offer(signs).to_value())) },
    Case { letter: b'v', read: verdict, seeds: verdict_seeds },
    Case { letter: b'l', read: links, seeds: link_seeds },
    Case { letter: b't', read: trace, seeds: || json_seeds([json!([trace_record()])]) },
    Case { letter: b'n', read: nonce, seeds: nonce_seeds },
    Case { letter: b'b', read: sealed_box, seeds: box_seeds },
    Case { letter: b'd', read: administration, seeds: administration_seeds },
    Case { letter: b'h', read: heartbeat, seeds: heartbeat_seeds },
];

static ROOTS: LazyLock<[PublicKey; 1]> = LazyLock::new(|| [KEYS[0].public()]);

fn trust() -> Trust<'static> {
    let (at, revocations) = (Moment::Live(NOW), RevocationCheck::default());
    Trust { roots: &*ROOTS, max_depth: DEFAULT_MAX_DEPTH, at, revocations, cache: None }
}

fn credential(depth: usize, scope: &[&str]) -> Value {
    json!({
        "credential_id": format!("c{depth}"), "issuer": KEYS[depth].public(), "subject": KEYS[depth + 1].public(),
        "scope": scope, "depth": depth, "parent_id": depth.checked_sub(1).map(|parent| format!("c{parent}")),
        "not_before": NOW, "not_after": NOW + 1, "signature": "",
    })
}

fn credentials() -> Value {
    json!([credential(0, &["read", "write"]), credential(1, &["read", "write"])])
}

fn own_chain() -> VerifiedChain {
    let signed = signed(&json::to_bytes(&credentials())).unwrap();
    Chain::from_values(items(&signed)).unwrap().verify(&trust()).unwrap()
}

/// A chain file, with a revocation snapshot beside its `chain`.
fn chain(bytes: &[u8]) -> Option<()> {
    let file = signed(bytes)?;
    let snapshot = Snapshot::from_file(&json::to_bytes(&file["snapshot"])).or_printable();
    if let Some(snapshot) = &snapshot {
        assert_eq!(json::to_value(snapshot), file["snapshot"]);
    }
    let chain = Chain::from_file(&json::to_bytes(&file)).or_printable()?;
    let known = snapshot.map(|snapshot| snapshot.to_set());
    let revocations = RevocationCheck { known: known.as_ref(), ..RevocationCheck::default() };
    let cache = SignatureCache::default();
    let verify = || chain.verify(&Trust { revocations, cache: Some(&cache), ..trust() }).map(drop);
    let first = verify();
    assert_eq!(first, verify(), "the cache changed the verdict");
    first.or_printable()?;

    assert_eq!(Chain::from_file(chain.to_bytes()).as_ref(), Ok(&chain));
    let bodies: Vec<_> = chain.credentials().iter().map(Credential::body).collect();
    assert!(bodies[0].issuer == ROOTS[0] && bodies.iter().zip(0..).all(|(body, depth)| body.depth == depth));
    assert!(bodies.windows(2).all(|pair| pair[1].issuer == pair[0].subject && pair[1].scope.is_subset(&pair[0].scope)));
    assert!(bodies.iter().all(|body| (body.not_before.unwrap_or(0)..=body.not_after.unwrap_or(NOW)).contains(&NOW)));
    Some(())
}

fn chain_seeds() -> Vec<Vec<u8>> {
    let mut bound = credential(0, &["a", "é"]);
    bound["credential_id"] = format!("ca2ad1.root.{}", "0".repeat(32)).into();
    // A subject cannot revoke its own credential, so this one has no effect.
    let statement = json!({
        "type": "ca2a.delegation-revocation.v1", "revoked_digest": own_chain().leaf().digest(),
        "revoker": KEYS[2].public(), "issued_at": NOW, "signature": "",
    });
    json_seeds([
        json!([bound]),
        json!({"chain": credentials(), "snapshot": {"as_of": NOW, "revocations": [statement]}}),
    ])
}

/// Decides a request, and then its replay.
fn decide(bytes: &[u8], binding: Binding) -> (Decision, Responder) {
    let callee = Callee {
        identity: KEYS[3].public(),
        channel: &CHANNELS[0],
        trust: trust(),
        challenges: &Challenges::new(secret(7)),
        challenge_time: NOW,
        opened_boxes: &OpenedBoxes::default(),
        policy: &Policy::allow_list(["read".to_owned()].into()),
        capabilities: &[],
        require_attestation: Requirement::None,
        require_extension: false,
        verifier: &NoVerifier,
    };
    let decided = callee.decide(bytes, binding);
    if matches!(decided.0, Decision::Admitted(_)) {
        assert!(matches!(callee.decide(bytes, binding).0, Decision::Rejected(_)), "a replay was not rejected");
    }
    decided
}

fn message(bytes: &[u8], binding: Binding) -> Option<()> {
    let mut message = signed(bytes)?;
    prove(&mut message, binding);
    if let Ok(Some(request)) = Request::extract(&mut message.clone(), binding) {
        let mut written = json!({});
        request.attach_to(&mut written, binding).unwrap();
        let again = Request::extract(&mut written, binding).unwrap().unwrap();
        assert_eq!((again.profile_keys(), again.attachment), (request.profile_keys(), request.attachment));
    }
    judge(decide(&json::to_bytes(&message), binding).0)
}

fn judge(decision: Decision) -> Option<()> {
    let hop = match decision {
        Decision::Plain => return None,
        Decision::Rejected(error) => return Err(error).or_printable(),
        Decision::Denied(denial) => {
            assert_eq!(LinkRecord::from_value(&denial.hop.record.to_wire()), Ok(denial.hop.record));
            return Err(denial.error).or_printable();
        }
        Decision::Admitted(admitted) => admitted.hop,
    };
    assert!(hop.proof.body.requested_capability == "read" && hop.chain.leaf().body().scope.contains("read"));
    assert_eq!(hop.proof.verify_signature(), Some(hop.call_id));
    Some(())
}

/// Replaces a `holder_proof` whose signature is "sign", and the proof of possession beside it.
fn prove(message: &mut Value, binding: Binding) -> Option<()> {
    let request = Request::extract(&mut message.clone(), binding).ok()??;
    let challenge = request.holder_proof.filter(|proof| proof.signature == "sign")?.challenge;
    let commitment = Commitment {
        audience: CHANNELS[0].public(),
        leaf: request.chain.leaf(),
        requested_capability: &request.requested_capability,
        record_id: &request.record_id,
        parent_record_hash: request.parent_record_hash.as_deref(),
        sealed_payload: request.sealed_payload.as_deref(),
        caller_channel_key: request.caller_offer.map(|offer| offer.channel_key),
    };
    let (proof, _) = commitment.sign(key_of(commitment.leaf.body().subject)?, &challenge);
    set_all(message, &format!("{URI}/holder_proof"), "signature", &proof.signature.to_string());
    let possession = Transcript::new(&proof, commitment.caller_channel_key?).prove(&CHANNELS[1]).ok()?;
    set_all(message, &format!("{URI}/caller_possession"), "mac", &possession.mac);
    Some(())
}

/// Sets a member of every object named `owner`.
fn set_all(value: &mut Value, owner: &str, member: &str, text: &str) {
    if let Some(found) = value.get_mut(owner).and_then(|owner| owner.get_mut(member)) {
        *found = text.into();
    }
    value.as_object_mut().into_iter().flatten().for_each(|(_, inner)| set_all(inner, owner, member, text));
}

fn node(key: usize) -> NodeIdentity {
    let run = Run { log_id: LOG, log_key: KEYS[0].public(), boot_entry: Digest::of(b"boot") };
    NodeIdentity { identity: KEYS[key].public(), run, config_digest: Digest::of(b"config"), receipts: true }
}

fn own_offer(has_extension: bool) -> Offer {
    let mut offer = Offer::software(CHANNELS[0].public(), "nonce", Role::Callee);
    offer.challenge = Some("challenge".to_owned());
    offer.evidence.insert(ca2ad_profile::offer::RAW_EVIDENCE, vec![1, 2, 3]);
    let retention = Some(Retention { lifetime: 60, remaining: 0 });
    if has_extension { node(3).sign_with_retention(offer, retention, &KEYS[3]) } else { offer }
}

fn appraise(offer: Offer) -> Option<Appraised> {
    let expected =
        Expected { role: Role::Callee, nonce: "nonce", at_least: Assurance::Software, verifier: &NoVerifier };
    offer.appraise(&expected).or_printable()
}

fn prepare(has_extension: bool, binding: Binding, message: Value) -> Prepared {
    let challenge = Challenges::new(secret(7)).issue(NOW + 60);
    let own = Offer::software(CHANNELS[1].public(), &challenge, Role::Caller);
    let mut onward = credential(2, &["read"]);
    sign_all(&mut onward);
    let onward = Credential::from_value(&onward).unwrap();
    let [model_provider, model_id, data_class] = ["example", "model", "internal"].map(str::to_owned);
    let facts = Facts { model_provider, model_id, data_class, ..Facts::default() };
    let (runtime, policy) = (Runtime::software("fuzz"), Digest::of(b"policy"));
    let call = Call {
        peer: &appraise(own_offer(has_extension)).unwrap(),
        challenge: &challenge,
        binding,
        message,
        holder: &KEYS[2],
        chain: &own_chain(),
        capability: "read",
        record_id: "record",
        payload: Some(b"payload"),
        parent: None,
        onward: has_extension.then_some(&onward),
        held_size: Some(1),
        own_offer: Some((if has_extension { node(2).sign(own, &KEYS[2]) } else { own }, &CHANNELS[1])),
        trace: Draft { issued_at: NOW, subject: "did:web:a.example", runtime: &runtime, policy, facts: &facts },
        log_id: LOG,
    };
    call.prepare().unwrap()
}

fn message_seeds(binding: Binding) -> Vec<Vec<u8>> {
    let call = json!({"jsonrpc": "2.0", "params": {"metadata": {}, "message": {"parts": [{"text": "hello"}]}}});
    json_seeds([(false, json!({})), (true, call)].map(|(has_extension, message)| {
        let mut message = parse(&prepare(has_extension, binding, message).bytes).unwrap();
        set_all(&mut message, &format!("{URI}/holder_proof"), "signature", "sign");
        set_all(&mut message, "urn:ca2ad:a2a:v1/trace_record", "signature", "");
        set_all(&mut message, "urn:ca2ad:a2a:v1/onward_credential", "signature", "");
        if let Some(chain) =
            message.get_mut("metadata").and_then(|keys| keys.get_mut(format!("{URI}/delegation_chain")))
        {
            *chain = credentials();
        }
        message
    }))
}

fn envelope(bytes: &[u8]) -> Option<()> {
    let (decision, responder) = decide(bytes, Binding::ReferenceAuthenticated);
    if let Decision::Rejected(error) = &decision {
        assert!(parse(&responder.write(&Verdict::refused(error, None))).is_some());
    }
    judge(decision)
}

fn wrapped() -> (ResponseKey, Vec<u8>) {
    let request = parse(&prepare(false, Binding::Reference, json!({})).bytes).unwrap();
    ResponseKey::wrap(request, &CHANNELS[0].public(), &CHANNELS[1], [0; 32]).unwrap()
}

fn offer(bytes: &[u8]) -> Option<()> {
    let offer = Offer::from_bytes(bytes).or_printable()?;
    assert_eq!(Offer::from_value(&offer.to_value()).as_ref(), Ok(&offer));
    offer.report_data(offer.signer()).or_printable();
    let appraised = appraise(offer)?;
    assert!(appraised.assurance() == Assurance::Software && appraised.offer().evidence.is_empty());
    Some(())
}

/// A verdict, plain and under a MAC.
fn verdict(bytes: &[u8]) -> Option<()> {
    static CALL: LazyLock<Prepared> = LazyLock::new(|| prepare(true, Binding::A2a, json!({})));
    static KEY: LazyLock<ResponseKey> = LazyLock::new(|| wrapped().0);
    let body = parse(bytes)?;
    let status = body["error"]["http_status"].as_u64().map_or(200, |status| status as u16);
    if let Some(authentic) = KEY.verify(status, &KEY.authenticate(status, &body)).or_printable() {
        assert_eq!(authentic, body);
    }
    assert!(KEY.verify(status, bytes).or_printable().is_none(), "a verdict passed without its MAC");
    let answer = CALL.pending.read_answer(status, bytes).or_printable()?;
    assert!(!answer.authenticated && answer.refusal.is_none() == (status == 200));
    assert!(answer.record.is_none_or(|record| record.record_id == "record" && record.subject == KEYS[2].public()));
    Some(())
}

fn own_record() -> LinkRecord {
    let Decision::Admitted(admitted) = decide(&prepare(true, Binding::A2a, json!({})).bytes, Binding::A2a).0 else {
        panic!("the call was not admitted")
    };
    admitted.hop.record
}

fn verdict_seeds() -> Vec<Vec<u8>> {
    let error = json!({"code": "SCOPE_NOT_PERMITTED", "message": "no", "http_status": 403});
    json_seeds([
        json!({"accepted": true, "record": own_record(), "urn:ca2ad:a2a:v1": {"receipt": {}, "consistency": {}}}),
        json!({"error": error, "record": own_record().into_denial("read", ["write".to_owned()].into(), "no")}),
    ])
}

fn links(bytes: &[u8]) -> Option<()> {
    static CHAIN: LazyLock<VerifiedChain> = LazyLock::new(own_chain);
    let path = LinkPath::verify(items(&parse(bytes)?)).or_printable()?;
    let wire: Vec<_> = path.records().iter().map(LinkRecord::to_wire).collect();
    assert_eq!(LinkPath::verify(&wire).unwrap().records(), path.records());
    path.cross_check(&CHAIN).or_printable()
}

fn link_seeds() -> Vec<Vec<u8>> {
    let [record_id, credential_id] = ["first", "c0"].map(str::to_owned);
    let first = LinkRecord { record_id, credential_id, subject: KEYS[1].public(), ..own_record() };
    let second = LinkRecord { parent_record_hash: Some(first.hash().to_string()), ..own_record() };
    json_seeds([json!([first.to_wire(), second])])
}

/// A lineage. A `delegation` whose hash is empty names the record before it.
fn trace(bytes: &[u8]) -> Option<()> {
    let mut records = Vec::<Value>::new();
    for mut record in items(&parse(bytes)?).iter().cloned() {
        if let Some(parent) = records.last().filter(|_| record["delegation"]["parent_record_hash"] == "") {
            record["delegation"]["parent_record_hash"] = json::to_value(&Digest::of(&json::canonical_of(parent)));
        }
        sign_all(&mut record);
        records.push(record);
    }
    let path = TracePath::verify(&records, &KEYS.each_ref().map(|key| key.public()), NOW, None).or_printable()?;
    for record in path.records() {
        let again = TraceRecord::verify(parse(&json::canonical_of(record.value())).unwrap()).unwrap();
        assert_eq!((again.hash(), again.anchor_leaf()), (record.hash(), record.anchor_leaf()));
    }
    Some(())
}

fn trace_record() -> Value {
    let (digest, uri) = (Digest::of(b""), "https://a.example/b?c#d");
    json!({
        "eat_profile": "tag:agentrust-io.com,2026:trace-v0.2", "iat": NOW, "subject": "spiffe://a.example/b",
        "model": {"provider": "a", "model_id": "b", "aibom_uri": uri}, "data_class": "c",
        "runtime": {"platform": "software-only", "measurement": digest},
        "policy": {"bundle_hash": digest, "enforcement_mode": "enforce"},
        "build_provenance": {"slsa_level": 0, "digest": digest},
        "appraisal": {
            "status": "none", "verifier": uri, "method": "re-execution",
            "re_execution": {"outcome": "not-attempted", "reason": "d"},
        },
        "references": [{"rel": "e", "id": "f", "resolver": "g", "digest": digest, "retention": "P1Y2DT3H4S"}],
        "origin": {"kind": "log-import", "producer": "h"},
        "cnf": {"jwk": {"kty": "OKP", "crv": "Ed25519", "x": to_b64u(&KEYS[1].public().0)}}, "signature": "",
    })
}

/// A greeting or a challenge.
fn nonce(bytes: &[u8]) -> Option<()> {
    let text = text(bytes)?;
    if let Some(received) = Greeting::read(text) {
        let is_ours = received.greeting.to_nonce(&KEYS[0], None) == text;
        assert_eq!(received.is_genuine(KEYS[1].public()), is_ours && received.greeting.caller == KEYS[0].public());
        return is_ours.then_some(());
    }
    let stated = challenge::stated_expiry(text);
    Challenges::new(secret(7)).check(text, NOW).or_printable()?;
    assert!(stated > Some(NOW));
    Some(())
}

fn nonce_seeds() -> Vec<Vec<u8>> {
    let (caller, resumes) = (KEYS[0].public(), Some(Digest::of(b"")));
    let greeting = Greeting { random: [1; 16], time_ms: NOW, caller, resumes, renews: true, caller_channel_key: None };
    byte_seeds(&[greeting.to_nonce(&KEYS[0], None), Challenges::new(secret(7)).issue(NOW + 60)])
}

fn sealed_box(bytes: &[u8]) -> Option<()> {
    let of_reference = sealed::open(&CHANNELS[0], b"", bytes).or_printable().map(|(_, plaintext)| plaintext);
    let plaintext = of_reference.or_else(|| data::open(&CHANNELS[0], b"", bytes).or_printable())?;
    assert_eq!(plaintext, b"secret");
    Some(())
}

fn box_seeds() -> Vec<Vec<u8>> {
    let to = &CHANNELS[0].public();
    vec![sealed::seal(to, &CHANNELS[1], [0; 12], b"", b"secret").unwrap(), data::seal(to, b"", b"secret").unwrap()]
}

/// A document, a request or an invitation.
fn administration(bytes: &[u8]) -> Option<()> {
    let (bytes, key) = (json::to_bytes(&signed(bytes)?), &KEYS[0]);
    if let Some(invitation) = request::Invitation::from_bytes(&bytes).or_printable() {
        assert_eq!(request::Invitation::from_bytes(&invitation.to_bytes()).unwrap().to_bytes(), invitation.to_bytes());
        return request::Request::verify(&bytes, key.public())
            .or_printable()?
            .open(LOG, &CHANNELS[0])
            .or_printable()
            .map(drop);
    }
    let signed = document::parse(&bytes).or_printable()?;
    let document = document::Document::verify(&signed, key.public()).or_printable()?;
    assert_eq!(document.body().sign(key), signed, "a document has a second spelling");
    document
        .body()
        .settings
        .iter()
        .for_each(|setting| assert_printable(&format!("{} {}", setting.slot(), setting.summary())));
    document.check_follows(None, 1).and(document.check_target(LOG, &["fleet".to_owned()])).or_printable()?;
    document.check_time(NOW).or_printable()
}

fn administration_seeds() -> Vec<Vec<u8>> {
    let invitation = request::Invitation { log_id: LOG, channel_key: CHANNELS[0].public(), challenge: "c".to_owned() };
    let request = invitation.answer(b"content", &KEYS[0]).unwrap().0;
    json_seeds([&request, committed!("tests/harness/fixtures/administration-v1/document.json")].map(|bytes| {
        let mut value = parse(bytes).unwrap();
        (value["signer"], value["signature"]) = (json::to_value(&KEYS[0].public()), json!(""));
        value
    }))
}

const LAST: document::Last = document::Last { serial: 2, digest: Digest([0; 32]) };

/// A request for a heartbeat, whose answer must verify, or a heartbeat.
fn heartbeat(bytes: &[u8]) -> Option<()> {
    let (value, key) = (signed(bytes)?, &KEYS[0]);
    let mut bytes = json::to_bytes(&value);
    if let Some(request) = heartbeat::Request::from_bytes(&bytes).or_printable() {
        bytes = request.answer(|_| Some(LAST), key);
        assert_eq!(value["challenge"], heartbeat::Heartbeat::verify(&bytes, key.public()).unwrap().challenge());
    }
    let heartbeat = heartbeat::Heartbeat::verify(&bytes, key.public()).or_printable()?;
    heartbeat.check_applied(&document::Target::Node(LOG), Some(LAST)).or_printable()?;
    let latest = &parse(&bytes)?["latest"][format!("node:{LOG}")];
    assert!(latest.is_null() || *latest == json!(LAST), "a node that is behind passed");
    Some(())
}

fn heartbeat_seeds() -> Vec<Vec<u8>> {
    let (node, signer) = (format!("node:{LOG}"), KEYS[0].public());
    let latest = json!({&node: LAST, "group:a": null});
    json_seeds([
        json!({"version": 1, "challenge": "c", "targets": [node, "group:a"]}),
        json!({"version": 1, "challenge": "c", "latest": latest, "signer": signer, "signature": ""}),
    ])
}
