"""Indexes a corpus, starts three ClickHouse shards, and runs one search through SQL, cold and warm."""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from testbed import packages
from testbed.cluster import Cluster
from testbed.deployment import literal
from testbed.product import Failure, Host

SHARDS = 3
ROWS_PER_INSERT = 50_000


def wordnet() -> Iterator[str]:
    """Each of WordNet's senses, as its words and their definition."""
    share = Path("/usr/share")
    if not (share / "wordnet/data.noun").exists():
        try:
            share = packages.debian("wordnet-base") / "usr/share"
        except (OSError, RuntimeError) as error:
            sys.exit(f"Cannot fetch Debian's wordnet-base. `make demo FILE=...` takes a text of your own.\n{error}")
    print("Corpus: WordNet 3.0 Copyright 2006 by Princeton University.  All rights reserved.")
    print(f"Its licence and disclaimer: {share / 'doc/wordnet-base/copyright'}")
    for part in ("noun", "verb", "adj", "adv"):
        for line in (share / f"wordnet/data.{part}").read_text().splitlines():
            # The lines of the licence are indented. The others: offset, file, type, count, (word, sense)..., | gloss
            if not line.startswith(" "):
                head, gloss = line.split(" | ", 1)
                fields = head.split()
                words = fields[4 : 4 + 2 * int(fields[3], 16) : 2]
                yield f"{', '.join(words).replace('_', ' ')}: {gloss.strip()}"


def lines(path: Path) -> Iterator[str]:
    print(f"Corpus: each line of {path}")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        yield from filter(None, map(str.strip, file))


def load(cluster: Cluster, texts: Iterator[str], export: Path) -> None:
    cluster.everywhere("CREATE TABLE texts_local (id UInt64, text String) ENGINE = MergeTree ORDER BY id")
    cluster.everywhere(
        "CREATE TABLE texts AS texts_local ENGINE = Distributed(main, default, texts_local, cityHash64(id))"
    )
    rows = (json.dumps({"id": number, "text": text}) + "\n" for number, text in enumerate(texts, 1))
    with export.open("w") as file:
        while block := "".join(islice(rows, ROWS_PER_INSERT)):
            cluster.query(f"INSERT INTO texts FORMAT JSONEachRow\n{block}", distributed_foreground_insert=1)
            file.write(block)


def set_up(host: Host, cluster: Cluster, export: Path) -> None:
    """The three commands that a DBA runs."""
    nodes = [f"--clickhouse=http://127.0.0.1:{port}" for port in cluster.http]
    print("\n$ clickwit init --table texts --engine tantivy --path index")
    print(host.cli("init", nodes[0], "--table=texts", "--engine=tantivy", f"--path={host.root / 'index'}"))
    print("$ clickwit index texts texts.jsonl")
    print(host.cli("index", "texts", export))
    print("$ clickwit install")
    folders = [f"--scripts-dir={cluster.scripts}", f"--functions-dir={cluster.scripts}"]
    host.cli("install", *nodes, *folders, f"--user={os.getuid()}")


def search(host: Host, cluster: Cluster, query: str) -> None:
    def searches() -> int:
        return int(json.loads(host.cli("cache", "stats", "--json"))["searches"])

    own, every = (f"FROM texts WHERE search_texts{suffix}(id, {literal(query)})" for suffix in ("", "_all"))
    print(f"\nSELECT count() {own}")
    for name in ("cold", "warm"):
        before, start = searches(), time.perf_counter()
        count = cluster.query(f"SELECT count() {own}")
        took = (time.perf_counter() - start) * 1000
        print(f"  {name}: {count} rows in {took:.0f} ms; searches made: {searches() - before}")

    received = f"SELECT shardNum() AS shard, length(clickwit_ids_texts({literal(query)}, shard, 0, 0))"
    print("\nIds that each shard received:")
    for row in cluster.query(f"{received} FROM cluster(main, system.one) ORDER BY shard").splitlines():
        print("  shard {}: {}".format(*row.split()))

    print("\nThe first rows:")
    for row in cluster.query(f"SELECT id, leftUTF8(text, 100) {own} ORDER BY id LIMIT 5 FORMAT JSONEachRow").split(
        "\n"
    ):
        if row:
            print("  {:>7}  {}".format(*json.loads(row).values()))

    found, wanted = (cluster.query(f"SELECT id {rows} ORDER BY id").split() for rows in (own, every))
    if found != wanted:
        sys.exit(f"\nWrong: {len(found)} rows, but {len(wanted)} with every id sent to every shard.")
    print(f"\nChecked: the same {len(found)} rows as with every id sent to every shard, {SHARDS} times as many ids.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", type=Path, default=os.environ.get("FILE") or None, help="a text to search by line")
    parser.add_argument("--query", default=os.environ.get("QUERY") or None)
    args = parser.parse_args()
    if args.file and not args.query:
        sys.exit("Say what to search the file for, as in QUERY='disk OR network'.")
    with tempfile.TemporaryDirectory(prefix="clickwit-demo-") as folder:
        root = Path(folder)
        host = Host(root / "host")
        host.set("cache", ttl="1h")
        try:
            with Cluster(root, [1] * SHARDS, [host.env] * SHARDS) as cluster:
                print(f"Started {SHARDS} shards of ClickHouse {cluster.query('SELECT version()')}")
                load(cluster, lines(args.file) if args.file else wordnet(), root / "texts.jsonl")
                set_up(host, cluster, root / "texts.jsonl")
                search(host, cluster, args.query or "water OR river")
        except (Failure, OSError, RuntimeError) as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
