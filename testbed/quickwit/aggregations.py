"""The aggregations that can carry ids out, with each release's limits and rounding."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from testbed.quickwit.hits import quick_float
from testbed.quickwit.index import Refusal, Split
from testbed.quickwit.mapping import Json, element_type

Matches = Sequence[tuple[Split, Collection[int]]]
Group = dict[Split, list[int]]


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
        if kind == "stats":
            return self.stats(request[kind]["field"], matches)
        if kind == "terms":
            return self.terms(request[kind], request.get("aggs", {}), matches)
        if kind in ("date_histogram", "histogram"):
            return self.histogram(request[kind], request.get("aggs", {}), matches)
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

    def stats(self, path: str, matches: Matches) -> Json:
        count = sum(1 for split, numbers in matches for _ in self.values(split, path, numbers))
        return {"count": count} | {kind: self.extreme(kind, path, matches)["value"] for kind in ("min", "max")}

    def grouped(self, path: str, key_of: Callable[[Any], Any], matches: Matches) -> dict[Any, Group]:
        groups: dict[Any, Group] = defaultdict(lambda: defaultdict(list))
        for split, numbers in matches:
            column = self.column(split, path)
            for number in numbers:
                for value in column[number]:
                    groups[key_of(value)][split].append(number)
        return groups

    def bucket(self, key: object, group: Group, inner: Json) -> Json:
        results = {name: self.one(each, [*group.items()]) for name, each in inner.items()}
        return {"key": key, "doc_count": sum(map(len, group.values())), **results}

    def terms(self, request: Json, inner: Json, matches: Matches) -> Json:
        counts: Counter[Any] = Counter()
        for split, numbers in matches:
            found = Counter(self.values(split, request["field"], numbers))
            # On 0.8, integers that round to the same double overwrite each other.
            counts.update({self.key(value): count for value, count in found.items()} if self.old else found)
        order = request.get("order", {}).get("_key")
        buckets = sorted(counts.items(), reverse=order == "desc") if order else counts.most_common()
        size = request.get("size", 10)
        if inner:
            groups = self.grouped(request["field"], self.key, matches)
            kept = [self.bucket(key, groups[key], inner) for key, _ in buckets[:size]]
        else:
            kept = [{"key": key, "doc_count": count} for key, count in buckets[:size]]
        self.buckets += len(kept)
        if size > 1:
            self.ids = (self.ids or 0) + (0 if inner else len(kept))
        result = {"buckets": kept, "sum_other_doc_count": sum(count for _, count in buckets[size:])}
        return result if order else result | {"doc_count_error_upper_bound": 0}

    def key(self, value: object) -> object:
        """0.8 makes a double of an integer, and passes it through its JSON parser before it replies."""
        if not self.old or not isinstance(value, int):
            return value
        return float(value) if abs(value) < 10**14 else quick_float(repr(float(value)))

    def histogram(self, request: Json, inner: Json, matches: Matches) -> Json:
        step = request.get("interval") or int(request["fixed_interval"].removesuffix("s")) * 1000
        groups = self.grouped(request["field"], lambda time: time // step * step, matches)
        self.buckets += len(groups)
        self.ids = self.ids or 0
        return {"buckets": [self.bucket(float(start), groups[start], inner) for start in sorted(groups)]}

    def composite(self, request: Json, matches: Matches) -> Json:
        [[(name, source)]] = (each.items() for each in request["sources"])
        path = source["terms"]["field"]
        counts = Counter(value for split, numbers in matches for value in self.values(split, path, numbers))
        buckets: list[tuple[Any, int]] = sorted(counts.items())
        if "after" in request:
            kind, text = request["after"][name].split(":", 1)
            buckets = [each for each in buckets if each[0] > (text if kind == "str" else int(text))]
        elif source["terms"].get("missing_bucket"):
            buckets.insert(0, (None, sum(not split.column(path)[n] for split, numbers in matches for n in numbers)))
        buckets = buckets[: request["size"]]
        result: Json = {"buckets": [{"key": {name: key}, "doc_count": count} for key, count in buckets]}
        if buckets:
            kind = element_type(matches[0][0].index.fields[path]).replace("text", "str")
            result["after_key"] = {name: f"{kind}:{buckets[-1][0]}"}
        return result
