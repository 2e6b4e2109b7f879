"""What the first release stored and installed works with this one. `tests/data/release-1/` is what it really wrote."""

import shutil

import pytest

from testbed import ROOT, lookup
from testbed.deployment import Deployment, statements
from testbed.product import Failure, Host
from testbed.quickwit import StandIn, field, index_config
from testbed.relay import Relay, json_reply

STORED = ROOT / "tests/data/release-1"
T0 = 1_767_225_600


def test_each_kind_of_entry_is_found_and_whole(host):
    shutil.copytree(STORED, host.root, dirs_exist_ok=True)

    def found(*args):
        return [line.split("\t")[0] for line in host.cli("search", *args).splitlines()]

    assert found("events", "disk", "--shard", 2) == ["1", "7", "13", "19", "25"]
    assert found("events", "disk", "--top", 3) == ["1", "3", "5"]
    assert found("events", "disk", "--shard", 1, "--since", T0, "--until", T0 + 250) == ["3", "9", "15", "21"]
    # No union was stored for this shard, so it is made of the stored slices.
    assert found("events", "disk", "--shard", 3, "--since", T0, "--until", T0 + 250) == ["5", "11", "17", "23"]
    assert sorted(found("by_user", "disk")) == sorted(f"é{n}" for n in range(1, 30, 2))
    with host.config.open("a") as config:
        config.write('[bridge]\nurls = ["http://127.0.0.1:9"]\n')
    assert found("events", "net", "--shard", 3) == ["2", "8", "14", "20", "26"]
    assert (host.stats()["searches"], host.stats()["hits"]) == (5, 6)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    root = tmp_path_factory.mktemp("first-release")
    with StandIn("0.9.0") as engine:
        engine.create_index(index_config("events", [field("name", "text"), field("user", "u64")]))
        bodies = ["net", "disk"]
        documents = ({"id": n, "name": f"é{n}", "user": n % 5, "ts": T0 + n, "body": bodies[n % 2]} for n in range(60))
        engine.ingest("events", documents)
        host, common = Host(root / "host"), engine.source("events") | {"shard_weights": [1, 1, 1]}
        host.source("events", **common, sharding_key="id")
        by_user = {"sharding_key": "user", "sharding_field": {"name": "user", "type": "UInt64"}}
        host.source("by_user", **common, **by_user, id_field="name", id_column="id", id_type="String")
        with Deployment(root, [1, 1, 1], [host]) as cluster:
            cluster.table("events", "id UInt64", "id")
            cluster.insert("events", "SELECT number FROM numbers(60)")
            cluster.table("by_user", "id String, user UInt64", "user")
            cluster.insert("by_user", "SELECT 'é' || toString(number), number % 5 FROM numbers(60)")
            yield cluster


@pytest.mark.parametrize("xml", ["function.xml", "pooled_function.xml"])
def test_its_sql_and_xml_work_before_and_after_an_install(cluster, xml):
    cluster.load_xml("events", (STORED / xml).read_text())
    cluster.load_xml("by_user", (STORED / "by_user_function.xml").read_text())
    for statement in statements((STORED / "functions.sql").read_text() + (STORED / "by_user.sql").read_text()):
        cluster.everywhere(statement)
    # ClickHouse stores a function's body in a view, so this one keeps the old body after the install.
    cluster.everywhere("CREATE OR REPLACE VIEW disks AS SELECT * FROM events WHERE search_events(id, 'disk')")
    counts = {
        "disks": 30,
        "events WHERE search_events(id, 'disk')": 30,
        "events PREWHERE search_events(id, 'disk')": 30,
        f"events WHERE search_events_between(id, 'disk', {T0}, {T0 + 10})": 5,
        "events WHERE search_events_all(id, 'disk')": 30,
        "by_user WHERE search_by_user(id, user, 'disk')": 30,
        "by_user WHERE search_by_user_all(id, 'disk')": 30,
        "events WHERE id IN (SELECT arrayJoin(clickwit_top_events('disk', shardNum(), 0, 0, 4)).1)": 4,
    }
    for _ in ("before", "after"):
        assert {rows: int(cluster.query(f"SELECT count() FROM {rows}")) for rows in counts} == counts
        cluster.install("events")
        cluster.install("by_user")


def test_its_bridge_answers_what_it_knows_and_is_to_be_upgraded_for_the_rest(ready, bridges, new_host):
    """Without its second version, today's bridge answers as that of the first release does."""
    bridge = bridges()
    with Relay(int(bridge.address.split(":")[1])) as old:
        no_route = json_reply({"message": "no route for POST /clickwit/v2/answer"}, 404)
        old.handle = lambda request: no_route if "/v2/" in request.target else old.forward(request)
        caller = bridge.caller(new_host())
        caller.set("bridge", urls=[old.url])
        assert caller.ids("q", 2) == list(range(1, 3000, 3)) and old.saw("/v1/answer") == 1
        with pytest.raises(Failure, match="upgrade clickwit on the bridge"):
            caller.udf(lookup.ticket_request("q"), args=["--step", "ticket"])
        assert old.saw("/v1/answer") == 1
