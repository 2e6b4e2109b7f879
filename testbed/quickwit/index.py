"""The stand-in's data: indexes, their immutable splits, and the columns and postings built from those on demand."""

from __future__ import annotations

import re
import unicodedata
import uuid
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import count
from typing import Any

from testbed.quickwit.mapping import Json, element_type, leaves, with_defaults

WORD = re.compile(r"[^\W_]+")
# Enough of the tokenizer that `clickwit follow` defines, and of the letters that it folds, for the tests' texts.
OWN_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]|(?:[^\W_\u3040-\u9fff\uac00-\ud7af]|[\u0300-\u036f])+")
LATIN = re.compile(r"[\u00c0-\u024f\ufb00-\ufb06\uff10-\uff5a]")
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)")
LONGEST_TOKEN = 254
SERIAL = count()


class Refusal(Exception):
    """Ends a request with an error status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def millis(moment: str | float) -> int:
    """Unix milliseconds, from RFC 3339 or from a number of seconds or of milliseconds."""
    if isinstance(moment, str) and not moment.isdigit():
        nanos = (datetime.fromisoformat(moment) - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1) * 1000
        # Quickwit holds 64 bits of nanoseconds, and a time beyond them wraps around.
        return ((nanos + 2**63) % 2**64 - 2**63) // 10**6
    number = float(moment)
    return round(number if number > 1e10 else number * 1000)


def tokens(mapping: Json, text: str) -> list[str]:
    if mapping["tokenizer"] == "clickwit_words":
        return [LATIN.sub(lambda found: to_ascii(found[0]), word) for word in OWN_WORD.findall(text.lower())]
    if mapping["tokenizer"] == "whitespace":
        return re.findall(r"[^ \t\n\f\r]+", text)
    words = [text] if mapping["tokenizer"] == "raw" else WORD.findall(text.lower())
    return [word for word in words if len(word.encode()) <= LONGEST_TOKEN]


def as_term(mapping: Json, text: str) -> str:
    """In a map, text that spells a time becomes that second, which is no text that a prefix or a pattern finds."""
    return f"\0{millis(text) // 1000}" if "in_map" in mapping and TIME.fullmatch(text) else text


def to_ascii(letter: str) -> str:
    return unicodedata.normalize("NFKD", letter.casefold()).encode("ascii", "ignore").decode() or letter


def values_at(document: Json, path: str) -> list[Any]:
    found: Any = document
    while path and found:
        # A key of a map may have dots in it.
        name, _, path = (path, "", "") if path in found else path.partition(".")
        found = found.get(name)
    return [] if path or found is None else found if isinstance(found, list) else [found]


class Split:
    def __init__(self, index: Index, documents: list[Json]) -> None:
        self.id = f"{next(SERIAL):010}{uuid.uuid4().hex[:16].upper()}"
        self.index = index
        self.documents = documents
        self.lost = False
        self.everything = frozenset(range(len(documents)))
        self.column = cache(self._column)
        self.ordered = cache(self._ordered)
        self.words = cache(self._words)
        self.postings = cache(self._postings)
        times = [values[0] // 1000 for values in self.column(index.timestamp)] if index.timestamp else []
        self.time_range = (min(times), max(times)) if times else None

    def overlaps(self, since: int | None, until: int | None) -> bool:
        if self.time_range is None:
            return True
        return (since is None or since <= self.time_range[1]) and (until is None or self.time_range[0] < until)

    def _column(self, path: str) -> list[list[Any]]:
        """Each document's values as the fast field holds them. Times are milliseconds."""
        mapping = self.index.fields.get(path, {"type": "u64"})
        rows = [values_at(document, path) for document in self.documents]
        if element_type(mapping) == "datetime":
            unit = 1000 if mapping["fast_precision"] == "seconds" else 1
            return [[millis(value) // unit * unit for value in row] for row in rows]
        if element_type(mapping) == "text":
            fold = str.lower if mapping["fast"] == {"normalizer": "lowercase"} else str
            return [[fold(value) for value in row if len(value.encode()) <= LONGEST_TOKEN] for row in rows]
        return rows

    def _ordered(self, path: str) -> tuple[list[Any], list[int]]:
        """A field's values in order, and the document of each."""
        pairs = sorted((value, number) for number, row in enumerate(self.column(path)) for value in row)
        return [value for value, _ in pairs], [number for _, number in pairs]

    def _words(self, path: str) -> list[list[str]]:
        mapping = self.index.mapping(path)
        analyse = cache(lambda *texts: [word for text in texts for word in tokens(mapping, as_term(mapping, text))])
        return [analyse(*values_at(document, path)) for document in self.documents]

    def _postings(self, path: str) -> dict[str, set[int]]:
        postings = defaultdict(set)
        for number, words in enumerate(self.words(path)):
            for word in words:
                postings[word].add(number)
        return dict(postings)


class Index:
    def __init__(self, config: Json, old: bool) -> None:
        self.old = old
        self.name: str = config["index_id"]
        self.uid = f"{self.name}:{uuid.uuid4().hex[:26].upper()}"
        # Replaced, never changed, so that a search in flight keeps the splits that it began with.
        self.splits: tuple[Split, ...] = ()
        self.configure(config)

    def configure(self, config: Json) -> None:
        mappings = [with_defaults(mapping) for mapping in config["doc_mapping"]["field_mappings"]]
        self.config = config | {"doc_mapping": config["doc_mapping"] | {"field_mappings": mappings}}
        self.fields = dict(leaves(mappings))
        self.timestamp: str | None = config["doc_mapping"].get("timestamp_field")
        self.default_fields: list[str] = config.get("search_settings", {}).get("default_search_fields", [])

    def publish(self, documents: Iterable[Json], replacing: Iterable[Split] = ()) -> None:
        documents, replaced = list(documents), set(replacing)
        added = [Split(self, documents)] if documents else []
        self.splits = (*(split for split in self.splits if split not in replaced), *added)

    def mapping(self, path: str) -> Json:
        if "." in path and (outer := self.fields.get(path.partition(".")[0])) and outer["type"] == "json":
            return outer | {"type": "text", "fieldnorms": False, "in_map": True}
        if path not in self.fields:
            raise Refusal(400, f"invalid query: field does not exist: `{path}`")
        return self.fields[path]
