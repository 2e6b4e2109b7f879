//! The configuration file, resolved once into values that cannot be invalid.

mod columns;
mod cover;
mod engine;
mod file;
mod follow;
mod identity;
mod one_or_many;
mod source;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use url::Url;

pub(crate) use self::cover::{CoverColumn, CoverSettings, MAX_COVER_COLUMNS, Rounding, UNITS};
pub(crate) use self::file::{CacheTable, Limits};
pub(crate) use self::follow::{Connection, DEFAULT_URL, Follow};
pub(crate) use self::source::{Layout, Source};
use crate::http::{Access, Login};
use crate::secret::Secret;

pub(crate) const PATH_VARIABLE: &str = "CLICKWIT_CONFIG";
pub(crate) const DEFAULT_PATH: &str = "/etc/clickwit/clickwit.toml";
const LOG_NAME: &str = "clickwit.log";

pub(crate) struct Config {
    pub(crate) path: PathBuf,
    pub(crate) cache: CacheTable,
    pub(crate) log_file: PathBuf,
    pub(crate) limits: Limits,
    pub(crate) bridges: BridgeSettings,
    sources: BTreeMap<String, file::SourceTable>,
}

/// The bridges that this host asks, if any, and the token that they and `clickwit serve` share.
pub(crate) struct BridgeSettings {
    pub(crate) urls: Vec<Url>,
    pub(crate) token: Option<Secret>,
    ca_file: Option<PathBuf>,
}

impl BridgeSettings {
    /// Fails if the bridges would answer anybody, who would then need no key for the installed `source`.
    pub(crate) fn check_closed(&self, source: &str) -> Result<()> {
        ensure!(
            self.urls.is_empty() || self.token.is_some(),
            "a bridge without a token would let anybody search `{source}`: set `token_file` in [bridge], here and on each bridge"
        );
        Ok(())
    }

    pub(crate) fn access(&self) -> Access {
        Access { login: self.token.clone().map(Login::Bearer), ca_file: self.ca_file.clone(), ..Access::default() }
    }
}

impl Config {
    pub(crate) fn default_path() -> PathBuf {
        std::env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()).map_or(DEFAULT_PATH.into(), PathBuf::from)
    }

    pub(crate) fn load(path: &Path) -> Result<Self> {
        let text = fs_err::read_to_string(path).context("cannot read the configuration")?;
        Self::parse(&text, path)
    }

    /// Reads `text` as the file at `path`, from whose folder relative paths start.
    pub(crate) fn parse(text: &str, path: &Path) -> Result<Self> {
        let file: file::File = toml::from_str(text).map_err(|error| locate(&error, text, path))?;
        let path = std::path::absolute(path)?;
        let cache = CacheTable { dir: beside(&path, &file.cache.dir), ..file.cache };
        let bridges = bridges(file.bridge, &path).with_context(|| format!("{}: [bridge]", path.display()))?;
        let log_file = file.log.file.map_or_else(|| cache.dir.join(LOG_NAME), |log| beside(&path, &log));
        Ok(Self { path, cache, log_file, limits: file.limits, bridges, sources: file.source })
    }

    /// Where to log that the file at `path` is faulty: where it says, as far as it can still be read.
    pub(crate) fn log_file_of_faulty(path: &Path) -> PathBuf {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        let (tables, _) = toml::de::DeTable::parse_recoverable(&text);
        let named = |table: &str, key: &str| {
            Some(beside(path, Path::new(tables.get_ref().get(table)?.get_ref().get(key)?.get_ref().as_str()?)))
        };
        let in_cache = || named("cache", "dir").unwrap_or_else(|| CacheTable::default().dir).join(LOG_NAME);
        named("log", "file").unwrap_or_else(in_cache)
    }

    pub(crate) fn source_names(&self) -> impl Iterator<Item = &str> {
        self.sources.keys().map(String::as_str)
    }

    /// The names of the sources that are called `index`, or whose index is. It does not check them.
    pub(crate) fn sources_of_index<'a>(&'a self, index: &'a str) -> impl Iterator<Item = &'a str> {
        self.source_names().filter(move |&name| name == index || self.sources[name].index.as_deref() == Some(index))
    }

    /// Each source is checked on its own, so that a faulty one does not stop the others.
    pub(crate) fn source(&self, name: &str) -> Result<Source> {
        let path = self.path.display();
        let Some(table) = self.sources.get(name) else {
            let known = self.source_names().collect::<Vec<_>>().join(", ");
            bail!("unknown source `{name:.80}`: {path} has {}", if known.is_empty() { "none" } else { &known });
        };
        Source::resolve(name, table, self).with_context(|| format!("{path}: [source.{name}]"))
    }
}

/// Names the file, line and key of `error`. It never shows the line, where someone may have put a password.
fn locate(error: &toml::de::Error, text: &str, path: &Path) -> anyhow::Error {
    let before = &text[..text.floor_char_boundary(error.span().map_or(0, |span| span.start))];
    let line = before.rsplit('\n').next().unwrap_or_default();
    let key = line.split_once('=').map(|(key, _)| format!("`{}`: ", key.trim())).unwrap_or_default();
    let rest = text[before.len()..].lines().next().unwrap_or_default();
    let hint = match error.message() {
        _ if line.contains('\u{a0}') || rest.contains('\u{a0}') => "; the line has a no-break space",
        message if message.contains("a duration") => r#", such as "90s" or "1h""#,
        _ if key.contains("max_size") => r#"; a size is written as "10 GiB""#,
        _ => "",
    };
    anyhow!("{}, line {}: {key}{}{hint}", path.display(), before.split('\n').count(), error.message())
}

fn beside(config: &Path, path: &Path) -> PathBuf {
    config.parent().map_or_else(|| path.to_owned(), |folder| folder.join(path))
}

fn bridges(table: file::BridgeTable, config: &Path) -> Result<BridgeSettings> {
    let urls = table.urls.iter().map(|url| address(url, &["http", "https"]).context("`urls`"));
    Ok(BridgeSettings {
        urls: urls.collect::<Result<_>>()?,
        token: secret("token", &table.token_file, &table.token_env, config)?,
        ca_file: table.ca_file.map(|file| beside(config, &file)),
    })
}

/// The errors do not repeat `text`, which may hold a password.
pub(crate) fn address(text: &str, schemes: &[&str]) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| schemes.contains(&url.scheme()) && url.has_host());
    let url = url.with_context(|| format!("expected an address that begins with {}://", schemes.join(":// or ")))?;
    ensure!(
        url.username().is_empty() && url.password().is_none() && url.query().is_none(),
        "an address takes no credentials or parameters; use `username` and `password_file`, or `token_file`"
    );
    Ok(url)
}

fn secret(name: &str, file: &Option<PathBuf>, env: &Option<String>, config: &Path) -> Result<Option<Secret>> {
    match (file, env) {
        (Some(_), Some(_)) => bail!("set `{name}_file` or `{name}_env`, not both"),
        (Some(file), None) => Ok(Some(Secret::File(beside(config, file)))),
        (None, env) => Ok(env.clone().map(Secret::Env)),
    }
}
