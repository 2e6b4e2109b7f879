//! The choice of the id column, the statements that give a table one, and warnings about one that is unfit.

use anyhow::{Context, Result, bail};

use super::Args;
use crate::clickhouse::server::Server;
use crate::clickhouse::sql::identifier;
use crate::clickhouse::table::Table;
use crate::follow::hash_of;
use crate::id::IdType;
use crate::schema::HASH_ID;

const SAMPLE: u64 = 100_000;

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

    /// `folds_rows` says that the table is meant to be read with FINAL.
    pub(super) fn warn(&self, server: &Server, table: &Table, folds_rows: bool) -> Result<()> {
        let (name, columns) = (&self.column, Vec::from_iter(self.columns().map(identifier)).join(", "));
        for column in self.columns() {
            if table.column(column)?.is_nullable() {
                eprintln!("Warning: `{column}` is Nullable, and no search finds a row in which it is NULL.");
            }
        }
        // Rows with the same hash are alike, so they match the same searches.
        if name == HASH_ID {
            return Ok(());
        }
        let from = format!("{}{}", table.definition.sql_name(), if folds_rows { " FINAL" } else { "" });
        let known = String::from_iter(self.columns().map(|column| format!(" AND isNotNull({})", identifier(column))));
        let rows = format!("SELECT {columns} FROM {from} WHERE 1{known} LIMIT {SAMPLE}");
        let sample = format!("SELECT count(), toUInt64(uniqExact({columns})) FROM ({rows})");
        match server.one::<(u64, u64)>(&sample) {
            Ok((rows, ids)) if ids < rows => eprintln!(
                "Warning: `{name}` is not unique: {rows} sampled rows have {ids} ids. A search finds every row that \
                 shares an id with a match. `--id-column {HASH_ID}` gives the table an id of its own."
            ),
            Ok(_) => {}
            Err(error) => eprintln!("Warning: cannot test whether `{name}` is unique: {error:#}"),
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
