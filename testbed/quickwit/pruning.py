"""The splits that Quickwit passes over for a query's times and tags, with its mistakes."""

from __future__ import annotations

import re

from testbed.quickwit.index import Split, millis
from testbed.quickwit.query import Bool, Boost, Query, Range, Term


def is_searched(split: Split, query: Query) -> bool:
    return is_late_enough(split, query) and has_tags(split, query, is_negated=False)


def is_late_enough(split: Split, query: Query) -> bool:
    """A lower bound that is excluded counts from the next second."""
    match query:
        case Boost():
            return is_late_enough(split, query.query)
        case Bool():
            return all(is_late_enough(split, part) for part in query.must + query.filter)
        case Range() if query.path == split.index.timestamp and query.gt is not None:
            return split.overlaps(millis(query.gt) // 1000 + 1, None)
    return True


def has_tags(split: Split, query: Query, is_negated: bool) -> bool:
    """Each term of a tag field counts as a whole value, spelled as it was given."""
    mapping = split.index.config["doc_mapping"]
    tags = [*mapping.get("tag_fields", []), *re.findall(r"[\w.]+", mapping.get("partition_key", ""))]
    match query:
        case Boost():
            return has_tags(split, query.query, is_negated)
        case Term() if query.path in tags and (split.index.old or not is_negated):
            return any(str(value) == query.text for row in split.column(query.path) for value in row) != is_negated
        case Bool() if query != Bool():
            needed = query.must + query.filter
            parts = [has_tags(split, part, is_negated) for part in needed or query.should]
            parts += [has_tags(split, part, not is_negated) for part in query.must_not]
            return all(parts) if bool(needed) != is_negated else any(parts)
    return True
