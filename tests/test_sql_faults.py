"""What a real cluster's user sees when something goes wrong, or takes long."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed import until
from testbed.deployment import Deployment
from testbed.product import Host
from testbed.ready import ReadyEngine

SHIPPED = ", SETTINGS check_exit_code = 1, command_read_timeout = 310000"


def table_function(form, settings="", source="events", request="'q', shardNum()", id_type="UInt64", clause=""):
    row = f"(SELECT {request}, clickwit_key_events() {clause})"
    return f"executable('clickwit-udf {source} --format {form}', {form}, 'id {id_type}', {row}{settings})"


# Each form, and whether a failure's cause can reach its user.
FORMS = {
    "function": ("search_events(id, 'q')", True),
    "pooled": ("search_pooled(id, 'q')", True),
    "Native": (f"id IN (SELECT id FROM {table_function('Native', SHIPPED)})", True),
    "RowBinary": (f"id IN (SELECT id FROM {table_function('RowBinary', SHIPPED)})", False),
    "bare Native": (f"id IN (SELECT id FROM {table_function('Native')})", True),
    "bare RowBinary": (f"id IN (SELECT id FROM {table_function('RowBinary')})", False),
}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    root = tmp_path_factory.mktemp("faults")
    with ReadyEngine(root / "ready") as engine:
        host = engine.serve(engine.serve(Host(root / "host")), name="pooled")
        host.env["CLICKWIT_LOG"] = str(host.log_file)
        with Deployment(root, [1, 1, 1], [host]) as cluster:
            cluster.table("events", "id UInt64", "id")
            cluster.insert("events", "SELECT number FROM numbers(6000)")
            cluster.install()
            cluster.install("pooled", pooled=True)
            yield cluster, engine


@pytest.fixture
def cluster(deployed):
    cluster, engine = deployed
    host = cluster.hosts[0]
    saved = dict(host.tables)
    engine.answer("q", range(3000))
    host.cli("cache", "clear")
    engine.reset_counts()
    yield cluster
    engine.faults.clear()
    host.tables = saved
    host.set("cache")


@pytest.fixture
def engine(deployed, cluster):
    return deployed[1]


def count(cluster, condition, **settings):
    return int(cluster.query(f"SELECT count() FROM events WHERE {condition}", **settings))


def assert_fails(cluster, form, cause):
    """The query fails, and the cause is in the log and, where the form can carry it, in the error."""
    condition, shows_cause = FORMS[form]
    host = cluster.hosts[0]
    logged = len(host.log())
    with pytest.raises(RuntimeError) as failure:
        count(cluster, condition)
    assert not shows_cause or cause in str(failure.value).replace("\\'", "'"), form
    assert any(cause in record["message"] for record in host.log()[logged:]), form


def every_source(host, **keys):
    for name in ("events", "pooled"):
        host.source(name, **keys)


def running(cluster, command="clickwit-udf\0events\0"):
    """The processes with `command` that this cluster's nodes started: by default, the table functions of `events`."""
    return cluster.running(command)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda host, engine: engine.faults.fail(400, message="it's a `bad` \\ query"), "it's a"),
        (lambda host, engine: engine.faults.fail(500, message="a split is lost"), "a split is lost"),
        (lambda host, engine: engine.faults.drop(), "cut off"),
        (lambda host, engine: every_source(host, max_ids=2000), "more than 2000 ids"),
        (lambda host, engine: every_source(host, index="nothing*"), "no index of Quickwit matches"),
        (lambda host, engine: (engine.faults.hold(), every_source(host, timeout="300ms")), "no whole answer within"),
        (lambda host, engine: host.set("cache", tll="1s"), "tll"),
        (lambda host, engine: host.config.unlink(), "cannot read the configuration"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_fails_every_form_and_names_its_cause(cluster, engine, fault, cause):
    fault(cluster.hosts[0], engine)
    for form in FORMS:
        assert_fails(cluster, form, cause)


def test_weights_for_too_few_shards_fail_the_table_function_and_only_slow_the_others(cluster):
    every_source(cluster.hosts[0], shard_weights=[1, 1])
    for form in FORMS:
        if form in ("function", "pooled"):
            assert count(cluster, FORMS[form][0]) == 3000
        else:
            assert_fails(cluster, form, "shard 3 asked")


@pytest.mark.parametrize("id_type", ["UInt32", "UUID", "String"])
@pytest.mark.parametrize("form", ["Native", "RowBinary"])
def test_a_failure_shows_under_default_settings_for_any_type(cluster, form, id_type):
    with pytest.raises(RuntimeError, match="unknown source" if form == "Native" else "Cannot read all data|after eof"):
        cluster.query(f"SELECT count() FROM {table_function(form, source='evnts', id_type=id_type)}")


@pytest.mark.parametrize(
    ("request_", "clause"),
    [
        *((values, "") for values in ["'q', 1, 2", "'q', -1", "'q', NULL", "1, 'q'"]),
        ("'q'", "FROM numbers(2)"),
        ("'q'", "WHERE 0"),
    ],
)
def test_a_request_of_another_form_fails(cluster, request_, clause):
    with pytest.raises(RuntimeError, match="clickwit: "):
        cluster.query(f"SELECT count() FROM {table_function('Native', request=request_, clause=clause)}")


@pytest.mark.parametrize("form", [form for form in FORMS if form not in ("pooled", "bare RowBinary")])
def test_a_kill_before_the_first_id_fails_the_query(cluster, engine, form):
    def kill():
        engine.faults.meanwhile = None
        for pid in running(cluster, "\0events\0"):
            os.kill(pid, signal.SIGKILL)

    engine.faults.meanwhile = kill
    with pytest.raises(RuntimeError):
        cluster.query(f"SELECT count() FROM events_local WHERE {FORMS[form][0]}")
    # The idle processes of the pools were killed too, and each would fail one later query.
    cluster.everywhere("SYSTEM RELOAD FUNCTIONS")


@pytest.mark.parametrize("form", ["Native", "RowBinary"])
def test_limit_directly_over_the_table_function_ends(cluster, engine, form):
    engine.answer("q", range(2_000_000))
    cluster.hosts[0].set("limits", reader_timeout="500ms")
    for settings in (SHIPPED, "", SHIPPED):
        assert len(cluster.query(f"SELECT id FROM {table_function(form, settings)} LIMIT 3").split()) == 3
    until(lambda: not running(cluster))
    assert engine.searches == 1


@pytest.mark.parametrize(("form", "seconds"), [("Native", 11), ("RowBinary", 2)])
def test_the_spawn_that_is_never_read_causes_no_second_search(cluster, engine, form, seconds):
    engine.faults.delay = seconds
    assert (count(cluster, FORMS[form][0], prefer_localhost_replica=0), engine.searches) == (3000, 1)


def test_native_lets_a_waiting_query_be_stopped(cluster, engine):
    with engine.faults.hold() as hold, ThreadPoolExecutor() as pool:
        filler = pool.submit(cluster.hosts[0].ids, "q")
        hold.wait()
        with pytest.raises(RuntimeError, match="TIMEOUT_EXCEEDED"):
            count(cluster, FORMS["Native"][0], max_execution_time=1)
        until(lambda: not running(cluster))
        hold.release()
    assert len(filler.result()) == 3000


def test_fifty_queries_of_each_shipped_form_outlast_a_search_of_30_seconds(cluster, engine):
    engine.faults.delay = 30
    conditions = [FORMS[form][0] for form in ("function", "pooled", "Native", "RowBinary")]
    with ThreadPoolExecutor(200) as pool:
        found = [pool.submit(count, cluster, each, node=n % 3) for each in conditions for n in range(50)]
        assert [each.result() for each in found] == [3000] * 200
    assert engine.searches == 2


def test_a_cancelled_query_does_not_wait_for_its_own_search(cluster, engine):
    with engine.faults.hold(), ThreadPoolExecutor() as pool:
        for form in ("Native", "function"):
            cancelled = pool.submit(count, cluster, FORMS[form][0], max_execution_time=1)
            # ClickHouse would give a process that went on searching 10 s.
            assert "TIMEOUT_EXCEEDED" in str(cancelled.exception(timeout=9))
    assert any("`max_execution_time`" in line["message"] for line in cluster.hosts[0].log())
