"""Quickwit's REST routes, as 0.8.2 and 0.9.0 answer them."""

from __future__ import annotations

import json
import operator
import uuid
from array import array
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from testbed.quickwit import hits
from testbed.quickwit.aggregations import Aggregator
from testbed.quickwit.index import Index, Refusal, Split
from testbed.quickwit.mapping import Json, element_type
from testbed.quickwit.pruning import is_searched
from testbed.quickwit.query import Bool, Query, Range
from testbed.quickwit.syntax import Parser, from_dsl

BYTES = "application/octet-stream"
STREAM_PARAMETERS = {
    *("query", "search_field", "snippet_fields", "start_timestamp", "end_timestamp"),
    *("fast_field", "output_format", "partition_by_field"),
}


@dataclass
class Request:
    method: str
    path: str
    parameters: dict[str, str]
    headers: dict[str, str]
    body: Json


@dataclass
class Reply:
    body: bytes | Path
    status: int = 200
    content_type: str = "application/json"
    # How many ids it carries. None if the request was not for ids.
    ids: int | None = None
    chunked: bool = False
    # The connection drops in place of the last chunk.
    aborted: bool = False


def json_reply(body: object, status: int = 200, ids: int | None = None) -> Reply:
    return Reply(json.dumps(body).encode(), status, ids=ids)


def window(options: Json) -> tuple[int | None, int | None]:
    since, until = (int(options[key]) if key in options else None for key in ("start_timestamp", "end_timestamp"))
    return since, until


class Api:
    def __init__(self, version: str) -> None:
        self.version = version
        self.old = version.startswith("0.8")
        self.indexes: dict[str, Index] = {}
        self.ready: dict[str, Path] = {}
        self.bucket_limit = 65_000
        # In a cluster, a split's part of a stream is one gRPC message of at most this many bytes.
        self.message_limit = 20 << 20
        self.scrolls: dict[str, tuple[list[hits.Hit], int, int]] = {}

    def answer(self, request: Request) -> Reply:
        route = request.path.removeprefix("/api/v1/").split("/")
        try:
            return self.route(route, request)
        except Refusal as refusal:
            if route[0] == "_elastic":
                error = {"caused_by": None, "reason": str(refusal), "stack_trace": None, "type": None}
                return json_reply({"status": refusal.status, "error": error}, refusal.status)
            return json_reply({"message": str(refusal)}, refusal.status)

    def route(self, route: list[str], request: Request) -> Reply:
        match request.method, route:
            case "GET", ["version"]:
                return json_reply({"build": {"cargo_pkg_version": self.version, "version": f"{self.version}-nightly"}})
            case "GET", ["indexes"]:
                found = self.matching(request.parameters.get("index_id_patterns", "*"))
                return json_reply([self.metadata(index) for index in found])
            case "GET", ["indexes", name]:
                return json_reply(self.metadata(self.named(name)))
            case "GET", ["indexes", name, "splits"]:
                return self.splits(self.named(name), request.parameters)
            case "POST", ["_elastic", "_search", "scroll"]:
                return self.scroll(*self.scrolls[request.body["scroll_id"]])
            case "POST", ["_elastic", patterns, "_search"]:
                return self.elastic_search(patterns, request)
            case "POST", [patterns, "search"]:
                return self.native_search(patterns, request.body)
            case "GET", [name, "search", "stream"] if self.old:
                if unknown := [key for key in request.parameters if key not in STREAM_PARAMETERS]:
                    raise Refusal(400, f"unknown field `{unknown[0]}`")
                try:
                    return self.stream(name, request.parameters)
                except Refusal as refusal:
                    if str(refusal).startswith("failed to parse"):
                        return Reply(f"internal error: `{refusal}`".encode(), 500, BYTES)
                    return Reply(str(refusal).encode(), refusal.status, BYTES)
        raise Refusal(404, "Route not found")

    def named(self, name: str) -> Index:
        if name not in self.indexes:
            raise Refusal(404, f"index `{name}` not found")
        return self.indexes[name]

    def matching(self, patterns: str) -> list[Index]:
        def fits(name: str, sign: str) -> bool:
            return any(
                fnmatchcase(sign + name, each) for each in patterns.split(",") if (each[:1] == "-") == (sign == "-")
            )

        return [index for name, index in [*self.indexes.items()] if fits(name, "") and not fits(name, "-")]

    def metadata(self, index: Index) -> Json:
        version = {"version": self.version[:3]}
        return version | {"index_uid": index.uid, "index_config": index.config | version}

    def splits(self, index: Index, parameters: Json) -> Reply:
        listed = [
            {
                "split_state": "Published",
                "split_id": split.id,
                "index_uid": index.uid,
                "num_docs": len(split.documents),
                "time_range": split.time_range and {"start": split.time_range[0], "end": split.time_range[1]},
            }
            for split in index.splits
            if split.overlaps(*window(parameters))
        ]
        return json_reply({"offset": 0, "size": len(listed), "splits": listed})

    def plan(self, patterns: str, read: Callable[[Index], Query], options: Json) -> list[tuple[Split, Query]]:
        """The splits to search, each with the query as its index reads it."""
        if missing := [
            name for name in patterns.split(",") if "*" not in name and name.lstrip("-") not in self.indexes
        ]:
            raise Refusal(404, f"could not find indexes matching the IDs `{json.dumps(missing)}`")
        searches = []
        since, until = window(options)
        for index in self.matching(patterns):
            query = read(index)
            query.matches(Split(index, []))
            # Without a timestamp field the bounds are ignored, as the stream does.
            if index.timestamp and (since or until):
                query = Bool(must=(query,), filter=(Range(index.timestamp, gte=since, lt=until),))
            searches += [
                (split, query) for split in index.splits if split.overlaps(since, until) and is_searched(split, query)
            ]
        return searches

    def refuse_lost(self, searches: list[tuple[Split, Query]]) -> None:
        for split, _ in searches:
            if split.lost:
                place = f"file:///data/indexes/{split.index.name} for split `{split.id}`"
                raise Refusal(500, f"internal error: `failed to fetch hotcache and footer from {place}`")

    def aggregate(self, searches: list[tuple[Split, Query]], body: Json) -> tuple[int, Json, int | None]:
        """The number of matches, the reply's part for `aggs`, and the ids in it."""
        matches = [(split, query.matches(split)) for split, query in searches]
        aggregator = Aggregator(self.old, self.bucket_limit)
        part = {"aggregations": aggregator.run(body["aggs"], matches)} if body.get("aggs") else {}
        return sum(len(numbers) for _, numbers in matches), part, aggregator.ids

    def native_search(self, patterns: str, body: Json) -> Reply:
        searches = self.plan(patterns, lambda index: Parser(body["query"], index.default_fields, "must").parse(), body)
        self.refuse_lost(searches)
        total, part, ids = self.aggregate(searches, body)
        sort, size = (("_score", True),) if body.get("sort_by") == "_score" else (), body.get("max_hits", 20)
        found = [hits.stored(hit) for hit in hits.page(hits.ordered(tuple(searches), sort), sort, size)] if size else []
        return json_reply({"num_hits": total, "hits": found, "errors": [], **part}, ids=len(found) if size else ids)

    def elastic_search(self, patterns: str, request: Request) -> Reply:
        body, parameters = request.body, request.parameters
        every = self.plan(patterns, lambda index: from_dsl(body.get("query", {"bool": {}}), index.default_fields), {})
        is_strict = parameters.get("allow_partial_search_results") == "false"
        if is_strict and "scroll" in parameters and not self.old:
            raise Refusal(400, "a scroll needs allow_partial_search_results")
        if self.old or is_strict:
            self.refuse_lost(every)
        searches = [(split, query) for split, query in every if not split.lost]
        total, part, ids = self.aggregate(searches, body)
        sort = tuple((name, how["order"] == "desc") for each in body.get("sort", []) for name, how in each.items())
        size = body.get("size", 10)
        ordered = hits.ordered(tuple(searches), sort) if size else []
        # A time is in milliseconds, unless its `format` asks for nanoseconds.
        units = [
            10**6 if how.get("format") == "epoch_nanos_int" else 1
            for each in body.get("sort", [])
            for how in each.values()
        ]
        after = hits.scaled(body.get("search_after", ()), units, operator.floordiv)
        found = [
            hit._replace(values=hits.scaled(hit.values, units, operator.mul))
            for hit in hits.page(ordered, sort, size, after)
        ]
        if "scroll" in parameters:
            part["_scroll_id"] = self.keep_scroll(ordered, size, size)
        wanted = parameters["_source_includes"].split(",") if "_source_includes" in parameters else None
        reply = self.elastic_reply(found, total, wanted, failed=len(every) - len(searches))
        return json_reply(reply | part, ids=len(found) if size else ids)

    def elastic_reply(self, found: list[hits.Hit], total: int, wanted: list[str] | None, failed: int = 0) -> Json:
        listed = [
            {"_index": hit.split.index.name, "_source": hits.stored(hit, wanted)}
            | ({"sort": [value for value in hit.values if value is not None]} if hit.values else {})
            for hit in found
        ]
        counted = {"total": {"value": total, "relation": "eq"}, "hits": listed}
        return {"timed_out": False, "_shards": {"failed": failed}, "hits": counted}

    def keep_scroll(self, ordered: list[hits.Hit], start: int, size: int) -> str:
        name = uuid.uuid4().hex
        self.scrolls[name] = (ordered, start, size)
        return name

    def scroll(self, ordered: list[hits.Hit], start: int, size: int) -> Reply:
        found = ordered[start : start + size]
        following = {"_scroll_id": self.keep_scroll(ordered, start + size, size)}
        return json_reply(self.elastic_reply(found, len(ordered), None) | following, ids=len(found))

    def stream(self, name: str, parameters: dict[str, str]) -> Reply:
        if name not in self.indexes:
            raise Refusal(404, f"could not find indexes matching the IDs `{json.dumps([name])}`")
        if path := self.ready.get(parameters["query"]):
            return Reply(path, 200, BYTES, path.stat().st_size // 8, chunked=True)
        index, path_of_id, path_of_key = (
            self.indexes[name],
            parameters["fast_field"],
            parameters.get("partition_by_field"),
        )
        fields = parameters["search_field"].split(",") if "search_field" in parameters else index.default_fields
        searches = self.plan(name, lambda _: Parser(parameters["query"], fields, "must").parse(), parameters)
        mappings = [index.fields.get(path) for path in (path_of_id, path_of_key) if path]
        types = {element_type(mapping) if mapping and mapping["fast"] else None for mapping in mappings}
        if types not in ({"u64"}, {"i64"}) or any(split.lost for split, _ in searches):
            return Reply(b"", 200, BYTES, 0, chunked=True, aborted=True)
        words, count = array("Q" if types == {"u64"} else "q"), 0
        for split, query in searches:
            ids, numbers, start = split.column(path_of_id), query.matches(split), len(words)
            if path_of_key is None:
                words.extend(value for number in numbers for value in ids[number])
                count = len(words)
            else:
                # Only a document's first key counts, and a document without one is left out.
                keys, frames = split.column(path_of_key), defaultdict[int, list[int]](list)
                for number in numbers:
                    for key in keys[number][:1]:
                        frames[key] += ids[number]
                for key, values in frames.items():
                    words.extend([key, 8 * len(values), *values])
                    count += len(values)
            if 8 * (len(words) - start) > self.message_limit:
                return Reply(words[:start].tobytes(), 200, BYTES, 0, chunked=True, aborted=True)
        if parameters.get("output_format", "csv") == "csv":
            return Reply("".join(f"{word}\n" for word in words).encode(), 200, "text/csv", count, chunked=True)
        return Reply(words.tobytes(), 200, BYTES, count, chunked=True)
