//! A query whose matches are reached only by plain seeks.
//!
//! tantivy has a faster kind, `seek_danger`, which may leave a scorer between documents. In nested queries 0.27 also
//! makes such seeks backwards, which a range's scorer does not survive. The default of the trait takes any order.

use tantivy::query::{EnableScoring, Explanation, Query, Scorer, TermQuery, Weight};
use tantivy::{COLLECT_BLOCK_BUFFER_LEN, DocId, DocSet, Result, Score, SegmentReader};

/// A single term is left as it is: it has only plain seeks, and tantivy joins terms by faster ways.
pub(super) fn steady(query: Box<dyn Query>) -> Box<dyn Query> {
    if query.is::<TermQuery>() { query } else { Box::new(Steady(query)) }
}

#[derive(Debug)]
struct Steady<T>(T);

impl Clone for Steady<Box<dyn Query>> {
    fn clone(&self) -> Self {
        Self(self.0.box_clone())
    }
}

impl Query for Steady<Box<dyn Query>> {
    fn weight(&self, scoring: EnableScoring) -> Result<Box<dyn Weight>> {
        Ok(Box::new(Steady(self.0.weight(scoring)?)))
    }
}

impl Weight for Steady<Box<dyn Weight>> {
    fn scorer(&self, reader: &SegmentReader, boost: Score) -> Result<Box<dyn Scorer>> {
        Ok(Box::new(Steady(self.0.scorer(reader, boost)?)))
    }

    fn explain(&self, reader: &SegmentReader, document: DocId) -> Result<Explanation> {
        self.0.explain(reader, document)
    }
}

impl DocSet for Steady<Box<dyn Scorer>> {
    fn advance(&mut self) -> DocId {
        self.0.advance()
    }

    fn seek(&mut self, target: DocId) -> DocId {
        if target <= self.0.doc() { self.0.doc() } else { self.0.seek(target) }
    }

    fn fill_buffer(&mut self, buffer: &mut [DocId; COLLECT_BLOCK_BUFFER_LEN]) -> usize {
        self.0.fill_buffer(buffer)
    }

    fn doc(&self) -> DocId {
        self.0.doc()
    }

    fn size_hint(&self) -> u32 {
        self.0.size_hint()
    }

    fn cost(&self) -> u64 {
        self.0.cost()
    }
}

impl Scorer for Steady<Box<dyn Scorer>> {
    fn score(&mut self) -> Score {
        self.0.score()
    }
}
