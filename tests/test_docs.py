"""The manual's links lead somewhere, its keys are the program's, and its messages are real."""

import re

import pytest

from benches import chart
from testbed import ROOT
from testbed.manual import anchor, passage

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {anchor(heading) for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not section or section in anchors(target)), f"{path}#{section}"


def test_every_key_of_the_configuration_is_described():
    manual = "".join(page.read_text() for page in PAGES)
    keys = re.findall(r"^    pub\(\w+\) (\w+):", (ROOT / "src/config/file.rs").read_text(), re.MULTILINE)
    assert len(keys) > 40 and [key for key in keys if not re.search(rf"[`\[]{key}\b|^{key} =", manual, re.M)] == []


def test_the_messages_to_troubleshoot_by_are_the_programs():
    source = re.sub(r"\\\n\s*", "", "".join(path.read_text() for path in ROOT.glob("src/**/*.rs")))
    own = passage("docs/operations.md#from-clickwit")
    messages = re.findall(r"^\| `(.*?)` \|", own, re.MULTILINE)
    assert len(messages) > 15 and [message for message in messages if message not in source] == []


def test_the_chart_shows_every_timed_target_of_its_page():
    page = chart.PAGE.read_text()
    timed = re.findall(r"^\|.* m?s \|.*\| at \w+ \S+x \|", page, re.MULTILINE)
    assert len(chart.ROW.findall(page)) == len(timed) > 20
    assert all(path.read_text() == drawn for path, drawn in chart.charts().items())
