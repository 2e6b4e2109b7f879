"""What Quickwit makes of the values that `clickwit follow` sends it."""

import re
from dataclasses import replace

import pytest

from testbed.product import Failure
from testbed.quickwit import QUICKWITS, is_old

pytestmark = pytest.mark.parametrize("engine", QUICKWITS)

LINES = [
    "Café an der Straße",
    "Ёжик καλός",
    "数据库连接失败timeout",
    "java.io.IOException at 0.0.0.0",
    "ﬁle ＡＢ１ cafe\u0301s",
]
WORDS = {
    (0,): ["cafe", "STRASSE", "straß*", "STRAS*"],
    (1,): ["ёжик", "ЁЖ*", "καλό*"],
    (2,): ["连接", "库", "连接*", "timeout", "*据库*"],
    (3,): ["IOException", "ioex*", "0.0.0.0", "0.0.0.*", ".IOEx*"],
    (4,): ["file", "ab1", "ａｂ*"],
}
PATTERNS = {(0,): ["*aße", "/STRA(ß|x)E/", "straßen~1"], (1,): ["ёж?к", "*λός", "/ЁЖИК/", "ёжики~1"], (4,): ["*ｂ１"]}


def found(scene, expected):
    return {ids: [query for query in queries if scene.ids(query) == list(ids)] for ids, queries in expected.items()}


def create_for(scene, syntax):
    """Has the follower create the index under `syntax`, which decides its tokenizer."""
    scene.edit('syntax = "portable"', f'syntax = "{syntax}"')
    scene.once()
    scene.edit(f'syntax = "{syntax}"', 'syntax = "portable"')


@pytest.mark.parametrize("syntax", ["portable", "native"])
def test_words_and_patterns_are_spelled_as_the_index_spells_them(scene, engine, syntax):
    scene.insert("VALUES " + ", ".join(f"({number}, 0, '{line}')" for number, line in enumerate(LINES)))
    scene.init(engine)
    create_for(scene, syntax)
    assert scene.index.relay.saw('"type":"regex"') == (syntax == "native")
    assert found(scene, WORDS) == WORDS
    assert is_old(engine) or found(scene, PATTERNS) == PATTERNS
    for number, line in enumerate(LINES):
        assert scene.host.cli("search", "logs", "--plain", line).split() == [str(number)]


@pytest.mark.parametrize("syntax", ["portable", "native"])
def test_quickwits_own_syntax_needs_an_index_that_was_created_for_it(scene, engine, syntax):
    scene.init(engine)
    create_for(scene, syntax)
    scene.insert("VALUES (1, 0, 'Café.Shoes')")
    scene.once()
    scene.edit('syntax = "portable"', 'syntax = "native"')
    assert scene.ids("*") == [1] and scene.host.cli("search", "logs", "--plain", "CAFE").split() == ["1"]
    if syntax == "native":
        assert scene.ids("CAFE") == [1]
    else:
        with pytest.raises(Failure, match="was created for the portable syntax"):
            scene.ids("CAFE")


def test_an_index_without_the_field_for_flags_is_followed_on(scene, engine):
    scene.table("id UInt64, Body String, path String", "MergeTree ORDER BY id")
    scene.init(engine)
    relay = scene.index.relay

    def without_flags(request):
        return relay.forward(replace(request, body=re.sub(rb',{[^{]*"clickwit_shortened"[^}]*}', b"", request.body)))

    relay.handle = without_flags
    create_for(scene, "native")
    relay.handle = relay.forward
    relay.requests.clear()
    scene.insert("VALUES (1, 'Café', repeat('x', 300))")
    scene.once()
    assert scene.ids("cafe") == [1] and not relay.saw("clickwit_shortened")


def test_a_value_of_a_map_is_text_whatever_it_looks_like(scene, engine):
    scene.table("id UInt64, Body String, attrs Map(String, String)", "MergeTree ORDER BY id")
    values = ["2026-01-01T00:00:00Z", "2026-01-01T00:00:01.5Z", "200", "0200", "true", "2" + "é" * 200]
    scene.insert("VALUES " + ", ".join(f"({number}, '', {{'a.b': '{value}'}})" for number, value in enumerate(values)))
    scene.init(engine)
    scene.once()
    expected = {(number,): [f'attrs.a.b:"{value}"'] for number, value in enumerate(values[:-1])}
    expected |= {(0, 1, 2, 5): ["attrs.a.b:2*"], (0, 1, 2, 3, 4, 5): ["attrs.a.b:*", "attrs.a.b:* -attrs.c:*"]}
    if not is_old(engine):
        expected |= {(0, 1): ["attrs.a.b:*Z -clickwit_shortened:*", "attrs.a.b:/.{19}(.5)?Z/"]}
        with pytest.raises(Failure, match="only its start is indexed"):
            scene.ids("attrs.a.b:*Z")
    assert found(scene, expected) == expected


def test_a_time_that_quickwit_cannot_hold_is_later_than_all_others(scene, engine):
    scene.table("id UInt64, Body String, until Date32", "MergeTree ORDER BY id")
    scene.insert("VALUES (1, '', '1900-01-01'), (2, '', '1970-01-01'), (3, '', '2261-12-31'), (4, '', '2299-12-31')")
    scene.init(engine)
    scene.once()
    assert [scene.ids(f"until:{test}") for test in ["<1950-01-01", "1970-01-01", ">2030-01-01"]] == [[1], [2], [3, 4]]
    with pytest.raises(Failure, match="`until` lies outside the years 1678 to 2261"):
        scene.ids("until:2299-12-31")


def test_a_large_row_is_sent_by_itself(scene, engine):
    scene.insert("SELECT number * 2, 0, repeat(repeat('x', 999) || ' ', [3500, 7000][number + 1]) FROM numbers(2)")
    scene.init(engine)
    assert "2 rows added" in scene.once()
    assert max(len(request.body) for request in scene.index.relay.requests) < 10 << 20
