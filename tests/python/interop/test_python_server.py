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
from peers.reference import FACTS, HTTP, Endpoint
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
