//! The keys of a source whose index `clickwit follow` fills.

use anyhow::Result;
use toml_edit::{InlineTable, Value};

use super::Args;
use super::id::Id;
use crate::clickhouse::server::Server;
use crate::clickhouse::table::{Table, is_date_time};

/// The keys, with values that suit a table that is being written to.
pub(super) fn keys(args: &Args, server: &Server, table: &Table, id: &Id) -> Result<Vec<(&'static str, Value)>> {
    let filters = if args.filters.is_empty() { args.other_columns(table) } else { args.filters.clone() };
    let filters = Value::from_iter(filters.iter().filter(|&column| id.columns().all(|own| own != column)));
    let follow = InlineTable::from_iter([("text", Value::from_iter(&args.text)), ("filters", filters)]);
    let mut keys = vec![("follow", follow.into()), ("ttl", "2s".into()), ("max_lag", "1m".into())];
    keys.extend(time_column(args, server, table)?.map(|column| ("time_field", column.into())));
    Ok(keys)
}

/// The only DateTime column, or else the first of those by which the table is sorted or partitioned.
fn time_column(args: &Args, server: &Server, table: &Table) -> Result<Option<String>> {
    let times = table
        .columns
        .iter()
        .filter(|column| column.data_type().is_some_and(|own| is_date_time(&own)) && !args.text.contains(&column.name));
    let mut times: Vec<String> = times.map(|column| column.name.clone()).collect();
    if times.len() > 1 {
        let in_keys = "(is_in_sorting_key OR is_in_partition_key)";
        let keyed = server
            .rows(&format!("SELECT name FROM system.columns WHERE {} AND {in_keys}", table.local().condition()))?;
        times.retain(|column| keyed.contains(column));
    }
    Ok(times.into_iter().next())
}

/// Suggests the setting that makes following cheaper, if `engine_full`, the engine clause of the local table, lacks it.
pub(super) fn advise(table: &Table, engine_full: &str) {
    if !engine_full.contains("enable_block_number_column = 1") {
        eprintln!(
            "Run this{}, so that `clickwit follow` need not read a merged part again to find its new rows:\n\
             ALTER TABLE {} MODIFY SETTING enable_block_number_column = 1;",
            if table.cluster.is_some() { " on every node" } else { "" },
            table.local().sql_name()
        );
    }
}
