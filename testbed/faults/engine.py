"""An engine that fails at random, over documents from which each right answer is worked out apart from it."""

from __future__ import annotations

import random
import time
from array import array
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from testbed.product import Host
from testbed.quickwit import StandIn, field, index_config
from testbed.quickwit.api import Reply, Request, json_reply
from testbed.rowbinary import Id

SHARDS = 3
HOUR = 3600
START, HOURS = 1_700_000_000 // HOUR * HOUR, 6
# Each word, and the share of the documents that have it.
WORDS = {"most": 0.9, "half": 0.5, "some": 0.2, "few": 0.02, "none": 0.0}
# Answers without a time. The first fills a pipe many times over, and is larger than any cache here.
BULK = {"huge": 200_000, "large": 30_000, "long": 6_000}
FAULTS = {"engine 500": 0.02, "engine 503": 0.02, "engine 429": 0.01, "engine cut off": 0.03, "engine slow": 0.15}


@dataclass(frozen=True)
class Document:
    id: int
    name: str
    user: int | None
    ts: int
    body: str


def documents() -> list[Document]:
    """Some share an id, so that slices overlap, and some have no user, so that shards do."""
    rng, found = random.Random(0), []
    for _ in range(1500):
        number = rng.randrange(5000)
        words = [word for word, share in WORDS.items() if rng.random() < share] + ["pad"] * rng.randrange(9)
        user = rng.randrange(50) if rng.random() < 0.95 else None
        name = f"{number}{'é' * (number % 70)}"
        found.append(Document(scatter(number), name, user, START + rng.randrange(HOURS * HOUR), " ".join(words)))
    return found


def scatter(number: int) -> int:
    return (number + 1) * 0x9E3779B97F4A7C15 % 2**64


DOCUMENTS = documents()


@cache
def right_ids(source: str, query: str, shard: int, since: int, until: int) -> list[Id]:
    """The answer, sorted. `events` is sharded by its UInt64 id; `names` by `user`, and its ids are Strings."""
    rows: list[tuple[Id, int | None]] = [(scatter(n), scatter(n)) for n in range(BULK.get(query, 0))]
    for each in DOCUMENTS:
        if query in each.body.split() and since <= each.ts < (until or 2**32):
            rows.append((each.id, each.id) if source == "events" else (each.name, each.user))
    return sorted({found for found, key in rows if shard == 0 or key is None or key % SHARDS == shard - 1})


class FlakyEngine(StandIn):
    def __init__(self, root: Path, seed: int) -> None:
        super().__init__("0.8.2")
        self.is_flaky = False
        self.struck: Counter[str] = Counter()
        self.rng = random.Random(seed)
        self.replies: dict[str, Reply] = {}
        self.create_index(index_config("events", [field("name", "text"), field("user", "u64")]))
        self.ingest(
            "events", [{key: value for key, value in vars(each).items() if value is not None} for each in DOCUMENTS]
        )
        for query, count in BULK.items():
            (root / query).write_bytes(array("Q", map(scatter, range(count))))
            self.serve_file(query, root / query)

    def serve(self, host: Host) -> None:
        common = self.source("events") | {"shard_weights": [1] * SHARDS, "time_slice": "1h", "timeout": "30s"}
        host.source("events", **common, sharding_key="id", settled_after="1h", settled_ttl="5s")
        by_user = {"sharding_key": "user", "sharding_field": {"name": "user", "type": "UInt64"}}
        host.source("names", **common, **by_user, id_field="name", id_type="String", stale="3s")

    def reply_to(self, request: Request) -> Reply:
        # The documents never change, and working each reply out anew would take most of a long run.
        key = repr((request.path, request.parameters, request.body))
        if key not in self.replies:
            self.replies[key] = self.api.answer(request)
        reply = self.replies[key]
        # A fill makes several requests besides the one for ids, so those fail less often.
        calm = 1 - sum(FAULTS.values()) if reply.ids is not None else 5
        with self._lock:
            [fault] = self.rng.choices([*FAULTS, ""], [*FAULTS.values(), calm]) if self.is_flaky else [""]
            self.struck.update([fault] if fault else [])
        if fault == "engine slow":
            # Long enough for twins to gather, and for the filler's first ids to go out early.
            time.sleep(self.rng.expovariate(20))
        elif fault == "engine cut off":
            return replace(reply, aborted=True)
        elif fault:
            return json_reply({"message": "injected"}, int(fault.split()[1]))
        return reply
