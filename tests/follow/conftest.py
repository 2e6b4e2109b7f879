"""One real cluster of two shards with two replicas each, and the engines that `clickwit follow` fills."""

import pytest

from testbed.cluster import Cluster
from testbed.follow.indexes import Indexes

PASSWORD = "open-sesame"
USERS = f"""
<users_config>config.xml</users_config>
<profiles><default/><limited><limit>3</limit><final>1</final></limited></profiles>
<users>
  <default><password/><profile>default</profile></default>
  <reader><password/><profile>default</profile><grants>
    <query>GRANT SELECT ON default.*</query><query>GRANT SELECT ON system.*</query>
  </grants></reader>
  <guarded><password>{PASSWORD}</password><profile>default</profile></guarded>
  <limited><password/><profile>limited</profile></limited>
  <blinkered><password/><profile>default</profile>
    <databases><default><logs_local><filter>id > 2</filter></logs_local></default></databases>
  </blinkered>
</users>"""
COLUMNS = "id UInt64, day UInt8, Body String"


class Scene:
    """The Distributed table `logs` over `logs_local`, and a host that follows it."""

    def __init__(self, cluster, host, indexes):
        self.cluster, self.host, self.indexes = cluster, host, indexes
        self.nodes = [f"--clickhouse=http://127.0.0.1:{port}" for port in cluster.http]

    def table(self, columns=COLUMNS, engine="MergeTree PARTITION BY day ORDER BY id", key="id"):
        numbered = "enable_block_number_column = 1, enable_block_offset_column = 1"
        self.cluster.everywhere(f"CREATE OR REPLACE TABLE logs_local ({columns}) ENGINE = {engine} SETTINGS {numbered}")
        engine = f"Distributed(main, default, logs_local, {key})"
        self.cluster.everywhere(f"CREATE OR REPLACE TABLE logs AS logs_local ENGINE = {engine}")

    def insert(self, rows):
        self.cluster.query(f"INSERT INTO logs {rows}", distributed_foreground_insert=1, async_insert=0)

    def fill(self, start, count, body="disk", day=0):
        self.insert(f"SELECT number, {day}, '{body}' FROM numbers({start}, {count})")

    def alter(self, change):
        self.cluster.everywhere(f"ALTER TABLE logs_local {change} SETTINGS mutations_sync = 1")

    def init(self, engine="tantivy", *args, text=("Body",), lags=True):
        """Unless it `lags`, a search has the index brought up to date, and so cannot show what a follower has done."""
        self.index = self.indexes.new(*engine.split("-"))
        keys = [*(f"--text={column}" for column in text), *["--set=ttl=0s", "--set=max_lag=1h"] * lags]
        self.host.cli("init", self.nodes[0], "--table=logs", *self.index.options, *keys, *args)

    def once(self, *args):
        return self.host.cli("follow", "logs", self.nodes[0], "--once", *args)

    def ids(self, query, since=0, until=0):
        return self.host.ids(query, 0, since, until, "logs")

    def edit(self, old, new):
        text = self.host.config.read_text()
        assert old in text
        self.host.config.write_text(text.replace(old, new))


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("follow"), [1, 1], more=USERS, replicas=2) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def indexes(tmp_path_factory, engines):
    with Indexes(tmp_path_factory.mktemp("indexes"), lambda: engines.opensearch) as indexes:
        yield indexes


@pytest.fixture
def scene(cluster, host, indexes):
    scene = Scene(cluster, host, indexes)
    scene.table()
    return scene
