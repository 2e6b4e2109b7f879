"""A log screen over the last day, which moves on by ten seconds at each refresh."""

from __future__ import annotations

import statistics
from dataclasses import replace

from benches.logs import tasks
from benches.logs.contest import Contest
from benches.logs.queries import WINDOW, Search

REFRESHES = 9
PANELS = [tasks.COUNT, tasks.HISTOGRAM, tasks.GROUPS, tasks.groups("SeverityText"), tasks.NEWEST]


def refresh_times(contest: Contest, search: Search) -> tuple[float, float]:
    """The median time of a refresh by clickwit and by the text index. The first refresh is not counted."""
    times = []
    contest.forget()
    for refresh in range(-REFRESHES, 1):
        moved = replace(search, window=(WINDOW[0] + 10 * refresh, WINDOW[1] + 10 * refresh))
        ours, answers = contest.timed([panel.for_clickwit(moved) for panel in PANELS])
        best = [min(contest.timed([sql]) for sql in panel.for_text_index(moved)) for panel in PANELS]
        if answers != [answer for _, [answer] in best]:
            raise RuntimeError(f"the log screens of {search.portable} disagree")
        times.append((ours, sum(took for took, _ in best)))
    return statistics.median(ours for ours, _ in times[1:]), statistics.median(theirs for _, theirs in times[1:])
