//! The HTTP client for engines and bridges: credentials, a private CA, deadlines and retries.

mod retry;

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine as _;
use reqwest::blocking::{ClientBuilder, RequestBuilder, Response};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use url::Url;

pub(crate) use self::retry::{Recovery, retry};
use crate::deadline::Deadline;
use crate::secret::{self, Secret};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest reply that is read into memory whole.
const MAX_REPLY: u64 = 1 << 30;

/// The credentials for a server, and the certificates by which it is trusted.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Access {
    pub(crate) login: Option<Login>,
    pub(crate) headers: BTreeMap<String, Header>,
    pub(crate) ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) enum Login {
    Basic { username: Option<String>, password: Secret },
    Bearer(Secret),
    ApiKey(Secret),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected text, `{ file = \"PATH\" }` or `{ env = \"NAME\" }`")]
pub(crate) enum Header {
    Plain(String),
    Secret(Secret),
}

impl Access {
    /// A client builder that sends the credentials to `url`, and never elsewhere: no proxy, no redirects.
    pub(crate) fn builder(&self, url: &Url) -> Result<ClientBuilder> {
        let builder = ClientBuilder::new()
            .user_agent(concat!("clickwit/", env!("CARGO_PKG_VERSION")))
            .default_headers(self.header_map()?)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        Ok(match &self.ca_file {
            Some(path) => {
                let roots = reqwest::Certificate::from_pem_bundle(&fs_err::read(path)?).unwrap_or_default();
                ensure!(!roots.is_empty(), "`ca_file` {} holds no PEM certificate", path.display());
                builder.tls_certs_only(roots)
            }
            // Loading the system's certificates would cost more than a small search.
            None if url.scheme() == "http" => builder.tls_certs_only([]),
            None => builder,
        })
    }

    fn header_map(&self) -> Result<HeaderMap> {
        let mut map = HeaderMap::new();
        let mut add = |name: HeaderName, value: String| -> Result<()> {
            let mut value = HeaderValue::try_from(value).with_context(|| format!("the header `{name}`"))?;
            value.set_sensitive(true);
            map.insert(name, value);
            Ok(())
        };
        match &self.login {
            None => {}
            Some(Login::Bearer(token)) => add(AUTHORIZATION, format!("Bearer {}", token.read()?))?,
            Some(Login::ApiKey(key)) => add(AUTHORIZATION, format!("ApiKey {}", key.read()?))?,
            Some(Login::Basic { username, password }) => {
                let pair = format!("{}:{}", username.as_deref().unwrap_or_default(), password.read()?);
                let pair = base64::prelude::BASE64_STANDARD.encode(pair);
                secret::remember(&pair);
                add(AUTHORIZATION, format!("Basic {pair}"))?;
            }
        }
        for (name, value) in &self.headers {
            let value = match value {
                Header::Plain(text) => text.clone(),
                Header::Secret(secret) => secret.read()?,
            };
            add(name.parse().with_context(|| format!("`{name}` is not a valid header name"))?, value)?;
        }
        Ok(map)
    }
}

/// `base` with `segments` added to its path, each escaped.
pub(crate) fn join(base: &Url, segments: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

/// A reply whose status is not a success.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    /// The start of the body, without secrets.
    pub(crate) body: String,
    /// How long the server asks us to wait before we try again.
    pub(crate) retry_after: Option<Duration>,
}

impl Refusal {
    /// The reply's status, if `error` is a refusal.
    pub(crate) fn status_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref().map(|refusal: &Self| refusal.status.as_u16())
    }

    pub(crate) fn is_not_found(error: &anyhow::Error) -> bool {
        Self::status_of(error) == Some(404)
    }

    /// Passes a successful `response` on, and makes a refusal of any other.
    pub(crate) fn check(response: Response) -> Result<Response> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| retry::wait_of(value.to_str().ok()?));
        let mut body = Vec::new();
        // The status is the error; the body only adds to it.
        let _ = response.take(16 << 10).read_to_end(&mut body);
        Err(Self { status, body: secret::redact(&String::from_utf8_lossy(&body)), retry_after }.into())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "HTTP {}: {:.600}", self.status, self.body.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

impl std::error::Error for Refusal {}

/// A connection to one engine. Every request ends by the deadline.
pub(crate) struct Client {
    inner: reqwest::blocking::Client,
    base: Url,
    deadline: Deadline,
}

impl Client {
    pub(crate) fn new(base: &Url, access: &Access, deadline: Deadline) -> Result<Self> {
        Ok(Self { inner: access.builder(base)?.build()?, base: base.clone(), deadline })
    }

    pub(crate) fn deadline(&self) -> Deadline {
        self.deadline
    }

    /// The same connection with another deadline, for cleaning up after the first has passed.
    pub(crate) fn until(&self, deadline: Deadline) -> Self {
        Self { inner: self.inner.clone(), base: self.base.clone(), deadline }
    }

    pub(crate) fn request(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        self.inner.request(method, join(&self.base, segments))
    }

    /// Sends `request` once and gives its successful response to `read`. Another status is a [`Refusal`].
    pub(crate) fn send<T>(&self, request: RequestBuilder, read: impl FnOnce(Response) -> Result<T>) -> Result<T> {
        let sent = request.timeout(self.deadline.remaining()?).send();
        let response =
            sent.map_err(|error| anyhow!(error.without_url()).context(format!("no reply from {}", self.base)));
        response.and_then(Refusal::check).and_then(read).map_err(|error| match self.deadline.remaining() {
            Ok(_) => error,
            Err(late) => late.context(format!("{} is too slow", self.base)),
        })
    }

    /// Sends `request` once and reads its whole reply.
    pub(crate) fn bytes(&self, request: RequestBuilder) -> Result<Vec<u8>> {
        self.send(request, |response| {
            let mut body = Vec::with_capacity(response.content_length().unwrap_or(0).min(MAX_REPLY) as usize);
            response.take(MAX_REPLY).read_to_end(&mut body).context("the reply was cut off")?;
            ensure!((body.len() as u64) < MAX_REPLY, "a reply is longer than 1 GiB");
            Ok(body)
        })
    }

    /// Repeats `attempt`, with backoff, while it fails in a way that may be temporary. It must be safe to repeat.
    pub(crate) fn retry<T>(&self, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        retry(self.deadline, recovery, attempt)
    }
}

/// Whether and how `error` is retried. A 500 is not, since engines use it for lasting faults.
fn recovery(error: &anyhow::Error) -> Recovery {
    let is_network = |cause: &(dyn std::error::Error + 'static)| {
        let inner = cause.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref());
        cause.is::<reqwest::Error>() || inner.is_some_and(|inner| inner.is::<reqwest::Error>())
    };
    match error.downcast_ref::<Refusal>().map(|refusal| (refusal.status.as_u16(), refusal.retry_after)) {
        Some((429 | 502 | 503, asked)) => Recovery::Slow { asked },
        // A search that ran out of time has kept the server busy, so it is not repeated as often.
        Some((408 | 504, _)) => Recovery::Quick,
        None if error.chain().any(is_network) => Recovery::Quick,
        _ => Recovery::Never,
    }
}
