//! The matches of a segment that have been found beforehand.

use tantivy::query::{ConstScorer, Scorer};
use tantivy::{DocId, DocSet, Score, TERMINATED};

/// `documents` must be in ascending order. Each gets the same `score`.
pub(super) fn scorer(documents: Vec<DocId>, score: Score) -> Box<dyn Scorer> {
    Box::new(ConstScorer::new(Listed(documents.into_iter()), score))
}

struct Listed(std::vec::IntoIter<DocId>);

impl DocSet for Listed {
    fn advance(&mut self) -> DocId {
        self.0.next();
        self.doc()
    }

    fn doc(&self) -> DocId {
        self.0.as_slice().first().copied().unwrap_or(TERMINATED)
    }

    fn size_hint(&self) -> u32 {
        self.0.len() as u32
    }
}
