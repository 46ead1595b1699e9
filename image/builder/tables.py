"""Strict reading of the TOML files in an operator's folder."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from .failure import Failure

_MAX_BYTES = 4 << 20
_KINDS: dict[type, str] = {int: "a whole number", str: "a string", list: "a list", dict: "a table"}

T = TypeVar("T")


class Table:
    """Hands out each key once, so that `finish` can refuse the rest."""

    def __init__(self, place: str, values: dict[str, Any]) -> None:
        self.place = place
        self._values = dict(values)

    @classmethod
    def read(cls, path: Path) -> "Table":
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise Failure(f"{path} is over {_MAX_BYTES >> 20} MiB")
        try:
            table = cls(str(path), tomllib.loads(content.decode("utf-8-sig")))
        except UnicodeDecodeError as error:
            raise Failure(f"{path} is not UTF-8: save it in that encoding") from error
        except (ValueError, RecursionError) as error:
            raise Failure(f"{path} is not TOML: {error}") from error
        if (version := table.take("version", int)) != 1:
            raise Failure(f"{path} has version {version}, and this release reads only version 1")
        return table

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def take(self, key: str, kind: type[T]) -> T:
        if key not in self._values:
            raise Failure(f"{self.place}: `{key}` is missing")
        value = self._values.pop(key)
        if type(value) is not kind:
            raise Failure(f"{self.place}: `{key}` must be {_KINDS[kind]}")
        return value

    def text(self, key: str, pattern: str, meaning: str) -> str:
        return self._matching(key, self.take(key, str), pattern, meaning)

    def texts(self, key: str, pattern: str, meaning: str) -> list[str]:
        return [self._matching(key, value, pattern, meaning) for value in self.take(key, list)]

    def table(self, key: str) -> "Table":
        return Table(f"{self.place}, [{key}]", self.take(key, dict))

    def tables(self, key: str) -> list["Table"]:
        values = self.take(key, list)
        if not all(isinstance(value, dict) for value in values):
            raise Failure(f"{self.place}: `{key}` must be a list of tables")
        return [Table(f"{self.place}, item {n} of `{key}`", value) for n, value in enumerate(values, 1)]

    def finish(self) -> None:
        if self._values:
            raise Failure(f"{self.place}: unknown key {next(iter(self._values))!r}")

    def _matching(self, key: str, value: object, pattern: str, meaning: str) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise Failure(f"{self.place}: {value!r} in `{key}` is not {meaning}")
        return value
