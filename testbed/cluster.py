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
# The engine is loaded without its package, whose import starts and stops another engine.
NODE = """
import importlib.util, sys
sys.path += importlib.util.find_spec('chdb').submodule_search_locations
import _chdb
print(_chdb.query('''SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP;
    SELECT sleep(1) FROM numbers(7200) SETTINGS max_block_size=1 FORMAT Null''', 'TSV', path='data').error_message())
"""
CONFIG = """<clickhouse>
  <listen_host>127.0.0.1</listen_host><tcp_port>{tcp}</tcp_port><http_port>{http}</http_port>
  <user_scripts_path>{scripts}/</user_scripts_path>
  <user_defined_executable_functions_config>{scripts}/*_function.xml</user_defined_executable_functions_config>
  <remote_servers><main>{shards}</main><first>{first}</first></remote_servers>{more}
</clickhouse>"""
SHARD = "<shard><weight>{}</weight>{}</shard>"
REPLICA = "<replica><host>127.0.0.1</host><port>{}</port></replica>"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PORT_HOLDERS: list[socket.socket] = []


def free_ports(count: int) -> list[int]:
    """Ports that the system gives to no other process, not even while their server is starting or down.

    Each is held by a socket that is bound but does not listen. Linux lets a server with SO_REUSEADDR listen beside
    such a socket, and refuses connections while none does. Only the newest are held, to bound the open files.
    """
    holders = [socket.socket() for _ in range(count)]
    for holder in holders:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
    PORT_HOLDERS.extend(holders)
    while len(PORT_HOLDERS) > 256:
        PORT_HOLDERS.pop(0).close()
    return [holder.getsockname()[1] for holder in holders]


def read(path: Path) -> str:
    """A file about a process, which may have just ended."""
    try:
        return path.read_text()
    except OSError:
        return ""


class Cluster:
    """The cluster `main`: a shard per weight. `envs` adds to each node's environment, which its scripts inherit.

    `more` is further XML for each node's configuration. With several `replicas`, the first replica of every shard
    comes first, so node N belongs to shard `N % len(weights) + 1`. An insert into a Distributed table writes to each.
    The cluster `first` has only the first shard.
    """

    def __init__(
        self,
        root: Path,
        weights: list[int],
        envs: list[dict[str, str]] | None = None,
        more: str = "",
        replicas: int = 1,
    ) -> None:
        self.scripts = root / "user_scripts"
        self.scripts.mkdir(parents=True, exist_ok=True)
        count = len(weights) * replicas
        ports = free_ports(2 * count)
        self.tcp, self.http = ports[::2], ports[1::2]
        self._homes = [root / f"node{n + 1}" for n in range(count)]
        self._envs = envs or [{}] * count
        shards = [
            SHARD.format(weight, "".join(map(REPLICA.format, self.tcp[shard :: len(weights)])))
            for shard, weight in enumerate(weights)
        ]
        shared = {"scripts": self.scripts, "shards": "".join(shards), "first": shards[0], "more": more}
        for home, tcp, http in zip(self._homes, self.tcp, self.http, strict=True):
            home.mkdir(exist_ok=True)
            (home / "config.xml").write_text(CONFIG.format(tcp=tcp, http=http, **shared))
        self.nodes = [self._spawn(n) for n in range(count)]
        for n in range(count):
            self._await(n)

    def _spawn(self, node: int) -> subprocess.Popen[bytes]:
        env = {**os.environ, "AWS_EC2_METADATA_DISABLED": "true", **self._envs[node]}
        return subprocess.Popen([sys.executable, "-c", NODE], cwd=self._homes[node], env=env, stdin=subprocess.DEVNULL)

    def kill(self, node: int) -> None:
        self.nodes[node].kill()
        self.nodes[node].wait()

    def restart(self, node: int) -> None:
        """Kills the node if it runs, and starts it again on the same data and ports."""
        self.kill(node)
        self.nodes[node] = self._spawn(node)
        self._await(node)

    def _await(self, node: int) -> None:
        deadline = time.monotonic() + 60
        while self.nodes[node].poll() is None and time.monotonic() < deadline:
            try:
                self.query("SELECT 1", node)
                return
            except OSError:
                time.sleep(0.03)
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

    def running(self, command: str = "clickwit-udf") -> list[int]:
        """The processes that the nodes have started, and whose command line has `command`."""
        lists = (path for node in self.nodes for path in Path(f"/proc/{node.pid}/task").glob("*/children"))
        children = (int(pid) for path in lists for pid in read(path).split())
        return [pid for pid in children if command in read(Path(f"/proc/{pid}/cmdline"))]

    def stop(self) -> None:
        for node in range(len(self.nodes)):
            self.kill(node)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
