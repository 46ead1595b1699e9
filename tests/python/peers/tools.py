"""The command-line verifiers: the reference's and ours."""

import json
import subprocess
from collections.abc import Iterable
from pathlib import Path

import tomli_w

from .daemon import PATIENCE_SECONDS, Daemon, Json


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


def audit(folder: Path, root: str, daemons: Iterable[Daemon], gaps: Iterable[str] = ()) -> None:
    """Exports the daemons' ledgers, which must be verified with no gap but these."""
    identities, bundles = {}, []
    for daemon in daemons:
        identities[daemon.name] = [daemon.identity]
        bundles.append(folder / f"{daemon.name}.bundle")
        done = run("ca2actl", "--socket", daemon.socket, "export", "--out", bundles[-1])
        assert done.returncode == 0, done.stderr
    policy = {"roots": [root], "assurance": "software", "allowed_gaps": list(gaps), "identities": identities}
    (folder / "audit.toml").write_text(tomli_w.dumps(policy))
    done = run("ca2actl", "audit", *bundles, "--policy", folder / "audit.toml")
    assert done.returncode == 0, done.stdout + done.stderr
