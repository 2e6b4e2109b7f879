//! Conditions that turn a search into an error wherever its answer could be wrong. Each is true, or fails the statement
//! while ClickHouse analyses it, with our words in the message.

use crate::clickhouse::sql::{identifier, literal};
use crate::config::Source;

/// A mutation and a TTL run later, on rows that the answer knows nothing of. ClickHouse takes no `COLUMNS` in either, and
/// quotes it in the refusal. In a query this one matches no column, and does nothing.
const NOT_STORED: &str = "toTypeName(ignore(COLUMNS('^clickwit: a search cannot stand in a mutation or a TTL$')))";

/// For a stored subquery that [`when_submitted`] let through. It is refused once it runs, and has then changed nothing.
pub(crate) const IN_MUTATION: &str = "a search cannot stand in a mutation: end this one with KILL MUTATION";

/// True while a materialized view's query runs over an inserted block, for which ClickHouse turns this setting off.
pub(super) const INSERTING: &str = "NOT getSetting('parallelize_output_from_storages')";

/// A constant condition under which a call is refused, and the words that say why.
pub(super) type Refusal = (String, String);

/// The guards that every search must pass, and `more`. The first one leaves the `edition` in each view that holds it.
pub(super) fn all(source: &Source, edition: &str, more: impl IntoIterator<Item = Refusal>) -> String {
    let unmerged = source.cover.is_final.then(|| {
        let setting = "do_not_merge_across_partitions_select_final";
        (
            format!("getSetting('{setting}') AND NOT ({INSERTING})"),
            format!("the index has only the last version of a row, so set {setting} = 0"),
        )
    });
    format!("{NOT_STORED} != '{edition}'\n    AND {}", refuse(more.into_iter().chain(unmerged)))
}

/// A refusal asks for a setting whose name is its words, since that fails at once, even in a query that reads no row.
pub(super) fn refuse(refusals: impl IntoIterator<Item = Refusal>) -> String {
    let branch = |(holds, words): Refusal| {
        format!("\n        {holds},\n            {},", literal(&format!("clickwit: {words}")))
    };
    let branches: String = refusals.into_iter().map(branch).collect();
    format!("toTypeName(getSetting(multiIf({branches}\n        'max_threads'))) != ''")
}

/// For whatever asks the index. `what` begins the message.
pub(super) fn on_insert(what: &str) -> [Refusal; 2] {
    // ClickHouse resolves no table's name before a `COLUMNS` in a projection, not even in a dead branch. It quotes the name.
    let in_projection = format!("NOT {}", fails("`clickwit: a search cannot stand in a projection`.COLUMNS('')"));
    let in_view = any_view(what).1 + ", nor run with parallelize_output_from_storages = 0";
    [(INSERTING.to_owned(), in_view), (in_projection, "a table has the name of one of clickwit's messages".into())]
}

/// What [`when_submitted`] takes to refuse every materialized view. `what` begins the message.
pub(super) fn any_view(what: &str) -> Refusal {
    ("1".into(), format!("{what} cannot stand in a materialized view"))
}

/// Refuses a mutation that has the search in a subquery, and the `CREATE` of a materialized view for which `views` holds.
///
/// Only its text tells such a statement from a query or an ordinary view. That is looked up while `checking` holds, which
/// is while ClickHouse works out a statement's types without running it. For a user who cannot read `system.processes`
/// nothing is refused until the statement runs.
pub(super) fn when_submitted(checking: &str, views: Option<Refusal>) -> String {
    let has = |pattern: &str| format!("match(normalizeQuery(running.query), {})", literal(&format!("(?is){pattern}")));
    let statement_is = |test: String, more: &str| {
        let gates = [checking, more].map(|holds| format!("getSetting(if({holds}, 'max_threads', ''))")).join(", ");
        let check = format!(
            "throwIf(count() = 0) FROM system.processes AS running WHERE running.query_id = queryID() AND {test}"
        );
        // ClickHouse runs a subquery at that time only if it is a table function's argument.
        format!(
            "NOT {}",
            fails(&format!("{gates},\n            (SELECT 1 FROM numbers(assumeNotNull((SELECT {check}))))"))
        )
    };
    let mutates = has(r"^\s*(DELETE|UPDATE|ALTER\s+TABLE\s.*\s(DELETE|UPDATE))\s");
    let creates = has(r"^\s*CREATE\s+(OR\s+REPLACE\s+)?MATERIALIZED\s+VIEW\s");
    let creates = format!("{creates} AND NOT {}", has(r"\sREFRESH\s+(EVERY|AFTER)\s"));
    let views = views.map(|(holds, words)| (statement_is(creates, &holds), words));
    refuse(
        [(statement_is(mutates, "1"), "a search cannot stand in a mutation or a TTL".into())].into_iter().chain(views),
    )
}

/// SQL for the `query` of a function that gives ids by the shard. Such a call stands in a subquery, where a mutation takes
/// a `COLUMNS`. But a running mutation belongs to no query.
pub(super) fn unless_stored(query: &str) -> String {
    let in_view = (INSERTING.to_owned(), "an array of ids cannot stand in a materialized view".to_owned());
    format!(
        "if({NOT_STORED} != ''\n    AND {}\n    AND NOT throwIf(initialQueryID() = '', 'clickwit: {IN_MUTATION}'), {query}, '')",
        refuse([in_view])
    )
}

/// SQL for the constant that says whether ClickHouse would refuse `sql`. An error in the dead branch of an `if` is ignored,
/// and the branch then has no say in the result's type. The lambda keeps that error from breaking the query's own aliases.
fn fails(sql: &str) -> String {
    format!("toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore({sql})), 0), [1])) = 'Array(UInt8)'")
}

/// `parameters` are the query and the bounds of its window. The name of a setting must be a constant too.
pub(super) fn not_constant(parameters: &str) -> Refusal {
    (
        fails(&format!("getSetting(if(toString(({parameters}, 0)) = '', '', 'max_threads'))")),
        "the search and its time window must be constants, not columns".into(),
    )
}

/// ClickHouse would compare any other value with the text of the listed ids, and find nothing.
pub(super) fn not_an_id(source: &Source) -> Option<Refusal> {
    let words = format!("the first argument must be the id, which is a {}", source.id_type());
    source.id_type().range().map(|_| ("NOT match(toTypeName(id), 'Int|Nothing|Enum')".to_owned(), words))
}

/// The table's own column of that name, whatever an alias of the query calls so.
pub(super) fn own_column(name: &str) -> String {
    format!("COLUMNS({})", literal(&format!("^{}$", regex_syntax::escape(name))))
}

/// Holds unless the query reads the source's table itself, and no other table that has one of `columns`. `what`
/// begins the message.
pub(super) fn not_on_own_table(source: &Source, columns: &[&str], what: &str) -> Refusal {
    let tables = Vec::from_iter(source.table.iter().chain(&source.local_table).map(String::as_str));
    if tables.is_empty() {
        return ("1".into(), format!("{what} needs the source's `table`"));
    }
    let is_not_read = |table: &&str| {
        let name = Vec::from_iter(table.splitn(2, '.').map(identifier)).join(".");
        fails(&format!("{name}.{}", own_column(columns[0])))
    };
    let once_each = Vec::from_iter(columns.iter().map(|column| format!("identity({})", own_column(column)))).join(", ");
    (
        format!(
            "{}\n        OR {}",
            Vec::from_iter(tables.iter().map(is_not_read)).join("\n        AND "),
            fails(&once_each)
        ),
        format!("{what} works only directly on {}", tables.join(" or ")),
    )
}
