"""What is particular to Quickwit. With QUICKWIT_URL set, the tests that inject no fault also run on that server."""

import base64
import random
import uuid
from array import array

import pytest

from testbed import certificates
from testbed.product import Failure
from testbed.quickwit import RELEASES, SERVERS, StandIn, field, index_config, open_server, unique_name

T = 1767225600
UUIDS = [str(uuid.UUID(int=random.Random(number).getrandbits(128))) for number in range(600)]


@pytest.fixture(params=SERVERS)
def quickwit(request):
    with open_server(request.param) as server:
        yield server


@pytest.fixture(params=RELEASES)
def stand_in(request, host):
    with StandIn(request.param) as server:
        load(host, server, foxes(range(100)))
        yield server


@pytest.fixture
def old():
    with StandIn("0.8.2") as server:
        yield server


def foxes(ids):
    return [{"id": each, "ts": T + number, "body": "fox"} for number, each in enumerate(ids)]


def load(host, server, documents, fields=(), timestamp_field="ts", name=None, **keys):
    """Makes an index, and a source that reads it."""
    name = name or unique_name()
    server.create_index(index_config(name, fields, timestamp_field))
    server.ingest(name, documents)
    host.source(**server.source(name), **keys)
    return name


def ways(server):
    """How the stand-in was asked for ids."""
    signs = {"stream": "search/stream", "terms": "'size': 65000", "scroll": "'scroll'"}
    return {way for way, sign in signs.items() if any(sign in str(request) for request in server.requests)}


def by_user(id_type):
    return {"sharding_field": {"name": "user", "type": id_type}, "sharding_key": "user", "shard_weights": [1, 1]}


def test_each_release_is_asked_in_its_fastest_way_and_a_hit_asks_nothing(host, stand_in):
    assert host.ids("fox") == list(range(100))
    assert (ways(stand_in), stand_in.searches) == ({"stream" if stand_in.api.old else "terms"}, 1)
    stand_in.reset_counts()
    assert host.ids("fox") == list(range(100))
    assert stand_in.requests == []


def test_ready_bytes_arrive_whole(host, old, tmp_path):
    load(host, old, [])
    (tmp_path / "ids").write_bytes(array("Q", range(300_001)).tobytes())
    old.serve_file("ready", tmp_path / "ids")
    assert host.ids("ready") == list(range(300_001))


@pytest.mark.parametrize("id_type", ["UInt64", "UUID"])
def test_more_ids_than_a_reply_holds(host, quickwit, id_type):
    rng = random.Random(2)
    ids = [
        rng.getrandbits(64) if id_type == "UInt64" else str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(66_000)
    ]
    load(host, quickwit, foxes(ids), [field("id", "u64" if id_type == "UInt64" else "text")], id_type=id_type)
    assert host.ids("fox") == sorted(ids)


@pytest.mark.parametrize(
    ("id_type", "kind", "ids"),
    [
        ("UInt64", "u64", [*range(600), 2**64 - 1]),
        ("UInt64", "u64", [2**63 + number for number in range(600)]),
        ("Int64", "i64", [sign * 3**power + n for sign in (1, -1) for power in range(3, 40) for n in range(9)]),
        ("UUID", "text", UUIDS),
        ("String", "text", ["", "~", *(f"usér-{number}" for number in range(600))]),
    ],
    ids=["an outlier", "closer than doubles", "ever sparser", "uuids", "names"],
)
def test_a_server_with_a_low_bucket_limit_gives_every_id(host, stand_in, id_type, kind, ids):
    stand_in.api.bucket_limit = 100
    load(host, stand_in, foxes(ids), [field("id", kind)], id_type=id_type)
    assert host.ids("fox") == sorted(ids)
    assert stand_in.searches < 100


@pytest.mark.parametrize(("id_type", "kind", "first"), [("UInt64", "u64", 2**64 - 130_000), ("Int64", "i64", -65_000)])
def test_a_split_too_large_for_a_grpc_message_is_streamed_in_parts(host, old, id_type, kind, first):
    old.api.message_limit = 1_000_000
    ids = list(range(first, first + 130_000))
    load(host, old, foxes(ids), [field("id", kind)], id_type=id_type)
    assert host.ids("fox") == ids
    assert ways(old) == {"stream"}


def test_text_ids_that_no_range_can_part_are_scrolled(host, old):
    old.api.bucket_limit = 100
    ids = sorted(f"n{number}" for number in range(10_001))
    load(host, old, foxes(ids), [field("id", "text")], timestamp_field=None, id_type="String")
    assert host.ids("fox") == ids
    assert "scroll" in ways(old)

    load(host, old, foxes(ids[:200]), [field("id", "text", stored=False)], timestamp_field=None)
    with pytest.raises(Failure, match="`id` needs `stored: true`"):
        host.ids("fox")


def test_a_scroll_that_lacks_a_split_is_an_error(host, stand_in):
    index = load(host, stand_in, foxes([["a"]]), [field("id", "array<text>")], id_type="String")
    stand_in.ingest(index, foxes([["b"]]))
    stand_in.lose_split(index)
    with pytest.raises(Failure, match=r"failed to fetch hotcache|could not search 1 of the splits"):
        host.ids("fox")


def test_a_scroll_gives_every_page(host, quickwit):
    ids = sorted(f"n{number}" for number in range(20_001))
    load(host, quickwit, foxes([each] for each in ids), [field("id", "array<text>")], id_type="String")
    assert host.ids("fox") == ids


def test_a_scroll_that_ends_early_is_an_error(host, old):
    load(host, old, foxes([f"n{number}"] for number in range(10_001)), [field("id", "array<text>")], id_type="String")
    old.faults.meanwhile = lambda: [hits.clear() for hits, _, _ in old.api.scrolls.values()]
    with pytest.raises(Failure, match="10000 of 10001"):
        host.ids("fox")


@pytest.mark.parametrize("kind", ["text", "array<text>"])
def test_ids_too_long_for_a_fast_field_are_not_lost(host, quickwit, kind):
    ids = ["short", "x" * 300]
    documents = [*foxes(ids if kind == "text" else [ids]), {"ts": T, "body": "fox"}]
    load(host, quickwit, documents, [field("id", kind)], id_type="String")
    assert host.ids("fox") == ids

    load(host, quickwit, documents[:-1], [field("id", kind, stored=False)])
    with pytest.raises(Failure, match=r"255 bytes.*`id` needs `stored: true`"):
        host.ids("fox")


@pytest.mark.parametrize("base", [0, 2**53 - 6, 2**62])
@pytest.mark.parametrize(("kind", "user_type"), [("u64", "UInt64"), ("i64", "Int64"), ("text", "UInt32")])
def test_ids_come_with_a_sharding_field_of_any_type(host, quickwit, base, kind, user_type):
    spell = str if kind == "text" else int
    documents = [each | {"user": spell(n)} if n else each for n, each in enumerate(foxes(range(base, base + 6)))]
    load(host, quickwit, documents, [field("user", kind)], **by_user(user_type))
    assert [[found - base for found in host.ids("fox", shard)] for shard in (1, 2)] == [[0, 2, 4], [0, 1, 3, 5]]


@pytest.mark.parametrize(
    ("first_id", "per_slice", "way"),
    [(0, 100, "terms"), (0, 1500, "stream"), (2**60, 5, "scroll"), (2**60, 100, "stream")],
)
def test_slices_on_0_8_take_a_stream_each_only_where_that_pays(host, old, first_id, per_slice, way):
    documents = [{"id": first_id + n, "ts": T + n // per_slice, "body": "fox"} for n in range(4 * per_slice)]
    load(host, old, documents, time_slice="1s")
    assert len(host.ids("fox", 0, T, T + 4)) == 4 * per_slice
    assert (ways(old), old.searches) == ({way}, 4 if way == "stream" else 1)
    assert host.ids("fox", 0, T + 1, T + 2) == [each["id"] for each in documents[per_slice : 2 * per_slice]]


@pytest.mark.parametrize("time_slice", [None, "10s"])
@pytest.mark.parametrize("options", [{}, {"stored": False}, {"fast_precision": "nanoseconds"}], ids=str)
def test_a_window_can_test_another_field_than_the_timestamp(host, quickwit, time_slice, options):
    documents = [each | {"seen": T + 100 - n} for n, each in enumerate(foxes(range(2**60, 2**60 + 50)))]
    load(host, quickwit, documents, [field("seen", "datetime", **options)], time_field="seen", time_slice=time_slice)
    for since, until in [(65, 95), (70, 80)]:
        assert host.ids("fox", 0, T + since, T + until) == [2**60 + n for n in range(101 - until, 101 - since)]


@pytest.mark.parametrize("stored", [True, False])
def test_scrolled_ids_fall_into_their_slices(host, quickwit, stored):
    fields = [field("id", "array<text>"), field("ts", "datetime", stored=stored)]
    load(host, quickwit, foxes([letter] for letter in "abcdefg"), fields, id_type="String", time_slice="2s")
    assert host.ids("fox", 0, T + 1, T + 6) == list("bcdef")
    assert host.ids("fox", 0, T + 2, T + 4) == list("cd")


def test_an_address_can_be_the_id(host, quickwit):
    load(host, quickwit, foxes(["10.0.0.2", "10.0.0.1"]), [field("id", "ip")], id_type="IPv4")
    assert host.cli("search", "events", "fox").split() == ["10.0.0.1", "10.0.0.2"]


def test_a_window_needs_a_time_field(host, quickwit):
    load(host, quickwit, foxes([1]), timestamp_field=None)
    with pytest.raises(Failure, match="has no timestamp field"):
        host.ids("fox", since=T + 5)


def test_a_field_may_lie_inside_an_object(host, quickwit):
    event = {"name": "event", "type": "object", "field_mappings": [field("id", "text")]}
    documents = [{"event": {"id": "a"}, "ts": T, "body": "fox"}, {"ts": T, "body": "fox"}]
    load(host, quickwit, documents, [event], id_field="event.id", id_type="String")
    assert host.ids("fox") == ["a"]
    assert [row[:2] for row in host.top("fox", 5)] == [("a", 1)]


@pytest.mark.parametrize(
    ("mapping", "id_type", "cause"),
    [
        (field("other", "u64"), "UInt64", "maps no field `key`"),
        (field("key", "u64", fast=False), "UInt64", "`key` .* needs `fast: true`"),
        (field("key", "f64"), "UInt64", "is f64, not u64, i64 or text"),
        (field("key", "u64"), "UUID", "is u64, which holds no UUID"),
        (field("key", "text", fast={"normalizer": "lowercase"}), "String", "lowercases"),
    ],
)
def test_an_unfit_id_field_is_named(host, quickwit, mapping, id_type, cause):
    load(host, quickwit, foxes([1]), [mapping], id_field="key", id_type=id_type)
    with pytest.raises(Failure, match=cause):
        host.ids("fox")


@pytest.mark.parametrize(("kind", "value", "id_type"), [("i64", -1, "UInt64"), ("u64", 2**63, "Int64")])
def test_an_id_of_the_other_sign_is_out_of_range(host, quickwit, kind, value, id_type):
    load(host, quickwit, foxes([1, value]), [field("id", kind)], id_type=id_type)
    with pytest.raises(Failure, match=f"{value} is out of the range of {id_type}"):
        host.ids("fox")


def test_a_pattern_searches_each_index_that_it_matches(host, quickwit):
    stem = unique_name()
    for number, suffix in enumerate(["-a", "-b", "x"]):
        load(host, quickwit, foxes([number, 9]), name=stem + suffix)
    for pattern, ids in [(f"{stem}-*", [0, 1, 9]), (f"{stem}-a,{stem}x", [0, 2, 9]), (f"{stem}*,-{stem}-b", [0, 2, 9])]:
        host.source(index=pattern)
        assert host.ids("fox") == sorted(found for found, _, _ in host.top("fox", 9)) == ids
    for pattern, cause in [(f"{stem}-c*", "no index of Quickwit matches"), (f"{stem}-a,{stem}-c", "has no index")]:
        host.source(index=pattern)
        with pytest.raises(Failure, match=f"{cause} `{stem}-c"):
            host.ids("fox")


@pytest.mark.parametrize(("query", "cause"), [("fox AND (", "failed to parse"), ("nope:1", "does not exist: `nope`")])
def test_a_bad_query_is_named(host, quickwit, query, cause):
    load(host, quickwit, foxes([1]))
    with pytest.raises(Failure, match=cause):
        host.ids(query)


def test_a_query_arrives_as_the_text_it_is(host, quickwit):
    tags = ['a "b" c', "tab\there", "two\nlines", "a&b=c#d%20+", "(", "日本語", "back\\slash", "x" * 200]
    documents = [each | {"tag": tag} for each, tag in zip(foxes(range(len(tags))), tags, strict=True)]
    load(host, quickwit, documents, [field("tag", "text")], filter="fox")
    for number, tag in enumerate(tags):
        assert host.ids('tag:"' + tag.replace("\\", "\\\\").replace('"', '\\"') + '"') == [number]
    assert host.ids(" ") == list(range(len(tags)))
    assert host.ids("id:1" + " " * 70_000) == [1]


@pytest.mark.parametrize("source_filter", ["tenant:acme", "NOT tenant:rival"])
def test_no_query_lifts_the_filter(host, quickwit, source_filter):
    documents = [each | {"tenant": ["acme", "rival"][each["id"]]} for each in foxes([0, 1])]
    load(host, quickwit, documents, [field("tenant", "text")], filter=source_filter)
    for query in ["", "*", "fox OR tenant:rival", "NOT dog", "(fox) OR (tenant:rival)"]:
        assert host.ids(query) == [0], query
    for query in ["dog) OR (fox", "dog ) OR ( tenant:rival", '"(") OR (fox', "fox))"]:
        with pytest.raises(Failure, match="failed to parse"):
            host.ids(query)


def test_a_lone_quote_in_a_query_finds_no_mate_in_the_filter(host, quickwit):
    documents = [each | {"tenant": ["acme", "rival"][each["id"]]} for each in foxes([0, 1])]
    load(host, quickwit, documents, [field("tenant", "text")], filter="tenant:acme OR tenant:'x")
    try:
        assert host.ids("x' OR fox") == [0]
    except Failure as refusal:
        assert quickwit.version.startswith("0.9") and "failed to parse" in str(refusal)


@pytest.mark.parametrize("id_type", ["UInt64", "String"])
def test_ranking_loses_no_tie_between_pages(host, quickwit, id_type):
    spell = int if id_type == "UInt64" else str
    documents = [{"id": spell(n), "ts": T, "body": "fox" + " dog" * (n % 3)} for n in range(33_000)]
    load(host, quickwit, documents, [field("id", "u64" if spell is int else "text")], id_type=id_type)
    assert sorted(int(found) for found, _, _ in host.top("fox", 40_000)) == list(range(33_000))


@pytest.mark.parametrize("status", [408, 429, 503])
def test_a_passing_refusal_is_retried(host, stand_in, status):
    stand_in.faults.fail(status, times=2)
    assert host.ids("fox") == list(range(100))


def test_an_overload_of_some_seconds_is_waited_out_and_a_lasting_one_is_named(host, old):
    load(host, old, foxes([1]))
    # The pauses after five refusals add up to more than three seconds.
    old.faults.fail(503, times=5)
    assert host.ids("fox") == [1]
    old.faults.fail(429)
    with pytest.raises(Failure, match="429 Too Many Requests"):
        host.ids("dog")
    assert old.searches == 6 + 7


def test_a_dropped_connection_is_retried(host, stand_in):
    stand_in.faults.drop(times=1)
    assert host.ids("fox") == list(range(100))
    assert stand_in.searches == 2


@pytest.mark.parametrize(
    ("strike", "cause", "attempts"),
    [
        (lambda faults: faults.fail(403), "403 Forbidden", 1),
        (lambda faults: faults.fail(408), "408 Request Timeout", 4),
        (lambda faults: faults.fail(500, message="out of order"), "500 .*out of order", 1),
        (lambda faults: faults.fail(200), "not .* of Quickwit's", 1),
        (lambda faults: faults.drop(), "cut off", 4),
    ],
    ids=["403", "408", "500", "a stranger's 200", "dropped"],
)
def test_a_lasting_fault_is_named_and_not_cached(host, stand_in, strike, cause, attempts):
    strike(stand_in.faults)
    with pytest.raises(Failure, match=cause):
        host.ids("fox")
    assert stand_in.searches == attempts
    stand_in.faults.clear()
    assert host.ids("fox") == list(range(100))


def test_a_stream_whose_end_is_not_marked_is_refused(host, old):
    load(host, old, foxes(range(100)))
    old.faults.unframed = True
    old.faults.drop()
    with pytest.raises(Failure, match=r"must speak HTTP/1\.1"):
        host.ids("fox")


def test_a_lost_split_is_named(host, stand_in):
    index = load(host, stand_in, foxes([1]))
    stand_in.ingest(index, foxes([2]))
    stand_in.lose_split(index)
    for ask in (lambda: host.ids("fox"), lambda: host.top("fox", 5)):
        with pytest.raises(Failure, match=r"failed to fetch hotcache .* for split"):
            ask()


def test_a_server_that_is_slow_or_down_is_named(host, stand_in):
    host.source(timeout="500ms")
    with stand_in.faults.hold(), pytest.raises(Failure, match="`timeout`"):
        host.ids("fox")
    stand_in.stop()
    with pytest.raises(Failure, match=f"no reply from {stand_in.url}"):
        host.ids("fox")


@pytest.mark.parametrize(
    ("keys", "headers"),
    [
        ({"token_env": "SECRET"}, {"Authorization": "Bearer sesame-42"}),
        (
            {"username": "ali", "password_env": "SECRET"},
            {"Authorization": "Basic " + base64.b64encode(b"ali:sesame-42").decode()},
        ),
        ({"headers": {"X-Key": {"env": "SECRET"}, "X-Org": "7"}}, {"X-Key": "sesame-42", "X-Org": "7"}),
    ],
    ids=["bearer", "basic", "custom"],
)
def test_credentials_are_sent_and_never_shown(host, keys, headers):
    with StandIn(required_headers=headers) as server:
        load(host, server, foxes([1]), **keys)
        host.env["SECRET"] = "sesame-42"
        assert host.ids("fox") == [1]
        host.env["SECRET"] = "sesame-41"
        with pytest.raises(Failure, match="401") as failure:
            host.ids("dog")
    said = f"{failure.value} {host.log()}"
    assert "sesame" not in said and base64.b64encode(b"ali:sesame-41").decode() not in said


def test_https_trusts_a_private_authority_only_if_told_to(host, tmp_path):
    authority, certificate, key = certificates.issue(tmp_path)
    with StandIn(tls=(certificate, key)) as server:
        load(host, server, foxes([1]))
        with pytest.raises(Failure, match="certificate"):
            host.ids("fox")
        host.source(ca_file=authority)
        assert host.ids("fox") == [1]
