"""Hosts that share no disk, behind one bridge or several."""

import json
import os
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed import keys, rowbinary, until
from testbed.product import Failure
from testbed.quickwit import StandIn, index_config
from testbed.rowbinary import request
from tests.answers import finish, own


def test_hosts_share_one_search_and_each_fetches_its_own_ids_once(ready, bridges, new_host):
    bridge = bridges()
    hosts = [bridge.caller(new_host()) for _ in range(3)]
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda n: hosts[n % 3].ids("q", n % 3 + 1), range(12))) == [own(1), own(2), own(3)] * 4
    assert ready.searches == 1
    assert [host.stats()["bytes_fetched"] for host in hosts] == [8000] * 3
    until(lambda: len(bridge.log()) == 4)
    assert [bridge.metric(name) for name in ("misses_total", "searches_total", "sent_bytes_total")] == [1, 1, 24000]
    assert bridge.metric("hits_total") + bridge.metric("waits_total") == 2 == bridge.metric("request_seconds_count") - 1
    assert sorted(record["shard"] for record in bridge.log()[1:]) == [1, 2, 3]
    assert json.loads(bridge.get("/health"))["status"] == "ok"


def test_the_first_caller_streams_while_the_bridge_fills(ready, bridges, new_host):
    host = bridges().caller(new_host())
    with ready.faults.hold():
        first = host.begin(request("q", 2))
        head = os.read(first.stdout.fileno(), 1 << 16)
    assert head and finish(first, head) == own(2)


def test_a_large_answer_is_whole_from_a_bridges_fill_and_from_its_hit(ready, bridges, new_host):
    ready.answer("many", (n * 7919 % 1_000_003 for n in range(1_000_003)))
    bridge = bridges()
    with ready.faults.hold():
        first = bridge.caller(new_host()).begin(request("many", 2))
        head = os.read(first.stdout.fileno(), 9)
    assert finish(first, head) == own(2, 1_000_003)
    host = bridge.caller(new_host())
    for shard in (2, 2, 0, 0):
        assert host.ids("many", shard) == own(shard, 1_000_003)
    assert (host.stats()["hits"], host.log()) == (2, [])


def test_an_unread_spawn_for_shard_0_pulls_one_id(ready, bridges, new_host):
    bridge = bridges()
    host = bridge.caller(new_host())
    unread = host.begin(request("q", 0))
    until(lambda: len(bridge.log()) == 2)
    time.sleep(0.2)
    unread.stdout.close()
    assert (unread.wait(timeout=30), host.entries(), bridge.metric("sent_bytes_total")) == (0, [], 0)
    assert (host.ids("q", 0), ready.searches) == (own(0), 1)


def test_an_answers_age_travels_with_it(host, ready, bridges, new_host):
    bridge = bridges()
    bridge.caller(new_host()).ids("q", 1)
    time.sleep(1)
    late = bridge.caller(new_host())
    assert late.ids("q", 1) == own(1)
    ready.answer("q", [3])
    assert late.ids("q", 1, args=["--max-age", "1s"]) == [3]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("moment", ["before", "during", "after"])
def test_all_callers_pass_from_a_lost_bridge_to_the_same_next_one(ready, bridges, new_host, fate, moment):
    several = [bridges() for _ in range(3)]
    hosts = [several[n].caller(new_host(), *several[n + 1 :], *several[:n]) for n in range(3)]
    several[0].caller(new_host(), *several[1:]).ids("q", 1)
    [owner] = [bridge for bridge in several if bridge.host.entries()]
    if moment != "after":
        owner.host.cli("cache", "clear")
    with ready.faults.hold(times=int(moment == "during")):
        if moment != "during":
            owner.process.send_signal(fate)
        ready.reset_counts()
        callers = [host.begin(request("q", shard)) for shard, host in enumerate(hosts, 1)]
        if moment == "during":
            until(lambda: owner.metric("connections") == 4 and ready.searches == 1)
            owner.process.send_signal(fate)
        assert [finish(caller) for caller in callers] == [own(1), own(2), own(3)]
    assert ready.searches == 1 + (moment == "during")
    assert "passed over a bridge" in hosts[0].log()[-1]["message"]


def test_a_host_waits_once_for_a_silent_bridge_and_returns_to_it_when_it_answers(ready, bridges, new_host):
    several = [bridges() for _ in range(2)]
    host = several[0].caller(new_host(), several[1])

    def ask():
        host.cli("cache", "clear", "--local")
        assert host.ids("q", 1) == own(1)

    ask()
    [owner] = [bridge for bridge in several if bridge.host.entries()]
    owner.process.send_signal(signal.SIGSTOP)
    for _ in range(3):
        ask()
    assert ["passed over a bridge" in record["message"] for record in host.log()] == [True]
    owner.process.send_signal(signal.SIGCONT)
    owner.host.cli("cache", "clear")
    until(lambda: ask() or not list(host.cache.glob("v1/silent-*")))
    hits = owner.metric("hits_total") + owner.metric("misses_total")
    ask()
    until(lambda: owner.metric("hits_total") + owner.metric("misses_total") > hits)


def test_a_silent_bridge_is_skipped_for_the_engine_but_asked_if_it_is_the_only_way(ready, bridges, new_host):
    bridge = bridges()
    able, unable = bridge.caller(new_host(), engine=True), bridge.caller(new_host())
    bridge.process.send_signal(signal.SIGSTOP)
    assert [able.ids("q", shard) for shard in (1, 2)] == [own(1), own(2)]
    assert ["it has gone silent" in record["message"] for record in able.log()] == [False, True]
    with pytest.raises(Failure, match="no bridge answers"):
        unable.ids("q", 1)
    bridge.process.send_signal(signal.SIGCONT)
    assert unable.ids("q", 1) == own(1)


def test_with_no_bridge_left_a_host_asks_the_engine_if_it_can(ready, bridges, new_host):
    bridge = bridges()
    able, unable = bridge.caller(new_host(), engine=True), bridge.caller(new_host())
    bridge.stop()
    assert ([able.ids("q", shard) for shard in (1, 2, 0)], ready.searches) == ([own(1), own(2), own(0)], 1)
    with pytest.raises(Failure, match=f"no bridge answers.*{bridge.address}"):
        unable.ids("q", 1)


def test_an_engines_error_is_not_a_dead_bridge_and_a_bridge_never_forwards(host, ready, bridges, new_host):
    first = bridges()
    host.set("bridge", urls=[first.url])
    second = bridges()
    assert second.caller(new_host()).ids("q", 1) == own(1) and len(first.log()) == 1
    ready.answer("bad", [])
    ready.faults.fail(400, message="no such field")
    ready.reset_counts()
    with pytest.raises(Failure, match="no such field"):
        first.caller(new_host(), second, engine=True).ids("bad", 1)
    assert ready.searches == first.metric("errors_total") + second.metric("errors_total") == 1


@pytest.mark.parametrize(
    "change", [{"shard_weights": [1, 2, 1]}, {"sharding_key": "cityHash64(id)"}, {"id_type": "Int64"}, {"filter": "a"}]
)
def test_a_caller_and_a_bridge_that_disagree_get_an_error(ready, bridges, new_host, change):
    caller = bridges().caller(new_host(), engine=True)
    caller.source(**change)
    with pytest.raises(Failure, match=f"disagree on `{next(iter(change))}`"):
        caller.ids("q", 1)
    assert ready.requests == []


def test_a_transfer_cut_at_any_byte_is_an_error_and_is_not_kept(ready, bridges, new_host):
    ready.answer("few", range(30))
    bridge, caller = bridges(), new_host()
    bridge.caller(new_host()).ids("few", 1)
    listener = socket.create_server(("127.0.0.1", 0))
    bridge.caller(caller).set("bridge", urls=[f"http://127.0.0.1:{listener.getsockname()[1]}"])

    def relay(limit):
        client, _ = listener.accept()
        with client, socket.create_connection(("127.0.0.1", int(bridge.address.split(":")[1]))) as server:
            asked = b""
            while not asked.endswith(b"}"):
                asked += client.recv(1 << 16)
            server.sendall(asked)
            client.sendall(server.makefile("rb").read()[:limit])

    for limit in range(0, 10_000, 9):
        threading.Thread(target=relay, args=[limit]).start()
        done = caller.run("clickwit-udf", "events", stdin=request("few", 1))
        if done.returncode == 0:
            break
        assert len(done.stdout) % 8 != 0 and caller.entries() == []
    assert limit > 300 and rowbinary.ids(done.stdout) == own(1, 30)


def test_ranked_answers_and_functions_work_through_a_bridge(host, bridges, new_host):
    host.source(engine="tantivy", path=host.root / "index", id_type="String")
    host.source(sharding_key="cityHash64(id)", shard_weights=[1, 1])
    documents = "".join(json.dumps({"id": f"n{n}", "body": "word " * n + "other"}) + "\n" for n in range(1, 99))
    host.cli("index", "events", stdin=documents.encode())
    bridge = bridges(closed=True)
    caller, installed = bridge.caller(new_host()), bridge.caller(new_host())
    keys.install(installed.keys)
    for shard in range(3):
        assert caller.top("word", 20, shard) == host.top("word", 20, shard) != []
        function = (b"1\n" + rowbinary.key(keys.key()) + request("word", shard), "events", ["--function"])
        array = installed.udf(*function)
        assert sorted(rowbinary.ids(array[1:], "String")) == host.ids("word", shard)
        assert array[0] == len(host.ids("word", shard))


@pytest.mark.parametrize("through_bridge", [False, True])
def test_each_shard_asks_only_its_own_searcher_and_shard_0_gets_the_union(host, bridges, new_host, through_bridge):
    with StandIn() as quickwit:
        for shard, ids in [(1, [1, 5]), (2, [2, 5]), (3, [])]:
            quickwit.create_index(index_config(f"part-{shard}"))
            quickwit.ingest(f"part-{shard}", [{"id": n, "ts": 1, "body": "word"} for n in ids] + [{"id": 0, "ts": 1}])
        host.source(**quickwit.source("part-{shard}"), shard_weights=[1, 1, 1])
        caller = bridges().caller(new_host()) if through_bridge else host
        assert caller.ids("word", 2) == [2, 5]
        assert not any(name in repr(quickwit.requests) for name in ("part-1", "part-3"))
        assert (caller.ids("word", 0), caller.ids("word", 1), quickwit.searches) == ([1, 2, 5], [1, 5], 3)
        quickwit.drop_index("part-3")
        with pytest.raises(Failure, match="part-3"):
            caller.ids("other", 0)


def test_searchers_that_disagree_with_the_sharding_key_are_an_error(host):
    with StandIn() as quickwit:
        for shard, ids in [(1, [0, 2]), (2, [1, 4])]:
            quickwit.create_index(index_config(f"part-{shard}"))
            quickwit.ingest(f"part-{shard}", [{"id": n, "ts": 1, "body": "word"} for n in ids])
        host.source(**quickwit.source("part-{shard}"), shard_weights=[1, 1], sharding_key="id")
        assert host.ids("word", 1) == [0, 2]
        with pytest.raises(Failure, match="searcher 2 has a match that `sharding_key` places on shard 1"):
            host.ids("word", 2)


def test_doctor_has_a_bridge_check_every_searcher(host, bridges, new_host):
    with StandIn("0.9.0") as engine:
        engine.create_index(index_config("part1"))
        engine.ingest("part1", [{"id": 1, "ts": 1, "body": "word"}])
        host.source(**engine.source("part{shard}"), shard_weights=[1, 1])
        report = bridges().caller(new_host()).run("clickwit", "doctor", "--local", "--query=word").stdout.decode()
    assert re.search("FAULT bridge: .*part2", report)
