"""The portable syntax on the indexes that `clickwit follow` creates."""

import itertools

import pytest

from testbed import until
from testbed.product import Failure

ROWS = """VALUES
    (1, 'Café at 0.0.0.0', 'running shoes', 'api', 200, {'http.method': 'GET', 'user': 'ann'}),
    (2, 'Rect(0, 0 - 0, 0) 连接失败', 'a shoe', 'api-2', 500, {'http.method': 'POST'}),
    (3, 'java.io.IOException', '', 'db', 503, {'user': 'GET'})"""
FOUND = {
    "cafe 0.0.0.0": [1],
    "连接 OR *Exception": [2, 3],
    "shoes": [1, 2],
    "api": [],
    "service:api": [1],
    "service:api* -status:<500": [2],
    "attrs.http.method:GET": [1],
    "attrs.http.method:*": [1, 2],
    "attrs.http.method:P* OR attrs.user:/a.n|x/": [1, 2],
    "attrs.user:IN [GET bob]": [3],
    "NOT attrs.absent:*": [1, 2, 3],
}


@pytest.mark.parametrize("engine", ["tantivy", "opensearch"])
def test_text_filters_and_maps_are_searched_alike(scene, engine):
    scene.table(
        "id UInt64, Body String, title String, service String, status UInt16, attrs Map(String, String)",
        "MergeTree ORDER BY id",
    )
    scene.insert(ROWS)
    scene.init(engine, text=["Body", "title"])
    scene.edit("[source.logs]\n", '[source.logs]\nanalysis = { title = "english" }\n')
    if "portable" not in scene.host.config.read_text():
        scene.edit("[source.logs]\n", '[source.logs]\nsyntax = "portable"\n')
    scene.once()
    assert {query: scene.ids(query) for query in FOUND} == FOUND
    assert scene.ids("status>=500") == scene.ids("status:>=500") == [2, 3]
    for query in ["attrs.user:>a", "attrs:GET"]:
        with pytest.raises(Failure, match="map"):
            scene.ids(query)


@pytest.mark.parametrize("engine", ["tantivy", "opensearch"])
def test_a_filter_is_exact(scene, engine):
    scene.table("id UInt64, Body String, tenant String, attrs Map(String, String)", "MergeTree ORDER BY id")
    scene.insert("VALUES (1, 'tv', 'acme', {'env': 'prod'}), (2, 'television', 'ACME', {'env': 'not prod'})")
    scene.init(engine, '--set=synonyms=[["tv", "television"]]', text=["Body", "attrs"])
    scene.once()
    scene.edit("[source.logs]\n", '[source.logs]\nfilter = "*"\n')
    filters = ["*", "tenant:acme", "tenant=acme", "tenant:ac*", "attrs.env:prod", "tv"]
    for before, text in itertools.pairwise(filters):
        assert scene.ids(before) == scene.ids("*") == ([1, 2] if before == "*" else [1])
        assert before != "*" or all(scene.ids(query) == [1, 2] for query in filters)
        scene.edit(f'filter = "{before}"', f'filter = "{text}"')
    assert scene.ids("*") == [1]


def test_an_answer_that_counts_from_now_is_not_kept(scene):
    scene.table("id UInt64, Body String, ts DateTime", "MergeTree ORDER BY id")
    scene.insert("VALUES (1, 'disk', now() + INTERVAL 1 HOUR + 8), (2, 'disk', now() + INTERVAL 1 DAY)")
    scene.init(lags=False)
    queries = ["ts:>now+1h", "ts > now+1h", 'clickwit_plain("disk ts:>now+1h")']
    scene.once()
    assert [scene.ids(query) for query in ["ts:>now", "ts:<now+2h"]] == [[1, 2], [1]]
    until(lambda: all(scene.ids(query) == [2] for query in queries), 60)
