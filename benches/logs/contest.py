"""Runs one task on every contender, checks that their rows agree, and times them."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from benches.logs.queries import Search
from benches.logs.tasks import Task
from benches.report import race
from testbed.cluster import Cluster
from testbed.product import Host

# Each query is repeated for about this many seconds, within these numbers of rounds.
SECONDS, ROUNDS = 0.6, (3, 15)

Rows = list[list[str]]


@dataclass
class Result:
    search: Search
    task: Task
    # In seconds. Ours is on a miss, and theirs is that of the fastest SQL.
    ours: float
    theirs: float


@dataclass
class Contest:
    server: Cluster
    host: Host

    def text(self, query: str) -> str:
        return self.server.query(query, 0, use_query_condition_cache=0)

    def sql(self, query: str) -> Rows:
        return [line.split("\t") for line in self.text(query).splitlines()]

    def forget(self) -> None:
        shutil.rmtree(self.host.cache / "v1/entries", ignore_errors=True)

    def on_misses(self, runners: Sequence[Callable[[], object]]) -> list[float]:
        """The time of each runner, with nothing in clickwit's cache."""
        took = sum(race(*runners, rounds=1, before=self.forget))
        return race(*runners, rounds=min(max(round(SECONDS / took), ROUNDS[0]), ROUNDS[1]), before=self.forget)

    def run(self, search: Search, task: Task) -> Result:
        queries = [task.for_clickwit(search), *task.for_text_index(search)]
        answers: set[str] = set()
        ours, *theirs = self.on_misses([partial(lambda sql: answers.add(self.text(sql)), sql) for sql in queries])
        if len(answers) > 1:
            raise RuntimeError(f"the contenders disagree on {task.name} of {search.portable}: {answers!r:.2000}")
        return Result(search, task, ours, min(theirs, default=0))

    def timed(self, queries: Sequence[str]) -> tuple[float, list[str]]:
        start, answers = time.perf_counter(), [*map(self.text, queries)]
        return time.perf_counter() - start, answers
