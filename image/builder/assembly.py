"""Running image/steps inside the pinned tools."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from . import overlay
from .debian import Cache, sha256
from .failure import run
from .lock import Lock
from .settings import Settings

_SOURCE = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Sandbox:
    """The tools as a read-only root, with `work` at /work, no network, and none of the caller's environment."""

    tools: Path
    work: Path
    time: int

    def step(self, purpose: str, name: str, *arguments: str) -> str:
        unshare = ["unshare", "--mount", "--net", "--uts", "--ipc", "--pid", "--kill-child"]
        enter: list[str | Path] = ["sh", _SOURCE / "steps/enter", self.tools, self.work]
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C.UTF-8", "TZ": "UTC"}
        command = [*unshare, *enter, "bash", "-euo", "pipefail", f"/work/steps/{name}", *arguments]
        return run(purpose, command, {**env, "SOURCE_DATE_EPOCH": str(self.time)})


def assemble(folder: Path, deb: Path, settings: Settings, lock: Lock, cache: Cache, work: Path) -> None:
    """Leaves the image's files in work/out."""
    for part in ("steps", "base", "initrd"):
        overlay.copy(_SOURCE / part, work / part)
    overlay.copy(folder / "files", work / "files")
    shutil.copyfile(deb, work / "ca2ad.deb")
    (work / "out").mkdir()

    print("unpacking the tools", flush=True)
    sandbox = Sandbox(cache.unpack(lock.tools), work, lock.time)

    def install(tree: Path) -> None:
        print(f"installing {len(lock.root)} packages", flush=True)
        (work / "debs").mkdir()
        for file in cache.fetch(lock.root):
            os.link(file, work / "debs" / file.name)
        sandbox.step("install the packages", "install-packages")
        (work / "root").rename(tree)

    scripts = [sha256(work / "steps" / name) for name in ("enter", "install-packages")]
    installed = cache.tree([str(lock.time), sandbox.tools.name, *scripts, *(p.sha256 for p in lock.root)], install)
    run("copy the root", ["cp", "-a", installed, work / "root"])

    print("making the image", flush=True)
    sandbox.step("add the kernel", "add-kernel", *settings.modules)
    print(sandbox.step("configure the root", "configure", *settings.units), end="")
    sandbox.step("pack the image", "pack")
