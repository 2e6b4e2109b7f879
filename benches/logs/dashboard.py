"""Twelve panels on one search, over the last day, which moves on by ten seconds at each refresh."""

from __future__ import annotations

import statistics
import time
from dataclasses import replace

from benches.logs import shapes
from benches.logs.contest import Contest
from benches.logs.queries import WINDOW, Search

REFRESHES = 5
MINUTES = "toStartOfFiveMinutes(TimestampTime)"
PANELS = [
    "SELECT count() FROM logs WHERE {}",
    "SELECT uniqExact(TraceId) FROM logs WHERE {}",
    "SELECT uniqExact(ServiceName) FROM logs WHERE {}",
    "SELECT min(Timestamp), max(Timestamp) FROM logs WHERE {}",
    f"SELECT {MINUTES}, count() FROM logs WHERE {{}} GROUP BY 1 ORDER BY 1",
    f"SELECT {MINUTES}, ServiceName, count() FROM logs WHERE {{}} GROUP BY 1, 2 ORDER BY 1, 2",
    f"SELECT {MINUTES}, SeverityText, count() FROM logs WHERE {{}} GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT ServiceName, count() FROM logs WHERE {} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
    "SELECT SeverityText, count() FROM logs WHERE {} GROUP BY 1 ORDER BY 1",
    "SELECT LogAttributes['host'], count() FROM logs WHERE {} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
    "SELECT toHour(TimestampTime), count() FROM logs WHERE {} GROUP BY 1 ORDER BY 1",
    "SELECT Timestamp, ServiceName, Body FROM logs WHERE {} ORDER BY Timestamp DESC LIMIT 100",
]


def refresh_times(contest: Contest, search: Search) -> list[float]:
    """The median time of a refresh by clickwit and by the text index. The first refresh is not counted."""
    times: list[list[float]] = [[], []]
    contest.forget()
    for refresh in range(-REFRESHES, 1):
        moved = replace(search, window=(WINDOW[0] + 10 * refresh, WINDOW[1] + 10 * refresh))
        answers = []
        for condition, own in zip((shapes.ours(moved), shapes.in_window(moved, search.sql[0])), times, strict=True):
            start = time.perf_counter()
            answers.append([contest.sql(panel.format(condition)) for panel in PANELS])
            own.append(time.perf_counter() - start)
        if answers[0] != answers[1]:
            raise RuntimeError(f"the dashboards of {search.portable} disagree")
    return [statistics.median(own[1:]) for own in times]
