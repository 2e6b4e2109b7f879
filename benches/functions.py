"""`search_events` beside a plain `IN` over the same ids and over each shard's own, for answers of four sizes."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

from benches import ids
from benches.report import Report, race, scaled
from testbed.deployment import Deployment
from testbed.product import Host
from testbed.ready import ReadyEngine

SHARDS = 3
TABLES = {"sorted by the id": ("by_id", "id"), "sorted otherwise": ("by_other", "intHash64(id)")}


def private_memory(cluster: Deployment) -> int:
    """The most anonymous memory that any of the cluster's lookup processes holds."""
    lists = (path for node in cluster.nodes for path in Path(f"/proc/{node.pid}/task").glob("*/children"))
    children = [Path("/proc", pid) for path in lists for pid in path.read_text().split()]
    lookups = [child for child in children if re.search("--step\0has", (child / "cmdline").read_text())]
    return max(int(re.findall(r"RssAnon:\s*(\d+)", (child / "status").read_text())[0]) << 10 for child in lookups)


def run(report: Report, root: Path) -> None:
    rows = scaled(10_000_000)
    with ReadyEngine(root / "engine") as engine:
        host = engine.serve(Host(root / "host"), SHARDS, ttl="1h")
        with Deployment(root, [1] * SHARDS, [host]) as cluster:
            for table, order in TABLES.values():
                cluster.table(table, "id UInt64, amount UInt32", "id", order)
                cluster.insert(table, f"SELECT number, number % 1000 FROM numbers({rows})")
                cluster.everywhere(f"OPTIMIZE TABLE {table}_local FINAL")
            cluster.install()

            def count(table: str, condition: str, matches: int) -> None:
                sql = f"SELECT count(), sum(amount) FROM {table} WHERE {condition}"
                if int(cluster.query(sql, use_query_condition_cache=0).split()[0]) != matches:
                    raise RuntimeError(f"not {matches} rows for {sql}")

            for matches in (10, 1000, scaled(100_000), scaled(2_000_000)):
                # Spread over the whole table and all shards, and sent in no order.
                spread = f"number * 1000003 % {matches} * {rows // matches} + intHash32(number) % {rows // matches}"
                engine.serve_file(query := f"q{matches}", ids.write(root / query, matches, spread))
                every_id, listed = (
                    f"id IN (SELECT arrayJoin(clickwit_ids_events('{query}', {shard}, 0, 0)))"
                    for shard in (0, "shardNum()")
                )
                conditions = [f"search_events(id, '{query}')", every_id, listed]
                for shape, (table, _) in TABLES.items():
                    runners = [partial(count, table, condition, matches) for condition in conditions]
                    race(*runners, rounds=1)
                    ours, plain, own = race(*runners, rounds=15)
                    case = f"{matches:,} matches, {shape}"
                    report.within(case, ours, ("a plain `IN`", plain), 1.15)
                    if matches == scaled(2_000_000):
                        report.within(case, ours, ("each shard's own ids", own), None)

            engine.serve_file("large", ids.write(root / "large", large := scaled(30_000_000), "number"))
            count("by_id", "search_events(id, 'large')", rows)
            report.bounded(
                f"private memory of a lookup, up to {large:,} matches", private_memory(cluster), 32 << 20, "B"
            )
