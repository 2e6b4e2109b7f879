"""How often a title that is typed with mistakes comes first, beside OpenSearch's `fuzziness: AUTO`.

`BENCH_TITLES` names a CSV file with a column `title`. The manual's figures are for `books.csv` of goodbooks-10k.
"""

from __future__ import annotations

import csv
import json
import os
import random
import re
import string
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benches.report import Figure, Report, scaled
from testbed.opensearch import OpenSearch
from testbed.product import Host

QUERIES = scaled(1000)
# OpenSearch takes the accents off too.
ANALYSIS = {"analyzer": {"default": {"tokenizer": "standard", "filter": ["lowercase", "asciifolding"]}}}


def mistyped(word: str, chance: random.Random) -> str:
    """One letter is left out, added, changed, or swapped with the next."""
    at, letter = chance.randrange(len(word) - 1), chance.choice(string.ascii_lowercase)
    start, own, after, rest = word[:at], word[at], word[at + 1], word[at + 2 :]
    return start + chance.choice([after, letter + own + after, letter + after, after + own]) + rest


def typed(title: str, typos: int, chance: random.Random) -> str | None:
    """The title in lower case and without its series, with a typo in so many words of four letters or more."""
    words = re.findall(r"[\w']+", re.sub(r" \(.*", "", title).lower())
    long = [at for at, word in enumerate(words) if len(word) >= 4 and word.isalpha()]
    if len(long) < max(typos, 1):
        return None
    wrong = chance.sample(long, typos)
    return " ".join(mistyped(word, chance) if at in wrong else word for at, word in enumerate(words))


def run(report: Report, root: Path) -> None:
    if "BENCH_TITLES" not in os.environ:
        report.add(Figure("not run, since `BENCH_TITLES` names no file of titles", "", "", ""))
        return
    with open(os.environ["BENCH_TITLES"], encoding="utf-8-sig", newline="") as file:
        titles = [row["title"] for row in csv.DictReader(file)]
    documents = [{"id": number, "title": title} for number, title in enumerate(titles)]
    host = Host(root / "host")
    host.source(engine="tantivy", path=root / "index", syntax="portable")
    host.cli("index", "events", stdin="\n".join(map(json.dumps, documents)).encode())
    with OpenSearch() as opensearch:
        opensearch.create("titles", {"id": "long", "title": "text"}, analysis=ANALYSIS)
        opensearch.add("titles", documents)

        def ours(text: str) -> list[int]:
            found = host.cli("search", "events", "--fuzzy", "--top=1", "--", text)
            return [int(line.split()[0]) for line in found.splitlines()]

        def theirs(operator: str, text: str) -> list[int]:
            query = {"match": {"title": {"query": text, "fuzziness": "AUTO", "operator": operator}}}
            reply = opensearch.call("POST", "/titles/_search", {"query": query, "size": 1, "sort": ["_score", "id"]})
            return [hit["sort"][1] for hit in reply["hits"]["hits"]]

        for typos in (0, 1, 2):
            chance = random.Random(typos)
            asked = [
                (text, title) for title in chance.sample(titles, len(titles)) if (text := typed(title, typos, chance))
            ]
            share = partial(share_first, titles, asked[:QUERIES])
            own, best = share(ours), max(share(partial(theirs, operator)) for operator in ("and", "or"))
            case = f"the meant title is first, with {typos} {'typo' if typos == 1 else 'typos'}"
            report.add(
                Figure(case, f"{own:.1%}", f"OpenSearch: {best:.1%}", f"{own / best:.2f}x", "at least 1x", own >= best)
            )


def share_first(titles: list[str], asked: list[tuple[str, str]], search: Callable[[str], list[int]]) -> float:
    """`asked` has each typed text with its title. Another book of the same title counts too."""
    return sum([titles[id] for id in search(text)] == [title] for text, title in asked) / len(asked)
