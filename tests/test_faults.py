"""No fault makes an answer short: first each fault at each step, and then all of them at random."""

import os
import signal
from contextlib import suppress
from dataclasses import replace
from itertools import count, groupby
from pathlib import Path

import pytest

from testbed import rowbinary, until
from testbed.faults.call import FORMS, Call
from testbed.faults.machine import Machine, compile_preload
from testbed.faults.storm import EVENTS, Storm

CALL = Call("RowBinary", "q", shard=1)
OWN = list(range(0, 3000, 3))


@pytest.fixture(scope="module")
def preload(tmp_path_factory):
    return compile_preload(tmp_path_factory.mktemp("preload"))


@pytest.fixture
def new_machine(tmp_path, ready, preload):
    numbers = count(1)
    return lambda **keys: ready.serve(Machine(tmp_path / f"machine{next(numbers)}", preload), **keys)


@pytest.fixture
def begin():
    """Starts a call, which does not outlive the test."""
    processes = []

    def begin(machine, call=CALL, **changes):
        call = replace(call, **changes)
        process = call.begin(machine)
        process.judge = lambda right=OWN: call.judge(machine, process, right)
        processes.append(process)
        return process

    yield begin
    for process in processes:
        process.kill()
        process.wait()


def is_halted(process):
    """Whether it is stopped or has ended."""
    how = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
    return process.poll() is not None or os.waitid(os.P_PID, process.pid, how) is not None


def await_fill(process):
    """Returns once it fills, waits for a fill, or can go no further."""

    def has_begun():
        with suppress(OSError):
            files = [os.readlink(fd) for fd in Path(f"/proc/{process.pid}/fd").iterdir()]
            return any("/fills/" in file or file.startswith("/memfd:clickwit") for file in files)

    until(lambda: has_begun() or is_halted(process))


@pytest.mark.parametrize("fault", ["kill", "stop", "full"])
def test_a_waiter_gets_the_whole_answer_whatever_befalls_the_filler_at_any_step(ready, new_machine, begin, fault):
    scenes = []
    with ready.faults.hold():
        for step in range(1, 51):
            machine = new_machine()
            # A function sends nothing early, so its steps are the same each time.
            await_fill(filler := begin(machine, form="function", fault=f"{fault} {step}"))
            await_fill(waiter := begin(machine))
            scenes.append((machine, filler, waiter))

    def are_answered():
        # Each hit touches its entry, which must not pass for a sign of life from its filler.
        for entry in (entry for machine, _, _ in scenes for entry in machine.entries()):
            os.utime(entry)
        return all(waiter.poll() is not None for _, _, waiter in scenes)

    until(are_answered, 60)
    for machine, filler, waiter in scenes:
        assert waiter.judge() == "exact"
        until(lambda filler=filler: is_halted(filler))
        filler.send_signal(signal.SIGCONT)
        assert filler.judge() in (["exact", "killed"] if fault == "kill" else ["exact"])
        assert machine.ids("q", 1) == OWN
        assert machine.litter() == []
    struck = {kind.split()[1] for machine, _, _ in scenes for kind in machine.struck()}
    assert struck >= ({"open", "pwrite", "rename"} if fault == "full" else {"lock", "pwrite", "rename", "unlock"})
    assert not scenes[-1][0].struck(), "a fill has more steps than were tried"


def test_a_waiter_that_is_stopped_at_any_step_does_not_keep_others_from_replacing_a_dead_filler(
    ready, new_machine, begin
):
    scenes = []
    with ready.faults.hold():
        for step in range(1, 16):
            machine, searches = new_machine(), ready.searches
            filler = begin(machine)
            until(lambda searches=searches: ready.searches > searches)
            await_fill(waiter := begin(machine, fault=f"stop {step}"))
            scenes.append((machine, filler, waiter))
        for _, filler, _ in scenes:
            filler.kill()
            filler.wait()
    until(lambda: all(is_halted(waiter) for _, _, waiter in scenes))
    latecomers = [begin(machine) for machine, _, _ in scenes]
    until(lambda: all(latecomer.poll() is not None for latecomer in latecomers), 60)
    for latecomer, (_, _, waiter) in zip(latecomers, scenes, strict=True):
        waiter.send_signal(signal.SIGCONT)
        assert (latecomer.judge(), waiter.judge()) == ("exact", "exact")
    assert any(machine.struck()["stop unlock"] for machine, _, _ in scenes)


@pytest.mark.parametrize("shards", [3, 1000], ids=["in memory", "with a scratch file"])
def test_a_disk_that_fills_at_any_step_leaves_the_answer_whole_and_uncached(ready, new_machine, begin, shards):
    own, struck = list(range(0, 5000 * shards, shards)), set()
    ready.answer("q", reversed(own))
    for step in count(1):
        machine = new_machine(shards=shards)
        assert begin(machine, fault=f"full {step}").judge(own) == "exact"
        assert machine.litter() == []
        if machine.entries():
            break
        struck |= machine.struck().keys()
    assert struck >= {"full open", "full pwrite", "full rename"}


@pytest.mark.parametrize("form", FORMS)
def test_a_kill_at_any_step_of_a_hit_fails_the_query_once_a_byte_is_out(new_machine, begin, form):
    machine, outcomes = new_machine(), []
    machine.ids("q")
    while machine.struck().total() == len(outcomes):
        outcomes.append(begin(machine, form=form, fault=f"kill {len(outcomes) + 1}").judge())
    assert [outcome for outcome, _ in groupby(outcomes)][-2:] == ["killed", "exact"]
    assert machine.struck()["kill sendfile"] == 1


@pytest.mark.parametrize("form", FORMS)
def test_an_entry_that_is_emptied_at_any_step_of_a_hit_gives_the_whole_answer_or_an_error(new_machine, begin, form):
    machine, outcomes = new_machine(), set()
    for step in count(1):
        machine.ids("q")
        reader = begin(machine, form=form, fault=f"stop {step}")
        until(lambda reader=reader: is_halted(reader))
        if machine.struck().total() < step:
            break
        os.truncate(*machine.entries(), 0)
        reader.send_signal(signal.SIGCONT)
        outcomes.add(reader.judge())
    assert outcomes == {"exact", "entry cut while in use"}


def test_an_entry_that_is_cut_at_any_byte_ahead_of_a_slow_reader_fails_the_query(ready, new_machine, begin):
    machine, own = new_machine(shards=1), list(range(250_000))
    ready.answer("q", own)
    for length in range(1_900_000, 1_900_008):
        machine.udf(machine.request("q"))
        reader = begin(machine)
        reader.stdout.peek()
        os.truncate(*machine.entries(), length)
        with pytest.raises(rowbinary.CutOff):
            rowbinary.ids(reader.stdout.read())
        assert b"a cache entry was cut short" in reader.stderr.read()


@pytest.mark.parametrize("id_type", ["UInt32", "UInt64"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGALRM])
def test_a_signal_that_can_be_caught_fails_the_query_even_before_the_first_byte(new_machine, begin, number, id_type):
    process = begin(new_machine(id_type=id_type), fault="stop 1")
    until(lambda: is_halted(process))
    process.send_signal(number)
    process.send_signal(signal.SIGCONT)
    output, stderr = process.communicate()
    assert CALL.rows(output, id_type) is None
    assert number.name in stderr.decode()
    assert process.returncode != 0


@pytest.mark.parametrize(("option", "output"), [("--default-signal", None), ("--ignore-signal", OWN)])
def test_a_hangup_fails_the_query_unless_it_was_to_be_ignored(ready, host, option, output):
    host.prefix = ["env", f"{option}=HUP"]
    with ready.faults.hold() as hold:
        process = host.begin(host.request("q", 1))
        hold.wait()
        process.send_signal(signal.SIGHUP)
    stdout, stderr = process.communicate()
    assert (CALL.rows(stdout, "UInt64"), b"ended by SIGHUP" in stderr) == (output, output is None)


@pytest.mark.parametrize(("at_fill", "later", "is_kept"), [(0, 600, True), (0, 7200, False), (7200, 0, False)])
def test_an_entry_is_used_only_while_its_age_is_known_and_within_ttl(ready, new_machine, at_fill, later, is_kept):
    machine = new_machine(ttl="1h")
    machine.shift_clock(at_fill)
    assert machine.ids("q", 1) == OWN
    ready.answer("q", [3])
    machine.shift_clock(later)
    assert machine.ids("q", 1) == machine.ids("q", 1) == (OWN if is_kept else [3])
    assert ready.searches == (1 if is_kept else 2)


@pytest.mark.parametrize("jump", [-86400, 86400])
def test_a_clock_that_jumps_during_a_fill_ends_no_wait(ready, new_machine, begin, jump):
    machine = new_machine()
    with ready.faults.hold() as hold:
        filler = begin(machine)
        hold.wait()
        await_fill(waiter := begin(machine))
        machine.shift_clock(jump)
    assert (filler.judge(), waiter.judge(), ready.searches) == ("exact", "exact", 1)


def test_every_fault_at_once(tmp_path):
    storm = Storm(tmp_path, seed=1)
    storm.run(700)
    assert storm.wrong == []
    assert storm.outcomes["exact"] > 350 and storm.lookups > 70, storm.outcomes
    assert {kind.split()[0] for kind in storm.faults()} >= {"kill", "stop", "full", "engine", "bridge's"}
    assert storm.faults().keys() >= set(EVENTS)
