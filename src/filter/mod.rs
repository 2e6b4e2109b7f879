//! The ways in which an answer's ids become a condition in SQL.
//!
//! While ClickHouse plans a query it gets the answer's [`Summary`], as a constant tuple. Each filter has some fields of
//! that tuple, and SQL that tests a row by them. The fields are constants, so ClickHouse drops the tests that do not
//! apply to this answer, and skips granules by the others.

mod cover;
mod list;
pub(crate) mod lookup;
mod ranges;

use anyhow::Result;

pub(crate) use self::cover::condition as cover_condition;
use self::lookup::SnapshotName;
use crate::answer::Summary;
use crate::config::Source;

/// In the order in which a row is tested, cheapest first.
const FILTERS: [&dyn Filter; 4] = [&cover::Cover, &list::List, &ranges::Ranges, &lookup::Lookup];

trait Filter {
    /// The name and type of each of its fields of the tuple.
    fn fields(&self, source: &Source) -> Vec<String>;

    /// Writes those fields, each as a Native column of one row.
    fn encode(&self, source: &Source, summary: &Summary, snapshot: &SnapshotName, out: &mut Vec<u8>) -> Result<()>;

    /// Conditions that hold for every match. Those of all filters together hold for no other row.
    fn conditions(&self, source: &Source, row: &Operands) -> Vec<String>;
}

/// The SQL for what a condition reads.
pub(crate) struct Operands<'a> {
    pub(crate) summary: &'a str,
    pub(crate) id: &'a str,
    /// The value that the table is sharded by, unless that is the id.
    pub(crate) key: Option<&'a str>,
    /// Each column of the source's cover.
    pub(crate) cover: &'a [String],
}

fn field(summary: &str, name: &str) -> String {
    format!("tupleElement({summary}, '{name}')")
}

/// The type that a summary has in ClickHouse.
pub(crate) fn summary_type(source: &Source) -> String {
    format!("Tuple({})", Vec::from_iter(FILTERS.iter().flat_map(|filter| filter.fields(source))).join(", "))
}

/// `summary` as a Native column of one row.
pub(crate) fn encode_summary(source: &Source, summary: &Summary, snapshot: &SnapshotName) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    FILTERS.iter().try_for_each(|filter| filter.encode(source, summary, snapshot, &mut out)).map(|()| out)
}

/// SQL that is true exactly for the rows that match.
pub(crate) fn condition(source: &Source, row: &Operands) -> String {
    let conditions = FILTERS.iter().flat_map(|filter| filter.conditions(source, row));
    Vec::from_iter([format!("isNotNull({})", row.id)].into_iter().chain(conditions)).join("\n    AND ")
}
