//! What makes two sources the same, for the cache, for a bridge, and for installed SQL.
//!
//! Entries on disk, running bridges and installed SQL all hold values that were derived here. So the settings of the
//! first release keep their order and spelling, and a later setting counts only where it is set.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};
use twox_hash::{XxHash3_64, XxHash32};

use super::Source;
use crate::engine::{Backend, EngineName, Field, Settings};
use crate::http::Access;
use crate::query::Syntax;
use crate::sharding::Placement;

pub(crate) struct Identity {
    /// A hash of every setting that can change an answer. It is part of each key of the cache.
    pub(crate) definition: u64,
    /// A hash of the settings that decide which ids a shard gets, and in which type.
    pub(crate) fingerprint: u32,
    /// The settings on which a host and its bridge must agree, by their names in the configuration.
    pub(crate) shared: BTreeMap<String, Value>,
    /// Whether a bridge of the first release knows all of `shared`.
    pub(crate) is_first_release: bool,
}

/// The engine's settings, as the first release hashed them.
#[derive(Serialize)]
struct FirstRelease<'a> {
    kind: EngineName,
    url: Option<&'a str>,
    index: &'a str,
    path: Option<&'a Path>,
    access: Access,
    id: &'a Field,
    sharding_field: &'a Option<Field>,
    time_field: &'a Option<String>,
    filter: &'a Option<String>,
    allow_dsl: bool,
    global_scores: bool,
    key_prefix: Option<&'a str>,
    allow_prefix_queries: bool,
}

impl Source {
    pub(crate) fn identity(&self) -> Identity {
        // Every field is named, so that a new one does not compile until it has been considered here.
        let Self {
            engine,
            weights,
            placement,
            max_ids,
            follow,
            name: _,
            id_column,
            unknown_key: _,
            cover,
            table: _,
            timeout: _,
            ttl: _,
            stale: _,
            time_slice: _,
            settled: _,
            max_lag,
        } = self;
        let Settings { backend, id, sharding_field, time_field, filter, syntax, analysis } = engine;
        let endpoint = engine.endpoint();
        let elasticsearch = if let Backend::Elasticsearch(own) = backend { Some(own) } else { None };
        let redisearch = if let Backend::Redisearch(own) = backend { Some(own) } else { None };
        let first = FirstRelease {
            kind: engine.name(),
            url: endpoint.and_then(|endpoint| endpoint.url.as_deref()),
            index: endpoint.map_or("", |endpoint| &endpoint.index),
            path: engine.path(),
            access: endpoint.map(|endpoint| endpoint.access.clone()).unwrap_or_default(),
            id,
            sharding_field,
            time_field,
            filter,
            allow_dsl: elasticsearch.is_some_and(|own| own.allow_dsl),
            global_scores: elasticsearch.is_some_and(|own| own.global_scores),
            key_prefix: redisearch.and_then(|own| own.key_prefix.as_deref()),
            allow_prefix_queries: redisearch.is_some_and(|own| own.allow_prefix_queries),
        };
        let columns = (id.columns().count() > 1 && placement.is_some()).then_some(id_column);
        let later = [
            (*syntax != Syntax::default()).then(|| ("syntax", json!(syntax))),
            (!analysis.is_empty()).then(|| ("analysis", json!(analysis))),
            max_lag.map(|lag| ("max_lag", json!(humantime::format_duration(lag).to_string()))),
            // The key names columns, so with several it matters which part of the id each of them is.
            columns.map(|columns| ("id_column", json!(columns))),
            (!cover.columns.is_empty()).then(|| ("cover", json!(cover.columns))),
            follow.as_ref().map(|follow| ("follow", json!(follow))),
        ];
        let later: Vec<(&str, Value)> = later.into_iter().flatten().collect();

        let key = placement.as_ref().map(Placement::key);
        let mut hashed = to_json(&(&first, &key, weights, max_ids));
        hashed.extend(later.iter().flat_map(to_json));
        let key_type = sharding_field.as_ref().map(|field| field.id_type);
        let mut placing = to_json(&(id.id_type, &key, key_type, weights));
        placing.extend(columns.iter().flat_map(to_json));
        // Addresses, credentials and limits may differ between hosts.
        let shared = [
            ("engine", json!(first.kind)),
            ("index", json!(first.index)),
            ("id_field", json!(id.name)),
            ("id_type", json!(id.id_type)),
            ("sharding_key", json!(key)),
            ("sharding_field", json!(sharding_field)),
            ("shard_weights", json!(weights)),
            ("{shard}", json!(engine.is_per_shard())),
            ("filter", json!(filter)),
            ("time_field", json!(time_field)),
            ("key_prefix", json!(first.key_prefix)),
            ("global_scores", json!(first.global_scores.then_some(true))),
        ];
        Identity {
            definition: XxHash3_64::oneshot(&hashed),
            fingerprint: XxHash32::oneshot(0, &placing),
            is_first_release: later.is_empty(),
            shared: shared.into_iter().chain(later).map(|(name, value)| (name.to_owned(), value)).collect(),
        }
    }
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("settings are plain data")
}
