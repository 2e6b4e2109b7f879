"""A real ClickHouse cluster on loopback, one `chdb-core` process per node."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Self

# Only this private entry point can listen. It reads ./config.xml, and the sleep keeps the node up for two hours.
NODE = """
from chdb import _chdb
print(_chdb.query('''SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP;
    SELECT sleep(1) FROM numbers(7200) SETTINGS max_block_size=1 FORMAT Null''', 'TSV', path='data').error_message())
"""
CONFIG = """<clickhouse>
  <listen_host>127.0.0.1</listen_host><tcp_port>{tcp}</tcp_port><http_port>{http}</http_port>
  <user_scripts_path>{scripts}/</user_scripts_path>
  <user_defined_executable_functions_config>{scripts}/*_function.xml</user_defined_executable_functions_config>
  <remote_servers><main>{shards}</main></remote_servers>{more}
</clickhouse>"""
SHARD = "<shard><weight>{}</weight><replica><host>127.0.0.1</host><port>{}</port></replica></shard>"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [s.getsockname()[1] for s in sockets]
    for s in sockets:
        s.close()
    return ports


class Cluster:
    """The cluster `main`: a node per weight. `envs` adds to each node's environment, which its scripts inherit.

    `more` is further XML for each node's configuration.
    """

    def __init__(
        self, root: Path, weights: list[int], envs: list[dict[str, str]] | None = None, more: str = ""
    ) -> None:
        self.scripts = root / "user_scripts"
        self.scripts.mkdir(parents=True, exist_ok=True)
        ports = free_ports(2 * len(weights))
        tcp, self.http = ports[::2], ports[1::2]
        shards = "".join(SHARD.format(*shard) for shard in zip(weights, tcp, strict=True))
        self.nodes: list[subprocess.Popen[bytes]] = []
        for n in range(len(weights)):
            home = root / f"node{n + 1}"
            home.mkdir()
            config = CONFIG.format(tcp=tcp[n], http=self.http[n], scripts=self.scripts, shards=shards, more=more)
            (home / "config.xml").write_text(config)
            env = {**os.environ, "AWS_EC2_METADATA_DISABLED": "true", **(envs[n] if envs else {})}
            self.nodes.append(
                subprocess.Popen([sys.executable, "-c", NODE], cwd=home, env=env, stdin=subprocess.DEVNULL)
            )
        for n in range(len(weights)):
            self._await(n)

    def _await(self, node: int) -> None:
        deadline = time.monotonic() + 60
        while self.nodes[node].poll() is None and time.monotonic() < deadline:
            try:
                self.query("SELECT 1", node)
                return
            except OSError:
                time.sleep(0.1)
        self.stop()
        raise RuntimeError(f"node {node + 1} did not start")

    def query(self, sql: str, node: int = 0, **settings: object) -> str:
        options = urllib.parse.urlencode({"wait_end_of_query": 1, **settings})
        try:
            with DIRECT.open(f"http://127.0.0.1:{self.http[node]}/?{options}", sql.encode(), timeout=300) as reply:
                return str(reply.read().decode()).rstrip("\n")
        except urllib.error.HTTPError as error:
            raise RuntimeError(error.read().decode(errors="replace").strip()) from None

    def everywhere(self, sql: str) -> list[str]:
        """Stands in for ON CLUSTER, which needs a Keeper."""
        return [self.query(sql, node) for node in range(len(self.nodes))]

    def stop(self) -> None:
        for node in self.nodes:
            node.kill()
            node.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
