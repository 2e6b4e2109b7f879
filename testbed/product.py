"""One host's clickwit: a configuration, a cache folder, and the two programs run as their users run them."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from testbed import ROOT, keys, rowbinary
from testbed.rowbinary import Id

PROGRAMS = Path(os.environ.get("CLICKWIT_PROGRAMS", ROOT / "target/debug"))
TOKEN = "sesame"


class Failure(Exception):
    """A program ended with an error; the text is its stderr."""


def to_toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{json.dumps(key)} = {to_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_toml, value)) + "]"
    return json.dumps(value, default=str, ensure_ascii=False)


class Host:
    def __init__(self, root: Path, programs: Path = PROGRAMS) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.root = root
        self.programs = programs
        # What the programs are run through, such as `ip netns exec NAME`.
        self.prefix: list[str] = []
        self.config = root / "clickwit.toml"
        self.cache = root / "cache"
        self.keys = root / "keys"
        self.log_file = root / "clickwit.log"
        self.env = {"CLICKWIT_CONFIG": str(self.config)}
        self.tables: dict[str, dict[str, Any]] = {"cache": {"dir": self.cache}}
        self.set("log", file=self.log_file)

    def set(self, table: str, /, **keys: object) -> None:
        """Adds keys to a table of the configuration. None removes a key."""
        merged = self.tables.get(table, {}) | keys
        self.tables[table] = {key: value for key, value in merged.items() if value is not None}
        lines = []
        for name, values in self.tables.items():
            lines += [f"[{name}]", *(f"{key} = {to_toml(value)}" for key, value in values.items()), ""]
        draft = self.config.with_suffix(".new")
        draft.write_text("\n".join(lines))
        draft.replace(self.config)

    def source(self, name: str = "events", **keys: object) -> None:
        """Adds a source, or changes some of its keys. The id type is UInt64 unless given."""
        self.set(f"source.{name}", **({"id_type": "UInt64"} | self.tables.get(f"source.{name}", {}) | keys))

    def use_token(self) -> None:
        """Makes this host send TOKEN to its bridges, and demand it as a bridge. An installed source needs that."""
        (self.root / "token").write_text(TOKEN)
        self.set("bridge", token_file=self.root / "token")

    def copy_keys(self, *hosts: Host) -> None:
        """Gives `hosts` the secrets of the sources that are installed here."""
        for host in hosts:
            if host.keys != self.keys:
                shutil.copytree(self.keys, host.keys, dirs_exist_ok=True)

    def id_type(self, source: str) -> str:
        return str(self.tables.get(f"source.{source}", {}).get("id_type", "UInt64"))

    def request(self, query: str, shard: int = 0, since: int = 0, until: int = 0, source: str = "events") -> bytes:
        """The table function's row in RowBinary, with a key if the source is installed."""
        secret = self.keys / source
        key = rowbinary.key(keys.key(source, secret.read_text())) if secret.exists() else b""
        return rowbinary.request(query, shard, since, until) + key

    def start(self, program: str, *args: object, **options: Any) -> subprocess.Popen[bytes]:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*self.prefix, str(self.programs / program), *map(str, args)]
        return subprocess.Popen(command, env=os.environ | self.env, **(pipes | options))

    def begin(self, request: bytes, *args: object, source: str = "events") -> subprocess.Popen[bytes]:
        """Starts `clickwit-udf` on a request, and reads nothing of its answer."""
        with tempfile.TemporaryFile() as stdin:
            stdin.write(request)
            stdin.seek(0)
            return self.start("clickwit-udf", source, *args, stdin=stdin)

    def run(self, program: str, *args: object, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command = [*self.prefix, str(self.programs / program), *map(str, args)]
        return subprocess.run(command, env=os.environ | self.env, input=stdin, capture_output=True, timeout=600)

    def cli(self, *args: object, stdin: bytes = b"") -> str:
        """What `clickwit ARGS` prints. Raises Failure if it fails."""
        done = self.run("clickwit", *args, stdin=stdin)
        if done.returncode != 0:
            raise Failure(done.stderr.decode() or done.stdout.decode())
        return done.stdout.decode()

    def udf(self, request: bytes, source: str = "events", args: Sequence[object] = ()) -> bytes:
        """What `clickwit-udf` answers. Raises Failure if it fails or writes to stderr."""
        done = self.run("clickwit-udf", source, *args, stdin=request)
        if done.returncode != 0 or done.stderr:
            raise Failure(done.stderr.decode())
        return done.stdout

    def ids(
        self,
        query: str,
        shard: int = 0,
        since: int = 0,
        until: int = 0,
        source: str = "events",
        args: Sequence[object] = (),
    ) -> list[Id]:
        """A shard's ids, sorted, with any repeats left in."""
        answer = self.udf(self.request(query, shard, since, until, source), source, args)
        return sorted(rowbinary.ids(answer, self.id_type(source)))

    def top(
        self, query: str, count: int, shard: int = 0, since: int = 0, until: int = 0, source: str = "events"
    ) -> list[tuple[Id, int, float]]:
        """A shard's part of the best `count`, as (id, rank, score) by rank."""
        answer = self.udf(self.request(query, shard, since, until, source), source, ["--top", count])
        return sorted(rowbinary.ranked(answer, self.id_type(source)), key=lambda row: row[1])

    def stats(self) -> dict[str, Any]:
        return dict(json.loads(self.cli("cache", "stats", "--json")))

    def entries(self) -> list[Path]:
        """One name for each entry. An entry that is also a snapshot has two."""
        return list({entry.inode(): Path(entry) for entry in self._listing("entries")}.values())

    def _listing(self, folder: str) -> list[os.DirEntry[str]]:
        path = self.cache / "v1" / folder
        return list(os.scandir(path)) if path.is_dir() else []

    def fills(self) -> list[Path]:
        return list(self.cache.glob("v1/fills/*"))

    def log(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.log_file.read_text().splitlines()] if self.log_file.exists() else []
