"""Random portable queries find the same documents on every engine as a naive matcher does."""

import os
import random
import re

import pytest

from testbed.quickwit import QUICKWITS, is_old
from tests.queries.naive import Generator

QUERIES = int(os.environ.get("CLICKWIT_QUERIES", 150))
SEED = int(os.environ.get("CLICKWIT_SEED", 1))
PATTERNS = {"suffix", "wildcard", "regex", "tag pattern"}
# Only the built-in index reads a keyword as a number or an address, and knows the keys of a JSON text.
ON_SERVERS = {"wildcard in a row", "numbers in a tag", "subnet", "json word", "json number"}
QUICKWIT = ON_SERVERS | {"any slop", "very fuzzy", "text exists", "phrase prefix", "box with typos"}
LACKS = {
    "embedded": set(),
    "embedded-format-1": {"wildcard in a row", "json word", "json number"},
    "opensearch": ON_SERVERS,
    "opensearch-standard": ON_SERVERS,
    # Its phrases may match too much, so they have a test of their own. The words of a comparison are a phrase too.
    "redisearch": ON_SERVERS
    | PATTERNS
    | {"any slop", "very fuzzy", "text exists", "tag exists", "tag range", "quoted tag", "box with typos", "box"}
    | {"phrase prefix", "phrase", "another phrase", "slop", "equal", "unequal", "comparison"},
    **{name: QUICKWIT | (PATTERNS | {"fuzzy", "tag range"} if is_old(name) else set()) for name in QUICKWITS},
}


@pytest.mark.parametrize("engine", LACKS)
def test_each_engine_agrees_with_a_naive_matcher(host, index, engine):
    generator = Generator(
        random.Random(SEED), engine in ("embedded", "opensearch"), frozenset(LACKS[engine]), engine == "embedded"
    )
    documents = list(generator.documents(300))
    index(engine, documents)
    wrong, telling = [], 0
    for number in range(QUERIES):
        query, matches = generator.query(number % 3, documents)
        expected = [each["id"] for each in documents if matches(each)]
        # A ranking takes other paths through an engine than a plain search.
        found = sorted(row[0] for row in host.top(query, 1000)) if number % 4 == 0 else host.ids(query)
        if found != expected:
            first = min(set(found) ^ set(expected))
            wrong.append(f"{query}: {len(found)} for {len(expected)}, such as {documents[first]}")
        telling += 0 < len(expected) < len(documents)
    assert not wrong, "\n".join(sorted(wrong, key=len)[:8])
    assert telling > QUERIES / 2


def test_a_phrase_on_redisearch_loses_no_match(host, index):
    generator = Generator(
        random.Random(SEED),
        False,
        frozenset(LACKS["redisearch"] - {"phrase", "slop", "equal", "unequal", "comparison"}),
    )
    documents = list(generator.documents(300))
    index("redisearch", documents)
    found = expected = 0
    for _ in range(QUERIES):
        (first, in_first), (second, in_second) = generator.term(documents), generator.term(documents)
        for query, join in [(f"{first} {second}", all), (f"{first} OR {second}", any)]:
            ids = set(host.ids(query))
            matches = {each["id"] for each in documents if join([in_first(each), in_second(each)])}
            assert ids >= matches, query
            found, expected = found + len(ids), expected + len(matches)
    assert found < 1.02 * expected


@pytest.mark.parametrize("engine", LACKS)
def test_the_text_of_a_line_finds_that_line(host, index, engine):
    rng = random.Random(SEED)
    pieces = [*'""\'()[]{}:*?~^/|&!+-.,;=<>@#$%_“”', *" " * 12, " OR ", " or ", " NOT ", " AND ", "--", " -1", "the"]
    pieces += ["disk", "Full", "0", "x", "café", "连接", "ß", "Ω", "🔥", "e\u0301", "ﬁ", "\u00a0", "\t", "\\", "\u200b"]
    if engine == "redisearch":
        # It lets these be part of a word, while plain text ends a term at them.
        # It also drops the word `not`, so only the operator is left.
        pieces = [piece for piece in pieces if piece not in "“”\u00a0\\" and piece != " NOT "]
    lines = ["".join(rng.choices(pieces, k=rng.randint(0, 14))) for _ in range(QUERIES // 2)]
    if engine == "embedded":
        pieces += [" -la", " tag=a", " n>", " body:", r"\n", r"\u00fc", "\x1b[31m", "getUser", " ts:>now"]
        lines += ["".join(rng.choices(pieces, k=rng.randint(0, 14))) for _ in range(2 * QUERIES)]
    # A dash excludes a phrase. It excludes a word too, unless the index knows that the line has the dash.
    excluding = r'-["“”]' if engine == "embedded" else r"-[^-\d\s]"
    lines = [line for line in lines if not re.search(rf"(^|\s)\(*{excluding}", line)]
    index(engine, [{"id": number, "body": line, "n": 1} for number, line in enumerate(["some text", *lines])])
    search = ["search", "events", "--plain", "--"]
    assert [line for number, line in enumerate(lines, 1) if str(number) not in host.cli(*search, line).split()] == []
