"""Where each engine says that a search's matches lie, seen through `clickwit explain`."""

import random
import re
from datetime import datetime
from functools import cache

import pytest

from testbed import elasticsearch
from testbed.engines import EPOCH, NAMES
from testbed.product import Failure
from testbed.quickwit import RELEASES, SERVERS, StandIn, field, index_config, is_old, unique_name

ENGINES = [name for name in NAMES if name not in ("redisearch", "opensearch-scroll")]
DAY = 86_400


def column(name, type_name, **keys):
    return {"column": name, "type": type_name, **keys}


TENANT, TIME = column("tenant", "String"), column("ts", "DateTime")
BY_TENANT = (TENANT, TIME)


def document(number):
    """Five tenants, whose documents lie in the first minute of each of ten days."""
    rng = random.Random(number)
    time = EPOCH + rng.randrange(10) * DAY + rng.randrange(60_000) / 1000
    words = "many few" if number < 20 else "many"
    return {"id": number, "tenant": f"Tenant {number % 5}", "user": int(time * 1000), "ts": time, "body": words}


DOCUMENTS = [document(number) for number in range(5000)]


@pytest.fixture(scope="module")
def indexes(engines):
    odd = [{"id": 5000, "body": "nameless many"}, {"id": 5001, "tenant": "x", "user": 2**60 + 1, "body": "huge"}]
    return cache(lambda engine: engines.index(engine, [*DOCUMENTS, *odd]))


@pytest.fixture(params=ENGINES)
def engine(request, host, indexes):
    host.source(**indexes(request.param).keys)
    return request.param


def explained(host, query, columns, *args):
    """The lines of each cover that `explain` tries, by its heading."""
    host.source(cover=list(columns))
    _, *covers = re.split("^Cover by ", host.cli("explain", "events", query, *args), flags=re.MULTILINE)
    return {heading: [line.strip() for line in lines] for heading, *lines in map(str.splitlines, covers)}


def cover(host, query, columns, *args):
    """The values and the first and last second of each cell. Raises Failure if `columns` together give no cover."""
    lines = next(iter(explained(host, query, columns, *args).values()))
    if lines[-1].startswith("none, since "):
        raise Failure(lines[-1])
    assert not any(line.startswith("warning") for line in lines)
    return [] if lines == ["empty, since nothing matches"] else [cell(line) for line in lines]


def cell(line):
    times = [int(datetime.fromisoformat(time).timestamp()) for time in re.findall(r"\S+Z", line)]
    return [re.findall('"(.*?)"', line), times or None]


def uncovered(cells, documents):
    def holds(cell, each):
        return cell[0] in ([], [each["tenant"]]) and cell[1][0] <= int(each["ts"]) <= cell[1][1]

    return [each for each in documents if not any(holds(cell, each) for cell in cells)]


def seconds(cells):
    return sum(last - first + 1 for _, (first, last) in cells)


def test_few_matches_are_covered_by_their_own_seconds(host, engine):
    cells = cover(host, "few", BY_TENANT)
    assert not uncovered(cells, DOCUMENTS[:20])
    assert seconds(cells) == len({(each["tenant"], int(each["ts"])) for each in DOCUMENTS[:20]})
    assert cover(host, "absent", BY_TENANT) == []


@pytest.mark.parametrize("time", [TIME, column("user", "UInt64", unit="ms")], ids=["date", "integer"])
def test_many_matches_are_covered_closely_by_few_cells(host, engine, time):
    query = "many AND NOT nameless"
    cells = cover(host, query, [TENANT, time], "--cover-limit=60")
    assert len(cells) <= 60 and not uncovered(cells, DOCUMENTS)
    assert seconds(cells) <= 5 * 10 * 60
    assert not uncovered(cover(host, query, [TENANT, time], "--cover-limit=5"), DOCUMENTS)
    with pytest.raises(Failure, match="more than 4 combinations"):
        cover(host, query, [TENANT, time], "--cover-limit=4")


def test_a_cover_may_have_only_fields_or_only_a_time(host, engine):
    query = "many AND NOT nameless"
    assert cover(host, query, [TENANT]) == [[[f"Tenant {number}"], None] for number in range(5)]
    cells = cover(host, query, [TIME], "--cover-limit=10")
    assert not uncovered(cells, DOCUMENTS) and seconds(cells) == 10 * 60
    with pytest.raises(Failure, match="more than 512 combinations"):
        cover(host, query, [TENANT, column("id", "UInt32")])


def test_fewer_columns_are_tried_until_one_gives_a_cover(host, engine):
    covers = explained(host, "few", BY_TENANT, "--cover-limit=1")
    assert list(covers) == ["tenant, ts:", "ts:"] and not uncovered([*map(cell, covers["ts:"])], DOCUMENTS[:20])
    assert explained(host, "few", []) == {}


def test_the_window_and_the_filter_narrow_a_cover(host, engine):
    host.source(filter='tenant:"Tenant 3"')
    [[values, (first, last)]] = cover(host, "many", BY_TENANT, "--cover-limit=1", f"--since={EPOCH + 9 * DAY}")
    assert values == ["Tenant 3"] and EPOCH + 9 * DAY <= first <= last < EPOCH + 9 * DAY + 60


@pytest.mark.parametrize("query", ["nameless", "many"])
def test_a_match_without_a_value_leaves_no_cover(host, engine, query):
    with pytest.raises(Failure, match="lacks a value of `tenant` or `ts` in some matches"):
        cover(host, query, BY_TENANT)


def test_a_large_integer_is_exact_or_leaves_no_cover(host, engine):
    if engine.startswith("quickwit") and is_old(engine):
        with pytest.raises(Failure, match="rounds large values of `user`"):
            cover(host, "huge", [column("user", "UInt64")])
    else:
        assert cover(host, "huge", [column("user", "UInt64")]) == [[[str(2**60 + 1)], None]]


@pytest.mark.parametrize(
    "unfit", [*(column(name, "String") for name in ("body", "nope", "user")), column("tenant", "DateTime")], ids=str
)
def test_a_field_that_does_not_keep_its_values_is_named(host, engine, unfit):
    [[warning, outcome]] = explained(host, "few", [unfit]).values()
    assert re.match(f"warning: .*`{unfit['column']}`", warning)
    assert re.match(f"none, since .*`{unfit['column']}`", outcome)


def test_a_value_that_its_column_cannot_hold_leaves_no_cover(host, engine):
    with pytest.raises(Failure, match="`user` does not fit its column"):
        cover(host, "few", [column("user", "UInt8")])


@pytest.mark.parametrize("name", ["opensearch", "tantivy"])
def test_a_match_with_several_values_is_in_a_cell_for_each(host, engines, name):
    host.source(**engines.index(name, [{"id": [1, 2], "user": [7, 8], "body": "fox"}]).keys)
    cells = cover(host, "fox", [column("id", "UInt64"), column("user", "UInt64")])
    assert [values for values, _ in cells] == [["1", "7"], ["1", "8"], ["2", "7"], ["2", "8"]]


@pytest.mark.parametrize(
    ("mapping", "value", "cause"),
    [
        ({"type": "keyword", "normalizer": "lowercase"}, "A", "`normalizer`"),
        (
            {"type": "keyword", "ignore_above": 3},
            ["a", "long"],
            "lacks a value" if elasticsearch.RELEASE else "`ignore_above`",
        ),
        ({"type": "keyword", "null_value": "none"}, None, "`null_value`"),
        ({"type": "long", "ignore_malformed": True}, [1, "one"], "lacks a value"),
    ],
)
def test_opensearch_gives_no_cover_by_a_field_that_it_changes(host, engines, mapping, value, cause):
    name, alias = engines.name(), {"type": "alias", "path": "kind"}
    engines.opensearch.create(name, {"id": "long", "kind": mapping, "alias": alias})
    engines.opensearch.add(name, [{"id": 1, "kind": value}])
    host.source(engine="opensearch", url=engines.opensearch.url, index=name)
    for each in ("kind", "alias"):
        with pytest.raises(Failure, match=cause):
            cover(host, "*", [column(each, "String" if mapping["type"] == "keyword" else "Int64")])


@pytest.mark.parametrize("release", RELEASES)
def test_quickwit_covers_each_index_within_its_limit_on_buckets(host, release):
    with StandIn(release) as server:
        for name, documents in [("a", DOCUMENTS[:2500]), ("b", DOCUMENTS[2500:])]:
            server.create_index(index_config(name, [field("tenant", "text"), field("user", "u64")]))
            server.ingest(name, [each | {"ts": each["user"]} for each in documents])
        host.source(**server.source("*"))
        server.api.bucket_limit = 10
        assert not uncovered(cover(host, "many", BY_TENANT), DOCUMENTS)
        server.ingest("b", [{"id": 1, "ts": EPOCH, "tenant": "x" * 300, "body": "many"}])
        with pytest.raises(Failure, match="lacks a value"):
            cover(host, "many", BY_TENANT)


@pytest.mark.parametrize("release", SERVERS)
def test_quickwit_covers_the_last_nanosecond_of_a_second(host, engines, release):
    server, name = engines.quickwit(release), unique_name()
    server.create_index(index_config(name, [field("ts", "datetime", fast_precision="nanoseconds")]))
    server.ingest(name, [{"id": 1, "ts": "2026-01-01T00:00:00.999999999Z", "body": "fox"}])
    host.source(**server.source(name))
    [[_, (first, last)]] = cover(host, "fox", [TIME])
    assert first <= EPOCH <= last <= first + 2


def test_redisearch_says_that_it_has_no_cover(host, engines):
    host.source(**engines.index("redisearch", DOCUMENTS[:1]).keys)
    with pytest.raises(Failure, match="cannot tell where its matches lie"):
        cover(host, "few", BY_TENANT)
