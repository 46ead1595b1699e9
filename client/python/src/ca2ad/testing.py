"""A pytest plugin. Its fixture `ca2ad_dev` needs `ca2ad` and `ca2actl` on PATH."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from . import Agent, acting_for, errors

__all__ = ["DevDaemon", "ca2ad_dev", "dev_daemon"]

_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class DevDaemon:
    """`ca2ad dev`, whose agent "dev" holds a chain for echo, read and write, and can call itself as the peer "self"."""

    folder: Path
    """Holds ca2ad.toml and root.key."""
    socket: Path
    agent: Agent

    def ctl(self, *arguments: str | Path) -> str:
        """Runs `ca2actl` against this daemon, and returns what it printed."""
        command = ["ca2actl", "--socket", self.socket, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_PATIENCE_SECONDS, check=False)
        if done.returncode != 0:
            raise RuntimeError(f"ca2actl failed: {done.stderr}{done.stdout}")
        return done.stdout

    def issue(self, to_key: str, *scope: str) -> bytes:
        """A chain of one day from the daemon's root."""
        root = self.folder / "root.key"
        grant = ["--to", to_key, "--scope", ",".join(scope), "--lifetime", "1d"]
        return self.ctl("root", "issue", "--key", root, *grant).encode()


@pytest.fixture
def ca2ad_dev(monkeypatch: pytest.MonkeyPatch) -> Iterator[DevDaemon]:
    """A new daemon for this test, which CA2AD_SOCKET names. The test's own calls are linked to no task."""
    with dev_daemon() as daemon, acting_for(None):
        monkeypatch.setenv("CA2AD_SOCKET", str(daemon.socket))
        yield daemon


@contextmanager
def dev_daemon() -> Iterator[DevDaemon]:
    """The same without the variable, for a fixture of wider scope or a second daemon."""
    with ExitStack() as stack:
        # pytest's own folders can be too long for a socket's path.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ca2ad-")))
        socket, log = folder / "ca2ad.sock", folder / "log"
        with log.open("wb") as output:
            process = subprocess.Popen(["ca2ad", "dev", "--dir", folder], stdout=output, stderr=output)
        stack.enter_context(process)
        stack.callback(process.terminate)
        daemon = DevDaemon(folder, socket, stack.enter_context(Agent("dev", socket=socket)))

        deadline, identity = time.monotonic() + _PATIENCE_SECONDS, None
        while not identity:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"ca2ad did not start:\n{log.read_text()}")
            with suppress(errors.DaemonUnreachable):
                identity = socket.exists() and daemon.agent.describe().identity_key
            time.sleep(0.01)
        daemon.agent.install_chain(daemon.issue(identity, "echo", "read", "write"))
        yield daemon
