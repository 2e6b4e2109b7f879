"""Tables in the shapes that people have, each taken through `init`, `install`, `doctor` and searches."""

import json
import os
import tomllib
from dataclasses import dataclass, field, replace

import pytest

from testbed import quickwit
from testbed.bridge import Bridge
from testbed.deployment import Deployment, statements
from testbed.engines import EPOCH
from testbed.product import Host

ROWS = 12_000
# `needle` is in a few scattered rows, `burst` in too many to be listed but close in time, and `spread` all over.
WORDS = {"needle": "n % 2000 = 7", "burst": "n BETWEEN 3000 AND 5500", "spread": "n % 7 = 0"}
BODY = " || ".join(["'row'", *(f"if({condition}, ' {word}', '')" for word, condition in WORDS.items())])
# A row every five minutes, for six weeks.
SECOND = f"{EPOCH} + 300 * n + n % 300"
UUID = "reinterpretAsUUID(sipHash128(n))"


@dataclass
class Shape:
    """`columns` has each one's type, its value in the row `n`, and the type of its field if the engine has one."""

    columns: dict[str, tuple[str, str, str | None]]
    order: str
    key: str | None
    cover: set[str]
    options: list[str] = field(default_factory=list)
    engine: str = "MergeTree"


SHAPES = {
    "otel": Shape(
        {
            "ServiceName": ("LowCardinality(String)", "concat('Service ', toString(n % 4))", "keyword"),
            "Timestamp": ("DateTime64(9)", f"toDateTime64({SECOND}, 9) + toIntervalNanosecond(999999999)", "date"),
            "Attributes": ("Map(LowCardinality(String), String)", "map('n', toString(n))", None),
        },
        "PARTITION BY toDate(Timestamp) ORDER BY (ServiceName, toDateTime(Timestamp), Timestamp)",
        "rand()",
        {"ServiceName", "Timestamp"},
    ),
    "buckets": Shape(
        {
            "bucket": ("UInt64", f"intDiv({SECOND}, 1800) * 1800", "long"),
            "resource": ("String", "concat('pod-', toString(n % 3))", "keyword"),
            "nanos": ("UInt64", f"({SECOND}) * 1000000000 + 999999999", "long"),
            "id": ("String", "hex(sipHash64(n))", "keyword"),
        },
        "ORDER BY (bucket, resource, nanos)",
        "cityHash64(id)",
        {"bucket", "resource"},
    ),
    "spans": Shape(
        {
            "org": ("UInt16", "n % 3", "long"),
            "trace": ("FixedString(16)", "sipHash128(intDiv(n, 10))", "hex"),
            "span": ("FixedString(8)", "reinterpretAsFixedString(sipHash64(n))", "hex"),
            "ts": ("DateTime64(6)", SECOND, "date"),
        },
        "ORDER BY (org, trace, ts)",
        "sipHash64(org, trace)",
        {"org", "trace"},
        ["--id-column=trace,span"],
    ),
    "product": Shape(
        {
            "team": ("Int64", "n % 3", "long"),
            "ts": ("DateTime64(6, 'Asia/Kathmandu')", SECOND, "date"),
            "event": ("Enum8('view' = 1, 'buy' = 2)", "1 + n % 2", "keyword"),
            "user": ("String", "toString(n % 500)", "keyword"),
            "id": ("UUID", UUID, "keyword"),
        },
        "PARTITION BY toYYYYMM(ts) ORDER BY (team, toDate(ts), event, cityHash64(user), cityHash64(id))",
        "sipHash64(user)",
        {"team", "ts"},
    ),
    "errors": Shape(
        {
            "project": ("UInt64", "n % 3", "long"),
            "ts": ("DateTime('America/New_York')", SECOND, "date"),
            "id": ("Nullable(UUID)", f"if(body = 'row' AND n % 100 = 1, NULL, {UUID})", "keyword"),
        },
        "PARTITION BY toMonday(ts) ORDER BY (project, toStartOfDay(ts), cityHash64(assumeNotNull(id)))",
        "cityHash64(assumeNotNull(id))",
        {"project", "ts"},
    ),
    "traces": Shape(
        {
            "project": ("String", "concat('p', toString(n % 3))", "keyword"),
            "ts": ("DateTime64(3)", SECOND, "date"),
            # Each id is in every project.
            "id": ("String", "toString(intDiv(n, 3))", "keyword"),
            "version": ("UInt8", "1", None),
        },
        "PARTITION BY toYYYYMM(ts) ORDER BY (project, toDate(ts), id)",
        "cityHash64(project)",
        {"project", "ts"},
        ["--id-column=project,id"],
        "ReplacingMergeTree(version)",
    ),
}
# For each type of field: the SQL for a column's value in it, and its type in OpenSearch and in Quickwit.
FIELDS = {
    "keyword": ("toString({})", "keyword", "text"),
    "hex": ("lower(hex({}))", "keyword", "text"),
    "long": ("{}", "long", "i64"),
    "date": ("toUnixTimestamp64Milli(toDateTime64({}, 3))", "date", "datetime"),
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    root = tmp_path_factory.mktemp("tables")
    with Deployment(root, [1, 2], [Host(root / "host")]) as cluster:
        yield cluster


class Table:
    """A table of one shape, and the source of the same name."""

    def __init__(self, cluster, engines, shape):
        self.cluster, self.engines, self.shape, self.name = cluster, engines, shape, engines.name()
        # This starts the nodes' configuration anew.
        self.host = Host(cluster.hosts[0].root)
        self.host.set("cache", max_size="100 MiB")
        self.nodes = [f"--clickhouse=http://127.0.0.1:{port}" for port in cluster.http]
        self.final = " FINAL" if shape.engine != "MergeTree" else ""
        columns = ", ".join(f"{name} {declared}" for name, (declared, _, _) in shape.columns.items())
        local = f"(body String, {columns}) ENGINE = {shape.engine} {shape.order} SETTINGS index_granularity = 32"
        if shape.key:
            cluster.everywhere(f"CREATE TABLE {self.name}_local {local}")
            engine = f"Distributed(main, default, {self.name}_local, {shape.key})"
            cluster.everywhere(f"CREATE TABLE {self.name} AS {self.name}_local ENGINE = {engine}")
        else:
            cluster.query(f"CREATE TABLE {self.name} {local}")
        values = ", ".join(value for _, value, _ in shape.columns.values())
        cluster.insert(self.name, f"WITH number AS n SELECT {BODY} AS body, {values} FROM numbers({ROWS})")

    def index(self, engine, mappings=None, **values):
        """Fills an index as a user's own pipeline would, and returns the options of `init` that name it."""
        kinds = {name: FIELDS[kind] for name, (_, _, kind) in self.shape.columns.items() if kind}
        selected = ", ".join(values.get(name, kind[0].format(name)) for name, kind in kinds.items())
        export = f"SELECT body, {selected} FROM {self.name} FORMAT JSONCompactEachRow"
        rows = map(json.loads, self.cluster.query(export, output_format_json_quote_64bit_integers=0).splitlines())
        documents = [dict(zip(["body", *kinds], row, strict=True)) for row in rows]
        if engine == "opensearch":
            server, fields = self.engines.opensearch, {name: kind[1] for name, kind in kinds.items()}
            server.create(self.name, fields | {"body": "text"} | (mappings or {}), 2, **{"query.default_field": "body"})
            server.add(self.name, documents)
        else:
            server, fields = (
                self.engines.quickwit(engine),
                [quickwit.field(name, kind[2]) for name, kind in kinds.items()],
            )
            server.create_index(quickwit.index_config(self.name, fields, "ts" if "ts" in kinds else None))
            server.ingest(self.name, documents)
        return [
            f"--engine={'opensearch' if engine == 'opensearch' else 'quickwit'}",
            f"--url={server.url}",
            f"--index={self.name}",
        ]

    def set_up(self, *options):
        """Returns the columns of the cover that `init` chose."""
        init = ["init", self.nodes[0], f"--table={self.name}", *self.shape.options, *options]
        if "id" not in self.shape.columns and not self.shape.options:
            for statement in statements(self.host.run("clickwit", *init).stdout.decode()):
                self.cluster.everywhere(statement + " SETTINGS mutations_sync = 1")
        self.host.cli(*init)
        self.source = tomllib.loads(self.host.config.read_text())["source"][self.name]
        folders = [f"--scripts-dir={self.cluster.scripts}", f"--functions-dir={self.cluster.scripts}"]
        self.host.cli("install", *folders, f"--user={os.getuid()}", *self.nodes)
        if "follow" in self.source:
            self.host.cli("follow", self.name, "--once", self.nodes[0])
        self.call = self.host.cli("sql", self.name, "--call").strip()
        return {each["column"] for each in self.source.get("cover", [])}

    def doctor(self):
        done = self.host.run("clickwit", "doctor", self.name, "--query=needle", self.nodes[0])
        return done.returncode, done.stdout.decode()

    def select(self, what, condition, word=""):
        query = f"SELECT {what} FROM {self.name}{self.final} WHERE {condition} FORMAT JSONCompact"
        reply = json.loads(self.cluster.query(query, param_query=word, use_query_condition_cache=0))
        return reply["data"], reply["statistics"]["rows_read"]

    def check_rows(self):
        """Compares searches with plain SQL, and returns the share of the table that the one for a few rows read."""
        digest = f"count(), sum(cityHash64(toString(tuple({', '.join(self.shape.columns)}))))"
        for word in (*WORDS, "absent"):
            for what, condition in [(digest, "{}"), (digest, "NOT {}"), ("countIf({})", "1")]:
                ours = self.select(what.format(self.call), condition.format(self.call), word)
                plain = f"hasToken(body, '{word}')"
                assert ours[0] == self.select(what.format(plain), condition.format(plain))[0], (word, what, condition)
        [[count, _]], rows_read = self.select(digest, self.call, "needle")
        assert int(count) == ROWS // 2000
        return rows_read / ROWS


EMBEDDED = ["--engine=tantivy", "--text=body", "--set=max_lag=1h"]


@pytest.mark.parametrize(
    ("shape", "engine"),
    [
        *((shape, "tantivy") for shape in SHAPES),
        *[("spans", "opensearch"), ("errors", "opensearch"), ("buckets", "0.9.0"), ("product", "0.8.2")],
    ],
)
def test_a_search_gives_the_right_rows_and_reads_few_others(cluster, engines, shape, engine):
    table = Table(cluster, engines, SHAPES[shape])
    assert table.set_up(*(EMBEDDED if engine == "tantivy" else table.index(engine))) >= table.shape.cover
    status, report = table.doctor()
    assert status == 0, report
    assert table.check_rows() < 0.15


def test_a_plain_table_on_one_server_takes_the_same_commands(cluster, engines):
    table = Table(cluster, engines, replace(SHAPES["product"], key=None))
    assert table.set_up(*EMBEDDED) >= table.shape.cover
    assert table.doctor()[0] == 0 and table.check_rows() < 0.15


def test_an_alias_that_rounds_a_covered_time_loses_no_row(cluster, engines):
    table = Table(cluster, engines, SHAPES["otel"])
    table.set_up(*EMBEDDED)
    for rounding in ("toStartOfHour", "toDate"):
        what = f"{rounding}(Timestamp) AS Timestamp, count()"
        ours, plain = (f"{test} GROUP BY 1 ORDER BY 1" for test in (table.call, "hasToken(body, 'needle')"))
        assert table.select(what, ours, "needle")[0] == table.select(what, plain)[0] != []


def test_a_window_of_slices_is_covered_through_a_bridge(cluster, engines, tmp_path):
    table = Table(cluster, engines, SHAPES["product"])
    table.set_up(*table.index("0.9.0"), "--set=time_field=ts", "--set=time_slice=7d")
    behind = Host(tmp_path / "bridge")
    behind.source(table.name, **table.source)
    with Bridge(behind, closed=True) as bridge:
        bridge.caller(table.host)
        assert table.check_rows() < 0.15
        since, until = EPOCH + 86_400, EPOCH + 30 * 86_400
        between = table.call.replace("(", "_between(", 1).removesuffix(")") + f", {since}, {until})"
        for word, most in [("needle", 0.15), ("burst", 0.5)]:
            found, rows_read = table.select("count(), sum(length(body))", between, word)
            plain = f"hasToken(body, '{word}') AND ts >= {since} AND ts < {until}"
            assert found == table.select("count(), sum(length(body))", plain)[0] and rows_read < most * ROWS


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ("ts", {"ts": "toUnixTimestamp64Milli(ts) + 5 * 3600000"}),
        ("project", {"mappings": {"project": {"type": "keyword", "normalizer": "lowercase"}}}),
    ],
    ids=["times in the wrong zone", "a normalizer"],
)
def test_a_column_whose_values_the_engine_changed_is_left_out(cluster, engines, column, options):
    columns = SHAPES["errors"].columns | {"project": ("String", "concat('P', toString(n % 3))", "keyword")}
    table = Table(
        cluster, engines, replace(SHAPES["errors"], columns=columns | {"ts": ("DateTime64(3)", SECOND, "date")})
    )
    assert column not in table.set_up(*table.index("opensearch", **options))
    assert table.doctor()[0] == 0
    table.check_rows()


def test_pruning_brings_no_old_version_of_a_row_back(cluster, engines):
    table = Table(cluster, engines, SHAPES["traces"])
    table.set_up(*table.index("0.9.0"))
    cluster.everywhere(f"SYSTEM STOP MERGES {table.name}_local")
    # The engine has only the old versions. The new ones lie in parts of their own, at other times of the same day.
    later = "toDateTime64(toStartOfDay(ts), 3) + 86399"
    cluster.insert(
        table.name, f"SELECT 'row', project, {later}, id, 2 FROM {table.name} WHERE hasToken(body, 'needle')"
    )
    assert table.select("version", "version = 2")[0] == [[2]] * (ROWS // 2000)
    assert [1] not in table.select("version", table.call, "needle")[0]
