"""Time windows answered from cached slices."""

import random
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from testbed import rowbinary
from testbed.bridge import Bridge
from testbed.deployment import Deployment, examples
from testbed.engines import EPOCH, NAMES
from testbed.product import Failure, Host
from testbed.quickwit import StandIn, field, index_config
from tests.windows import ask, costs, fox, tens

HOUR = 3600
OTHERS = [name for name in NAMES if not name.startswith("quickwit")]
LAYOUTS = {
    "by id": {"sharding_key": "id", "shard_weights": [1, 1, 1]},
    "by user": {"sharding_key": "user", "sharding_field": {"name": "user", "type": "UInt64"}, "shard_weights": [1] * 3},
    "everywhere": {"shard_weights": [1, 1, 1]},
}


def random_document(rng):
    """Ids recur, and times crowd around the boundaries of slices."""
    seconds = rng.randrange(0, 200, 10) + rng.choice([-1, -0.001, 0, 0.001, 0.999, rng.randrange(10_000) / 1000])
    return fox(rng.randrange(400), seconds) | {"user": rng.randrange(9), "body": rng.choice(["fox", "fox", "dog"])}


def random_window(rng):
    bounds = sorted(EPOCH + rng.randrange(-10, 210, 10) + rng.choice([-1, 0, 0, 1, 5]) for _ in range(2))
    return [0 if rng.random() < 0.1 else bound for bound in bounds]


def one_search(documents, layout, shard, since, until):
    column = {"by id": "id", "by user": "user"}.get(layout)
    found = (each for each in documents if each["body"] == "fox" and since <= each["ts"] < (until or 2**32))
    return sorted({each["id"] for each in found if not (shard and column) or each[column] % 3 == shard - 1})


@pytest.fixture(params=["on a host", "through bridges"])
def route(request, host, tmp_path):
    """Gives the host to ask, once `host` has its source: `host` itself, or one behind two bridges with that source."""

    def bridge(name):
        own = Host(tmp_path / name)
        own.source(**host.tables["source.events"])
        return running.enter_context(Bridge(own))

    with ExitStack() as running:
        yield lambda: host if request.param == "on a host" else bridge("a").caller(Host(tmp_path / "c"), bridge("b"))


@pytest.mark.parametrize(
    ("route", "layout"),
    [
        ("on a host", "by id"),
        ("on a host", "by user"),
        ("through bridges", "by user"),
        ("through bridges", "everywhere"),
    ],
    indirect=["route"],
)
@pytest.mark.parametrize("engine", NAMES)
def test_slices_add_up_to_one_search(host, route, engines, engine, layout):
    rng, documents = random.Random(f"{engine} {layout}"), []
    index = engines.index(engine)
    host.source(**index.keys, **LAYOUTS[layout], time_slice="10s")
    host = route()
    for count in (200, 3, 30):
        late = [random_document(rng) for _ in range(count)]
        index.add(late)
        documents += late
        added = time.time()
        for _ in range(12):
            # All that was cached before the documents came has expired, and the rest has not.
            host.source(ttl=f"{int((time.time() - added) * 1000)}ms")
            request = (rng.randrange(4), *random_window(rng))
            assert host.ids("fox", *request) == one_search(documents, layout, *request), request


@pytest.mark.parametrize("engine", NAMES)
def test_a_cached_slice_is_not_fetched_again_and_the_rest_is(host, route, engines, engine):
    index = engines.index(engine, [fox(0, 0)])
    host.source(**index.keys, time_slice="10s", ttl="1h")
    host = route()
    assert ask(host, 20, 40) == ask(host, 50, 60) == []
    index.add(fox(seconds, seconds) for seconds in range(5, 80, 10))
    assert ask(host, 12, 77) == [15, 45, 65, 75]
    assert ask(host, 12, 77, args=["--max-age", "0s"]) == [15, 25, 35, 45, 55, 65, 75]


@pytest.mark.parametrize("engine", OTHERS)
def test_a_settled_slice_outlives_the_ttl(host, engines, engine):
    now = int(time.time()) - EPOCH
    index = engines.index(engine, [fox(0, 0)])
    host.source(**index.keys, time_slice="1h", ttl="0s", settled_after="3h", settled_ttl="1d")
    assert ask(host, now - 8 * HOUR, now) == []
    index.add([fox(1, now - 6 * HOUR), fox(2, now - 2 * HOUR)])
    assert ask(host, now - 8 * HOUR, now) == [2]
    host.source(settled_ttl="1ms")
    assert ask(host, now - 8 * HOUR, now) == [1, 2]
    index.add([fox(3, now - 6 * HOUR)])
    host.source(settled_ttl="1d")
    assert ask(host, now - 8 * HOUR, now, args=["--max-age", "0s"]) == [1, 2, 3]


def test_a_cold_window_is_one_search_and_a_moved_one_fetches_its_ends(host, route, quickwit):
    host = route()
    assert ask(host, 15, 815) == tens(15, 815)
    assert costs(quickwit) == (1, 80)
    assert ask(host, 75, 875) == tens(75, 875)
    assert costs(quickwit) == (2, 2 + 8)
    assert ask(host, 200, 1000) == tens(200, 1000)
    assert costs(quickwit) == (1, 20)
    assert ask(host, 75, 875) == tens(75, 875)
    assert quickwit.requests == []


def test_shards_whose_clocks_differ_share_all_but_the_ends(host, route, quickwit):
    host.source(sharding_key="intDiv(id, 10)", shard_weights=[1, 1, 1])
    host = route()
    quickwit.faults.delay = 0.1
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda shard: ask(host, 84 + shard, 904 + shard, shard), (1, 2, 3)))
    assert answers == [[id for id in tens(90, 910) if id // 10 % 3 == place] for place in range(3)]
    assert quickwit.ids_returned == 80 + 3 * 2


def test_overlapping_requests_fetch_each_slice_once(host, route, quickwit):
    # With one search at a time, a caller that waited while it held a slice or a turn would stop all the others.
    host.set("limits", searches=1)
    host.source(timeout="60s")
    host = route()
    windows = [(since, until) for since in range(0, 1000, 200) for until in range(since + 100, 1001, 300)]
    random.Random(3).shuffle(windows)
    quickwit.faults.delay = 0.05
    with ThreadPoolExecutor(len(windows)) as pool:
        assert list(pool.map(lambda window: ask(host, *window), windows)) == [tens(*window) for window in windows]
    assert quickwit.ids_returned == 100


def test_the_slices_of_a_killed_caller_are_taken_over(host, quickwit):
    with quickwit.faults.hold(times=1) as hold, ThreadPoolExecutor(1) as pool:
        first = host.begin(rowbinary.request("fox", 0, EPOCH + 200, EPOCH + 600))
        hold.wait()
        second = pool.submit(ask, host, 0, 1000)
        first.kill()
        first.wait()
        assert second.result() == tens(0, 1000)


def test_a_failed_search_spoils_the_window_but_no_slice(host, quickwit):
    ask(host, 300, 500)
    quickwit.faults.fail(500, times=1)
    with pytest.raises(Failure, match="500"):
        ask(host, 0, 1000)
    assert ask(host, 0, 1000) == tens(0, 1000)


def test_a_window_of_too_many_slices_is_cut_more_coarsely(host, quickwit):
    host.source(time_slice="1s")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # The usual limit is below the most slices that a request may have.
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        assert ask(host, -7100, 1050) == tens(0, 1000)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert costs(quickwit) == (1, 100)
    assert 1000 < len(host.entries()) < 1030 and host.log() == []
    assert ask(host, -7090, 1060) == tens(0, 1000)
    assert costs(quickwit) == (2, 0)


def test_max_ids_holds_for_a_window_of_cached_slices(host, quickwit):
    host.source(max_ids=30)
    assert ask(host, 0, 300) + ask(host, 300, 600) == tens(0, 600)
    with pytest.raises(Failure, match="max_ids"):
        ask(host, 0, 400)


def test_search_takes_ages_and_times(host, quickwit):
    now = int(time.time()) - EPOCH
    quickwit.ingest("events", [fox(1, now - 3 * HOUR), fox(2, now - 1.5 * HOUR), fox(3, now - 60)])
    assert host.cli("search", "events", "fox", "--since", "2h", "--until", "1h").split() == ["2"]
    assert sorted(host.cli("search", "events", "fox", "--since", "2h").split()) == ["2", "3"]
    printed = host.cli("search", "events", "fox", "--since", "2026-01-01 00:01:30", "--until", EPOCH + 210)
    assert sorted(map(int, printed.split())) == tens(90, 210)


def test_warm_prepares_the_slices_of_later_windows(host, route, quickwit):
    host = route()
    host.cli("warm", "events", "fox", "--since", EPOCH + 50, "--until", "2026-01-01T00:15:00Z")
    assert costs(quickwit) == (1, 85)
    assert ask(host, 100, 900) == tens(100, 900)
    assert quickwit.requests == []

    host.cli("warm", "events", "fox", "--since", "1h", "--until", "now")
    quickwit.reset_counts()
    start = (int(time.time()) - EPOCH - 1800) // 100 * 100
    assert ask(host, start, start + 1000) == []
    assert quickwit.requests == []


def test_the_drop_in_endpoint_shares_the_slices(host, quickwit):
    ask(host, 100, 900)
    quickwit.reset_counts()
    with Bridge(host) as bridge:
        window = f"start_timestamp={EPOCH + 90}&end_timestamp={EPOCH + 920}"
        lines = bridge.get(f"/api/v1/events/search/stream?query=fox&fast_field=id&{window}").split()
    assert sorted(map(int, lines)) == tens(90, 920)
    assert costs(quickwit) == (2, 3)


def test_other_fields_do_not_apply_to_the_filter(host, quickwit):
    quickwit.create_index(index_config("events", [field("title", "text")]))
    quickwit.ingest("events", [fox(1, 0) | {"title": "dog"}, fox(2, 0) | {"title": "fox", "body": "dog"}, fox(3, 0)])
    with Bridge(host) as bridge:
        path = "/api/v1/events/search/stream?query=dog+OR+fox&fast_field=id&search_field=title"
        assert sorted(bridge.get(path).split()) == [b"1", b"2"]
        host.source(filter="fox")
        assert bridge.get(path).split() == [b"1"]


def test_the_manual_s_window_prunes_the_search_and_the_scan(host, tmp_path):
    recipes = examples("docs/sql.md#time-windows")
    now, rows = int(time.time()), 30 * 24 * 600
    # Row N is 6 N seconds old. One in each hour matches, half an hour from any bound.
    matches = ({"id": n, "ts": now - 6 * n, "body": "error"} for n in range(300, rows, 600))
    with StandIn() as quickwit, Deployment(tmp_path / "cluster", [1, 1], [host]) as cluster:
        quickwit.create_index(index_config("events"))
        quickwit.ingest("events", matches)
        host.source(**quickwit.source("events"), sharding_key="cityHash64(id)", shard_weights=[1, 1], time_slice="1h")
        cluster.install()
        cluster.table("events", "id UInt64, ts DateTime", "cityHash64(id)", order_by="ts")
        cluster.insert("events", f"SELECT number, {now} - 6 * number FROM numbers({rows})")
        settings = {"max_rows_to_read": rows // 10, "param_since": now - 24 * HOUR, "param_until": now}

        assert [cluster.query(sql, **settings).strip() for sql in recipes] == ["24", "24"]
        assert 24 <= quickwit.ids_returned <= 28
        with pytest.raises(RuntimeError, match="TOO_MANY_ROWS"):
            cluster.query(recipes[0].replace("ts >= since AND ts < until", "true"), **settings)
