"""A statement that ClickHouse stores or runs later gives the right rows, or is refused."""

import os
import random
import re
import shutil

import pytest

from testbed import ROOT
from testbed.cluster import Cluster, free_ports
from testbed.deployment import examples, literal, statements
from testbed.product import Failure, Host

NUMBERED = "SETTINGS enable_block_number_column = 1, enable_block_offset_column = 1"
COLUMNS = "id UInt64, ts DateTime, service String, message String"
START = 1767225600
CALLS = {
    "match": "match_logs('error')",
    "match_between": f"match_logs_between('error', {START}, 0)",
    "search": "search_logs(id, 'error')",
    "search_between": f"search_logs_between(id, 'error', {START}, 0)",
    "search_all": "search_logs_all(id, 'error')",
}
TABLE_FUNCTION = (
    "SELECT id FROM executable('clickwit-udf logs', RowBinary, 'id UInt64', (SELECT 'error', 0, clickwit_key_logs()))"
)
USERS = """<users_config>config.xml</users_config><profiles><default/></profiles>
<users><default><password/><profile>default</profile></default><ingest><password/><profile>default</profile>
<grants><query>GRANT INSERT, SELECT ON default.logs_local</query><query>GRANT INSERT ON default.alerts</query></grants>
</ingest></users>"""
SCORES = {"score": "score_logs(id, 'error') > 0", "score_between": "score_logs_between(id, 'error', 0, 0) > 0"}


class Site:
    """Two shards with the Distributed table `logs`, in which every fifth row is an error."""

    def __init__(self, cluster, host):
        self.cluster, self.host, self.query, self.everywhere = cluster, host, cluster.query, cluster.everywhere
        self.nodes = [f"--clickhouse=http://127.0.0.1:{port}" for port in cluster.http]
        self.index = host.root / "index"

    def table(self, name="logs", columns=COLUMNS):
        engine = f"MergeTree ORDER BY tuple() {NUMBERED}"
        self.everywhere(f"CREATE OR REPLACE TABLE {name}_local ({columns}) ENGINE = {engine}")
        engine = f"Distributed(main, default, {name}_local, rand())"
        self.everywhere(f"CREATE OR REPLACE TABLE {name} AS {name}_local ENGINE = {engine}")

    def init(self, *args):
        engine = ["--engine=tantivy", f"--path={self.index}"]
        self.host.cli("init", self.nodes[0], "--table=logs", *engine, "--set=ttl=0s", "--set=max_lag=1h", *args)
        self.install()
        self.follow()

    def install(self, *args):
        folders = [f"--scripts-dir={self.cluster.scripts}", f"--functions-dir={self.cluster.scripts}"]
        done = self.host.run("clickwit", "install", *folders, f"--user={os.getuid()}", *self.nodes, *args)
        if done.returncode != 0:
            raise Failure(done.stderr.decode())
        return done.stderr.decode()

    def doctor(self):
        return self.host.run("clickwit", "doctor", self.nodes[0], f"--user={os.getuid()}").stdout.decode()

    def follow(self):
        self.host.cli("follow", "logs", self.nodes[0], "--once")

    def edit(self, old, new):
        text = self.host.config.read_text()
        assert old in text, text
        self.host.config.write_text(text.replace(old, new))

    def fill(self, start=0, count=100, table="logs", **settings):
        message = "if(number % 5 = 0, 'Disk error', 'all is well')"
        rows = f"SELECT number, {START} + number, ['api', 'web'][number % 2 + 1], {message}"
        self.insert(f"{rows} FROM numbers({start}, {count})", table, **settings)

    def insert(self, rows, table="logs", **settings):
        self.query(
            f"INSERT INTO {table} {rows}", **({"distributed_foreground_insert": 1, "async_insert": 0} | settings)
        )

    def view(self, name, select):
        self.everywhere(f"CREATE MATERIALIZED VIEW {name} ENGINE = MergeTree ORDER BY tuple() AS {select}")

    def ids(self, view, column="id"):
        return sorted(map(int, " ".join(self.everywhere(f"SELECT {column} FROM {view}")).split()))


def errors(start=0, count=100):
    return [id for id in range(start, start + count) if id % 5 == 0]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    with Cluster(root, [1, 1], [Host(root / "host").env] * 2, USERS) as cluster:
        yield cluster, root / "host"


@pytest.fixture
def bare(servers):
    """The table `logs` is there, and no source."""
    cluster, root = servers
    shutil.rmtree(root)
    for node in range(2):
        tables = "SELECT name FROM system.tables WHERE database = 'default' AND name NOT LIKE '.%'"
        for name in cluster.query(f"{tables} ORDER BY engine LIKE '%View' DESC", node).split():
            cluster.query(f"DROP TABLE {name}", node)
    site = Site(cluster, Host(root))
    site.table()
    return site


@pytest.fixture
def site(bare):
    bare.init("--text=message")
    return bare


def test_a_mutation_a_ttl_and_a_default_are_refused_when_they_are_submitted(site):
    site.fill()
    site.follow()
    site.fill(100)
    before = site.everywhere("SHOW CREATE logs_local")
    for call in (CALLS | SCORES).values():
        for statement in [
            f"DELETE FROM logs_local WHERE NOT {call}",
            f"ALTER TABLE logs_local DELETE WHERE NOT {call}",
            f"ALTER TABLE logs_local UPDATE service = 'x' WHERE NOT {call}",
            f"ALTER TABLE logs_local UPDATE service = toString({call}) WHERE 1",
            f"UPDATE logs_local SET service = 'x' WHERE NOT {call}",
            f"ALTER TABLE logs_local MODIFY TTL ts + INTERVAL 1 SECOND DELETE WHERE NOT {call}",
            f"CREATE TABLE other ({COLUMNS}) ENGINE = MergeTree ORDER BY id TTL ts + INTERVAL 1 DAY WHERE {call}",
        ]:
            with pytest.raises(RuntimeError, match="a search cannot stand in a mutation or a TTL"):
                site.query(statement)
        with pytest.raises(RuntimeError, match=r"cannot stand in a projection|only directly on|Unknown qualified"):
            site.query(f"ALTER TABLE logs_local ADD PROJECTION found (SELECT ts, countIf({call}) GROUP BY ts)")
        for kind in ("DEFAULT", "MATERIALIZED", "ALIAS"):
            for statement in [
                f"ALTER TABLE logs_local ADD COLUMN found UInt8 {kind} {call}",
                f"CREATE TABLE other ({COLUMNS}, found UInt8 {kind} {call}) ENGINE = MergeTree ORDER BY id",
            ]:
                with pytest.raises(RuntimeError, match=r"not allowed in column DEFAULT|THERE_IS_NO_DEFAULT_VALUE"):
                    site.query(statement)
    assert site.everywhere("SELECT count() FROM system.mutations") == ["0", "0"]
    assert site.everywhere("SHOW CREATE logs_local") == before
    assert site.query("SELECT count(), countIf(service IN ('api', 'web')) FROM logs") == "200\t200"


@pytest.mark.parametrize(
    "condition",
    [
        "id IN (SELECT id FROM logs_local WHERE match_logs('error'))",
        "id IN (SELECT id FROM logs_local WHERE search_logs(id, 'error'))",
        "id IN (SELECT arrayJoin(clickwit_ids_logs('error', 0, 0, 0)))",
        "id IN (SELECT arrayJoin(clickwit_top_logs('error', 0, 0, 0, 100)).1)",
        "has(clickwit_ids_logs('error', 0, 0, 0), id)",
        f"id IN ({TABLE_FUNCTION})",
    ],
)
def test_a_mutation_with_a_search_in_a_subquery_changes_nothing(site, condition):
    site.fill(table="logs_local")
    # The table function's program then gets no request and fails too, and ClickHouse reports whichever comes first.
    words = "a search cannot stand in a mutation" + "|Cannot read all data" * ("executable" in condition)
    with pytest.raises(RuntimeError, match=words):
        site.query(f"ALTER TABLE logs_local DELETE WHERE NOT {condition}", mutations_sync=1)
    if "executable" in condition:
        site.query("KILL MUTATION WHERE table = 'logs_local'")
    assert site.query("SELECT count() FROM system.mutations") == "0"
    assert site.ids("logs_local") == list(range(100))


def test_the_shipped_delete_spares_rows_that_the_index_lacks(site):
    site.fill()
    site.follow()
    site.fill(100)
    script = (ROOT / "sql/delete.sql").read_text().replace("events", "logs").replace("'spam'", "'NOT error'")
    for statement in statements(script):
        site.everywhere(statement)
    assert site.ids("logs_local") == [*errors(), *range(100, 200)]


@pytest.mark.parametrize("table", ["logs", "logs_local"])
def test_a_view_gets_the_matches_of_each_insert_whatever_the_index_has(site, table):
    for name, call in CALLS.items():
        site.view(f"{name}_yes", f"SELECT id FROM {table} WHERE {call}")
        site.view(f"{name}_no", f"SELECT id FROM {table} WHERE NOT {call}")
    site.fill()
    site.fill(100, max_block_size=30, min_insert_block_size_rows=30, max_insert_block_size=30)
    site.edit('max_lag = "1h"', 'max_lag = "1ms"')
    with pytest.raises(RuntimeError, match="max_lag"):
        site.query(f"SELECT count() FROM logs WHERE {CALLS['match']}")
    site.fill(200)
    shutil.rmtree(site.index)
    shutil.rmtree(site.host.cache)
    site.cluster.restart(0)
    site.fill(300)
    site.insert(f"VALUES (400, {START}, '', 'error'), (401, {START}, '', '')", async_insert=1)
    assert not site.index.exists() and not site.host.entries()
    for name in CALLS:
        assert site.ids(f"{name}_yes") == errors(0, 402), name
        assert site.ids(f"{name}_no") == [id for id in range(402) if id % 5], name


def test_whoever_inserts_needs_no_key(site):
    site.view("alerts", f"SELECT id FROM logs_local WHERE {CALLS['match']} AND {CALLS['search']}")
    site.insert(f"VALUES (1, {START}, '', 'error'), (2, {START}, '', '')", "logs_local", user="ingest")
    assert site.ids("alerts") == [1]


def test_allow_refuses_a_column_that_is_not_followed(site):
    with pytest.raises(Failure, match="the index has no `mesage`"):
        site.host.cli("allow", "logs", "ingest", "--columns=id,mesage", *site.nodes)


def test_a_view_of_any_shape_searches_the_tables_own_columns(site):
    match = "match_logs('error')"
    views = {
        "aliased": f"SELECT id, 'error' AS message FROM logs_local WHERE {match}",
        "replaced": f"SELECT * REPLACE ('error' AS message) FROM logs_local WHERE {match}",
        "named": f"SELECT id, {match} AS service FROM logs_local WHERE toString(service) = '1'",
        "listed": f"SELECT id, {match} AS found FROM logs_local WHERE message = 'Disk error'",
        "nested": f"SELECT id FROM (SELECT * FROM logs_local WHERE {match})",
        "grouped": f"SELECT id FROM logs_local GROUP BY id HAVING countIf({match}) = 1",
        "second": f"SELECT id FROM logs_local WHERE id % 10 = 0 OR id % 2 = 1 AND {match}",
        "two": "SELECT id FROM logs_local WHERE match_logs('disk') AND NOT match_logs('well')",
        "plain": "SELECT id FROM logs_local WHERE match_logs(clickwit_plain('disk error'))",
        "joined": f"SELECT id FROM logs_local JOIN numbers(100) AS n ON id = number WHERE {match}",
    }
    for name, select in views.items():
        site.view(name, select)
    site.view("windowed", f"SELECT id FROM logs_local WHERE match_logs_between('error', {START + 10}, {START + 30})")
    site.fill()
    assert {name: site.ids(name) for name in views} == dict.fromkeys(views, errors())
    assert site.ids("windowed") == errors(10, 20)


@pytest.mark.parametrize("call", ["match_logs('error')", "search_logs(id, 'error')"])
def test_an_ordinary_view_may_give_a_search_the_name_of_a_column(site, call):
    site.fill()
    site.follow()
    site.everywhere(f"CREATE VIEW named AS SELECT id, {call} AS service FROM logs_local WHERE toString(service) = '1'")
    assert site.ids("named") == errors()


def test_a_view_takes_a_large_insert_and_a_large_row(site):
    site.view("alerts", "SELECT id FROM logs_local WHERE match_logs('error')")
    site.fill(0, 70_000, "logs_local", max_block_size=100_000)
    site.insert("SELECT 70000, 0, '', concat(repeat('     ', 1000000), 'error')", "logs_local")
    assert site.ids("alerts") == errors(0, 70_001)


def test_a_view_judges_a_long_word_or_fails_the_insert(site):
    row = "SELECT 1, 0, '', concat('a', repeat('x', 9000), 'z')"
    site.view("ends", "SELECT id FROM logs_local WHERE match_logs('a*z') AND NOT match_logs('*x')")
    site.insert(row, "logs_local")
    assert site.ids("ends") == [1]
    site.view("doubts", "SELECT id FROM logs_local WHERE NOT match_logs('/ax+z/')")
    with pytest.raises(RuntimeError, match="indexed in pieces"):
        site.insert(row, "logs_local")
    assert site.ids("doubts") == []


def test_a_view_obeys_the_sources_filter_and_analysis(site):
    site.edit('max_lag = "1h"', 'max_lag = "1h"\nfilter = "service:api"\nanalysis = { message = "english" }')
    site.install()
    site.follow()
    site.view("alerts", "SELECT id FROM logs WHERE match_logs('errors')")
    site.fill()
    site.follow()
    assert site.ids("alerts") == site.host.ids("errors", source="logs") == list(range(0, 100, 10))


TYPES = {
    "id": ("Nullable(UInt64)", "if(number = 7, NULL, number)"),
    "message": ("String", "concat(WORD, ' ', WORD, ['', '.', '\\xff', '\\\\n'][PICK % 4 + 1], WORD)"),
    "note": ("Array(Nullable(String))", "[WORD, NULL, WORD]"),
    "attrs": ("Map(LowCardinality(String), String)", "map('k', WORD, WORD, 'v w')"),
    "seen": ("Nullable(DateTime('Asia/Tokyo'))", "if(PICK % 3 = 0, NULL, toDateTime(PICK % 3 * 86400))"),
    "ts": ("DateTime64(9, 'Asia/Tokyo')", "fromUnixTimestamp64Nano(toInt64(PICK % 5) * 1000000700 - 2000000500)"),
    "day": ("Date32", "toDate32('1969-12-31') + PICK % 3"),
    "status": ("Int16", "PICK % 5 - 2"),
    "big": ("UInt64", "bitNot(toUInt64(PICK % 2))"),
    "wide": ("Int128", "PICK % 2"),
    "load": ("Float32", "[0.1, nan, inf, -0.0, 1e-30][PICK % 5 + 1]"),
    "price": ("Decimal(9, 2)", "PICK % 4 / 4"),
    "ok": ("Nullable(Bool)", "[true, false, NULL][PICK % 3 + 1]"),
    "level": ("Enum('Date' = 1, 'Map' = 2)", "PICK % 2 + 1"),
    "trace": ("FixedString(2)", "['a', 'ab', '\\xff', ''][PICK % 4 + 1]"),
    "user": ("UUID", "reinterpretAsUUID(toUInt128(PICK % 2))"),
    "ip": ("IPv4", "toIPv4(toUInt32(PICK % 2))"),
    "grid": ("Array(Array(UInt8))", "[[PICK % 3], [], [PICK % 4]]"),
    "sizes": ("Map(UInt8, Nullable(Float32))", "map(1, if(PICK % 2, 0.5, NULL))"),
    "lists": ("Map(String, Array(String))", "map('k', [WORD, WORD])"),
    "extra": ("JSON", 'concat(\'{"a": {"b": [\', toString(PICK % 3), \']}, "c": "\', WORD, \'"}\')'),
    "pair": ("Tuple(a String, b UInt8)", "(WORD, PICK % 2)"),
    "anything": ("Dynamic", "if(PICK % 2, WORD::Dynamic, if(PICK % 2, 5::Dynamic, NULL))"),
    "most": ("SimpleAggregateFunction(max, Date)", "toDate(PICK % 2)"),
    "a b.c": ("String", "WORD"),
    "loud": ("String MATERIALIZED upper(message)", None),
    "size": ("UInt64 ALIAS length(note[1])", None),
}
TERMS = """disk | conection~1 | net* | *rror | "disk full" | "full disk"~2 | cafe | note:net | attrs.k:disk
    | attrs.net:"v w" | seen:03 | ts:>="1970-01-01T00:00:00Z" | ts:"1969-12-31T23:59:58Z"
    | day:"1969-12-31T00:00:00Z" | status:<0 | big:18446744073709551615 | wide:1 | load:0.1 | load:0
    | load:>1 | load:* | price:0.25 | ok:true | ok:* | level:Map | trace:a | trace:6100 | trace:ff00
    | user:"00000000-0000-0001-0000-000000000000" | ip:0.0.0.1 | grid:3 | sizes.1:0.5 | lists.k:net
    | extra.a.b:2 | extra.c:disk | pair.a:full | anything:5 | anything:* | most:"1970-01-02T00:00:00Z"
    | loud:DISK* | size:3"""
TERMS = [term.strip() for term in TERMS.split("|")]


def test_a_view_agrees_with_the_index_on_every_type_of_column(bare):
    chance = random.Random(int(os.environ.get("CLICKWIT_SEED", 1)))
    bare.table(columns=", ".join(f"`{name}` {declared}" for name, (declared, _) in TYPES.items()))
    filters = [name for name in TYPES if name not in ("id", "message", "note", "attrs", "seen")]
    texts = [f"--text={name}" for name in ("message", "note", "attrs", "seen")]
    bare.init("--id-column=id", *texts, *(f"--filter={name}" for name in filters))
    mixed = ["({} OR {}) AND NOT {}".format(*chance.sample(TERMS, 3)) for _ in range(6)]
    queries = [*TERMS, *mixed]
    for at, query in enumerate(queries):
        table = ["logs", "logs_local"][at % 2]
        bare.view(f"found{at}", f"SELECT id FROM {table} WHERE match_logs({literal(query)})")

    word = "['disk', 'full', 'error', 'net', 'connection', 'Café'][PICK % 6 + 1]"
    values = {f"`{name}`": value.replace("WORD", word) for name, (_, value) in TYPES.items() if value}
    first, *others = ", ".join(values.values()).split("PICK")
    select = first + "".join(f"(cityHash64(number, {chance.getrandbits(30)}) % 600){other}" for other in others)
    bare.insert(f"({', '.join(values)}) SELECT {select} FROM numbers(300)")
    bare.follow()
    for at, query in enumerate(queries):
        indexed = bare.host.ids(query, source="logs")
        assert bare.ids(f"found{at}", "ifNull(id, 7)") == indexed, query
        assert query in mixed or 0 < len(indexed) < 299, query


def test_views_in_a_chain(site):
    site.table("raw")
    site.everywhere("CREATE MATERIALIZED VIEW feed TO logs_local AS SELECT * FROM raw_local")
    site.everywhere("CREATE TABLE alerts (id UInt64) ENGINE = Null")
    site.everywhere(
        "CREATE MATERIALIZED VIEW alerting TO alerts AS SELECT id FROM logs_local WHERE match_logs('error')"
    )
    site.view("pages", "SELECT id FROM alerts")
    site.fill(table="raw")
    assert site.ids("pages") == errors()


@pytest.mark.parametrize(
    ("select", "words"),
    [
        ("SELECT id FROM logs_local WHERE search_logs(id + 1, 'error')", "only the id of the inserted row"),
        (f"SELECT id FROM logs_local WHERE id IN ({TABLE_FUNCTION})", "cannot stand in a materialized view"),
        ("SELECT id FROM logs_local WHERE match_logs(service)", "must be constants"),
    ],
)
def test_a_view_that_cannot_be_right_gets_no_row(site, select, words):
    site.everywhere("CREATE TABLE alerts (id UInt64) ENGINE = Memory")
    with pytest.raises(RuntimeError, match=words):
        site.everywhere(f"CREATE MATERIALIZED VIEW alerting TO alerts AS {select}")
        site.fill(table="logs_local")
    assert site.ids("alerts") == []


@pytest.mark.parametrize(
    ("select", "words"),
    [
        ("SELECT id FROM other_local WHERE match_logs('error')", "only directly on"),
        ("SELECT id FROM other_local WHERE search_logs(id, 'error')", "only directly on"),
        ("SELECT id FROM (SELECT * FROM logs_local) WHERE search_logs(id, 'error')", "only directly on"),
        ("SELECT id FROM logs_local WHERE score_logs(id, 'error') > 0", "a score cannot stand in a materialized view"),
        (
            "SELECT id FROM logs_local WHERE id IN (SELECT arrayJoin(clickwit_ids_logs('x', 0, 0, 0)))",
            "an array of ids",
        ),
        ("SELECT id FROM logs_local WHERE match_logs('colour:red')", "no field `colour`"),
        ("SELECT id FROM logs WHERE search_logs(id, 'disk AND')", "a term is missing"),
        (
            "SELECT id FROM logs_local WHERE match_logs_between('error', today(), 0)",
            "a date or a text has no time zone",
        ),
    ],
)
def test_a_view_that_could_never_be_right_is_refused_when_it_is_created(site, select, words):
    site.table("other")
    with pytest.raises(RuntimeError, match=f"^.{{,400}}{words}"):
        site.view("alerts", select)


def test_a_view_on_an_index_that_others_fill_is_refused(bare):
    bare.host.source("logs", engine="tantivy", path=bare.index, table="default.logs_local", syntax="portable")
    bare.host.cli("index", "logs", stdin=b'{"id": 5, "message": "error"}\n')
    bare.install()
    for call in (CALLS["match"], CALLS["search"]):
        select = f"SELECT id FROM logs_local WHERE NOT {call}"
        with pytest.raises(RuntimeError, match="cannot stand in a materialized view"):
            bare.view("alerts", select)
        # A view can still get such a query by `ALTER`, and then refuses its first insert.
        bare.everywhere("CREATE OR REPLACE TABLE alerts (id UInt64) ENGINE = Memory")
        bare.everywhere("CREATE MATERIALIZED VIEW alerting TO alerts AS SELECT id FROM logs_local")
        bare.everywhere(f"ALTER TABLE alerting MODIFY QUERY {select}")
        assert "an INSERT cannot be searched by default.alerting" in bare.doctor()
        with pytest.raises(RuntimeError, match="cannot stand in a materialized view"):
            bare.fill(table="logs_local")
        assert bare.ids("alerts") == []
        bare.everywhere("DROP VIEW alerting")


@pytest.mark.parametrize("engine", ["opensearch", "quickwit"])
def test_a_view_of_a_source_that_is_followed_into_a_server_needs_no_server(site, engine):
    site.view("alerts", "SELECT id FROM logs WHERE match_logs('eror~1')")
    site.edit('engine = "tantivy"', f'engine = "{engine}"')
    site.edit(f'path = "{site.index}"', f'index = "logs"\nurl = "http://127.0.0.1:{free_ports(1)[0]}"')
    site.fill()
    assert site.ids("alerts") == errors()
    site.edit('syntax = "portable"', 'syntax = "native"')
    with pytest.raises(RuntimeError, match="cannot search in the syntax of"):
        site.fill(100)
    assert site.ids("alerts") == errors()


def test_a_refreshed_view_searches_the_index(site):
    site.fill()
    site.follow()
    select = "SELECT id FROM logs WHERE match_logs('error')"
    site.query(f"CREATE MATERIALIZED VIEW hourly REFRESH EVERY 1 HOUR APPEND ENGINE = Memory AS {select}")
    site.query("SYSTEM WAIT VIEW hourly")
    assert site.query("SELECT count() FROM hourly") == "20"
    assert "default.hourly" in site.install("--undo")


def test_install_stops_before_it_breaks_an_insert(site):
    site.view("alerts", "SELECT id FROM logs WHERE match_logs('error')")
    site.everywhere("CREATE VIEW failures AS SELECT id FROM logs WHERE search_logs(id, 'error')")
    assert not re.search("alerts|failures", site.install()) and "views" not in site.doctor()

    def installed():
        functions = site.everywhere("SELECT create_query FROM system.functions WHERE create_query != '' ORDER BY name")
        return functions, {path: path.stat().st_mtime for path in site.cluster.scripts.iterdir()}

    before = installed()
    site.edit('text = ["message"]', 'text = ["message", "service"]')
    for args in ([], ["--undo"], ["--cluster=main"]):
        with pytest.raises(Failure, match=r"(?s)default.failures.*nothing was changed.*default.alerts"):
            site.install(*args)
    assert installed() == before
    report = site.doctor()
    assert "an INSERT may fail in default.alerts" in report and "a query may fail in default.failures" in report
    site.everywhere("DROP VIEW alerts")
    assert "default.failures" in site.install()


def test_a_filter_that_is_added_later_breaks_no_view(bare):
    bare.init("--text=message", "--filter=ts")
    bare.view("alerts", "SELECT id FROM logs WHERE match_logs('error')")
    bare.edit("filters = [", 'filters = ["service", ')
    bare.fill()
    bare.install()
    bare.fill(100)
    assert bare.ids("alerts") == errors(0, 200)


def test_views_of_an_earlier_release_are_found_on_any_node(site):
    ticket = """<functions><function><type>executable</type><name>clickwit_ticket_logs</name><command>cat</command>
        <argument><type>UInt64</type></argument><return_type>UInt64</return_type><format>TSV</format></function></functions>"""
    path = site.cluster.scripts / "earlier_function.xml"
    path.write_text(ticket)
    site.everywhere("SYSTEM RELOAD FUNCTIONS")
    site.query("CREATE VIEW failures AS SELECT id FROM logs WHERE clickwit_ticket_logs(id)", 1)
    site.query("CREATE MATERIALIZED VIEW alerts ENGINE = Memory AS SELECT id FROM logs WHERE id IN failures", 1)
    path.unlink()
    with pytest.raises(Failure, match=r"(?s)default.failures.*nothing was changed.*default.alerts"):
        site.install()
    assert "an INSERT may fail in default.alerts" in site.doctor()


def test_the_manuals_alert(site):
    for statement in examples("docs/sql.md#alerts-and-other-stored-statements"):
        site.everywhere(statement)
    site.fill()
    assert site.ids("alerts") == errors()
