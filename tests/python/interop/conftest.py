import json
import secrets
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from ca2ad import acting_for
from ca2ad.a2a import behind_gateway
from peers.agents import Scripted, ordinary_app
from peers.bookshop import Bookshop
from peers.daemon import Daemon
from peers.fleet import Fleet
from peers.reference import Key, Reference
from peers.servers import Proxy, asgi, gateway, serving
from peers.tools import audit


def pytest_sessionfinish(session):
    """A test that did not run must not look like one that passed."""
    outcomes = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if outcomes.keys() & {"skipped", "xfailed", "xpassed"}:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@dataclass
class Callee:
    """A daemon whose gateway stands before the shared agent."""

    daemon: Daemon
    url: str
    agent: Scripted

    @property
    def turns(self):
        """What the agent was given for this daemon's admissions."""
        calls = {entry["call_id"] for entry in self.daemon.entries("admission")}
        return [turn for turn in self.agent.turns if turn.caller.call_id in calls]


class World:
    """One test's root key, files and servers."""

    def __init__(self, stack, backend):
        self.stack, self.backend = stack, backend
        self.root = Key()
        # pytest's own folders can be too long for a socket's path.
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def daemon(self, name, **settings):
        daemon = Daemon(self.folder / name, name, trusted_roots=[self.root.public], **settings)
        self.stack.callback(daemon.stop)
        return daemon

    def callee(self, name, **settings):
        daemon, (agent, url) = self.daemon(name, **settings), self.backend
        return Callee(
            daemon, self.stack.enter_context(gateway(daemon, url, {"capabilities": settings["allow"]})), agent
        )

    def proxy(self, upstream=""):
        proxy = Proxy(upstream)
        self.stack.enter_context(serving(proxy))
        return proxy

    def reference(self, allow, **settings):
        reference = Reference(allow, **{"trusted_root_issuers": [self.root.public], **settings})
        self.stack.enter_context(serving(reference.server))
        return reference

    def chain(self, subject, scope):
        """Three credentials, signed by the reference."""
        first, second = Key(), Key()
        chain = self.root.delegate([], first.public, [*scope, "admin"])
        chain = first.delegate(chain, second.public, scope)
        return second.delegate(chain, subject, scope)

    def file(self, content):
        path = self.folder / f"{secrets.token_hex(4)}.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path


@contextmanager
def new_world(backend):
    with ExitStack() as stack:
        yield World(stack, backend)


@pytest.fixture(scope="session", autouse=True)
def own_work():
    """This process also serves, so the tests must say that their calls continue no task."""
    with acting_for(None):
        yield


@pytest.fixture(scope="session")
def backend():
    agent = Scripted()
    with asgi(ordinary_app(behind_gateway(agent))) as url:
        yield agent, url


@pytest.fixture
def world(backend):
    with new_world(backend) as world:
        yield world


@pytest.fixture(scope="module")
def shared_world(backend):
    with new_world(backend) as world:
        yield world


@pytest.fixture(scope="session")
def shared_fleet(backend):
    """Whatever the tests have done to it, its ledgers must pass the audit at the end."""
    with new_world(backend) as world:
        fleet = Fleet(world.stack, world.folder, world.root)
        yield fleet
        audit(world.folder, world.root.public, fleet.daemons.values())


@pytest.fixture(scope="session")
def shared_bookshop(backend):
    """As with the fleet, its ledgers must pass the audit at the end."""
    with new_world(backend) as world:
        bookshop = Bookshop(world.stack, world.folder)
        yield bookshop
        verdict = bookshop.town.audit(gaps=["MISSING_DECISION"])
        assert verdict.count("shows a decision on this call") == bookshop.calls_never_judged, verdict


@pytest.fixture
def shop(shared_bookshop):
    shared_bookshop.forget()
    return shared_bookshop


@pytest.fixture
def fleet(shared_fleet):
    for site in shared_fleet.sites.values():
        site.proxy.exchanges.clear()
        site.agent.turns.clear()
        site.proxy.tamper = site.agent.work = None
    return shared_fleet
