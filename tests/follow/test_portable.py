"""The portable syntax on the indexes that `clickwit follow` creates."""

import pytest

from testbed.deployment import examples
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
    assert scene.ids("status>=500") == [] and scene.ids("status:>=500") == [2, 3]
    assert "after its name: `status:>=500`" in scene.host.cli("explain", "logs", "status>=500")
    for query in ["attrs.user:>a", "attrs:GET"]:
        with pytest.raises(Failure, match="map"):
            scene.ids(query)


def test_the_manuals_remedies_for_colour_codes_and_pasted_commands_work(scene):
    scene.table("id UInt64, message String", "MergeTree ORDER BY id")
    scene.insert(r"VALUES (1, '\x1b[1;31mERROR\x1b[0m in ls -la'), (2, 'ls')")
    [add] = [statement for statement in examples("docs/queries.md") if "ADD COLUMN" in statement]
    for table in ("logs_local", "logs"):
        scene.cluster.everywhere(add.replace("TABLE logs", f"TABLE {table}"))
    scene.init(text=["plain"])
    scene.once()
    assert scene.ids("error") == [1]
    assert [scene.host.cli("search", "logs", "--plain", box).split() for box in ("ls -la", '"ls -la')] == [["2"], ["1"]]
