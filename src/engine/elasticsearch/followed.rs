//! How current an index of `clickwit follow` is. It holds a record for each ClickHouse shard, in a document without an id.

use anyhow::{Context, Result};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use twox_hash::XxHash3_64;

use super::{Elasticsearch, reply};
use crate::engine::watermark::{Followed, Notes, Watermark, of_all_shards};
use crate::engine::writer::lease::Lease;
use crate::http::{Recovery, Refusal, retry};

/// The one field of a record's document.
pub(super) const RECORD: &str = "clickwit_record";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(rename = "currency")]
    pub(super) watermark: Option<Watermark>,
    pub(super) lease: Option<Lease>,
    pub(super) note: Option<String>,
    /// When a change of the shard's documents was last made visible, in nanoseconds.
    #[serde(default)]
    pub(super) changed: u64,
}

pub(super) fn record_id(shard: u32) -> String {
    format!("clickwit-shard-{shard}")
}

fn version(records: &[Record]) -> u64 {
    records.iter().fold(0, |sum, record| XxHash3_64::oneshot_with_seed(sum, &record.changed.to_le_bytes()))
}

impl Elasticsearch<'_> {
    /// Runs `attempt`, and again if it fails on a followed index, which a rebuild may be replacing just then. For a moment
    /// the server may still lead requests to the old index, and then not find it.
    pub(super) fn across_a_switch<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        if !self.own.is_followed {
            return attempt();
        }
        let recovery =
            |error: &_| if Refusal::is_not_found(error) { Recovery::Slow { asked: None } } else { Recovery::Never };
        let deadline = self.client.deadline();
        attempt()
            .or_else(|error| if deadline.remaining().is_ok() { retry(deadline, recovery, attempt) } else { Err(error) })
    }

    pub(super) fn watermarks(&self) -> Result<Option<Followed>> {
        Ok(self.records(false)?.map(|(watermarks, records)| Followed {
            watermarks,
            version: version(&records),
            is_abandoned: records.iter().any(|record| !record.lease.as_ref().is_some_and(Lease::is_held)),
        }))
    }

    pub(super) fn saved_notes(&self) -> Result<Notes> {
        let (_, records) = self.records(true)?.unwrap_or_default();
        let notes = (1..).zip(&records).filter_map(|(shard, record)| Some((shard, record.note.clone()?)));
        Ok((notes.collect(), version(&records)))
    }

    fn records(&self, with_notes: bool) -> Result<Option<(Vec<Watermark>, Vec<Record>)>> {
        #[derive(Deserialize)]
        struct Reply {
            docs: Vec<Json>,
        }
        let left_out = Vec::from_iter((!with_notes).then(|| ("_source_excludes", format!("{RECORD}.note"))));
        let read_all = || {
            of_all_shards(|shards| {
                let ids = json!({"ids": Vec::from_iter(shards.map(record_id))});
                let request = || {
                    self.client.request(Method::POST, &[&self.own.endpoint.index, "_mget"]).query(&left_out).json(&ids)
                };
                let read = |document: Json| match &document["error"] {
                    Json::Null => {
                        let record = Option::<Record>::deserialize(&document["_source"][RECORD])?;
                        Ok(record.and_then(|mut record| Some((record.watermark.take()?, record))))
                    }
                    // An index that is being removed still has its id.
                    error if error["type"] == "index_not_found_exception" && error["index_uuid"] == "_na_" => Ok(None),
                    error => {
                        // The reply gives no status. Only an index or a shard that is being replaced is worth another try.
                        let kinds = ["index_not_found", "shard_not_found", "no_shard_available_action", "index_closed"];
                        let is_gone = kinds.iter().any(|kind| error["type"] == format!("{kind}_exception"));
                        let status = if is_gone { StatusCode::NOT_FOUND } else { StatusCode::INTERNAL_SERVER_ERROR };
                        Err(Refusal { status, body: error.to_string(), retry_after: None })
                            .context("cannot read how current the index is")
                    }
                };
                reply::parse::<Reply>(&self.fetch(request)?)?.docs.into_iter().map(read).collect()
            })
        };
        self.across_a_switch(read_all)
    }
}
