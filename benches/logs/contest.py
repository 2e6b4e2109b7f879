"""Runs one query on every contender, checks that their rows agree, and times them."""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benches.logs import shapes
from benches.logs.queries import Search
from benches.logs.shapes import Rows, Shape
from benches.report import race
from testbed.cluster import Cluster
from testbed.deployment import literal
from testbed.opensearch import OpenSearch
from testbed.product import Host

# Each query is repeated for about this many seconds, within these numbers of rounds.
SECONDS, ROUNDS = 1.5, (3, 15)

Runners = dict[str, Callable[[], Rows]]


@dataclass
class Result:
    search: Search
    shape: Shape
    # By contender: "miss", "hit", "ClickHouse" and "OpenSearch", as far as each has the shape.
    seconds: dict[str, float]


@dataclass
class Contest:
    server: Cluster
    host: Host
    opensearch: OpenSearch | None = None

    def sql(self, query: str, **settings: object) -> Rows:
        text = self.server.query(query, 0, use_query_condition_cache=0, **settings)
        return [line.split("\t") for line in text.splitlines()]

    def forget(self) -> None:
        shutil.rmtree(self.host.cache / "v1/entries", ignore_errors=True)

    def ask_opensearch(self, search: Search, shape: Shape) -> Rows:
        assert self.opensearch
        body = {"query": shapes.dsl(search), **(shape.request or {})}
        return shape.read(self.opensearch.call("POST", "/logs/_search?request_cache=false", body))

    def run(self, search: Search, shape: Shape) -> Result:
        ours = shapes.our_best(search) if shape is shapes.BEST else shape.sql.format(shapes.ours(search))
        runners: Runners = {"miss": partial(self.sql, ours), "hit": partial(self.sql, ours)}
        for number, condition in enumerate(search.sql if shape.sql else []):
            query = shape.sql.format(shapes.in_window(search, condition))
            runners[f"ClickHouse {number}"] = partial(self.sql, query)
        if shape.request and self.opensearch:
            runners["OpenSearch"] = partial(self.ask_opensearch, search, shape)
        self.forget()
        start, rows = time.perf_counter(), {name: runner() for name, runner in runners.items()}
        rounds = min(max(round(SECONDS / (time.perf_counter() - start)), ROUNDS[0]), ROUNDS[1])
        if shape is shapes.BEST:
            self.check_best(search, rows)
        elif any(found != rows["miss"] for found in rows.values()):
            raise RuntimeError(f"the contenders disagree on the {shape.name} of {search.portable}: {rows!r:.2000}")
        # Only the first runner of a round is a miss, so only before it may the cache be emptied.
        times = race(self.forget, *runners.values(), rounds=rounds)[1:]
        seconds: dict[str, float] = {}
        for name, took in zip((name.split()[0] for name in runners), times, strict=True):
            seconds[name] = min(took, seconds.get(name, took))
        return Result(search, shape, seconds)

    def check_best(self, search: Search, rows: dict[str, Rows]) -> None:
        """Scores differ between engines, so the rows may too. There must be as many, and each must be a match."""
        ids = [int(row[0]) for row in rows["miss"]]
        condition = f"clickwit_id IN {[0, *ids]} AND {shapes.in_window(search, search.sql[0])}"
        [[matching]] = self.sql(f"SELECT count() FROM logs WHERE {condition}")
        [[count]] = self.sql(shapes.COUNT.sql.format(shapes.in_window(search, search.sql[0])))
        if rows["miss"] != rows["hit"] or {*map(len, rows.values()), int(matching)} != {min(100, int(count))}:
            raise RuntimeError(f"the best rows of {search.portable} are wrong: {rows!r:.2000}")

    def once(self, result: Result, condition: str, **settings: object) -> float:
        """The time of the result's query with another condition, which is too slow to be repeated."""
        start, rows = time.perf_counter(), self.sql(result.shape.sql.format(condition), **settings)
        took = time.perf_counter() - start
        if rows != self.sql(result.shape.sql.format(shapes.ours(result.search))):
            raise RuntimeError(f"other rows for {condition}")
        return took

    def through_table_function(self, result: Result, url: str) -> float:
        """The time of the result's query when `elasticsearch()` at `url` gives the ids."""
        query = literal(json.dumps(shapes.dsl(result.search)))
        ids = f"SELECT toUInt64(_id) FROM elasticsearch('{url}', 'logs', query({query}), SETTINGS page_size = 10000)"
        return self.once(result, shapes.in_window(result.search, f"clickwit_id IN ({ids})"), enable_elasticsearch=1)
