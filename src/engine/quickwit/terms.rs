//! Ids as the keys of `terms` aggregations, a range of them in each request.
//!
//! A range is done when a reply says that it left nothing out. One that does not fit is cut again.

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::cuts::Mark;
use super::mapping::{Column, FieldType};
use super::reply::{Reply, exact};
use super::scope::Scope;
use super::{PARALLEL, Quickwit};
use crate::engine::document::{Document, EXACT_BELOW, Role, Scalar};
use crate::engine::{Batch, Sink};
use crate::http::Refusal;
use crate::parallel;

/// The most buckets in a reply, by Quickwit's default.
const MAX_BUCKETS: u64 = 65_000;
/// The buckets that a range is cut to hold, with room for uneven values.
const AIM: u64 = 45_000;
/// The most pieces that a range is cut into at once. Where values bunch, most of them are empty.
const MAX_PIECES: u64 = 256;
/// In every time zone of today, a day begins at a multiple of this many seconds.
const QUARTER_HOUR: u32 = 900;

/// How many documents a scope has, and between which values they lie.
pub(super) struct Survey {
    pub(super) count: u64,
    /// About the least and the greatest value of the field whose ranges divide the scope.
    extent: Option<(Mark, Mark)>,
}

#[derive(Deserialize)]
struct Extremes<'a> {
    #[serde(borrow)]
    least: Option<Extreme<'a>>,
    greatest: Option<Extreme<'a>>,
}

#[derive(Deserialize)]
struct Extreme<'a> {
    value: Option<f64>,
    #[serde(borrow, default)]
    buckets: Vec<Bucket<'a>>,
}

#[derive(Deserialize)]
struct Root<'a> {
    #[serde(borrow)]
    by: Buckets<'a>,
}

#[derive(Deserialize)]
struct Buckets<'a> {
    #[serde(borrow)]
    buckets: Vec<Bucket<'a>>,
    /// A histogram leaves nothing out, so its reply lacks this count.
    #[serde(default)]
    sum_other_doc_count: u64,
}

#[derive(Deserialize)]
struct Bucket<'a> {
    #[serde(borrow)]
    key: &'a RawValue,
    by: Option<Box<Buckets<'a>>>,
}

/// What the buckets of one depth group by.
#[derive(Clone, Copy)]
struct Level<'a> {
    role: Role,
    column: &'a Column,
    /// For a time, the seconds in a bucket.
    step: Option<u32>,
}

/// How the request for a range ended.
#[derive(PartialEq)]
enum Page {
    Whole,
    TooLarge,
    Rounded,
}

impl Survey {
    /// `scope`, which this survey is of, in up to `pieces` ranges.
    pub(super) fn divide<'a>(&self, scope: &Scope<'a>, pieces: u64) -> Vec<Scope<'a>> {
        let Some(extent) = &self.extent else { return vec![scope.clone()] };
        scope.range.cut(extent, pieces).into_iter().map(|range| Scope { range, ..scope.clone() }).collect()
    }

    /// `scope` in pieces that should each fit a reply: at least `fewest`, if its values can be told apart.
    fn divide_for_terms<'a>(&self, scope: &Scope<'a>, columns: usize, fewest: u64) -> Vec<Scope<'a>> {
        let buckets = self.count * columns as u64;
        self.divide(scope, buckets.div_ceil(AIM).clamp(fewest, MAX_PIECES))
    }

    /// For integer ids on 0.8: whether aggregations give them unrounded.
    pub(super) fn has_exact_terms(&self) -> bool {
        let is_small = |mark: &Mark| matches!(mark, Mark::Number(number) if number.abs() < EXACT_BELOW);
        self.extent.as_ref().is_none_or(|(least, greatest)| is_small(least) && is_small(greatest))
    }
}

impl Extreme<'_> {
    fn mark(&self, field_type: FieldType) -> Option<Mark> {
        Some(match field_type {
            FieldType::Text => Mark::Text(exact(self.buckets.first()?.key)?.value().to_string()),
            FieldType::Time => Mark::Number((self.value? / 1e9).floor() as i128),
            // Rounding may have carried it past its type's range, where these casts stop.
            FieldType::Signed => Mark::Number((self.value? as i64).into()),
            _ => Mark::Number((self.value? as u64).into()),
        })
    }
}

impl<'a> Buckets<'a> {
    /// Gives `take` the keys on the way to each innermost bucket, after those in `path`. Stops at the first sign that
    /// they are not all, or not exact.
    fn walk(
        &self,
        depth: usize,
        path: &mut Vec<Scalar<'a>>,
        take: &mut impl FnMut(&[Scalar<'a>]) -> Result<()>,
    ) -> Result<Page> {
        if self.sum_other_doc_count > 0 {
            return Ok(Page::TooLarge);
        }
        for bucket in &self.buckets {
            let Some(key) = exact(bucket.key) else { return Ok(Page::Rounded) };
            path.push(key);
            let page = match &bucket.by {
                _ if path.len() == depth => take(path).map(|()| Page::Whole),
                Some(inner) => inner.walk(depth, path, take),
                None => bail!("Quickwit's aggregation is not nested as it was asked to be"),
            }?;
            path.pop();
            if page != Page::Whole {
                return Ok(page);
            }
        }
        Ok(Page::Whole)
    }
}

/// Whether Quickwit gave an aggregation up for its number of buckets, or for its memory. It has no code for that,
/// and its status is that of other errors too, so only the message tells.
pub(super) fn is_over_limit(refusal: &Refusal) -> bool {
    refusal.body.contains("Aborting aggregation because")
}

impl Quickwit<'_> {
    pub(super) fn aggregate(&self, scope: &Scope, aggs: serde_json::Value) -> Result<Vec<u8>> {
        let body = json!({ "query": scope.query(), "size": 0, "track_total_hits": true, "aggs": aggs });
        self.elastic(&scope.index.name, &[], &body)
    }

    pub(super) fn count(&self, scope: &Scope) -> Result<u64> {
        Ok(Reply::<()>::read(&self.aggregate(scope, json!({}))?)?.hits.total.value)
    }

    /// A `terms` aggregation holds every matching id in the server's memory, so an answer is measured first.
    pub(super) fn survey(&self, scope: &Scope) -> Result<Survey> {
        let Some(field) = scope.range_field() else { return Ok(Survey { count: self.count(scope)?, extent: None }) };
        let extreme = |metric: &str, order| match field.field_type {
            FieldType::Text => json!({ "terms": { "field": field.name, "size": 1, "order": { "_key": order } } }),
            _ => json!({ metric: { "field": field.name } }),
        };
        let body =
            self.aggregate(scope, json!({ "least": extreme("min", "asc"), "greatest": extreme("max", "desc") }))?;
        let reply = Reply::<Extremes>::read(&body)?;
        let marks =
            |found: Extremes| Some((found.least?.mark(field.field_type)?, found.greatest?.mark(field.field_type)?));
        Ok(Survey { count: reply.hits.total.value, extent: reply.aggregations.and_then(marks) })
    }

    pub(super) fn terms(&self, scope: &Scope, survey: &Survey, sink: &Sink) -> Result<()> {
        let columns = self.columns(scope)?.len();
        let mut pieces = survey.divide_for_terms(scope, columns, 1);
        while !pieces.is_empty() {
            let smaller = parallel::map(PARALLEL, pieces, |piece| {
                let smaller = match self.page(&piece, sink)? {
                    Page::Whole => return Ok(Vec::new()),
                    Page::TooLarge => self.survey(&piece)?.divide_for_terms(&piece, columns, 4),
                    Page::Rounded => Vec::new(),
                };
                if smaller.len() > 1 { Ok(smaller) } else { self.scroll(&piece, sink).map(|()| Vec::new()) }
            })?;
            pieces = smaller.into_iter().flatten().collect();
        }
        Ok(())
    }

    fn page(&self, scope: &Scope, sink: &Sink) -> Result<Page> {
        let by_time = scope.time.filter(|_| scope.step.is_some());
        let mut levels = Vec::from_iter(by_time.map(|column| Level { role: Role::Time, column, step: scope.step }));
        let (ids, keys): (Vec<_>, Vec<_>) = self.columns(scope)?.into_iter().partition(|(role, ..)| role.is_id());
        levels.extend(keys.into_iter().chain(ids).map(|(role, _, column)| Level {
            role,
            column,
            step: (column.field_type == FieldType::Time).then_some(QUARTER_HOUR),
        }));
        let aggs = levels.iter().rfold(None, |inner, Level { column, step, .. }| {
            let mut by = match step {
                None => json!({ "terms": { "field": column.name, "size": MAX_BUCKETS } }),
                Some(step) => json!({
                    "date_histogram": { "field": column.name, "fixed_interval": format!("{step}s"), "min_doc_count": 1 }
                }),
            };
            if let Some(inner) = inner {
                by["aggs"] = inner;
            }
            Some(json!({ "by": by }))
        });
        let body = match self.aggregate(scope, json!(aggs)) {
            Err(error) if error.downcast_ref().is_some_and(is_over_limit) => return Ok(Page::TooLarge),
            body => body?,
        };
        let reply = Reply::<Root>::read(&body)?;
        let Some(Root { by }) = reply.aggregations else {
            ensure!(reply.hits.total.value == 0, "Quickwit found matches, but sent no aggregation of them");
            return Ok(Page::Whole);
        };
        let (mut batch, mut document) = (Batch::new(self.settings), Document::default());
        let page = by.walk(levels.len(), &mut Vec::new(), &mut |path| {
            let mut time = scope.second;
            for (level, key) in levels.iter().zip(path) {
                match (level.role, level.step, key) {
                    (role, None, key) => document.add(role, key.clone())?,
                    (Role::Time, _, Scalar::Int(millis)) => {
                        time = Some((*millis as i64 / 1000).max(scope.window.since.into()));
                    }
                    (role, _, Scalar::Int(millis)) => document.add(role, Scalar::Int(millis / 1000))?,
                    _ => bail!("Quickwit's histogram has a key that is no time"),
                }
            }
            document.drain_at(&mut batch, time)
        })?;
        if page == Page::Whole {
            batch.flush(sink)?;
        }
        Ok(page)
    }
}
