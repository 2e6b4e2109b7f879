"""Plays ClickHouse's part in `search_NAME`: it gets a ticket, looks rows up, and has the missing ones fetched."""

from __future__ import annotations

import struct
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from testbed.native import NUMBERS
from testbed.rowbinary import CutOff, Id, read_id, read_varint, string, take, varint

FIRST_MISSING = -2
CODES = NUMBERS | {"UInt8": "B", "Int8": "b", "DateTime": "I"}
# Runs one step of the function on a request, and gives what the program wrote.
Step = Callable[[str, bytes], bytes]


@dataclass
class Ticket:
    token: int
    origin: str
    # Every match, or None if rows must be looked up.
    ids: list[Id] | None


def block(*columns: tuple[str, Sequence[Any]]) -> bytes:
    """A Native block of arguments, each given as its type and its values."""

    def encode(kind: str, values: Sequence[Any]) -> bytes:
        return (
            b"".join(map(string, values)) if kind == "String" else struct.pack(f"<{len(values)}{CODES[kind]}", *values)
        )

    body = b"".join(string("c") + string(kind) + encode(kind, values) for kind, values in columns)
    return varint(len(columns)) + varint(len(columns[0][1])) + body


def ticket_request(query: str, since: int = 0, until: int = 0, scored: bool = False) -> bytes:
    times = [("DateTime", [since]), ("DateTime", [until])]
    return block(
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


def read_ticket(reply: bytes, id_type: str) -> Ticket:
    stream, _, _ = result(reply)
    token, origin, is_listed = int(read_id(stream, "UInt64")), str(read_id(stream, "String")), take(stream, 1) != b"\0"
    ids = [read_id(stream, id_type) for _ in range(int(read_id(stream, "UInt64")))]
    return Ticket(token, origin, ids if is_listed else None)


def read_results(reply: bytes) -> list[float]:
    stream, kind, rows = result(reply)
    layout = struct.Struct(f"<{rows}{CODES[kind]}")
    return list(layout.unpack(take(stream, layout.size)))


def matching(step: Step, ticket: Ticket, ids: Sequence[Id], id_type: str, shard: int = 0) -> list[Id]:
    """Those of `ids`, the rows of `shard`, that match."""
    if ticket.ids is not None:
        listed = set(ticket.ids)
        return [each for each in ids if each in listed]

    def arguments(rows: Sequence[Id]) -> list[tuple[str, Sequence[Any]]]:
        return [("UInt64", [ticket.token] * len(rows)), ("UInt8", [shard] * len(rows)), (id_type, rows)]

    found = dict(zip(ids, read_results(step("has", block(*arguments(ids)))), strict=True))
    if missing := [each for each in ids if found[each] < 0]:
        earlier = [found[each] for each in missing]
        origins = [ticket.origin * (each == FIRST_MISSING) for each in earlier]
        reply = step("fetch", block(*arguments(missing), ("Float32", earlier), ("String", origins)))
        found |= zip(missing, read_results(reply), strict=True)
    return [each for each in ids if found[each] > 0]
