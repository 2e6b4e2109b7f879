"""The pages that show commands with their results are run as a reader would run them, on a real ClickHouse."""

import json
import re
import urllib.parse
from datetime import UTC, datetime

import pytest

from testbed.deployment import examples, literal
from testbed.manual import passage
from testbed.quickwit import StandIn, index_config
from testbed.reader import Reader, steps

TABLE = "docs/getting-started.md#with-the-built-in-index"
ENGINE = "docs/getting-started.md#with-quickwit-or-elasticsearch"
GRAFANA = "docs/getting-started.md#in-grafana"
NOON = int(datetime(2026, 1, 31, 12, tzinfo=UTC).timestamp())
[PROFILE] = re.findall(r"^```xml\n(.*?)^```", passage(GRAFANA), re.M | re.S)
USER = "<{0}><password/><profile>{0}</profile></{0}>"
USERS = f"""<users_config>config.xml</users_config>
<profiles><default/>{PROFILE}<strict><readonly>1</readonly></strict></profiles>
<users>{"".join(map(USER.format, ["default", "grafana", "strict"]))}</users>"""


@pytest.fixture
def reader(tmp_path):
    with Reader(tmp_path) as reader:
        yield reader


@pytest.fixture(scope="module")
def with_logs(tmp_path_factory):
    """A reader who has made the table `logs` searchable with the built-in index."""
    with Reader(tmp_path_factory.mktemp("logs"), USERS) as reader:
        reader.take(steps(TABLE))
        yield reader


def test_getting_started_with_the_built_in_index(with_logs):
    assert "No fault found" in with_logs.host.cli("doctor", "--query", "disk", with_logs.user)


def test_the_readme_shows_that_walkthroughs_commands_and_a_true_result(with_logs):
    [query] = [step for step in steps("README.md") if step.language == "sql"]
    assert query.shown
    with_logs.take([query])
    [commands] = [step.commands() for step in steps("README.md") if "clickwit init" in step.code]
    assert commands == [command for step in steps(TABLE) if step.language == "sh" for command in step.commands()]


def test_getting_started_with_elasticsearch(reader, engines):
    reader.opensearch = engines.opensearch
    reader.addresses["http://localhost:9200"] = engines.opensearch.url
    reader.take(step for step in steps(ENGINE) if step.heading != "Quickwit")


def test_getting_started_with_quickwit(reader):
    [requests] = [step.code for step in steps(ENGINE) if step.language == "http"]
    documents = [json.loads(line) | {"ts": NOON} for line in requests.splitlines() if line.startswith('{"id"')]
    with StandIn("0.9.0") as quickwit:
        quickwit.create_index(index_config("complaints"))
        quickwit.ingest("complaints", documents)
        reader.addresses["http://localhost:7280"] = quickwit.url
        reader.take(step for step in steps(ENGINE) if step.heading != "Elasticsearch or OpenSearch")


def test_final_and_a_table_without_an_id(reader):
    reader.take(steps("docs/tables.md"))
    [alter] = [step.code for step in steps("docs/tables.md") if step.code.startswith("ALTER")]
    assert alter in reader.printed


def as_grafana_sends(sql, typed, start=NOON, end=NOON + 3600):
    """Grafana puts the variable in (`formatRegistry.ts`), and then the plugin expands its macros (`macros.go`)."""
    sql = sql.replace("${search:percentencode}", urllib.parse.quote(typed, safe=""))
    start, end = f"toDateTime({start})", f"toDateTime({end})"
    sql = sql.replace("$__interval_s", "60")
    return sql.replace("$__fromTime", start).replace("$__toTime", end)


def test_grafanas_panels(with_logs):
    panels = steps(GRAFANA)
    assert [bool(panel.shown) for panel in panels] == [True, True]
    with_logs.take(panel._replace(code=as_grafana_sends(panel.code, 'connection -"health check"')) for panel in panels)


def test_counts_and_pages(with_logs):
    shown = steps("docs/counts-and-pages.md")
    assert len(shown) == 5 and all(step.shown for step in shown)
    with_logs.take(shown)


def test_grafanas_read_only_user_needs_the_profile_that_is_shown(with_logs):
    sql = f"SELECT sum(lines) FROM ({as_grafana_sends(examples(GRAFANA)[0], 'connection')})"
    assert with_logs.cluster.query(sql, user="grafana", max_execution_time=64) == "4"
    for user, statement in [("strict", sql), ("grafana", "TRUNCATE TABLE logs")]:
        with pytest.raises(RuntimeError, match="READONLY"):
            with_logs.cluster.query(statement, user=user, max_execution_time=64)


def test_grafanas_box_takes_any_text_and_its_range_includes_both_ends(with_logs):
    def lines(typed, *window):
        sql = as_grafana_sends(examples(GRAFANA)[0], typed, *window)
        return int(with_logs.cluster.query(f"SELECT sum(lines) FROM ({sql})", readonly=1))

    assert [lines(""), lines("connection", NOON + 5, NOON + 70), lines("connection", NOON + 6, NOON + 69)] == [7, 3, 1]
    for typed in ["C:\\temp\\", "can't", "x\\') OR 1 --", '"open', "100% a+b", "$__toTime", "café 磁盘"]:
        sent = as_grafana_sends("SELECT decodeURLComponent('${search:percentencode}')", typed)
        assert (with_logs.cluster.query(f"{sent} = {literal(typed)}"), lines(typed)) == ("1", 0)


def test_search_boxes(with_logs):
    shown = steps("docs/search-boxes.md")
    assert len(shown) == 4 and all(step.shown for step in shown)
    with_logs.take(shown)
