//! What a caller asks for, however it arrived: a search, and what to collect from its matches.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::id::spelling::split_quoted;
use crate::id::{Field, IdType};
use crate::query::{self, Rule, Syntax, Tree};
use crate::rows::Shape;
use crate::window::Window;

/// The longest query, in bytes.
pub(crate) const MAX_QUERY: usize = 256 << 10;
pub(crate) const MAX_TOP: u32 = 2_000_000;
/// The most matches that a search may have if each is to get a score.
pub(crate) const MAX_SCORED: u32 = 1_000_000;
/// The most groups that counts may have. Search servers have about the same limit.
pub(crate) const MAX_GROUPS: usize = 65_000;
/// The most fields that counts may be grouped by.
pub(crate) const MAX_KEYS: usize = 5;

/// Which documents match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Search {
    /// The user's text. Nothing in it may lift the source's `filter` or the window.
    pub(crate) query: String,
    /// The fields in which terms without a field are looked for. If there is none, the index decides.
    pub(crate) fields: Vec<String>,
    pub(crate) window: Window,
    /// What the caller may see. As a part of the search it is in each key of the cache, and in each request to a bridge.
    #[serde(default, skip_serializing_if = "Rule::hides_nothing")]
    pub(crate) rule: Rule,
    /// What `now` stands for, in Unix seconds. It is set only if the answer depends on it, since few callers can then share one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) now: Option<i64>,
}

impl Search {
    pub(crate) fn new(query: impl Into<String>, window: Window) -> Self {
        Self { query: query.into(), window, ..Self::default() }
    }

    /// The tree that an engine must search by, or `None` if the engine is to read the text itself.
    pub(crate) fn tree(&self, syntax: Syntax) -> Result<Option<Tree>> {
        self.rule.restrict(query::read(syntax, &self.query)?)
    }
}

/// What to keep of the matches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Collect {
    /// The id of every match.
    Ids,
    /// Every match with its rank and score, in the order of the ids.
    Scores,
    /// The best so many matches with their ranks and scores, best first.
    Top(u32),
    /// A few ranges of values that together hold every match.
    Cover(CoverRequest),
    /// A short description of the answer to `Ids` or, if `scored`, to `Scores`. It is made from that answer.
    Summary { scored: bool },
    /// How many matches each group has.
    Counts(Grouping),
    /// The first so many matches in an order, and where they lie in the table.
    Page(Order, u32),
    /// Completions and corrections of the query, which is the text of a search box.
    Suggestions,
}

/// The default makes one group of all matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Grouping {
    /// Fields, or keys of maps as in `attrs.host`.
    pub(crate) by: Vec<String>,
    /// The length of a bucket of the `time_field`, or 0 for none. Buckets begin at its multiples in Unix seconds.
    pub(crate) seconds: u32,
}

impl Grouping {
    /// `by` has commas between its names. A key of a map is `attrs.host` or `attrs['host']`, and an array of names will do.
    pub(crate) fn new(by: &str, seconds: u32) -> Result<Self> {
        let list = by.trim();
        let mut rest = list.strip_prefix('[').and_then(|list| list.strip_suffix(']')).unwrap_or(list).trim_start();
        let mut names = Vec::new();
        while !rest.is_empty() {
            let (name, after) = Self::first_name(rest).with_context(|| {
                format!("cannot read `{by:.200}` as `by`: name columns or keys of maps, as in `service, attrs.host`")
            })?;
            names.push(name);
            rest = after.trim_start();
        }
        Ok(Self { by: names, seconds })
    }

    /// The name that `list` begins with, and what follows its comma.
    fn first_name(list: &str) -> Option<(String, &str)> {
        let (mut name, mut rest) = split_quoted(list).unwrap_or_else(|| {
            let (bare, rest) = list.split_at(list.find([',', '[']).unwrap_or(list.len()));
            (bare.trim_end().to_owned(), rest)
        });
        if let Some(inside) = rest.strip_prefix('[') {
            let (key, after) = split_quoted(inside)?;
            (name, rest) = (format!("{name}.{key}"), after.strip_prefix(']')?);
        }
        let rest = rest.trim_start();
        (!name.is_empty()).then_some((name, rest.strip_prefix(',').or(rest.is_empty().then_some(rest))?))
    }
}

/// Matches that tie are in the order of their ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    /// By falling score.
    Best,
    /// By falling time, from this millisecond since 1970 back. Matches without a time come last, as if they had the least.
    Newest(i64),
}

impl Collect {
    pub(crate) fn top_or_ids(top: Option<u32>) -> Self {
        top.map_or(Self::Ids, Self::Top)
    }

    pub(crate) fn scores_or_ids(scored: bool) -> Self {
        if scored { Self::Scores } else { Self::Ids }
    }

    /// What the engine must collect for it.
    pub(crate) fn of_engine(&self) -> Self {
        match self {
            Self::Summary { scored } => Self::scores_or_ids(*scored),
            other => other.clone(),
        }
    }

    pub(crate) fn shape(&self, id_type: IdType) -> Shape {
        match self {
            Self::Ids => Shape::Ids(id_type),
            Self::Scores | Self::Top(_) => Shape::Ranked(id_type),
            Self::Cover(_) | Self::Summary { .. } | Self::Counts(_) | Self::Page(..) | Self::Suggestions => {
                Shape::Table
            }
        }
    }

    pub(crate) fn needs_scores(&self) -> bool {
        matches!(self.of_engine(), Self::Scores | Self::Top(_) | Self::Page(Order::Best, _))
    }

    /// Whether the answer tells of the matches' times.
    pub(crate) fn needs_times(&self) -> bool {
        matches!(self, Self::Counts(Grouping { seconds: 1.., .. }) | Self::Page(Order::Newest(_), _))
    }
}

/// The fields of a cover.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CoverRequest {
    /// Each has one column, and none is a time.
    pub(crate) fields: Vec<Field>,
    pub(crate) time: Option<CoverTime>,
    /// The most cells. At least 1.
    pub(crate) limit: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CoverTime {
    pub(crate) name: String,
    /// The unit of the field, where the engine holds it as a plain integer. At least 1.
    pub(crate) ticks_per_second: i64,
}

/// How old an answer may be.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Freshness {
    pub(crate) ttl: Duration,
    pub(crate) stale: Duration,
    /// The caller's own bound, which holds for settled slices and stale answers too.
    pub(crate) max_age: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Request {
    pub(crate) search: Search,
    pub(crate) collect: Collect,
    /// The first shard is 1, and 0 asks for the matches of all shards.
    pub(crate) shard: u32,
    pub(crate) freshness: Freshness,
    /// The digest that a summary gave. That very answer is sent, at any age, if the cache still has it.
    pub(crate) snapshot: Option<u64>,
    /// Nobody reads the answer, so the request does not count as a use of its entries.
    pub(crate) warming: bool,
    /// The caller is another shard than `shard`, and has met a row that belongs there. A bridge counts these.
    pub(crate) for_misplaced_row: bool,
}

impl Request {
    pub(crate) fn new(search: Search, collect: Collect, shard: u32, freshness: Freshness) -> Self {
        Self { search, collect, shard, freshness, snapshot: None, warming: false, for_misplaced_row: false }
    }

    /// The query and the shard, for the log.
    pub(crate) fn subject(&self) -> (&str, u32) {
        (&self.search.query, self.shard)
    }
}

pub(crate) fn check_query_len(len: usize) -> Result<()> {
    ensure!(len <= MAX_QUERY, "the query is longer than the limit of {} KiB", MAX_QUERY >> 10);
    Ok(())
}
