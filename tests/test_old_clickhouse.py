"""Each cell of the tables in `docs/versions.md`. On any release a form is right or an error, never short."""

import re

import pytest

from testbed import ROOT
from testbed.deployment import Deployment, statements
from testbed.old_clickhouse import CHDB, OldDeployment
from testbed.product import Host
from testbed.quickwit import StandIn, index_config

RELEASES = ["24.8", "25.8", "26.11"]
ROWS, START, QUERY = 600, 1_700_000_000, "disk AND error"
MATCHES = range(0, ROWS, 3)
# The shorter a document, the better its score, and ties go by id.
BEST = sorted(MATCHES, key=lambda n: (n // 3 % 40, n))[:30]
PARAMETERS = {"query": QUERY, "id_type": "UInt64", "top": len(BEST), "size": 8, "steps": 3, "low": 30, "high": 90}


def cells(heading):
    """(form, release, cell) for the table below `heading`."""
    section = (ROOT / "docs/versions.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    head, _, *rows = ([cell.strip() for cell in row.split("|")] for row in re.findall(r"^\|(.*)\|$", section, re.M))
    assert head[1:] == RELEASES
    return {(row[0], release): cell for row in rows for release, cell in zip(RELEASES, row[1:], strict=True)}


def shipped(name):
    return statements((ROOT / f"sql/{name}.sql").read_text())


def counted(condition, count=None, table="events"):
    return [f"SELECT count() FROM {table} WHERE {condition}"], [len(MATCHES) if count is None else count]


def table_function(form, query=QUERY, settings=""):
    program = f"'clickwit-udf events --format {form}', {form}, 'id UInt64'"
    return f"id IN (SELECT id FROM executable({program}, (SELECT '{query}', shardNum()){settings}))"


def functions(source):
    # The window's end lies inside the second of row 300, which is therefore kept.
    window = f"toDateTime({START + 30}), toDateTime64({START + 300}.5, 3)"
    return {
        "`search_events`": counted(f"search_{source}(id, '{QUERY}')"),
        "`search_events_between`": counted(f"search_{source}_between(id, '{QUERY}', {window})", len(range(30, 301, 3))),
        "`search_events_all`": counted(f"search_{source}_all(id, '{QUERY}')"),
        "`sql/ranked_join.sql`": ([shipped("ranked_join")[0].replace("_top_events", f"_top_{source}")], BEST),
    }


# Each form's statements, and the first column of what the last one must give.
FORMS = {
    **functions("events"),
    **{f"{name}, pooled": form for name, form in functions("pooled").items()},
    "`search_events` on a table that is sharded otherwise": counted(f"search_events(id, '{QUERY}')", table="details"),
    "the table function in Native": (shipped("table_function")[:1], [len(MATCHES)]),
    "the table function in RowBinary": (shipped("table_function")[1:], [len(MATCHES)]),
    "`sql/view.sql`": counted(f"id IN (SELECT id FROM events_matching(q = '{QUERY}'))"),
    # Every row has the same weight, and the categories take turns, so neither recipe changes the order.
    "`sql/rerank.sql`": (shipped("rerank"), BEST[:8]),
    "`sql/varied_page.sql`": (shipped("varied_page"), BEST[:8]),
    "`sql/range_bounds.sql`": (shipped("range_bounds"), [r"\N", MATCHES[66], MATCHES[133]]),
    "`sql/range_step.sql`": (shipped("range_step"), [20]),
    "`sql/range_join.sql`": ([*shipped("range_join"), "SELECT id FROM matches ORDER BY id"], range(30, 90, 3)),
    "`sql/delete.sql`": (
        [*(sql.replace("events_local", "mail") for sql in shipped("delete")), "SELECT id FROM mail ORDER BY id"],
        [n for n in range(ROWS) if n % 7],
    ),
}
SHIPPED = ", SETTINGS check_exit_code = 1"
FAILING = {
    "a function": "search_events(id, 'nowhere:x')",
    "a function, pooled": "search_pooled(id, 'nowhere:x')",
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


@pytest.fixture(scope="module", params=RELEASES)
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
        yield cluster


def test_the_tables_have_a_row_for_each_form_and_file():
    assert {form for form, _ in cells("Forms")} == FORMS.keys()
    assert {form for form, _ in cells("Failures")} == FAILING.keys()
    named = {"functions.sql", "table_function.sql", *re.findall(r"`sql/(.*?)`", " ".join(FORMS))}
    # The results page is for 26.11 alone, and has its own test.
    assert named | {"results_page.sql", "results_facets.sql"} == {path.name for path in ROOT.glob("sql/*")}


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
        outcome = "refused by the guard" if "FUNCTION_THROW_IF_VALUE_IS_NON_ZERO" in str(error) else "error"
        assert outcome == cells("Forms")[form, release], error
    else:
        assert [row.split("\t")[0] for row in results[-1].splitlines()] == [*map(str, expected)]
        assert ("own ids" if bytes_withheld() > before else "every id") == cells("Forms")[form, release]


@pytest.mark.parametrize("form", FAILING)
def test_a_failure_fails_the_query_and_tells_what_its_cell_says(cluster, release, form):
    with pytest.raises(RuntimeError) as error:
        cluster.query(f"SELECT count() FROM events WHERE {FAILING[form]}")
    outcome = "the cause" if "field does not exist" in str(error.value) else "no cause"
    assert outcome == cells("Failures")[form, release], error.value
    assert "field does not exist" in cluster.hosts[0].log()[-1]["message"]
