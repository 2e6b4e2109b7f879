//! The keys of a followed source: what `clickwit follow` copies into the engine, and where it reads the table.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::one_or_many::OneOrMany;
use crate::secret::Secret;

pub(crate) const DEFAULT_URL: &str = "http://localhost:8123";

/// The id, the sharding field and the time field are always copied, and need not be listed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Follow {
    /// The columns whose words are searched.
    pub(crate) text: Vec<String>,
    /// The columns that a query may test by name, for a whole value or a range.
    #[serde(default)]
    pub(crate) filters: Vec<String>,
}

/// A source's key `clickhouse`, as written.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ConnectionTable {
    url: Option<OneOrMany<String>>,
    username: Option<String>,
    password_file: Option<PathBuf>,
    password_env: Option<String>,
}

/// How ClickHouse is reached over HTTP.
#[derive(Clone)]
pub(crate) struct Connection {
    /// Any one node of the cluster, or each of them.
    pub(crate) urls: Vec<String>,
    pub(crate) username: Option<String>,
    pub(crate) password: Option<Secret>,
}

impl Connection {
    pub(super) fn resolve(table: &ConnectionTable, config: &Path) -> Result<Self> {
        let urls = table.url.as_ref().map_or_else(|| vec![DEFAULT_URL.to_owned()], |urls| urls.0.clone());
        ensure!(!urls.is_empty(), "`url` lists no address");
        urls.iter().try_for_each(|url| super::address(url, &["http", "https"]).map(drop)).context("`url`")?;
        let password = super::secret("password", &table.password_file, &table.password_env, config)?;
        Ok(Self { urls, username: table.username.clone(), password })
    }
}
