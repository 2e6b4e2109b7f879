"""A running `clickwit serve`, on a host of its own."""

from __future__ import annotations

import json
import re
import subprocess
import time
import urllib.request
from typing import Any

from testbed.cluster import DIRECT, free_ports
from testbed.product import TOKEN, Host


class Bridge:
    """Serves `host`'s sources, which it reads at each request, on a free port of loopback.

    A `closed` one demands a token, which its callers are given.
    """

    def __init__(self, host: Host, *args: object, listen: str | None = None, closed: bool = False) -> None:
        self.host, self.closed = host, closed
        if closed:
            host.use_token()
        listen = listen or f"127.0.0.1:{free_ports(1)[0]}"
        self.stderr = host.root / f"serve-{time.monotonic_ns()}.log"
        with self.stderr.open("wb") as stderr:
            quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": stderr}
            self.process = host.start("clickwit", "serve", "--listen", listen, *args, **quiet)
        while not (listening := re.search(r'listening on ([^"]+)"', self.stderr.read_text())):
            if self.process.poll() is not None:
                raise RuntimeError(self.stderr.read_text())
            time.sleep(0.005)
        self.address = listening[1]
        self.url = f"{'https' if '--tls-cert' in args else 'http'}://{self.address}"

    def caller(self, host: Host, *others: Bridge, engine: bool = False) -> Host:
        """Gives `host` this bridge's sources, without the way to their engine unless asked, and sends it here."""
        for table, keys in self.host.tables.items():
            if table.startswith("source."):
                host.set(table, **(keys if engine else keys | {"url": None, "path": None}))
        host.set("bridge", urls=[bridge.url for bridge in (self, *others)])
        if self.closed:
            host.use_token()
        return host

    def get(self, path: str) -> bytes:
        headers = {"Authorization": f"Bearer {TOKEN}"} if self.closed else {}
        with DIRECT.open(urllib.request.Request(self.url + path, headers=headers), timeout=60) as reply:
            return bytes(reply.read())

    def metric(self, name: str) -> float:
        """The sum of `clickwit_NAME` over its labels."""
        values = re.findall(rf"^clickwit_{name}(?:{{.*}})? (\S+)$", self.get("/metrics").decode(), re.MULTILINE)
        return sum(map(float, values))

    def log(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.stderr.read_text().splitlines()]

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Bridge:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
