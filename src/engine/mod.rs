//! Search engines: each turns a search into batches of ids and a proof that they are all.
//!
//! An engine reads a sharding field if it is asked to, but never decides which shard an id belongs to.

mod batch;
mod cover;
pub(crate) mod currency;
mod document;
pub(crate) mod elasticsearch;
pub(crate) mod quickwit;
mod ranking;
pub(crate) mod redisearch;
mod settings;
pub(crate) mod tantivy;

use std::time::SystemTime;

use anyhow::Result;

pub(crate) use self::batch::{Batch, Sink};
pub(crate) use self::cover::{Cell, Cover, CoverRequest, CoverTime};
pub(crate) use self::ranking::Ranking;
pub(crate) use self::settings::*;
pub(crate) use self::tantivy::{Builder, has_index};
use crate::deadline::Deadline;
use crate::id::IdType;
use crate::query::Explanation;
use crate::window::Window;

pub(crate) trait Engine: Sync {
    /// Gives `sink` the id of every match, in any order, repeats allowed (so a retry may start over).
    /// `Ok` is the proof that none is missing. A match without an id is skipped; one with several gives each.
    fn search(&self, search: &Search, sink: &Sink) -> Result<()>;

    /// Like [`search`](Self::search). An engine that can find the [cover](Self::cover) on the way gives that too.
    fn search_with_cover(&self, search: &Search, sink: &Sink, _request: &CoverRequest) -> Result<Option<Cover>> {
        self.search(search, sink).map(|()| None)
    }

    /// Gives `ranking` the matches, best first, until it wants no more or none is left. Where scores tie at the
    /// cut, the choice must be the same each time: the least ids, if the engine can sort by them.
    fn rank(&self, search: &Search, ranking: &mut Ranking) -> Result<()>;

    /// For each window, a number that stays the same only while every answer within that window does.
    /// `None` if this engine cannot tell. One listing serves all windows, and is not retried.
    fn versions(&self, _windows: &[Window]) -> Result<Option<Vec<u64>>> {
        Ok(None)
    }

    /// For an index that `clickwit follow` fills: it holds every row that was inserted before this time.
    /// `None` until the first copy is finished.
    fn complete_until(&self) -> Result<Option<SystemTime>> {
        Ok(None)
    }

    /// Cells that hold every match, in each combination of its values. `Search::step` makes no difference.
    fn cover(&self, _search: &Search, _request: &CoverRequest) -> Result<Cover> {
        Ok(Cover::Unproved(cover::NO_COVER.into()))
    }

    /// Fails with the cause, unless the engine's mapping keeps the values of all fields of `request` exactly.
    fn check_cover(&self, _request: &CoverRequest) -> Result<()> {
        Err(anyhow::anyhow!(cover::NO_COVER))
    }

    /// How the query's terms are cut into tokens, and what the engine would be sent. It runs no search.
    fn explain(&self, search: &Search) -> Result<Explanation>;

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

impl Settings {
    /// The engine, for as long as `deadline` allows. It makes no request until it is asked something.
    pub(crate) fn connect(&self, deadline: Deadline) -> Result<Box<dyn Engine + '_>> {
        Ok(match &self.backend {
            Backend::Quickwit(endpoint) => Box::new(quickwit::Quickwit::new(self, endpoint, deadline)?),
            Backend::Elasticsearch(own) => Box::new(elasticsearch::Elasticsearch::new(self, own, deadline)?),
            Backend::Redisearch(own) => Box::new(redisearch::Redisearch::new(self, own, deadline)),
            Backend::Tantivy(_) => Box::new(tantivy::Tantivy { settings: self, deadline }),
        })
    }
}
