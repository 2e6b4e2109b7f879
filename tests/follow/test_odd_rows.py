"""A row that an index cannot hold whole stops no follower, and gives each search the right rows or an error."""

import json
import random
from dataclasses import replace
from fnmatch import fnmatchcase

import pytest

from testbed import elasticsearch
from testbed.product import Failure
from testbed.quickwit import QUICKWITS, is_old

ENGINES = ["tantivy", "opensearch", QUICKWITS[-1]]
COLUMNS = "id UInt64, ts DateTime, Body String, path String, m Map(String, String)"
LEAVE_OUT = "NOT clickwit_shortened:*"


def outcome(scene, query, **options):
    """The ids, or the error."""
    try:
        return scene.host.ids(query, source="logs", **options)
    except Failure as failure:
        return str(failure)


def check(scene, everything, expected):
    """Each query has its ids or the cause of its error, and its negation has the other ids or the same error."""
    for query, wanted in expected.items():
        found, others = outcome(scene, query), outcome(scene, f"NOT ({query})")
        if isinstance(wanted, str):
            assert wanted in found and wanted in others, query[:80]
        else:
            assert (found, others) == (wanted, [id for id in everything if id not in wanted]), query[:80]


def long(half):
    return f"concat('a', repeat(repeat('x', 100), {half // 100}), 'mid', repeat(repeat('x', 100), {half // 100}), 'z')"


def follow(scene, engine, value):
    """Row 1 has `value` in each column, and row 2, a day later, has short values."""
    scene.table(COLUMNS, "MergeTree ORDER BY id")
    scene.insert(f"SELECT 1, 86400, concat('disk ', {value} AS v, ' full'), v, map('k', v, 'other', 'b')")
    scene.insert("VALUES (2, 172800, 'net bmidz', 'bmidz', {'k': 'bmidz'})")
    scene.init(engine)
    assert "2 rows added" in scene.once()


@pytest.mark.parametrize("field", ["path", "m.k", "Body"])
@pytest.mark.parametrize("engine", ENGINES[:2])
def test_a_value_in_pieces(scene, engine, field):
    follow(scene, engine, long(50_000))
    if elasticsearch.RELEASE and field == "m.k":
        check(
            scene,
            [1, 2],
            {"m.k:ax*": [1], "m.k:*mid*": "no pattern but a prefix", f'm.k:"a{"x" * 50_000}"': "in pieces"},
        )
        return
    cause, whole = "indexed in pieces", "a" + "x" * 50_000 + "mid" + "x" * 50_000 + "z"
    found = {"bmidz": [2], "ax*": [1], "*mid*": [1, 2], "*z": [1, 2], "a*z": [1], "*x": [], "x*": [], "*q*": []}
    found |= {"b*m*z": [2], "/b[a-z]+/": [2], "?midz": [2], "a*x*mid*": [1], f'"{"c" * 40_000}"': []}
    found |= {"*mid*z": cause, "/a[^m]*/": cause, "*x?q*": cause, f'"{whole}"': cause}
    found |= {"C" * 980: [], whole[:980].upper() + "*": [1]} if field != "Body" else {}
    if engine == "tantivy":
        found |= {"c" * 40_000: [], whole: cause, whole[:40_000] + "*": cause}
    elif field != "Body":
        found |= {"c" * 1000: "put it in quotes"}
    check(scene, [1, 2], {f"{field}:{term}": wanted for term, wanted in found.items()})
    assert scene.ids('"disk ax"*') == scene.ids("full") == [1] and scene.ids('"full ax"*') == []

    # The rest of a search may settle the row.
    query = f"{field}:*mid*z"
    check(scene, [1, 2], {f"net {query}": [2], f"disk OR {query}": [1, 2], f"{query} {LEAVE_OUT}": [2]})
    assert outcome(scene, query, since=172800, until=172801) == [2]
    with pytest.raises(Failure, match=cause):
        scene.host.cli("search", "logs", query, "--top=1")
    scene.edit("[source.logs]\n", f'[source.logs]\nfilter = "{query}"\n')
    assert cause in outcome(scene, "disk") and scene.ids("net") == [2]
    scene.alter("DELETE WHERE id = 1")
    scene.once()
    assert scene.ids("*") == [2]


@pytest.mark.parametrize(("field", "length"), [("path", 70_000), ("Body", 9000)])
def test_random_patterns_give_the_right_rows_or_an_error(scene, field, length):
    chance, values = random.Random(1), []
    for _ in range(6):
        letters = ["x"] * chance.choice([5, length // 2, length])
        # These are the places at which a value begins, ends, or is cut.
        edges = [
            0,
            1,
            -1,
            -2,
            *(step * quarter + by for quarter in (1019, 7997) for step in range(9) for by in (-1, 0)),
        ]
        for place in chance.sample(edges, 12):
            letters[place % len(letters)] = chance.choice("abc")
        values.append("".join(letters))
    scene.table(COLUMNS, "MergeTree ORDER BY id")
    for id, value in enumerate(values):
        scene.insert(f"(id, {field}) VALUES ({id}, '{value}')")
    scene.init()
    scene.once()
    answered = 0
    for _ in range(150):
        pattern = "".join(chance.choices(["a", "b", "c", "x", "xx", "?", "*", "*", "*"], k=chance.randint(2, 5)))
        is_negated = chance.random() < 0.5
        found = outcome(scene, f"{'NOT ' * is_negated}{field}:{pattern}")
        if "indexed in pieces" not in found:
            assert found == [id for id, value in enumerate(values) if fnmatchcase(value, pattern) != is_negated], (
                pattern
            )
            answered += 1
    assert answered > 110


@pytest.mark.parametrize("engine", ENGINES)
def test_a_value_of_which_only_the_start_is_held(scene, engine):
    follow(scene, engine, long(20_000 if "quickwit" in engine else 2_200_000))
    cause = "only its start is indexed"
    for field in ["m.k", "Body", "path"]:
        found = {"bmidz": [2], "b*": [2], "b*z": [2], "*": [1, 2], "ax*": [1], "*z": cause, "a*x": cause}
        check(scene, [1, 2], {f"{field}:{term}": wanted for term, wanted in found.items()})
    check(scene, [1, 2], {"disk full": [1], "m.other:*b": [1]})


@pytest.mark.parametrize("engine", QUICKWITS)
def test_a_keyword_that_quickwit_drops(scene, engine):
    follow(scene, engine, long(200))
    cause = "255 bytes or more"
    found = {"bmidz": [2], "ax*": [1], "AX*": [1], '"Ax"*': [], "B*": [2], "*": [1, 2]}
    found |= {f'"a{"x" * 200}"*': cause}
    if not is_old(engine):
        found |= {"b*z": [2], "*z": cause, "A*z": cause, "/ax.*/": cause, ">b": cause}
    check(scene, [1, 2], {f"path:{term}": wanted for term, wanted in found.items()})


@pytest.mark.parametrize("engine", ENGINES)
def test_a_key_that_is_not_held_as_it_is_cannot_be_searched(scene, engine):
    scene.table(COLUMNS, "MergeTree ORDER BY id")
    keys = "repeat('k', 70000), 'v', repeat('d.', 3000), 'v', 'a\\0b', 'v', 'k', 'w'"
    scene.insert(f"SELECT 1, 0, 'disk', '', map({keys})")
    scene.init(engine)
    scene.once()
    query = f"m.{'k' * 70000}:v"
    check(scene, [1], {"m.k:w": [1], "m.k:v": [], '"m.a\ufffdb":v': [1], query: "at most 255 characters"})
    if engine == "tantivy":
        scene.edit('syntax = "portable"', 'syntax = "native"')
        assert "about 16000 bytes or more" in outcome(scene, query)


@pytest.mark.parametrize("engine", ENGINES)
def test_an_id_that_cannot_be_returned_fails_only_the_searches_that_match_it(scene, engine):
    scene.table("id String, Body String", "MergeTree ORDER BY id", "rand()")
    scene.insert("VALUES ('a', 'disk')")
    scene.init(engine)
    scene.insert("VALUES ('b\\xff', 'bytes'), (repeat('c', 3000), 'long'), (repeat('é', 70000), 'huge'), ('d', 'disk')")
    assert "5 rows added" in scene.once()
    assert sorted(scene.host.cli("search", "logs", "disk").split()) == ["a", "d"]
    for query, cause in [("bytes", "is not UTF-8"), ("long", "longer than the limit"), ("huge", "longer than the")]:
        with pytest.raises(Failure, match=cause):
            scene.host.cli("search", "logs", query)


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_a_row_that_is_larger_than_a_server_takes(scene, engine):
    megabytes, keys = (12, 60_000) if "quickwit" in engine else (105, 170_000)
    scene.table(COLUMNS, "MergeTree ORDER BY id")
    text = f"concat('disk full', repeat(' ' || repeat('x', 999), {megabytes * 1000}), ' last')"
    pairs = f"mapFromArrays(arrayMap(n -> toString(n), range({keys}) AS r), arrayMap(n -> repeat('v', 200), r))"
    scene.insert(f"SELECT 1, 0, {text}, 'p', {pairs} SETTINGS max_block_size = 1")
    scene.insert("VALUES (2, 0, 'net down', 'q', {'7': 'w'})")
    scene.init(engine)
    assert "2 rows added" in scene.once()
    found = {"disk last": [1], "las*": [1], "net": [2], '"net down"': [2], "path:p": [1], "net m.7:w": [2]}
    check(scene, [1, 2], found | {'"disk full"': "without their order", "m.7:w": "its `m` is not indexed"})


@pytest.mark.parametrize("engine", ENGINES)
def test_times_at_the_ends_of_their_types(scene, engine):
    scene.table("id UInt64, Body String, until DateTime64(3, 'UTC')", "MergeTree ORDER BY id")
    scene.insert("VALUES (1, '', '1900-01-01'), (2, '', '2261-12-31'), (3, '', '2299-12-31')")
    scene.insert(
        "SELECT 4 + number, '', reinterpret(toInt64([-9e14, 9e14][number + 1]), 'DateTime64(3)') FROM numbers(2)"
    )
    scene.init(engine)
    assert "5 rows added" in scene.once()
    far = "outside the years 1678 to 2261" if "quickwit" in engine else [3]
    found = {"<1950-01-01": [1, 4], ">2030-01-01": [2, 3, 5], "2261-12-31": [2], "2299-12-31": far}
    check(scene, [1, 2, 3, 4, 5], {f"until:{term}": wanted for term, wanted in found.items()})


def test_a_sharding_time_that_quickwit_cannot_hold_sends_no_id_to_the_wrong_shard(scene):
    scene.table("id UInt64, Body String, ts DateTime64(3, 'UTC')", "MergeTree ORDER BY id", "toYYYYMMDD(ts)")
    scene.insert("VALUES (1, 'disk', '2026-01-01'), (2, 'net', '2299-12-31')")
    scene.init(QUICKWITS[-1])
    scene.once()
    assert scene.ids("disk") == [1] and "its id or sharding field has a time" in outcome(scene, "net")


def test_an_index_without_the_field_for_flags_gets_it(scene):
    scene.table(COLUMNS, "MergeTree ORDER BY id")
    scene.init("opensearch")
    relay = scene.index.relay

    def without_flags(request):
        if request.method == "PUT" and b'"settings"' in request.body:
            body = json.loads(request.body)
            del body["mappings"]["properties"]["clickwit_shortened"]
            request = replace(request, body=json.dumps(body).encode())
        return relay.forward(request)

    relay.handle = without_flags
    scene.insert(f"SELECT 1, 0, '', {long(50_000)}, map()")
    scene.once()
    assert "indexed in pieces" in outcome(scene, "path:*mid*z")
