"""Where the time of a count goes, from queries that each do only a part of its work."""

from __future__ import annotations

from functools import partial

from benches.logs import shapes
from benches.logs.contest import Contest
from benches.logs.queries import searches
from benches.report import Report, race


def report_parts(report: Report, contest: Contest) -> None:
    rare, middling, common = (search for search in searches() if search.kind == "term")
    count = shapes.COUNT.sql.format
    [[cells, ids]] = contest.sql(
        "SELECT groupArray((ServiceName, toUInt32(TimestampTime))), groupArray(clickwit_id) "
        f"FROM logs WHERE {rare.sql[0]} FORMAT TSVRaw"
    )
    literals = count(f"indexHint((ServiceName, TimestampTime) IN {cells}) AND clickwit_id IN {ids}")
    every_id = count(f"search_logs_all(clickwit_id, '{middling.portable}')")
    for search, case, sql, rounds in [
        (rare, "a rare word's rows, by their keys as literals", literals, 31),
        (middling, "a middling word, by `search_logs_all` on a hit", every_id, 7),
        (common, "reading every id, and nothing else", "SELECT sum(clickwit_id) FROM logs", 7),
    ]:
        runners = [partial(contest.sql, query) for query in (sql, count(shapes.ours(search)), count(search.sql[0]))]
        race(*runners, rounds=1)
        part, hit, theirs = race(*runners, rounds=rounds)
        report.within(case, part, ("ClickHouse", theirs), None)
        report.within(f"a {search.frequency} word, by `search_logs` on a hit", hit, ("ClickHouse", theirs), None)
