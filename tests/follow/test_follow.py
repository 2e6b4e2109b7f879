"""`clickwit follow`: the way of a new user, what it reads, lateness, and what it refuses."""

import os
import re
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed import until
from testbed.cluster import Cluster
from testbed.follow.process import Follower
from testbed.product import Failure
from testbed.quickwit import QUICKWITS


def test_three_commands_give_a_plain_table_a_live_search(host, tmp_path):
    with Cluster(tmp_path, [1], [host.env]) as server:
        server.query("CREATE TABLE logs (id UInt64, ts DateTime, Body String) ENGINE = MergeTree ORDER BY ts")
        server.query("INSERT INTO logs SELECT number, now(), 'disk error' FROM numbers(10)")
        node = f"--clickhouse=http://127.0.0.1:{server.http[0]}"
        done = host.run("clickwit", "init", node, "--table=default.logs", "--engine=tantivy", "--text=Body")
        server.query(next(line for line in done.stderr.decode().splitlines() if line.startswith("ALTER")))
        folders = [f"--scripts-dir={server.scripts}", f"--functions-dir={server.scripts}"]
        host.cli("install", node, *folders, f"--user={os.getuid()}")
        count = "SELECT count() FROM logs WHERE match_logs('error')"
        with Follower(host, "logs", node) as follower:
            follower.catch_up()
            assert server.query(count) == "10"
            server.query("INSERT INTO logs SELECT number, now(), 'net error' FROM numbers(10, 5)")
            assert server.query(count) == "15"
            assert "follow: searches see every change" in host.cli("doctor", node, f"--user={os.getuid()}")
            assert follower.metrics()["added_rows_total"] == 15
            follower.process.terminate()
            assert follower.process.wait() == 0


@pytest.mark.parametrize("is_behind_a_bridge", [False, True])
def test_doctor_points_at_the_follower_when_it_is_stopped(host, new_host, bridges, tmp_path, is_behind_a_bridge):
    keys = {"engine": "tantivy", "table": "logs", "follow": {"text": ["Body"]}, "ttl": "0s", "max_lag": "1ms"}
    host.source("logs", path=host.root / "index", **keys)
    near = new_host() if is_behind_a_bridge else host
    if is_behind_a_bridge:
        near.set("bridge", urls=[bridges(closed=True).url])
        near.use_token()
        near.source("logs", **keys)
    near.set("cache", max_size="10 MiB")
    with Cluster(tmp_path, [1], [near.env]) as server:
        server.query("CREATE TABLE logs (id UInt64, Body String) ENGINE = MergeTree ORDER BY id")
        node, user = f"--clickhouse=http://127.0.0.1:{server.http[0]}", f"--user={os.getuid()}"
        near.cli("install", node, f"--scripts-dir={server.scripts}", f"--functions-dir={server.scripts}", user)

        def remedies(*args):
            report = near.run("clickwit", "doctor", node, user, *args).stdout.decode()
            return re.findall(r"^FAULT .*\n +-> (.*)", report, re.MULTILINE)

        start = "start `clickwit follow logs`; if it is running, see what it prints"
        first, *others = remedies()
        assert first.startswith("if `clickwit follow logs` has never run, start it") and set(others) <= {start}
        with pytest.raises(Failure, match="`max_lag` is 1ms"):
            host.cli("follow", "logs", node, "--once")
        for args in [(), ("--query=disk",), ("--local",)]:
            assert set(remedies(*args)) == {start}


def test_only_what_changed_is_read(scene):
    scene.fill(0, 1000)
    scene.fill(1000, 10, day=1)
    scene.init()

    def work(follower):
        follower.catch_up()
        return [follower.metrics()[f"{name}_rows_total"] for name in ("added", "compared", "removed")]

    assert "1010 rows added" in scene.once()
    scene.fill(2000, 10, "late")
    scene.cluster.everywhere("OPTIMIZE TABLE logs_local PARTITION 0 FINAL")
    with Follower(scene.host, "logs", scene.nodes[0]) as follower:
        assert work(follower) == [10, 0, 0]
        scene.alter("UPDATE Body = 'net' WHERE id = 1001")
        assert work(follower) == [11, 5, 1]

        def rows_read():
            events = "SELECT sum(value) FROM system.events WHERE event IN ('SelectedParts', 'SelectedMarks')"
            return scene.cluster.everywhere(events)

        before = rows_read()
        assert work(follower) == work(follower) == [11, 5, 1] and rows_read() == before
        scene.cluster.query("SELECT max(Body) FROM logs")
        assert rows_read() != before
    assert (scene.ids("late"), scene.ids("net")) == (list(range(2000, 2010)), [1001])
    assert [id for id, _, _ in scene.host.top("day:1 AND disk", 100, source="logs")] == [1000, *range(1002, 1010)]


def test_a_new_version_replaces_the_old_without_a_scan_of_the_table(scene):
    scene.table(engine="ReplacingMergeTree PARTITION BY day ORDER BY id")
    scene.fill(0, 100)
    scene.init()
    scene.once()
    scene.fill(3, 2, "net", day=1)
    with Follower(scene.host, "logs", scene.nodes[0]) as follower:
        follower.catch_up()
        assert follower.metrics()["compared_rows_total"] == 2
    assert (scene.ids("net"), len(scene.ids("disk"))) == ([3, 4], 98)
    scene.alter("DROP PARTITION 1")
    scene.once()
    assert (scene.ids("net"), len(scene.ids("disk"))) == ([], 100)


@pytest.mark.parametrize("engine", ["tantivy", "opensearch", *QUICKWITS])
def test_a_search_fails_until_the_first_copy_and_once_the_follower_is_late(scene, engine):
    scene.fill(0, 4)
    scene.init(engine)
    with pytest.raises(Failure, match="first copy"):
        scene.ids("disk")
    scene.once()
    assert scene.ids("disk") == [0, 1, 2, 3]
    scene.edit('max_lag = "1h"', 'max_lag = "100ms"')
    time.sleep(0.1)
    with pytest.raises(Failure, match=r"the index is \S+ behind its table"):
        scene.ids("disk")


@pytest.mark.parametrize("engine", ["opensearch", *QUICKWITS])
def test_followers_share_a_table_by_shard(scene, engine):
    scene.fill(0, 4)
    scene.init(engine)
    with Follower(scene.host, "logs", scene.nodes[0], "--shard=1") as first:
        first.catch_up()
        with pytest.raises(Failure, match="first copy"):
            scene.ids("disk")
        with pytest.raises(Failure, match="another `clickwit follow` copies shard 1"):
            scene.once()
        until(first.output.read_text)
        assert first.output.read_text().startswith("Caught up with shard 1 of `logs`: 2 rows added")
        assert "2 rows added" in scene.once("--shard=2")
        assert scene.ids("disk") == [0, 1, 2, 3]


def test_an_index_that_it_did_not_create_is_refused_and_left_alone(scene):
    scene.fill(0, 4)
    scene.init("opensearch")
    scene.indexes.opensearch().create(scene.index.name, {"id": "long"})
    with pytest.raises(Failure, match="did not create the index"):
        scene.once()
    assert scene.indexes.opensearch().call("GET", f"/{scene.index.name}/_count")["count"] == 0

    scene.host.source("logs", engine="tantivy", path="index", table="logs", ttl="0s")
    scene.host.cli("index", "logs", stdin=b'{"id": 9, "Body": "disk"}')
    scene.host.source("logs", follow={"text": ["Body"]})
    with pytest.raises(Failure, match="holds an index that `clickwit index` built"):
        scene.once()
    with pytest.raises(Failure, match="`clickwit follow` fills its index"):
        scene.host.cli("index", "logs")


@pytest.mark.parametrize("engine", QUICKWITS)
def test_quickwit_stops_at_a_change_that_it_cannot_follow(scene, engine):
    scene.fill(0, 4)
    scene.init(engine)
    with Follower(scene.host, "logs", scene.nodes[0]) as follower:
        follower.catch_up()
        scene.alter("UPDATE Body = 'net' WHERE id = 1")
        assert follower.process.wait(120) == 1
    assert "Quickwit cannot take their documents back" in follower.output.read_text()
    with pytest.raises(Failure, match="Quickwit cannot take their documents back"):
        scene.once()


@pytest.mark.parametrize("engine", QUICKWITS)
def test_a_dropped_partition_leaves_quickwit_and_its_rows_can_return(scene, engine):
    scene.table("id UInt64, day UInt8, Body String, clickwit_id UInt64 MATERIALIZED sipHash64(id, day, Body)")
    scene.fill(0, 4)
    scene.init(engine, "--id-column=clickwit_id")
    scene.once()
    scene.alter("DROP PARTITION 0")
    scene.once()
    scene.fill(0, 2)
    scene.once()
    scene.index.relay.run_deletions()
    assert scene.ids("disk") == sorted(map(int, scene.cluster.query("SELECT clickwit_id FROM logs").split()))


def test_a_connection_that_the_server_has_closed_is_not_used_again(host, tmp_path):
    with Cluster(tmp_path, [1], more="<keep_alive_timeout>1</keep_alive_timeout>") as server:
        server.query("CREATE TABLE logs (id UInt64, Body String) ENGINE = MergeTree ORDER BY id")
        node = f"--clickhouse=http://127.0.0.1:{server.http[0]}"
        host.cli("init", node, "--table=logs", "--engine=tantivy", "--text=Body")
        with Follower(host, "logs", node, interval="3s") as follower:
            until(lambda: follower.metrics()["rounds_total"] >= 2, 120)
            assert follower.metrics()["errors_total"] == 0


def test_select_is_enough_with_the_address_of_each_node(scene):
    scene.fill(0, 4)
    scene.init()
    with pytest.raises(Failure, match="give each node's address"):
        scene.once("--clickhouse-user=reader")
    with pytest.raises(Failure, match="shard 2: no address"):
        scene.once("--clickhouse-user=reader", scene.nodes[2])
    with pytest.raises(Failure, match="has 2 rows, but this user is given 0"):
        scene.fill(0, 3, day=1)
        scene.once("--clickhouse-user=blinkered", scene.nodes[1])
    scene.once("--clickhouse-user=reader", *scene.nodes[1:])
    assert set(scene.ids("disk")) == {0, 1, 2, 3}


@pytest.mark.parametrize("is_first_copy", [True, False])
def test_a_row_policy_is_noticed_in_a_table_that_is_read_with_final(scene, is_first_copy):
    scene.table(engine="ReplacingMergeTree ORDER BY id")
    scene.fill(10, 4)
    scene.init()
    if not is_first_copy:
        scene.once(scene.nodes[1], "--clickhouse-user=blinkered")
    scene.fill(0, 4)
    with pytest.raises(Failure, match="rows, but this user is given"):
        scene.once(scene.nodes[1], "--clickhouse-user=blinkered")
    scene.once()
    assert scene.ids("disk") == [0, 1, 2, 3, 10, 11, 12, 13]


@pytest.mark.parametrize("engine", ["MergeTree", "ReplacingMergeTree"])
def test_a_limit_in_the_users_profile_cuts_nothing_off(scene, engine):
    scene.table(engine=f"{engine} ORDER BY id")
    scene.fill(0, 20)
    scene.init()
    scene.once(scene.nodes[1], "--clickhouse-user=limited")
    assert scene.ids("disk") == list(range(20))


def test_searches_run_throughout_and_need_only_to_read(scene):
    scene.fill(0, 2)
    scene.init()
    # The folder says who may read, and the follower's umask does not.
    scene.index.folder.mkdir(parents=True, exist_ok=True)
    scene.index.folder.chmod(0o750)
    umask = os.umask(0o077)
    with Follower(scene.host, "logs", scene.nodes[0], interval="10ms") as follower, ThreadPoolExecutor(1) as pool:
        os.umask(umask)
        follower.catch_up()
        inserts, seen = [pool.submit(scene.fill, start, 2, "disk full") for start in range(2, 60, 2)], 0
        while not inserts[-1].done():
            found = len(scene.ids('"disk full"'))
            assert found >= seen
            seen = found
        follower.catch_up()
        assert len(scene.ids("disk")) == 60
        follower.process.terminate()
        follower.process.wait()
    readers = {path.stat().st_mode & (stat.S_IRGRP | stat.S_IRWXO) for path in scene.index.folder.rglob("*")}
    assert readers == {stat.S_IRGRP}


def test_doctor_says_which_rows_an_index_of_others_lacks(scene):
    scene.table("id UInt64, ts DateTime, Body String", "MergeTree ORDER BY id")
    scene.insert("SELECT number, now() - if(number < 10, 30 * 86400, 7200), 'disk' FROM numbers(15)")
    scene.host.source("logs", engine="tantivy", path="index", table="logs", time_field="ts", shard_weights=[1, 1])
    for rows, finding in [(10, "lacks at least 5 of 5 ids from "), (15, "enough documents for the 15 rows")]:
        export = scene.cluster.query(
            f"SELECT * FROM logs WHERE id < {rows} FORMAT JSONEachRow", date_time_output_format="iso"
        )
        scene.host.cli("index", "logs", stdin=export.encode())
        assert finding in scene.host.run("clickwit", "doctor", scene.nodes[0]).stdout.decode()
