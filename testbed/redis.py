"""A real Redis with Debian's RediSearch module on loopback, and a client that speaks just enough RESP."""

from __future__ import annotations

import socket
import subprocess
import time
from collections.abc import Iterable, Sequence
from io import BufferedIOBase
from itertools import islice
from pathlib import Path
from typing import Any

from testbed import packages
from testbed.cluster import free_ports


class RedisError(Exception):
    """An error reply."""


def read_reply(stream: BufferedIOBase) -> Any:
    """One RESP2 value, which a command is too. Strings are read as text."""
    line = stream.readline()
    if not line:
        raise EOFError
    kind, rest = line[:1], line[1:-2].decode(errors="replace")
    if kind == b"-":
        raise RedisError(rest)
    if kind == b"+":
        return rest
    number = int(rest)
    if kind == b":":
        return number
    if number < 0:
        return None
    if kind == b"$":
        return stream.read(number + 2)[:-2].decode()
    return [read_reply(stream) for _ in range(number)]


def encode_command(command: Sequence[object]) -> bytes:
    words = [str(word).encode() for word in command]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words)


class Redis:
    """`module` are the module's arguments, and `options` the server's."""

    def __init__(self, root: Path, module: Sequence[object] = (), options: Sequence[object] = ()) -> None:
        tools = packages.debian("redis-tools", "redis-redisearch")
        root.mkdir(parents=True, exist_ok=True)
        [self.port] = free_ports(1)
        self.url = f"redis://127.0.0.1:{self.port}"
        log = root / "redis.log"
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--logfile", log, *options]
        command += ["--loadmodule", tools / "usr/lib/redis/modules/redisearch.so", *module]
        # Debian ships one binary, which is the server when it is called by that name.
        self.process = subprocess.Popen(
            list(map(str, command)),
            executable=tools / "usr/bin/redis-check-rdb",
            cwd=root,
            env=packages.environment(tools),
            stdin=subprocess.DEVNULL,
        )
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.connection = socket.create_connection(("127.0.0.1", self.port), timeout=120)
                self.replies = self.connection.makefile("rb")
                return
            except OSError:
                time.sleep(0.02)
        self.process.kill()
        raise RuntimeError(f"Redis did not start:\n{log.read_text() if log.exists() else ''}")

    def call(self, *command: object) -> Any:
        self.connection.sendall(encode_command(command))
        return read_reply(self.replies)

    def pipeline(self, commands: Iterable[Sequence[object]]) -> None:
        rest = iter(commands)
        while some := list(islice(rest, 1000)):
            self.connection.sendall(b"".join(map(encode_command, some)))
            for _ in some:
                read_reply(self.replies)

    def stop(self) -> None:
        self.replies.close()
        self.connection.close()
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Redis:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
