"""How time and memory grow at ten times the size, for ids that are Strings, UUIDs and two columns."""

from __future__ import annotations

import shutil
from functools import partial
from pathlib import Path

from benches.pipes import Command, memory_near_end, pour
from benches.report import Report, race, scaled
from testbed.deployment import Deployment
from testbed.product import Host

ROWS = scaled(2_000_000)
COLUMNS = "name String, uuid UUID, project UInt64, serial UInt64"
VALUES = """concat('order-', lower(hex(sipHash64(number)))) AS name, reinterpretAsUUID(sipHash128(number)) AS uuid,
    number % 100 AS project, intHash64(number) AS serial"""
SOURCES: dict[str, tuple[list[str], list[str]]] = {
    "String": (["name"], ["String"]),
    "UUID": (["uuid"], ["UUID"]),
    "composite": (["project", "serial"], ["UInt64", "UInt64"]),
}


def run(report: Report, root: Path) -> None:
    host = Host(root / "host")
    forget = partial(shutil.rmtree, host.cache, ignore_errors=True)
    with Deployment(root, [1, 1], [host]) as cluster:
        for table, rows in (("small", ROWS // 10), ("large", ROWS)):
            cluster.table(table, COLUMNS, "rand()", "project")
            cluster.insert(table, f"SELECT {VALUES} FROM numbers({rows})")
        body = f"if(number < {ROWS // 10}, 'small large', 'large') AS body"

        def count(table: str, columns: list[str]) -> None:
            sql = f"SELECT count() FROM {table} WHERE search_events({', '.join(columns)}, '{table}')"
            if int(cluster.query(sql, use_query_condition_cache=0)) != (ROWS if table == "large" else ROWS // 10):
                raise RuntimeError(f"rows are missing from {sql}")

        for kind, (columns, types) in SOURCES.items():
            fields, types_key = (columns, types) if len(columns) > 1 else (columns[0], types[0])
            keys = {"engine": "tantivy", "path": root / kind, "shard_weights": [1, 1], "ttl": "1h"}
            host.source("events", **keys, id_field=fields, id_column=fields, id_type=types_key)
            export = f"SELECT {', '.join(columns)}, body FROM (SELECT {VALUES}, {body} FROM numbers({ROWS}))"
            documents = cluster.query(f"{export} FORMAT JSONEachRow", output_format_json_quote_64bit_integers=0)
            host.cli("index", "events", stdin=documents.encode())
            cluster.install()

            sizes = {query: len(host.udf(host.request(query, 0))) for query in ("small", "large")}
            misses = [partial(pour, Command.udf(host, query), expected=size) for query, size in sizes.items()]
            small, large = race(*misses, rounds=5, before=forget)
            report.within(f"a miss of {ROWS:,} {kind} ids", large, ("a tenth", small), 12)
            forget()
            peak = memory_near_end(Command.udf(host, "large"), sizes["large"], "RssAnon")
            report.bounded("its private memory", peak, (64 << 20) + 4 * sizes["large"], "B")
            queries = [partial(count, table, columns) for table in sizes]
            race(*queries, rounds=1)
            small, large = race(*queries, rounds=5)
            report.within(f"`search_events` on {ROWS:,} rows, {kind} ids, on a hit", large, ("a tenth", small), 12)
