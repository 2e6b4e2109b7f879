"""On an index that others fill, counts are of documents, and a page is full although some documents have no row."""

import itertools
import json
import random
from collections import Counter

import pytest

from testbed.bridge import Bridge
from testbed.engines import EPOCH, NAMES, OpenSearchIndex
from testbed.product import Host

COUNTING = [name for name in NAMES if name not in ("redisearch", "opensearch-scroll")]
NUMBERS = itertools.count()


def documents(count):
    chance = random.Random(1)
    for id in range(count):
        words = chance.choices(["disk", "full", "net"], k=chance.randint(1, 4))
        document = {
            "id": id,
            "ts": EPOCH + chance.randrange(300) + chance.choice([0, 0.001, 0.999]),
            "body": " ".join(words),
        }
        yield document | {"user": id % 3} | ({"tenant": chance.choice(["a", "B"])} if id % 4 else {})


def source(site, engines, engine, held, has_row="1", **keys):
    """The name of a source over `held`, whose table has the rows for which `has_row` holds."""
    name, index = f"o{next(NUMBERS)}", engines.index(engine, held[::2])
    index.add(held[1::2])
    site.table(name, "id UInt64, note String", "rand()")
    site.insert(name, f"SELECT number, 'row' FROM numbers({len(held)}) WHERE {has_row}")
    site.host.source(name, **index.keys | keys, table=f"default.{name}", shard_weights=[1, 1])
    site.install(name)
    return name


@pytest.mark.parametrize("engine", COUNTING)
def test_counts_are_those_of_the_documents(site, engines, engine):
    held = list(documents(400))
    name = source(site, engines, engine, held, "number % 2")
    for by, seconds, since in itertools.product([[], ["tenant"], ["user", "tenant"]], [0, 60], [0, EPOCH + 100]):
        matches = [each for each in held if "disk" in each["body"] and each["ts"] >= since]
        bucket = [int(each["ts"]) // seconds * seconds if seconds else None for each in matches]
        keys = ([str(each[key]) if key in each else None for key in by] for each in matches)
        expected = Counter((time, *own) for time, own in zip(bucket, keys, strict=True))
        assert site.counts(name, query="disk", by=",".join(by), seconds=seconds, since=since) == expected
        assert site.rows(f"SELECT count_{name}_between('disk', {since}, 0)") == [[len(matches)]]
    assert (site.counts(name, query="absent", by="tenant"), site.rows(f"SELECT count_{name}('absent')")) == ({}, [[0]])
    with pytest.raises(RuntimeError, match="cannot group by `body`"):
        site.counts(name, query="disk", by="body")


@pytest.mark.parametrize("has_row", ["1", "number % 20 = 0"])
@pytest.mark.parametrize("engine", [*COUNTING, "redisearch"])
def test_pages_are_full_and_in_order(site, engines, engine, has_row):
    held = list(documents(900))
    name = source(site, engines, engine, held, has_row)
    rows = f"FROM {name} WHERE match_{name}('disk')"
    best = site.rows(f"SELECT *, score_{name}(id, 'disk') AS own {rows} ORDER BY own DESC, id")
    found = site.view(f"best_{name}", query="disk", k=10)
    # RediSearch chooses by itself among the matches that tie for the last place.
    assert [row[-1] for row in found] == [row[-1] for row in best[:10]] and all(row in best for row in found)
    assert sorted(site.pages(f"best_{name}_page", query="disk", k=len(best) // 3)) == sorted(best)
    if engine != "redisearch":
        newest = sorted(site.rows(f"SELECT * {rows}"), key=lambda row: (-held[row[0]]["ts"], row[0]))
        assert site.view(f"newest_{name}", query="disk", k=10) == newest[:10]
        assert site.pages(f"newest_{name}_page", query="disk", k=len(newest) // 3) == newest


def test_redisearch_counts_the_slow_way_and_refuses_groups_and_the_newest(site, engines):
    held = list(documents(100))
    name = source(site, engines, "redisearch", held)
    assert site.rows(f"SELECT count_{name}('disk')") == [[sum("disk" in each["body"] for each in held)]]
    for view, more in [("counts", {"by": "tenant"}), ("newest", {"k": 5})]:
        with pytest.raises(RuntimeError, match="do that in SQL, over a search"):
            site.view(f"{view}_{name}", query="disk", **more)


def test_a_page_that_cannot_be_filled_is_an_error(site, engines):
    held = [{"id": id, "ts": EPOCH + id, "body": "disk"} for id in range(21_000)]
    name = source(site, engines, "tantivy", held, "number < 100")
    with pytest.raises(RuntimeError, match="the page cannot be filled"):
        site.view(f"newest_{name}", query="disk", k=5)


def test_the_answers_come_through_a_bridge_and_from_the_cache(site, engines, tmp_path):
    held = list(documents(300))
    name, own = source(site, engines, "opensearch", held, ttl="1h"), Host(tmp_path)
    views = [
        (f"counts_{name}", {"by": "tenant", "seconds": 60}),
        (f"newest_{name}", {"k": 9}),
        (f"best_{name}", {"k": 9}),
    ]

    def answers():
        return [site.view(view, query="disk", **more) for view, more in views]

    direct, misses = answers(), site.host.stats()["misses"]
    assert all(direct) and (answers(), site.host.stats()["misses"]) == (direct, misses)
    own.source(name, **site.host.tables[f"source.{name}"])
    own.use_token()
    site.host.cli("cache", "clear")
    with Bridge(own) as bridge:
        site.host.use_token()
        site.host.set("bridge", urls=[bridge.url])
        try:
            assert answers() == direct and own.stats()["misses"] >= len(views)
        finally:
            site.host.set("bridge", urls=None)


def test_install_leaves_a_table_of_the_users_alone(site, engines):
    name = source(site, engines, "tantivy", list(documents(10)))
    site.everywhere(f"DROP VIEW best_{name}")
    site.everywhere(f"CREATE TABLE best_{name} ENGINE = Memory AS SELECT 7 AS kept")
    with pytest.raises(RuntimeError, match="a table or view of yours"):
        site.install(name)
    assert site.query(f"SELECT kept FROM best_{name}") == "7"


def test_a_page_stands_in_a_subquery_on_each_shard(site, engines):
    name = source(site, engines, "tantivy", list(documents(100)))
    for view in (f"newest_{name}", f"best_{name}", f"best_{name}_page"):
        for operator in ("IN", "GLOBAL IN"):
            page = f"SELECT id FROM {view}(query = 'disk', k = 5)"
            assert site.rows(f"SELECT id FROM {name} WHERE id {operator} ({page}) ORDER BY id") == sorted(
                site.rows(page)
            )


def test_ties_go_by_each_column_of_an_id_in_turn(site):
    rows = [{"part": part, "key": key, "body": "disk"} for part in (400, 0, 200) for key in ("5", "10", "7")]
    ids = {"id_field": "part,key", "id_type": "Tuple(UInt16, String)"}
    site.host.source("pairs", engine="tantivy", path="pairs", table="default.pairs", **ids)
    site.host.cli("index", "pairs", stdin="\n".join(map(json.dumps, rows)).encode())
    site.table("pairs", "part UInt16, key String", "rand()", "part")
    site.insert("pairs", "FORMAT JSONEachRow " + "\n".join(map(json.dumps, rows)))
    site.install("pairs")
    assert (
        site.view("best_pairs", "part, key", query="disk", k=7) == sorted([row["part"], row["key"]] for row in rows)[:7]
    )


def test_the_answers_of_an_index_per_shard_are_joined(site, engines):
    held = list(documents(200))
    name = engines.name()
    for shard in (1, 2):
        index = OpenSearchIndex(engines.opensearch, engines.opensearch.url, f"{name}-{shard}", "UInt64")
        index.add(held[shard - 1 :: 2])
    site.host.source("part", **index.keys | {"index": name + "-{shard}"}, table="default.part", shard_weights=[1, 1])
    site.table("part", "id UInt64", "id")
    site.insert("part", "SELECT * FROM numbers(200)")
    site.install("part")
    matches = sorted((each for each in held if "disk" in each["body"]), key=lambda each: (-each["ts"], each["id"]))
    assert site.counts("part", query="disk", by="user") == Counter((None, str(each["user"])) for each in matches)
    assert site.pages("newest_part_page", query="disk", k=50) == [[each["id"]] for each in matches]
    with pytest.raises(RuntimeError, match="cannot rank"):
        site.view("best_part", query="disk", k=5)
