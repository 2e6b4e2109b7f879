"""A real Quickwit, behind those of the stand-in's calls that need no fault injection."""

from __future__ import annotations

import json
import time
import urllib.error
import urllib.request
from collections.abc import Iterable
from typing import Any

from testbed.quickwit.mapping import Json

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Quickwit takes at most 10 MiB in a request.
DOCUMENTS_PER_REQUEST = 20_000


class RealQuickwit:
    """Stopping it drops the indexes that it made. It touches no other."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._made: set[str] = set()
        self.version: str = self._call("GET", "version")["build"]["cargo_pkg_version"]

    def send(self, method: str, path: str, body: bytes = b"") -> tuple[int, bytes]:
        """The status and the body of the reply to one request for a path below `/api/v1`."""
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/api/v1/{path}", body or None, headers, method=method)
        try:
            with DIRECT.open(request, timeout=300) as reply:
                if (method, path) == ("POST", "indexes"):
                    self._made.add(json.loads(body)["index_id"])
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def _call(self, method: str, path: str, body: str = "") -> Any:
        deadline = time.monotonic() + 60
        while True:
            status, reply = self.send(method, path, body.encode())
            if status == 200:
                return json.loads(reply)
            # Ingestion is rate-limited, and unavailable until a new index has its pipeline.
            if status not in (429, 503) or time.monotonic() > deadline:
                raise RuntimeError(f"{method} {path}: {status} {reply.decode()}")
            time.sleep(0.5)

    def source(self, index: str) -> Json:
        return {"engine": "quickwit", "url": self.url, "index": index}

    def create_index(self, config: Json) -> None:
        if config["index_id"] in self._made:
            self.drop_index(config["index_id"])
        self._call("POST", "indexes", json.dumps(config))

    def drop_index(self, index: str) -> None:
        self._made.remove(index)
        self._call("DELETE", f"indexes/{index}")

    def ingest(self, index: str, documents: Iterable[Json]) -> None:
        """Returns when all the documents can be found."""
        lines = [json.dumps(document) for document in documents]
        expected = self.count(index) + len(lines)
        for start in range(0, len(lines), DOCUMENTS_PER_REQUEST):
            self._call("POST", f"{index}/ingest?commit=force", "\n".join(lines[start : start + DOCUMENTS_PER_REQUEST]))
        deadline = time.monotonic() + 60
        while (found := self.count(index)) != expected:
            if time.monotonic() > deadline:
                raise RuntimeError(f"`{index}` has {found} documents, not {expected}")
            time.sleep(0.2)

    def count(self, index: str, query: str = "*") -> int:
        return int(self._call("POST", f"{index}/search", json.dumps({"query": query, "max_hits": 0}))["num_hits"])

    def stop(self) -> None:
        for index in [*self._made]:
            self.drop_index(index)

    def __enter__(self) -> RealQuickwit:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
