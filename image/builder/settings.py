"""image.toml."""

from dataclasses import dataclass
from pathlib import Path

from .failure import Failure
from .snp import Launch
from .tables import Table

PACKAGE_NAME = r"[a-z0-9][a-z0-9+.-]+"
_UNIT_NAME = r"[A-Za-z0-9][A-Za-z0-9:_.@-]*\.(service|socket|timer|path|target|mount)"
_MODULE_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]*"


@dataclass(frozen=True)
class Settings:
    packages: list[str]
    units: list[str]
    modules: list[str]
    launch: Launch | None


def read(path: Path) -> Settings:
    table = Table.read(path)

    def names(key: str, pattern: str, meaning: str) -> list[str]:
        return sorted(set(table.texts(key, pattern, meaning))) if key in table else []

    settings = Settings(
        packages=names("packages", PACKAGE_NAME, "a Debian package's name"),
        units=names("units", _UNIT_NAME, "a unit's full name, such as agent.service"),
        modules=names("modules", _MODULE_NAME, "a kernel module's name"),
        launch=_launch(table.table("sev-snp"), path.parent) if "sev-snp" in table else None,
    )
    table.finish()
    return settings


def _launch(table: Table, folder: Path) -> Launch:
    firmware = folder / table.text("firmware", r"[^\0]+", "a path")
    vcpus, vcpu_type = table.take("vcpus", int), table.take("vcpu_type", str)
    table.finish()
    try:
        return Launch.read(firmware, vcpus, vcpu_type)
    except Failure as failure:
        raise Failure(f"{table.place}: {failure}") from failure
