"""On a followed table, the engine's own answers are those of plain SQL over `match_X`, after any change."""

import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from testbed import until
from testbed.cluster import Cluster
from testbed.deployment import literal, statements
from testbed.follow.indexes import Indexes
from testbed.follow.process import Follower
from testbed.product import Failure

SEED = int(os.environ.get("CLICKWIT_SEED", "1"))
START = 1767225600
WORDS = ["disk", "full", "net", "slow"]
QUERIES = ["*", "disk", "disk OR net", "disk -full", '"disk full"', "dsk~1 code:>200", "service:api OR sl*", "absent"]
COLUMNS = """id UInt64, ts {time}, service LowCardinality(String), level Nullable(String), code Int16, took Float64,
    tags Array(String), attrs Map(String, String), day Date, seen DateTime('America/New_York'), ok Bool,
    price Decimal(9, 2), kind Enum('a' = 1, 'b b' = 2), body String, score UInt8, next UInt8,
    twice Int32 MATERIALIZED code * 2, loud String ALIAS upper(body), unkept UInt8 EPHEMERAL"""
GROUPED = ["service", "level", "code", "took", "tags", "day", "seen", "ok", "price", "kind"]
# The type of the time, the table's engine, and the id.
TABLES = {
    "plain": ("DateTime64(9, 'Asia/Kolkata')", "MergeTree ORDER BY (service, ts)", "id"),
    "final": ("DateTime", "ReplacingMergeTree ORDER BY id", "id"),
    "copies": ("Nullable(DateTime64(3))", "MergeTree ORDER BY service", "clickwit_id"),
}
NUMBERS = itertools.count()


class Scene:
    def __init__(self, site, running, index, table, is_spread):
        self.site, self.name, self.chance = site, f"t{next(NUMBERS)}", random.Random(f"{SEED} {table}")
        self.index = index
        self.time, engine, self.id = TABLES[table]
        self.table, self.last_id, self.is_embedded = table, 0, "--engine=tantivy" in index.options
        name = self.name
        self.local = f"{name}_local" if is_spread else name
        site.everywhere(f"CREATE TABLE {self.local} ({COLUMNS.format(time=self.time)}) ENGINE = {engine}")
        if is_spread:
            site.everywhere(
                f"CREATE TABLE {name} AS {self.local} ENGINE = Distributed(main, default, {self.local}, id)"
            )
        init = ["init", site.urls[0], f"--table={name}", *index.options, "--text=body", "--set=time_field=ts"]
        init += [f"--id-column={self.id}", *(f"--filter={column}" for column in [*GROUPED, "attrs"])]
        if (done := site.host.run("clickwit", *init)).returncode:
            for statement in statements(done.stdout.decode()):
                site.everywhere(statement)
            site.host.cli(*init)
        site.set_up(name)
        self.insert()
        running.enter_context(Follower(site.host, name, site.urls[0], interval="200ms")).catch_up()

    def row(self, id):
        pick = self.chance.choice
        # Many rows share a second, a millisecond or all of their time.
        time = f"'{START + pick([0, 59, 60, 61, 3599, 3600, 90000, self.chance.randrange(200000)])}"
        time += pick([".000", ".001", ".999"]) * ("64" in self.time) + pick(["000000", "000001", "999999"]) * (
            "9" in self.time
        )
        values = [
            id,
            pick([time + "'"] * 5 + ["NULL"] * ("Null" in self.time)),
            literal(pick(["api", "Db", "", "é\t'x"])),
        ]
        values += [
            pick(["NULL", "'error'", "'ERROR'", "''"]),
            pick([-1, 0, 200, 500]),
            pick([0.1, -2, 1e21, 1.5e-7, "inf"]),
        ]
        values += [
            self.chance.choices(["x", "y", "Z z"], k=pick([0, 1, 3])),
            pick([{}, {"host": "h1"}, {"host": "H 2", "a.b": "c"}]),
        ]
        values += [
            pick(["'2026-01-31'", "'1970-01-01'"]),
            pick([START, START + 15_000_000]),
            pick([0, 1]),
            pick([0, 1.5, -19.99]),
        ]
        values += [pick([1, 2]), literal(" ".join(self.chance.choices(WORDS, k=pick([1, 2, 5])))), 7, 8]
        return f"({', '.join(map(str, values))})"

    def insert(self):
        self.last_id += 60
        # Under FINAL, some of these replace earlier rows.
        first = max(0, self.last_id - (90 if self.table == "final" else 60))
        rows = [self.row(id) for id in range(first, self.last_id)]
        rows += self.chance.choices(rows, k=40 * (self.table == "copies"))
        self.site.insert(self.name, f"VALUES {', '.join(rows)}", async_insert=0)

    def delete(self):
        self.site.everywhere(f"DELETE FROM {self.local} WHERE id % 7 = {self.chance.randrange(7)}")

    def delete_some_copies(self):
        self.site.everywhere(f"ALTER TABLE {self.local} DELETE WHERE _part_offset % 3 = 1 SETTINGS mutations_sync = 1")

    def update(self):
        change = f"UPDATE code = 500, body = 'net' WHERE id % 5 = {self.chance.randrange(5)}"
        self.site.everywhere(f"ALTER TABLE {self.local} {change} SETTINGS mutations_sync = 1")

    def merge(self):
        self.site.everywhere(f"OPTIMIZE TABLE {self.local} FINAL")

    def ask(self):
        """A search as a view's parameters, as a function's arguments, and as the rows that plain SQL finds."""
        query, window = (
            self.chance.choice(QUERIES),
            self.chance.choice([(0, 0), (0, 0), (START + 60, START + 3600), (START + 1, 0)]),
        )
        arguments = f"{literal(query)}, {window[0]}, {window[1]}"
        rows = f"FROM {self.name} {'FINAL' * (self.table == 'final')} WHERE match_{self.name}_between({arguments})"
        return {"query": query, "since": window[0], "until": window[1]}, arguments, rows

    def compare_counts(self):
        site, name, (asked, arguments, rows) = self.site, self.name, self.ask()
        assert site.rows(f"SELECT count_{name}_between({arguments})") == site.rows(f"SELECT count() {rows}"), asked
        columns = GROUPED + ["attrs['host']", "attrs['a.b']"] * self.is_embedded
        by, seconds = self.chance.sample(columns, self.chance.randrange(4)), self.chance.choice([0, 0, 1, 60, 86400])
        found = site.counts(name, **asked, by=", ".join(by), seconds=seconds)
        assert found == site.plain_counts(rows, by, seconds), (asked, by, seconds)

    def compare_pages(self):
        site, name, (asked, arguments, rows) = self.site, self.name, self.ask()
        k, score = self.chance.choice([1, 7, 40, 10_000]), f"score_{name}_between({self.id}, {arguments})"
        newest = site.rows(f"SELECT COLUMNS('') {rows} ORDER BY ts DESC NULLS LAST, {self.id}")
        best = site.rows(f"SELECT COLUMNS(''), {score} AS own {rows} ORDER BY own DESC, {self.id}")
        for view, expected in [(f"newest_{name}", newest), (f"best_{name}", best)]:
            found, pages = (
                site.view(view, **asked, k=k),
                site.pages(f"{view}_page", **asked, k=max(k, len(expected) // 3)),
            )
            # A search server's scores shift while it merges, and so then does the order.
            if view.startswith("best") and not self.is_embedded:
                assert sorted(repr(row[:-1]) for row in pages) == sorted(repr(row[:-1]) for row in expected), asked
                assert [row[-1] for row in found] == sorted((row[-1] for row in found), reverse=True)
                assert len(found) == len(expected[:k])
            else:
                assert (found, pages) == (expected[:k], expected), (view, asked, k)


@pytest.fixture(scope="module")
def indexes(tmp_path_factory, engines):
    with Indexes(tmp_path_factory.mktemp("indexes"), lambda: engines.opensearch) as indexes:
        yield indexes


@pytest.fixture
def scene(site, indexes):
    with ExitStack() as running:
        yield lambda engine, table, is_spread=False: Scene(site, running, indexes.new(engine), table, is_spread)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("engine", ["tantivy", "opensearch"])
def test_each_answer_is_that_of_plain_sql(scene, engine, table):
    """Each kind of table lies on one server for one engine, and on two shards for the other."""
    scene = scene(engine, table, is_spread=(engine == "tantivy") == (table == "copies"))
    scene.insert()
    removal = scene.delete_some_copies if table == "copies" else scene.delete
    for changes in [[removal], [scene.insert, scene.update], [scene.delete, scene.merge]]:
        for change in changes:
            change()
            for _ in range(3):
                scene.compare_counts()
        scene.compare_pages()


@pytest.mark.parametrize("is_spread", [False, True])
def test_the_newest_rows_are_a_full_page_under_steady_inserts(scene, site, is_spread):
    name, ended, is_done = scene("tantivy", "final", is_spread).name, [1000], False

    def feed():
        while not is_done:
            rows = f"SELECT number, {START + 10**6} + number, 'fresh' FROM numbers({ended[0]}, 50)"
            site.insert(f"{name} (id, ts, body)", rows, async_insert=0)
            ended[0] += 50

    with ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(feed)
        try:
            until(lambda: ended[0] > 1000)
            for view in 2 * [f"newest_{name}", f"newest_{name}_page"]:
                before, ids = ended[0], [id for [id] in site.view(view, "id", query="fresh", k=10)]
                assert len(ids) == 10 and ids == sorted(ids, reverse=True) and ids[-1] >= before - 10
        finally:
            is_done = True
        feeding.result()


@pytest.mark.parametrize("order", ["newest", "best"])
def test_pages_neither_repeat_nor_skip_a_row_while_rows_arrive(scene, site, order):
    scene = scene("tantivy", "plain")
    before, inserts = (
        site.rows(f"SELECT id FROM {scene.name} WHERE match_{scene.name}('disk')"),
        iter([scene.insert] * 3),
    )
    pages = site.pages(f"{order}_{scene.name}_page", lambda: next(inserts, int)(), query="disk", k=15)
    ids = [row[0] for row in pages]
    assert len(ids) == len(set(ids)) and len(before) > 18 and {id for [id] in before} <= set(ids)


def test_a_histogram_is_in_the_zone_of_its_column_and_the_command_line_agrees(scene, site):
    scene = scene("tantivy", "plain")
    name, window = scene.name, [f"--since={START}", f"--until={START + 3600}"]
    histogram = site.view(
        f"counts_{name}", "toString(time), count", query="*", seconds=60, since=START, until=START + 3600
    )
    assert histogram[0][0] == "2026-01-01 05:30:00"
    assert site.host.cli("count", name, "*") == "60\n"
    assert site.host.cli("count", name, "*", "--seconds=1m", "--tsv", *window).startswith(
        f"2026-01-01 00:00:00\t{histogram[0][1]}\n"
    )
    chart = site.host.cli("count", name, "*", "--seconds=60", *window).splitlines()
    assert chart[0].split() == ["time", "(UTC)", "count"] and "█" * 40 in "".join(chart) and "empty)" in "".join(chart)
    assert "é\\t'x" in site.host.cli("count", name, "*", "--by=service")
    for order in ("newest", "best"):
        first = site.host.run("clickwit", order, name, "disk", "-k5", "--columns=id")
        second = site.host.cli(order, name, "disk", "-k5", "--columns=id", *first.stderr.decode().split()[-2:])
        expected = [str(id) for [id] in site.view(f"{order}_{name}", "id", query="disk", k=10)]
        assert (first.stdout.decode().split(), second.split()) == (["id", *expected[:5]], ["id", *expected[5:]])


def test_the_text_of_a_query_reaches_a_view_as_it_reaches_a_function(scene, site):
    name, values = scene("tantivy", "final").name, ["C:\\new\\table", "a\tb\nc", "it's", "\\N", "{k:UInt32}"]
    for id, value in enumerate(values, 1000):
        site.insert(f"{name} (id, service)", f"SELECT {id}, {literal(value)}")
    for id, value in enumerate(values, 1000):
        query = 'service:"' + value.replace("\\", "\\\\") + '"'
        assert site.rows(f"SELECT id FROM {name} FINAL WHERE match_{name}({literal(query)})") == [[id]]
        assert site.view(f"newest_{name}", "id", query=query, k=5) == [[id]]
        assert site.counts(name, query=query, by="service") == {(None, value): 1}


def test_what_cannot_be_exact_is_refused_with_its_cause(scene, site):
    name = scene("tantivy", "plain").name
    for view, parameters, cause in [
        (f"counts_{name}", {"by": "body"}, "has only its words"),
        (f"counts_{name}", {"by": "servcie"}, "no field `servcie`"),
        (f"counts_{name}", {"by": "ts"}, "finer than a millisecond"),
        (f"counts_{name}", {"by": "a,b,c,d,e,f"}, "at most 5 columns"),
        (f"counts_{name}", {"by": "attrs['host"}, "cannot read"),
        (f"counts_{name}", {"since": "2026-01-01 00:00:00"}, "no time with its zone"),
        (f"counts_{name}", {"since": 1}, "no Unix time after 1973"),
        (f"newest_{name}", {"k": 2**32 + 2}, "cannot be safely converted"),
        (f"newest_{name}_page", {"k": 0}, "from 1 to 10000"),
        (f"newest_{name}", {"k": 0}, "from 1 to 10000"),
        (f"best_{name}", {"k": 10_001}, "from 1 to 10000"),
        (f"best_{name}_page", {"k": 5, "after": "best_0123"}, "the whole `next`"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            site.view(view, query="disk", **parameters)
    filters = {"additional_table_filters": f"{{'default.{name}': 'id = 1'}}"}
    for sql in [f"* FROM counts_{name}(query = Q)", f"* FROM newest_{name}(query = Q, k = 5)", f"count_{name}(Q)"]:
        with pytest.raises(RuntimeError, match="NULL"):
            site.query(f"SELECT {sql.replace('Q', 'NULL')}")
        with pytest.raises(RuntimeError, match="cannot apply additional_table_filters"):
            site.query(f"SELECT {sql.replace('Q', literal('disk'))}", **filters)
    with pytest.raises(Failure, match=r"^clickwit: `k` must be from 1 to 10000, not 0\n$"):
        site.host.cli("newest", name, "disk", "-k0")
    for statement in [
        f"CREATE MATERIALIZED VIEW kept ENGINE = Memory AS SELECT count_{name}('disk') AS n FROM {name}",
        f"ALTER TABLE {name} DELETE WHERE id < count_{name}('disk')",
    ]:
        with pytest.raises(RuntimeError, match="cannot stand in a"):
            site.query(statement)


def test_the_shortcuts_of_large_segments_change_no_answer(scene, site):
    """They are the memo of counts, the skipping of segments and of blocks of scores, and the lists of words."""
    scene = scene("tantivy", "final")
    name = scene.name
    body = (
        "repeat('disk ', 1 + cityHash64(number) % 5) || repeat('pad ', number % 7) || 'x' || hex(number % 5000) || 'z'"
    )
    for first in (1000, 51_000):
        rows = f"SELECT number, {START} + number, toString(number % 3), {body} FROM numbers({first}, 50000)"
        site.insert(f"{name} (id, ts, service, body)", rows)
        site.query(f"SELECT count_{name}('disk')")
    with pytest.raises(RuntimeError, match="more groups than the limit of 65000"):
        site.counts(name, query="disk", seconds=1)
    for turn, since in enumerate([START - 30, START - 20, START - 10, START + 60_000]):
        rows = f"FROM {name} FINAL WHERE match_{name}_between('disk', {since}, 0) GROUP BY service"
        expected = {(None, service): count for service, count in site.rows(f"SELECT service, count() {rows}")}
        assert site.counts(name, query="disk", by="service", since=since) == expected
        if turn == 1:
            site.query(f"DELETE FROM {name} WHERE id = 100000")
    assert " memo " in site.host.cli("cache", "list", name)

    for view, query, order in [("best", "disk OR pad", f"score_{name}(id, 'disk OR pad')"), ("newest", "pad", "ts")]:
        expected = site.rows(
            f"SELECT id FROM {name} FINAL WHERE match_{name}('{query}') ORDER BY {order} DESC, id LIMIT 30"
        )
        assert site.view(f"{view}_{name}", "id", query=query, k=30) == expected

    lists = [*scene.index.folder.glob("*/*.words")]
    assert lists
    for damage, part in [(lambda path: None, "0abz"), (lambda path: path.write_bytes(path.read_bytes()[9:]), "1abz")]:
        [*map(damage, lists)]
        expected = site.rows(f"SELECT count() FROM {name} FINAL WHERE body ILIKE '%{part}'")
        assert site.rows(f"SELECT count_{name}('*{part}')") == expected != [[0]]


def test_on_quickwit_the_documents_of_deleted_rows_neither_count_nor_take_a_place(site, indexes):
    columns = "id UInt64, ts DateTime, body String, clickwit_id UInt64 MATERIALIZED sipHash64(id, ts, body)"
    site.query(f"CREATE TABLE left_behind ({columns}) ENGINE = MergeTree ORDER BY id")
    site.query(f"INSERT INTO left_behind SELECT number, {START} + number, 'disk' FROM numbers(100)")
    keys = ["--text=body", "--id-column=clickwit_id", "--set=max_lag=1h", *indexes.new("quickwit").options]
    site.host.cli("init", site.urls[0], "--table=left_behind", *keys)
    site.host.cli("follow", "left_behind", site.urls[0], "--once")
    site.install("left_behind")
    site.query("DELETE FROM left_behind WHERE id >= 40")
    assert site.query("SELECT count_left_behind('disk')") == "40"
    assert site.view("newest_left_behind", "id", query="disk", k=3) == [[39], [38], [37]]
    with pytest.raises(RuntimeError, match="keeps documents of rows that are gone"):
        site.counts("left_behind", query="disk")


def test_a_row_policy_holds_for_a_page_even_if_the_users_key_shows_more(host, tmp_path):
    policy = "<databases><default><logs><filter>id != 8</filter></logs></default></databases>"
    users = f"""<users_config>config.xml</users_config><profiles><default/></profiles><users>
        <default><password/><profile>default</profile></default>
        <narrow><password/><profile>default</profile>{policy}</narrow></users>"""
    with Cluster(tmp_path, [1], [host.env], users) as server:
        url = f"--clickhouse=http://127.0.0.1:{server.http[0]}"
        server.query("CREATE TABLE logs (id UInt64, ts DateTime, body String) ENGINE = MergeTree ORDER BY id")
        server.query(f"INSERT INTO logs SELECT number, {START} + number, 'disk' FROM numbers(10)")
        host.cli("init", url, "--table=logs", "--engine=tantivy", "--text=body")
        host.cli(
            "install",
            url,
            f"--scripts-dir={server.scripts}",
            f"--functions-dir={server.scripts}",
            f"--user={os.getuid()}",
        )
        host.cli("follow", "logs", "--once")
        host.cli("allow", "logs", "narrow", url)
        for view in ("newest_logs", "newest_logs_page"):
            assert server.query(f"SELECT id FROM {view}(query = 'disk', k = 3)", user="narrow").split() == [
                "9",
                "7",
                "6",
            ]
