"""The searches of the log benchmark beside OpenSearch, and beside ClickHouse's `elasticsearch()` on it."""

from __future__ import annotations

from itertools import product
from pathlib import Path
from statistics import geometric_mean

from benches.logs import ask_all, mean, shapes, stage
from benches.logs.adapter import as_elasticsearch
from benches.logs.contest import Contest, Result
from benches.logs.queries import FREQUENCIES, searches
from benches.report import Report
from testbed.opensearch import OpenSearch


def run(report: Report, root: Path) -> None:
    with (
        stage.loaded(root) as (server, host),
        OpenSearch("4g", brief=False, data=stage.KEPT / "opensearch" if stage.KEPT else None) as opensearch,
    ):
        stage.fill_opensearch(server, opensearch)
        contest = Contest(server, host, opensearch)
        warm_up(contest)
        results = list(ask_all(contest))
        best = [result for result in results if result.shape is shapes.BEST]
        report.within(
            "top 100 with the rows, on a miss", mean(best, "miss"), ("OpenSearch", mean(best, "OpenSearch")), 2
        )
        report_other_peers(report, contest, results, opensearch.url)


def warm_up(contest: Contest) -> None:
    """Java reaches its full speed only after many requests."""
    quick = [search for search in searches() if search.frequency != "common" and search.kind != "wildcard"]
    for search, shape in 20 * list(product(quick, (shapes.COUNT, shapes.BEST, shapes.GROUPS, shapes.LATEST))):
        contest.ask_opensearch(search, shape)


def report_other_peers(report: Report, contest: Contest, results: list[Result], server: str) -> None:
    unranked = [result for result in results if result.shape is not shapes.BEST and result.shape.request]
    with as_elasticsearch(server) as url:
        for frequency in FREQUENCIES:
            chosen = [result for result in unranked if result.search.frequency == frequency]
            peer = ("OpenSearch", mean(chosen, "OpenSearch"))
            report.within(f"all {frequency} searches, on a miss", mean(chosen, "miss"), peer, None)
            # With millions of matches, `elasticsearch()` is so slow that one query must do.
            counts = [result for result in chosen if result.shape is shapes.COUNT]
            counts = counts[:1] if frequency == "common" else counts
            theirs = geometric_mean(contest.through_table_function(result, url) for result in counts)
            report.faster(f"{frequency} counts, on a miss", mean(counts, "miss"), ("`elasticsearch()`", theirs), None)
