"""Installed outside the checkout in each of the three ways, the product runs its main job."""

import os
import platform
import re
import shutil
import subprocess

import pytest

from testbed import ROOT
from testbed.cluster import Cluster
from testbed.product import PROGRAMS, Host

pytestmark = pytest.mark.extended

# What docs/install.md says of programs that are built on Debian 12, whose own glibc is 2.36.
OLDEST_GLIBC = (2, 35)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    run(ROOT / "packaging/dist.sh", PROGRAMS, out)
    return out


def from_tarball(dist, prefix):
    prefix.mkdir()
    run("tar", "-xf", *dist.glob("*.tar.gz"), "-C", prefix, "--strip-components=1")
    return prefix


def from_deb(dist, prefix):
    run("dpkg-deb", "--extract", *dist.glob("*.deb"), prefix)
    return prefix / "usr"


def from_git(_dist, prefix):
    scratch = ROOT / "target/git-install"
    repository, target = scratch / "repository", scratch / "target"
    shutil.rmtree(scratch, ignore_errors=True)
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".*", "target", "dist", "__pycache__"))
    for step in (["init"], ["add", "."], ["commit", "--message", "Take the checkout as it is"]):
        run("git", "-c", "user.name=test", "-c", "user.email=", *step, cwd=repository, env={"PATH": os.environ["PATH"]})
    # The dependencies are taken as built. Our own files are left out, or cargo would take them for this build's.
    own = shutil.ignore_patterns("*clickwit*", "incremental", ".cargo-*")
    shutil.copytree(ROOT / "target/debug", target / "debug", ignore=own, copy_function=os.link)
    options = ["--locked", "--debug", "--root", prefix, "--target-dir", target]
    run("cargo", "install", "--git", repository.as_uri(), *options, cwd=prefix.parent)
    shutil.rmtree(scratch)
    return prefix


def version(text):
    return tuple(map(int, text.split(".")[:2]))


@pytest.mark.parametrize("install", [from_tarball, from_deb, from_git])
def test_the_main_job(dist, tmp_path, install):
    host = Host(tmp_path / "host", install(dist, tmp_path / "prefix") / "bin")
    for program in ("clickwit", "clickwit-udf"):
        needed = re.findall(r"\(NEEDED\).*\[(.*?)\.so", run("readelf", "--dynamic", host.programs / program))
        assert "libc" in needed
        assert all(name in ("libc", "libm", "libdl", "librt", "libpthread") or "ld-linux" in name for name in needed)

    with Cluster(tmp_path, [1, 2], [host.env] * 2) as cluster:
        cluster.everywhere("CREATE TABLE local (id UInt64, text String) ENGINE = MergeTree ORDER BY id")
        cluster.everywhere("CREATE TABLE events AS local ENGINE = Distributed(main, default, local, intHash64(id))")
        rows = "SELECT number, if(number % 4, 'fine', 'disk error') FROM numbers(100)"
        cluster.query(f"INSERT INTO events {rows}", distributed_foreground_insert=1)
        nodes = [f"--clickhouse=http://127.0.0.1:{port}" for port in cluster.http]
        host.cli("init", nodes[0], "--table=events", "--engine=tantivy", f"--path={tmp_path / 'index'}")
        host.cli("index", "events", stdin=cluster.query("SELECT * FROM events FORMAT JSONEachRow").encode())
        folders = [f"--scripts-dir={cluster.scripts}", f"--functions-dir={cluster.scripts}"]
        host.cli("install", *nodes, *folders, f"--user={os.getuid()}")
        found = cluster.query("SELECT id FROM events WHERE search_events(id, 'disk') ORDER BY id")
    assert found.split() == [str(id) for id in range(0, 100, 4)]


@pytest.mark.parametrize("install", [from_tarball, from_deb])
def test_manuals_completions_unit_and_example(dist, tmp_path, install):
    prefix = install(dist, tmp_path / "prefix")
    share = prefix / "share"
    for page, word in [("clickwit", "doctor"), ("clickwit-udf", "RowBinary"), ("clickwit-install", "undo")]:
        assert word in run("zcat", share / f"man/man1/{page}.1.gz")
    complete = 'source "$0"; COMP_WORDS=(clickwit doc); COMP_CWORD=1; _clickwit clickwit doc clickwit; echo $COMPREPLY'
    assert run("bash", "-c", complete, share / "bash-completion/completions/clickwit") == "doctor\n"
    for path in ("zsh/vendor-completions/_clickwit", "fish/vendor_completions.d/clickwit.fish"):
        assert "doctor" in (share / path).read_text()
    assert "clickwit serve" in (prefix / "lib/systemd/system/clickwit.service").read_text()
    assert "clickwit follow %i" in (prefix / "lib/systemd/system/clickwit-follow@.service").read_text()
    example = share / "doc/clickwit/examples/clickwit.toml"
    assert "search_events" in run(prefix / "bin/clickwit", "--config", example, "sql", "events")


@pytest.mark.parametrize("before", ["", "clickhouse:x:321:321::/nonexistent:/bin/false\n"], ids=["a bridge", "a shard"])
def test_the_package_gives_the_units_their_user_and_keeps_one_that_exists(dist, tmp_path, before):
    root, control = tmp_path / "root", tmp_path / "control"
    units = (from_deb(dist, root) / "lib/systemd/system").iterdir()
    run("dpkg-deb", "--control", *dist.glob("*.deb"), control)
    (root / "etc").mkdir()
    (root / "etc/passwd").write_text(before)
    run(control / "postinst", "configure", env=os.environ | {"DPKG_ROOT": str(root)})
    [account] = (root / "etc/passwd").read_text().splitlines(keepends=True)
    assert account.startswith(before)
    assert {re.search(r"^User=(.*)", unit.read_text(), re.M)[1] for unit in units} == {account.split(":")[0]}


def test_the_oldest_glibc_is_as_stated(dist):
    depends = run("dpkg-deb", "--field", *dist.glob("*.deb"), "Depends")
    needed = version(re.fullmatch(r"libc6 \(>= (.*)\)\n", depends)[1])
    own = version(platform.libc_ver()[1])
    assert needed <= (OLDEST_GLIBC if own <= (2, 36) else own)
    assert "glibc {}.{}".format(*OLDEST_GLIBC) in (ROOT / "docs/install.md").read_text()
