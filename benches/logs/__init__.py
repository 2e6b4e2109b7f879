"""Counts, groups, the newest rows, the best rows and joins on 20M log rows, beside ClickHouse's text index.

Loading takes most of the time. With `BENCH_DATA=FOLDER` the rows and indexes are kept there for the next run.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benches.logs import best, stage, tasks
from benches.logs.conditions import report_conditions
from benches.logs.contest import Contest, Result
from benches.logs.queries import FREQUENCIES, searches
from benches.logs.screen import refresh_times
from benches.report import Report, race, shown
from testbed.opensearch import OpenSearch

ANSWERED = [tasks.COUNT, tasks.GROUPS, tasks.HISTOGRAM, tasks.NEWEST]
TERMS = [search for search in searches() if search.kind == "term"]


def run(report: Report, root: Path) -> None:
    with stage.loaded(root) as loaded:
        contest = Contest(*loaded)
        report_tasks(report, contest)
        report_floor(report, contest)
        report_screens(report, contest)
        report_conditions(report, contest)
        best.report_rows(report, contest)
        with stage.loaded(root, replace(stage.LOGS, rows=stage.LOGS.rows // 10)) as smaller:
            report_growth(report, contest, Contest(*smaller))
        with OpenSearch("4g", brief=False, data=stage.KEPT / "opensearch" if stage.KEPT else None) as opensearch:
            stage.fill_opensearch(contest.server, opensearch)
            best.report_ids(report, contest, opensearch)


def report_tasks(report: Report, contest: Contest) -> None:
    def compare(case: str, chosen: Iterable[Result], most: float | None) -> None:
        ours, theirs = map(geometric_mean, zip(*((result.ours, result.theirs) for result in chosen), strict=True))
        report.within(case, ours, ("the text index", theirs), most)

    results = []
    for search, task in [(search, task) for search in searches() for task in ANSWERED] + [
        (term, tasks.JOIN) for term in TERMS
    ]:
        results.append(result := contest.run(search, task))
        stage.say(
            f"{search.frequency} {search.kind}, {task.name}: {shown(result.ours, 's')}, {shown(result.theirs, 's')}"
        )
    words = [result for result in results if not result.search.is_inexact]
    for task in [*ANSWERED, tasks.JOIN]:
        for frequency in FREQUENCIES:
            most = None if task is tasks.JOIN else 1.5 if task is tasks.COUNT or frequency == "rare" else 0.4
            chosen = (result for result in words if result.task is task and result.search.frequency == frequency)
            compare(f"{task.name}, {frequency} words", chosen, most)
    compare("fuzzy terms, slop and patterns", (result for result in results if result.search.is_inexact), 0.5)


def report_floor(report: Report, contest: Contest) -> None:
    """Whatever clickwit does, ClickHouse must make the caller's key, and tell whether the table has changed."""
    middling, parts = TERMS[1], "SELECT groupBitXor(cityHash64(name)) FROM system.parts WHERE table = 'logs' AND active"
    queries = ["SELECT * FROM clickwit_key_logs", parts, *tasks.COUNT.for_text_index(middling)]
    key, check, theirs = race(*(partial(contest.text, sql) for sql in queries), rounds=51)
    report.within(
        "only ClickHouse's part of the key and the check", key + check, ("the text index's count", theirs), None
    )


def report_screens(report: Report, contest: Contest) -> None:
    times = [refresh_times(contest, search) for search in TERMS]
    for search, (ours, theirs) in zip(TERMS, times, strict=True):
        report.within(f"a log screen on a {search.frequency} word", ours, ("the text index", theirs), None)
    ours, theirs = map(geometric_mean, zip(*times, strict=True))
    report.within("the three log screens", ours, ("the text index", theirs), 0.4)


def report_growth(report: Report, large: Contest, small: Contest) -> None:
    """Each kind of search is timed on all tasks, and the one that grows most is reported."""

    def mean(contest: Contest, kind: str) -> float:
        own = (search for search in searches() if search.kind == kind and search.frequency == "common")
        return geometric_mean(
            contest.run(search, replace(task, theirs=())).ours for search in own for task in [*ANSWERED, tasks.BEST]
        )

    times = {
        kind: (mean(large, kind), mean(small, kind)) for kind in dict.fromkeys(search.kind for search in searches())
    }
    kind = max(times, key=lambda kind: times[kind][0] / times[kind][1])
    report.within(f"the kind that grows most ({kind})", times[kind][0], ("a tenth of the rows", times[kind][1]), 10)
