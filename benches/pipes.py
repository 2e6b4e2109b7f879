"""Running programs into pipes, with a reader that costs as little as Python allows."""

from __future__ import annotations

import os
import re
import select
from collections.abc import Sequence
from pathlib import Path

from testbed.product import Host

BUFFER = bytearray(1 << 20)


class Command:
    def __init__(self, *words: object, stdin: bytes = b"", env: dict[str, str] | None = None) -> None:
        self.words, self.stdin, self.env = [str(word) for word in words], stdin, env or {}

    @staticmethod
    def udf(host: Host, query: str, shard: int = 0) -> Command:
        return Command(host.programs / "clickwit-udf", "events", stdin=host.request(query, shard), env=host.env)

    def start(self) -> tuple[int, int]:
        """The process's id, and the pipe that it writes to."""
        (request, request_end), (answer, answer_end) = os.pipe(), os.pipe()
        os.write(request_end, self.stdin)
        os.close(request_end)
        ends = [(os.POSIX_SPAWN_DUP2, request, 0), (os.POSIX_SPAWN_DUP2, answer_end, 1)]
        pid = os.posix_spawnp(self.words[0], self.words, self.env, file_actions=ends)
        os.close(request)
        os.close(answer_end)
        return pid, answer


def drain(started: Sequence[tuple[int, int]], expected: int) -> None:
    """Reads every pipe to its end. All must succeed, with `expected` bytes between them."""
    poll, open_pipes, total = select.poll(), len(started), 0
    for _, pipe in started:
        poll.register(pipe, select.POLLIN)
    while open_pipes:
        for pipe, _ in poll.poll() if len(started) > 1 else [(started[0][1], 0)]:
            total += (count := os.readv(pipe, [BUFFER]))
            if count == 0:
                poll.unregister(pipe)
                os.close(pipe)
                open_pipes -= 1
    statuses = {os.waitpid(pid, 0)[1] for pid, _ in started}
    if (statuses, total) != ({0}, expected):
        raise RuntimeError(f"{total} of {expected} bytes came, with the exit statuses {statuses}")


def pour(*commands: Command, expected: int) -> None:
    drain([command.start() for command in commands], expected)


def memory(pid: int, field: str) -> int:
    """A line of the process's `status` in /proc, in bytes."""
    [kib] = re.findall(rf"^{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return int(kib) << 10


def memory_near_end(command: Command, expected: int, field: str) -> int:
    """The process's memory when it has only its last 2 MiB to write."""
    pid, pipe = command.start()
    left = expected
    while left > 3 << 20:
        left -= os.readv(pipe, [BUFFER]) or expected
    found = memory(pid, field)
    drain([(pid, pipe)], left)
    return found
