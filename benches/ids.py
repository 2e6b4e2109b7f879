"""Files of many ids, made by ClickHouse since Python would take minutes."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path


def write(path: Path, count: int, value: str = "intHash64(number)") -> Path:
    """`count` little-endian 64-bit ids. By default they are distinct, use all 64 bits, and are in no order."""
    sql = f"INSERT INTO FUNCTION file('{path}', RowBinary) SELECT toUInt64({value}) FROM numbers({count})"
    subprocess.run([sys.executable, "-c", "import chdb, sys; chdb.query(sys.argv[1])", sql], check=True)
    return path
