"""One call of `clickwit-udf`, and what ClickHouse makes of its output under default settings."""

from __future__ import annotations

import re
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO

from testbed import keys, native, rowbinary
from testbed.faults.machine import Machine

FORMS = {"RowBinary": [], "Native": ["--format", "Native"], "function": ["--function"]}
# The only causes that a call may name. A damaged cache or a full disk is not among them.
CAUSES = {
    "no bridge answers": "no bridge answers",
    "the engine failed": r"injected|cut off|no reply from",
    "timeout": "`timeout`",
    "entry cut while in use": "a cache entry was cut short",
}


class Wrong(AssertionError):
    """A call broke the promise of the whole answer or an error that names its cause."""


@dataclass(frozen=True)
class Call:
    form: str
    query: str
    shard: int = 0
    since: int = 0
    until: int = 0
    source: str = "events"
    top: int = 0
    max_age: str = ""
    fault: str = ""

    def begin(self, machine: Machine) -> subprocess.Popen[bytes]:
        row, key = (self.query, self.shard, self.since, self.until), keys.key(self.source)
        request = {
            "Native": native.request(*row, key),
            "RowBinary": rowbinary.request(*row) + rowbinary.key(key),
            "function": b"1\n" + rowbinary.key(key) + rowbinary.request(*row),
        }[self.form]
        args = FORMS[self.form] + ["--top", str(self.top)] * bool(self.top)
        args += ["--max-age", self.max_age] * bool(self.max_age)
        return machine.begin_with(self.fault, request, *args, source=self.source)

    def rows(self, output: bytes, id_type: str) -> Sequence[object] | None:
        """The rows that a query would go on with, sorted. None if it would fail. The exit code plays no part."""
        read = rowbinary.ranked if self.top else rowbinary.ids
        try:
            if self.form == "Native":
                return sorted(native.ranked(output) if self.top else native.ids(output))
            if self.form == "RowBinary":
                return sorted(read(output, id_type))
            stream = BytesIO(output)
            count, rows = rowbinary.read_varint(stream), read(stream.read(), id_type)
            return sorted(rows) if len(rows) >= count else None
        except (rowbinary.CutOff, native.Refused):
            return None

    def judge(self, machine: Machine, process: subprocess.Popen[bytes], right: Sequence[object]) -> str:
        """Reads the call to its end, and gives `exact` or the kind of its error. Raises Wrong for anything else."""
        try:
            output, stderr = process.communicate(timeout=120)
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()
            raise Wrong(f"{self} outlived its deadline") from None
        rows, code, message = self.rows(output, machine.id_type(self.source)), process.returncode, stderr.decode()
        was_killed = code == -signal.SIGKILL and self.fault.startswith("kill")
        if rows == right and not (code == 0 and message):
            return "exact"
        # Native writes its first byte before it does anything else.
        may_be_silent = self.form == "RowBinary" or (self.form == "Native" and self.fault in ("kill 1", "kill 1 write"))
        if was_killed and not output and may_be_silent:
            return "killed before the first byte"
        if rows is None and was_killed:
            return "killed"
        for cause, pattern in CAUSES.items():
            if rows is None and code != 0 and re.search(pattern, message):
                return cause
        got = "failed" if rows is None else f"gave {len(rows)} rows ({len({*rows} & {*right})} right) for {len(right)}"
        raise Wrong(f"{self} on {machine.root.name} {got}, with exit code {code} and the message {message!r}")
