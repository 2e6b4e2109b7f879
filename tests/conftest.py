import pytest

from testbed.engines import Engines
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


@pytest.fixture(scope="session")
def engines(tmp_path_factory):
    with Engines(tmp_path_factory.mktemp("engines")) as engines:
        yield engines
