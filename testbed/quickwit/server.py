"""The stand-in as tests see it: an HTTP server on loopback, calls that change its data, and counters."""

from __future__ import annotations

import json
import socket
import ssl
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, unquote, urlsplit

from testbed import serve
from testbed.cluster import free_ports
from testbed.quickwit.api import Api, Reply, Request, json_reply
from testbed.quickwit.faults import Faults
from testbed.quickwit.hits import quick_float
from testbed.quickwit.index import Index
from testbed.quickwit.mapping import Json
from testbed.quickwit.syntax import Parser

RELEASES = ("0.8.2", "0.9.0")


class StandIn:
    """`tls` is a certificate's file and its key's. A request without all `required_headers` gets 401."""

    def __init__(
        self,
        version: str = "0.9.0",
        tls: tuple[Path, Path] | None = None,
        required_headers: Mapping[str, str] | None = None,
        port: int = 0,
    ) -> None:
        self.version = version
        self.api = Api(version)
        self.faults = Faults()
        self.required_headers = dict(required_headers or {})
        self.stopped = threading.Event()
        self._lock = threading.Lock()
        self.reset_counts()
        self._listener = Listener(self, port or free_ports(1)[0], tls)
        self.port = self._listener.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self._stop_serving = serve(self._listener)

    def reset_counts(self) -> None:
        self.requests: list[Request] = []
        # Requests for ids, failed ones too. A small answer takes one.
        self.searches = 0
        self.ids_returned = 0

    def source(self, index: str) -> Json:
        """The keys of a clickwit source that reads `index`."""
        return {"engine": "quickwit", "url": self.url, "index": index}

    def create_index(self, config: Json) -> None:
        """Makes an empty index, in place of any of the same name."""
        self.api.indexes[config["index_id"]] = Index(config, self.api.old)

    def update_index(self, config: Json) -> None:
        """Changes an index's configuration and keeps its splits."""
        self.api.indexes[config["index_id"]].configure(config)

    def drop_index(self, index: str) -> None:
        del self.api.indexes[index]

    def ingest(self, index: str, documents: Iterable[Json]) -> None:
        """Publishes the documents as one split."""
        with self._lock:
            self.api.indexes[index].publish(documents)

    def merge(self, index: str) -> None:
        """Replaces all splits by one."""
        with self._lock:
            splits = self.api.indexes[index].splits
            self.api.indexes[index].publish((each for split in splits for each in split.documents), replacing=splits)

    def delete(self, index: str, query: str) -> None:
        """Rewrites each split that has a match, without the matches."""
        found = self.api.indexes[index]
        doomed = Parser(query, found.default_fields, "must").parse()
        with self._lock:
            for split in found.splits:
                if numbers := doomed.matches(split):
                    found.publish((split.documents[n] for n in sorted(split.everything - numbers)), replacing=[split])

    def lose_split(self, index: str, lost: bool = True) -> None:
        """Takes the newest split's file out of storage, or puts it back."""
        self.api.indexes[index].splits[-1].lost = lost

    def serve_file(self, query: str, path: Path) -> None:
        """Makes 0.8's stream answer `query` with this file of little-endian 64-bit ids, at no cost per id."""
        self.api.ready[query] = path

    def reply_to(self, request: Request) -> Reply:
        self.requests.append(request)
        if any(request.headers.get(name.lower()) != value for name, value in self.required_headers.items()):
            # Some gateways echo what they were sent, which is how a secret could reach a message.
            return json_reply({"message": "not authorized", "headers": request.headers}, 401)
        reply = self.api.answer(request)
        failure = self.faults.failure(for_ids=reply.ids is not None)
        if reply.ids is not None:
            with self._lock:
                self.searches += 1
                self.ids_returned += 0 if failure else reply.ids
            if meanwhile := self.faults.meanwhile:
                meanwhile()
            self.stopped.wait(self.faults.delay)
        return failure or reply

    def stop(self) -> None:
        self.stopped.set()
        self.faults.clear()
        self._stop_serving()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, stand_in: StandIn, port: int, tls: tuple[Path, Path] | None) -> None:
        super().__init__(("127.0.0.1", port), Connection)
        self.stand_in = stand_in
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Listener
    connection: socket.socket

    def handle(self) -> None:
        # Tests kill clients in mid-reply, and give them certificates to refuse.
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Requests are recorded in `StandIn.requests`."""

    def do_GET(self) -> None:
        if self.server.stand_in.stopped.is_set():
            self.close_connection = True
            return
        address = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}", parse_float=quick_float)
        parameters = dict(parse_qsl(address.query, keep_blank_values=True))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.send(
            self.server.stand_in.reply_to(Request(self.command, unquote(address.path), parameters, headers, body))
        )

    do_POST = do_GET

    def send(self, reply: Reply) -> None:
        size = reply.body.stat().st_size if isinstance(reply.body, Path) else len(reply.body)
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        framing = ("Transfer-Encoding", "chunked") if reply.chunked else ("Content-Length", str(size))
        if reply.chunked and self.server.stand_in.faults.unframed:
            framing, reply.chunked = ("Connection", "close"), False
        self.send_header(*framing)
        self.end_headers()
        # The cut falls between two ids, where nothing but the framing shows that more should follow.
        half = size // 16 * 8
        self.send_part(reply, 0, half)
        if reply.aborted or (reply.ids is not None and not self.server.stand_in.faults.halfway()):
            self.close_connection = True
            return
        self.send_part(reply, half, size)
        if reply.chunked:
            self.connection.sendall(b"0\r\n\r\n")

    def send_part(self, reply: Reply, start: int, end: int) -> None:
        if start == end:
            return
        if reply.chunked:
            self.connection.sendall(b"%x\r\n" % (end - start))
        if isinstance(reply.body, Path):
            with reply.body.open("rb") as file:
                self.connection.sendfile(file, start, end - start)
        else:
            self.connection.sendall(memoryview(reply.body)[start:end])
        if reply.chunked:
            self.connection.sendall(b"\r\n")
