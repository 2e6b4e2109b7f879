"""One use of `search_events`: a summary and its lookups, each of which may meet the call's fault."""

from __future__ import annotations

import re
import signal
import subprocess
from collections.abc import Callable, Sequence

from testbed import lookup
from testbed.faults.call import CAUSES, Call, Wrong
from testbed.faults.engine import BULK, scatter
from testbed.faults.machine import Machine
from testbed.product import Failure
from testbed.rowbinary import CutOff, Id

# The table: the id of every document, some ids of each bulk answer, and some that no answer has.
ROWS = [scatter(n) for n in (*range(5000), *range(5000, 2 * max(BULK.values()), 97))]


class Ended(Exception):
    """A step failed the query, for the cause that is the exception's text."""


def cause_of(message: str) -> str | None:
    return next((cause for cause, pattern in CAUSES.items() if re.search(pattern, message)), None)


def judge(
    call: Call, machine: Machine, right: Sequence[object], attend: Callable[[subprocess.Popen[bytes]], None]
) -> str:
    """Gives `exact` or the kind of the error, as `Call.judge` does. `attend` is called while each process runs."""

    def step(name: str, request: bytes) -> bytes:
        process = machine.begin_with(call.fault, request, "--step", name)
        attend(process)
        output, stderr = process.communicate(timeout=120)
        if process.returncode == 0 and not stderr:
            return output
        if process.returncode == -signal.SIGKILL and call.fault.startswith("kill"):
            raise Ended("killed")
        if cause := cause_of(stderr.decode()):
            raise Ended(cause)
        raise Wrong(f"{call} on {machine.root.name} ended its `{name}` with {process.returncode} and {stderr!r}")

    try:
        summary = lookup.read_summary(
            step("summary", lookup.summary_request(call.query, call.since, call.until)), "UInt64"
        )
        found: list[Id] = lookup.matching(step, summary, ROWS, "UInt64", call.shard)
    except Ended as ended:
        return str(ended)
    except Failure as failure:
        if cause := cause_of(str(failure)):
            return cause
        raise Wrong(f"{call} on {machine.root.name} got a summary with the error {failure}") from None
    except CutOff:
        raise Wrong(f"{call} on {machine.root.name} ended in good order without a whole reply") from None
    if {*found} != {*right} & {*ROWS}:
        raise Wrong(f"{call} on {machine.root.name} found {len(found)} rows for {len({*right} & {*ROWS})}")
    return "exact"
