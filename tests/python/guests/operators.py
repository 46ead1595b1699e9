"""Someone who follows docs/image.md."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .commands import Word, attempt, background, run, until

REPOSITORY = Path(__file__).resolve().parents[3]
CONFIG = "files/etc/ca2ad/ca2ad.toml"


def replace(path: Path, old: str, new: str) -> None:
    text = path.read_text()
    assert old in text, f"{path} lacks {old!r}"
    path.write_text(text.replace(old, new))


def manifest(image: Path) -> Any:
    return json.loads((image / "manifest.json").read_text())


@dataclass(frozen=True)
class Operator:
    deb: Path
    cache: Path
    admin_key: Path
    root_key: Path
    # image/example with its keys and firmware filled in, and, after the first build, its lock file.
    example: Path

    @classmethod
    def set_up(cls, home: Path, cache: Path, firmware: bytes) -> "Operator":
        binaries = _program("ca2ad").parent
        deb = Path(run(REPOSITORY / "packaging/build-deb", "--binaries", binaries, "--out", home))
        operator = cls(deb, cache, home / "admin.key", home / "root.key", home / "example")
        shutil.copytree(REPOSITORY / "image/example", operator.example)
        replace(operator.example / CONFIG, "ADMINISTRATOR_KEY", run("ca2actl", "admin", "new", operator.admin_key))
        replace(operator.example / CONFIG, "ROOT_KEY", run("ca2actl", "root", "new", operator.root_key))
        (operator.example / "OVMF.amdsev.fd").write_bytes(firmware)
        return operator

    def copy_example(self, folder: Path) -> Path:
        return shutil.copytree(self.example, folder, ignore=shutil.ignore_patterns("out"))

    def try_build(self, folder: Path, *flags: Word) -> subprocess.CompletedProcess[str]:
        done = attempt(REPOSITORY / "image/build", folder, "--deb", self.deb, "--cache", self.cache, *flags)
        # Debian's packages are pinned once for all the tests.
        if (folder / "image.lock").exists() and not (self.example / "image.lock").exists():
            shutil.copy(folder / "image.lock", self.example)
        return done

    def build(self, folder: Path) -> Path:
        done = self.try_build(folder)
        assert done.returncode == 0, done.stderr
        assert "warning" not in done.stdout
        return folder / "out"

    def add_simulator(self, folder: Path, platform: str, simulator: Path) -> None:
        """Puts the simulator where the kernel's reports would be, with roots that `simulator` has too."""
        files = folder / "files"
        shutil.copytree(Path(__file__).parent / "simulated", files, dirs_exist_ok=True)
        (files / "usr/bin").mkdir(parents=True)
        run("strip", "-o", files / "usr/bin/ca2ad-sim", _program("ca2ad-sim"))
        log = folder / "simulator.log"
        with background("ca2ad-sim", platform, "--dir", simulator, log=log) as process:
            until("the simulator", lambda: "ready" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
        shutil.copytree(simulator / "roots-v1", files / "var/lib/simulator/roots-v1")
        (files / "etc/simulator").write_text(f"PLATFORM={platform}\nROOT={simulated_root(simulator / platform)}\n")
        replace(folder / "image.toml", "units = [", 'modules = ["algif_aead"]\nunits = ["probe.service", ')


def simulated_root(simulator: Path) -> str:
    return (simulator / "policy.toml").read_text().split('"')[1]


def _program(name: str) -> Path:
    return Path(shutil.which(name) or name)
