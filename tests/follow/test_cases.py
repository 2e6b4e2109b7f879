"""Small searches of text as programs write it, in the forms that people type, from `tests/data/search-cases.json`."""

import json

import pytest

from testbed import ROOT, elasticsearch
from testbed.product import Failure
from testbed.quickwit import QUICKWITS, is_old

CASES = json.loads((ROOT / "tests/data/search-cases.json").read_text())
# What a server may refuse, by words of the refusal. It must answer all else as the built-in index does.
SERVERS_LACK = ["as numbers or addresses", "has no field `body.", "needs the term to be one word"]
# The stand-in takes no field with a dot in its name.
QUICKWIT_LACKS = ["a phrase's prefix", "field does not exist: `Events"]


def may_refuse(engine):
    if engine == "opensearch":
        return SERVERS_LACK + ["no pattern but a prefix"] * bool(elasticsearch.RELEASE)
    old = ["needs Quickwit 0.9", "at most 8 letters"] * is_old(engine)
    return [] if engine == "tantivy" else SERVERS_LACK + QUICKWIT_LACKS + old


@pytest.mark.parametrize("engine", ["tantivy", "opensearch", *QUICKWITS])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["searches"][0]["kind"])
def test_each_search_finds_its_rows_or_is_refused(scene, engine, case):
    scene.table(case["columns"], "MergeTree ORDER BY id")
    scene.insert("FORMAT JSONEachRow\n" + "\n".join(map(json.dumps, case["rows"])))
    scene.init(engine, text=case["text"])
    scene.once()
    wrong = {}
    for search in case["searches"]:
        try:
            found = scene.host.cli("search", "logs", *["--plain"] * search["plain"], "--", search["query"])
            found = sorted(map(int, found.split()))
        except Failure as refusal:
            found = search["expect"] if any(words in str(refusal) for words in may_refuse(engine)) else str(refusal)
        if found != search["expect"]:
            wrong[search["query"]] = found
    assert wrong == {}
