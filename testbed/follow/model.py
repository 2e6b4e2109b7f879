"""The model test: random changes of a table and random faults, with each search compared with plain SQL.

The seed decides the operations, but not where the follower is when each of them strikes.
"""

from __future__ import annotations

import random
import time
from collections import Counter
from collections.abc import Callable

from testbed.cluster import Cluster
from testbed.follow.indexes import Index
from testbed.follow.process import Follower
from testbed.follow.table import WORDS, Table
from testbed.product import Failure, Host


class Model:
    """`cluster` has two shards of two replicas."""

    def __init__(self, cluster: Cluster, host: Host, index: Index, seed: int, engine: str = "MergeTree") -> None:
        self.cluster, self.host, self.index, self.chance = cluster, host, index, random.Random(seed)
        self.table = Table(cluster, self.chance, not index.removes, engine)
        self.args = ("model", f"--clickhouse=http://127.0.0.1:{cluster.http[0]}")
        keys = [
            "--text=body",
            f"--id-column={self.table.id}",
            "--filter=day",
            "--every-id",
            "--set=ttl=0s",
            "--set=max_lag=1h",
        ]
        host.cli("init", *self.args, "--table=model", *index.options, *keys)
        self.history: list[str] = []
        # The ids of the rows that have been in the table ever since the index was last found exact.
        self.lasting: set[int] = set()

    def run(self, operations: int) -> Counter[str]:
        """Says how often each operation was done. Raises AssertionError for a wrong answer."""
        faults = [self.kill_follower, self.pause_follower, self.second_follower, self.engine_trouble]
        faults += [self.restart_node, self.replica_behind]
        with Follower(self.host, *self.args) as self.follower:
            self.check()
            while len(self.history) < operations:
                self.do(self.chance.choice(faults) if self.chance.random() < 0.25 else self.change)
                if self.chance.random() < 0.5:
                    self.check()
            self.check()
        return Counter(self.history)

    def do(self, operation: Callable[[], object]) -> None:
        if operation != self.change:
            self.history.append(operation.__name__)
        operation()

    def change(self) -> None:
        """Changes the table. Whatever the follower is doing then, a row that stays must stay found."""
        operation = self.chance.choice(self.table.operations())
        self.do(operation)
        # These empty the table before they fill it.
        self.lasting &= set() if operation == self.table.truncate_or_make_anew else self.table.find("")
        self.expect(lost := self.lasting - self.search("row"), f"rows were lost for a moment: {lost}")

    def search(self, word: str) -> set[int]:
        return set(map(int, self.host.ids(word, source="model")))

    def expect(self, wrong: object, message: str) -> None:
        if wrong:
            raise AssertionError(f"{message}\nafter {self.history[-15:]}\n{self.follower.output.read_text()[-2000:]}")

    def differences(self, word: str) -> set[int]:
        """The ids in which the index and the table differ, for all rows or for those with the word."""
        self.lasting, wrong = self.table.find(""), set()
        for each in ("row", word):
            found = self.search(each)
            # Where documents stay behind, their ids must be those of no row.
            wrong |= (found if self.index.removes else found & self.lasting) ^ self.table.find(each)
        return wrong

    def check(self) -> None:
        self.follower.catch_up()
        word = self.chance.choice(WORDS)
        # In a table that is read with FINAL, what a merge has removed is looked for after a pause.
        deadline = time.monotonic() + (60 if self.table.final else 0)
        while (wrong := self.differences(word)) and time.monotonic() < deadline:
            time.sleep(0.2)
        self.expect(wrong, f"the index and the table differ in the ids {wrong}")

    def kill_follower(self) -> None:
        self.change()
        time.sleep(self.chance.random() * 0.4)
        self.follower.kill()
        for _ in range(self.chance.randrange(3)):
            self.change()
        self.follower.start()
        self.follower.catch_up()

    def pause_follower(self) -> None:
        """Several changes fall between two rounds, as they do under cron."""
        self.follower.catch_up()
        self.follower.process.terminate()
        self.follower.process.wait()
        for _ in range(self.chance.randint(2, 5)):
            self.change()
        self.host.cli("follow", *self.args, "--once")
        wrong = self.differences(self.chance.choice(WORDS))
        self.expect(wrong, f"after --once, the index and the table differ in the ids {wrong}")
        self.follower.start()
        self.follower.catch_up()

    def second_follower(self) -> None:
        self.follower.catch_up()
        try:
            self.host.cli("follow", *self.args, "--once")
        except Failure as refusal:
            self.expect("another `clickwit" not in str(refusal), f"a second follower failed otherwise: {refusal}")
        else:
            self.expect(True, "a second follower was let in")

    def engine_trouble(self) -> None:
        with self.index.trouble(self.follower, self.chance):
            for _ in range(2):
                self.change()
                time.sleep(self.chance.random() * 0.5)

    def restart_node(self) -> None:
        """Unless it is the node that the follower asks, the other replica serves while it is down."""
        self.change()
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
        self.follower.catch_up()
        missing = set(map(int, self.cluster.query(new, ahead).split())) - self.search("row")
        self.expect(missing, f"the rows of the replica that is ahead are missing: {missing}")
        self.cluster.query(insert, behind, async_insert=0)
