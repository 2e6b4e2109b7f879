"""Plays ClickHouse's part in `search_NAME`: it gets a summary, and looks rows up."""

from __future__ import annotations

import struct
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from testbed import keys
from testbed.native import NUMBERS
from testbed.product import Failure
from testbed.rowbinary import CutOff, Id, read_id, read_varint, string, take, varint

CODES = NUMBERS | {"UInt8": "B", "Int8": "b", "DateTime": "I"}
# Runs one step of the function on a request, and gives what the program wrote.
Step = Callable[[str, bytes], bytes]


@dataclass
class Summary:
    snapshot: str
    # Every match, or None if rows must be looked up.
    ids: list[Id] | None


def block(*columns: tuple[str, Sequence[Any]]) -> bytes:
    """A Native block of arguments, each given as its type and its values."""

    def encode(kind: str, values: Sequence[Any]) -> bytes:
        if kind == "Array(String)":
            return struct.pack(f"<{len(values)}Q", *range(1, len(values) + 1)) + encode("String", values)
        return (
            b"".join(map(string, values)) if kind == "String" else struct.pack(f"<{len(values)}{CODES[kind]}", *values)
        )

    body = b"".join(string("c") + string(kind) + encode(kind, values) for kind, values in columns)
    return varint(len(columns)) + varint(len(columns[0][1])) + body


def summary_request(query: str, since: int = 0, until: int = 0, scored: bool = False) -> bytes:
    times = [("DateTime", [since]), ("DateTime", [until])]
    return block(
        ("Array(String)", [keys.key()]),
        ("String", [query]),
        *times,
        ("UInt8", [0]),
        ("UInt8", [scored]),
        ("String", [uuid.uuid4().hex]),
        ("UInt32", [0]),
    )


def result(reply: bytes) -> tuple[BytesIO, str, int]:
    """The values, type and length of the first block that has rows. Raises CutOff if there is none."""
    stream = BytesIO(reply)
    while stream.tell() < len(reply):
        _, rows, _, kind = (
            read_varint(stream),
            read_varint(stream),
            read_id(stream, "String"),
            read_id(stream, "String"),
        )
        if rows:
            return stream, str(kind), rows
    raise CutOff("no block has rows")


def read_summary(reply: bytes, id_type: str) -> Summary:
    stream, _, _ = result(reply)
    if error := str(read_id(stream, "String")):
        raise Failure(error)
    is_listed = take(stream, 1) != b"\0"
    ids = [read_id(stream, id_type) for _ in range(int(read_id(stream, "UInt64")))]
    # The range of integer ids, and whether they fit a set.
    take(stream, 1 + 2 * struct.calcsize(NUMBERS.get(id_type, "")))
    return Summary(str(read_id(stream, "String")), ids if is_listed else None)


def read_results(reply: bytes) -> list[float]:
    stream, kind, rows = result(reply)
    layout = struct.Struct(f"<{rows}{CODES[kind]}")
    return list(layout.unpack(take(stream, layout.size)))


def matching(step: Step, summary: Summary, ids: Sequence[Id], id_type: str, shard: int = 0) -> list[Id]:
    """Those of `ids`, the rows of `shard`, that match."""
    if summary.ids is not None:
        listed = set(summary.ids)
        return [each for each in ids if each in listed]

    names = [summary.snapshot, *[""] * (len(ids) - 1)]
    found = read_results(step("has", block(("String", names), ("UInt8", [shard] * len(ids)), (id_type, ids))))
    return [each for each, result in zip(ids, found, strict=True) if result]
