//! A source: one index, and how its ids lie over ClickHouse's shards.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::file::SourceTable;
use super::{Config, Connection, CoverSettings, Follow};
use crate::engine::{self, EngineName};
use crate::id::IdType;
use crate::query::{self, MAP_WORDS};
use crate::request::{self, Collect, Freshness, MAX_KEYS, MAX_TOP, Request, Search};
use crate::sharding::Placement;
use crate::window::Window;

/// How far a followed index may be behind its table, if the source accepts a lag and does not say how much.
const DEFAULT_MAX_LAG: Duration = Duration::from_secs(60);
const DEFAULT_PURGE_AFTER: Duration = Duration::from_secs(24 * 3600);
const MAX_SHARDS: usize = 4096;
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) engine: engine::Settings,
    /// The id's name in ClickHouse. Several columns have commas between them.
    pub(crate) id_column: String,
    /// The Distributed table, as `database.table`.
    pub(crate) table: Option<String>,
    /// The table that holds its rows on each shard, in the same form.
    pub(crate) local_table: Option<String>,
    /// The database of the view that makes the source's keys.
    pub(crate) key_database: String,
    /// One per shard. Empty if they are not given, and then any shard may ask.
    pub(crate) weights: Vec<u32>,
    /// `None` where rows lie at random, or the key is not given or not known.
    pub(crate) placement: Option<Placement>,
    /// Why `sharding_key` cannot be followed. Every shard then gets every id, which is right but slower.
    pub(crate) unknown_key: Option<String>,
    pub(crate) cover: CoverSettings,
    pub(crate) max_ids: u64,
    pub(crate) timeout: Duration,
    pub(crate) ttl: Duration,
    /// For how long after `ttl` an answer may stand in for one that is being fetched or cannot be.
    pub(crate) stale: Duration,
    /// In seconds.
    pub(crate) time_slice: Option<u32>,
    pub(crate) settled: Option<Settled>,
    /// Set if `clickwit follow` fills the index.
    pub(crate) follow: Option<Follow>,
    /// How far a followed index may be behind the table when it is searched. `None` if it may not be behind at all.
    pub(crate) max_lag: Option<Duration>,
    /// Where the follower reads the table, and where searches check it.
    pub(crate) clickhouse: Connection,
    /// Whether the source says where ClickHouse is, or relies on the default for that. Only then can an idle process ask
    /// to be ended.
    pub(crate) reaches_clickhouse: bool,
    /// For how long the values of a removed row may stay in the files of a followed, embedded index.
    pub(crate) purge_after: Duration,
}

/// A slice that is fetched `after` its end or later is kept for `ttl`.
#[derive(Clone, Copy)]
pub(crate) struct Settled {
    pub(crate) after: Duration,
    pub(crate) ttl: Duration,
}

/// How a search's ids are dealt to the shards.
#[derive(Clone, Copy)]
pub(crate) enum Layout<'a> {
    /// Every shard gets every id.
    Everywhere,
    /// By the id, so each id has one shard.
    ById(&'a Placement),
    /// By the sharding field, so an id may have several shards.
    ByField(&'a Placement),
    /// Each shard has a searcher of its own: a server or an index, named with `{shard}`.
    PerShard,
}

impl Source {
    pub(crate) fn id_type(&self) -> IdType {
        self.engine.id.id_type
    }

    /// Whether each search first makes sure that the index has all that the table has.
    pub(crate) fn checks_table(&self) -> bool {
        self.follow.is_some() && self.max_lag.is_none()
    }

    /// The placement, if the id alone decides a row's shard. A document's value of any other column may differ from its
    /// row's, so the SQL functions do not rely on one.
    pub(crate) fn placement_by_id(&self) -> Option<&Placement> {
        self.placement.as_ref().filter(|placement| placement.column() == self.id_column)
    }

    pub(crate) fn layout(&self) -> Layout<'_> {
        match &self.placement {
            _ if self.engine.is_per_shard() => Layout::PerShard,
            None => Layout::Everywhere,
            Some(placement) if placement.column() == self.id_column => Layout::ById(placement),
            Some(placement) => Layout::ByField(placement),
        }
    }

    /// The engine's settings for each of the source's searchers, of which most sources have one.
    pub(crate) fn searchers(&self) -> impl Iterator<Item = engine::Settings> {
        let count = if self.engine.is_per_shard() { self.weights.len() as u32 } else { 1 };
        (1..=count).map(|shard| self.engine.for_shard(shard))
    }

    /// How many sections, one for each shard or one for all, a search's entry in the cache has.
    pub(crate) fn sections(&self) -> usize {
        match self.layout() {
            Layout::ById(_) | Layout::ByField(_) => self.weights.len(),
            Layout::Everywhere | Layout::PerShard => 1,
        }
    }

    /// The sections of a snapshot: one for each shard if the id decides a row's shard, and else one for all.
    pub(crate) fn snapshot_sections(&self) -> usize {
        if self.placement_by_id().is_some() { self.weights.len() } else { 1 }
    }

    /// A request whose answer may be as old as this source allows, or as `max_age` if that is less.
    pub(crate) fn request(&self, search: Search, collect: Collect, shard: u32, max_age: Option<Duration>) -> Request {
        Request::new(search, collect, shard, Freshness { ttl: self.ttl, stale: self.stale, max_age })
    }

    /// Refuses a request that this source cannot answer, and spells its query as the cache's key does.
    pub(crate) fn checked(&self, mut request: Request) -> Result<Request> {
        let Search { query, window, rule, now, .. } = &mut request.search;
        request::check_query_len(query.len())?;
        Window::new(window.since, window.until)?;
        let (shard, shards) = (request.shard, self.weights.len());
        ensure!(
            shards == 0 || shard as usize <= shards,
            "shard {shard} asked, but the source's `shard_weights` has {shards} shards"
        );
        if let Collect::Counts(grouping) = &request.collect {
            ensure!(grouping.by.len() <= MAX_KEYS, "`by` may name at most {MAX_KEYS} columns");
            ensure!(
                self.follow.is_none() || self.engine.name() != EngineName::Quickwit,
                "Quickwit keeps documents of rows that are gone, so its counts need not be the table's: group in SQL, \
                 over match_{}",
                self.name
            );
        }
        if let Collect::Top(top) | Collect::Page(_, top) = request.collect {
            ensure!((1..=MAX_TOP).contains(&top), "the number of best matches must be from 1 to {MAX_TOP}, not {top}");
        }
        ensure!(
            !request.collect.needs_scores() || !self.engine.is_per_shard(),
            "a source with `{{shard}}` cannot rank: scores from different indexes cannot be compared"
        );
        *query = query::canonical(self.engine.syntax, query)?;
        if [&*query].into_iter().chain(&self.engine.filter).chain(&rule.filter).any(|text| query::mentions_now(text)) {
            now.get_or_insert_with(|| jiff::Timestamp::now().as_second());
        }
        if !request.search.rule.hides_nothing() {
            self.check_rule(&mut request)?;
        }
        Ok(request)
    }

    /// The table's columns whose values an answer or its summary gives away, whatever the query is.
    pub(crate) fn revealed_columns(&self) -> impl Iterator<Item = &str> {
        let key = self.engine.sharding_field.as_ref().zip(self.placement.as_ref());
        let key = key.into_iter().flat_map(|(field, placement)| field.id_type.names(placement.column()));
        let cover = self.cover.columns.iter().map(|listed| &listed.column[..]);
        self.id_type().names(&self.id_column).chain(key).chain(cover)
    }

    /// Refuses a request whose answer would depend on what its rule hides.
    fn check_rule(&self, request: &mut Request) -> Result<()> {
        let Search { rule, window, .. } = &mut request.search;
        ensure!(
            rule.filter.is_none() || !request.collect.needs_scores(),
            "a user with a filter gets no scores or ranks, since those depend on the rows that it hides"
        );
        if let Some(column) = self.revealed_columns().find(|column| !rule.shows(column)) {
            bail!("a user's list of columns must have `{column}`, since every search tells of its values");
        }
        let shows_time = self.engine.time_field.as_ref().map_or(rule.columns.is_none(), |time| rule.shows(time));
        ensure!(
            window.is_unbounded() && !request.collect.needs_times() || shows_time,
            "a time window, `seconds` and the newest rows need the source's `time_field` among this user's columns"
        );
        if let Collect::Counts(grouping) = &request.collect
            && let Some(field) = grouping.by.iter().find(|field| !rule.shows(field))
        {
            bail!("this user may not group by `{field:.80}`");
        }
        // A followed index keeps the words of a map in a field of their own, unless a column has that field's name.
        if let Some((follow, columns)) = self.follow.as_ref().zip(rule.columns.as_mut()) {
            let copied = || follow.text.iter().chain(&follow.filters).chain(&self.engine.time_field);
            let words = copied()
                .map(|map| (map, format!("{map}{MAP_WORDS}")))
                .filter(|(_, words)| copied().all(|own| own != words));
            let shown = words.flat_map(|(map, words)| {
                columns
                    .iter()
                    .filter_map(move |column| query::key_in(map, column))
                    .map(move |key| format!("{words}{key}"))
            });
            columns.extend(Vec::from_iter(shown));
        }
        request.search.tree(self.engine.syntax).map(drop)
    }

    pub(crate) fn check_size(&self, ids: u64) -> Result<()> {
        ensure!(
            ids <= self.max_ids,
            "the answer has more than {} ids: narrow the query, or raise the source's `max_ids`",
            self.max_ids
        );
        Ok(())
    }

    pub(super) fn resolve(name: &str, table: &SourceTable, config: &Config) -> Result<Self> {
        let is_word = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        ensure!(is_word, "a source's name becomes part of SQL functions' names: use letters, digits and `_`");
        let mut engine = super::engine::settings(table, config)?;
        let id_column = super::columns::id_column(table, &engine.id)?;
        let weights = table.shard_weights.clone().unwrap_or_default();
        ensure!(weights.len() <= MAX_SHARDS, "`shard_weights` has more than the limit of {MAX_SHARDS} shards");
        ensure!(!engine.is_per_shard() || !weights.is_empty(), "`{{shard}}` needs `shard_weights`, one per shard");
        let unknown_key =
            table.sharding_key.as_ref().and_then(|key| Some(Placement::column_of(key).err()?.to_string()));
        let placement = if unknown_key.is_some() { None } else { placement(table, &id_column, &engine)? };
        engine.sharding_field.take_if(|_| unknown_key.is_some());
        let timeout = table.timeout.map_or(Duration::from_secs(300), |timeout| *timeout);
        ensure!(!timeout.is_zero() && timeout <= MAX_TIMEOUT, "`timeout` must be above 0 and at most 24h");
        let is_followed = table.follow.is_some();
        ensure!(
            !is_followed || table.stale.is_none_or(|stale| stale.is_zero()) && table.settled_after.is_none(),
            "a source with `follow` takes no `stale` or `settled_after`, since either would let an answer miss late rows"
        );
        ensure!(is_followed || table.max_lag.is_none(), "`max_lag` needs `follow`");
        ensure!(
            is_followed && table.engine == EngineName::Tantivy || table.purge_after.is_none(),
            "`purge_after` needs `follow` and the embedded engine"
        );
        // Quickwit takes seconds to show a new document, which no search should wait for.
        let accepts_lag = table.max_lag.is_some() || table.ttl.is_some() || table.engine == EngineName::Quickwit;
        let usual_ttl = if is_followed && !accepts_lag { Duration::ZERO } else { config.cache.ttl };
        let clickhouse = Connection::resolve(table.clickhouse.as_ref().unwrap_or(&Default::default()), &config.path);
        Ok(Self {
            name: name.to_owned(),
            engine,
            id_column,
            table: table.table.clone(),
            local_table: table.local_table.clone(),
            key_database: key_database(table),
            weights,
            placement,
            unknown_key,
            cover: CoverSettings::new(&table.cover, table.read_with_final).context("`cover`")?,
            max_ids: table.max_ids.unwrap_or(200_000_000),
            timeout,
            ttl: table.ttl.map_or(usual_ttl, |ttl| *ttl),
            stale: table.stale.map_or(if is_followed { Duration::ZERO } else { config.cache.stale }, |stale| *stale),
            follow: table.follow.clone(),
            max_lag: (is_followed && accepts_lag).then(|| table.max_lag.map_or(DEFAULT_MAX_LAG, |lag| *lag)),
            clickhouse: clickhouse.context("`clickhouse`")?,
            reaches_clickhouse: table.clickhouse.is_some() || is_followed && !accepts_lag,
            purge_after: table.purge_after.map_or(DEFAULT_PURGE_AFTER, |age| *age),
            time_slice: time_slice(table)?,
            settled: match (table.settled_after, table.settled_ttl) {
                (Some(after), Some(ttl)) => Some(Settled { after: *after, ttl: *ttl }),
                (None, None) => None,
                _ => bail!("set both `settled_after` and `settled_ttl`, or neither"),
            },
        })
    }
}

fn placement(table: &SourceTable, id_column: &str, engine: &engine::Settings) -> Result<Option<Placement>> {
    let (id, field) = ((id_column, engine.id.id_type), engine.sharding_field.as_ref().map(|field| field.id_type));
    let weights = table.shard_weights.as_deref().unwrap_or_default();
    let placement = match &table.sharding_key {
        Some(key) => Placement::parse(key, weights, id, field).context("`sharding_key`")?,
        None => None,
    };
    let by_field = placement.as_ref().is_some_and(|placement| placement.column() != id_column);
    ensure!(
        by_field || table.sharding_field.is_none(),
        "`sharding_field` needs a `sharding_key` on a column other than the id"
    );
    Ok(placement)
}

fn key_database(table: &SourceTable) -> String {
    let of_table = || Some(table.table.as_ref()?.split_once('.')?.0.trim().replace('`', ""));
    table.key_database.clone().or_else(of_table).unwrap_or_else(|| "default".to_owned())
}

fn time_slice(table: &SourceTable) -> Result<Option<u32>> {
    let Some(slice) = table.time_slice else {
        ensure!(table.settled_after.is_none(), "`settled_after` needs `time_slice`");
        return Ok(None);
    };
    ensure!(table.engine == EngineName::Quickwit || table.time_field.is_some(), "`time_slice` needs `time_field`");
    let seconds = u32::try_from(slice.as_secs()).ok().filter(|&seconds| seconds > 0 && slice.subsec_nanos() == 0);
    seconds.context("`time_slice` must be a whole number of seconds").map(Some)
}
