//! The id for a table that has none: a column that holds a hash of each row.

use anyhow::Result;

use super::fields::{Field, Shape};
use crate::clickhouse::sql::identifier;
use crate::clickhouse::table::Table;
use crate::id::spelling::arguments_of;

/// The SQL of such an id: a hash of `columns`.
pub(crate) fn hash_of<'a>(table: &Table, columns: impl Iterator<Item = &'a String>) -> Result<String> {
    let argument = |column: &String| {
        let field = Field::of(column, table.declared_type(column)?, None)?;
        Ok(if field.shape == Shape::One { identifier(column) } else { field.sql })
    };
    Ok(format!("sipHash64({})", columns.map(argument).collect::<Result<Vec<_>>>()?.join(", ")))
}

/// Whether the column `id` is such a hash, and the column of each of `fields` goes into it.
pub(super) fn is_hash_of(table: &Table, id: &str, fields: &[Field]) -> bool {
    let id = table.columns.iter().find(|column| column.name == id && column.default_kind == "MATERIALIZED");
    let hash = id.map(|id| &id.default_expression[..]).filter(|sql| arguments_of(sql, "sipHash64").is_some());
    hash.is_some_and(|sql| fields.iter().all(|field| mentions(sql, &field.column)))
}

/// Whether `column` stands in `sql` as a whole name.
fn mentions(sql: &str, column: &str) -> bool {
    let is_whole = |start: usize| {
        sql[..start].ends_with(['(', '[', ' ', '`']) && sql[start + column.len()..].starts_with([')', ']', ',', '`'])
    };
    sql.match_indices(column).any(|(start, _)| is_whole(start))
}
