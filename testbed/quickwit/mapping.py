"""Index configurations: as a user writes them, and with the defaults that Quickwit fills in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

Json = dict[str, Any]


def field(name: str, kind: str, **options: object) -> Json:
    """A fast field of type `kind`, such as `u64`, `array<i64>` or `text`. Text is kept whole."""
    defaults: Json = {"tokenizer": "raw"} if "text" in kind else {}
    if kind == "datetime":
        defaults = {"input_formats": ["unix_timestamp", "rfc3339"], "fast_precision": "milliseconds"}
    return {"name": name, "type": kind, "fast": True, **defaults, **options}


def index_config(name: str, fields: Sequence[Json] = (), timestamp_field: str | None = "ts") -> Json:
    """An index of `id` (u64), `ts`, `body` (searched by default) and `fields`, which may replace those."""
    body = {"name": "body", "type": "text", "record": "position", "fieldnorms": True}
    mappings = {each["name"]: each for each in [field("id", "u64"), field("ts", "datetime"), body, *fields]}
    return {
        "version": "0.8",
        "index_id": name,
        "doc_mapping": {"mode": "strict", "field_mappings": [*mappings.values()], "timestamp_field": timestamp_field},
        "indexing_settings": {"commit_timeout_secs": 5, "merge_policy": {"type": "no_merge"}},
        "search_settings": {"default_search_fields": ["body"]},
    }


def element_type(mapping: Json) -> str:
    return str(mapping["type"]).removeprefix("array<").removesuffix(">")


def with_defaults(mapping: Json) -> Json:
    kind = element_type(mapping)
    if kind == "object":
        return mapping | {"field_mappings": [with_defaults(inner) for inner in mapping["field_mappings"]]}
    defaults: Json = {"fast": False, "indexed": True, "stored": True}
    if kind == "text":
        defaults |= {"fieldnorms": False, "record": "basic", "tokenizer": "default"}
        if mapping.get("fast") is True:
            mapping = mapping | {"fast": {"normalizer": "raw"}}
    elif kind == "json":
        defaults |= {"expand_dots": True, "record": "basic", "tokenizer": "raw"}
    elif kind == "datetime":
        defaults |= {"fast_precision": "seconds", "output_format": "rfc3339"}
    else:
        defaults |= {"coerce": True, "output_format": "number"}
    return defaults | mapping


def leaves(mappings: Sequence[Json], prefix: str = "") -> Iterator[tuple[str, Json]]:
    """Each field that holds values, by its dotted path."""
    for mapping in mappings:
        if mapping["type"] == "object":
            yield from leaves(mapping["field_mappings"], f"{prefix}{mapping['name']}.")
        else:
            yield prefix + mapping["name"], mapping
