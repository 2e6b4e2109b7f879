"""Sliding windows over cached slices, and the cost of reading Quickwit's JSON."""

from __future__ import annotations

import random
import resource
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from benches.report import Report, race, scaled
from testbed import rowbinary
from testbed.product import Host
from testbed.quickwit import RELEASES, StandIn, index_config

HOUR, DAY = 3600, 86_400
# On an hour's boundary, and past, so that no slice is still open.
END = 1767225600
SHARDS = 8


class Scene:
    """An index with a split for each hour, and two sources on it: `sliced` and `plain`."""

    def __init__(self, server: StandIn, root: Path) -> None:
        self.server, self.host, self.rng = server, Host(root), random.Random(6)
        self.times: dict[int, int] = {}
        server.create_index(index_config("events"))
        keys = server.source("events") | {"sharding_key": "id", "shard_weights": [1] * SHARDS, "ttl": "1h"}
        self.host.source("plain", **keys)
        self.host.source("sliced", **keys, time_slice="1h")

    def add(self, since: int, until: int, documents: int) -> None:
        added = {self.rng.getrandbits(40): self.rng.randrange(since, until) for _ in range(documents)}
        self.server.ingest("events", ({"id": id, "ts": second, "body": "error"} for id, second in added.items()))
        self.times |= added

    def ask(self, source: str, since: int, until: int) -> bytes:
        return self.host.udf(rowbinary.request("error", 1, since, until), source)

    def check(self, source: str, since: int, until: int) -> None:
        expected = [id for id, second in self.times.items() if since <= second < until and id % SHARDS == 0]
        if sorted(rowbinary.ids(self.ask(source, since, until))) != sorted(expected):
            raise AssertionError(f"`{source}` gave a wrong answer for {since}..{until}")

    def empty_cache(self) -> None:
        shutil.rmtree(self.host.cache, ignore_errors=True)


@contextmanager
def history(release: str, root: Path, hours: int, per_hour: int) -> Iterator[Scene]:
    with StandIn(release) as server:
        scene = Scene(server, root)
        for start in range(END - hours * HOUR, END, HOUR):
            scene.add(start, start + HOUR, per_hour)
        yield scene


def dashboard(report: Report, scene: Scene) -> None:
    """Every entry has expired by the next minute, as with the default `ttl`."""
    returned = {"sliced": 0, "plain": 0}
    for source in returned:
        scene.host.source(source, ttl="0s")
    for now in range(END, END + 61 * 60, 60):
        scene.add(now - 60, now, max(1, len(scene.times) // 1500))
        for source in returned:
            scene.server.reset_counts()
            scene.check(source, now - DAY, now)
            returned[source] += scene.server.ids_returned
    case = f"24 hours, moved on by a minute 60 times: ids from Quickwit {scene.server.version}"
    report.within(case, returned["sliced"], ("unsliced", returned["plain"]), 0.1, "ids")


def cold_month(report: Report, scene: Scene) -> None:
    window = (END - 30 * DAY - 1800, END - 1800)
    # The stand-in builds its columns when they are first read.
    scene.check("sliced", *window)
    scene.check("plain", *window)
    runners = (lambda: scene.ask("sliced", *window), lambda: scene.ask("plain", *window))
    sliced, plain = race(*runners, rounds=3, before=scene.empty_cache)
    report.within(f"30 days, cold, on Quickwit {scene.server.version}", sliced, ("one unsliced search", plain), 1.5)


def warm_month(report: Report, scene: Scene) -> None:
    since, until = END - 30 * DAY - 1800, END - 1800
    scene.check("sliced", since, until)
    scene.check("plain", since, until)
    again, hit = race(lambda: scene.ask("sliced", since, until), lambda: scene.ask("plain", since, until), rounds=31)
    report.within("30 days, asked again", again, ("a plain hit", hit), 2)

    shifts = count(1)

    def moved() -> None:
        shift = next(shifts)
        scene.ask("sliced", since + shift, until + shift)

    def ends() -> None:
        shift = next(shifts)
        scene.ask("plain", since + shift, since + 1800)
        scene.ask("plain", until - 1800, until + shift)

    moved_on, its_ends = race(moved, ends, rounds=11)
    report.within("30 days, moved on", moved_on, ("50 plain hits and its ends", 50 * hit + its_ends), 1)
    scene.host.source("sliced", ttl="0s")
    [checked] = race(moved, rounds=11)
    report.within("30 days, moved on, every slice expired and checked", checked, ("none expired", moved_on), None)
    scene.check("sliced", since + 60, until + 60)


def cpu_time(run: Callable[[], object]) -> float:
    """Of child processes, which leaves out the stand-in's."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run(report: Report, root: Path) -> None:
    miss = {}
    for release in RELEASES:
        with history(release, root / f"day-{release}", 24, scaled(2000)) as scene:
            dashboard(report, scene)
        with history(release, root / f"month-{release}", 30 * 24 + 1, scaled(1500)) as scene:
            cold_month(report, scene)
            scene.empty_cache()
            miss[release] = cpu_time(lambda: scene.ask("plain", 0, 0))
            if release == RELEASES[-1]:
                warm_month(report, scene)
    case = f"clickwit's CPU for a miss of {len(scene.times):,} ids in 0.9's JSON"
    report.within(case, miss[RELEASES[-1]], ("in 0.8's stream", miss[RELEASES[0]]), None)
