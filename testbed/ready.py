"""An engine whose answers are given, not searched for: for tests and benchmarks of what comes after the engine."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from pathlib import Path

from testbed.product import Host
from testbed.quickwit import StandIn, index_config


class ReadyEngine(StandIn):
    """Quickwit 0.8's stream over the index `events`, with the stand-in's faults and counters."""

    def __init__(self, root: Path) -> None:
        super().__init__("0.8.2")
        root.mkdir(parents=True, exist_ok=True)
        self.root, self.files = root, 0
        self.create_index(index_config("events"))

    def answer(self, query: str, ids: Iterable[int]) -> Path:
        """From now on `query` gives `ids`, in their order. Returns the file of their bytes."""
        self.files += 1
        path = self.root / f"{self.files}.ids"
        path.write_bytes(array("Q", ids))
        self.serve_file(query, path)
        self.change()
        return path

    def change(self) -> None:
        """Publishes a split, so that an expired entry is fetched again and not just checked."""
        self.ingest("events", [{"id": 0, "ts": 1, "body": ""}])

    def serve(self, host: Host, shards: int = 3, name: str = "events", **keys: object) -> Host:
        """Gives `host` a source on this engine, in which shard N has the ids with `id % shards == N - 1`."""
        host.source(name, **(self.source("events") | {"sharding_key": "id", "shard_weights": [1] * shards} | keys))
        return host
