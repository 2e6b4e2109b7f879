"""Real OpenSearch 2 and 3, behind a relay that adds the faults and the dialects that one node cannot show."""

import base64
import json
import time
from dataclasses import replace

import pytest

from testbed import elasticsearch
from testbed.engines import without_scripts
from testbed.opensearch import RELEASES, OpenSearch
from testbed.product import Failure
from testbed.relay import Relay, json_reply

FIELDS = {"id": "keyword", "body": "text"}
# Keyword ids above this count are packed from a point in time.
ALL = list(range(34_000))
# Each kind of request for matches: the query that leads to it, whether scripts run, and what only it contains.
STEPS = {
    "first page": ("fox", True, '"size":1000,'),
    "one packing": ("some", True, "scripted_metric"),
    "histogram": ("fox", True, "histogram"),
    "range": ("fox", True, '"_seq_no":{'),
    "scroll": ("fox", False, "scroll=2m"),
    "continuation": ("fox", False, "POST /_search/scroll"),
}


@pytest.fixture(scope="module", params=[RELEASES[0], pytest.param(RELEASES[1], marks=pytest.mark.extended)])
def server(request, engines):
    if request.param == RELEASES[0]:
        yield engines.opensearch
    else:
        with OpenSearch(heap="768m", release=request.param) as server:
            yield server


@pytest.fixture(scope="module")
def large(engines, server):
    name = engines.name()
    server.create(name, FIELDS, shards=2)
    server.add(name, ({"_id": n, "id": n, "body": "fox some" if n < 2000 else "fox"} for n in ALL))
    return name


@pytest.fixture
def relay(server, host, large):
    with Relay(server.port) as relay:
        # This is longer than `timeout`, so a lasting 429 or 503 fails at once.
        relay.headers["Retry-After"] = "3600"
        host.source(engine="elasticsearch", url=relay.url, index=large)
        yield relay
    assert server.open_contexts() == 0


@pytest.fixture
def create(engines, server, host, relay):
    """Makes an index under a pattern of this test's own, which the source reads."""
    stem = engines.name()
    host.source(index=f"{stem}-*")

    def create(suffix, documents=(), fields=FIELDS, **settings):
        server.create(f"{stem}-{suffix}", fields, **settings)
        if documents:
            server.add(f"{stem}-{suffix}", documents)
        return f"{stem}-{suffix}"

    yield create
    server.call("DELETE", f"/{stem}-*?expand_wildcards=all")


def foxes(ids):
    return [{"id": each, "body": "fox"} for each in ids]


def intercept(relay, mark, handle, scripts=True, times=10**9):
    """Has `handle` answer the first `times` requests that contain `mark`."""
    left = iter(range(times))

    def choose(request):
        if mark in str(request) and next(left, None) is not None:
            return handle(request)
        return relay.forward(request) if scripts else without_scripts(relay, request)

    relay.handle = choose


def edit(relay, change):
    def handle(request):
        status, body = relay.forward(request)
        change(reply := json.loads(body))
        return json_reply(reply, status)

    return handle


def dropped(cause):
    """The error for a keyword above its `ignore_above`. Only Elasticsearch reports such a value itself."""
    return "the server ignored a value of the id field" if elasticsearch.RELEASE else cause


def add_unassigned(server, name):
    settings = {"number_of_replicas": 0, "routing.allocation.require._name": "nowhere"}
    server.call("PUT", f"/{name}?wait_for_active_shards=0", {"settings": settings})


def test_scripts_pack_the_ids_where_they_run(host, relay):
    assert host.ids("fox") == ALL
    assert relay.saw('"_seq_no":{') > 1
    assert not relay.saw("scroll=")


def test_a_point_in_time_is_cut_into_ranges_whatever_packs_the_ids(host, relay):
    def pack(request):
        """Does the script's work, so that a server without scripts is asked all else."""
        body = json.loads(request.body) | {"aggs": {"ids": {"terms": {"field": "id", "size": len(ALL)}}}}
        status, text = relay.forward(
            replace(request, target=request.target.replace("packed", "ids"), body=json.dumps(body).encode())
        )
        reply = json.loads(text)
        buckets = reply.get("aggregations", {}).get("ids", {}).get("buckets", [])
        packed = "".join(f"{bucket['key']},;" for bucket in buckets)
        return json_reply(reply | {"aggregations": {"packed": {"value": [packed]}}}, status)

    intercept(relay, "scripted_metric", pack)
    assert host.ids("fox") == ALL
    assert relay.saw('"_seq_no":{') > 1 and not relay.saw("scroll=")


def test_a_scroll_has_a_slice_per_shard_where_they_do_not(host, relay):
    relay.handle = lambda request: without_scripts(relay, request)
    assert host.ids("fox") == ALL
    assert relay.saw('"slice"') == relay.saw('"stored_fields":"_none_"') - 1 == 2


def test_a_scroll_serves_where_points_in_time_are_forbidden(host, relay):
    intercept(relay, "point_in_time", lambda _: json_reply({"error": "no permission"}, 403))
    assert host.ids("fox") == ALL


def test_elasticsearch_names_its_point_in_time_differently(host, relay):
    def translate(request):
        if request.target == "/":
            return json_reply({"version": {"number": "8.15.3", "build_flavor": "default"}})
        if "point_in_time" in request.target or "allow_partial_pit_creation" in request.target:
            return json_reply({"error": "no handler found"}, 400)
        if "/_pit" not in request.target:
            return relay.forward(request)
        body = json.dumps({"pit_id": [json.loads(request.body)["id"]]}).encode() if request.body else b""
        target = request.target.replace("/_pit", "/_search/point_in_time")
        status, reply = relay.forward(type(request)(request.method, target, {}, body))
        return json_reply({"id": json.loads(reply).get("pit_id")}, status)

    relay.handle = translate
    assert host.ids("fox") == ALL
    assert relay.saw("DELETE /_pit") == 1
    assert not relay.saw("scroll=")


def test_the_document_id_can_be_the_id(host, relay):
    host.source(id_field="_id")
    assert host.ids("fox") == ALL
    assert [found for found, _, _ in host.top("some", 5)] == [found for found, _, _ in host.top("some", 2000)[:5]]


@pytest.mark.parametrize(("mapping", "top"), [("long", 2**63), ("unsigned_long", 2**64)])
def test_packed_integers_are_held_to_the_id_type(host, create, mapping, top):
    ids = list(range(top - 1500, top))
    create("a", foxes(ids), FIELDS | {"id": mapping})
    assert host.ids("fox") == ids
    host.source(id_type="Int64")
    if mapping == "long":
        assert host.ids("fox") == ids
    else:
        with pytest.raises(Failure, match="out of the range of Int64"):
            host.ids("fox")


@pytest.mark.parametrize("count", [2, 1500])
def test_an_address_can_be_the_id(host, create, count):
    addresses = [f"10.0.{number // 256}.{number % 256}" for number in range(count)]
    create("a", foxes(addresses), FIELDS | {"id": "ip"})
    host.source(id_type="IPv4")
    assert host.cli("search", "events", "fox").split() == addresses
    assert host.cli("search", "events", "fox", "--top", 1).split()[0] == addresses[0]


def test_a_pattern_may_span_mappings_and_an_empty_index(host, create):
    create("a", foxes(range(1500)))
    create("b", foxes(range(1500, 3000)), FIELDS | {"id": "long"})
    create("new", fields={})
    assert host.ids("fox") == list(range(3000))
    assert len(host.top("fox", 7)) == 7


def test_an_alias_keeps_its_filter_in_a_point_in_time(host, relay, server, large):
    server.call("PUT", f"/{large}/_alias/most", {"filter": {"bool": {"must_not": {"term": {"id": "7"}}}}})
    host.source(index="most")
    assert host.ids("fox") == [each for each in ALL if each != 7]
    assert relay.saw('"_seq_no":{')


FLAWS = {
    "timed out": lambda reply: reply.update(timed_out=True),
    "only 1 of 2 shards": lambda reply: reply["_shards"].update(total=2, successful=1),
    "1 failed: queue is full": lambda reply: reply["_shards"].update(failed=1, failures=[{"reason": "queue is full"}]),
    "no shards": lambda reply: reply["_shards"].update(total=0, successful=0),
    "only 1 of 2 clusters": lambda reply: reply.update(_clusters={"total": 2, "successful": 1, "skipped": 1}),
    "no exact count": lambda reply: reply["hits"]["total"].update(relation="gte"),
}


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("step", STEPS)
def test_a_partial_reply_is_an_error_at_any_step(host, relay, step, flaw):
    query, scripts, mark = STEPS[step]
    intercept(relay, mark, edit(relay, FLAWS[flaw]), scripts)
    with pytest.raises(Failure, match=flaw):
        host.ids(query)


def test_a_partial_ranking_is_an_error(host, relay):
    intercept(relay, "_score", edit(relay, FLAWS["timed out"]))
    with pytest.raises(Failure, match="timed out"):
        host.top("fox", 10)


@pytest.mark.parametrize(
    ("step", "lose"),
    [
        ("continuation", lambda reply: reply["hits"].get("hits", [None]).pop()),
        ("one packing", lambda reply: reply["aggregations"]["packed"]["value"].pop()),
    ],
)
def test_fewer_matches_than_the_total_are_an_error(host, relay, step, lose):
    query, scripts, mark = STEPS[step]
    intercept(relay, mark, edit(relay, lose), scripts)
    with pytest.raises(Failure, match=r"gave \d+ of \d+ matches"):
        host.ids(query)


@pytest.mark.parametrize("step", ["first page", "range", "continuation"])
def test_a_lost_reply_costs_no_id(host, relay, step):
    query, scripts, mark = STEPS[step]
    intercept(relay, mark, lambda request: relay.forward(request) and None, scripts, times=1)
    assert host.ids(query) == ALL


@pytest.mark.parametrize("step", ["range", "continuation"])
def test_a_context_is_released_when_time_runs_out(host, relay, step):
    query, scripts, mark = STEPS[step]
    intercept(relay, mark, lambda _: time.sleep(seconds + 10), scripts)
    # On a busy machine, the time can run out before the search has come as far as that step.
    for seconds in (3, 10, 30):
        relay.requests.clear()
        host.source(timeout=f"{seconds}s")
        with pytest.raises(Failure, match=f"no whole answer within {seconds}s"):
            host.ids(query)
        if relay.saw(mark):
            break
    assert relay.saw(mark) and relay.saw("DELETE")


def test_an_unassigned_shard_is_an_error(host, server, create):
    add_unassigned(server, create("a", foxes([1])) + "-lost")
    with pytest.raises(Failure, match="shards"):
        host.ids("fox")


def test_a_shard_that_is_missing_when_a_point_in_time_opens_is_an_error(host, relay, server, large, create):
    other = create("a", foxes([1]))
    host.source(index=f"{large},{other}*")
    intercept(relay, "point_in_time", lambda r: add_unassigned(server, f"{other}-lost") or relay.forward(r), times=1)
    with pytest.raises(Failure, match="shards"):
        host.ids("fox")


@pytest.mark.parametrize("step", ["range", "continuation"])
def test_a_shard_lost_on_the_way_is_an_error(host, relay, server, large, create, step):
    query, scripts, mark = STEPS[step]
    doomed = create("a", foxes([10**6]), shards=2)
    host.source(index=f"{large},{doomed}")
    intercept(relay, mark, lambda r: server.call("DELETE", f"/{doomed}") and relay.forward(r), scripts, times=1)
    with pytest.raises(Failure, match=f"shards|{doomed}|search context"):
        host.ids(query)


def test_too_many_scrolls_are_an_error(host, relay, server):
    host.source(id_field="_id")
    server.call("PUT", "/_cluster/settings", {"transient": {"search.max_open_scroll_context": 0}})
    try:
        with pytest.raises(Failure, match="too many scroll contexts"):
            host.ids("fox")
    finally:
        server.call("PUT", "/_cluster/settings", {"transient": {"search.max_open_scroll_context": None}})


def test_a_pattern_that_matches_no_index_is_an_error(host, create):
    with pytest.raises(Failure, match="no such index"):
        host.ids("fox")


def test_a_closed_index_under_a_pattern_is_an_error(host, server, create):
    create("a", foxes([1]))
    server.call("POST", f"/{create('b', foxes([2]))}/_close")
    with pytest.raises(Failure, match="closed"):
        host.ids("fox")


def test_matches_in_an_index_without_the_id_field_are_an_error(host, create):
    create("a", foxes([1]))
    other = create("b", [{"key": 2, "body": "fox"}], {"body": "text"})
    with pytest.raises(Failure, match=f"`id` is not mapped .* `{other}`"):
        host.ids("fox")


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [("text", "id.keyword"), ("double", "mapped as double"), ({"type": "long", "doc_values": False}, "no doc values")],
)
def test_an_id_that_cannot_be_read_exactly_is_an_error(host, create, mapping, cause):
    create("a", foxes([1]), FIELDS | {"id": mapping})
    with pytest.raises(Failure, match=cause):
        host.ids("fox")


def test_matches_in_an_index_without_the_time_field_are_an_error_in_a_window(host, create):
    host.source(time_field="ts")
    create("a", [{"id": 1, "body": "fox dog", "ts": 5000}], FIELDS | {"ts": "date"})
    other = create("b", foxes([2]))
    assert (host.ids("fox"), host.ids("dog", since=1)) == ([1, 2], [1])
    with pytest.raises(Failure, match=f"the time field `ts` is not mapped where 1 matches lie, as in `{other}`"):
        host.ids("fox", since=1)


def test_a_keyword_that_drops_or_changes_ids_is_an_error(host, create):
    host.source(id_type="String")
    documents = [{"id": "Short", "body": "fox dog"}, {"id": "far too long", "body": "fox"}]
    create("a", documents, FIELDS | {"id": {"type": "keyword", "ignore_above": 8}})
    assert host.ids("dog") == ["Short"]
    with pytest.raises(Failure, match=dropped("1 matches have no `id`, perhaps for its `ignore_above` of 8")):
        host.ids("fox")
    host.source(filter="_exists_:id")
    assert host.ids("fox") == ["Short"]
    create("b", documents, FIELDS | {"id": {"type": "keyword", "normalizer": "lowercase"}})
    with pytest.raises(Failure, match="the id field `id` has a `normalizer`"):
        host.ids("dog")


LENIENT = {"id": {"type": "long", "ignore_malformed": True}, "ts": {"type": "date", "ignore_malformed": True}}
ALIASES = {"key": {"type": "alias", "path": "id"}, "when": {"type": "alias", "path": "ts"}}
LIMITED = {"type": "keyword", "ignore_above": 8}


def doctor(host):
    host.cache.mkdir(0o700, exist_ok=True)
    done = host.run("clickwit", "doctor", "--local")
    if done.returncode != 0:
        raise Failure(done.stdout.decode())
    return done.stdout.decode()


def hide_mappings(relay):
    """Answers as Elastic Serverless does."""
    intercept(relay, "/_mapping/field", lambda _: json_reply({"error": {"type": "api_not_available_exception"}}, 410))


@pytest.mark.parametrize("shows_mappings", [True, False])
@pytest.mark.parametrize(("id_field", "time_field"), [("id", "ts"), ("key", "when")])
def test_a_malformed_id_or_time_is_an_error(host, relay, create, id_field, time_field, shows_mappings):
    if not shows_mappings:
        hide_mappings(relay)
    rows = [(1, 5000, "good"), ("one", 5000, "nameless"), (3, "noon", "timeless")]
    documents = [{"id": each, "ts": ts, "body": f"fox {word}"} for each, ts, word in rows]
    create("a", documents, FIELDS | LENIENT | ALIASES)
    host.source(id_field=id_field, time_field=time_field)
    assert (host.ids("good", since=1), host.ids("body:timeless")) == ([1], [3])
    for ask in (lambda: host.ids("fox"), lambda: host.top("fox", 5), lambda: doctor(host)):
        with pytest.raises(Failure, match=f"ignored a value of the id field `{id_field}` in 1 matches"):
            ask()
    host.source(filter="NOT _ignored:id")
    assert host.ids("fox") == [1, 3]
    for ask in (lambda: host.ids("fox", since=1), lambda: doctor(host)):
        with pytest.raises(Failure, match=f"ignored a value of the time field `{time_field}` in 1 matches"):
            ask()


def test_a_malformed_sharding_value_is_an_error_only_beside_a_good_one(host, create):
    documents = [{"id": 1, "user": "x", "body": "dog"}, {"id": 2, "user": [0, "x"], "body": "fox"}]
    create("a", documents, FIELDS | {"user": LENIENT["id"]})
    host.source(sharding_key="user", sharding_field={"name": "user", "type": "UInt64"}, shard_weights=[1, 1])
    assert host.ids("dog", 1) == host.ids("dog", 2) == [1]
    with pytest.raises(Failure, match="ignored a value of the sharding field `user`"):
        host.ids("fox")


@pytest.mark.parametrize("id_field", ["id", "key", "text.raw"])
def test_one_id_of_several_above_the_limit_is_an_error(host, create, id_field):
    ids = [*map(str, range(1500)), ["short", "far too long"]]
    documents = [{"id": each, "text": each, "body": "dog" if each == ids[-1] else "fox"} for each in ids]
    fields = {"id": LIMITED, "key": ALIASES["key"], "text": {"type": "text", "fields": {"raw": LIMITED}}}
    create("a", documents, FIELDS | fields)
    host.source(id_type="String", id_field=id_field)
    assert host.ids("fox") == sorted(ids[:-1])
    for query in ("dog", "fox OR dog"):
        with pytest.raises(Failure, match=dropped("dropped or changed its value `far too long`")):
            host.ids(query)


def test_documents_are_not_read_where_the_server_reports_long_values(host, relay, create):
    relay.headers["X-Elastic-Product"] = "Elasticsearch"
    create("a", foxes(["a"]), FIELDS | {"id": LIMITED})
    host.source(id_type="String")
    assert host.ids("fox") == ["a"]
    assert not relay.saw("hits.hits._source")


def test_an_alias_does_not_hide_a_normalizer(host, create):
    create("a", foxes(["Up"]), FIELDS | {"id": {"type": "keyword", "normalizer": "lowercase"}, "key": ALIASES["key"]})
    host.source(id_type="String", id_field="key")
    for ask in (lambda: host.ids("fox"), lambda: doctor(host)):
        with pytest.raises(Failure, match="the id field `key` has a `normalizer`"):
            ask()


@pytest.mark.parametrize("where", ["serverless", "a remote cluster"])
def test_ids_are_compared_with_the_documents_where_mappings_are_hidden(host, relay, create, where):
    if where == "serverless":
        hide_mappings(relay)
    else:
        intercept(relay, "_field_caps", edit(relay, lambda reply: reply["indices"].append("remote:events")))
    rows = [("low", "fox"), ("Up", "changed"), ("far too long", "dropped")]
    fields = {"id": LIMITED | {"normalizer": "lowercase"}, "key": ALIASES["key"]}
    host.source(
        id_type="String", index=create("a", [{"id": each, "body": body} for each, body in rows], FIELDS | fields)
    )
    assert host.ids("fox") == ["low"]
    for value, query in rows[1:]:
        cause = f"dropped or changed its value `{value}`"
        with pytest.raises(Failure, match=dropped(cause) if query == "dropped" else cause):
            host.ids(query)
    host.source(id_type="UInt64")
    with pytest.raises(Failure, match=dropped("dropped or changed its value `far too long`")):
        host.ids("dropped")
    host.source(id_type="String", id_field="key")
    with pytest.raises(Failure, match="not an alias"):
        host.ids("fox")


def test_every_request_that_names_the_index_includes_frozen_ones(host, relay, large):
    assert host.ids("fox") == ALL
    assert relay.saw(f"/{large}/") == relay.saw("ignore_throttled=false") > 3


def test_a_user_without_the_monitor_privilege_can_do_everything(host, relay):
    intercept(relay, "GET / ", lambda _: json_reply({"error": "no permissions for [cluster:monitor/main]"}, 403))
    assert "`monitor` privilege" in doctor(host)
    assert host.ids("fox") == ALL


@pytest.mark.parametrize("status", [429, 503])
def test_the_server_is_left_alone_for_as_long_as_it_asks(host, relay, status):
    relay.headers["Retry-After"], times = "1", []
    busy = json_reply({"error": "busy"}, status)
    intercept(
        relay, "_field_caps", lambda r: times.append(time.monotonic()) or (relay.forward(r) if times[1:] else busy)
    )
    assert host.ids("some") == ALL[:2000]
    assert times[1] - times[0] >= 1


def test_bad_syntax_is_reported_in_the_words_of_the_server(host, relay):
    with pytest.raises(Failure, match=r"Failed to parse query \[fox AND\]"):
        host.ids("fox AND")


def test_dsl_needs_permission_and_stays_inside_the_filter(host, relay):
    query = json.dumps({"terms": {"id": ["1", "2", "30000"]}})
    with pytest.raises(Failure, match="allow_dsl"):
        host.ids(query)
    assert not relay.requests
    host.source(allow_dsl=True, filter="body:some")
    assert host.ids(query) == [1, 2]


def test_global_scores_change_the_order(host, create):
    texts = [(1, "fox fox", "a"), (2, "fox dog", "b"), (3, "cat dog", "b")]
    create("a", [{"id": each, "body": body, "routing": routing} for each, body, routing in texts], shards=2)
    assert [found for found, _, _ in host.top("body:fox", 5)] == [2, 1]
    host.source(global_scores=True)
    assert [found for found, _, _ in host.top("body:fox", 5)] == [1, 2]


@pytest.mark.parametrize(
    ("keys", "header"),
    [
        ({"username": "ann", "password_env": "SECRET"}, "Basic " + base64.b64encode(b"ann:sesame").decode()),
        ({"token_env": "SECRET"}, "Bearer sesame"),
        ({"api_key_env": "SECRET"}, "ApiKey sesame"),
    ],
)
def test_credentials_reach_the_server_and_no_message(host, relay, keys, header):
    host.env["SECRET"] = "sesame"
    host.source(**keys)
    assert host.ids("fox") == ALL
    assert {request.headers["authorization"] for request in relay.requests} == {header}

    relay.handle = lambda request: json_reply({"error": f"refused {request.headers['authorization']}"}, 401)
    with pytest.raises(Failure, match=r"401 Unauthorized: refused \w+ \*\*\*") as failure:
        host.ids("some")
    assert header.split()[1] not in str(failure.value) + host.log_file.read_text()
