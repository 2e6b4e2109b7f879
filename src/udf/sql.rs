//! The SQL functions of a source, and the statements that create them.

use anyhow::{Result, ensure};

use super::forms::{self, NO_WINDOW, inner};
use super::signature::Executable;
use super::{guards, highlight, views};
use crate::access::KeyView;
use crate::clickhouse::sql::{on_cluster, plain_identifier, table_name};
use crate::config::{Config, Source};
use crate::query::SearchBox;

/// The file that ClickHouse runs, in its `user_scripts`.
pub(crate) const PROGRAM: &str = "clickwit-udf";
/// ClickHouse waits this many seconds longer than we do, so that our message is the one that the user sees.
const MARGIN: u64 = 10;
pub(crate) const ALL_SHARDS: &str = "0";
pub(crate) const ALL_TIME: &str = "0, 0";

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
pub(crate) fn public_names(source: &str) -> [String; 14] {
    [
        "match_*",
        "match_*_between",
        "search_*",
        "search_*_between",
        "search_*_all",
        "score_*",
        "score_*_between",
        "count_*",
        "count_*_between",
        "clickwit_ids_*",
        "clickwit_top_*",
        "highlight_*",
        "highlight_*_in",
        "suggest_*",
    ]
    .map(|name| name.replace('*', source))
}

/// The names of the SQL functions that those call.
pub(crate) fn inner_names(source: &str) -> [String; 15] {
    [
        "key",
        "window",
        "storable",
        "inserted",
        "finds",
        "matches",
        "scores",
        "match",
        "search",
        "score",
        "unstored",
        "groups",
        "count",
        "suggest",
        "highlight",
    ]
    .map(|role| inner(role, source))
}

/// The statements that create a source's SQL functions, and then its views. `zone` is that of the time column, if it is
/// known to name one.
pub(crate) fn statements(
    config: &Config,
    source: &Source,
    zone: Option<&str>,
    cluster: Option<&str>,
) -> Result<Vec<String>> {
    let functions = functions(config, source, cluster)?.into_iter().map(|function| function.create);
    Ok(functions.chain([views::check_names(source, cluster)]).chain(views::all(source, zone, cluster)).collect())
}

/// A source's SQL functions, each after those that it calls.
pub(crate) fn functions(config: &Config, source: &Source, cluster: Option<&str>) -> Result<Vec<Function>> {
    let name = &source.name;
    for suffix in ["_between", "_all", "_page", "_in"] {
        let clash = |other: &&str| other.strip_suffix(suffix) == Some(name) || name.strip_suffix(suffix) == Some(other);
        let other = config.source_names().find(clash).unwrap_or_default();
        ensure!(other.is_empty(), "the sources `{name}` and `{other}` would share an SQL function's name: rename one");
    }
    let on_cluster = on_cluster(cluster);
    let function = |name: &str, parameters: &str, body: String| Function {
        create: format!("CREATE OR REPLACE FUNCTION {name}{on_cluster} AS ({parameters}) ->\n    {body}"),
        name: name.to_owned(),
    };
    let [
        match_,
        match_between,
        search,
        search_between,
        search_all,
        score,
        score_between,
        count,
        count_between,
        ids,
        top,
        highlight,
        highlight_in,
        suggest,
    ] = public_names(name);
    let key = KeyView::of(source).name;
    let [window, matching, searching, scoring, counting, suggesting, marking] =
        ["window", "match", "search", "score", "count", "suggest", "highlight"].map(|role| inner(role, name));

    // ClickHouse quotes a function's parameters and its body when a call has too many arguments or too few, so the
    // functions that users call are short.
    let ids_given = match source.id_type().names(&source.id_column).count() {
        1 => vec!["id".to_owned()],
        count => (1..=count).map(|number| format!("id_column{number}")).collect(),
    };
    let (id, plain) = (forms::value(source.id_type(), &ids_given), ids_given.join(", ") + ", query");
    let (between, window) = (format!("{plain}, since, until"), format!("{window}(since, until)"));

    // Up to 25.8 an argument is sent in its own type, not in the one that the XML declares.
    let array = |function: Executable, more| {
        let function = function.name(source);
        format!("{function}({key}(), query, toUInt32(shard), toDateTime(since), toDateTime(until){more})")
    };
    let mut functions = vec![function(&key, "", guards::unless_stored(&KeyView::of(source).subquery()))];
    let parts = forms::all(source).chain(super::count::all(source)).chain([(
        "highlight",
        highlight::PARAMETERS,
        highlight::body(source),
    )]);
    functions.extend(SearchBox::ALL.map(|kind| function(kind.function(), "text", boxed_text(kind))));
    functions.extend(parts.map(|(role, parameters, body)| function(&inner(role, name), parameters, body)));
    functions.extend([
        function(&match_, "query", format!("{matching}(query, {NO_WINDOW})")),
        function(&match_between, "query, since, until", format!("{matching}(query, {window})")),
        function(&search, &plain, format!("{searching}({id}, query, {NO_WINDOW})")),
        function(&search_between, &between, format!("{searching}({id}, query, {window})")),
        function(&search_all, &plain, format!("{search}({plain})")),
        function(&score, &plain, format!("{scoring}({id}, query, {NO_WINDOW})")),
        function(&score_between, &between, format!("{scoring}({id}, query, {window})")),
        function(&count, "query", format!("{counting}(query, {NO_WINDOW})")),
        function(&count_between, "query, since, until", format!("{counting}(query, {window})")),
        function(&ids, "query, shard, since, until", array(Executable::Ids, "")),
        function(&highlight, "text, query", format!("{marking}('', text, query, 0)")),
        function(&highlight_in, highlight::PARAMETERS, format!("{marking}({})", highlight::PARAMETERS)),
        function(&suggest, "text", format!("{suggesting}({}(text), {NO_WINDOW})", SearchBox::Fuzzy.function())),
    ]);
    if Executable::Top.exists_for(source) {
        functions.push(function(&top, "query, shard, since, until, k", array(Executable::Top, ", toUInt32(k)")));
    }
    Ok(functions)
}

/// The body of the function that marks the text of a search box. It writes what [`SearchBox::wrap`] does.
fn boxed_text(kind: SearchBox) -> String {
    let text = "toValidUTF8(ifNull(toString(text), ''))";
    let escaped = format!(r#"replaceAll(replaceAll({text}, '\\', '\\\\'), '"', '\\"')"#);
    format!("concat('{}(\"', {escaped}, '\")')", kind.function())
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
    let (table, folded) = (table_name(source.table.as_deref().unwrap_or(&source.name)), source.cover.reading());
    format!("SELECT count() FROM {table}{folded} WHERE {};", call(source, "'error'"))
}
