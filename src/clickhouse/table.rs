//! What a server knows about a Distributed table: its cluster, key, weights and columns.

use anyhow::{Context, Result, anyhow, bail, ensure};
use clickhouse::Row;
use serde::Deserialize;

use super::server::Server;
use super::sql::{identifier, literal};
use crate::id::IdType;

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

    /// The cluster as it is written, unless the table is not Distributed.
    pub(crate) fn cluster_argument(&self) -> Option<&str> {
        arguments(&self.engine_full)?.first().copied()
    }

    /// The sharding key, if the table has one.
    pub(crate) fn key(&self) -> Option<&str> {
        arguments(&self.engine_full)?.get(3).copied()
    }
}

pub(crate) struct Table {
    pub(crate) definition: Definition,
    pub(crate) cluster: String,
    /// One per shard.
    pub(crate) weights: Vec<u32>,
    /// Each column's name and type.
    columns: Vec<(String, String)>,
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
        let Some(cluster) = definition.cluster_argument() else {
            bail!("`{name}` is not a Distributed table; name the Distributed table that lies over it");
        };
        let cluster = cluster_name(server, cluster)?;
        let weights = server.rows(&format!(
            "SELECT toUInt32(any(shard_weight)) FROM system.clusters WHERE cluster = {}
             GROUP BY shard_num ORDER BY shard_num",
            literal(&cluster)
        ))?;
        ensure!(!weights.is_empty(), "`{name}` is on the cluster `{cluster}`, which is not in system.clusters");
        let columns = server.rows(&format!(
            "SELECT name, type FROM system.columns WHERE database = {} AND table = {} ORDER BY position",
            literal(&definition.database),
            literal(&definition.name)
        ))?;
        Ok(Self { definition, cluster, weights, columns })
    }

    /// The type of a column that serves as id or as sharding field.
    pub(crate) fn column_type(&self, column: &str) -> Result<IdType> {
        let table = self.definition.full_name();
        let Some((_, declared)) = self.columns.iter().find(|(name, _)| name == column) else {
            let names: Vec<_> = self.columns.iter().map(|(name, _)| name.as_str()).collect();
            bail!("`{table}` has no column `{column}`; it has {:.400}", names.join(", "));
        };
        let plain = ["LowCardinality(", "Nullable("].iter().fold(&declared[..], |inner, wrapper| {
            inner.strip_prefix(wrapper).and_then(|inner| inner.strip_suffix(')')).unwrap_or(inner)
        });
        let supported = "UInt64, UInt32, Int64, Int32, UUID and String";
        plain.parse().map_err(|_| anyhow!("`{column}` of `{table}` is a {declared}; supported are {supported}"))
    }
}

/// The name that `argument`, the engine's first, stands for. It may hold macros, as in `'{cluster}'`.
fn cluster_name(server: &Server, argument: &str) -> Result<String> {
    let mut name = match argument.starts_with('\'') {
        true => server.one(&format!("SELECT {argument}"))?,
        false => argument.trim_matches('`').to_owned(),
    };
    if name.contains('{') {
        for (key, value) in server.rows::<(String, String)>("SELECT macro, substitution FROM system.macros")? {
            name = name.replace(&format!("{{{key}}}"), &value);
        }
    }
    Ok(name)
}

/// The arguments of `Distributed(...)`. The key is in no column of its own.
fn arguments(engine_full: &str) -> Option<Vec<&str>> {
    let text = engine_full.strip_prefix("Distributed(")?;
    let (mut arguments, mut start, mut depth, mut quote) = (Vec::new(), 0, 0, None);
    let mut letters = text.char_indices();
    while let Some((place, letter)) = letters.next() {
        match (quote, letter) {
            (Some(_), '\\') => drop(letters.next()),
            (Some(open), _) => quote = quote.filter(|_| letter != open),
            (None, '\'' | '`' | '"') => quote = Some(letter),
            (None, '(' | '[') => depth += 1,
            (None, ',' | ')') if depth == 0 => {
                arguments.push(text[start..place].trim());
                start = place + 1;
                if letter == ')' {
                    return Some(arguments);
                }
            }
            (None, ')' | ']') => depth -= 1,
            (None, _) => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_the_fourth_argument_whatever_the_names_hold() {
        let engine = r"Distributed('a,)', 'it\'s', 't', intDiv(`x, (y`, 10) % 3, 'policy') SETTINGS a = (1)";
        assert_eq!(arguments(engine).unwrap(), ["'a,)'", r"'it\'s'", "'t'", "intDiv(`x, (y`, 10) % 3", "'policy'"]);
        assert_eq!(arguments("Distributed('c', '', 't')").unwrap().len(), 3);
        assert_eq!(arguments("MergeTree ORDER BY (a, b)"), None);
    }
}
