//! How current an index of `clickwit follow` is. It holds a record for each ClickHouse shard, in a document without an id.

use std::time::SystemTime;

use anyhow::{Result, bail};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{Elasticsearch, reply};
use crate::engine::watermark::{Watermark, earliest};

/// The one field of a record's document.
pub(super) const RECORD: &str = "clickwit_record";

/// The key under which a record holds its [`Watermark`].
const WATERMARK: &str = "currency";

pub(super) fn record_id(shard: u32) -> String {
    format!("clickwit-shard-{shard}")
}

impl Elasticsearch<'_> {
    pub(super) fn followed_until(&self) -> Result<Option<SystemTime>> {
        #[derive(Deserialize)]
        struct Reply {
            docs: Vec<Json>,
        }
        earliest(|shards| {
            let ids = json!({"ids": Vec::from_iter(shards.map(record_id))});
            let request = || {
                let request = self.client.request(Method::POST, &[&self.own.endpoint.index, "_mget"]);
                request.query(&[("_source_includes", format!("{RECORD}.{WATERMARK}"))]).json(&ids)
            };
            let read = |document: Json| match &document["error"] {
                Json::Null => Ok(Option::<Watermark>::deserialize(&document["_source"][RECORD][WATERMARK])?),
                error if error["type"] == "index_not_found_exception" => Ok(None),
                error => bail!("cannot read how current the index is: {:.600}", error.to_string()),
            };
            reply::parse::<Reply>(&self.fetch(request)?)?.docs.into_iter().map(read).collect()
        })
    }
}
