"""`python -m testbed.follow OPERATIONS SEED [ENGINE...]` runs the model test, on each engine in turn."""

from __future__ import annotations

import sys
import tempfile
from collections import Counter
from pathlib import Path

from testbed.cluster import Cluster
from testbed.follow.indexes import ENGINES, Indexes
from testbed.follow.model import Model
from testbed.follow.table import ENGINES as TABLE_ENGINES
from testbed.product import Host

# Each run of this many operations gets a new cluster and a new index.
RUN = 500


def main(operations: int, seed: int, engines: list[str]) -> None:
    done = Counter[str]()
    share = min(RUN, -(-operations // len(engines)))
    for number, _ in enumerate(range(0, operations, share)):
        engine, table = engines[number % len(engines)], TABLE_ENGINES[(seed + number // len(engines)) % 2]
        with tempfile.TemporaryDirectory(prefix="clickwit-follow-") as folder:
            root = Path(folder)
            with Cluster(root, [1, 1], replicas=2) as cluster, Indexes(root) as indexes:
                done += Model(cluster, Host(root / "host"), indexes.new(engine), 1000 * seed + number, table).run(share)
        print(f"{done.total()} operations, the last on {engine}", file=sys.stderr)
    print(
        "| operation | times |\n|---|---:|", *(f"| {name} | {times} |" for name, times in done.most_common()), sep="\n"
    )
    print("\nEvery search agreed with plain SQL.")


main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or list(ENGINES))
