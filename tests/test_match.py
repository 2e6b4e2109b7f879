"""`match_X` gives what a scan of the text gives, whatever the query calls its columns, or it points to `search_X`."""

import json
import re

import pytest

from testbed.deployment import Deployment
from testbed.product import Host

ROWS, T0 = 12_000, 1_767_225_600
# The first is listed, and the second is a set.
WORDS = {"few": "number % 600 = 7", "many": "number BETWEEN 3000 AND 6500"}
# A query that may build no set looks its rows up.
FILTERS = [("few", {}), ("many", {}), ("many", {"max_rows_in_set": 1000, "set_overflow_mode": "break"})]
COVER = [{"column": "service", "type": "String"}, {"column": "ts", "type": "DateTime"}]
FORMS = [
    "SELECT count(), sum(id) FROM logs WHERE {0}",
    "SELECT count(), sum(id) FROM logs_local WHERE NOT {0}",
    "SELECT count(), sum(id) FROM default.logs AS l PREWHERE {0}",
    "SELECT countIf({0}) AS found, countIf(id % 7 = 3 AND {0}) AS some FROM logs",
    "SELECT {0} AS found, count() FROM logs GROUP BY found ORDER BY found",
    "SELECT toStartOfDay(ts) AS ts, count() FROM logs WHERE {0} GROUP BY ts ORDER BY ts",
    "SELECT upper(service) AS service, count() FROM logs WHERE {0} GROUP BY service ORDER BY service",
    "SELECT intDiv(id, 1000) AS id, count() FROM logs WHERE {0} GROUP BY id ORDER BY id",
    "WITH toDateTime(0) AS ts, 'none' AS service SELECT count() FROM logs WHERE {0}",
    "SELECT * REPLACE (toStartOfDay(ts) AS ts, 'x' AS service) FROM logs WHERE {0} ORDER BY id LIMIT 30",
    "SELECT count() FROM (SELECT toStartOfDay(ts) AS ts FROM logs WHERE {0})",
    "SELECT count(), sum(m) FROM logs GLOBAL JOIN (SELECT number AS m FROM numbers(9000)) AS n ON id = m WHERE {0}",
    "SELECT count() FROM logs WHERE id + 1 GLOBAL IN (SELECT id FROM logs WHERE {0})",
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """`logs` has misplaced rows. `daily` has the same ids and columns, with rounded times."""
    root = tmp_path_factory.mktemp("match")
    host = Host(root / "host")
    keys = {"engine": "tantivy", "path": "logs", "time_field": "ts", "cover": COVER, "ttl": "1h"}
    keys |= {"sharding_key": "id", "shard_weights": [1, 1], "table": "default.logs"}
    host.source("logs", **keys, local_table="default.logs_local")
    host.source("versions", **keys | {"table": "default.versions"}, read_with_final=True)
    host.source("tableless", **keys | {"table": None})
    with Deployment(root, [1, 1], [host]) as cluster:
        body = " || ".join(["'row'", *(f"if({rows}, ' {word}', '')" for word, rows in WORDS.items())])
        for name, time in [("logs", "{}"), ("daily", "toStartOfDay(toDateTime({}))")]:
            cluster.table(name, "id UInt64, service String, ts DateTime, body String", "id % 3", "service, ts", 32)
            values = f"number, 's' || toString(number % 4), {time.format(f'{T0} + 60 * number')}, {body}"
            cluster.insert(name, f"SELECT {values} FROM numbers({ROWS})")
        rows = cluster.query("SELECT * REPLACE toUInt32(ts) AS ts FROM logs FORMAT JSONEachRow")
        host.cli("index", "logs", "--keyword=service", stdin=rows.encode())
        for name in ("logs", "versions", "tableless"):
            cluster.install(name)
        yield cluster


@pytest.mark.parametrize("form", FORMS)
def test_each_filter_agrees_with_a_scan(cluster, form):
    for word, settings in FILTERS:
        plain, ours = (form.format(call) for call in (f"hasToken(body, '{word}')", f"match_logs('{word}')"))
        cluster.query(f"CREATE OR REPLACE VIEW v AS {ours}")
        # The limit would cut the form's own set too.
        settings = {"max_rows_in_set": 10**6} if settings and " IN (" in form else settings
        found = [cluster.query(sql, **settings) for sql in (ours, "SELECT * FROM v")]
        assert found[0] == found[1] == cluster.query(plain) != "", (word, settings)


@pytest.mark.parametrize(("word", "settings"), FILTERS)
def test_it_skips_granules_under_an_alias(cluster, word, settings):
    sql = f"SELECT toStartOfDay(ts) AS ts, count() FROM logs WHERE match_logs('{word}') GROUP BY ts FORMAT JSON"
    # The rows of a set count as read.
    assert json.loads(cluster.query(sql, **settings))["statistics"]["rows_read"] < ROWS / 2


@pytest.mark.parametrize(
    "rows",
    [
        "(SELECT * REPLACE toStartOfDay(ts) AS ts FROM logs)",
        "(SELECT * REPLACE toStartOfDay(ts) AS ts FROM logs) AS logs",
        "daily",
        "daily AS logs",
        "logs AS a GLOBAL JOIN daily AS b ON a.id = b.id",
        "numbers(10)",
    ],
)
def test_anywhere_else_it_points_to_the_other_form(cluster, rows):
    with pytest.raises(RuntimeError) as error:
        cluster.query(f"SELECT count() FROM {rows} WHERE match_logs('few')")
    assert "use search_logs(id, query) here" in str(error.value)[:120]


def test_the_other_form_is_right_on_a_table_whose_times_differ(cluster):
    for word, settings in FILTERS:
        found = cluster.query(f"SELECT count() FROM daily WHERE search_logs(id, '{word}')", **settings)
        assert found == cluster.query(f"SELECT count() FROM daily WHERE hasToken(body, '{word}')")


def test_a_source_without_a_table_has_only_the_other_form(cluster):
    with pytest.raises(RuntimeError, match="match_tableless needs the source's `table`"):
        cluster.query("SELECT count() FROM logs WHERE match_tableless('few')")
    calls = [cluster.hosts[0].cli("sql", name, "--call").strip() for name in ("logs", "tableless")]
    assert calls == ["match_logs({query:String})", "search_tableless(id, {query:String})"]


@pytest.mark.parametrize(
    "call", ["search_logs({}, 'few')", "score_logs({}, 'few')", "search_logs_between({}, 'few', 0, 0)"]
)
def test_a_call_that_passes_the_cover_fails(cluster, call):
    with pytest.raises(RuntimeError, match=r"expect \d arguments"):
        cluster.query(f"SELECT count() FROM logs WHERE {call.format('service, ts, id')}")


def test_final_within_partitions_is_refused(cluster):
    engine = "ReplacingMergeTree PARTITION BY toDate(ts) ORDER BY id"
    cluster.query(f"CREATE TABLE versions ENGINE = {engine} AS SELECT * FROM logs")
    for call in ("match_versions('few')", "search_versions(id, 'few')"):
        sql = f"SELECT count() FROM versions FINAL WHERE {call}"
        assert cluster.query(sql) == "20"
        with pytest.raises(RuntimeError, match="set do_not_merge_across_partitions_select_final = 0"):
            cluster.query(sql, do_not_merge_across_partitions_select_final=1)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count() FROM logs WHERE match_logs({})",
        "SELECT count() FROM logs WHERE NOT search_logs(id, {})",
        "SELECT countIf(score_logs(id, {}) > 0) FROM logs",
        "SELECT count() FROM logs WHERE id > 1e9 AND match_logs({})",
    ],
)
def test_an_error_starts_with_its_cause(cluster, sql):
    with pytest.raises(RuntimeError) as error:
        cluster.query(sql.format("'nowhere:x'"))
    assert re.match(r"Code: \d+\. DB::Exception: clickwit: source `logs`: bad query: at `nowhere", str(error.value)), (
        error.value
    )


def test_the_memory_of_a_score_does_not_grow_with_the_search_text(cluster):
    text = " OR ".join(["many", *(f"absent{'x' * 40}{n}" for n in range(280))])
    sql = f"SELECT countIf(score_logs(number, '{text}') > 0) FROM numbers(100000)"
    assert len(text) > 14_000 and cluster.query(sql, max_memory_usage=50 << 20) == "3501"


def test_the_cover_costs_no_reading_of_its_columns(cluster):
    def bytes_read(call):
        sql = f"SELECT count() FROM logs_local WHERE {call} SETTINGS use_primary_key = 0 FORMAT JSON"
        return json.loads(cluster.query(sql, use_query_condition_cache=0))["statistics"]["bytes_read"]

    assert bytes_read("match_logs('many')") == bytes_read("search_logs(id, 'many')")
