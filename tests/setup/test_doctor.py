"""Each link of the chain is broken in turn."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from testbed.bridge import Bridge
from testbed.cluster import Cluster, free_ports
from testbed.product import Failure, Host


@pytest.fixture
def site(site):
    site.source()
    site.install(*site.nodes)
    return site


def doctor(site, *args, node=None):
    """The faults, the warnings, and the whole report. The exit code and the remedies are checked here."""
    user = [] if any(arg.startswith("--user") for arg in args) else [f"--user={os.getuid()}"]
    done = site.host.run("clickwit", "doctor", node or site.nodes[0], *user, *args)
    report = done.stdout.decode()
    faults, warnings = (re.findall(rf"^{mark} +(.*)\n +-> \S", report, re.MULTILINE) for mark in ("FAULT", "WARN"))
    assert len(faults) == report.count("FAULT") and site.password not in report
    assert done.returncode == (1 if faults else 0), done.stderr
    return "\n".join(faults), "\n".join(warnings), report


def port(site, node):
    return site.cluster.query("SELECT tcpPort()", node)


def test_a_sound_site_has_no_fault(site):
    faults, warnings, report = doctor(site, "--query=disk")
    assert (faults, warnings) == ("", ""), report
    for finding in ("Quickwit 0.9.0", "60 sampled rows", "its rows among 30", f":{port(site, 1)}", "No fault found"):
        assert finding in report
    assert "ClickHouse" not in doctor(site, "--local")[2]


def test_a_table_sharded_by_another_column_or_at_random(site):
    by_user = {"sharding_field": {"name": "user", "type": "Int32"}, "sharding_key": "intHash32( `user` )"}
    for key, keys in [("intHash32(user)", by_user), ("rand()", {"sharding_field": None, "sharding_key": "rand()"})]:
        site.table(key)
        site.fill()
        site.source(**keys)
        xml = site.cluster.scripts / "clickwit_events_function.xml"
        # ClickHouse sees no change to a file whose time has not risen, as when two installs fall in one second.
        os.utime(xml, (ahead := xml.stat().st_mtime + 60, ahead))
        site.cluster.everywhere("SYSTEM RELOAD FUNCTIONS")
        site.install(*site.nodes)
        assert doctor(site, "--query=disk")[:2] == ("", "")


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"shard_wieghts": [1]}, r"configuration: .*line \d+.*shard_wieghts"),
        ({"id_type": None}, "source: .*`id_type` is missing"),
        ({"index": "evnts"}, "engine: .*evnts"),
        ({"id_field": "uid", "id_column": "id"}, "engine: .*uid"),
        ({"id_type": "UUID"}, "engine: the engine holds `id` as u64"),
        ({"id_type": "UInt32"}, "columns: `id` is a UInt64 in ClickHouse, but a UInt32"),
        ({"table": "default.evnts"}, "table: .*has no table"),
        ({"shard_weights": [2, 1]}, r"weights: .* has \[1, 2\] .* is \[2, 1\]"),
        ({"shard_weights": [1, 2, 1]}, "weights: "),
        ({"sharding_key": "sipHash64(id)"}, r"key: .* `cityHash64\(id\)` .* `sipHash64\(id\)`"),
        ({"id_type": "UInt32"}, "SQL functions: .* is not what this source needs"),
    ],
)
def test_a_wrong_source(site, keys, fault):
    site.source(**keys)
    assert re.search(fault, doctor(site)[0])


def test_the_cache(site):
    assert "cache: the user 54321 cannot write" in doctor(site, "--user=54321")[0]
    site.host.set("cache", max_size="1000 PiB")
    assert doctor(site)[0].startswith("space: the cache may grow to")
    shutil.rmtree(site.host.cache)
    assert doctor(site, "--local")[0].startswith("cache: ")
    assert not site.host.cache.exists()


def test_files_that_the_caches_owner_cannot_use(site):
    """Root can use anything, so it hands the cache to another user, in a place that this one can reach."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        host = Host(Path(folder))
        host.source(**site.quickwit.source("events"))
        host.set("cache", max_size="10 MiB")
        host.ids("disk")
        host.log_file.touch(0o444)
        (host.cache / "v1/entries").chmod(0o555)
        if os.getuid() == 0:
            os.chown(host.cache, 54321, 54321)
        done = host.run("clickwit", "doctor", "--local")
        (host.cache / "v1/entries").chmod(0o755)
    assert done.returncode == 1
    assert re.findall(r"FAULT (\w+): cannot write", done.stdout.decode()) == ["cache", "log"]


def test_the_engine_is_down_and_the_log_tells_of_it(site):
    site.quickwit.faults.fail(500, message="out of order", everything=True)
    with pytest.raises(Failure):
        site.host.ids("disk")
    faults, _, report = doctor(site)
    assert re.match("engine: .*out of order", faults)
    assert re.search(r'last failures.*\nnote .*out of order.*\(query "disk"\)', report)


def test_the_bridges(site, tmp_path):
    host = Host(tmp_path)
    host.source(**site.host.tables["source.events"])
    with Bridge(host, closed=True) as bridge:
        bridge.caller(site.host)
        faults, _, report = doctor(site)
        assert faults == "" and f"{bridge.url}/ reaches Quickwit 0.9.0" in report
        assert [doctor(site, "--local", f"--query={query}")[1] for query in ("disk", "x")] == [
            "",
            "query: it has no match",
        ]
        host.source(filter="net")
        assert re.match("bridge: .*disagree on `filter`", doctor(site)[0])
    assert doctor(site)[0].startswith(f"bridge: {bridge.url}")


def test_clickhouse_is_out_of_reach(site):
    assert doctor(site, node=f"--clickhouse=http://127.0.0.1:{free_ports(1)[0]}")[0].startswith("ClickHouse: no answer")
    assert "Not enough privileges" in doctor(site, "--clickhouse-user=reader")[0]
    site.host.env |= {"SSL_CERT_FILE": os.devnull, "SSL_CERT_DIR": str(site.host.cache)}
    with pytest.raises(Failure, match="no certificate to trust"):
        site.host.cli("doctor", site.nodes[0].replace("http:", "https:"))


def test_a_node_is_down(site, tmp_path):
    with Cluster(tmp_path, [1, 2]) as cluster:
        cluster.query("CREATE TABLE events (id UInt64) ENGINE = Distributed(main, default, local, cityHash64(id))")
        cluster.nodes[1].kill()
        site.host.env |= {"CLICKHOUSE_USER": "default", "CLICKHOUSE_PASSWORD": ""}
        assert doctor(site, node=f"--clickhouse=http://127.0.0.1:{cluster.http[0]}")[0].startswith("nodes: ")


def test_the_function_the_program_and_the_xml(site):
    site.cluster.query("DROP FUNCTION search_events_all", 1)
    assert re.fullmatch(f"SQL functions: search_events_all is missing on [^,]*:{port(site, 1)}", doctor(site)[0])
    site.install(*site.nodes)
    (site.cluster.scripts / "clickwit-udf").unlink()
    assert re.match("program: .*clickwit-udf", doctor(site)[0])
    (site.cluster.scripts / "clickwit_events_function.xml").unlink()
    site.cluster.query("SYSTEM RELOAD FUNCTIONS", 1)
    assert re.match(f"XML: clickwit_run_ids_events is missing on .*:{port(site, 1)}", doctor(site)[0])


def test_another_node_has_another_configuration(site):
    assert "every node places 60 sampled ids as this source does" in doctor(site)[2]
    placed_otherwise = rf"shards: \S*:{port(site, 1)} gives \d+ of 60 sampled ids to other shards"
    for keys, fault in [
        ({"shard_weights": [2, 1]}, placed_otherwise),
        ({"shard_weights": [1, 2, 1]}, placed_otherwise),
        ({"sharding_key": "sipHash64(id)"}, placed_otherwise),
        ({"sharding_key": None}, placed_otherwise),
        ({"sharding_key": "user", "sharding_field": {"name": "user", "type": "Int32"}}, placed_otherwise),
        ({"shard_weights": [1]}, f"program: .*:{port(site, 1)}.*has 1 shards"),
        ({"id_type": "UInt32"}, f"program: .*:{port(site, 1)}.*another `id_type`"),
    ]:
        site.hosts[1].source(**keys)
        assert re.match(fault, doctor(site)[0]), keys
        site.source(sharding_field=None, id_type="UInt64")
    site.hosts[1].source(shard_weights=[1, 2], index="evnts")
    assert re.match(f"program: .*:{port(site, 1)}.*evnts", doctor(site)[0])


def test_the_engines_sharding_field_disagrees_with_the_rows(site):
    site.table("user")
    site.cluster.query("INSERT INTO events SELECT number, number % 5 FROM numbers(60)", insert_distributed_sync=1)
    site.source(sharding_key="user", sharding_field={"name": "user", "type": "Int32"})
    site.install(*site.nodes)
    assert re.fullmatch(r"search: \d+ of 30 matching rows are lost", doctor(site, "--query=disk")[0])


def test_a_query_is_tried_on_the_engine_without_clickhouse_too(site):
    assert doctor(site, "--local", "--query=disk")[:2] == ("", "")
    assert re.fullmatch("query: .*`nope`.*", doctor(site, "--query=nope:1")[0])
    site.source(filter="mistyped")
    assert doctor(site, "--local", "--query=disk")[:2] == ("", "query: it has no match")


def test_another_node_has_another_key(site):
    engine = "Distributed(main, default, events_local, id)"
    site.cluster.query(f"CREATE OR REPLACE TABLE events AS events_local ENGINE = {engine}", 1)
    assert re.match(f"key: default.events is sharded by `id` on .*:{port(site, 1)}", doctor(site)[0])


@pytest.mark.parametrize("engine", ["MergeTree ORDER BY id", "Log"])
def test_a_row_that_went_straight_into_a_local_table(site, engine):
    site.cluster.everywhere(f"CREATE OR REPLACE TABLE events_local (id UInt64, user Int32) ENGINE = {engine}")
    site.cluster.everywhere("SYSTEM STOP MERGES events_local")
    site.fill()
    stray = site.cluster.query("SELECT max(id) FROM events_local", 0)
    site.cluster.query(f"INSERT INTO events_local VALUES ({stray}, 0)", 1)
    assert re.fullmatch(r"placement: .* wrong shard: 1 of \d+ on shard 2", doctor(site, "--sample=5")[1])


def test_rows_from_before_a_resharding(site):
    site.table("sipHash64(id)")
    site.fill()
    engine = "Distributed(main, default, events_local, cityHash64(id))"
    site.cluster.everywhere(f"CREATE OR REPLACE TABLE events AS events_local ENGINE = {engine}")
    # The tables order these columns differently, and `got` would not be worked out the same again.
    added = [
        "ADD COLUMN a String DEFAULT 'a'",
        "ADD COLUMN b String DEFAULT 'b'",
        "ADD COLUMN got UInt32 MATERIALIZED rand()",
    ]
    site.cluster.everywhere(f"ALTER TABLE events_local {', '.join(added)}")
    site.cluster.everywhere("OPTIMIZE TABLE events_local FINAL")
    site.cluster.everywhere(f"ALTER TABLE events {', '.join(reversed(added))}")
    rows = site.cluster.query(every_row := "SELECT id, user, a, b, got FROM events ORDER BY id")
    faults, warnings, report = doctor(site, "--query=disk")
    assert faults == "" and re.fullmatch("placement: .* on shard 1, .* on shard 2", warnings) and site.count() == 30

    for shard, *statements in re.findall(r"-- on shard (\d)\n(.*);\n(.*);", report):
        for statement in statements:
            site.cluster.query(statement, int(shard) - 1)
    assert doctor(site, "--query=disk")[:2] == ("", "")
    assert site.cluster.query(every_row) == rows


def test_lookups_of_misplaced_rows_are_shown(site):
    site.cluster.query(
        f"INSERT INTO events_local VALUES ({site.cluster.query('SELECT max(id) FROM events_local', 1)}, 0)"
    )
    site.cluster.query("SELECT sum(score_events(id, 'disk')) FROM events")
    assert "1 lookups so far were for rows of another shard" in doctor(site)[2]


def test_other_tables_with_a_column_called_id_are_not_mentioned(site):
    site.table("user", name="other")
    faults, warnings, report = doctor(site, "--query=disk")
    assert (faults, warnings) == ("", "") and not re.search(r"\bother(_local)?\b", report), report


def test_warnings_are_no_faults(site):
    site.table("user", name="other")
    faults, warnings, _ = doctor(site, "--clickhouse-user=lax", "--query=nothing")
    assert faults == ""
    for warning in ("skip_unavailable_shards = 1", "set_overflow_mode = break", "matches no row"):
        assert warning in warnings
    assert "default.other" not in warnings
    site.source(table=None)
    site.install(*site.nodes)
    faults, warnings, _ = doctor(site)
    assert faults == "" and warnings.startswith("table: it is not named")
