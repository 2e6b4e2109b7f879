"""What a query does with its matches. Each shape is asked of every contender, and gives rows that can be compared."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benches.logs.queries import Json, Search
from testbed.deployment import literal

Rows = list[list[str]]


@dataclass(frozen=True)
class Shape:
    name: str
    # `{}` stands for the condition.
    sql: str
    # What OpenSearch is asked beside the query, and how its reply becomes the same rows. It has no join.
    request: Json | None = None
    read: Callable[[Any], Rows] = lambda _: []


COUNT = Shape(
    "count",
    "SELECT count() FROM logs WHERE {}",
    {"size": 0, "track_total_hits": True},
    lambda reply: [[str(reply["hits"]["total"]["value"])]],
)
GROUPS = Shape(
    "GROUP BY",
    "SELECT ServiceName, count() FROM logs WHERE {} GROUP BY ServiceName ORDER BY ServiceName",
    {"size": 0, "aggs": {"by": {"terms": {"field": "ServiceName", "size": 100, "order": {"_key": "asc"}}}}},
    lambda reply: [[group["key"], str(group["doc_count"])] for group in reply["aggregations"]["by"]["buckets"]],
)
LATEST = Shape(
    "latest 100",
    "SELECT clickwit_id, ServiceName, Body FROM logs WHERE {} ORDER BY Timestamp DESC LIMIT 100",
    {"size": 100, "sort": {"Timestamp": "desc"}, "track_total_hits": False},
    lambda reply: [
        [hit["_id"], hit["_source"]["ServiceName"], hit["_source"]["Body"]] for hit in reply["hits"]["hits"]
    ],
)
TRACES = Shape(
    "trace join",
    "SELECT ServiceName, count() FROM logs WHERE SeverityText = 'ERROR' "
    "AND TraceId IN (SELECT TraceId FROM logs WHERE {}) GROUP BY ServiceName ORDER BY ServiceName",
)
BEST = Shape("top 100", "", {"size": 100, "track_total_hits": False}, LATEST.read)


def in_window(search: Search, condition: str) -> str:
    if not search.window:
        return condition
    return f"TimestampTime >= {search.window[0]} AND TimestampTime < {search.window[1]} AND {condition}"


def ours(search: Search) -> str:
    """The search as a condition in SQL."""
    if not search.window:
        return f"match_logs({literal(search.portable)})"
    since, until = search.window
    return in_window(search, f"match_logs_between({literal(search.portable)}, {since}, {until})")


def our_best(search: Search) -> str:
    """The rows of the best 100 matches, as `sql/ranked_rows.sql` reads them."""
    since, until = search.window or (0, 0)
    return f"""WITH (SELECT clickwit_top_logs({literal(search.portable)}, 0, {since}, {until}, 100).id) AS best
        SELECT clickwit_id, ServiceName, Body FROM logs
        WHERE match_logs(concat('clickwit_id:IN [0 ', arrayStringConcat(best, ' '), ']'))
            AND has(best, clickwit_id)
        ORDER BY indexOf(best, clickwit_id)"""


def dsl(search: Search) -> Json:
    if not search.window:
        return search.dsl
    times = {"Timestamp": {"gte": search.window[0] * 1000, "lt": search.window[1] * 1000}}
    return {"bool": {"must": search.dsl, "filter": {"range": times}}}
