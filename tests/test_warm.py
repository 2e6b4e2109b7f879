"""`clickwit warm` and `clickwit cache`."""

import json
import os
import pty
import shutil
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from testbed import rowbinary, until
from testbed.product import Failure, Host


def listed(host, *args):
    return [json.loads(line) for line in host.cli("cache", "list", "--json", *args).splitlines()]


def searches(host):
    """The queries whose ids are cached, the most recently used first."""
    return [entry["query"] for entry in listed(host) if entry["kind"] == "search"]


def queries(host):
    return sorted(searches(host))


def test_warming_is_quiet_and_makes_the_first_query_a_hit(host, ready):
    done = host.run("clickwit", "warm", "events", "q")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    host.cli("warm", "events", "q")
    assert (len(host.ids("q", 2)), ready.searches, host.stats()["hit_rate"]) == (1000, 1, 1)


def test_a_terminal_shows_progress(host, ready):
    screen, terminal = pty.openpty()
    host.env["TERM"] = "xterm"
    assert host.start("clickwit", "warm", "events", "q", stderr=terminal).wait() == 0
    assert b"/1" in os.read(screen, 4096)


def test_an_entry_is_refreshed_at_half_its_ttl_while_readers_use_the_old_one(host, ready):
    host.ids("q")
    ready.answer("q", [3])
    time.sleep(3)
    host.set("cache", ttl="5900ms")
    with ready.faults.hold() as hold:
        warmer = host.start("clickwit", "warm", "events", "q")
        hold.wait()
        host.set("cache", ttl="1h")
        assert len(host.ids("q", 1)) == 1000
    assert (warmer.wait(), host.ids("q", 1)) == (0, [3])


def test_a_run_does_not_pile_up_on_an_earlier_one_and_limits_its_searches(host, ready):
    with ready.faults.hold():
        command = ["warm", "events", "a", "b", "c", "d", "--parallel", 2]
        earlier = host.start("clickwit", *command)
        until(lambda: ready.searches == 2)
        host.cli(*command)
        assert ready.searches == 2 and "still running" in host.log()[-1]["message"]
    assert (earlier.wait(), queries(host)) == (0, ["a", "b", "c", "d"])


def test_one_bad_query_does_not_stop_the_rest(host, ready):
    with pytest.raises(Failure, match=r'(?s)"\(bad": .*parse.*1 of 3 queries failed'):
        host.cli("warm", "events", "a", "(bad", "b", "--parallel", 1)
    assert queries(host) == ["a", "b"]


def test_warming_fails_where_nothing_can_be_kept(host, ready):
    host.set("cache", max_size="1 KiB")
    with pytest.raises(Failure, match="could not be kept"):
        host.cli("warm", "events", "q")


@pytest.mark.parametrize("text", ["a b\nçé\n", "\ufeffa b\r\n\r\n  çé \t\r\na b", "a b\rçé\r", "\n\na b\u00a0\nçé"])
def test_a_list_may_be_saved_in_any_usual_way(host, ready, text):
    (host.root / "list").write_bytes(text.encode())
    host.cli("warm", "events", "--file", host.root / "list")
    assert queries(host) == ["a b", "çé"]


@pytest.mark.parametrize(("encoding", "line"), [("latin-1", 2), ("utf-16", 1), ("utf-16-le", 1)])
def test_a_list_that_is_not_utf8_is_refused_with_its_line(host, ready, encoding, line):
    (host.root / "list").write_bytes("a b\nçé\n".encode(encoding))
    with pytest.raises(Failure, match=f"list, line {line}: .*UTF-8"):
        host.cli("warm", "events", "--file", host.root / "list")


def test_recent_refreshes_what_was_used_last_and_is_itself_no_use(host, ready):
    for query in "abca":
        host.ids(query, 1)
        time.sleep(0.02)
    ready.change()
    ready.reset_counts()
    host.cli("warm", "events", "--recent", 2, "--max-age", "0s")
    assert sorted(each.parameters["query"] for each in ready.requests if "query" in each.parameters) == ["a", "c"]
    host.cli("warm", "events", "b", "--max-age", "0s")
    assert searches(host) == ["a", "c", "b"]


def test_many_warmers_behind_a_bridge_make_one_search(ready, bridges, new_host):
    bridge = bridges()
    hosts = [bridge.caller(new_host()) for _ in range(3)]
    options = [["--shard", 1], ["--shard", 2], []]
    warmers = [host.start("clickwit", "warm", "events", "q", *own) for host, own in zip(hosts, options, strict=True)]
    assert ([warmer.wait() for warmer in warmers], ready.searches) == ([0, 0, 0], 1)
    kept = [[(entry["kind"], entry["ids"]) for entry in listed(host)] for host in hosts]
    assert kept == [[("shard", 1000)], [("shard", 1000)], [("summary", 3000)]]
    assert hosts[2].stats()["bytes_fetched"] == 0
    bridge.stop()
    assert len(hosts[1].ids("q", 2)) == 1000
    with pytest.raises(Failure, match="no bridge answers"):
        hosts[2].cli("warm", "events", "q", "--max-age", "0s")


def test_stats_and_list_are_for_people_and_for_clickhouse(host, ready):
    from chdb import query

    for shard in (1, 2, 3):
        host.ids("q", shard)
    host.ids('"tab\there"', 1, since=5)
    stats = host.stats()
    assert [stats[key] for key in ("entries", "hits", "misses", "searches", "searches_saved")] == [2, 2, 2, 2, 2]
    assert (stats["bytes_fetched"], stats["bytes_sent"], stats["bytes_saved"]) == (24000, 24000, 48000)
    assert "50.0%" in host.cli("cache", "stats") and "1970-01-01T00:00:05Z" in host.cli("cache", "list")
    (host.root / "list.json").write_text(host.cli("cache", "list", "--json"))
    sql = f"SELECT query, since, ids FROM file('{host.root}/list.json', JSONEachRow) ORDER BY ids"
    assert str(query(sql, "TSV")) == '"tab\\there"\t5\t0\nq\t0\t3000\n'


def test_clear_removes_what_is_named_and_only_its_own_files(host, ready):
    ready.serve(host, name="other")
    host.cli("warm", "events", "a", "b")
    host.cli("warm", "other", "a", "c")
    foreign = [host.cache / "notes.txt", host.cache / "v1/entries/notes.txt"]
    for path in foreign:
        path.write_text("not clickwit's")
    for selection, left in [(["events", "a"], ["a", "b", "c"]), (["other"], ["b"]), ([], [])]:
        assert "no bridges are configured" in host.cli("cache", "clear", *selection)
        assert queries(host) == left and {entry["query"] for entry in listed(host)} == {*left}
    assert all(path.exists() for path in foreign)
    with pytest.raises(Failure, match="unknown source `evnts`"):
        host.cli("cache", "clear", "evnts")


def test_clear_says_whether_the_bridges_were_cleared(ready, bridges, new_host):
    def clear(*options):
        done = caller.run("clickwit", "cache", "clear", "--json", *options)
        return done.returncode, [json.loads(line)["entries"] for line in done.stdout.splitlines()]

    bridge = bridges()
    caller = bridge.caller(new_host())
    caller.ids("q", 1)
    assert (clear("--local"), clear()) == ((0, [None, 1]), (0, [1, 0]))
    bridge.stop()
    assert clear() == (1, [None, 0])


def test_no_command_leaves_what_the_caches_owner_cannot_use(ready):
    """Run by another user than root, this shows only that files follow the folder's group permissions."""
    owner = 65534 if os.geteuid() == 0 else os.geteuid()
    with tempfile.TemporaryDirectory() as root:
        Path(root).chmod(0o755)
        host = ready.serve(Host(Path(root)))
        host.set("log", file=None)
        host.cache.mkdir()
        host.cache.chmod(0o770)
        os.chown(host.cache, owner, -1)
        for command in (["warm", "events", "q", "(bad"], ["search", "events", "a"], ["cache", "clear", "events", "a"]):
            assert host.start("clickwit", *command, umask=0o077, stdout=subprocess.DEVNULL).wait() in (0, 1)
        host.ids("b")
        left = list(host.cache.rglob("*"))
        assert len(left) == 9 and {path.stat().st_uid for path in left} == {owner}
        assert {stat.S_IMODE(path.stat().st_mode) for path in left} == {0o660, 0o770}
        host.programs = Path(shutil.copy(host.programs / "clickwit-udf", root)).parent
        ready.reset_counts()
        out, _ = host.start("clickwit-udf", "events", user=owner).communicate(rowbinary.request("q", 1))
        assert (len(out), ready.requests) == (8000, [])
