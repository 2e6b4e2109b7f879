//! Scrolls and points in time: state on the server, released however the search ends.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::reply::{self, Reply, Shards};
use super::{EVERY_INDEX, Elasticsearch};
use crate::deadline::Deadline;
use crate::http::Client;

/// How long the server keeps a context after each request, and so how long one outlives a process that was killed.
pub(super) const KEEP_ALIVE: &str = "2m";
const RELEASE_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Api {
    Scroll,
    ElasticsearchPoint,
    OpenSearchPoint,
}

pub(super) struct Context<'a> {
    client: &'a Client,
    api: Api,
    /// The server may give the context a new id in any reply.
    id: Mutex<Option<String>>,
}

impl<'a> Context<'a> {
    /// A scroll that has no id until its first reply has come.
    pub(super) fn scroll(client: &'a Client) -> Self {
        Self { client, api: Api::Scroll, id: Mutex::new(None) }
    }

    /// Opens a point in time, unless the server is too old for one that is known to keep an alias's filter.
    pub(super) fn point_in_time(engine: &'a Elasticsearch) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Opened {
            #[serde(alias = "pit_id")]
            id: String,
            /// Elasticsearch sends it from 8.16, and until then refuses to open on a part of the shards.
            #[serde(rename = "_shards")]
            shards: Option<Shards>,
        }
        let (client, index, release) = (&engine.client, engine.own.endpoint.index.as_str(), engine.release()?);
        let (api, path, options): (_, &[&str], &[_]) = match release.is_opensearch() {
            true if release.is_at_least([2, 19]) => {
                (Api::OpenSearchPoint, &[index, "_search", "point_in_time"], &[("allow_partial_pit_creation", false)])
            }
            false if release.is_at_least([7, 12]) => (Api::ElasticsearchPoint, &[index, "_pit"], &[]),
            _ => return Ok(None),
        };
        let open = || client.request(Method::POST, path).query(&EVERY_INDEX).query(options);
        let opened: Opened = reply::parse(&engine.fetch(|| open().query(&[("keep_alive", KEEP_ALIVE)]))?)?;
        let point = Self { client, api, id: Mutex::new(Some(opened.id)) };
        opened.shards.map_or(Ok(()), |shards| shards.check("shards"))?;
        Ok(Some(point))
    }

    pub(super) fn id(&self) -> Option<String> {
        self.id.lock().unwrap().clone()
    }

    /// Reads and checks a reply. It first takes the context's new id, so that even a failed search releases it.
    pub(super) fn accept<'b, T: Deserialize<'b>>(&self, body: &'b [u8]) -> Result<Reply<'b, T>> {
        let mut reply: Reply<T> = reply::parse(body)?;
        if let Some(id) = reply.context.take() {
            *self.id.lock().unwrap() = Some(id);
        }
        reply.check().map(|()| reply)
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        let Some(id) = self.id() else { return };
        let (path, body): (&[&str], _) = match self.api {
            Api::Scroll => (&["_search", "scroll"], json!({"scroll_id": [id]})),
            Api::ElasticsearchPoint => (&["_pit"], json!({"id": id})),
            Api::OpenSearchPoint => (&["_search", "point_in_time"], json!({"pit_id": [id]})),
        };
        // The search may have ended because its own deadline passed.
        let client = self.client.until(Deadline::after(RELEASE_TIME));
        // If this fails, the context expires by itself, and the answer is no less whole.
        let _ = client.retry(|| client.bytes(client.request(Method::DELETE, path).json(&body)));
    }
}
