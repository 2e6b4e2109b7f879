//! A cover from the aggregations that Elasticsearch and Quickwit share: `terms` for each field, nested, with the `stats`
//! of the time inside.

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};

use super::{Cover, CoverBuilder, Span};
use crate::engine::document::{EXACT_BELOW, Scalar};

/// The time buckets that are asked for, for each cell that is wanted. Joining them afterwards follows the matches
/// more closely than wider buckets would.
const BUCKETS_PER_CELL: u64 = 4;
/// With more matches than this for each cell, they leave too few gaps in time to pay for a second request.
const MAX_MATCHES_PER_CELL: u64 = 1000;

/// How the engine holds the time.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Clock {
    pub(in crate::engine) is_date: bool,
    /// The unit in which `stats` gives it.
    pub(in crate::engine) ticks_per_second: i64,
}

pub(in crate::engine) struct Aggregation<'a> {
    /// Set if a time is asked for.
    pub(in crate::engine) clock: Option<Clock>,
    /// Whether a match can have several values in a field. If so, the caller must show that none lacks a value.
    pub(in crate::engine) has_arrays: bool,
    /// Runs the aggregations over the matches, and gives the number of those and the results. `None` if the server
    /// gave up for too many buckets.
    pub(in crate::engine) ask: &'a dyn Fn(Json) -> Result<Option<(u64, Json)>>,
}

/// An innermost bucket.
struct Group {
    values: Vec<Scalar<'static>>,
    span: Span,
    /// The matches in it that have a time, if one is asked for.
    count: u64,
}

impl Aggregation<'_> {
    /// Asks for the first and last time of each combination of values. If cells are to spare, asks again with the times
    /// in buckets, whose width it takes from the first reply.
    pub(in crate::engine) fn add_to(&self, cover: &mut CoverBuilder) -> Result<()> {
        let limit = cover.request.limit as u64;
        let Some(mut groups) = self.groups(cover, None)? else { return Ok(()) };
        let matches: u64 = groups.iter().map(|group| group.count).sum();
        let seconds = groups.iter().fold(0u64, |sum, group| sum.saturating_add(group.span.1.abs_diff(group.span.0)));
        if seconds > 1 && 2 * groups.len() as u64 <= limit && matches <= MAX_MATCHES_PER_CELL * limit {
            let buckets = BUCKETS_PER_CELL * limit;
            let width = if matches <= buckets { 1 } else { seconds.div_ceil(buckets).min(u32::MAX.into()) };
            // If the server refuses that many buckets, the first reply is used. Its cover is wider, but still right.
            groups = self.groups(&mut CoverBuilder::new(cover.request), Some(width))?.unwrap_or(groups);
        }
        for Group { values, span, .. } in groups {
            cover.add(&values.iter().map(Scalar::value).collect::<Vec<_>>(), span);
        }
        Ok(())
    }

    /// `None` if there can be no cells, the cause of which is then recorded in `cover`.
    fn groups(&self, cover: &mut CoverBuilder, width: Option<u64>) -> Result<Option<Vec<Group>>> {
        let (request, mut groups) = (cover.request, Vec::new());
        let mut aggs = json!({});
        if let Some((time, clock)) = request.time.as_ref().zip(self.clock) {
            aggs = json!({"time": {"stats": {"field": time.name}}});
            if let Some(width) = width {
                let (kind, key, interval) = match clock.is_date {
                    true => ("date_histogram", "fixed_interval", json!(format!("{width}s"))),
                    false => ("histogram", "interval", json!(width as f64 * clock.ticks_per_second as f64)),
                };
                aggs = json!({"by": {kind: {"field": time.name, key: interval, "min_doc_count": 1}, "aggs": aggs}});
            }
        }
        for field in request.fields.iter().rev() {
            aggs = json!({"by": {"terms": {"field": field.name, "size": request.limit}, "aggs": aggs}});
        }
        match (self.ask)(aggs)? {
            None => cover.fail(Cover::TooMany),
            Some((0, _)) => {}
            Some((matches, mut root)) => {
                root["doc_count"] = json!(matches);
                self.walk(&root, &[], cover, &mut groups)?;
                if !self.has_arrays && groups.iter().map(|group| group.count).sum::<u64>() != matches {
                    cover.fail_for_missing_values();
                }
            }
        }
        Ok((!cover.has_failed()).then_some(groups))
    }

    /// Adds the innermost buckets of `bucket`, whose own keys are `values`, to `groups`.
    fn walk(
        &self,
        bucket: &Json,
        values: &[Scalar<'static>],
        cover: &mut CoverBuilder,
        groups: &mut Vec<Group>,
    ) -> Result<()> {
        const STRANGE: &str = "the aggregation is not nested as it was asked to be";
        let field = cover.request.fields.get(values.len());
        if field.is_none() && bucket.get("by").is_none() {
            let counted = if self.clock.is_some() { &bucket["time"]["count"] } else { &bucket["doc_count"] };
            let (count, ticks) =
                (counted.as_u64().context(STRANGE)?, self.clock.map_or(1, |clock| clock.ticks_per_second));
            let second = |end: &str| match self.clock {
                Some(_) => {
                    bucket["time"][end].as_f64().map(|time| (time / ticks as f64).floor() as i64).context(STRANGE)
                }
                None => Ok(0),
            };
            if count > 0 {
                groups.push(Group { values: values.to_vec(), span: (second("min")?, second("max")?), count });
            }
            return Ok(());
        }
        if bucket["by"]["sum_other_doc_count"].as_u64().is_some_and(|left_out| left_out > 0) {
            cover.fail(Cover::TooMany);
        }
        for inner in bucket["by"]["buckets"].as_array().context(STRANGE)? {
            match field.map(|field| exact(&inner["key"]).ok_or(field)).transpose() {
                Ok(key) => self.walk(inner, &[values, key.as_slice()].concat(), cover, groups)?,
                Err(field) => {
                    cover.fail(Cover::Unproved(format!("the engine rounds large values of `{}`", field.name)))
                }
            }
        }
        Ok(())
    }
}

/// `None` for a key that has passed through a double, and may have been rounded.
fn exact(key: &Json) -> Option<Scalar<'static>> {
    match key {
        Json::String(text) => Some(Scalar::Text(text.clone().into())),
        Json::Number(number) => number.as_i128().map(Scalar::Int).or_else(|| {
            let double = number.as_f64().filter(|double| double.fract() == 0.0)?;
            Some(double as i128).filter(|int| int.abs() < EXACT_BELOW).map(Scalar::Int)
        }),
        _ => None,
    }
}
