//! The keys that say on which shard a row lies.

use anyhow::{Result, bail};
use toml_edit::{InlineTable, Value};

use super::Args;
use super::id::Id;
use crate::clickhouse::table::Table;
use crate::id::IdType;
use crate::sharding::Placement;

pub(super) fn keys(args: &Args, table: &Table, id: &Id) -> Vec<(&'static str, Value)> {
    let mut keys = Vec::new();
    if let Some(key) = table.definition.key().filter(|_| !args.every_id) {
        match placement(args, table, id, key) {
            Ok(placement) => keys = placement,
            Err(error) => eprintln!(
                "Warning: cannot work out the sharding key `{key}`, so every shard gets every id, which is right but \
                 slower: {error:#}"
            ),
        }
    }
    keys.push(("shard_weights", Value::from_iter(table.weights.iter().map(|&weight| i64::from(weight)))));
    keys
}

fn placement(args: &Args, table: &Table, id: &Id, key: &str) -> Result<Vec<(&'static str, Value)>> {
    let mut keys = vec![("sharding_key", key.into())];
    let read = Placement::column_of(key)?.unwrap_or_default();
    let (columns, mut field_type) = (table.listed(&read), None);
    if !read.is_empty() && !columns.iter().all(|&column| id.columns().any(|own| own == column)) {
        if let Some(column) = args.text.iter().find(|text| columns.contains(&&text[..])) {
            bail!("`{column}` is indexed by its words, and not as a whole");
        }
        let types = columns.iter().map(|column| table.column_type(column)).collect::<Result<Vec<_>>>()?;
        let id_type = IdType::of_columns(&types)?;
        let names = id_type.names(args.sharding_field.as_deref().unwrap_or(&read));
        let fields = names.zip(types).map(|(name, own)| [("name", name.to_owned()), ("type", own.to_string())]);
        let mut fields: Vec<Value> = fields.map(|keys| InlineTable::from_iter(keys).into()).collect();
        keys.push(("sharding_field", if fields.len() == 1 { fields.remove(0) } else { Value::from_iter(fields) }));
        field_type = Some(id_type);
    }
    Placement::parse(key, &table.weights, (&id.column, id.id_type), field_type).map(|_| keys)
}
