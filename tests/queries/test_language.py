"""The portable syntax, plain text and `clickwit explain`, on what people really type."""

import re

import pytest

from testbed import ROOT, elasticsearch
from testbed.engines import EPOCH
from testbed.product import Failure
from testbed.quickwit import QUICKWITS, is_old

EVERY_ENGINE = ["embedded", "opensearch", "opensearch-standard", "redisearch", *QUICKWITS]
OLD, NEW = [name for name in QUICKWITS if is_old(name)], [name for name in QUICKWITS if not is_old(name)]
LINES = [
    "数据库连接失败timeout重试",
    "Café an der Straße",
    "listening on 0.0.0.0:8080",
    "Rect(0, 0 - 0, 0)",
    "java.io.IOException: connection reset",
    "\tat org.apache.hadoop.ipc.Client.call(Client.java:1472)",
    "open hdfs://host:9000/user/a_b.txt?op=OPEN&x=1 status: 200",
    "I can’t get y+(y+25) at 22:52",
    "ERROR IN CONTACTING RM. job 123e4567-e89b-12d3-a456-426614174000",
    "连，接 연결 실패 " + "f" * 70_000,
]
LOGS = [{"id": number, "body": line} for number, line in enumerate(LINES)]
SMALL = [
    {"id": 0, "body": "disk full", "tag": "acme", "n": 1},
    {"id": 1, "body": "disk slow", "tag": "zed", "n": 2, "ts": EPOCH + 100},
    {"id": 2, "body": "net slow", "prose": "running shoe", "tag": "acme", "n": 3, "ts": EPOCH + 100},
]


def plain(host, text):
    return sorted(map(int, host.cli("search", "events", "--plain", "--", text).split()))


@pytest.mark.parametrize("engine", ["embedded", "opensearch"])
def test_the_analysis_suits_logs_and_prose(host, index, engine):
    index(engine, [*LOGS, {"id": 10, "body": ["one two", "three"], "prose": "A running shoe"}])
    found = {
        (0,): ["连接", "timeout", "库", "*据库*"],
        (1,): ["cafe", "STRASSE", "café*", "/CAF[ÉX]/"],
        (2,): ["0.0.0.0", "0.0.0.*", "0.0.0.0:80*"],
        (4,): ["IOException", "*Exception", "conection~1", "body:/.*Exception/", "java.io.IOEx*"],
        (6,): ["hdfs://host:9000", '"status: 200"'],
        (7,): ["can't", "22:52", "y+(y+25)"],
        (8,): ["ERROR IN CONTACTING RM"],
        (9,): ["연결", "ffffffff*", "f" * 70_000],
        (10,): ["shoes", '"runs shoes"', "runnin*", '"two one"~2'],
        (): ['"two three"~50', "io.java", "java-io", "host/9000"],
    }
    for ids, queries in found.items():
        for query in queries:
            assert host.ids(query) == list(ids), query[:80]
    for number, line in enumerate(LINES):
        assert plain(host, line) == [number]
    pasted = {"/user/a_b.txt": 6, "Client.call(Client.java:1472)": 5, "123e4567-e89b-12d3-a456-426614174000": 8}
    assert {text: plain(host, text) for text in pasted} == {text: [number] for text, number in pasted.items()}


def test_the_embedded_index_takes_a_wildcard_anywhere_in_a_row_of_words(host, index):
    index("embedded", LOGS)
    found = {"java.*.IOException": [4], "*.apache.had??p.*": [5], "org.*.ipc": [], "java.io.*Exception": [4]}
    assert {query: host.ids(query) for query in found} == found


def test_the_keys_of_a_map_are_fields_on_opensearch(host, index):
    maps = [{"http": {"method": "GET"}}, {"http": {"method": "POST"}}, {"user": "GET"}]
    index("opensearch", [{"id": number, "map": each} for number, each in enumerate(maps)])
    found = {"map.http.method:GET": [0], "map.http.method:*": [0, 1], "map.http.method:P*": [1], "map.no:*": []}
    assert {query: host.ids(query) for query in found} == found
    for pattern in ["map.http.method:/X|P.*/", "map.http.method:*OS?"]:
        if elasticsearch.RELEASE:
            with pytest.raises(Failure, match="Elasticsearch takes no pattern but a prefix"):
                host.ids(pattern)
        else:
            assert host.ids(pattern) == [1]


@pytest.mark.parametrize("engine", EVERY_ENGINE)
def test_a_query_stays_within_the_filter_and_the_window(host, index, engine):
    index(engine, SMALL, filter="tag:acme OR n:>100")
    found = {"": [0, 2], "slow OR *": [0, 2], "NOT tag:acme": [], "NOT *": [], "-full": [2], '"x) | (slow" OR net': [2]}
    assert {query: host.ids(query) for query in found} == found
    assert host.ids("disk OR NOT disk", since=EPOCH + 1, until=EPOCH + 200) == [2]
    assert plain(host, "slow) OR (disk") == [0, 2]
    host.source(filter='"-"')
    with pytest.raises(Failure, match="`filter`: it has no word"):
        host.ids("disk")


@pytest.mark.parametrize("engine", EVERY_ENGINE)
def test_an_error_names_the_term(host, index, engine):
    index(engine, SMALL)
    causes = {"nope:x": "field `nope`", "body:[a TO b]": "no range", "n:1*": "no pattern", 'body:"-"': "no word"}
    for term, cause in causes.items():
        with pytest.raises(Failure, match=f"at `{re.escape(term)}`: .*{cause}"):
            host.ids(f"disk OR {term}")


@pytest.mark.parametrize(
    ("engine", "forms"),
    [
        ("opensearch", ["a.*.b"]),
        *((name, ['"a b c"~1', '"a a"~1', "disk~2", "body:*", "a" * 255]) for name in NEW),
        *((name, ["*isk", "/disk/", "disk~1", "10 OF (a b c d e f g h i j k l m n o p q r s t)"]) for name in OLD),
        ("redisearch", ["*isk", "/disk/", "d*", "tag:*", "id:1", '"x y z"~1', "tag:>a", '"disk fu"*', "-0.0.1"]),
    ],
)
def test_a_form_that_the_engine_cannot_do_completely_is_refused(host, index, engine, forms):
    index(engine, SMALL)
    for form in forms:
        with pytest.raises(Failure, match="bad query: at `"):
            host.ids(form)


def test_redisearch_passes_over_its_stop_words_and_keeps_its_guard_on_prefixes(host, index):
    index("redisearch", [{"id": 0, "body": "the disk is full"}, {"id": 1, "body": "full _ disk"}])
    assert host.ids('"full _ disk"') == [1]
    assert (host.ids('"The disk is full"'), host.ids("disk -the")) == ([0], [0, 1])
    host.source(allow_prefix_queries=False)
    with pytest.raises(Failure, match="allow_prefix_queries"):
        host.ids("dis*")


@pytest.mark.parametrize("engine", EVERY_ENGINE)
def test_a_boost_decides_the_order(host, index, engine):
    index(engine, SMALL)
    assert [host.top(query, 1)[0][0] for query in ["full^9 OR net", "full OR net^9", r'"\"net"^9 OR full']] == [0, 2, 2]


@pytest.mark.parametrize("engine", ["embedded", "opensearch"])
def test_a_fuzzy_term_ranks_the_word_itself_first(host, index, engine):
    index(engine, [{"id": number, "body": body} for number, body in enumerate(["dusk", "disk", "desk"])])
    assert [row[0] for row in host.top("disk~1", 3)] == [1, 0, 2]
    index(engine, [{"id": number, "body": body} for number, body in enumerate(["Drama", "Oracle Night", "Dracula"])])
    assert host.top("dracla~2", 1)[0][0] == 2


def test_a_long_list_fits_opensearch(host, index):
    index("opensearch", SMALL)
    assert host.ids(f"n:IN [{' '.join(map(str, range(2, 5000)))}]") == [1, 2]


@pytest.mark.parametrize("engine", EVERY_ENGINE)
def test_plain_text_works_under_the_native_syntax_too(host, index, engine):
    index(engine, SMALL, syntax="native")
    found = {"": [0, 1, 2], '"disk fu': [], "disk -full or net": [1, 2], "slow: (net": [2], "?!": [0, 1, 2]}
    assert {text: plain(host, text) for text in found} == found


def test_equal_trees_share_a_cache_entry(host, index):
    index("embedded", SMALL, ttl="1h")
    assert host.ids("disk -full") == host.ids(' NOT "full" AND (disk)') == [1]
    assert len(host.entries()) == 1


@pytest.mark.parametrize(
    ("engine", "tokens", "sent"),
    [
        ("embedded", "cafe <.>shoes", ""),
        ("opensearch", "cafe .shoes shoes", '"match_phrase"'),
        ("redisearch", "café shoes", '(@body:("café shoes"))'),
        *((name, "café shoes", '(+body:"Café.Shoes" -n:[2 TO *])') for name in OLD),
        *((name, "café shoes", '"match_phrase"') for name in NEW),
    ],
)
def test_explain_shows_the_meaning_the_tokens_and_what_is_sent(host, index, engine, tokens, sent):
    index(engine, SMALL)
    shown, _, request = host.cli("explain", "events", "body:Café.Shoes -n:>=2").partition("Sent to ")
    assert shown.splitlines() == [
        *["Query:", "  NOT n:[2 TO *] AND body:Café.Shoes"],
        *["A row matches if:", "  all of these hold:", "    this does not hold:", "      n is at least 2"],
        '    body has "Café.Shoes"',
        *["Tokens:", f'  body:"Café.Shoes" -> {tokens}'],
    ]
    assert sent in request and bool(request) == bool(sent) and not host.entries()


def test_explain_shows_both_readings_of_a_comparison_or_why_there_is_one(host, index):
    index("embedded", SMALL)
    lines = [line.strip() for line in host.cli("explain", "events", "tag=Acme size>5").splitlines()]
    assert {'tag is "Acme", in any case', 'body or prose has "tag=Acme"', 'body or prose has "size>5"'} < set(lines)
    assert [line for line in lines if line.startswith("What looks like `size:{5 TO *]` is searched for only as text")]
    assert "no field `n` that takes such a value" in host.cli("explain", "events", "--plain", "n:5xx")


def test_a_subnet_finds_a_text_or_a_json_value_that_is_an_address(host, index):
    bodies = ["10.0.0.7", '{"ip": "10.0.0.7"}', '{"ip": "10.0.1.7"}', "route 10.0.0.0/24 added", "from 10.0.0.7"]
    index("embedded", [{"id": number, "body": body} for number, body in enumerate(bodies)])
    found = {"body:10.0.0.0/24": [0, 3], "body.ip:10.0.0.0/24": [1], "body.ip>10.0.0.7": [2], "body.ip:10.0.*": [1, 2]}
    assert {query: host.ids(query) for query in found} == found


def test_an_index_without_text_takes_tests_of_its_fields(host):
    host.source(engine="tantivy", path="index", syntax="portable")
    host.cli("index", "events", stdin=b'{"id": 1, "v": 5}\n{"id": 2, "v": 1}')
    assert host.ids("v>2") == plain(host, "v:>2") == [1] and plain(host, "word") == []


def test_the_examples_of_the_manual_are_valid(host, index):
    fields = {"title": "x", "my field": "x", "level": "warn", "status": 200, "user": "x", "client": "10.0.0.1"}
    index("embedded", [{**SMALL[0], **fields, "attributes": {"http": {"method": "GET"}}}], keywords=["client"])
    table = (ROOT / "docs/queries.md").read_text().split("## The language by example")[1].split("\n\n")[1]
    examples = [query for row in table.splitlines() for query in re.findall("`(.*?)`", row.split(" | ")[0])]
    found = [query for query in examples if host.ids(query.replace(r"\|", "|")) == [0]]
    assert len(examples) > 30 and len(found) > 15


@pytest.mark.parametrize(
    ("schema", "found", "refused"),
    [
        ("SCHEMA body TEXT", {"running": [0]}, {"xrun~1": "NOSTEM"}),
        (
            "NOFIELDS SCHEMA body TEXT title TEXT",
            {"running shoe": [0]},
            {"title:running": "NOFIELDS", "title=running": "NOFIELDS"},
        ),
    ],
)
def test_redisearch_is_not_asked_what_its_index_would_answer_wrongly(host, engines, schema, found, refused):
    name = engines.name()
    engines.redis.call("FT.CREATE", name, *schema.split(), "id", "TAG", "NOINDEX")
    engines.redis.call("FT.ADD", name, f"{name}:0", 1, "FIELDS", "id", 0, "body", "running", "title", "shoe")
    host.source(engine="redisearch", url=engines.redis.url, index=name, syntax="portable", allow_prefix_queries=True)
    assert {query: host.ids(query) for query in found} == found
    for query, cause in refused.items():
        with pytest.raises(Failure, match=cause):
            host.ids(query)
