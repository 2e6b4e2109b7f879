//! Where the matches lie, from one pass over the fast fields of each segment.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use tantivy::columnar::MonotonicallyMappableToU64;
use tantivy::{DocId, SegmentReader};

use super::OpenIndex;
use super::column::{Column, MICROS};
use super::segment::{Words, for_each_combination};
use crate::engine::cover::{Cover, CoverBuilder, CoverRequest, Span};
use crate::id::IdType;
use crate::schema::Kind;

/// A segment keeps up to this many time buckets for each cell that is wanted.
const BUCKETS_PER_CELL: usize = 4;

/// The column of a time, and its ticks in a second.
type Time<'a> = Option<(Column<'a>, i64)>;

impl OpenIndex<'_> {
    /// The columns of `request`, if they keep the values of the table's.
    pub(super) fn cover_columns<'s>(&'s self, request: &'s CoverRequest) -> Result<(Vec<Column<'s>>, Time<'s>)> {
        let find = |name, fits: &dyn Fn(Kind) -> bool| {
            let column = self.packed.contents.columns.get(name)?;
            ensure!(
                fits(column.kind),
                "the index holds `{name}` as {}, which does not keep its column's values",
                column.kind
            );
            Ok(column)
        };
        let fields = request.fields.iter().map(|field| {
            find(&field.name, &|kind| match kind {
                Kind::Unsigned | Kind::Signed => !matches!(field.id_type, IdType::String | IdType::FixedString(_)),
                Kind::Uuid => field.id_type == IdType::Uuid,
                _ => kind == Kind::Keyword,
            })
        });
        let time = request.time.as_ref().map(|time| {
            let column = find(&time.name, &|kind| matches!(kind, Kind::Time | Kind::Signed | Kind::Unsigned))?;
            anyhow::Ok((column, if column.kind == Kind::Time { MICROS } else { time.ticks_per_second }))
        });
        Ok((fields.collect::<Result<_>>()?, time.transpose()?))
    }
}

/// The making of one cover.
pub(super) struct Covering<'a> {
    request: &'a CoverRequest,
    /// An error if the index cannot give this cover.
    columns: Result<(Vec<Column<'a>>, Time<'a>)>,
    is_index_empty: bool,
}

impl<'a> Covering<'a> {
    pub(super) fn new(index: &'a OpenIndex, request: &'a CoverRequest) -> Self {
        Self { request, columns: index.cover_columns(request), is_index_empty: index.searcher.num_docs() == 0 }
    }

    /// Empty buckets for the matches of `segment`, or `None` if the index cannot give this cover.
    pub(super) fn buckets(&self, segment: &SegmentReader) -> Result<Option<Buckets<'a>>> {
        let Ok((columns, time)) = &self.columns else { return Ok(None) };
        let all = columns.iter().chain(time.as_ref().map(|(column, _)| column));
        let words = all.map(|&column| Words::open(segment, column)).collect::<Result<_>>()?;
        Ok(Some(Buckets { words, time: *time, limit: self.request.limit, ..Buckets::default() }))
    }

    pub(super) fn finish<'b>(&self, mut segments: impl Iterator<Item = &'b Buckets<'b>>) -> Result<Cover> {
        if let Some(cause) = self.columns.as_ref().err().filter(|_| !self.is_index_empty) {
            return Ok(Cover::Unproved(format!("{cause:#}")));
        }
        let mut cover = CoverBuilder::new(self.request);
        segments.try_for_each(|buckets| buckets.add_to(&mut cover))?;
        Ok(cover.finish())
    }
}

/// The matches of one segment, grouped by their fields' values and by time. The time buckets widen as more come.
#[derive(Default)]
pub(super) struct Buckets<'a> {
    /// Each field, and then the time.
    words: Vec<Words>,
    time: Time<'a>,
    limit: usize,
    /// Each combination of the fields' words, with a number.
    groups: Map<Vec<u64>, usize>,
    /// By a group's number and the second without its last `shift` bits.
    spans: Map<(usize, i64), Span>,
    shift: u32,
    lacks_value: bool,
    picked: Vec<u64>,
}

impl Buckets<'_> {
    /// Adds `documents`, unless it is clear already that there can be no cells. Says whether it added them.
    pub(super) fn extend(&mut self, documents: &[DocId]) -> bool {
        let may_succeed = self.groups.len() <= self.limit && !self.lacks_value;
        if may_succeed {
            documents.iter().for_each(|&document| self.add(document));
        }
        may_succeed
    }

    fn add(&mut self, document: DocId) {
        let Self { words, time, groups, spans, shift, picked, .. } = self;
        let mut has_values = false;
        for_each_combination(words, document, picked, &mut |words| {
            has_values = true;
            let (fields, second) = match (*time, words) {
                (Some((column, ticks)), &[ref fields @ .., word]) if column.kind == Kind::Unsigned => {
                    (fields, (word / ticks as u64).min(i64::MAX as u64) as i64)
                }
                (Some((_, ticks)), &[ref fields @ .., word]) => (fields, i64::from_u64(word).div_euclid(ticks)),
                _ => (words, 0),
            };
            let group = groups.get(fields).copied().unwrap_or_else(|| {
                groups.insert(fields.to_vec(), groups.len());
                groups.len() - 1
            });
            widen(spans, (group, second >> *shift), (second, second));
        });
        self.lacks_value |= !has_values;
        while self.spans.len() > BUCKETS_PER_CELL * self.limit && self.shift < 63 {
            self.shift += 1;
            for ((group, bucket), span) in std::mem::take(&mut self.spans) {
                widen(&mut self.spans, (group, bucket >> 1), span);
            }
        }
    }

    fn add_to(&self, cover: &mut CoverBuilder) -> Result<()> {
        if self.lacks_value {
            cover.fail_for_missing_values();
        }
        let mut groups = Vec::from_iter(&self.groups);
        groups.sort_unstable_by_key(|(_, number)| **number);
        let fields = self.words.iter().take(cover.request.fields.len()).enumerate();
        let spellings = fields.map(|(field, words)| words.spell(groups.iter().map(|(words, _)| words[field])));
        let spellings = spellings.collect::<Result<Vec<_>>>()?;
        for (&(group, _), &span) in &self.spans {
            let values = spellings.iter().zip(groups[group].0).map(|(spelling, &word)| spelling.value(word));
            cover.add(&values.collect::<Vec<_>>(), span);
        }
        Ok(())
    }
}

fn widen(spans: &mut Map<(usize, i64), Span>, key: (usize, i64), (first, last): Span) {
    let span = spans.entry(key).or_insert((first, last));
    *span = (span.0.min(first), span.1.max(last));
}

/// Each match takes two look-ups, and the tables are too small for collisions to matter.
type Map<K, V> = HashMap<K, V, rustc_hash::FxBuildHasher>;
