//! A source: one index, and how its ids lie over ClickHouse's shards.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::file::SourceTable;
use super::{Config, address, beside, secret};
use crate::engine::{self, Field, Kind};
use crate::http::{Access, Header, Login};
use crate::id::IdType;
use crate::rows::Shape;
use crate::secret::Secret;
use crate::sharding::Placement;

const MAX_SHARDS: usize = 4096;
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) engine: engine::Settings,
    /// The id's name in ClickHouse.
    pub(crate) id_column: String,
    /// The Distributed table, as `database.table`, that `clickwit doctor` compares the source with.
    pub(crate) table: Option<String>,
    /// One per shard. Empty if they are not given, and then any shard may ask.
    pub(crate) weights: Vec<u32>,
    /// `None` where rows lie at random, or the key is not given.
    pub(crate) placement: Option<Placement>,
    pub(crate) max_ids: u64,
    pub(crate) timeout: Duration,
    pub(crate) ttl: Duration,
    /// For how long after `ttl` an answer may stand in for one that is being fetched or cannot be.
    pub(crate) stale: Duration,
    /// In seconds.
    pub(crate) time_slice: Option<u32>,
    pub(crate) settled: Option<Settled>,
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
    /// Each shard has a searcher of its own.
    PerShard,
}

impl Source {
    pub(crate) fn id_type(&self) -> IdType {
        self.engine.id.id_type
    }

    pub(crate) fn layout(&self) -> Layout<'_> {
        match &self.placement {
            _ if self.engine.is_per_shard() => Layout::PerShard,
            None => Layout::Everywhere,
            Some(placement) if placement.column() == self.id_column => Layout::ById(placement),
            Some(placement) => Layout::ByField(placement),
        }
    }

    /// The sections of one search's entry.
    pub(crate) fn sections(&self) -> usize {
        match self.layout() {
            Layout::ById(_) | Layout::ByField(_) => self.weights.len(),
            Layout::Everywhere | Layout::PerShard => 1,
        }
    }

    pub(crate) fn shape(&self, ranked: bool) -> Shape {
        Shape { id_type: self.id_type(), ranked }
    }

    /// A hash of every setting that can change an answer.
    pub(crate) fn definition(&self) -> u64 {
        let settings = (&self.engine, self.placement.as_ref().map(Placement::key), &self.weights, self.max_ids);
        twox_hash::XxHash3_64::oneshot(&serde_json::to_vec(&settings).expect("settings are plain data"))
    }

    /// A hash of all that decides which ids a shard gets. Installed SQL holds it, so it may never be made otherwise.
    pub(crate) fn fingerprint(&self) -> u32 {
        let (key, key_type) = (self.placement.as_ref().map(Placement::key), self.engine.sharding_field.as_ref());
        let parts = (self.id_type(), key, key_type.map(|field| field.id_type), &self.weights);
        twox_hash::XxHash32::oneshot(0, &serde_json::to_vec(&parts).expect("settings are plain data"))
    }

    pub(crate) fn check_size(&self, ids: u64) -> Result<()> {
        ensure!(ids <= self.max_ids, "the answer has more than {} ids (the source's `max_ids`)", self.max_ids);
        Ok(())
    }

    pub(super) fn resolve(name: &str, table: &SourceTable, config: &Config) -> Result<Self> {
        let is_word = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        ensure!(is_word, "a source's name becomes part of SQL functions' names: use letters, digits and `_`");
        let engine = engine_settings(table, config)?;
        let id_column = table.id_column.clone().unwrap_or_else(|| engine.id.name.clone());
        let weights = table.shard_weights.clone().unwrap_or_default();
        ensure!(weights.len() <= MAX_SHARDS, "`shard_weights` has more than the limit of {MAX_SHARDS} shards");
        ensure!(!engine.is_per_shard() || !weights.is_empty(), "`{{shard}}` needs `shard_weights`, one per shard");
        let placement = placement(table, &id_column, engine.id.id_type)?;
        let timeout = table.timeout.map_or(Duration::from_secs(300), |timeout| *timeout);
        ensure!(!timeout.is_zero() && timeout <= MAX_TIMEOUT, "`timeout` must be above 0 and at most 24h");
        Ok(Self {
            name: name.to_owned(),
            engine,
            id_column,
            table: table.table.clone(),
            weights,
            placement,
            max_ids: table.max_ids.unwrap_or(200_000_000),
            timeout,
            ttl: table.ttl.map_or(config.cache.ttl, |ttl| *ttl),
            stale: table.stale.map_or(config.cache.stale, |stale| *stale),
            time_slice: time_slice(table)?,
            settled: match (table.settled_after, table.settled_ttl) {
                (Some(after), Some(ttl)) => Some(Settled { after: *after, ttl: *ttl }),
                (None, None) => None,
                _ => bail!("set both `settled_after` and `settled_ttl`, or neither"),
            },
        })
    }
}

fn placement(table: &SourceTable, id_column: &str, id_type: IdType) -> Result<Option<Placement>> {
    let type_of = |column: &str| match &table.sharding_field {
        _ if column == id_column => Ok(id_type),
        Some(field) => Ok(field.id_type),
        None => bail!(
            "it names `{column}`, but the id is `{id_column}`: set `id_column = \"{column}\"` if that is the id's \
             name in ClickHouse, or else `sharding_field = {{ name = \"{column}\", type = \"...\" }}`"
        ),
    };
    let weights = table.shard_weights.as_deref().unwrap_or_default();
    let placement = match &table.sharding_key {
        Some(key) => Placement::parse(key, weights, type_of).context("`sharding_key`")?,
        None => None,
    };
    let by_field = placement.as_ref().is_some_and(|placement| placement.column() != id_column);
    ensure!(
        by_field || table.sharding_field.is_none(),
        "`sharding_field` needs a `sharding_key` on a column other than the id"
    );
    Ok(placement)
}

fn time_slice(table: &SourceTable) -> Result<Option<u32>> {
    let Some(slice) = table.time_slice else {
        ensure!(table.settled_after.is_none(), "`settled_after` needs `time_slice`");
        return Ok(None);
    };
    ensure!(table.engine == Kind::Quickwit || table.time_field.is_some(), "`time_slice` needs `time_field`");
    let seconds = u32::try_from(slice.as_secs()).ok().filter(|&seconds| seconds > 0 && slice.subsec_nanos() == 0);
    seconds.context("`time_slice` must be a whole number of seconds").map(Some)
}

fn engine_settings(table: &SourceTable, config: &Config) -> Result<engine::Settings> {
    use Kind::{Elasticsearch, Quickwit, Redisearch, Tantivy};
    let kind = table.engine;
    let access = access(table, &config.path)?;
    let (servers, web) = ([Quickwit, Elasticsearch, Redisearch], [Quickwit, Elasticsearch]);
    let particular: [(&str, bool, &[Kind]); 10] = [
        ("url", table.url.is_some(), &servers),
        ("index", table.index.is_some(), &servers),
        ("path", table.path.is_some(), &[Tantivy]),
        ("headers", !table.headers.is_empty(), &web),
        ("token_file` or `token_env", matches!(access.login, Some(Login::Bearer(_))), &web),
        ("api_key_file` or `api_key_env", matches!(access.login, Some(Login::ApiKey(_))), &web),
        ("allow_dsl", table.allow_dsl, &[Elasticsearch]),
        ("global_scores", table.global_scores, &[Elasticsearch]),
        ("key_prefix", table.key_prefix.is_some(), &[Redisearch]),
        ("allow_prefix_queries", table.allow_prefix_queries, &[Redisearch]),
    ];
    for (key, is_set, kinds) in particular {
        ensure!(!is_set || kinds.contains(&kind), "`{key}` does not apply to {kind}");
    }
    let (place, has_place) =
        if kind == Tantivy { ("path", table.path.is_some()) } else { ("url", table.url.is_some()) };
    ensure!(has_place || !config.bridges.urls.is_empty(), "`{place}` is missing");
    ensure!(kind == Tantivy || table.index.as_ref().is_some_and(|index| !index.is_empty()), "`index` is missing");
    let settings = engine::Settings {
        kind,
        url: table.url.clone(),
        index: table.index.clone().unwrap_or_default(),
        path: table.path.as_ref().map(|path| beside(&config.path, path)),
        access,
        id: Field {
            name: table.id_field.clone().unwrap_or_else(|| "id".to_owned()),
            id_type: table.id_type.context("`id_type` is missing: UInt64, UInt32, Int64, Int32, UUID or String")?,
        },
        sharding_field: table.sharding_field.clone(),
        time_field: table.time_field.clone(),
        filter: table.filter.clone().filter(|filter| !filter.trim().is_empty()),
        allow_dsl: table.allow_dsl,
        global_scores: table.global_scores,
        key_prefix: table.key_prefix.clone(),
        allow_prefix_queries: table.allow_prefix_queries,
    };
    if let Some(url) = &settings.for_shard(1).url {
        address(url, if kind == Redisearch { &["redis", "rediss"] } else { &["http", "https"] }).context("`url`")?;
    }
    Ok(settings)
}

fn access(table: &SourceTable, config: &Path) -> Result<Access> {
    let password = secret("password", &table.password_file, &table.password_env, config)?;
    ensure!(table.username.is_none() || password.is_some(), "`username` needs `password_file` or `password_env`");
    let logins = [
        password.map(|password| Login::Basic { username: table.username.clone(), password }),
        secret("token", &table.token_file, &table.token_env, config)?.map(Login::Bearer),
        secret("api_key", &table.api_key_file, &table.api_key_env, config)?.map(Login::ApiKey),
    ];
    let mut logins = logins.into_iter().flatten();
    let login = logins.next();
    ensure!(logins.next().is_none(), "set only one of a password, a token and an API key");
    let mut headers = table.headers.clone();
    for header in headers.values_mut() {
        if let Header::Secret(Secret::File(file)) = header {
            *file = beside(config, file);
        }
    }
    Ok(Access { login, headers, ca_file: table.ca_file.as_ref().map(|file| beside(config, file)) })
}
