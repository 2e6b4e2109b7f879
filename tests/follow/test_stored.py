"""Embedded indexes that an earlier release followed, from `tests/data/followed`, still answer and are followed on."""

import shutil

import pytest

from testbed import ROOT
from testbed.deployment import statements
from testbed.follow.process import Follower
from testbed.product import Failure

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
