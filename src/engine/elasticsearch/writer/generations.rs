//! Replacing an index by one for other columns. The new one is built under a name of its own. Then one request removes
//! the old index and makes its name an alias of the new one.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Map, Value as Json, json};

use super::Api;
use crate::deadline::Deadline;
use crate::engine::Endpoint;
use crate::engine::elasticsearch::followed::RECORD;
use crate::engine::writer::Served;
use crate::engine::writer::remote::definition;
use crate::http::Refusal;
use crate::query::Analysis;
use crate::query::loss::FLAGS;
use crate::schema::{BLOCK, HASH, Kind, PARTITION, SHARD, Schema};

/// The version of the way in which rows become documents. An index of another version is built anew, and so is one of
/// the first, which has no number.
pub(super) const FORMAT: u32 = 3;

/// The name of the index that is built to replace the one called `name`.
pub(super) fn next_name(name: &str, schema: &Schema) -> String {
    format!("{name}-v{FORMAT}-{}", definition(schema))
}

/// The name and the mappings of the one index that `api` names, if `clickwit follow` created it.
fn own_index(api: &Api) -> Result<Option<(String, Json)>> {
    let found: Map<String, Json> = match api.call(Method::GET, &["_mapping"], &[], None) {
        Err(error) if Refusal::is_not_found(&error) => return Ok(None),
        found => serde_json::from_value(found?)?,
    };
    let Ok([(name, mut index)]) = <[_; 1]>::try_from(Vec::from_iter(found)) else { return Ok(None) };
    Ok(index["mappings"]["_meta"]["clickwit"].is_string().then(|| (name, index["mappings"].take())))
}

pub(crate) fn served(endpoint: &Endpoint, wanted: &Schema, timeout: Duration) -> Result<Option<Served>> {
    let Some((_, mappings)) = own_index(&Api::new(endpoint, timeout)?)? else { return Ok(None) };
    let mut columns = Vec::new();
    list_columns("", &mappings, &mut columns);
    columns.retain(|(name, ..)| ![SHARD, PARTITION, BLOCK, HASH, RECORD, FLAGS].contains(&&name[..]));
    let made = &mappings["_meta"];
    Ok(Some(Served { columns, is_outdated: made["clickwit"] != definition(wanted) || made["format"] != FORMAT }))
}

/// The server turns a name with dots into objects, which this undoes.
fn list_columns(prefix: &str, object: &Json, columns: &mut Vec<(String, Kind, Analysis)>) {
    for (name, field) in object["properties"].as_object().into_iter().flatten() {
        let kind = match field["type"].as_str() {
            None => {
                list_columns(&format!("{prefix}{name}."), field, columns);
                continue;
            }
            Some("unsigned_long") => Kind::Unsigned,
            Some("long") => Kind::Signed,
            Some("double") => Kind::Float,
            Some("date") => Kind::Time,
            Some("keyword") => Kind::Keyword,
            Some("text") => Kind::Text,
            Some(_) => Kind::Map,
        };
        let analysis = field["search_analyzer"].as_str().and_then(|analyzer| analyzer.strip_prefix("clickwit_"));
        let analysis = analysis.and_then(|name| Analysis::try_from(name.to_owned()).ok());
        columns.push((format!("{prefix}{name}"), kind, analysis.unwrap_or(Analysis::Keyword)));
    }
}

/// Makes searches of `name` use the index of `api`.
pub(super) fn switch(api: &Api, name: &str) -> Result<()> {
    let client = api.client.until(Deadline::after(api.timeout));
    let old = Api { client: api.client.until(Deadline::after(api.timeout)), index: name.to_owned(), ..*api };
    let switched = client.retry(|| {
        // An earlier attempt may have got through.
        let old = own_index(&old)?.map(|(old, _)| old).filter(|old| *old != api.index);
        let mut actions = vec![json!({"add": {"index": api.index, "alias": name}})];
        actions.extend(old.map(|old| json!({"remove_index": {"index": old}})));
        client.bytes(client.request(Method::POST, &["_aliases"]).json(&json!({"actions": actions})))
    });
    switched.map(drop).with_context(|| format!("cannot make `{name}` an alias of the new index `{}`", api.index))
}
