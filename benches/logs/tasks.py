"""What is asked about the matches of a search, written for clickwit and for the text index so that the rows agree."""

from __future__ import annotations

from dataclasses import dataclass

from benches.logs.queries import Search
from testbed.deployment import literal

COLUMNS = "clickwit_id, Timestamp, ServiceName, Body"


@dataclass(frozen=True)
class Task:
    name: str
    # `{view}` stands for a view's parameters, `{call}` for a function's arguments, and `{where}` for `match_logs`.
    ours: str
    # Equal queries over the condition `{where}`, of which the fastest counts.
    theirs: tuple[str, ...]

    def for_clickwit(self, search: Search) -> str:
        query, (since, until) = literal(search.portable), search.window or (0, 0)
        view = f"query = {query}, since = {since}, until = {until}"
        return self.ours.format(view=view, call=f"{query}, {since}, {until}", where=match(search))

    def for_text_index(self, search: Search) -> list[str]:
        return [sql.format(where=in_window(search, where)) for sql in self.theirs for where in search.sql]


def groups(column: str) -> Task:
    return Task(
        "groups",
        f"SELECT keys[1], count FROM counts_logs({{view}}, by = '{column}') ORDER BY 1",
        (f"SELECT {column}, count() FROM logs WHERE {{where}} GROUP BY 1 ORDER BY 1",),
    )


COUNT = Task("counts", "SELECT count_logs_between({call})", ("SELECT count() FROM logs WHERE {where}",))
GROUPS = groups("ServiceName")
HISTOGRAM = Task(
    "histograms",
    "SELECT toDateTime(time), count FROM counts_logs({view}, seconds = 60)",
    ("SELECT toStartOfMinute(TimestampTime), count() FROM logs WHERE {where} GROUP BY 1 ORDER BY 1",),
)
LAST_100 = f"SELECT {COLUMNS} FROM logs WHERE {{where}} ORDER BY Timestamp DESC LIMIT 100"
NEWEST = Task(
    "the newest 100",
    f"SELECT {COLUMNS} FROM newest_logs({{view}}, k = 100)",
    tuple(f"{LAST_100} SETTINGS use_top_k_dynamic_filtering = {switch}" for switch in (0, 1)),
)
BEST = Task("the best 100", f"SELECT {COLUMNS} FROM best_logs({{view}}, k = 100)", ())
ERRORS_OF_TRACES = (
    "SELECT ServiceName, count() FROM logs WHERE SeverityText = 'ERROR' "
    "AND TraceId IN (SELECT TraceId FROM logs WHERE {where}) GROUP BY 1 ORDER BY 1"
)
JOIN = Task("joins", ERRORS_OF_TRACES, (ERRORS_OF_TRACES,))


def in_window(search: Search, condition: str) -> str:
    if not search.window:
        return condition
    return f"TimestampTime >= {search.window[0]} AND TimestampTime < {search.window[1]} AND {condition}"


def match(search: Search) -> str:
    """The search as a condition in SQL."""
    if not search.window:
        return f"match_logs({literal(search.portable)})"
    since, until = search.window
    return in_window(search, f"match_logs_between({literal(search.portable)}, {since}, {until})")
