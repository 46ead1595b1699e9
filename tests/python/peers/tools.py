"""The command-line verifiers: the reference's and ours."""

import json
import subprocess
from pathlib import Path

from .daemon import PATIENCE_SECONDS, Json


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)


def verify(*arguments: str | Path) -> tuple[int, Json]:
    """The exit status and report of a verify verb, on which `ca2a` and `ca2actl` must agree.

    The profile leaves the wording of `error` free, so it must only be there, and is left out.
    """
    outcomes = []
    for program in ("ca2a", "ca2actl"):
        done = run(program, *arguments)
        assert done.stdout, f"{program} printed no report: {done.stderr}"
        report = json.loads(done.stdout)
        outcomes.append((done.returncode, bool(report.pop("error", None)), report))
    theirs, ours = outcomes
    assert ours == theirs, f"ca2actl gave {ours}, and ca2a gave {theirs}"
    return theirs[0], theirs[2]
