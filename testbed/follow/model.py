"""The model test: random changes of a table and random faults, with each search compared with plain SQL.

Each change is searched for at once, whether the follower runs, was stopped or was killed. Only on Quickwit, whose
searches may lag, does the test wait for the follower. The seed decides the operations, but not where the follower is
when each of them strikes.
"""

from __future__ import annotations

import random
import time
from collections import Counter
from collections.abc import Callable

from testbed.cluster import Cluster
from testbed.follow.indexes import Index, RelayedIndex
from testbed.follow.process import Follower
from testbed.follow.table import WORDS, Table
from testbed.product import Failure, Host

FILTERS = ['filters = ["day"]', 'filters = ["day", "version"]']


class Model:
    """`cluster` has two shards of two replicas."""

    def __init__(self, cluster: Cluster, host: Host, index: Index, seed: int, engine: str = "MergeTree") -> None:
        self.cluster, self.host, self.index, self.chance = cluster, host, index, random.Random(seed)
        self.table, self.lags = Table(cluster, self.chance, not index.removes, engine), not index.removes
        self.args = ("model", f"--clickhouse=http://127.0.0.1:{cluster.http[0]}")
        keys = ["--text=body", f"--id-column={self.table.id}", "--filter=day", "--every-id", "--set=time_field=ts"]
        keys += ["--set=ttl=0s", "--set=max_lag=1h"] * self.lags
        host.cli("init", *self.args, "--table=model", *index.options, *keys)
        self.history: list[str] = []
        # The ids of the rows that have been in the table ever since the index was last found exact.
        self.lasting: set[int] = set()

    def run(self, operations: int) -> Counter[str]:
        """Says how often each operation was done. Raises AssertionError for a wrong answer."""
        faults = [self.kill_follower, self.stop_follower, self.second_follower, self.engine_trouble]
        faults += [self.restart_node, self.replica_behind, *[self.change_columns] * (not self.lags)]
        with Follower(self.host, *self.args, interval="50ms" if self.is_outside() else "1s") as self.follower:
            self.follower.catch_up()
            self.check()
            while len(self.history) < operations:
                self.do(self.chance.choice(faults) if self.chance.random() < 0.25 else self.change)
                if self.lags and self.chance.random() < 0.5:
                    self.check()
            self.check()
        return Counter(self.history)

    def is_outside(self) -> bool:
        return isinstance(self.index, RelayedIndex)

    def do(self, operation: Callable[[], object]) -> None:
        if operation != self.change:
            self.history.append(operation.__name__)
        operation()

    def change_unseen(self) -> None:
        operation = self.chance.choice(self.table.operations())
        self.do(operation)
        # These empty the table before they fill it.
        self.lasting &= set() if operation == self.table.truncate_or_make_anew else self.table.find("")

    def change(self, may_fail: bool = False) -> None:
        """Changes the table, and searches. With `may_fail`, a search server's index may say that it is behind."""
        self.change_unseen()
        if self.lags:
            # Whatever the follower is doing now, a row that stays must stay found.
            self.expect(lost := self.lasting - self.search("row"), f"rows were lost for a moment: {lost}")
            return
        try:
            self.check()
        except Failure as refusal:
            is_excused = may_fail and self.is_outside() and "the index is behind its table" in str(refusal)
            self.expect(not is_excused, f"a search failed: {refusal}")

    def search(self, word: str, since: int = 0, until: int = 0) -> set[int]:
        return set(map(int, self.host.ids(word, 0, since, until, "model")))

    def expect(self, wrong: object, message: str) -> None:
        if wrong:
            raise AssertionError(f"{message}\nafter {self.history[-15:]}\n{self.follower.output.read_text()[-2000:]}")

    def differences(self) -> dict[tuple[str, int, int], set[int]]:
        """The ids in which the index and the table differ. The window comes first, since it may need no round."""
        searches = [("row", *self.table.window()), ("row", 0, 0), (self.chance.choice(WORDS), 0, 0)]
        found = [self.search(*search) for search in searches]
        self.lasting = self.table.find("")
        # Where documents stay behind, their ids must be those of no row.
        found = found if self.index.removes else [ids & self.lasting for ids in found]
        wrong = {search: ids ^ self.table.find(*search) for search, ids in zip(searches, found, strict=True)}
        return {search: ids for search, ids in wrong.items() if ids}

    def check(self) -> None:
        if self.lags:
            self.follower.catch_up()
        # An index that may lag looks for what a merge has removed from a FINAL table only after a pause.
        deadline = time.monotonic() + (60 if self.lags and self.table.final else 0)
        while (wrong := self.differences()) and time.monotonic() < deadline:
            time.sleep(0.2)
        self.expect(wrong, f"the index and the table differ in the ids {wrong}")
        if not self.lags:
            ours, plain = self.host.cli("count", "model", "*", "--by=day", "--tsv"), self.table.count_by_day()
            self.expect(ours.strip() != plain, f"the index has the counts {ours!r}, and the table {plain!r}")

    def change_without_follower(self, most: int) -> None:
        """Several changes may fall between two searches, or between two rounds as they do under cron."""
        for _ in range(self.chance.randint(1, most)):
            if self.chance.random() < 0.4:
                self.change_unseen()
            else:
                self.change(may_fail=True)

    def start_follower(self) -> None:
        self.follower.start()
        # A search of the embedded index gets by while the follower is still starting.
        if self.is_outside():
            self.follower.catch_up()

    def kill_follower(self) -> None:
        self.change_unseen()
        time.sleep(self.chance.random() * 0.4)
        self.follower.kill()
        self.change_without_follower(4)
        self.start_follower()
        self.check()

    def stop_follower(self) -> None:
        self.follower.stop()
        self.change_without_follower(6)
        for tries_left in reversed(range(5)):
            if self.is_outside():
                self.host.cli("follow", *self.args, "--once")
            try:
                self.expect(wrong := self.differences(), f"without a follower, the index is wrong about {wrong}")
                break
            except Failure as refusal:
                # Even a merge in the background leaves a search server's index in need of a round.
                is_excused = tries_left and self.is_outside() and "no follower is at work" in str(refusal)
                self.expect(not is_excused, f"a search failed: {refusal}")
        self.start_follower()

    def change_columns(self) -> None:
        """The index is rebuilt with one filter more or less, and goes on answering."""
        self.follower.stop()
        text = self.host.config.read_text()
        old, new = FILTERS if FILTERS[0] in text else reversed(FILTERS)
        self.host.config.write_text(text.replace(old, new))
        self.change(may_fail=True)
        self.start_follower()
        self.change()

    def second_follower(self) -> None:
        self.follower.catch_up()
        try:
            self.host.cli("follow", *self.args, "--once")
        except Failure as refusal:
            self.expect("another `clickwit" not in str(refusal), f"a second follower failed otherwise: {refusal}")
        else:
            self.expect(True, "a second follower was let in")

    def engine_trouble(self) -> None:
        self.follower.catch_up()
        with self.index.trouble(self.follower, self.chance):
            for _ in range(2):
                self.change(may_fail=True)
                time.sleep(self.chance.random() * 0.5)
        # A follower that has failed for long has lost its leases, and searches are refused until its next round.
        if self.is_outside():
            self.follower.catch_up()

    def restart_node(self) -> None:
        """Unless it is the node that the follower asks, the other replica serves while it is down."""
        self.change()
        self.follower.catch_up()
        node = self.chance.randrange(len(self.cluster.nodes))
        self.cluster.kill(node)
        if node > 0:
            self.check()
        self.cluster.restart(node)

    def replica_behind(self) -> None:
        """One replica of the first shard gets an insert long before the other."""
        if self.table.final:
            return
        ids = self.table.new_ids()
        insert = f"INSERT INTO model_local {self.table.values(ids)}"
        ahead, behind = self.chance.sample([0, 2], 2)
        for node in (ahead, behind):
            # Rows that are marked as deleted count for a replica until they are merged away.
            self.cluster.query("OPTIMIZE TABLE model_local FINAL", node)
        self.cluster.query(insert, ahead, async_insert=0)
        new = f"SELECT {self.table.id} FROM model_local WHERE version = {self.table.version}"
        if self.lags:
            self.follower.catch_up()
        missing = set(map(int, self.cluster.query(new, ahead).split())) - self.search("row")
        self.expect(missing, f"the rows of the replica that is ahead are missing: {missing}")
        self.cluster.query(insert, behind, async_insert=0)
