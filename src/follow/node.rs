//! One replica of one shard: how to query it, and what it says about its table.

use anyhow::{Context, Result, ensure};
use clickhouse::{Row, RowOwned, RowRead};
use serde::Deserialize;
use twox_hash::XxHash3_64;

use super::fields::Fields;
use super::parts::Part;
use crate::clickhouse::server::{ErrorCode, Server};
use crate::clickhouse::sql::literal;
use crate::clickhouse::table::{Local, Table, folds_rows};

/// With these settings, whatever the user's profile says, a query gives all of its current rows or fails.
const STRICT: &str = "SETTINGS skip_unavailable_shards = 0, use_query_cache = 0, read_overflow_mode = 'throw',
    result_overflow_mode = 'throw', timeout_overflow_mode = 'throw', set_overflow_mode = 'throw',
    read_overflow_mode_leaf = 'throw', group_by_overflow_mode = 'throw', limit = 0, offset = 0, final = 0,
    precise_float_parsing = 1";

pub(super) struct Node<'a> {
    pub(super) shard: u32,
    pub(super) name: String,
    server: &'a Server,
    /// Set if `server` passes queries on to this node: the cluster's name, and the node's place among all its replicas.
    relay: Option<(String, usize)>,
}

/// A replica's table at one moment.
#[derive(Row, Deserialize)]
pub(super) struct Facts {
    pub(super) engine: String,
    pub(super) engine_full: String,
    create_table_query: String,
    pub(super) sorting_key: String,
    pub(super) total_rows: u64,
    /// Changes when the table is made anew or altered.
    pub(super) identity: String,
    /// Changes with the type or the expression of a column that is copied.
    columns: String,
    /// When the server started, in Unix seconds, give or take one.
    pub(super) started: i64,
}

impl Facts {
    pub(super) fn folds_rows(&self) -> bool {
        folds_rows(&self.engine_full)
    }

    /// Whether a merge can change values: by the TTL of a column, or by a TTL that groups rows.
    pub(super) fn merges_change_values(&self) -> bool {
        let ttls = |text: &str| text.matches(" TTL ").count();
        ttls(&self.create_table_query) > ttls(&self.engine_full) || self.engine_full.contains(" GROUP BY ")
    }
}

impl<'a> Node<'a> {
    /// The replicas of all shards. A single server passes queries on to the others. Several are each read directly.
    pub(super) fn all(servers: &'a [Server], table: &Table) -> Result<Vec<Self>> {
        let direct = |shard, server: &'a Server| Self { shard, name: server.url.to_string(), server, relay: None };
        let Some(cluster) = &table.cluster else { return Ok(servers.iter().map(|server| direct(1, server)).collect()) };
        let replicas = |server: &Server| {
            server.rows::<(u32, String, bool)>(&format!(
                "SELECT toUInt32(shard_num), concat(host_name, ':', toString(port)), toBool(is_local)
                 FROM system.clusters WHERE cluster = {} ORDER BY shard_num, replica_num",
                literal(cluster)
            ))
        };
        let [server] = servers else {
            // A shard that is left without a replica is reported when its turn comes.
            let own_shard = |server| Some(replicas(server).ok()?.into_iter().find(|(.., is_local)| *is_local)?.0);
            return Ok(servers.iter().filter_map(|server| Some(direct(own_shard(server)?, server))).collect());
        };
        let replicas = replicas(server)?;
        if let [(shard, _, true)] = replicas[..] {
            return Ok(vec![direct(shard, server)]);
        }
        let mut nodes: Vec<Self> = Vec::new();
        for (place, (shard, name, _)) in replicas.into_iter().enumerate() {
            let is_new = nodes.iter().all(|node| node.name != name);
            ensure!(is_new, "{name} is in the cluster `{cluster}` twice, so its rows cannot be told apart by shard");
            nodes.push(Self { shard, name, server, relay: Some((cluster.clone(), place)) });
        }
        Ok(nodes)
    }

    /// A statement that runs `select` on this node alone.
    fn statement(&self, select: &str) -> String {
        let Some((cluster, place)) = &self.relay else { return format!("{select} {STRICT}") };
        // This function makes each replica a shard, and a condition on its sharding key then picks one.
        format!(
            "SELECT * EXCEPT clickwit_node FROM clusterAllReplicas({},
                 view(SELECT *, materialize(toUInt32({place})) AS clickwit_node FROM ({select})), clickwit_node)
             WHERE clickwit_node = {place}
             {STRICT}, optimize_skip_unused_shards = 1, force_optimize_skip_unused_shards = 1",
            literal(cluster)
        )
    }

    pub(super) fn rows<T: RowOwned + RowRead>(&self, select: &str) -> Result<Vec<T>> {
        self.server.rows(&self.statement(select)).map_err(|error| match ErrorCode::of(&error) {
            Some(ErrorCode::ACCESS_DENIED) if self.relay.is_some() => error.context(
                "this user lacks a grant; if that is REMOTE, you can instead give each node's address with `--clickhouse`",
            ),
            _ => error,
        })
    }

    pub(super) fn stream(&self, select: &str, take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.server.stream(&self.statement(select), take)
    }

    pub(super) fn facts(&self, table: &Local, fields: &Fields) -> Result<Facts> {
        let names = Vec::from_iter(fields.all.iter().map(|field| literal(&field.column))).join(", ");
        let found = self.rows::<Facts>(&format!(
            "SELECT engine, engine_full, create_table_query, sorting_key, ifNull(t.total_rows, 0) AS total_rows,
                 toString((uuid, data_paths, toUInt32(metadata_modification_time))) AS identity, c.columns AS columns,
                 toInt64(toUInt32(now())) - toInt64(uptime()) AS started
             FROM (SELECT * FROM system.tables WHERE {0}) AS t CROSS JOIN (
                 SELECT toString(arraySort(groupArray((name, type, default_expression)))) AS columns
                 FROM system.columns WHERE {0} AND name IN ({names})) AS c",
            table.condition()
        ))?;
        let facts = found.into_iter().next().with_context(|| format!("it has no table {}", table.sql_name()))?;
        ensure!(
            facts.engine.ends_with("MergeTree"),
            "{} has the engine {}, and only MergeTree tables can be followed",
            table.sql_name(),
            facts.engine
        );
        Ok(facts)
    }

    /// For how many seconds inserts into other replicas have been waiting to be fetched. Only a Replicated table knows.
    pub(super) fn delay(&self, table: &Local, facts: &Facts) -> Result<Option<u64>> {
        if !facts.engine.starts_with("Replicated") {
            return Ok(None);
        }
        let found = self.rows::<(u64, bool)>(&format!(
            "SELECT toUInt64(absolute_delay + (inserts_in_queue > 0)) AS delay, toBool(is_readonly) AS is_cut_off
             FROM system.replicas WHERE {}",
            table.condition()
        ))?;
        let &(delay, is_cut_off) = found.first().context("its table is not in system.replicas")?;
        ensure!(!is_cut_off, "its table is read-only, so it cannot tell what the other replicas have");
        Ok(Some(delay))
    }

    /// The table's parts that have rows. This reads none of their data.
    pub(super) fn parts(&self, table: &Local, facts: &Facts) -> Result<Vec<Part>> {
        let listed = self.rows::<(String, String, u64, u64, u64, u64, String, bool)>(&format!(
            "SELECT name, partition_id, toUInt64(min_block_number) AS first, toUInt64(max_block_number) AS last,
                 toUInt64(data_version) AS version, rows, hash_of_all_files, toBool(has_lightweight_delete) AS hides
             FROM system.parts WHERE {} AND active AND rows > 0",
            table.condition()
        ))?;
        // A lightweight UPDATE leaves a partition's parts as they are, and adds one to `patch-HASH-PARTITION`.
        let mut patches = std::collections::HashMap::<&str, u64>::new();
        for (name, partition, ..) in &listed {
            if let Some((_, patched)) = partition.strip_prefix("patch-").and_then(|rest| rest.split_once('-')) {
                *patches.entry(patched).or_default() ^= XxHash3_64::oneshot(name.as_bytes());
            }
        }
        let own = listed.iter().filter(|(_, partition, ..)| !partition.starts_with("patch-"));
        let parts = own.map(|(name, partition, first, last, version, rows, files, hides)| {
            let patches = patches.get(&partition[..]).copied();
            Part {
                name: name.clone(),
                partition: partition.clone(),
                first: *first,
                last: *last,
                version: *version,
                rows: *rows,
                files: XxHash3_64::oneshot(files.as_bytes()),
                overlay: XxHash3_64::oneshot_with_seed(patches.unwrap_or(0), facts.columns.as_bytes()),
                may_hide_rows: *hides || patches.is_some(),
            }
        });
        Ok(parts.collect())
    }
}
