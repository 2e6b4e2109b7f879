"""The best 100 matches: their ids beside OpenSearch, and their rows beside a read of those rows by literal keys."""

from __future__ import annotations

from functools import partial
from statistics import geometric_mean

from benches.logs import tasks
from benches.logs.contest import Contest
from benches.logs.queries import Search, searches
from benches.report import Report
from testbed.deployment import literal
from testbed.opensearch import OpenSearch

ONLY_IDS = {"size": 100, "track_total_hits": False, "stored_fields": "_none_", "docvalue_fields": ["id"]}


def report_ids(report: Report, contest: Contest, opensearch: OpenSearch) -> None:
    # Java reaches its full speed only after many requests.
    for search in 20 * [search for search in searches() if search.frequency != "common" and search.kind != "wildcard"]:
        their_ids(opensearch, search)
    times = []
    for search in searches():
        runners = [partial(our_ids, contest, search), partial(their_ids, opensearch, search)]
        for runner in runners:
            check(contest, search, runner())
        times.append(contest.on_misses(runners))
    ours, theirs = map(geometric_mean, zip(*times, strict=True))
    report.within("the ids of the best 100", ours, ("OpenSearch alone", theirs), 1)


def report_rows(report: Report, contest: Contest) -> None:
    times = []
    for search in searches():
        ids, ours = our_ids(contest, search), tasks.BEST.for_clickwit(search)
        keys = "groupUniqArray((ServiceName, toUInt32(TimestampTime)))"
        cells = contest.text(f"SELECT {keys} FROM best_logs({parameters(search)}) FORMAT TSVRaw")
        by_literals = f"""SELECT {tasks.COLUMNS} FROM logs
            WHERE indexHint((ServiceName, TimestampTime) IN {cells}) AND clickwit_id IN {ids}
            ORDER BY indexOf({ids}, clickwit_id)"""
        if contest.text(ours) != contest.text(by_literals):
            raise RuntimeError(f"the best rows of {search.portable} are not those of the best ids")
        times.append(contest.on_misses([partial(contest.text, sql) for sql in (ours, by_literals)]))
    rows, theirs = map(geometric_mean, zip(*times, strict=True))
    report.within("the rows of the best 100", rows, ("by their keys as literals", theirs), 1.2)


def parameters(search: Search) -> str:
    since, until = search.window or (0, 0)
    return f"query = {literal(search.portable)}, since = {since}, until = {until}, k = 100"


def our_ids(contest: Contest, search: Search) -> list[int]:
    since, until = search.window or (0, 0)
    top = f"clickwit_top_logs({literal(search.portable)}, 0, {since}, {until}, 100)"
    return [*map(int, contest.text(f"SELECT arrayJoin({top}.id)").split())]


def their_ids(opensearch: OpenSearch, search: Search) -> list[int]:
    query = search.dsl
    if search.window:
        times = {"Timestamp": {"gte": search.window[0] * 1000, "lt": search.window[1] * 1000}}
        query = {"bool": {"must": query, "filter": {"range": times}}}
    reply = opensearch.call("POST", "/logs/_search?request_cache=false", {"query": query, **ONLY_IDS})
    return [int(hit["fields"]["id"][0]) for hit in reply["hits"]["hits"]]


def check(contest: Contest, search: Search, ids: list[int]) -> None:
    """Scores differ between engines, so the ids may too. There must be enough, and each must be a match."""
    where = tasks.in_window(search, search.sql[0])
    [[count, matching]] = contest.sql(f"SELECT count(), countIf(clickwit_id IN {[0, *ids]}) FROM logs WHERE {where}")
    if not len(ids) == int(matching) == min(100, int(count)):
        raise RuntimeError(f"the best ids of {search.portable} are wrong: {ids}")
