//! A connection to Redis in RESP3, the only protocol in which RediSearch warns, and the release behind it.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use redis::{Client, Cmd, IntoConnectionInfo, RedisError, TlsCertificates, Value};

use super::page::{get, items, number, text};
use crate::deadline::Deadline;
use crate::engine::Endpoint;
use crate::http::{Login, Recovery};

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
        matches!(self.0, 20_816..21_000 | 21_007..)
    }

    /// The release that `HELLO` names, if its answers can be known to be whole.
    fn of(greeting: &Value) -> Result<Self> {
        let said = |map, key| get(map, key).and_then(text);
        let modules = get(greeting, "modules").and_then(items).unwrap_or_default();
        let module = modules.iter().find(|module| matches!(said(module, "name"), Some("ft" | "search")));
        let found = module.and_then(|module| Some((said(module, "name")?, number(get(module, "ver")?)? as i64)));
        let (name, version) = found.context("it has no RediSearch module")?;
        // Valkey's module is called `search` too, as RediSearch's is from 2.0, but it numbers its releases otherwise.
        let is_redis_8 = version >= 79_900 && said(greeting, "server") != Some("valkey");
        ensure!(
            name == "ft" || (20_000..30_000).contains(&version) || is_redis_8,
            "it runs Valkey's search module, which is not RediSearch, and has no cursor that gives every match"
        );
        // Before Redis 8 a node searches only its own keys. From then on it takes a lost shard for a finished one.
        ensure!(
            said(greeting, "mode") != Some("cluster"),
            "it is one node of a cluster, where RediSearch can leave out other nodes' matches without saying so"
        );
        Ok(Self(version))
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
        let greeting =
            connection.call(redis::cmd("HELLO").arg(3)).with_context(|| format!("{url} did not answer `HELLO 3`"))?;
        let release = Release::of(&greeting).with_context(|| format!("cannot search {url}"))?;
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

/// A `RedisError` without its source, which its own message already includes.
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

pub(super) fn recovery(error: &anyhow::Error) -> Recovery {
    match error.downcast_ref() {
        Some(Fault(error)) if matches!(error.code(), Some("LOADING" | "BUSY")) => Recovery::Slow { asked: None },
        Some(Fault(error)) if error.is_io_error() => Recovery::Quick,
        _ => Recovery::Never,
    }
}
