"""The files in `sql/`, and ranked results, on a real cluster."""

import json
import math
import uuid

import pytest

from testbed import ROOT
from testbed.deployment import Deployment
from testbed.product import Host

WEIGHTS = [1, 2]
PLACED = {"sharding_key": "cityHash64(id)", "shard_weights": WEIGHTS, "ttl": "1h"}
CATEGORIES = ["news"] * 6 + ["blog", "news", "blog", "blog", "blog", "wiki"]
RANKED = 12_000
HUGE = 400_000
# For the aggregate and for the join, the MiB between what an eighth of the answer needs and what all of it does.
MEMORY = {"UInt64": (18, 42), "UUID": (24, 48), "String": (24, 80)}
STEADY = {"max_untracked_memory": 0, "max_threads": 1, "max_block_size": 8192, "distributed_foreground_insert": 1}
# An id for each number, in Python and in SQL. The halves of a UUID run in opposite orders.
SPELLINGS = {
    "UInt64": (lambda n: n * 2**44 + 1, "number * 17592186044416 + 1"),
    "UUID": (
        lambda n: str(uuid.UUID(int=n << 64 | HUGE * 2 - n)),
        f"toUUID(leftPad(hex(number), 16, '0') || leftPad(hex({HUGE * 2} - number), 16, '0'))",
    ),
    "String": (lambda n: f"it's\t{n}", "'it''s\\t' || toString(number)"),
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    root = tmp_path_factory.mktemp("recipes")
    with Deployment(root, WEIGHTS, [Host(root / "host")]) as cluster:
        yield cluster


def run(cluster, recipe, settings=(), **parameters):
    # The join is how users call `clickwit_top_events`. It is not shipped, since `best_events` does the same.
    sql = (ROOT / ("tests/data" if recipe == "ranked_join" else "sql") / f"{recipe}.sql").read_text()
    text = cluster.query(sql, **dict(settings), **{f"param_{name}": value for name, value in parameters.items()})
    return [line.split("\t") for line in text.splitlines()]


def test_the_best_rows_of_a_table_with_a_cover_are_read_from_their_own_granules(cluster):
    """Each 500th document has `fox`, and a later one has it more often. Equal scores go by id."""
    start, host, bodies = 1767225600, cluster.hosts[0], lambda n: "fox " * (n // 1000 + 1) + "dog " * (20 - n // 1000)
    documents = (
        {"id": n, "service": f"s{n % 3}", "ts": start + n, "body": bodies(n) if n % 500 == 0 else "dog"}
        for n in range(20_000)
    )
    cover = [{"column": "service", "type": "String"}, {"column": "ts", "type": "DateTime"}]
    host.source("logs", engine="tantivy", path="logs", syntax="portable", time_field="ts", cover=cover, **PLACED)
    host.source("logs", table="default.logs")
    host.cli("index", "logs", "--keyword=service", stdin="\n".join(map(json.dumps, documents)).encode())
    cluster.install("logs")
    cluster.table("logs", "id UInt64, service String, ts DateTime", "cityHash64(id)", "service, ts", granule=64)
    cluster.insert("logs", f"SELECT number, 's' || toString(number % 3), {start} + number FROM numbers(20000)")

    def best(query, k, **settings):
        return [*map(int, cluster.query(f"SELECT id FROM best_logs(query = '{query}', k = {k})", **settings).split())]

    # The granules of the three ids and of 16 spare ones are read twice.
    settings = {"readonly": 1, "max_rows_to_read": 6000}
    assert (best("fox", 3, **settings), best("absent", 3, **settings)) == ([19000, 19500, 18000], [])
    # All of these matches tie.
    assert best("dog -fox", 40) == list(range(1, 41))


class TestRanking:
    """Document N of the first 60 has rank N + 1 for `fox`, and all the others tie behind them."""

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def index(cls, cluster, engines):
        bodies = ("fox " * max(61 - n, 1) + "dog " * min(n, 60) for n in range(RANKED))
        index = engines.index("opensearch", ({"id": n, "body": body} for n, body in enumerate(bodies)))
        cluster.hosts[0].source(**index.keys, **PLACED)
        cluster.install()
        cluster.table("events", "id UInt64, category String, likes UInt32", "cityHash64(id)")
        category = f"{CATEGORIES}[number % {len(CATEGORIES)} + 1]"
        cluster.insert("events", f"SELECT number, {category}, number * 7 % 50 FROM numbers(500000)")
        return index

    @pytest.mark.parametrize("top", [1, 100, 11_000, 2_000_000])
    def test_the_ranked_join_orders_rows_of_all_shards_and_ties_by_id(self, cluster, top):
        rows = run(cluster, "ranked_join", query="fox", top=top)
        expected = [[str(n), CATEGORIES[n % len(CATEGORIES)], str(n + 1)] for n in range(min(top, RANKED))]
        assert [row[:3] for row in rows] == expected

    def test_a_readonly_user_can_rank_and_the_primary_key_skips_the_rest(self, cluster):
        settings = {"readonly": 1, "max_rows_to_read": 50_000}
        assert [row[0] for row in run(cluster, "ranked_join", settings, query="fox", top=3)] == ["0", "1", "2"]
        assert run(cluster, "ranked_join", settings, query="absent", top=3) == []

    @pytest.mark.parametrize("form", ["RowBinary", "Native"])
    def test_the_table_function_gives_the_same_but_not_to_a_readonly_user(self, cluster, form):
        sql = f"""
            WITH hits AS (SELECT * FROM executable('clickwit-udf events --top 70 --format {form}', {form},
                'id UInt64, rank UInt32, score Float32', (SELECT 'fox', shardNum(), clickwit_key_events()),
                SETTINGS check_exit_code = 1))
            SELECT e.id, e.category, hits.rank, hits.score FROM events AS e JOIN hits ON e.id = hits.id
            WHERE e.id IN (SELECT id FROM hits) ORDER BY hits.rank"""
        rows = [line.split("\t") for line in cluster.query(sql).splitlines()]
        assert rows == run(cluster, "ranked_join", query="fox", top=70)
        with pytest.raises(RuntimeError, match="READONLY"):
            cluster.query(sql, readonly=1)

    def test_a_count_above_the_limit_is_refused(self, cluster):
        with pytest.raises(RuntimeError, match="from 1 to 2000000, not 2000001"):
            run(cluster, "ranked_join", query="fox", top=2_000_001)

    def test_a_source_with_an_index_per_shard_cannot_be_ranked(self, cluster, index):
        cluster.hosts[0].source("parts", **index.keys | {"index": "part{shard}"}, shard_weights=WEIGHTS)
        sql = """SELECT * FROM executable('clickwit-udf parts --top 5 --format Native', Native,
            'id UInt64, rank UInt32, score Float32', (SELECT 'fox', 1), SETTINGS check_exit_code = 1)"""
        with pytest.raises(RuntimeError, match="cannot rank"):
            cluster.query(sql)

    def test_weights_from_other_columns_change_the_order(self, cluster):
        def weighted(row):
            return float(row[3]) * (1 + math.log1p(int(row[0]) * 7 % 50)) * (2 if row[1] == "news" else 1)

        best = run(cluster, "ranked_join", query="fox", top=RANKED)
        page = [row[0] for row in run(cluster, "rerank", query="fox", size=10)]
        assert page == [row[0] for row in sorted(best, key=weighted, reverse=True)[:10]]
        assert page != [row[0] for row in best[:10]]

    def test_a_page_of_one_category(self, cluster):
        page = run(cluster, "ranked_page", query="fox", category="wiki", size=3, skip=4)
        assert [row[:2] for row in page] == [[str(n), "wiki"] for n in (59, 71, 83)]

    def test_no_category_comes_three_times_in_a_row(self, cluster):
        page = run(cluster, "varied_page", query="fox", top=40, size=13)
        assert [int(row[0]) for row in page] == [0, 1, 6, 2, 3, 8, 4, 5, 9, 7, 10, 11, 12]
        assert all(len({row[1] for row in page[start : start + 3]}) > 1 for start in range(11))

    def test_a_varied_page_ends_when_no_match_is_allowed(self, cluster):
        assert [row[0] for row in run(cluster, "varied_page", query="fox", top=6, size=5)] == ["0", "1"]
        assert run(cluster, "varied_page", query="absent", top=6, size=5) == []


class TestRanges:
    """Of the tables' numbers, the even ones match `fox`."""

    @pytest.fixture(scope="class", params=SPELLINGS)
    @classmethod
    def search(cls, request, cluster, engines):
        id_type, (spell, sql) = request.param, SPELLINGS[request.param]
        # Many ids to a document make a large answer out of a small index.
        documents = ({"id": [*map(spell, range(n, n + 2000, 2))], "body": "fox"} for n in range(0, HUGE * 2, 2000))
        index = engines.index("redisearch", [*documents, {"id": spell(3), "body": "rare"}], id_type)
        cluster.hosts[0].source(**index.keys | {"global_scores": None}, **PLACED)
        cluster.table("events", f"id {id_type}, likes UInt32", "cityHash64(id)")
        cluster.table("details", f"id {id_type}, detail UInt32", "detail")
        cluster.table("matches", f"id {id_type}, likes UInt32, detail UInt32", "cityHash64(id)")
        cluster.insert("events", f"SELECT {sql}, number FROM numbers({HUGE * 2})")
        cluster.insert("details", f"SELECT {sql}, number + 1 FROM numbers({HUGE * 2})")
        return {"query": "fox", "id_type": id_type}

    def test_steps_fit_the_memory_that_the_whole_exceeds(self, cluster, engines, search):
        engines.redis.call("CONFIG", "RESETSTAT")
        to_sum, to_join = (STEADY | {"max_memory_usage": size << 20} for size in MEMORY[search["id_type"]])
        bounds = run(cluster, "range_bounds", to_sum, steps=8, **search)
        assert len(bounds) == 8
        for recipe, settings in [("range_step", to_sum), ("range_join", to_join)]:
            with pytest.raises(RuntimeError, match="MEMORY_LIMIT_EXCEEDED"):
                run(cluster, recipe, settings, low=r"\N", high=r"\N", **search)

        steps = [run(cluster, "range_step", to_sum, low=low, high=high, **search)[0] for low, high in bounds]
        counts, sums = zip(*(map(int, step) for step in steps), strict=True)
        assert (sum(counts), sum(sums)) == (HUGE, HUGE * (HUGE - 1))
        assert max(counts) < HUGE / 8 * 1.25

        cluster.everywhere("TRUNCATE TABLE matches_local")
        for low, high in bounds:
            run(cluster, "range_join", to_join, low=low, high=high, **search)
        joined = cluster.query("SELECT count(), uniqExact(id), sum(likes), min(detail = likes + 1) FROM matches")
        assert joined.split() == [*map(str, (HUGE, HUGE, HUGE * (HUGE - 1), 1))]
        assert "cmdstat_FT.AGGREGATE:calls=1," in engines.redis.call("INFO", "commandstats")

    @pytest.mark.parametrize(("query", "count"), [("absent", "0"), ("rare", "1")])
    def test_a_tiny_answer_is_one_open_range(self, cluster, search, query, count):
        search = search | {"query": query}
        [[low, high]] = run(cluster, "range_bounds", steps=8, **search)
        assert low == high == r"\N"
        assert run(cluster, "range_step", low=low, high=high, **search)[0][0] == count

    def test_the_primary_key_skips_the_other_ranges(self, cluster, search):
        low, high = run(cluster, "range_bounds", steps=8, **search)[3]
        lines = run(cluster, "range_step", {"default_format": "JSON"}, low=low, high=high, **search)
        read = json.loads("".join(map("".join, lines)))["statistics"]["rows_read"]
        # The table has twice HUGE rows, and the ids that each shard reads count as HUGE more.
        assert read - HUGE * len(WEIGHTS) < HUGE * 0.5
