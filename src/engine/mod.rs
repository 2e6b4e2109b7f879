//! Search engines: each turns a search into batches of ids and a proof that they are all.
//!
//! An engine knows nothing of shards, caches or ClickHouse.

mod batch;
mod document;
mod elasticsearch;
mod quickwit;
mod ranking;
mod redisearch;
mod tantivy;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use url::Url;

pub(crate) use self::batch::{Batch, Sink};
pub(crate) use self::ranking::Ranking;
pub(crate) use self::tantivy::{Builder, has_index};
use crate::deadline::Deadline;
use crate::http::Access;
use crate::id::IdType;
use crate::window::Window;

pub(crate) trait Engine: Sync {
    /// Gives `sink` the id of every match, in any order, repeats allowed (so a retry may start over).
    /// `Ok` is the proof that none is missing. A match without an id is skipped; one with several gives each.
    fn search(&self, search: &Search, sink: &Sink) -> Result<()>;

    /// Gives `ranking` the matches, best first, until it wants no more or none is left. Where scores tie at the
    /// cut, the choice must be the same each time: the least ids, if the engine can sort by them.
    fn rank(&self, search: &Search, ranking: &mut Ranking) -> Result<()>;

    /// For each window, a number that stays the same only while every answer within that window does.
    /// `None` if this engine cannot tell. One listing serves all windows, and is not retried.
    fn versions(&self, _windows: &[Window]) -> Result<Option<Vec<u64>>> {
        Ok(None)
    }

    /// Asks the engine what it is and how it maps the fields. An id field that is unknown or that it cannot
    /// deliver is an error; a type other than `Settings::id` says is not.
    fn describe(&self) -> Result<Description>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Search<'a> {
    /// The user's text. Nothing in it may lift the source's `filter` or the window.
    pub(crate) query: &'a str,
    /// The fields that bare terms search; the index's own if empty. An engine that cannot do so refuses.
    pub(crate) fields: &'a [String],
    pub(crate) window: Window,
    /// If set, both bounds of `window` are too, and each id must come with a time: any second of the window
    /// that lies in the same slice of `window.cut(step)` as its document.
    pub(crate) step: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Description {
    /// The product and its release, as in "Quickwit 0.9.0".
    pub(crate) version: String,
    /// The id field's type, in the engine's words.
    pub(crate) id_mapping: String,
    /// The id types that such a field can serve, likeliest first.
    pub(crate) id_types: Vec<IdType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Quickwit,
    #[serde(alias = "opensearch")]
    #[value(alias = "opensearch")]
    Elasticsearch,
    Redisearch,
    Tantivy,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// A field of the documents, and the ClickHouse type of its values.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Field {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) id_type: IdType,
}

/// The engine's part of a source. All of it goes into the cache's key, since all of it can change an answer.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Settings {
    pub(crate) kind: Kind,
    /// Absent for tantivy, and on a host that only asks bridges.
    pub(crate) url: Option<String>,
    pub(crate) index: String,
    /// tantivy: the index's folder.
    pub(crate) path: Option<PathBuf>,
    pub(crate) access: Access,
    pub(crate) id: Field,
    /// If set, each id comes with this field's value, or with none where the document has none.
    pub(crate) sharding_field: Option<Field>,
    pub(crate) time_field: Option<String>,
    pub(crate) filter: Option<String>,
    /// Elasticsearch: a query that is a JSON object is DSL.
    pub(crate) allow_dsl: bool,
    /// Elasticsearch: rank by the term statistics of the whole index (`dfs_query_then_fetch`).
    pub(crate) global_scores: bool,
    /// RediSearch: with `id_field = "__key"`, what to remove from a key to leave the id.
    pub(crate) key_prefix: Option<String>,
    /// RediSearch 1.x: run prefix queries, although it may cut them short without a sign.
    pub(crate) allow_prefix_queries: bool,
}

const SHARD: &str = "{shard}";

impl Settings {
    /// Whether each ClickHouse shard has a searcher or an index of its own.
    pub(crate) fn is_per_shard(&self) -> bool {
        self.index.contains(SHARD) || self.url.as_ref().is_some_and(|url| url.contains(SHARD))
    }

    /// These settings with `{shard}` filled in.
    pub(crate) fn for_shard(&self, shard: u32) -> Self {
        let fill = |text: &String| text.replace(SHARD, &shard.to_string());
        Self { url: self.url.as_ref().map(fill), index: fill(&self.index), ..self.clone() }
    }

    pub(crate) fn url(&self) -> Result<Url> {
        self.url.as_ref().context("the source has no `url`")?.parse().context("`url` is not an address")
    }

    /// The field that `window` tests, if it has a bound.
    pub(crate) fn time_field_for(&self, window: Window) -> Result<Option<&str>> {
        if window.is_unbounded() {
            return Ok(None);
        }
        self.time_field.as_deref().context("`since` and `until` need the source's `time_field`").map(Some)
    }

    /// The engine, for as long as `deadline` allows. It makes no request until it is asked something.
    pub(crate) fn connect(&self, deadline: Deadline) -> Result<Box<dyn Engine + '_>> {
        match self.kind {
            Kind::Quickwit => Ok(Box::new(quickwit::Quickwit::new(self, deadline)?)),

            Kind::Elasticsearch => Ok(Box::new(elasticsearch::Elasticsearch::new(self, deadline)?)),

            Kind::Redisearch => Ok(Box::new(redisearch::Redisearch::new(self, deadline))),

            Kind::Tantivy => Ok(Box::new(tantivy::Tantivy { settings: self, deadline })),
        }
    }
}
