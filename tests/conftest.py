import pytest

from testbed.product import Host
from testbed.ready import ReadyEngine


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path / "host")


@pytest.fixture
def ready(tmp_path, host):
    """An engine that is `host`'s source `events`, over three shards. The query `q` gives the ids below 3,000."""
    with ReadyEngine(tmp_path / "ready") as engine:
        engine.answer("q", reversed(range(3000)))
        engine.serve(host)
        yield engine
