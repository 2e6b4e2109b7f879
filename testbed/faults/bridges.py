"""Bridges that come and go at one address, and a proxy that loses parts of their answers."""

from __future__ import annotations

import http.client
import random
import socket
import threading
from collections import Counter
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testbed.bridge import Bridge
from testbed.faults.machine import Machine


class Post:
    """An address at which one bridge after another serves `machine`. Hold `lock` to meddle with it."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.lock = threading.Lock()
        # Bound but not listening, it refuses connections between two bridges and keeps strangers off the port.
        self.keeper = socket.socket()
        self.keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.keeper.bind(("127.0.0.1", 0))
        self.port = int(self.keeper.getsockname()[1])
        self.start()

    def start(self, fault: str = "") -> None:
        self.machine.env["FAULT"] = fault
        self.bridge = Bridge(
            self.machine, "--max-fills", 4, "--drain-timeout", "1s", listen=f"127.0.0.1:{self.port}", closed=True
        )
        del self.machine.env["FAULT"]

    def restart(self, fault: str = "") -> None:
        self.bridge.stop()
        self.start(fault)

    def close(self) -> None:
        self.bridge.stop()
        self.keeper.close()


class LossyProxy(ThreadingHTTPServer):
    """At times it leaves a frame out, or ends a reply early, and in both cases the HTTP stays in good order."""

    request_queue_size = 256

    def __init__(self, port: int, seed: int) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream, self.rng = port, random.Random(seed)
        self.struck: Counter[str] = Counter()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class Relay(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True
    server: LossyProxy

    def log_message(self, format: str, *args: object) -> None:
        """Faults are counted in `LossyProxy.struck`."""

    def do_POST(self) -> None:
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream, timeout=60)
        # Either side may be killed.
        with suppress(OSError, http.client.HTTPException), closing(upstream):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            upstream.request("POST", self.path, body, {"Authorization": self.headers["Authorization"]})
            reply = upstream.getresponse()
            self.send_response(reply.status)
            self.end_headers()
            while header := reply.read(5):
                frame = header + reply.read(int.from_bytes(header[1:], "little"))
                if header[:1] != b"r" or self.server.rng.random() < 0.9:
                    self.wfile.write(frame)
                elif self.server.rng.random() < 0.5:
                    self.server.struck["bridge's frame lost"] += 1
                else:
                    self.server.struck["bridge's reply cut off"] += 1
                    return
