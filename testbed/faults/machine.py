"""A host whose processes, disk, clock and cache can be made to fail."""

from __future__ import annotations

import ctypes
import os
import random
import re
import shutil
import struct
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from testbed import keys, packages
from testbed.product import Host

AT_FDCWD, RENAME_EXCHANGE = -100, 2
LIBC = ctypes.CDLL(None)


def compile_preload(folder: Path) -> Path:
    """Builds `preload.c` with the compiler that Rust links with."""
    library = folder / "preload.so"
    packages.run("cc", "-O1", "-Wall", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("preload.c"), "-ldl")
    return library


class Machine(Host):
    def __init__(self, root: Path, preload: Path) -> None:
        # The library knows an open file by its real path.
        super().__init__(root.resolve())
        self.cache.mkdir()
        (root / "weather").write_bytes(bytes(16))
        (root / "struck").touch()
        self.env |= {"LD_PRELOAD": str(preload), "FAULT_HOME": str(self.root)}

    def set(self, table: str, /, **settings: object) -> None:
        """Each source is installed, so that the functions answer too."""
        super().set(table, **settings)
        if table.startswith("source."):
            keys.install(self.keys, table.removeprefix("source."))

    def begin_with(self, fault: str, request: bytes, *args: object, source: str = "events") -> subprocess.Popen[bytes]:
        """As `begin`, for a process that meets `fault`: `kill N`, `stop N`, `full N`, or none."""
        with open(os.memfd_create("request"), "w+b") as stdin:
            stdin.write(request)
            stdin.seek(0)
            pipes: dict[str, Any] = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            command = [str(self.programs / "clickwit-udf"), source, *map(str, args)]
            return subprocess.Popen(command, env=self.env | {"FAULT": fault}, **pipes)

    def struck(self) -> Counter[str]:
        """The faults that have struck its processes, such as `kill rename`."""
        return Counter((self.root / "struck").read_text().splitlines())

    def shift_clock(self, seconds: int) -> None:
        """From now on its clock is so far ahead of the true one."""
        self._set_weather(0, seconds)

    def fill_disk(self, is_full: bool = True) -> None:
        self._set_weather(1, is_full)

    def _set_weather(self, field: int, value: int) -> None:
        with (self.root / "weather").open("r+b") as weather:
            os.pwrite(weather.fileno(), struct.pack("q", value), 8 * field)

    def damage(self, how: str, rng: random.Random) -> bool:
        """Damages one entry, if there is any. `how` is `flipped`, `zeroed`, `cut` or `emptied`."""
        with suppress(FileNotFoundError, IndexError):
            entry = rng.choice(sorted(self.entries()))
            if how == "emptied":
                os.truncate(entry, 0)
                return True
            data = bytearray(entry.read_bytes())
            place = rng.choice(range(len(data)))
            if how == "flipped":
                data[place] ^= 1 << rng.randrange(8)
            elif how == "zeroed":
                data[place : place + 512] = bytes(len(data[place : place + 512]))
            else:
                del data[place:]
            # Checksums guard entries at rest, so the damage is done to a copy. A plain rename could bring an evicted
            # entry back, behind the ledger's back.
            with tempfile.NamedTemporaryFile(dir=self.root) as copy:
                copy.write(data)
                copy.flush()
                return not LIBC.renameat2(AT_FDCWD, os.fsencode(copy.name), AT_FDCWD, bytes(entry), RENAME_EXCHANGE)
        return False

    def delete_cache(self) -> None:
        shutil.rmtree(self.cache / "v1", ignore_errors=True)

    def litter(self) -> list[str]:
        """What is wrong with its cache, which must be at rest."""
        files = [path for path in self.cache.rglob("*") if not path.is_dir()]
        names = [str(path.relative_to(self.cache)) for path in files]
        found = [
            f"{name} is an orphan"
            for name in names
            if not re.fullmatch(r"v1/(ledger|silent-[0-9a-f]{16}|(entries|pins/\d+)/[0-9a-f]{32})", name)
        ]
        size, limit = sum(entry.stat().st_size for entry in self.entries()), self.tables["cache"].get("max_size")
        return found + ([f"the entries take {size} bytes of {limit}"] if limit and size > limit else [])
