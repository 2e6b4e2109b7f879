"""Eight hosts that share no disk: as real ClickHouse nodes, and in network namespaces where the wire is counted."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest

from testbed import packages, rowbinary
from testbed.bridge import Bridge
from testbed.deployment import Deployment, examples
from testbed.product import Host
from testbed.ready import ReadyEngine

SHARDS, IDS = 8, 400_000
SHARE = 8 * IDS // SHARDS


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    root = tmp_path_factory.mktemp("bridged")
    (root / "token").write_text("sesame")
    with ReadyEngine(root / "ready") as engine:
        owner = engine.serve(Host(root / "bridge"), SHARDS)
        owner.set("bridge", token_file=root / "token")
        with Bridge(owner) as bridge:
            hosts = [bridge.caller(Host(root / f"host{n}")) for n in range(SHARDS)]
            for host in hosts:
                host.set("bridge", token_file=root / "token")
            with Deployment(root, [1] * SHARDS, hosts) as cluster:
                cluster.table("events", "id UInt64", "id")
                cluster.insert("events", f"SELECT number FROM numbers({2 * IDS})")
                cluster.install()
                yield cluster, bridge, engine


@pytest.mark.parametrize("local_first", [0, 1])
@pytest.mark.parametrize("form", ["set", "lookup", "Native", "RowBinary"])
def test_eight_nodes_make_one_search_and_each_receives_its_share_unless_it_builds_a_set(deployed, form, local_first):
    cluster, _, engine = deployed
    query = f"{form}{local_first}"
    engine.answer(query, range(IDS))
    engine.reset_counts()
    before = [host.stats()["bytes_fetched"] for host in cluster.hosts]
    row = f"(SELECT '{query}', shardNum(), clickwit_key_events())"
    call = f"executable('clickwit-udf events --format {form}', {form}, 'id UInt64', {row})"
    condition = f"search_events(id, '{query}')" if form in ("set", "lookup") else f"id IN (SELECT id FROM {call})"
    settings = {"prefer_localhost_replica": local_first, "max_rows_in_set": 1000 if form == "lookup" else 0}
    found = cluster.query(f"SELECT count() FROM events WHERE {condition}", **settings)
    assert (int(found), engine.searches) == (IDS, 1)
    fetched = SHARE * (SHARDS if form == "set" else 1)
    assert [host.stats()["bytes_fetched"] for host in cluster.hosts] == [each + fetched for each in before]


def test_a_url_query_works_by_changing_only_its_host_and_can_send_the_token(deployed):
    cluster, bridge, engine = deployed
    engine.answer("old", range(1000))
    engine.reset_counts()
    path = "/api/v1/events/search/stream?query=old&fast_field=id"
    binary = f"{path}&output_format=click_house_row_binary', RowBinary, 'id UInt64'"

    def count(arguments):
        return int(cluster.query(f"SELECT count() FROM events WHERE id IN (SELECT id FROM url({arguments}))"))

    assert count(f"'http://any:sesame@{bridge.address}{binary}") == 1000
    assert count(f"'{bridge.url}{path}', CSV, 'id UInt64', headers('Authorization' = 'Bearer sesame')") == 1000
    assert engine.searches == 1
    [example] = examples("docs/operations.md")
    example = example.replace("bridge-1:7380", bridge.address).replace("TOKEN", "sesame").replace("=error", "=old")
    assert cluster.query(example) == "1000"
    with pytest.raises(RuntimeError, match="401"):
        count(f"'{bridge.url}{binary}")
    with pytest.raises(RuntimeError, match="failed to parse"):
        count(f"'http://any:sesame@{bridge.address}{binary.replace('old', '(old')}")


def test_across_network_namespaces_only_a_shards_own_ids_cross_its_wire(tmp_path):
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make network namespaces")
    tools = packages.debian("iproute2")
    program = str(next(tools.glob("**/bin/ip")))

    def ip(words):
        return subprocess.check_output([program, *words.split()], env=packages.environment(tools))

    def host_in(name):
        ip(f"netns add {name}")
        cleanup.callback(ip, f"netns del {name}")
        host = Host(tmp_path / name)
        host.prefix, host.env = [program, "netns", "exec", name], packages.environment(tools) | host.env
        return host

    with ExitStack() as cleanup:
        hub, *names = (f"clickwit-{os.getpid()}-{n}" for n in range(SHARDS + 1))
        owner = host_in(hub)
        owner.source(engine="tantivy", path="index", sharding_key="id", shard_weights=[1] * SHARDS)
        owner.cli("index", "events", stdin=b"".join(b'{"id":%d,"body":"word"}\n' % n for n in range(IDS)))
        bridge = cleanup.enter_context(Bridge(owner, "--no-token", listen="0.0.0.0:7380"))
        callers = []
        for shard, name in enumerate(names, 1):
            host = bridge.caller(host_in(name))
            host.set("bridge", urls=[f"http://10.0.{shard}.1:7380"])
            ip(f"-n {hub} link add to{shard} type veth peer name wire netns {name}")
            for namespace, link, end in [(hub, f"to{shard}", 1), (name, "wire", 2)]:
                ip(f"-n {namespace} address add 10.0.{shard}.{end}/24 dev {link}")
                ip(f"-n {namespace} link set {link} up")
            callers += [host.begin(rowbinary.request("word", shard)) for _ in range(2)]
        for place, caller in enumerate(callers):
            assert sorted(rowbinary.ids(caller.communicate()[0])) == list(range(place // 2, IDS, SHARDS))
        for name in names:
            [link] = json.loads(ip(f"-n {name} -json -stats link show wire"))
            assert SHARE < link["stats64"]["rx"]["bytes"] < 1.1 * SHARE
        assert owner.stats()["searches"] == 1
