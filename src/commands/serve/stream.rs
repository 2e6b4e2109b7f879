//! `/api/v1/INDEX/search/stream`, as Quickwit 0.8 served it to ClickHouse's `url()`.
//!
//! The reply begins only once the answer is whole. So a failure has a status, and a transfer that is cut falls short
//! of its `Content-Length`, through any proxy.

use std::convert::Infallible;
use std::io::Write;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, RawQuery};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE};
use hyper::{Method, StatusCode};
use serde::Deserialize;

use super::Connection;
use super::exchange::{Rejection, blocking};
use super::job::Job;
use crate::answer::{Outcome, Output};
use crate::config::{Config, Source};
use crate::id::{IdType, Value};
use crate::request::{Collect, Search};
use crate::rows::{Rows, Shape};
use crate::window::Window;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    query: String,
    #[serde(alias = "fastField")]
    fast_field: String,
    #[serde(default, alias = "outputFormat")]
    output_format: Format,
    #[serde(default, alias = "startTimestamp")]
    start_timestamp: u32,
    #[serde(alias = "endTimestamp")]
    end_timestamp: Option<std::num::NonZeroU32>,
    #[serde(default, alias = "searchField", alias = "searchFields")]
    search_field: String,
    #[serde(alias = "partitionByField")]
    partition_by_field: Option<String>,
    #[serde(default)]
    shard: u32,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    #[serde(alias = "Csv")]
    Csv,
    #[serde(alias = "ClickHouseRowBinary", alias = "clickHouseRowBinary")]
    ClickHouseRowBinary,
}

pub(super) async fn stream(
    Extension(connection): Extension<Arc<Connection>>,
    Path(index): Path<String>,
    RawQuery(query): RawQuery,
    method: Method,
) -> Result<Response, Rejection> {
    let query = query.unwrap_or_default();
    let pairs = serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(query.as_bytes()));
    let parameters: Parameters = serde_path_to_error::deserialize(pairs).map_err(Rejection::bad)?;
    if parameters.partition_by_field.is_some() {
        return Err(Rejection::bad("`partition_by_field` is not supported; `shard=N` gives one shard's ids"));
    }
    let source = find(&connection.config()?, &index, &parameters.fast_field)?;
    let window = Window { since: parameters.start_timestamp, until: parameters.end_timestamp.map_or(0, u32::from) };
    let fields = parameters.search_field.split(',').map(str::trim).filter(|field| !field.is_empty());
    let search = Search { fields: fields.map(Into::into).collect(), ..Search::new(parameters.query, window) };
    let request = source.request(search, Collect::Ids, parameters.shard, None);
    source.checked(request.clone()).map_err(Rejection::bad)?;
    let (format, shape, timeout) = (parameters.output_format, Shape::Ids(source.id_type()), source.timeout);
    let content_type = if matches!(format, Format::Csv) { "text/csv" } else { "application/octet-stream" };
    let body = |pieces: Vec<Rows>| {
        let pieces = pieces.into_iter().map(move |rows| Ok::<_, Infallible>(format.render(shape.id_type(), &rows)));
        ([(CONTENT_TYPE, content_type)], Body::from_stream(futures_util::stream::iter(pieces)))
    };
    if method == Method::HEAD {
        return Ok(body(Vec::new()).into_response());
    }

    let job = Job::new(&connection, source, request, timeout);
    let (Pieces { pieces, .. }, len) = blocking(move || {
        let mut out = Pieces { shape, pieces: Vec::new() };
        job.run(|call| call.respond(&mut out)).map_err(Rejection::of_search)?;
        // Rendering twice costs less than holding all of it.
        let len: usize = out.pieces.iter().map(|rows| format.render(shape.id_type(), rows).len()).sum();
        Ok::<_, Rejection>((out, len))
    })
    .await??;
    Ok(([(CONTENT_LENGTH, len)], body(pieces)).into_response())
}

/// The source of that name or, failing that, the only one on that index. Its id must be `id_field`.
fn find(config: &Config, index: &str, id_field: &str) -> Result<Source, Rejection> {
    // A source that fails to load must not be passed over, or another on the same index would answer in its place.
    let sources = config.sources_of_index(index).map(|name| config.source(name));
    let mut sources: Vec<Source> = sources.collect::<anyhow::Result<_>>().map_err(Rejection::bad)?;
    let Some(offered) = sources.first().map(|source| source.engine.id.name.clone()) else {
        return Err(Rejection::new(
            StatusCode::NOT_FOUND,
            format!("no source has the name or the index `{index:.80}`"),
        ));
    };
    sources.retain(|source| source.engine.id.name == id_field);
    match (sources.iter().position(|source| source.name == index), sources.len()) {
        (Some(named), _) => Ok(sources.swap_remove(named)),
        (None, 1) => Ok(sources.swap_remove(0)),
        (None, 0) => Err(Rejection::bad(format!("`fast_field` must be the source's `id_field`, which is `{offered}`"))),
        (None, _) => Err(Rejection::bad(format!(
            "several sources have the index `{index}`: put a source's name in its place in the URL"
        ))),
    }
}

struct Pieces {
    shape: Shape,
    pieces: Vec<Rows>,
}

impl Output for Pieces {
    fn streams(&self) -> bool {
        false
    }

    fn rows(&mut self, rows: &Rows) -> Outcome {
        self.pieces.extend(rows.chunks(self.shape, 1 << 16));
        Ok(())
    }
}

impl Format {
    fn render(self, id_type: IdType, rows: &Rows) -> Bytes {
        // Quickwit's integers all have 64 bits, and existing queries say so.
        if matches!(self, Self::ClickHouseRowBinary) && (id_type.range().is_none() || id_type.width() == Some(8)) {
            return rows.bytes.clone();
        }
        let mut out = Vec::new();
        for id in id_type.split(&rows.bytes) {
            match (self, id_type.decode(id)) {
                (Self::ClickHouseRowBinary, Value::Int(int)) => out.write_all(&(int as i64).to_le_bytes()),
                (_, Value::Text(text)) => writeln!(out, "\"{}\"", text.replace('"', "\"\"")),
                (_, value) => writeln!(out, "{value}"),
            }
            .expect("a Vec takes any write");
        }
        out.into()
    }
}
