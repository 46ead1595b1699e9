"""The command line."""

import argparse
import os
import platform
import signal
import sys
from pathlib import Path

from . import lock, outputs, settings
from .assembly import assemble
from .debian import Cache, Index, Mirrors
from .failure import Failure, run

_CONFIG = "files/etc/ca2ad/ca2ad.toml"


def main() -> int:
    parser = argparse.ArgumentParser(description="Builds a measured guest image. docs/image.md is the guide.")
    add = parser.add_argument
    add("folder", type=Path, help="holds image.toml, files/ and, after the first build, image.lock")
    add("--deb", type=Path, required=True, metavar="FILE", help="ca2ad's package, from packaging/build-deb")
    add("--out", type=Path, metavar="DIR", help="where the image goes (default: FOLDER/out)")
    add("--update", action="store_true", help="pin today's Debian packages in image.lock first")
    add("--cache", type=Path, metavar="DIR", default=Path("/var/cache/ca2ad-image"), help="default: %(default)s")
    add("--mirror", metavar="URL", help="of Debian's archive (default: the one that apt uses)")
    add("--security-mirror", metavar="URL", help="of its security archive (default: the one that apt uses)")
    arguments = parser.parse_args()
    # So that the scratch folder goes too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _build(arguments)
    except (Failure, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _build(arguments: argparse.Namespace) -> None:
    folder: Path = arguments.folder
    out: Path = arguments.out or folder / "out"
    deb: Path = arguments.deb.resolve()
    wanted = settings.read(folder / "image.toml")
    _check(folder, deb, out)
    os.umask(0o022)
    outputs.clear(out)

    mirrors = Mirrors(arguments.mirror, arguments.security_mirror)
    cache = Cache(arguments.cache, mirrors)
    lock_file = folder / "image.lock"
    if arguments.update or not lock_file.exists():
        print(f"pinning today's packages in {lock_file}", flush=True)
        with cache.scratch() as scratch:
            # apt takes a file only under this suffix.
            (scratch / "ca2ad.deb").symlink_to(deb)
            lock.write(lock.resolve(Index(scratch, mirrors), wanted.packages, scratch / "ca2ad.deb"), lock_file)
    pinned = lock.read(lock_file, wanted.packages)

    with cache.scratch() as work:
        assemble(folder, deb, wanted, pinned, cache, work)
        manifest = outputs.publish(work / "out", out, work / "ca2ad.deb", pinned, wanted.launch)

    print(f"image          {out}")
    print(f"root hash      {manifest['root_hash']}")
    print(f"config digest  {manifest['config_digest']}")
    if wanted.launch:
        print(f"SEV-SNP        {manifest['sev-snp']['measurement']}")
        print(f"policy         {out / 'policy.toml'}")
    else:
        print("policy         none: for SEV-SNP add [sev-snp] to image.toml, and for TDX take it from a first boot")


def _check(folder: Path, deb: Path, out: Path) -> None:
    if not (folder / _CONFIG).is_file():
        raise Failure(f"{folder / _CONFIG} is missing: the daemon's config belongs inside the measurement")
    if out.resolve().is_relative_to((folder / "files").resolve()):
        raise Failure(f"{out} is inside {folder / 'files'}, and would go into the next image")
    if os.geteuid() != 0 or platform.machine() != "x86_64":
        raise Failure("the build needs root on an x86-64 machine, to run Debian's packages in a chroot")
    found = run(f"read {deb}", ["dpkg-deb", "--show", "--showformat=${Package}:${Architecture}", deb])
    if found != "ca2ad:amd64":
        raise Failure(f"{deb} is the package {found}, and not ca2ad:amd64")
