"""Quickwit for tests: a stand-in for 0.8.2 and 0.9.0 that can inject faults, and a real server behind the same calls.

    with StandIn("0.8.2") as quickwit:                # or "0.9.0"; also tls=(cert, key), required_headers={...}
        quickwit.create_index(index_config("events", [field("user", "u64")]))  # has `id`, `ts` and `body` already
        quickwit.ingest("events", [{"id": 1, "ts": 1767225600, "body": "disk full", "user": 7}])
        host.source(**quickwit.source("events"))

Data. Each `ingest` publishes one split, so a late document is an `ingest` with an old `ts` (Unix seconds or
milliseconds, or RFC 3339). `delete(index, query)` and `merge(index)` replace splits, `create_index` on a name in use
makes the index anew, and `lose_split(index)` takes one out of storage.

Counters, until `reset_counts()`. `requests` has every request, `searches` counts those for ids (a small answer takes
one), and `ids_returned` the ids that they carried.

Faults strike requests for ids, until `faults.clear()`:

    quickwit.faults.fail(503, times=2)                # for ever without `times`
    quickwit.faults.drop()                            # the connection closes halfway through the body
    quickwit.faults.delay = 30                        # seconds before each reply
    quickwit.faults.meanwhile = publish               # called between working out a reply and sending it
    with quickwit.faults.hold() as hold:              # replies stop halfway until the block ends
        caller = host.start("clickwit-udf", "events")
        ...
        hold.wait()                                   # returns once a reply is being held

Ready bytes. On 0.8.2, `serve_file(query, path)` answers `query` with a file of little-endian 64-bit ids, through
sendfile, so 100M ids cost nearly no CPU. The index must exist and may be empty. Faults apply here too.

The server runs on threads of the calling process. `tests/test_quickwit_standin.py` holds it to what real servers said.
"""

import os
import uuid

from testbed.quickwit.mapping import field, index_config
from testbed.quickwit.real import RealQuickwit
from testbed.quickwit.server import RELEASES, StandIn

__all__ = [
    "QUICKWITS",
    "RELEASES",
    "SERVERS",
    "URL",
    "RealQuickwit",
    "StandIn",
    "field",
    "index_config",
    "is_old",
    "open_server",
    "unique_name",
]

URL = os.environ.get("QUICKWIT_URL", "")
# Where the tests that inject no fault run.
SERVERS = (*RELEASES, "real") if URL else RELEASES
# The same, as tests of several engines name them.
QUICKWITS = tuple(f"quickwit-{name}" for name in SERVERS)


def open_server(name: str) -> StandIn | RealQuickwit:
    """One of `SERVERS`."""
    return RealQuickwit(URL) if name == "real" else StandIn(name)


def is_old(name: str) -> bool:
    """Whether one of `SERVERS` or of `QUICKWITS` is of the release 0.8."""
    return "0.8." in (RealQuickwit(URL).version if name.endswith("real") else name)


def unique_name() -> str:
    """A name for an index that keeps it from a real server's other indexes."""
    return f"clickwit-test-{uuid.uuid4().hex}"
