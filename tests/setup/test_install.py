import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.deployment import statements
from testbed.product import Failure

STRANGER = 54321


def state(*folders):
    files = [path for folder in folders if folder.exists() for path in [folder, *folder.rglob("*")]]
    return {path.name: (path.stat().st_mode & 0o777, path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def functions(site):
    return site.cluster.everywhere("SELECT groupArraySorted(99)(name) FROM system.functions WHERE origin != 'System'")


def test_a_dry_run_changes_nothing_and_neither_does_a_repeat(site):
    site.source()
    folders = site.cluster.scripts, site.host.cache
    before = state(*folders)
    assert "CREATE OR REPLACE FUNCTION search_events " in site.install("--dry-run", *site.nodes)
    assert state(*folders) == before and functions(site) == ["[]", "[]"]

    site.install(*site.nodes)
    once = state(*folders)
    modes = [once[name][0] for name in ("clickwit-udf", "clickwit_events_function.xml", "cache")]
    assert modes == [0o755, 0o644, 0o750]
    site.install(*site.nodes)
    assert state(*folders) == once
    assert site.count(user="reader", password=site.password) == 30


def test_the_printed_sql_does_the_same(site):
    site.source()
    for statement in statements(site.install("--pool", "--allow=default")):
        site.cluster.everywhere(statement)
    assert site.count() == 30
    for options, is_pooled in [([], True), (["--pool=false"], False)]:
        site.install(*options)
        xml = (site.cluster.scripts / "clickwit_events_function.xml").read_text()
        assert bool(re.search(r"clickwit_run_ids_events</name>\s*<type>executable_pool", xml)) == is_pooled
    assert "search_events ON CLUSTER `main` AS" in site.install("--cluster=main")


def test_a_folder_that_clickhouse_does_not_read_is_told_of(site, tmp_path):
    site.source()
    for folder, is_told in [(tmp_path, True), (site.cluster.scripts, False)]:
        options = [site.folders[0], f"--functions-dir={folder}", f"--user={os.getuid()}", *site.nodes]
        assert (b"has not loaded the XML" in site.host.run("clickwit", "install", *options).stderr) == is_told


def test_a_program_is_replaced_while_it_runs(site):
    site.source()
    site.install(*site.nodes)
    program = site.cluster.scripts / "clickwit-udf"
    with program.open("ab") as older:
        older.write(b"another release")
    with ThreadPoolExecutor(1) as pool, site.quickwit.faults.hold() as hold:
        running = pool.submit(site.count)
        hold.wait()
        site.install(*site.nodes)
    assert running.result() == 30
    assert program.read_bytes() == (site.host.programs / "clickwit-udf").read_bytes()


def test_undo_takes_only_its_own(site):
    site.source()
    site.source("second")
    site.install(*site.nodes)
    assert site.count() == 30
    foreign = site.cluster.scripts / "clickwit_mine_function.xml"
    foreign.write_text("<functions/>")

    site.install("--undo", "--dry-run", *site.nodes)
    site.install("--undo", "second", *site.nodes)
    assert site.count() == 30 and "second" not in "".join(functions(site))
    with pytest.raises(Failure, match="no source `evnts`"):
        site.install("--undo", "evnts")
    for _ in range(2):
        site.install("--undo", *site.nodes)
        assert list(site.cluster.scripts.iterdir()) == [foreign] and not site.host.cache.exists()
        assert functions(site) == ["[]", "[]"]


def test_the_cache_goes_to_clickhouses_user_which_takes_root(site):
    site.source()
    site.host.ids("disk")
    give = ["install", *site.folders, f"--user={STRANGER}"]
    if os.getuid() != 0:
        with pytest.raises(Failure, match="only root can give"):
            site.host.cli(*give)
        return
    site.host.cli(*give)
    assert {path.stat().st_uid for path in [site.host.cache, *site.host.cache.rglob("*")]} == {STRANGER}


def test_a_cover_whose_values_differ_from_the_rows_is_not_installed(site):
    site.source(cover=[{"column": "user", "type": "Int32"}])
    site.table()
    site.cluster.query("INSERT INTO events SELECT number, 7 FROM numbers(60)", insert_distributed_sync=1)
    with pytest.raises(Failure, match=r"`match_events` could lose rows.*disagree.*take that column out of `cover`"):
        site.install(*site.nodes)
    assert list(site.cluster.scripts.iterdir()) == [] and functions(site) == ["[]", "[]"]

    site.table()
    site.fill()
    site.install(*site.nodes)
    assert site.count("match_events('disk')") == 30


@pytest.mark.parametrize("missing", [{"index": "later"}, {"table": "default.later"}], ids=str)
def test_a_cover_that_cannot_be_tested_yet_is_installed_with_a_warning(site, missing):
    site.source(cover=[{"column": "user", "type": "Int32"}], **missing)
    allowed = [*site.folders, f"--user={os.getuid()}", *site.nodes]
    done = site.host.run("clickwit", "install", *allowed)
    assert done.returncode == 0 and b"The cover of `events` is not tested" in done.stderr, done.stderr


def test_a_refusal_comes_before_any_change(site, tmp_path):
    def refusal(*args):
        with pytest.raises(Failure) as failure:
            site.host.cli("install", f"--scripts-dir={site.cluster.scripts}", *args)
        assert list(site.cluster.scripts.iterdir()) == []
        return str(failure.value)

    functions_dir, own = site.folders[1], f"--user={os.getuid()}"
    assert "has no source" in refusal(functions_dir, own)
    site.source()
    assert "there is no user `no-such-user`" in refusal(functions_dir, "--user=no-such-user")
    assert "--functions-dir" in refusal(f"--functions-dir={tmp_path / 'missing'}", own)
    site.host.cache.mkdir()
    (site.host.cache / "thesis.txt").touch()
    assert "holds " in refusal(functions_dir, f"--user={STRANGER}")
    assert site.host.cache.stat().st_uid == os.getuid()
    site.source("broken", id_type=None)
    assert "[source.broken]" in refusal(functions_dir, own)
