//! One replica of one shard: how to query it, and what it says about its table.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use clickhouse::{Row, RowOwned, RowRead};
use serde::Deserialize;
use twox_hash::XxHash3_64;

use super::facts::Facts;
use super::fields::{Fields, READING};
use super::parts::{Listing, Part};
use crate::clickhouse::server::{ErrorCode, Server};
use crate::clickhouse::sql::literal;
use crate::clickhouse::table::{Local, Table};

/// With these settings, whatever the user's profile says, a query gives all of its current rows or fails. It does not queue
/// for long on a busy server, since the queries that fill that server may be searches that wait for this one.
pub(super) const STRICT: &str =
    "SETTINGS queue_max_wait_ms = 500, skip_unavailable_shards = 0, use_query_cache = 0, read_overflow_mode = 'throw',
    result_overflow_mode = 'throw', timeout_overflow_mode = 'throw', set_overflow_mode = 'throw',
    read_overflow_mode_leaf = 'throw', group_by_overflow_mode = 'throw', limit = 0, offset = 0, final = 0,
    apply_deleted_mask = 1, precise_float_parsing = 1";
/// The SQL of [`Facts::identity`], for a row of `system.tables`.
const IDENTITY: &str = "toString((hostName(), tcpPort(), serverUUID(), uuid, data_paths,
    toUInt32(metadata_modification_time), cityHash64(create_table_query)))";
/// The SQL for what a row of `system.parts` adds to [`Listing::digest`].
pub(super) const PART_DIGEST: &str = "cityHash64(name, hash_of_all_files)";
/// The SQL of [`Part::expires`].
const EXPIRES: &str =
    "toUInt32(arrayMin(arrayFilter(time -> time > 0, arrayPushBack(rows_where_ttl_info.min, delete_ttl_info_min))))";
/// How often the parts are listed before it is an error that a table with rows has none.
const MAX_LISTINGS: u32 = 5;

#[derive(Clone)]
pub(super) struct Node<'a> {
    pub(super) shard: u32,
    pub(super) name: String,
    server: &'a Server,
    /// Set if `server` passes queries on to this node: the cluster's name, and the node's place among all its replicas.
    relay: Option<(String, usize)>,
    /// A query that is part of each statement, and fails it unless the expected server and table answer.
    proof: Option<String>,
}

/// A row of `system.parts`.
#[derive(Row, Deserialize)]
struct Listed {
    name: String,
    partition_id: String,
    first: u64,
    last: u64,
    version: u64,
    rows: u64,
    hash_of_all_files: String,
    hides: bool,
    expires: u32,
    digest: u64,
}

/// A query that fails unless there is a row in `rows`, which is what follows FROM.
fn proof(rows: &str) -> String {
    let failure = "another server answered, or the table was detached or altered meanwhile. If `--clickhouse` is a load \
                   balancer, give the address of a node instead";
    format!("SELECT throwIf(count() = 0, {}) FROM {rows}", literal(failure))
}

/// The texts as a list in SQL.
pub(super) fn literals<'t>(texts: impl IntoIterator<Item = &'t String>) -> String {
    Vec::from_iter(texts.into_iter().map(|text| literal(text))).join(", ")
}

/// [`Part::files`] for a part's `hash_of_all_files`.
pub(super) fn files_hash(listed: &str) -> u64 {
    XxHash3_64::oneshot(listed.as_bytes())
}

impl<'a> Node<'a> {
    /// The replicas of all shards. A single server passes queries on to the others. Several are each read directly.
    pub(super) fn all(servers: &'a [Server], table: &Table) -> Result<Vec<Self>> {
        let direct = |shard, server: &'a Server| {
            // Behind one address there may be the servers of several shards.
            let own =
                |cluster| format!("system.clusters WHERE cluster = {cluster} AND shard_num = {shard} AND is_local");
            let proof = table.cluster.as_deref().map(|cluster| proof(&own(literal(cluster))));
            Self { shard, name: server.url.to_string(), server, relay: None, proof }
        };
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
            nodes.push(Self { shard, name, server, relay: Some((cluster.clone(), place)), proof: None });
        }
        Ok(nodes)
    }

    /// Whether its queries pass through another node.
    pub(super) fn is_relayed(&self) -> bool {
        self.relay.is_some()
    }

    /// This node, for as long as it is the server that gave `facts` and has the same table. Part names and block numbers
    /// mean nothing beyond that.
    pub(super) fn pinned(&self, table: &Local, facts: &Facts) -> Self {
        let same = format!("system.tables WHERE {} AND {IDENTITY} = {}", table.condition(), literal(&facts.identity));
        Self { proof: Some(proof(&same)), ..self.clone() }
    }

    /// A statement that runs `select` on this node alone.
    fn statement(&self, select: &str) -> String {
        let select = match &self.proof {
            Some(proof) => &format!("SELECT * FROM ({select}) WHERE ({proof}) = 0"),
            None => select,
        };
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

    /// No rows if the user lacks the grant. It is for queries whose answer only saves work.
    pub(super) fn rows_if_granted<T: RowOwned + RowRead>(&self, select: &str) -> Result<Vec<T>> {
        match self.rows(select) {
            Err(error) if ErrorCode::of(&error) == Some(ErrorCode::ACCESS_DENIED) => Ok(Vec::new()),
            rows => rows,
        }
    }

    pub(super) fn stream(&self, select: &str, take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.server.stream(&self.statement(select), "RowBinary", take)
    }

    pub(super) fn facts(&self, table: &Local, fields: &Fields) -> Result<Facts> {
        let names = literals(fields.all.iter().map(|field| &field.column));
        let found = self.rows::<Facts>(&format!(
            "SELECT engine, engine_full, create_table_query, sorting_key, ifNull(t.total_rows, 0) AS total_rows,
                 {IDENTITY} AS identity, c.copied AS copied, c.columns AS columns,
                 toInt64(toUInt32(now())) - toInt64(uptime()) AS started
             FROM (SELECT * FROM system.tables WHERE {0}) AS t CROSS JOIN (
                 SELECT toString(arraySort(groupArrayIf((name, type, default_expression), name IN ({names})))) AS copied,
                     arraySort(groupArray((name, type, default_expression, toBool(is_in_sorting_key)))) AS columns
                 FROM system.columns WHERE {0}) AS c",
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

    /// The table's parts that have rows. This reads none of their data.
    pub(super) fn parts(&self, table: &Local, facts: &Facts, fields: &Fields) -> Result<Listing> {
        for _ in 0..MAX_LISTINGS {
            let listing = self.listing(table, facts, fields, "active")?;
            // A table that is detached at that very moment has no parts and gives no error, so only the table itself
            // can say that it is empty.
            let any_row = format!("SELECT toUInt8(1) AS clickwit_row FROM {} LIMIT 1", table.sql_name());
            if !listing.parts.is_empty() || self.rows::<u8>(&any_row)?.is_empty() {
                return Ok(listing);
            }
        }
        bail!("{} has rows, but system.parts shows this user none of its parts", table.sql_name())
    }

    /// The parts with rows that meet `condition`.
    pub(super) fn listing(&self, table: &Local, facts: &Facts, fields: &Fields, condition: &str) -> Result<Listing> {
        let expires = if facts.folds_rows() { EXPIRES } else { "toUInt32(0)" };
        let listed = self.rows::<Listed>(&format!(
            "SELECT name, partition_id, toUInt64(min_block_number) AS first, toUInt64(max_block_number) AS last,
                 toUInt64(data_version) AS version, rows, hash_of_all_files, toBool(has_lightweight_delete) AS hides,
                 {expires} AS expires, {PART_DIGEST} AS digest
             FROM system.parts WHERE {} AND {condition} AND rows > 0",
            table.condition()
        ))?;
        let digest = listed.iter().fold(0, |all, part| all ^ part.digest);
        // A lightweight UPDATE leaves a partition's parts as they are, and adds one to `patch-HASH-PARTITION`.
        let (patch_parts, own): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|part| part.partition_id.starts_with("patch-"));
        let harmless = if patch_parts.is_empty() { Vec::new() } else { self.harmless_patches(table, facts, fields)? };
        let mut patches = HashMap::<&str, u64>::new();
        for patch in patch_parts.iter().filter(|patch| !harmless.contains(&patch.name)) {
            if let Some(patched) = patch.partition_id.splitn(3, '-').nth(2) {
                *patches.entry(patched).or_default() ^= XxHash3_64::oneshot(patch.name.as_bytes());
            }
        }
        let definitions = facts.definitions(fields);
        let parts = own.into_iter().map(
            |Listed { name, partition_id, first, last, version, rows, hash_of_all_files, hides, expires, .. }| {
                let patches = patches.get(&partition_id[..]).copied();
                Part {
                    name,
                    partition: partition_id,
                    first,
                    last,
                    version,
                    rows,
                    files: files_hash(&hash_of_all_files),
                    overlay: XxHash3_64::oneshot_with_seed(patches.unwrap_or(0), definitions.as_bytes()),
                    patched_version: if patches.is_some() { version } else { 0 },
                    reading: READING,
                    span: None,
                    expires,
                    may_hide_rows: hides || patches.is_some(),
                }
            },
        );
        Ok(Listing { parts: parts.collect(), digest })
    }

    /// The names of the patches that change no watched column. A patch may hold the sorting key, but cannot change it.
    fn harmless_patches(&self, table: &Local, facts: &Facts, fields: &Fields) -> Result<Vec<String>> {
        self.rows_if_granted(&format!(
            "SELECT name FROM system.parts_columns WHERE {} AND active AND startsWith(partition_id, 'patch-')
             GROUP BY name HAVING countIf(column IN ({})) = 0",
            table.condition(),
            literals(facts.watched(fields).iter().filter(|name| !facts.is_in_sorting_key(name)))
        ))
    }
}
