"""`make demo`, on its log table and on a user's file."""

import re
import subprocess
import sys

import pytest

from testbed import ROOT


def demo(*args):
    done = subprocess.run([sys.executable, "-m", "testbed.demo", *args], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_searches_of_the_growing_log_table_agree_with_plain_clickhouse():
    shown = demo("--rows", "300000", "--query", "SeverityText:WARN throttled")
    first, more = (int(n.replace(",", "")) for n in re.findall(r"It copied ([\d,]+) rows", shown))
    assert first == 20_000 and more > 300_000
    assert shown.index("-- A first search") < shown.index("300,000 more rows")
    sections = dict(part.split("\n", 1) for part in shown.split("\n-- ")[1:])
    assert len(sections) == 5 and all(re.search(r"^│ \S", section, re.MULTILINE) for section in sections.values())
    assert shown.count("Both give the same result.") == 2
    ours, plain = (int(n.replace(",", "")) for n in re.findall(r"([\d,]+) rows read", sections["A misspelt search"]))
    assert ours < plain / 2
    assert "the very next search found it" in shown


def test_a_file_that_is_not_utf_8_is_refused(tmp_path):
    text = tmp_path / "notes.txt"
    text.write_text("disk full", encoding="utf-16")
    with pytest.raises(AssertionError, match="is not text in UTF-8"):
        demo("--file", text, "--query", "disk")


def test_a_file_is_searched_by_line(tmp_path):
    text = tmp_path / "notes.txt"
    text.write_bytes("\ufeffit's on disk\r\n\r\nnothing\r\nДиск: it's full\r\n".encode())
    shown = demo("--file", text, "--query", '"it\'s"')
    assert "It copied 3 rows" in shown
    assert re.search(r"│ +2 │", shown)
    assert sorted(re.findall(r"│ +(\d) │ (.+?) +│", shown)) == [("1", "it's on disk"), ("4", "Диск: it's full")]
