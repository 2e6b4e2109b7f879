//! What the routes share: reading a host's message, turning a request away, and work that blocks.

use std::fmt::Display;

use anyhow::Result;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use hyper::StatusCode;
use hyper::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::answer::Stop;
use crate::log;
use crate::request::MAX_QUERY;

/// JSON may spell a byte of the query as six.
const MAX_BODY: usize = 8 * MAX_QUERY;

/// A host's message, in JSON.
pub(super) struct Message<T>(pub(super) T);

impl<T: DeserializeOwned> FromRequest<()> for Message<T> {
    type Rejection = Rejection;

    async fn from_request(request: Request, (): &()) -> Result<Self, Rejection> {
        let too_long = format!("the request is cut off, or longer than {} MiB", MAX_BODY >> 20);
        let body = axum::body::to_bytes(request.into_body(), MAX_BODY).await;
        let body = body.map_err(|_| Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, too_long))?;
        serde_json::from_slice(&body)
            .map(Self)
            .map_err(|error| Rejection::bad(format!("not a clickwit request: {error}")))
    }
}

/// A request that gets a status and a message in place of an answer.
#[derive(Clone)]
pub(super) struct Rejection {
    pub(super) status: StatusCode,
    pub(super) message: String,
    /// A search's failure is logged with its query, and not again here.
    pub(super) is_logged: bool,
}

impl Rejection {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: log::describe(&anyhow::anyhow!("{message:#}")), is_logged: false }
    }

    pub(super) fn bad(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// ClickHouse's `url()` retries a 5xx ten times, and each would search again. It does not retry a 400.
    pub(super) fn of_search(stop: Stop) -> Self {
        let status = if matches!(stop, Stop::Busy) { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::BAD_REQUEST };
        Self { is_logged: true, ..Self::new(status, stop.into_error()) }
    }
}

impl From<anyhow::Error> for Rejection {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Basic realm=\"clickwit\"")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.status, advice, Extension(self.clone()), Json(json!({ "message": self.message }))).into_response()
    }
}

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    Ok(tokio::task::spawn_blocking(work).await?)
}
