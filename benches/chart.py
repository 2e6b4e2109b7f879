"""Draws the tables of the performance page: `python -m benches.chart`."""

from __future__ import annotations

import math
import re
from html import escape
from pathlib import Path

from testbed import ROOT

PAGE = ROOT / "docs/performance.md"
# A row that holds a time, the peer's time, and a target for their ratio.
ROW = re.compile(
    r"^\| (.+) \| \S+ m?s \| (.+): \S+ m?s \| (\S+)x( as fast)? \| at \w+ (\S+)x \| (\S+) \|$", re.MULTILINE
)
LINE, EVEN, PER_DOUBLING = 22, 820, 44


def draw(page: str) -> str:
    def place(ratio: str, as_fast: str) -> int:
        return round(EVEN + PER_DOUBLING * math.log2(float(ratio)) * (-1 if as_fast else 1))

    rows = ROW.findall(page)
    height = LINE * (len(rows) + 3)
    parts = [
        '<rect width="100%" height="100%" fill="white"/><text x="1050" y="16" text-anchor="end">'
        "clickwit's time over the peer's. A black mark is the target; an orange bar misses it.</text>"
    ]
    for label in ("1/32", "1/8", "1/2", "1", "2", "8", "32"):
        x = place(label.removeprefix("1/"), "/" * ("/" in label))
        parts.append(f'<path d="M{x} {2 * LINE}V{height}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{2 * LINE - 4}" text-anchor="middle">{label}</text>')
    for line, (case, peer, result, as_fast, target, verdict) in enumerate(rows, 3):
        y, colour = LINE * line, "#2b7bba" if verdict == "met" else "#d95f02"
        label = escape(f"{case}; {peer}".replace("`", ""))
        parts.append(f'<text x="540" y="{y}" text-anchor="end">{label}</text>')
        parts.append(f'<path d="M{EVEN} {y - 4}H{place(result, as_fast)}" stroke="{colour}" stroke-width="12"/>')
        parts.append(f'<path d="M{place(target, as_fast)} {y - 13}v18" stroke="black" stroke-width="2"/>')
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1060 {height}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, *parts, "</svg>\n"])


def charts() -> dict[Path, str]:
    """The chart of the whole page, and the README's, which has only the first two sections."""
    page = PAGE.read_text()
    headline = "\n## ".join(page.split("\n## ")[:3])
    return {ROOT / "docs/performance.svg": draw(page), ROOT / "docs/headline.svg": draw(headline)}


if __name__ == "__main__":
    for path, chart in charts().items():
        path.write_text(chart)
