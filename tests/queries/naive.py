"""Random documents and portable queries, each query with a naive test of whether a document matches it."""

import ipaddress
import itertools
import json
import re
import unicodedata
from dataclasses import dataclass
from functools import cache

from testbed.engines import EPOCH

WORDS = ["disk", "dusk", "dsik", "disks", "full", "fuel", "net", "nest", "err", "error", "10", "101", "x1", "ok"]
RICH_WORDS = ["Café", "cafe", "CAFE\u0301", "Straße", "strasse", "连接", "接", "连接失败", "0", "0", "Ёж", "ガス"]
STEMS = {"shoe": "shoe", "shoes": "shoe", "run": "run", "running": "run", "runs": "run", "runner": "runner"}
STEMS |= {"disk": "disk", "disks": "disk"}
TAGS = ["acme", "acme-labs", "acme labs", "x.y", "b2", "zed", "Zed", "9", "10", "1.5e1", "10.0.0.9", "10.0.1.2"]
# Words with parts, and each run of those.
PARTS = {
    "DiskFull": ["disk", "full"],
    "netErrOK": ["net", "err", "ok", "neterr", "errok"],
    "10T101": ["10", "101", "10t", "t101"],
}
# What may stand between two words, and how else it reads.
ESCAPES = {r"\n": "\n", r"\u002e": ".", "#011": "\t", "%20": " "}
COLOUR = "\x1b[1;31m"
SINGLE = "连接失败カガス"


def fold(text):
    composed = unicodedata.normalize("NFC", text.casefold())
    return composed.replace("é", "e").replace("ё", "е")


@cache
def cut(text):
    """Each word, with what joins it to the one before, or None."""
    text, words, end = fold(text), [], None
    for found in re.finditer(rf"[{SINGLE}]|[^\W_{SINGLE}]+", text):
        gap = text[end : found.start()] if words else " "
        is_pair = not gap and found[0] in SINGLE and words[-1][0] in SINGLE
        words.append((found[0], gap if is_pair or (0 < len(gap) <= 3 and " " not in gap) else None))
        end = found.end()
    return words


def has_phrase(text, slots, slop=0):
    """`slots` are pairs of a test for a word, and the joint that it must have."""
    decoded = written = text.replace(COLOUR, "")
    for escape, meant in ESCAPES.items():
        decoded = decoded.replace(escape, meant)
    return any(reading_has_phrase(reading, slots, slop) for reading in {written, decoded})


def with_parts(word):
    return [word, *(part for whole, parts in PARTS.items() if whole.lower() == word for part in parts)]


def as_number(text):
    return float(text) if re.fullmatch(r"[\d.]*(e\d)?", text) and text.count(".") < 2 and text else float("nan")


def as_address(text):
    return ipaddress.ip_address(text if text.count(".") == 3 else "0.0.0.0")


def reading_has_phrase(text, slots, slop):
    words = cut(text)
    parts = [(at, part, joint) for at, (word, joint) in enumerate(words) for part in with_parts(word)]
    places = [
        [(at, part) for at, part, joint in parts if fits(part) and wanted in (None, joint)] for fits, wanted in slots
    ]
    for chosen in itertools.product(*places):
        shifts = [at - place for place, (at, _) in enumerate(chosen)]
        if len(set(chosen)) == len(chosen) and max(shifts) - min(shifts) <= slop:
            return True
    return False


def is_near(a, b, edits):
    if not a or not b or edits < 0:
        return len(a + b) <= edits
    if a[0] == b[0]:
        return is_near(a[1:], b[1:], edits)
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])] + [(a[2:], b[2:])] * (a[:2] == b[1::-1])
    return any(is_near(*rest, edits - 1) for rest in rests)


@dataclass
class Generator:
    random: object
    # Whether the index has clickwit's analysis.
    rich: bool
    # The forms that the engine refuses, and so are not generated.
    lacks: frozenset
    # Whether the index also reads escapes, the parts of words, and JSON.
    reads: bool = False

    def word(self):
        return self.random.choice(WORDS + RICH_WORDS * self.rich)

    def text(self, count):
        gaps = [" "] * 4 + [".", ".", "://", ", ", "-", "----", "_"] * self.rich
        return "".join(self.word() + self.random.choice(gaps) for _ in range(count - 1)) + self.word()

    def line(self):
        """A text, or with `reads` also one as a program writes it."""
        text, choice = self.text(self.random.randint(1, 9)), self.random.choice
        if not self.reads or self.random.random() < 0.5:
            return text
        if self.random.random() < 0.4:
            return json.dumps({"k": f"{choice(WORDS)} {choice(WORDS)}", "o": {"v": choice([7, 10, -10, 10.5, "x1"])}})
        return choice(
            [f"{text} {choice([*PARTS])} {self.word()}", f"{COLOUR}{text}", text + choice([*ESCAPES]) + choice(WORDS)]
        )

    def documents(self, count):
        for number in range(count):
            prose = " ".join(self.random.choices([*STEMS], k=self.random.randint(1, 4)))
            optional = {"prose": prose, "tag": self.random.choice(TAGS), "n": self.random.randint(-5, 9)}
            kept = {key: value for key, value in optional.items() if number == 0 or self.random.random() < 0.7}
            yield {"id": number, "body": self.line(), "ts": EPOCH + number * 3600, **kept}

    def query(self, depth, documents):
        """The text of a query, and its test."""
        if depth == 0 or self.random.random() < 0.25:
            return self.term(documents)
        choice = self.random.choice
        (a, in_a), (b, in_b), (c, in_c) = (self.query(depth - 1, documents) for _ in range(3))
        a, b, c = (f"({text})" for text in (a, b, c))
        both, either, without = choice([" ", " AND ", " && ", " +"]), choice([" OR ", "||", "\nOR"]), choice("-!")
        forms = [
            (a + both + b, lambda d: in_a(d) and in_b(d)),
            (a + either + b, lambda d: in_a(d) or in_b(d)),
            (a + either + b + both + c, lambda d: in_a(d) or (in_b(d) and in_c(d))),
            (f"{a} OR NOT {b}", lambda d: in_a(d) or not in_b(d)),
            (f"{a} {without}{b}", lambda d: in_a(d) and not in_b(d)),
            (f"NOT {a} {without}{b}", lambda d: not in_a(d) and not in_b(d)),
            (f"2 OF ({a} {b} {without}{c})", lambda d: in_a(d) + in_b(d) + (not in_c(d)) >= 2),
            (f"2 OF ({a} {b} {c} nowhere)", lambda d: in_a(d) + in_b(d) + in_c(d) >= 2),
        ]
        return choice([*forms, (f"{a}^2.5", in_a)])

    def term(self, documents):
        choice = self.random.choice
        low, tag, other, hour = self.random.randint(-6, 8), choice(TAGS), choice(TAGS), self.random.randint(0, 23)
        n, tagged = (lambda test: lambda d: "n" in d and test(d["n"])), (lambda test: lambda d: test(d.get("tag", "")))
        word, second = choice(WORDS[:9]), choice(WORDS[:9])
        if "quoted tag" in self.lacks:
            # The engine ignores a tag's case, in quotes too.
            tag, other = (each.replace("zed", "b2").replace("Zed", "b2") for each in (tag, other))

        def has(wanted, test=None):
            """A word in any text, or there also any word that passes `test`."""

            def fits(name):
                stem = STEMS.get if self.rich and name == "prose" else {}.get
                return lambda each: stem(each, each) == stem(wanted, wanted) or (test and test(each))

            return lambda d: any(has_phrase(d.get(name, ""), [(fits(name), None)]) for name in ("body", "prose"))

        def in_json(test):
            return lambda d: d["body"].startswith("{") and test(json.loads(d["body"]))

        def typos(wanted):
            return lambda each: is_near(each, wanted, 1)

        is_zed, is_low = tagged(lambda value: value.lower() == "zed"), n(lambda value: value == low)
        forms = {
            "tag in any case": (choice(["tag:ZED", "tag:IN [ZED]", "tag:zE*"]), is_zed),
            "equal": (choice(["tag=zEd", "tag == zed"]), is_zed),
            "quoted tag": ('tag:"Zed"', tagged(lambda value: value == "Zed")),
            "unequal": (f"n!={low}", lambda d: not is_low(d)),
            "comparison": (choice([f"n>={low}", f"n >= {low}", f"n>{low - 0.5}"]), n(lambda value: value >= low)),
            "numbers in a tag": (f"tag:>{low + 6}", tagged(lambda value: as_number(value) > low + 6)),
            "subnet": (
                "tag:10.0.0.0/24",
                tagged(lambda value: as_address(value) in ipaddress.ip_network("10.0.0.0/24")),
            ),
            "json word": (f"body.k:{word}", in_json(lambda own: word in own["k"].split())),
            "json number": ("body.o.v:[-10 TO 10]", in_json(lambda own: own["o"]["v"] in (7, 10, -10))),
            "box": (
                f'clickwit_plain("({word} or tag:ZED) AND -{second} OR n={low}")',
                lambda d: ((has(word)(d) or is_zed(d)) and not has(second)(d)) or is_low(d),
            ),
            "box with typos": (
                f'clickwit_fuzzy("{word} {second}")',
                lambda d: (
                    has(word, typos(word))(d)
                    and has(second, lambda each: typos(second)(each) or each.startswith(second))(d)
                ),
            ),
            "all": ("*", lambda d: True),
            "number": (f"n:{low}", n(lambda value: value == low)),
            "range": (f"n:{{{low} TO {low + 4}]", n(lambda value: low < value <= low + 4)),
            "bound": (f"n:<{low}", n(lambda value: value < low)),
            "number exists": ("n:*", lambda d: "n" in d),
            "time": (f'ts:>"2026-01-03 {hour:02}:00:00"', lambda d: d["ts"] > EPOCH + (48 + hour) * 3600),
            "date": ("ts:<=2026-01-04", lambda d: d["ts"] <= EPOCH + 72 * 3600),
            "day": ("ts:2026-01-03", lambda d: (d["ts"] - EPOCH) // 86400 == 2),
            "instant": (f'ts:"2026-01-03 {hour:02}:00:00"', lambda d: d["ts"] == EPOCH + (48 + hour) * 3600),
            "list": (f'tag:IN ["{tag}", "{other}"]', tagged(lambda value: value in (tag, other))),
            "tag prefix": ("tag:acme*", tagged(lambda value: value.startswith("acme"))),
            "tag exists": ("tag:*", lambda d: "tag" in d),
            "tag range": ("tag:[acme-labs TO x}", tagged(lambda value: "acme-labs" <= value < "x")),
            "tag pattern": ("tag:*e?labs", tagged(lambda value: value.endswith("labs"))),
            "text exists": ("prose:*", lambda d: "prose" in d),
        }
        if self.random.random() < 0.4:
            return forms[choice([name for name in forms if name not in self.lacks])]
        field = choice(["", "", "body", "prose"])
        text, slots, slop = self.words(field, choice(documents))
        names = [field] if field else ["body", "prose"]
        return f"{field}:" * bool(field) + text, lambda d: any(has_phrase(d.get(f, ""), slots(f), slop) for f in names)

    def words(self, field, document):
        """A term for text, a function from a field to the slots to look for there, and the slop."""
        choice = self.random.choice
        pieces = re.sub(r'["\\]', " ", (document.get(field or "body") or "shoes").replace(COLOUR, "")).split()
        pieces = [piece for piece in pieces if cut(piece)]
        start = self.random.randrange(len(pieces))
        text = choice([" ".join(pieces[start : start + choice([1, 2, 2, 3])]), self.text(choice([1, 2]))])
        word = choice([each for each in [*WORDS, *STEMS, *["cafe", "strasse"] * self.rich] if each[2:].isalpha()])
        typed = choice([word, word.upper().replace("CAFE", "CAFÉ")])

        def phrase(text, stems=True):
            def same(wanted, name):
                stem = STEMS.get if self.rich and stems and name == "prose" else {}.get
                return lambda word: stem(word, word) == stem(wanted, wanted)

            return lambda name: [(same(wanted, name), joint) for wanted, joint in cut(text)]

        def one(test):
            return lambda name: [(test, None)]

        def pattern(regex):
            return one(lambda word: re.fullmatch(regex, word))

        def near(edits):
            same = phrase(word)
            return lambda name: [(lambda each: is_near(each, word, edits) or same(name)[0][0](each), None)]

        def after(before, test, joint):
            return lambda name: [*phrase(before, stems=False)(name), (test, joint)]

        slop, pair, three = choice([1, 2, 3]), " ".join(self.random.sample(WORDS, 2)), self.random.choices(WORDS, k=3)
        gap, first = choice(" ." if self.rich else " "), choice(WORDS)
        forms = {
            "word": (typed, phrase(word), 0),
            "phrase": (f'"{text}"', phrase(text), 0),
            "another phrase": (f'"{text}"', phrase(text), 0),
            "slop": (f'"{pair}"~{slop}', phrase(pair), slop),
            "any slop": (f'"{" ".join(three)}"~{slop + 2}', phrase(" ".join(three)), slop + 2),
            "prefix": (f"{typed[:2]}*", pattern(f"{word[:2]}.*"), 0),
            "phrase prefix": (
                f'"{first}{gap}{word[:2]}"*',
                after(first, lambda each: each.startswith(word[:2]), gap.strip() or None),
                0,
            ),
            "suffix": (f"*{typed[-2:]}", pattern(f".*{word[-2:]}"), 0),
            "wildcard": (f"?{typed[1]}*{typed[-1]}", pattern(f".{word[1]}.*{word[-1]}"), 0),
            "wildcard in a row": (f"{first}.*{word[-1]}", after(first, lambda each: each[-1] == word[-1], "."), 0),
            "regex": (rf"/({typed}|\d+|[^a-e].{{2}})s?/", pattern(rf"({word}|\d+|[^a-e].{{2}})s?"), 0),
            "fuzzy": (f"{typed}~1", near(1), 0),
            "very fuzzy": (f"{typed}~2", near(2), 0),
        }
        return forms[choice([name for name in forms if name not in self.lacks])]
