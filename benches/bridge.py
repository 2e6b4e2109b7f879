"""A bridge: a hit beside nginx, crowds of callers, and searches and bytes beside plain `url()`."""

from __future__ import annotations

import asyncio
import resource
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from benches import ids
from benches.pipes import Command, memory, pour
from benches.report import Report, race, scaled
from testbed import packages, until
from testbed.bridge import Bridge
from testbed.cluster import free_ports
from testbed.product import Host
from testbed.ready import ReadyEngine

STREAM = "/api/v1/events/search/stream?fast_field=id&output_format=click_house_row_binary&query="
NGINX = """daemon off; master_process off; pid {root}/nginx.pid; error_log stderr; events {{}}
http {{ access_log off; sendfile on; {temporary} server {{ listen 127.0.0.1:{port}; root {root}; }} }}"""


@contextmanager
def nginx(root: Path) -> Iterator[str]:
    tools, [port] = packages.debian("nginx"), free_ports(1)
    temporary = "".join(
        f"{kind}_temp_path {root}/tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (root / "nginx.conf").write_text(NGINX.format(root=root, port=port, temporary=temporary))
    command = [str(tools / "usr/sbin/nginx"), "-c", str(root / "nginx.conf")]

    def listens() -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    with subprocess.Popen(command, env=packages.environment(tools)) as server:
        try:
            until(listens)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def curl(url: str) -> Command:
    return Command("curl", "--silent", "--fail", url)


def run(report: Report, root: Path) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ReadyEngine(root / "engine") as engine:
        owner = engine.serve(Host(root / "bridge"), shards=1, ttl="1h")
        with Bridge(owner) as bridge, nginx(root) as static:
            hits(report, root, engine, bridge, static)
        with Bridge(owner) as bridge:
            mixed_keys(report, engine, bridge)
            for callers in (2, 8, 64, 256):
                crowd(report, root / str(callers), engine, bridge, callers)


def hits(report: Report, root: Path, engine: ReadyEngine, bridge: Bridge, static: str) -> None:
    caller = bridge.caller(Host(root / "caller"))
    for size in (1_000_000, 10_000_000):
        engine.serve_file(str(size), ids.write(root / str(size), size))
        commands = [Command.udf(caller, str(size), 1), curl(f"{bridge.url}{STREAM}{size}"), curl(f"{static}/{size}")]
        runners = [partial(pour, command, expected=8 * size) for command in commands]
        runners[0]()
        udf, stream, peer = race(*runners, rounds=scaled(25), before=partial(shutil.rmtree, caller.cache, True))
        report.within(f"a bridge's hit of {size:,} ids, by `clickwit-udf`", udf, ("`curl` from nginx", peer), 1.5)
        report.within(f"a bridge's hit of {size:,} ids, by `curl`", stream, ("`curl` from nginx", peer), 1.5)


def mixed_keys(report: Report, engine: ReadyEngine, bridge: Bridge) -> None:
    connections, keys = scaled(1000), 50
    answers = [engine.answer(f"key{key}", range(key, 10_000 + key)).read_bytes() for key in range(keys)]
    engine.reset_counts()
    address, port = bridge.address.split(":")

    async def ask(key: int) -> bool:
        reader, writer = await asyncio.open_connection(address, int(port))
        writer.write(f"GET {STREAM}key{key} HTTP/1.1\r\nHost: bridge\r\n\r\n".encode())
        reply = await reader.read()
        writer.close()
        return reply.partition(b"\r\n\r\n")[2] == answers[key]

    async def ask_all() -> int:
        # The engine holds every search back until all connections are open.
        with engine.faults.hold():
            asked = asyncio.gather(*(ask(n % keys) for n in range(connections)))
            await asyncio.to_thread(until, lambda: bridge.metric("connections") > connections)
            await asyncio.sleep(1)
        return (await asked).count(False)

    report.bounded(f"answers lost of {connections:,} connections on {keys} keys", asyncio.run(ask_all()), 0, "answers")
    report.bounded("their searches", engine.searches, keys, "searches")
    report.bounded("the bridge's peak memory, fills included", memory(bridge.process.pid, "VmHWM"), 256 << 20, "B")


def crowd(report: Report, root: Path, engine: ReadyEngine, bridge: Bridge, callers: int) -> None:
    """Each caller is a shard on a host of its own. A shard's `url()` is one GET of the whole stream."""
    size, query = scaled(1_000_000), f"crowd{callers}"
    engine.answer(query, range(size))
    engine.serve(bridge.host, callers)
    hosts = [bridge.caller(Host(root / str(n))) for n in range(callers)]
    engine.reset_counts()
    pour(*(Command.udf(host, query, shard) for shard, host in enumerate(hosts, 1)), expected=8 * size)
    searches, received = engine.searches, sum(host.stats()["bytes_fetched"] for host in hosts)
    engine.reset_counts()
    pour(*[curl(engine.url + STREAM + query)] * callers, expected=8 * size * callers)
    report.within(f"searches for {callers} callers", searches, ("`url()`", engine.searches), 1 / callers, "searches")
    report.within(f"bytes to {callers} callers", received, ("`url()`", 8 * size * callers), None, "B")
