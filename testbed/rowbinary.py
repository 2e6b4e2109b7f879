"""RowBinary as ClickHouse writes and reads it: requests out, ids in. UUIDs are read as their text."""

from __future__ import annotations

import struct
import uuid
from array import array
from io import BytesIO

Id = int | str
INTEGERS = {"UInt64": "Q", "UInt32": "I", "Int64": "q", "Int32": "i"}


class CutOff(ValueError):
    """The bytes end inside a row, which ClickHouse reports as an error."""


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def string(text: str) -> bytes:
    return varint(len(text.encode())) + text.encode()


def request(query: str, shard: int = 0, since: int = 0, until: int = 0) -> bytes:
    return string(query) + struct.pack("<III", shard, since, until)


def key(text: str) -> bytes:
    """A key comes first in the request of a function, and last in that of the table function."""
    return varint(1) + string(text)


def take(stream: BytesIO, count: int) -> bytes:
    data = stream.read(count)
    if len(data) < count:
        raise CutOff
    return data


def read_varint(stream: BytesIO) -> int:
    byte = take(stream, 1)[0]
    return byte if byte < 0x80 else byte & 0x7F | read_varint(stream) << 7


def read_id(stream: BytesIO, id_type: str) -> Id:
    if id_type == "String":
        return take(stream, read_varint(stream)).decode()
    if id_type == "UUID":
        high, low = struct.unpack("<QQ", take(stream, 16))
        return str(uuid.UUID(int=high << 64 | low))
    layout = "<" + INTEGERS[id_type]
    return int(struct.unpack(layout, take(stream, struct.calcsize(layout)))[0])


def ids(data: bytes, id_type: str = "UInt64") -> list[Id]:
    if id_type in INTEGERS:
        if len(data) % struct.calcsize(INTEGERS[id_type]):
            raise CutOff
        return list(array(INTEGERS[id_type], data))
    stream, found = BytesIO(data), []
    while stream.tell() < len(data):
        found.append(read_id(stream, id_type))
    return found


def ranked(data: bytes, id_type: str = "UInt64") -> list[tuple[Id, int, float]]:
    stream, rows = BytesIO(data), []
    while stream.tell() < len(data):
        found = read_id(stream, id_type)
        rank, score = struct.unpack("<If", take(stream, 8))
        rows.append((found, rank, score))
    return rows
