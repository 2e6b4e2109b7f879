//! Checks that rows lie where the source sends their ids: by the table's definition, and by the rows themselves.

use anyhow::{Result, bail, ensure};

use super::nodes::{Nodes, STRICT};
use super::report::Report;
use crate::clickhouse::sql::{self, identifier, literal};
use crate::clickhouse::table::{Definition, Table};
use crate::config::{Layout, Source};
use crate::id::IdType;
use crate::sharding::Placement;

pub(super) struct Rows<'a> {
    pub(super) nodes: &'a Nodes<'a>,
    pub(super) source: &'a Source,
    pub(super) table: &'a Table,
}

impl Rows<'_> {
    /// Says whether all is well.
    pub(super) fn check(&self, report: &Report, sample: u64) -> bool {
        let mend = "make the source agree (`clickwit init --dry-run` prints it), then run `clickwit install` again";
        if !report.check("columns", mend, self.columns()) {
            return false;
        }
        let agrees = report.check("weights", mend, self.weights()) & report.check("key", mend, self.key());
        let Some(placement) = &self.source.placement else { return agrees };
        let name = &self.source.name;
        let mend = format!(
            "searches would miss those rows: insert them again through the Distributed table, or remove \
             `sharding_key`; until then use search_{name}_all"
        );
        agrees && report.check("placement", &mend, self.placement(placement, sample))
    }

    fn key_type(&self) -> IdType {
        self.source.engine.sharding_field.as_ref().map_or(self.source.id_type(), |field| field.id_type)
    }

    fn columns(&self) -> Result<String> {
        let mut columns = vec![(&self.source.id_column[..], self.source.id_type())];
        columns.extend(self.source.placement.as_ref().map(|placement| (placement.column(), self.key_type())));
        columns.dedup();
        let columns = columns.iter().flat_map(|(names, id_type)| id_type.names(names).zip(id_type.parts()));
        let columns: Vec<_> = columns.collect();
        for &(column, &said) in &columns {
            let is = self.table.column_type(column)?;
            ensure!(is == said, "`{column}` is a {is} in ClickHouse, but a {said} in the source");
        }
        Ok(columns.iter().map(|(column, id_type)| format!("`{column}` is a {id_type}")).collect::<Vec<_>>().join(", "))
    }

    /// Each node has its own idea of the cluster, and any of them may take an INSERT.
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
            // Without a key, only their number counts.
            let agree = if self.source.placement.is_some() { weights == said } else { weights.len() == said.len() };
            ensure!(agree, "the cluster `{cluster}` has {weights:?} on {node}, but `shard_weights` is {said:?}");
        }
        Ok(format!("{:?} in the cluster `{cluster}`", self.table.weights))
    }

    fn key(&self) -> Result<String> {
        let Some(own) = &self.source.placement else {
            let is_per_shard = self.source.engine.is_per_shard();
            return Ok(
                if is_per_shard { "each shard has its own searcher" } else { "every shard gets every id" }.into()
            );
        };
        let Definition { database, name, engine_full } = &self.table.definition;
        let row = format!("system.tables WHERE database = {} AND name = {}", literal(database), literal(name));
        let mut seen = vec![(self.nodes.server.url.to_string(), engine_full.clone())];
        seen.extend(self.nodes.ask("engine_full", &row)?);
        for (node, engine_full) in seen {
            let there = Definition { database: database.clone(), name: name.clone(), engine_full };
            // A table without a key takes no INSERT, so its rows alone can tell.
            if let Some(key) = there.key().filter(|&key| !own.has_key(key)) {
                bail!("{} is sharded by `{key}` on {node}, but `sharding_key` is `{}`", there.full_name(), own.key());
            }
        }
        Ok(own.key())
    }

    /// Tests the start of every part, since rows that went straight into a local table have parts of their own.
    fn placement(&self, placement: &Placement, sample: u64) -> Result<String> {
        let (table, shard) = (self.table.definition.sql_name(), placement.sql(|_, column| identifier(column)));
        let count = |condition: &str| {
            self.nodes.server.rows::<(u32, u64, u64)>(&format!(
                "SELECT toUInt32(shardNum()) AS clickwit_shard, count(), countIf({shard} != shardNum()) FROM {table}
                 WHERE {condition} GROUP BY clickwit_shard ORDER BY clickwit_shard {STRICT}"
            ))
        };
        let shards = match count(&format!("_part_offset < {sample}")) {
            // Only MergeTree has parts.
            Err(error) if error.to_string().contains("_part_offset") => count("1")?,
            shards => shards?,
        };
        let astray = shards.iter().filter(|(.., astray)| *astray > 0);
        let astray: Vec<_> =
            astray.map(|(shard, rows, astray)| format!("{astray} of {rows} on shard {shard}")).collect();
        ensure!(astray.is_empty(), "sampled rows lie on the wrong shard: {}", astray.join(", "));
        Ok(format!("{} sampled rows lie where the source says", shards.iter().map(|shard| shard.1).sum::<u64>()))
    }

    /// The whole chain at once. Only this shows a sharding field that disagrees with the rows.
    pub(super) fn check_search(&self, report: &Report, query: Option<&str>) {
        if matches!(self.source.layout(), Layout::Everywhere) {
            return;
        }
        let advice = "give `--query` a search that matches many rows";
        let Some(query) = query else {
            return report.note("search", &format!("to test the engine's ids against the rows too, {advice}"));
        };
        let columns: Vec<_> = self.source.id_type().names(&self.source.id_column).map(identifier).collect();
        let (function, id) =
            (sql::executable_function("ids", self.source), sql::value(self.source.id_type(), &columns));
        let ids =
            |shard: &str| format!("(SELECT arrayJoin({function}({}, {shard}, {})))", literal(query), sql::ALL_TIME);
        let count = |condition: &str| {
            let table = self.table.definition.sql_name();
            let matching = format!("SELECT count() FROM {table} WHERE {id} IN {}", ids(sql::ALL_SHARDS));
            self.nodes.server.one::<u64>(&format!("{matching} AND {condition} {STRICT}"))
        };
        let counts = count("1").and_then(|found| Ok((found, count(&format!("{id} NOT IN {}", ids("shardNum()")))?)));
        let mend = "see that the engine's sharding field, or each shard's searcher, agrees with the rows";
        match report.need("search", mend, counts) {
            Some((0, _)) => report.warn("search", "it matches no row, and so proves nothing", advice),
            Some((found, 0)) => report.ok("search", &format!("each shard gets the ids of its rows among {found}")),
            Some((found, lost)) => report.fault("search", &format!("{lost} of {found} matching rows are lost"), mend),
            None => {}
        }
    }

    /// On such a table the plain table function loses rows, and the guarded functions fail.
    pub(super) fn warn_of_other_tables(&self, report: &Report) {
        if self.table.definition.engine_full.contains("skip_unavailable_shards = 1") {
            let finding = "the table has `skip_unavailable_shards = 1`, so a shard that fails may be left out";
            report.warn("settings", finding, "remove it from the table's SETTINGS");
        }
        let Some(own) = &self.source.placement else { return };
        let others = self.nodes.server.rows::<Definition>(&format!(
            "SELECT database, name, engine_full FROM system.tables WHERE engine = 'Distributed'
             AND (database, name) IN (SELECT database, table FROM system.columns WHERE name = {}) ORDER BY 1, 2",
            literal(&self.source.id_column)
        ));
        let others = report.need("other tables", "grant this user SHOW TABLES and SHOW COLUMNS", others);
        for other in others.iter().flatten().filter(|other| other.full_name() != self.table.definition.full_name()) {
            let why = match other.key() {
                key if !key.is_some_and(|key| own.has_key(key)) => {
                    format!("is sharded by `{}`", key.unwrap_or("no key"))
                }
                _ if other.cluster_argument() != self.table.definition.cluster_argument() => {
                    "is on another cluster".into()
                }
                _ => continue,
            };
            let finding = format!("{} has `{}` too, but {why}", other.full_name(), self.source.id_column);
            report.warn("other tables", &finding, &format!("search it only with search_{}_all", self.source.name));
        }
    }
}
