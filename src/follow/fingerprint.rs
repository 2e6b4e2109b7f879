//! A table's fingerprint, which tells quickly whether anything about its rows has changed on any server.
//!
//! A round takes one before it reads anything, and saves it with its watermark. The index is current for a search if the
//! table still has that digest, or if the round began after the search by the servers' own clocks.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clickhouse::{RowOwned, RowRead};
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

/// The names that the queries need.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Place {
    table: Local,
    /// For a Distributed table, its cluster and the table that holds the rows.
    spread: Option<(String, Local)>,
    /// Whether the cluster has more nodes than one.
    has_others: bool,
}

/// The table on each server that is up.
pub(super) struct Sample {
    /// For each server, the same as [`Listing::digest`](super::parts::Listing::digest).
    parts: Vec<u64>,
    definitions: Vec<String>,
}

/// The time on each server that is up, as in [`Fingerprint::clocks`].
pub(super) struct Clocks(BTreeMap<u64, i64>);

impl Place {
    pub(super) fn of(table: &Table, nodes: &[Node]) -> Self {
        let spread = table.cluster.clone().map(|cluster| (cluster, table.local()));
        let has_others = nodes.len() > 1 || nodes.iter().any(Node::is_relayed);
        Self { table: table.definition.own(), spread, has_others }
    }

    pub(super) fn in_fingerprint(fingerprint: &Fingerprint) -> Option<Self> {
        serde_json::from_str(&fingerprint.place).ok()
    }

    /// Every search pays for this, and ClickHouse takes longer the more a query says. So these two are short, and run at once.
    pub(super) fn sample(&self, servers: &[Server]) -> Result<Sample> {
        let local = self.spread.as_ref().map_or(&self.table, |(_, local)| local).condition();
        let parts = format!(
            "SELECT groupBitXor({PART_DIGEST}) AS digest FROM system.parts WHERE {local} AND active AND rows > 0"
        );
        let definitions = match &self.spread {
            None => format!("SHOW CREATE TABLE {}", self.table.sql_name()),
            Some((cluster, _)) => format!(
                "SELECT toString((arraySort(groupArray(create_table_query)), (
                     SELECT groupArray((shard_num, host_name, port)) FROM system.clusters WHERE cluster = {}))) AS definitions
                 FROM system.tables WHERE {} OR {local}",
                literal(cluster),
                self.table.condition()
            ),
        };
        let (parts, definitions) = std::thread::scope(|scope| {
            let definitions = scope.spawn(|| self.ask_all(servers, &definitions));
            (self.ask_all(servers, &parts), definitions.join().expect("a query does not panic"))
        });
        let mut sample = Sample { parts: parts?, definitions: definitions? };
        sample.parts.sort_unstable();
        sample.definitions.sort_unstable();
        Ok(sample)
    }

    pub(super) fn clocks(&self, servers: &[Server]) -> Result<Clocks> {
        let select = "SELECT hostName() AS host, tcpPort() AS port, toUnixTimestamp64Micro(now64(6)) AS clock";
        // OpenSearch takes no number of 64 bits.
        let by_name = |(host, port, clock): (String, u16, i64)| {
            (XxHash3_64::oneshot_with_seed(port.into(), host.as_bytes()) >> 1, clock)
        };
        Ok(Clocks(self.ask_all(servers, select)?.into_iter().map(by_name).collect()))
    }

    /// The rows of `statement` from each server that is up. Whether those will do is for a round to find out.
    fn ask_all<T: RowOwned + RowRead + Send>(&self, servers: &[Server], statement: &str) -> Result<Vec<T>> {
        let statement = match &self.spread {
            Some((cluster, _)) if self.has_others && servers.len() == 1 => format!(
                "SELECT * FROM clusterAllReplicas({}, view({statement})) {STRICT}, skip_unavailable_shards = 1,
                     connections_with_failover_max_tries = 1",
                literal(cluster),
            ),
            _ => format!("{statement} {STRICT}, max_threads = 1"),
        };
        let (mut rows, mut failure) = (Vec::new(), anyhow!("no server answered"));
        for reply in parallel::map(PARALLEL, servers, |server| Ok(server.rows(&statement)))? {
            rows.extend(reply.map_err(|error| failure = error).unwrap_or_default());
        }
        if rows.is_empty() { Err(failure).context("cannot check the table for changes") } else { Ok(rows) }
    }
}

impl Sample {
    fn digest(&self) -> u64 {
        XxHash3_64::oneshot(format!("{:?} {:?}", self.parts, self.definitions).as_bytes()) >> 1
    }

    /// Whether the index holds the very state that this sample shows.
    pub(super) fn is_same_as(&self, round: &Fingerprint) -> bool {
        round.digest == Some(self.digest())
    }
}

impl Clocks {
    /// Whether the round began after these clocks were read.
    pub(super) fn are_before(&self, round: &Fingerprint) -> bool {
        self.0.iter().any(|(name, own)| round.clocks.get(name).is_some_and(|clock| clock >= own))
    }

    pub(super) fn share_a_server_with(&self, round: &Fingerprint) -> bool {
        self.0.keys().any(|name| round.clocks.contains_key(name))
    }
}

/// What a round finds before it reads anything.
pub(super) struct Outset {
    place: Place,
    sample: Sample,
    clocks: Clocks,
}

impl Outset {
    pub(super) fn take(place: &Place, servers: &[Server]) -> Result<Self> {
        Ok(Self { clocks: place.clocks(servers)?, sample: place.sample(servers)?, place: place.clone() })
    }

    pub(super) fn has_definitions_of(&self, other: &Self) -> bool {
        self.sample.definitions == other.sample.definitions
    }

    /// The fingerprint of a round that has nothing to do, if the table is still as the `last` one left it.
    pub(super) fn unchanged_since(&self, last: &Fingerprint) -> Option<Fingerprint> {
        self.sample.is_same_as(last).then(|| Fingerprint { clocks: self.clocks.0.clone(), ..last.clone() })
    }

    /// `listed` has for each shard the digest of the listing that the index reflects at the round's end, if there is one.
    /// `delay` is how far a replica that was read is behind the others.
    pub(super) fn fingerprint(&self, listed: &[Option<u64>], delay: Duration) -> Fingerprint {
        let was_sampled = |listed: &Option<u64>| listed.is_some_and(|listed| self.sample.parts.contains(&listed));
        Fingerprint {
            place: serde_json::to_string(&self.place).expect("a place is plain data"),
            digest: (delay.is_zero() && listed.iter().all(was_sampled)).then(|| self.sample.digest()),
            clocks: self.clocks.0.iter().map(|(&name, clock)| (name, clock - delay.as_micros() as i64)).collect(),
        }
    }
}
