//! Creating the index, and recognizing it.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use serde_json::{Map, Value as Json, json};

use super::Api;
use super::generations::FORMAT;
use crate::engine::elasticsearch::followed::RECORD;
use crate::engine::elasticsearch::reply::has_exception;
use crate::engine::writer::Fatal;
use crate::engine::writer::remote::definition;
use crate::http::Refusal;
use crate::query::Analysis;
use crate::query::loss::FLAGS;
use crate::schema::{BLOCK, HASH, Kind, PARTITION, SHARD, Schema};

/// Creates the index unless it exists, and refuses one that was not created for these fields. Says whether it has the latest
/// [`FORMAT`].
pub(super) fn prepare(api: &Api, schema: &Schema) -> Result<bool> {
    let name = &api.index;
    ensure!(!name.contains(['*', ',']), Fatal(format!("`follow` fills one index, and `{name}` is a pattern")));
    let read = || api.call(Method::GET, &["_mapping"], &[], None);
    let found = match read() {
        Err(error) if Refusal::is_not_found(&error) => {
            create(api, schema).with_context(|| format!("cannot create the index `{name}`"))?;
            read()?
        }
        found => found?,
    };
    let remedy = "delete it, or give the source another `index`";
    let indexes = found.as_object().into_iter().flat_map(Map::values);
    let has_flags = indexes.clone().all(|index| index["mappings"]["properties"][FLAGS].is_object());
    let is_latest = indexes.clone().all(|index| index["mappings"]["_meta"]["format"] == FORMAT);
    match Vec::from_iter(indexes.map(|index| &index["mappings"]["_meta"]["clickwit"]))[..] {
        [made_for] if *made_for == definition(schema) && has_flags => Ok(is_latest),
        [made_for] if *made_for == definition(schema) => {
            let flags = json!({"properties": {FLAGS: Analysis::Keyword.elasticsearch_field()}});
            let added = api.call(Method::PUT, &["_mapping"], &[], Some(&flags));
            added.map(|_| is_latest).with_context(|| format!("cannot add the field `{FLAGS}` to the index `{name}`"))
        }
        [Json::String(_)] => {
            bail!(Fatal(format!("the index `{name}` was created for other columns or types: {remedy}")))
        }
        _ => bail!(Fatal(format!("`clickwit follow` did not create the index `{name}`: {remedy}"))),
    }
}

fn create(api: &Api, schema: &Schema) -> Result<()> {
    let put = |map_type| api.call(Method::PUT, &[], &[], Some(&body(schema, map_type)));
    // OpenSearch and Elasticsearch each have their own type for a map, and cannot parse a mapping with the other's.
    let created = put("flat_object").or_else(|first| match has_exception(&first, "mapper_parsing_exception") {
        true => put("flattened").with_context(|| format!("with `flat_object`: {first}; with `flattened`")),
        false => Err(first),
    });
    match created {
        // The follower of another shard was quicker.
        Err(error) if !has_exception(&error, "resource_already_exists_exception") => Err(error),
        _ => Ok(()),
    }
}

fn body(schema: &Schema, map_type: &str) -> Json {
    let mut properties = Map::new();
    for field in &schema.columns {
        let mapping = match field.kind {
            Kind::Unsigned => json!({"type": "unsigned_long"}),
            Kind::Signed => json!({"type": "long"}),
            Kind::Float => json!({"type": "double"}),
            // `date_nanos` would refuse a time before 1970.
            Kind::Time => json!({"type": "date"}),
            Kind::Keyword | Kind::Uuid => Analysis::Keyword.elasticsearch_field(),
            Kind::Text => field.analysis.elasticsearch_field(),
            Kind::Map => json!({"type": map_type}),
        };
        properties.insert(field.name.clone(), mapping);
    }
    properties.extend([SHARD, PARTITION, BLOCK, HASH].map(|name| (name.to_owned(), json!({"type": "long"}))));
    properties.insert(FLAGS.to_owned(), Analysis::Keyword.elasticsearch_field());
    properties.insert(RECORD.to_owned(), json!({"type": "object", "enabled": false}));
    let texts = || schema.columns.iter().filter(|field| field.kind == Kind::Text);
    json!({
        "settings": {
            "analysis": Analysis::elasticsearch_settings(texts().map(|field| field.analysis)),
            "query.default_field": Vec::from_iter(texts().map(|field| &field.name)),
            "auto_expand_replicas": "0-1",
            // Each round that changes the index refreshes it.
            "refresh_interval": "1m",
        },
        "mappings": {
            "_meta": {"clickwit": definition(schema), "format": FORMAT},
            // ClickHouse has the rows, so the index need not store them.
            "_source": {"includes": [RECORD]},
            "dynamic": "strict",
            "properties": properties,
        },
    })
}
