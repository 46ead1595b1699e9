"""Runs docs/tutorial.md. A `text` block is what the commands before it print."""

import ast
import doctest
import re
import socket
import subprocess

import pytest

from peers.daemon import PATIENCE_SECONDS
from peers.fleet import REPOSITORY
from peers.servers import process

EXAMPLE = REPOSITORY / "examples/tutorial"
PAGE = (REPOSITORY / "docs/tutorial.md").read_text()
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def with_free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = {"9101": first.getsockname()[1], "9102": second.getsockname()[1]}
    return lambda text: re.sub(r"\b910[12]\b", lambda port: str(ports[port[0]]), text)


def test_every_step_prints_what_the_page_says(world):
    folder, moved = world.folder, with_free_ports()
    for file in [*EXAMPLE.glob("*.py"), *EXAMPLE.glob("*.json")]:
        (folder / file.name).write_text(moved(file.read_text()))
    (folder / "exports").touch()
    _installation, *blocks = BLOCK.findall(moved(PAGE))

    for number, ((language, commands), (following, text)) in enumerate(
        zip(blocks, [*blocks[1:], ("", "")], strict=True)
    ):
        if language != "sh":
            continue
        if commands.endswith(" &\n"):
            server = ["bash", "-c", f"source ./exports; exec {commands.rpartition('&')[0]}"]
            world.stack.enter_context(process(server, folder / f"{number}.log", "is serving|running on", cwd=folder))
            continue
        shell = ["bash", "-eo", "pipefail", "-c", f"source ./exports\n{commands}export -p > exports"]
        done = subprocess.run(shell, cwd=folder, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert done.returncode == 0, commands + done.stdout + done.stderr
        if following == "text":
            assert doctest.OutputChecker().check_output(text, done.stdout, doctest.ELLIPSIS), done.stdout
    assert b"Lisbon" not in (folder / ".ca2ad-dev/trip.bundle").read_bytes()


@pytest.mark.parametrize("name", ["forecaster.py", "planner.py"])
def test_the_page_shows_each_agent_whole_and_its_ca2a_part_is_at_most_ten_lines(name):
    source = (EXAMPLE / name).read_text()
    assert ("python", source) in BLOCK.findall(PAGE)

    # Each line of any statement or handler that names the package. One that merely encloses such a line is not counted.
    lines = set()
    for node in ast.walk(ast.parse(source)):
        whole = isinstance(node, ast.ExceptHandler) or (isinstance(node, ast.stmt) and not hasattr(node, "body"))
        if whole and "ca2ad" in ast.unparse(node):
            lines |= set(range(node.lineno, node.end_lineno + 1))
    assert lines >= {number for number, line in enumerate(source.splitlines(), 1) if "ca2ad" in line}
    assert 0 < len(lines) <= 10
