"""What every engine must do, seen through `clickwit-udf`."""

import re
import uuid
from functools import cache

import pytest

from testbed import elasticsearch
from testbed.bridge import Bridge
from testbed.engines import EPOCH, NAMES
from testbed.product import Failure

pytestmark = pytest.mark.parametrize("engine", NAMES)

SIZES = {"one": 1, "page": 10_000, "beyond": 10_001, "many": 70_000}
BY_USER = {"sharding_key": "user", "sharding_field": {"name": "user", "type": "UInt64"}, "shard_weights": [1, 1, 1]}
# More than one request brings, so that each engine takes its way for large answers.
CROWD = 1200
EDGES = {
    "UInt64": [0, 2**53 - 1, 2**53, 2**53 + 1, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 2, 2**64 - 1],
    "Int64": [-(2**63), -(2**63) + 1, -(2**53) - 1, -1, 0, 2**53 + 1, 2**63 - 1],
    "UInt32": [0, 2**31, 2**32 - 1],
    "Int32": [-(2**31), -1, 0, 2**31 - 1],
    "UUID": [str(uuid.UUID(int=number)) for number in (0, 2**64, 2**128 - 1)],
    "String": ["007", "7", "1e3", "Case", "case", "a,b;c%2C", 'q"\\', "two words", "日本語", "🦊", "x" * 200],
}


def large_id(number):
    return number * 2**40 + 1


@pytest.fixture(scope="module")
def large(engines):
    """Each word of SIZES is in that many documents, from the first. Document N is from second EPOCH + N."""

    def document(number):
        words = " ".join(word for word, size in SIZES.items() if number < size) or "other"
        return {"id": large_id(number), "body": words, "ts": EPOCH + number, "user": number % 7}

    return cache(lambda engine: engines.index(engine, map(document, range(70_500))))


@pytest.fixture
def load(host, engines, engine):
    def load(documents, id_type="UInt64", **keys):
        index = engines.index(engine, documents, id_type)
        host.source(**index.keys, **keys)
        return index

    return load


def foxes(ids):
    return [{"id": each, "body": "fox"} for each in ids]


@pytest.mark.parametrize("word", ["absent", *SIZES])
def test_every_match_comes_once(host, large, engine, word):
    host.source(**large(engine).keys)
    assert host.ids(word) == [large_id(number) for number in range(SIZES.get(word, 0))]


def test_all_words_of_a_query_must_match(host, large, engine):
    host.source(**large(engine).keys)
    assert host.ids("many one") == [large_id(0)]


def test_a_large_window_is_dealt_by_the_sharding_field(host, large, engine):
    host.source(**large(engine).keys, **BY_USER)
    for shard in range(3):
        expected = [large_id(number) for number in range(500, 25_000) if number % 7 % 3 == shard]
        assert host.ids("many", shard + 1, EPOCH + 500, EPOCH + 25_000) == expected


def test_an_answer_above_max_ids_is_refused(host, large, engine):
    host.source(**large(engine).keys, max_ids=10_000)
    assert len(host.ids("page")) == 10_000
    with pytest.raises(Failure, match="max_ids"):
        host.ids("beyond")


@pytest.mark.parametrize("id_type", EDGES)
def test_ids_are_exact(host, load, id_type):
    spell = {"UUID": lambda number: str(uuid.UUID(int=number)), "String": str}.get(id_type, int)
    edges, crowd = EDGES[id_type], [spell(number) for number in range(10, CROWD)]
    load([*({"id": each, "body": "fox edge"} for each in edges), *foxes(crowd)], id_type)
    assert host.ids("edge") == sorted(edges)
    assert host.ids("fox") == sorted(edges + crowd)
    assert [found for found, _, _ in host.top("edge", 100)] == sorted(edges)


def test_an_id_that_does_not_fit_its_type_is_an_error(host, load):
    load(foxes([1, 2**32]))
    host.source(id_type="UInt32")
    with pytest.raises(Failure, match="4294967296"):
        host.ids("fox")


@pytest.mark.parametrize("crowd", [0, CROWD])
def test_a_match_gives_as_many_ids_as_it_has(host, load, crowd):
    others = list(range(10, 10 + crowd))
    load([{"body": "fox"}, *foxes([[1, 2, 3], [3], [3], []]), *foxes([each] for each in others)])
    assert host.ids("fox") == [1, 2, 3, *others]


@pytest.mark.parametrize("crowd", [0, CROWD])
def test_the_sharding_field_places_each_id(host, load, crowd):
    others = list(range(10, 10 + crowd))
    # 2^64-1 is a multiple of 3, and its nearest double is not.
    users = [(1, [0]), (2, [1]), (3, [2**64 - 1]), (4, [1, 2]), (5, [0]), (5, [2]), *((each, [1]) for each in others)]
    load([{"id": 6, "body": "fox"}, *({"id": each, "user": user, "body": "fox"} for each, user in users)], **BY_USER)
    assert [host.ids("fox", shard) for shard in (1, 2, 3)] == [[1, 3, 5, 6], [2, 4, 6, *others], [4, 5, 6]]
    assert host.ids("fox") == [1, 2, 3, 4, 5, 6, *others]


@pytest.mark.parametrize("time_slice", [None, "10s"])
def test_since_is_inclusive_and_until_is_not(host, load, time_slice):
    times = [-0.001, 0, 0.5, 9.999, 10, 19.999, 20, 29.999, 30, *(number / 40 for number in range(CROWD))]
    load(({"id": n, "body": "fox", "ts": EPOCH + time} for n, time in enumerate(times)), time_slice=time_slice)
    for since, until in [(0, 30), (0, 10), (10, 20), (20, 30), (9, 21), (10, None), (None, 10), (None, 0), (10, 10)]:
        expected = [n for n, at in enumerate(times) if (since is None or since <= at) and (until is None or at < until)]
        bounds = [0 if bound is None else EPOCH + bound for bound in (since, until)]
        assert host.ids("fox", 0, *bounds) == expected, (since, until)


def test_no_query_lifts_the_filter_or_the_window(host, load):
    rows = [("acme", "fox", 0), ("acme", "dog", 0), ("rival", "fox", 0), ("rival", "dog", 0), ("acme", "dog", 50)]
    index = load({"id": n, "tenant": who, "body": word, "ts": EPOCH + at} for n, (who, word, at) in enumerate(rows))
    host.source(filter=index.of_tenant("acme"))
    assert host.ids("*") == [0, 1, 4]
    assert host.ids(index.either("fox", "dog", index.of_tenant("rival")), until=EPOCH + 1) == [0, 1]
    assert [found for found, _, _ in host.top("dog", 10, until=EPOCH + 1)] == [1]
    with pytest.raises(Failure):
        host.ids(index.either("fox)", "(dog"))


def test_bare_terms_search_the_fields_that_are_asked_for(host, load):
    load([{"id": 1, "title": "fox", "body": "dog"}, {"id": 2, "title": "dog", "body": "fox"}])
    with Bridge(host) as bridge:
        for fields, expected in [("title", [b"1"]), ("body", [b"2"]), ("title,body", [b"1", b"2"])]:
            found = bridge.get(f"/api/v1/events/search/stream?query=fox&fast_field=id&search_field={fields}")
            assert sorted(found.split()) == expected


def test_the_engine_describes_itself(host, load, engine):
    load(foxes([1]))
    host.cache.mkdir(0o700)
    product = engine.split("-")[0].replace("tantivy", "embedded index")
    product = "elasticsearch" if elasticsearch.RELEASE else product
    assert re.search(rf"(?i)engine: .*{product}.*, with `id` as \w+", host.cli("doctor", "--local"))
    host.source(id_field="misspelt")
    with pytest.raises(Failure):
        host.cli("doctor", "--local")


def test_an_unknown_id_field_is_an_error(host, load):
    load(foxes([1]), id_field="misspelt")
    with pytest.raises(Failure, match="misspelt"):
        host.ids("fox")


def test_a_missing_index_is_an_error(host, load):
    index = load(foxes([1]))
    host.source(**{"path" if "path" in index.keys else "index": "nowhere"})
    with pytest.raises(Failure, match="nowhere"):
        host.ids("fox")


def test_the_best_come_first_and_each_shard_gets_its_own(host, load):
    bodies = {5: "fox dog dog dog", 9: "fox fox fox fox", 2: "fox fox dog dog", 6: "fox fox fox dog", 7: "dog"}
    load(({"id": each, "body": body} for each, body in bodies.items()), sharding_key="id", shard_weights=[1, 1])
    # RediSearch divides by the count of a document's commonest word, so only the last place is the same everywhere.
    best = host.top("fox", 10)
    assert [rank for _, rank, _ in best] == [1, 2, 3, 4]
    assert {found for found, _, _ in best[:3]} == {2, 6, 9}
    assert best[0][2] >= best[1][2] >= best[2][2] > best[3][2] > 0
    assert host.top("fox", 3) == best[:3]
    assert [host.top("fox", 10, shard) for shard in (1, 2)] == [[r for r in best if r[0] % 2 == n] for n in (0, 1)]
    assert host.top("absent", 10) == []


def test_ranked_ids_are_distinct_and_placed_by_the_sharding_field(host, load):
    best = [{"id": 1, "user": 2, "body": "fox fox"}] * 30 + [{"body": "fox fox"}] * 30
    load([*best, {"id": 2, "user": 0, "body": "fox dog dog"}, {"id": 3, "body": "fox dog dog dog"}], **BY_USER)
    ranks = [[row[:2] for row in host.top("fox", 3, shard)] for shard in (1, 2, 3)]
    assert ranks == [[(2, 2), (3, 3)], [(3, 3)], [(1, 1), (3, 3)]]


def test_ties_break_the_same_way_each_time(host, load):
    load(foxes(number * 37 % 500 for number in range(500)), ttl="0s")
    best = host.top("fox", 20)
    ids = [found for found, _, _ in best]
    assert len(set(ids)) == 20
    assert ids == sorted(ids)
    assert host.top("fox", 20) == best


@pytest.mark.parametrize(("word", "count"), [("many", 10_000), ("many", 25_000), ("beyond", 1_000_000)])
def test_more_can_be_ranked_than_a_page_holds(host, large, engine, word, count):
    host.source(**large(engine).keys)
    ids, ranks, scores = zip(*host.top(word, count), strict=True)
    assert list(ranks) == list(range(1, min(count, SIZES[word]) + 1))
    assert len(set(ids)) == len(ids)
    assert set(ids) <= {large_id(number) for number in range(SIZES[word])}
    assert list(scores) == sorted(scores, reverse=True)


@pytest.mark.parametrize("crowd", [0, CROWD])
def test_a_time_places_an_id_by_its_day_in_the_zone_of_the_column(host, load, crowd):
    # The year 2026 began in Kathmandu 20,700 seconds before it did in UTC.
    times = [-0.001, 0, 86_399.999, 86_400, *[-1] * crowd]
    day = {"name": "ts", "type": "DateTime64(3, 'Asia/Kathmandu')"}
    load({"id": n, "body": "fox", "ts": EPOCH - 20_700 + time} for n, time in enumerate(times))
    host.source(sharding_key="toYYYYMMDD(ts)", sharding_field=day, shard_weights=[1] * 4)
    # 20251231, 20260101 and 20260102 leave 3, 1 and 2.
    assert [host.ids("fox", shard) for shard in (1, 2, 3, 4)] == [[], [1, 2], [3], [0, *range(4, 4 + crowd)]]


@pytest.mark.parametrize("crowd", [0, CROWD])
def test_an_id_and_a_sharding_field_may_have_several_columns(host, load, crowd):
    rows = [("a", [1], [2], "fox"), ("b", [1], [3], "dog"), ("b", [2, 3], [4], "fox"), ("c", [4], [], "fox")]
    rows += [("many", [10 + number], [2], "fox") for number in range(crowd)]
    documents = [{"tenant": tenant, "id": ids, "user": user, "body": word} for tenant, ids, user, word in rows]
    load([*documents, {"id": [5], "body": "fox"}, {"tenant": "d", "body": "fox"}])
    host.source(id_field=["tenant", "id"], id_type=["String", "UInt64"])

    def search(*options):
        return {line.split("\t")[0] for line in host.cli("search", "events", "fox", *options).splitlines()}

    ids = {"('a', 1)", "('b', 2)", "('b', 3)", "('c', 4)", *(f"('many', {10 + number})" for number in range(crowd))}
    assert search() == search("--top", 2000) == ids
    fields = [{"name": "tenant", "type": "String"}, {"name": "user", "type": "UInt64"}]
    host.source(sharding_key="sipHash64(tenant, user)", sharding_field=fields, shard_weights=[1, 1])
    first, second = search("--shard", 1), search("--shard", 2)
    assert (first | second, first & second) == (ids, {"('c', 4)"})
