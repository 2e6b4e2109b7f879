"""A hit into a pipe, beside `cat` and `/bin/true`; and a cache of many entries beside an empty one."""

from __future__ import annotations

import os
from functools import partial
from itertools import count
from pathlib import Path

from benches import ids
from benches.pipes import Command, memory_near_end, pour
from benches.report import Report, race, scaled
from testbed.product import Host
from testbed.ready import ReadyEngine


def run(report: Report, root: Path) -> None:
    with ReadyEngine(root / "engine") as engine:
        host = engine.serve(Host(root / "host"), shards=1, ttl="1h")
        for size in (10, 1_000_000, 10_000_000):
            file = ids.write(root / str(size), size)
            engine.serve_file(str(size), file)
            hit = partial(pour, Command.udf(host, str(size), 1), expected=8 * size)
            hit()
            if size == 10:
                ours, true = race(hit, partial(pour, Command("/bin/true"), expected=0), rounds=scaled(500))
                report.within("a hit of 10 ids", ours, ("`/bin/true`", true), None)
                report.bounded("the same, beyond `/bin/true`", ours - true, 0.001, "s")
            else:
                ours, cat = race(hit, partial(pour, Command("cat", file), expected=8 * size), rounds=scaled(60))
                report.within(f"a hit of {size:,} ids", ours, ("`cat`", cat), 0.7)
        private = memory_near_end(Command.udf(host, str(size), 1), 8 * size, "RssAnon")
        report.bounded(f"private memory of a hit of {size:,} ids", private, 16 << 20, "B")
        crowded_cache(report, root, engine)


def crowded_cache(report: Report, root: Path, engine: ReadyEngine) -> None:
    entries, rounds = scaled(100_000), scaled(300)
    file = engine.answer("hit", range(1000))
    crowded, empty = (engine.serve(Host(root / name), shards=1, ttl="1h") for name in ("crowded", "empty"))
    for host in (crowded, empty):
        host.ids("hit")
    [entry] = crowded.entries()
    for _ in range(entries):
        entry.with_name(os.urandom(16).hex()).write_bytes(entry.read_bytes())
    # Without its ledger the cache measures itself again, as it would have counted these entries.
    (crowded.cache / "v1/ledger").unlink()
    os.sync()
    numbers = count()

    def ask(host: Host, query: str | None) -> None:
        engine.serve_file(query := query or f"miss{next(numbers)}", file)
        pour(Command.udf(host, query), expected=8000)

    ask(crowded, None)
    for case, query in [("hit", "hit"), ("miss", None)]:
        ours, peer = race(partial(ask, crowded, query), partial(ask, empty, query), rounds=rounds)
        report.within(f"a {case} among {entries:,} entries", ours, ("an empty cache", peer), 1.2)
