//! The id and the sharding field of a source, each of which has one column or several.

use anyhow::{Context, Result, ensure};

use super::file::SourceTable;
use super::one_or_many::OneOrMany;
use crate::engine::Field;
use crate::id::IdType;

/// `names` with commas between them, if there is one for each part of `id_type`.
fn joined(names: &[String], id_type: IdType) -> Result<String> {
    let (joined, wanted) = (names.join(","), id_type.columns().len());
    let parts: Vec<&str> = id_type.names(&joined).map(str::trim).collect();
    ensure!(
        parts.len() == wanted && [1, wanted].contains(&names.len()),
        "it must have as many names as there are types ({wanted}), and a name in a list cannot contain a comma"
    );
    Ok(if wanted == 1 { joined } else { parts.join(",") })
}

pub(super) fn id(table: &SourceTable) -> Result<Field> {
    let types = table.id_type.as_ref().context("`id_type` is missing: the id's type in ClickHouse, such as UInt64")?;
    let id_type = IdType::of_columns(&types.0).context("`id_type`")?;
    ensure!(
        !id_type.columns().iter().any(|part| part.is_time()),
        "`id_type`: a time cannot be an id, since engines round it"
    );
    // A cut-off answer must end inside a row, and a row of one byte has no inside.
    ensure!(
        id_type.width() != Some(1),
        "`id_type`: a FixedString(1) cannot be an id by itself, only together with other columns"
    );
    let names = table.id_field.as_ref().map_or(vec!["id".to_owned()], |names| names.0.clone());
    Ok(Field { name: joined(&names, id_type).context("`id_field`")?, id_type })
}

pub(super) fn id_column(table: &SourceTable, id: &Field) -> Result<String> {
    table.id_column.as_ref().map_or(Ok(id.name.clone()), |names| joined(&names.0, id.id_type).context("`id_column`"))
}

pub(super) fn sharding_field(table: &SourceTable) -> Result<Option<Field>> {
    let Some(OneOrMany(fields)) = &table.sharding_field else { return Ok(None) };
    let (names, types): (Vec<_>, Vec<_>) = fields.iter().map(|field| (field.name.clone(), field.id_type)).unzip();
    let field = IdType::of_columns(&types).and_then(|id_type| Ok(Field { name: joined(&names, id_type)?, id_type }));
    field.context("`sharding_field`").map(Some)
}
