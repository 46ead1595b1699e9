"""The package works outside the checkout, from a wheel and from a git URL."""

import os
import subprocess
import sys

import pytest

from peers.daemon import PATIENCE_SECONDS
from peers.fleet import OLD_PYTHON, REPOSITORY

USERS_TEST = """
import ca2ad, ca2ad.a2a, pathlib

def test_it(ca2ad_dev):
    assert pathlib.Path(ca2ad.__file__).with_name("py.typed").relative_to(pathlib.Path.cwd()).exists()
    assert ca2ad_dev.socket.is_absolute()
    with ca2ad.Agent() as agent:
        assert agent.open(agent.seal(b"hello", b""), b"") == b"hello"
"""
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
# The pinned packages must satisfy the package's own demands.
OFFLINE = ["--no-index", "--no-build-isolation", "--check-build-dependencies"]


def run(folder, *command):
    environment = os.environ | {"PYTHONPATH": str(folder / "site")}
    subprocess.run(command, cwd=folder, env=environment, check=True, timeout=3 * PATIENCE_SECONDS)


def wheel(folder):
    """By way of a source distribution."""
    run(REPOSITORY / "client/python", sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder)
    run(folder, *PIP, "wheel", *OFFLINE, "--no-deps", *folder.glob("*.tar.gz"))
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of what is in the checkout now, committed or not."""
    git = ["git", "--git-dir", folder / "ca2ad.git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(folder, *git, "init", "--quiet", "--bare")
    run(REPOSITORY, *git, "--work-tree", ".", "add", "client/python", "proto/api", ".gitignore")
    run(REPOSITORY, *git, "--work-tree", ".", "commit", "--quiet", "--message", "All")
    return f"ca2ad[a2a] @ git+file://localhost{folder}/ca2ad.git#subdirectory=client/python"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_package_has_its_fixture_and_reaches_an_absolute_socket(world, ca2ad_dev, source):
    folder = world.folder
    run(folder, *PIP, "install", *OFFLINE, "--no-deps", "--target", "site", source(folder))
    run(folder, *PIP, "install", *OFFLINE, "--dry-run", "ca2ad[a2a]")
    (folder / "test_users.py").write_text(USERS_TEST)
    run(folder, sys.executable, "-m", "pytest", "--quiet", "test_users.py")
    # The oldest protobuf that the package allows.
    run(folder, OLD_PYTHON, "-c", "import ca2ad; assert ca2ad.Agent().describe().chains[0].chain.credentials")
