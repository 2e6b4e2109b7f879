import pytest

from testbed.quickwit import RELEASES, StandIn, index_config
from tests.windows import fox


@pytest.fixture(params=RELEASES)
def quickwit(request, host):
    """Ten slices of 100 s, each one split. Every tenth second has a document, whose id is that second."""
    with StandIn(request.param) as server:
        server.create_index(index_config("events"))
        for start in range(0, 1000, 100):
            server.ingest("events", (fox(seconds, seconds) for seconds in range(start, start + 100, 10)))
        host.source(**server.source("events"), time_slice="100s", ttl="1h")
        yield server
