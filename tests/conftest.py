import pytest

from testbed.product import Host


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path / "host")
