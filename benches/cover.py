"""A search on a table that is sorted by service and time, and not by its id, beside ways that need no clickwit."""

from __future__ import annotations

import json
import shutil
from functools import partial
from pathlib import Path

from benches.report import Figure, Report, race, scaled
from testbed.deployment import Deployment
from testbed.product import Host

ROWS = scaled(20_000_000)
NEEDLES = 20
START = 1767225600
COLUMNS = "service LowCardinality(String), ts DateTime, id UInt64, body String"
INDEX = "INDEX words body TYPE text(tokenizer = splitByNonAlpha)"
COVER = [{"column": "service", "type": "String"}, {"column": "ts", "type": "DateTime"}]
# The needles lie among the first tenth of the rows, which is all that the small table has.
IS_NEEDLE = f"number % {ROWS // 10 // NEEDLES} = 0 AND number < {ROWS // 10 // NEEDLES * NEEDLES}"
# Fifty services write ten rows a second between them. The small table's rows are spread over the same time.
VALUES = f"""concat('service', toString(intHash32(number) % 50)) AS service,
    toDateTime({START} + intDiv(intHash64(number) % {ROWS}, 10)) AS ts,
    sipHash64(number) AS id,
    concat('request ', toString(number % 1000),
        if({IS_NEEDLE}, ' needle', ''), if(number % 10 = 3, ' tenth', '')) AS body"""


def load(cluster: Deployment, name: str, rows: int, columns: str = COLUMNS) -> None:
    cluster.table(name, columns, "cityHash64(id)", "service, ts")
    cluster.insert(name, f"SELECT {VALUES} FROM numbers({rows})")
    cluster.everywhere(f"OPTIMIZE TABLE {name}_local FINAL")


def add_sources(cluster: Deployment, host: Host, index: Path) -> None:
    """The sources `logs` and `small` have a cover, and `plain` is the same without."""
    keys = {"engine": "tantivy", "path": index, "time_field": "ts", "sharding_key": "cityHash64(id)", "ttl": "1h"}
    for table in ("logs", "small"):
        host.source(table, **keys, shard_weights=cluster.weights, cover=COVER, table=f"default.{table}")
        cluster.install(table)
    host.source("plain", **keys, shard_weights=cluster.weights)
    cluster.install("plain")


def build_index(cluster: Deployment, host: Host) -> None:
    """Other rows would change nothing but the time that this takes."""
    rows = "SELECT service, toUInt32(ts) AS ts, id, body FROM logs WHERE match(body, 'needle|tenth')"
    export = cluster.query(f"{rows} FORMAT JSONEachRow", output_format_json_quote_64bit_integers=0)
    host.cli("index", "logs", "--keyword", "service", stdin=export.encode())


def rows_read(cluster: Deployment, table: str, condition: str, matches: int = NEEDLES) -> int:
    query = f"SELECT count() AS found, sum(length(body)) FROM {table} WHERE {condition} FORMAT JSON"
    reply = json.loads(cluster.query(query, use_query_condition_cache=0))
    if int(reply["data"][0]["found"]) != matches:
        raise RuntimeError(f"{reply['data'][0]['found']} of {matches} rows for {condition:.200}")
    return int(reply["statistics"]["rows_read"])


def report_share(report: Report, case: str, rows: int, most: float | None) -> None:
    target, met = ("", None) if most is None else (f"at most {most:.0%}", rows <= most * ROWS)
    report.add(Figure(case, f"{rows:,} rows", f"the table: {ROWS:,} rows", f"{rows / ROWS:.2%}", target, met))


def run(report: Report, root: Path) -> None:
    needle, host = "match_logs('needle')", Host(root / "two/host")
    with Deployment(root / "two", [1, 1], [host]) as cluster:
        load(cluster, "logs", ROWS)
        load(cluster, "small", ROWS // 10)
        load(cluster, "indexed", ROWS, f"{COLUMNS}, {INDEX}")
        add_sources(cluster, host, root / "index")
        build_index(cluster, host)
        read, forget = partial(rows_read, cluster), partial(shutil.rmtree, host.cache, ignore_errors=True)
        keys = cluster.query(
            "SELECT groupArray((service, ts, id)) FROM logs WHERE hasToken(body, 'needle') FORMAT TSVRaw"
        )
        few = [
            partial(read, "logs", needle),
            partial(read, "small", "match_small('needle')"),
            partial(read, "logs", f"(service, ts, id) IN ({keys[1:-1]})"),
            partial(read, "indexed", "hasToken(body, 'needle')"),
            partial(read, "logs", "search_plain(id, 'needle')"),
        ]
        many = [
            partial(read, "logs", "match_logs('tenth')", ROWS // 10),
            partial(read, "logs", "search_plain(id, 'tenth')", ROWS // 10),
        ]
        race(*few, *many, rounds=1)
        on_two = few[0]()
        hit, small, literal, text_index, plain = race(*few, rounds=31)
        many_hit, plain_hit = race(*many, rounds=7)
        [miss] = race(few[0], rounds=31, before=forget)
        many_miss, plain_miss = race(*many, rounds=7, before=forget)
    host = Host(root / "eight/host")
    with Deployment(root / "eight", [1] * 8, [host]) as cluster:
        load(cluster, "logs", ROWS)
        add_sources(cluster, host, root / "index")
        on_eight = rows_read(cluster, "logs", needle)
    report_share(report, "rows read for 20 matches, on 2 shards", on_two, 0.02)
    report_share(report, "rows read for 20 matches, on 8 shards", on_eight, None)
    report.within("20 matches, on a hit", hit, ("their keys as literals", literal), 1.15)
    report.within("20 matches, on a hit", hit, ("ClickHouse's text index", text_index), 2.5)
    report.faster("20 matches, on a hit", hit, ("without a cover", plain), None)
    report.within("20 matches, on a miss", miss, ("their keys as literals", literal), None)
    report.within("20 matches in ten times the rows", hit, ("a tenth of the rows", small), 2)
    report.within("a tenth of the rows matching, on a hit", many_hit, ("without a cover", plain_hit), 1.1)
    report.within("a tenth of the rows matching, on a miss", many_miss, ("without a cover", plain_miss), 1.1)
