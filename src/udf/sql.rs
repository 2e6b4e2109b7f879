//! The SQL functions of a source.
//!
//! A search gets its answer's summary, which ClickHouse asks for once, while it plans the query. The
//! [filters](crate::filter) make a condition of that, and the [guards](super::guards) refuse it where it could be wrong.

use anyhow::{Result, ensure};

use super::guards::{self, own_column};
use super::inserted;
use super::signature::Executable;
use crate::access::KeyView;
use crate::clickhouse::sql::{on_cluster, plain_identifier};
use crate::config::{Config, Source};
use crate::filter::{self, Operands};
use crate::id::IdType;
use crate::query::plain;

/// The file that ClickHouse runs, in its `user_scripts`.
pub(crate) const PROGRAM: &str = "clickwit-udf";
/// ClickHouse waits this many seconds longer than we do, so that our message is the one that the user sees.
const MARGIN: u64 = 10;
pub(crate) const ALL_SHARDS: &str = "0";
pub(crate) const ALL_TIME: &str = "0, 0";

/// What can be wrong with a time window. `toDateTime` would hide both: it wraps around, and it could read a date in
/// another zone than the scan beside it does.
pub(crate) const WINDOW_FAULTS: [&str; 2] = [
    "a date has no time zone: give since and until as DateTime",
    "since and until must be times from 1970 to 2106, or Unix seconds; 0 is no bound",
];
/// The bounds, and the number of the window's fault or 0. A window is of whole seconds, and rounding its end up keeps
/// every match.
const WINDOW: &str = "toDateTime(since), toDateTime(until) + (until > toDateTime(until)),
        multiIf(match(toTypeName((since, until)), 'Date(32)?[,)]'), 1,
            least(toDateTime64(since, 3), toDateTime64(until, 3)) < toDateTime64(0, 3)
            OR greatest(toDateTime64(since, 3), toDateTime64(until, 3)) > toDateTime64(4294967295, 3), 2, 0)";
const NO_WINDOW: &str = "toDateTime(0), toDateTime(0), 0";
/// Tells one query from every other. Clients may use a query's id again, so its time is added.
const QUERY_ID: &str = "concat(initialQueryID(), '@', toString(now64(9)))";
/// ClickHouse never interrupts an executable function, so the program is told when to give up.
const TIME_LIMIT: &str = "toUInt32(ceil(getSetting('max_execution_time')))";

pub(crate) struct Function {
    pub(crate) name: String,
    /// One `CREATE OR REPLACE FUNCTION` statement, with `ON CLUSTER` if that was asked for.
    pub(crate) create: String,
}

/// The settings that each call of `executable()` should end with.
pub(crate) fn table_function_settings(source: &Source) -> String {
    format!("SETTINGS check_exit_code = 1, command_read_timeout = {}", patience(source) * 1000)
}

pub(super) fn patience(source: &Source) -> u64 {
    source.timeout.as_secs() + MARGIN
}

/// The names of the SQL functions that users call.
pub(crate) fn public_names(source: &str) -> [String; 9] {
    let filters = ["match_*", "match_*_between", "search_*", "search_*_between", "search_*_all"];
    let others = ["score_*", "score_*_between", "clickwit_ids_*", "clickwit_top_*"];
    std::array::from_fn(|at| [&filters[..], &others].concat()[at].replace('*', source))
}

/// The names of the SQL functions that those call.
pub(crate) fn inner_names(source: &str) -> [String; 5] {
    ["key", "finds", "matches", "scores", "inserted"].map(|role| format!("clickwit_{role}_{source}"))
}

/// A source's SQL functions, each after those that it calls.
pub(crate) fn functions(config: &Config, source: &Source, cluster: Option<&str>) -> Result<Vec<Function>> {
    let name = &source.name;
    for suffix in ["_between", "_all"] {
        let clash = |other: &&str| other.strip_suffix(suffix) == Some(name) || name.strip_suffix(suffix) == Some(other);
        let other = config.source_names().find(clash).unwrap_or_default();
        ensure!(other.is_empty(), "the sources `{name}` and `{other}` would share an SQL function's name: rename one");
    }
    let on_cluster = on_cluster(cluster);
    let function = |name: &str, parameters: &str, body: String| Function {
        create: format!("CREATE OR REPLACE FUNCTION {name}{on_cluster} AS ({parameters}) ->\n    {body}"),
        name: name.to_owned(),
    };
    let [match_, match_between, search, search_between, search_all, score, score_between, ids, top] =
        public_names(name);
    let [key, finds, matches, scores, in_block] = inner_names(name);
    let edition = edition(source);
    let guards = |window: Option<&str>, own: Vec<guards::Refusal>| {
        let not_constant = guards::not_constant(if window.is_some() { "query, since, until" } else { "query" });
        guards::all(source, &edition, own.into_iter().chain([not_constant]))
    };
    // `filter` is a call of a function that takes the summary last. `own_row` is what a materialized view must also pass.
    let condition = |window: Option<&str>, own: Option<guards::Refusal>, filter: &str, own_row: &str| {
        if source.follow.is_none() {
            let on_insert = guards::on_insert(&format!("a search of `{name}`, which has no `follow`,"));
            let guards = guards(window, on_insert.into_iter().chain(own).collect());
            return format!("{guards}\n    AND {filter}{})", summary_call(source, "query", window, false));
        }
        let (guards, summary) =
            (guards(window, Vec::from_iter(own)), summary(source, "query", window, &inserted::scored()));
        let in_block =
            inserted::only_on_insert(&format!("{own_row}{in_block}(query, {})", window.unwrap_or(NO_WINDOW)));
        format!("{guards}\n    AND {filter}{summary})\n    AND {in_block}")
    };

    // `match_NAME` finds the id and the cover among the table's own columns.
    let id_columns: Vec<&str> = source.id_type().names(&source.id_column).collect();
    let cover_columns = source.cover.columns.iter().map(|listed| &listed.column[..]);
    let own_id = value(source.id_type(), &Vec::from_iter(id_columns.iter().copied().map(own_column)));
    let own_cover = Vec::from_iter(cover_columns.clone().map(own_column));
    let own_columns = Vec::from_iter(id_columns.iter().copied().chain(cover_columns));
    let elsewhere = |what: String| guards::not_on_own_table(source, &own_columns, &what);
    let matching = |window| {
        let elsewhere = elsewhere(format!("use search_{name}(id, query) here, since match_{name}"));
        condition(window, Some(elsewhere), &format!("{matches}("), "")
    };

    // The others are given the id. ClickHouse shows the names of the parameters when a call has too many or too few.
    let id_parameters = match id_columns.len() {
        1 => vec!["id".to_owned()],
        count => (1..=count).map(|number| format!("id_column{number}")).collect(),
    };
    let (given_id, plain) = (value(source.id_type(), &id_parameters), id_parameters.join(", ") + ", query");
    let between = format!("{plain}, since, until");
    let own_row = inserted::is_own_row(elsewhere(format!("in a materialized view, search_{name}")), &given_id, &own_id)
        + "\n    AND ";
    let searching = |window| condition(window, guards::not_an_id(source), &format!("{finds}({given_id}, "), &own_row);
    let scoring = |window| {
        let guards =
            guards(window, guards::on_insert("a score").into_iter().chain(guards::not_an_id(source)).collect());
        format!("if({guards},\n    {scores}({given_id}, {}), 0)", summary_call(source, "query", window, true))
    };
    let given = Operands { summary: "summary", id: "id", cover: &[] };

    // Up to 25.8 an argument is sent in its own type, not in the one that the XML declares.
    let array = |function: Executable, more| {
        let (function, query) = (function.name(source), guards::unless_stored("query"));
        format!("{function}({key}(), {query}, toUInt32(shard), toDateTime(since), toDateTime(until){more})")
    };
    let in_block =
        source.follow.as_ref().map(|follow| function(&in_block, inserted::PARAMETERS, inserted::body(source, follow)));
    let mut functions = Vec::from_iter(in_block);
    functions.extend([
        function(&key, "", format!("(SELECT {} FROM {})", KeyView::COLUMN, KeyView::of(source).sql_name())),
        function(&finds, "id, summary", filter::condition(source, &given)),
        function(&matches, "summary", filter::condition(source, &Operands { id: &own_id, cover: &own_cover, ..given })),
        function(&scores, "id, summary", filter::score(source, &given)),
        function(&match_, "query", matching(None)),
        function(&match_between, "query, since, until", matching(Some(WINDOW))),
        function(&search, &plain, searching(None)),
        function(&search_between, &between, searching(Some(WINDOW))),
        function(&search_all, &plain, format!("{search}({plain})")),
        function(&score, &plain, scoring(None)),
        function(&score_between, &between, scoring(Some(WINDOW))),
        function(&ids, "query, shard, since, until", array(Executable::Ids, "")),
        function(plain::FUNCTION, "text", plain_text()),
    ]);
    if Executable::Top.exists_for(source) {
        functions.push(function(&top, "query, shard, since, until, k", array(Executable::Top, ", toUInt32(k)")));
    }
    Ok(functions)
}

/// A text that changes whenever a view that holds the functions' bodies would no longer work with the source.
pub(crate) fn edition(source: &Source) -> String {
    let signatures = Executable::ALL.map(|function| (function.typed_arguments(source), function.return_type(source)));
    let cover = Vec::from_iter(source.cover.columns.iter().map(|listed| listed.column.clone()));
    let condition = filter::condition(source, &Operands { summary: "summary", id: &source.id_column, cover: &cover });
    let needed = source.follow.as_ref().map(|follow| crate::follow::inserted::needed_columns(source, follow));
    let hash = twox_hash::XxHash32::oneshot(0, format!("{signatures:?} {condition} {needed:?}").as_bytes());
    format!("clickwit:{}:{hash:08x}", source.name)
}

/// The body of the function that marks the text of a search box as plain text. It writes what [`plain::wrap`] does.
fn plain_text() -> String {
    let text = "toValidUTF8(ifNull(toString(text), ''))";
    let escaped = format!(r#"replaceAll(replaceAll({text}, '\\', '\\\\'), '"', '\\"')"#);
    format!("concat('{}', {escaped}, '\")')", plain::OPENING)
}

/// The best condition on the source's own table, for the SQL `query`.
pub(crate) fn call(source: &Source, query: &str) -> String {
    if source.table.is_some() {
        return format!("match_{}({query})", source.name);
    }
    let columns: Vec<String> = source.id_type().names(&source.id_column).map(plain_identifier).collect();
    format!("search_{}({}, {query})", source.name, columns.join(", "))
}

/// A query that a person can paste, if the source names its table.
pub(crate) fn example(source: &Source) -> String {
    let table = source.table.as_deref().unwrap_or(&source.name).splitn(2, '.').map(plain_identifier);
    let (table, folded) = (table.collect::<Vec<_>>().join("."), if source.cover.is_final { " FINAL" } else { "" });
    format!("SELECT count() FROM {table}{folded} WHERE {};", call(source, "'error'"))
}

/// SQL for the id that `columns` make. A lone id is not cast, so that the primary index serves it.
pub(crate) fn value(id_type: IdType, columns: &[String]) -> String {
    if let [only] = columns { only.clone() } else { id_type.sql_value(columns) }
}

/// The summary for the SQL `query`, in all time unless a `window` is given.
pub(crate) fn summary_call(source: &Source, query: &str, window: Option<&str>, scored: bool) -> String {
    summary(source, query, window, &u8::from(scored).to_string())
}

fn summary(source: &Source, query: &str, window: Option<&str>, scored: &str) -> String {
    let (function, window) = (Executable::Summary.name(source), window.unwrap_or(NO_WINDOW));
    // As a subquery it is asked for once, however often a function's body uses it.
    let key = KeyView::of(source).name;
    format!("assumeNotNull((SELECT {function}({key}(), {query}, {window}, {scored}, {QUERY_ID}, {TIME_LIMIT})))")
}
