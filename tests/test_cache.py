"""The cache that one host's processes share."""

import itertools
import os
import shutil
import signal
import subprocess
import time
from array import array
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed import until
from testbed.product import Failure
from testbed.rowbinary import request
from tests.answers import finish, own


def waiters(host, shards, query="q"):
    callers = [host.begin(request(query, shard)) for shard in shards]
    until(lambda: all(is_waiting(caller) for caller in callers))
    return callers


def is_waiting(caller):
    with open("/proc/locks") as locks:
        return any("->" in line and f" {caller.pid} " in line for line in locks)


def test_the_first_caller_streams_while_its_twins_are_held_back(host, ready):
    with ready.faults.hold():
        first = host.begin(request("q", 1))
        head = os.read(first.stdout.fileno(), 1 << 16)
        twins = waiters(host, [1, 2, 3, 0])
        assert len(head) % 8 != 0 and not host.entries()
    assert finish(first, head) == own(1)
    assert [finish(twin) for twin in twins] == [own(1), own(2), own(3), own(0)]
    assert (ready.searches, len(host.entries()), host.fills(), host.log()) == (1, 1, [], [])


def test_a_repeat_from_any_shard_makes_no_request(host, ready):
    host.ids("q", 2)
    ready.reset_counts()
    assert [host.ids("q", shard) for shard in range(4)] == [own(shard) for shard in range(4)]
    assert ready.requests == []


def test_forty_callers_at_once_make_one_search(host, ready):
    host.set("cache", ttl="1h")
    with ThreadPoolExecutor(40) as pool:
        assert list(pool.map(lambda n: host.ids("q", n % 4), range(40))) == [own(n % 4) for n in range(40)]
    assert ready.searches == 1


def test_an_id_comes_once_however_often_the_engine_repeats_it(host, ready):
    ready.answer("repeats", [n * 7919 % 100_000 for n in range(3_000_000)])
    host.source(max_ids=100_000)
    assert host.ids("repeats", 1) == own(1, 100_000)


def test_an_answer_that_spills_to_disk_is_whole(host, ready):
    ready.answer("many", (n * 7919 % 2_500_003 for n in range(2_500_003)))
    assert host.ids("many", 2) == host.ids("many", 2) == own(2, 2_500_003)


def test_waiters_accept_the_fill_even_if_nothing_may_be_kept(host, ready):
    host.set("cache", ttl="0s", max_size="1 KiB")
    with ready.faults.hold() as hold:
        first = host.begin(request("q", 1))
        hold.wait()
        twins = waiters(host, [2, 3])
    assert [finish(caller) for caller in [first, *twins]] == [own(1), own(2), own(3)]
    assert (ready.searches, host.entries()) == (1, [])


def test_ttl_and_max_age_bound_an_answers_age(host, ready):
    host.set("cache", ttl="1h")
    host.ids("q")
    ready.answer("q", [5])
    assert host.ids("q") == host.ids("q", args=["--max-age", "1h"]) == own(0)
    assert host.ids("q", args=["--max-age", "0s"]) == [5]
    ready.answer("q", [6])
    host.source(ttl="50ms")
    time.sleep(0.06)
    assert host.ids("q", args=["--max-age", "1h"]) == [6]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"shard_weights": [1, 1]}, list(range(0, 3000, 2))),
        ({"sharding_key": "intDiv(id, 1000)"}, list(range(1000))),
        ({"sharding_key": "rand()"}, own(0)),
        ({"id_type": "UInt32"}, own(1)),
        ({"filter": "body:nothing"}, []),
    ],
)
def test_a_changed_source_does_not_read_the_old_entries(host, ready, change, expected):
    host.ids("q", 1)
    host.source(**change)
    assert host.ids("q", 1) == expected


def test_waiters_get_the_engines_message_and_the_next_request_tries_again(host, ready):
    ready.faults.fail(400, message="no such field")
    ready.faults.meanwhile = lambda: twins.extend(waiters(host, [2, 3]))
    twins = []
    with pytest.raises(Failure, match="no such field"):
        host.ids("q", 1)
    for twin in twins:
        out, err = twin.communicate()
        assert (out, twin.returncode) == (b"\x01", 1) and b"no such field" in err
    assert (ready.searches, len(host.log()), host.entries(), host.fills()) == (1, 3, [], [])
    ready.faults.clear()
    assert host.ids("q", 2) == own(2)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_one_waiter_takes_over_from_a_filler_that_is_killed_or_stopped(host, ready, fate):
    with ready.faults.hold(times=1):
        first = host.begin(request("q", 1))
        head = os.read(first.stdout.fileno(), 1 << 16)
        twins = waiters(host, [1, 2, 3])
        first.send_signal(fate)
        assert [finish(twin) for twin in twins] == [own(1), own(2), own(3)]
    assert ready.searches == 2
    first.send_signal(signal.SIGCONT)
    if fate == signal.SIGSTOP:
        assert finish(first, head) == own(1)
    else:
        assert len(head + first.communicate()[0]) % 8 != 0
    assert host.ids("q") == own(0)


@pytest.mark.parametrize("reader", ["slow", "gone"])
def test_the_first_callers_reader_holds_nobody_up(host, ready, reader):
    ready.answer("many", range(900_000))
    with ready.faults.hold():
        first = host.begin(request("many", 1))
        head = os.read(first.stdout.fileno(), 9)
        if reader == "gone":
            first.stdout.close()
        [twin] = waiters(host, [2], "many")
    assert finish(twin) == own(2, 900_000)
    if reader == "slow":
        assert finish(first, head) == own(1, 900_000)
    assert (first.wait(), ready.searches) == (0, 1)


def test_no_process_outlives_the_timeout(host, ready):
    host.source(timeout="1s")
    with ready.faults.hold():
        callers = [host.begin(request("q", shard)) for shard in (1, 2)]
        for caller in callers:
            out, err = caller.communicate(timeout=20)
            assert len(out) % 8 != 0 and b"no whole answer within 1s" in err
    assert host.entries() == []


def test_a_hosts_searches_are_bounded(host, ready):
    host.set("limits", searches=2)
    for n in range(5):
        ready.answer(f"q{n}", [n])
    with ready.faults.hold():
        callers = [host.begin(request(f"q{n}")) for n in range(5)]
        until(lambda: len(host.fills()) == 5 and ready.searches == 2)
        time.sleep(0.3)
        assert ready.searches == 2
    assert [finish(caller) for caller in callers] == [[n] for n in range(5)]


def test_the_least_recently_used_entries_go_first(host, ready):
    host.set("cache", max_size="500 KiB", ttl="1h")
    for n in range(12):
        ready.answer(f"q{n}", range(10_000))
        host.ids(f"q{n}")
        # File times move in ticks of a few milliseconds.
        time.sleep(0.011)
        host.ids("q0", 2)
        assert sum(entry.stat().st_size for entry in host.entries()) <= 500 << 10
    assert ready.searches == 12
    assert host.ids("q11") and ready.searches == 12
    assert host.ids("q1") and ready.searches == 13


def test_an_entry_is_evicted_from_under_its_reader(host, ready):
    host.set("cache", max_size="5 MiB")
    for query in "ab":
        ready.answer(query, range(500_000))
    host.ids("a")
    [old] = host.entries()
    reader = host.begin(request("a"))
    head = os.read(reader.stdout.fileno(), 9)
    host.ids("b")
    assert not old.exists()
    assert finish(reader, head) == own(0, 500_000)


def test_an_entry_cut_or_flipped_anywhere_gives_the_whole_answer(host, ready):
    ready.answer("few", range(6))
    host.ids("few")
    [entry] = host.entries()
    whole = entry.read_bytes()
    for place in range(0, len(whole), 7):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]):
            entry.write_bytes(damaged)
            assert host.ids("few") == own(0, 6)
    assert any("is damaged" in record["message"] for record in host.log())


def test_the_folder_may_be_deleted_during_a_fill(host, ready):
    with ready.faults.hold() as hold:
        first = host.begin(request("q", 1))
        hold.wait()
        [twin] = waiters(host, [2])
        shutil.rmtree(host.cache)
    assert (finish(first), finish(twin), ready.searches) == (own(1), own(2), 1)
    assert host.ids("q", 3) == own(3) and len(host.entries()) == 1


def test_without_a_writable_folder_answers_go_uncached(host, ready):
    host.cache.write_text("a file in the folder's place stops root too")
    assert (host.ids("q", 1), host.ids("q", 2), ready.searches) == (own(1), own(2), 2)
    assert "goes uncached" in host.log()[0]["message"]


def test_stale_answers_are_served_only_on_request_and_for_a_bounded_time(host, ready):
    host.source(ttl="1ms")
    host.ids("q")
    ready.faults.fail(500, everything=True)
    with pytest.raises(Failure, match="500"):
        host.ids("q", 1)
    host.source(stale="1h")
    assert host.ids("q", 1) == own(1)
    assert "serving a stale answer" in host.log()[-1]["message"]
    with pytest.raises(Failure, match="500"):
        host.ids("q", 1, args=["--max-age", "1ms"])
    host.source(stale="1ms")
    with pytest.raises(Failure, match="500"):
        host.ids("q", 1)


def test_a_stale_answer_is_served_while_it_is_refreshed(host, ready):
    host.source(ttl="1ms", stale="1h")
    host.ids("q")
    ready.answer("q", [3, 6])
    with ready.faults.hold() as hold:
        refresher = host.begin(request("q", 1))
        hold.wait()
        assert host.ids("q", 1) == own(1)
    assert finish(refresher) == [3, 6]


def test_a_stale_answer_is_not_mixed_with_part_of_a_new_one(host, ready):
    host.source(ttl="1ms", stale="1h")
    host.ids("q")
    ready.answer("q", range(3000, 9000))
    ready.faults.drop()
    assert host.ids("q", 1) == own(1)


def test_search_prints_the_same_answer_and_takes_a_closed_pipe_quietly(host, ready):
    assert host.cli("search", "events", "q", "--shard", 2).split() == [str(n) for n in own(2)]
    ready.answer("many", range(500_000))
    search = host.start("clickwit", "search", "events", "many", stdin=subprocess.DEVNULL)
    assert search.stdout.readline() == b"0\n"
    search.stdout.close()
    assert (search.wait(), search.stderr.read()) == (0, b"")


@pytest.mark.parametrize("program", ["clickwit", "clickwit-udf"])
def test_a_folder_that_was_deleted_is_made_anew_and_closed_to_others(host, ready, program):
    host.set("log", file=None)
    arguments = ["warm", "events", "q", "--shard=1"] if program == "clickwit" else ["events"]
    process = host.start(program, *arguments, umask=0o022)
    process.communicate(request("q", 1))
    assert process.returncode == 0 and len(host.entries()) == 1
    assert {path.stat().st_mode & 0o777 for path in [host.cache, *host.cache.rglob("*")]} == {0o750, 0o640}


def test_an_entry_that_cannot_be_mapped_is_not_removed(host, ready):
    ready.answer("many", range(4_000_000))
    host.cli("warm", "events", "many", "--shard=1")
    [entry], mapped = host.entries(), 0
    # The limit rises until the program starts, at which point it has no room yet for the entry's 32 MB.
    while not any("cannot map" in record["message"] for record in host.log()):
        mapped += 8 << 20
        host.prefix = ["prlimit", f"--as={mapped}"]
        assert host.run("clickwit-udf", "events", stdin=request("many", 1)).returncode != 0
    assert entry.exists()


@pytest.mark.parametrize("sharding_key", [None, "id"])
def test_a_section_that_is_too_long_to_sort_in_memory_is_whole(host, ready, sharding_key):
    count = 4_500_000
    ready.answer("long", itertools.chain(range(3 * count - 3, -1, -3), range(0, 3 * count, 3000)))
    host.source(sharding_key=sharding_key, max_ids=count)
    host.cli("warm", "events", "long")
    assert host.udf(request("long", 1)) == array("Q", range(0, 3 * count, 3)).tobytes()
