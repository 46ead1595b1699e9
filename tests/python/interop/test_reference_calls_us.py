"""The reference's client calls our gateway. Its own callee, set up alike, shows what the answer should be."""

import hashlib
import json
import random
import time
from dataclasses import replace

import pytest
from ca2a_runtime.errors import CA2AError
from ca2a_runtime.response import AuthenticatedPeerError
from ca2a_runtime.tee.software import SoftwareProvider
from ca2a_runtime.transport.a2a_adapter import parse_peer_request
from ca2a_runtime.transport.client import send_task

from peers.reference import HTTP, Key, dump_chain
from peers.tools import audit

ALLOW = ["read", "search", "admin"]
SCOPE = ["read", "search", "write"]
SECRET = b"the launch is on a Thursday \x00\xff"

either_payload = pytest.mark.parametrize("payload", [None, SECRET], ids=["plain", "sealed"])
either_direction = pytest.mark.parametrize("mutual", [False, True], ids=["one-way", "mutual"])
either_endpoint = pytest.mark.parametrize("authenticated", [False, True], ids=["bare", "authenticated"])


class Client:
    def __init__(self, world, scope=SCOPE):
        self.key = Key()
        self.chain = world.chain(self.key.public, scope)

    def send(self, callee, capability="read", *, mutual=False, authenticated=False, **options):
        return send_task(
            callee.url,
            self.chain,
            capability,
            "task-1",
            holder_key=self.key.private,
            caller_provider=SoftwareProvider() if mutual else None,
            require_authenticated_response=authenticated,
            **options,
        )

    def refusal(self, callee, capability="read", **options):
        with pytest.raises(CA2AError) as raised:
            self.send(callee, capability, **options)
        assert isinstance(raised.value, AuthenticatedPeerError) == options.get("authenticated", False)
        return raised.value.code, raised.value.http_status


@pytest.fixture
def ours(world):
    return world.callee("callee", allow=ALLOW)


@pytest.fixture
def theirs(world):
    return world.reference(ALLOW)


@pytest.fixture
def client(world):
    return Client(world)


def link(record):
    return {"hash": record.record_hash(), "record": record.body()}


@either_payload
@either_direction
@either_endpoint
def test_a_call_is_admitted_as_the_reference_admits_it(world, ours, theirs, client, payload, mutual, authenticated):
    path = world.proxy(ours.url)
    options = {"payload": payload, "mutual": mutual, "authenticated": authenticated, "parent_record_hash": "ab" * 32}
    answer, expected = client.send(path, **options), client.send(theirs, **options)

    for body in (answer, expected):
        assert bool(body.pop("response_authentication", None)) == authenticated
    assert answer == expected
    assert answer["caller_attestation"] == ("software-only" if mutual else "not_offered")

    [exchange], [turn] = path.posts, ours.turns
    assert turn.content == (payload or b"")
    assert (turn.caller.subject, turn.caller.root) == (client.key.public, client.chain[0].issuer)
    assert (turn.caller.capability, turn.caller.effective_scope) == ("read", ("read", "search"))
    assert turn.caller.assurance == ("software" if mutual else "none")

    message = json.loads(exchange.request)
    request = parse_peer_request(message["request"] if authenticated else message)
    [entry] = ours.daemon.entries("admission")
    assert entry["call_id"] == turn.caller.call_id
    assert entry["link"] == link(theirs.results[0].record)
    assert entry["proof"]["signature"] == request.holder_proof.signature
    assert entry["proof"]["body"]["payload_sha256"] == (payload and hashlib.sha256(request.sealed_payload).hexdigest())
    assert ("caller" in entry) == mutual
    assert "trace" not in entry
    [document] = ours.daemon.entries("document", document=entry["chain"])
    assert document["content"] == json.loads(dump_chain(client.chain))


@either_payload
@either_direction
@either_endpoint
@pytest.mark.parametrize("capability", ["write", "admin"], ids=["outside-the-policy", "outside-the-chain"])
def test_a_call_beyond_its_scope_earns_the_references_denial(
    ours, theirs, client, capability, payload, mutual, authenticated
):
    options = {"payload": payload, "mutual": mutual, "authenticated": authenticated}
    for callee in (ours, theirs):
        assert client.refusal(callee, capability, **options) == ("SCOPE_NOT_PERMITTED", 403)

    denial = theirs.errors[0].record
    [entry] = ours.daemon.entries("refusal")
    assert (entry["code"], entry["link"]) == ("SCOPE_NOT_PERMITTED", link(denial))
    assert ours.daemon.entries("admission") == []


@either_endpoint
def test_a_callee_can_demand_a_mutual_call(world, client, authenticated):
    ours = world.callee("callee", allow=ALLOW, require_caller_attestation="any")
    theirs = world.reference(ALLOW, require_caller_attestation="any")
    for callee in (ours, theirs):
        assert client.refusal(callee, authenticated=authenticated) == ("ATTESTATION_FAILED", 412)
        assert client.send(callee, mutual=True, authenticated=authenticated)["accepted"]
    assert [entry["link"] for entry in ours.daemon.entries("refusal")] == [link(theirs.errors[0].record)]


def test_the_references_calls_pass_the_audit(world, ours, client):
    for options in ({}, {"mutual": True, "authenticated": True}):
        assert client.send(ours, payload=SECRET, **options)["accepted"]
        assert client.refusal(ours, "write", **options) == ("SCOPE_NOT_PERMITTED", 403)
    audit(world.folder, world.root.public, [ours.daemon], gaps=["REFERENCE_PEER"])


def test_software_passes_for_hardware_in_neither_direction(ours, client):
    with pytest.raises(CA2AError) as raised:
        client.send(ours, require_hardware=True)
    assert (raised.value.code, ours.turns) == ("ATTESTATION_FAILED", [])

    ours.daemon.configure(require_caller_attestation="hardware")
    assert client.refusal(ours, mutual=True) == ("ATTESTATION_FAILED", 412)


def bad_chain(fault, root, holder):
    middle, now = Key(), int(time.time())
    start = root.delegate([], middle.public, ["read"])

    def leaf(scope=("read",), **members):
        return middle.delegate(start, holder, scope, **members)

    match fault:
        case "UNTRUSTED_DELEGATION_ROOT":
            return middle.delegate([], holder, ["read"])
        case "INVALID_CREDENTIAL":
            return [*start, replace(leaf()[-1], credential_id="changed after signing")]
        case "CREDENTIAL_EXPIRED":
            return leaf(not_after=now - 3600)
        case "CREDENTIAL_NOT_YET_VALID":
            return leaf(not_before=now + 3600)
        case "CREDENTIAL_REPLAY":
            return leaf(credential_id=start[0].credential_id)
        case "BROKEN_DELEGATION_LINK":
            return leaf(parent_id="another")
        case "SCOPE_ESCALATION":
            return leaf(["read", "admin"])
        case "DELEGATION_DEPTH_EXCEEDED":
            for _ in range(8):
                start = middle.delegate(start, middle.public, ["read"])
            return leaf()


@either_endpoint
@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("UNTRUSTED_DELEGATION_ROOT", 403),
        ("INVALID_CREDENTIAL", 400),
        ("CREDENTIAL_EXPIRED", 403),
        ("CREDENTIAL_NOT_YET_VALID", 403),
        ("CREDENTIAL_REPLAY", 409),
        ("BROKEN_DELEGATION_LINK", 409),
        ("SCOPE_ESCALATION", 403),
        ("DELEGATION_DEPTH_EXCEEDED", 403),
    ],
)
def test_a_bad_chain_is_counted_and_not_recorded(world, ours, theirs, client, code, status, authenticated):
    client.chain = bad_chain(code, world.root, client.key.public)
    size = ours.daemon.ledger_size()
    for callee in (ours, theirs):
        assert client.refusal(callee, payload=SECRET, authenticated=authenticated) == (code, status)
    assert ours.daemon.ledger_size() == size
    assert ours.daemon.call("Describe").agent.unrecorded_refusals == {code: 1}


def test_a_chain_without_its_leaf_key_is_useless(ours, theirs, client, monkeypatch):
    class Thief:
        """Claims the holder's public key, which gets it past the client's own check."""

        public_key = client.key.private.public_key
        sign = Key().private.sign

    monkeypatch.setattr(client.key, "private", Thief)
    size = ours.daemon.ledger_size()
    for callee in (ours, theirs):
        assert client.refusal(callee, payload=SECRET) == ("HOLDER_PROOF_INVALID", 401)
    assert ours.daemon.ledger_size() == size


@either_endpoint
def test_a_box_that_does_not_open_is_refused_and_recorded(ours, theirs, client, authenticated, monkeypatch):
    monkeypatch.setattr("ca2a_runtime.transport.client.seal_to_peer", lambda *_: b"\x01" + bytes(range(1, 90)))
    for callee in (ours, theirs):
        assert client.refusal(callee, payload=SECRET, authenticated=authenticated) == ("SEALED_CHANNEL_ERROR", 500)
    assert [entry["code"] for entry in ours.daemon.entries("refusal")] == ["SEALED_CHANNEL_ERROR"]


@either_payload
@either_endpoint
def test_a_replayed_request_is_refused(world, ours, client, payload, authenticated):
    path = world.proxy(ours.url)
    client.send(path, payload=payload, authenticated=authenticated)
    [first] = path.posts
    respelt = json.dumps(json.loads(first.request), indent=1, sort_keys=True).encode()
    for request in (first.request, respelt):
        response = HTTP.post(ours.url + first.path, content=request)
        assert response.status_code == 401
        assert "HOLDER_PROOF_INVALID" in response.text and "replay" in response.text

    ours.daemon.stop()
    ours.daemon.start()
    assert HTTP.post(ours.url + first.path, content=first.request).status_code == (400 if authenticated else 401)
    assert len(ours.daemon.entries("admission")) == 1
    assert client.send(ours, payload=payload, authenticated=authenticated)["accepted"]


@either_endpoint
def test_requiring_the_extension_shuts_the_reference_out(ours, client, authenticated):
    assert client.send(ours, authenticated=authenticated)["accepted"]
    ours.daemon.configure(require_extension=True)
    assert client.refusal(ours, payload=SECRET, authenticated=authenticated) == ("EXTENSION_REQUIRED", 412)
    assert [entry["code"] for entry in ours.daemon.entries("refusal")] == ["EXTENSION_REQUIRED"]


@either_endpoint
@pytest.mark.parametrize("size", [0, 780_000], ids=["empty", "nearly-the-references-limit"])
def test_a_payload_of_any_size_arrives_whole(ours, client, size, authenticated):
    payload = random.Random(size).randbytes(size)
    client.send(ours, payload=payload, authenticated=authenticated)
    assert [turn.content for turn in ours.turns] == [payload]


def test_awkward_text_is_signed_and_hashed_as_the_reference_does(world):
    # The first two sort one way by code point and the other way by UTF-16 unit.
    scope = ["\uff5e", "\U0001f600", 'a "quoted" \\ name\n', "e\u0301", "\u00e9", "\x7f\u2028"]
    ours, theirs, client = world.callee("callee", allow=scope), world.reference(scope), Client(world, scope)
    for capability in scope:
        answers = [client.send(callee, capability, mutual=True, authenticated=True) for callee in (ours, theirs)]
        assert answers[0]["record"] == answers[1]["record"]
        assert answers[0]["granted_capability"] == capability


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/ca2a/task", b"{"),
        ("/ca2a/task", b"[]"),
        ("/ca2a/task", b'{"metadata": {}}'),
        ("/ca2a/task", b'{"metadata": {"https://agentrust-io.com/extensions/ca2a/v0.1/record_id": "r"}}'),
        ("/ca2a/task/authenticated", b"{"),
        ("/ca2a/task/authenticated", b'{"a": 1, "a": 2}'),
        ("/ca2a/task/authenticated", b'{"profile": "ca2a-response-mac-v1"}'),
    ],
)
def test_a_malformed_body_gets_the_references_code(ours, theirs, path, body):
    answers = [HTTP.post(callee.url + path, content=body) for callee in (ours, theirs)]
    got, expected = [(answer.status_code, answer.json()["error"]["code"]) for answer in answers]
    assert got == expected
