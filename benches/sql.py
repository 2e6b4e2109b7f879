"""The whole query on 8 real shards, beside `url()` and beside `cat` of ready per-shard files."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from uuid import uuid4

from benches import ids
from benches.report import Report, race, scaled
from testbed.deployment import Deployment
from testbed.product import Host
from testbed.ready import ReadyEngine

SHARDS = 8
PROGRAM = "'clickwit-udf events --format Native', Native, 'id UInt64'"
SHIPPED = "SETTINGS check_exit_code = 1, command_read_timeout = 310000"


def run(report: Report, root: Path) -> None:
    rows, matches = scaled(10_000_000), scaled(2_000_000)
    with ReadyEngine(root / "engine") as engine:
        # Every fifth row, in no order.
        engine.serve_file("q", answer := ids.write(root / "ids", matches, f"number * 1000003 % {matches} * 5"))
        host = engine.serve(
            Host(root / "host"), SHARDS, sharding_key="cityHash64(id)", ttl="1h", table="default.events"
        )
        with Deployment(root, [1] * SHARDS, [host]) as cluster:
            cluster.table("events", "id UInt64, amount UInt32", "cityHash64(id)")
            cluster.insert("events", f"SELECT number, number % 1000 FROM numbers({rows})")
            cluster.everywhere("OPTIMIZE TABLE events_local FINAL")
            cluster.install()
            for shard in range(SHARDS + 1):
                (root / f"shard{shard}").write_bytes(host.udf(host.request("q", shard)) if shard else b"")
            (cluster.scripts / "cat").write_text(f"#!/bin/sh\nread -r shard\nexec cat {root}/shard$shard\n")
            (cluster.scripts / "cat").chmod(0o755)

            def count(condition: str) -> None:
                found = cluster.query(f"SELECT count(), sum(amount) FROM events WHERE {condition}").split()[0]
                if int(found) != matches:
                    raise RuntimeError(f"{found} of {matches} rows for {condition}")

            stream = f"{engine.url}/api/v1/events/search/stream?fast_field=id&output_format=click_house_row_binary"
            url = f"(SELECT id FROM url('{stream}&query=q', RowBinary, 'id UInt64'))"
            cat = "executable('cat', RowBinary, 'id UInt64', (SELECT toFixedString(toString(shardNum()), 1)))"
            peers = [
                partial(count, each)
                for each in (f"id IN (SELECT id FROM {cat})", f"id IN {url}", f"id GLOBAL IN {url}")
            ]
            by_function = partial(count, "match_events('q')")

            def table_function(query: str = "q") -> None:
                row = f"(SELECT '{query}', shardNum(), clickwit_key_events())"
                count(f"id IN (SELECT id FROM executable({PROGRAM}, {row}, {SHIPPED}))")

            def miss() -> None:
                engine.serve_file(query := uuid4().hex, answer)
                table_function(query)

            race(table_function, by_function, *peers, rounds=1)
            cold, hit, function, by_cat, by_url, by_global = race(miss, table_function, by_function, *peers, rounds=15)
    report.within("the query on a hit", hit, ("`cat`", by_cat), 1.1)
    report.faster("the query on a hit", hit, ("`url()`", by_url), 4)
    report.faster("the query on a miss", cold, ("`url()`", by_url), 3.5)
    report.faster("the query on a miss", cold, ("`GLOBAL IN url()`", by_global), 3.5)
    report.within("`match_events` on a hit", function, ("the table function", hit), 1)
    report.faster("`match_events` on a hit", function, ("`url()`", by_url), 3.5)
