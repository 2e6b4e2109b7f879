"""Fields are declared from the columns' types, and each kind is found by its values."""

import pytest

from testbed.quickwit import QUICKWITS

COLUMNS = """id Nullable(UInt64), Body String, code String, note Nullable(String), service LowCardinality(String),
    status Int16, load Float32, ok Bool, level Enum('info', 'error'), ts DateTime64(9, 'Asia/Tokyo'), day Date,
    tags Array(LowCardinality(Nullable(String))), attrs Map(LowCardinality(String), String), extra JSON,
    trace FixedString(2), user UUID, total AggregateFunction(sum, UInt8)"""
USER = "00000000-0000-0000-0000-00000000000a"
ROWS = f"""(id, Body, code, note, service, status, load, ok, level, ts, day, tags, attrs, extra, trace, user) VALUES
    (1, 'Disk full', '48213', NULL, 'api gateway', -1, 0.1, true, 'error', '2026-01-01 09:00:00.5', '2026-01-01',
        ['a', NULL, 'b'], {{'http.method': 'GET', 'why': 'no space', '': 'x'}},
        '{{"a": {{"b": [1, 2]}}}}', 'ab', '{USER}'),
    (2, 'bad \\xff byte', '007', 'slow net', 'api', 500, nan, false, 'info', '1960-01-01 00:00:00', '2026-01-02',
        [], {{'http.method': 'PUT'}}, '{{"a": {{"c": "x"}}}}', '\\xff\\x01', '{USER[:-1]}b'),
    (NULL, 'Disk without an id', '', '', '', 0, 0, false, 'info', 0, 0, [], {{}}, '{{}}', '', '{USER}')"""
FOUND = {
    "disk": [1],
    "byte": [2],
    "48213": [1],
    "7": [],
    "slow": [2],
    "space": [1],
    "api": [],
    "service:api": [2],
    'service:"api gateway"': [1],
    "status:>=500": [2],
    "load:0.1": [1],
    "status:IN [-1 7]": [1],
    "status:(7 OR 500) OR load:(0.1 OR 0.2)": [1, 2],
    "id:IN [0 2 3] OR id:9": [2],
    "status:IN [7 8]": [],
    "ok:true": [1],
    "level:error": [1],
    'ts:"2026-01-01T00:00:00.5Z"': [1],
    'day:"2026-01-02T00:00:00Z"': [2],
    "tags:b": [1],
    "attrs.http.method:PUT": [2],
    'attrs.why:"no space"': [1],
    "attrs.why:PUT": [],
    "extra.a.b:2": [1],
    "extra.a.c:x": [2],
    "trace:ab": [1],
    "trace:ff01": [2],
    f'user:"{USER}"': [1],
}


@pytest.mark.parametrize("engine", ["tantivy", "opensearch", *QUICKWITS])
def test_each_type_of_column_is_found_by_its_values(scene, engine):
    scene.table(COLUMNS, "MergeTree ORDER BY ()", "rand()")
    scene.insert(ROWS)
    filters = ["service", "status", "load", "ok", "level", "ts", "day", "tags", "extra", "trace", "user"]
    scene.init(engine, *(f"--filter={name}" for name in filters), text=["Body", "code", "note", "attrs"])
    assert "2 rows added" in scene.once()
    assert {query: scene.ids(query) for query in FOUND} == FOUND
    assert scene.host.ids("*", since=1767225600, until=1767225601, source="logs") == [1]


@pytest.mark.parametrize("engine", ["tantivy", "opensearch"])
def test_a_long_word_or_value_is_reported_and_found_by_its_start(scene, engine):
    scene.table("id UInt64, Body String, path String", "MergeTree ORDER BY id")
    scene.insert("SELECT 1, repeat('x', 70000), repeat('é', 70000)")
    scene.init(engine)
    done = scene.host.run("clickwit", "follow", "logs", scene.nodes[0], "--once")
    assert b"1 rows have a word or a value so long" in done.stderr
    assert scene.ids("xxx*") == scene.ids("path:éé*") == [1]


@pytest.mark.parametrize("engine", ["tantivy", "opensearch"])
def test_a_pattern_finds_the_middle_and_the_end_of_a_long_value(scene, engine):
    scene.table("id UInt64, Body String, path String, m Map(String, String)", "MergeTree ORDER BY id")
    scene.insert("SELECT 1, '', concat('a', repeat('x', 50000), 'mid', repeat('x', 50000), 'z') AS v, map('k', v)")
    scene.init(engine)
    scene.once()
    found = {"*mid*": [1], "a*z": [1], "x*": [], "*x": []}
    for field in ["path", "m.k"] if engine == "tantivy" else ["path"]:
        assert {pattern: scene.ids(f"{field}:{pattern}") for pattern in found} == found


@pytest.mark.parametrize("engine", ["tantivy", "opensearch", QUICKWITS[-1]])
def test_numbers_keep_their_spelling_and_no_odd_row_stops_the_follower(scene, engine):
    columns = "id UInt64, Body String, j JSON, t Tuple(d Decimal(20, 10), u UInt128), m Map(String, String)"
    scene.table(columns, "MergeTree ORDER BY id")
    deep, keys = '{"a":' * 130 + "1" + "}" * 130, ["a\\0b", ".", "a..b", " ", ".a", "a."]
    odd = ", ".join(f"'{key}': 'c'" for key in keys)
    scene.insert(f"""VALUES (1, '', '{{"f": 0.000001}}', (1234567890.0123456789, {2**100}), {{'a': 'b'}}),
        (2, '', '{{"deep": {deep}, "f": 7}}', (0, 0), {{{odd}}})""")
    scene.init(engine)
    assert "2 rows added" in scene.once()
    for query in ("j.f:0.000001", "t.d:1234567890.0123456789", f"t.u:{2**100}", "m.a:b*"):
        assert scene.ids(query) == [1]
    assert scene.ids("j.f:7") == [2]


def test_init_makes_only_a_few_filters_of_a_wide_table(scene):
    low = "LowCardinality(String)"
    columns = f"id UInt64, day UInt8, Body String, ts DateTime, trace String, level {low}, "
    columns += f"pod {low} MATERIALIZED attrs['pod'], is_ok Bool"
    for more, filters in [
        ("", '"day", "ts", "trace", "level", "pod", "is_ok", "attrs", "took"'),
        (", span String", '"day", "ts", "level", "is_ok"'),
    ]:
        scene.table(
            f"{columns}, attrs Map(String, String), took UInt32{more}", "MergeTree PARTITION BY day ORDER BY ts"
        )
        init = ["init", scene.nodes[0], "--table=logs", "--engine=tantivy", "--text=Body", "--dry-run"]
        done = scene.host.run("clickwit", *init)
        assert f"filters = [{filters}]" in done.stdout.decode()
        assert (b"add them to `filters`: trace, pod, attrs, took, span." in done.stderr) == bool(more)


@pytest.mark.parametrize("engine", QUICKWITS)
def test_a_table_without_an_id_gets_one_by_the_statements_that_init_prints(scene, engine):
    scene.table("Body String, note Nullable(String), attrs Map(String, String)", "MergeTree ORDER BY ()", "rand()")
    scene.insert("VALUES ('disk', NULL, {}), ('disk', 'a', {}), ('net', NULL, {'k': 'v'})")
    done = scene.host.run("clickwit", "init", scene.nodes[0], "--table=logs", "--engine=tantivy", "--text=Body")
    assert done.returncode == 1 and b"needs an id" in done.stderr
    for statement in done.stdout.decode().splitlines()[1:]:
        scene.cluster.everywhere(statement)
    scene.insert("VALUES ('disk again', NULL, {})")
    scene.init(engine)
    scene.once()
    scene.alter("UPDATE Body = 'cpu' WHERE note = 'a'")
    scene.once()
    for word, bodies in [("disk", "disk,disk again"), ("cpu", "cpu")]:
        rows = scene.cluster.query(f"SELECT Body FROM logs WHERE clickwit_id IN {scene.ids(word)} ORDER BY Body")
        assert rows.replace("\n", ",") == bodies


@pytest.mark.parametrize("engine", ["tantivy", "opensearch", *QUICKWITS])
def test_an_id_and_a_sharding_key_of_several_columns(scene, engine):
    columns = "org UInt16, trace FixedString(2), span UInt8, ts DateTime, Body String"
    scene.table(columns, "MergeTree ORDER BY ts", "sipHash64(org, toYYYYMMDD(ts))")
    scene.insert("SELECT number % 5, '\\xff', number, number * 86400, if(number % 2, 'disk', 'net') FROM numbers(20)")
    scene.init(engine, "--id-column=trace, span")
    assert 'sharding_field = [{ name = "org"' in scene.host.config.read_text()
    scene.once()
    for shard in (1, 2):
        rows = scene.cluster.query("SELECT count() FROM logs_local WHERE Body = 'disk'", shard - 1)
        found = scene.host.cli("search", "logs", "disk", f"--shard={shard}").splitlines()
        assert 0 < len(found) == int(rows) and all("ff00" in id for id in found)


def test_other_columns_make_a_new_embedded_index(scene):
    scene.fill(0, 4, day=7)
    scene.init()
    scene.edit('filters = ["day"]', "filters = []")
    scene.once()
    scene.edit("filters = []", 'filters = ["day"]')
    assert "Searches now use the new index\nThe index of `logs` is current: 4 rows added" in scene.once()
    assert scene.ids("day:7") == [0, 1, 2, 3]
    assert len(list(scene.index.folder.glob("clickwit.segments-*"))) == 1
