"""One real cluster of two hosts for `init`, `install` and `doctor`, which are run with the documented grants."""

import os
import re
import shutil
from xml.sax.saxutils import escape

import pytest

from testbed import ROOT
from testbed.cluster import Cluster
from testbed.product import Host
from testbed.quickwit import StandIn, field, index_config

WEIGHTS = [1, 2]
PASSWORD = "s3cret-of-the-dba"
GRANTS = re.findall(r"^(GRANT .*?);", (ROOT / "docs/install.md").read_text(), re.MULTILINE)
# The test server takes an unknown name in `default` for a file's, so creating a view there needs this.
GRANTS.append("GRANT READ ON FILE")


def user(name, profile, grants):
    queries = "".join(f"<query>{escape(grant)}</query>" for grant in grants)
    return f"<{name}><password>{PASSWORD}</password><profile>{profile}</profile><grants>{queries}</grants></{name}>"


USERS = f"""
<macros><cluster>main</cluster></macros>
<users_config>config.xml</users_config>
<profiles>
  <default/>
  <lax><skip_unavailable_shards>1</skip_unavailable_shards><set_overflow_mode>break</set_overflow_mode></lax>
</profiles>
<users>
  <default><password/><profile>default</profile></default>
  {user("dba", "default", GRANTS)}{user("lax", "lax", GRANTS)}{user("reader", "default", GRANTS[:1])}
</users>"""


class Site:
    """`host` is the first node's; the commands run there."""

    password = PASSWORD

    def __init__(self, root, cluster, quickwit):
        self.cluster, self.quickwit = cluster, quickwit
        self.hosts = hosts(root)
        self.host = self.hosts[0]
        self.urls = [f"http://127.0.0.1:{port}" for port in cluster.http]
        self.nodes = [f"--clickhouse={url}" for url in self.urls]
        self.folders = [f"--scripts-dir={cluster.scripts}", f"--functions-dir={cluster.scripts}"]
        for host in self.hosts:
            host.env |= {"CLICKHOUSE_USER": "dba", "CLICKHOUSE_PASSWORD": PASSWORD}
            host.set("cache", max_size="10 MiB")

    def table(self, key="cityHash64(id)", columns="id UInt64, user Int32", name="events", cluster="main"):
        self.cluster.everywhere(f"CREATE OR REPLACE TABLE {name}_local ({columns}) ENGINE = MergeTree ORDER BY ()")
        engine = f"Distributed({cluster}, default, {name}_local{key and ', ' + key})"
        self.cluster.everywhere(f"CREATE OR REPLACE TABLE {name} AS {name}_local ENGINE = {engine}")

    def fill(self):
        self.cluster.query("INSERT INTO events SELECT number, number % 7 FROM numbers(60)", insert_distributed_sync=1)

    def source(self, name="events", **keys):
        right = {"table": "default.events", "sharding_key": "cityHash64(id)", "shard_weights": WEIGHTS}
        for host in self.hosts:
            host.source(name, **(self.quickwit.source("events") | right | keys))

    def install(self, *args):
        printed = self.host.cli("install", *self.folders, f"--user={os.getuid()}", *args)
        if self.host.keys.exists():
            self.host.copy_keys(*self.hosts)
        return printed

    def count(self, function="search_events(id, 'disk')", **settings):
        return int(self.cluster.query(f"SELECT count() FROM events WHERE {function}", **settings))


def hosts(root):
    return [Host(root / f"host{number}") for number, _ in enumerate(WEIGHTS, 1)]


@pytest.fixture(scope="package")
def servers(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    with Cluster(root, WEIGHTS, [host.env for host in hosts(root)], USERS) as cluster, StandIn("0.9.0") as quickwit:
        quickwit.create_index(index_config("events", [field("user", "i64")]))
        rows = [{"id": id, "ts": 1767225600, "user": id % 7, "body": "disk" if id % 2 else "net"} for id in range(60)]
        quickwit.ingest("events", rows)
        yield root, cluster, quickwit


@pytest.fixture
def site(servers):
    """A cluster with the table `events`, and hosts without clickwit."""
    root, cluster, quickwit = servers
    quickwit.faults.clear()
    for path in cluster.scripts.iterdir():
        path.unlink()
    for path in root.glob("host*"):
        shutil.rmtree(path)
    cluster.everywhere("SYSTEM RELOAD FUNCTIONS")
    for node in range(len(WEIGHTS)):
        for name in cluster.query("SELECT name FROM system.functions WHERE origin = 'SQLUserDefined'", node).split():
            cluster.query(f"DROP FUNCTION {name}", node)
        for name in cluster.query("SHOW TABLES LIKE 'clickwit_key_%'", node).split():
            cluster.query(f"DROP VIEW {name}", node)
    cluster.everywhere("DROP TABLE IF EXISTS other")
    site = Site(root, cluster, quickwit)
    site.table()
    site.fill()
    return site
