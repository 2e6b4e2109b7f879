"""Lets ClickHouse's `elasticsearch()` read from OpenSearch, which has other names for a point in time."""

from __future__ import annotations

import json
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testbed.cluster import DIRECT


@contextmanager
def as_elasticsearch(opensearch_url: str) -> Iterator[str]:
    """Gives the address to call. The index must have one shard, since only there `_doc` can stand for `_shard_doc`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def relay(self) -> None:
            body = self.read_body().replace(b'"_shard_doc"', b'"_doc"')
            path = self.path.replace("/_pit", "/_search/point_in_time")
            if self.command == "DELETE":
                body = json.dumps({"pit_id": [json.loads(body)["id"]]}).encode()
            headers = {"Content-Type": "application/json"}
            request = urllib.request.Request(opensearch_url + path, body or None, headers, method=self.command)
            with DIRECT.open(request, timeout=300) as reply:
                answer = reply.read()
            if path != self.path:
                answer = answer.replace(b'"pit_id"', b'"id"')
            self.send_response(200)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def read_body(self) -> bytes:
            if self.headers["Transfer-Encoding"] != "chunked":
                return self.rfile.read(int(self.headers["Content-Length"] or 0))
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
            return body

        do_GET = do_POST = do_DELETE = relay

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
