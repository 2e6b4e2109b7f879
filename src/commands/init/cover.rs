//! Choosing a source's `cover`: those columns of the table's sorting and partition keys that the engine has too.

use anyhow::{Result, ensure};
use clickhouse_types::DataTypeNode;
use toml_edit::{InlineTable, Value};

use crate::clickhouse::server::Server;
use crate::clickhouse::sql::identifier;
use crate::clickhouse::table::{Table, is_date_time};
use crate::commands::doctor;
use crate::config::{CoverColumn, CoverSettings, MAX_COVER_COLUMNS, Rounding, Source, UNITS};
use crate::engine;
use crate::id::IdType;
use crate::id::spelling::{arguments_of, unquoted};

/// An integer is taken for a time if all of a sample of its values lie in these years, 2001 to 2100, in one unit.
const PLAUSIBLE_SECONDS: (i128, i128) = (978_307_200, 4_102_444_800);

/// The value of `cover` for `source`, which has none yet. Prints the reason for each column that fails its test.
pub(super) fn choose(server: &Server, table: &Table, source: &Source, is_final: bool) -> Result<Option<Value>> {
    let local = server.rows::<(String, String)>(&format!(
        "SELECT sorting_key, partition_key FROM system.tables WHERE {}",
        table.local().condition()
    ))?;
    let Some((sorting, partition)) = local.first() else { return Ok(None) };
    // Under FINAL a search must keep or skip all versions of a row together, and they share only the sorting key.
    let expressions = elements(sorting).into_iter().chain(elements(if is_final { "" } else { partition }));
    let mut source = source.clone();
    source.cover.is_final = is_final;

    let (mut chosen, mut tried) = (Vec::<CoverColumn>::new(), Vec::new());
    for expression in expressions {
        let Some(candidate) = candidate(server, table, &source, &expression, is_final) else { continue };
        let with_it = [&chosen[..], std::slice::from_ref(&candidate)].concat();
        // `CoverSettings` refuses a second time column, and a column that is listed already.
        if tried.contains(&candidate.column)
            || with_it.len() > MAX_COVER_COLUMNS
            || CoverSettings::new(&with_it, is_final).is_err()
        {
            continue;
        }
        tried.push(candidate.column.clone());
        match prove(server, table, &source, &candidate) {
            Ok(()) => chosen = with_it,
            Err(cause) => eprintln!("Searches will not skip granules by the column `{}`: {cause:#}", candidate.column),
        }
    }
    let inline = |CoverColumn { column, field, type_name, rounding, unit }| {
        let keys = [
            ("column", Some(column)),
            ("field", field),
            ("type", Some(type_name)),
            ("rounding", rounding),
            ("unit", unit),
        ];
        InlineTable::from_iter(keys.into_iter().filter_map(|(key, text)| Some((key, text?))))
    };
    Ok((!chosen.is_empty()).then(|| Value::from_iter(chosen.into_iter().map(inline))))
}

/// The expressions of a key, as `system.tables` spells it.
fn elements(key: &str) -> Vec<String> {
    let key = if key.starts_with('(') { format!("key{key}") } else { format!("key({key})") };
    let elements = arguments_of(&key, "key").unwrap_or_default().into_iter();
    elements.map(|element| element.trim_end_matches(" DESC").to_owned()).filter(|element| !element.is_empty()).collect()
}

/// The cover's column for one `expression` of a key, if it is a column or a function of a time.
fn candidate(server: &Server, table: &Table, source: &Source, expression: &str, is_final: bool) -> Option<CoverColumn> {
    let function = expression.split_once('(').map(|(name, _)| name).filter(|_| !expression.starts_with('`'));
    let arguments = function.map_or(Some(vec![expression]), |function| arguments_of(expression, function))?;
    let column = unquoted(arguments.first()?);
    let plain = table.column(&column).ok()?.value_type()?;
    let mut candidate = CoverColumn { column, field: None, type_name: plain.to_string(), rounding: None, unit: None };
    let is_date = is_date_time(&plain) || matches!(plain, DataTypeNode::Date | DataTypeNode::Date32);
    if is_date {
        candidate.rounding =
            function.filter(|&name| arguments.len() == 1 && Rounding::named(name).is_some()).map(Into::into);
        // With an unknown function the cover would go by the time itself, in which a row's versions may differ.
        if is_final && function.is_some() && candidate.rounding.is_none() {
            return None;
        }
    } else {
        let id_type: IdType = candidate.type_name.parse().ok()?;
        candidate.unit = id_type.range().and_then(|_| unit(server, table, &candidate.column));
        // An id of one column needs no cover, since the SQL functions skip granules by it anyway.
        if function.is_some() && (is_final || candidate.unit.is_none()) || candidate.column == source.id_column {
            return None;
        }
    }
    let is_time = is_date || candidate.unit.is_some();
    let time_field = source.engine.time_field.clone().filter(|_| is_time && source.follow.is_none());
    candidate.field = field(source, &candidate).or(time_field).filter(|field| *field != candidate.column);
    Some(candidate)
}

/// The engine's name for a column of the id or of the sharding key.
fn field(source: &Source, candidate: &CoverColumn) -> Option<String> {
    let ids = source.id_type().names(&source.id_column).zip(source.engine.id.columns());
    let keys = source.engine.sharding_field.iter().zip(&source.placement);
    let keys = keys.flat_map(|(field, placement)| field.id_type.names(placement.column()).zip(field.columns()));
    ids.chain(keys).find(|(column, _)| *column == candidate.column).map(|(_, (field, _))| field.to_owned())
}

/// The unit of an integer column that holds times.
fn unit(server: &Server, table: &Table, column: &str) -> Option<String> {
    let (column, table) = (identifier(column), table.definition.sql_name());
    let extremes = format!("toInt128(ifNull(min({column}), 0)), toInt128(ifNull(max({column}), 0))");
    let (least, most): (i128, i128) =
        server.one(&format!("SELECT {extremes} FROM (SELECT {column} FROM {table} LIMIT 100000)")).ok()?;
    let fits = |ticks: i128| least / ticks >= PLAUSIBLE_SECONDS.0 && most / ticks < PLAUSIBLE_SECONDS.1;
    UNITS.iter().find(|(_, ticks)| fits((*ticks).into())).map(|(name, _)| (*name).to_owned())
}

/// Fails with the cause, unless the engine is known to have the table's values of this column.
fn prove(server: &Server, table: &Table, source: &Source, candidate: &CoverColumn) -> Result<()> {
    if let Some(follow) = &source.follow {
        ensure!(!follow.text.contains(&candidate.column), "the index holds its words, and not its whole value");
        let is_copied = follow.filters.contains(&candidate.column)
            || source.engine.time_field.as_ref() == Some(&candidate.column)
            || field(source, candidate).is_some();
        ensure!(is_copied, "it is not among the columns of `--filter`");
        return Ok(());
    }
    let is_built = source.engine.path().is_none_or(engine::has_index);
    ensure!(is_built, "the index is not built yet; `clickwit init --dry-run` prints a `cover` once it is");
    let tested =
        doctor::test_on_rows(server, source, table, &CoverSettings::new(std::slice::from_ref(candidate), false)?)?;
    ensure!(tested > 0, "the engine finds none of the sampled rows by its id, so its values cannot be compared");
    Ok(())
}
