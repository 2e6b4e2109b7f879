//! What a source says about its engine: which engine to ask, and which fields of its documents to read.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::http::Access;
use crate::id::Field;
use crate::query::{self, Analysis, Question, Synonyms, Syntax, Tree};
use crate::request::Search;
use crate::window::Window;

/// In an address or an index's name, this stands for the number of a ClickHouse shard.
const SHARD: &str = "{shard}";

/// The value of a source's `engine` key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum EngineName {
    Quickwit,
    #[serde(alias = "opensearch")]
    #[value(alias = "opensearch")]
    Elasticsearch,
    Redisearch,
    Tantivy,
}

impl fmt::Display for EngineName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// The settings that every engine has, and those of the source's own engine.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) backend: Backend,
    pub(crate) id: Field,
    /// If set, each id comes with this field's value, or with none where the document has none.
    pub(crate) sharding_field: Option<Field>,
    pub(crate) time_field: Option<String>,
    pub(crate) filter: Option<String>,
    pub(crate) syntax: Syntax,
    /// How the text of each named field is cut into words, in an index that clickwit creates.
    pub(crate) analysis: std::collections::BTreeMap<String, Analysis>,
    pub(crate) synonyms: Synonyms,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) enum Backend {
    Quickwit(Endpoint),
    Elasticsearch(ElasticsearchSettings),
    Redisearch(RedisearchSettings),
    Tantivy(TantivySettings),
}

/// An index on a search server.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Endpoint {
    /// Absent on a host that only asks bridges.
    pub(crate) url: Option<String>,
    pub(crate) index: String,
    pub(crate) access: Access,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct ElasticsearchSettings {
    pub(crate) endpoint: Endpoint,
    /// A query that is a JSON object is Query DSL.
    pub(crate) allow_dsl: bool,
    /// Rank by the term statistics of the whole index (`dfs_query_then_fetch`).
    pub(crate) global_scores: bool,
    /// `clickwit follow` fills the index, and may replace it.
    pub(crate) is_followed: bool,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct RedisearchSettings {
    pub(crate) endpoint: Endpoint,
    /// With `id_field = "__key"`, what to remove from a key to leave the id.
    pub(crate) key_prefix: Option<String>,
    /// Run prefix queries on a release that may cut them short without a sign.
    pub(crate) allow_prefix_queries: bool,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct TantivySettings {
    /// The index's folder. Absent on a host that only asks bridges.
    pub(crate) path: Option<PathBuf>,
}

impl Endpoint {
    pub(crate) fn url(&self) -> Result<Url> {
        self.url.as_ref().context("the source has no `url`")?.parse().context("`url` is not an address")
    }
}

impl Settings {
    pub(crate) fn name(&self) -> EngineName {
        match self.backend {
            Backend::Quickwit(_) => EngineName::Quickwit,
            Backend::Elasticsearch(_) => EngineName::Elasticsearch,
            Backend::Redisearch(_) => EngineName::Redisearch,
            Backend::Tantivy(_) => EngineName::Tantivy,
        }
    }

    /// The server and its index, unless the index is embedded.
    pub(crate) fn endpoint(&self) -> Option<&Endpoint> {
        match &self.backend {
            Backend::Quickwit(endpoint)
            | Backend::Elasticsearch(ElasticsearchSettings { endpoint, .. })
            | Backend::Redisearch(RedisearchSettings { endpoint, .. }) => Some(endpoint),
            Backend::Tantivy(_) => None,
        }
    }

    /// The folder of an embedded index.
    pub(crate) fn path(&self) -> Option<&Path> {
        if let Backend::Tantivy(tantivy) = &self.backend { tantivy.path.as_deref() } else { None }
    }

    /// Whether this host knows the way to the engine. One that only asks bridges need not.
    pub(crate) fn is_reachable(&self) -> bool {
        self.path().is_some() || self.endpoint().is_some_and(|endpoint| endpoint.url.is_some())
    }

    /// Whether each ClickHouse shard has a searcher or an index of its own.
    pub(crate) fn is_per_shard(&self) -> bool {
        self.endpoint().is_some_and(|at| at.url.iter().chain([&at.index]).any(|text| text.contains(SHARD)))
    }

    /// These settings with `{shard}` filled in.
    pub(crate) fn for_shard(&self, shard: u32) -> Self {
        let mut settings = self.clone();
        if let Backend::Quickwit(endpoint)
        | Backend::Elasticsearch(ElasticsearchSettings { endpoint, .. })
        | Backend::Redisearch(RedisearchSettings { endpoint, .. }) = &mut settings.backend
        {
            for text in endpoint.url.iter_mut().chain([&mut endpoint.index]) {
                *text = text.replace(SHARD, &shard.to_string());
            }
        }
        settings
    }

    /// What `search` asks, or `None` if the engine is to read its text itself.
    pub(crate) fn question<'a>(&'a self, search: &'a Search) -> Result<Option<Question<'a>>> {
        Ok(search.tree(self.syntax)?.map(|tree| self.question_of(search, tree)))
    }

    /// `tree` stands for the text of `search`.
    pub(crate) fn question_of<'a>(&'a self, search: &'a Search, tree: Tree) -> Question<'a> {
        Question { tree, fields: &search.fields, rule: &search.rule, now: now(search), synonyms: &self.synonyms }
    }

    /// The same for the source's `filter`, if it has one. `native` may read a text in the engine's own syntax.
    pub(crate) fn filter_question(
        &self,
        search: &Search,
        native: impl Fn(&str) -> Result<Option<Tree>>,
    ) -> Result<Option<Question<'static>>> {
        let Some(text) = &self.filter else { return Ok(None) };
        let tree =
            query::read(self.syntax, text).and_then(|tree| tree.map_or_else(|| native(text), |tree| Ok(Some(tree))));
        Ok(tree.context("the source's `filter`")?.map(|tree| Question::filter(tree, now(search))))
    }

    /// The field that `window` tests, if it has a bound.
    pub(crate) fn time_field_for(&self, window: Window) -> Result<Option<&str>> {
        if window.is_unbounded() {
            return Ok(None);
        }
        self.time_field().map(Some)
    }

    pub(crate) fn time_field(&self) -> Result<&str> {
        self.time_field
            .as_deref()
            .context("`since`, `until`, `seconds` and the newest rows need the source's `time_field`: name the time's column there, and then run `clickwit install` and restart any follower")
    }
}

fn now(search: &Search) -> Timestamp {
    let second = search.now.unwrap_or_else(|| Timestamp::now().as_second());
    Timestamp::from_second(second).unwrap_or_default()
}
