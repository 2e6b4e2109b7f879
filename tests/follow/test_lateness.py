"""`clickwit follow` calls an index current only when a search would be answered."""

import re
import time

import pytest

from testbed import until
from testbed.follow.process import Follower
from testbed.product import Failure
from testbed.relay import Relay

MAX_LAG = 3


@pytest.fixture
def slowed(scene):
    """A one-shard table behind a relay. The next rounds are each held up by one of the seconds in `delays`."""
    scene.cluster.query("CREATE OR REPLACE TABLE logs (id UInt64, Body String) ENGINE = MergeTree ORDER BY id")
    scene.insert("VALUES (1, 'disk')")
    scene.init()
    with Relay(scene.cluster.http[0]) as relay:

        def handle(request):
            # Each round begins by reading the table's columns.
            if "ORDER BY position" in request.body.decode() and relay.delays:
                time.sleep(relay.delays.pop(0))
            return relay.forward(request)

        relay.handle, relay.delays, relay.node = handle, [], f"--clickhouse={relay.url}"
        yield relay


def set_max_lag(scene, text):
    scene.edit('max_lag = "1h"', f'max_lag = "{text}"')


def test_once_goes_on_after_a_long_first_copy_and_a_long_second_round(scene, slowed):
    set_max_lag(scene, f"{MAX_LAG}s")
    slowed.delays += [MAX_LAG + 0.1] * 2
    assert "is current: 1 rows added" in scene.host.cli("follow", "logs", slowed.node, "--once")
    assert scene.ids("disk") == [1] and not slowed.delays


def test_a_follower_says_current_only_once_a_search_is_answered(scene, slowed):
    set_max_lag(scene, f"{MAX_LAG}s")
    slowed.delays += [MAX_LAG + 0.1] * 2
    with Follower(scene.host, "logs", slowed.node) as follower:
        until(lambda: "is current" in follower.output.read_text(), 60)
        assert scene.ids("disk") == [1] and not slowed.delays
    assert follower.output.read_text().splitlines()[0].endswith(f"`max_lag` is {MAX_LAG}s; catching up")


def test_a_max_lag_that_no_round_can_meet_is_named(scene, slowed):
    set_max_lag(scene, "50ms")
    slowed.delays += [0.1] * 10_000
    complaint = "searches fail, and more rounds do not help"
    done = scene.host.run("clickwit", "follow", "logs", slowed.node, "--once", "--interval=10ms")
    assert (done.returncode, done.stdout) == (1, b"")
    assert complaint in done.stderr.decode() and "raise `max_lag`" in done.stderr.decode()
    with Follower(scene.host, "logs", slowed.node) as follower:
        until(lambda: complaint in follower.output.read_text())
        assert follower.process.poll() is None
    assert "is current" not in follower.output.read_text()
    assert "`--interval` is not below `max_lag`" in follower.output.read_text()


def pose_as_replica(relay, queued="MERGE_PARTS", **columns):
    """The test servers have no Keeper, so the relay has the table pose as a Replicated one.

    Its queue holds one task of the type `queued`, which is two hours old.
    """
    kinds = {"inserts": "GET_PART", "merges": "MERGE_PARTS", "part_mutations": "MUTATE_PART"}
    row = {f"{kind}_in_queue": int(queued == name) for kind, name in kinds.items()}
    row |= {"absolute_delay": 7199 * (queued == "GET_PART"), "queue_size": 1, "is_readonly": 0, "total_replicas": 2}
    row |= {"part_mutations_oldest_time": "now() - 7199", "create_time": "now() - 7199", "type": f"'{queued}'"}
    row |= {"database": "'default'", "table": "'logs'", "log_max_index": 7, "log_pointer": 8, **columns}
    rows = f"FROM (SELECT {', '.join(f'{value} AS {name}' for name, value in row.items())})".encode()

    def handle(request):
        request.body = re.sub(rb"FROM system\.replica(s|tion_queue)", rows, request.body)
        request.body = request.body.replace(b"SELECT engine,", b"SELECT 'ReplicatedMergeTree' AS engine,")
        return relay.forward(request)

    relay.handle = handle


def test_a_merge_is_no_delay_nor_is_a_mutation_that_no_replica_has_done(scene, slowed):
    for queued, replicas in [("MERGE_PARTS", 2), ("MUTATE_PART", 1)]:
        pose_as_replica(slowed, queued, total_replicas=replicas)
        assert "is current" in scene.host.cli("follow", "logs", slowed.node, "--once")
    scene.cluster.query("CREATE OR REPLACE TABLE logs (id UInt64, Body String) ENGINE = MergeTree ORDER BY id", 2)
    with Relay(scene.cluster.http[2]) as other:
        pose_as_replica(slowed, "MUTATE_PART")
        # The other replica has no rows, which shows whether it is read.
        for queued, found in [("MUTATE_PART", [1]), ("MERGE_PARTS", [])]:
            pose_as_replica(other, queued)
            scene.host.cli("follow", "logs", slowed.node, f"--clickhouse={other.url}", "--once")
            assert scene.ids("disk") == found


@pytest.mark.parametrize("queued", ["GET_PART", "MUTATE_PART", "REPLACE_RANGE"])
def test_the_delay_of_a_replica_counts_and_is_named(scene, slowed, queued):
    pose_as_replica(slowed, queued)
    with pytest.raises(Failure, match="The replica that is read for shard 1 is 7200 seconds behind the others"):
        scene.host.cli("follow", "logs", slowed.node, "--once", "--interval=10ms")
    with pytest.raises(Failure, match="behind its table"):
        scene.ids("disk")
