"""Makes a log table searchable while it is written to, and searches it beside plain ClickHouse.

With a file, it makes a table of that file's lines and searches those.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
import textwrap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path

from testbed import logs
from testbed.cluster import Cluster
from testbed.deployment import literal, statements
from testbed.follow.process import Follower
from testbed.product import Failure, Host

FIRST_ROWS = 20_000
ROWS_PER_INSERT = 250_000
NEW_ROWS_PER_SECOND = 1000
DAY = 86400


class Demo:
    def __init__(self, host: Host, server: Cluster) -> None:
        self.host, self.server = host, server
        self.node = f"--clickhouse=http://127.0.0.1:{server.http[0]}"

    def set_up(self, table: str, *options: str) -> None:
        """Runs the two commands with which a DBA gives a table its search functions."""
        init = ["init", "--table", table, "--engine", "tantivy", *options]
        print(f"\n$ clickwit {' '.join(init)}")
        if (done := self.host.run("clickwit", *init, self.node)).returncode != 0:
            print("The table has no id, so `init` prints the statements that add one. After those it runs again.")
            for statement in statements(done.stdout.decode()):
                print(textwrap.indent(textwrap.shorten(statement, 116), "    "))
                self.server.query(statement, mutations_sync=1)
            self.host.cli(*init, self.node)
        print("$ clickwit install")
        folders = [f"--scripts-dir={self.server.scripts}", f"--functions-dir={self.server.scripts}"]
        self.host.cli("install", self.node, *folders, f"--user={os.getuid()}")

    @contextmanager
    def following(self, table: str) -> Iterator[None]:
        """Runs the follower, and begins once it says that searches are answered."""
        print(f"$ clickwit follow {table} &", flush=True)
        start = time.monotonic()
        with Follower(self.host, table, self.node, interval="1s") as follower:
            while "is current" not in (said := follower.output.read_text()):
                if follower.process.poll() is not None or time.monotonic() > start + 3600:
                    raise Failure(f"The follower does not catch up:\n{said}")
                time.sleep(0.05)
            copied = follower.metrics()["added_rows_total"]
            print(f"It copied {copied:,.0f} rows in {time.monotonic() - start:.0f} s, and now keeps up with the table.")
            yield

    def show(self, title: str, sql: str, plain: str | None = None, same: bool = True) -> None:
        """Prints the query and its result, and what it costs beside the `plain` query."""
        print(f"\n-- {title}\n{sql};")
        print(self.server.query(f"{sql} FORMAT PrettyCompactNoEscapesMonoBlock", output_format_pretty_row_numbers=0))
        self.host.cli("cache", "clear")
        ours = self.cost("clickwit", sql)
        if plain and self.cost("plain ClickHouse", plain) != ours and same:
            sys.exit(f"The result is wrong: it differs from that of\n{plain}")
        if plain and same:
            print("Both give the same result.")

    def cost(self, name: str, sql: str) -> object:
        start = time.perf_counter()
        reply = json.loads(self.server.query(f"{sql} FORMAT JSONCompact", use_query_condition_cache=0))
        took = (time.perf_counter() - start) * 1000
        print(f"{name + ':':<18}{reply['statistics']['rows_read']:>10,} rows read in {took:>5.0f} ms")
        return reply["data"]


@contextmanager
def being_written(server: Cluster, made_up: logs.Logs) -> Iterator[None]:
    """New rows are inserted at once, and then each second."""
    stop, seeds = threading.Event(), count(made_up.seed + 1)

    def insert() -> None:
        now = logs.Logs(NEW_ROWS_PER_SECOND, int(time.time()), 1, next(seeds))
        server.query(now.insert("logs", 0, NEW_ROWS_PER_SECOND))

    def write() -> None:
        while not stop.wait(1):
            insert()

    insert()
    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        stop.set()
        writer.join()


def search_logs(demo: Demo, rows: int, query: str | None) -> None:
    server, now = demo.server, int(time.time())
    print(f"Writing {FIRST_ROWS:,} rows of made-up logs.")
    server.query(f"CREATE TABLE logs ({logs.COLUMNS}) ENGINE = {logs.ENGINE}")
    server.query(logs.Logs(FIRST_ROWS, now - DAY, DAY, seed=0).insert("logs", 0, FIRST_ROWS))
    filters = [word for column in ("ServiceName", "SeverityText", "TimestampTime") for word in ("--filter", column)]
    demo.set_up("logs", "--text", "Body", *filters)
    with demo.following("logs"):
        newest = "FROM newest_logs(query = 'conection~1 timout~1', k = 3)"
        demo.show("A first search, with two typos", f"SELECT ServiceName, left(Body, 80) AS line\n{newest}")

    more = f"{rows:,} more rows, and then {NEW_ROWS_PER_SECOND:,} each second"
    print(f"\nNow for a larger table. The follower is stopped, and the table gets {more}.", flush=True)
    made_up = logs.Logs(rows, now - DAY, DAY)
    for first in range(0, rows, ROWS_PER_INSERT):
        server.query(made_up.insert("logs", first, min(ROWS_PER_INSERT, rows - first)))
    with being_written(server, made_up), demo.following("logs"):
        # Newer rows are left out, since more of them would arrive between two queries that are compared.
        rows_where = f"FROM logs\nWHERE TimestampTime < {now} AND "

        def asking(view: str, text: str, more: str) -> str:
            return f"FROM {view}_logs(query = {literal(text)}, until = {now}, {more})"

        def by_service(text: str) -> str:
            counts = asking("counts", text, "by = 'ServiceName'")
            return f"SELECT keys[1] AS service, count AS lines\n{counts}\n{top_three}"

        top_three = "ORDER BY lines DESC, service LIMIT 3"
        is_near = "length(word) BETWEEN 6 AND 8 AND damerauLevenshteinDistance(word, 'cheksum') <= 1"
        is_near = f"arrayExists(word -> {is_near}, tokens(lower(Body)))"
        plain = f"SELECT ServiceName AS service, count() AS lines {rows_where}{is_near} GROUP BY service {top_three}"
        demo.show("A misspelt search", by_service("cheksum~1"), plain)

        words, lines = ["deadlock", "checksum", "quarantined"], "SELECT ServiceName, left(Body, 90) AS line"
        found = " + ".join(f"hasToken(Body, '{word}')" for word in words)
        demo.show(
            "A ranked search. Plain ClickHouse has no relevance, so it counts the words that a line has.",
            f"{lines}\n{asking('best', ' OR '.join(words), 'k = 3')}",
            f"{lines} {rows_where}{found} > 0 ORDER BY {found} DESC LIMIT 3",
            same=False,
        )

        bar, phrase = "bar(lines, 0, max(lines) OVER (), 30) AS bar", "connection timeout"
        counts = asking("counts", json.dumps(phrase), "seconds = 14400")
        buckets = "toDateTime64(intDiv(toUInt32(TimestampTime), 14400) * 14400, 0) AS time, count() AS lines"
        demo.show(
            "A histogram of a phrase",
            f"SELECT time, count AS lines, {bar}\n{counts}\nORDER BY time",
            f"SELECT {buckets}, {bar} {rows_where}Body ILIKE '%{phrase}%' GROUP BY time ORDER BY time",
        )
        if query:
            demo.show("Your query", by_service(query))

        server.query("INSERT INTO logs (Timestamp, ServiceName, Body) VALUES (now(), 'demo', 'a unicorn was sighted')")
        start = time.monotonic()
        if server.query("SELECT count_logs('unicorn')") != "1":
            sys.exit("The result is wrong: a search has missed a row that was inserted before it.")
        print(f"\nA new line was inserted, and the very next search found it, in {time.monotonic() - start:.1f} s.")


def search_file(demo: Demo, path: Path, query: str) -> None:
    print(f"Inserting each line of {path} as a row.")
    demo.server.query("CREATE TABLE lines (id UInt64, line String) ENGINE = MergeTree ORDER BY id")
    with path.open(encoding="utf-8-sig") as file:
        rows = (json.dumps([number, line.strip()]) + "\n" for number, line in enumerate(file, 1) if line.strip())
        while block := "".join(islice(rows, ROWS_PER_INSERT)):
            demo.server.query(f"INSERT INTO lines FORMAT JSONCompactEachRow\n{block}")
    demo.set_up("lines", "--text", "line")
    with demo.following("lines"):
        demo.show("How many lines match", f"SELECT count_lines({literal(query)}) AS matches")
        best = f"FROM best_lines(query = {literal(query)}, k = 5)"
        demo.show("The best of them", f"SELECT id, leftUTF8(line, 100) AS text {best}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", type=Path, default=os.environ.get("FILE") or None, help="a text to search by line")
    parser.add_argument("--query", default=os.environ.get("QUERY") or None)
    parser.add_argument("--rows", type=int, default=2_000_000, help="the size of the log table")
    args = parser.parse_args()
    if args.file and not args.query:
        sys.exit("Say what to search the file for, as in QUERY='disk OR network'.")
    with tempfile.TemporaryDirectory(prefix="clickwit-demo-") as folder:
        host = Host(Path(folder, "host"))
        try:
            with Cluster(Path(folder), [1], [host.env]) as server:
                print(f"Started ClickHouse {server.query('SELECT version()')}.")
                if args.file:
                    search_file(Demo(host, server), args.file, args.query)
                else:
                    search_logs(Demo(host, server), args.rows, args.query)
        except UnicodeDecodeError:
            sys.exit(f"{args.file} is not text in UTF-8. Unpack it if it is compressed, or save it as UTF-8.")
        except (Failure, OSError, RuntimeError) as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
