"""Matches as documents: their order, paging by `search_after`, and their stored fields."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

from testbed.quickwit.index import Refusal, Split, millis
from testbed.quickwit.mapping import Json, element_type
from testbed.quickwit.query import Query

PAGE_LIMIT = 10_000
ADDRESS = "_shard_doc"
# Each field to sort by, and whether it descends.
Sort = tuple[tuple[str, bool], ...]


class Hit(NamedTuple):
    place: tuple[Any, ...]
    values: list[Any]
    split: Split
    number: int


def quick_float(text: str) -> float:
    """A number as Quickwit's JSON parser reads it: with two roundings, so at times one step off."""
    _, digits, exponent = Decimal(text).as_tuple()
    whole, scale = float(int("".join(map(str, digits)))), float(f"1e{abs(int(exponent))}")
    return (whole / scale if int(exponent) < 0 else whole * scale) * (-1 if text.startswith("-") else 1)


def place(sort: Sort, values: Sequence[Any]) -> tuple[Any, ...]:
    """What orders a hit. One without a value comes last."""
    parts = []
    for (name, descends), value in zip(sort, values, strict=False):
        if name == ADDRESS:
            split, _, number = value.split(":")
            value = int(split[:10]) << 32 | int(number, 16)
        parts.append(float("inf") if value is None else -value if descends else value)
    return tuple(parts)


@lru_cache(maxsize=4)
def ordered(searches: tuple[tuple[Split, Query], ...], sort: Sort) -> list[Hit]:
    """All matches in order, kept for the pages that follow."""
    hits = []
    for split, query in searches:
        for name in {name for name, _ in sort} - {"_score", ADDRESS}:
            if element_type(split.index.mapping(name)) == "text":
                raise Refusal(400, f"Invalid argument: sort by field on type text is currently not supported `{name}`")
        for number, score in query.scores(split).items():
            known = {
                "_score": struct.unpack("f", struct.pack("f", score))[0],
                ADDRESS: f"{split.id}:00000000:{number:08x}",
            }
            values = [known[n] if n in known else next(iter(split.column(n)[number]), None) for n, _ in sort]
            hits.append(Hit(place((*sort, (ADDRESS, True)), [*values, known[ADDRESS]]), values, split, number))
    return sorted(hits, key=lambda hit: hit.place)


def scaled(values: Sequence[Any], units: Sequence[int], scale: Callable[[int, int], int]) -> list[Any]:
    pairs = zip_longest(values, units[: len(values)], fillvalue=1)
    return [value if unit == 1 or value is None else scale(value, unit) for value, unit in pairs]


def page(hits: list[Hit], sort: Sort, size: int, after: Sequence[Any] = ()) -> list[Hit]:
    if size > PAGE_LIMIT:
        raise Refusal(400, f"Invalid argument: max value for max_hits is 10_000, but got {size}")
    if after and len(after) != len(sort):
        raise Refusal(400, "sort and search_after are of different length")
    start = bisect_right(hits, place(sort, after), key=lambda hit: hit.place[: len(sort)]) if after else 0
    return hits[start : start + size]


def stored(hit: Hit, wanted: Sequence[str] | None = None) -> Json:
    """The hit's document: its stored fields, or those of them that lead to a path in `wanted`."""
    source = {}
    for name, value in hit.split.documents[hit.number].items():
        mapping = hit.split.index.fields.get(name, {"type": "object", "stored": True})
        if mapping["stored"] and (wanted is None or any(name == path.partition(".")[0] for path in wanted)):
            if mapping["type"] == "datetime":
                value = datetime.fromtimestamp(millis(value) / 1000, UTC).isoformat().replace("+00:00", "Z")
            source[name] = value
    return source
