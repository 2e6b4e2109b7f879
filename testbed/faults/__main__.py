"""Runs the fault test, and prints what struck and what came of it."""

import sys
import tempfile
import time
from pathlib import Path

from testbed.faults.storm import Storm

calls, seed = map(int, sys.argv[1:])
began = time.monotonic()
with tempfile.TemporaryDirectory() as root:
    storm = Storm(Path(root), seed)
    storm.run(calls)
    print(
        f"{storm.outcomes.total():,} calls with seed {seed}, {storm.lookups:,} of them lookups,"
        f" in {time.monotonic() - began:.0f} s"
    )
    for title, counts in [("Outcomes", storm.outcomes.most_common()), ("Faults", sorted(storm.faults().items()))]:
        print(f"\n{title}", *(f"{count:>9,}  {kind}" for kind, count in counts), sep="\n")
print("", *storm.wrong[:20], f"{len(storm.wrong)} wrong", sep="\n")
sys.exit(bool(storm.wrong))
