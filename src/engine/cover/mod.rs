//! A cover: a few cells of field values and time that together hold every match of a search.
//!
//! ClickHouse reads only the granules that a cell can lie in, so a cover may hold too much but never too little.

mod aggregation;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

pub(super) use self::aggregation::{Aggregation, Clock};
use crate::id::Value;
pub(super) use crate::request::CoverRequest;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cell {
    /// The encoded value of each field.
    pub(crate) values: Vec<Vec<u8>>,
    /// In Unix seconds, if a time was asked for. An end may be off by one where the engine rounds.
    pub(crate) seconds: Option<RangeInclusive<i64>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Cover {
    Cells(Vec<Cell>),
    /// The matches have more combinations of the fields' values than the limit.
    TooMany,
    /// A match may lie outside any cell that the engine could name, for this cause.
    Unproved(String),
}

/// A first and a last second.
pub(super) type Span = (i64, i64);

/// Collects what an engine finds, and makes a cover of it.
pub(super) struct CoverBuilder<'a> {
    pub(super) request: &'a CoverRequest,
    spans: BTreeMap<Vec<Vec<u8>>, Vec<Span>>,
    /// Set once there can be no cells.
    failure: Option<Cover>,
}

impl<'a> CoverBuilder<'a> {
    pub(super) fn new(request: &'a CoverRequest) -> Self {
        Self { request, spans: BTreeMap::new(), failure: None }
    }

    /// Adds matches that have `values` and times within `span`, which is ignored unless a time was asked for.
    pub(super) fn add(&mut self, values: &[Value], span: Span) {
        let mut encoded = vec![Vec::new(); values.len()];
        for ((field, value), out) in self.request.fields.iter().zip(values).zip(&mut encoded) {
            if let Err(error) = field.id_type.encode(*value, out) {
                return self
                    .fail(Cover::Unproved(format!("the field `{}` does not fit its column: {error}", field.name)));
            }
        }
        self.spans.entry(encoded).or_default().push(if self.request.time.is_some() { span } else { (0, 0) });
        if self.spans.len() > self.request.limit {
            self.fail(Cover::TooMany);
        }
    }

    /// Records that there can be no cells. Of several causes, the first is kept.
    pub(super) fn fail(&mut self, failure: Cover) {
        self.failure.get_or_insert(failure);
    }

    /// Fails because some match has no value in one of the fields.
    pub(super) fn fail_for_missing_values(&mut self) {
        let names = self
            .request
            .fields
            .iter()
            .map(|field| &field.name)
            .chain(self.request.time.as_ref().map(|time| &time.name));
        let names = names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(" or ");
        self.fail(Cover::Unproved(format!("the engine lacks a value of {names} in some matches")));
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Joins spans across the narrowest gaps until the limit is met, which adds as few seconds as possible.
    pub(super) fn finish(mut self) -> Cover {
        if let Some(failure) = self.failure {
            return failure;
        }
        let mut gaps = Vec::new();
        for spans in self.spans.values_mut() {
            spans.sort_unstable();
            join(spans, |gap| gap <= 1);
            gaps.extend(spans.windows(2).map(|pair| pair[1].0.abs_diff(pair[0].1)));
        }
        gaps.sort_unstable();
        let closed = &gaps[..gaps.len().saturating_sub(self.request.limit - self.spans.len())];
        // Of the gaps that are as wide as the widest to be closed, only this many need to be closed.
        let widest = closed.last().copied().unwrap_or(0);
        let mut ties = closed.iter().filter(|&&gap| gap == widest);
        let mut cells = Vec::new();
        for (values, mut spans) in self.spans {
            join(&mut spans, |gap| gap < widest || gap == widest && ties.next().is_some());
            let seconds = spans.into_iter().map(|(first, last)| self.request.time.as_ref().map(|_| first..=last));
            cells.extend(seconds.map(|seconds| Cell { values: values.clone(), seconds }));
        }
        Cover::Cells(cells)
    }
}

/// Joins each of the sorted `spans` to the one before it, if they overlap or `closes` holds for the seconds between them.
fn join(spans: &mut Vec<Span>, mut closes: impl FnMut(u64) -> bool) {
    spans.dedup_by(|next, kept| {
        let is_joined = next.0 <= kept.1 || closes(next.0.abs_diff(kept.1));
        if is_joined {
            kept.1 = kept.1.max(next.1);
        }
        is_joined
    });
}
