"""The SQL forms, on a real cluster of three nodes that share one host's cache."""

import re

import pytest

from testbed import ROOT
from testbed.deployment import Deployment, examples, literal, statements
from testbed.product import Host
from testbed.quickwit import StandIn, field, index_config

WEIGHTS = [1, 2, 1]
ROWS, MATCHES = 3000, 300
T0 = 1_767_225_600
SETTINGS = "SETTINGS check_exit_code = 1, command_read_timeout = 310000"


def table_function(request="'error', shardNum()", form="Native", source="events", id_type="UInt64"):
    row = f"(SELECT {request}, clickwit_key_{source}())"
    call = f"'clickwit-udf {source} --format {form}', {form}, 'id {id_type}', {row}, {SETTINGS}"
    return f"(SELECT id FROM executable({call}))"


FORMS = {
    "function": "search_events(id, 'error')",
    "pooled": "search_pooled(id, 'error')",
    "all": "search_events_all(id, 'error')",
    "Native": f"id IN {table_function()}",
    "RowBinary": f"id IN {table_function(form='RowBinary')}",
}


@pytest.fixture(scope="module")
def quickwit():
    with StandIn("0.9.0") as engine:
        engine.create_index(index_config("events", [field("user_id", "u64")]))
        body = {0: "disk error", 1: "spam"}
        rows = ({"id": n, "ts": T0 + n, "user_id": n % 37, "body": body.get(n % 10, "fine")} for n in range(ROWS))
        engine.ingest("events", rows)
        yield engine


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, quickwit):
    """`events` is sharded by its id. `by_user` and `anywhere` have the same rows, sharded otherwise."""
    root = tmp_path_factory.mktemp("sql")
    host = Host(root / "host")
    host.set("cache", ttl="1h")
    source = quickwit.source("events") | {"shard_weights": WEIGHTS}
    host.source("events", **source, sharding_key="cityHash64(id)", table="default.events")
    host.source("pooled", **source, sharding_key="cityHash64(id)")
    host.source("anywhere", **source, sharding_key="rand()")
    user = {"name": "user_id", "type": "UInt64"}
    host.source("by_user", **source, sharding_key="cityHash64(user_id)", sharding_field=user)
    with Deployment(root, WEIGHTS, [host]) as cluster:
        for table, key in [("events", "cityHash64(id)"), ("by_user", "cityHash64(user_id)"), ("anywhere", "rand()")]:
            cluster.table(table, "id UInt64, ts DateTime, user_id UInt64", key, granule=64)
            cluster.insert(table, f"SELECT number, {T0} + number, number % 37 FROM numbers({ROWS})")
            cluster.install(table)
        cluster.install("pooled", pooled=True)
        cluster.everywhere("CREATE VIEW events_view AS SELECT * FROM events")
        yield cluster


def cold(cluster, quickwit):
    cluster.hosts[0].cli("cache", "clear")
    quickwit.reset_counts()


@pytest.mark.parametrize("local_first", [0, 1])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_finds_every_row_with_one_search(cluster, quickwit, form, local_first):
    cold(cluster, quickwit)
    for node in range(3):
        sql = f"SELECT count(), sum(id) FROM events WHERE {FORMS[form]}"
        assert cluster.query(sql, node, prefer_localhost_replica=local_first) == f"{MATCHES}\t{sum(range(0, ROWS, 10))}"
    assert (quickwit.searches, quickwit.ids_returned) == (1, MATCHES)


@pytest.mark.parametrize("form", ["function", "Native", "RowBinary"])
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT count() FROM events WHERE NOT ({})", ROWS - MATCHES),
        ("SELECT count() FROM events WHERE id = 1 OR {}", MATCHES + 1),
        ("SELECT count() FROM events PREWHERE {}", MATCHES),
        ("SELECT count() FROM events_view WHERE {}", MATCHES),
        ("SELECT count() FROM (SELECT id FROM events) WHERE {}", MATCHES),
        ("WITH found AS (SELECT id FROM events WHERE {}) SELECT count() FROM found", MATCHES),
        ("SELECT count() FROM events WHERE {} SETTINGS prefer_global_in_and_join = 1", MATCHES),
        ("SELECT count() FROM events WHERE id IN (10, 11) AND {} SETTINGS optimize_skip_unused_shards = 1", 1),
        ("SELECT count() FROM (SELECT * FROM events WHERE {}) a JOIN by_user b ON a.id = b.id", MATCHES),
        ("SELECT count() FROM (SELECT number AS id FROM numbers(3000)) WHERE {}", MATCHES),
    ],
)
def test_forms_that_are_right(cluster, form, sql, expected):
    assert int(cluster.query(sql.format(FORMS[form]))) == expected


@pytest.fixture(scope="module")
def detours(cluster):
    cluster.everywhere("CREATE TABLE outer AS events ENGINE = Distributed(main, default, by_user, rand())")
    ports = cluster.query("SELECT port FROM system.clusters WHERE cluster = 'main' ORDER BY shard_num DESC").split()
    return ",".join(f"127.0.0.1:{port}" for port in ports)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("events_view a JOIN by_user b ON a.id = b.id WHERE {}(a.id, 'error')", MATCHES),
        ("by_user a GLOBAL JOIN events b ON a.id = b.id WHERE {}(b.id, 'error')", MATCHES),
        ("by_user WHERE {}(id, 'error')", MATCHES),
        ("anywhere WHERE {}(id, 'error')", MATCHES),
        ("merge('^(events|by_user)$') WHERE {}(id, 'error')", 2 * MATCHES),
        ("remote('REVERSED', default, events_local) WHERE {}(id, 'error')", MATCHES),
        ("cluster(main, default, by_user_local) WHERE {}(id, 'error')", MATCHES),
        ("cluster(main, default, events) WHERE {}(id, 'error')", 3 * MATCHES),
        ("outer WHERE {}(id, 'error')", 3 * MATCHES),
    ],
)
def test_the_functions_are_right_on_rows_that_lie_elsewhere(cluster, detours, source, expected):
    sql = "SELECT count() FROM " + source.replace("REVERSED", detours)
    assert int(cluster.query(sql.format("search_events_all"))) == expected
    assert int(cluster.query(sql.format("search_events"))) == expected


def test_the_table_function_loses_rows_that_lie_elsewhere(cluster):
    assert int(cluster.query(f"SELECT count() FROM by_user WHERE {FORMS['Native']}")) < MATCHES


def test_the_only_match_is_found_on_the_wrong_shard(cluster):
    cluster.table("sparse", "id UInt64", "0")
    [shard] = [shard for shard in (1, 2, 3) if 10 in cluster.hosts[0].ids("id:10", shard)]
    cluster.query("INSERT INTO sparse_local VALUES (10)", shard % 3)
    assert cluster.query("SELECT count() FROM sparse WHERE search_events(id, 'id:10')") == "1"
    assert cluster.query("SELECT count() FROM sparse WHERE search_events_all(id, 'id:10')") == "1"


@pytest.mark.parametrize("form", FORMS)
def test_the_primary_index_is_used(cluster, form):
    sql = f"SELECT sum(user_id) FROM events WHERE {FORMS[form].replace('error', 'id:20')} FORMAT JSON"
    assert 0 < int(re.search(r'"rows_read": (\d+)', cluster.query(sql))[1]) < ROWS / 5


def test_tables_sharded_by_another_column_or_at_random(cluster):
    assert int(cluster.query("SELECT count() FROM by_user WHERE search_by_user(id, 'error')")) == MATCHES
    assert sum(len(cluster.hosts[0].ids("error", shard, source="by_user")) for shard in (1, 2, 3)) == MATCHES
    assert int(cluster.query("SELECT count() FROM anywhere WHERE search_anywhere(id, 'error')")) == MATCHES
    assert int(cluster.query("SELECT count() FROM events WHERE search_by_user(id, 'error')")) == MATCHES


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        (f"toDateTime({T0 + 10})", f"toDateTime({T0 + 40})", 3),
        (f"{T0 + 10}", f"toInt64({T0 + 41})", 4),
        (f"toDateTime64({T0 + 10}.5, 3)", f"toDateTime64({T0 + 40}.25, 6, 'Asia/Tokyo')", 4),
        ("toDateTime('2026-01-01 00:00:00')", "4294967295", MATCHES),
        ("0", f"toDateTime({T0 + 1}, 'UTC')", 1),
    ],
)
def test_a_window_may_be_of_any_type_of_time(cluster, since, until, expected):
    request = f"toLowCardinality(toNullable('error')), toNullable(shardNum()), {since}, {until}"
    for condition in (f"id IN {table_function(request)}", f"search_events_between(id, 'error', {since}, {until})"):
        assert int(cluster.query(f"SELECT count() FROM events WHERE {condition}", session_timezone="UTC")) == expected


@pytest.mark.parametrize(
    ("since", "until", "cause"),
    [
        ("toDate('2026-01-01')", "0", "has no time zone"),
        ("0", "toNullable(toDate32('2149-06-06'))", "has no time zone"),
        ("toDateTime64('1969-12-31 00:00:00', 3)", "0", "from 1970 to 2106|not between 0 and"),
        ("1", "toDateTime64('2110-01-01 00:00:00', 0)", "from 1970 to 2106|not between 0 and"),
        (f"{T0}000", f"{T0 + 40}000", "from 1970 to 2106|not between 0 and"),
        ("-1", "0", "from 1970 to 2106|not between 0 and"),
    ],
)
def test_a_bound_that_could_be_misread_is_refused(cluster, since, until, cause):
    request = f"'error', shardNum(), {since}, {until}"
    for condition in (f"id IN {table_function(request)}", f"search_events_between(id, 'error', {since}, {until})"):
        with pytest.raises(RuntimeError) as error:
            cluster.query(f"SELECT count() FROM events WHERE {condition}")
        # The error goes on to quote the SQL, which holds every message.
        assert re.search(cause, str(error.value)[:400])


def test_a_bound_as_text_needs_its_time_zone(cluster):
    bounds = ["'2026-01-01 09:00:10'", "'2026-01-01 09:00:40'"]
    sql = "SELECT count() FROM events WHERE search_events_between(id, 'error', {}, {})"
    assert int(cluster.query(sql.format(*(f"toDateTime({bound}, 'Asia/Tokyo')" for bound in bounds)))) == 3
    with pytest.raises(RuntimeError, match=r"^.{,60}a date or a text has no time zone"):
        cluster.query(sql.format(*bounds))


@pytest.mark.parametrize("change", [{"shard_weights": [1, 1, 1]}, {"sharding_key": "id"}])
def test_a_function_follows_a_placement_that_changed_after_it_was_made(cluster, change):
    host = cluster.hosts[0]
    host.source("changed", **host.tables["source.events"])
    cluster.install("changed")
    host.source("changed", **change)
    assert int(cluster.query("SELECT count() FROM events WHERE search_changed(id, 'error')")) == MATCHES


@pytest.mark.parametrize("pooled", [False, True])
def test_each_function_refuses_an_id_type_that_changed_after_it_was_made(cluster, pooled):
    host = cluster.hosts[0]
    host.source("changed", **host.tables["source.events"])
    cluster.install("changed", pooled)
    host.source("changed", id_type="UInt32")
    calls = [f"{name}(id, 'error')" for name in ("search_changed", "search_changed_all", "score_changed")]
    for call in [*calls, "length(clickwit_top_changed('error', 0, 0, 0, 3))"]:
        with pytest.raises(RuntimeError, match="made for another `id_type`"):
            cluster.query(f"SELECT count() FROM events WHERE {call} > 0")


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN", "GLOBAL JOIN"])
@pytest.mark.parametrize("clause", ["WHERE", "PREWHERE"])
def test_a_join_on_the_id(cluster, join, clause):
    joined = f"a {join} (SELECT number AS id FROM numbers({ROWS})) b ON a.id = b.id"
    assert int(cluster.query(f"SELECT count() FROM events {joined} {clause} search_events(a.id, 'error')")) == MATCHES


def test_a_search_of_any_length_may_stand_in_an_aggregate(cluster):
    for repeats in (*range(12), 40):
        counted = f"countIf(search_events(id, '*{' OR absent' * repeats}'))"
        assert int(cluster.query(f"SELECT {counted} FROM events")) == ROWS


def test_a_null_id_matches_nothing_and_is_kept_under_not(cluster):
    assert cluster.query("SELECT search_events(NULL, '*'), NOT search_events(NULL, '*')") == "0\t1"
    assert cluster.query("SELECT countIf(NOT search_events(nullIf(id, 10), '*')) FROM events") == "1"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("search_events(id)", "expect 2 arguments"),
        ("search_events('error', id)", "the first argument must be the id"),
        ("search_events(id, toString(user_id))", "must be constants"),
        ("search_events(id, NULL)", "NULL"),
    ],
)
def test_a_wrong_call_gets_an_error_that_starts_with_its_cause(cluster, call, cause):
    with pytest.raises(RuntimeError) as error:
        cluster.query(f"SELECT count() FROM events WHERE {call}")
    assert cause in str(error.value)[:250]


@pytest.mark.parametrize("text", ["it's", 'say "hi"', "tab\tnew\nline", "a&b=c#d%20+", "back\\slash", "ошибка 错误 🔥"])
def test_query_text_reaches_the_engine_as_it_is(cluster, quickwit, text):
    phrase = '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
    for form in ("function", "Native", "RowBinary"):
        cold(cluster, quickwit)
        cluster.query(f"SELECT count() FROM events WHERE {FORMS[form].replace(literal('error'), literal(phrase))}")
        assert any(repr(phrase) in repr(request.body) for request in quickwit.requests)


def test_readonly_users_can_call_the_function(cluster):
    assert int(cluster.query(f"SELECT count() FROM events WHERE {FORMS['function']}", readonly=1)) == MATCHES


def test_the_shipped_examples_are_what_clickwit_writes(cluster):
    def generated(*options):
        return cluster.hosts[0].cli("--config", ROOT / "udf_configs/clickwit.toml", "sql", "events", *options)

    assert (ROOT / "sql/functions.sql").read_text() == generated()
    assert (ROOT / "udf_configs/clickwit_events_function.xml").read_text() == generated("--xml")


def test_the_shipped_table_functions_and_view(cluster):
    queries = statements((ROOT / "sql/table_function.sql").read_text())
    cluster.everywhere(*statements((ROOT / "sql/view.sql").read_text()))
    queries.append("SELECT count() FROM events WHERE id IN (SELECT id FROM events_matching(q = 'disk AND error'))")
    assert [int(cluster.query(sql)) for sql in queries] == [MATCHES] * 3


def test_nothing_that_is_shipped_loses_a_row_that_was_copied_between_distributed_tables(cluster):
    cluster.table("copied", "id UInt64, ts DateTime, user_id UInt64, likes UInt32", "cityHash64(id)")
    # Each shard keeps the rows that it has, whatever the new table's key says.
    cluster.insert("copied", "SELECT *, 1 FROM by_user", parallel_distributed_insert_select=2)
    assert int(cluster.query(f"SELECT count() FROM copied WHERE {FORMS['Native']}")) < MATCHES

    cluster.everywhere(*statements((ROOT / "sql/view.sql").read_text()))
    printed = re.search(r"executable\(.*?\d\)$", cluster.hosts[0].cli("sql", "events"), re.M | re.S)[0]
    printed = printed.replace("\n--", "").replace("'text'", "'error'")
    queries = [
        sql for name in ("table_function", "range_step") for sql in statements((ROOT / f"sql/{name}.sql").read_text())
    ]
    queries += [*examples("docs/sql.md#the-table-function"), *examples("docs/sql.md#time-windows")[1:]]
    queries += [
        f"SELECT count() FROM events WHERE id IN (SELECT id FROM {ids})"
        for ids in (printed, "events_matching(q = 'error')")
    ]
    values = {"query": "error", "id_type": "UInt64", "low": r"\N", "high": r"\N", "since": T0, "until": T0 + ROWS}
    for sql in queries:
        on_copy, count = re.subn(r"FROM events\b", "FROM copied", sql)
        found = cluster.query(on_copy, **{f"param_{name}": value for name, value in values.items()})
        assert (count, int(found.split()[0])) == (1, MATCHES), sql


def test_no_recipe_or_example_passes_a_shards_number():
    # The functions tell a lookup where a row lies, and it finds the row's id wherever that belongs.
    recipes = [path.read_text() for path in ROOT.glob("sql/*") if path.name != "functions.sql"]
    pages = [sql for page in ROOT.glob("docs/*.md") for sql in examples(f"docs/{page.name}")]
    assert [sql for sql in [*recipes, *pages, *examples("README.md")] if "shardNum" in sql] == []


def test_the_manuals_queries(cluster):
    of_user_7 = sum(n % 10 != 1 for n in range(7, ROWS, 37))
    expected = [MATCHES, of_user_7, MATCHES, 370, MATCHES, MATCHES]
    # Other tests run these, on a table that has times and on one that is followed.
    others = examples("docs/sql.md#time-windows") + examples("docs/sql.md#alerts-and-other-stored-statements")
    assert [int(cluster.query(sql)) for sql in examples("docs/sql.md") if sql not in others] == expected


@pytest.mark.parametrize("sql", ["SELECT countIf({}) FROM events", "SELECT sum({}) FROM (SELECT * FROM events)"])
def test_outside_where(cluster, sql):
    assert [int(cluster.query(sql.format(FORMS[form]))) for form in ("Native", "function")] == [MATCHES] * 2


def test_the_shipped_delete(cluster):
    cluster.table("mail", "id UInt64", "cityHash64(id)")
    cluster.insert("mail", f"SELECT number FROM numbers({ROWS})")
    for sql in statements((ROOT / "sql/delete.sql").read_text().replace("events_local", "mail_local")):
        cluster.everywhere(sql)
    assert cluster.query("SELECT count(), countIf(id % 10 = 1) FROM mail") == f"{ROWS - MATCHES}\t0"


@pytest.mark.parametrize(
    ("id_type", "value", "key"),
    [
        ("UInt64", "bitNot(number)", "murmurHash3_64(id)"),
        ("UInt32", "4294967295 - number", "intHash32(id) % 7"),
        ("Int64", "150 - number", "id"),
        ("Int32", "150 - number", "intDiv(id, 3)"),
        ("UUID", "reinterpretAsUUID(MD5(toString(number)))", "cityHash64(id)"),
        ("String", "repeat(concat('é', toString(number)), number % 20)", "sipHash64(id)"),
    ],
)
def test_every_id_type_lands_where_distributed_puts_it(cluster, id_type, value, key):
    host, name = cluster.hosts[0], f"typed_{id_type}"
    cluster.table(name, f"id {id_type}", key)
    cluster.insert(name, f"SELECT {value} FROM numbers(300)")
    host.source(name, engine="tantivy", path=name, id_type=id_type, sharding_key=key, shard_weights=WEIGHTS)
    host.cli("index", name, stdin=cluster.query(f"SELECT id, 'word' AS body FROM {name} FORMAT JSONEachRow").encode())
    cluster.install(name)
    searches = [table_function("'word', shardNum()", form, name, id_type) for form in ("Native", "RowBinary")]
    for condition in [f"search_{name}(id, 'word')", *(f"id IN {search}" for search in searches)]:
        assert cluster.query(f"SELECT count() FROM {name} WHERE {condition}") == "300"
    held = [int(count) for count in cluster.everywhere(f"SELECT uniqExact(id) FROM {name}_local")]
    assert [len(host.ids("word", shard, source=name)) for shard in (1, 2, 3)] == held
