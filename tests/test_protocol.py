"""`clickwit-udf` at its pipes: what it takes, and that nothing short of a whole answer looks like one."""

import json
import os
import random
import struct
import time

import pytest

from testbed import keys, native, rowbinary
from testbed.product import Failure
from testbed.rowbinary import CutOff, request, string

NATIVE = ["--format", "Native"]
KEY = rowbinary.key(keys.key())
SECOND = list(range(1, 3000, 3))


@pytest.mark.parametrize(
    ("after_query", "expected"),
    [(b"", range(3000)), (b"\x02", SECOND), (b"\x02\0\0\0", SECOND), (b"\x02" + bytes(11), SECOND)],
)
def test_a_request_may_stop_after_its_query_or_shard(host, ready, after_query, expected):
    assert sorted(rowbinary.ids(host.udf(string("q") + after_query))) == list(expected)


@pytest.mark.parametrize(
    ("args", "stdin", "cause"),
    [
        (["events"], b"", "the request is empty"),
        (["events"], b"\x05abc", "cut off"),
        (["events"], string("q") + b"\x01\0", "2 stray bytes"),
        (["events"], request("q") * 2, "stray bytes"),
        (["events"], native.request("q", 1), "--format Native"),
        (["events"], b"\x02\xff\xfe", "not valid UTF-8"),
        (["events"], request("q", 4), "shard 4 asked, but the source's `shard_weights` has 3"),
        (["events"], request("q", 1, 20, 10), "`since` (20) is after `until` (10)"),
        (["events"], request("q" * 300_000), "limit of 256 KiB"),
        (["events"], request("q" * 9_000_000), "256 KiB"),
        (["events"], b"\xff" * 20, "too long"),
        (["evnts"], request("q"), "unknown source `evnts`"),
        (["events", "--top", "0"], request("q"), "1 to 2000000"),
        (["events", "--max-age", "soon"], request("q"), "--max-age"),
        (["events", "--config", "other.toml"], request("q"), "--config"),
        (["--help"], b"", "no request was answered"),
        ([], request("q"), "SOURCE"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_leaves_a_stray_byte_and_its_cause(host, ready, args, stdin, cause):
    done = host.run("clickwit-udf", *args, stdin=stdin)
    assert (done.stdout, done.returncode, ready.searches) == (b"\x01", 1, 0)
    assert cause in done.stderr.decode() and cause in host.log()[-1]["message"]


def test_an_answer_above_max_ids_is_refused_and_not_kept(host, ready):
    host.source(max_ids=2999)
    done = host.run("clickwit-udf", "events", stdin=request("q", 1))
    assert len(done.stdout) % 8 != 0 and b"more than 2999 ids" in done.stderr and host.entries() == []
    record = host.log()[-1]
    assert (record["level"], record["source"], record["query"], record["shard"]) == ("error", "events", "q", 1)
    host.source(max_ids=3000)
    assert len(host.ids("q")) == 3000


@pytest.mark.parametrize(
    ("table", "keys", "cause"),
    [
        ("cache", {"max_sise": "1 GiB"}, "max_sise"),
        ("cache", {"ttl": 60}, "`ttl`"),
        ("source.events", {"sharding_kye": "id"}, "sharding_kye"),
        ("source.events", {"id_type": None}, "`id_type` is missing"),
        ("source.events", {"id_type": "Float64"}, "`id_type`"),
        ("source.events", {"shard_weights": None}, "shard_weights"),
        ("source.events", {"url": "http://user:hunter2@127.0.0.1:1"}, "takes no credentials"),
        ("source.events", {"ttl": 60}, 'a duration, such as "90s"'),
        ("cache", {"max_size": "10 gigs"}, 'written as "10 GiB"'),
    ],
)
def test_a_faulty_configuration_is_named_in_the_log(host, ready, table, keys, cause):
    host.set(table, **keys)
    done = host.run("clickwit-udf", "events", stdin=request("q"))
    assert done.stdout == b"\x01" and cause in host.log()[-1]["message"]
    assert b"hunter2" not in done.stderr + host.log_file.read_bytes()


def test_a_missing_configuration_is_logged_where_the_environment_says(host):
    host.config.unlink()
    host.env["CLICKWIT_LOG"] = str(host.log_file)
    assert host.run("clickwit-udf", "events", stdin=request("q")).stdout == b"\x01"
    assert str(host.config) in host.log()[0]["message"]


def test_a_configuration_may_have_crlf_a_byte_order_mark_and_stray_spaces(host, ready):
    lines = host.config.read_text().splitlines()
    host.config.write_bytes("\ufeff\r\n".encode() + "".join(f"  {line} \t\r\n\r\n" for line in lines).encode())
    assert host.ids("q", 2) == SECOND


def test_a_no_break_space_in_the_configuration_is_named(host, ready):
    host.config.write_text(host.config.read_text().replace("engine = ", "engine =\u00a0"))
    with pytest.raises(Failure, match=r"line \d+: .*no-break space"):
        host.ids("q")


def test_a_stdin_that_never_closes_is_refused(host, ready):
    caller = host.start("clickwit-udf", "events")
    assert caller.wait(timeout=30) == 1 and b"needs an input query" in caller.stderr.read()


@pytest.mark.parametrize("form", ["UInt32", "UInt64", "String", "Native", "ranked"])
def test_a_kill_at_any_point_of_an_answer_leaves_it_cut_inside_a_row(host, ready, form):
    rng = random.Random(form)
    ids = ["", *(str(n) * rng.randrange(1, 60) for n in range(30_000))] if form == "String" else range(300_000)
    id_type = form if form in ("UInt32", "String") else "UInt64"
    host.source(id_type=id_type, sharding_key=None, shard_weights=None)
    if form in ("String", "ranked"):
        # Only an index has texts and scores. These rows are longer, so fewer of them overfill a pipe.
        ids = ids[:100_000]
        host.source(engine="tantivy", path=host.root / "index", url=None, index=None)
        documents = "".join(json.dumps({"id": each, "body": "word"}) + "\n" for each in ids)
        host.cli("index", "events", stdin=documents.encode())
    else:
        ready.answer("word", ids)
    stdin, args, read = {
        "Native": (native.request("word", 1), NATIVE, native.ids),
        "ranked": (request("word"), ["--top", 200_000], rowbinary.ranked),
    }.get(form, (request("word"), [], lambda data: rowbinary.ids(data, id_type)))
    assert len(read(host.udf(stdin, args=args))) >= min(len(set(ids)), 200_000)
    whole, cut = host.udf(stdin, args=args), 0
    for _ in range(12):
        caller, out = host.begin(stdin, *args), b""
        for _ in range(rng.randrange(1, 12)):
            out += os.read(caller.stdout.fileno(), rng.randrange(1, 1 << rng.randrange(1, 18)))
            time.sleep(0.002)
        caller.kill()
        out += caller.communicate()[0]
        if out != whole:
            cut += 1
            with pytest.raises(CutOff):
                read(out)
    assert cut > 6


def test_a_reader_that_stalls_is_given_up_inside_a_row(host, ready):
    ready.answer("many", range(500_000))
    host.set("limits", reader_timeout="200ms")
    caller = host.begin(request("many"))
    out = os.read(caller.stdout.fileno(), 4096)
    assert caller.wait(timeout=30) == 0
    assert len(out + caller.stdout.read()) % 8 != 0
    assert "reader_timeout" in host.log()[-1]["message"]


def test_an_answer_may_go_to_a_file(host, ready):
    for mode in ("wb", "ab"):
        (host.root / "request").write_bytes(request("q"))
        with (host.root / "request").open("rb") as stdin, (host.root / mode).open(mode) as stdout:
            assert host.start("clickwit-udf", "events", stdin=stdin, stdout=stdout).wait() == 0
        assert sorted(rowbinary.ids((host.root / mode).read_bytes())) == list(range(3000))


def test_native_beats_while_it_waits_and_gives_a_failures_cause(host, ready):
    ready.faults.delay = 1
    blocks = native.blocks(host.udf(native.request("q", 2), args=NATIVE))
    assert blocks[0] == [] and sorted(each for block in blocks for each in block) == SECOND
    done = host.run("clickwit-udf", "events", *NATIVE, stdin=native.request("q", 9))
    with pytest.raises(ValueError, match="shard 9 asked"):
        native.blocks(done.stdout)


def test_in_native_shard_0_does_no_work_until_it_is_read(host, ready):
    unread, late = (host.begin(native.request("q", 0), *NATIVE) for _ in range(2))
    time.sleep(0.5)
    unread.stdout.close()
    assert (unread.wait(timeout=30), ready.requests, host.log()) == (0, [], [])
    assert sorted(native.ids(late.communicate()[0])) == list(range(3000))


def test_a_function_answers_many_requests_and_follows_the_configuration(host, ready):
    ready.answer("none", [])
    keys.install(host.keys)
    caller = host.start("clickwit-udf", "events", "--function")

    def ask(*requests):
        caller.stdin.write(b"%d\n" % len(requests) + b"".join(KEY + each for each in requests))
        caller.stdin.flush()
        counts = (rowbinary.read_varint(caller.stdout) for _ in requests)
        return [sorted(rowbinary.ids(caller.stdout.read(8 * count))) for count in counts]

    assert ask(request("q", 2), request("none", 1), request("q", 2)) == [SECOND, [], SECOND]
    host.source(shard_weights=[1, 1])
    assert ask(request("q", 2)) == [list(range(1, 3000, 2))]
    assert caller.communicate() == (b"", b"") and caller.returncode == 0


@pytest.mark.parametrize(
    "stdin",
    [KEY + request("q"), b"2\n" + KEY + request("q"), b"1\n" + KEY + string("q") + struct.pack("<I", 1)],
    ids=["header", "row", "field"],
)
def test_a_functions_request_that_is_cut_off_fails(host, ready, stdin):
    keys.install(host.keys)
    with pytest.raises(Failure, match=r"chunk header|cut off"):
        host.udf(stdin, args=["--function"])
