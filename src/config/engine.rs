//! The keys of a source that concern its engine, resolved into that engine's own settings.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::file::SourceTable;
use super::{Config, address, beside, columns, secret};
use crate::engine::{
    Backend, ElasticsearchSettings, Endpoint, EngineName, RedisearchSettings, Settings, TantivySettings,
};
use crate::http::{Access, Header, Login};
use crate::secret::Secret;

pub(super) fn settings(table: &SourceTable, config: &Config) -> Result<Settings> {
    use EngineName::{Elasticsearch, Quickwit, Redisearch, Tantivy};
    let kind = table.engine;
    let access = access(table, &config.path)?;
    let (servers, web) = ([Quickwit, Elasticsearch, Redisearch], [Quickwit, Elasticsearch]);
    let particular: [(&str, bool, &[EngineName]); 10] = [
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
    let (location, has_location) =
        if kind == Tantivy { ("path", table.path.is_some()) } else { ("url", table.url.is_some()) };
    ensure!(has_location || !config.bridges.urls.is_empty(), "`{location}` is missing");
    ensure!(kind == Tantivy || table.index.as_ref().is_some_and(|index| !index.is_empty()), "`index` is missing");
    let endpoint = Endpoint { url: table.url.clone(), index: table.index.clone().unwrap_or_default(), access };
    let SourceTable { allow_dsl, global_scores, allow_prefix_queries, .. } = *table;
    let settings = Settings {
        backend: match kind {
            Quickwit => Backend::Quickwit(endpoint),
            Elasticsearch => Backend::Elasticsearch(ElasticsearchSettings {
                endpoint,
                allow_dsl,
                global_scores,
                is_followed: table.follow.is_some(),
            }),
            Redisearch => {
                let key_prefix = table.key_prefix.clone();
                Backend::Redisearch(RedisearchSettings { endpoint, key_prefix, allow_prefix_queries })
            }
            Tantivy => {
                Backend::Tantivy(TantivySettings { path: table.path.as_ref().map(|path| beside(&config.path, path)) })
            }
        },
        id: columns::id(table)?,
        sharding_field: columns::sharding_field(table)?,
        time_field: table.time_field.clone(),
        filter: table.filter.clone().filter(|filter| !filter.trim().is_empty()),
        syntax: table.syntax,
        analysis: table.analysis.clone(),
        synonyms: table.synonyms.clone(),
    };
    if let Some(url) = settings.for_shard(1).endpoint().and_then(|endpoint| endpoint.url.as_ref()) {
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
