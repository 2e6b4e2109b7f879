"""The same log rows in ClickHouse with its text index, in clickwit's embedded index, and in OpenSearch."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benches.report import scaled
from testbed import logs
from testbed.cluster import Cluster
from testbed.deployment import statements
from testbed.opensearch import OpenSearch
from testbed.product import Host

LOGS = logs.Logs(rows=scaled(20_000_000), start=1767225600, seconds=3 * 86400)
# A benchmark may add rows from this time on. They lie in partitions of their own, which the next one drops.
LATER = LOGS.start + LOGS.seconds
TEXT_INDEX = (
    "INDEX words Body TYPE text(tokenizer = splitByNonAlpha, preprocessor = lower(Body), support_phrase_search = 1)"
)
FILTERS = ["ServiceName", "SeverityText", "TimestampTime"]
KEPT = Path(os.environ["BENCH_DATA"]) if os.environ.get("BENCH_DATA") else None
ROWS_PER_INSERT = 1_000_000
ROWS_PER_BULK = 20_000
# OpenSearch cuts words where the other two do.
ANALYSIS = {
    "tokenizer": {"words": {"type": "char_group", "tokenize_on_chars": ["whitespace", "punctuation", "symbol"]}},
    "analyzer": {"default": {"tokenizer": "words", "filter": ["lowercase"]}},
}
MAPPINGS = {
    "_source": {"enabled": False},
    "properties": {
        "id": {"type": "unsigned_long", "index": False},
        "Body": {"type": "text"},
        "Timestamp": {"type": "date", "format": "epoch_millis"},
    },
}


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def loaded(root: Path, made_up: logs.Logs = LOGS) -> Iterator[tuple[Cluster, Host]]:
    """A server that has the rows, and a host that has their index."""
    folder = (KEPT or root) / str(made_up.rows)
    host = Host(folder / "host")
    with Cluster(folder, [1], [host.env]) as server:
        fill_table(server, host, made_up)
        follow(server, host)
        yield server, host


def fill_table(server: Cluster, host: Host, made_up: logs.Logs) -> None:
    """Sets the table and its source up as a user would. A table that an earlier run finished is kept."""
    init = [
        "init",
        f"--clickhouse=http://127.0.0.1:{server.http[0]}",
        "--table=logs",
        "--engine=tantivy",
        "--text=Body",
    ]
    init += [f"--filter={column}" for column in FILTERS]
    for day in server.query(f"SELECT DISTINCT partition_id FROM system.parts WHERE min_time >= {LATER}").split():
        server.query(f"ALTER TABLE logs DROP PARTITION ID '{day}'")
    if server.query("SELECT total_rows FROM system.tables WHERE name = 'logs'") != str(made_up.rows):
        engine = f"{logs.ENGINE}, allow_experimental_text_index_phrase_search = 1"
        server.query(f"CREATE OR REPLACE TABLE logs ({logs.COLUMNS}, {TEXT_INDEX}) ENGINE = {engine}")
        # The table has no id, so `init` prints the statements that add one.
        for statement in statements(host.run("clickwit", *init).stdout.decode()):
            server.query(statement)
        for first in range(0, made_up.rows, ROWS_PER_INSERT):
            say(f"inserting from row {first:,}")
            server.query(made_up.insert("logs", first, min(ROWS_PER_INSERT, made_up.rows - first)))
    for day in server.query("SELECT DISTINCT _partition_id FROM logs").split():
        server.query(f"OPTIMIZE TABLE logs PARTITION ID '{day}' FINAL", optimize_skip_merged_partitions=1)
    host.cli(*init)
    folders = [f"--scripts-dir={server.scripts}", f"--functions-dir={server.scripts}"]
    host.cli("install", init[1], *folders, f"--user={os.getuid()}")


def follow(server: Cluster, host: Host) -> None:
    start, node = time.perf_counter(), f"--clickhouse=http://127.0.0.1:{server.http[0]}"
    process = host.start("clickwit", "follow", "logs", node, "--once", stdout=subprocess.DEVNULL, stderr=None)
    if process.wait() != 0:
        raise RuntimeError("`clickwit follow` failed")
    say(f"`clickwit follow` took {time.perf_counter() - start:.0f} s")


def fill_opensearch(server: Cluster, opensearch: OpenSearch) -> None:
    """The index has only what it needs to give the ids of the best matches."""
    opensearch.call("GET", "/_cluster/health?wait_for_status=green&timeout=120s")
    if opensearch.call("GET", "/logs/_count?ignore_unavailable=true")["count"] == LOGS.rows:
        return
    opensearch.call("DELETE", "/logs?ignore_unavailable=true")
    settings = {"analysis": ANALYSIS, "refresh_interval": -1, "number_of_replicas": 0, "translog.durability": "async"}
    opensearch.call("PUT", "/logs", {"settings": settings, "mappings": MAPPINGS})
    columns = "clickwit_id AS id, Body, toUnixTimestamp64Milli(logs.Timestamp) AS Timestamp"
    seconds = max(1, LOGS.seconds * ROWS_PER_BULK * 10 // LOGS.rows)

    def send(since: int) -> None:
        rows = f"SELECT {columns} FROM logs WHERE TimestampTime BETWEEN {since} AND {since + seconds - 1}"
        documents = """'{"index":{}}\\n' || formatRowNoNewline('JSONEachRow', id, Body, Timestamp)"""
        lines = server.query(f"SELECT {documents} FROM ({rows}) FORMAT TSVRaw").encode().split(b"\n")
        for first in range(0, len(lines), 2 * ROWS_PER_BULK):
            body = b"\n".join([*lines[first : first + 2 * ROWS_PER_BULK], b""])
            if refused := opensearch.call("POST", "/logs/_bulk?filter_path=items.*.error", body):
                raise RuntimeError(f"OpenSearch refused a document: {refused['items'][0]}")
        say(f"OpenSearch has {(since - LOGS.start) / LOGS.seconds:.0%} of the rows")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(send, range(LOGS.start, LOGS.start + LOGS.seconds, seconds)))
    opensearch.call("POST", "/logs/_refresh")
    opensearch.call("POST", "/logs/_flush")
