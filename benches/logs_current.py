"""What it costs to see every change of the 20M log rows: on a quiet table, under inserts, and in a rebuild."""

from __future__ import annotations

import random
import shutil
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benches.logs import stage
from benches.logs.stage import LATER, LOGS
from benches.report import Figure, Report, race, scaled, shown, size_of
from testbed.cluster import Cluster
from testbed.follow.process import Follower
from testbed.product import Failure, Host

RATE, INSERTS_A_SECOND, SECONDS = 20_000, 10, max(3, scaled(60))
PER_INSERT = RATE // INSERTS_A_SECOND
COLUMNS = "Timestamp, TraceId, SpanId, SeverityText, ServiceName, LogAttributes"


class Feed:
    """Inserts ready rows. Exactly one row of each insert has the word `probe`."""

    def __init__(self, server: Cluster) -> None:
        self.server, self.ended = server, 0
        server.query(f"CREATE OR REPLACE TABLE later ENGINE = Memory AS SELECT {COLUMNS}, Body FROM logs LIMIT 0")
        server.query(LOGS.insert("later", LOGS.rows, PER_INSERT * INSERTS_A_SECOND))

    def insert(self) -> None:
        time_ = f"toDateTime64({LATER + self.ended}, 9) + toIntervalMicrosecond(rowNumberInAllBlocks())"
        body = f"if(rowNumberInAllBlocks() = 0, 'probe {self.ended}', Body)"
        rows = f"SELECT * FROM later LIMIT {self.ended % INSERTS_A_SECOND * PER_INSERT}, {PER_INSERT}"
        others = COLUMNS.removeprefix("Timestamp, ")
        self.server.query(
            f"INSERT INTO logs ({COLUMNS}, Body) SELECT {time_}, {others}, {body} FROM ({rows})",
            materialize_skip_indexes_on_insert=0,
        )
        self.ended += 1

    @contextmanager
    def running(self, inserts_a_second: int) -> Iterator[None]:
        def run() -> None:
            due = time.monotonic()
            while not stop.wait((due := due + 1 / inserts_a_second) - time.monotonic()):
                self.insert()

        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            feeding = pool.submit(run)
            try:
                yield
            finally:
                stop.set()
            feeding.result()


def searches(host: Host, feed: Feed, goes_on: Callable[[], bool]) -> tuple[list[float], int]:
    """The seconds of searches at random moments, and how many of them failed or missed a row."""
    times, wrong, chance = [], 0, random.Random(1)
    while goes_on():
        time.sleep(chance.random() * 0.4)
        ended, start = feed.ended, time.perf_counter()
        try:
            wrong += not ended <= len(host.ids("probe", source="logs")) <= feed.ended + 1
        except Failure as failure:
            stage.say(str(failure))
            wrong += 1
        times.append(time.perf_counter() - start)
    return times, wrong


def run(report: Report, root: Path) -> None:
    with stage.loaded(root) as (server, kept):
        index = kept.root / "indexes/logs"
        theirs = server.query("SELECT data_compressed_bytes FROM system.data_skipping_indices WHERE name = 'words'")
        report.within("the size of the index", size_of(index), ("the text index", int(theirs)), 2.5, "B")

        # A copy takes the changes, so that the other benchmarks find the index as it was.
        host, lagging = Host(root / "checking"), Host(root / "lagging")
        copy = shutil.copytree(index, host.root / "index")
        source = "[source.logs]" + kept.config.read_text().partition("[source.logs]")[2].replace(str(index), str(copy))
        host.config.write_text(host.config.read_text() + source)
        lagging.config.write_text(f'{lagging.config.read_text()}{source}\nttl = "1h"\nmax_lag = "1h"')
        checked, unchecked = race(*(partial(own.ids, "deadlock", source="logs") for own in (host, lagging)), rounds=301)
        report.within("a hit on a quiet table", checked, ("without the check", unchecked), None)
        report.bounded("what the check adds", checked - unchecked, 0.005, "s")
        # A table that is searched through clickwit has no text index to keep up as well.
        server.query("ALTER TABLE logs MODIFY SETTING materialize_skip_indexes_on_merge = 0")
        try:
            feed = Feed(server)
            under_inserts(report, host, feed)
            during_a_rebuild(report, host, feed)
        finally:
            server.query("ALTER TABLE logs RESET SETTING materialize_skip_indexes_on_merge")


def under_inserts(report: Report, host: Host, feed: Feed) -> None:
    with Follower(host, "logs", interval="1s") as follower:
        follower.catch_up()
        with feed.running(INSERTS_A_SECOND):
            end = time.monotonic() + SECONDS
            times, wrong = searches(host, feed, lambda: time.monotonic() < end)
    if wrong:
        raise RuntimeError(f"{wrong} of {len(times)} searches failed or missed a row")
    case = f"at {feed.ended * PER_INSERT // SECONDS:,} new rows a second"
    report.bounded(f"the median search {case}", statistics.median(times), 0.25, "s")
    report.bounded(f"99% of searches {case}", statistics.quantiles(times, n=100, method="inclusive")[-1], 1, "s")


def during_a_rebuild(report: Report, host: Host, feed: Feed) -> None:
    host.config.write_text(host.config.read_text().replace('"SeverityText", ', ""))
    start = time.monotonic()
    with Follower(host, "logs", interval="1s") as follower, feed.running(1):
        times, wrong = searches(host, feed, lambda: follower.process.poll() is None and not is_rebuilt(follower))
        if not is_rebuilt(follower):
            raise RuntimeError(follower.output.read_text())
    case = f"{len(times)} searches during a rebuild of {time.monotonic() - start:.0f} s"
    report.add(Figure(f"failed or incomplete, of {case}", str(wrong), "", "", "none", wrong == 0))
    report.add(Figure("the median of those searches", shown(statistics.median(times), "s"), "", ""))
    report.add(Figure("the slowest of them", shown(max(times), "s"), "", ""))


def is_rebuilt(follower: Follower) -> bool:
    return "Searches now use the new index" in follower.output.read_text()
