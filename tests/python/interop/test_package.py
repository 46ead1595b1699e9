"""The Python package against a real daemon, which its own fixture starts."""

import asyncio
import inspect
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import ca2ad
from ca2ad import Admission, Agent, AsyncAgent, Plain, Refused, Task, errors
from ca2ad._context import PROCESS_SERVES
from ca2ad.a2a import behind_gateway, create_app
from ca2ad.testing import dev_daemon
from peers.agents import Scripted
from peers.reference import FACTS, Key
from peers.servers import eventually

REPOSITORY = Path(__file__).parents[3]
SECRET = b"the launch is on a Thursday \x00\xff"


@pytest.fixture
def agent(ca2ad_dev):
    return ca2ad_dev.agent


@dataclass
class Loopback:
    """The agent as its own peer."""

    agent: Agent
    work: object = lambda payload: payload[::-1]
    admission: Admission | None = None

    def fetch_offer(self, nonce):
        return self.agent.offer(nonce)

    def send(self, request):
        decision = self.agent.admit(request)
        if isinstance(decision, Refused):
            return decision.verdict
        self.admission = decision
        with self.agent.serving(decision):
            return self.agent.reply(decision, self.work(decision.payload))


def bodies(agent, kind, **matching):
    return [json.loads(entry.json)["body"] for entry in agent.entries(kind, **matching)]


def is_released(agent, admission):
    with pytest.raises((errors.UnknownHandle, errors.ReplyClosed)) as raised:
        agent.reply(admission, b"")
    return isinstance(raised.value, errors.UnknownHandle)


def prepare(agent, task):
    handshake = agent.start_handshake("self")
    return agent.prepare_call(agent.appraise_offer(handshake, agent.offer(handshake.nonce)), task)


def test_there_is_one_exception_for_each_code_of_the_daemon_and_of_the_rust_client():
    def found(path, pattern):
        return set(re.findall(pattern, (REPOSITORY / path).read_text()))

    # The daemon reports BAD_REQUEST as INVALID_ARGUMENT.
    codes = found("proto/ca2a/src/error.rs", r'\w+ "([A-Z_]+)" \d+,') - {"BAD_REQUEST"}
    codes |= found("daemon/src/rpc/status.rs", r'=> \(Code::\w+, "([A-Z_]+)"\)')
    codes |= found("client/rust/src/error.rs", r"/// \| `([A-Z_]+)`")
    codes |= {f"AP2_{name}" for name in found("proto/ap2/src/refusal.rs", r'(?m)^    \w+ "([A-Z_]+)",')}
    kinds = {*errors.Error.__subclasses__(), *errors.Ap2Error.__subclasses__()} - {errors.PeerRefused, errors.Ap2Error}
    classes = {kind.code: kind.__name__ for kind in kinds}
    assert classes == {code: code.title().replace("_", "") for code in codes}


def test_both_clients_have_the_same_methods():
    def methods(kind):
        public = {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}
        return {name: list(inspect.signature(method).parameters) for name, method in public.items()}

    assert methods(Agent) == methods(AsyncAgent)


def test_a_call_is_sealed_admitted_answered_recorded_and_released(agent):
    peer, me = Loopback(agent), agent.describe()
    accepted = agent.call("self", Task("echo", FACTS, SECRET), peer)
    assert (accepted.reply, accepted.authenticated) == (SECRET[::-1], True)

    admission = peer.admission
    assert (admission.caller, admission.caller_assurance, admission.root) == (
        me.identity_key,
        "none",
        *me.trusted_roots,
    )
    assert (admission.effective_scope, admission.record) == (("echo", "read", "write"), accepted.record)
    assert "launch" not in repr([admission, Task("echo", FACTS, SECRET)]) and "hcnual" not in repr(accepted)
    eventually(lambda: is_released(agent, admission))

    appended = agent.append_trace(admission.call_id, replace(FACTS, model_version="7"))
    assert json.loads(appended.trace_record)["model"]["version"] == "7"
    kinds = [entry.kind for entry in agent.entries(call_id=accepted.call.call_id)]
    assert kinds == ["call", "admission", "outcome", "trace"]


def test_a_refusal_has_the_peers_code_and_is_no_local_error(ca2ad_dev, agent):
    agent.install_chain(ca2ad_dev.issue(agent.describe().identity_key, "launch"))
    with pytest.raises(ca2ad.PeerRefused) as raised:
        agent.call("self", Task("launch", FACTS), Loopback(agent))
    assert (raised.value.code, raised.value.authenticated) == ("SCOPE_NOT_PERMITTED", True)
    assert [entry["call_id"] for entry in bodies(agent, "refusal")] == [raised.value.call_id]


def test_a_route_serves_only_its_capabilities_and_plain_a2a_has_no_caller(agent):
    refused = agent.admit(prepare(agent, Task("write", FACTS)).message, capabilities=["read"])
    assert (refused.code, refused.verdict.http_status) == ("SCOPE_NOT_PERMITTED", 403)
    assert agent.admit(b'{"messageId": "m", "parts": [{"text": "hello"}]}') == Plain()


def test_a_call_made_while_serving_is_its_child_and_runs_under_the_onward_chain(agent):
    inner, callers = Loopback(agent), []

    def work(payload):
        callers.append(ca2ad.current_caller())
        with pytest.raises(ca2ad.PeerRefused, match="SCOPE_NOT_PERMITTED"):
            agent.call("self", Task("write", FACTS, payload), inner)
        return agent.call("self", Task("read", FACTS, payload), inner).reply

    outer = Loopback(agent, work)
    accepted = agent.call("self", Task("echo", FACTS, SECRET, onward=["read"], onward_lifetime_seconds=60), outer)
    assert [caller.call_id for caller in callers] == [accepted.call.call_id]
    assert ca2ad.current_caller() is None
    assert json.loads(inner.admission.record.json)["parent_record_hash"] == outer.admission.record.hash
    assert inner.admission.chain_digest == outer.admission.onward_chain.digest


def test_a_process_that_serves_delegates_only_for_a_task_or_for_none(fleet, agent):
    def delegate_from_a_thread():
        with ThreadPoolExecutor() as pool:
            return pool.submit(agent.delegate, ["read"], to_key=Key().public).result()

    for start_serving in [
        lambda: agent.call("self", Task("echo", FACTS, b""), Loopback(agent)),
        lambda: behind_gateway(Scripted()),
        lambda: create_app(Scripted(), capabilities=["read"], plain=False, agent=fleet.agent("python")),
    ]:
        PROCESS_SERVES.clear()
        assert delegate_from_a_thread().credentials[-1].scope == ("read",)
        start_serving()
        with pytest.raises(errors.InvalidArgument, match="whose task"):
            delegate_from_a_thread()


def test_chunks_open_in_order_only(agent):
    call = prepare(agent, Task("echo", FACTS, streamed=True))
    admission = agent.admit(call.message)
    assert admission.payload is None
    chunks = [agent.seal_chunk(admission, b"one"), agent.seal_chunk(admission, b"two", last=True)]
    assert agent.finish_call(call, admission.verdict).reply is None
    with pytest.raises(errors.SealedChannelError):
        agent.open_chunk(call, chunks[1])
    opened = [agent.open_chunk(call, chunk) for chunk in chunks]
    assert [(chunk.plaintext, chunk.last) for chunk in opened] == [(b"one", False), (b"two", True)]
    agent.release(admission, call)
    assert is_released(agent, admission)


def test_a_lost_verdict_is_recorded_as_unknown(agent):
    def fail(_):
        raise OSError("the cable was cut")

    with pytest.raises(errors.PeerUnreachable, match="the cable was cut") as raised:
        agent.call("self", Task("echo", FACTS), Loopback(agent, fail))
    [outcome] = eventually(lambda: bodies(agent, "outcome", call_id=raised.value.unknown_call))
    assert outcome["result"] == "unknown"


def test_a_cancelled_call_is_recorded_as_unknown(agent):
    async def main():
        class Hanging:
            fetch_offer = asynchronous.offer

            async def send(self, request):
                asyncio.current_task().cancel()
                await asyncio.Event().wait()

        async with asynchronous:
            await asynchronous.call("self", Task("echo", FACTS), Hanging())

    asynchronous = AsyncAgent()
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert [outcome["result"] for outcome in bodies(agent, "outcome")] == ["unknown"]


def test_authority_is_passed_on_and_taken_back(agent):
    [installed], key = agent.describe().chains, Key().public
    chain = agent.delegate(["read"], to_key=key, lifetime_seconds=60, under=installed.chain.digest)
    assert (chain.credentials[-1].subject, chain.credentials[-1].scope) == (key, ("read",))
    assert agent.verify_chain(chain.json) == chain

    revocation = agent.revoke(chain=chain.json)
    assert (revocation.credential_digest, agent.import_revocations(revocation.statement)) == (
        chain.credentials[-1].digest,
        0,
    )
    with pytest.raises(errors.CredentialRevoked):
        agent.verify_chain(chain.json)
    agent.uninstall_chain(installed.chain.digest)
    with pytest.raises(errors.NoChain):
        agent.delegate(["read"], to_key=key)


def test_bad_arguments_name_their_cause(agent):
    key = Key().public
    for attempt, cause in [
        (lambda: agent.delegate("read", to_key=key), "in a list"),
        (lambda: agent.delegate(["read"], to_key=key, lifetime_seconds=0), "one second"),
        (lambda: agent.delegate(["read"], to_key=key, to_peer="self"), "exactly one"),
        (lambda: agent.admit(b"{}", "carrier pigeon"), "CARRIER PIGEON"),
        (lambda: agent.admit(bytes(9 << 20)), "over the limit"),
        (lambda: agent.offer("\ud800"), "encode"),
    ]:
        with pytest.raises(errors.InvalidArgument, match=cause):
            attempt()


def test_the_largest_payload_passes_and_pages_are_followed(agent):
    data = bytes(4 << 20)
    assert agent.open(agent.seal(data, b"notes"), b"notes") == data
    delegate = ca2ad.acting_for(None)(agent.delegate)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: delegate(["read"], to_key=Key().public), range(101)))
    indexes = [entry.index for entry in agent.entries("delegation", newest_first=True)]
    assert len(indexes) == 101 and indexes == sorted(set(indexes), reverse=True)


def test_one_async_agent_serves_many_calls_and_several_loops(ca2ad_dev):
    agent = AsyncAgent()

    async def round_trips():
        boxes = await asyncio.gather(*(agent.seal(bytes([number]), b"") for number in range(50)))
        return [await agent.open(box, b"") for box in boxes], [entry.kind async for entry in agent.entries("install")]

    for _ in range(2):
        assert asyncio.run(round_trips()) == ([bytes([number]) for number in range(50)], ["install"])
    agent.close()


def test_a_socket_may_have_any_name_and_a_missing_one_is_named(world, monkeypatch):
    with dev_daemon() as daemon:
        odd = world.folder / "100% ?#ü.sock"
        odd.symlink_to(daemon.socket)
        monkeypatch.chdir(world.folder)
        for path in (odd, odd.name):
            with Agent(socket=path) as agent:
                assert agent.describe().name == "dev"
        with Agent("stranger", socket=odd) as agent, pytest.raises(errors.NotGranted):
            agent.describe()
    with Agent(socket=odd) as agent, pytest.raises(errors.DaemonUnreachable, match=re.escape(str(odd))):
        agent.describe()
    with pytest.raises(errors.DaemonUnreachable, match="closed"):
        agent.describe()
