"""Each engine's own syntax gives every match, or an error."""

import itertools
import json
import string

import pytest

from testbed import elasticsearch
from testbed.product import Failure
from testbed.quickwit import QUICKWITS

NEAR = ["erro" + "".join(pair) for pair in itertools.product(string.ascii_lowercase + string.digits, repeat=2)]
PHRASES = [{"id": number, "body": f"user {word}"} for number, word in enumerate(NEAR)]
OPERANDS = [{"id": number, "body": body} for number, body in enumerate(["disk w1", "disk w2", "w1 w2", "OR (a||b)"])]


def test_opensearch_expands_past_its_default_of_50_words(host, index):
    index("opensearch-standard", PHRASES[:200], syntax="native", allow_dsl=True)
    dsl = [
        {"fuzzy": {"body": "erroaa"}},
        {"bool": {"filter": [{"match": {"body": {"query": "erroaa", "fuzziness": 2}}}]}},
        {"multi_match": {"query": "erroaa", "fuzziness": 2}},
        {"match_phrase_prefix": {"body": "user erro"}},
        {"multi_match": {"query": "user erro", "type": "phrase_prefix", "fields": ["body"]}},
        {"simple_query_string": {"query": "erroaa~2"}},
        {"span_multi": {"match": {"fuzzy": {"body": "erroaa"}}}},
    ]
    for query in ["erroaa~2", "body:(user erroaa~)", *map(json.dumps, dsl)]:
        assert len(host.ids(query)) == 200, query
    assert len(host.ids(json.dumps({"fuzzy": {"body": {"value": "erroaa", "max_expansions": 7}}}))) == 7
    host.source(filter="erroaa~2")
    assert len(host.ids("user")) == 200


def test_opensearch_fails_where_its_own_syntax_would_stop_at_1024_words(host, index):
    index("opensearch-standard", PHRASES, syntax="native")
    host.source(allow_dsl=True)
    simple = json.dumps({"simple_query_string": {"query": "a/b erroaa~2", "fields": ["body"]}})
    for query in ["body:erroaa~2", "user -erroaa~2", simple]:
        if elasticsearch.RELEASE.startswith("8."):
            # Its limit grows with its heap, and is above the number of these words.
            assert len(host.ids(query)) == (0 if "-" in query else len(NEAR))
            continue
        with pytest.raises(Failure, match="takes all words of a fuzzy term"):
            host.ids(query)


@pytest.mark.parametrize("engine", ["embedded", "opensearch", "opensearch-standard", *QUICKWITS])
def test_the_portable_syntax_expands_without_a_limit(host, index, engine):
    index(engine, PHRASES)
    for query in ["erro*", ".erro*", *['"user erro"*', "erroaa~2", "*rro??"] * (not engine.startswith("quickwit"))]:
        assert len(host.ids(query)) == len(NEAR), query


@pytest.mark.parametrize("engine", QUICKWITS)
@pytest.mark.parametrize("syntax", ["native", "portable"])
def test_quickwit_is_not_sent_a_phrase_prefix_that_it_would_cut_short(host, index, engine, syntax):
    index(engine, PHRASES[:60], syntax=syntax)
    assert len(host.ids('"user" erro*')) == 60
    with pytest.raises(Failure, match="every match of a phrase's prefix"):
        host.ids('"user erro"*')


def test_the_embedded_engine_reads_each_operator_or_refuses_it(host, index):
    index("embedded-format-1", OPERANDS, syntax="native")
    found = {
        (1,): ["disk !w1", "disk && !w1", "disk ! w1", "disk AND\tNOT(w1)", "disk !body:w1", "disk !(w1)"],
        (0, 1, 2): ["w1 || w2", "w1||w2", "w1 | w2", "w1 OR\nw2", "w1\tOR\tw2", "w1 OR(w2)", '(w1)OR"w2"'],
        (2,): ["w1&&w2", "w1\u2003w2", "body:w1\nbody:w2", "'w1 w2'"],
        (3,): ['"OR (a||b)"', "body:/(a||b)/", r"OR\ \(a"],
    }
    for ids, queries in found.items():
        for query in queries:
            assert host.ids(query) == list(ids), query
    for query in ["body:!w1", "disk != w1", "body!=w1", "d?sk", "w1 ||", "disk |w1"]:
        with pytest.raises(Failure, match="bad query"):
            host.ids(query)


def test_the_embedded_engine_limits_depth_and_not_parentheses(host, index):
    index("embedded-format-1", OPERANDS, syntax="native")
    # Stack for each parenthesis would not fit into this much address space.
    host.prefix = ["prlimit", f"--as={600 << 20}", "env", "MALLOC_ARENA_MAX=1"]
    assert host.ids(" OR ".join(["(w1)", "(w2)"] * 10_000)) == [0, 1, 2]
    assert host.ids("(w1 body:" * 64 + "w2" + ")" * 64) == [2]
    for query in ["(" * 65 + "w1" + ")" * 65, "NOT " * 30_000 + "w1", '(")" ' * 30_000, "n:>a' " + "(" * 30_000 + "'"]:
        with pytest.raises(Failure, match="bad query"):
            host.ids(query)
