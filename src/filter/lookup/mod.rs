//! Many matches, or their scores: ClickHouse sends each block of rows to a process that looks their ids up in a snapshot.

mod members;
mod snapshot;

use anyhow::Result;

pub(crate) use self::snapshot::{Probe, SnapshotName, Snapshots};
use super::{Filter, Operands, field};
use crate::answer::Summary;
use crate::clickhouse::sql::executable_function;
use crate::config::Source;
use crate::id::{IdType, write_varint};

pub(super) struct Lookup;

impl Filter for Lookup {
    fn fields(&self, _: &Source) -> Vec<String> {
        vec!["snapshot String".into()]
    }

    fn encode(&self, _: &Source, summary: &Summary, snapshot: &SnapshotName, out: &mut Vec<u8>) -> Result<()> {
        let text = if summary.is_listed() { Vec::new() } else { serde_json::to_vec(snapshot)? };
        write_varint(text.len() as u64, out);
        out.extend(text);
        Ok(())
    }

    fn conditions(&self, source: &Source, row: &Operands) -> Vec<String> {
        // ClickHouse drops an `if` whose condition is constant. After an `OR` it would look rows up lazily, at a higher cost.
        vec![format!("if({}, 1, {})", field(row.summary, "listed"), call("has", source, row))]
    }
}

/// SQL for the row's score, which is 0 unless it matches.
pub(crate) fn score(source: &Source, row: &Operands) -> String {
    format!("if(isNull({}), toFloat32(0), {})", row.id, call("score", source, row))
}

/// A call of an executable function on the row. It stands in a lambda over arrays of one element, because in PREWHERE
/// ClickHouse finds an executable function only there.
fn call(role: &str, source: &Source, row: &Operands) -> String {
    let array = |value, id_type: IdType| format!("[assumeNotNull(CAST({value}, 'Nullable({})'))]", id_type.sql_type());
    // In a stored view, a lambda's parameters must not hide the table's own columns.
    let (mut names, mut arrays) = ("clickwit_id".to_owned(), array(row.id, source.id_type()));
    if let Some((key, key_type)) = row.key.zip(source.key_type()) {
        names += ", clickwit_key";
        arrays += &format!(", {}", array(key, key_type));
    }
    // A constant would be sent again with every row, and this one holds the whole query. So only a block's first row has it.
    let snapshot = format!("repeat({}, rowNumberInBlock() = 0)", field(row.summary, "snapshot"));
    let function = executable_function(role, &source.name);
    format!(
        "arrayMap(\n        ({names}) -> {function}({snapshot}, toUInt8(shardNum()), {names}),\n        {arrays})[1]"
    )
}
