"""A real OpenSearch node on loopback, from conda-forge."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from testbed import packages
from testbed.cluster import DIRECT, free_ports

RELEASES = ("2.19.1", "3.5.0")
NOBODY = 65534
# Java's quick compiler and simplest collector, and none of the work in advance that pays only in a long life.
BRIEF = (
    "-XX:TieredStopAtLevel=1 -XX:-UseG1GC -XX:+UseSerialGC -XX:-AlwaysPreTouch"
    " -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
SETTINGS = {
    "discovery.type": "single-node",
    "network.host": "127.0.0.1",
    "transport.port": 0,
    "cluster.routing.allocation.disk.threshold_enabled": False,
    # One server holds the indexes of all tests.
    "cluster.max_shards_per_node": 5000,
}


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


class OpenSearch:
    """One node. A `brief` one starts sooner, but never reaches Java's full speed.

    Its indexes end with it, unless it is given a folder for its `data`, which every user must be able to reach.
    """

    # The name of the server's program and files, and what its environment variables begin with.
    NAME, VARIABLES = "opensearch", "OPENSEARCH"

    def __init__(
        self, heap: str = "1g", brief: bool = True, release: str = RELEASES[0], data: Path | None = None
    ) -> None:
        home, prefix = self._install(release)
        [self.port] = free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}"
        self.root = Path(tempfile.mkdtemp(prefix=f"clickwit-{self.NAME}-"))
        data = data or self.root / "data"
        data.mkdir(exist_ok=True)
        self._configure(home, data)

        user: dict[str, Any] = {}
        if os.geteuid() == 0:
            # It refuses to run as root, and another user may be unable to enter the checkout.
            user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            for path in [data, self.root, *self.root.rglob("*")]:
                os.chown(path, NOBODY, NOBODY)
        # Release 3 reads a `+` in its own path as a space.
        if "+" in str(prefix) or subprocess.run(["test", "-r", prefix], **user).returncode != 0:
            copy = partial(shutil.copytree, symlinks=True, copy_function=link_or_copy)
            moved = copy(prefix, self.root / "prefix")
            home = moved / home.relative_to(prefix) if home.is_relative_to(prefix) else copy(home, self.root / "home")
            prefix = moved
        env = {
            "PATH": os.defpath,
            f"{self.VARIABLES}_JAVA_HOME": str(prefix / "lib/jvm"),
            f"{self.VARIABLES}_PATH_CONF": str(self.root / "config"),
            f"{self.VARIABLES}_TMPDIR": str(self.root / "tmp"),
            f"{self.VARIABLES}_JAVA_OPTS": f"-Xms{heap} -Xmx{heap}" + (f" {BRIEF}" if brief else ""),
        }
        with (self.root / "out.log").open("wb") as log:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                [home / "bin" / self.NAME],
                cwd=self.root,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **user,
            )
        try:
            self._await()
        except BaseException:
            self.stop()
            raise

    def _install(self, release: str) -> tuple[Path, Path]:
        """The server's folder, and the environment of conda-forge that has its Java."""
        # It does not start on the JDK that comes by default.
        prefix = packages.conda(f"opensearch={release}", "openjdk=21")
        # The package lacks this folder, and the server insists on it.
        (prefix / "libexec/opensearch/plugins").mkdir(exist_ok=True)
        return prefix / "libexec/opensearch", prefix

    def _settings(self) -> dict[str, object]:
        return SETTINGS

    def _configure(self, home: Path, data: Path) -> None:
        config = shutil.copytree(home / "config", self.root / "config")
        (self.root / "tmp").mkdir()
        options = config / "jvm.options"
        # These options write below the installation.
        options.write_text(re.sub(r".*(-Xlog:gc|HeapDump|ErrorFile).*", "", options.read_text()))
        places = {"http.port": self.port, "path.data": str(data), "path.logs": f"{self.root}/logs"}
        (config / f"{self.NAME}.yml").write_text(json.dumps(self._settings() | places))

    def _await(self) -> None:
        deadline = time.monotonic() + 300
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.call("GET", "/_cluster/health?wait_for_status=yellow&timeout=1s")
                return
            except (OSError, RuntimeError):
                time.sleep(0.2)
        raise RuntimeError(f"{self.NAME} did not start:\n{(self.root / 'out.log').read_text()[-3000:]}")

    def call(self, method: str, path: str, body: object = None) -> Any:
        """The JSON reply. `body` is sent as JSON, unless it is bytes."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"}, method=method)
        try:
            with DIRECT.open(request, timeout=300) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            raise RuntimeError(f"{method} {path}: {error.read().decode(errors='replace')}") from None

    def create(self, index: str, fields: Mapping[str, object], shards: int = 1, **settings: object) -> None:
        """Makes an index. A field is given by its type, or by its whole mapping."""
        mapped = {name: {"type": field} if isinstance(field, str) else field for name, field in fields.items()}
        settings = {"number_of_shards": shards, "number_of_replicas": 0, "translog.durability": "async", **settings}
        self.call("PUT", f"/{index}", {"settings": settings, "mappings": {"properties": mapped}})

    def add(self, index: str, documents: Iterable[Mapping[str, object]]) -> None:
        """Adds documents and makes them searchable. The keys `_id` and `routing` are not fields."""
        rest = iter(documents)
        while some := list(map(dict, islice(rest, 5000))):
            lines = []
            for document in some:
                lines += [
                    {"index": {key: document.pop(key) for key in ("_id", "routing") if key in document}},
                    document,
                ]
            body = "".join(json.dumps(line) + "\n" for line in lines).encode()
            if refused := self.call("POST", f"/{index}/_bulk?filter_path=items.*.error", body):
                raise RuntimeError(f"OpenSearch refused a document: {refused['items'][0]}")
        self.call("POST", f"/{index}/_refresh")

    def open_contexts(self) -> int:
        """How many scrolls and points in time the shards hold."""
        [node] = self.call("GET", "/_nodes/stats/indices/search")["nodes"].values()
        return int(node["indices"]["search"]["open_contexts"])

    def stop(self) -> None:
        # Elasticsearch 8 runs as the child of a launcher.
        for children in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            with suppress(OSError):
                for child in children.read_text().split():
                    os.kill(int(child), signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.root, ignore_errors=True)

    def __enter__(self) -> OpenSearch:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
