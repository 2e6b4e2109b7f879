"""`clickwit_plain` and the recipe for a results page, on a real cluster."""

import json

import pytest

from testbed import ROOT
from testbed.deployment import Deployment
from testbed.product import Host

WEIGHTS = [1, 2]
# For `disk`, each of the first thirty ranks below the one before it.
BODIES = ["Disk " * (30 - n) + "ok " * n for n in range(30)]
BODIES += ["<b>Disk</b> & amp full", "net or \x02tape", r'open C:\Users\"bob" failed']
ROWS = [{"id": n, "category": ["news", "blog", "news"][n % 3], "body": body} for n, body in enumerate(BODIES)]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    host, lines = Host(root / "host"), "".join(json.dumps(row) + "\n" for row in ROWS)
    host.source(engine="tantivy", path=root / "index", syntax="portable", analysis={"category": "keyword"})
    host.source(sharding_key="cityHash64(id)", shard_weights=WEIGHTS)
    host.cli("index", "events", stdin=lines.encode())
    with Deployment(root, WEIGHTS, [host]) as cluster:
        cluster.install()
        cluster.table("events", "id UInt64, category String, body String", "cityHash64(id)")
        cluster.insert("events", f"FORMAT JSONEachRow\n{lines}")
        yield cluster


def run(cluster, recipe, **parameters):
    sql = (ROOT / f"sql/{recipe}.sql").read_text().rstrip(";\n") + " FORMAT JSONEachRow"
    # ClickHouse reads a parameter as a value of TabSeparated.
    escaped = {f"param_{name}": str(value).replace("\\", "\\\\") for name, value in parameters.items()}
    return [json.loads(line) for line in cluster.query(sql, readonly=1, **escaped).splitlines()]


def page(cluster, box, category="", size=50, number=1):
    return run(cluster, "results_page", box=box, category=category, size=size, page=number)


def test_pages_are_ranked_after_the_filter_and_add_up_to_the_facets(cluster):
    pages = [[int(row["id"]) for row in page(cluster, "disk -full", "blog", 4, number)] for number in (1, 2, 3, 4)]
    assert pages == [[1, 4, 7, 10], [13, 16, 19, 22], [25, 28], []]
    facets = "SELECT keys[1], count FROM counts_events(query = clickwit_plain('disk -full'), by = 'category')"
    assert cluster.query(facets).split() == ["blog", "10", "news", "20"]


def test_the_words_are_highlighted_and_the_rest_stays_text(cluster):
    assert {row["html"] for row in page(cluster, "disk amp OR net -tape OR net")} == {
        "&lt;b&gt;<em>Disk</em>&lt;/b&gt; &amp; <em>amp</em> full",
        "<em>net</em> or \x02tape",
    }


@pytest.mark.parametrize(
    ("box", "count"),
    [("", 33), ('"', 33), ("\\", 33), (r'C:\Users\"bob"', 1), ('x") OR tape ("', 1), ("(net:", 1), ('"amp full', 1)],
)
def test_no_text_of_the_box_is_an_error(cluster, box, count):
    assert len(page(cluster, box)) == count


@pytest.mark.parametrize(("text", "count"), [("NULL", 33), (r"'net\xff'", 1), (r"'net\0\n'", 1)])
def test_null_and_bytes_that_are_not_text_are_no_errors_either(cluster, text, count):
    assert int(cluster.query(f"SELECT count() FROM events WHERE search_events(id, clickwit_plain({text}))")) == count
