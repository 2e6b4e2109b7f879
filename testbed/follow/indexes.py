"""The engines that `clickwit follow` can fill, each with a way to make it fail."""

from __future__ import annotations

import random
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Self

from testbed.follow.process import Follower
from testbed.follow.quickwit import Real, Writable
from testbed.opensearch import OpenSearch
from testbed.quickwit import RELEASES, URL, RealQuickwit, StandIn, unique_name
from testbed.relay import Relay, Reply, Request, json_reply

ENGINES = ("tantivy", "opensearch", "quickwit")
BUSY = {"type": "rejected_execution_exception", "reason": "injected"}


class Index:
    """An index that does not exist yet. `options` name it to `clickwit init`."""

    # Whether a document leaves the index with its row. Otherwise the table's id must be a hash of the row.
    removes = True
    options: list[str]

    def __init__(self, folder: Path) -> None:
        self.folder, self.options = folder, ["--engine=tantivy", f"--path={folder}"]

    @contextmanager
    def trouble(self, follower: Follower, chance: random.Random) -> Iterator[None]:
        """Meanwhile some or all of the follower's writes fail."""
        with follower.full_disk(chance.choice([0, 100, 1000, 3000])):
            yield


class RelayedIndex(Index):
    def __init__(self, engine: str, relay: Relay, name: str) -> None:
        self.relay, self.name, self.removes = relay, name, engine != "quickwit"
        self.options = [f"--engine={engine}", f"--url={relay.url}", f"--index={name}"]

    def disturb(self, chance: random.Random, request: Request) -> Reply | None:
        """Strikes only requests that write, so that the test's own searches go through."""
        writes = ("_bulk", "_doc", "_refresh", "_delete_by_query", "ingest", "delete-tasks")
        if not any(route in request.target for route in writes):
            return self.relay.forward(request)
        match chance.choice(["busy", "down", "reply lost", "some refused", "none"]):
            case "busy":
                return json_reply({"error": BUSY}, 429)
            case "down":
                return None
            case "reply lost":
                self.relay.forward(request)
                return None
            case "some refused" if "_bulk" in request.target:
                first, rest = request.body.splitlines(keepends=True)[:2], request.body.count(b"\n") // 2 - 1
                self.relay.forward(Request(request.method, request.target, request.headers, b"".join(first)))
                items = [{"index": {"status": 201}}, *[{"index": {"status": 429, "error": BUSY}}] * rest]
                return json_reply({"items": items})
        return self.relay.forward(request)

    @contextmanager
    def trouble(self, follower: Follower, chance: random.Random) -> Iterator[None]:
        self.relay.handle = partial(self.disturb, random.Random(chance.random()))
        yield
        self.relay.handle = self.relay.forward
        self.relay.requests.clear()


class Indexes:
    """Starts each server when it is first needed."""

    def __init__(self, root: Path, opensearch: Callable[[], OpenSearch] | None = None) -> None:
        self.root, self.running = root, ExitStack()
        self.opensearch = opensearch or cache(lambda: self.running.enter_context(OpenSearch()))

    def new(self, engine: str, release: str = RELEASES[-1]) -> Index:
        """`release` is one of Quickwit's `SERVERS`."""
        name = f"followed-{uuid.uuid4().hex[:12]}"
        if engine == "tantivy":
            return Index(self.root / name)
        if engine == "opensearch":
            return RelayedIndex(engine, self.running.enter_context(Relay(self.opensearch().port)), name)
        if release == "real":
            return RelayedIndex(engine, self.running.enter_context(Real(RealQuickwit(URL))), unique_name())
        server = self.running.enter_context(StandIn(release))
        return RelayedIndex(engine, self.running.enter_context(Writable(server)), name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.running.close()
