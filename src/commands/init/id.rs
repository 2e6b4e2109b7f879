//! The choice of the id column, the statements that give a table one, and the refusal of one that is unfit.

use anyhow::{Context, Result, bail};

use super::Args;
use crate::clickhouse::server::Server;
use crate::clickhouse::sql::identifier;
use crate::clickhouse::table::Table;
use crate::config::Source;
use crate::follow::{IdFlaw, hash_of, id_flaw};
use crate::id::IdType;
use crate::schema::HASH_ID;

pub(super) struct Id {
    pub(super) field: String,
    pub(super) column: String,
    pub(super) id_type: IdType,
}

impl Id {
    pub(super) fn choose(args: &Args, table: &Table) -> Result<Self> {
        let has = |column: &str| table.declared_type(column).is_ok();
        let column = match (args.id_column.as_deref(), args.id_field.as_deref()) {
            (Some(column), _) => column,
            // These are the engines' names for a document's own key, so no column is called that.
            (None, Some("_id" | "__key")) => "id",
            (None, Some(field)) => field,
            (None, None) if has("id") => "id",
            (None, None) => HASH_ID,
        };
        if column == HASH_ID && !has(HASH_ID) {
            print!("{}", statements(args, table)?);
            bail!(
                "`{}` needs an id: name a column with `--id-column`, or run the statements above, which add a hash of \
                 each row, and then this command again",
                table.definition.full_name()
            );
        }
        let columns = table.listed(column);
        let types = columns.iter().map(|column| table.column_type(column)).collect::<Result<Vec<_>>>();
        let id_type = types.and_then(|types| IdType::of_columns(&types)).context("the id column (`--id-column`)")?;
        let keeps_name = !args.text.is_empty() || column == HASH_ID || columns.len() > 1;
        let column = columns.join(",");
        let field = args.id_field.clone().unwrap_or_else(|| if keeps_name { column.clone() } else { "id".into() });
        Ok(Self { field, column, id_type })
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = &str> {
        self.id_type.names(&self.column)
    }

    /// Fails if the id cannot work, and warns if it may not do what the user expects.
    pub(super) fn check(&self, server: &Server, source: &Source, table: &Table) -> Result<()> {
        for column in self.columns() {
            if table.column(column)?.is_nullable() {
                eprintln!("Warning: `{column}` is Nullable, and no search finds a row in which it is NULL.");
            }
        }
        match id_flaw(server, source, table) {
            Ok(Some(IdFlaw { finding, remedy, is_fault: true })) => bail!("{finding}: {remedy}"),
            Ok(Some(IdFlaw { finding, remedy, .. })) => {
                eprintln!("Warning: {finding}. If that is not meant, {remedy}.")
            }
            Ok(None) => {}
            Err(error) => eprintln!("Warning: cannot test whether `{}` is unique: {error:#}", self.column),
        }
        Ok(())
    }
}

/// The statements that add a hash of each row as its id. The hash covers every column that can be searched.
fn statements(args: &Args, table: &Table) -> Result<String> {
    let hash = hash_of(table, args.text.iter().chain(&args.other_columns(table)))?;
    let add = format!("ADD COLUMN {HASH_ID} UInt64 MATERIALIZED {hash}");
    let local = table.local().sql_name();
    let mut statements = format!("ALTER TABLE {local} {add};\nALTER TABLE {local} MATERIALIZE COLUMN {HASH_ID};\n");
    if let Some(cluster) = &table.cluster {
        let heading = format!("-- Run these on every node, or add ON CLUSTER {} to each.", identifier(cluster));
        statements = format!("{heading}\n{statements}ALTER TABLE {} {add};\n", table.definition.sql_name());
    }
    Ok(statements)
}
