//! The SQL functions of a source.
//!
//! `search_NAME` gets a [ticket](crate::answer::ticket), which ClickHouse works out once, while it plans the query.
//! Rows that the ticket cannot decide are sent to a [lookup](crate::lookup). There is no subquery, so the function may
//! stand wherever any other may.

use anyhow::{Result, ensure};

use crate::answer::ticket;
use crate::config::{Config, Source};
use crate::id::IdType;
use crate::lookup::FIRST_MISSING;

/// The file that ClickHouse runs, in its `user_scripts`.
pub(crate) const PROGRAM: &str = "clickwit-udf";
/// ClickHouse waits this many seconds longer than we do, so that our message is the one that the user sees.
const MARGIN: u64 = 10;
/// Up to 25.8 an argument is sent in its own type, not in the one that the XML declares.
pub(crate) const ALL_SHARDS: &str = "toUInt32(0)";
pub(crate) const ALL_TIME: &str = "toDateTime(0), toDateTime(0)";

/// `toDateTime` would wrap around, and could read a date in another zone than the scan beside it does.
/// A window is of whole seconds, and rounding its end up keeps every match.
const WINDOW: &str = "toDateTime(since),
        toDateTime(until) + (until > toDateTime(until))
        + throwIf(match(toTypeName((since, until)), 'Date(32)?[,)]'),
            'clickwit: a date has no time zone: give since and until as DateTime')
        + throwIf(NOT arrayAll(t -> toFloat64(t) BETWEEN 0 AND 4294967295, [toDateTime64(since, 3), toDateTime64(until, 3)]),
            'clickwit: since and until must be times from 1970 to 2106, or Unix seconds; 0 is no bound')";

/// Tells one query from every other. Clients may use a query's id again, so its time is added.
const QUERY_ID: &str = "concat(initialQueryID(), toString(now64(9)))";

pub(crate) struct Function {
    pub(crate) name: String,
    /// One `CREATE OR REPLACE FUNCTION` statement, with `ON CLUSTER` if that was asked for.
    pub(crate) create: String,
}

pub(crate) fn identifier(name: &str) -> String {
    quoted(name, '`')
}

pub(crate) fn literal(text: &str) -> String {
    quoted(text, '\'')
}

fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace('\\', r"\\").replace(quote, &format!("\\{quote}")))
}

/// The clause that follows a function's name, if the statement is for a cluster.
pub(crate) fn on_cluster(cluster: Option<&str>) -> String {
    cluster.map(|cluster| format!(" ON CLUSTER {}", identifier(cluster))).unwrap_or_default()
}

/// The name of one of the functions in the source's XML.
pub(crate) fn executable_function(role: &str, source: &Source) -> String {
    format!("clickwit_{role}_{}", source.name)
}

/// The settings that each call of `executable()` should end with.
pub(crate) fn table_function_settings(source: &Source) -> String {
    format!("SETTINGS check_exit_code = 1, command_read_timeout = {}", patience(source) * 1000)
}

pub(super) fn patience(source: &Source) -> u64 {
    source.timeout.as_secs() + MARGIN
}

/// The names of a source's SQL functions. Users call the first five, which call the last two.
pub(crate) fn function_names(source: &str) -> [String; 7] {
    let patterns = ["search_*", "search_*_between", "search_*_all", "score_*", "score_*_between"];
    let all = [&patterns[..], &["clickwit_matches_*", "clickwit_lookup_*"]].concat();
    std::array::from_fn(|index| all[index].replace('*', source))
}

/// The type of the sharding value that the functions take after the id, unless the id alone places a row.
pub(crate) fn key_type(source: &Source) -> Option<IdType> {
    source.engine.sharding_field.as_ref().map(|field| field.id_type)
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
    let [search, search_between, search_all, score, score_between, matches, scores] = function_names(name);
    let row = if key_type(source).is_some() { "id, key" } else { "id" };
    let id_columns = parameters("id", source.id_type());
    let (id, mut columns) = (value(source.id_type(), &id_columns), id_columns.join(", "));
    let mut values = id.clone();
    if let Some(key_type) = key_type(source) {
        let key_columns = parameters("key", key_type);
        columns += &format!(", {}", key_columns.join(", "));
        values += &format!(", {}", value(key_type, &key_columns));
    }
    let (plain, between) = (format!("{columns}, query"), format!("{columns}, query, since, until"));
    let with_ticket = |inner: &str, window: &str, scored: u8| {
        format!("{inner}({values}, {})", ticket_call(source, "query", window, scored))
    };
    let all_ids =
        format!("{id} IN (SELECT arrayJoin({}(query, {ALL_SHARDS}, {ALL_TIME})))", executable_function("ids", source));
    let score_body = format!("if(isNull(id), toFloat32(0), {})", lookup(source, "score"));
    Ok(vec![
        function(&matches, &format!("{row}, ticket"), matches_body(source)),
        function(&scores, &format!("{row}, ticket"), score_body),
        function(&search, &plain, with_ticket(&matches, ALL_TIME, 0)),
        function(&search_between, &between, with_ticket(&matches, WINDOW, 0)),
        function(&score, &plain, with_ticket(&scores, ALL_TIME, 1)),
        function(&score_between, &between, with_ticket(&scores, WINDOW, 1)),
        function(&search_all, &format!("{}, query", id_columns.join(", ")), all_ids),
    ])
}

/// The names of the parameters that hold the columns of an id or a sharding field.
fn parameters(stem: &str, id_type: IdType) -> Vec<String> {
    match id_type.parts().len() {
        1 => vec![stem.to_owned()],
        count => (1..=count).map(|part| format!("{stem}{part}")).collect(),
    }
}

/// SQL for the id or sharding value that `columns` make. A lone id is not cast, so that the primary index serves it.
pub(crate) fn value(id_type: IdType, columns: &[String]) -> String {
    match columns {
        [only] if !id_type.is_time() => only.clone(),
        _ => id_type.sql_value(columns),
    }
}

pub(crate) fn ticket_call(source: &Source, query: &str, window: &str, scored: u8) -> String {
    format!("{}({query}, {window}, {scored}, {QUERY_ID})", executable_function("ticket", source))
}

/// The parts of the ticket are constants. So ClickHouse drops the terms that do not apply, and prunes by the others.
fn matches_body(source: &Source) -> String {
    let part = |name: &str| format!("tupleElement(ticket, '{name}')");
    let mut terms = vec!["isNotNull(id)".to_owned(), format!("(NOT {} OR id IN {})", part("listed"), part("ids"))];
    let mut unlisted = Vec::new();
    if ticket::has_spread(source.id_type()) {
        let [low, high, width, buckets] = ["low", "high", "width", "buckets"].map(part);
        unlisted.push(format!("id BETWEEN {low} AND {high}"));
        unlisted.push(format!("(empty({buckets}) OR intDiv(id, {width}) IN {buckets})"));
    }
    unlisted.push(format!("{} > 0", lookup(source, "has")));
    terms.push(format!("({} OR {})", part("listed"), unlisted.join("\n        AND ")));
    terms.join("\n    AND ")
}

/// Each row's result from the lookup `role`. Only rows for which that is negative are sent to be fetched, and only
/// one of them in each block carries the ticket's origin, which holds the whole query.
///
/// The calls stand in lambdas over arrays of one element. That names the first one's result, and lets them be used in
/// PREWHERE, where ClickHouse otherwise does not find an executable function.
fn lookup(source: &Source, role: &str) -> String {
    let array =
        |value: &str, id_type: IdType| format!("[assumeNotNull(CAST({value}, 'Nullable({})'))]", id_type.sql_type());
    let arrays = [Some(array("id", source.id_type())), key_type(source).map(|key_type| array("key", key_type))];
    let arrays = arrays.into_iter().flatten().collect::<Vec<_>>().join(", ");
    // In a stored view these names must not hide the table's own columns.
    let row = if key_type(source).is_some() { "clickwit_id, clickwit_key" } else { "clickwit_id" };
    let arguments = format!("tupleElement(ticket, 'token'), toUInt8(shardNum()), {row}");
    let [find, fetch] = [role, "fetch"].map(|role| executable_function(role, source));
    let origin = format!("if(clickwit_found = {FIRST_MISSING}, tupleElement(ticket, 'origin'), '')");
    format!(
        "arrayMap(({row}, clickwit_found) -> if(clickwit_found >= 0, toFloat32(clickwit_found),
                {fetch}({arguments},
                    toFloat32(clickwit_found), {origin})),
            {arrays},
            arrayMap(({row}) -> {find}({arguments}),
                {arrays}))[1]"
    )
}
