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
        self.version: str = self._call("GET", "version")["build"]["cargo_pkg_version"]
        self._made: set[str] = set()

    def _call(self, method: str, path: str, body: str | None = None) -> Any:
        data, headers = body and body.encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/api/v1/{path}", data or None, headers, method=method)
        deadline = time.monotonic() + 60
        while True:
            try:
                with DIRECT.open(request, timeout=300) as reply:
                    return json.load(reply)
            except urllib.error.HTTPError as error:
                # Ingestion is rate-limited, and unavailable until a new index has its pipeline.
                if error.code not in (429, 503) or time.monotonic() > deadline:
                    raise RuntimeError(f"{method} {path}: {error.code} {error.read().decode()}") from None
                time.sleep(0.5)

    def source(self, index: str) -> Json:
        return {"engine": "quickwit", "url": self.url, "index": index}

    def create_index(self, config: Json) -> None:
        if config["index_id"] in self._made:
            self.drop_index(config["index_id"])
        self._call("POST", "indexes", json.dumps(config))
        self._made.add(config["index_id"])

    def drop_index(self, index: str) -> None:
        self._made.remove(index)
        self._call("DELETE", f"indexes/{index}")

    def ingest(self, index: str, documents: Iterable[Json]) -> None:
        """Returns when all the documents can be found."""
        lines = [json.dumps(document) for document in documents]
        expected = self._count(index) + len(lines)
        for start in range(0, len(lines), DOCUMENTS_PER_REQUEST):
            self._call("POST", f"{index}/ingest?commit=force", "\n".join(lines[start : start + DOCUMENTS_PER_REQUEST]))
        deadline = time.monotonic() + 60
        while (found := self._count(index)) != expected:
            if time.monotonic() > deadline:
                raise RuntimeError(f"`{index}` has {found} documents, not {expected}")
            time.sleep(0.2)

    def _count(self, index: str) -> int:
        return int(self._call("GET", f"{index}/search?query=*&max_hits=0")["num_hits"])

    def stop(self) -> None:
        for index in [*self._made]:
            self.drop_index(index)

    def __enter__(self) -> RealQuickwit:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
