//! The keys of a source whose index `clickwit follow` fills.

use anyhow::{Result, bail, ensure};
use clickhouse_types::DataTypeNode;
use toml_edit::{InlineTable, Value};

use super::Args;
use super::id::Id;
use crate::clickhouse::server::Server;
use crate::clickhouse::table::{Table, is_date_time};
use crate::engine::EngineName;
use crate::secret::Secret;

/// Each filter makes the copy slower and the index larger, so without `--filter` there are at most this many.
const MAX_FILTERS: usize = 8;

/// The keys, with values that suit a table that is being written to.
pub(super) fn keys(args: &Args, server: &Server, table: &Table, id: &Id) -> Result<Vec<(&'static str, Value)>> {
    let in_keys = "(is_in_sorting_key OR is_in_partition_key)";
    let keyed =
        server.rows(&format!("SELECT name FROM system.columns WHERE {} AND {in_keys}", table.local().condition()))?;
    let mut filters = if args.filters.is_empty() { args.other_columns(table) } else { args.filters.clone() };
    filters.retain(|column| id.columns().all(|own| own != column));
    if args.filters.is_empty() && filters.len() > MAX_FILTERS {
        filters = few_filters(filters, table, &keyed);
    }
    let follow =
        InlineTable::from_iter([("text", Value::from_iter(&args.text)), ("filters", Value::from_iter(filters))]);
    let mut keys = vec![("follow", follow.into())];
    keys.extend(connection(args)?.map(|connection| ("clickhouse", connection.into())));
    keys.extend(time_column(args, table, &keyed).map(|column| ("time_field", column.into())));
    Ok(keys)
}

/// Those of `columns` by which the table is sorted or partitioned, and then those that take few values.
fn few_filters(columns: Vec<String>, table: &Table, keyed: &[String]) -> Vec<String> {
    let takes_few = |name: &&String| {
        let own = table.column(name).ok().filter(|column| column.default_kind != "MATERIALIZED");
        let own = own.and_then(|column| column.data_type());
        matches!(own, Some(DataTypeNode::LowCardinality(_) | DataTypeNode::Enum(..) | DataTypeNode::Bool))
    };
    let (first, rest): (Vec<_>, Vec<_>) = columns.iter().partition(|column| keyed.contains(column));
    let chosen = Vec::from_iter(first.into_iter().chain(rest.into_iter().filter(takes_few)).take(MAX_FILTERS).cloned());
    let left = Vec::from_iter(columns.iter().filter(|column| !chosen.contains(column)).map(String::as_str));
    eprintln!(
        "To keep the index small, queries cannot test these columns until you add them to `filters`: {}.",
        left.join(", ")
    );
    chosen
}

/// The key `clickhouse`, through which searches check the table. `None` if they are to accept a lag, or the user sets it.
fn connection(args: &Args) -> Result<Option<InlineTable>> {
    let is_set = |name| args.keys.iter().any(|pair| pair.split_once('=').is_some_and(|(key, _)| key.trim() == name));
    ensure!(
        args.engine != EngineName::Quickwit || is_set("max_lag"),
        "Quickwit takes seconds to show a new row, so choose how far a search may be behind the table, as in \
         `--set max_lag=1m --set ttl=2s`"
    );
    if ["max_lag", "ttl", "clickhouse"].into_iter().any(is_set) {
        return Ok(None);
    }
    let login = args.login.at(Vec::new());
    let password = match login.password {
        Some(Secret::File(path)) => Some(std::path::absolute(path)?.display().to_string()),
        Some(Secret::Env(name)) => bail!(
            "each search logs in to ClickHouse to check the table for changes, and will not have ${name}: put the \
             password into a file that ClickHouse's system user can read, and give it with `--clickhouse-password-file`. \
             Or let searches lag, as with `--set max_lag=1m --set ttl=2s`"
        ),
        None => None,
    };
    let keys = [("url", Some(args.clickhouse.clone())), ("username", login.username), ("password_file", password)];
    Ok(Some(keys.into_iter().filter_map(|(key, text)| Some((key, text?))).collect()))
}

/// The only DateTime column, or else the first of those by which the table is sorted or partitioned.
fn time_column(args: &Args, table: &Table, keyed: &[String]) -> Option<String> {
    let times = table
        .columns
        .iter()
        .filter(|column| column.data_type().is_some_and(|own| is_date_time(&own)) && !args.text.contains(&column.name));
    let mut times: Vec<String> = times.map(|column| column.name.clone()).collect();
    if times.len() > 1 {
        times.retain(|column| keyed.contains(column));
    }
    times.into_iter().next()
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
