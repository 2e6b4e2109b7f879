//! What a caller asks for, however it arrived.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::config::Source;
use crate::window::Window;

/// The longest query, in bytes.
pub(crate) const MAX_QUERY: usize = 256 << 10;
pub(crate) const MAX_TOP: u32 = 2_000_000;

/// The part of a request that decides which ids match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Question {
    pub(crate) query: String,
    /// The fields that bare terms search, if not the index's own.
    pub(crate) fields: Vec<String>,
    pub(crate) window: Window,
    /// Only the best so many, with rank and score.
    pub(crate) top: Option<u32>,
}

/// How old an answer may be.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Freshness {
    pub(crate) ttl: Duration,
    pub(crate) stale: Duration,
    /// The caller's own bound, which holds for settled slices and stale answers too.
    pub(crate) max_age: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) question: Question,
    /// From 1; 0 asks for every id.
    pub(crate) shard: u32,
    pub(crate) freshness: Freshness,
    /// Nobody reads the ids, so the request does not count as a use of its entries.
    pub(crate) warming: bool,
}

impl Request {
    pub(crate) fn new(source: &Source, question: Question, shard: u32, max_age: Option<Duration>) -> Self {
        let freshness = Freshness { ttl: source.ttl, stale: source.stale, max_age };
        Self { question, shard, freshness, warming: false }
    }

    pub(crate) fn check(&self, source: &Source) -> Result<()> {
        let Question { query, window, top, .. } = &self.question;
        check_query_len(query.len())?;
        Window::new(window.since, window.until)?;
        let shards = source.weights.len();
        ensure!(
            shards == 0 || self.shard as usize <= shards,
            "shard {} asked, but the source's `shard_weights` has {shards} shards",
            self.shard
        );
        if let Some(top) = *top {
            ensure!((1..=MAX_TOP).contains(&top), "the top must be of 1 to {MAX_TOP} ids, not {top}");
            ensure!(
                !source.engine.is_per_shard(),
                "a source with `{{shard}}` cannot rank: its searchers' scores do not compare"
            );
        }
        Ok(())
    }
}

pub(crate) fn check_query_len(len: usize) -> Result<()> {
    ensure!(len <= MAX_QUERY, "the query is longer than the limit of {} KiB", MAX_QUERY >> 10);
    Ok(())
}
