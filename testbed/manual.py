"""The manual's text, for the tests that run its examples and check its tables."""

from __future__ import annotations

import re

from testbed import ROOT


def anchor(heading: str) -> str:
    return re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-")


def passage(link: str) -> str:
    """The page `docs/sql.md`, or for `docs/sql.md#ranking` that section of it, with its heading and subsections."""
    page, _, wanted = link.partition("#")
    text = (ROOT / page).read_text()
    if not wanted:
        return text
    [heading] = [found for found in re.finditer(r"^(##+) (.*)", text, re.M) if anchor(found[2]) == wanted]
    return heading[0] + re.split(rf"^#{{2,{len(heading[1])}}} ", text[heading.end() :], flags=re.M)[0]
