"""The SQL and XML that the second release installed work with this one. `tests/data/release-2/` is what it wrote."""

import json
import shutil

from testbed import ROOT
from testbed.deployment import Deployment, statements

STORED = ROOT / "tests/data/release-2"
T0 = 1_767_225_600
ROWS = f"SELECT 'service' || toString(number % 4) AS service, {T0} + number AS ts, number AS id FROM numbers(20000)"


def test_its_functions_and_the_views_that_hold_them_work_before_and_after_an_install(host, tmp_path):
    shutil.copy(STORED / "clickwit.toml", host.config)
    bodies = ["few many"] * 10 + ["many"] * 4990 + ["other"] * 15_000
    documents = ({"service": f"service{n % 4}", "ts": T0 + n, "id": n, "body": bodies[n]} for n in range(20_000))
    host.cli("index", "logs", "--keyword=service", stdin="\n".join(map(json.dumps, documents)).encode())
    with Deployment(tmp_path / "cluster", [1, 1], [host]) as cluster:
        cluster.table("logs", "service String, ts DateTime, id UInt64", "cityHash64(id)", "service, ts", granule=64)
        cluster.insert("logs", ROWS)
        cluster.load_xml("logs", (STORED / "function.xml").read_text())
        for statement in statements((STORED / "functions.sql").read_text()):
            cluster.everywhere(statement)
        counts = {f"logs WHERE search_logs_between(service, ts, id, 'many', {T0}, {T0 + 3000})": 3000}
        for word, count in (("few", 10), ("many", 5000)):
            rows = f"logs WHERE search_logs(service, ts, id, '{word}')"
            cluster.everywhere(f"CREATE VIEW {word} AS SELECT * FROM {rows}")
            counts |= {word: count, rows: count, f"{rows} AND score_logs(service, ts, id, '{word}') > 0": count}
        for _ in ("before", "after"):
            found = {rows: cluster.query(f"SELECT count() FROM {rows}", max_rows_to_read=10_000) for rows in counts}
            assert found == {rows: str(count) for rows, count in counts.items()}
            cluster.install("logs")
