"""Id types, ids of several columns and sharding keys, judged by a real ClickHouse cluster."""

import json
import re

import pytest

from testbed.deployment import Deployment, literal
from testbed.engines import EPOCH
from testbed.product import Failure, Host
from testbed.quickwit import StandIn, field, index_config

WEIGHTS = [1, 2, 4]
ROWS = 60
LEVEL = r"Enum8('debug' = -1, 'it\'s <b>, (a)' = 1, 'warn' = 100)"
# Each column's type, and its value in the row `n`.
COLUMNS = {
    "u8": ("UInt8", "255 - n"),
    "u16": ("UInt16", "65535 - 7 * n"),
    "u64": ("UInt64", "intHash64(n)"),
    "u128": ("UInt128", "reinterpretAsUInt128(sipHash128(n))"),
    "i8": ("Int8", "4 * n - 128"),
    "i16": ("Int16", "1000 * n - 32768"),
    "i32": ("Int32", "intHash32(n)"),
    "i128": ("Int128", "reinterpretAsInt128(sipHash128(n))"),
    "uuid": ("UUID", "reinterpretAsUUID(sipHash128(n))"),
    "maybe": ("Nullable(UUID)", "uuid"),
    "text": ("String", "concat(toString(n), repeat('é', 2 * n), repeat(char(10), n % 2))"),
    "org": ("LowCardinality(String)", "concat('org', toString(n % 7))"),
    "trace": ("FixedString(16)", "sipHash128(n, 1)"),
    "code": ("FixedString(3)", "toString(n)"),
    "level": (LEVEL, "[-1, 1, 100][n % 3 + 1]"),
    "wide": ("Enum16('a' = -300, 'b' = 7, 'c' = 30000)", "[-300, 7, 30000][n % 3 + 1]"),
    "ip4": ("IPv4", "intHash32(n)"),
    "ip6": ("IPv6", "if(n % 2 = 1, toIPv6(sipHash128(n)), toIPv6(ip4))"),
    "day": ("Date", "toDate('2025-12-01') + n"),
    # Each lies half a second to either side of a midnight in that zone.
    "ts": ("DateTime64(3, 'Asia/Kathmandu')", f"toDateTime64({EPOCH - 20700} + (n - 30) * 86400 + n % 2 - 0.5, 3)"),
    "summer": ("DateTime('America/New_York')", f"{EPOCH} + n * 6 * 86400 + 4 * 3600"),
}
# How an engine holds a column, where that is not as its text.
SPELLINGS = {"trace": "lower(hex(trace))", "ts": "toString(toFloat64(ts))", "summer": "toString(toUInt32(summer))"}
MULTIPLE = ["cityHash64", "farmFingerprint64", "halfMD5", "sipHash64", "xxHash32", "xxHash64", "xxh3"]
MULTIPLE += ["murmurHash2_32", "murmurHash2_64", "murmurHash3_32", "murmurHash3_64"]
PLAIN = [name for name in COLUMNS if name not in ("maybe", "day", "ts", "summer")]
KEYS = [
    *("u8", "i8", "i16", "i8 % 5", "intDiv(u16, 3)", "intHash64(i8)"),
    *(f"{name}({column})" for name in ("cityHash64", "murmurHash2_32") for column in PLAIN),
    *(f"{name}(org, trace, i32, uuid, text)" for name in MULTIPLE),
    *(f"sipHash64(toString({column}))" for column in PLAIN if column != "ip6"),
    *("sipHash64(org, trace)", "xxh3(i8, level, ip4, ip6, i128)", "cityHash64(u64, sipHash64(u64, org) % 9) % 100"),
    *("cityHash64(assumeNotNull(maybe))", "xxHash32(toString(i32 % 1000))", "toUInt64(i16)", "toUInt32(u64)"),
    *("cityHash64(reinterpretAsUInt128(uuid))", "reinterpretAsUInt128(trace) % 1000", "u128 % 70000"),
    *("reinterpretAsUInt64(uuid)", "reinterpretAsUInt32(text)", "reinterpretAsUInt64(i16)"),
    *("toYYYYMMDD(ts)", "toYYYYMMDD(summer)", "toYYYYMMDD(day)", "toYYYYMM(ts)", "toYear(ts)", "toUInt32(toDate(ts))"),
    "cityHash64(org, toDate(summer))",
]


def columns_of(key):
    words = key.replace("(", " ").replace(")", " ").replace(",", " ").split()
    return list(dict.fromkeys(word for word in words if word in COLUMNS))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The table `rows` on the first node, and the same rows in the index `rows`, where a third of them are foxes."""
    root = tmp_path_factory.mktemp("types")
    with StandIn() as engine, Deployment(root, WEIGHTS, [Host(root / "host")]) as cluster:
        declared = ", ".join(f"{name} {id_type}" for name, (id_type, _) in COLUMNS.items())
        cluster.everywhere(f"CREATE TABLE placed (n Int64, {declared}) ENGINE = Memory")
        values = ", ".join(f"CAST({value}, {literal(id_type)}) AS {name}" for name, (id_type, value) in COLUMNS.items())
        cluster.query(
            f"CREATE TABLE rows ENGINE = Memory AS SELECT toInt64(number) AS n, {values} FROM numbers({ROWS})"
        )
        texts = ", ".join(SPELLINGS.get(name, f"toString({name})") for name in COLUMNS)
        found = map(
            json.loads, cluster.query(f"SELECT {texts} FROM rows ORDER BY n FORMAT JSONCompactEachRow").splitlines()
        )
        engine.create_index(index_config("rows", [field(name, "text") for name in COLUMNS], timestamp_field=None))
        documents = [dict(zip(COLUMNS, row, strict=True)) for row in found]
        engine.ingest("rows", [each | {"id": n, "body": "dog" if n % 3 else "fox"} for n, each in enumerate(documents)])
        cluster.engine = engine
        yield cluster


def distribute(site, name, key):
    """Makes the Distributed table `name`, which holds all rows until the next is made, and returns its FROM clause."""
    site.everywhere("TRUNCATE TABLE placed")
    site.query(f"CREATE TABLE {name} AS placed ENGINE = Distributed(main, default, placed, {key})")
    site.insert(name, "SELECT * FROM rows")
    return f"FROM {name}"


def add_source(site, name, **keys):
    site.hosts[0].source(name, **site.engine.source("rows"), shard_weights=WEIGHTS, **keys)


@pytest.mark.parametrize("key", KEYS)
def test_ids_go_to_the_shards_where_a_distributed_table_put_their_rows(site, host, key):
    rows = distribute(site, f"key{KEYS.index(key)}", key)
    placed = [tuple(map(int, line.split())) for line in site.query(f"SELECT n, _shard_num {rows}").splitlines()]
    assert len(placed) == ROWS
    fields = [{"name": name, "type": COLUMNS[name][0]} for name in columns_of(key)]
    host.source(**site.engine.source("rows"), shard_weights=WEIGHTS, sharding_key=key, sharding_field=fields)
    assert sorted((n, shard) for shard in (1, 2, 3) for n in host.ids("*", shard)) == sorted(placed)


@pytest.mark.parametrize(
    ("ids", "key"),
    [
        *(
            ([name], f"sipHash64({name})")
            for name in ("u8", "i16", "u128", "i128", "trace", "code", "level", "ip4", "ip6")
        ),
        (["org", "text"], "cityHash64(org)"),
        (["trace", "i8", "level", "maybe"], "sipHash64(level, trace)"),
        (["org", "u64"], "sipHash64(org, ip4)"),
        (["uuid"], "toYYYYMMDD(day)"),
        (["u64"], "toYYYYMMDD(ts)"),
        (["text"], "cityHash64(level, toDate(summer), code)"),
    ],
    ids=str,
)
def test_a_search_finds_the_rows_of_its_ids(site, ids, key):
    name = "_".join(["by", *ids])
    rows, extra = distribute(site, name, key), [] if set(columns_of(key)) <= set(ids) else columns_of(key)
    fields = [{"name": each, "type": COLUMNS[each][0]} for each in extra] or None
    types = [COLUMNS[each][0] for each in ids]
    add_source(site, name, id_field=ids, id_type=types, sharding_key=key, sharding_field=fields, table=name)
    site.install(name)
    foxes = [str(n) for n in range(0, ROWS, 3)]
    for function in (f"search_{name}", f"search_{name}_all"):
        assert site.query(f"SELECT n {rows} WHERE {function}({', '.join(ids)}, 'fox') ORDER BY n").split() == foxes
    scored = f"score_{name}({', '.join(ids)}, 'fox') > 0"
    assert site.query(f"SELECT n {rows} WHERE {scored} ORDER BY n").split() == foxes
    # This one has ClickHouse work out each row's shard, by the key as clickwit spells it.
    report = site.hosts[0].run("clickwit", "doctor", name, "--clickhouse", f"http://127.0.0.1:{site.http[0]}").stdout
    assert f"{ROWS} sampled rows lie where the source says".encode() in report, report
    # The index holds every column as text. For a plain integer that is a fault, after which no ids are sampled.
    is_integer = ids in (["u8"], ["i16"], ["u64"])
    finding = r"FAULT engine: .* as text" if is_integer else r"every node places [1-9]\d* sampled ids as this source"
    assert re.search(finding, report.decode()), report.decode()
    structure = site.hosts[0].cli("sql", name).split("Native, ")[1].split(",\n")[0]
    for layout in ("Native", "RowBinary"):
        call = f"executable('clickwit-udf {name} --format {layout}', {layout}, {structure}, (SELECT 'fox', toUInt32(0)"
        call += f", toDateTime(0), toDateTime(0), clickwit_key_{name}()))"
        assert site.query(f"SELECT uniqExact(id) FROM {call}") == ("1" if ids == ["level"] else str(len(foxes)))


def test_a_null_in_one_of_several_columns_matches_nothing(site):
    add_source(site, "pairs", id_field=["org", "u8"], id_type=["String", "UInt8"])
    site.install("pairs")
    rows = "values('a Nullable(String), b Nullable(UInt8)', ('org0', 255), ('org1', 255), ('org0', NULL), (NULL, 255))"
    assert site.query(f"SELECT a, b FROM {rows} WHERE search_pairs(a, b, 'fox')") == "org0\t255"


def test_an_engine_may_hold_an_enum_by_its_numbers(site, host):
    host.source(**site.engine.source("rows"), id_type="Enum8('first' = 0, 'second' = 1)")
    assert host.cli("search", "events", "id:1") == "second\n"
    assert "with `id` as u64" in host.cli("doctor", "--local")


def test_an_unknown_key_costs_speed_and_a_warning(site, host):
    host.source(**site.engine.source("rows"), shard_weights=WEIGHTS, sharding_key="toMonday(day)")
    host.source(sharding_field={"name": "day", "type": "Date"})
    assert host.ids("fox", 2) == list(range(0, ROWS, 3))
    host.cache.chmod(0o700)
    assert "the function `toMonday` is unknown" in host.cli("doctor", "--local")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"id_field": ["a", "b"]}, r"`id_field`: it must have as many names as there are types \(1\)"),
        ({"id_type": ["UInt8", "String"]}, r"`id_field`: it must have as many names as there are types \(2\)"),
        ({"id_type": ["UInt8", "String"], "id_field": ["a,b", "c"]}, "cannot contain a comma"),
        ({"id_type": []}, "must have 2 to 8"),
        ({"id_type": "DateTime('UTC')"}, "a time cannot be an id"),
        ({"id_type": "FixedString(1)"}, "cannot be an id by itself"),
        ({"id_type": ["UInt8", "Float32"]}, "the type `Float32` is not supported"),
        ({"sharding_key": "xxh3(a, b)", "sharding_field": {"name": "a", "type": "Int8"}}, "it reads `a`, `b`"),
        ({"sharding_key": "toYYYYMM(a)", "sharding_field": {"name": "a", "type": "DateTime"}}, "needs its zone"),
    ],
)
def test_columns_that_cannot_work_are_refused(site, host, keys, cause):
    host.source(**site.engine.source("rows"), shard_weights=WEIGHTS, **keys)
    with pytest.raises(Failure, match=cause):
        host.cli("search", "events", "fox")
