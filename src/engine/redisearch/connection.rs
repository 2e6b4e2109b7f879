//! A connection to Redis in RESP3, the only protocol in which RediSearch warns, and the release behind it.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use redis::{Client, Cmd, IntoConnectionInfo, RedisError, TlsCertificates, Value};

use super::page::{get, items, number, text};
use crate::deadline::Deadline;
use crate::engine::Endpoint;
use crate::http::Login;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The module's release, as Redis writes it: 21005 is 2.10.5.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Release(i64);

impl Release {
    /// Such a release loads no keys through a cursor, and ignores a query's `TIMEOUT`.
    pub(super) fn is_first_generation(self) -> bool {
        self.0 < 20_000
    }

    pub(super) fn warns_of_timeouts(self) -> bool {
        self.0 >= 20_800
    }

    pub(super) fn warns_of_expansions(self) -> bool {
        self.0 >= 21_000
    }

    fn searches_whole_cluster(self) -> bool {
        self.0 >= 80_000
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "RediSearch {}.{}.{}", self.0 / 10_000, self.0 / 100 % 100, self.0 % 100)
    }
}

pub(super) struct Connection {
    inner: redis::Connection,
    deadline: Deadline,
    pub(super) release: Release,
}

impl Connection {
    pub(super) fn open(endpoint: &Endpoint, deadline: Deadline) -> Result<Self> {
        let url = endpoint.url()?;
        let timeout = deadline.remaining()?.min(CONNECT_TIMEOUT);
        let inner = client(endpoint)?.get_connection_with_timeout(timeout).map_err(Fault);
        let inner = inner.with_context(|| format!("cannot connect to {url}"))?;
        let mut connection = Self { inner, deadline, release: Release(0) };
        let greeting = connection.call(redis::cmd("HELLO").arg(3)).with_context(|| format!("greeting {url}"))?;

        let is_search = |module: &&Value| matches!(get(module, "name").and_then(text), Some("ft" | "search"));
        let module = get(&greeting, "modules").and_then(items).unwrap_or_default().iter().find(is_search);
        let release = module.and_then(|module| number(get(module, "ver")?));
        let release = Release(release.with_context(|| format!("{url} has no RediSearch module"))? as i64);
        ensure!(
            get(&greeting, "mode").and_then(text) != Some("cluster") || release.searches_whole_cluster(),
            "{url} is one node of a cluster, and {release} would search only that node's keys"
        );
        Ok(Self { release, ..connection })
    }

    pub(super) fn call(&mut self, command: &Cmd) -> Result<Value> {
        let left = Some(self.deadline.remaining()?);
        self.inner.set_write_timeout(left)?;
        self.inner.set_read_timeout(left)?;
        command.query(&mut self.inner).map_err(|error: RedisError| match self.deadline.remaining() {
            Ok(_) => anyhow!(Fault(error)),
            Err(late) => late.context("Redis is too slow"),
        })
    }
}

fn client(endpoint: &Endpoint) -> Result<Client> {
    let info = endpoint.url()?.as_str().into_connection_info()?;
    let mut redis = info.redis_settings().clone().set_skip_set_lib_name();
    if let Some(Login::Basic { username, password }) = &endpoint.access.login {
        redis = username.iter().fold(redis.set_password(password.read()?), |redis, name| redis.set_username(name));
    }
    let info = info.set_redis_settings(redis);
    let Some(path) = &endpoint.access.ca_file else { return Ok(Client::open(info)?) };
    let certificates = TlsCertificates { client_tls: None, root_cert: Some(fs_err::read(path)?) };
    Client::build_with_tls(info, certificates).with_context(|| format!("`ca_file` {}", path.display()))
}

/// A `RedisError` repeats its cause in its own message, so this hides the cause.
#[derive(Debug)]
struct Fault(RedisError);

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.0.code(), self.0.detail()) {
            (Some(code), Some(detail)) => write!(f, "{code} {detail}"),
            _ => self.0.fmt(f),
        }
    }
}

impl std::error::Error for Fault {}

/// Whether `error` is the server's own reply to a command.
pub(super) fn is_refusal(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|Fault(error)| error.code().is_some())
}

/// A connection that failed or broke, or a server that is starting or busy.
pub(super) fn may_pass(error: &anyhow::Error) -> bool {
    let passes = |Fault(error): &Fault| error.is_io_error() || matches!(error.code(), Some("LOADING" | "BUSY"));
    error.downcast_ref().is_some_and(passes)
}
