"""Plays the part of a source's key view, for tests that call `clickwit-udf` without ClickHouse."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

SECRET = bytes(range(32)).hex()
# Keys are dated ahead, so that they outlast a test that moves a host's clock.
AHEAD = 10**8


def install(folder: Path, source: str = "events") -> None:
    """Puts SECRET into a host's folder `keys`. From then on, every call for `source` needs a key."""
    folder.mkdir(exist_ok=True)
    (folder / source).write_text(SECRET)


def key(source: str = "events", secret: str = SECRET, age: int = -AHEAD, **rule: object) -> str:
    """The key of a user who may search under `rule`."""
    name, nonce = b"tester".hex(), os.urandom(12)
    text = f"{name} {name} {int(time.time()) - age} {json.dumps({'tester': rule})}"
    return (nonce + AESGCM(bytes.fromhex(secret)).encrypt(nonce, text.encode(), source.encode())).hex()


def is_key(text: str, source: str, secret: str) -> bool:
    try:
        data = bytes.fromhex(text)
        return bool(AESGCM(bytes.fromhex(secret)).decrypt(data[:12], data[12:], source.encode()))
    except (InvalidTag, ValueError):
        return False
