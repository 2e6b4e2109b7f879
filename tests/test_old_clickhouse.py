"""Each cell of the tables in `docs/install.md#clickhouse-versions`. A form is right or an error, never short."""

import json
import re
import shutil

import pytest

from testbed import ROOT
from testbed.deployment import Deployment, statements
from testbed.manual import anchor, passage
from testbed.old_clickhouse import CHDB, OldDeployment
from testbed.product import Host
from testbed.quickwit import StandIn, index_config

RELEASES = ["24.8", "25.8", "26.11"]
ROWS, START, QUERY = 600, 1_700_000_000, "disk AND error"
MATCHES = range(0, ROWS, 3)
# The shorter a document, the better its score, and ties go by id.
BEST = sorted(MATCHES, key=lambda n: (n // 3 % 40, n))[:30]
PARAMETERS = {"query": QUERY, "id_type": "UInt64", "top": len(BEST), "size": 8, "steps": 3, "low": 30, "high": 90}
PARAMETERS |= {"category": "3", "skip": 0}


def cells(heading):
    """(form, release, cell) for the table below `heading`."""
    section = passage(f"docs/install.md#{anchor(heading)}")
    head, _, *rows = ([cell.strip() for cell in row.split("|")] for row in re.findall(r"^\|(.*)\|$", section, re.M))
    assert head[1:] == RELEASES
    return {(row[0], release): cell for row in rows for release, cell in zip(RELEASES, row[1:], strict=True)}


[RANKED_JOIN] = statements((ROOT / "tests/data/ranked_join.sql").read_text())


def shipped(name):
    return statements((ROOT / f"sql/{name}.sql").read_text())


def counted(condition, count=None, table="events"):
    return [f"SELECT count() FROM {table} WHERE {condition}"], [len(MATCHES) if count is None else count]


def table_function(form, query=QUERY, settings=""):
    program = f"'clickwit-udf events --format {form}', {form}, 'id UInt64'"
    return (
        f"id IN (SELECT id FROM executable({program}, (SELECT '{query}', shardNum(), clickwit_key_events()){settings}))"
    )


def ids_function(source, query=QUERY):
    return f"SELECT arrayJoin(clickwit_ids_{source}('{query}', 0, 0, 0))"


def functions(source):
    return {
        "`clickwit_ids_events`": counted(f"id IN ({ids_function(source)})"),
        "`clickwit_top_events`": ([RANKED_JOIN.replace("_top_events", f"_top_{source}")], BEST),
    }


# Each form's statements, and the first column of what the last one must give.
FORMS = {
    **functions("events"),
    **{f"{name}, pooled": form for name, form in functions("pooled").items()},
    "the table function in Native": (shipped("table_function")[:1], [len(MATCHES)]),
    "the table function in RowBinary": (shipped("table_function")[1:], [len(MATCHES)]),
    "the table function with `shardNum()`": counted(table_function("Native")),
    "`sql/view.sql`": counted(f"id IN (SELECT id FROM events_matching(q = '{QUERY}'))"),
    # Every row has the same weight, and the categories take turns, so neither recipe changes the order.
    "`sql/rerank.sql`": (shipped("rerank"), BEST[:8]),
    "`sql/ranked_page.sql`": (shipped("ranked_page"), [3]),
    "`sql/varied_page.sql`": (shipped("varied_page"), BEST[:8]),
    "`sql/range_bounds.sql`": (shipped("range_bounds"), [r"\N", MATCHES[66], MATCHES[133]]),
    "`sql/range_step.sql`": (shipped("range_step"), [20]),
    "`sql/range_join.sql`": ([*shipped("range_join"), "SELECT id FROM matches ORDER BY id"], range(30, 90, 3)),
    "`sql/delete.sql`": (
        [*(sql.replace("events_local", "mail") for sql in shipped("delete")), "SELECT id FROM mail ORDER BY id"],
        [n for n in range(ROWS) if n % 7],
    ),
}
# `logs` has so many rows, sorted by service and time, and `by_id` has the same ones sorted by the id.
LOGS = 40_000
FEW, MANY = range(7, LOGS, 9001), range(20_000, 23_000)
VIEW = "CREATE OR REPLACE VIEW v AS SELECT * FROM {}; SELECT count() FROM v"
# Each use of the functions, with `{}` for the search, and how many rows it finds.
USES = {
    "`search_events` in `WHERE`": ("SELECT count() FROM by_id WHERE search_by_id(id, {})", len),
    "`search_events_all`, its other name": ("SELECT count() FROM by_id WHERE search_by_id_all(id, {})", len),
    "`search_events` in `countIf`": ("SELECT countIf(search_by_id(id, {})) FROM by_id", len),
    "`search_events` in a view": (VIEW.format("by_id WHERE search_by_id(id, {})"), len),
    "`match_events` in `WHERE`": ("SELECT count() FROM LOCAL WHERE match_logs({})", len),
    "`WHERE NOT`": ("SELECT count() FROM logs WHERE NOT match_logs({})", lambda ids: LOGS - len(ids)),
    "`PREWHERE`": ("SELECT count() FROM LOCAL PREWHERE match_logs({})", len),
    "`countIf`": ("SELECT countIf(match_logs({})) FROM logs", len),
    "`GROUP BY`": ("SELECT count() FROM logs GROUP BY match_logs({}) ORDER BY 1 LIMIT 1", len),
    "an alias that hides a column": ("WITH toDateTime(0) AS ts SELECT count() FROM LOCAL WHERE match_logs({})", len),
    "a view": (VIEW.format("LOCAL WHERE match_logs({})"), len),
    "above a subquery": ("SELECT count() FROM (SELECT * REPLACE 'x' AS service FROM LOCAL) WHERE match_logs({})", len),
    "`search_events_between`": (
        "SELECT count() FROM by_id "
        f"WHERE search_by_id_between(id, {{}}, {START + 8}, toDateTime64({START + 21_000}.5, 3))",
        lambda ids: sum(8 <= id <= 21_000 for id in ids),
    ),
    "`score_events`": ("SELECT countIf(score_by_id(id, {}) > 0) FROM by_id", len),
}
ALL_TIME = "since = '0', until = '0'"
ANSWERS = {
    "`count_events`": ("SELECT count_logs('many')", [len(MANY)]),
    "`counts_events`": (
        f"SELECT count FROM VIEWS.counts_logs(query = 'few', by = 'service', seconds = 0, {ALL_TIME}) ORDER BY keys",
        [1, 1, 1, 2],
    ),
    "`newest_events`": (f"SELECT id FROM VIEWS.newest_logs(query = 'few', k = 3, {ALL_TIME})", FEW[:1:-1]),
    "`best_events`": (f"SELECT id FROM VIEWS.best_logs(query = 'few', k = 3, {ALL_TIME})", FEW[:3]),
    "`newest_events_page`": (
        f"SELECT id FROM VIEWS.newest_logs_page(query = 'few', k = 3, after = '', {ALL_TIME})",
        FEW[:1:-1],
    ),
    "a view without some of its parameters": ("SELECT count FROM VIEWS.counts_logs(query = 'few')", [len(FEW)]),
}
SHIPPED = ", SETTINGS check_exit_code = 1"
FAILING = {
    "`search_events`": "search_events(id, 'nowhere:x')",
    "`clickwit_ids_events`": f"id IN ({ids_function('events', 'nowhere:x')})",
    "`clickwit_ids_events`, pooled": f"id IN ({ids_function('pooled', 'nowhere:x')})",
    "Native": table_function("Native", "nowhere:x", SHIPPED),
    "Native, without `SETTINGS`": table_function("Native", "nowhere:x"),
    "RowBinary": table_function("RowBinary", "nowhere:x", SHIPPED),
    "RowBinary, without `SETTINGS`": table_function("RowBinary", "nowhere:x"),
}


@pytest.fixture(scope="module")
def engine():
    def body(n):
        return "disk error " * (n in MATCHES) + ("spam " if n % 7 == 0 else "ham ") + "pad " * (n // 3 % 40)

    with StandIn() as engine:
        engine.create_index(index_config("events"))
        engine.ingest("events", ({"id": n, "ts": START + n, "body": body(n)} for n in range(ROWS)))
        yield engine


@pytest.fixture(
    scope="module", params=[pytest.param(each, marks=[pytest.mark.extended] * (each in CHDB)) for each in RELEASES]
)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def cluster(release, engine, tmp_path_factory):
    root = tmp_path_factory.mktemp("versions")
    host = Host(root / "host")
    for name in ("events", "pooled"):
        host.source(name, **engine.source("events"), sharding_key="cityHash64(id)", shard_weights=[1, 1], ttl="1h")
    shape = (root, [1, 1], [host])
    with OldDeployment(release, *shape) if release in CHDB else Deployment(*shape) as cluster:
        assert cluster.query("SELECT version()").startswith(f"{release}.")
        cluster.install("events")
        cluster.install("pooled", pooled=True)
        cluster.table("events", "id UInt64, category String, likes UInt32", "cityHash64(id)")
        cluster.insert("events", f"SELECT number, toString(number), 1 FROM numbers({ROWS})")
        cluster.table("details", "id UInt64, detail UInt32", "detail")
        cluster.insert("details", f"SELECT number, number FROM numbers({ROWS})")
        cluster.query("CREATE TABLE matches (id UInt64, likes UInt32, detail UInt32) ENGINE = MergeTree ORDER BY id")
        cluster.query(f"CREATE TABLE mail ENGINE = MergeTree ORDER BY id AS SELECT number id FROM numbers({ROWS})")
        add_logs(cluster, host)
        yield cluster


def add_logs(cluster, host):
    keys = {"engine": "tantivy", "path": "logs", "time_field": "ts", "ttl": "1h"}
    keys |= {"sharding_key": "cityHash64(id)", "shard_weights": [1, 1]}
    cover = [{"column": "service", "type": "String"}, {"column": "ts", "type": "DateTime"}]
    database, local = ("kept", "logs_rows") if isinstance(cluster, OldDeployment) else ("default", "logs_local")
    covered = {"cover": cover, "table": f"{database}.logs", "local_table": f"{database}.{local}"}
    for name, order, more in [("by_id", "id", {}), ("logs", "service, ts", covered)]:
        host.source(name, **keys, **more)
        cluster.install(name)
        cluster.table(name, "id UInt64, service String, ts DateTime", "cityHash64(id)", order, granule=64)
        cluster.insert(name, f"SELECT number, 's' || toString(number % 4), {START} + number FROM numbers({LOGS})")
    matches = [(word, id) for word, ids in [("few", FEW), ("many", MANY)] for id in ids]
    rows = (json.dumps({"id": id, "service": f"s{id % 4}", "ts": START + id, "body": word}) for word, id in matches)
    host.cli("index", "logs", "--keyword", "service", stdin="\n".join(rows).encode())


def test_the_tables_have_a_row_for_each_form_and_file():
    assert {form for form, _ in cells("Forms")} == FORMS.keys()
    assert {use for use, _ in cells("The functions")} == USES.keys()
    assert {answer for answer, _ in cells("Counts and pages")} == ANSWERS.keys()
    assert {form for form, _ in cells("Failures")} == FAILING.keys()
    named = {"functions.sql", "table_function.sql", *re.findall(r"`sql/(.*?)`", " ".join(FORMS))}
    # That one is for 26.11 alone, and has its own tests.
    assert named | {"results_page.sql"} == {path.name for path in ROOT.glob("sql/*")}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_does_what_its_cell_says(cluster, release, form):
    def bytes_withheld():
        stats = cluster.hosts[0].stats()
        return stats["bytes_saved"] + stats["bytes_fetched"] - stats["bytes_sent"]

    (script, expected), before = FORMS[form], bytes_withheld()
    try:
        if form == "`sql/view.sql`":
            cluster.everywhere(*shipped("view"))
        results = [cluster.query(sql, **{f"param_{key}": value for key, value in PARAMETERS.items()}) for sql in script]
    except RuntimeError as error:
        assert cells("Forms")[form, release] == "error", error
    else:
        assert [row.split("\t")[0] for row in results[-1].splitlines()] == [*map(str, expected)]
        sent = "own ids" if bytes_withheld() > before else "every id"
        assert ("right" if "score_events" in script[-1] else sent) == cells("Forms")[form, release]


@pytest.mark.parametrize("form", FAILING)
def test_a_failure_fails_the_query_and_tells_what_its_cell_says(cluster, release, form):
    with pytest.raises(RuntimeError) as error:
        cluster.query(f"SELECT count() FROM events WHERE {FAILING[form]}")
    outcome = "the cause" if "field does not exist" in str(error.value) else "no cause"
    assert outcome == cells("Failures")[form, release], error.value
    assert "field does not exist" in cluster.hosts[0].log()[-1]["message"]


@pytest.mark.parametrize("use", USES)
def test_a_use_of_the_functions_does_what_its_cell_says(cluster, release, use):
    def outcome(word, ids, largest_set):
        settings = {"max_rows_in_set": largest_set}
        script = USES[use][0].format(f"'{word}'").replace("LOCAL", "logs_rows" if release in CHDB else "logs")
        *earlier, sql = script.split("; ")
        try:
            for statement in earlier:
                cluster.query(statement)
            reply = json.loads(cluster.query(f"{sql} FORMAT JSONCompact", **settings))
        except RuntimeError as error:
            print(word, settings, str(error)[:400])
            return "error"
        rows_read = reply["statistics"]["rows_read"]
        if release in CHDB:
            # These builds report no rows read, but all their shards are in the one plan.
            estimates = cluster.query(f"EXPLAIN ESTIMATE {sql}", **settings).splitlines()
            rows_read = sum(int(line.split("\t")[3]) for line in estimates)
        assert int(reply["data"][0][0]) == USES[use][1](ids) and rows_read > 0
        return "prunes" if rows_read < LOGS / 3 else "right"

    # These take the list, the set and the lookup.
    outcomes = [outcome(*each) for each in [("few", FEW, 0), ("many", MANY, 0), ("many", MANY, 2500)]]
    assert (outcomes[0] if len(set(outcomes)) == 1 else " / ".join(outcomes)) == cells("The functions")[use, release]


@pytest.mark.parametrize("answer", ANSWERS)
def test_an_answer_of_the_engine_does_what_its_cell_says(cluster, release, answer):
    sql, expected = ANSWERS[answer]
    try:
        found = cluster.query(sql.replace("VIEWS", "kept" if release in CHDB else "default"))
    except RuntimeError as error:
        assert cells("Counts and pages")[answer, release] == "error", error
    else:
        assert (found.split(), cells("Counts and pages")[answer, release]) == ([*map(str, expected)], "right")


def test_a_materialized_view_is_right_or_refused(cluster, release):
    # No follower can reach the old releases, so CREATE is given an index that an earlier one made.
    host, database = cluster.hosts[0], "kept" if release in CHDB else "default"
    shutil.copytree(ROOT / "tests/data/followed/plain/index", host.root / "lines")
    keys = {"engine": "tantivy", "path": "lines", "syntax": "portable", "max_lag": "100y", "shard_weights": [1]}
    host.source("lines", **keys, table=f"{database}.lines", follow={"text": ["Body"]})
    cluster.install("lines")
    cluster.query("CREATE TABLE lines (id UInt64, Body String) ENGINE = MergeTree ORDER BY id")
    cluster.query("CREATE TABLE alerts (id UInt64) ENGINE = MergeTree ORDER BY id")
    view = "CREATE MATERIALIZED VIEW {} TO alerts AS SELECT id FROM lines WHERE {}"
    insert = "INSERT INTO lines SELECT number, if(number % 4, 'fine', 'Disk full') FROM numbers(100)"
    cluster.query(view.format("followed", "match_lines('disk')"))
    if release == "24.8":
        with pytest.raises(RuntimeError) as error:
            cluster.query(insert)
        assert "before ClickHouse 25.8" in str(error.value)[:150]
    else:
        cluster.query(insert)
        assert cluster.query("SELECT id FROM alerts ORDER BY id").split() == [*map(str, range(0, 100, 4))]

    cluster.query("DROP VIEW followed")
    with pytest.raises(RuntimeError) as error:
        cluster.query(view.format("unfollowed", "search_by_id(id, 'few')"))
        if release in CHDB:
            cluster.query(insert)
    assert "no `follow`, cannot stand in a materialized view" in str(error.value)[:250]
