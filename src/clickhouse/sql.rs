//! The SQL functions of a source, and the XML of the executable functions behind them.

use anyhow::{Result, ensure};

use crate::config::{Config, Layout, Source};

/// The file that ClickHouse runs, in its `user_scripts`.
pub(crate) const PROGRAM: &str = "clickwit-udf";
/// ClickHouse waits this many seconds longer than we do, so that our message is the one that the user sees.
const MARGIN: u64 = 10;
pub(crate) const POOLED: &str = "executable_pool";
const POOL_SIZE: u32 = 64;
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

/// The executable function `(query, shard, since, until)` that gives an array of ids.
pub(crate) fn ids_function(source: &Source) -> String {
    format!("clickwit_ids_{}", source.name)
}

/// The same with a fifth argument, [`Source::fingerprint`], which it refuses if this host's source has another.
fn own_function(source: &Source) -> String {
    format!("clickwit_own_{}", source.name)
}

/// The settings that each call of `executable()` should end with.
pub(crate) fn table_function_settings(source: &Source) -> String {
    format!("SETTINGS check_exit_code = 1, command_read_timeout = {}", patience(source) * 1000)
}

fn patience(source: &Source) -> u64 {
    source.timeout.as_secs() + MARGIN
}

/// `search_NAME`, `search_NAME_between` and `search_NAME_all`.
pub(crate) fn functions(config: &Config, source: &Source, cluster: Option<&str>) -> Result<[Function; 3]> {
    let name = &source.name;
    for suffix in ["_between", "_all"] {
        let clash = |other: &&str| other.strip_suffix(suffix) == Some(name) || name.strip_suffix(suffix) == Some(other);
        let other = config.source_names().find(clash).unwrap_or_default();
        ensure!(other.is_empty(), "the sources `{name}` and `{other}` would share an SQL function's name: rename one");
    }
    let on_cluster = cluster.map(|cluster| format!(" ON CLUSTER {}", identifier(cluster))).unwrap_or_default();
    let function = |suffix: &str, parameters: String, body: String| {
        let name = format!("search_{name}{suffix}");
        Function {
            create: format!("CREATE OR REPLACE FUNCTION {name}{on_cluster} AS ({parameters}) ->\n    {body}"),
            name,
        }
    };
    let row = if placed_by(source) == Some("k") { "x, k" } else { "x" };
    Ok([
        function("", format!("{row}, q"), own_ids(source, ALL_TIME)),
        function("_between", format!("{row}, q, since, until"), own_ids(source, WINDOW)),
        function("_all", "x, q".into(), all_ids(source, ALL_TIME)),
    ])
}

/// The parameter that holds the value by which rows are placed, if that is known.
fn placed_by(source: &Source) -> Option<&'static str> {
    source.placement.as_ref().map(|placement| if placement.column() == source.id_column { "x" } else { "k" })
}

fn all_ids(source: &Source, window: &str) -> String {
    format!("x IN (SELECT arrayJoin({}(q, {ALL_SHARDS}, {window})))", ids_function(source))
}

/// The call that gives the ids of `shard`, if that host places them as `source` does.
pub(crate) fn own_call(source: &Source, query: &str, shard: &str, window: &str) -> String {
    format!("{}({query}, {shard}, {window}, toUInt32({}))", own_function(source), source.identity().fingerprint)
}

/// The guard is added to the match, since as a term of its own ClickHouse may move the two apart. That hides the
/// match from the primary index, so the hint repeats it.
fn own_ids(source: &Source, window: &str) -> String {
    if matches!(source.layout(), Layout::Everywhere) {
        return all_ids(source, window);
    }
    let is_match = format!("x IN (SELECT arrayJoin({}))", own_call(source, "q", "shardNum()", window));
    let Some((placement, value)) = source.placement.as_ref().zip(placed_by(source)) else { return is_match };
    let message = literal(&format!(
        "clickwit: a row is not on the shard where source {0} places it, so rows would be lost. In a join, search \
         in PREWHERE or a subquery; on another table, use search_{0}_all; else run clickwit doctor",
        source.name
    ));
    let misplaced = format!("shardNum() != 0 AND {} != shardNum()", placement.sql(value));
    format!("indexHint({is_match})\n    AND ({is_match})\n      + throwIf({misplaced},\n        {message}) = 1")
}

/// The file for ClickHouse's `user_defined_executable_functions_config`. A source's name needs no escaping.
pub(crate) fn xml(source: &Source, pooled: bool) -> String {
    let (name, id_type, patience) = (&source.name, source.id_type(), patience(source));
    let function = |function: String, row: String, option: &str, extra: &[(&str, &str)]| {
        let mut tags = vec![("name", function)];
        if pooled {
            tags.extend([("type", POOLED.into()), ("pool_size", POOL_SIZE.to_string())]);
            tags.push(("max_command_execution_time", patience.to_string()));
        } else {
            tags.push(("type", "executable".into()));
        }
        let arguments = [("query", "String"), ("shard", "UInt32"), ("since", "DateTime"), ("until", "DateTime")];
        for (name, type_name) in arguments.iter().chain(extra) {
            tags.push(("argument", format!("<name>{name}</name><type>{type_name}</type>")));
        }
        tags.extend([
            ("return_type", format!("Array({row})")),
            ("command", format!("{PROGRAM} {name} --function{option}")),
            ("format", "RowBinary".into()),
            ("send_chunk_header", "true".into()),
            ("command_read_timeout", (patience * 1000).to_string()),
            ("check_exit_code", "true".into()),
            ("stderr_reaction", "throw".into()),
        ]);
        let tags: String = tags.iter().map(|(tag, text)| format!("    <{tag}>{text}</{tag}>\n")).collect();
        format!("  <function>\n{tags}  </function>\n")
    };
    let mut functions = function(ids_function(source), id_type.to_string(), "", &[]);
    functions += &function(own_function(source), id_type.to_string(), " --guarded", &[("fingerprint", "UInt32")]);
    if !source.engine.is_per_shard() {
        let row = format!("Tuple(id {id_type}, rank UInt32, score Float32)");
        functions += &function(format!("clickwit_top_{name}"), row, " --ranked", &[("top", "UInt32")]);
    }
    format!("<!-- Written by clickwit for the source `{name}`. -->\n<functions>\n{functions}</functions>\n")
}
