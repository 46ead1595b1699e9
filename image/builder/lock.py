"""image.lock: every Debian package that goes into the image, or into the tools that make it."""

import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from .debian import Index, Package
from .failure import Failure
from .settings import PACKAGE_NAME
from .tables import Table

# FAT has no earlier date.
_YEAR_1980 = 315_532_800
# No udev, which would probe whatever the host plugs in, and no login.
_BASE = ["ca-certificates", "kmod", "mount", "systemd", "systemd-resolved", "systemd-timesyncd"]
_TOOLS = [
    "busybox-static",
    "cpio",
    "cryptsetup-bin",
    "dmsetup",
    "dosfstools",
    "erofs-utils",
    "fdisk",
    "kmod",
    "linux-image-cloud-amd64",
    "mmdebstrap",
    "mount",
    "mtools",
    "systemd-boot-efi",
    "systemd-ukify",
]


@dataclass(frozen=True)
class Lock:
    # The date of every file in the image, in Unix time.
    time: int
    wanted: list[str]
    root: list[Package]
    tools: list[Package]


def resolve(index: Index, packages: list[str], deb: Path) -> Lock:
    root = index.resolve(["?essential", *_BASE, *packages, str(deb)])
    return Lock(int(time.time()), _wanted(packages), root, index.resolve(["?essential", *_TOOLS]))


def write(lock: Lock, path: Path) -> None:
    lines = ["# Written by image/build. Keep it with image.toml.", "version = 1", f"time = {lock.time}"]
    lines.append(f"wanted = {json.dumps(lock.wanted)}")
    for key, packages in (("root", lock.root), ("tools", lock.tools)):
        rows = (", ".join(f"{k} = {json.dumps(v)}" for k, v in asdict(package).items()) for package in packages)
        lines += [f"{key} = [", *(f"  {{ {row} }}," for row in rows), "]"]
    new = path.with_name(path.name + ".next")
    new.write_text("\n".join(lines) + "\n")
    new.replace(path)


def read(path: Path, packages: list[str]) -> Lock:
    table = Table.read(path)
    lock = Lock(
        time=table.take("time", int),
        wanted=table.texts("wanted", PACKAGE_NAME, "a package's name"),
        root=[_package(row) for row in table.tables("root")],
        tools=[_package(row) for row in table.tables("tools")],
    )
    table.finish()
    if not _YEAR_1980 <= lock.time < 1 << 32:
        raise Failure(f"{path}: `time` must be a Unix time between 1980 and 2106")
    if changed := sorted(set(lock.wanted) ^ set(_wanted(packages))):
        raise Failure(f"{path} was written for other packages ({', '.join(changed)}): pin them again with --update")
    return lock


def _wanted(packages: list[str]) -> list[str]:
    return sorted({*_BASE, *packages})


def _package(row: Table) -> Package:
    package = Package(
        name=row.text("name", PACKAGE_NAME, "a package's name"),
        version=row.text("version", r"[0-9][A-Za-z0-9.+~:-]*", "a version"),
        sha256=row.text("sha256", r"[0-9a-fA-F]{64}", "a SHA-256").lower(),
        file=row.text("file", r"pool(/[A-Za-z0-9][A-Za-z0-9.+~_-]*)+\.deb", "a path under pool/"),
    )
    row.finish()
    return package
