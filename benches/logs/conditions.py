"""What `match_logs` costs on a hit, beside the least that any condition on ids can cost."""

from __future__ import annotations

from functools import partial

from benches.logs import tasks
from benches.logs.contest import Contest
from benches.logs.queries import searches
from benches.report import Report, race


def report_conditions(report: Report, contest: Contest) -> None:
    rare, middling, common = (search for search in searches() if search.kind == "term")

    def times(*conditions: str, rounds: int) -> list[float]:
        runners = [partial(contest.sql, tasks.GROUPS.theirs[0].format(where=condition)) for condition in conditions]
        answers = [runner() for runner in runners]
        if any(answer != answers[0] for answer in answers):
            raise RuntimeError(f"these conditions disagree: {conditions!r:.2000}")
        return race(*runners, rounds=rounds)

    [[cells, ids]] = contest.sql(
        "SELECT groupArray((ServiceName, toUInt32(TimestampTime))), groupArray(clickwit_id) "
        f"FROM logs WHERE {rare.sql[0]} FORMAT TSVRaw"
    )
    literals = f"indexHint((ServiceName, TimestampTime) IN {cells}) AND clickwit_id IN {ids}"
    ours, by_literals, theirs = times(tasks.match(rare), literals, rare.sql[0], rounds=101)
    report.within("a rare word", ours, ("the text index", theirs), 2)
    report.within("a rare word's rows, by their keys as literals", by_literals, ("the text index", theirs), None)

    for search in (middling, common):
        ready = f"SELECT clickwit_id FROM logs WHERE {search.sql[0]}"
        contest.sql(f"CREATE OR REPLACE TABLE ready ENGINE = Memory AS {ready}")
        ours, plain, theirs = times(
            tasks.match(search), "clickwit_id IN (SELECT * FROM ready)", search.sql[0], rounds=15
        )
        report.within(f"a {search.frequency} word", ours, ("a plain `IN`", plain), 1.15)
        report.within(f"a {search.frequency} word", ours, ("the text index", theirs), None)
