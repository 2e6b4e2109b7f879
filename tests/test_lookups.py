"""What `search_X` and `score_X` promise besides the right rows: one answer, own ids, and no waiting for others."""

import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed import keys, lookup, until
from testbed.bridge import Bridge
from testbed.deployment import Deployment
from testbed.product import Failure, Host
from testbed.ready import ReadyEngine

SHARDS, ROWS = 3, 30_000
# Under a limit on sets, even an answer of a few thousand ids is looked up.
LOOKUP = {"max_rows_in_set": 10**6}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """Three hosts behind a bridge."""
    root = tmp_path_factory.mktemp("lookups")
    with ReadyEngine(root / "ready") as engine, Bridge(engine.serve(Host(root / "bridge")), closed=True) as bridge:
        hosts = [bridge.caller(Host(root / f"host{n}")) for n in range(SHARDS)]
        with Deployment(root, [1] * SHARDS, hosts) as cluster:
            cluster.install()
            yield cluster, bridge, engine


@pytest.fixture
def site(deployed):
    cluster, bridge, engine = deployed
    cluster.table("events", "id UInt64, service UInt8", "id", granule=64)
    cluster.insert("events", f"SELECT number, number % 100 FROM numbers({ROWS})")
    for host in [bridge.host, *cluster.hosts]:
        host.source(ttl="1h")
        host.cli("cache", "clear", "--local")
    engine.reset_counts()
    yield deployed
    engine.faults.clear()


def count(cluster, query, **settings):
    return int(cluster.query(f"SELECT count() FROM events WHERE search_events(id, '{query}')", **LOOKUP, **settings))


def totals(cluster, counter):
    return [host.stats()[counter] for host in cluster.hosts]


def test_a_host_fetches_another_shards_ids_only_for_a_misplaced_row(site):
    cluster, bridge, engine = site
    engine.answer("q", range(ROWS + 1))
    fetched, misplaced = totals(cluster, "bytes_fetched"), totals(cluster, "misplaced_lookups")
    asked = bridge.metric("misplaced_requests_total")

    def growth(counter, before):
        return [now - then for now, then in zip(totals(cluster, counter), before, strict=True)]

    assert count(cluster, "q") == ROWS
    assert (growth("bytes_fetched", fetched), growth("misplaced_lookups", misplaced)) == (
        [80_008, 80_000, 80_000],
        [0] * 3,
    )
    cluster.query(f"INSERT INTO events_local VALUES ({ROWS}, 0)", 2)
    assert (count(cluster, "q"), engine.searches) == (ROWS + 1, 1)
    assert (growth("bytes_fetched", fetched), growth("misplaced_lookups", misplaced)) == (
        [80_008, 80_000, 160_008],
        [0, 0, 1],
    )
    assert bridge.metric("misplaced_requests_total") == asked + 1


@pytest.mark.parametrize(
    ("ids", "most_rows"),
    [(range(0, ROWS, 3001), 2000), (range(9000, 12_000), 3500)],
)
def test_a_table_that_is_sorted_by_the_id_is_pruned(site, ids, most_rows):
    cluster, _, engine = site
    engine.answer("q", ids)
    assert count(cluster, "q", max_rows_to_read=most_rows) == len(ids)


def test_a_set_prunes_by_each_id_and_an_answer_too_large_for_sets_is_looked_up(site):
    cluster, _, engine = site
    engine.answer("ends", [*range(2000), *range(28_000, ROWS)])
    engine.answer("huge", range(1_700_000))
    sql = "SELECT count() FROM events WHERE search_events(id, '{}')"
    assert cluster.query(sql.format("ends"), max_rows_to_read=5000) == "4000"
    before = sum(totals(cluster, "bytes_fetched"))
    assert cluster.query(sql.format("huge")) == str(ROWS)
    assert sum(totals(cluster, "bytes_fetched")) - before == 8 * 1_700_000


@pytest.mark.parametrize("settings", [{}, LOOKUP], ids=["set", "lookup"])
def test_one_query_sees_one_answer_while_the_index_changes(site, settings):
    cluster, bridge, engine = site
    for host in [bridge.host, *cluster.hosts]:
        host.source(ttl="0s")
    # Any mixture of these has another count. One is listed in its summary, and the others have different ranges of ids.
    answers = [range(0, 3000, 2), range(20_000, 29_000), range(1, ROWS, 5)]
    turns = itertools.cycle(answers)
    engine.answer("q", next(turns))
    engine.faults.meanwhile = lambda: engine.answer("q", next(turns))
    cluster.query("CREATE OR REPLACE VIEW found AS SELECT * FROM events WHERE search_events(id, 'q')")
    twice = "SELECT countIf(search_events(id, 'q')) FROM events WHERE search_events(id, 'q')"
    for sql in ("SELECT count() FROM found", twice, "SELECT countIf(search_events(id, 'q')) FROM found"):
        engine.reset_counts()
        assert {int(cluster.query(sql, **settings)) for _ in range(6)} == {len(answer) for answer in answers}
        assert engine.searches == 6
    # A later query with the same id of the client's choice is not held to the first one's answer.
    assert len({cluster.query(twice, query_id="poll", replace_running_query=1) for _ in range(3)}) == 3


@pytest.mark.parametrize("loss", ["expiry", "deletion", "no cache"])
def test_no_row_is_lost_with_the_snapshot(host, ready, loss):
    def step(name, request):
        return host.udf(request, args=["--step", name])

    keys.install(host.keys)
    host.set("cache", ttl="0s")
    if loss == "no cache":
        host.cache.write_text("a file in the folder's place stops root too")
    summary = lookup.read_summary(step("summary", lookup.summary_request("q")), "UInt64")
    ready.answer("q", range(1000, 4000))
    if loss == "deletion":
        shutil.rmtree(host.cache)
    expected = range(3000) if loss == "expiry" else range(1000, 4000)
    assert lookup.matching(step, summary, range(5000), "UInt64") == list(expected)


def test_a_lookup_cannot_put_another_answer_in_a_snapshots_place(host, ready):
    def step(name, request):
        return host.udf(request, args=["--step", name])

    keys.install(host.keys)
    ready.answer("other", range(2000, 5000))
    summary = lookup.read_summary(step("summary", lookup.summary_request("q")), "UInt64")
    host.cli("cache", "clear")
    changed = lookup.Summary(summary.snapshot[:40] + summary.snapshot[40:].swapcase(), None)
    with pytest.raises(Failure, match="not made with this host's secret"):
        lookup.matching(step, changed, [1, 4000], "UInt64")
    other = lookup.read_summary(step("summary", lookup.summary_request("other")), "UInt64")
    assert lookup.matching(step, other, [1, 4000], "UInt64") == [4000]
    assert lookup.matching(step, summary, [1, 4000], "UInt64") == [1]
    with pytest.raises(Failure, match="without the search that it belongs to"):
        lookup.matching(step, lookup.Summary("", None), [1], "UInt64")


def test_a_large_answer_is_stored_once_however_often_it_is_refreshed(host, ready):
    keys.install(host.keys)
    host.set("cache", ttl="0s")
    for _ in range(3):
        host.udf(lookup.summary_request("q"), args=["--step", "summary"])
    kinds = [json.loads(line)["kind"] for line in host.cli("cache", "list", "--json").splitlines()]
    assert (sorted(kinds), len(host.entries())) == (["search", "summary"], 2)


def test_a_long_search_text_is_not_sent_with_each_row(site):
    cluster, _, engine = site
    text = "q" * 15_000
    engine.answer(text, range(0, ROWS, 2))
    assert count(cluster, text, max_memory_usage=50 << 20) == ROWS // 2


def test_a_slow_search_blocks_only_its_own_callers(site):
    cluster, _, engine = site
    engine.answer("cached", range(5000))
    engine.answer("slow", range(6000))
    assert count(cluster, "cached") == 5000
    with ThreadPoolExecutor(70) as pool, engine.faults.hold() as hold:
        waiting = [pool.submit(count, cluster, "slow") for _ in range(70)]
        hold.wait()
        until(lambda: int(cluster.query("SELECT countIf(query LIKE '%''slow'')') FROM system.processes")) == 70, 60)
        assert count(cluster, "cached") == 5000 and not any(each.done() for each in waiting)
    assert [each.result() for each in waiting] == [6000] * 70


class TestScores:
    """The fewer words a document has, the better it scores, and no two have equally many."""

    @pytest.fixture(autouse=True)
    def texts(self, site):
        cluster, bridge, _ = site
        keys = {"engine": "tantivy", "path": "texts", "sharding_key": "id", "shard_weights": [1] * SHARDS}
        for host in [bridge.host, *cluster.hosts]:
            host.source("texts", **keys, time_field="ts")
        documents = ({"id": n * 50, "ts": 1000 + n, "body": "fox " * (600 - n) + "pad " * n} for n in range(600))
        bridge.host.cli("index", "texts", stdin="".join(json.dumps(each) + "\n" for each in documents).encode())
        cluster.install("texts")
        return {id: score for id, _, score in bridge.host.top("fox", 1000, source="texts")}

    def test_a_filtered_page_is_exact_even_without_the_best_rows(self, site, texts):
        cluster = site[0]
        cluster.everywhere("DELETE FROM events_local WHERE id < 5000")
        page = cluster.query(
            "SELECT id FROM events WHERE search_texts(id, 'fox') AND service = 50 "
            "ORDER BY score_texts(id, 'fox') DESC, id LIMIT 10 OFFSET 10",
            readonly=1,
        )
        best = sorted((id for id in texts if id >= 5000 and id % 100 == 50), key=lambda id: (-texts[id], id))
        assert page.split() == [*map(str, best[10:20])]

    def test_a_score_is_the_engines_and_zero_for_no_match(self, site, texts):
        rows = site[0].query("SELECT id, toFloat64(score_texts(nullIf(id, 50), 'fox')) FROM events WHERE id % 25 = 0")
        found = {int(id): float(score) for id, score in map(str.split, rows.splitlines())}
        assert found == {id: texts.get(id, 0) * (id != 50) for id in range(0, ROWS, 25)}
        window = "SELECT countIf(score_texts_between(id, 'fox', 1010, 1020) > 0) FROM events"
        assert site[0].query(window) == "10"


def test_more_matches_than_can_be_scored_are_refused(host):
    host.source(engine="tantivy", path="index")
    documents = (json.dumps({"id": [*range(n, n + 1000)], "body": "fox"}) + "\n" for n in range(0, 1_001_000, 1000))
    host.cli("index", "events", stdin="".join(documents).encode())
    keys.install(host.keys)
    request = lookup.summary_request("fox", scored=True)
    with pytest.raises(Failure, match="more than 1000000 matches, which is the limit for a score"):
        lookup.read_summary(host.udf(request, args=["--step", "summary"]), "UInt64")
