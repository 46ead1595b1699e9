"""Three replicas of one agent behind HAProxy, with the config that the docs give."""

import asyncio
import json
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
from a2a.client import ClientConfig
from ca2a_runtime.errors import CA2AError
from ca2a_runtime.transport.client import send_task

from ca2ad import AsyncAgent, acting_for, errors
from ca2ad.a2a import behind_gateway, create_client
from peers.agents import Scripted, card, ordinary_app
from peers.daemon import Daemon, DaemonError
from peers.fleet import REPOSITORY, send, texts
from peers.reference import FACTS, Key, dump_chain
from peers.servers import asgi, eventually, gateway
from peers.tools import audit, run

ADDRESSES = [f"127.0.0.{last}" for last in range(1, 17)]


class Service:
    def __init__(self, stack):
        self.stack, self.root = stack, Key()
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        (self.folder / "card.json").write_text(json.dumps(card(self.url, "1.0", bindings=("JSONRPC",))))
        backend = stack.enter_context(asgi(ordinary_app(behind_gateway(Scripted()))))
        self.replicas = [self.daemon(f"replica{n}", allow=["read"], card="../card.json") for n in range(3)]
        self.gateways = [stack.enter_context(ExitStack()) for _ in self.replicas]
        self.upstreams = [
            held.enter_context(gateway(replica, backend, {"capabilities": ["read"]}))
            for held, replica in zip(self.gateways, self.replicas, strict=True)
        ]
        self.caller = self.daemon("caller")
        self.caller.agent.install_chain(dump_chain(self.root.delegate([], self.caller.identity, ["read"])))
        self.pin(self.replicas)

    def daemon(self, name, **settings):
        daemon = Daemon(self.folder / name, name, trusted_roots=[self.root.public], **settings)
        self.stack.callback(daemon.stop)
        return daemon

    def pin(self, replicas):
        peer = {"replicas": [replica.identity for replica in replicas], "assurance": "software"}
        self.caller.configure(
            peers={"service": peer}, delegation={"to": ["service"], "scope": ["read"], "max_lifetime": "1h"}
        )

    @contextmanager
    def balanced(self, balance="balance source"):
        """Only the addresses differ from the example, and all are this test's own."""
        config = (REPOSITORY / "examples/replicas/haproxy.cfg").read_text().replace("balance source", balance)
        config = config.replace("bind :8080", f"bind fd@{self.listener.fileno()}")
        for number, upstream in enumerate(self.upstreams, 1):
            config = config.replace(f"192.0.2.{number}:8080", upstream.removeprefix("http://"))
        assert ":8080" not in config
        (self.folder / "haproxy.cfg").write_text(config)
        command = ["haproxy", "-db", "-f", self.folder / "haproxy.cfg"]
        with (
            (self.folder / "haproxy.log").open("wb") as log,
            subprocess.Popen(command, pass_fds=[self.listener.fileno()], stderr=log) as haproxy,
        ):
            try:
                yield
            finally:
                haproxy.terminate()

    def admissions(self):
        return [len(replica.entries("admission")) for replica in self.replicas]

    def served_by(self, work):
        """The one replica that admitted calls meanwhile."""
        before = self.admissions()
        work()
        [replica] = [number for number, count in enumerate(self.admissions()) if count > before[number]]
        return replica

    def call_from(self, address, between=lambda: None):
        """The card and then two calls, with a new connection for every request."""

        async def main():
            transport = httpx.AsyncHTTPTransport(
                local_address=address, limits=httpx.Limits(max_keepalive_connections=0)
            )
            async with (
                AsyncAgent(socket=self.caller.socket) as agent,
                httpx.AsyncClient(transport=transport, timeout=60) as http,
            ):
                options = {"capability": "read", "onward": ["read"], "facts": FACTS, "agent": agent}
                config = ClientConfig(httpx_client=http)
                async with await create_client(self.url, peer="service", config=config, **options) as client:
                    between()
                    assert texts(await send(client, "hello")) == ["echo hello"]
                    assert texts(await send(client, "count one two")) == ["one", "two"]

        with acting_for(None):
            asyncio.run(main())

    def reference_calls(self):
        key = Key()
        chain = self.root.delegate([], key.public, ["read"])
        for authenticated in (False, True):
            options = {"holder_key": key.private, "payload": b"hello", "require_authenticated_response": authenticated}
            assert send_task(self.url, chain, "read", "task-1", **options)["accepted"]

    def command_line_calls(self):
        done = run("ca2actl", "--socket", self.caller.socket, "call", self.url, "--capability", "read", "hello")
        assert done.returncode == 0 and "echo hello" in done.stdout, done.stderr


@pytest.fixture(scope="module")
def service():
    with ExitStack() as stack:
        yield Service(stack)


def test_each_caller_keeps_to_a_replica_and_all_replicas_serve(service):
    with service.balanced():
        homes = [service.served_by(lambda address=address: service.call_from(address)) for address in ADDRESSES]
        assert set(homes) == {0, 1, 2}
        assert service.served_by(service.reference_calls) == homes[0]
        assert service.served_by(service.command_line_calls) == homes[0]
    daemons = [service.caller, *service.replicas]
    audit(service.folder, service.root.public, daemons, gaps=["REFERENCE_PEER", "MISSING_BUNDLE"])


def test_round_robin_takes_a_call_to_a_replica_that_refuses_its_challenge(service):
    before = service.admissions()
    with service.balanced("balance roundrobin"), pytest.raises(CA2AError) as raised:
        service.reference_calls()
    assert (raised.value.code, service.admissions()) == ("HOLDER_PROOF_INVALID", before)


def test_only_the_pinned_replicas_may_answer(service):
    with service.balanced():
        home = service.replicas[service.served_by(service.command_line_calls)]
        service.pin([replica for replica in service.replicas if replica is not home])
        try:
            with pytest.raises(errors.InvalidCard):
                service.call_from(ADDRESSES[0])
            started = service.caller.call("StartHandshake", peer_name="service")
            offer = httpx.get(f"{service.url}/.well-known/ca2a/channel", params={"nonce": started.nonce}).content
            with pytest.raises(DaemonError, match=r"ATTESTATION_FAILED.*the config pins other replicas"):
                service.caller.call("AppraiseOffer", handshake=started.handshake, offer=offer)
        finally:
            service.pin(service.replicas)


def test_when_a_replica_goes_its_callers_move_with_its_card_in_hand_and_the_others_stay(service):
    with service.balanced():
        addresses = ADDRESSES[:6]
        homes = [service.served_by(lambda address=address: service.call_from(address)) for address in addresses]

        def stop_home():
            service.gateways[homes[0]].close()
            eventually(lambda: "is DOWN" in (service.folder / "haproxy.log").read_text())

        new_home = service.served_by(lambda: service.call_from(addresses[0], between=stop_home))
        assert service.served_by(service.reference_calls) == new_home != homes[0]
        stayed = [(address, home) for address, home in zip(addresses, homes, strict=True) if home != homes[0]]
        assert stayed
        for address, home in stayed:
            assert service.served_by(lambda address=address: service.call_from(address)) == home
