"""How a build stops."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

_LINES_SHOWN = 25


class Failure(Exception):
    """A fault whose message tells the operator what to do."""


def run(purpose: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> str:
    """Returns the command's output, or fails with the end of what it said."""
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        said = (done.stdout + done.stderr).splitlines()[-_LINES_SHOWN:]
        raise Failure("\n  ".join([f"cannot {purpose}:", *said]))
    return done.stdout
