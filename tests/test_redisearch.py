"""Debian's real RediSearch 1.2, and the replies of 2.x and Redis 8 as their source builds them."""

import subprocess

import pytest

from testbed.cluster import free_ports
from testbed.engines import EPOCH, RedisIndex
from testbed.product import Failure
from testbed.redis import Redis, RedisError
from testbed.redis_script import ScriptedRedis

ALL = list(range(25_000))
DOCUMENTS = [{"id": number, "body": f"fox word{number % 300}", "tenant": "acme"} for number in ALL]


@pytest.fixture(scope="module")
def large(engines):
    return engines.index("redisearch", DOCUMENTS)


@pytest.fixture
def real(host, large):
    host.source(**large.keys)
    yield large
    cursors = large.server.call("FT.INFO", large.name)[-1]
    assert cursors[cursors.index("index_total") + 1] == 0


def test_the_key_can_be_the_id(host, real):
    host.source(id_field="__key", key_prefix=f"{real.name}:")
    assert host.ids("fox") == ALL
    assert [found for found, _, _ in host.top("word7", 100)] == ALL[7::300]
    host.source(key_prefix="other:")
    with pytest.raises(Failure, match="does not begin with the source's `key_prefix`"):
        host.ids("fox")


@pytest.mark.parametrize("query", ["word*", "%word12%", "@tenant:{ac*}"])
def test_expansions_are_refused_unless_the_source_allows_them(host, real, query):
    with pytest.raises(Failure, match="allow_prefix_queries"):
        host.ids(query)
    host.source(allow_prefix_queries=True)
    assert host.ids(query)


@pytest.mark.parametrize("query", ["fox -word7", "-word7", "fox-word7", "@ts:[-inf +inf] -word7", r"fox\\ -word7"])
def test_an_exclusion_in_the_servers_own_syntax_is_refused(host, real, query):
    for keys, text in [({}, query), ({"filter": query}, "fox")]:
        host.source(**keys)
        with pytest.raises(Failure, match=r"excludes something with `-`: set `syntax = .portable.`"):
            host.ids(text)


def test_a_sign_a_hyphen_and_a_portable_exclusion_are_taken(host, real):
    assert host.ids("word7 @ts:[-inf +inf]") == ALL[7::300]
    assert host.ids(r"word7|fox\-word7") == ALL[7::300]
    host.source(syntax="portable")
    assert host.ids("fox -word7") == [number for number in ALL if number % 300 != 7]


def test_a_later_release_is_sent_an_exclusion(host, script):
    script.replies["FT.AGGREGATE"] = [page(["1"])]
    assert host.ids("fox -dog") == [1]


def test_stop_words_match_nothing_beside_a_filter_too(host, real):
    assert host.ids("the") == []
    host.source(filter="word7")
    assert host.ids("the") == []
    assert host.ids("the fox") == ALL[7::300]


def test_a_cursor_is_released_when_the_search_fails(host, real):
    host.source(max_ids=100)
    with pytest.raises(Failure, match="max_ids"):
        host.ids("fox")


def test_a_time_field_must_be_numeric(host, real):
    host.source(time_field="body")
    with pytest.raises(Failure, match=r"time field `body`.*TEXT, not NUMERIC"):
        host.ids("fox", since=EPOCH)


def test_the_servers_timeout_cuts_no_answer_short(host, tmp_path):
    with Redis(tmp_path / "redis", module=["TIMEOUT", 1]) as server:
        index = RedisIndex(server, "events", "UInt64")
        index.add(DOCUMENTS)
        host.source(**index.keys)
        # A union of 300 terms takes many milliseconds.
        query = index.either(*(f"word{number}" for number in range(300)))
        assert host.ids(query) == ALL
        with pytest.raises(Failure, match="raise the module's TIMEOUT"):
            host.top(query, 10)


def test_a_user_logs_in_over_tls(host, tmp_path):
    cert, key, [port] = tmp_path / "cert.pem", tmp_path / "key.pem", free_ports(1)
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
    request += " -addext basicConstraints=critical,CA:FALSE"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    tls = ["--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no"]
    with Redis(tmp_path / "redis", options=tls) as server:
        index = RedisIndex(server, "events", "UInt64")
        index.add(DOCUMENTS[:3])
        server.call("ACL", "SETUSER", "ann", "on", ">sesame", "~*", "+@all")
        server.call("ACL", "SETUSER", "default", "off")
        host.source(**index.keys | {"url": f"rediss://127.0.0.1:{port}"}, ca_file=cert)
        with pytest.raises(Failure, match="NOAUTH"):
            host.ids("fox")
        host.source(username="ann", password_env="SECRET")
        host.env["SECRET"] = "barley"
        with pytest.raises(Failure, match="WRONGPASS invalid username") as failure:
            host.ids("fox")
        assert "barley" not in str(failure.value)
        host.env["SECRET"] = "sesame"
        assert host.ids("fox") == [0, 1, 2]


def hello(release, mode="standalone", server="redis", name="search"):
    modules = [{"name": "ReJSON", "ver": 20803}, {"name": name, "ver": release}]
    return {"server": server, "proto": 3, "mode": mode, "modules": modules}


def info(id_kind="TAG", key_type="HASH", path="id", **more):
    attribute = {"identifier": path, "attribute": "id", "type": id_kind}
    if id_kind == "TAG":
        attribute["SEPARATOR"] = "," if key_type == "HASH" else ""
    return {"index_definition": {"key_type": key_type}, "attributes": [attribute], "indexing": 0} | more


def page(values, cursor=0, name="id", warning=()):
    rows = [{"extra_attributes": None if value is None else {name: value}, "values": []} for value in values]
    return [{"attributes": [], "format": "STRING", "results": rows, "total_results": 1, "warning": [*warning]}, cursor]


@pytest.fixture
def script(host):
    with ScriptedRedis() as script:
        script.replies = {"HELLO": [hello(80200)], "FT.INFO": [info()]}
        host.source(engine="redisearch", url=script.url, index="events")
        yield script


def test_empty_pages_and_expired_documents_do_not_end_a_cursor(host, script):
    script.replies["FT.AGGREGATE"] = [page(["1", None], 9)]
    script.replies["FT.CURSOR"] = [page([], 9), page([f"2, {2**64 - 1}"])]
    assert host.ids("fo*") == [1, 2, 2**64 - 1]
    # Redis 8 warns of `TIMEOUT 0`.
    assert script.sent("FT.AGGREGATE")[0].endswith(" TIMEOUT 60000")


@pytest.mark.parametrize("warning", ["Timeout limit was reached", "Max prefix expansions limit was reached"])
def test_a_warning_is_an_error_and_releases_the_cursor(host, script, warning):
    script.replies |= {"FT.AGGREGATE": [page(["1"], 9)], "FT.CURSOR": [page(["2"], 9, warning=[warning]), "OK"]}
    script.replies["FT.SEARCH"] = [page([], warning=[warning])[0]]
    with pytest.raises(Failure, match=warning):
        host.ids("fox")
    assert script.commands[-1] == "FT.CURSOR DEL events 9"
    with pytest.raises(Failure, match=warning):
        host.top("fox", 5)


def test_an_expired_cursor_is_an_error(host, script):
    script.replies |= {"FT.AGGREGATE": [page(["1"], 9)], "FT.CURSOR": [RedisError("Cursor not found, id: 9")]}
    with pytest.raises(Failure, match="not found"):
        host.ids("fox")


def test_a_broken_connection_starts_the_search_over(host, script):
    script.replies |= {"FT.AGGREGATE": [page(["1"], 9)], "FT.CURSOR": [EOFError, "OK", page(["2"])]}
    assert host.ids("fox") == [1, 2]
    assert len(script.sent("FT.AGGREGATE")) == 2


def test_a_numeric_id_that_may_be_rounded_is_an_error(host, script):
    pages = [page([str(2**53 - 1)]), page([str(2**53)]), page(["1.84467440737e+19"])]
    script.replies |= {"FT.INFO": [info("NUMERIC")], "FT.AGGREGATE": pages}
    assert host.ids("exact") == [2**53 - 1]
    for query in ("rounded", "shortened"):
        with pytest.raises(Failure, match="make it a TAG"):
            host.ids(query)


@pytest.mark.parametrize("kind", ["TAG", "NUMERIC"])
def test_json_gives_every_value_at_the_path_exactly(host, script, kind):
    values = [f"[{2**64 - 1}]", "[[1,2],3]", '["4"]', "[null]"]
    script.replies |= {"FT.INFO": [info(kind, "JSON", "$.a.id")], "FT.AGGREGATE": [page(values, name="$.a.id")]}
    assert host.ids("fox") == [1, 2, 3, 4, 2**64 - 1]
    [command] = script.sent("FT.AGGREGATE")
    assert " LOAD 1 $.a.id " in command
    assert command.endswith(" DIALECT 3")


def test_a_cursor_loads_keys_from_release_2(host, script):
    host.source(id_field="__key", key_prefix="event:")
    script.replies["FT.AGGREGATE"] = [page([f"event:{2**64 - 1}"], name="__key")]
    assert host.ids("fox") == [2**64 - 1]


def test_scores_are_read_from_maps(host, script):
    rows = [{"id": f"e:{each}", "score": each / 2, "extra_attributes": {"id": str(each)}} for each in (3, 1)]
    script.replies["FT.SEARCH"] = [{"total_results": 2, "results": rows, "warning": []}]
    assert host.top("fox", 5) == [(3, 1, 1.5), (1, 2, 0.5)]


def test_a_release_without_warnings_gets_no_time_limit_and_no_prefixes(host, script):
    script.resp3 = False
    script.replies |= {"HELLO": [hello(20612)], "FT.AGGREGATE": [[[1, {"id": "1"}, None, {}, {"id": "2"}], 0]]}
    assert host.ids("fox") == [1, 2]
    assert script.sent("FT.AGGREGATE")[0].endswith(" TIMEOUT 0")
    with pytest.raises(Failure, match=r"RediSearch 2\.6\.12 cuts prefix"):
        host.ids("fo*")


@pytest.mark.parametrize(("silent", "warning"), [(20815, 20816), (21006, 21007)])
def test_prefixes_run_from_the_release_that_warns_of_them(host, script, silent, warning):
    script.replies |= {"HELLO": [hello(silent), hello(warning)], "FT.AGGREGATE": [page(["1"])]}
    with pytest.raises(Failure, match="cuts prefix"):
        host.ids("fo*")
    assert host.ids("fo*") == [1]


@pytest.mark.parametrize("reply", [None, ["fox"], {"tree": "fox"}])
def test_an_unknown_explanation_is_not_taken_for_stop_words(host, script, reply):
    host.source(filter="dog")
    script.replies["FT.EXPLAIN"] = [reply]
    with pytest.raises(Failure, match=r"FT\.EXPLAIN"):
        host.ids("fox")


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ({"FT.INFO": [info(indexing=1)]}, "still being built"),
        ({"HELLO": [hello(21005, "cluster")]}, "one node of a cluster"),
        ({"HELLO": [hello(80200, "cluster")]}, "one node of a cluster"),
        ({"HELLO": [hello(10000, server="valkey")]}, "Valkey's search"),
        ({"HELLO": [hello(0x010201)]}, "Valkey's search"),
        ({"HELLO": [hello(0x020000, server="valkey")]}, "Valkey's search"),
        ({"HELLO": [{"proto": 3, "modules": []}]}, "no RediSearch module"),
        ({"HELLO": [hello(10200, name="ft")], "FT.INFO": [info(), RedisError("Unknown Index name")]}, "Index name"),
        (
            {"HELLO": [hello(10200, name="ft")], "FT.INFO": [info(max_doc_id="9"), info(max_doc_id="1")]},
            "dropped and created again",
        ),
    ],
)
def test_a_server_that_may_lack_documents_is_an_error(host, script, replies, cause):
    script.replies |= {"FT.AGGREGATE": [page(["1"])], **replies}
    with pytest.raises(Failure, match=cause):
        host.ids("fox")
