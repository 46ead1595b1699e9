"""What `ca2ad.a2a.create_app` does beyond the exchanges that it shares with the gateway."""

import asyncio
import json
import logging
import socket

import httpx
import pytest
from a2a.client import ClientCallContext, ClientConfig, create_client
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest
from a2a.utils.errors import A2AError, TaskNotFoundError

from ca2ad import AsyncAgent, Task, Verdict, errors
from ca2ad.a2a import create_app
from peers.agents import Scripted, card
from peers.daemon import DaemonError
from peers.fleet import request, send, texts
from peers.reference import FACTS, HTTP, Endpoint, dump_chain
from peers.servers import asgi, eventually

EXTENSION = "urn:ca2ad:a2a:v1"
V1 = {"A2A-Version": "1.0"}
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hello"}]}
OLD_MESSAGE = {"kind": "message", "messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "hello"}]}


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


@pytest.mark.parametrize(
    ("call", "headers"),
    [
        (rpc("SendMessage", message=MESSAGE), V1),
        (rpc("SendStreamingMessage", message=MESSAGE), V1),
        (rpc("ListTasks"), V1),
        (rpc("message/send", message=OLD_MESSAGE), {}),
    ],
)
def test_plain_a2a_is_refused_unless_it_was_chosen(fleet, call, headers):
    refused = HTTP.post(fleet.sites["python"].proxy.url, json=call, headers=headers).json()
    assert (refused["id"], refused["error"]["code"]) == (7, -32008)
    assert fleet.sites["python"].agent.turns == []
    assert '"result"' in HTTP.post(fleet.sites["open"].proxy.url, json=call, headers=headers).text


def test_a_plain_caller_has_no_identity_and_sees_no_sealed_task(fleet):
    site = fleet.sites["open"]
    [sealed, *_] = fleet.run(lambda client: send(client, "ask Dover", context_id="ours"), "alice", "open")
    outer_id = json.loads(site.proxy.posts[0].response.splitlines()[0].removeprefix(b"data:"))["result"]["task"]["id"]

    async def main():
        async with httpx.AsyncClient(headers={"Ca2a-Caller": "{}"}) as http:
            client = await create_client(site.proxy.url, ClientConfig(httpx_client=http))
            assert texts(await send(client, "hello", context_id=site.agent.turns[0].context_id)) == ["echo hello"]
            assert list((await client.list_tasks(ListTasksRequest())).tasks) == []
            for task in (sealed.task.id, outer_id):
                with pytest.raises(TaskNotFoundError):
                    await client.get_task(GetTaskRequest(id=task))
                with pytest.raises(TaskNotFoundError):
                    await client.cancel_task(CancelTaskRequest(id=task))

    asyncio.run(main())
    first, second = site.agent.turns
    assert (second.caller, "ca2a-caller" in second.headers) == (None, False)
    assert first.context_id != second.context_id


def test_ca2a_keys_are_enforced_even_where_plain_a2a_passes(fleet):
    message = MESSAGE | {"metadata": {f"{EXTENSION}/caller": {"subject": "forged"}}}
    answer = HTTP.post(fleet.sites["open"].proxy.url, json=rpc("SendMessage", message=message), headers=V1).json()
    assert answer["result"]["task"]["status"]["state"] == "TASK_STATE_REJECTED"
    assert fleet.sites["open"].agent.turns == []


@pytest.mark.parametrize(
    ("body", "headers", "code"),
    [
        (b"{", V1, -32700),
        (b"[" * 100_000, V1, -32700),
        (b"[]", V1, -32600),
        (b'{"jsonrpc": "2.0", "id": "\\ud800", "method": {}}', {"A2A-Version": "7.0"}, -32009),
        (json.dumps(rpc("Launch")).encode(), V1, -32601),
        (json.dumps(rpc("SendMessage", message=MESSAGE | {"parts": [{"text": "a", "url": "b"}]})).encode(), V1, -32602),
        (b" " * (6 << 20) + json.dumps(rpc("ListTasks")).encode(), V1, -32600),
    ],
    ids=["not-json", "nested", "batch", "version", "method", "ambiguous-part", "oversized"],
)
def test_a_bad_request_gets_a2as_own_error(fleet, body, headers, code):
    site = fleet.sites["open"]
    assert HTTP.post(site.proxy.upstream, content=body, headers=headers).json()["error"]["code"] == code
    assert site.agent.turns == []


def test_a_slow_sender_is_cut_off(fleet, monkeypatch):
    monkeypatch.setattr("ca2ad.a2a._gate.BODY_SECONDS", 0.05)
    url = httpx.URL(fleet.sites["open"].proxy.upstream)
    with socket.create_connection((url.host, url.port), timeout=30) as link:
        link.sendall(b"POST / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: 9\r\n\r\n{")
        assert b"did not arrive" in link.makefile("rb").read()


class Raw(Endpoint):
    """Sends any payload, in an outer request of 1.0."""

    def send(self, message):
        answer = HTTP.post(self.url, json=rpc("SendMessage", message=json.loads(message)), headers=V1).json()
        metadata = answer["result"]["message"]["metadata"]
        return Verdict(int(metadata[f"{EXTENSION}/status"]), metadata[f"{EXTENSION}/verdict"].encode())


def raw_call(fleet, site, payload):
    task = Task("read", FACTS, payload, message=json.dumps(MESSAGE).encode())
    return json.loads(fleet.daemons["alice"].agent.call(site, task, Raw(fleet.sites[site].proxy.url)).reply)


@pytest.mark.parametrize("site", ["python", "gateway"])
@pytest.mark.parametrize("payload", [None, b"tides", b"\xff\x00", b'{"a": 1}'])
def test_any_other_payload_is_content_and_clear_parts_are_dropped(fleet, site, payload):
    assert raw_call(fleet, site, payload)["result"]["message"]["parts"][0]["text"].startswith("echo")
    assert [turn.content for turn in fleet.sites[site].agent.turns] == [payload or b""]


@pytest.mark.parametrize("site", ["python", "gateway"])
@pytest.mark.parametrize(
    "inner",
    [7, [], {}, {"method": []}, rpc("Launch"), rpc("SendStreamingMessage", message=MESSAGE), rpc("SendMessage")],
)
def test_a_bad_inner_request_gets_a_sealed_error(fleet, site, inner):
    assert (
        -32602 <= raw_call(fleet, site, json.dumps({f"{EXTENSION}/request": inner}).encode())["error"]["code"] <= -32600
    )
    assert fleet.sites[site].agent.turns == []


def wrapped(call):
    return json.dumps({f"{EXTENSION}/request": call})


def with_part(part):
    return wrapped(rpc("SendMessage", message=MESSAGE | {"parts": [part]}))


def with_old_part(part):
    return wrapped(rpc("message/send", message=OLD_MESSAGE | {"parts": [part]}))


AMBIGUOUS = {
    "text-and-null-data": (with_part({"text": "a", "data": None}), -32602),
    "misspelt": (with_part({"text": "a", "Metadata": {}}), -32602),
    "two-spellings": (with_part({"text": "a", "mediaType": "a/b", "media_type": "c/d"}), -32602),
    "old-text-and-data": (with_old_part({"kind": "text", "text": "a", "data": {"b": 1}}), -32602),
    "old-bytes-and-uri": (with_old_part({"kind": "file", "file": {"bytes": "YQ==", "uri": "urn:b"}}), -32602),
    "repeated-key": (with_part({"text": "a"}).replace('"text"', '"text": "b", "text"'), -32700),
    "repeated-id": (wrapped(rpc("CancelTask", id="a")).replace('"id": "a"', '"id": "a", "id": "b"'), -32700),
    "not-a-number": (wrapped(rpc("ListTasks", unknown=float("nan"))), -32700),
    "too-deep": (with_part({"data": 0}).replace(": 0", ": " + "[" * 70 + "]" * 70), -32700),
    "cut-short": (with_part({"text": "a"})[:-1], -32700),
}


@pytest.mark.parametrize("site", ["python", "gateway"])
@pytest.mark.parametrize(("payload", "code"), AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_an_inner_request_that_could_be_read_in_two_ways_reaches_no_executor(fleet, site, payload, code):
    assert raw_call(fleet, site, payload.encode())["error"]["code"] == code
    assert fleet.sites[site].agent.turns == []


def test_a_caller_without_the_extension_hears_no_acceptance_for_work_that_failed(world):
    """It has its own daemons, since such a caller leaves a gap in the audit."""
    callee = world.daemon("callee", allow=["read"], card=str(world.file(card("http://callee", "1.0"))))
    caller, executor = world.daemon("caller", peers={"anyone": {"assurance": "software"}}), Scripted()
    caller.agent.install_chain(dump_chain(world.chain(caller.identity, ["read"])))
    served = AsyncAgent(socket=callee.socket)
    world.stack.callback(served.close)
    url = world.stack.enter_context(asgi(create_app(executor, capabilities=["read"], plain=False, agent=served)))

    def answer(method, payload):
        handshake = caller.agent.start_handshake("anyone")
        offer = json.loads(Endpoint(url).fetch_offer(handshake.nonce))
        del offer[EXTENSION]
        peer = caller.agent.appraise_offer(handshake, json.dumps(offer).encode())
        call = caller.agent.prepare_call(peer, Task("read", FACTS, payload, message=json.dumps(MESSAGE).encode()))
        return HTTP.post(url, json=rpc(method, message=json.loads(call.message)), headers=V1).text

    async def fail(_):
        raise RuntimeError("Thursday")

    for method in ("SendMessage", "SendStreamingMessage"):
        executor.work = None
        assert f"{EXTENSION}/verdict" in answer(method, b"hello")
        executor.work = fail
        # The last raises after it has made its task.
        for payload in (b"crash Thursday", wrapped(rpc("Launch")).encode(), b"later"):
            failed = answer(method, payload)
            assert "did not carry it out" in failed and "verdict" not in failed and "Thursday" not in failed, payload


@pytest.mark.parametrize("site", ["python", "open"])
def test_an_unknown_path_gets_a2as_own_error_and_no_redirect(fleet, site):
    for method, path in [
        ("GET", "/"),
        ("POST", "/nowhere"),
        ("POST", "/rest"),
        ("POST", "/rest/nowhere"),
        ("GET", "/rest/message:send"),
        ("POST", "/rest/message:send/"),
        ("POST", "/rest/message:send%0A"),
        ("POST", "/rest/a/b/message:send"),
        ("GET", "/rest/tenant/tasks/"),
        ("GET", "/.well-known/agent-card.json/"),
    ]:
        answer = HTTP.request(method, fleet.sites[site].proxy.upstream + path, json={"message": MESSAGE}, headers=V1)
        assert answer.status_code == 404, (method, path, answer.text)
        assert answer.json()["error"]["details"][0]["reason"] == "METHOD_NOT_FOUND"
    assert fleet.sites[site].agent.turns == []


def test_a_plain_send_over_http_json_is_checked_as_the_sdk_will_read_it(fleet):
    site, ambiguous = fleet.sites["open"], {"message": MESSAGE | {"parts": [{"text": "a", "data": None}]}}
    for path, body in [
        ("/rest/message:send", ambiguous),
        ("/rest/tenant/message:send", ambiguous),
        ("/rest/message:send", rpc("SendMessage", message=MESSAGE) | ambiguous),
    ]:
        assert HTTP.post(site.proxy.upstream + path, json=body, headers=V1).status_code == 400, path
    assert site.agent.turns == []
    assert "echo" in HTTP.post(f"{site.proxy.url}/rest/tenant/message:send", json={"message": MESSAGE}, headers=V1).text


def test_a_plain_caller_cannot_say_what_only_the_gateway_may(fleet):
    site, headers = fleet.sites["open"], V1 | {"Ca2a-Peer": "forged"}

    def send_both_ways(key):
        send = {"message": MESSAGE | {"parts": [{"text": "hello", "metadata": {key: "forged", "mine": "kept"}}]}}
        return [
            HTTP.post(site.proxy.url, json=rpc("SendMessage", **send), headers=headers).text,
            HTTP.post(f"{site.proxy.url}/rest/message:send", json=send, headers=headers).text,
        ]

    # The daemon refuses the key itself. One that only a lax reader would take for it is removed.
    assert all("TRANSPORT_ERROR" in answer for answer in send_both_ways(f"{EXTENSION}/caller"))
    assert site.agent.turns == []
    send_both_ways("urn:ca2ad:a2a:v_1/caller")
    seen = [(turn.metadata, "ca2a-peer" in turn.headers) for turn in site.agent.turns]
    assert seen == [({"mine": "kept"}, False)] * 2


def test_a_failure_of_the_sdk_itself_is_sealed(fleet):
    unwritable = {f"{EXTENSION}/request": rpc("Launch") | {"id": "\ud800"}}
    assert raw_call(fleet, "python", json.dumps(unwritable).encode())["error"]["code"] == -32603


@pytest.mark.parametrize("streaming", [False, True])
def test_a_large_answer_passes_and_too_large_a_one_is_an_error(fleet, streaming):
    async def repeat(turn):
        return turn.content.decode() * 20

    async def work(client):
        assert texts(await send(client, "x" * 200_000)) == ["x" * 4_000_000]
        with pytest.raises(A2AError, match="over the limit"):
            await send(client, "x" * 250_000)

    fleet.sites["python"].agent.work = repeat
    fleet.run(work, "alice", "python", streaming=streaming)


@pytest.mark.parametrize("site", ["python", "gateway"])
def test_admissions_are_released(fleet, site):
    def is_released(turn):
        # The agent has no chain, so this changes nothing.
        with pytest.raises(DaemonError) as raised:
            fleet.daemons[site].call("Delegate", admission=turn.caller.admission, scope=["read"], peer_name="open")
        return raised.value.code == "UNKNOWN_HANDLE"

    async def work(client):
        for text in ("hello", "count one", "ask Dover"):
            await send(client, text)
        with pytest.raises(A2AError):
            await send(client, "crash now")
        sending = client.send_message(request("wait"))
        task = (await anext(sending)).task.id
        await sending.aclose()
        assert not is_released(turns[-1])
        await client.cancel_task(CancelTaskRequest(id=task))

    turns = fleet.sites[site].agent.turns
    fleet.run(work, "alice", site)
    eventually(lambda: all(map(is_released, turns)))


def test_the_sdks_log_holds_no_plaintext(fleet, caplog):
    async def work(client):
        await send(client, "count Thursday")
        with pytest.raises(A2AError, match="Thursday"):
            await send(client, "crash Thursday")

    with caplog.at_level(logging.DEBUG):
        for site in ("python", "python-0.3"):
            fleet.run(work, "alice", site)
    assert "Request body" in caplog.text and "RuntimeError" in caplog.text
    assert "Thursday" not in caplog.text


def test_the_callers_own_headers_and_extensions_go_on_the_outer_request(fleet):
    async def main():
        async with httpx.AsyncClient(headers={"X-Team": "blue"}) as http:
            async with await fleet.client("alice", "python", http=http) as client:
                context = ClientCallContext(service_parameters={"Authorization": "Bearer t", "A2A-Extensions": "urn:x"})
                await anext(client.send_message(request("hello"), context=context))
            assert not http.is_closed

    asyncio.run(main())
    [exchange] = fleet.sites["python"].proxy.posts
    assert (exchange.headers["x-team"], exchange.headers["authorization"]) == ("blue", "Bearer t")
    assert exchange.headers["a2a-extensions"].endswith(",urn:x")


def test_the_app_needs_its_choices_and_refuses_while_its_daemon_is_down(world):
    daemon, executor = world.daemon("agent", allow=["read"]), Scripted()
    agent = AsyncAgent(socket=daemon.socket)
    world.stack.callback(agent.close)
    for choices, error in [
        ({"capabilities": ["read"]}, TypeError),
        ({"capabilities": ["read"], "plain": "refuse"}, errors.InvalidArgument),
        ({"capabilities": [], "plain": False}, errors.InvalidArgument),
        ({"capabilities": ["read"], "plain": False}, errors.NotFound),
    ]:
        with pytest.raises(error):
            create_app(executor, agent=agent, **choices)

    daemon.configure(card=str(world.file(card("http://127.0.0.1", "1.0"))))
    with asgi(create_app(executor, capabilities=["read"], plain=True, agent=agent)) as url:
        daemon.stop()
        answer = HTTP.post(url, json=rpc("SendMessage", message=MESSAGE), headers=V1)
        assert (answer.json()["error"]["code"], executor.turns) == (-32603, [])
        assert str(daemon.socket) not in answer.text
        daemon.start()
        eventually(lambda: "echo hello" in HTTP.post(url, json=rpc("SendMessage", message=MESSAGE), headers=V1).text)
