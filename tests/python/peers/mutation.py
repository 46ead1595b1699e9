"""Seeded changes to a JSON document, and to the way that it is written."""

import copy
import json
from collections.abc import Iterator
from random import Random
from typing import Any

EDGES: list[Any] = [
    *(None, True, False, [], {}, [[]], [""], ["read", "read"], ["\U0001f600", "\uff5e"]),
    *(0, 1, 2, -1, 0.0, 1.0, -0.0, 0.5, 1e300, float("nan"), 1_699_999_999, 2**53 - 1, 2**53, 2**64),
    *("", " ", "0", "read", "write", "\x00", "\ud800", "e\u0301", "0" * 64, "sha256:" + "0" * 64, "AA"),
]
INSERTS = [*' \n\r\t=:/%#?[]@.-_+\\"0aAzZ\x00\x7f\x85\xe9\u0661\u2028\U0001f600', "%zz", "//", "\r\n"]
NAMES = ["extra", "not_before", "not_after", "role", "challenge", "raw_evidence", "decision", "kid", "metadata"]


def places(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each value inside this one, as its container and its key."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def mutate(document: Any, random: Random) -> str:
    """Makes one change in place, and describes it. Documents of one shape get the same change from one seed."""
    everywhere = list(places(document))
    if not everywhere:
        return "nothing"
    (owner, key), (donor, donated) = random.choice(everywhere), random.choice(everywhere)
    old, new = owner[key], copy.deepcopy(random.choice([donor[donated], random.choice(EDGES)]))
    kind, at, insert, name = random.randrange(8), random.random(), random.choice(INSERTS), random.choice(NAMES)
    if kind == 0:
        del owner[key]
        return f"removed {key}"
    if kind > 2 and isinstance(old, str):
        cut = int(at * len(old))
        new = [old + insert, old[:cut] + insert + old[cut:], old[:cut], old.upper(), old + "x"][kind - 3]
    elif kind > 2 and isinstance(old, int):
        new = [old + 1, old - 1, float(old), str(old), old * 1000][kind - 3]
    elif kind > 2 and isinstance(old, list):
        new = [old[::-1], old[:-1], old[1:], old + copy.deepcopy(old[-1:]), [*old, new]][kind - 3]
    elif kind > 2 and isinstance(old, dict):
        new = dict(reversed(old.items())) if kind == 3 else old | {name: new}
    owner[key] = new
    return f"{key} = {new!r:.200}"


def rename(document: Any, random: Random) -> str:
    """Changes a short string wherever it is, which leaves the links between ids and scopes whole."""
    everywhere = list(places(document))
    short = [owner[key] for owner, key in everywhere if isinstance(owner[key], str) and 0 < len(owner[key]) < 10]
    old, (before, after) = random.choice(short), random.choices(["", *INSERTS], k=2)
    for owner, key in everywhere:
        if owner[key] == old:
            owner[key] = before + old + after
    return f"every {old!r} = {before + old + after!r}"


def spell(document: Any, random: Random, changes: list[str]) -> bytes:
    text = json.dumps(document, ensure_ascii=random.random() < 0.5, indent=random.choice([None, 1, "\t"]))
    if random.random() < 0.1:
        old, new = random.choice(
            [("/", "\\/"), ("\n", "\r\n"), ('"depth": 0', '"depth": -0'), ('"depth": 1', '"depth": 1e0'),
             ('"depth"', '"depth": 5, "depth"'), ('"scope"', '"\\u0073cope"'), ("null", "Null"), ("]", ",]")]
        )  # fmt: skip
        text = text.replace(old, new)
        changes.append(f"{old!r} written {new!r}")
    return text.encode(errors="surrogatepass")
