"""`search_X` gives what a plain IN gives: on random tables, placements, answers and forms of SQL.

The cluster has two replicas of each shard, and each node is a host of its own.
"""

import json
import os
import random

import pytest

from testbed.bridge import Bridge
from testbed.deployment import Deployment, literal
from testbed.product import Host

WEIGHTS = [1, 2]
ROWS = 12_000
SEEDS = range(int(os.environ.get("CLICKWIT_SQL_SEEDS", "8")))
# A summary lists up to 2,048 ids, so the sizes lie on both sides of that.
SIZES = [0, 1, 40, 2048, 2049, 7000]
IDS = {
    "UInt64": ["number * 3", "intHash64(number)", "number + intDiv(number, 3000) * 1000000000000"],
    "Int32": ["toInt32(number) * 7 - 40000"],
    "Int64": ["toInt64(intHash64(number))"],
    "UInt32": ["4294967295 - number"],
    "UUID": ["reinterpretAsUUID(MD5(toString(number)))"],
    "String": ["concat('é''', toString(number * 31 % 12007))"],
}
# Each has the condition as {0}, on the column `id`, and gives rows in a fixed order.
FORMS = [
    "SELECT count(), sum(n) FROM t WHERE {0}",
    "SELECT count(), sum(n) FROM t WHERE NOT {0}",
    "SELECT count(), sum(n) FROM t PREWHERE {0}",
    "SELECT count(), sum(n) FROM t WHERE n % 5 = 0 OR {0}",
    "SELECT count(), sum(n) FROM t WHERE n % 5 = 0 AND {0}",
    "SELECT count() FROM t WHERE {0} AND id = (SELECT any(id) FROM t WHERE n = 7)",
    "SELECT countIf({0}) AS found, sumIf(n, NOT {0}) AS others FROM t",
    "SELECT {0} AS found, count() FROM t GROUP BY found ORDER BY found",
    "SELECT n, {0} AS found FROM t ORDER BY {0} DESC, n LIMIT 30",
    "SELECT sum(if({0}, n, 1)) AS total FROM (SELECT * FROM t)",
    "SELECT count() FROM (SELECT id FROM t GROUP BY id, owner HAVING {0})",
    "SELECT count(), sum(m) FROM t GLOBAL JOIN (SELECT n AS m FROM t) AS other ON n = m WHERE {0}",
    "SELECT count(), sum(m) FROM (SELECT n AS m FROM t) AS other LEFT JOIN t ON n = m AND {0} WHERE n > 0",
    "SELECT count() FROM t WHERE n GLOBAL IN (SELECT n + 1 FROM t WHERE {0})",
    "SELECT count() FROM (SELECT n FROM t WHERE {0} UNION ALL SELECT n FROM t WHERE NOT {0})",
    "SELECT count(), sum(n) FROM t_local WHERE {0}",
    "SELECT intDiv(n, 1000) AS n, count() FROM t WHERE {0} GROUP BY n ORDER BY n",
    "SELECT n, owner FROM (SELECT * REPLACE (owner + 1 AS owner) FROM t) WHERE {0} ORDER BY n LIMIT 30",
    "SELECT count(), sum(n) FROM merge('^(t|t_local)$') WHERE {0}",
    "SELECT count(), sum(n) FROM clusterAllReplicas(main, default, t_local) WHERE {0}",
]
SETTINGS = [
    {},
    {"readonly": 1},
    {"prefer_localhost_replica": 0, "load_balancing": "random"},
    {"short_circuit_function_evaluation": "disable"},
    {"max_block_size": 997, "join_use_nulls": 1},
]
# Under a limit on sets, rows are looked up.
FILTERS = [{}, {"max_rows_in_set": 10**6}]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("any-sql")
    hosts = [Host(root / f"host{n}") for n in range(2 * len(WEIGHTS))]
    with Deployment(root, WEIGHTS, hosts, replicas=2) as cluster, Bridge(Host(root / "bridge"), closed=True) as bridge:
        yield cluster, bridge


def make_table(cluster, rng, id_type):
    """Gives the key by which the table places its rows, of which any share may lie elsewhere."""
    key = rng.choice(["cityHash64(id)", "sipHash64(id) % 7", "intHash32(owner)"])
    column = rng.choice(["{}", "{}", "Nullable({})", *["LowCardinality({})"] * (id_type == "String")]).format(id_type)
    is_nullable = "Nullable" in column
    order = "n" if is_nullable else rng.choice(["id", "id", "owner, n"])
    table_key = key.replace("(id)", "(assumeNotNull(id))")
    cluster.table("t", f"id {column}, n UInt32, owner UInt32", table_key, order, granule=64)
    value = rng.choice(IDS[id_type])
    rows = f"SELECT {f'if(number % 50 = 3, NULL, {value})' if is_nullable else value}, number, number % 11"
    misplaced = rng.choice([0, 1, ROWS // 2])
    cluster.insert("t", f"{rows} FROM numbers({misplaced}, {ROWS - misplaced})")
    for node in range(rng.randrange(len(WEIGHTS)), len(cluster.nodes), len(WEIGHTS)):
        cluster.query(f"INSERT INTO t_local {rows} FROM numbers({misplaced})", node)
    return key


@pytest.mark.parametrize("seed", SEEDS)
def test_every_form_agrees_with_a_plain_in(site, seed):
    (cluster, bridge), rng = site, random.Random(seed)
    id_type, name = [*IDS][seed % len(IDS)], f"s{seed}"
    key = make_table(cluster, rng, id_type)
    rows = cluster.query("SELECT toString(id) AS id, owner FROM t WHERE id IS NOT NULL ORDER BY n FORMAT JSONEachRow")
    rows = [json.loads(row) for row in rows.splitlines()]
    answers = {}
    for size in SIZES:
        start = rng.randrange(len(rows) - size)
        answers[f"w{size}"] = rng.sample(rows, size) if rng.random() < 0.5 else rows[start : start + size]
        for row in answers[f"w{size}"]:
            row["body"] = f"{row.get('body', 'any')} w{size}"

    # The source may describe the table, or another one with the same ids.
    key = rng.choice([key, key, "murmurHash3_64(id)", "rand()"])
    keys = {"engine": "tantivy", "path": bridge.host.root / name, "id_type": id_type, "sharding_key": key}
    keys |= {"shard_weights": rng.choice([WEIGHTS, WEIGHTS, [3, 0, 1]]), "ttl": rng.choice(["0s", "1h"])}
    keys |= {"sharding_field": {"name": "owner", "type": "UInt32"}} if "owner" in key else {}
    for host in [bridge.host, *cluster.hosts]:
        host.source(name, **keys)
    for host in cluster.hosts:
        host.use_token()
        host.set("bridge", urls=[bridge.url] if seed % 2 else [])
    bridge.host.cli("index", name, stdin="".join(json.dumps(row) + "\n" for row in rows).encode())
    cluster.install(name)

    for form in rng.sample(FORMS, len(FORMS)):
        word, node, settings = rng.choice([*answers]), rng.randrange(len(cluster.nodes)), rng.choice(SETTINGS)
        call = f"search_{name}(id, {rng.choice([literal(word), '{word:String}'])})"
        listed = ", ".join(literal(row["id"]) for row in answers[word]) or "NULL"
        plain = f"ifNull(toString(id) IN ({listed}), 0)"
        common = {"param_word": word, "max_query_size": 10**7, **settings, **rng.choice(FILTERS)}
        if rng.random() < 0.25 and "{word" not in call:
            cluster.query(f"CREATE OR REPLACE VIEW v AS {form.format(call)}", node)
            found = cluster.query("SELECT * FROM v", node, **common)
        else:
            found = cluster.query(form.format(call), node, **common)
        assert found == cluster.query(form.format(plain), node, **common), (form, call, settings, keys)
