//! The configuration file's keys, as written. `docs/configuration.md` describes each.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use humantime_serde::Serde;
use serde::Deserialize;

use super::follow::ConnectionTable;
use super::one_or_many::OneOrMany;
use super::{CoverColumn, Follow};
use crate::engine::{EngineName, Field};
use crate::http::Header;
use crate::id::IdType;
use crate::query::{Analysis, Synonyms, Syntax};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(default)]
    pub(super) cache: CacheTable,
    #[serde(default)]
    pub(super) log: LogTable,
    #[serde(default)]
    pub(super) limits: Limits,
    #[serde(default)]
    pub(super) source: BTreeMap<String, SourceTable>,
    #[serde(default)]
    pub(super) bridge: BridgeTable,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CacheTable {
    pub(crate) dir: PathBuf,
    pub(crate) max_size: ByteSize,
    #[serde(with = "humantime_serde")]
    pub(super) ttl: Duration,
    #[serde(with = "humantime_serde")]
    pub(super) stale: Duration,
}

impl Default for CacheTable {
    fn default() -> Self {
        Self {
            dir: "/var/cache/clickwit".into(),
            max_size: ByteSize::gib(10),
            ttl: Duration::from_secs(60),
            stale: Duration::ZERO,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LogTable {
    pub(super) file: Option<PathBuf>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// Searches that one host runs at once; further ones wait their turn.
    pub(crate) searches: std::num::NonZeroU16,
    /// How long a reader that has begun may take nothing before it is given up.
    #[serde(with = "humantime_serde")]
    pub(crate) reader_timeout: Duration,
    /// How long a process that ClickHouse keeps may go without a request before it is ended.
    #[serde(with = "humantime_serde")]
    pub(crate) idle_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            searches: const { std::num::NonZeroU16::new(16).unwrap() },
            reader_timeout: Duration::from_secs(15),
            idle_timeout: Duration::from_secs(120),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BridgeTable {
    #[serde(default)]
    pub(super) urls: Vec<String>,
    pub(super) token_file: Option<PathBuf>,
    pub(super) token_env: Option<String>,
    pub(super) ca_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SourceTable {
    pub(super) engine: EngineName,
    pub(super) url: Option<String>,
    pub(super) index: Option<String>,
    pub(super) path: Option<PathBuf>,
    pub(super) id_field: Option<OneOrMany<String>>,
    pub(super) id_type: Option<OneOrMany<IdType>>,
    pub(super) id_column: Option<OneOrMany<String>>,
    pub(super) sharding_key: Option<String>,
    pub(super) sharding_field: Option<OneOrMany<Field>>,
    pub(super) shard_weights: Option<Vec<u32>>,
    #[serde(default)]
    pub(super) cover: Vec<CoverColumn>,
    #[serde(default)]
    pub(super) read_with_final: bool,
    pub(super) table: Option<String>,
    pub(super) local_table: Option<String>,
    pub(super) key_database: Option<String>,
    pub(super) filter: Option<String>,
    #[serde(default)]
    pub(super) syntax: Syntax,
    #[serde(default)]
    pub(super) analysis: BTreeMap<String, Analysis>,
    #[serde(default)]
    pub(super) synonyms: Synonyms,
    pub(super) follow: Option<Follow>,
    pub(super) clickhouse: Option<ConnectionTable>,
    pub(super) purge_after: Option<Serde<Duration>>,
    pub(super) max_lag: Option<Serde<Duration>>,
    pub(super) max_ids: Option<u64>,
    pub(super) timeout: Option<Serde<Duration>>,
    pub(super) ttl: Option<Serde<Duration>>,
    pub(super) stale: Option<Serde<Duration>>,
    pub(super) time_field: Option<String>,
    pub(super) time_slice: Option<Serde<Duration>>,
    pub(super) settled_after: Option<Serde<Duration>>,
    pub(super) settled_ttl: Option<Serde<Duration>>,
    pub(super) username: Option<String>,
    pub(super) password_file: Option<PathBuf>,
    pub(super) password_env: Option<String>,
    pub(super) token_file: Option<PathBuf>,
    pub(super) token_env: Option<String>,
    pub(super) api_key_file: Option<PathBuf>,
    pub(super) api_key_env: Option<String>,
    pub(super) ca_file: Option<PathBuf>,
    #[serde(default)]
    pub(super) headers: BTreeMap<String, Header>,
    #[serde(default)]
    pub(super) allow_dsl: bool,
    #[serde(default)]
    pub(super) global_scores: bool,
    pub(super) key_prefix: Option<String>,
    #[serde(default)]
    pub(super) allow_prefix_queries: bool,
}
