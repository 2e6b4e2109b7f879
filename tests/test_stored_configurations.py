"""Configurations of earlier releases keep their meaning."""

import shutil

import pytest

from testbed import ROOT


@pytest.mark.parametrize(
    ("release", "source", "call", "gives"),
    [
        ("0.1.0", "events", "search_events(id, {query:String})", "Array(UInt64)"),
        ("0.1.0", "by_user", "search_by_user(id, {query:String})", "Array(String)"),
        ("0.2.0", "logs", "search_logs(id, {query:String})", "Array(UInt64)"),
    ],
)
def test_each_source_opens_with_its_columns_and_types(host, release, source, call, gives):
    shutil.copy(ROOT / f"tests/data/configurations/{release}.toml", host.config)
    assert host.cli("sql", source, "--call").strip() == call
    assert f"<return_type>{gives}</return_type>" in host.cli("sql", source, "--xml")
