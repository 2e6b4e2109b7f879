"""`clickwit index`: what it takes, what it refuses, and that readers never notice a new build."""

import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.cluster import Cluster
from testbed.product import Failure

ROWS = b'{"id":1,"text":"disk full"}\n{"id":"18446744073709551615","text":"disk"}\n{"id":3,"text":"net"}\n'
FOUND = [1, 2**64 - 1]


@pytest.fixture
def host(host):
    host.source(engine="tantivy", path="index", ttl="0s")
    return host


@pytest.mark.parametrize(
    "saved",
    [
        ROWS.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + ROWS.rstrip(),
        b"\n \n" + ROWS.replace(b"\n", b" \t\n\n  "),
        ROWS.replace(b'"18446744073709551615"', b"18446744073709551615").replace(b":1,", b':"1",'),
    ],
    ids=["crlf", "bom", "spaces", "quotes"],
)
def test_files_as_people_save_them(host, saved):
    assert host.cli("index", "events", stdin=saved) == "Indexed 3 documents: id (unsigned), text (text)\n"
    assert host.ids("disk") == FOUND


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"id":4,"text":"cut', "one JSON object per line"),
        (b"[4]", "one JSON object per line"),
        (b'{"id":-4}', "-4 is out of the range of UInt64"),
        (b'{"id":4.5}', "`4.5` is not written as an integer"),
        (b'{"id":4,"text":"\xff"}', "not UTF-8"),
        (b'{"exception":"Code: 241"}', 'ClickHouse broke off the export: "Code: 241'),
    ],
)
def test_a_bad_line_is_named_and_the_old_index_stays(host, tmp_path, line, cause):
    good, bad = tmp_path / "good.jsonl", tmp_path / "bad.jsonl"
    good.write_bytes(ROWS)
    bad.write_bytes(b'{"id":9,"text":"disk"}\n\n' + line)
    host.cli("index", "events", good)
    with pytest.raises(Failure, match=f"bad.jsonl, line 3: .*{cause}"):
        host.cli("index", "events", good, bad)
    assert host.ids("disk") == FOUND
    assert os.listdir(host.root / "index") == ["clickwit.index"]


def test_a_line_above_the_limit_is_refused_before_it_ends(host):
    limit = 8 << 20
    longest = b'{"id":1,"text":"disk"' + b" " * (limit - 22) + b"}"
    assert "Indexed 1 " in host.cli("index", "events", stdin=b"\xef\xbb\xbf" + longest + b"\r\n")
    with pytest.raises(Failure, match="line 1: it is longer than the limit of 8 MiB"):
        host.cli("index", "events", stdin=b" " + longest)
    with host.start("clickwit", "index", "events", bufsize=0) as endless:
        with pytest.raises(BrokenPipeError):
            for _ in range(2 * limit // 3000):
                endless.stdin.write(b"[1," * 1000)
        assert b"limit of 8 MiB" in endless.stderr.read()


@pytest.mark.parametrize("analysis", [None, {"text": "words"}])
def test_a_word_too_long_for_a_term_is_counted_and_found_by_its_start(host, analysis):
    host.source(analysis=analysis)
    row = json.dumps({"id": 1, "text": f"before {'x' * 70_000} after"})
    assert "1 values have a word of more than 4096 letters" in host.cli("index", "events", stdin=row.encode())
    assert [host.ids(query) for query in ("xxx*", "after", '"before after"')] == [[1], [1], []]


def test_only_on_request_does_an_empty_input_empty_the_index(host):
    with pytest.raises(Failure, match="there is no index"):
        host.ids("disk")
    assert "Skipped 1 rows without `id`" in host.cli("index", "events", stdin=ROWS + b'{"text":"disk"}')
    with pytest.raises(Failure, match="--allow-empty"):
        host.cli("index", "events")
    assert host.ids("disk") == FOUND
    host.cli("index", "events", "--allow-empty")
    assert host.ids("disk") == []


def test_an_accent_may_be_a_letter_of_its_own_in_a_text_or_a_query(host):
    spellings = ["caf\u00e9s", "cafe\u0301s"]
    host.cli("index", "events", stdin="\n".join(json.dumps({"id": n, "text": spellings[n]}) for n in (0, 1)).encode())
    assert [host.ids(query) for query in (*spellings, "cafe", "cafe\u00a0OR\u00a0caf*")] == [[0, 1], [0, 1], [], [0, 1]]


def test_a_keyword_matches_only_as_a_whole(host):
    host.source(filter="tenant:acme")
    rows = b'{"id":1,"tenant":"acme","text":"a"}\n{"id":2,"tenant":"acme-labs","text":"a"}'
    with pytest.raises(Failure, match="no row has the field `tennant`"):
        host.cli("index", "events", "--keyword", "tennant", stdin=rows)
    host.cli("index", "events", "--keyword", "tenant", stdin=rows)
    assert host.ids("a") == [1]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["2026-01-31", "2026-02-01", "n/a"], "look like times, but standard input, line 3 has `n/a`"),
        (["2026-01-31", "01/02/2026", "2026-02-01"], "look like times, but standard input, line 2 has `01/02/2026`"),
        (["Jan 31, 2026", "Sun, 1 Feb 2026 10:00:00 GMT"], "look like times, but standard input, line 1 has `Jan 31"),
        ([7, "n/a", 1.5], "look like numbers, but standard input, line 2 has `n/a`"),
    ],
)
def test_a_value_that_would_turn_numbers_or_times_into_text_is_named(host, values, cause):
    rows = "\n".join(json.dumps({"id": id, "v": value}) for id, value in enumerate(values)).encode()
    with pytest.raises(Failure, match=f"most values of `v` {cause}"):
        host.cli("index", "events", stdin=rows)
    assert "v (keyword)" in host.cli("index", "events", "--keyword", "v", stdin=rows)
    host.source(analysis={"v": "words"})
    assert "v (text)" in host.cli("index", "events", stdin=rows)


def test_an_empty_value_is_missing_and_a_number_among_titles_is_text(host):
    rows = [("2026-01-31", 5, "1984"), ("", "", "Emma"), ("2026-02-01", 20, "May 4, 1970: A History")]
    lines = (json.dumps({"id": id, "ts": ts, "n": n, "title": title}) for id, (ts, n, title) in enumerate(rows))
    assert "n (signed), title (text), ts (time)" in host.cli("index", "events", stdin="\n".join(lines).encode())
    assert [host.ids(query) for query in ("ts:2026-01-31", "n:>9", "NOT n:*", "1984")] == [[0], [2], [1], [0]]


def test_readers_get_one_build_or_the_other(host):
    def build(start):
        rows = (json.dumps({"id": id, "text": "disk"}) for id in range(start, start + 500))
        host.cli("index", "events", stdin="\n".join(rows).encode())

    build(0)
    with ThreadPoolExecutor(1) as pool:
        builds = [pool.submit(build, start) for start in (500, 1000, 1500)]
        while not builds[-1].done():
            found = host.ids("disk")
            assert found[0] % 500 == 0 and found == list(range(found[0], found[0] + 500))
    assert [each.result() for each in builds] and host.ids("disk")[0] == 1500
    assert stat.S_IMODE((host.root / "index/clickwit.index").stat().st_mode) == 0o640


def test_what_clickhouse_exports_is_read(host, tmp_path):
    select = """SELECT toUUID(concat('00000000-0000-0000-0000-00000000000', toString(number))) AS id,
        toDateTime(1000 + number, 'UTC') AS seconds, toDateTime64(1000.5 + number, 9, 'UTC') AS nanos,
        number - 2 AS signed, map('k', 'v') AS labels, ['a/b'] AS tags FROM numbers(4) FORMAT JSONEachRow"""
    forms = [{}, {"date_time_output_format": "iso", "output_format_json_quote_64bit_integers": 1}]
    with Cluster(tmp_path, [1]) as cluster:
        exports = [cluster.query(select, **settings).encode() for settings in forms]
        stamps = cluster.query(select, date_time_output_format="unix_timestamp").encode()
    for export, time_field in [
        (exports[0], "seconds"),
        (exports[0], "nanos"),
        (exports[1], "nanos"),
        (stamps, "nanos"),
    ]:
        host.source(id_type="UUID", time_field=time_field)
        assert ("as UTC" in host.cli("index", "events", stdin=export)) == (export == exports[0])
        found = host.ids("signed:<1 AND labels.k:v AND b", since=1001, until=1004)
        assert [id[-1] for id in found] == ["1", "2"]
