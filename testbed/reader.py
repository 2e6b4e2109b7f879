"""A reader of the manual, who runs a page's commands and SQL on a real server and expects the results shown."""

from __future__ import annotations

import os
import re
import shlex
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

from testbed.cluster import Cluster
from testbed.deployment import statements
from testbed.follow.process import Follower
from testbed.manual import passage
from testbed.opensearch import OpenSearch
from testbed.product import Host

# A table as `clickhouse-client` draws it, without the numbers of its rows.
PRETTY = {"default_format": "PrettyCompactNoEscapesMonoBlock", "output_format_pretty_row_numbers": 0}
# How long a page's "a few seconds later" may take on a busy machine.
PATIENCE = 20


class Step(NamedTuple):
    """A block of `sh`, `sql` or `http`. `shown` is the `text` block that comes next under the same heading, if any."""

    heading: str
    language: str
    code: str
    shown: str = ""

    def commands(self) -> list[list[str]]:
        return [shlex.split(line, comments=True) for line in self.code.splitlines()]


def steps(link: str) -> list[Step]:
    found: list[Step] = []
    heading = ""
    for title, language, code in re.findall(r"^#+ ([^\n]*)|^```(\w+)\n(.*?)^```", passage(link), re.M | re.S):
        heading = title or heading
        if language in ("sh", "sql", "http"):
            found.append(Step(heading, language, code))
        elif language == "text" and found and found[-1].heading == heading:
            found[-1] = found[-1]._replace(shown=code.rstrip("\n"))
    return found


class Reader:
    """It departs from the page only in its addresses and folders, and in that it needs no `sudo`."""

    opensearch: OpenSearch

    def __init__(self, root: Path, more: str = "") -> None:
        """`more` is further XML for the server's configuration."""
        self._running = ExitStack()
        self.host = Host(root / "host")
        self.host.set("cache", max_size="10 MiB")
        self.cluster = self._running.enter_context(Cluster(root, [1], [self.host.env | {"TZ": "UTC"}], more))
        self.host.env["CLICKHOUSE_URL"] = f"http://127.0.0.1:{self.cluster.http[0]}"
        self.addresses = {"http://localhost:8123": self.host.env["CLICKHOUSE_URL"]}
        self.user = f"--user={os.getuid()}"
        # All that the commands have printed so far.
        self.printed = ""

    def take(self, steps: Iterable[Step]) -> None:
        for step in steps:
            {"sh": self._shell, "sql": self._sql, "http": self._http}[step.language](step)

    def _shell(self, step: Step) -> None:
        """The page may show only some of the lines that are printed. A command that is to fail ends in `# fails`."""
        printed = "".join(self._command(words, step.code.endswith("# fails\n")) for words in step.commands())
        assert set(step.shown.splitlines()) <= set(printed.splitlines()), f"{step.code}printed:\n{printed}"
        self.printed += printed

    def _command(self, words: list[str], fails: bool) -> str:
        assert words[:2] == ["sudo", "clickwit"], words
        command, *args = (self.addresses[word] if "://" in word else word for word in words[2:])
        if command == "follow" and "--once" not in args:
            follower = self._running.enter_context(Follower(self.host, *args))
            follower.catch_up()
            # A round's result is printed just after the round, so a second one must have ended too.
            follower.catch_up()
            return follower.output.read_text()
        folders = [f"--scripts-dir={self.cluster.scripts}", f"--functions-dir={self.cluster.scripts}"]
        args += {"install": [*folders, self.user], "doctor": [self.user]}.get(command, [])
        done = self.host.run("clickwit", command, *args)
        printed = (done.stdout + done.stderr).decode()
        assert (done.returncode != 0) == fails, f"{words} printed:\n{printed}"
        return printed

    def _sql(self, step: Step) -> None:
        *earlier, last = statements(step.code)
        for statement in earlier:
            self.cluster.query(statement)
        deadline = time.monotonic() + PATIENCE
        while (result := self.cluster.query(last, 0, **PRETTY)) != step.shown:
            assert step.shown and time.monotonic() < deadline, f"{last}\ngave:\n{result}"
            time.sleep(0.2)

    def _http(self, step: Step) -> None:
        for request in step.code.split("\n\n"):
            method, path, body = request.split(maxsplit=2)
            assert not self.opensearch.call(method, path, f"{body}\n".encode()).get("errors")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()
