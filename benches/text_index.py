"""ClickHouse's own text index beside clickwit with its embedded engine, on the demo's corpus and three shards."""

from __future__ import annotations

import shutil
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from benches.report import Report, race
from testbed import demo
from testbed.deployment import Deployment
from testbed.product import Host

INDEX = "INDEX words text TYPE text(tokenizer = splitByNonAlpha, preprocessor = lower(text))"


def run(report: Report, root: Path) -> None:
    host = Host(root / "host")
    host.source("texts", engine="tantivy", path="index", sharding_key="cityHash64(id)", shard_weights=[1] * 3, ttl="1h")
    with Deployment(root, [1] * 3, [host]) as cluster:
        with redirect_stdout(sys.stderr):
            demo.load(cluster, demo.wordnet(), root / "texts.jsonl")
        host.cli("index", "texts", root / "texts.jsonl")
        cluster.install("texts")
        cluster.table("indexed", f"id UInt64, text String, {INDEX}", "cityHash64(id)")
        cluster.insert("indexed", "SELECT * FROM texts")
        found = set()

        def count(rows: str, cold: bool = False) -> None:
            if cold:
                shutil.rmtree(host.cache, ignore_errors=True)
            found.add(cluster.query(f"SELECT count(), sum(length(text)) FROM {rows}", use_query_condition_cache=0))

        ours = "texts WHERE search_texts(id, 'water OR river')"
        theirs = "indexed WHERE hasAnyTokens(text, ['water', 'river'])"
        cold, warm, own = race(partial(count, ours, True), partial(count, ours), partial(count, theirs), rounds=41)
    if len(found) != 1:
        raise RuntimeError(f"the two indexes disagree: {found}")
    for case, time in [("miss", cold), ("hit", warm)]:
        report.within(f"two words in WordNet, on a {case}", time, ("ClickHouse's text index", own), 1.3)
