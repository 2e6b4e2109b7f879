"""Queries for which Quickwit, asked in the obvious way, passes over matches without a sign."""

import pytest

from testbed.engines import EPOCH
from testbed.product import Failure
from testbed.quickwit import SERVERS, field, index_config, open_server, unique_name

pytestmark = pytest.mark.parametrize("release", SERVERS)


@pytest.fixture
def load(host, release):
    """Makes `host`'s source search an index with a split for each list of documents."""
    with open_server(release) as server:

        def load(splits, fields=(), **mapping):
            name = unique_name()
            config = index_config(name, fields)
            server.create_index(config | {"doc_mapping": config["doc_mapping"] | mapping})
            for documents in splits:
                server.ingest(name, [{"ts": EPOCH, "body": "fox", **each} for each in documents])
            host.source(**server.source(name), syntax="portable")

        yield load


def check(host, found):
    assert {query: host.ids(query) for query in found} == found
    assert {query: sorted(row[0] for row in host.top(query, 100)) for query in found} == found


@pytest.mark.parametrize("setting", [{"tag_fields": ["tag", "n"]}, {"partition_key": "hash_mod((tag,n), 1)"}], ids=str)
def test_no_split_is_passed_over_for_its_tags(host, load, setting):
    splits = [[{"id": 0, "tag": "acme", "n": 7}, {"id": 1, "tag": "zed", "n": 8}], [{"id": 2, "tag": "acne", "n": 8}]]
    load(splits, [field("tag", "text"), field("n", "u64")], **setting)
    both = {"tag:acme": [0], "tag:ac*": [0, 2], "NOT tag:acme": [1, 2], "fox -tag:zed": [0, 2], "n:007": [0]}
    check(host, both | {"-tag:ac*": [1], "-(fox -tag:ac*)": [0, 2], "tag:ac*^2 -n:8": [0], "-tag:IN [zed acne]": [0]})
    host.source(syntax="native")
    check(host, both)
    host.source(filter="NOT tag:zed")
    check(host, {"fox": [0, 2], "tag:acm*": [0]})


def test_a_time_just_after_a_bound_is_found(host, load):
    load([[{"id": number, "ts": EPOCH * 1000 + after}] for number, after in enumerate([0, 1, 500, 1000])])
    both = {
        "ts:>2026-01-01T00:00:00Z": [1, 2, 3],
        "fox AND ts:{2026-01-01T00:00:00.001Z TO 2026-01-01T00:00:01Z}": [2],
        "ts:<=2026-01-01T00:00:00.5Z": [0, 1, 2],
    }
    check(host, both | {"NOT ts:>2026-01-01": [0], "ts:2026-01-01T00:00:00.5": [2]})
    host.source(syntax="native")
    check(host, both)


def test_a_bound_may_lie_beyond_the_years_that_quickwit_can_hold(host, load):
    load([[{"id": 0, "seen": EPOCH}, {"id": 1}]], [field("seen", "datetime")])
    for name, ids in [("ts", [0, 1]), ("seen", [0])]:
        check(host, {f"{name}:{bound}": ids for bound in ["<9999-01-01", "<2300-01-01", ">1600-01-01", ">1900-01-01"]})
        check(host, {f"{name}:{bound}": [] for bound in [">2300-01-01", "<1600-01-01", "2300-01-01"]})


def test_a_bound_that_is_finer_than_the_field_is_refused(host, load):
    load([[{"id": 0}]], [field("ts", "datetime", fast_precision="seconds")])
    with pytest.raises(Failure, match="`ts` keeps only whole seconds"):
        host.ids("ts:<2026-01-01T00:00:00.5Z")
