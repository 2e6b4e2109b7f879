//! Creating the index and the one for its records, and recognizing them.

use anyhow::{Context, Result, bail};
use reqwest::Method;
use serde_json::{Value as Json, json};

use super::BATCH_TAG;
use crate::engine::Settings;
use crate::engine::quickwit::followed::{metadata, records_index, uid};
use crate::engine::quickwit::words::SPACES;
use crate::engine::writer::Fatal;
use crate::engine::writer::remote::definition;
use crate::engine::writer::texts::Texts;
use crate::http::Client;
use crate::query::loss::FLAGS;
use crate::query::{Analysis, Syntax};
use crate::schema::{BLOCK, HASH, Kind, PARTITION, SHARD, Schema};

/// The field whose description says what an index was created for.
const MARKED: &str = "clickwit_definition";

pub(super) struct Prepared {
    pub(super) uid: String,
    pub(super) is_new: bool,
    /// Whether it has the field [`FLAGS`], which Quickwit 0.8 cannot add to an index.
    pub(super) has_flags: bool,
    /// Whether it takes text that is [cut into words](crate::engine::quickwit::words) already.
    pub(super) is_spaced: bool,
    pub(super) texts: Texts,
}

pub(super) fn prepare(client: &Client, name: &str, schema: &Schema, settings: &Settings) -> Result<Prepared> {
    let config = config(schema, settings.time_field.as_deref(), settings.syntax == Syntax::Portable)?;
    let index = ensure_index(client, name, config, &definition(schema))?;
    ensure_index(client, &records_index(name), records_config(), "records")?;
    Ok(index)
}

fn ensure_index(client: &Client, name: &str, mut config: Json, purpose: &str) -> Result<Prepared> {
    let mut is_new = false;
    let found = match metadata(client, name)? {
        Some(found) => found,
        None => {
            // Quickwit 0.9 reads this version of a configuration too.
            (config["version"], config["index_id"]) = (json!("0.8"), json!(name));
            let mark = json!({"name": MARKED, "type": "u64", "description": purpose});
            config["doc_mapping"]["field_mappings"].as_array_mut().expect("it is a list").push(mark);
            let created =
                client.retry(|| client.bytes(client.request(Method::POST, &["api", "v1", "indexes"]).json(&config)));
            is_new = created.is_ok();
            // The follower of another shard may have been quicker.
            match metadata(client, name)? {
                Some(found) => found,
                None => created
                    .and_then(|reply| Ok(serde_json::from_slice(&reply)?))
                    .with_context(|| format!("cannot create the index `{name}`"))?,
            }
        }
    };
    let mut mappings = found["index_config"]["doc_mapping"]["field_mappings"].as_array().into_iter().flatten();
    let remedy = "delete it, or give the source another `index`";
    let has_flags = mappings.clone().any(|mapping| mapping["name"] == FLAGS);
    let is_spaced = mappings.clone().any(|mapping| mapping["tokenizer"] == SPACES);
    let takes_one = mappings.clone().any(|mapping| mapping["tokenizer"] == SPACES && mapping["type"] == "text");
    let texts = if is_spaced && !takes_one { Texts::WithParts } else { Texts::AsWritten };
    match mappings.find(|mapping| mapping["name"] == MARKED) {
        Some(mark) if mark["description"] == purpose => {
            Ok(Prepared { uid: uid(&found)?, is_new, has_flags, is_spaced, texts })
        }
        Some(_) => bail!(Fatal(format!("the index `{name}` was created for other columns or types: {remedy}"))),
        None => bail!(Fatal(format!("`clickwit follow` did not create the index `{name}`: {remedy}"))),
    }
}

fn config(schema: &Schema, time_field: Option<&str>, is_spaced: bool) -> Result<Json> {
    let mut mappings = Vec::new();
    for field in &schema.columns {
        let (element, mut mapping) = match field.kind {
            Kind::Unsigned => ("u64", json!({})),
            Kind::Signed => ("i64", json!({})),
            Kind::Float => ("f64", json!({})),
            Kind::Time => ("datetime", json!({"input_formats": ["rfc3339"], "fast_precision": "microseconds"})),
            Kind::Keyword | Kind::Uuid => ("text", Analysis::Keyword.quickwit_field()?),
            Kind::Text => ("text", field.analysis.quickwit_field()?),
            Kind::Map => ("json", Analysis::Keyword.quickwit_field()?),
        };
        let is_one = field.is_single() && !(field.kind == Kind::Text && is_spaced) || field.kind == Kind::Map;
        mapping["type"] = json!(if is_one { element.to_owned() } else { format!("array<{element}>") });
        // A search reads long ids and some times from the stored documents. ClickHouse has all else.
        (mapping["name"], mapping["stored"]) =
            (json!(field.name), json!(field.identifies || Some(&field.name[..]) == time_field));
        match field.kind {
            Kind::Text if is_spaced => (mapping["fieldnorms"], mapping["tokenizer"]) = (json!(true), json!(SPACES)),
            Kind::Text => mapping["fieldnorms"] = json!(true),
            Kind::Map => mapping["expand_dots"] = json!(true),
            _ => mapping["fast"] = json!(true),
        }
        mappings.push(mapping);
    }
    mappings.extend(
        [SHARD, PARTITION, BLOCK, HASH, BATCH_TAG]
            .map(|name| json!({"name": name, "type": "i64", "fast": true, "stored": false})),
    );
    mappings.push(json!({"name": FLAGS, "type": "array<text>", "tokenizer": "raw", "fast": true, "stored": false}));
    let texts =
        schema.columns.iter().filter(|field| field.kind == Kind::Text).map(|field| field.name.replace('.', "\\."));
    // Quickwit would refuse a document without a value of this field.
    let timestamp = schema.columns.iter().find(|field| Some(&field.name[..]) == time_field && field.has_one_value);
    Ok(json!({
        "doc_mapping": {
            "mode": "strict",
            "field_mappings": mappings,
            "timestamp_field": timestamp.map(|field| &field.name),
            "tokenizers": if is_spaced { json!([]) } else { Analysis::quickwit_tokenizers() },
            "index_field_presence": true,
        },
        "indexing_settings": {"commit_timeout_secs": 10},
        "search_settings": {"default_search_fields": Vec::from_iter(texts)},
    }))
}

fn records_config() -> Json {
    let mappings = json!([
        {"name": "index", "type": "text", "tokenizer": "raw"},
        {"name": "shard", "type": "u64", "fast": true},
        {"name": "serial", "type": "u64", "fast": true},
        {"name": "written", "type": "datetime", "fast": true, "input_formats": ["unix_timestamp"]},
        {"name": "currency", "type": "text", "indexed": false},
        {"name": "state", "type": "text", "indexed": false},
    ]);
    json!({
        "doc_mapping": {"mode": "strict", "field_mappings": mappings, "timestamp_field": "written"},
        // A split that keeps being merged with new ones would never grow old enough to be dropped.
        "indexing_settings": {"merge_policy": {"type": "stable_log", "min_level_num_docs": 100, "maturation_period": "1h"}},
        "retention": {"period": "3 days", "schedule": "hourly"},
    })
}
