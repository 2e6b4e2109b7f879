"""A table on two shards of two replicas, and everything that the model test does to it."""

from __future__ import annotations

import random
from collections.abc import Callable

from testbed.cluster import Cluster

WORDS = ("disk", "net", "cpu", "slow")
DAYS = 4
ENGINES = ("MergeTree", "ReplacingMergeTree(version)")
# A table that is made anew may also get an engine that combines rows.
COMBINING = "CoalescingMergeTree"
HASH_ID = "clickwit_id UInt64 MATERIALIZED sipHash64(id, day, version, ts, expires, body)"
# The first second of the first day.
START = 1767225600


class Table:
    """`model` is Distributed over `model_local`. Each statement runs on every node, since there is no Keeper."""

    def __init__(self, cluster: Cluster, chance: random.Random, hashed: bool, engine: str) -> None:
        self.cluster, self.chance = cluster, chance
        self.id = "clickwit_id" if hashed else "id"
        self.rows = self.version = 0
        self.shards = 2
        self.create(engine)

    def operations(self) -> list[Callable[[], object]]:
        """Inserts and merges stand here several times, since they are the most frequent."""
        usual = [self.insert, self.insert, self.insert, self.insert_and_merge, self.merge, self.insert_again]
        rows = [self.update, self.lightweight_update, self.delete, self.lightweight_delete, self.expire]
        rows += [self.update_other_column, self.update_time, self.undo_a_lightweight_update]
        parts = [self.drop_partition, self.drop_part, self.detach, self.attach, self.replace_partition]
        whole = [self.truncate_or_make_anew, self.change_shards, self.exchange, self.detach_for_a_moment]
        return [*usual, *usual, *rows, *parts, *whole]

    def find(self, word: str, since: int = 0, until: int = 0) -> set[int]:
        """The ids of the rows that have the word, by plain SQL. Every row has the empty word."""
        window = f"toUInt32(ts) >= {since} AND toUInt32(ts) < {until or 1 << 32}"
        select = f"SELECT {self.id} FROM model{self.final} WHERE position(body, '{word}') > 0 AND {window}"
        return set(map(int, self.cluster.query(select).split()))

    def count_by_day(self) -> str:
        return self.cluster.query(f"SELECT day, count() FROM model{self.final} GROUP BY day ORDER BY toString(day)")

    def alter(self, change: str) -> None:
        self.cluster.everywhere(f"ALTER TABLE model_local {change} SETTINGS mutations_sync = 1")

    def create(self, engine: str) -> None:
        self.is_numbered = self.chance.random() < 0.75
        self.define("model_local", engine)
        self.cluster.everywhere("CREATE OR REPLACE TABLE model_spare AS model_local")
        self.distribute()

    def define(self, name: str, engine: str) -> None:
        self.final, self.detached = "" if engine == "MergeTree" else " FINAL", set[int]()
        columns = [
            "id UInt64, day UInt8, version UInt32, ts DateTime, expires DateTime, body String",
            *[HASH_ID] * (self.id != "id"),
        ]
        numbers = (
            f"enable_block_number_column = {self.is_numbered:d}, enable_block_offset_column = {self.is_numbered:d}"
        )
        self.cluster.everywhere(
            f"""CREATE OR REPLACE TABLE {name} ({", ".join(columns)}) ENGINE = {engine} PARTITION BY day
            ORDER BY id TTL expires SETTINGS {numbers}, min_bytes_for_wide_part = {self.chance.choice([0, 10**7])}"""
        )

    def distribute(self) -> None:
        engine = f"Distributed({'main' if self.shards == 2 else 'first'}, default, model_local, id)"
        self.cluster.everywhere(f"CREATE OR REPLACE TABLE model AS model_local ENGINE = {engine}")

    def body(self) -> str:
        return " ".join(["row", *self.chance.sample(WORDS, self.chance.randint(0, 2))])

    def window(self) -> tuple[int, int]:
        since = START + self.chance.randrange(2 * DAYS) * 43200
        return since, since + 43200

    def some_rows(self) -> str:
        return f"id % {self.chance.choice([3, 7, 20])} = {self.chance.randrange(3)}"

    def values(self, ids: list[int]) -> str:
        self.version += 1
        days = [self.chance.randrange(DAYS) for _ in range(2)]
        hour = self.chance.choice([1, 13])
        rows = (
            f"({id}, {day}, {self.version}, {START + day * 86400 + hour * 3600}, '2100-01-01', '{self.body()}')"
            for id, day in zip(ids, self.chance.choices(days, k=len(ids)), strict=True)
        )
        return f"VALUES {', '.join(rows)}"

    def new_ids(self) -> list[int]:
        count = self.chance.choice([2, 2, 6, 30])
        self.rows += count
        return list(range(self.rows - count, self.rows))

    def insert(self, ids: list[int] | None = None) -> None:
        values = self.values(ids or self.new_ids())
        self.cluster.query(f"INSERT INTO model {values}", distributed_foreground_insert=1, async_insert=0)

    def insert_again(self) -> None:
        """Ids that have been used: new versions in a ReplacingMergeTree, and further rows in a MergeTree."""
        self.insert(sorted({self.chance.randint(max(0, self.rows - 60), self.rows) for _ in range(5)}))

    def merge(self) -> None:
        self.cluster.everywhere(f"OPTIMIZE TABLE model_local PARTITION {self.chance.randrange(DAYS)} FINAL")

    def insert_and_merge(self) -> None:
        self.insert()
        self.cluster.everywhere("OPTIMIZE TABLE model_local FINAL")

    def update(self) -> None:
        self.alter(f"UPDATE body = '{self.body()}' WHERE {self.some_rows()}")

    def update_other_column(self) -> None:
        self.alter(f"UPDATE expires = expires + 1 WHERE {self.some_rows()}")

    def update_time(self) -> None:
        self.alter(f"UPDATE ts = ts + 43200 WHERE {self.some_rows()}")

    def lightweight_update(self) -> None:
        if self.is_numbered:
            self.cluster.everywhere(f"UPDATE model_local SET body = '{self.body()}' WHERE {self.some_rows()}")

    def undo_a_lightweight_update(self) -> None:
        """Adds a word to some rows, or takes it away by a mutation, which may give the parts their old files again."""
        rows = self.cluster.query("SELECT count() FROM model WHERE endsWith(body, ' row disk')")
        if rows != "0":
            self.alter("UPDATE body = left(body, -9) WHERE endsWith(body, ' row disk')")
        elif self.is_numbered:
            self.cluster.everywhere(f"UPDATE model_local SET body = concat(body, ' row disk') WHERE {self.some_rows()}")

    def delete(self) -> None:
        self.alter(f"DELETE WHERE {self.some_rows()}")

    def lightweight_delete(self) -> None:
        mode = self.chance.choice(["alter_update", "lightweight_update"])
        self.cluster.everywhere(
            f"DELETE FROM model_local WHERE {self.some_rows()} SETTINGS lightweight_delete_mode = '{mode}'"
        )

    def expire(self) -> None:
        self.alter(f"UPDATE expires = '2001-01-01' WHERE {self.some_rows()}")
        self.alter("MATERIALIZE TTL")

    def drop_partition(self) -> None:
        self.alter(f"DROP PARTITION {self.chance.randrange(DAYS)}")

    def drop_part(self) -> None:
        """Drops the newest insert's part, which holds the same rows on both replicas unless it has been merged."""
        self.cluster.everywhere("SYSTEM STOP MERGES model_local")
        self.insert()
        for node in range(len(self.cluster.nodes)):
            newest = f"SELECT DISTINCT _part FROM model_local WHERE version = {self.version}"
            for part in self.cluster.query(newest, node).split():
                self.cluster.query(f"ALTER TABLE model_local DROP PART '{part}'", node)
        self.cluster.everywhere("SYSTEM START MERGES model_local")

    def detach(self) -> None:
        day = self.chance.randrange(DAYS)
        self.cluster.everywhere(f"OPTIMIZE TABLE model_local PARTITION {day} FINAL")
        self.alter(f"DETACH PARTITION {day}")
        self.detached.add(day)

    def attach(self) -> None:
        if self.detached:
            self.alter(f"ATTACH PARTITION {self.detached.pop()}")

    def replace_partition(self) -> None:
        day = self.chance.randrange(DAYS)
        self.cluster.everywhere("TRUNCATE TABLE model_spare")
        kept = f"id, day, version, ts, expires, if(id % 2, body, '{self.body()}') FROM model_local{self.final}"
        self.cluster.everywhere(f"INSERT INTO model_spare SELECT {kept} WHERE day = {day} AND id % 5 > 0")
        self.cluster.everywhere(f"OPTIMIZE TABLE model_local PARTITION {day} FINAL")
        self.cluster.everywhere(
            f"""ALTER TABLE model_local REPLACE PARTITION {day} FROM model_spare
            SETTINGS allow_replace_partition_from_empty_source = 1"""
        )

    def truncate_or_make_anew(self) -> None:
        if self.chance.random() < 0.5:
            self.cluster.everywhere("TRUNCATE TABLE model_local")
            # The table then gives out its block numbers again.
            self.detach_for_a_moment()
        else:
            self.create(self.chance.choice([*ENGINES, COMBINING]))
        self.rows = 0
        self.insert()

    def detach_for_a_moment(self) -> None:
        for node in range(len(self.cluster.nodes)):
            self.cluster.query("DETACH TABLE model_local SYNC", node)
            self.cluster.query("ATTACH TABLE model_local", node)

    def exchange(self) -> None:
        """A table with the same rows, and perhaps another engine, takes the place of this one."""
        # Each replica must show the same rows without FINAL too.
        self.cluster.everywhere("OPTIMIZE TABLE model_local FINAL")
        self.define("model_spare", self.chance.choice(ENGINES))
        self.cluster.everywhere("INSERT INTO model_spare SELECT * FROM model_local")
        self.cluster.everywhere("EXCHANGE TABLES model_local AND model_spare")
        self.cluster.everywhere("CREATE OR REPLACE TABLE model_spare AS model_local")
        self.distribute()

    def change_shards(self) -> None:
        """The second shard leaves the cluster, or joins it with the rows that it had."""
        self.shards = 3 - self.shards
        self.distribute()
