"""ClickHouse's own text index beside clickwit with its embedded engine, on WordNet and three shards."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benches.report import Report, race
from testbed import packages
from testbed.deployment import Deployment
from testbed.product import Host

INDEX = "INDEX words text TYPE text(tokenizer = splitByNonAlpha, preprocessor = lower(text))"


def wordnet() -> Iterator[str]:
    """Each of WordNet's senses, as its words and their definition."""
    share = Path("/usr/share")
    if not (share / "wordnet/data.noun").exists():
        share = packages.debian("wordnet-base") / "usr/share"
    print("Corpus: WordNet 3.0 Copyright 2006 by Princeton University.  All rights reserved.", file=sys.stderr)
    print(f"Its licence and disclaimer: {share / 'doc/wordnet-base/copyright'}", file=sys.stderr)
    for part in ("noun", "verb", "adj", "adv"):
        for line in (share / f"wordnet/data.{part}").read_text().splitlines():
            # The lines of the licence are indented. The others: offset, file, type, count, (word, sense)..., | gloss
            if not line.startswith(" "):
                head, gloss = line.split(" | ", 1)
                fields = head.split()
                words = fields[4 : 4 + 2 * int(fields[3], 16) : 2]
                yield f"{', '.join(words).replace('_', ' ')}: {gloss.strip()}"


def run(report: Report, root: Path) -> None:
    host = Host(root / "host")
    host.source("texts", engine="tantivy", path="index", sharding_key="cityHash64(id)", shard_weights=[1] * 3, ttl="1h")
    with Deployment(root, [1] * 3, [host]) as cluster:
        rows = "\n".join(json.dumps({"id": number, "text": text}) for number, text in enumerate(wordnet(), 1))
        cluster.table("texts", "id UInt64, text String", "cityHash64(id)")
        cluster.insert("texts", f"FORMAT JSONEachRow\n{rows}")
        host.cli("index", "texts", stdin=rows.encode())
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
