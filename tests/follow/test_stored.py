"""Embedded indexes that an earlier release followed, from `tests/data/followed`, still answer and are followed on."""

import json
import shutil

import pytest

from testbed import ROOT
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


def test_a_stored_index_answers(host, kind):
    found = {"disk": [1, 2, 4], '"disk full"': [1], "replaced": [], "service:api AND NOT disk": [3]}
    if kind == "plain":
        found |= {"attrs.k:w": [3], "tags:a": [1, 3], "status:<0": [2], "extra.a:2": [4], "peer.host:db": [1, 2]}
    assert {query: host.ids(query, source="logs") for query in found} == found


def test_following_goes_on_from_a_stored_index(host, kind, node, cluster):
    folders = list(host.root.glob("index/clickwit.segments-*"))
    with Follower(host, "logs", node) as follower:
        follower.catch_up()
        work = [follower.metrics()[f"{name}_rows_total"] for name in ("added", "removed", "compared")]
    # The notes name another server. That costs a FINAL table one comparison, and a plain one none for known parts.
    assert work == [0, 0, 4 if kind == "final" else 0]

    cluster.query("INSERT INTO logs (id, ts, Body) VALUES (5, '2026-01-02 12:00:00', 'new disk')", async_insert=0)
    cluster.query("ALTER TABLE logs DELETE WHERE id = 1", mutations_sync=1)
    # Row 2 shares a part with row 1. It is kept only if its hash is still computed as the stored one was.
    assert "1 rows added, 1 removed" in host.cli("follow", "logs", node, "--once")
    assert host.ids("disk", source="logs") == [2, 4, 5]
    assert list(host.root.glob("index/clickwit.segments-*")) == folders


def test_values_that_an_earlier_release_respelled_or_cut_come_right(host, cluster):
    shutil.copytree(DATA / "respelled", host.root, dirs_exist_ok=True)
    cluster.query("DROP TABLE IF EXISTS logs")
    for statement in statements((DATA / "respelled/table.sql").read_text()):
        cluster.query(statement, async_insert=0)
    queries = ["disk", "j.f:0.000001", "j.f:1e-6", "path:*end"]
    assert [host.ids(query, source="logs") for query in queries] == [[1, 2, 3], [], [1], []]
    node = f"--clickhouse=http://127.0.0.1:{cluster.http[0]}"
    assert "2 rows added, 2 removed" in host.cli("follow", "logs", node, "--once")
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


def test_an_index_of_an_earlier_schema_answers_until_one_is_built_beside_it(host, node):
    # No release has had an earlier schema, so the stored index is made into a version 0 with one more field.
    [present] = host.root.glob("index/clickwit.segments-*")
    earlier = present.rename(present.with_name(present.name.replace("-", "-v0-")))
    edit_index_file(host, segments=earlier.name, schema=0)
    edit_commit(earlier, lambda commit: commit["schema"].append(commit["schema"][-1] | {"name": "retired"}))

    with Relay(int(node.rpartition(":")[2])) as relay:
        relay.handle = lambda request: None if "clickwit_field_0" in str(request) else relay.forward(request)
        with pytest.raises(Failure, match="no answer from ClickHouse"):
            host.cli("follow", "logs", f"--clickhouse={relay.url}", "--once")
    assert present.exists() and earlier.exists() and host.ids("disk", source="logs") == [1, 2, 4]

    assert "4 rows added" in host.cli("follow", "logs", node, "--once")
    assert not earlier.exists() and host.ids("disk", source="logs") == [1, 2, 4]


def test_a_schema_from_a_later_release_is_refused_and_left_alone(host, node):
    edit_index_file(host, schema=2)
    stored = (host.root / "index/clickwit.index").read_bytes()
    for command in [("search", "logs", "disk"), ("follow", "logs", node)]:
        with pytest.raises(Failure, match="version 2 of the schema, but this release reads up to 1: upgrade"):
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
