"""An index is replaced without an outage, and what is deleted leaves the disk."""

import threading

import pytest

from testbed import until
from testbed.follow.process import Follower
from testbed.product import Failure
from testbed.relay import Relay, json_reply

NEW_INDEX = "Searches now use the new index"
FILTER = ('filters = ["day"]', 'filters = ["day", "level"]', "level:info", "`level`")
ANALYSIS = ("syntax =", 'analysis = { Body = "english" }\nsyntax =', "disks", None)


@pytest.mark.parametrize(
    ("engine", "lags", "change"),
    [
        ("tantivy", False, FILTER),
        ("tantivy", True, ANALYSIS),
        ("opensearch", False, FILTER),
        ("opensearch", True, ANALYSIS),
    ],
)
def test_the_old_index_stays_current_until_the_new_one_is_whole(scene, engine, lags, change):
    def found(query):
        if lags:
            follower.catch_up()
        return scene.ids(query)

    def hold_the_first_copy(request):
        # Only the new index needs rows that have been copied before.
        if "clickwit_field_0" in str(request) and "0_1_1_0" in str(request):
            is_held.set()
            may_go_on.wait()
        return relay.forward(request)

    old, new, query, refusal = change
    scene.table("id UInt64, day UInt8, Body String, level String DEFAULT 'info'")
    scene.insert("(id, day, Body) SELECT number, 0, 'disk' FROM numbers(4)")
    scene.init(engine, "--filter=day", lags=lags)
    scene.once()
    scene.edit(old, new)
    is_held, may_go_on = threading.Event(), threading.Event()
    with Relay(scene.cluster.http[0]) as relay:
        relay.handle = hold_the_first_copy
        with Follower(scene.host, "logs", f"--clickhouse={relay.url}") as follower:
            assert is_held.wait(120)
            scene.insert("(id, day, Body) SELECT number, 1, 'disk' FROM numbers(4, 4)")
            assert found("disk") == list(range(8))
            scene.alter("DELETE IN PARTITION 1 WHERE id > 5")
            assert found("disk") == list(range(6))
            if refusal:
                with pytest.raises(Failure, match=refusal):
                    scene.ids(query)
            else:
                assert scene.ids(query) == []
            may_go_on.set()
            while NEW_INDEX not in follower.output.read_text():
                assert found("disk") == list(range(6))
            assert found(query) == list(range(6))
    if engine == "tantivy":
        assert len(list(scene.index.folder.glob("clickwit.segments-*"))) == 1
    else:
        assert len(scene.indexes.opensearch().call("GET", f"/{scene.index.name}*/_mapping")) == 1
    # The first index of a search server has the source's name itself, and each later one has it as an alias.
    scene.edit(new, old)
    assert NEW_INDEX in scene.once() and scene.ids("disk") == list(range(6))


@pytest.mark.parametrize("earlier", [{}, {"format": 2}])
def test_a_search_servers_index_of_an_earlier_format_is_built_anew(scene, earlier):
    scene.fill(0, 2, "SocketTimeoutException")
    scene.init("opensearch", lags=False)
    scene.once()
    call, path = scene.indexes.opensearch().call, f"/{scene.index.name}/_mapping"
    made_for = call("GET", path)[scene.index.name]["mappings"]["_meta"]["clickwit"]
    call("PUT", path, {"_meta": {"clickwit": made_for, **earlier}})
    assert scene.ids("SocketTimeoutException") == [0, 1]
    assert NEW_INDEX in scene.once() and scene.ids("timeout") == [0, 1]
    assert NEW_INDEX not in scene.once()


def test_without_a_follower_a_search_keeps_the_old_index_current(scene):
    scene.table("id UInt64, day UInt8, Body String, attrs Map(String, String), uuid UUID")
    scene.init(text=("Body", "attrs"), lags=False)
    scene.once()
    folders = list(scene.index.folder.glob("clickwit.segments-*"))
    scene.edit('text = ["Body", "attrs"], filters = ["day", "uuid"]', 'text = ["Body"]')
    scene.insert("(id, Body, attrs) VALUES (1, 'disk', {'k': 'net'})")
    assert scene.ids("disk attrs.k:net") == [1] and list(scene.index.folder.glob("clickwit.segments-*")) == folders
    assert "the index has other columns" in scene.host.run("clickwit", "doctor", scene.nodes[0]).stdout.decode()
    scene.alter("DROP COLUMN uuid")
    scene.cluster.everywhere("ALTER TABLE logs DROP COLUMN uuid")
    with pytest.raises(Failure, match="it has columns that the table no longer has"):
        scene.ids("disk")
    scene.once()
    assert (scene.ids("disk"), scene.ids("net")) == ([1], [])


@pytest.mark.parametrize("route", ["_mget", "_search"])
def test_a_search_outlasts_the_moment_in_which_a_server_switches_its_index(scene, route):
    def lead_to_the_old_index(request):
        if route not in request.target or relay.saw(route) > 3:
            return relay.forward(request)
        gone = {"error": {"type": "index_not_found_exception", "index_uuid": "daxKPa9nSOiOg5hlvLrxzA"}}
        return json_reply({"docs": [gone]}) if route == "_mget" else json_reply(gone, 404)

    scene.fill(0, 2)
    scene.init("opensearch", lags=False)
    scene.once()
    relay = scene.index.relay
    relay.requests.clear()
    relay.handle = lead_to_the_old_index
    assert scene.ids("disk") == [0, 1] and relay.saw(route) > 3


def test_the_index_of_another_table_is_not_replaced(scene):
    scene.fill(0, 2)
    scene.init("opensearch")
    scene.once()
    scene.table("id UInt64, Body String, other UInt8", "MergeTree ORDER BY id")
    scene.edit('"day"', '"other"')
    with pytest.raises(Failure, match="created for columns or types that the table does not have"):
        scene.once()
    assert scene.ids("disk") == [0, 1]


@pytest.mark.parametrize("is_once", [False, True])
def test_the_words_of_a_deleted_row_leave_the_disk(scene, is_once):
    def is_on_disk():
        try:
            return any(b"zyxwvutsecret" in path.read_bytes() for path in scene.index.folder.glob("*/*"))
        except FileNotFoundError:
            return True

    scene.table("id UInt64, day UInt8, Body String, owner String")
    scene.insert("SELECT number, 0, 'disk', if(number = 7, 'zyxwvutsecret', '') FROM numbers(400)")
    scene.init(lags=False)
    scene.once()
    scene.alter("DELETE WHERE id = 7")
    assert "1 removed" in scene.once() and is_on_disk()
    scene.edit("syntax =", 'purge_after = "1ms"\nsyntax =')
    if is_once:
        scene.once()
    else:
        with Follower(scene.host, "logs"):
            until(lambda: not is_on_disk(), 120)
    assert not is_on_disk() and len(scene.ids("disk")) == 399


@pytest.mark.parametrize("change", ["UPDATE Body = 'net' WHERE n = 3", "CLEAR COLUMN Body"])
def test_a_hash_id_saves_room_and_hides_no_change(scene, change):
    def columns_size():
        return sum(path.stat().st_size for path in scene.index.folder.glob("*/*.fast"))

    scene.table(
        "n UInt16, Body String, clickwit_id UInt64 MATERIALIZED sipHash64(Body, n)", "MergeTree ORDER BY n", "n"
    )
    scene.insert("SELECT number, 'disk' FROM numbers(5000)")
    scene.init("tantivy", "--id-column=clickwit_id", "--every-id", lags=False)
    scene.once()
    # The id takes 8 bytes, and `n` less than 2.
    assert columns_size() < 5000 * 12
    scene.alter("DELETE WHERE n = 4")
    assert "0 rows added, 1 removed" in scene.once()
    scene.alter(change)
    rows = scene.cluster.query("SELECT clickwit_id FROM logs WHERE Body = 'disk'")
    assert scene.ids("disk") == sorted(map(int, rows.split()))
