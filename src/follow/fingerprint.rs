//! A table's fingerprint: one quick query that tells whether anything about its rows has changed, on any server.
//!
//! A round takes one before it reads anything, and saves it with its watermark. A search takes one too. The index is
//! current for that search if both have the same digest, or if the round's was taken later by the servers' own clocks.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::node::{Node, PART_DIGEST, STRICT};
use crate::clickhouse::server::Server;
use crate::clickhouse::sql::literal;
use crate::clickhouse::table::{Local, Table};
use crate::engine::watermark::Fingerprint;
use crate::parallel;

/// How many servers are asked at once, where each has an address of its own.
const PARALLEL: usize = 16;

/// The names that the query needs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Place {
    table: Local,
    /// For a Distributed table, its cluster and the table that holds the rows.
    spread: Option<(String, Local)>,
    /// Whether the cluster has more nodes than one.
    has_others: bool,
}

/// What one query has found.
pub(super) struct Sample {
    place: Place,
    /// By a hash of each server's name.
    servers: BTreeMap<u64, State>,
}

#[derive(Clone, Copy, Default)]
struct State {
    /// In microseconds.
    clock: i64,
    /// The same as [`Listing::digest`](super::parts::Listing::digest).
    parts: u64,
    definitions: u64,
}

impl Place {
    pub(super) fn of(table: &Table, nodes: &[Node]) -> Self {
        let spread = table.cluster.clone().map(|cluster| (cluster, table.local()));
        let has_others = nodes.len() > 1 || nodes.iter().any(Node::is_relayed);
        Self { table: table.definition.own(), spread, has_others }
    }

    pub(super) fn in_fingerprint(fingerprint: &Fingerprint) -> Option<Self> {
        serde_json::from_str(&fingerprint.place).ok()
    }

    /// Leaves out the servers that are down. Whether the others will do is for a round to find out.
    pub(super) fn sample(&self, servers: &[Server]) -> Result<Sample> {
        let statement = match &self.spread {
            Some((cluster, _)) if self.has_others && servers.len() == 1 => format!(
                "SELECT * FROM clusterAllReplicas({}, view({})) {STRICT}, skip_unavailable_shards = 1,
                     connections_with_failover_max_tries = 1",
                literal(cluster),
                self.select()
            ),
            _ => format!("{} {STRICT}", self.select()),
        };
        let replies = parallel::map(PARALLEL, servers, |server| Ok(server.rows::<(String, i64, u64)>(&statement)))?;
        let (mut found, mut failure) = (BTreeMap::<u64, State>::new(), anyhow!("no server answered"));
        for reply in replies {
            for (name, clock, digest) in reply.map_err(|error| failure = error).unwrap_or_default() {
                // OpenSearch takes no greater number.
                let state = found.entry(XxHash3_64::oneshot(name.as_bytes()) >> 1).or_default();
                *(if clock == 0 { &mut state.parts } else { &mut state.definitions }) = digest;
                state.clock = state.clock.max(clock);
            }
        }
        let sample = (!found.is_empty()).then(|| Sample { place: self.clone(), servers: found });
        sample.ok_or(failure).context("cannot check the table for changes")
    }

    /// A query for two rows. The one with the time is about the definitions, and the other about the parts.
    fn select(&self) -> String {
        let server = "concat(hostName(), ':', toString(tcpPort())) AS clickwit_server";
        let (table, local) = (&self.table, self.spread.as_ref().map_or(&self.table, |(_, local)| local));
        let (mut tables, mut digest) =
            (table.condition(), "groupBitXor(cityHash64(toString(uuid), create_table_query))".to_owned());
        if let Some((cluster, _)) = &self.spread {
            tables = format!("{tables} OR {}", local.condition());
            digest = format!(
                "bitXor({digest}, assumeNotNull((SELECT groupBitXor(cityHash64(shard_num, host_name, port))
                     FROM system.clusters WHERE cluster = {})))",
                literal(cluster)
            );
        }
        format!(
            "SELECT {server}, toInt64(0) AS clickwit_clock, groupBitXor({PART_DIGEST}) AS clickwit_digest
             FROM system.parts WHERE {} AND active AND rows > 0
             UNION ALL SELECT {server}, toUnixTimestamp64Micro(now64(6)), {digest} FROM system.tables WHERE {tables}",
            local.condition()
        )
    }
}

impl Sample {
    fn digest(&self) -> u64 {
        let words = self.servers.iter().flat_map(|(&name, state)| [name, state.parts, state.definitions]);
        XxHash3_64::oneshot(bytemuck::cast_slice(&Vec::from_iter(words.map(u64::to_le)))) >> 1
    }

    /// The fingerprint of a round that began with this sample. `listed` has for each shard the digest of the listing that
    /// the index now reflects, if there is one. `delay` is how far a replica that was read is behind the others.
    pub(super) fn fingerprint(&self, listed: &[Option<u64>], delay: Duration) -> Fingerprint {
        let was_sampled = |listed: &Option<u64>| self.servers.values().any(|state| Some(state.parts) == *listed);
        Fingerprint {
            place: serde_json::to_string(&self.place).expect("a place is plain data"),
            digest: (delay.is_zero() && listed.iter().all(was_sampled)).then(|| self.digest()),
            clocks: self.servers.iter().map(|(&name, state)| (name, state.clock - delay.as_micros() as i64)).collect(),
        }
    }

    /// Whether the index holds the very state that this sample shows.
    pub(super) fn is_same_as(&self, round: &Fingerprint) -> bool {
        round.digest == Some(self.digest())
    }

    /// Whether the round began after this sample was taken.
    pub(super) fn is_before(&self, round: &Fingerprint) -> bool {
        self.servers.iter().any(|(name, state)| round.clocks.get(name).is_some_and(|&clock| clock >= state.clock))
    }

    pub(super) fn shares_a_server_with(&self, round: &Fingerprint) -> bool {
        self.servers.keys().any(|name| round.clocks.contains_key(name))
    }
}
