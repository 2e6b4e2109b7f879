import os
import tomllib

import pytest

from testbed.product import Failure


def init(site, *args):
    engine = ["--engine=quickwit", f"--url={site.quickwit.source('events')['url']}", "--index=events"]
    return site.host.cli("init", site.nodes[0], "--table=events", *engine, *args)


def written(site, name="events"):
    return tomllib.loads(site.host.config.read_bytes().decode("utf-8-sig"))["source"][name]


def test_the_source_comes_from_the_cluster_and_then_works(site):
    site.table("intHash64(id) % 10", cluster="'{cluster}'")
    site.fill()
    init(site, "--set", "timeout=30s", "--set", "max_ids=1000", "--set", 'filter=NOT body:"a\\b"')
    assert written(site) == site.quickwit.source("events") | {
        "syntax": "portable",
        "table": "default.events",
        "local_table": "default.events_local",
        "id_field": "id",
        "id_type": "UInt64",
        "sharding_key": "intHash64(id) % 10",
        "shard_weights": [1, 2],
        "timeout": "30s",
        "max_ids": 1000,
        "filter": 'NOT body:"a\\b"',
    }
    site.hosts[1].config.write_text(site.host.config.read_text())
    site.install(*site.nodes)
    assert site.count() == 30


@pytest.mark.parametrize(
    ("key", "args", "keys"),
    [
        ("cityHash64(`the user`)", ["--sharding-field=user"], {"sharding_field": {"name": "user", "type": "String"}}),
        ("xxHash32(`key, too`)", [], {"sharding_key": "xxHash32(`key, too`)", "sharding_field": None}),
        ("rand()", [], {"sharding_key": "rand()"}),
        ("", [], {"sharding_key": None, "shard_weights": [1, 2]}),
        ("length(`the user`)", ["--every-id"], {"sharding_key": None}),
    ],
)
def test_other_keys(site, key, args, keys):
    site.table(key, "`key, too` UInt32, `the user` LowCardinality(String)")
    init(site, "--id-column=key, too", *args)
    assert {name: written(site).get(name) for name in ["id_type", *keys]} == {"id_type": "UInt32"} | keys


def test_one_shard_of_a_distributed_table_gets_a_warning(site):
    site.table()
    done = site.host.run("clickwit", "init", site.nodes[0], "--table=events_local", "--engine=tantivy", "--dry-run")
    assert done.returncode == 0 and b"one shard of `default.events`" in done.stderr


@pytest.mark.parametrize(
    ("table", "warning"),
    [
        ({}, None),
        ({"key": "id + user"}, "cannot work out the sharding key `id + user`"),
        ({"key": "user", "columns": "id Nullable(UInt64), user Int32"}, "`id` is Nullable"),
    ],
)
def test_what_may_cost_speed_or_rows_gets_a_warning(site, table, warning):
    site.table(**table)
    site.fill()
    command = ["init", site.nodes[0], "--table=events", "--engine=tantivy", "--dry-run"]
    done = site.host.run("clickwit", *command)
    assert done.returncode == 0 and (
        warning.encode() in done.stderr if warning else b"warning" not in done.stderr.lower()
    )
    assert (b"sharding_key" in done.stdout) == (table.get("key") != "id + user")
    site.fill()
    assert b"not unique: 120 sampled rows have 60 ids" in site.host.run("clickwit", *command).stderr


@pytest.mark.parametrize("old", ["\ufeff# mine\r\n\r\n  [cache] \r\nttl   = '5s'\r\n", "[cache]\nttl = '5s' # no end"])
def test_the_file_only_grows_and_a_repeat_adds_nothing(site, old):
    config = site.host.config
    config.write_bytes(old.encode())
    config.chmod(0o640)
    assert "[source.events]" in init(site, "--dry-run")
    assert config.read_bytes() == old.encode()
    init(site)
    once = config.read_bytes()
    assert once.startswith(old.encode()) and once.count(b"\r\n") in (0, once.count(b"\n"))
    init(site)
    assert config.read_bytes() == once
    init(site, "second")
    assert written(site, "second") == written(site) and config.stat().st_mode & 0o777 == 0o640


def test_a_new_file_is_readable_whatever_the_umask(site, tmp_path):
    config, umask = tmp_path / "etc/clickwit.toml", os.umask(0o077)
    try:
        init(site, "--config", config)
    finally:
        os.umask(umask)
    assert [path.stat().st_mode & 0o777 for path in (config.parent, config)] == [0o755, 0o644]


@pytest.mark.parametrize(
    ("table", "args", "cause"),
    [
        ({"columns": "id Float32", "key": "rand()"}, [], "is a Float32.*Supported are"),
        ({"columns": "id UUID"}, [], "the engine holds `id` as u64.* not a UUID"),
        ({}, ["--id-field=uid"], "has no column `uid`; it has id, user"),
        ({}, ["--id-field=uid", "--id-column=id"], "uid"),
        ({}, ["--set", "tll=5s"], "unknown field `tll`"),
        ({}, ["--text=user", "--filter=usr", "--set=max_lag=1m"], "has no column `usr`"),
        ({}, ["--text=id", "--set=max_lag=1m"], "`id` is the id or the sharding field"),
        ({}, ["my-events"], "letters, digits"),
        ({}, ["--clickhouse-user=nobody"], "Authentication failed"),
    ],
)
def test_a_refusal_names_the_cause_and_writes_nothing(site, table, args, cause):
    site.table(**table)
    before = site.host.config.read_bytes()
    with pytest.raises(Failure, match=cause) as refusal:
        init(site, *args)
    assert site.host.config.read_bytes() == before and site.password not in str(refusal.value)


def test_a_source_that_differs_and_a_table_without_parts_are_refused(site):
    site.source(shard_weights=[1, 1], id_field="id")
    with pytest.raises(Failure, match="has a source `events` with another `shard_weights`"):
        init(site)
    site.cluster.query("CREATE TABLE other (id UInt64) ENGINE = Memory")
    for table, cause in [
        ("other", "neither a Distributed nor a MergeTree table"),
        ("it's", "has no table `it's`"),
    ]:
        with pytest.raises(Failure, match=cause):
            site.host.cli("init", site.nodes[0], "--table", table, "--engine=tantivy", "--path", site.host.root)


def test_a_table_that_folds_rows_is_read_with_final_whoever_chooses_the_cover(site):
    columns = "id UInt64, user Int32"
    site.cluster.everywhere(
        f"CREATE OR REPLACE TABLE events_local ({columns}) ENGINE = ReplacingMergeTree ORDER BY (user, id)"
    )
    site.fill()
    init(site, "--set", 'cover=[{ column = "user", type = "Int32" }]')
    assert written(site)["read_with_final"] is True

    def is_warned():
        return b"add `read_with_final = true`" in site.host.run("clickwit", "doctor", site.nodes[0]).stdout

    for host in site.hosts:
        host.config.write_text(site.host.config.read_text())
    site.install(*site.nodes)
    assert not is_warned()
    site.host.config.write_text(site.host.config.read_text().replace("read_with_final = true", ""))
    assert is_warned()
