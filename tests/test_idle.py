"""The processes that ClickHouse keeps end once they are idle, and no query fails for that."""

from concurrent.futures import ThreadPoolExecutor

from testbed import until
from testbed.deployment import Deployment

SEARCH = "SELECT count() FROM numbers(10) WHERE search_events(number, 'q')"


def test_the_processes_of_a_burst_end_while_other_queries_go_on(tmp_path, host, ready):
    with Deployment(tmp_path, [1], [host]) as cluster:
        host.source(clickhouse={"url": f"http://127.0.0.1:{cluster.http[0]}"}, ttl="1h")
        host.set("limits", idle_timeout="10s")
        cluster.install()
        with ThreadPoolExecutor(12) as pool:
            with ready.faults.hold():
                burst = [pool.submit(cluster.query, SEARCH) for _ in range(12)]
                until(lambda: len(cluster.running()) >= 12)
            assert [search.result() for search in burst] == ["10"] * 12
        until(lambda: cluster.query(SEARCH) == "10" and len(cluster.running()) <= 2, 90)
        until(lambda: not cluster.running(), 90)
        assert cluster.query(SEARCH) == "10"


def test_no_process_is_kept_for_a_source_that_does_not_say_where_clickhouse_is(tmp_path, host, ready):
    with Deployment(tmp_path, [1], [host]) as cluster:
        cluster.install()
        assert cluster.query(SEARCH) == "10"
        until(lambda: not cluster.running(), 5)
