"""Without `ttl` and `max_lag`, a search reflects every change that ended before it, with a follower or without one."""

import fcntl
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import pytest

from testbed import keys, rowbinary, until
from testbed.bridge import Bridge
from testbed.cluster import Cluster
from testbed.deployment import Deployment
from testbed.follow.process import Follower
from testbed.product import Failure
from testbed.relay import Relay
from tests.follow.conftest import PASSWORD

TIMED = "id UInt64, ts DateTime, Body String"
DAY, START = 86400, 1767225600
BUSY = """<max_concurrent_queries>4</max_concurrent_queries><users_config>config.xml</users_config>
<profiles><default><queue_max_wait_ms>60000</queue_max_wait_ms></default></profiles>
<users><default><password/><profile>default</profile></default></users>"""


@contextmanager
def nobody_can_write(scene):
    """As if the follower were frozen in the midst of a round."""
    folder = os.open(scene.index.folder, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    yield
    os.close(folder)


def see_each_change(scene, ids):
    for number in range(3):
        scene.fill(10 * number, 4, "disk")
        assert ids("disk") == list(range(10 * number, 10 * number + 4))
        scene.alter(f"UPDATE Body = 'net' WHERE id < {10 * number + 2}")
        assert ids("disk") == [10 * number + 2, 10 * number + 3]
        scene.cluster.everywhere("DELETE FROM logs_local WHERE Body = 'disk'")
        assert ids("disk") == []


@pytest.mark.parametrize("engine", ["tantivy", "opensearch"])
def test_a_search_sees_each_change_at_once_while_a_follower_runs(scene, engine):
    scene.init(engine, lags=False)
    # The embedded index needs no interval, since a search asks for its round.
    with Follower(scene.host, "logs", interval="1h" if engine == "tantivy" else "50ms") as follower:
        wait_for_first_round(follower)
        see_each_change(scene, scene.ids)
        assert follower.metrics()["added_rows_total"] == 18


def wait_for_first_round(follower):
    until(lambda: follower.metrics()["rounds_total"] > 0, 120)


def test_a_search_sees_each_change_at_once_though_no_follower_has_ever_run(scene):
    scene.init(lags=False)
    see_each_change(scene, scene.ids)


def test_a_search_gets_by_while_the_follower_fails(scene):
    scene.init(lags=False)
    with Follower(scene.host, "logs") as follower:
        wait_for_first_round(follower)
        with follower.full_disk(0):
            see_each_change(scene, scene.ids)
        assert follower.metrics()["errors_total"] > 0


def test_a_search_through_a_bridge_sees_each_change_at_once(scene, new_host):
    scene.init(lags=False)
    near = new_host()
    source = re.sub(r"(path|clickhouse) = .*", "", scene.host.config.read_text().partition("[source.logs]")[2])
    with Bridge(scene.host) as bridge:
        near.set("bridge", urls=[bridge.url])
        near.config.write_text(f"{near.config.read_text()}[source.logs]{source}")
        see_each_change(scene, lambda query: near.ids(query, source="logs"))
        before = scene.host.stats()["searches"]
        assert near.ids("disk", source="logs") == [] and scene.host.stats()["searches"] == before > 0


@pytest.mark.parametrize("engine", ["tantivy", "opensearch"])
def test_a_quiet_table_costs_two_queries_and_no_search(scene, engine):
    scene.fill(0, 4)
    scene.init(engine, lags=False)
    scene.once()
    with Relay(scene.cluster.http[0]) as relay:
        scene.edit(scene.nodes[0].partition("=")[2], relay.url)
        assert [scene.ids("disk") for _ in range(3)] == [[0, 1, 2, 3]] * 3
    assert (len(relay.requests), scene.host.stats()["searches"]) == (6, 1)


def test_a_change_that_leaves_the_parts_alone_is_seen(scene):
    scene.table("id UInt64, word String, Body String ALIAS concat(word, ' full')", "MergeTree ORDER BY id")
    scene.insert("SELECT number, 'disk' FROM numbers(4)")
    scene.init(lags=False)
    assert scene.ids("full") == [0, 1, 2, 3]
    scene.alter("MODIFY COLUMN Body String ALIAS concat(word, ' empty')")
    assert (scene.ids("full"), scene.ids("empty")) == ([], [0, 1, 2, 3])
    scene.cluster.everywhere(
        "CREATE OR REPLACE TABLE logs AS logs_local ENGINE = Distributed(first, default, logs_local)"
    )
    assert scene.ids("empty") == [0, 2]


@pytest.mark.parametrize("table", ["MergeTree", "ReplacingMergeTree"])
def test_a_mutation_that_undoes_a_lightweight_update_is_seen(scene, table):
    """The mutated part has the very files of the first, and the patch is still listed."""
    scene.table(engine=f"{table} ORDER BY id")
    scene.fill(0, 10, "blue")
    scene.cluster.everywhere("OPTIMIZE TABLE logs_local FINAL")
    scene.init(lags=False)
    scene.cluster.everywhere("UPDATE logs_local SET Body = 'red' WHERE id = 5")
    assert scene.ids("red") == [5]
    scene.alter("UPDATE Body = 'blue' WHERE id = 5")
    assert (scene.ids("red"), scene.ids("blue")) == ([], list(range(10)))


def test_rows_that_a_merge_has_expired_leave_a_final_table_at_once(scene):
    scene.table(f"{TIMED}, day UInt8", "ReplacingMergeTree PARTITION BY day ORDER BY id TTL ts")
    scene.cluster.everywhere("SYSTEM STOP MERGES logs_local")
    scene.insert("SELECT number, now() + 9999, 'old', 0 FROM numbers(2)")
    scene.insert("SELECT number, now() + 3, 'new', 1 FROM numbers(2)")
    scene.insert("SELECT number, now() + 9999, 'other', 1 FROM numbers(2, 2)")
    scene.init(lags=False)
    assert (scene.ids("old"), scene.ids("new")) == ([], [0, 1])
    time.sleep(3)
    scene.cluster.everywhere("SYSTEM START MERGES logs_local")
    scene.cluster.everywhere("OPTIMIZE TABLE logs_local PARTITION 1 FINAL")
    assert (scene.ids("old"), scene.ids("new")) == ([0, 1], [])


def test_searches_that_arrive_together_share_a_round(scene):
    scene.init(lags=False)
    scene.once()
    scene.fill(0, 4)
    with Relay(scene.cluster.http[0]) as relay, ThreadPoolExecutor(8) as pool:
        scene.edit(scene.nodes[0].partition("=")[2], relay.url)
        assert list(pool.map(scene.ids, ["disk"] * 8)) == [[0, 1, 2, 3]] * 8
    assert (relay.saw("ORDER BY position"), scene.host.stats()["searches"]) == (1, 1)


@pytest.mark.parametrize("engine", ["tantivy", "opensearch"])
@pytest.mark.parametrize("table", ["MergeTree ORDER BY id", "ReplacingMergeTree ORDER BY (id, ts)"])
def test_only_a_window_that_a_change_touches_needs_a_round(scene, engine, table):
    def check(*counts):
        """The matches on each day, or None where the search needs a round, which nobody can make."""
        with nobody_can_write(scene) if engine == "tantivy" else nullcontext():
            for day, count in enumerate(counts):
                window = START + day * DAY, START + (day + 1) * DAY
                if count is None:
                    scene.edit('timeout = "1m"', 'timeout = "1s"')
                    with pytest.raises(Failure, match=r"within 1s|no follower is at work"):
                        scene.ids("disk", *window)
                    scene.edit('timeout = "1s"', 'timeout = "1m"')
                else:
                    assert len(scene.ids("disk", *window)) == count
        scene.once()

    def insert(day):
        scene.insert(f"SELECT number, {START + day * DAY}, 'disk' FROM numbers({next(firsts)}, 4)")

    firsts = iter(range(0, 100, 4))
    scene.table(TIMED, table)
    insert(0)
    scene.init(engine, "--set=timeout=1m", lags=False)
    scene.once()
    insert(2)
    scene.cluster.everywhere("OPTIMIZE TABLE logs_local FINAL")
    check(4, 0, None)
    scene.cluster.everywhere("TRUNCATE TABLE logs_local")
    insert(1)
    scene.once()
    insert(2)
    scene.alter(f"DELETE WHERE ts = {START + DAY} AND id < 10")
    check(0, None)


def test_a_new_version_in_another_window_takes_the_old_one_out_of_its_own(scene):
    scene.table(TIMED, "ReplacingMergeTree ORDER BY id")
    scene.insert(f"SELECT number, {START}, 'disk' FROM numbers(4)")
    scene.init(lags=False)
    scene.once()
    scene.insert(f"VALUES (1, {START + DAY}, 'disk')")
    assert scene.ids("disk", START, START + DAY) == [0, 2, 3]


@pytest.mark.parametrize("is_followed", [False, True])
def test_a_backlog_that_is_too_large_is_an_error_that_says_how_far_it_is(scene, is_followed):
    scene.cluster.query("CREATE OR REPLACE TABLE logs (id UInt64, Body String) ENGINE = MergeTree ORDER BY id")
    scene.init("tantivy", "--set=timeout=4s", lags=False)
    with Follower(scene.host, "logs", interval="1h") as follower:
        wait_for_first_round(follower)
        if not is_followed:
            follower.kill()
        scene.insert("SELECT number, 'disk' FROM numbers(20000000)")
        with pytest.raises(Failure, match=r"backlog is too large .* within 4s .*: [\d,]+ of 20,000,000 rows are done"):
            scene.ids("disk")
    scene.cluster.query("TRUNCATE TABLE logs")
    scene.edit('"4s"', '"1m"')
    assert scene.ids("disk") == []


def test_a_search_server_needs_its_follower_only_after_a_change(scene):
    scene.fill(0, 4)
    scene.init("opensearch", lags=False)
    with pytest.raises(Failure, match="its first copy has not ended"):
        scene.ids("disk")
    with Follower(scene.host, "logs") as follower:
        follower.catch_up()
    assert scene.ids("disk") == [0, 1, 2, 3]
    scene.fill(4, 2)
    with pytest.raises(Failure, match="`clickwit follow logs` keeps it current: no follower is at work"):
        scene.ids("disk")


def test_a_search_does_not_overwrite_the_copy_of_other_servers(scene, tmp_path):
    scene.cluster.query(
        "CREATE OR REPLACE TABLE logs ENGINE = MergeTree ORDER BY id AS SELECT 1::UInt64 id, 'disk' Body"
    )
    scene.init(lags=False)
    scene.once()
    with Cluster(tmp_path, [1]) as other:
        other.query("CREATE TABLE logs (id UInt64, Body String) ENGINE = MergeTree ORDER BY id")
        scene.edit(f":{scene.cluster.http[0]}", f":{other.http[0]}")
        with pytest.raises(Failure, match="it was copied from other servers"):
            scene.ids("disk")
    with pytest.raises(Failure, match=r"through the source's key `clickhouse`: .* no answer from ClickHouse"):
        scene.ids("disk")
    assert "`clickhouse`, correct that" in scene.host.run("clickwit", "doctor", "--local").stdout.decode()


def test_a_user_with_a_filter_is_not_told_why_the_index_is_behind(scene):
    scene.init("tantivy", lags=False)
    scene.once()
    keys.install(scene.host.keys, "logs")
    scene.cluster.everywhere("DROP TABLE logs_local")
    for rule, is_told in [({}, True), ({"filter": "day:0"}, False)]:
        with pytest.raises(Failure) as refusal:
            scene.host.udf(rowbinary.request("disk", 0, 0, 0) + rowbinary.key(keys.key("logs", **rule)), "logs")
        assert ("logs_local" in str(refusal.value), "clickwit's log says why" in str(refusal.value)) == (
            is_told,
            not is_told,
        )
    assert sum("logs_local" in record["message"] for record in scene.host.log()) == 2


def test_a_source_that_gives_up_its_lag_needs_the_follower_restarted(scene):
    scene.init()
    with Follower(scene.host, "logs", scene.nodes[0]) as follower:
        follower.catch_up()
        scene.edit('ttl = "0s"\nmax_lag = "1h"', f'clickhouse = {{ url = "{scene.nodes[0].partition("=")[2]}" }}')
        with pytest.raises(Failure, match="started while the source had `ttl` or `max_lag`: restart it"):
            scene.ids("disk")
    scene.fill(0, 2)
    assert scene.ids("disk") == [0, 1]


def install(host, server, table):
    node = f"--clickhouse=http://127.0.0.1:{server.http[0]}"
    host.cli("init", "logs", node, f"--table={table}", "--engine=tantivy", "--text=Body")
    nodes = [f"--clickhouse=http://127.0.0.1:{port}" for port in server.http]
    folders = [f"--scripts-dir={server.scripts}", f"--functions-dir={server.scripts}"]
    host.cli("install", *nodes, *folders, f"--user={os.getuid()}")


@pytest.mark.parametrize("table", ["MergeTree", "ReplacingMergeTree", "SummingMergeTree"])
@pytest.mark.parametrize("is_numbered", [0, 1])
def test_a_round_ends_though_every_part_is_merged_away_before_it_is_read(scene, table, is_numbered):
    def add(request):
        with turn:
            for statement in (f"INSERT INTO logs VALUES ({len(rows)}, 'disk')", "OPTIMIZE TABLE logs FINAL"):
                scene.cluster.query(statement, async_insert=0)
            rows.append(len(rows))
        return relay.forward(request)

    rows, turn, settings = [], threading.Lock(), f"SETTINGS enable_block_number_column = {is_numbered}"
    scene.cluster.query(
        f"CREATE OR REPLACE TABLE logs (id UInt64, Body String) ENGINE = {table} ORDER BY id {settings}"
    )
    scene.init(lags=False)
    with Relay(scene.cluster.http[0]) as relay:
        scene.edit(scene.nodes[0].partition("=")[2], relay.url)
        relay.handle = add
        for _ in range(2):
            before = set(rows)
            assert before <= set(scene.ids("disk")) <= set(rows)
        assert len(relay.requests) < 80
        relay.handle = relay.forward
        assert scene.ids("disk") == rows
    # No row has two documents.
    assert f"with {len(rows)} documents" in scene.host.run("clickwit", "doctor", "--local").stdout.decode()


@pytest.mark.parametrize("is_followed", [False, True])
def test_a_negation_never_gives_a_matching_row_under_steady_inserts(host, tmp_path, is_followed):
    """`NOT` before the function is safe on the table that holds the rows. Over shards, it belongs into the search."""
    with Deployment(tmp_path, [1, 1], [host]) as cluster, ThreadPoolExecutor(1) as pool:
        cluster.table("logs", "id UInt64, Body String", "id")
        install(host, cluster, "logs")
        ended, is_done = [0], False

        def feed():
            while not is_done:
                rows = f"SELECT number, if(number % 4 < 2, 'error', 'fine') FROM numbers({ended[0]}, 4)"
                cluster.insert("logs", rows, async_insert=0)
                ended[0] += 4

        with Follower(host, "logs") as follower:
            follower.catch_up() if is_followed else follower.kill()
            feeding = pool.submit(feed)
            try:
                for table, share, negation in 3 * [
                    ("logs", 2, "match_logs('NOT error')"),
                    ("logs", 2, "search_logs(id, 'NOT error')"),
                    ("logs_local", 4, "NOT match_logs('error')"),
                    ("logs_local", 4, "NOT search_logs(id, 'error')"),
                ]:
                    before = ended[0]
                    counts = f"countIf(Body = 'error'), countIf(Body = 'fine' AND id < {before})"
                    assert cluster.query(f"SELECT {counts} FROM {table} WHERE {negation}") == f"0\t{before // share}"
            finally:
                is_done = True
            feeding.result()
        assert ended[0] > 40


def test_searches_that_fill_a_server_fail_soon_and_name_the_cause(host, tmp_path):
    """Each would otherwise queue for a minute behind the others, which wait for it."""
    with Cluster(tmp_path, [1], [host.env], more=BUSY) as server, ThreadPoolExecutor(3) as pool:
        server.query("CREATE TABLE logs ENGINE = MergeTree ORDER BY id AS SELECT 1::UInt64 id, 'disk' Body")
        install(host, server, "logs")
        count = "SELECT count() FROM logs WHERE match_logs('disk')"
        assert server.query(count) == "1"
        sleeper = "SELECT sleepEachRow(1) FROM numbers(25) SETTINGS max_block_size = 1"
        for name in "ab":
            pool.submit(server.query, sleeper, query_id=name)
        until(lambda: server.query("SELECT count() FROM system.processes WHERE query_id IN ('a', 'b')") == "2")
        with pytest.raises(RuntimeError, match="runs as many queries as it may, and a search needs two more"):
            server.query(count)
        server.query("KILL QUERY WHERE query_id IN ('a', 'b') SYNC")
        assert server.query(count) == "1"


def test_init_asks_for_what_a_search_will_need(scene, monkeypatch, tmp_path):
    with pytest.raises(Failure, match="Quickwit takes seconds to show a new row, so choose how far"):
        scene.init("quickwit", lags=False)
    (tmp_path / "password").write_text(PASSWORD)
    monkeypatch.setenv("CLICKHOUSE_PASSWORD", PASSWORD)
    with pytest.raises(Failure, match=r"will not have \$CLICKHOUSE_PASSWORD: put the password into a file"):
        scene.init("tantivy", "--clickhouse-user=guarded", lags=False)
    monkeypatch.delenv("CLICKHOUSE_PASSWORD")
    scene.init("tantivy", "--clickhouse-user=guarded", f"--clickhouse-password-file={tmp_path}/password", lags=False)
    scene.fill(0, 2)
    assert scene.ids("disk") == [0, 1] and PASSWORD not in scene.host.config.read_text()
    (tmp_path / "password").write_text("another")
    with pytest.raises(Failure, match=r"through the source's key `clickhouse`: .*Authentication failed"):
        scene.ids("disk")
