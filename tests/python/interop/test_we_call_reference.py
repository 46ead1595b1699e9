"""The Python package and `ca2actl call` call the reference's server."""

import json
import random
import socket
import subprocess
from dataclasses import asdict, replace

import pytest
from ca2ad.v1.types_pb2 import BINDING_REFERENCE

from ca2ad import Error, PeerRefused, errors
from peers.daemon import DaemonError
from peers.reference import FACTS, Endpoint, Key, call, dump_chain
from peers.tools import audit, run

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
    return pytest.raises((Error, DaemonError), match=f"^{code}:")


def refusal(*arguments, **task):
    with pytest.raises(PeerRefused) as raised:
        call(*arguments, **task)
    return raised.value


def send_unfinished(caller, endpoint, capability):
    prepared = caller.agent.prepare_call(endpoint.appraise(caller, "reference"), endpoint.task(capability))
    return prepared, endpoint.send(prepared.message)


@pytest.fixture
def theirs(world):
    return world.reference(ALLOW)


@either_payload
@either_direction
@either_endpoint
def test_the_reference_accepts_our_call(world, payload, mutual, authenticated):
    theirs = world.reference(ALLOW, require_caller_attestation="any" if mutual else "none")
    caller = start_caller(world, mutual=mutual)
    accepted = call(
        caller, "reference", theirs.url, capability="read", record_id="r1", payload=payload, authenticated=authenticated
    )

    [result] = theirs.results
    assert (result.payload, result.granted_capability) == (payload, "read")
    assert (result.record.subject, result.record.record_id) == (caller.identity, "r1")
    assert result.caller_attestation == ("software-only" if mutual else "not_offered")
    assert b"urn:ca2ad:a2a" not in accepted.call.message

    assert (accepted.authenticated, accepted.receipt) == (authenticated, b"")
    assert accepted.record.hash == result.record.record_hash()

    [appraisal] = caller.entries("appraisal")
    assert (appraisal["assurance"], appraisal["pinned"]) == ("software", False)
    assert appraisal["offer"]["channel_public_key"] == theirs.channel_public_key
    [entry] = caller.entries("call")
    assert (entry["call_id"], entry["peer_name"]) == (accepted.call.call_id, "reference")
    assert entry["trace"]["record"] == json.loads(accepted.call.trace_record)
    link = {"hash": result.record.record_hash(), "record": result.record.body()}
    assert caller.entries("outcome") == [
        {"call_id": entry["call_id"], "result": "accepted", "authenticated": authenticated, "link": link}
    ]


@either_payload
@either_direction
@either_endpoint
def test_the_references_refusal_is_reported_and_recorded(world, theirs, payload, mutual, authenticated):
    caller = start_caller(world, mutual=mutual)
    refused = refusal(caller, "reference", theirs.url, capability="write", payload=payload, authenticated=authenticated)

    [error] = theirs.errors
    assert theirs.results == []
    assert (refused.code, refused.args[0], refused.authenticated) == ("SCOPE_NOT_PERMITTED", str(error), authenticated)
    assert caller.entries("outcome") == [
        {"call_id": refused.call_id, "result": "refused", "authenticated": authenticated, "code": error.code}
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
    prepared, verdict = send_unfinished(caller, Endpoint(theirs.url, authenticated), "read")
    with pytest.raises(PeerRefused) as raised:
        caller.agent.finish_call(prepared, verdict)
    assert (verdict.http_status, raised.value.code) == (status, code)


def test_an_altered_authenticated_verdict_leaves_the_outcome_unknown(world, theirs):
    caller = start_caller(world)
    prepared, verdict = send_unfinished(caller, Endpoint(theirs.url, authenticated=True), "write")
    altered = replace(verdict, body=verdict.body.replace(b"SCOPE_NOT_PERMITTED", b"CREDENTIAL_EXPIRED"))
    with pytest.raises(errors.ResponseAuthenticationFailed) as raised:
        caller.agent.finish_call(prepared, altered)
    assert raised.value.unknown_call == prepared.call_id
    assert caller.entries("outcome") == [{"call_id": prepared.call_id, "result": "unknown", "authenticated": False}]


@either_endpoint
def test_the_verdict_of_another_call_is_not_believed(world, theirs, authenticated):
    caller, endpoint = start_caller(world), Endpoint(theirs.url, authenticated)
    (first, verdict), (second, _) = (send_unfinished(caller, endpoint, "read") for _ in range(2))
    with fails_with("RESPONSE_AUTHENTICATION_FAILED"):
        caller.agent.finish_call(second, verdict)
    assert caller.agent.finish_call(first, verdict).authenticated == authenticated


def test_the_reference_appraises_as_software_with_no_identity(world, theirs):
    peer = Endpoint(theirs.url).appraise(start_caller(world), "reference")
    assert (peer.assurance, peer.channel_key, peer.identity) == ("software", theirs.channel_public_key, None)


@pytest.mark.parametrize(
    "demand",
    [{"require_extension": True}, {"identity": Key().public}, {"config_digests": ["sha256:" + "0" * 64]}],
    ids=lambda demand: next(iter(demand)),
)
def test_demanding_the_extension_refuses_the_reference_and_accepts_ca2ad(world, theirs, demand):
    caller = start_caller(world, **demand)
    with fails_with("ATTESTATION_FAILED"):
        Endpoint(theirs.url).appraise(caller, "reference")
    assert caller.entries("appraisal") == []

    ours = world.callee("callee", allow=ALLOW, require_extension=True)
    truth = {
        "require_extension": True,
        "identity": ours.daemon.identity,
        "config_digests": [ours.daemon.call("Status").config_digest],
    }
    caller.configure(peers={"ours": {"assurance": "software"} | {key: truth[key] for key in demand}})
    assert call(caller, "ours", ours.url, capability="read").authenticated


def test_a_software_reference_is_refused_by_default(world, theirs):
    caller = world.daemon("caller", peers={"reference": {}})
    with fails_with("ATTESTATION_FAILED"):
        Endpoint(theirs.url).appraise(caller, "reference")


def test_an_onward_credential_is_not_sent_where_it_would_be_ignored(world, theirs):
    caller = start_caller(world)
    caller.configure(delegation={"to": ["*"], "scope": SCOPE, "max_lifetime": "1h"})
    with fails_with("EXTENSION_REQUIRED"):
        call(caller, "reference", theirs.url, capability="read", onward=["read"])
    assert (caller.entries("delegation"), caller.entries("call")) == ([], [])


def test_one_appraisal_serves_many_calls_with_fresh_challenges(world, theirs):
    caller, endpoint = start_caller(world, mutual=True), Endpoint(theirs.url)
    peer = endpoint.appraise(caller, "reference").peer
    fields = {"peer": peer, "binding": BINDING_REFERENCE, "capability": "read", "trace": asdict(FACTS)}
    fresh = json.loads(endpoint.fetch_offer("n"))["challenge"]
    for challenge, payload in [("", b"first"), (fresh, b"second")]:
        endpoint.send(caller.call("PrepareCall", challenge=challenge, payload=payload, **fields).message)
    assert [result.payload for result in theirs.results] == [b"first", b"second"]
    with fails_with("CHALLENGE_USED"):
        caller.call("PrepareCall", **fields)


@either_endpoint
@pytest.mark.parametrize("size", [0, 780_000], ids=["empty", "nearly-the-references-limit"])
def test_a_payload_of_any_size_arrives_whole(world, theirs, size, authenticated):
    payload = random.Random(size).randbytes(size)
    call(start_caller(world), "reference", theirs.url, capability="read", payload=payload, authenticated=authenticated)
    assert theirs.results[0].payload == payload


def test_an_envelope_over_the_references_limit_is_not_made(world, theirs):
    caller = start_caller(world)
    with pytest.raises(errors.InvalidArgument, match=" 1048576 bytes"):
        call(caller, "reference", theirs.url, capability="read", payload=bytes(800_000), authenticated=True)
    assert caller.entries("call") == []


@pytest.mark.parametrize(
    "wrap",
    [lambda message: message, lambda message: {"jsonrpc": "2.0", "id": 1, "params": {"message": message}}],
    ids=["message", "json-rpc"],
)
def test_the_reference_finds_our_metadata_in_an_a2a_request(world, theirs, wrap):
    message = {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": "hello"}], "metadata": {"mine": 1}}
    request = json.dumps(wrap(message)).encode()
    call(start_caller(world), "reference", theirs.url, capability="read", payload=SECRET, message=request)
    assert [result.payload for result in theirs.results] == [SECRET]


def test_awkward_text_is_signed_and_hashed_as_the_reference_does(world):
    scope = ["\uff5e", "\U0001f600", 'a "quoted" \\ name\n', "e\u0301", "\u00e9", "\x7f\u2028"]
    theirs, caller = world.reference(scope), start_caller(world, scope, mutual=True)
    for text in scope:
        accepted = call(caller, "reference", theirs.url, capability=text, record_id=text, authenticated=True)
        assert accepted.record.hash == theirs.results[-1].record.record_hash()
    assert [result.granted_capability for result in theirs.results] == scope


@either_direction
def test_ca2actl_calls_the_reference_and_the_run_passes_the_audit(world, theirs, mutual):
    caller = start_caller(world, mutual=mutual)

    def ca2actl(capability):
        flags = ["--socket", caller.socket, "--json", "--capability", capability, "--file", world.file(SECRET)]
        done = run("ca2actl", "call", theirs.url, *flags)
        return done.returncode, json.loads(done.stdout)

    status, report = ca2actl("read")
    assert (status, report["accepted"], report["authenticated"]) == (0, True, True)
    status, report = ca2actl("write")
    assert (status, report["error"]["code"]) == (1, "SCOPE_NOT_PERMITTED")
    assert [(result.payload, result.record.subject) for result in theirs.results] == [(SECRET, caller.identity)]
    audit(world.folder, world.root.public, [caller], gaps=["REFERENCE_PEER"])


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
            accepted = call(
                caller, "reference", f"http://{address}", capability="read", payload=SECRET, authenticated=True
            )
        finally:
            server.terminate()
    assert accepted.authenticated
