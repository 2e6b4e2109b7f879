"""A running `clickwit follow`."""

from __future__ import annotations

import re
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from testbed.cluster import DIRECT, free_ports
from testbed.product import Failure, Host


class Follower:
    """`args` follow `clickwit follow`. What it prints goes to the file `output`."""

    def __init__(self, host: Host, *args: object, interval: str = "50ms") -> None:
        self.host, self.args = host, (*args, f"--interval={interval}")
        self.start()

    def start(self) -> None:
        [self.port] = free_ports(1)
        self.output = self.host.root / f"follow-{self.port}.log"
        with self.output.open("wb") as log:
            # SIGXFSZ stays ignored, as Python has it, so that a write beyond a limit fails as on a full disk.
            options = {"stdout": log, "stderr": log, "stdin": None, "restore_signals": False}
            self.process = self.host.start(
                "clickwit", "follow", *self.args, f"--metrics=127.0.0.1:{self.port}", **options
            )

    def metrics(self) -> dict[str, float]:
        """Each metric by its name after `clickwit_follow_`. It waits for a follower that is still starting."""
        while self.process.poll() is None:
            try:
                with DIRECT.open(f"http://127.0.0.1:{self.port}/metrics", timeout=60) as reply:
                    found = re.findall(r"^clickwit_follow_(\w+)\{.*\} (\S+)$", reply.read().decode(), re.MULTILINE)
                    return {name: float(value) for name, value in found}
            except OSError:
                time.sleep(0.02)
        raise Failure(self.output.read_text())

    def catch_up(self, seconds: float = 180) -> None:
        """Returns once the follower says that the index has every row that was inserted before the call."""
        since = time.time()
        while (now := time.time()) - self.metrics()["lag_seconds"] < since:
            if now > since + seconds:
                raise TimeoutError(f"the follower does not catch up:\n{self.output.read_text()[-3000:]}")
            time.sleep(0.02)

    @contextmanager
    def full_disk(self, room: int) -> Iterator[None]:
        """Meanwhile none of the follower's files can grow beyond `room` bytes."""
        usual = resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (room, usual[1]))
        yield
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, usual)

    def stop(self) -> None:
        """Ends it in good order, once it is far enough to do so."""
        self.catch_up()
        self.process.terminate()
        self.process.wait()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
