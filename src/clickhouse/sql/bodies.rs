//! The functions that `search_NAME` and `score_NAME` call, once ClickHouse has worked out their ticket.
//!
//! The parts of a ticket are constants. So ClickHouse drops the terms that do not apply, and prunes by the others.

use super::{executable_function, key_type, literal};
use crate::answer::ticket;
use crate::config::Source;
use crate::id::IdType;
use crate::lookup::FIRST_MISSING;

fn part(name: &str) -> String {
    part_of("ticket", name)
}

fn part_of(ticket: &str, name: &str) -> String {
    format!("tupleElement({ticket}, '{name}')")
}

/// The parameters that stand for a row in a lookup.
pub(super) fn row(source: &Source) -> &'static str {
    if key_type(source).is_some() { "id, key" } else { "id" }
}

/// The parameters for the columns of the source's cover.
pub(super) fn cover_parameters(source: &Source) -> Vec<String> {
    (1..=source.cover.columns.len()).map(|number| format!("sorted{number}")).collect()
}

/// Whether the row is a match. `within` and `decide` name the functions that have those bodies.
pub(super) fn matches(source: &Source, within: &str, decide: &str) -> String {
    let mut terms = vec!["isNotNull(id)".to_owned()];
    if !source.cover.columns.is_empty() {
        let columns = cover_parameters(source);
        let cover = cover(source, &columns, "ticket");
        // In a hint the cover only chooses granules, and costs nothing for each row. But under FINAL, a granule that
        // is read for another row's sake may hold the old version of a row whose new version was skipped.
        terms.push(if source.cover.is_final { cover } else { format!("indexHint{cover}") });
        // Outside WHERE, an initiator and its shards give different names to a column that stands only in a hint, and
        // the query fails.
        terms.push(format!("NOT ignore({})", columns.join(", ")));
    }
    terms.push(format!("{within}(id, ticket)"));
    if ticket::is_integer(source.id_type()) {
        let [listed, low, high, width, buckets] = ["listed", "low", "high", "width", "buckets"].map(part);
        terms.push(format!("({listed} OR id BETWEEN {low} AND {high})"));
        terms.push(format!("indexHint(empty({buckets}) OR intDiv(id, {width}) IN {buckets})"));
    }
    // ClickHouse drops an `if` whose condition is constant. After an `OR` it would look rows up lazily, at a higher cost.
    terms.push(format!("if({}, 1, {decide}({}, ticket, {}))", part("listed"), row(source), call(source, "has", None)));
    terms.join("\n    AND ")
}

/// Whether the id is in the ticket's list, if it has one. An id of the wrong type fails here, and ClickHouse's message
/// quotes the function in which it failed, so this one is short.
pub(super) fn within() -> String {
    format!("NOT {} OR id IN {}", part("listed"), part("ids"))
}

/// The condition that holds for every match of a source with a cover, over the SQL for its `columns` and for the `ticket`.
pub(crate) fn cover(source: &Source, columns: &[String], ticket: &str) -> String {
    let (cover, step) = (&source.cover, part_of(ticket, "step"));
    let value = |name: &str| {
        let index = cover.columns.iter().position(|listed| listed.column == name);
        columns[index.expect("the cover lists each of its columns")].as_str()
    };
    let values = cover.values.iter().map(|(name, field)| match field.id_type {
        IdType::Enum(_) => field.id_type.sql_value(&[value(name)]),
        _ => value(name).to_owned(),
    });
    let values: Vec<String> = values.collect();
    let in_cells = |level: usize, time: &[String]| {
        let (cells, cell) = (part_of(ticket, &format!("cells{level}")), [&values[..level], time].concat().join(", "));
        format!("empty({cells}) OR ({cell}) IN {cells}")
    };
    let key = cover.time.as_ref().map(|time| time.key_sql(value(&time.column)));
    let bucket = key.as_ref().map(|key| format!("intDiv({key}, {step})"));
    let mut terms: Vec<String> = cover.levels().into_iter().map(|level| in_cells(level, bucket.as_slice())).collect();
    // Where a granule spans two values, its times have no bound, and `intDiv` then keeps ClickHouse from skipping it.
    if cover.time.as_ref().is_some_and(|time| time.least_step() == 1) && !values.is_empty() {
        terms.push(format!("{step} != 1 OR {}", in_cells(values.len(), key.as_slice())));
    }
    // After `toStartOfHour(ts) AS ts`, ClickHouse passes the rounded time, by which the cover would skip matches. Only
    // its type can show that, and then the cover is not used.
    let is_rounded = cover.columns.iter().filter(|listed| listed.type_name.starts_with("DateTime")).map(|listed| {
        let family = listed.type_name.split('(').next().unwrap_or_default();
        format!("position(toTypeName({}), {}) = 0", value(&listed.column), literal(family))
    });
    let is_covered = format!("({})", terms.join(")\n        AND ("));
    format!("({})", Vec::from_iter(is_rounded.chain([is_covered])).join(" OR "))
}

/// Whether a row matches, given what the first lookup `found`. `settle` is the function that has the body [`settle`].
pub(super) fn decide(source: &Source, settle: &str) -> String {
    format!("found != 0 AND (found = 1 OR {settle}({}, ticket, found) > 0)", row(source))
}

pub(super) fn score(source: &Source, settle: &str) -> String {
    format!("if(isNull(id), toFloat32(0), {settle}({}, ticket, {}))", row(source), call(source, "score", None))
}

/// The result for a row of which the first lookup `found` nothing certain. Only one row of a block carries the
/// ticket's origin, since that holds the whole query.
pub(super) fn settle(source: &Source) -> String {
    let origin = format!("if(clickwit_found = {FIRST_MISSING}, {}, '')", part("origin"));
    call(source, "fetch", Some(&format!("toFloat32(clickwit_found), {origin}")))
}

/// A call of an executable function on the row, and with `more` also on `found`. It stands in a lambda over arrays of
/// one element, because in PREWHERE ClickHouse finds an executable function only there.
fn call(source: &Source, role: &str, more: Option<&str>) -> String {
    let cast =
        |value, id_type: IdType| (value, format!("[assumeNotNull(CAST({value}, 'Nullable({})'))]", id_type.sql_type()));
    let key = key_type(source).map(|key_type| cast("key", key_type));
    let (mut names, mut arrays): (Vec<_>, Vec<_>) = [cast("id", source.id_type())].into_iter().chain(key).unzip();
    // In a stored view, a lambda's parameters must not hide the table's own columns.
    let prefixed = |names: &[&str]| names.iter().map(|name| format!("clickwit_{name}")).collect::<Vec<_>>().join(", ");
    let mut arguments = format!("{}, toUInt8(shardNum()), {}", part("token"), prefixed(&names));
    if let Some(more) = more {
        arguments += &format!(", {more}");
        names.push("found");
        arrays.push("[found]".to_owned());
    }
    let function = executable_function(role, source);
    format!("arrayMap(\n        ({}) -> {function}({arguments}),\n        {})[1]", prefixed(&names), arrays.join(", "))
}
