"""Runs the snippets of docs/grpc.md in order. A `text` block is what the snippet before it prints."""

import doctest
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from peers.daemon import PATIENCE_SECONDS

REPOSITORY = Path(__file__).parents[3]
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```$", (REPOSITORY / "docs/grpc.md").read_text(), re.DOTALL | re.MULTILINE)
(_, START), (_, EXPORT), *STEPS = BLOCKS


class Terminal:
    def __init__(self, folder):
        self.folder = folder

    def run(self, language, snippet):
        command = {"sh": snippet, "python": 'python -c "$0"'}[language]
        return subprocess.run(
            ["bash", "-euc", EXPORT + command, snippet],
            cwd=self.folder,
            # The pinned packages must satisfy the page's `pip install`.
            env=os.environ | {"PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_SECONDS,
        )


@pytest.fixture
def terminal(world):
    (world.folder / "proto").symlink_to(REPOSITORY / "proto")
    terminal = Terminal(world.folder)
    with subprocess.Popen(["bash", "-c", f"exec {START}"], cwd=world.folder) as daemon:
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while terminal.run("sh", "ca2actl status").returncode != 0:
                assert daemon.poll() is None and time.monotonic() < deadline, "ca2ad dev did not start"
                time.sleep(0.05)
            yield terminal
        finally:
            daemon.terminate()
    assert daemon.returncode == 0


def test_every_snippet_prints_what_the_page_says(terminal):
    for (language, snippet), (following, text) in zip(STEPS, [*STEPS[1:], ("", "")], strict=True):
        if language == "text":
            continue
        expected = text if following == "text" else ""
        done = terminal.run(language, snippet)
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(expected, done.stdout, flags), f"{snippet}printed:\n{done.stdout}"
        assert (done.returncode != 0) == expected.startswith("ERROR:"), snippet


def test_python_fails_as_the_page_warns_without_the_authority_option(terminal):
    [generate] = [snippet for _, snippet in STEPS if "grpc_tools.protoc" in snippet]
    [client] = [snippet for language, snippet in STEPS if language == "python"]
    assert terminal.run("sh", generate).returncode == 0
    done = terminal.run("python", client.replace('("grpc.default_authority", "localhost"), ', ""))
    assert done.returncode != 0
    assert "RST_STREAM" in done.stdout
