"""Quickwit's query language and its Elasticsearch DSL, read into query trees."""

from __future__ import annotations

import re
from collections.abc import Sequence

from testbed.quickwit.index import Refusal
from testbed.quickwit.mapping import Json
from testbed.quickwit.query import Bool, Boost, Exists, Nothing, Query, Range, Regex, Term

FIELD = r'([^-+^`:{}"\[\]()!\\* ][^+^`:{}"\[\]()!\\* ]*):'
WORD = r'(?!(?:AND|OR|NOT|IN)(?![^\s:^{}"\[\]()]))(-\d+|[^-\s^`:{}"\[\]()][^\s:^{}"\[\]()]*)'
QUOTED = r""""((?:\\.|[^"])*+)"|'((?:\\.|[^'])*+)\'"""
BOUND = r'([^\s{}"\[\]()]+)'
COMPARISONS = {">=": "gte", ">": "gt", "<=": "lte", "<": "lt", "[": "gte", "{": "gt", "]": "lte", "}": "lt"}
DEFAULT_EXPANSIONS = 50

Clause = tuple[str | None, Query]


class Parser:
    """Reads `text` as tantivy's grammar does: AND binds tighter than OR, and `+` or `-` overrules both."""

    def __init__(self, text: str, fields: Sequence[str], default: str) -> None:
        self.text, self.fields, self.default = text, fields, default
        self.at = 0

    def parse(self) -> Query:
        query = self.expression() if self.text.strip(" \t\r\n") else Query()
        self.need(r"[ \t\r\n]*\Z")
        return query

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := re.compile(pattern, re.DOTALL).match(self.text, self.at):
            self.at = found.end()
        return found

    def need(self, pattern: str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise Refusal(400, f"failed to parse query: `{self.text}`")

    def expression(self) -> Query:
        self.take(r"\s*")
        operands: list[tuple[str | None, Clause]] = [(None, self.clause())]
        if self.take(r"\s+"):
            while not self.take(r"(?=\)|\Z)"):
                operator = self.need(r"(?:(AND|OR) )?\s*")[1]
                operands.append((operator, self.clause()))
                self.take(r"\s*")
        groups: list[list[Clause]] = []
        following = [operator for operator, _ in operands[1:]] + [None]
        for (before, (occur, query)), after in zip(operands, following, strict=True):
            if before == "AND":
                groups[-1].append((occur or "must", query))
                continue
            implied = "must" if after == "AND" else "should" if "OR" in (before, after) else None
            if (occur, implied) == ("must_not", "should"):
                occur, query = None, Bool(must_not=(query,))
            groups.append([(occur or implied, query)])
        if len(groups) == 1:
            return self.combine(groups[0])
        return self.combine([group[0] if len(group) == 1 else ("should", self.combine(group)) for group in groups])

    def combine(self, clauses: list[Clause]) -> Query:
        def having(wanted: str) -> tuple[Query, ...]:
            return tuple(query for occur, query in clauses if (occur or self.default) == wanted)

        return Bool(having("must"), having("should"), having("must_not"))

    def clause(self) -> Clause:
        occur = {"+": "must", "-": "must_not"}.get(self.need(r"[-+]?")[0])
        leaf, boost = self.leaf(), self.take(r"\^(\d+(?:\.\d+)?)")
        return occur, Boost(leaf, float(boost[1])) if boost else leaf

    def leaf(self) -> Query:
        if self.take(r"\("):
            query = self.expression()
            self.need(r"\)")
            return query
        if self.take(r"\*"):
            return Query()
        if self.take(r"NOT\s+"):
            return Bool(must_not=(self.leaf(),))
        if not (field := self.take(FIELD)):
            return self.term(self.fields)
        if self.take(r"\*"):
            return Exists(field[1])
        if found := self.take(rf"(>=|<=|>|<)\s*{BOUND}"):
            return Range(field[1], **{COMPARISONS[found[1]]: found[2]})
        if found := self.take(rf"([\[{{])\s*{BOUND}\s+TO\s+{BOUND}\s*([\]}}])"):
            bounds = {COMPARISONS[found[1]]: found[2], COMPARISONS[found[4]]: found[3]}
            return Range(field[1], **{side: value for side, value in bounds.items() if value != "*"})
        return self.term([field[1]])

    def term(self, fields: Sequence[str]) -> Query:
        slop, expansions = 0, None
        if quoted := self.take(QUOTED):
            text, prefix = re.sub(r"\\(.)", r"\1", quoted[0][1:-1]), bool(self.take(r"\*"))
            slop, expansions = int(self.need(r"(?:~(\d+))?")[1] or 0), DEFAULT_EXPANSIONS
        else:
            word = self.need(WORD)[0]
            text, prefix = word.removesuffix("*"), word.endswith("*")
        if not fields:
            raise Refusal(400, "query requires a default search field and none was supplied")
        return Bool(should=tuple(Term(field, text, prefix, slop, expansions) for field in fields))


def from_dsl(node: Json, default_fields: Sequence[str]) -> Query:
    [(kind, body)] = node.items()
    match kind:
        case "match_all":
            return Boost(Query(), body["boost"]) if "boost" in body else Query()
        case "match_none":
            return Nothing()
        case "exists":
            return Exists(body["field"])
        case "range":
            [(path, bounds)] = body.items()
            return Range(path, **bounds)
        case "match_phrase":
            [(path, options)] = body.items()
            return Term(path, options["query"], slop=options.get("slop", 0))
        case "match_phrase_prefix":
            [(path, options)] = body.items()
            return Term(path, options["query"], True, expansions=options.get("max_expansions", DEFAULT_EXPANSIONS))
        case "regexp":
            [(path, options)] = body.items()
            return Regex(path, options["value"])
        case "bool":
            return Bool(**{occur: tuple(from_dsl(each, default_fields) for each in body[occur]) for occur in body})
        case "query_string":
            default = "must" if body.get("default_operator") == "AND" else "should"
            return Parser(body["query"], body.get("fields", default_fields), default).parse()
    raise Refusal(400, f"unknown variant `{kind}`")
