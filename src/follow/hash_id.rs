//! The id for a table that has none: a column that holds a hash of each row.

use anyhow::Result;

use super::expression::names_in;
use super::fields::{Field, Shape};
use crate::clickhouse::sql::identifier;
use crate::clickhouse::table::Table;
use crate::id::spelling::arguments_of;
use crate::schema::HASH_ID;

/// The SQL of such an id: a hash of `columns`, without those that are computed from the others.
pub(crate) fn hash_of<'a>(table: &Table, columns: impl Iterator<Item = &'a String>) -> Result<String> {
    let columns = Vec::from_iter(columns.map(String::as_str));
    let argument = |column: &&str| {
        let field = Field::of(column, table.declared_type(column)?, None)?;
        Ok(if field.shape == Shape::One { identifier(column) } else { field.sql })
    };
    let own = columns.iter().filter(|column| !follows_from(table, column, &|name| columns.contains(&name)));
    Ok(format!("sipHash64({})", own.map(argument).collect::<Result<Vec<_>>>()?.join(", ")))
}

/// If the column `id` is such a hash, the columns of `fields` in which rows with the same hash can differ.
pub(super) fn left_out<'a>(table: &Table, id: &str, fields: &'a [Field]) -> Option<Vec<&'a str>> {
    let id = table.column(id).ok().filter(|column| column.default_kind == "MATERIALIZED")?;
    arguments_of(&id.default_expression, "sipHash64")?;
    let hashed = names_in(&id.default_expression);
    let is_hashed = |name: &str| name == id.name || hashed.contains(name);
    let mut columns = Vec::from_iter(fields.iter().map(|field| &field.column[..]));
    columns.retain(|column| !is_hashed(column) && !follows_from(table, column, &is_hashed));
    columns.dedup();
    Some(columns)
}

/// If the id is the one that `init` adds, and is a hash of each of `fields`, it can stand in for the follower's own hash of a row. The result is the SQL for
/// the condition that a row's id is up to date, and for the hash of such a row.
pub(super) fn stand_in(table: &Table, id: &str, fields: &[Field]) -> Option<(String, String)> {
    left_out(table, id, fields).filter(|_| id == HASH_ID)?;
    let (expression, name) = (&table.column(id).ok()?.default_expression, identifier(id));
    let types = fields.iter().map(|field| table.declared_type(&field.column).ok()).collect::<Option<String>>()?;
    let hashed = names_in(expression);
    // A hash is of a value's bytes, and its type says what they mean. An Enum's type changes too often to count here.
    let is_enough = fields[1..].iter().all(|field| hashed.contains(&field.column)) && !types.contains("Enum");
    let of_types = twox_hash::XxHash3_64::oneshot(types.as_bytes()) >> 1;
    (is_enough && table.declared_type(id).ok()? == "UInt64")
        .then(|| (format!("{name} = {expression}"), format!("bitXor(bitShiftRight({name}, 1), toUInt64({of_types}))")))
}

/// Whether `column` is always computed, and only from columns that are given.
fn follows_from(table: &Table, column: &str, is_given: &dyn Fn(&str) -> bool) -> bool {
    let (mut seen, mut open) = (vec![column.to_owned()], vec![column.to_owned()]);
    while let Some(name) = open.pop() {
        let computed =
            table.column(&name).ok().filter(|own| ["MATERIALIZED", "ALIAS"].contains(&&own.default_kind[..]));
        let mut inputs = computed.map(|own| names_in(&own.default_expression)).unwrap_or_default();
        inputs.retain(|input| *input != name && table.column(input).is_ok());
        if inputs.is_empty() {
            return false;
        }
        inputs.retain(|input| !is_given(input) && !seen.contains(input));
        seen.extend(inputs.clone());
        open.extend(inputs);
    }
    true
}
