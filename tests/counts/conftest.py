"""A real cluster of two shards, and the plain SQL that the engine's own answers are held against."""

import itertools
import json
import os
from collections import Counter

import pytest

from testbed.deployment import Deployment, literal
from testbed.product import Host


class Site(Deployment):
    def __init__(self, root):
        self.host = Host(root / "host")
        super().__init__(root, [1, 1], [self.host])
        self.urls = [f"--clickhouse=http://127.0.0.1:{port}" for port in self.http]

    def set_up(self, source):
        places = [f"--scripts-dir={self.scripts}", f"--functions-dir={self.scripts}", f"--user={os.getuid()}"]
        self.host.cli("install", source, *places, *self.urls)

    def rows(self, sql, **settings):
        exact = {"output_format_json_quote_64bit_integers": 0, "output_format_json_quote_denormals": 1}
        lines = self.query(f"{sql} FORMAT JSONCompactEachRow", **exact, **settings).split("\n")
        return [json.loads(line) for line in lines if line]

    def view(self, name, columns="*", **parameters):
        given = ", ".join(f"{key} = {literal(str(value))}" for key, value in parameters.items())
        return self.rows(f"SELECT {columns} FROM {name}({given})")

    def counts(self, source, **parameters):
        rows = self.view(f"counts_{source}", "toInt64(time), keys, count", **parameters)
        found = {(time, *keys): count for time, keys, count in rows}
        assert len(found) == len(rows)
        return found

    def plain_counts(self, rows, by, seconds):
        """`rows` is a FROM and its WHERE. A row is in a group for each distinct element of an array."""
        lists = [f"arrayDistinct({name})" if name == "tags" else f"[toString({name})]" for name in by]
        time = (
            f"toInt64(floor(toUnixTimestamp64Milli(toDateTime64(ts, 3)) / {seconds}000) * {seconds})"
            if seconds
            else "NULL"
        )
        found = self.rows(f"SELECT {', '.join([f'[{time}]', *lists])} {rows}")
        return Counter(group for row in found for group in itertools.product(*(each or [None] for each in row)))

    def pages(self, name, between=lambda: None, **parameters):
        """All pages, one after the other, without the column `next`."""
        found, after = [], ""
        while True:
            page = self.view(name, after=after, **parameters)
            found += [row[:-1] for row in page]
            assert len(page) <= parameters["k"] and not any(row[-1] for row in page[:-1])
            if not (after := page[-1][-1] if page else ""):
                assert len(page) < parameters["k"]
                return found
            between()


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("counts")) as site:
        yield site
