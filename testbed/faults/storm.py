"""Many callers on three hosts, and every fault at once."""

from __future__ import annotations

import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from testbed import until
from testbed.faults import function
from testbed.faults.bridges import LossyProxy, Post
from testbed.faults.call import FORMS, Call, Wrong
from testbed.faults.engine import BULK, HOUR, HOURS, SHARDS, START, WORDS, FlakyEngine, right_ids
from testbed.faults.machine import Machine, compile_preload

CALLERS = 32
CACHE_SIZE = 600_000
# So many calls in a row ask the same question, as the shards of one query do.
TWINS = 6
# What happens to a machine or a bridge, one of them in turn before every so many calls.
EVENT_GAP = 5
EVENTS = [
    *["entry flipped", "entry zeroed", "entry cut", "entry emptied"] * 8,
    *["disk full", "clock set back", "clock set forward", "clock set right"] * 2,
    *["cache deleted", "bridge killed", "bridge killed at a step", "bridge stopped", "bridge drained"],
]
OPERATIONS = ["open", "lock", "truncate", "pwrite", "mmap", "rename", "unlock", "opendir", "unlink", "sendfile"]
OPERATIONS += ["write"] * 4
TIMES = [0, *range(START, START + HOURS * HOUR + 1, HOUR), START + HOUR // 2, START + 4 * HOUR + 1]
RANKED = [
    Call("RowBinary", query, since=since, source=source, top=top)
    for query, top in [("most", 700), ("few", 5)]
    for since in (0, START + HOUR)
    for source in ("events", "names")
]


class Storm(ExitStack):
    """The seed decides each call and each event. How they interleave is up to the scheduler."""

    def __init__(self, root: Path, seed: int) -> None:
        super().__init__()
        self.root, self.seed = root, seed
        self.outcomes: Counter[str] = Counter()
        self.events: Counter[str] = Counter()
        self.lookups = 0
        self.wrong: list[str] = []
        self.lock = threading.Lock()

    def run(self, calls: int) -> None:
        with self:
            self.set_up()
            self.engine.is_flaky = True
            with ThreadPoolExecutor(CALLERS) as pool:
                list(pool.map(self.turn, range(calls)))
            self.await_loss(first=calls)
            self.engine.is_flaky = False
            self.inspect()

    def set_up(self) -> None:
        preload = compile_preload(self.root)
        self.engine = FlakyEngine(self.root, self.seed)
        self.callback(self.engine.stop)
        self.machines = [Machine(self.root / name, preload) for name in ("alone", "bridged", "proxied", "one", "two")]
        for machine in self.machines:
            machine.set("cache", max_size=CACHE_SIZE, ttl="2s")
            machine.set("limits", searches=4)
        alone, bridged, proxied, *servers = self.machines
        for machine in (alone, *servers):
            self.engine.serve(machine)
        self.posts = [self.enter_context(closing(Post(machine))) for machine in servers]
        self.proxy = self.enter_context(closing(LossyProxy(self.posts[0].port, self.seed)))
        self.posts[0].bridge.caller(bridged, self.posts[1].bridge)
        self.posts[0].bridge.caller(proxied, engine=True).set("bridge", urls=[self.proxy.url])
        self.hosts = [alone, alone, bridged, proxied]
        # Scores are the engine's own, so a ranking is held to what it was before the first fault.
        ranked = [replace(call, shard=shard) for call in RANKED for shard in range(SHARDS + 1)]
        self.rankings = {c: sorted(alone.top(c.query, c.top, c.shard, c.since, source=c.source)) for c in ranked}

    def question(self, number: int) -> Call:
        rng = random.Random(f"{self.seed} question {number // TWINS}")
        [kind] = rng.choices(["ranked", "bulk", "whole", "window"], [2, 2, 6, 10])
        if kind == "ranked":
            return rng.choice(RANKED)
        if kind == "bulk":
            return Call("RowBinary", rng.choices([*BULK], [1, 6, 10])[0])
        since, until = rng.choices(TIMES, k=2) if kind == "window" else (0, 0)
        # From a `since` to today are hundreds of slices, which is costly and therefore rare.
        if since > until and (until or rng.random() < 0.98):
            since, until = until, since
        return Call("RowBinary", rng.choice([*WORDS]), 0, since, until, rng.choice(["events", "events", "names"]))

    def right(self, call: Call) -> Sequence[object]:
        return (
            self.rankings[call] if call.top else right_ids(call.source, call.query, call.shard, call.since, call.until)
        )

    def turn(self, number: int) -> None:
        rng = random.Random(f"{self.seed} call {number}")
        if number % EVENT_GAP == 0:
            self.strike(EVENTS[number // EVENT_GAP % len(EVENTS)], random.Random(f"{self.seed} event {number}"))
        call = replace(self.question(number), shard=rng.randint(0, SHARDS))
        right, host = self.right(call), rng.choice(self.hosts)
        [fault] = rng.choices(["", "kill", "stop", "full", "slow reader", "reader leaves"], [55, 22, 11, 5, 5, 2])
        call = replace(call, form=rng.choice([*FORMS]), max_age=rng.choice(["0s", *[""] * 15]))
        call = replace(call, fault=f"{fault} {any_step(rng)}" if fault in ("kill", "stop", "full") else "")
        is_lookup = call.source == "events" and not call.top and "reader" not in fault and rng.random() < 0.3
        try:
            if is_lookup:
                every = self.right(replace(call, shard=0))
                outcome = function.judge(
                    replace(call, form="lookup"), host, every, lambda each: resume(each, fault, rng)
                )
            else:
                outcome = self.attend(call, host, call.begin(host), right, fault, rng)
        except Wrong as wrong:
            outcome = "WRONG"
            self.wrong.append(f"call {number}: {wrong}")
        with self.lock:
            self.outcomes[outcome] += 1
            self.events.update([fault] if "reader" in fault else [])
            self.lookups += is_lookup

    def attend(
        self,
        call: Call,
        host: Machine,
        process: subprocess.Popen[bytes],
        right: Sequence[object],
        fault: str,
        rng: random.Random,
    ) -> str:
        if "reader" in fault:
            time.sleep(rng.expovariate(20))
        if fault == "reader leaves" and process.stdout:
            process.stdout.close()
            process.communicate(timeout=120)
            return "unread"
        resume(process, fault, rng)
        return call.judge(host, process, right)

    def strike(self, event: str, rng: random.Random) -> None:
        machine, post, has_struck = rng.choice(self.machines), rng.choice(self.posts), True
        match event.split(maxsplit=1):
            case "entry", how:
                has_struck = machine.damage(how, rng)
            case "disk", _:
                machine.fill_disk()
                time.sleep(rng.expovariate(5))
                machine.fill_disk(False)
            case "clock", how:
                # The last reaches back into the documents' times, which changes how a window is sliced.
                distance = rng.choice([3, HOUR, int(time.time()) - START - 3 * HOUR - 7])
                machine.shift_clock({"set back": -distance, "set forward": distance, "set right": 0}[how])
            case "cache", _:
                machine.delete_cache()
            case _, how:
                with post.lock:
                    trouble(post, how, rng)
        with self.lock:
            self.events[event] += has_struck

    def await_loss(self, first: int) -> None:
        """Makes more calls through the lossy proxy, one at a time, if it has not struck yet.

        On a busy machine its bridge can seem silent, and the host behind it then asks the engine instead.
        """
        self.hosts, numbers = self.hosts[-1:], count(first)

        def has_struck() -> bool:
            self.turn(next(numbers))
            return bool(self.proxy.struck)

        if not self.proxy.struck:
            until(has_struck, 300)

    def inspect(self) -> None:
        """Once the faults end, one fill on each machine must be right, and must leave its cache in order."""
        for post in self.posts:
            post.restart()
        for machine in self.machines:
            machine.shift_clock(0)
            machine.set("bridge", urls=[])
            self.engine.serve(machine)
            # A fill file that is still empty is left alone for 4 s, in case its filler is about to lock it.
            for fill in machine.fills():
                os.utime(fill, (0, 0))
            call = Call("RowBinary", "half", since=1, until=START + HOUR)
            if call.judge(machine, call.begin(machine), self.right(call)) != "exact":
                self.wrong.append(f"{machine.root.name} does not recover")
            self.wrong += [f"{machine.root.name}: {litter}" for litter in machine.litter()]

    def faults(self) -> Counter[str]:
        """The faults that struck, by kind."""
        in_processes = sum((machine.struck() for machine in self.machines), Counter[str]())
        return in_processes + self.events + self.engine.struck + self.proxy.struck


def resume(process: subprocess.Popen[bytes], fault: str, rng: random.Random) -> None:
    """Lets a process that stops itself go on, after a pause."""
    # Waiters take over from a filler that has been silent for 4 s.
    pause = 5.5 if rng.random() < 0.04 else 0.02 + rng.expovariate(10)
    patience = time.monotonic() + 120
    while fault == "stop" and process.poll() is None and time.monotonic() < patience:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=pause)
        process.send_signal(signal.SIGCONT)


def any_step(rng: random.Random) -> str:
    """Mostly one of an operation's first few. Only a fill of many slices gets to the later ones."""
    return f"{1 + int(rng.expovariate(0.7))} {rng.choice(OPERATIONS)}"


def trouble(post: Post, how: str, rng: random.Random) -> None:
    process = post.bridge.process
    if how == "stopped":
        # Callers pass over a bridge that has been silent for 1.5 s.
        process.send_signal(signal.SIGSTOP)
        time.sleep(2 if rng.random() < 0.1 else rng.expovariate(20))
        process.send_signal(signal.SIGCONT)
        return
    if how == "drained":
        process.terminate()
        process.wait(120)
    if how == "killed at a step":
        post.restart(f"kill {any_step(rng)}")
        with suppress(subprocess.TimeoutExpired):
            post.bridge.process.wait(0.5)
    post.restart()
