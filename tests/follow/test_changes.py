"""Changes that a follower could mistake for others, and that the model test seldom or never makes."""

import pytest

from testbed import until
from testbed.follow.process import Follower
from testbed.product import Failure

EXPIRING = "id UInt64, expires DateTime, Body String"


@pytest.mark.parametrize("numbered", [0, 1])
def test_a_merge_that_drops_as_many_rows_as_it_brings(scene, numbered):
    scene.table(engine="MergeTree ORDER BY id")
    scene.alter(f"MODIFY SETTING enable_block_number_column = {numbered}")
    scene.fill(0, 4, "disk")
    scene.init()
    scene.once()
    scene.fill(0, 4, "net")
    scene.cluster.everywhere("OPTIMIZE TABLE logs_local FINAL DEDUPLICATE BY id")
    scene.once()
    for word in ("disk", "net"):
        rows = scene.cluster.query(f"SELECT id FROM logs WHERE Body = '{word}' ORDER BY id")
        assert scene.ids(word) == list(map(int, rows.split()))


@pytest.mark.parametrize(
    ("columns", "ttl", "left"), [(EXPIRING, "TTL expires", [2, 3, 4, 5]), (f"{EXPIRING} TTL expires", "", range(6))]
)
def test_rows_or_values_that_expire_in_a_merge_leave_the_index(scene, columns, ttl, left):
    scene.table(columns, f"MergeTree ORDER BY id {ttl}")
    scene.cluster.everywhere("SYSTEM STOP TTL MERGES logs_local")
    scene.insert("SELECT number, if(number < 2, '2001-01-01', '2100-01-01'), 'disk' FROM numbers(4)")
    scene.init()
    scene.once()
    assert scene.ids("disk") == [0, 1, 2, 3]
    scene.insert("SELECT number, '2100-01-01', 'disk' FROM numbers(4, 2)")
    scene.cluster.everywhere("SYSTEM START TTL MERGES logs_local")
    scene.cluster.everywhere("OPTIMIZE TABLE logs_local FINAL")
    scene.once()
    assert (scene.ids("disk"), scene.ids("*")) == ([2, 3, 4, 5], list(left))


def test_a_table_made_anew_may_use_the_same_block_numbers(scene):
    scene.fill(0, 4, "disk")
    scene.init()
    scene.once()
    scene.table()
    scene.fill(0, 4, "net")
    scene.fill(4, 2, "net")
    scene.cluster.everywhere("OPTIMIZE TABLE logs_local FINAL")
    scene.once()
    assert (scene.ids("disk"), scene.ids("net")) == ([], list(range(6)))


@pytest.mark.parametrize("engine", ["tantivy", "opensearch"])
def test_more_changed_rows_than_a_query_can_list(scene, engine):
    scene.fill(0, 12_000)
    scene.init(engine)
    scene.once()
    scene.alter("UPDATE Body = 'net' WHERE id >= 1000")
    assert "11000 rows added, 11000 removed" in scene.once()
    assert (scene.ids("disk"), scene.ids("net")) == (list(range(1000)), list(range(1000, 12_000)))


def test_a_late_row_reaches_a_cached_slice_behind_a_bridge(scene, bridges, new_host):
    scene.table("id UInt64, ts DateTime, Body String", "MergeTree ORDER BY ts")
    keys = {"engine": "tantivy", "table": "logs", "follow": {"text": ["Body"]}, "time_field": "ts", "ttl": "0s"}
    keys |= {"time_slice": "1h", "max_lag": "5s"}
    scene.host.source("logs", path=scene.host.root / "index", **keys)
    far = new_host()
    far.set("bridge", urls=[bridges().url])
    far.source("logs", **keys)

    def found():
        try:
            return far.ids("disk", since=3600, until=4 * 3600, source="logs")
        except Failure as failure:
            return str(failure)

    with Follower(scene.host, "logs", scene.nodes[0]) as follower:
        for ids in ([1], [1, 2]):
            scene.insert(f"VALUES ({ids[-1]}, 7200, 'disk')")
            follower.catch_up()
            until(lambda ids=ids: found() == ids, 120)
    until(lambda: "behind its table" in found(), 60)
