//! Conditions that turn a search into an error wherever its answer could be wrong. Each is true, or fails the statement
//! while ClickHouse analyses it, with our words in the message.

use crate::clickhouse::sql::{identifier, literal};
use crate::config::Source;

/// A mutation and a TTL run later, on rows that the answer knows nothing of. ClickHouse takes no `COLUMNS` in either, and
/// quotes it in the refusal. In a query this one matches no column, and does nothing.
const NOT_STORED: &str = "toTypeName(ignore(COLUMNS('^clickwit: a search cannot stand in a mutation or a TTL: store the ids in a table first$')))";
const NOT_IN_MUTATION: &str = "a search cannot stand in a mutation or a TTL: store the ids in a table first";

/// For a stored subquery that [`when_submitted`] let through. It is refused once it runs, and has then changed nothing.
pub(crate) const IN_MUTATION: &str = "a search cannot stand in a mutation: end this one with KILL MUTATION";

/// True while a materialized view's query runs over an inserted block, for which ClickHouse turns this setting off.
pub(super) const INSERTING: &str = "NOT getSetting('parallelize_output_from_storages')";

/// A constant condition under which a call is refused, and the words that say why.
pub(super) type Refusal = (String, String);

/// The guards that every search must pass, and `more`. The first one leaves the `edition` in each view that holds it.
pub(super) fn all(source: &Source, edition: &str, more: impl IntoIterator<Item = Refusal>) -> String {
    format!("{NOT_STORED} != '{edition}'\n    AND {}", refuse(more.into_iter().chain(unmerged(source))))
}

/// For a table that is read with FINAL.
pub(super) fn unmerged(source: &Source) -> Option<Refusal> {
    let setting = "do_not_merge_across_partitions_select_final";
    let words = format!("the index has only the last version of a row, so set {setting} = 0");
    source.cover.is_final.then(|| (format!("getSetting('{setting}') AND NOT ({INSERTING})"), words))
}

/// For the engine's own answers, which know nothing of a filter that ClickHouse puts on the table.
pub(super) fn filtered(source: &Source) -> Option<Refusal> {
    let tables = source.table.iter().chain(&source.local_table);
    let names = Vec::from_iter(tables.filter_map(|table| table.splitn(2, '.').last()).map(regex_syntax::escape));
    let pattern = literal(&format!("['.]({})'", names.join("|")));
    let words =
        "a count or a page cannot apply additional_table_filters: put the condition into the query or the user's key";
    (!names.is_empty())
        .then(|| (format!("match(toString(getSetting('additional_table_filters')), {pattern})"), words.into()))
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
    [in_a_view(what), (in_projection, "a table has the name of one of clickwit's messages".into())]
}

pub(super) fn in_a_view(what: &str) -> Refusal {
    (INSERTING.to_owned(), not_in_a_view(what) + ", nor run with parallelize_output_from_storages = 0")
}

fn not_in_a_view(what: &str) -> String {
    format!("{what} cannot stand in a materialized view")
}

/// SQL that always fails, because `what` cannot stand in a materialized view.
pub(super) fn no_view(what: &str) -> String {
    refuse([("1".into(), not_in_a_view(what))])
}

/// SQL that is `checks` while `checking` holds, which is while ClickHouse works out a statement's types without running it.
pub(super) fn when_submitted(checking: &str, checks: &str) -> String {
    only_if(&format!("{checking} AND NOT ({INSERTING})"), checks)
}

/// Refuses a mutation that has the search in a subquery, and the `CREATE` of a materialized view unless `views` is true.
///
/// Only its text tells such a statement from a query or an ordinary view. Up to 25.8, and for a user who cannot read
/// `system.processes`, that text is not to be had, and nothing is refused until the statement runs.
pub(super) fn statement(views: &str) -> String {
    let has = |pattern: &str| format!("match(normalizeQuery(running.query), {})", literal(&format!("(?is){pattern}")));
    let statement_is = |test: &str| {
        let own = "system.processes AS running WHERE running.query_id = queryID()";
        // ClickHouse runs a subquery at that time only if it is a table function's argument. Otherwise it takes 0.
        let check = format!("intDiv(1, assumeNotNull((SELECT count() FROM {own} AND {test})))");
        format!("NOT {}", fails(&format!("(SELECT 1 FROM numbers({check}))")))
    };
    let mutates = statement_is(&has(r"^\s*(DELETE|UPDATE|ALTER\s+TABLE\s.*\s(DELETE|UPDATE))\s"));
    let is_view = has(r"^\s*CREATE\s+(OR\s+REPLACE\s+)?MATERIALIZED\s+VIEW\s");
    let creates = statement_is(&format!("{is_view} AND NOT {}", has(r"\sREFRESH\s+(EVERY|AFTER)\s")));
    format!("{}\n    AND {}", refuse([(mutates, NOT_IN_MUTATION.into())]), only_if(&creates, views))
}

/// SQL that is `condition` if the constant `holds`, and otherwise true.
pub(super) fn only_if(holds: &str, condition: &str) -> String {
    // ClickHouse drops the dead branch of an `if` at its first error, so other queries do not pay for analysing the
    // condition. A tuple has no element 0. The lambda keeps that error from breaking the query's own aliases.
    let gate = format!("tupleElement(tuple(1), {holds})");
    format!("arrayMap(clickwit_gate -> if({holds},\n        {gate} AND {condition}, 1), [1])[1]")
}

/// SQL for the `key` of the calls that give ids by the shard. Such a call stands in a subquery, where a mutation takes a
/// `COLUMNS`. But a running mutation belongs to no query.
pub(super) fn unless_stored(key: &str) -> String {
    let what = "an array of ids, or the table function,";
    format!(
        "if({NOT_STORED} != ''\n    AND {}\n    AND {}\n    AND NOT throwIf(initialQueryID() = '', 'clickwit: {IN_MUTATION}'),\n    {key}, [])",
        refuse([(INSERTING.to_owned(), not_in_a_view(what))]),
        when_submitted(&format!("empty({key})"), &statement(&no_view(what))),
    )
}

/// SQL for the constant that says whether ClickHouse would refuse `sql`. An error in the dead branch of an `if` is ignored,
/// and the branch then has no say in the result's type. The lambda keeps that error from breaking the query's own aliases.
pub(super) fn fails(sql: &str) -> String {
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
