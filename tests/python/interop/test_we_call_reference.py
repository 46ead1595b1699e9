"""Our caller calls the reference's server."""

import json
import random
import socket
import subprocess

import pytest
from ca2ad.v1.types_pb2 import ASSURANCE_SOFTWARE, BINDING_REFERENCE

from peers.daemon import DaemonError
from peers.reference import Key, dump_chain
from peers.shim import CHANNEL_PATH, FACTS, appraise, http, send

ALLOW = ["read", "search", "admin"]
SCOPE = ["read", "search", "write"]
SECRET = b"the launch is on a Thursday \x00\xff"

either_payload = pytest.mark.parametrize("payload", [None, SECRET], ids=["plain", "sealed"])
either_direction = pytest.mark.parametrize("mutual", [False, True], ids=["one-way", "mutual"])
either_endpoint = pytest.mark.parametrize("authenticated", [False, True], ids=["bare", "authenticated"])


def start_caller(world, scope=SCOPE, **peer):
    caller = world.daemon("caller", peers={"reference": {"assurance": "software", **peer}})
    caller.call("InstallChain", chain=dump_chain(world.chain(caller.identity, scope)))
    return caller


def fails_with(code):
    return pytest.raises(DaemonError, match=f"^{code}:")


@pytest.fixture
def theirs(world):
    return world.reference(ALLOW)


@either_payload
@either_direction
@either_endpoint
def test_the_reference_accepts_our_call(world, payload, mutual, authenticated):
    theirs = world.reference(ALLOW, require_caller_attestation="any" if mutual else "none")
    caller = start_caller(world, mutual=mutual)
    sent = send(
        caller, "reference", theirs.url, capability="read", record_id="r1", payload=payload, authenticated=authenticated
    )
    finished = sent.finish()

    [result] = theirs.results
    assert (sent.status, result.payload, result.granted_capability) == (200, payload, "read")
    assert (result.record.subject, result.record.record_id) == (caller.identity, "r1")
    assert result.caller_attestation == ("software-only" if mutual else "not_offered")
    assert b"urn:ca2ad:a2a" not in sent.prepared.message

    assert finished.WhichOneof("outcome") == "accepted"
    assert (finished.authenticated, finished.receipt) == (authenticated, b"")
    assert finished.record.hash == result.record.record_hash()

    [appraisal] = caller.entries("appraisal")
    assert (appraisal["assurance"], appraisal["pinned"]) == ("software", False)
    assert appraisal["offer"]["channel_public_key"] == theirs.channel_public_key
    [call] = caller.entries("call")
    assert (call["call_id"], call["peer_name"]) == (sent.prepared.call_id, "reference")
    assert call["trace"]["record"] == json.loads(sent.prepared.trace_record)
    link = {"hash": result.record.record_hash(), "record": result.record.body()}
    assert caller.entries("outcome") == [
        {"call_id": call["call_id"], "result": "accepted", "authenticated": authenticated, "link": link}
    ]


@either_payload
@either_direction
@either_endpoint
def test_the_references_refusal_is_reported_and_recorded(world, theirs, payload, mutual, authenticated):
    caller = start_caller(world, mutual=mutual)
    sent = send(caller, "reference", theirs.url, capability="write", payload=payload, authenticated=authenticated)
    finished = sent.finish()

    [error] = theirs.errors
    assert (sent.status, theirs.results) == (403, [])
    assert (finished.refused.code, finished.refused.message) == ("SCOPE_NOT_PERMITTED", str(error))
    assert finished.authenticated == authenticated
    assert not finished.HasField("record")
    assert caller.entries("outcome") == [
        {"call_id": sent.prepared.call_id, "result": "refused", "authenticated": authenticated, "code": error.code}
    ]


@either_endpoint
@pytest.mark.parametrize(
    ("settings", "code", "status"),
    [
        ({"trusted_root_issuers": [Key().public]}, "UNTRUSTED_DELEGATION_ROOT", 403),
        ({"max_depth": 1}, "DELEGATION_DEPTH_EXCEEDED", 403),
        ({"require_caller_attestation": "any"}, "ATTESTATION_FAILED", 412),
        ({"max_revocation_staleness": 60}, "REVOCATION_STATUS_UNKNOWN", 503),
    ],
)
def test_each_refusal_keeps_its_code(world, settings, code, status, authenticated):
    theirs, caller = world.reference(ALLOW, **settings), start_caller(world)
    sent = send(caller, "reference", theirs.url, capability="read", payload=SECRET, authenticated=authenticated)
    assert (sent.status, sent.finish().refused.code) == (status, code)


def test_an_altered_authenticated_verdict_leaves_the_outcome_unknown(world, theirs):
    caller = start_caller(world)
    sent = send(caller, "reference", theirs.url, capability="write", authenticated=True)
    sent.body = sent.body.replace(b"SCOPE_NOT_PERMITTED", b"CREDENTIAL_EXPIRED")
    with fails_with("RESPONSE_AUTHENTICATION_FAILED"):
        sent.finish()
    assert caller.entries("outcome") == [
        {"call_id": sent.prepared.call_id, "result": "unknown", "authenticated": False}
    ]


@either_endpoint
def test_the_verdict_of_another_call_is_not_believed(world, theirs, authenticated):
    caller = start_caller(world)
    first, second = (
        send(caller, "reference", theirs.url, capability="read", authenticated=authenticated) for _ in range(2)
    )
    second.body = first.body
    with fails_with("RESPONSE_AUTHENTICATION_FAILED"):
        second.finish()
    assert first.finish().HasField("accepted")


def test_the_reference_appraises_as_software_with_no_identity(world, theirs):
    peer = appraise(start_caller(world), "reference", theirs.url)
    assert (peer.assurance, peer.channel_key) == (ASSURANCE_SOFTWARE, theirs.channel_public_key)
    assert not peer.HasField("identity")


@pytest.mark.parametrize(
    "demand",
    [{"require_extension": True}, {"identity": Key().public}, {"config_digests": ["sha256:" + "0" * 64]}],
    ids=lambda demand: next(iter(demand)),
)
def test_demanding_the_extension_refuses_the_reference_and_accepts_ca2ad(world, theirs, demand):
    caller = start_caller(world, **demand)
    with fails_with("ATTESTATION_FAILED"):
        appraise(caller, "reference", theirs.url)
    assert caller.entries("appraisal") == []

    ours = world.callee("callee", allow=ALLOW, require_extension=True)
    truth = {
        "require_extension": True,
        "identity": ours.daemon.identity,
        "config_digests": [ours.daemon.call("Status").config_digest],
    }
    caller.configure(peers={"ours": {"assurance": "software"} | {key: truth[key] for key in demand}})
    assert send(caller, "ours", ours.url, capability="read").finish().HasField("accepted")


def test_a_software_reference_is_refused_by_default(world, theirs):
    caller = world.daemon("caller", peers={"reference": {}})
    with fails_with("ATTESTATION_FAILED"):
        appraise(caller, "reference", theirs.url)


def test_an_onward_credential_is_not_sent_where_it_would_be_ignored(world, theirs):
    caller = start_caller(world)
    caller.configure(delegation={"to": ["*"], "scope": SCOPE, "max_lifetime": "1h"})
    with fails_with("EXTENSION_REQUIRED"):
        send(caller, "reference", theirs.url, capability="read", onward={"scope": ["read"]})
    assert (caller.entries("delegation"), caller.entries("call")) == ([], [])


def test_one_appraisal_serves_many_calls_with_fresh_challenges(world, theirs):
    caller = start_caller(world, mutual=True)
    peer = appraise(caller, "reference", theirs.url).peer
    call = {"peer": peer, "binding": BINDING_REFERENCE, "capability": "read", "trace": FACTS}
    fresh = json.loads(http(f"{theirs.url}{CHANNEL_PATH}?nonce=n")[1])["challenge"]
    for challenge, payload in [("", b"first"), (fresh, b"second")]:
        http(
            f"{theirs.url}/ca2a/task", caller.call("PrepareCall", challenge=challenge, payload=payload, **call).message
        )
    assert [result.payload for result in theirs.results] == [b"first", b"second"]
    with fails_with("CHALLENGE_USED"):
        caller.call("PrepareCall", **call)


@either_endpoint
@pytest.mark.parametrize("size", [0, 780_000], ids=["empty", "nearly-the-references-limit"])
def test_a_payload_of_any_size_arrives_whole(world, theirs, size, authenticated):
    payload = random.Random(size).randbytes(size)
    sent = send(
        start_caller(world), "reference", theirs.url, capability="read", payload=payload, authenticated=authenticated
    )
    assert sent.finish().HasField("accepted")
    assert theirs.results[0].payload == payload


def test_an_envelope_over_the_references_limit_is_not_made(world, theirs):
    caller = start_caller(world)
    with pytest.raises(DaemonError, match=r"^INVALID_ARGUMENT:.* 1048576 bytes"):
        send(caller, "reference", theirs.url, capability="read", payload=bytes(800_000), authenticated=True)
    assert caller.entries("call") == []


@pytest.mark.parametrize(
    "wrap",
    [lambda message: message, lambda message: {"jsonrpc": "2.0", "id": 1, "params": {"message": message}}],
    ids=["message", "json-rpc"],
)
def test_the_reference_finds_our_metadata_in_an_a2a_request(world, theirs, wrap):
    message = {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": "hello"}], "metadata": {"mine": 1}}
    request = json.dumps(wrap(message)).encode()
    send(start_caller(world), "reference", theirs.url, capability="read", payload=SECRET, message=request)
    assert [result.payload for result in theirs.results] == [SECRET]


def test_awkward_text_is_signed_and_hashed_as_the_reference_does(world):
    scope = ["\uff5e", "\U0001f600", 'a "quoted" \\ name\n', "e\u0301", "\u00e9", "\x7f\u2028"]
    theirs, caller = world.reference(scope), start_caller(world, scope, mutual=True)
    for text in scope:
        sent = send(caller, "reference", theirs.url, capability=text, record_id=text, authenticated=True)
        assert sent.finish().record.hash == theirs.results[-1].record.record_hash()
    assert [result.granted_capability for result in theirs.results] == scope


def test_we_call_the_references_own_command(world):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    config = {
        "listen_addr": address,
        "trusted_root_issuers": [world.root.public],
        "local_policy": ALLOW,
        "attestation": {"provider": "software-only", "require_caller_attestation": "any"},
    }
    caller = start_caller(world, mutual=True)
    with subprocess.Popen(["ca2a", "start", "--config", world.file(config)], stdout=subprocess.PIPE) as server:
        try:
            assert b"listening" in server.stdout.readline()
            sent = send(caller, "reference", f"http://{address}", capability="read", payload=SECRET, authenticated=True)
        finally:
            server.terminate()
    finished = sent.finish()
    assert (finished.WhichOneof("outcome"), finished.authenticated) == ("accepted", True)
