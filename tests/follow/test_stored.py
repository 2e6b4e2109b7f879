"""Embedded indexes that an earlier release followed, from `tests/data/followed`, still answer and are followed on."""

import json
import re
import shutil
import threading

import pytest

from testbed import ROOT, until
from testbed.deployment import statements
from testbed.follow.process import Follower
from testbed.product import Failure
from testbed.relay import Relay

DATA = ROOT / "tests/data/followed"


@pytest.fixture(params=["plain", "final"])
def kind(request, host):
    """Gives `host` the stored configuration and index."""
    shutil.copytree(DATA / request.param, host.root, dirs_exist_ok=True)
    return request.param


@pytest.fixture
def node(kind, cluster):
    """A server that has the rows from which the index was made."""
    cluster.query("DROP TABLE IF EXISTS logs")
    for statement in statements((DATA / kind / "table.sql").read_text()):
        cluster.query(statement, async_insert=0)
    return f"--clickhouse=http://127.0.0.1:{cluster.http[0]}"


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_a_stored_index_answers(host, kind, is_rebuilt, request):
    if is_rebuilt:
        host.cli("follow", "logs", request.getfixturevalue("node"), "--once")
    found = {"disk": [1, 2, 4], '"disk full"': [1], "replaced": [], "service:api AND NOT disk": [3]}
    found |= {"service=API -disk": [3], 'clickwit_fuzzy("dsk ful")': [1]}
    if kind == "plain":
        found |= {"attrs.k:w": [3], "tags:a": [1, 3], "status:<0": [2], "extra.a:2": [4], "peer.host:db": [1, 2]}
    assert {query: host.ids(query, source="logs") for query in found} == found


def test_a_stored_index_counts_only_once_it_is_rebuilt(host, node):
    """Identical rows may share a document in it."""
    with pytest.raises(Failure, match="cannot count or page until `clickwit follow logs` has rebuilt it"):
        host.cli("count", "logs", "disk")
    host.cli("follow", "logs", node, "--once")
    assert host.cli("count", "logs", "disk") == "3\n"


def test_a_stored_index_is_kept_current_until_one_of_the_new_schema_replaces_it(host, kind, node, cluster):
    def hold_the_new_index(request):
        # The old index is up to date by then, so the first rows that are read are for the new one.
        if "clickwit_field_0" in str(request) and any(host.root.glob("index/*-v3-*")) and not is_held.is_set():
            is_held.set()
            may_go_on.wait()
        return relay.forward(request)

    def work():
        follower.catch_up()
        return [follower.metrics()[f"{name}_rows_total"] for name in ("added", "removed")]

    [stored], is_held, may_go_on = host.root.glob("index/clickwit.segments-*"), threading.Event(), threading.Event()
    with Relay(cluster.http[0]) as relay:
        relay.handle = hold_the_new_index
        with Follower(host, "logs", f"--clickhouse={relay.url}") as follower:
            assert is_held.wait(120) and work() == [0, 0]
            cluster.query(
                "INSERT INTO logs (id, ts, Body) VALUES (5, '2026-01-02 12:00:00', 'new disk')", async_insert=0
            )
            cluster.query("ALTER TABLE logs DELETE WHERE id = 1", mutations_sync=1)
            # Row 2 shares a part with row 1. It is kept only if its hash is still computed as the stored one was.
            assert work() == [1, 1] and host.ids("disk", source="logs") == [2, 4, 5] and stored.exists()
            may_go_on.set()
            until(lambda: not stored.exists(), 120)
    assert host.ids("disk", source="logs") == [2, 4, 5]


def test_a_search_catches_a_stored_index_up_once_its_source_gives_up_the_lag(host, node, cluster):
    [stored] = host.root.glob("index/clickwit.segments-*")
    text = re.sub(r"(?m)^(ttl|max_lag) = .*", "", host.config.read_text())
    host.config.write_text(f'{text}\nclickhouse = {{ url = "{node.partition("=")[2]}" }}')
    cluster.query("INSERT INTO logs (id, ts, Body) VALUES (5, '2026-01-02 12:00:00', 'new disk')", async_insert=0)
    assert host.ids("disk", source="logs") == [1, 2, 4, 5] and stored.exists()


def test_values_that_an_earlier_release_respelled_or_cut_come_right(host, cluster):
    shutil.copytree(DATA / "respelled", host.root, dirs_exist_ok=True)
    cluster.query("DROP TABLE IF EXISTS logs")
    for statement in statements((DATA / "respelled/table.sql").read_text()):
        cluster.query(statement, async_insert=0)
    queries = ["disk", "j.f:0.000001", "j.f:1e-6", "path:*end"]
    assert [host.ids(query, source="logs") for query in queries] == [[1, 2, 3], [], [1], []]
    node = f"--clickhouse=http://127.0.0.1:{cluster.http[0]}"
    # Two rows are mended in the old index, and all three are copied into the new one.
    assert "5 rows added, 2 removed" in host.cli("follow", "logs", node, "--once")
    assert [host.ids(query, source="logs") for query in queries] == [[1, 2, 3], [1], [], [3]]


def edit_index_file(host, **live):
    """Changes what the index file says of the folder with the segments."""
    path = host.root / "index/clickwit.index"
    head, rest = path.read_bytes().split(b"\n", 1)
    contents = json.loads(rest[:-8])
    contents["live"] |= live
    path.write_bytes(head + b"\n" + json.dumps(contents).encode() + rest[-8:])


def edit_commit(folder, change):
    """`change` is given tantivy's description of the last commit."""
    commit = json.loads((folder / "meta.json").read_text())
    change(commit)
    (folder / "meta.json").write_text(json.dumps(commit))


def test_a_stored_index_answers_on_after_a_rebuild_that_fails(host, node):
    def cut_off_the_new_index(request):
        is_for_it = "clickwit_field_0" in str(request) and any(host.root.glob("index/*-v3-*"))
        return None if is_for_it else relay.forward(request)

    [stored] = host.root.glob("index/clickwit.segments-*")
    with Relay(int(node.rpartition(":")[2])) as relay:
        relay.handle = cut_off_the_new_index
        with pytest.raises(Failure, match=r"searches stay on the old one: .*no answer from ClickHouse"):
            host.cli("follow", "logs", f"--clickhouse={relay.url}", "--once")
    assert stored.exists() and host.ids("disk", source="logs") == [1, 2, 4]

    assert "Searches now use the new index" in host.cli("follow", "logs", node, "--once")
    assert not stored.exists() and host.ids("disk", source="logs") == [1, 2, 4]


def test_a_schema_from_a_later_release_is_refused_and_left_alone(host, node):
    edit_index_file(host, schema=4)
    stored = (host.root / "index/clickwit.index").read_bytes()
    for command in [("search", "logs", "disk"), ("follow", "logs", node)]:
        with pytest.raises(Failure, match="version 4 of the schema, but this release reads up to 3: upgrade"):
            host.cli(*command)
    assert (host.root / "index/clickwit.index").read_bytes() == stored


def test_notes_from_a_later_release_end_the_follower_and_are_left_alone(host, node):
    def renumber(commit):
        notes = {"1": json.dumps({"version": 2, "parts": "in another form"})}
        commit["payload"] = json.dumps(json.loads(commit["payload"]) | {"note": json.dumps(notes)})

    [folder] = host.root.glob("index/clickwit.segments-*")
    edit_commit(folder, renumber)
    with pytest.raises(Failure, match="have version 2, but this release reads up to 1: upgrade"):
        host.cli("follow", "logs", node)
    assert "in another form" in (folder / "meta.json").read_text()
    assert host.ids("disk", source="logs") == [1, 2, 4]


def test_a_stored_index_keeps_its_analysis_until_it_is_rebuilt(host, node, cluster):
    text = re.sub(r"(?m)^(ttl|max_lag) = .*", "", host.config.read_text())
    host.config.write_text(f'{text}\nclickhouse = {{ url = "{node.partition("=")[2]}" }}')
    row = """(5, '2026-01-02 12:00:00', '{"level": "KeyError مَدْرَسَة"}')"""
    cluster.query(f"INSERT INTO logs (id, ts, Body) VALUES {row}", async_insert=0)
    queries = ["keyerror", "مَدْرَسَة", "error", "مدرسة"]
    assert [host.ids(query, source="logs") for query in queries] == [[5], [5], [], []]
    with pytest.raises(Failure, match=r"no field `Body\.level`"):
        host.ids("Body.level=keyerror", source="logs")
    host.cli("follow", "logs", node, "--once")
    assert [host.ids(query, source="logs") for query in [*queries, "Body.level=keyerror"]] == [[5]] * 5
