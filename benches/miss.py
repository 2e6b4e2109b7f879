"""A miss from a stream until all 8 shards are served, beside `curl` writing that stream to a file."""

from __future__ import annotations

import os
import shutil
import statistics
import time
from functools import partial
from pathlib import Path

from benches import ids
from benches.pipes import Command, drain, memory_near_end, pour
from benches.report import Report, race, scaled
from testbed.product import Host
from testbed.ready import ReadyEngine

SHARDS = 8


def run(report: Report, root: Path) -> None:
    with ReadyEngine(root / "engine") as engine:
        host = engine.serve(Host(root / "host"), SHARDS, sharding_key="cityHash64(id)")
        stream = f"{engine.url}/api/v1/events/search/stream?fast_field=id&output_format=click_house_row_binary&query=q"
        curl = partial(pour, Command("curl", "--silent", "--fail", "--output", root / "stream", stream), expected=0)
        callers = [Command.udf(host, "q", shard + 1) for shard in range(SHARDS)]

        def forget() -> None:
            shutil.rmtree(host.cache, ignore_errors=True)
            (root / "stream").unlink(missing_ok=True)

        def miss(size: int, value: str, rounds: int) -> list[float]:
            (root / "ids").unlink(missing_ok=True)
            engine.serve_file("q", ids.write(root / "ids", size, value))
            os.sync()
            return race(partial(pour, *callers, expected=8 * size), curl, rounds=rounds, before=forget)

        def peak_memory(size: int) -> None:
            share = len(host.udf(callers[0].stdin))
            forget()
            peak = memory_near_end(callers[0], share, "VmHWM")
            report.bounded(f"peak memory of a miss of {size:,} ids", peak, (64 << 20) + 4 * share, "B")

        small, large = scaled(10_000_000), scaled(100_000_000)
        ours, peer = miss(small, "number * 3", 9)
        report.within(f"a miss of {small:,} rising ids", ours, ("`curl`", peer), 3)
        ours, peer = miss(small, "intHash64(number)", 9)
        report.within(f"a miss of {small:,} random ids", ours, ("`curl`", peer), 3)
        peak_memory(small)
        ours_large, peer_large = miss(large, "intHash64(number)", 3)
        report.within(f"a miss of {large:,} random ids", ours_large, ("a tenth", ours), 12)
        report.within(f"a miss of {large:,} random ids", ours_large, ("`curl`", peer_large), None)
        peak_memory(large)

        engine.answer("q", range(100_000))
        delays = []
        for _ in range(15):
            forget()
            with engine.faults.hold() as hold:
                started = [caller.start() for caller in callers]
                hold.wait()
                time.sleep(0.2)
            drain(started, 800_000)
            # An entry's tail holds the time of its completion, in nanoseconds.
            delays.append((time.time_ns() - int.from_bytes(host.entries()[0].read_bytes()[-32:-24], "little")) / 1e9)
        report.bounded(
            "from an entry's completion until 7 waiters have their ids", statistics.median(delays), 0.02, "s"
        )
