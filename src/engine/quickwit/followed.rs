//! How current an index of `clickwit follow` is. Quickwit cannot replace a document, so each round adds a record for
//! each ClickHouse shard to a second index, and the latest counts. The first index then changes only with the table.

use anyhow::{Context, Result};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::engine::watermark::{Followed, Watermark, of_all_shards};
use crate::http::{Client, Refusal};
use crate::parallel;

/// Quickwit's own tokenizers drop a token of this many bytes or more.
pub(super) const MAX_TOKEN: usize = 255;

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    /// The `index_uid` of the followed index. An index that is made anew has another, so old records do not count for it.
    pub(super) index: String,
    pub(super) shard: u32,
    /// Counts the records of this shard.
    pub(super) serial: u64,
    /// In Unix seconds. Quickwit's retention policy drops old records by this time.
    #[serde(skip_deserializing)]
    pub(super) written: u64,
    /// A [`Watermark`] or null, as JSON.
    #[serde(rename = "currency")]
    pub(super) watermark: String,
    /// The writer's lease, the follower's note and the partitions' tags, as JSON. Searches do not read it.
    pub(super) state: String,
}

pub(super) fn records_index(index: &str) -> String {
    format!("{index}-progress")
}

/// The reply to a request that is safe to repeat, unless what it names does not exist.
fn find(client: &Client, request: impl Fn() -> reqwest::blocking::RequestBuilder) -> Result<Option<Json>> {
    match client.retry(|| client.bytes(request())) {
        Err(error) if Refusal::is_not_found(&error) => Ok(None),
        reply => Ok(Some(serde_json::from_slice(&reply?)?)),
    }
}

/// The metadata of an index, if it exists.
pub(super) fn metadata(client: &Client, index: &str) -> Result<Option<Json>> {
    find(client, || client.request(Method::GET, &["api", "v1", "indexes", index]))
}

pub(super) fn uid(metadata: &Json) -> Result<String> {
    Ok(metadata["index_uid"].as_str().context("Quickwit's reply has no `index_uid`")?.to_owned())
}

/// The latest record of a shard for the index with this name and `uid`.
pub(super) fn latest(client: &Client, index: &str, uid: &str, shard: u32) -> Result<Option<Record>> {
    let query = json!({"query_string": {"query": format!("shard:{shard} AND index:\"{uid}\"")}});
    let body = json!({"query": query, "size": 1, "sort": [{"serial": {"order": "desc"}}]});
    let reply = find(client, || {
        let request = client.request(Method::POST, &["api", "v1", "_elastic", &records_index(index), "_search"]);
        request.query(&[("allow_partial_search_results", "false")]).json(&body)
    })?;
    Ok(reply.map(|reply| Option::deserialize(&reply["hits"]["hits"][0]["_source"])).transpose()?.flatten())
}

pub(super) fn watermarks(client: &Client, index: &str) -> Result<Option<Followed>> {
    let Some(uid) = metadata(client, index)?.as_ref().map(uid).transpose()? else { return Ok(None) };
    let all = of_all_shards(|shards| {
        parallel::map(super::PARALLEL, shards, |shard| match latest(client, index, &uid, shard)? {
            Some(record) => Ok(serde_json::from_str::<Option<Watermark>>(&record.watermark)?.zip(Some(()))),
            None => Ok(None),
        })
    })?;
    // Only a search that waits for the index needs the rest, and none waits for Quickwit.
    Ok(all.map(|(watermarks, _)| Followed { watermarks, version: 0, is_abandoned: false }))
}
