//! Very many matches, or scores: ClickHouse sends each block of rows to a process that looks their ids up in a snapshot.

mod members;
mod snapshot;

use anyhow::Result;

pub(crate) use self::snapshot::{Probe, SnapshotName, Snapshots};
use super::{Filter, Operands, field, set};
use crate::answer::Summary;
use crate::clickhouse::sql::executable_function;
use crate::config::Source;
use crate::id::write_text;

pub(super) struct Lookup;

impl Filter for Lookup {
    fn fields(&self, _: &Source) -> Vec<String> {
        vec!["snapshot String".into()]
    }

    fn encode(&self, _: &Source, summary: &Summary, snapshot: &str, out: &mut Vec<u8>) -> Result<()> {
        write_text(if summary.is_listed() { &[] } else { snapshot.as_bytes() }, out);
        Ok(())
    }

    fn conditions(&self, source: &Source, row: &Operands) -> Vec<String> {
        // ClickHouse drops an `if` whose condition is constant. After an `OR` it would look rows up lazily, at a higher cost.
        vec![format!("if({}, 1, {})", is_spared(row.summary), call("has", source, row))]
    }
}

/// SQL that is true if a list or a set decides the rows.
pub(super) fn is_spared(summary: &str) -> String {
    format!("{} OR {}", field(summary, "listed"), set::is_chosen(summary))
}

/// A call of an executable function on the row. It stands in a lambda over arrays of one element, because in PREWHERE
/// ClickHouse finds an executable function only there.
pub(super) fn call(role: &str, source: &Source, row: &Operands) -> String {
    let id = format!("assumeNotNull(CAST({}, 'Nullable({})'))", row.id, source.id_type().sql_type());
    let snapshot = once_per_block(&field(row.summary, "snapshot"));
    let function = executable_function(role, &source.name);
    // In a stored view, a lambda's parameters must not hide the table's own columns.
    format!(
        "arrayMap(\n        (clickwit_id, clickwit_one) -> {function}(\n            {snapshot},\n            \
         toUInt8(shardNum()), clickwit_id),\n        [{id}], [1])[1]"
    )
}

/// SQL that is true in one row of each block. It needs a lambda's parameter `clickwit_one` that is 1.
///
/// The dictionary of that column is `0, 1`, padded with zeros to the block's length, so it marks the second row. A block of
/// one byte has only a first. `rowNumberInBlock` would not do: ClickHouse computes it outside the lambda, before an earlier
/// condition has taken rows away.
pub(crate) const IS_CHOSEN_ROW: &str =
    "lowCardinalityKeys(toLowCardinality(clickwit_one)) OR blockSerializedSize(clickwit_one) = 1";

/// SQL for the constant `text` in [that row](IS_CHOSEN_ROW), and for an empty String in the others. ClickHouse would send a
/// constant again with every row, and this one holds a whole query.
pub(crate) fn once_per_block(text: &str) -> String {
    format!("repeat({text}, {IS_CHOSEN_ROW})")
}
