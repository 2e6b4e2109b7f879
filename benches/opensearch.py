"""Ids out of a real OpenSearch, and wide rows by way of them, against what one would do without clickwit."""

from __future__ import annotations

import json
import os
import re
import resource
import shutil
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benches.report import Report, race, scaled
from testbed.cluster import DIRECT
from testbed.deployment import Deployment
from testbed.opensearch import OpenSearch
from testbed.product import Host
from testbed.ready import ReadyEngine

PAGE = 10_000
PLACED = {"sharding_key": "cityHash64(id)", "shard_weights": [1, 1], "ttl": "1h"}
FIELDS = {"id": "long", "body": "text"}
# 98 columns beside `id` and `body`, as a type and a value.
COLUMNS = [
    ("String", "concat('value ', toString(cityHash64(number, {}) % 1000))"),
    ("UInt32", "cityHash64(number, {}) % 100000"),
] * 49


def run(report: Report, root: Path) -> None:
    host = Host(root / "host")
    with OpenSearch(heap="2g", brief=False) as server, Deployment(root, [1, 1], [host]) as cluster:
        host.source("events", engine="elasticsearch", url=server.url, index="narrow", **PLACED)
        ids(report, root, server, cluster)
        host.source(index="wide")
        wide_rows(report, server, cluster)


def post(url: str, body: str) -> bytes:
    request = urllib.request.Request(url, body.encode(), {"Content-Type": "application/json"})
    with DIRECT.open(request, timeout=300) as reply:
        return bytes(reply.read())


def load(server: OpenSearch, cluster: Deployment, table: str, rows: int, one_in: int, columns: int) -> list[int]:
    """Fills a table and an index with the same rows, and gives the ids of those that match `needle`."""
    names = "".join(f", c{n} {kind}" for n, (kind, _) in enumerate(COLUMNS[:columns]))
    values = "".join(", " + value.format(n) for n, (_, value) in enumerate(COLUMNS[:columns]))
    words = "arrayStringConcat(arrayMap(n -> 'w' || toString(cityHash64(number, n) % 5000), range(12)), ' ')"
    body = f"if(number % {one_in} = 0, 'needle ', 'hay ') || {words}"
    cluster.table(table, f"id UInt64, body String{names}", "cityHash64(id)")
    cluster.insert(table, f"SELECT number, {body}{values} FROM numbers({rows})")
    server.create(table, FIELDS, shards=3, refresh_interval=-1)
    # The other columns are only stored, which loads several times as many rows in the time.
    server.call("PUT", f"/{table}/_mapping", {"dynamic": False})

    def copy(start: int) -> None:
        select = f"SELECT * FROM {table} WHERE id >= {start} AND id < {start + PAGE} FORMAT JSONEachRow"
        lines = fetch(cluster, select).splitlines(keepends=True)
        bulk = b"".join(b'{"index":{}}\n' + line for line in lines)
        assert not server.call("POST", f"/{table}/_bulk?filter_path=errors", bulk)["errors"]

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(copy, range(0, rows, PAGE)))
    server.call("POST", f"/{table}/_refresh")
    server.call("POST", f"/{table}/_flush")
    return list(range(0, rows, one_in))


def fetch(cluster: Deployment, sql: str) -> bytes:
    return post(f"http://127.0.0.1:{cluster.http[0]}/", sql)


def scroll(server: OpenSearch, index: str, expected: int) -> None:
    """A plain scroll with `_source`. The hits are counted and not parsed, which favours it."""
    search = json.dumps({"query": {"match": {"body": "needle"}}, "size": PAGE})
    page, seen = post(f"{server.url}/{index}/_search?scroll=1m", search), 0
    while named := re.match(rb'\{"_scroll_id":"([^"]+)"', page):
        scroll_id = named[1].decode()
        seen += (hits := page.count(b'"_source":'))
        if hits < PAGE or seen == expected:
            server.call("DELETE", "/_search/scroll", {"scroll_id": scroll_id})
            break
        page = post(f"{server.url}/_search/scroll", json.dumps({"scroll": "1m", "scroll_id": scroll_id}))
    assert seen == expected


def forget(host: Host) -> None:
    shutil.rmtree(host.cache, ignore_errors=True)


def cpu(server: OpenSearch, host: Host, rounds: int = 10) -> tuple[float, float]:
    """The CPU seconds that one miss costs clickwit, and the server."""

    def so_far() -> tuple[float, float]:
        ticks = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    before = so_far()
    race(miss(host), rounds=rounds, before=lambda: forget(host))
    after = so_far()
    return (after[0] - before[0]) / rounds, (after[1] - before[1]) / rounds


def miss(host: Host) -> Callable[[], bytes]:
    return lambda: host.udf(host.request("body:needle"))


def ids(report: Report, root: Path, server: OpenSearch, cluster: Deployment) -> None:
    host, matches = cluster.hosts[0], load(server, cluster, "narrow", scaled(1_000_000), one_in=2, columns=0)
    # A miss whose ids arrive as bytes costs all that clickwit does apart from reading JSON.
    ready = ReadyEngine(root / "ready")
    with ready:
        ready.answer("body:needle", matches)
        ready.serve(plain := Host(root / "plain"))
        plain.source("events", **PLACED)
        rest, _ = cpu(server, plain)

    for scripts, target in [("on", 20), ("off", 7)]:
        # Unlike `script.allowed_types`, this refuses scripts without a restart.
        limit = {"script.max_size_in_bytes": 1 if scripts == "off" else None}
        server.call("PUT", "/_cluster/settings", {"transient": limit})
        forget(host)
        assert host.ids("body:needle") == matches
        # Java reaches its speed only after some rounds.
        race(miss(host), rounds=10, before=lambda: forget(host))
        ours, peer = race(
            miss(host), lambda: scroll(server, "narrow", len(matches)), rounds=2, before=lambda: forget(host)
        )
        report.faster(f"{len(matches):,} ids on a miss, scripts {scripts}", ours, ("plain scroll", peer), target)
        own, engine = cpu(server, host)
        report.within(f"CPU to read their JSON, scripts {scripts}", own - rest, ("OpenSearch's CPU", engine), 0.1)
    server.call("PUT", "/_cluster/settings", {"transient": {"script.max_size_in_bytes": None}})


def wide_rows(report: Report, server: OpenSearch, cluster: Deployment) -> None:
    host, rows = cluster.hosts[0], scaled(1_000_000)
    matches = load(server, cluster, "wide", rows, one_in=10, columns=len(COLUMNS))
    cluster.install()
    by_ids = "SELECT * FROM wide WHERE search_events(id, 'body:needle')"
    scan = "SELECT * FROM wide WHERE hasToken(body, 'needle') ORDER BY id"
    pages = [f"{scan} LIMIT {PAGE} OFFSET {offset}" for offset in range(0, len(matches), PAGE)]
    for queries in ([by_ids], pages):
        found = [int(line) for query in queries for line in cluster.query(f"SELECT id FROM ({query})").splitlines()]
        assert sorted(found) == matches

    def paged() -> None:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda page: fetch(cluster, f"{page} FORMAT Native"), pages))

    def searched() -> None:
        fetch(cluster, f"{by_ids} FORMAT Native")

    cold, *times = race(
        searched, paged, lambda: scroll(server, "wide", len(matches)), rounds=3, before=lambda: forget(host)
    )
    searched()
    [warm] = race(searched, rounds=3)
    peers = zip(("ClickHouse by LIMIT/OFFSET", "OpenSearch's scroll"), times, strict=True)
    better, worse = sorted(peers, key=lambda peer: peer[1])
    case = f"{len(matches):,} rows of 100 columns out of {rows:,}"
    report.faster(f"{case}, cold", cold, better, 5)
    report.faster(f"{case}, cold", cold, worse, None)
    report.faster(f"{case}, warm", warm, better, None)
