//! A bridge's routes, and who may use them.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use base64::Engine as _;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::json;
use subtle::ConstantTimeEq;

use super::Connection;
use crate::answer::GRACE;
use crate::bridge::{Busy, ROUTES, Selection, Terms};
use crate::config::{Config, Source};
use crate::deadline::Deadline;
use crate::log::{self, Level, Record};
use crate::request::MAX_QUERY;

/// JSON may spell a byte of the query as six.
const MAX_BODY: usize = 8 * MAX_QUERY;
const CHECK_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// A request that gets a status and a message in place of an answer.
pub(super) struct Rejection {
    status: StatusCode,
    message: String,
    /// A search's failure is logged with its query, and not again here.
    is_logged: bool,
}

impl Rejection {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: log::describe(&anyhow::anyhow!("{message:#}")), is_logged: false }
    }

    pub(super) fn bad(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// ClickHouse's `url()` retries a 5xx ten times, and each would search again. It does not retry a 400.
    pub(super) fn of_search(error: anyhow::Error) -> Self {
        let status = if error.is::<Busy>() { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::BAD_REQUEST };
        Self { is_logged: true, ..Self::new(status, error) }
    }
}

impl From<anyhow::Error> for Rejection {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

fn whole(content_type: &'static str, body: String) -> Response {
    typed(content_type, Response::new(Full::from(body).boxed_unsync()))
}

pub(super) fn streamed(content_type: &'static str, body: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let frames = body.map(|bytes| Ok(hyper::body::Frame::data(bytes)));
    typed(content_type, Response::new(StreamBody::new(frames).boxed_unsync()))
}

fn typed(content_type: &'static str, mut response: Response) -> Response {
    response.headers_mut().insert(CONTENT_TYPE, hyper::header::HeaderValue::from_static(content_type));
    response
}

fn json(value: serde_json::Value) -> Response {
    whole("application/json", format!("{value}\n"))
}

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    Ok(tokio::task::spawn_blocking(work).await?)
}

async fn body<T: DeserializeOwned>(request: hyper::Request<Incoming>) -> Result<T, Rejection> {
    let too_long = format!("the request is cut off, or longer than {} MiB", MAX_BODY >> 20);
    let body = Limited::new(request.into_body(), MAX_BODY).collect().await;
    let body = body.map_err(|_| Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, too_long))?;
    serde_json::from_slice(&body.to_bytes()).map_err(|error| Rejection::bad(format!("not a clickwit request: {error}")))
}

impl Connection {
    pub(super) async fn route(self: &Arc<Self>, request: hyper::Request<Incoming>) -> Result<Response, Rejection> {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let path: Vec<&str> = uri.path().split('/').skip(1).collect();
        let own_route = path.strip_prefix(&ROUTES).filter(|_| method == Method::POST);
        match (matches!(method, Method::GET | Method::HEAD), &path[..], own_route) {
            (true, ["health"], _) => Ok(json(json!({ "status": "ok", "version": env!("CARGO_PKG_VERSION") }))),
            _ if !self.is_let_in(&request) => {
                Err(Rejection::new(StatusCode::UNAUTHORIZED, "the bridge's token is missing or wrong"))
            }
            (true, ["metrics"], _) => Ok(whole(super::metrics::CONTENT_TYPE, self.bridge.metrics.text())),
            (true, ["api", "v1", index, "search", "stream"], _) => {
                self.stream(index, uri.query().unwrap_or_default(), method == Method::HEAD).await
            }
            (.., Some(["answer"])) => self.answer(body(request).await?),
            (.., Some(["check"])) => {
                let engine = self.agreed(&body(request).await?)?.engine.for_shard(1);
                self.allow(CHECK_TIMEOUT + GRACE);
                let described = blocking(move || engine.connect(Deadline::after(CHECK_TIMEOUT))?.describe()).await?;
                Ok(json(described?.version.into()))
            }
            (.., Some(["clear"])) => {
                let (Selection { source, query }, cache) = (body(request).await?, self.bridge.host.cache.clone());
                self.allow(CHECK_TIMEOUT);
                Ok(json(blocking(move || cache.clear(source.as_deref(), query.as_deref())).await??.into()))
            }
            _ => Err(Rejection::new(StatusCode::NOT_FOUND, format!("no route for {method} {:.200}", uri.path()))),
        }
    }

    /// The token comes as a Bearer token, or as the password of any user, which is what fits in an address.
    fn is_let_in(&self, request: &hyper::Request<Incoming>) -> bool {
        let Some(token) = &self.bridge.token else { return true };
        let offered = || {
            let (scheme, value) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            if scheme.eq_ignore_ascii_case("bearer") {
                return Some(value.trim().to_owned());
            }
            let pair = String::from_utf8(base64::prelude::BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
            Some(pair.split_once(':')?.1.to_owned())
        };
        offered().is_some_and(|offered| offered.as_bytes().ct_eq(token.as_bytes()).into())
    }

    pub(super) fn config(&self) -> Result<Config> {
        Config::load(&self.bridge.config_path)
    }

    pub(super) fn agreed(&self, terms: &Terms) -> Result<Source, Rejection> {
        let source = self.config()?.source(&terms.name).map_err(Rejection::bad)?;
        terms.check(&source).map_err(|error| Rejection::new(StatusCode::CONFLICT, error))?;
        Ok(source)
    }

    pub(super) fn reject(&self, Rejection { status, message, is_logged }: Rejection) -> Response {
        if !is_logged {
            self.bridge.metrics.rejected.inc();
            Record { peer: Some(self.peer), ..Record::new(Level::Warning, format!("{status}: {message}")) }.write();
        }
        let mut response = json(json!({ "message": message }));
        *response.status_mut() = status;
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Basic realm=\"clickwit\"")),
            StatusCode::TOO_MANY_REQUESTS => Some((RETRY_AFTER, "1")),
            _ => None,
        };
        response
            .headers_mut()
            .extend(advice.map(|(name, value)| (name, hyper::header::HeaderValue::from_static(value))));
        response
    }
}
