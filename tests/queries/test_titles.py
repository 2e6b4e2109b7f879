"""A box for products and documents: typos, ranking, highlights, suggestions and synonyms."""

import json
import random
import re

import pytest

from testbed.deployment import Deployment, literal, statements
from testbed.product import Failure, Host
from tests.queries.naive import Generator, has_phrase

TITLES = [
    "Harry Potter and the Chamber of Secrets",
    "Harry Potter",
    "Hard Times",
    "Dracula",
    "Drama",
    "Oracle Night",
    "Les Misérables",
    "Running Shoes for <b>Tom</b> & Jerry",
    "TV Repair",
    "Television in New York",
    "NYC Guide",
    "Do or Die",
    "Die Hard",
    "Catch-22",
    "Secret Harbour",
]
SYNONYMS = [["tv", "television"], ["nyc", "new york"]]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    root = tmp_path_factory.mktemp("titles")
    host = Host(root / "host")
    rows = [{"id": id, "title": title, "note": "", "team": "ab"[id == 14]} for id, title in enumerate(TITLES)]
    host.source(engine="tantivy", path=root / "index", syntax="portable", synonyms=SYNONYMS, ttl="0s")
    host.source(analysis={"title": "english", "team": "keyword"})
    host.cli("index", "events", stdin="\n".join(map(json.dumps, rows)).encode())
    with Deployment(root, [1, 1], [host]) as cluster:
        cluster.install()
        cluster.table("events", "id UInt64, title String", "id")
        cluster.insert("events", "FORMAT JSONEachRow\n" + "\n".join(map(json.dumps, rows)))
        yield cluster


def value(cluster, sql):
    return json.loads(cluster.query(f"SELECT {sql} AS value FORMAT JSONEachRow"))["value"]


def best(cluster, query):
    return [TITLES[row[0]] for row in cluster.hosts[0].top(query, 100)]


def box(text):
    return f"clickwit_fuzzy({json.dumps(text, ensure_ascii=False)})"


@pytest.mark.parametrize(
    ("typed", "titles"),
    [
        ("hary poter", ["Harry Potter", "Harry Potter and the Chamber of Secrets"]),
        ("harry potter cham", ["Harry Potter and the Chamber of Secrets"]),
        ("harry potter cham ", []),
        ("harry -chamber", ["Harry Potter"]),
        ('"hary potter"', []),
        ("dracla", ["Dracula", "Drama", "Oracle Night"]),
        ("les miserabels", ["Les Misérables"]),
        ("do or die", ["Do or Die"]),
        ("catch-2", ["Catch-22"]),
        ("catch-23", []),
        ("nyc tv", ["Television in New York"]),
        ("new york guide", ["NYC Guide"]),
        ("york guide", []),
    ],
)
def test_a_box_tolerates_typos_and_completes_its_last_word(cluster, typed, titles):
    assert best(cluster, box(typed)) == titles


def test_synonyms_hold_in_the_portable_syntax_too(cluster):
    found = {"tv": [8, 9], "title:Television": [8, 9], '"new york"': [9, 10], "york new": [9, 10], "new OR york": [9]}
    assert {query: cluster.hosts[0].ids(query) for query in found} == found


@pytest.mark.parametrize("groups", [[["tv"]], [["cpp", "c++"]], [["tv", ""]], ["tv", "television"]], ids=str)
def test_a_list_of_synonyms_that_makes_no_sense_is_refused(host, groups):
    host.source(engine="tantivy", path="index", synonyms=groups)
    with pytest.raises(Failure, match="synonym"):
        host.cli("search", "events", "tv")


def test_a_nearer_word_ranks_first_however_long_its_text_and_then_bm25_decides(host, index):
    long = " pad" * 200
    bodies = [
        "storage" + long,
        "storages storages",
        "storages",
        "storages" + long,
        "storagesx " * 9,
        "storeage" + long * 2,
    ]
    index("embedded", [{"id": id, "body": body} for id, body in enumerate(bodies)])
    for query, ids in [("storage~2", [0, 1, 2, 3, 5, 4]), ("storage*", [0, 4, 1, 2, 3]), ("*ages", [1, 2, 3])]:
        ranked = host.top(query, 10)
        assert [row[0] for row in ranked] == ids and len({row[2] for row in ranked}) == len(ids), query


@pytest.mark.parametrize(
    ("query", "html"),
    [
        ("les", "<em>Les</em> Misérables"),
        ("miserables", "Les <em>Misérables</em>"),
        ("cafe", "<em>Cafe\u0301</em> ﬁne"),
        ("fine", "Café <em>ﬁne</em>"),
        ("run shoe tom", "<em>Running</em> <em>Shoes</em> for &lt;b&gt;<em>Tom</em>&lt;/b&gt; &amp; Jerry"),
        ("lt OR amp OR em", "a &lt; b &amp; c &quot;d&#x27;"),
        (box("hary pot"), "<em>Harry</em> <em>Potter</em>"),
        ('"disk full"', "disk is full, <em>disk full</em>"),
        ('"disk full"~1', "<em>disk</em> is <em>full</em>, and a disk"),
        ("10.0.0.1", "from <em>10.0.0.1</em> to 10.0.0.2"),
        ("disk -full team:b", "<em>disk</em> full b"),
        ("NOT (disk -full)", "disk <em>full</em>"),
        ("timeout", "Socket<em>Timeout</em>Exception"),
        ("*timeout*", "<em>SocketTimeoutException</em>"),
        ("keyerror zurich", r"8\n<em>KeyError</em> <em>Z\u00fcrich</em>"),
        ("error", "\x1b[31m<em>ERROR</em>\x1b[0m"),
        ("note.level:error", "{&quot;msg&quot;: &quot;error&quot;, &quot;level&quot;: &quot;<em>error</em>&quot;}"),
        ("连接", "数据库<em>连接</em>失败，连"),
        ("مدرسة", "<em>مَدْرَسَةٌ</em> جديدة"),
        ("nyc", "<em>New York</em>, new"),
        ("", "nothing"),
    ],
)
def test_a_highlight_marks_what_matched_and_escapes_the_rest(cluster, query, html):
    text = re.sub("</?em>", "", html)
    for entity, sign in [("lt", "<"), ("gt", ">"), ("quot", '"'), ("#x27", "'"), ("amp", "&")]:
        text = text.replace(f"&{entity};", sign)
    assert value(cluster, f"highlight_events({literal(text)}, {literal(query)})") == html


def test_a_highlight_may_keep_to_one_column_and_to_a_snippet(cluster):
    def marked(column, text, query, words):
        return value(cluster, f"highlight_events_in('{column}', {literal(text)}, {literal(query)}, {words})")

    assert [marked(column, "shoes tom", "shoe OR note:tom", 0) for column in ("title", "note")] == [
        "<em>shoes</em> tom",
        "shoes <em>tom</em>",
    ]
    text = "(disk a b c d e f disk is full g h i j k l)"
    assert marked("", text, "disk full", 5) == "…f <em>disk</em> is <em>full</em> g…"
    assert [marked("", text, query, 2) for query in ("absent", "l")] == ["(disk a…", "…k <em>l</em>)"]
    for call, cause in [
        ("highlight_events_in('team', 'a', 'a', 0)", "no column `team`"),
        ("highlight_events('a', '(')", "a term is missing"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            value(cluster, call)


@pytest.mark.parametrize("block", [1, 2, 65536])
def test_each_row_of_each_shard_gets_its_highlight(cluster, block):
    rows = (
        "SELECT highlight_events(nullIf(title, 'Drama'), 'har*') FROM events WHERE id IN (1, 2, 3, 4, 12) ORDER BY id"
    )
    marked = ["<em>Harry</em> Potter", "<em>Hard</em> Times", "Dracula", "", "Die <em>Hard</em>"]
    assert cluster.query(rows, max_block_size=block, readonly=1).split("\n") == marked
    with pytest.raises(RuntimeError, match="only the text to highlight may differ"):
        cluster.query("SELECT highlight_events(title, title) FROM events")


def test_a_text_has_a_mark_exactly_if_the_term_finds_it(cluster):
    generator = Generator(random.Random(1), True, frozenset(), True)
    documents = list(generator.documents(200))
    texts = "[" + ", ".join(literal(each["body"]) for each in documents) + "]"
    for _ in range(40):
        term, slots, slop = generator.words("body", generator.random.choice(documents))
        marked = f"position(highlight_events_in('note', arrayJoin({texts}), {literal(term)}, 0), '<em>') > 0"
        expected = [str(int(has_phrase(each["body"], slots("body"), slop))) for each in documents]
        assert cluster.query(f"SELECT {marked}").split() == expected, term


@pytest.mark.parametrize(
    ("typed", "suggestions"),
    [
        ("har", ["hard", "harry", "harbour"]),
        ("hard", ["hard"]),
        ("Harry P", ["Harry potter"]),
        ("hary poter", ["harry potter"]),
        ("hary tims", ["hard times"]),
        ("dracla", ["dracula", "drama", "oracle"]),
        ("harry times", []),
        ('"die hrd"', ['"die hard"']),
        ("team:a emma OR hary p", ["team:a emma OR harry potter"]),
        ("hard -tim", []),
        ("les mis", ["les miserables"]),
        ("", []),
        ('"\\ (', []),
    ],
)
def test_a_suggestion_completes_and_corrects_to_words_of_one_row(cluster, typed, suggestions):
    assert value(cluster, f"suggest_events({literal(typed)})") == suggestions


def test_suggestions_keep_to_the_filter_of_the_key_and_of_the_source(cluster):
    host = cluster.hosts[0]
    try:
        cluster.everywhere(statements(host.cli("allow", "events", "default", "--filter=team:a", "--print"))[0])
        assert value(cluster, "suggest_events('har')") == ["hard", "harry"]
        host.source(filter="NOT potter")
        assert value(cluster, "suggest_events('har')") == ["hard"]
    finally:
        host.source(filter=None)
        cluster.everywhere(cluster.key_view("events"))
