"""What someone between the caller and the agent can read, and what comes of their changes."""

import base64
import json
import re

import pytest
from a2a.types import GetTaskRequest, ListTasksRequest
from a2a.utils.errors import A2AError

from ca2ad import errors
from peers.agents import Scripted, ordinary_app
from peers.fleet import request, send, texts
from peers.reference import HTTP
from peers.servers import asgi, eventually

PROFILE, EXTENSION = "https://agentrust-io.com/extensions/ca2a/v0.1", "urn:ca2ad:a2a:v1"
SECRET = "the-launch-is-on-a-Thursday"

every_site = pytest.mark.parametrize("site", ["python", "python-0.3", "gateway", "gateway-0.3"])
either_server = pytest.mark.parametrize("site", ["python", "gateway"])
either_way = pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])


def readable(data):
    """The bytes, and whatever any run of base64 or hex in them decodes to, from any offset."""
    found = [data]
    for run in re.findall(rb"[A-Za-z0-9+/_-]{16,}", data):
        found += [base64.urlsafe_b64decode(run[start:][: (len(run) - start) // 4 * 4]) for start in range(4)]
    found += [bytes.fromhex(run.decode()) for run in re.findall(rb"(?:[0-9a-f]{2}){8,}", data)]
    return b"\n".join(found)


def test_the_search_finds_a_secret_in_any_encoding():
    for encode in (bytes, base64.b64encode, base64.urlsafe_b64encode, lambda data: data.hex().encode()):
        assert SECRET.encode() in readable(b'{"a": "x%s"}' % encode(b"\xff" + SECRET.encode() + b"..."))


@every_site
@either_way
def test_nothing_of_a_request_or_its_reply_can_be_read(fleet, site, streaming):
    async def work(client):
        first = (await send(client, f"ask {SECRET}"))[0].task
        assert SECRET in texts(await send(client, SECRET, task_id=first.id, context_id=first.context_id))
        assert SECRET in str(await client.get_task(GetTaskRequest(id=first.id)))
        with pytest.raises(A2AError):
            await client.get_task(GetTaskRequest(id=SECRET))
        if not site.endswith("0.3"):
            assert SECRET in str(await client.list_tasks(ListTasksRequest(context_id=first.context_id)))
            with pytest.raises(A2AError, match=SECRET):
                await send(client, f"crash {SECRET}")
        return first

    task = fleet.run(work, "alice", site, streaming=streaming)
    proxy = fleet.sites[site].proxy
    assert len(proxy.posts) >= 4
    heads = json.dumps([[one.path, one.headers, one.response_headers] for one in proxy.exchanges]).encode()
    seen = readable(b"\n".join([heads, *(one.request + b"\n" + one.response for one in proxy.exchanges)]))
    for private in (SECRET, task.id, task.context_id, "GetTask", "tasks/get", "what about"):
        assert private.encode() not in seen


@every_site
def test_the_extensions_are_requested_and_echoed(fleet, site):
    fleet.run(lambda client: send(client, "hello"), "alice", site)
    [exchange] = fleet.sites[site].proxy.posts
    name = "x-a2a-extensions" if site.endswith("0.3") else "a2a-extensions"
    for headers in (exchange.headers, exchange.response_headers):
        assert {uri.strip() for uri in headers[name].split(",")} == {PROFILE, EXTENSION}


def events_of(exchange):
    return [event + b"\n\n" for event in exchange.response.replace(b"\r\n", b"\n").split(b"\n\n") if b"data:" in event]


@either_server
@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda events, _: events[:-1], errors.ReplyTruncated),
        (lambda events, _: events[:3], errors.ReplyTruncated),
        (lambda events, _: [*events[:3], events[3][:-20]], errors.ReplyTruncated),
        (lambda events, _: [*events[:3], *events[4:]], errors.SealedChannelError),
        (lambda events, _: [*events[:3], events[4], events[3], *events[5:]], errors.SealedChannelError),
        (lambda events, _: [*events[:4], *events[3:]], errors.SealedChannelError),
        (lambda events, earlier: [events[0], *earlier[1:]], errors.SealedChannelError),
        (lambda _, earlier: earlier, errors.ResponseAuthenticationFailed),
    ],
    ids=["no-last", "cut", "cut-in-an-event", "gap", "reordered", "repeated", "replayed-chunks", "replayed-stream"],
)
def test_a_stream_that_was_changed_is_an_error(fleet, site, change, error):
    proxy, seen = fleet.sites[site].proxy, []

    async def work(client):
        proxy.tamper = lambda exchange: b"".join(events_of(exchange)) if exchange.request else exchange.response
        assert texts(await send(client, "count one two three")) == ["one", "two", "three"]
        earlier = events_of(proxy.posts[0])
        proxy.tamper = lambda one: b"".join(change(events_of(one), earlier)) if one.request else one.response
        async for event in client.send_message(request("count four five six")):
            seen.append(event)

    with pytest.raises(error) as raised:
        fleet.run(work, "alice", site)
    assert raised.value.unknown_call == fleet.daemons[site].entries("admission")[-1]["call_id"]
    assert texts(seen) == ["four", "five", "six"][: len(texts(seen))]


def without_reply(response):
    metadata = response["result"]["message"]["metadata"]
    verdict = json.loads(metadata[f"{EXTENSION}/verdict"])
    del verdict[EXTENSION]["reply"]
    metadata[f"{EXTENSION}/verdict"] = json.dumps(verdict)
    return response


@either_server
@pytest.mark.parametrize(
    ("change", "error"),
    [
        (without_reply, errors.ReplyTruncated),
        (lambda real: real | {"result": {"message": {"parts": [{"text": "pay Mallory"}]}}}, errors.PeerUnreachable),
        (lambda real: {"jsonrpc": "2.0", "id": real["id"], "error": {"code": -32001}}, errors.PeerUnreachable),
        (lambda real: real | {"padding": "x" * (8 << 20)}, errors.PeerUnreachable),
    ],
    ids=["no-reply", "clear-answer", "clear-error", "oversized"],
)
def test_an_answer_that_is_not_sealed_is_never_believed(fleet, site, change, error):
    proxy = fleet.sites[site].proxy
    proxy.tamper = lambda one: json.dumps(change(json.loads(one.response))).encode() if one.request else one.response
    with pytest.raises(error) as raised:
        fleet.run(lambda client: send(client, "hello"), "alice", site, streaming=False)
    assert eventually(lambda: fleet.daemons["alice"].entries("outcome", call_id=raised.value.unknown_call))
    assert len(proxy.posts) == 1


def test_nothing_is_sent_once_the_offer_has_lost_its_signature(fleet):
    def unsign(exchange):
        return json.dumps(
            {key: value for key, value in json.loads(exchange.response).items() if key != EXTENSION}
        ).encode()

    proxy = fleet.sites["python"].proxy
    assert texts(fleet.run(lambda client: send(client, "hello"), "alice", "python", peer="anyone")) == ["echo hello"]
    proxy.tamper = unsign
    with pytest.raises(errors.ExtensionRequired):
        fleet.run(lambda client: send(client, "hello"), "alice", "python", peer="anyone")
    assert len(proxy.posts) == 1


@either_server
def test_a_card_that_was_changed_or_is_anothers_is_refused(fleet, site):
    async def nothing(_):
        pass

    with pytest.raises(errors.InvalidCard):
        fleet.run(nothing, "alice", site, peer="open")
    fleet.sites[site].proxy.tamper = lambda exchange: exchange.response.replace(b"/rest", b"/elsewhere")
    with pytest.raises(errors.InvalidCard):
        fleet.run(nothing, "alice", site)


def post(url, exchange, body):
    headers = {name: value for name, value in exchange.headers.items() if "a2a" in name}
    return HTTP.post(url + exchange.path, content=body, headers=headers)


@either_server
def test_a_replayed_request_does_not_reach_the_agent(fleet, site):
    fleet.run(lambda client: send(client, "hello"), "alice", site, streaming=False)
    [exchange] = fleet.sites[site].proxy.posts
    assert "HOLDER_PROOF_INVALID" in post(fleet.sites[site].proxy.url, exchange, exchange.request).text
    assert len(fleet.sites[site].agent.turns) == 1


@pytest.mark.parametrize("site", ["python", "python-0.3"])
@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_without_its_ca2a_fields_the_request_is_still_valid_a2a(fleet, site, binding):
    def strip(members):
        members = {key: value for key, value in members.items() if not key.startswith((PROFILE, EXTENSION))}
        return {key: value for key, value in members.items() if key != "extensions"}

    fleet.run(lambda client: send(client, "hello"), "alice", site, binding, streaming=False)
    [exchange] = fleet.sites[site].proxy.posts
    stripped = json.dumps(json.loads(exchange.request, object_hook=strip))
    assert PROFILE not in stripped and EXTENSION not in stripped
    exchange.headers = {"a2a-version": exchange.headers["a2a-version"]}
    with asgi(ordinary_app(Scripted())) as url:
        assert "echo sealed with cA2A" in post(url, exchange, stripped).text
    # Stripping gains nothing against an agent that wants cA2A.
    assert "serves only calls that use cA2A" in post(fleet.sites[site].proxy.url, exchange, stripped).text
