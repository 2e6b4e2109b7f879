"""Older releases of ClickHouse, from PyPI's `chdb`. They cannot listen, so one process plays every shard."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from testbed import packages
from testbed.cluster import CONFIG, REPLICA, SHARD, Cluster, free_ports
from testbed.deployment import Deployment, literal, statements
from testbed.product import Host

CHDB = {"24.8": "2.1.1", "25.8": "3.7.2"}
# The engine is loaded without its package, which wants pandas and pyarrow. It reads ./config.xml.
# 24.8 has no connections, and starts anew for each query.
NODE = """
import json, sys, _chdb
query = _chdb.connect('data').query if hasattr(_chdb, 'connect') else lambda *args: _chdb.query(*args, path='data')
for line in sys.stdin:
    try:
        result = query(json.loads(line), 'TSV')
        reply = [result.bytes().decode(errors='replace'), result.error_message()]
    except RuntimeError as error:
        reply = ['', str(error)]
    except UnicodeDecodeError as error:
        reply = ['', error.object.decode(errors='replace')]
    print(json.dumps(reply), flush=True)
"""


def engine_folder(release: str) -> Path:
    def install(folder: Path) -> None:
        packages.run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, f"chdb=={CHDB[release]}")

    return packages.installed((f"chdb={CHDB[release]}", sys.implementation.cache_tag), install) / "chdb"


class OneProcess(Cluster):
    """Every shard of the cluster `main` is this node, so each reads the same local tables."""

    release: str

    def __init__(self, root: Path, weights: list[int], envs: list[dict[str, str]], replicas: int = 1) -> None:
        assert replicas == 1, "one process cannot play replicas"
        self.scripts = root / "user_scripts"
        self.scripts.mkdir(parents=True)
        tcp, http = free_ports(2)
        shards = "".join(SHARD.format(weight, REPLICA.format(tcp)) for weight in weights).replace(
            "127.0.0.1", "localhost"
        )
        (root / "config.xml").write_text(
            CONFIG.format(tcp=tcp, http=http, scripts=self.scripts, shards=shards, first=shards, more="")
        )
        folder = str(engine_folder(self.release))
        env = os.environ | envs[0] | {"AWS_EC2_METADATA_DISABLED": "true", "PYTHONPATH": folder}
        pipe = subprocess.PIPE
        self.nodes = [subprocess.Popen([sys.executable, "-c", NODE], cwd=root, env=env, stdin=pipe, stdout=pipe)]

    def query(self, sql: str, node: int = 0, **settings: object) -> str:
        # The default database would not outlast the query. 24.8 can crash when it queues a dropped table or a replaced
        # view for removal, and its crash handler then sleeps for five minutes. An Ordinary database has no such queue.
        engine = "Ordinary" if self.release == "24.8" else "Atomic"
        script = ["SET allow_deprecated_database_ordinary = 1", f"CREATE DATABASE IF NOT EXISTS kept ENGINE = {engine}"]
        script += ["USE kept"]
        script += [f"SET {name} = {literal(str(value))}" for name, value in settings.items()]
        process = self.nodes[node]
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps(";\n".join([*script, sql])).encode() + b"\n")
        process.stdin.flush()
        rows, error = json.loads(process.stdout.readline())
        if error:
            raise RuntimeError(error)
        return str(rows).rstrip("\n")


class OldDeployment(Deployment, OneProcess):
    def __init__(self, release: str, root: Path, weights: list[int], hosts: Sequence[Host]) -> None:
        self.release = release
        super().__init__(root, weights, hosts)

    def table(self, name: str, columns: str, key: str, order_by: str = "id", granule: int = 8192) -> None:
        """A view shows each shard its own rows. The shards' weights must all be 1."""
        storage = f"MergeTree ORDER BY ({order_by}) SETTINGS index_granularity = {granule}"
        own_rows = f"SELECT * FROM {name}_rows WHERE {key} % {len(self.weights)} + 1 = shardNum()"
        self.query(f"CREATE TABLE {name}_rows ({columns}) ENGINE = {storage}")
        self.query(f"CREATE VIEW {name}_local AS {own_rows}")
        self.query(f"CREATE TABLE {name} ({columns}) ENGINE = Distributed(main, kept, {name}_local, {key})")

    def insert(self, table: str, rows: str, **settings: object) -> None:
        self.query(f"INSERT INTO {table}_rows {rows}", 0, **settings)

    def key_view(self, source: str) -> str:
        """These builds have no name for their one user."""
        self.hosts[0].source(source, key_database="kept")
        return statements(self.hosts[0].cli("allow", source, "", "--print"))[0].replace("authenticatedUser()", "''")

    def install(self, source: str = "events", pooled: bool = False) -> None:
        super().install(source, pooled)
        if self.release == "24.8":
            # It shuts down after each query, and would wait 10 s for each process of the pool.
            xml, tag = self.scripts / f"clickwit_{source}_function.xml", "command_termination_timeout"
            xml.write_text(xml.read_text().replace("<format>", f"<{tag}>0</{tag}><format>"))
