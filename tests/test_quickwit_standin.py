"""Holds the Quickwit stand-in to what real 0.8.2 and 0.9.0 servers said, and checks its faults."""

import http.client
import json
import re
from array import array
from collections import Counter
from pathlib import Path
from urllib.parse import quote

import pytest

from testbed.follow.quickwit import Writable
from testbed.quickwit import RELEASES, StandIn, index_config
from testbed.relay import Request

DATA = Path(__file__).parent / "data/quickwit"
STREAM = "/api/v1/events/search/stream?fast_field=id&output_format=click_house_row_binary&query="
# Timings, and names that a server makes up.
INCIDENTAL = {"took", "elapsed_time_micros", "_scroll_id", "index_uid", "split_id"}
# Parts of aggregations that clickwit does not read.
UNREAD = {"sum", "avg", "key_as_string"}
# What the stand-in leaves out, since no client of ids reads it.
SPARSE = {"version", "index metadata", "splits", "splits in a time range", "create an index", "ask for a deletion"}


def read_lines(name):
    return [json.loads(line) for line in (DATA / name).read_text().splitlines()]


RECORDINGS = [(release, each) for release in RELEASES for each in read_lines(f"{release}.jsonl")]


def load(server):
    documents, config = read_lines("documents.jsonl"), json.loads((DATA / "index.json").read_text())
    for name in ("events", "broken"):
        server.create_index(config | {"index_id": name})
        for start in (0, 4, 8):
            server.ingest(name, documents[start : start + 4])
    server.lose_split("broken")
    return server


@pytest.fixture(scope="module")
def servers():
    with StandIn(RELEASES[0]) as old, StandIn(RELEASES[1]) as new:
        yield {old.version: load(old), new.version: load(new)}


def ask(server, path, request=None):
    """The status, the content type, the body, and whether the connection dropped."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=10)
    connection.request("POST" if request else "GET", path, request and json.dumps(request))
    reply = connection.getresponse()
    try:
        return reply.status, reply.getheader("Content-Type"), reply.read(), False
    except http.client.IncompleteRead as cut:
        return reply.status, reply.getheader("Content-Type"), cut.partial, True
    finally:
        connection.close()


def comparable(value, key=None):
    """`value` without what two runs of a real server would differ in."""
    if key == "_shards":
        return value["failed"]
    if key == "sort":
        return [round(each, 5) if isinstance(each, float) else each for each in value]
    if isinstance(value, dict):
        kept = {k: v for k, v in value.items() if k not in INCIDENTAL | UNREAD and v not in (None, {})}
        if kept.get("sum_other_doc_count") and "doc_count_error_upper_bound" in kept:
            kept["buckets"] = [bucket["doc_count"] for bucket in kept["buckets"]]
        elif "doc_count_error_upper_bound" in kept:
            kept["buckets"] = sorted(kept["buckets"], key=lambda bucket: bucket["key"])
        return {k: comparable(v, k) for k, v in kept.items()}
    if isinstance(value, list):
        items = sorted(value, key=lambda split: split["time_range"]["start"]) if key == "splits" else value
        return [comparable(item) for item in items]
    return (type(value), value)


def narrowed(recorded, to):
    """`recorded` with only the keys that `to` has."""
    if isinstance(to, dict):
        return {key: narrowed(recorded[key], value) for key, value in to.items()}
    if isinstance(to, list):
        return [narrowed(*pair) for pair in zip(recorded, to, strict=True)]
    return recorded


def words(body, partitioned):
    found = list(array("Q", body))
    if not partitioned:
        return Counter(found)
    pairs = Counter()
    while found:
        key, size, *found = found
        pairs.update((key, word) for word in found[: size // 8])
        found = found[size // 8 :]
    return pairs


def phrases(error):
    """The parts of an error's message, without the wrappers that repeat it for each split."""
    message = error.get("message") or error["error"]["reason"]
    return re.split(r"`$|^internal error: `", re.sub(r"\b[0-9A-Z]{26}\b", "SPLIT", message))


@pytest.mark.parametrize(("release", "recorded"), RECORDINGS, ids=[f"{r} {each['name']}" for r, each in RECORDINGS])
def test_the_stand_in_says_what_quickwit_said(servers, release, recorded):
    server, request = servers[release], recorded.get("request")
    if request and "scroll_id" in request:
        first = next(each for r, each in RECORDINGS if r == release and each["name"] == "scroll: page 1")
        reply = json.loads(ask(server, first["path"], first["request"])[2])
        for _ in range(int(recorded["name"][-1]) - 2):
            reply = json.loads(ask(server, recorded["path"], {"scroll_id": reply["_scroll_id"]})[2])
        request = request | {"scroll_id": reply["_scroll_id"]}

    status, content_type, body, dropped = ask(server, recorded["path"], request)

    assert (status, content_type) == (recorded["status"], recorded["content_type"])
    assert dropped == recorded.get("connection_aborted", False)
    if "body_hex" in recorded:
        partitioned = "partition_by_field" in recorded["path"]
        assert words(body, partitioned) == words(bytes.fromhex(recorded["body_hex"]), partitioned)
    elif "body_text" in recorded:
        assert sorted(body.decode().splitlines()) == sorted(recorded["body_text"].splitlines())
    elif status != 200:
        assert max(phrases(json.loads(body)), key=len) in "`".join(phrases(recorded["body"]))
    else:
        said, expected = comparable(json.loads(body)), comparable(recorded["body"])
        assert said == (narrowed(expected, said) if recorded["name"] in SPARSE else expected)


@pytest.mark.parametrize("release", RELEASES)
def test_the_stand_in_is_written_to_and_queried_as_quickwit_was(release):
    """One session, in order: the routes that write, the forms of portable queries, and a cover's aggregations."""
    with StandIn(release) as server, Writable(server) as relay:
        for recorded in read_lines(f"session-{release}.jsonl"):
            name, path, request = recorded["name"], recorded["path"], recorded.get("request", [])
            lines = "\n".join(map(json.dumps, request if isinstance(request, list) else [request]))
            status, body = relay.forward(Request("POST" if request else "GET", f"/api/v1/{path}", {}, lines.encode()))
            assert status == recorded["status"], name
            if "ids" in recorded:
                assert sorted(array("Q", body)) == recorded["ids"], name
            elif status != 200:
                assert max(phrases(json.loads(body)), key=len) in "`".join(phrases(recorded["body"])), name
            else:
                said, expected = comparable(json.loads(body)), comparable(recorded["body"])
                assert said == (narrowed(expected, said) if name in SPARSE else expected), name


@pytest.fixture
def server():
    with StandIn("0.8.2") as server:
        server.create_index(index_config("events"))
        server.ingest("events", ({"id": n, "ts": 1767225600, "body": word} for n, word in enumerate("abcd")))
        yield server


def streamed(server, query):
    _, _, body, dropped = ask(server, STREAM + quote(query))
    return sorted(array("Q", body)), dropped


def test_a_query_escapes_parentheses_put_around_it(server):
    assert streamed(server, "id:0 AND (a) OR (b)") == ([0, 1], False)


def test_a_dropped_reply_ends_between_two_ids(server):
    server.faults.drop(times=1)
    assert [streamed(server, "*"), streamed(server, "*")] == [([0, 1], True), ([0, 1, 2, 3], False)]
    assert server.searches == 2


def test_a_file_is_served_as_it_is(server, tmp_path):
    (tmp_path / "ids").write_bytes(array("Q", range(100_001)).tobytes())
    server.serve_file("ready", tmp_path / "ids")
    assert streamed(server, "ready") == (list(range(100_001)), False)


def test_merges_and_deletes_make_new_splits(server):
    def splits():
        return {split["split_id"] for split in json.loads(ask(server, "/api/v1/indexes/events/splits")[2])["splits"]}

    first = splits()
    server.delete("events", "b")
    second = splits()
    server.merge("events")
    assert len(first | second | splits()) == 3
    assert streamed(server, "*") == ([0, 2, 3], False)
