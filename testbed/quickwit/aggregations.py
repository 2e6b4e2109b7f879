"""The aggregations that can carry ids out, with each release's limits and rounding."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import Any

from testbed.quickwit.index import Refusal, Split
from testbed.quickwit.mapping import Json, element_type

Matches = Sequence[tuple[Split, Collection[int]]]
KEY_TYPES = {"text": "str", "datetime": "dt"}


def interval_millis(request: Json) -> int:
    return int(request["fixed_interval"].removesuffix("s")) * 1000


class Aggregator:
    """Answers one request's `aggs`."""

    def __init__(self, old: bool, bucket_limit: int) -> None:
        self.old = old
        self.bucket_limit = bucket_limit
        self.buckets = 0
        # None unless the request lists values, as opposed to measuring them.
        self.ids: int | None = None

    def run(self, requests: Json, matches: Matches) -> Json:
        results = {name: self.one(request, matches) for name, request in requests.items()}
        if self.buckets > self.bucket_limit:
            counts = f"Limit: {self.bucket_limit}, Current: {self.buckets}"
            raise Refusal(500, f"internal error: `Aborting aggregation because bucket limit was exceeded. {counts}`")
        return results

    def one(self, request: Json, matches: Matches) -> Json:
        [kind] = request.keys() - {"aggs"}
        if kind in ("min", "max"):
            return self.extreme(kind, request[kind]["field"], matches)
        if kind == "terms":
            return self.terms(request[kind], matches)
        if kind == "date_histogram":
            return self.date_histogram(request[kind], request.get("aggs", {}), matches)
        if kind == "composite" and not self.old:
            return self.composite(request[kind], matches)
        raise Refusal(400, f"invalid aggregation request: unknown variant `{kind}`")

    def column(self, split: Split, path: str) -> list[list[Any]]:
        mapping = split.index.fields.get(path)
        if mapping is None and not self.old:
            raise Refusal(400, f'Invalid argument: Field "{path}" does not exist')
        if mapping is not None and not mapping["fast"]:
            if self.old:
                raise Refusal(500, f'internal error: `Field "{path}" is not configured as fast field`')
            raise Refusal(400, f'Invalid argument: Field "{path}" is not configured as a fast field')
        return split.column(path)

    def values(self, split: Split, path: str, numbers: Collection[int]) -> Iterator[Any]:
        column = self.column(split, path)
        return (value for number in numbers for value in column[number])

    def extreme(self, kind: str, path: str, matches: Matches) -> Json:
        values = [value for split, numbers in matches for value in self.values(split, path, numbers)]
        if not values:
            return {"value": None}
        unit = 1e6 if matches[0][0].index.fields[path]["type"] == "datetime" else 1.0
        return {"value": (min(values) if kind == "min" else max(values)) * unit}

    def terms(self, request: Json, matches: Matches) -> Json:
        counts: Counter[Any] = Counter()
        for split, numbers in matches:
            found = Counter(self.values(split, request["field"], numbers))
            # On 0.8, integers that round to the same double overwrite each other.
            counts.update({float(k) if isinstance(k, int) else k: n for k, n in found.items()} if self.old else found)
        order = request.get("order", {}).get("_key")
        buckets = sorted(counts.items(), reverse=order == "desc") if order else counts.most_common()
        size = request.get("size", 10)
        kept = [{"key": key, "doc_count": count} for key, count in buckets[:size]]
        self.buckets += len(kept)
        if size > 1:
            self.ids = (self.ids or 0) + len(kept)
        result = {"buckets": kept, "sum_other_doc_count": sum(count for _, count in buckets[size:])}
        return result if order else result | {"doc_count_error_upper_bound": 0}

    def date_histogram(self, request: Json, inner: Json, matches: Matches) -> Json:
        step = interval_millis(request)
        slices: dict[int, dict[Split, list[int]]] = defaultdict(lambda: defaultdict(list))
        for split, numbers in matches:
            column = self.column(split, request["field"])
            for number in numbers:
                for time in column[number]:
                    slices[time // step * step][split].append(number)
        self.buckets += len(slices)
        self.ids = self.ids or 0
        buckets = []
        for start, found in sorted(slices.items()):
            results = {name: self.one(each, [*found.items()]) for name, each in inner.items()}
            buckets.append({"key": float(start), "doc_count": sum(map(len, found.values())), **results})
        return {"buckets": buckets}

    def composite(self, request: Json, matches: Matches) -> Json:
        sources = {name: spec for source in request["sources"] for name, spec in source.items()}
        counts: Counter[tuple[Any, ...]] = Counter()
        types: dict[str, str] = {}
        for split, numbers in matches:
            parts = []
            for name, spec in sources.items():
                [(kind, options)] = spec.items()
                column = self.column(split, options["field"])
                types[name] = element_type(split.index.fields[options["field"]])
                # A value is wrapped in a tuple, so that a missing one, the empty tuple, sorts first.
                rows: list[list[tuple[Any, ...]]] = [[(value,) for value in column[number]] for number in numbers]
                if kind == "date_histogram":
                    step = interval_millis(options)
                    rows = [[(time // step * step,) for (time,) in row] for row in rows]
                parts.append([row or [()] for row in rows] if options.get("missing_bucket") else rows)
            counts.update(key for row in zip(*parts, strict=True) for key in product(*row))
        keys = sorted(counts)
        if "after" in request:
            typed = [request["after"][name].split(":", 1) for name in sources]
            after = tuple(() if kind == "null" else (text if kind == "str" else int(text),) for kind, text in typed)
            keys = [key for key in keys if key > after]
        keys = keys[: request["size"]]
        self.buckets += len(keys)
        self.ids = len(keys)
        named = [{name: part[0] if part else None for name, part in zip(sources, key, strict=True)} for key in keys]
        result: Json = {"buckets": [{"key": n, "doc_count": counts[key]} for n, key in zip(named, keys, strict=True)]}
        if keys:
            result["after_key"] = {
                name: "null:" if value is None else f"{KEY_TYPES.get(types[name], types[name])}:{value}"
                for name, value in named[-1].items()
            }
        return result
