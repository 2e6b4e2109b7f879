//! Checks of the source against its table: the columns, the key and the weights, and where the rows really lie.

use anyhow::{Result, bail, ensure};

use super::nodes::{Nodes, STRICT};
use super::report::Report;
use crate::clickhouse::server::ErrorCode;
use crate::clickhouse::sql::{identifier, literal};
use crate::clickhouse::table::{Definition, Table};
use crate::config::Source;
use crate::id::IdType;
use crate::sharding::Placement;

pub(super) struct Rows<'a> {
    pub(super) nodes: &'a Nodes<'a>,
    pub(super) source: &'a Source,
    pub(super) table: &'a Table,
}

impl Rows<'_> {
    /// Says whether the source agrees with the table.
    pub(super) fn check(&self, report: &Report, sample: u64) -> bool {
        let mend = "make the source agree with the table (see `clickwit init --dry-run`), then run `clickwit install`";
        if !report.check("columns", mend, self.columns()) {
            return false;
        }
        let agrees = report.check("weights", mend, self.weights()) & report.check("key", mend, self.key());
        if self.table.definition.engine_full.contains("skip_unavailable_shards = 1") {
            let finding = "the table has `skip_unavailable_shards = 1`, so a shard that fails may be left out";
            report.warn("settings", finding, "remove it from the table's SETTINGS");
        }
        if let Some(placement) = self.source.placement.as_ref().filter(|_| agrees) {
            self.check_placement(report, placement, sample);
        }
        agrees
    }

    fn key_type(&self) -> IdType {
        self.source.engine.sharding_field.as_ref().map_or(self.source.id_type(), |field| field.id_type)
    }

    fn columns(&self) -> Result<String> {
        let mut columns = vec![(&self.source.id_column[..], self.source.id_type())];
        columns.extend(self.source.placement.as_ref().map(|placement| (placement.column(), self.key_type())));
        columns.dedup();
        let columns = columns.iter().flat_map(|(names, id_type)| id_type.names(names).zip(id_type.columns()));
        let columns: Vec<_> = columns.collect();
        columns.iter().try_for_each(|&(column, &said)| self.table.check_type(column, said))?;
        Ok(columns.iter().map(|(column, id_type)| format!("`{column}` is a {id_type}")).collect::<Vec<_>>().join(", "))
    }

    /// Every node is checked, since each has its own definition of the cluster, and any of them may take an INSERT.
    fn weights(&self) -> Result<String> {
        let said = &self.source.weights;
        let Some(cluster) = &self.table.cluster else {
            ensure!(said.len() <= 1, "the table is not Distributed, but `shard_weights` is {said:?}");
            return Ok("the table is not Distributed, and so has one shard".into());
        };
        let weights = "arrayMap(shard -> shard.2, arraySort(groupUniqArray((shard_num, shard_weight))))";
        let mut seen = vec![(self.nodes.server.url.to_string(), self.table.weights.clone())];
        for (node, weights) in
            self.nodes.ask(weights, &format!("system.clusters WHERE cluster = {}", literal(cluster)))?
        {
            seen.push((node, serde_json::from_str(&weights)?));
        }
        for (node, weights) in seen.iter().filter(|(_, weights)| !weights.is_empty() && !said.is_empty()) {
            // Without a key, only the number of shards matters.
            let agree = if self.source.placement.is_some() { weights == said } else { weights.len() == said.len() };
            ensure!(agree, "the cluster `{cluster}` has {weights:?} on {node}, but `shard_weights` is {said:?}");
        }
        Ok(format!("{:?} in the cluster `{cluster}`", self.table.weights))
    }

    fn key(&self) -> Result<String> {
        let Some(own) = &self.source.placement else {
            let is_per_shard = self.source.engine.is_per_shard();
            return Ok(if is_per_shard {
                "each shard has its own search server or index"
            } else {
                "every shard gets every id"
            }
            .into());
        };
        let Definition { database, name, engine_full } = &self.table.definition;
        let row = format!("system.tables WHERE database = {} AND name = {}", literal(database), literal(name));
        let mut seen = vec![(self.nodes.server.url.to_string(), engine_full.clone())];
        seen.extend(self.nodes.ask("engine_full", &row)?);
        for (node, engine_full) in seen {
            let there = Definition { database: database.clone(), name: name.clone(), engine_full };
            // A table without a key takes no INSERT, so only `check_placement` can show whether the source is right.
            if let Some(key) = there.key().filter(|&key| !own.has_key(key)) {
                bail!("{} is sharded by `{key}` on {node}, but `sharding_key` is `{}`", there.full_name(), own.key());
            }
        }
        Ok(own.key())
    }

    /// Tests the start of every part, since rows that went straight into a local table have parts of their own.
    fn check_placement(&self, report: &Report, placement: &Placement, sample: u64) {
        let (table, own_shard) = (self.table.definition.sql_name(), placement.sql(|_, column| identifier(column)));
        let count = |condition: &str| {
            self.nodes.server.rows::<(u32, u64, u64)>(&format!(
                "SELECT toUInt32(shardNum()) AS clickwit_shard, count(), countIf({own_shard} != shardNum()) FROM {table}
                 WHERE {condition} GROUP BY clickwit_shard ORDER BY clickwit_shard {STRICT}"
            ))
        };
        let shards = match count(&format!("_part_offset < {sample}")) {
            // Only a MergeTree table has the column `_part_offset`.
            Err(error) if ErrorCode::of(&error) == Some(ErrorCode::UNKNOWN_IDENTIFIER) => count("1"),
            shards => shards,
        };
        let Some(mut shards) = report.need("placement", "grant this user SELECT on the table", shards) else { return };
        let sampled: u64 = shards.iter().map(|(_, rows, _)| rows).sum();
        shards.retain(|&(shard, _, misplaced)| shard > 0 && misplaced > 0);
        if shards.is_empty() {
            return report.ok("placement", &format!("{sampled} sampled rows lie where the source says"));
        }
        let counts = shards.iter().map(|(shard, rows, misplaced)| format!("{misplaced} of {rows} on shard {shard}"));
        let finding = format!("sampled rows lie on the wrong shard: {}", counts.collect::<Vec<_>>().join(", "));
        let remedy = self.moves(&own_shard, shards.iter().map(|(shard, ..)| *shard));
        let advice = format!(
            "search_{} finds them at some cost in speed, but `executable()` misses them. {}",
            self.source.name,
            remedy.unwrap_or_else(|error| format!("No statements to move them can be given: {error:#}"))
        );
        report.warn("placement", &finding, &advice);
    }

    /// The statements that move rows from `shards` to the shard that the SQL `own_shard` gives.
    fn moves(&self, own_shard: &str, shards: impl Iterator<Item = u32>) -> Result<String> {
        let (table, local) = (self.table.definition.sql_name(), self.table.local().sql_name());
        // The INSERT names its columns, since the two tables may order their columns differently.
        let mut columns = Table::read(self.nodes.server, &local)?.columns;
        columns.retain(|column| match column.default_kind.as_str() {
            "ALIAS" | "EPHEMERAL" => false,
            "MATERIALIZED" => self.table.columns.iter().any(|known| known.name == column.name),
            _ => true,
        });
        let columns = columns.iter().map(|column| identifier(&column.name)).collect::<Vec<_>>().join(", ");
        let mut text = "To move them, pause the inserts and run these on one replica of each shard. Run a DELETE only \
                        if its INSERT succeeded:"
            .to_owned();
        for shard in shards {
            let misplaced = format!("{local} WHERE {own_shard} != {shard}");
            text += &format!(
                "\n         -- on shard {shard}\
                 \n         INSERT INTO {table} ({columns}) SELECT {columns} FROM {misplaced} \
                 SETTINGS parallel_distributed_insert_select = 0, distributed_foreground_insert = 1, \
                 insert_allow_materialized_columns = 1;\
                 \n         DELETE FROM {misplaced};"
            );
        }
        Ok(text)
    }
}
