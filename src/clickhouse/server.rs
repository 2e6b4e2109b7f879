//! A connection to a ClickHouse server over HTTP.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clickhouse::{Client, RowOwned, RowRead};
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use tokio::runtime::Runtime;
use url::Url;

pub(crate) use crate::config::DEFAULT_URL;
use crate::config::{self, Connection};
use crate::deadline::Deadline;
use crate::secret::Secret;

pub(crate) const URL_VARIABLE: &str = "CLICKHOUSE_URL";
const PASSWORD_VARIABLE: &str = "CLICKHOUSE_PASSWORD";
/// A connection is not used again after this long, since a server may close it after 3 seconds.
const IDLE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Login {
    /// The ClickHouse user
    #[arg(long, value_name = "NAME", env = "CLICKHOUSE_USER")]
    clickhouse_user: Option<String>,
    /// A file with that user's password; without it, $CLICKHOUSE_PASSWORD is used
    #[arg(long, value_name = "FILE")]
    clickhouse_password_file: Option<PathBuf>,
    /// How long to wait for each answer from ClickHouse
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = humantime::parse_duration)]
    clickhouse_timeout: Duration,
}

impl Login {
    pub(crate) fn user(&self) -> &str {
        self.clickhouse_user.as_deref().unwrap_or("default")
    }

    /// This user and password, for `urls`.
    pub(crate) fn at(&self, urls: Vec<String>) -> Connection {
        let in_environment = std::env::var_os(PASSWORD_VARIABLE).filter(|password| !password.is_empty());
        let in_environment = in_environment.map(|_| Secret::Env(PASSWORD_VARIABLE.to_owned()));
        let password = self.clickhouse_password_file.clone().map(Secret::File).or(in_environment);
        Connection { urls, username: self.clickhouse_user.clone(), password }
    }

    /// `urls` and this login, and the source's `own` where those give none.
    pub(crate) fn or(&self, urls: Vec<String>, own: &Connection) -> Connection {
        let (given, own) = (self.at(urls), own.clone());
        let has_login = given.username.is_some() || given.password.is_some();
        match (given.urls.is_empty(), has_login) {
            (true, true) => Connection { urls: own.urls, ..given },
            (true, false) => own,
            // The source's password goes to no other address than the source names.
            (false, false) if given.urls.iter().all(|url| own.urls.contains(url)) => {
                Connection { urls: given.urls, ..own }
            }
            (false, _) => given,
        }
    }

    pub(crate) fn patience(&self) -> Patience {
        Patience::Each(self.clickhouse_timeout)
    }
}

/// How long ClickHouse is waited for.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    /// So long for each answer.
    Each(Duration),
    /// Until then for all answers together.
    Until(Deadline),
}

pub(crate) struct Server {
    pub(crate) url: Url,
    client: Client,
    runtime: Runtime,
    patience: Patience,
}

impl Server {
    /// `address` is that of the HTTP interface.
    pub(crate) fn new(address: &str, login: &Login) -> Result<Self> {
        Self::connect(address, &login.at(Vec::new()), login.patience())
    }

    /// One for each address of `connection`.
    pub(crate) fn all(connection: &Connection, patience: Patience) -> Result<Vec<Self>> {
        connection.urls.iter().map(|address| Self::connect(address, connection, patience)).collect()
    }

    fn connect(address: &str, Connection { username, password, .. }: &Connection, patience: Patience) -> Result<Self> {
        let form = "`--clickhouse` takes http://HOST:PORT or https://HOST:PORT; see `--help` for user and password";
        let url = config::address(address, &["http", "https"]).ok().context(form)?;
        let mut client = match url.scheme() {
            // The default client panics without the system's certificates, which a small container may lack.
            "http" => Client::with_http_client(
                legacy::Client::builder(TokioExecutor::new()).pool_idle_timeout(IDLE).build_http(),
            ),
            _ if rustls_native_certs::load_native_certs().certs.is_empty() => {
                bail!("no certificate to trust for {url}: install the system's, or name a file in $SSL_CERT_FILE")
            }
            _ => Client::default(),
        };
        if let Some(user) = username {
            client = client.with_user(user);
        }
        if let Some(password) = password {
            client = client.with_user(username.as_deref().unwrap_or("default")).with_password(password.read()?);
        }
        // A thread of its own looks after the connections between two queries, and so sees the server close one.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self { client: client.with_url(url.as_str()), url, runtime, patience })
    }

    pub(crate) fn execute(&self, sql: &str) -> Result<()> {
        self.wait_for(self.client.query_raw(sql).execute())
    }

    pub(crate) fn rows<T: RowOwned + RowRead>(&self, sql: &str) -> Result<Vec<T>> {
        self.wait_for(self.client.query_raw(sql).fetch_all())
    }

    pub(crate) fn one<T: RowOwned + RowRead>(&self, sql: &str) -> Result<T> {
        self.wait_for(self.client.query_raw(sql).fetch_one())
    }

    /// The only row of a query, and how many rows of tables the cluster read for it.
    pub(crate) fn one_and_rows_read<T: RowOwned + RowRead>(&self, sql: &str) -> Result<(T, u64)> {
        let mut cursor = self.client.query_raw(sql).with_setting("wait_end_of_query", "1").fetch::<T>()?;
        let row = self.wait_for(cursor.next())?.context("ClickHouse's answer has no row")?;
        let read = cursor.summary().and_then(|summary| summary.read_rows());
        Ok((row, read.context("ClickHouse did not say how many rows it read")?))
    }

    /// Gives `take` the rows in `format`, in pieces that may end anywhere. The timeout counts for each piece.
    pub(crate) fn stream(&self, sql: &str, format: &str, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut pieces = self.client.query_raw(sql).fetch_bytes(format)?;
        while let Some(piece) = self.wait_for(pieces.next())? {
            take(&piece)?;
        }
        Ok(())
    }

    fn wait_for<T>(&self, reply: impl Future<Output = clickhouse::error::Result<T>>) -> Result<T> {
        let deadline = match self.patience {
            Patience::Each(allowed) => Deadline::set_by("`--clickhouse-timeout`", allowed),
            Patience::Until(deadline) => deadline,
        };
        let silent = || anyhow!("no answer from {} {deadline}", self.url);
        let left = deadline.remaining().map_err(|_| silent())?;
        match self.runtime.block_on(async { tokio::time::timeout(left, reply).await }).map_err(|_| silent())? {
            Ok(value) => Ok(value),
            Err(clickhouse::error::Error::BadResponse(text)) => Err(Exception::parse(&text).into()),
            Err(error) => Err(error).with_context(|| format!("no answer from ClickHouse at {}", self.url)),
        }
    }
}

/// The number by which ClickHouse names a kind of error. It stays the same when a release rewords the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ErrorCode(u32);

impl ErrorCode {
    pub(crate) const UNKNOWN_IDENTIFIER: Self = Self(47);
    pub(crate) const INCORRECT_QUERY: Self = Self(80);
    pub(crate) const TOO_MANY_SIMULTANEOUS_QUERIES: Self = Self(202);
    pub(crate) const ACCESS_DENIED: Self = Self(497);

    /// The code with which ClickHouse failed a statement, if that is the cause of `error`.
    pub(crate) fn of(error: &anyhow::Error) -> Option<Self> {
        error.downcast_ref::<Exception>()?.code
    }
}

/// A server's reply to a statement that failed.
#[derive(Debug)]
struct Exception {
    /// A reply from a proxy in front of ClickHouse has none.
    code: Option<ErrorCode>,
    message: String,
}

impl Exception {
    /// The client library gives only the reply's text, which ClickHouse begins with `Code: 47.`, for example.
    fn parse(reply: &str) -> Self {
        let message = reply.split("Stack trace").next().unwrap_or_default().trim();
        let code = message.strip_prefix("Code: ").and_then(|rest| rest.split('.').next()?.parse().ok());
        Self { code: code.map(ErrorCode), message: message.to_owned() }
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ClickHouse says: {}", self.message)
    }
}

impl std::error::Error for Exception {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_is_the_one_that_a_reply_begins_with() {
        let code = |reply| ErrorCode::of(&anyhow::Error::from(Exception::parse(reply)).context("on a node"));
        assert_eq!(code("Code: 497. DB::Exception: Code: 47. (ACCESS_DENIED)"), Some(ErrorCode::ACCESS_DENIED));
        assert_eq!(code("Code: 80"), Some(ErrorCode::INCORRECT_QUERY));
        assert_eq!(code("502 Bad Gateway"), None);
        assert_eq!(ErrorCode::of(&anyhow!("Code: 47. It is only text.")), None);
    }
}
