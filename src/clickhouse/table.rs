//! What a server knows about a table: its columns, and the cluster, key and weights of a Distributed one.

use anyhow::{Context, Result, ensure};
use clickhouse::Row;
use clickhouse_types::DataTypeNode;
use serde::{Deserialize, Serialize};

use super::server::Server;
use super::sql::{identifier, literal};
use crate::id::IdType;
use crate::id::spelling::{arguments_of, unquoted};

/// A row of `system.tables`.
#[derive(Row, Deserialize)]
pub(crate) struct Definition {
    pub(crate) database: String,
    pub(crate) name: String,
    pub(crate) engine_full: String,
}

impl Definition {
    /// The name as a source's `table` has it.
    pub(crate) fn full_name(&self) -> String {
        format!("{}.{}", self.database, self.name)
    }

    pub(crate) fn sql_name(&self) -> String {
        format!("{}.{}", identifier(&self.database), identifier(&self.name))
    }

    /// The cluster of a Distributed table as its definition has it, with any quotes and macros.
    pub(crate) fn cluster_argument(&self) -> Option<&str> {
        arguments_of(&self.engine_full, "Distributed")?.first().copied()
    }

    /// The table's own name, even if it is Distributed.
    pub(crate) fn own(&self) -> Local {
        Local { database: self.database.clone(), name: self.name.clone() }
    }

    fn local(&self) -> Local {
        match arguments_of(&self.engine_full, "Distributed").as_deref() {
            Some([_, own, name, ..]) => Local { database: unquoted(own), name: unquoted(name) },
            _ => self.own(),
        }
    }

    /// The sharding key, if the table has one.
    pub(crate) fn key(&self) -> Option<&str> {
        arguments_of(&self.engine_full, "Distributed")?.get(3).copied()
    }
}

pub(crate) struct Table {
    pub(crate) definition: Definition,
    /// `None` for a MergeTree table, which counts as one shard.
    pub(crate) cluster: Option<String>,
    /// One per shard.
    pub(crate) weights: Vec<u32>,
    pub(crate) columns: Vec<Column>,
}

/// A row of `system.columns`.
#[derive(Clone, Row, Deserialize)]
pub(crate) struct Column {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) declared: String,
    /// Such as `MATERIALIZED` or `ALIAS`, and empty for an ordinary column.
    pub(crate) default_kind: String,
    pub(crate) default_expression: String,
    server_zone: String,
}

impl Column {
    /// `None` for a type that `clickhouse_types` does not know, such as a tuple with names.
    pub(crate) fn data_type(&self) -> Option<DataTypeNode> {
        read_type(&self.declared)
    }

    /// The type without `LowCardinality` and `Nullable`.
    pub(crate) fn value_type(&self) -> Option<DataTypeNode> {
        Some(match self.data_type()?.remove_low_cardinality() {
            DataTypeNode::Nullable(inner) => *inner.clone(),
            plain => plain.clone(),
        })
    }

    pub(crate) fn is_nullable(&self) -> bool {
        self.data_type().is_some_and(|own| matches!(own.remove_low_cardinality(), DataTypeNode::Nullable(_)))
    }
}

/// `clickhouse_types` panics on some names that it cannot read, such as a tuple whose members' names are not ASCII.
pub(crate) fn read_type(name: &str) -> Option<DataTypeNode> {
    std::panic::catch_unwind(|| DataTypeNode::new(name).ok()).ok()?
}

/// Whether a value of this type is a date with a time of day.
pub(crate) fn is_date_time(data_type: &DataTypeNode) -> bool {
    matches!(data_type, DataTypeNode::DateTime(_) | DataTypeNode::DateTime64(..))
}

impl Table {
    /// `name` is `database.table`, or a table of the user's default database. Backticks are ignored.
    pub(crate) fn read(server: &Server, name: &str) -> Result<Self> {
        let wanted = literal(name.trim().replace('`', "").as_str());
        let found = server.rows::<Definition>(&format!(
            "SELECT database, name, engine_full FROM system.tables
             WHERE concat(database, '.', name) = {wanted} OR (database = currentDatabase() AND name = {wanted})"
        ))?;
        let missing = || format!("{} has no table `{name}` that this user may see", server.url);
        let definition = found.into_iter().next().with_context(missing)?;
        let columns = server.rows(&format!(
            "SELECT name, type, default_kind, default_expression, serverTimezone() AS server_zone FROM system.columns
             WHERE database = {} AND table = {} ORDER BY position",
            literal(&definition.database),
            literal(&definition.name)
        ))?;
        let Some(cluster) = definition.cluster_argument() else {
            let is_merge_tree = engine_name(&definition.engine_full).ends_with("MergeTree");
            ensure!(is_merge_tree, "`{name}` is neither a Distributed nor a MergeTree table");
            return Ok(Self { definition, cluster: None, weights: vec![1], columns });
        };
        let cluster = cluster_name(server, cluster)?;
        let weights = server.rows(&format!(
            "SELECT toUInt32(any(shard_weight)) FROM system.clusters WHERE cluster = {}
             GROUP BY shard_num ORDER BY shard_num",
            literal(&cluster)
        ))?;
        ensure!(!weights.is_empty(), "`{name}` is on the cluster `{cluster}`, which is not in system.clusters");
        Ok(Self { definition, cluster: Some(cluster), weights, columns })
    }

    /// The engine clause of the table that holds the rows. It is empty if `server` does not have that table.
    pub(crate) fn local_engine(&self, server: &Server) -> Result<String> {
        let sql = format!("SELECT engine_full FROM system.tables WHERE {}", self.local().condition());
        Ok(server.rows(&sql)?.pop().unwrap_or_default())
    }

    /// The name of a Distributed table that reads this one, if the server has any.
    pub(crate) fn distributed_over(&self, server: &Server) -> Result<Option<String>> {
        let own = self.definition.own();
        let reads_this = |other: &Definition| other.local() == own;
        let all = server.rows("SELECT database, name, engine_full FROM system.tables WHERE engine = 'Distributed'")?;
        Ok(all.into_iter().find(reads_this).map(|found| found.full_name()))
    }

    /// The table that holds the rows on each shard: this one, unless it is Distributed.
    pub(crate) fn local(&self) -> Local {
        self.definition.local()
    }

    pub(crate) fn column(&self, name: &str) -> Result<&Column> {
        self.columns.iter().find(|known| known.name == name).with_context(|| {
            let names: Vec<_> = self.columns.iter().map(|known| known.name.as_str()).collect();
            format!("`{}` has no column `{name}`; it has {:.400}", self.definition.full_name(), names.join(", "))
        })
    }

    pub(crate) fn server_zone(&self) -> &str {
        self.columns.first().map_or("UTC", |column| &column.server_zone)
    }

    pub(crate) fn declared_type(&self, column: &str) -> Result<&str> {
        Ok(&self.column(column)?.declared)
    }

    /// Splits a list of column names at its commas, unless the table has one column whose name is the whole text.
    pub(crate) fn listed<'a>(&self, names: &'a str) -> Vec<&'a str> {
        if self.declared_type(names).is_ok() { vec![names] } else { names.split(',').map(str::trim).collect() }
    }

    /// The type of a column that serves as id or as sharding field.
    pub(crate) fn column_type(&self, name: &str) -> Result<IdType> {
        let (table, column) = (self.definition.full_name(), self.column(name)?);
        let zoned = match column.value_type() {
            // A time without a zone is in the server's. Its scale makes no difference to a sharding key.
            Some(DataTypeNode::DateTime(None) | DataTypeNode::DateTime64(_, None)) => {
                &format!("DateTime({})", literal(&column.server_zone))
            }
            _ => &column.declared,
        };
        zoned.parse().with_context(|| format!("the column `{name}` of `{table}` is a {}", column.declared))
    }

    /// Fails unless `column` has the type that the source gives for it.
    pub(crate) fn check_type(&self, column: &str, said: IdType) -> Result<()> {
        let is = self.column_type(column)?;
        ensure!(is == said, "`{column}` is a {is} in ClickHouse, but a {said} in the source's configuration");
        Ok(())
    }
}

fn engine_name(engine_full: &str) -> &str {
    engine_full.split([' ', '(']).next().unwrap_or_default()
}

/// Whether the engine folds the rows that share a sorting key, so that its table is read with FINAL.
pub(crate) fn folds_rows(engine_full: &str) -> bool {
    engine_name(engine_full).strip_suffix("MergeTree").is_some_and(|kind| !["", "Replicated", "Shared"].contains(&kind))
}

/// The name of a table that holds rows.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Local {
    /// Empty where each replica has the table in its default database.
    database: String,
    name: String,
}

impl Local {
    /// As a configuration names a table.
    pub(crate) fn full_name(&self) -> String {
        if self.database.is_empty() { self.name.clone() } else { format!("{}.{}", self.database, self.name) }
    }

    pub(crate) fn sql_name(&self) -> String {
        match &self.database[..] {
            "" => identifier(&self.name),
            database => format!("{}.{}", identifier(database), identifier(&self.name)),
        }
    }

    /// The condition for this table's rows in a system table.
    pub(crate) fn condition(&self) -> String {
        let database = if self.database.is_empty() { "currentDatabase()".into() } else { literal(&self.database) };
        format!("database = {database} AND table = {}", literal(&self.name))
    }
}

/// The cluster that a Distributed table's first `argument` names, with macros such as `{cluster}` filled in.
fn cluster_name(server: &Server, argument: &str) -> Result<String> {
    let mut name = unquoted(argument);
    if name.contains('{') {
        for (key, value) in server.rows::<(String, String)>("SELECT macro, substitution FROM system.macros")? {
            name = name.replace(&format!("{{{key}}}"), &value);
        }
    }
    Ok(name)
}
