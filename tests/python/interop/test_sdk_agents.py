"""The SDK's client, made by the Python package, calls SDK agents: with the package, and behind the gateway."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    SubscribeToTaskRequest,
    TaskPushNotificationConfig,
    TaskState,
)
from a2a.utils.errors import A2AError, TaskNotFoundError

from ca2ad import PeerRefused, acting_for, current_caller, errors
from peers.fleet import request, send, texts
from peers.reference import dump_chain
from peers.servers import eventually
from peers.tools import audit, run

every_route = pytest.mark.parametrize(
    ("site", "binding"),
    [
        ("python", "JSONRPC"),
        ("python", "HTTP+JSON"),
        ("python-0.3", "JSONRPC"),
        ("python-0.3", "HTTP+JSON"),
        ("gateway", "JSONRPC"),
        ("gateway", "HTTP+JSON"),
        ("gateway-0.3", "JSONRPC"),
    ],
)
either_server = pytest.mark.parametrize("site", ["python", "gateway"])
either_way = pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])


def admissions(fleet, site):
    return fleet.daemons[site].entries("admission")


def state(event):
    return (event.task if event.HasField("task") else event.status_update).status.state


@every_route
@either_way
def test_a_message_is_admitted_and_answered(fleet, site, binding, streaming):
    events = fleet.run(lambda client: send(client, "tide tables"), "alice", site, binding, streaming)
    assert texts(events) == ["echo tide tables"]
    outcome = fleet.daemons["alice"].entries("outcome", call_id=admissions(fleet, site)[-1]["call_id"])
    assert [(entry["result"], entry["authenticated"]) for entry in outcome] == [("accepted", True)]


@pytest.mark.parametrize("site", ["python", "python-0.3", "gateway"])
def test_the_agent_is_told_its_verified_caller_and_cannot_be_told_another(fleet, site):
    forged = request("hello")
    for holder in (forged, forged.message, forged.message.parts[0]):
        holder.metadata.update({"urn:ca2ad:a2a:v1/caller": {"subject": "forged"}, " URN:ca2ad:a2a:v1/peer": "forged"})
    forged.message.parts[0].metadata["mine"] = "kept"

    async def work(client):
        return [event async for event in client.send_message(forged)]

    fleet.run(work, "bob", site, capability="write")
    [turn] = fleet.sites[site].agent.turns
    assert (turn.caller.subject, turn.caller.root) == (fleet.daemons["bob"].identity, fleet.root.public)
    assert (turn.caller.capability, turn.caller.effective_scope) == ("write", ("read", "write"))
    assert (turn.caller.assurance, turn.caller.call_id) == ("none", admissions(fleet, site)[-1]["call_id"])
    assert turn.metadata["mine"] == "kept" and "forged" not in json.dumps(turn.metadata)


@every_route
@either_way
def test_a_capability_that_the_agent_does_not_serve_is_refused(fleet, site, binding, streaming):
    with pytest.raises(PeerRefused) as raised:
        fleet.run(lambda client: send(client, "hello"), "alice", site, binding, streaming, capability="admin")
    assert (raised.value.code, raised.value.authenticated) == ("SCOPE_NOT_PERMITTED", True)
    assert fleet.sites[site].agent.turns == []


@pytest.mark.parametrize("site", ["python", "python-0.3", "gateway", "gateway-0.3"])
def test_ca2actl_streams_from_each_agent(fleet, site):
    flags = ["--socket", fleet.daemons["bob"].socket, "--peer", site, "--capability", "read", "--stream"]
    done = run("ca2actl", "call", fleet.sites[site].proxy.url, *flags, "count one two")
    assert (done.returncode, done.stdout.split()) == (0, ["one", "two"]), done.stderr


@every_route
def test_a_stream_arrives_in_order(fleet, site, binding):
    events = fleet.run(lambda client: send(client, "count one two three"), "alice", site, binding)
    assert texts(events) == ["one", "two", "three"]
    assert (state(events[0]), state(events[-1])) == (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_COMPLETED)


@every_route
def test_every_turn_of_a_task_is_admitted(fleet, site, binding):
    async def work(client):
        [asked] = await send(client, "ask Dover")
        assert asked.task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        [done] = await send(client, "Friday", task_id=asked.task.id, context_id=asked.task.context_id)
        assert (texts([done]), done.task.context_id) == (["Friday"], asked.task.context_id)
        return await client.get_task(GetTaskRequest(id=asked.task.id))

    before = len(admissions(fleet, site))
    task = fleet.run(work, "alice", site, binding, streaming=False)
    assert task.status.state == TaskState.TASK_STATE_COMPLETED
    assert [message.parts[0].text for message in task.history] == ["ask Dover", "what about Dover?", "Friday"]
    assert len(admissions(fleet, site)) == before + 3


@pytest.mark.parametrize("site", ["python", "python-0.3", "gateway", "gateway-0.3"])
@pytest.mark.parametrize(("caller", "capability"), [("bob", "read"), ("alice", "write")], ids=["subject", "capability"])
def test_a_task_is_closed_to_another_subject_or_capability(fleet, site, caller, capability):
    [asked] = fleet.run(lambda client: send(client, "ask Dover"), "alice", site, streaming=False)
    task = asked.task.id

    async def intrude(client):
        referring = request("hello")
        referring.message.reference_task_ids.append(task)
        for attempt in [
            lambda: send(client, "Friday", task_id=task),
            lambda: anext(client.send_message(referring)),
            lambda: client.get_task(GetTaskRequest(id=task)),
            lambda: anext(client.subscribe(SubscribeToTaskRequest(id=task))),
            lambda: client.cancel_task(CancelTaskRequest(id=task)),
        ]:
            with pytest.raises(TaskNotFoundError):
                await attempt()
        if not site.endswith("0.3"):
            assert task not in [found.id for found in (await client.list_tasks(ListTasksRequest(page_size=100))).tasks]

    async def own(client):
        if not site.endswith("0.3"):
            listed = await client.list_tasks(ListTasksRequest(context_id=asked.task.context_id))
            assert [found.id for found in listed.tasks] == [task]
        return await client.cancel_task(CancelTaskRequest(id=task))

    fleet.run(intrude, caller, site, capability=capability)
    assert len(fleet.sites[site].agent.turns) <= 1
    assert fleet.run(own, "alice", site).status.state == TaskState.TASK_STATE_CANCELED


@either_server
def test_a_subscription_follows_a_task_until_it_is_cancelled(fleet, site):
    async def work(client):
        sending = client.send_message(request("wait"))
        task = (await anext(sending)).task.id
        await sending.aclose()
        following = client.subscribe(SubscribeToTaskRequest(id=task))
        assert (await anext(following)).task.id == task
        await client.cancel_task(CancelTaskRequest(id=task))
        return [event async for event in following]

    assert state(fleet.run(work, "alice", site)[-1]) == TaskState.TASK_STATE_CANCELED


@either_server
@pytest.mark.parametrize("other", [("bob", "read"), ("alice", "write")], ids=["subject", "capability"])
def test_a_context_is_not_shared_with_another_subject_or_capability(fleet, site, other):
    for caller, capability in [("alice", "read"), other, ("alice", "read")]:
        [answer] = fleet.run(lambda client: send(client, "hi", context_id="ours"), caller, site, capability=capability)
        assert answer.message.context_id == "ours"
    first, second, third = (turn.context_id for turn in fleet.sites[site].agent.turns)
    assert first == third != second


@either_server
def test_a_sealed_task_cannot_have_push_notifications(fleet, site):
    hook = {"url": fleet.sites["open"].proxy.url}

    async def work(client):
        pushed = request("hello")
        pushed.configuration.task_push_notification_config.url = hook["url"]
        with pytest.raises(A2AError, match=r"(?i)push"):
            await anext(client.send_message(pushed))
        [asked] = await send(client, "ask Dover")
        with pytest.raises(A2AError, match=r"(?i)push"):
            await client.create_task_push_notification_config(TaskPushNotificationConfig(task_id=asked.task.id, **hook))

    fleet.run(work, "alice", site, streaming=False)
    assert [turn.content for turn in fleet.sites[site].agent.turns] == [b"ask Dover"]


def pass_on(fleet, site):
    """Has the site's agent call `open`, with the capability that ends its message."""

    async def work(turn):
        async with await fleet.client(site, "open", capability=turn.content.split()[-1].decode()) as client:
            try:
                return texts(await send(client, "select 1"))[0]
            except PeerRefused as refusal:
                return refusal.code

    fleet.sites[site].agent.work = work


def parent_of_last(fleet, kind):
    return fleet.daemons["open"].entries(kind)[-1]["link"]["record"]["parent_record_hash"]


@either_server
def test_three_hops_link_by_themselves_and_the_last_is_refused_beyond_its_scope(fleet, world, site):
    """alice → python-0.3 → the site → open. Only alice has a chain installed."""

    async def first_hop(turn):
        async with await fleet.client("python-0.3", site, onward=["read"]) as client:
            return texts(await send(client, turn.content.decode()))[0]

    fleet.sites["python-0.3"].agent.work = first_hop
    pass_on(fleet, site)
    for capability, answer, kind in [
        ("read", "echo select 1", "admission"),
        ("write", "SCOPE_NOT_PERMITTED", "refusal"),
    ]:
        events = fleet.run(
            lambda client, text=capability: send(client, text), "alice", "python-0.3", onward=["read", "write"]
        )
        assert texts(events) == [answer]
        first, second = (admissions(fleet, name)[-1]["link"] for name in ("python-0.3", site))
        assert (second["record"]["parent_record_hash"], parent_of_last(fleet, kind)) == (first["hash"], second["hash"])
    [turn] = fleet.sites["open"].agent.turns
    assert (turn.caller.subject, turn.caller.root) == (fleet.daemons[site].identity, fleet.root.public)
    audit(world.folder, fleet.root.public, fleet.daemons.values())


@either_server
def test_an_onward_call_in_a_later_turn_links_to_that_turn(fleet, site):
    async def work(client):
        [asked] = await send(client, "ask Dover")
        return await send(client, "read", task_id=asked.task.id)

    pass_on(fleet, site)
    assert texts(fleet.run(work, "alice", site, streaming=False, onward=["read"])) == ["echo select 1"]
    assert parent_of_last(fleet, "admission") == admissions(fleet, site)[-1]["link"]["hash"]


@either_server
def test_an_onward_call_from_a_thread_pool_links_or_fails(fleet, site):
    """The site has a chain of its own, under which an unlinked call would succeed."""
    daemon, agent = fleet.daemons[site], fleet.sites[site].agent
    own = daemon.agent.install_chain(dump_chain(fleet.root.delegate([], daemon.identity, ["read"])))

    def onward():
        return texts(fleet.run(lambda client: send(client, "select 1"), site, "open"))[0]

    async def work(turn):
        with ThreadPoolExecutor() as pool:
            if turn.content == b"to_thread":
                return await asyncio.to_thread(onward)
            job = acting_for(current_caller())(onward) if turn.content == b"acting_for" else onward
            try:
                return await asyncio.get_running_loop().run_in_executor(pool, job)
            except errors.InvalidArgument as error:
                return str(error)

    def ask(way):
        return texts(fleet.run(lambda client: send(client, way), "alice", site, onward=["read"]))[0]

    agent.work = work
    try:
        assert "thread pool" in ask("bare") and fleet.sites["open"].proxy.posts == []
        for way in ("to_thread", "acting_for"):
            assert ask(way) == "echo select 1"
            assert parent_of_last(fleet, "admission") == admissions(fleet, site)[-1]["link"]["hash"]
    finally:
        daemon.agent.uninstall_chain(own.digest)


def test_an_onward_call_links_even_after_the_response_has_gone(fleet):
    site = "python"
    pass_on(fleet, site)
    agent, answered = fleet.sites[site].agent, threading.Event()
    onward = agent.work

    async def late(turn):
        await asyncio.to_thread(answered.wait)
        return await onward(turn)

    async def work(client):
        hasty = request("later read")
        hasty.configuration.return_immediately = True
        return [event async for event in client.send_message(hasty)]

    agent.work = late
    try:
        fleet.run(work, "alice", site, streaming=False, onward=["read"])
    finally:
        answered.set()
    eventually(lambda: fleet.sites["open"].agent.turns)
    assert parent_of_last(fleet, "admission") == admissions(fleet, site)[-1]["link"]["hash"]
