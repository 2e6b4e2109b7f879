"""The Native format as ClickHouse writes and reads it: requests out, blocks of ids in."""

from __future__ import annotations

import struct
from io import BytesIO

from testbed.rowbinary import Id, read_id, read_varint, string


def request(query: str, shard: int = 0) -> bytes:
    columns = [("q", "String", string(query)), ("shard", "UInt32", struct.pack("<I", shard))]
    return b"\x02\x01" + b"".join(string(name) + string(kind) + value for name, kind, value in columns)


def blocks(data: bytes) -> list[list[Id]]:
    """Each block's ids. Raises CutOff if the bytes end inside a block, and ValueError for a block of failure."""
    stream, found = BytesIO(data), []
    while stream.tell() < len(data):
        columns, rows = read_varint(stream), read_varint(stream)
        name, kind = read_id(stream, "String"), str(read_id(stream, "String"))
        if (columns, name) != (1, "id") or kind.startswith("AggregateFunction"):
            raise ValueError(kind)
        found.append([read_id(stream, kind) for _ in range(rows)])
    return found


def ids(data: bytes) -> list[Id]:
    return [each for block in blocks(data) for each in block]
