"""The Native format as ClickHouse writes and reads it: requests out, blocks of ids in."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from io import BytesIO
from typing import Any

from testbed.rowbinary import INTEGERS, Id, read_id, read_varint, string, take

NUMBERS = INTEGERS | {"Float32": "f"}


class Refused(ValueError):
    """A block of failure, whose text ClickHouse puts into its error."""


def request(query: str, shard: int = 0, since: int = 0, until: int = 0, key: str = "") -> bytes:
    numbers = [("shard", "UInt32", shard), ("since", "DateTime", since), ("until", "DateTime", until)]
    columns = [("q", "String", string(query))]
    columns += [(name, kind, struct.pack("<I", value)) for name, kind, value in numbers[: 3 if since or until else 1]]
    columns += [("key", "Array(String)", struct.pack("<Q", 1) + string(key))] * bool(key)
    return bytes([len(columns), 1]) + b"".join(string(name) + string(kind) + value for name, kind, value in columns)


def columns(data: bytes, *names: str) -> Iterator[list[list[Any]]]:
    """Each block's columns. Raises CutOff if the bytes end inside a block, and Refused for a block of failure."""
    stream = BytesIO(data)
    while stream.tell() < len(data):
        count, rows, block = read_varint(stream), read_varint(stream), {}
        for _ in range(count):
            name, kind = read_id(stream, "String"), str(read_id(stream, "String"))
            if kind.startswith("AggregateFunction"):
                raise Refused(kind)
            if kind in NUMBERS:
                layout = struct.Struct(f"<{rows}{NUMBERS[kind]}")
                block[name] = list(layout.unpack(take(stream, layout.size)))
            else:
                block[name] = [read_id(stream, kind) for _ in range(rows)]
        if tuple(block) != names:
            raise ValueError(f"a block has the columns {list(block)}")
        yield list(block.values())


def blocks(data: bytes) -> list[list[Id]]:
    return [ids for [ids] in columns(data, "id")]


def ids(data: bytes) -> list[Id]:
    return [each for block in blocks(data) for each in block]


def ranked(data: bytes) -> list[tuple[Id, int, float]]:
    return [row for block in columns(data, "id", "rank", "score") for row in zip(*block, strict=True)]
