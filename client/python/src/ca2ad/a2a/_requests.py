"""Reads a request's JSON before the SDK does, whose parser would keep the last of two members."""

import json
from typing import Any

from ._fault import Fault
from ._wire import EXTENSION, PROFILE


def parse(text: bytes) -> Any:
    try:
        return json.loads(text.decode(), object_pairs_hook=members_once, parse_constant=no_constant)
    except (ValueError, RecursionError) as cause:
        raise Fault(f"the request is not JSON: {str(cause)[:200]}", -32700) from None


def write(value: object) -> bytes:
    # Escapes could triple the size. A lone surrogate becomes bytes that every reader refuses.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")


def members_once(members: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in members:
        if key in found:
            raise ValueError(f"the key {key[:100]!a} is given twice")
        found[key] = value
    return found


def no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def strip_reserved(request: object) -> bool:
    """Removes every key under either URI from all of a request's metadata, and says whether there was any.

    An executor may have been written for the gateway, which vouches for those keys.
    """
    stripped, unvisited = False, [request]
    while unvisited:
        value = unvisited.pop()
        if isinstance(value, list):
            unvisited += value
        elif isinstance(value, dict):
            # What is inside these two is the users'.
            unvisited += (member for key, member in value.items() if key not in ("data", "metadata"))
            if isinstance(metadata := value.get("metadata"), dict):
                for key in [key for key in metadata if is_reserved(key)]:
                    del metadata[key]
                    stripped = True
    return stripped


def is_reserved(key: str) -> bool:
    return key.lstrip().replace("_", "").casefold().startswith((PROFILE, EXTENSION))
