//! More matches than a summary lists: each shard fetches all their ids, and the condition is an `IN` over that set.

use anyhow::Result;

use super::{Filter, Operands, field};
use crate::answer::Summary;
use crate::clickhouse::sql::executable_function;
use crate::config::Source;

/// Each shard builds the whole set, so a set's cost grows with the matches times the shards. A lookup's cost grows with
/// the rows that are read, which nobody knows beforehand. On tables of tens of millions of rows they meet at about this.
const MAX_IDS_IN_ALL_SETS: u64 = 5_000_000;

/// ClickHouse spells a constant of more than `optimize_const_name_size` bytes differently for the shards. The set then has
/// another name there, which fails a query that has the search in an aggregate or a key.
const MAX_NAME: usize = 240;

/// Under these settings ClickHouse would refuse a large set, or cut it short without an error.
const LIMITS: [&str; 2] = ["max_rows_in_set", "max_bytes_in_set"];

pub(super) struct Set;

/// SQL that is true if rows are tested against the set.
pub(super) fn is_chosen(summary: &str) -> String {
    let limits = LIMITS.map(|name| format!("getSetting('{name}')")).join(", ");
    format!("({} AND greatest({limits}) = 0)", field(summary, "fits_a_set"))
}

impl Filter for Set {
    fn fields(&self, _: &Source) -> Vec<String> {
        vec!["fits_a_set UInt8".into()]
    }

    fn encode(&self, source: &Source, summary: &Summary, snapshot: &str, out: &mut Vec<u8>) -> Result<()> {
        let shards = source.weights.len().max(1) as u64;
        let fits = summary.count.is_some_and(|count| count * shards <= MAX_IDS_IN_ALL_SETS);
        out.push((fits && !summary.is_listed() && snapshot.len() <= MAX_NAME).into());
        Ok(())
    }

    fn conditions(&self, source: &Source, &Operands { summary, id, .. }: &Operands) -> Vec<String> {
        // Without `materialize`, the initiator would fetch the ids while it plans, and spell them out in each shard's query.
        let ids = format!("{}(materialize(clickwit_snapshot))", executable_function("set", &source.name));
        // Without the alias, a view that groups by the search takes its two mentions for different expressions.
        let set = format!("WITH {} AS clickwit_snapshot SELECT arrayJoin({ids})", field(summary, "snapshot"));
        vec![format!("(NOT {} OR {id} IN ({set}))", is_chosen(summary))]
    }
}
