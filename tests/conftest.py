import gc
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from testbed import elasticsearch
from testbed.bridge import Bridge
from testbed.engines import Engines
from testbed.product import Host
from testbed.ready import ReadyEngine
from tests.elasticsearch import applies

# These take longest, so they begin first, and no worker is left with one of them when the others are done.
LONGEST = ["test_sql_faults", "test_contract", "test_slices", "test_faults", "test_tables", "test_doctor"]

# Quickwit's stand-in holds millions of small objects, which the collector would go through again and again.
gc.set_threshold(20_000)


def pytest_collection_modifyitems(config, items):
    if elasticsearch.RELEASE:
        config.hook.pytest_deselected(items=[item for item in items if not applies(item.nodeid)])
        items[:] = [item for item in items if applies(item.nodeid)]
    items.sort(key=lambda item: LONGEST.index(item.path.stem) if item.path.stem in LONGEST else len(LONGEST))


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


@pytest.fixture
def bridges(tmp_path, host):
    """Starts a bridge with a cache of its own, on the sources that `host` has at that moment."""
    with ExitStack() as running:

        def start(*args, **options):
            own = Host(Path(tempfile.mkdtemp(dir=tmp_path)))
            for table, keys in host.tables.items():
                if table not in ("cache", "log"):
                    own.set(table, **keys)
            return running.enter_context(Bridge(own, *args, **options))

        yield start


@pytest.fixture
def new_host(tmp_path):
    return lambda: Host(Path(tempfile.mkdtemp(dir=tmp_path)))
