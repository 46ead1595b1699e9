"""Choosing, fetching and unpacking Debian packages."""

import hashlib
import os
import shutil
import tempfile
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .failure import Failure, run

SUITES = ("trixie", "trixie-updates", "trixie-security")
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_APT_HELPER = "/usr/lib/apt/apt-helper"


@dataclass(frozen=True, order=True)
class Package:
    name: str
    version: str
    sha256: str
    # Under the mirror, or for pool/updates/ under its security archive.
    file: str


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Mirrors:
    """Where packages come from. Neither is trusted. One that is not given is the one that this machine's apt uses."""

    main: str | None = None
    security: str | None = None

    def url(self, security: bool) -> str:
        given, ending, flag = (
            (self.security, "/debian-security", "--security-mirror") if security else (self.main, "/debian", "--mirror")
        )
        if given:
            return given.rstrip("/")
        sources = run("list apt's sources", ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"])
        for url in (source.rstrip("/") for source in sources.split()):
            if url.endswith(ending):
                return url
        raise Failure(f"none of apt's sources ends in {ending}: name a mirror of Debian with {flag}")


class Index:
    """The archive's signed package lists, read by an apt that shares no state or setting with the host's."""

    def __init__(self, folder: Path, mirrors: Mirrors, suites: Sequence[str] = SUITES) -> None:
        if not _KEYRING.exists():
            raise Failure("choosing packages needs the package debian-archive-keyring")
        for part in ("etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists", "var/cache/apt/archives"):
            (folder / part).mkdir(parents=True)
        (folder / "status").touch()
        (folder / "etc/apt/sources.list").write_text(
            "".join(f"deb [signed-by={_KEYRING}] {mirrors.url(s.endswith('-security'))} {s} main\n" for s in suites)
        )
        options = {
            "Dir": folder,
            "Dir::State::status": folder / "status",
            "APT::Architecture": "amd64",
            "APT::Architectures": "amd64",
            "APT::Install-Recommends": "false",
            "APT::Sandbox::User": "root",
            "Acquire::ForceHash": "SHA256",
            "Acquire::Languages": "none",
            "Acquire::Retries": 3,
            # Otherwise apt counts itself as essential.
            "pkgCacheGen::ForceEssential": ",",
        }
        (folder / "apt.conf").write_text("".join(f'{key} "{value}";\n' for key, value in options.items()))
        self._env = {**os.environ, "APT_CONFIG": str(folder / "apt.conf"), "LC_ALL": "C"}
        run("read Debian's package lists", ["apt-get", "-qq", "--error-on=any", "update"], self._env)

    def resolve(self, wanted: Sequence[str]) -> list[Package]:
        """The packages that `wanted` names and needs. It may name a local .deb, which is left out."""
        lines = run("choose the packages", ["apt-get", "-qq", "--print-uris", "install", *wanted], self._env)
        packages = []
        for line in lines.splitlines():
            if line.startswith("'") and not line.startswith("'file:"):
                uri, stored, _size, digest = line.split()
                name, version, _architecture = urllib.parse.unquote(stored).split("_")
                file = "pool/" + urllib.parse.unquote(uri.strip("'")).rpartition("/pool/")[2]
                packages.append(Package(name, version, digest.removeprefix("SHA256:"), file))
        return sorted(packages)


class Cache:
    """Packages by their SHA-256, which is checked at every use, and trees unpacked from them."""

    def __init__(self, folder: Path, mirrors: Mirrors) -> None:
        self._folder = folder.absolute()
        self._mirrors = mirrors
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        # Not under /tmp, which is often small, or mounted without devices and programs.
        with tempfile.TemporaryDirectory(dir=self._folder, prefix="scratch-") as folder:
            yield Path(folder)

    def fetch(self, packages: Sequence[Package]) -> list[Path]:
        with ThreadPoolExecutor(6) as pool:
            return list(pool.map(self._fetch, packages))

    def unpack(self, packages: Sequence[Package]) -> Path:
        """A tree of the packages' files. None of their scripts is run, which is quick, and enough for tools."""

        def make(tree: Path) -> None:
            (tree / "work").mkdir(parents=True)
            for file in self.fetch(packages):
                run(f"unpack {file}", ["dpkg-deb", "--extract", file, tree])

        return self.tree([package.sha256 for package in packages], make)

    def tree(self, inputs: Sequence[str], make: Callable[[Path], None]) -> Path:
        """The folder that `make` creates from `inputs`, made only if it is not here yet."""
        tree = self._folder / f"tree-{hashlib.sha256(' '.join(inputs).encode()).hexdigest()}"
        if not tree.exists():
            with self.scratch() as scratch:
                make(scratch / "tree")
                try:
                    (scratch / "tree").rename(tree)
                except OSError:
                    # Another build may have made the same tree meanwhile.
                    if not tree.exists():
                        raise
        return tree

    def _fetch(self, package: Package) -> Path:
        path = self._folder / f"{package.sha256}.deb"
        if path.exists() and sha256(path) == package.sha256:
            return path
        url = f"{self._mirrors.url(package.file.startswith('pool/updates/'))}/{urllib.parse.quote(package.file)}"
        with self.scratch() as scratch:
            options = ["-qq", "-o", "Acquire::Retries=3", "-o", "APT::Sandbox::User=root"]
            try:
                run(f"fetch {url}", [_APT_HELPER, *options, "download-file", url, scratch / "deb"])
            except Failure as failure:
                raise Failure(
                    f"{failure}\nIf Debian has replaced this version, build with the --cache of an earlier build or "
                    "with a snapshot as the mirror, or pin today's packages with --update."
                ) from failure
            if (found := sha256(scratch / "deb")) != package.sha256:
                raise Failure(
                    f"{package.name} {package.version} is pinned to the SHA-256 {package.sha256}, but {url} has {found}"
                )
            # From a file: mirror, apt leaves a link.
            shutil.copyfile(scratch / "deb", scratch / "copy")
            (scratch / "copy").rename(path)
        return path
