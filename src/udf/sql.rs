//! The SQL functions of a source.
//!
//! `search_NAME` gets the answer's summary, which ClickHouse asks for once, while it plans the query. The
//! [filters](crate::filter) make a condition of that. There is no subquery, so the function may stand wherever any other may.

use anyhow::{Result, ensure};

use super::signature::Executable;
use crate::clickhouse::sql::{on_cluster, plain_identifier};
use crate::config::{Config, Source};
use crate::filter::{self, Operands};
use crate::id::IdType;
use crate::query::plain;

/// The file that ClickHouse runs, in its `user_scripts`.
pub(crate) const PROGRAM: &str = "clickwit-udf";
/// ClickHouse waits this many seconds longer than we do, so that our message is the one that the user sees.
const MARGIN: u64 = 10;
/// Up to 25.8 an argument is sent in its own type, not in the one that the XML declares.
pub(crate) const ALL_SHARDS: &str = "toUInt32(0)";
pub(crate) const ALL_TIME: &str = "toDateTime(0), toDateTime(0)";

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
pub(crate) fn public_names(source: &str) -> [String; 5] {
    ["search_*", "search_*_between", "search_*_all", "score_*", "score_*_between"].map(|name| name.replace('*', source))
}

/// The names of the SQL functions that those call.
pub(crate) fn inner_names(source: &str) -> [String; 2] {
    ["matches", "scores"].map(|role| format!("clickwit_{role}_{source}"))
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
    let [search, search_between, search_all, score, score_between] = public_names(name);
    let [matches, scores] = inner_names(name);

    // Each of the table's columns is one parameter, even if it has several roles.
    let columns = columns(source);
    let parameter = |column: &str| match columns.iter().position(|known| *known == column) {
        _ if source.id_column == column => "id".to_owned(),
        // ClickHouse shows these names when a call has too few arguments.
        index => {
            let plain_name = column.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            format!("{plain_name}_column{}", index.expect("each role's columns are listed") + 1)
                .trim_start_matches(|c: char| !c.is_ascii_alphabetic())
                .to_owned()
        }
    };
    let parameters = |columns: &mut dyn Iterator<Item = &str>| columns.map(parameter).collect::<Vec<_>>();
    let id_parameters = parameters(&mut source.id_type().names(&source.id_column));
    let mut row = vec![value(source.id_type(), &id_parameters)];
    row.extend(source.key_type().map(|key_type| value(key_type, &parameters(&mut key_columns(source)))));
    let with_cover =
        [parameters(&mut source.cover.columns.iter().map(|listed| &listed.column[..])), row.clone()].concat();

    let plain = parameters(&mut columns.iter().copied()).join(", ") + ", query";
    let between = format!("{plain}, since, until");
    let searching =
        |window| format!("{matches}({}, {})", with_cover.join(", "), summary_call(source, "query", window, false));
    let scoring = |window| format!("{scores}({}, {})", row.join(", "), summary_call(source, "query", window, true));
    let every_id = format!("{}(query, {ALL_SHARDS}, {ALL_TIME})", Executable::Ids.name(source));
    let sorted = Vec::from_iter((1..=source.cover.columns.len()).map(|number| format!("sorted{number}")));
    let operands = Operands { summary: "summary", id: "id", key: source.key_type().map(|_| "key"), cover: &sorted };
    let inner = if operands.key.is_some() { "id, key, summary" } else { "id, summary" };
    Ok(vec![
        function(&matches, &[&sorted[..], &[inner.into()]].concat().join(", "), filter::condition(source, &operands)),
        function(&scores, inner, filter::lookup::score(source, &operands)),
        function(&search, &plain, searching(None)),
        function(&search_between, &between, searching(Some(WINDOW))),
        function(&score, &plain, scoring(None)),
        function(&score_between, &between, scoring(Some(WINDOW))),
        function(
            &search_all,
            &(id_parameters.join(", ") + ", query"),
            format!("{} IN (SELECT arrayJoin({every_id}))", row[0]),
        ),
        function(plain::FUNCTION, "text", plain_text()),
    ])
}

/// The body of the function that marks the text of a search box as plain text. It writes what [`plain::wrap`] does.
fn plain_text() -> String {
    let text = "toValidUTF8(ifNull(toString(text), ''))";
    let escaped = format!(r#"replaceAll(replaceAll({text}, '\\', '\\\\'), '"', '\\"')"#);
    format!("concat('{}', {escaped}, '\")')", plain::OPENING)
}

/// The table's columns that the functions take: those of the cover, of the id, and of the sharding key, each once.
fn columns(source: &Source) -> Vec<&str> {
    let cover = source.cover.columns.iter().map(|listed| &listed.column[..]);
    let mut columns = Vec::new();
    for column in cover.chain(source.id_type().names(&source.id_column)).chain(key_columns(source)) {
        columns.extend((!columns.contains(&column)).then_some(column));
    }
    columns
}

fn key_columns(source: &Source) -> impl Iterator<Item = &str> {
    let key = source.key_type().zip(source.placement.as_ref());
    key.into_iter().flat_map(|(key_type, placement)| key_type.names(placement.column()))
}

/// A call of `search_NAME` on the table's own columns, for the SQL `query`.
pub(crate) fn call(source: &Source, query: &str) -> String {
    let columns: Vec<String> = columns(source).into_iter().map(plain_identifier).collect();
    format!("search_{}({}, {query})", source.name, columns.join(", "))
}

/// A query that a person can paste, if the source names its table.
pub(crate) fn example(source: &Source) -> String {
    let table = source.table.as_deref().unwrap_or(&source.name).splitn(2, '.').map(plain_identifier);
    let (table, folded) = (table.collect::<Vec<_>>().join("."), if source.cover.is_final { " FINAL" } else { "" });
    format!("SELECT count() FROM {table}{folded} WHERE {};", call(source, "'error'"))
}

/// SQL for the id or sharding value that `columns` make. A lone id is not cast, so that the primary index serves it.
pub(crate) fn value(id_type: IdType, columns: &[String]) -> String {
    match columns {
        [only] if !id_type.is_time() => only.clone(),
        _ => id_type.sql_value(columns),
    }
}

/// The summary for the SQL `query`, in all time unless a `window` is given.
pub(crate) fn summary_call(source: &Source, query: &str, window: Option<&str>, scored: bool) -> String {
    let (function, window) = (Executable::Summary.name(source), window.unwrap_or(NO_WINDOW));
    format!("{function}({query}, {window}, {}, {QUERY_ID}, {TIME_LIMIT})", u8::from(scored))
}
