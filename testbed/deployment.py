"""A real cluster with clickwit on every node, set up as its manual says."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from testbed.cluster import Cluster
from testbed.manual import passage
from testbed.product import Host


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def statements(script: str) -> list[str]:
    """The statements of an SQL file, each of which ends a line with `;`."""
    code = "\n".join(line for line in script.splitlines() if not line.lstrip().startswith("--"))
    return [statement.strip() for statement in (code + "\n").split(";\n") if statement.strip()]


def examples(link: str) -> list[str]:
    """The statements in the SQL blocks of a page or a section of the manual."""
    blocks = re.findall(r"^```sql\n(.*?)^```", passage(link), re.MULTILINE | re.DOTALL)
    return statements("".join(blocks))


class Deployment(Cluster):
    """`hosts` is one host for all nodes, which then share a cache, or one for each."""

    def __init__(self, root: Path, weights: list[int], hosts: Sequence[Host], replicas: int = 1) -> None:
        self.hosts, self.weights = hosts, weights
        envs = [hosts[node % len(hosts)].env for node in range(len(weights) * replicas)]
        super().__init__(root, weights, envs, replicas=replicas)
        # ClickHouse runs nothing that a symbolic link leads out of `user_scripts`.
        program, installed = hosts[0].programs / "clickwit-udf", self.scripts / "clickwit-udf"
        try:
            os.link(program, installed)
        except OSError:
            shutil.copy2(program, installed)

    def load_xml(self, source: str, xml: str) -> None:
        """ClickHouse reads the file again only if its time, in whole seconds, has risen."""
        path = self.scripts / f"clickwit_{source}_function.xml"
        modified = max(time.time(), path.stat().st_mtime + 1 if path.exists() else 0)
        path.write_text(xml)
        os.utime(path, (modified, modified))
        self.everywhere("SYSTEM RELOAD FUNCTIONS")

    def key_view(self, source: str) -> str:
        return statements(self.hosts[0].cli("allow", source, "default", "--print"))[0]

    def install(self, source: str = "events", pooled: bool = False) -> None:
        """Creates the source's functions on every node as one does by hand, for the user `default`."""
        self.everywhere(self.key_view(source))
        self.hosts[0].copy_keys(*self.hosts)
        self.load_xml(source, self.hosts[0].cli("sql", source, "--xml", *["--pool"] * pooled))
        for statement in statements(self.hosts[0].cli("sql", source)):
            self.everywhere(statement)

    def table(self, name: str, columns: str, key: str, order_by: str = "id", granule: int = 8192) -> None:
        """Makes the Distributed table `name` anew, over `name_local`."""
        engine = f"MergeTree ORDER BY ({order_by}) SETTINGS index_granularity = {granule}"
        self.everywhere(f"CREATE OR REPLACE TABLE {name}_local ({columns}) ENGINE = {engine}")
        engine = f"Distributed(main, default, {name}_local, {key})"
        self.everywhere(f"CREATE OR REPLACE TABLE {name} AS {name}_local ENGINE = {engine}")

    def insert(self, table: str, rows: str, **settings: object) -> None:
        """`rows` is a SELECT, or a FORMAT clause and its data."""
        self.query(f"INSERT INTO {table} {rows}", 0, distributed_foreground_insert=1, **settings)
