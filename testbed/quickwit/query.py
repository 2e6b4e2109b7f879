"""Queries as trees, and the documents of a split that each matches, with their BM25 scores."""

from __future__ import annotations

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass
from typing import Any

from testbed.quickwit.index import Refusal, Split, as_term, millis, tokens, values_at
from testbed.quickwit.mapping import element_type


class Query:
    """Matches every document."""

    def matches(self, split: Split) -> Set[int]:
        return split.everything

    def scores(self, split: Split) -> dict[int, float]:
        return dict.fromkeys(self.matches(split), 1.0)


class Nothing(Query):
    def matches(self, split: Split) -> Set[int]:
        return set()


@dataclass(frozen=True)
class Exists(Query):
    path: str

    def matches(self, split: Split) -> Set[int]:
        if not split.index.mapping(self.path)["fast"]:
            return {number for number, document in enumerate(split.documents) if values_at(document, self.path)}
        return {number for number, values in enumerate(split.column(self.path)) if values}


@dataclass(frozen=True)
class Range(Query):
    path: str
    gte: Any = None
    gt: Any = None
    lte: Any = None
    lt: Any = None

    def matches(self, split: Split) -> Set[int]:
        mapping = split.index.mapping(self.path)
        kind = element_type(mapping)
        if kind == "text" and split.index.old:
            raise Refusal(400, f"invalid query: range query on `str` field (`{self.path}`) forbidden")

        def bound(value: Any) -> Any:
            try:
                if kind == "text":
                    return value.lower() if mapping["fast"] == {"normalizer": "lowercase"} else value
                if kind == "datetime":
                    unit = 1000 if mapping["fast_precision"] == "seconds" else 1
                    return millis(value) // unit * unit
                if kind == "f64":
                    return float(value)
                least = -(2**63) if kind == "i64" else 0
                if least <= int(value) < least + 2**64:
                    return int(value)
            except ValueError:
                pass
            raise Refusal(400, f"invalid query: expected a `{kind}` search value for field `{self.path}`")

        values, numbers = split.ordered(self.path)
        start, end = 0, len(values)
        if self.gte is not None:
            start = bisect_left(values, bound(self.gte))
        if self.gt is not None:
            start = bisect_right(values, bound(self.gt))
        if self.lte is not None:
            end = bisect_right(values, bound(self.lte))
        if self.lt is not None:
            end = bisect_left(values, bound(self.lt))
        if self.path == split.index.timestamp and (start, end) == (0, len(values)):
            return split.everything
        return set(numbers[start:end])


@dataclass(frozen=True)
class Term(Query):
    """A word, a phrase, or with `prefix` the start of either."""

    path: str
    text: str
    prefix: bool = False
    slop: int = 0
    # How many of the words with the prefix are taken, in their order. The others are dropped without a sign.
    expansions: int | None = None

    def matches(self, split: Split) -> Set[int]:
        mapping = split.index.mapping(self.path)
        if element_type(mapping) != "text":
            return Range(self.path, gte=self.text, lte=self.text).matches(split)
        if not (wanted := tokens(mapping, self.text if self.prefix else as_term(mapping, self.text))):
            return set()
        postings, words = split.postings(self.path), split.words(self.path)
        *head, tail = wanted
        ends = {word for word in postings if word.startswith(tail)} if self.prefix else {tail} & postings.keys()
        if head and (self.expansions or 0) > 1_000_000:
            raise MemoryError("Quickwit reserves 2 KB for each expansion that is allowed, and its process ends")
        ends = set(sorted(ends)[: self.expansions if head or split.index.old else None])
        found = postings[tail] if ends == {tail} else set().union(*(postings[word] for word in ends))
        if not head:
            return found
        if self.slop and len(head) > 1:
            raise NotImplementedError("the stand-in has slop only for two words")

        def has_phrase(text: list[str]) -> bool:
            if self.slop:
                firsts, seconds = ([at for at, word in enumerate(text) if word == one] for one in wanted)
                return any(abs(second - first - 1) <= self.slop for first in firsts for second in seconds)
            return any(text[at] in ends and text[at - len(head) : at] == head for at in range(len(head), len(text)))

        return {number for number in found if has_phrase(words[number])}

    def scores(self, split: Split) -> dict[int, float]:
        mapping, found = split.index.mapping(self.path), self.matches(split)
        if element_type(mapping) != "text" or self.prefix or not found:
            return dict.fromkeys(found, 1.0)
        words, first = split.words(self.path), tokens(mapping, self.text)[0]
        rarity = math.log(1 + (len(words) - len(found) + 0.5) / (len(found) + 0.5))
        usual = sum(map(len, words)) / len(words)

        def score(text: list[str]) -> float:
            times, length = text.count(first), len(text) if mapping["fieldnorms"] else 1
            return rarity * 2.2 * times / (times + 1.2 * (0.25 + 0.75 * length / usual))

        return {number: score(words[number]) for number in found}


@dataclass(frozen=True)
class Regex(Query):
    path: str
    pattern: str

    def matches(self, split: Split) -> Set[int]:
        if split.index.old:
            raise Refusal(400, "unknown variant `regexp`")
        flags = 0 if split.index.mapping(self.path)["tokenizer"] in ("raw", "whitespace") else re.IGNORECASE
        postings = split.postings(self.path)
        return set().union(*(postings[word] for word in postings if re.fullmatch(self.pattern, word, flags)))


@dataclass(frozen=True)
class Boost(Query):
    query: Query
    weight: float

    def matches(self, split: Split) -> Set[int]:
        return self.query.matches(split)

    def scores(self, split: Split) -> dict[int, float]:
        return {number: score * self.weight for number, score in self.query.scores(split).items()}


@dataclass(frozen=True)
class Bool(Query):
    must: tuple[Query, ...] = ()
    should: tuple[Query, ...] = ()
    must_not: tuple[Query, ...] = ()
    filter: tuple[Query, ...] = ()

    def matches(self, split: Split) -> Set[int]:
        needed = [query.matches(split) for query in self.must + self.filter]
        optional = [query.matches(split) for query in self.should]
        if optional and not needed:
            needed = [set().union(*optional)]
        # 0.8 takes an exclusion from all documents only if it stands alone.
        if not needed and len(self.must_not) > 1 and split.index.old:
            return set()
        found, *others = sorted(needed, key=len) or [split.everything]
        for other in others:
            found = found if other is split.everything else found & other
        for query in self.must_not:
            found = found - query.matches(split)
        return found

    def scores(self, split: Split) -> dict[int, float]:
        total: Counter[int] = Counter()
        for query in self.must + self.should:
            total.update(query.scores(split))
        return {number: total[number] for number in self.matches(split)}
