//! Whether a table's id can stand for its rows: it must be the same at each reading, and tell the rows apart.

use std::collections::HashMap;

use anyhow::Result;

use super::fields::Fields;
use super::hash_id;
use super::layout::followed;
use crate::clickhouse::server::Server;
use crate::clickhouse::sql::identifier;
use crate::clickhouse::table::{Table, folds_rows};
use crate::config::Source;
use crate::schema::HASH_ID;

/// About this many ids are tested for repeats. They are chosen by their hash, so that all rows of each are seen.
const SAMPLE: u64 = 1_000_000;
/// This many rows of each part are read twice.
const REREAD: u64 = 100;

/// What is wrong with an id, and what to do about it.
pub(crate) struct IdFlaw {
    pub(crate) finding: String,
    pub(crate) remedy: String,
    /// Whether searches give wrong rows. Otherwise the user may have meant it.
    pub(crate) is_fault: bool,
}

/// Tests the source's id on the table's rows, which takes a scan of the id's columns.
pub(crate) fn id_flaw(server: &Server, source: &Source, table: &Table) -> Result<Option<IdFlaw>> {
    let fields = source.follow.as_ref().map(|_| Fields::new(source, followed(source)?.0, table)).transpose()?;
    if let Some(flaw) = fields.as_ref().and_then(|fields| narrow_hash(source, table, fields)) {
        return Ok(Some(flaw));
    }
    match unsteady(server, source, table)? {
        Some(flaw) => Ok(Some(flaw)),
        None => repeats(server, source, table, fields.as_ref()),
    }
}

/// A hash id gives the same id to rows that differ only in a column that it lacks.
pub(super) fn narrow_hash(source: &Source, table: &Table, fields: &Fields) -> Option<IdFlaw> {
    let lacking = hash_id::left_out(table, &source.id_column, &fields.all)?.join("`, `");
    (source.id_column == HASH_ID && !lacking.is_empty()).then(|| IdFlaw {
        finding: format!("`{HASH_ID}` is not a hash of `{lacking}`, so a search by that finds other rows too"),
        remedy: format!(
            "leave that out of the index, or drop `{HASH_ID}` and add it as `clickwit init --id-column {HASH_ID}` says"
        ),
        is_fault: true,
    })
}

/// A column that a part does not store is computed at each reading, and a function such as `rand` then gives new ids.
fn unsteady(server: &Server, source: &Source, table: &Table) -> Result<Option<IdFlaw>> {
    let name = &source.id_column;
    let read = || {
        server.rows::<(String, u64)>(&format!(
            "SELECT concat(hostName(), ' ', toString(tcpPort()), ' ', toString(_part)) AS clickwit_part,
                 sum(cityHash64(toString(tuple({})))) AS clickwit_ids
             FROM {} WHERE _part_offset < {REREAD} GROUP BY clickwit_part SETTINGS use_query_cache = 0",
            id_sql(source),
            table.definition.sql_name()
        ))
    };
    if !table.local_engine(server)?.contains("MergeTree") {
        return Ok(None);
    }
    let first: HashMap<_, _> = read()?.into_iter().collect();
    let differs = read()?.iter().any(|(part, ids)| first.get(part).is_some_and(|before| before != ids));
    Ok(differs.then(|| IdFlaw {
        finding: format!("`{name}` has other values each time that it is read, so no search finds those rows"),
        remedy: format!("store it, with ALTER TABLE {} MATERIALIZE COLUMN on each node", table.local().sql_name()),
        is_fault: true,
    }))
}

/// `fields` are given for a followed source, in which only rows that are alike may share an id. In an index that others
/// fill, one document may be meant to stand for several rows.
fn repeats(server: &Server, source: &Source, table: &Table, fields: Option<&Fields>) -> Result<Option<IdFlaw>> {
    let (name, id, from) = (&source.id_column, id_sql(source), table.definition.sql_name());
    let share = server.one::<u64>(&format!("SELECT count() FROM {from}"))?.div_ceil(SAMPLE).max(1);
    let from = format!("{from}{}", if folds_rows(&table.local_engine(server)?) { " FINAL" } else { "" });
    let columns = || source.id_type().names(name).map(identifier);
    let known = String::from_iter(columns().map(|column| format!("isNotNull({column}) AND ")));
    let hashed = Vec::from_iter(columns().map(|column| format!("assumeNotNull({column})"))).join(", ");
    let count = |rows: &str| {
        server.one::<(u64, u64)>(&format!(
            "SELECT toUInt64({rows}) AS clickwit_rows, toUInt64(uniqExact({id})) AS clickwit_ids FROM {from}
             WHERE {known} sipHash64({hashed}) % {share} = 0"
        ))
    };
    let (mut rows, mut ids) = count("count()")?;
    if let Some(fields) = fields.filter(|_| ids < rows) {
        let values = Vec::from_iter(fields.all.iter().map(|field| &field.sql[..])).join(", ");
        (rows, ids) = count(&format!("uniqExact(cityHash64({values}))"))?;
    }
    // Rows with the same hash are alike, so they match the same searches.
    Ok((ids < rows && (fields.is_some() || name != HASH_ID)).then(|| IdFlaw {
        finding: format!(
            "`{name}` is not unique: {rows} sampled rows have {ids} ids, and a search finds every row that shares an \
             id with a match"
        ),
        remedy: format!("name more columns, as in `--id-column tenant,id`, or ask `init` for `--id-column {HASH_ID}`"),
        is_fault: fields.is_some(),
    }))
}

fn id_sql(source: &Source) -> String {
    Vec::from_iter(source.id_type().names(&source.id_column).map(identifier)).join(", ")
}
