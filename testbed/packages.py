"""Packages of Debian, conda-forge and Maven Central, unpacked into `.tools/` on first use. Nothing here needs root."""

from __future__ import annotations

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from testbed import ROOT

# An installation records its own path, which must not lead through a link that may go away.
TOOLS = (ROOT / ".tools").resolve()
# apt with lists of its own, and without the system's hooks, which expect root.
APT_CONFIG = """
Dir::State::lists "{home}/lists";
Dir::Cache "{home}/cache";
Debug::NoLocking "true";
APT::Sandbox::User "root";
APT::Install-Recommends "false";
Acquire::Languages "none";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def debian(*names: str) -> Path:
    """A folder that stands for `/`, with these packages and whatever they need that this machine lacks.

    Name each package whose files you use, as in `debian("nginx-light", "nginx")`: a mere dependency is left out
    if the machine has it.
    """

    def unpack(root: Path) -> None:
        with tempfile.TemporaryDirectory() as home:
            for folder in ("lists/partial", "cache/archives/partial"):
                Path(home, folder).mkdir(parents=True)
            Path(home, "apt.conf").write_text(APT_CONFIG.format(home=home))
            apt = ["apt-get", "--quiet", "--config-file", f"{home}/apt.conf"]
            run(*apt, "update")
            missing = re.findall(r"^Inst (\S+)", run(*apt, "install", "--simulate", *names), re.MULTILINE)
            run(*apt, "download", *{*names, *missing}, cwd=home)
            for archive in Path(home).glob("*.deb"):
                run("dpkg", "-x", archive, root)

    return installed(names, unpack)


def environment(root: Path) -> dict[str, str]:
    """The environment in which a program below `root`, a result of `debian`, finds its libraries."""
    folders = [*root.glob("usr/lib/*-linux-*"), *root.glob("lib/*-linux-*"), root / "usr/lib"]
    return os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(map(str, folders))}


def conda(*specs: str) -> Path:
    """The prefix of an environment with these packages of conda-forge, such as `openjdk=21`."""

    def create(prefix: Path) -> None:
        # A user's own micromamba keeps its own package cache.
        found = shutil.which("micromamba")
        program = [found] if found else [str(micromamba()), "--root-prefix", str(TOOLS / "mamba")]
        run(*program, "create", "--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge", *specs)

    return installed(specs, create)


def maven(artifact: str, folder: Path) -> Path:
    """Puts an artifact of Maven Central, `GROUP:NAME:VERSION` or that and `:zip`, into `folder`."""
    # A user's own Maven has that user's mirrors.
    program = shutil.which("mvn") or conda("maven") / "bin/mvn"
    folder.mkdir(parents=True, exist_ok=True)
    run(program, "--batch-mode", "dependency:copy", f"-Dartifact={artifact}", "-DoutputDirectory=.", cwd=str(folder))
    _, name, version, *kind = artifact.split(":")
    return folder / f"{name}-{version}.{kind[0] if kind else 'jar'}"


def micromamba() -> Path:
    """conda-forge's own micromamba, fetched by a library that PyPI has."""

    async def fetch(prefix: Path) -> None:
        import rattler

        machine = rattler.VirtualPackage.detect()
        with tempfile.TemporaryDirectory() as cache:
            gateway = rattler.Gateway(cache_dir=Path(cache))
            records = await rattler.solve(["conda-forge"], ["micromamba"], gateway=gateway, virtual_packages=machine)
            await rattler.install(records, prefix, cache_dir=Path(cache), show_progress=False)

    return installed(("micromamba",), lambda prefix: asyncio.run(fetch(prefix))) / "bin/micromamba"


def installed(names: tuple[str, ...], install: Callable[[Path], None]) -> Path:
    """The folder for `names`, which one process fills while others wait. An interrupted attempt is started over."""
    label = "+".join(names).replace("=", "-")
    folder, whole = TOOLS / label, TOOLS / f"{label}.whole"
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{label}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (whole.exists() and folder.is_dir()):
            whole.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            whole.touch()
    return folder


def run(*command: str | Path, cwd: str | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"`{' '.join(map(str, command))}` failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout
