"""An HTTP proxy on loopback in front of a JSON server, through which a test sees and changes each exchange."""

from __future__ import annotations

import http.client
import json
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testbed import serve

# The status and the body. None in its place closes the connection without a reply.
Reply = tuple[int, bytes]


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes

    def __str__(self) -> str:
        return f"{self.method} {self.target} {self.body.decode()}"


def json_reply(body: object, status: int = 200) -> Reply:
    return status, json.dumps(body).encode()


class Relay:
    """Set `handle` to answer in the server's place; `forward` gets the server's own reply."""

    def __init__(self, port: int) -> None:
        self.upstream = port
        self.requests: list[Request] = []
        # Added to every reply.
        self.headers: dict[str, str] = {}
        self.handle: Callable[[Request], Reply | None] = self.forward
        relay = self

        class Connection(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
                relay.requests.append(request)
                if reply := relay.handle(request):
                    with suppress(ConnectionError):
                        self.send_response_only(reply[0])
                        self.send_header("Content-Length", str(len(reply[1])))
                        for header in relay.headers.items():
                            self.send_header(*header)
                        self.end_headers()
                        self.wfile.write(reply[1])

            do_POST = do_PUT = do_DELETE = do_GET

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Connection)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._stop_serving = serve(self._server)

    def forward(self, request: Request) -> Reply:
        with closing(http.client.HTTPConnection("127.0.0.1", self.upstream, timeout=300)) as connection:
            connection.request(request.method, request.target, request.body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            return reply.status, reply.read()

    def saw(self, text: str) -> int:
        """How many requests had `text` in their method, address or body."""
        return sum(text in str(request) for request in self.requests)

    def __enter__(self) -> Relay:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_serving()
