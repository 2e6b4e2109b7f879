//! The matches of one search, segment by segment.
//!
//! The window is no part of tantivy's query. Most segments lie wholly inside or outside it, which their least and greatest
//! times tell, and only the matches of the others are tested.

use std::ops::RangeInclusive;

use anyhow::Result;
use tantivy::columnar::MonotonicallyMappableToU64;
use tantivy::query::{EnableScoring, Weight};
use tantivy::{COLLECT_BLOCK_BUFFER_LEN, DocId, SegmentReader};

use super::column::{Column, MICROS};
use super::segment::Words;
use super::{OpenIndex, query};
use crate::deadline::Deadline;
use crate::engine::Search;
use crate::parallel;

/// Matches are handed on in blocks of about this many, with a look at the deadline between two.
const BLOCK: usize = 2048;

pub(super) struct Matches<'a> {
    pub(super) weight: Box<dyn Weight>,
    /// The time field, and the window as its words.
    window: Option<(Column<'a>, RangeInclusive<u64>)>,
    deadline: Deadline,
}

/// The matches of one segment.
pub(super) struct Share<'a> {
    pub(super) reader: &'a SegmentReader,
    pub(super) matches: &'a Matches<'a>,
    /// The times, if only some of them lie in the window.
    edge: Option<(Words, RangeInclusive<u64>)>,
}

impl OpenIndex<'_> {
    /// `None` if the index has no documents. It then knows no text field, and a query would be refused as naming none.
    pub(super) fn matches(&self, search: &Search, is_scored: bool, deadline: Deadline) -> Result<Option<Matches<'_>>> {
        let (Self { settings, searcher, .. }, columns) = (self, &self.packed.contents.columns);
        let word = |second: u32| (i64::from(second) * MICROS).to_u64();
        let words = search.window.start().map_or(0, word)..=search.window.end().map_or(u64::MAX, |end| word(end) - 1);
        let window = query::time(settings, search.window, columns)?.map(|column| (column, words));
        if searcher.num_docs() == 0 {
            return Ok(None);
        }
        let scoring = match is_scored {
            true => EnableScoring::enabled_from_searcher(searcher),
            false => EnableScoring::disabled_from_searcher(searcher),
        };
        let weight = query::timeless(settings, search, columns)?.weight(scoring)?;
        query::check_doubts(settings, search, columns, searcher)?;
        Ok(Some(Matches { weight, window, deadline }))
    }
}

impl Matches<'_> {
    /// Runs `job` on each of `segments` that reaches into the window, side by side, and begins them in that order.
    pub(super) fn each<'s, R: Send>(
        &self,
        segments: impl IntoIterator<Item = &'s SegmentReader>,
        job: impl Fn(&Share) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let results = parallel::map(parallel::cores(), segments, |reader| {
            self.deadline.remaining()?;
            let mut edge = None;
            if let Some((column, window)) = &self.window {
                let times = Words::open(reader, *column)?;
                let (least, most) = times.extent().into_inner();
                if most < *window.start() || *window.end() < least {
                    return Ok(None);
                }
                let is_inside = times.is_full() && window.contains(&least) && window.contains(&most);
                edge = (!is_inside).then(|| (times, window.clone()));
            }
            job(&Share { reader, matches: self, edge }).map(Some)
        })?;
        Ok(results.into_iter().flatten().collect())
    }
}

impl Share<'_> {
    /// Whether the window makes no difference to this segment.
    pub(super) fn is_whole(&self) -> bool {
        self.edge.is_none()
    }

    /// Whether a document that the query finds is a match.
    pub(super) fn admits(&self, document: DocId) -> bool {
        !self.reader.is_deleted(document)
            && self.edge.as_ref().is_none_or(|(times, window)| times.of(document).any(|time| window.contains(&time)))
    }

    /// Gives `take` the matches in rising order, while it returns true. No block is empty.
    pub(super) fn for_each_block(&self, mut take: impl FnMut(&[DocId]) -> Result<bool>) -> Result<()> {
        let mut documents = self.matches.weight.scorer(self.reader, 1.0)?;
        let (mut found, mut block, mut is_last) = ([0; COLLECT_BLOCK_BUFFER_LEN], Vec::new(), false);
        while !is_last {
            block.clear();
            while block.len() < BLOCK && !is_last {
                let count = documents.fill_buffer(&mut found);
                block.extend_from_slice(&found[..count]);
                is_last = count == 0;
            }
            if !self.is_whole() || self.reader.has_deletes() {
                block.retain(|&document| self.admits(document));
            }
            self.matches.deadline.remaining()?;
            is_last |= !block.is_empty() && !take(&block)?;
        }
        Ok(())
    }

    /// Where nothing is deleted, the count of a word comes from the dictionary.
    pub(super) fn count(&self) -> Result<u64> {
        if self.is_whole() {
            return Ok(self.matches.weight.count(self.reader)?.into());
        }
        let mut count = 0;
        self.for_each_block(|block| {
            count += block.len() as u64;
            Ok(true)
        })?;
        Ok(count)
    }
}
