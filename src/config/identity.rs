//! What makes two sources the same, for the cache and for a bridge.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use twox_hash::XxHash3_64;

use super::Source;
use crate::engine::{Backend, Settings};
use crate::sharding::Placement;

impl Source {
    /// The settings on which a host and its bridge must agree, by their names in the configuration. Addresses,
    /// credentials and limits may differ between hosts.
    pub(crate) fn shared_settings(&self) -> BTreeMap<String, Value> {
        // Every field is named, so that a new one does not compile until it has been considered here.
        let Self {
            engine,
            weights,
            placement,
            follow,
            id_column,
            cover,
            max_lag,
            clickhouse: _,
            reaches_clickhouse: _,
            purge_after: _,
            max_ids: _,
            name: _,
            unknown_key: _,
            table: _,
            local_table: _,
            key_database: _,
            timeout: _,
            ttl: _,
            stale: _,
            time_slice: _,
            settled: _,
        } = self;
        let Settings { backend, id, sharding_field, time_field, filter, syntax, analysis, synonyms } = engine;
        let key_prefix = if let Backend::Redisearch(own) = backend { own.key_prefix.as_ref() } else { None };
        let shared = [
            ("engine", json!(engine.name())),
            ("index", json!(engine.endpoint().map(|endpoint| &endpoint.index))),
            ("id_field", json!(id.name)),
            ("id_type", json!(id.id_type)),
            // The sharding key names columns, so with several it matters which column of the id each of them is.
            ("id_column", json!((id.columns().count() > 1 && placement.is_some()).then_some(id_column))),
            ("sharding_key", json!(placement.as_ref().map(Placement::key))),
            ("sharding_field", json!(sharding_field)),
            ("shard_weights", json!(weights)),
            ("{shard}", json!(engine.is_per_shard())),
            ("filter", json!(filter)),
            ("time_field", json!(time_field)),
            ("key_prefix", json!(key_prefix)),
            ("global_scores", json!(matches!(backend, Backend::Elasticsearch(own) if own.global_scores))),
            ("syntax", json!(syntax)),
            ("analysis", json!(analysis)),
            ("synonyms", json!(synonyms)),
            ("max_lag", json!(max_lag.map(|lag| humantime::format_duration(lag).to_string()))),
            ("cover", json!(cover.columns)),
            ("follow", json!(follow)),
        ];
        shared.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// A hash of every setting that can change an answer. Each key of the cache has it.
    pub(crate) fn definition(&self) -> u64 {
        let settings = (self.shared_settings(), &self.engine.backend, self.max_ids);
        XxHash3_64::oneshot(&serde_json::to_vec(&settings).expect("settings are plain data"))
    }
}
