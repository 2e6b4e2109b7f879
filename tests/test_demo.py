"""`make demo`, on its own corpus and on a user's file."""

import re
import subprocess
import sys

from testbed import ROOT


def demo(*args):
    done = subprocess.run([sys.executable, "-m", "testbed.demo", *args], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_wordnet_takes_one_search_and_each_id_goes_to_one_shard():
    shown = demo()
    assert "Copyright 2006 by Princeton University" in shown
    assert "Indexed 117659 documents" in shown
    (cold, first), (warm, second) = re.findall(r"(\d+) rows in \d+ ms; searches made: (\d+)", shown)
    received = [int(count) for count in re.findall(r"shard \d: (\d+)", shown)]
    assert (first, second) == ("1", "0")
    assert len(received) == 3 and min(received) > 500
    assert int(cold) == int(warm) == sum(received)
    assert f"Checked: the same {cold} rows" in shown


def test_a_file_is_searched_by_line(tmp_path):
    text = tmp_path / "notes.txt"
    text.write_bytes("\ufeffit's on disk\r\n\r\nnothing\r\nДиск: it's full\r\n".encode())
    shown = demo("--file", text, "--query", '"it\'s"')
    assert "Indexed 3 documents" in shown
    assert "3  Диск: it's full" in shown
    assert "Checked: the same 2 rows" in shown
