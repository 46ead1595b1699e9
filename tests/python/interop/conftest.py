import json
import secrets
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from peers.daemon import Daemon
from peers.reference import Key, Reference
from peers.shim import Callee, serving


def pytest_sessionfinish(session):
    """A test that did not run must not look like one that passed."""
    outcomes = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if outcomes.keys() & {"skipped", "xfailed", "xpassed"}:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


class World:
    """One test's root key, files and servers."""

    def __init__(self, stack):
        self.stack = stack
        self.root = Key()
        # pytest's own folders can be too long for a socket's path.
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def daemon(self, name, **settings):
        daemon = Daemon(self.folder / name, name, trusted_roots=[self.root.public], **settings)
        self.stack.callback(daemon.stop)
        return daemon

    def callee(self, name, **settings):
        callee = Callee(self.daemon(name, **settings))
        self.stack.enter_context(serving(callee))
        return callee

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
def new_world():
    with ExitStack() as stack:
        yield World(stack)


@pytest.fixture
def world():
    with new_world() as world:
        yield world


@pytest.fixture(scope="module")
def shared_world():
    with new_world() as world:
        yield world
