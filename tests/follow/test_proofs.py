"""What the follower must prove before it trusts a listing of parts: whose it is, and what each part descends from."""

import pytest

from testbed.follow.process import Follower
from testbed.product import Failure
from testbed.relay import Relay

COLUMNS = "id UInt64, n Int8, Body String"
LATEST = "n SimpleAggregateFunction(max, Int8), Body SimpleAggregateFunction(anyLast, String)"
MERGE = "OPTIMIZE TABLE logs FINAL"
NUMBERED = "enable_block_number_column = 1, enable_block_offset_column = 1"


class Single:
    """The table `logs` on one node, which is quicker than a cluster."""

    def __init__(self, scene):
        self.scene = scene

    def run(self, *statements, node=0):
        for statement in statements:
            self.scene.cluster.query(statement, node, async_insert=0, mutations_sync=1)

    def create(self, engine="MergeTree", columns=COLUMNS, name="logs", node=0):
        settings = f"{NUMBERED}, min_bytes_for_wide_part = 0, max_bytes_to_merge_at_max_space_in_pool = 1"
        self.run(
            f"CREATE OR REPLACE TABLE {name} ({columns}) ENGINE = {engine} ORDER BY id SETTINGS {settings}", node=node
        )

    def follow(self, *args, text=("Body",)):
        self.scene.init("tantivy", *args, text=text)
        self.scene.once()

    def found(self, *words):
        self.scene.once()
        return [self.scene.ids(word) for word in words]


@pytest.fixture
def single(scene):
    return Single(scene)


def insert(id, word, n=1):
    return f"INSERT INTO logs (id, n, Body) VALUES ({id}, {n}, '{word}')"


@pytest.mark.parametrize("kinds", [("ReplacingMergeTree", "MergeTree"), ("MergeTree", "ReplacingMergeTree")])
def test_a_table_is_exchanged_for_one_of_another_engine_with_the_same_parts(single, kinds):
    for name, engine in zip(("logs", "spare"), kinds, strict=True):
        single.create(engine, name=name)
    single.scene.init()
    single.run(*(insert(1, word).replace("logs", name) for word in ("disk", "net") for name in ("logs", "spare")))
    single.scene.once()
    single.run("EXCHANGE TABLES logs AND spare")
    assert single.found("disk", "net") == [[1] if kinds[1] == "MergeTree" else [], [1]]


@pytest.mark.parametrize(
    ("engine", "columns", "last", "left"),
    [
        ("AggregatingMergeTree", LATEST, insert(1, "net"), [[2], [1]]),
        ("SummingMergeTree", LATEST, insert(1, "net"), [[2], [1]]),
        ("CoalescingMergeTree", "n Int8, Body Nullable(String)", insert(1, "net"), [[2], [1]]),
        ("CollapsingMergeTree(n)", "n Int8, Body String", insert(1, "disk", -1), [[2], []]),
    ],
)
def test_a_new_row_is_folded_into_an_old_one_before_it_is_seen(single, engine, columns, last, left):
    single.create(engine, f"id UInt64, {columns}")
    single.run(insert(1, "disk"), insert(2, "disk"))
    single.follow()
    single.run(last, MERGE)
    assert single.found("disk", "net") == left


@pytest.mark.parametrize("engine", ["MergeTree", "ReplacingMergeTree"])
def test_block_numbers_are_given_out_again(single, engine):
    single.create(engine)
    single.run(insert(1, "disk"), insert(2, "disk"))
    single.follow()
    single.run("TRUNCATE TABLE logs", "DETACH TABLE logs", "ATTACH TABLE logs")
    single.run(insert(1, "net"), insert(2, "net"), MERGE)
    assert single.found("disk", "net") == [[], [1, 2]]


def test_the_ttl_of_a_column_is_applied_and_removed(single):
    single.create(columns=f"{COLUMNS} TTL old, old DateTime DEFAULT '2001-01-01'")
    single.run("SYSTEM STOP TTL MERGES logs", insert(1, "disk"), insert(2, "disk"))
    single.follow()
    assert single.scene.ids("disk") == [1, 2]
    single.run("SYSTEM START TTL MERGES logs", MERGE, "ALTER TABLE logs MODIFY COLUMN Body REMOVE TTL")
    assert single.found("disk", "*") == [[], [1, 2]]


def test_an_alias_behind_an_indexed_alias_changes(single):
    single.create(columns=f"{COLUMNS}, inner String ALIAS Body, outer String ALIAS lower(inner)")
    single.run(insert(1, "disk"))
    single.follow("--filter=n", text=["outer"])
    single.run("ALTER TABLE logs MODIFY COLUMN inner String ALIAS reverse(Body)")
    assert single.found("disk", "ksid") == [[], [1]]


def test_a_table_that_is_detached_while_its_parts_are_listed_loses_nothing(single, scene):
    single.create()
    single.run(insert(1, "disk"))
    single.follow()
    with Relay(scene.cluster.http[0]) as relay:

        def handle(request):
            # The table is there before and after, and only the reading of system.parts finds it gone.
            if b"has_lightweight_delete" in request.body and relay.saw("has_lightweight_delete") == 1:
                request.body = request.body.replace(b"AND active", b"AND 0")
            return relay.forward(request)

        relay.handle = handle
        assert "0 rows added, 0 removed" in scene.host.cli("follow", "logs", f"--clickhouse={relay.url}", "--once")


def test_a_load_balancer_cannot_mix_the_answers_of_two_replicas(single, scene):
    for node in (0, 2):
        single.create(node=node)
        single.run(insert(1, "disk"), insert(2, "disk"), "DELETE FROM logs WHERE id = 2", node=node)
    single.run(MERGE, node=2)
    scene.init()
    with Relay(scene.cluster.http[0]) as relay, Relay(scene.cluster.http[2]) as other:
        follow = ("follow", "logs", f"--clickhouse={relay.url}", "--once")
        relay.handle = lambda request: (other if b"clickwit_field_0" in request.body else relay).forward(request)
        with pytest.raises(Failure, match="another server answered"):
            scene.host.cli(*follow)
        relay.handle = other.forward
        scene.host.cli(*follow)
    assert scene.ids("disk") == [1]


@pytest.mark.parametrize(
    ("engine", "then"),
    [
        ("MergeTree", "DELETE FROM logs_local WHERE id = 4"),
        ("ReplacingMergeTree", "DELETE FROM logs_local WHERE id = 4"),
        ("MergeTree", "OPTIMIZE TABLE logs_local FINAL"),
    ],
)
def test_a_row_policy_is_noticed_after_a_deletion_or_a_merge(scene, engine, then):
    scene.table(engine=f"{engine} ORDER BY id")
    scene.fill(10, 4)
    scene.init()
    follow = (scene.nodes[1], "--clickhouse-user=blinkered")
    scene.once(*follow)
    scene.insert("VALUES (0, 0, 'disk'), (4, 0, 'disk'), (6, 0, 'disk')")
    scene.cluster.everywhere(then)
    with pytest.raises(Failure, match="rows, but this user is given"):
        scene.once(*follow)


@pytest.mark.parametrize("engine", ["MergeTree", "ReplacingMergeTree(version)"])
def test_a_mutation_of_other_columns_costs_no_pass_over_the_text(single, scene, engine):
    single.create(engine, f"{COLUMNS}, version UInt8, raw String, copy String MATERIALIZED raw")
    single.run(insert(1, "disk"), insert(2, "disk"))
    scene.init("tantivy", "--filter=copy")
    with Follower(scene.host, "logs", scene.nodes[0]) as follower:
        follower.catch_up()
        for change in ("ALTER TABLE logs UPDATE n = 7 WHERE Body = 'disk'", "UPDATE logs SET n = 8 WHERE id = 1"):
            single.run(change)
            follower.catch_up()
        assert follower.metrics()["compared_rows_total"] == 0
        for word in ("cpu", "net"):
            single.run(f"ALTER TABLE logs UPDATE raw = '{word}', n = 9 WHERE id = 2")
            follower.catch_up()
            assert scene.ids(f"copy:{word}") == [2]
