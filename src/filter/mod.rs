//! The ways in which an answer's ids become a condition in SQL.
//!
//! While ClickHouse plans a query it gets the answer's [`Summary`], as a constant tuple. Each filter has some fields of
//! that tuple, and SQL that tests a row by them. The fields are constants, so ClickHouse drops the tests that do not
//! apply to this answer, and skips granules by the others.
//!
//! One of the [`list`], the [`set`] and the [`lookup`] decides each row. The [`cover`] and the [`range`] only save reading.
//! While ClickHouse works out the types of a view, it takes a tuple of zeros for the summary. That chooses the lookup,
//! which would fail if it were ever run with it.

mod cover;
mod list;
pub(crate) mod lookup;
pub(crate) mod page;
mod range;
mod set;

use anyhow::Result;

pub(crate) use self::cover::condition as cover_condition;
use crate::answer::Summary;
use crate::config::Source;
use crate::id::write_text;

/// In the order in which a row is tested, cheapest first.
const FILTERS: [&dyn Filter; 5] = [&cover::Cover, &list::List, &range::Range, &set::Set, &lookup::Lookup];

trait Filter {
    /// The name and type of each of its fields of the tuple.
    fn fields(&self, source: &Source) -> Vec<String>;

    /// Writes those fields, each as a Native column of one row. `snapshot` is the [sealed name](lookup::SnapshotName) of the answer.
    fn encode(&self, source: &Source, summary: &Summary, snapshot: &str, out: &mut Vec<u8>) -> Result<()>;

    /// Conditions that hold for every match. Those of all filters together hold for no other row.
    fn conditions(&self, source: &Source, row: &Operands) -> Vec<String>;
}

/// The SQL for what a condition reads.
#[derive(Clone, Copy)]
pub(crate) struct Operands<'a> {
    pub(crate) summary: &'a str,
    pub(crate) id: &'a str,
    /// Each column of the source's cover, or none where they are not at hand.
    pub(crate) cover: &'a [String],
}

pub(crate) fn field(summary: &str, name: &str) -> String {
    format!("tupleElement({summary}, '{name}')")
}

/// The type that a summary has in ClickHouse.
pub(crate) fn summary_type(source: &Source) -> String {
    format!(
        "Tuple(error String, {})",
        Vec::from_iter(FILTERS.iter().flat_map(|filter| filter.fields(source))).join(", ")
    )
}

/// `summary` as a Native column of one row. With an `error`, any condition that is made of it fails with that message.
pub(crate) fn encode_summary(source: &Source, summary: &Summary, snapshot: &str, error: &str) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    write_text(error.as_bytes(), &mut out);
    FILTERS.iter().try_for_each(|filter| filter.encode(source, summary, snapshot, &mut out)).map(|()| out)
}

/// SQL that is true exactly for the rows that match.
pub(crate) fn condition(source: &Source, row: &Operands) -> String {
    let conditions = FILTERS.iter().flat_map(|filter| filter.conditions(source, row));
    Vec::from_iter([has_answer(row)].into_iter().chain(conditions)).join("\n    AND ")
}

/// SQL that is true for the tuple of zeros that ClickHouse takes while it only works out types.
pub(crate) fn is_blank(summary: &str) -> String {
    let [listed, snapshot, error] = ["listed", "snapshot", "error"].map(|name| field(summary, name));
    format!("({listed}, {snapshot}, {error}) = (0, '', '')")
}

/// SQL for the row's score, which is 0 unless it matches.
pub(crate) fn score(source: &Source, row: &Operands) -> String {
    format!("if({}, {}, toFloat32(0))", has_answer(row), lookup::call("score", source, row))
}

/// SQL that fails if the search did, and is true unless the id is NULL.
fn has_answer(row: &Operands) -> String {
    format!("{}\n    AND isNotNull({})", has_no_error(row.summary), row.id)
}

/// SQL that fails with the `error` of the tuple `answer`, if it has one. When a program fails, ClickHouse first quotes its
/// command, but the message of `throwIf` comes first. In a lambda, it is thrown while the query is planned.
pub(crate) fn has_no_error(answer: &str) -> String {
    let error = field(answer, "error");
    format!("({error} = '' OR arrayMap(clickwit_failed -> throwIf(clickwit_failed, {error}), [{error} != ''])[1])")
}
