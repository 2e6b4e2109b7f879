"""Each kind of search at three frequencies, written for clickwit, for ClickHouse's text index and for OpenSearch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from benches.logs.stage import LOGS

Json = dict[str, object]
# The last day.
WINDOW = (LOGS.start + LOGS.seconds - 86400, LOGS.start + LOGS.seconds)


@dataclass(frozen=True)
class Words:
    """Words of one line of `testbed.logs`, apart from `other`, which is of a line that is about as frequent."""

    first: str
    second: str
    # About half of both lines have this word.
    sometimes: str
    other: str
    misspelt: str
    wildcard: str
    regex: str


FREQUENCIES = {
    "rare": Words("checksum", "mismatch", "quarantined", "deadlock", "cheksum", "*segmentexc*", "corrupt.+exception"),
    "middling": Words("connection", "timeout", "retrying", "throttled", "conection", "*readexc*", "socket.+exception"),
    "common": Words("request", "completed", "cached", "evicted", "reqest", "*routehand*", "http.+handler"),
}


@dataclass(frozen=True)
class Search:
    kind: str
    frequency: str
    portable: str
    # Equal conditions for ClickHouse, of which the fastest counts.
    sql: list[str]
    dsl: Json
    window: tuple[int, int] | None = None

    @property
    def is_inexact(self) -> bool:
        return self.kind in ("wildcard", "slop", "regular expression", "fuzzy")


def has_all(*words: str) -> str:
    return f"hasAllTokens(Body, {list(words)})"


def by_dictionary(condition: str) -> str:
    """Finds the words in the text index's own dictionary, and then the rows through the index."""
    words = f"SELECT groupUniqArray(token) FROM mergeTreeTextIndex(default, logs, words) WHERE {condition}"
    return f"hasAnyTokens(Body, ({words}))"


def by_pattern(pattern: str) -> str:
    return rf"match(Body, '(?i)\\b({pattern})\\b')"


def searches() -> Iterator[Search]:
    for frequency, words in FREQUENCIES.items():
        for kind, portable, sql, dsl in forms(words):
            yield Search(kind, frequency, portable, sql, dsl, WINDOW if kind == "time window" else None)


def forms(words: Words) -> list[tuple[str, str, list[str], Json]]:
    def term(word: str) -> Json:
        return {"term": {"Body": word}}

    a, b, c, d = words.first, words.second, words.sometimes, words.other
    prefix, inner = a[:6], words.wildcard.strip("*")
    two_of = " OR ".join(has_all(*pair) for pair in combinations((a, c, d), 2))
    # A slop of 2 allows two words between, or the two words swapped.
    near = by_pattern(rf"{a}(\\W+\\w+){{0,2}}\\W+{b}|{b}\\W+{a}")
    is_one_edit = f"length(token) BETWEEN {len(words.misspelt) - 1} AND {len(words.misspelt) + 1}"
    is_one_edit += f" AND damerauLevenshteinDistance(token, '{words.misspelt}') <= 1"
    start = words.regex.split(".+")[0]
    return [
        ("term", a, [has_all(a)], term(a)),
        ("AND", f"{a} {c}", [has_all(a, c)], {"bool": {"must": [term(a), term(c)]}}),
        ("OR", f"{a} OR {d}", [f"hasAnyTokens(Body, {[a, d]})"], {"bool": {"should": [term(a), term(d)]}}),
        (
            "at least N",
            f"2 OF ({a} {c} {d})",
            [f"({two_of})"],
            {"bool": {"should": [term(a), term(c), term(d)], "minimum_should_match": 2}},
        ),
        ("phrase", f'"{a} {b}"', [f"hasPhrase(Body, '{a} {b}')"], {"match_phrase": {"Body": f"{a} {b}"}}),
        (
            "negation",
            f"{a} -{c}",
            [f"{has_all(a)} AND NOT {has_all(c)}"],
            {"bool": {"must": term(a), "must_not": term(c)}},
        ),
        ("time window", a, [has_all(a)], term(a)),
        (
            "prefix",
            f"{prefix}*",
            [by_dictionary(f"startsWith(token, '{prefix}')")],
            {"prefix": {"Body": prefix}},
        ),
        (
            "wildcard",
            words.wildcard,
            [f"Body ILIKE '%{inner}%'", by_dictionary(f"token LIKE '%{inner}%'")],
            {"wildcard": {"Body": words.wildcard}},
        ),
        (
            "slop",
            f'"{a} {b}"~2',
            [f"{has_all(a, b)} AND {near}"],
            {"match_phrase": {"Body": {"query": f"{a} {b}", "slop": 2}}},
        ),
        (
            "regular expression",
            f"/{words.regex}/",
            [by_dictionary(f"startsWith(token, '{start}') AND match(token, '^{words.regex}$')")],
            {"regexp": {"Body": words.regex}},
        ),
        (
            "fuzzy",
            f"{words.misspelt}~1",
            [by_dictionary(is_one_edit)],
            {"fuzzy": {"Body": {"value": words.misspelt, "fuzziness": 1}}},
        ),
    ]
