"""ClickHouse's grants hold: no reply to a user depends on what they may not read."""

import json
import os
import re
import stat
import urllib.error
from xml.sax.saxutils import escape

import pytest

from testbed import keys, lookup, native, rowbinary
from testbed.bridge import Bridge
from testbed.cluster import DIRECT, Cluster
from testbed.deployment import literal, statements
from testbed.engines import EPOCH, NAMES
from testbed.product import Failure, Host

ROWS = 12_000
KEY = "clickwit_key_hr()"
VIEW = "GRANT SELECT ON default.clickwit_key_hr"
TABLE_FUNCTION = ["GRANT CREATE TEMPORARY TABLE ON *.*", "GRANT TABLE ENGINE ON Executable"]
EVERYTHING = ["GRANT SELECT ON *.*", *TABLE_FUNCTION]
COLUMNS = [f"GRANT SELECT(id, ts, note) ON default.{table}" for table in ("hr", "hr_local")] + [VIEW, *TABLE_FUNCTION]
COLUMNS += [f"GRANT SELECT ON default.{view}_hr" for view in ("counts", "newest")]
POLICY = "<databases><default><hr_local><filter>team = 'red'</filter></hr_local></default></databases>"
# Each user's grants and row policy. `red` and `clerk` are let in with a rule.
USERS = {
    "full": (EVERYTHING, ""),
    "tables": (["GRANT SELECT ON default.hr", "GRANT SELECT ON default.hr_local"], ""),
    "nobody": (TABLE_FUNCTION, ""),
    "viewer": ([VIEW, *TABLE_FUNCTION], ""),
    "columns": (COLUMNS, ""),
    "revoked": ([*EVERYTHING, "REVOKE SELECT(pay) ON default.hr"], ""),
    "policy": (EVERYTHING, POLICY),
    "red": (EVERYTHING, POLICY),
    "clerk": (COLUMNS, ""),
}
SERVER = """<users_config>config.xml</users_config><profiles><default/></profiles>
<query_log><database>system</database><table>query_log</table></query_log>
<users><default><password/><profile>default</profile></default>{}</users>""".format(
    "".join(
        f"<{name}><password/><profile>default</profile>{policy}"
        f"<grants>{''.join(f'<query>{escape(grant)}</query>' for grant in grants)}</grants></{name}>"
        for name, (grants, policy) in USERS.items()
    )
)


def executable(row, options="", form="Native"):
    call = f"'clickwit-udf hr --format {form} {options}', {form}, 'id UInt64', (SELECT {row})"
    return f"executable({call}, SETTINGS check_exit_code = 1)"


# Each gives the ids that match the query Q. The first ones need no grant on the table.
WITHOUT_TABLE = {
    "constants": f"SELECT number AS id FROM numbers({ROWS}) WHERE search_hr(number, Q)",
    "lookup": f"SELECT number AS id FROM numbers({ROWS}) WHERE search_hr(number, Q) SETTINGS max_rows_in_set = 99999",
    "between": f"SELECT number AS id FROM numbers({ROWS}) WHERE search_hr_between(number, Q, 1, 4000000000)",
    "all": f"SELECT number AS id FROM numbers({ROWS}) WHERE search_hr_all(number, Q)",
    "ids": "SELECT arrayJoin(clickwit_ids_hr(Q, 0, 0, 0)) AS id",
    "Native": f"SELECT id FROM {executable(f'Q, 0, {KEY}')}",
}
FORMS = WITHOUT_TABLE | {
    "match": "SELECT id FROM hr WHERE match_hr(Q)",
    "on shards": f"SELECT id FROM hr WHERE id IN (SELECT id FROM {executable(f'Q, shardNum(), {KEY}')})",
    "RowBinary": f"SELECT id FROM {executable(f'Q, {KEY}', form='RowBinary')}",
}
RANKED = {
    "score": f"SELECT number AS id FROM numbers({ROWS}) WHERE score_hr(number, Q) > 0",
    "top": f"SELECT arrayJoin(clickwit_top_hr(Q, 0, 0, 0, {ROWS})).id AS id",
}


class Site:
    """Two hosts. Even rows are the red team's. Every third has `fraud` in its note, and every fifth in its review."""

    def __init__(self, cluster, hosts):
        self.cluster, self.hosts, self.host = cluster, hosts, hosts[0]
        self.nodes = [f"--clickhouse=http://127.0.0.1:{port}" for port in cluster.http]
        self.places = [
            f"--scripts-dir={cluster.scripts}",
            f"--functions-dir={cluster.scripts}",
            f"--user={os.getuid()}",
        ]

    def install(self, node, *args):
        done = self.hosts[node].run("clickwit", "install", *self.places, self.nodes[node], *args)
        if done.returncode:
            raise Failure(done.stderr.decode())
        return (done.stdout + done.stderr).decode()

    def allow(self, *args):
        return self.host.cli("allow", "hr", *args, *self.nodes)

    def listed(self):
        return sorted(set(re.findall(r"^  (\w+):", self.allow(), re.MULTILINE)))

    def doctor(self):
        return self.host.run("clickwit", "doctor", "hr", self.nodes[0], self.places[2]).stdout.decode()

    def ids(self, sql, user, query="fraud", **settings):
        return sorted(
            map(int, self.cluster.query(re.sub(r"\bQ\b", literal(query), sql), user=user, **settings).split())
        )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("grants")
    hosts = [Host(root / f"host{number}") for number in (1, 2)]
    source = {"engine": "tantivy", "path": root / "index", "table": "default.hr", "local_table": "default.hr_local"}
    source |= {"syntax": "portable", "time_field": "ts", "sharding_key": "id", "shard_weights": [1, 1], "ttl": "1h"}
    for host in hosts:
        host.source("hr", **source, follow={"text": ["note", "review"], "filters": ["team", "pay"]}, max_lag="1h")
    with Cluster(root, [1, 1], [host.env for host in hosts], SERVER) as cluster:
        columns = "id UInt64, ts DateTime, team String, pay UInt32, note String, review String, unindexed String"
        cluster.everywhere(f"CREATE TABLE hr_local ({columns}) ENGINE = MergeTree ORDER BY id")
        cluster.everywhere("CREATE TABLE hr AS hr_local ENGINE = Distributed(main, default, hr_local, id)")
        row = f"""number, {EPOCH} + number, if(number % 2, 'blue', 'red'), number * 10,
            if(number % 3, 'fine', 'fraud'), if(number % 5, 'fine', 'fraud'), ''"""
        cluster.query(f"INSERT INTO hr SELECT {row} FROM numbers({ROWS})", distributed_foreground_insert=1)
        site = Site(cluster, hosts)
        site.host.cli("follow", "hr", "--once", site.nodes[0])
        site.printed = site.install(0)
        with pytest.raises(Failure, match="copy the folder `keys`"):
            site.install(1)
        site.host.copy_keys(*hosts)
        site.install(1)
        site.first = site.listed()
        site.allow("red", "--filter=team:red")
        site.allow("clerk", "--columns=id,ts,note")
        yield site


ALL = [id for id in range(ROWS) if id % 3 == 0 or id % 5 == 0]
SEEN = {"full": ALL, "red": [id for id in ALL if id % 2 == 0], "clerk": list(range(0, ROWS, 3))}


def test_install_lets_in_those_who_may_read_all_that_is_indexed(site):
    assert site.first == ["default", "full", "tables"]
    assert re.search(f"tables still needs `{VIEW} TO tables` on http.*, or in XML <query>{VIEW}</query>", site.printed)
    site.install(0)
    assert site.listed() == ["clerk", "default", "full", "red", "tables"]
    assert site.ids(FORMS["match"], "full", readonly=1) == ALL


@pytest.mark.parametrize("form", FORMS)
def test_each_user_finds_what_their_rule_shows_and_no_cache_entry_crosses(site, form):
    for user in ["full", "red", "clerk", "full"]:
        assert site.ids(FORMS[form], user) == SEEN[user], user


@pytest.mark.parametrize("user", ["nobody", "viewer", "columns", "revoked", "policy"])
def test_others_get_the_same_refusal_whatever_they_ask(site, user):
    step = "Not enough privileges" if user == "nobody" else f"lets them in with `clickwit allow hr {user}`"
    forms = WITHOUT_TABLE | RANKED | ({} if user in ("nobody", "viewer") else {"match": FORMS["match"]})
    for sql in forms.values():
        for query in ("fraud", "absent", "no_such_field:x"):
            with pytest.raises(RuntimeError, match=step):
                site.ids(sql, user, query)


@pytest.mark.parametrize(
    "query", ["*", "team:blue OR fraud OR NOT fraud", "NOT team:red OR *", '"--"', 'clickwit_plain("")']
)
def test_no_query_lifts_a_filter(site, query):
    assert site.ids(FORMS["ids"], "red", query) == list(range(0, ROWS, 2))
    assert site.ids(FORMS["ids"], "red", f"NOT team:red AND ({query})" if "(" not in query else "team:blue") == []


def test_a_filter_gets_no_scores_but_a_list_of_columns_does(site):
    for sql in RANKED.values():
        assert site.ids(sql, "clerk") == SEEN["clerk"]
        with pytest.raises(RuntimeError, match="gets no scores"):
            site.ids(sql, "red")


ANSWERS = {
    "count": "SELECT count_hr(Q)",
    "counts": "SELECT count FROM counts_hr(query = Q)",
    "newest": "SELECT id FROM newest_hr(query = Q, k = 20)",
    "page": "SELECT id FROM newest_hr_page(query = Q, k = 20)",
    "best": "SELECT id FROM best_hr(query = Q, k = 20)",
}


def test_counts_and_pages_keep_to_each_users_rule(site):
    for user in ["full", "red", "clerk", "full"]:
        assert site.ids(ANSWERS["count"], user) == site.ids(ANSWERS["counts"], user) == [len(SEEN[user])], user
    for user in ["full", "red"]:
        assert site.ids(ANSWERS["newest"], user) == site.ids(ANSWERS["page"], user) == SEEN[user][-20:], user
    assert site.ids("SELECT count FROM counts_hr(query = Q, by = 'team')", "red") == [len(SEEN["red"])]
    for user, sql, cause in [
        ("red", ANSWERS["best"], "gets no scores"),
        ("clerk", "SELECT count FROM counts_hr(query = Q, by = 'pay')", "may not group by `pay`"),
        ("clerk", "SELECT pay FROM newest_hr(query = Q, k = 20)", "Not enough privileges"),
        *(("policy", sql, "policy may not search") for sql in ANSWERS.values()),
        *(("nobody", sql, "Not enough privileges") for sql in ANSWERS.values()),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            site.ids(sql, user)


@pytest.mark.parametrize(
    "query",
    [
        "pay:[0 TO 50]",
        "fraud AND NOT review:fraud",
        "absent:x",
        "ts.x:y",
        "a/b:(pay:0)",
        "x=(pay:0 OR y)",
        "pay:'0'",
    ],
)
def test_a_hidden_column_cannot_be_searched_and_is_not_named(site, query):
    with pytest.raises(RuntimeError, match=r"may not search the field|no field `ts\.x`") as refusal:
        site.ids(FORMS["constants"], "clerk", query)
    assert "team" not in str(refusal.value)


@pytest.mark.parametrize(
    "text", ["pay:300", "pay>=0", "team!=red", str(10 * (ROWS - 1)), "review.*:fraud", "review['a']:b OR pay=10"]
)
def test_no_reading_of_a_box_or_a_comparison_reaches_a_hidden_column(site, text):
    boxed = f"clickwit_plain({json.dumps(text)})"
    assert site.ids(FORMS["ids"], "clerk", boxed) == []
    assert text.startswith("review.") or site.ids(FORMS["ids"], "full", boxed) != []
    assert text == "pay:300" or site.ids(FORMS["ids"], "clerk", text) == []


def test_highlights_and_suggestions_need_a_key_and_keep_to_its_rule(site):
    calls = ["highlight_hr('a fraud', 'fraud')", "suggest_hr('fra')"]
    for user in ["full", "red", "clerk"]:
        assert [site.cluster.query(f"SELECT {call}", user=user) for call in calls] == ["a <em>fraud</em>", "['fraud']"]
    # A row has both words only if its note and its review count together.
    assert [site.cluster.query("SELECT suggest_hr('fraud fine')", user=user) for user in ("full", "clerk")] == [
        "['fraud fine']",
        "[]",
    ]
    for user, cause in [("policy", "policy may not search"), ("nobody", "Not enough privileges")]:
        for call in calls:
            with pytest.raises(RuntimeError, match=cause):
                site.cluster.query(f"SELECT {call}", user=user)


def test_the_internals_take_no_key_or_search_that_is_made_up(site):
    forged = f"[{literal(keys.key('hr'))}]"
    name = literal(json.dumps({"search": {"query": "fraud", "fields": [], "window": {"since": 0, "until": 0}}}))
    calls = [f"clickwit_run_set_hr({name})", f"clickwit_run_set_hr({KEY}[1])"]
    calls += [f"clickwit_run_{role}_hr({name}, 0, 3)" for role in ("has", "score")]
    arrays = ["clickwit_run_ids_hr({}, 'fraud', 0, 0, 0)", "clickwit_run_top_hr({}, 'fraud', 0, 0, 0, 5)"]
    calls += [call.format(forged) for call in arrays]
    assert [site.cluster.query(f"SELECT {call.format([])}", user="policy") for call in arrays] == ["[]", "[]"]
    for key in (forged, "CAST([], 'Array(String)')"):
        calls += [
            f"clickwit_finds_hr(3, 'fraud', (0, 0, 0), clickwit_run_summary_hr({key}, 'fraud', 0, 0, 0, 0, '', 0))"
        ]
        calls += ["id FROM " + executable(f"'fraud', 0, {key}")]
    calls += [f"id FROM {executable(literal('fraud') + ', 0', options)}" for options in ("", "--top 5", "--max-age 1h")]
    for call in calls:
        with pytest.raises(RuntimeError, match=r"needs a key|without the search|not made with this host\\?'s secret"):
            site.cluster.query(f"SELECT {call}", user="policy")


def test_neither_the_secret_nor_a_key_can_be_read(site):
    secret = (site.host.keys / "hr").read_text().strip()
    assert secret not in site.printed + site.install(0, "--dry-run") + site.doctor() and "Warning" not in site.printed
    site.cluster.query(f"CREATE OR REPLACE VIEW stored AS {FORMS['match'].replace('Q', literal('fraud'))}")
    assert site.ids("SELECT id FROM stored", "red") == SEEN["red"]
    with pytest.raises(RuntimeError, match="policy may not search"):
        site.ids("SELECT id FROM stored", "policy")
    for sql in FORMS.values():
        site.ids(sql, "full")
    site.cluster.everywhere("SYSTEM FLUSH LOGS")
    reads = ["SHOW CREATE clickwit_key_hr", "EXPLAIN AST optimize = 1 SELECT * FROM clickwit_key_hr"]
    reads += ["SELECT * FROM system.tables WHERE database = 'default'", "SELECT * FROM system.errors"]
    reads += ["SELECT query, exception FROM system.query_log"]
    seen = "".join(site.cluster.query(sql, node, user="policy") for sql in reads for node in (0, 1))
    seen += "".join(json.dumps(host.log()) for host in site.hosts)
    assert "CREATE OR REPLACE VIEW default.clickwit_key_hr" in seen and secret not in seen and 'team:red"}' not in seen
    assert not [text for text in re.findall(r"[\w+/]{60,}=*", seen) if keys.is_key(text, "hr", secret)]


def test_letting_in_and_out_is_one_step_and_doctor_names_who_sees_too_much(site):
    assert "no user's key shows more" in site.doctor()
    warnings = site.host.run("clickwit", "allow", "hr", "policy", "columns", "viewer", *site.nodes).stderr.decode()
    assert "Warning: policy is under a row policy" in warnings and "Warning: columns may not read pay" in warnings
    assert site.ids(FORMS["ids"], "viewer") == ALL
    excess = "columns may not read pay, review, team; policy is under a row policy; "
    excess += "viewer is unknown or has no grant on the table"
    assert f"FAULT grants: these users' keys show more than their grants do: {excess}\n" in site.doctor()
    site.host.cli("allow", "hr", "policy", "--undo", site.nodes[0])
    assert "let in different users" in site.doctor()
    site.allow("policy", "columns", "viewer", "--undo")
    with pytest.raises(RuntimeError, match="viewer may not search"):
        site.ids(FORMS["ids"], "viewer")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--filter=red"], "must name its field"),
        (["--filter=note:fine"], "must be exact, but `note` is cut into words"),
        (["--filter=taem:red"], "no field `taem`"),
        (["--columns=note"], "must have `id`"),
        (["--undo"], "is not among"),
    ],
)
def test_allow_refuses_what_cannot_work(site, args, cause):
    with pytest.raises(Failure, match=cause):
        site.allow("policy", *args)
    assert "policy" not in site.listed()


def test_a_new_secret_ends_old_keys_and_keeps_the_list(site):
    old, listed = site.cluster.query(f"SELECT {KEY}", user="full"), site.allow()
    with_old = f"SELECT arrayJoin(clickwit_run_ids_hr({old}, Q, 0, 0, 0))"
    assert site.ids(with_old, "full") == ALL
    site.install(0, "--new-key")
    for sql in (with_old, FORMS["match"]):
        with pytest.raises(RuntimeError, match="not made with this host"):
            site.ids(sql, "full")
    assert "FAULT keys" in site.doctor()
    site.host.copy_keys(*site.hosts)
    site.install(1)
    assert site.allow() == listed and site.ids(FORMS["match"], "red") == SEEN["red"]


def test_a_host_with_the_xml_but_no_secret_answers_nobody(site):
    away = site.host.keys.rename(site.host.root / "away")
    try:
        for sql in [*WITHOUT_TABLE.values(), f"SELECT id FROM {executable('Q, 0')}"]:
            with pytest.raises(RuntimeError, match="cannot read the secret"):
                site.ids(sql, "full")
    finally:
        away.rename(site.host.keys)


def test_a_source_that_was_never_installed_keeps_the_call_without_a_key(site):
    site.host.source("open", **site.host.tables["source.hr"])
    try:
        sql = f"SELECT id FROM {executable('Q, 0')}".replace("udf hr", "udf open")
        assert site.ids(sql, "full") == ALL
        with pytest.raises(RuntimeError, match="Not enough privileges"):
            site.ids(sql, "tables")
    finally:
        del site.host.tables["source.open"]
        site.host.source("hr")


def test_printed_sql_keeps_a_list_that_is_there(site):
    for statement in statements(site.host.cli("install", *site.places)):
        site.cluster.query(statement)
    assert site.ids(FORMS["ids"], "red") == SEEN["red"]


def ask(host, query, *window, **key):
    request = rowbinary.request(query, 0, *window) + rowbinary.key(keys.key(**key))
    return sorted(rowbinary.ids(host.udf(request)))


@pytest.mark.parametrize("engine", NAMES)
def test_a_rule_holds_on_every_engine_and_through_a_bridge(host, engines, bridges, new_host, engine):
    texts = [("fox", "owl"), ("owl", "fox"), ("fox", "owl"), ("elk", "elk")]
    documents = [
        {"id": id, "body": body, "title": title, "tenant": "xy"[id // 2]} for id, (body, title) in enumerate(texts)
    ]
    host.source(**engines.index(engine, documents).keys, syntax="portable")
    far = bridges(closed=True).caller(new_host())
    for each in (host, far):
        keys.install(each.keys)
        assert ask(each, "body:fox") == [0, 2]
        assert ask(each, "body:fox", filter="tenant:x") == [0]
        assert ask(each, "body:fox OR tenant:y", filter="tenant:x") == [0]
        assert ask(each, "NOT body:fox", filter="tenant:y") == [3]
        assert ask(each, "fox", columns=["id", "body"]) == [0, 2]
        assert ask(each, "fox", columns=["id", "body"], filter="tenant:y") == [2]
        with pytest.raises(Failure, match="may not search the field `title`"):
            ask(each, "title:fox", columns=["id", "body"])
        with pytest.raises(Failure, match=r"a time window, .* among this user"):
            ask(each, "fox", 1, EPOCH, columns=["id", "body"])
    host.source(syntax="native")
    assert ask(host, 'clickwit_plain("fox")', columns=["id", "body"], filter="tenant:y") == [2]
    with pytest.raises(Failure, match="engine's own syntax"):
        ask(host, "fox", filter="tenant:x")


def test_an_old_key_and_that_of_another_source_are_refused(host, ready):
    keys.install(host.keys)
    assert len(ask(host, "q", age=600)) == 3000
    for key, cause in [({"age": 1000}, "more than 15m old"), ({"source": "other"}, "not made with")]:
        with pytest.raises(Failure, match=cause):
            ask(host, "q", **key)


def test_without_a_secret_only_the_table_function_answers(host, ready):
    assert len(native.ids(host.udf(native.request("q"), args=["--format", "Native"]))) == 3000
    with pytest.raises(Failure, match="cannot read the secret"):
        host.udf(b"1\n" + rowbinary.key(keys.key()) + rowbinary.request("q"), args=["--function"])
    assert b"cannot read the secret" in host.udf(lookup.summary_request("q"), args=["--step", "summary"])


ROUTES = ["/metrics", "/api/v1/events/search/stream?query=q&fast_field=id"]
ROUTES += [f"/clickwit/v3/{name}" for name in ("answer", "check", "clear")]


@pytest.mark.parametrize("closed", [False, True])
def test_a_bridge_with_an_installed_source_needs_its_token_on_loopback_too(host, ready, closed):
    with Bridge(host, *["--no-token"] * (not closed), closed=closed) as bridge:
        assert bridge.get(ROUTES[1])
        keys.install(host.keys)
        for route in ROUTES:
            with pytest.raises(urllib.error.HTTPError, match="401"):
                DIRECT.open(bridge.url + route, b"{}" if "clickwit" in route else None)
    if not closed:
        with pytest.raises(RuntimeError, match="needs one"):
            Bridge(host)


def test_an_installed_source_is_never_asked_of_an_open_bridge(ready, bridges, new_host):
    caller = bridges().caller(new_host())
    keys.install(caller.keys)
    with pytest.raises(Failure, match="would let anybody search"):
        caller.ids("q")
    caller.use_token()
    with pytest.raises(Failure, match="the bridge has no token"):
        caller.ids("q")


def open_to_all(*folders):
    return [path for folder in folders for path in folder.rglob("*") if path.stat().st_mode & stat.S_IRWXO]


@pytest.mark.parametrize("folders_exist", [False, True])
def test_indexes_and_caches_are_closed_whatever_the_umask(host, tmp_path, folders_exist):
    index, cache = host.root / "index", host.cache
    host.prefix = ["sh", "-c", 'umask 0; exec "$@"', "sh"]
    host.source(engine="tantivy", path=index)
    for folder in (index, cache) if folders_exist else ():
        folder.mkdir(0o755)
    host.cli("index", "events", stdin=b'{"id": 1, "body": "fox"}')
    assert host.ids("fox") == [1] and host.entries() and open_to_all(index, cache) == []

    # An earlier release left these open.
    kept = [index, index / "clickwit.index", cache, cache / "v1"]
    for path in kept:
        path.chmod(0o755)
    host.cli("install", f"--scripts-dir={tmp_path}", f"--functions-dir={tmp_path}", f"--user={os.getuid()}")
    assert [stat.S_IMODE(path.stat().st_mode) for path in [*kept, host.keys / "events"]] == [0o750] * 4 + [0o600]


def test_a_followed_index_is_closed(site):
    index = site.host.root.parent / "index"
    assert list(index.glob("*/*.idx")) and open_to_all(index) == []
