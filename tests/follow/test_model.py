"""A short run of the model test. `python -m testbed.follow` is the long one."""

import pytest

from testbed.follow.model import Model
from testbed.follow.table import ENGINES
from testbed.quickwit import QUICKWITS

PLAIN, REPLACING = ENGINES


@pytest.mark.parametrize(
    ("engine", "table", "seed"),
    [("tantivy", PLAIN, 1), ("opensearch", REPLACING, 2), *((name, PLAIN, 3) for name in QUICKWITS[1:])],
)
def test_every_search_agrees_with_plain_sql(cluster, host, indexes, engine, table, seed):
    done = Model(cluster, host, indexes.new(*engine.split("-")), seed, table).run(15)
    assert done.total() >= 15 and len(done) > 5
