//! A bridge's routes, and who may use them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use base64::Engine as _;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::{Method, StatusCode, Uri};
use serde_json::json;
use subtle::ConstantTimeEq;

use super::exchange::{Message, Rejection, blocking};
use super::{Connection, NEEDS_TOKEN, answer, metrics, stream};
use crate::access::SecretFile;
use crate::answer::GRACE;
use crate::bridge::{MISMATCH, Selection, SharedSettings, VERSION};
use crate::commands::doctor;
use crate::config::{Config, Source};
use crate::log::{Level, Record};

const CHECK_TIMEOUT: Duration = Duration::from_secs(20);

type Client = Extension<Arc<Connection>>;

/// Each request must carry its [`Connection`] as an extension.
pub(super) fn router() -> Router {
    let no_route = async |method: Method, uri: Uri| {
        Rejection::new(StatusCode::NOT_FOUND, format!("no route for {method} {:.200}", uri.path()))
    };
    Router::new()
        .route("/health", get(async || Json(json!({ "status": "ok", "version": env!("CARGO_PKG_VERSION") }))))
        .route(
            "/metrics",
            get(async |client: Client| ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], client.bridge.metrics.text())),
        )
        .route("/api/v1/{index}/search/stream", get(stream::stream))
        .route(&format!("/clickwit/{VERSION}/answer"), post(answer::answer))
        .route(&format!("/clickwit/{VERSION}/check"), post(check))
        .route(&format!("/clickwit/{VERSION}/clear"), post(clear))
        .route("/clickwit/{version}/{route}", post(async || Rejection::bad(MISMATCH)))
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
        .layer(from_fn(gate))
}

/// Lets a request in or turns it away, and logs each rejection.
async fn gate(client: Client, request: Request, next: Next) -> Response {
    let response = if !client.is_admitted {
        Rejection::new(
            StatusCode::TOO_MANY_REQUESTS,
            "the bridge has as many connections as `--max-connections` allows",
        )
        .into_response()
    } else if request.uri().path() != "/health"
        && let Some(refusal) = client.refusal(&request)
    {
        Rejection::new(StatusCode::UNAUTHORIZED, refusal).into_response()
    } else {
        next.run(request).await
    };
    if let Some(Rejection { status, message, is_logged: false }) = response.extensions().get() {
        client.bridge.metrics.rejected.inc();
        Record { peer: Some(client.peer), ..Record::new(Level::Warning, format!("{status}: {message}")) }.write();
    }
    response
}

async fn check(client: Client, Message(settings): Message<SharedSettings>) -> Result<Json<String>, Rejection> {
    let source = client.agreed(&settings)?;
    client.allow(CHECK_TIMEOUT + GRACE);
    Ok(Json(blocking(move || doctor::describe_engine_within(&source, CHECK_TIMEOUT)).await??))
}

async fn clear(client: Client, Message(selection): Message<Selection>) -> Result<Json<usize>, Rejection> {
    let (Selection { source, query }, cache) = (selection, client.bridge.host.cache.clone());
    client.allow(CHECK_TIMEOUT);
    Ok(Json(blocking(move || cache.clear(source.as_deref(), query.as_deref())).await??))
}

impl Connection {
    /// Why the request is not let in, if it is not. The token comes as a Bearer token, or as the password of any user,
    /// which is what fits in an address.
    fn refusal(&self, request: &Request) -> Option<&'static str> {
        let Some(token) = &self.bridge.token else {
            // A host that sends a token relies on the bridge being closed, and may have installed sources that this one has not.
            let expects_token =
                request.uri().path().starts_with("/clickwit/") && request.headers().contains_key(AUTHORIZATION);
            return (expects_token || SecretFile::any_exists(&self.bridge.config_path)).then_some(NEEDS_TOKEN);
        };
        let offered = || {
            let (scheme, value) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            if scheme.eq_ignore_ascii_case("bearer") {
                return Some(value.trim().to_owned());
            }
            let pair = String::from_utf8(base64::prelude::BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
            Some(pair.split_once(':')?.1.to_owned())
        };
        let is_right = offered().is_some_and(|offered| offered.as_bytes().ct_eq(token.as_bytes()).into());
        (!is_right).then_some("the bridge's token is missing or wrong")
    }

    pub(super) fn config(&self) -> Result<Config> {
        Config::load(&self.bridge.config_path)
    }

    pub(super) fn agreed(&self, settings: &SharedSettings) -> Result<Source, Rejection> {
        let source = self.config()?.source(&settings.name);
        let agreed = source.and_then(|source| settings.check(&source).map(|()| source));
        agreed.map_err(|error| Rejection::new(StatusCode::CONFLICT, error))
    }
}
