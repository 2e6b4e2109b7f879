"""`clickwit serve` as a service: who gets in, its bounds, its drain, and the stream that `url()` reads."""

import base64
import http.client
import json
import signal
import socket
import struct

import pytest

from testbed import certificates, rowbinary, until
from testbed.product import Failure
from testbed.quickwit import StandIn, field, index_config
from testbed.relay import Relay, json_reply
from testbed.rowbinary import request

STREAM = "/api/v1/events/search/stream?fast_field=id&query="
BINARY = "&output_format=click_house_row_binary"


def ask(bridge, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(bridge.address, timeout=30)
    connection.request(method, path, body, headers)
    reply = connection.getresponse()
    return reply.status, reply.read()


def connect(bridge):
    return socket.create_connection(("127.0.0.1", int(bridge.address.split(":")[1])), timeout=30)


def test_an_address_beyond_loopback_needs_a_token_or_a_word_that_none_is_wanted(host, ready):
    with pytest.raises(Failure, match=r"set `token_file` in \[bridge\], or pass --no-token"):
        host.cli("serve", "--listen", "0.0.0.0:0")


def test_a_token_is_needed_for_all_but_health_and_is_never_shown(host, ready, bridges, new_host):
    (host.root / "token").write_bytes(b"\xef\xbb\xbfs3cr:et\r\n")
    host.set("bridge", token_file=host.root / "token")
    bridge = bridges()
    basic = "Basic " + base64.b64encode(b"anybody:s3cr:et").decode()
    for offered, status in [("", 401), ("Bearer s3cr", 401), ("Bearer s3cr:et", 200), (basic, 200)]:
        assert [ask(bridge, path, Authorization=offered)[0] for path in (STREAM + "q", "/metrics")] == [status] * 2
    assert ask(bridge, "/health")[0] == 200 and ask(bridge, "/clickwit/v3/clear", "POST", "{}")[0] == 401
    caller = bridge.caller(new_host(), engine=True)
    with pytest.raises(Failure, match="token is missing or wrong"):
        caller.ids("q", 1)
    caller.set("bridge", token_env="TOKEN")
    caller.env["TOKEN"] = "s3cr:et"
    assert len(caller.ids("q", 1)) == 1000 and "s3cr" not in bridge.stderr.read_text()


def test_tls_with_a_private_ca(ready, bridges, new_host, tmp_path):
    authority, certificate, key = certificates.issue(tmp_path)
    caller = bridges("--tls-cert", certificate, "--tls-key", key).caller(new_host())
    with pytest.raises(Failure, match="certificate"):
        caller.ids("q", 1)
    caller.set("bridge", ca_file=authority)
    assert len(caller.ids("q", 1)) == 1000


def test_past_a_bound_it_refuses_and_a_host_tries_again(ready, bridges, new_host):
    ready.answer("other", [3])
    bridge = bridges("--max-fills", 1, "--max-connections", 4)
    host = bridge.caller(new_host())
    with ready.faults.hold() as hold:
        first = host.begin(request("q", 1))
        hold.wait()
        status, body = ask(bridge, STREAM + "other")
        assert status == 429 and b"--max-fills" in body
        second = host.begin(request("other", 1))
        until(lambda: bridge.metric("rejected_total") >= 2)
    assert (len(first.communicate()[0]), rowbinary.ids(second.communicate()[0])) == (8000, [3])
    with connect(bridge) as oversized:
        oversized.sendall(b"POST /clickwit/v3/answer HTTP/1.1\r\nContent-Length: 9000000\r\n\r\n" + bytes(2_097_153))
        assert oversized.recv(12) == b"HTTP/1.1 413"
    until(lambda: bridge.metric("connections") == 1)
    idle = [connect(bridge) for _ in range(4)]
    status, body = ask(bridge, "/health")
    assert status == 429 and b"--max-connections" in body
    assert [each.recv(1) for each in idle] == [b""] * 4
    until(lambda: ask(bridge, "/health")[0] == 200)


def test_a_client_that_stops_reading_is_cut_off_short_of_its_length(host, ready, bridges):
    ready.answer("many", range(3_000_000))
    host.set("limits", reader_timeout="300ms")
    bridge = bridges()
    slow = http.client.HTTPConnection(bridge.address)
    slow.request("GET", STREAM + "many" + BINARY)
    reply = slow.getresponse()
    until(lambda: bridge.metric("connections") == 1)
    with pytest.raises(http.client.IncompleteRead):
        reply.read()


def test_sigterm_finishes_the_answers_in_progress(ready, bridges, new_host):
    bridge = bridges()
    with ready.faults.hold() as hold:
        caller = bridge.caller(new_host()).begin(request("q", 1))
        hold.wait()
        bridge.process.send_signal(signal.SIGTERM)
        until(lambda: "draining 1" in bridge.stderr.read_text())
        with pytest.raises(ConnectionRefusedError):
            connect(bridge)
    assert (len(caller.communicate()[0]), caller.returncode, bridge.process.wait(timeout=30)) == (8000, 0, 0)


def test_the_stream_takes_both_spellings_and_formats_and_head_starts_no_search(ready, bridges):
    ready.answer("a b&c", [7, 2**64 - 1, 7, 3])
    bridge, query = bridges(), "a+b%26c"
    assert (ask(bridge, STREAM + query, "HEAD"), ready.requests) == ((200, b""), [])
    old = f"/api/v1/events/search/stream?query={query}&fastField=id&outputFormat=ClickHouseRowBinary"
    for path in (old, STREAM + query + BINARY):
        assert sorted(rowbinary.ids(ask(bridge, path)[1])) == [3, 7, 2**64 - 1]
    assert ask(bridge, STREAM + query + "&shard=1") == (200, b"3\n18446744073709551615\n")
    assert ready.searches == 1


def test_the_stream_serves_other_types_and_fields_by_the_index_name(host, bridges):
    with StandIn() as quickwit:
        quickwit.create_index(index_config("logs-1", [field("id", "i64"), field("name", "text")]))
        quickwit.ingest("logs-1", [{"id": -2, "name": 'a,"b', "ts": 1, "body": "x"}, {"id": 3, "name": "x", "ts": 1}])
        host.source("narrow", **quickwit.source("logs-1"), id_type="Int32")
        host.source("named", **quickwit.source("logs-1"), id_type="String", id_field="name")
        bridge, path = bridges(), "/api/v1/logs-1/search/stream?query=x&fast_field="
        assert ask(bridge, path + "id" + BINARY) == (200, struct.pack("<q", -2))
        assert ask(bridge, path + "name") == (200, b'"a,""b"\n')
        assert ask(bridge, path + "id&search_field=name") == (200, b"3\n")
        bridge.host.source("twin", **quickwit.source("logs-1"), id_type="Int64", filter="name:x")
        assert b"several sources" in ask(bridge, path + "id")[1]


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/api/v1/other/search/stream?query=q&fast_field=id", 404, "no source has the name or the index `other`"),
        ("/api/v1/events/search?query=q", 404, "no route"),
        ("/api/v1/events/search/stream?query=q&fast_field=ts", 400, "`id_field`, which is `id`"),
        ("/api/v1/events/search/stream?fast_field=id", 400, "query"),
        (STREAM + "q&max_hits=1", 400, "max_hits"),
        (STREAM + "q&partition_by_field=id", 400, "not supported"),
        (STREAM + "q&shard=4", 400, "shard 4 asked"),
        (STREAM + "q&start_timestamp=9&end_timestamp=8", 400, "is after"),
        (STREAM + "q&start_timestamp=1798231036000", 400, "start_timestamp: number too large"),
        (STREAM + "q&output_format=json", 400, "json"),
        (STREAM + "(q", 400, "parse"),
    ],
)
def test_the_stream_refuses_with_a_cause(ready, bridges, path, status, cause):
    found, body = ask(bridges(), path)
    assert found == status and cause in json.loads(body)["message"]


def test_the_stream_does_not_answer_from_another_source_in_place_of_a_faulty_one(host, ready, bridges):
    ready.serve(host, name="narrow", filter="id:1")
    bridge = bridges()
    bridge.host.source("events", timeout="0s")
    status, body = ask(bridge, STREAM + "q")
    assert status == 400 and "[source.events]" in json.loads(body)["message"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_host_of_another_release_is_told_so(ready, bridges, version):
    status, body = ask(bridges(), f"/clickwit/{version}/answer", "POST", "{}")
    assert status == 400 and "install the same one on both" in json.loads(body)["message"]


def test_a_bridge_of_another_release_is_not_passed_over(ready, bridges, new_host):
    bridge = bridges()
    with Relay(int(bridge.address.split(":")[1])) as old:
        old.handle = lambda _: json_reply({"message": "Invalid URL: unknown variant `v3`"}, 400)
        caller = bridge.caller(new_host(), engine=True)
        caller.set("bridge", urls=[old.url])
        with pytest.raises(Failure, match="install the same one on both"):
            caller.ids("q", 2)


def test_a_message_with_a_field_that_the_bridge_does_not_know_is_refused(ready, bridges):
    status, body = ask(bridges(), "/clickwit/v3/clear", "POST", '{"source": "events", "older_than": 5}')
    assert status == 400 and "unknown field `older_than`" in json.loads(body)["message"]
