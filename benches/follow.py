"""`clickwit follow` on log lines of about 150 bytes: the first copy, memory, and searches."""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

from benches.report import Report, race, scaled, size_of
from testbed.cluster import Cluster
from testbed.follow.process import Follower
from testbed.opensearch import OpenSearch
from testbed.product import Host

# Fixed words, words of a skewed vocabulary, an address, numbers and an id that no other line has.
BODY = """concat(
    ['GET', 'POST', 'connection from', 'retrying request to', 'cache miss for'][1 + cityHash64(number, 1) % 5],
    ' /api/v2/', ['users', 'orders', 'carts', 'items'][1 + cityHash64(number, 2) % 4], '/',
    toString(cityHash64(number, 3) % 100000), ' client=10.', toString(cityHash64(number, 4) % 16), '.0.',
    toString(cityHash64(number, 5) % 250), ' status=',
    ['200', '200', '200', '404', '500'][1 + cityHash64(number, 6) % 5],
    ' took ', toString(cityHash64(number, 7) % 900), 'ms request=', lower(hex(cityHash64(number, 8))), ' message: ',
    arrayStringConcat(arrayMap(n -> concat('word', toString(toUInt32(pow(5000, cityHash64(number, n) % 1000 / 1000)))),
        range(10, 17)), ' '))"""
TEXT_INDEX = "text(tokenizer = splitByNonAlpha, preprocessor = lower(Body), support_phrase_search = 1)"
SETTINGS = "enable_block_number_column = 1, allow_experimental_text_index_phrase_search = 1"


class Bench:
    def __init__(self, root: Path, server: Cluster) -> None:
        self.root, self.server = root, server
        self.node = f"--clickhouse=http://127.0.0.1:{server.http[0]}"

    def table(self, rows: int) -> None:
        columns = "id UInt64, ts DateTime, service LowCardinality(String), Body String"
        self.server.query(
            f"CREATE OR REPLACE TABLE logs ({columns}) ENGINE = MergeTree ORDER BY (service, ts) SETTINGS {SETTINGS}"
        )
        self.rows = 0
        while self.rows < rows:
            self.insert(min(rows - self.rows, 2_000_000))
        self.server.query("OPTIMIZE TABLE logs FINAL")

    def insert(self, rows: int) -> None:
        values = f"number, 1767225600 + intDiv(number, 100), concat('service', toString(number % 20)), {BODY}"
        self.server.query(f"INSERT INTO logs SELECT {values} FROM numbers({self.rows}, {rows})")
        self.rows += rows

    def host(self, name: str, *engine: str) -> Host:
        host = Host(self.root / name)
        keys = ["--text=Body", "--set=ttl=1s", "--set=max_lag=1h"]
        host.cli("init", self.node, "--table=logs", *(engine or ["--engine=tantivy"]), *keys)
        return host

    def copy(self, host: Host) -> tuple[float, int]:
        """The seconds and the most memory that the first copy takes."""
        start = time.perf_counter()
        process = host.start("clickwit", "follow", "logs", self.node, "--once", stdout=subprocess.DEVNULL, stderr=None)
        _, status, usage = os.wait4(process.pid, 0)
        took, process.returncode = time.perf_counter() - start, status
        expected = self.server.query("SELECT id FROM logs WHERE hasToken(Body, 'word4000') ORDER BY id").split()
        if status != 0 or host.ids("word4000", source="logs") != list(map(int, expected)):
            raise RuntimeError("the copy failed, or disagrees with the table")
        return took, usage.ru_maxrss << 10

    def text_index(self) -> tuple[float, int]:
        """The seconds and the bytes that ClickHouse's own index takes."""
        self.server.query(f"ALTER TABLE logs ADD INDEX words Body TYPE {TEXT_INDEX}")
        start = time.perf_counter()
        self.server.query("ALTER TABLE logs MATERIALIZE INDEX words", mutations_sync=1)
        took = time.perf_counter() - start
        size = int(
            self.server.query("SELECT data_compressed_bytes FROM system.data_skipping_indices WHERE table = 'logs'")
        )
        self.server.query("ALTER TABLE logs DROP INDEX words")
        return took, size


def run(report: Report, root: Path) -> None:
    rows = scaled(2_000_000)
    with Cluster(root, [1]) as server:
        bench = Bench(root, server)
        bench.table(rows)
        host = bench.host("embedded")
        took, memory = bench.copy(host)
        size, case = size_of(host.root / "indexes"), f"first copy of {rows:,} rows"
        their_time, their_size = bench.text_index()
        report.faster(case, took, ("MATERIALIZE INDEX", their_time), 1)
        with OpenSearch(brief=False) as opensearch:
            outside, _ = bench.copy(bench.host("outside", "--engine=opensearch", f"--url={opensearch.url}"))
            opensearch.call("POST", "/_flush")
            outside_size = opensearch.call("GET", "/clickwit-logs/_stats/store")["_all"]["primaries"]["store"]
        report.faster(case, took, ("the same into OpenSearch", outside), 3)
        report.within("size of that index", size, ("ClickHouse's text index", their_size), None, "B")
        report.within("size of that index", size, ("OpenSearch", outside_size["size_in_bytes"]), None, "B")
        report.bounded(f"memory for {rows:,} rows", memory, 512 << 20, "B")

        inserts = scaled(1000)
        with Follower(host, "logs", bench.node, interval="1ms") as follower:
            for _ in range(inserts):
                bench.insert(100)
                follower.catch_up()
        fresh = bench.host("fresh")
        bench.copy(fresh)

        def forget() -> None:
            for each in (host, fresh):
                shutil.rmtree(each.cache, ignore_errors=True)

        searches = [partial(each.ids, "orders word900", source="logs") for each in (host, fresh)]
        if searches[0]() != searches[1]():
            raise RuntimeError("the index that grew disagrees with a fresh copy")
        grown, new = race(*searches, rounds=41, before=forget)
        report.within(f"a search after {inserts:,} small inserts", grown, ("on a fresh copy", new), 1.5)

        bench.table(10 * rows)
        large_time, large_memory = bench.copy(bench.host("large"))
        report.within(f"first copy of {10 * rows:,} rows", large_time, ("a tenth of them", took), 12)
        report.bounded(f"memory for {10 * rows:,} rows", large_memory, 512 << 20, "B")
