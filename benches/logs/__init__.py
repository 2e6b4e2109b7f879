"""Every kind of search on 20M log rows, beside ClickHouse's text index.

Loading takes most of the time. With `BENCH_DATA=FOLDER` the rows and indexes are kept there for the next run.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import cycle
from pathlib import Path
from statistics import geometric_mean

from benches.logs import shapes, stage
from benches.logs.conditions import report_conditions
from benches.logs.contest import Contest, Result
from benches.logs.dashboard import refresh_times
from benches.logs.queries import FREQUENCIES, searches
from benches.report import Figure, Report, shown


def run(report: Report, root: Path) -> None:
    with stage.loaded(root) as (server, host):
        contest = Contest(server, host)
        report_conditions(report, contest)
        report_targets(report, contest, list(ask_all(contest)))


def ask_all(contest: Contest) -> Iterable[Result]:
    """Each search is counted and ranked. Each kind meets the other shapes too, one at each frequency."""
    others = [shapes.GROUPS, shapes.LATEST, shapes.TRACES]
    for turn, frequency in enumerate(FREQUENCIES):
        own = (search for search in searches() if search.frequency == frequency)
        for search, other in zip(own, cycle(others[turn:] + others[:turn]), strict=False):
            for shape in (shapes.COUNT, shapes.BEST, other):
                result = contest.run(search, shape)
                times = ", ".join(f"{name} {shown(took, 's')}" for name, took in result.seconds.items())
                stage.say(f"{frequency} {search.kind}, {shape.name}: {times}")
                yield result


def mean(results: Iterable[Result], contender: str) -> float:
    return geometric_mean(result.seconds[contender] for result in results)


def report_targets(report: Report, contest: Contest, results: list[Result]) -> None:
    def compare(case: str, chosen: list[Result], peer: str, most: float | None) -> None:
        report.within(f"{case}, on a miss", mean(chosen, "miss"), (peer, mean(chosen, peer)), most)
        report.within(f"{case}, on a hit", mean(chosen, "hit"), (peer, mean(chosen, peer)), None)

    unranked = [result for result in results if result.shape is not shapes.BEST]
    served = [result for result in unranked if not result.search.scan]
    for frequency, most in zip(FREQUENCIES, (2.5, None, 3), strict=True):
        compare(f"{frequency} words", [r for r in served if r.search.frequency == frequency], "ClickHouse", most)
    unserved = [result for result in unranked if result.search.scan and result.search.frequency != "common"]
    for contender, least in (("miss", 10), ("hit", None)):
        case, peer = f"fuzzy, slop and regular expressions, on a {contender}", mean(unserved, "ClickHouse")
        report.faster(case, mean(unserved, contender), ("ClickHouse", peer), least)
    counts = [result for result in unserved if result.shape is shapes.COUNT]
    scans = geometric_mean(contest.once(result, str(result.search.scan)) for result in counts)
    report.faster("their counts, on a miss", mean(counts, "miss"), ("a scan of the text", scans), None)
    best = [result for result in results if result.shape is shapes.BEST]
    report.add(Figure("top 100 with the rows, on a miss", shown(mean(best, "miss"), "s"), "", ""))

    dashboards = [search for search in searches() if search.kind == "term"]
    times = [refresh_times(contest, search) for search in dashboards]
    for search, (ours, theirs) in zip(dashboards, times, strict=True):
        report.within(f"a dashboard on a {search.frequency} word", ours, ("ClickHouse", theirs), None)
    ours, theirs = map(geometric_mean, zip(*times, strict=True))
    report.within("the three dashboards", ours, ("ClickHouse", theirs), 1)
