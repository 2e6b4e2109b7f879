//! Search engines: each runs a search, and collects from its matches what the request asks for.
//!
//! An engine reads a sharding field if it is asked to, but never decides which shard an id belongs to.

mod batch;
mod counts;
mod cover;
mod document;
pub(crate) mod elasticsearch;
pub(crate) mod quickwit;
mod ranking;
pub(crate) mod redisearch;
mod settings;
pub(crate) mod tantivy;
pub(crate) mod watermark;
pub(crate) mod writer;

use std::time::Duration;

use anyhow::{Result, anyhow, bail};

pub(crate) use self::batch::{Batch, Sink};
pub(crate) use self::counts::{Counts, Group};
pub(crate) use self::cover::{Cell, Cover};
use self::ranking::Ranking;
pub(crate) use self::ranking::{Hit, Merit};
pub(crate) use self::settings::*;
pub(crate) use self::tantivy::{Builder, Highlighter, MemoryIndex, has_index, try_lock};
use self::watermark::{Followed, Notes};
use self::writer::{Generation, Served, Writer};
use crate::deadline::Deadline;
pub(crate) use crate::id::Field;
use crate::id::IdType;
use crate::query::Explanation;
use crate::request::{Collect, CoverRequest, Search};
use crate::schema::Schema;
use crate::window::Window;

pub(crate) trait Engine: Sync {
    /// Runs `search`. Ids go to `sink`, and anything else is returned. `Ok` is the proof that no match is missing.
    ///
    /// Ids may come in any order and more than once, so a retry may start over. A match without an id is skipped, and
    /// one with several gives each.
    fn run(&self, search: &Search, collect: &Collect, sink: &Sink) -> Result<Collected>;

    /// Fails with the cause if this engine, with the mapping that its index has, cannot collect that exactly.
    fn can_collect(&self, collect: &Collect) -> Result<()> {
        match collect {
            Collect::Ids | Collect::Scores | Collect::Top(_) => Ok(()),
            _ => Err(unsupported(collect)),
        }
    }

    /// Makes all later searches see the index as it is now, and says whether this engine can do that.
    fn hold(&self) -> Result<bool> {
        Ok(false)
    }

    /// For each window, a number that stays the same only while every answer within that window does.
    /// `None` if this engine cannot tell. One listing serves all windows, and is not retried.
    fn versions(&self, _windows: &[Window]) -> Result<Option<Vec<u64>>> {
        Ok(None)
    }

    /// How current an index is that `clickwit follow` fills. `None` until the first copy is finished.
    fn followed(&self) -> Result<Option<Followed>> {
        Ok(None)
    }

    /// The notes that were saved last with such an index. They are empty where a search cannot read them.
    fn notes(&self) -> Result<Notes> {
        Ok(Notes::default())
    }

    /// What the query means, how its terms are cut into tokens, and what the engine would be sent. It runs no search.
    fn explain(&self, search: &Search) -> Result<Explanation>;

    /// Asks the engine what it is and how it maps the fields. An id field that is unknown or that it cannot
    /// deliver is an error; a type other than `Settings::id` says is not.
    fn describe(&self) -> Result<Description>;
}

/// What a search has found.
pub(crate) enum Collected {
    /// Every id has gone to the sink. The cover is there if the sink asked for one and it was found on the way.
    Ids(Option<Cover>),
    /// The hits in order, and in the same way their cover.
    Ranked(Vec<Hit>, Option<Cover>),
    Counts(Counts),
    /// A small table in JSON, which only the engine and the request's output need to understand.
    Table(Vec<u8>),
}

impl Collected {
    pub(crate) fn table(table: &impl serde::Serialize) -> Result<Self> {
        Ok(Self::Table(serde_json::to_vec(table)?))
    }
}

fn unsupported(collect: &Collect) -> anyhow::Error {
    match collect {
        Collect::Cover(_) => anyhow!("this engine cannot tell where its matches lie in the table"),
        Collect::Counts(_) | Collect::Page(..) => {
            anyhow!("this engine can neither group its matches nor order them by time: do that in SQL, over a search")
        }
        Collect::Suggestions => anyhow!("only the built-in index can suggest words"),
        _ => anyhow!("this engine cannot collect {collect:?}"),
    }
}

/// Short ways to run a search, for callers that do not go through the cache.
impl dyn Engine + '_ {
    pub(crate) fn ids(&self, search: &Search, take: &(dyn Fn(&Batch) -> Result<()> + Sync)) -> Result<()> {
        self.run(search, &Collect::Ids, &Sink::new(take)).map(drop)
    }

    pub(crate) fn cover(&self, search: &Search, request: &CoverRequest) -> Result<Cover> {
        match self.run(search, &Collect::Cover(request.clone()), &Sink::new(&|_| Ok(())))? {
            Collected::Table(table) => Ok(serde_json::from_slice(&table)?),
            _ => bail!("the engine did not answer with a cover"),
        }
    }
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
            Backend::Tantivy(_) => Box::new(tantivy::Tantivy::new(self, deadline)),
        })
    }

    /// The followed index that searches use, if there is one and the engine can build another beside it.
    pub(crate) fn served(&self, wanted: &Schema, timeout: Duration) -> Result<Option<Served>> {
        match &self.backend {
            Backend::Elasticsearch(own) => elasticsearch::served(&own.endpoint, wanted, timeout),
            Backend::Tantivy(_) => tantivy::served(self, wanted),
            Backend::Quickwit(_) | Backend::Redisearch(_) => Ok(None),
        }
    }

    /// Opens an index for writing. `timeout` counts for each request to a server.
    pub(crate) fn writer(&self, schema: &Schema, which: Generation, timeout: Duration) -> Result<Box<dyn Writer + '_>> {
        Ok(match &self.backend {
            Backend::Quickwit(endpoint) => Box::new(quickwit::QuickwitWriter::open(self, endpoint, schema, timeout)?),
            Backend::Elasticsearch(own) => {
                Box::new(elasticsearch::ElasticsearchWriter::open(self, &own.endpoint, schema, which, timeout)?)
            }
            Backend::Tantivy(_) => Box::new(tantivy::TantivyWriter::open(self, schema, which)?),
            Backend::Redisearch(_) => bail!("clickwit cannot write to an index of {}", self.name()),
        })
    }
}
