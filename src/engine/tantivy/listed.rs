//! The matches of a segment that have been found beforehand.

use tantivy::query::Scorer;
use tantivy::{DocId, DocSet, Score, TERMINATED};

/// `documents` must be in ascending order. Each gets the same `score`.
pub(super) fn scorer(documents: Vec<DocId>, score: Score) -> Box<dyn Scorer> {
    Box::new(Listed { matches: documents.into_iter(), read: move |&document: &DocId| (document, score) })
}

/// The same, with a score for each.
pub(super) fn scored(matches: Vec<(DocId, Score)>) -> Box<dyn Scorer> {
    Box::new(Listed { matches: matches.into_iter(), read: |&own: &(DocId, Score)| own })
}

struct Listed<T, F> {
    matches: std::vec::IntoIter<T>,
    read: F,
}

impl<T: Send, F: Fn(&T) -> (DocId, Score) + Send> DocSet for Listed<T, F> {
    fn advance(&mut self) -> DocId {
        self.matches.next();
        self.doc()
    }

    fn doc(&self) -> DocId {
        self.matches.as_slice().first().map_or(TERMINATED, |own| (self.read)(own).0)
    }

    fn size_hint(&self) -> u32 {
        self.matches.len() as u32
    }
}

impl<T: Send + 'static, F: Fn(&T) -> (DocId, Score) + Send + 'static> Scorer for Listed<T, F> {
    fn score(&mut self) -> Score {
        self.matches.as_slice().first().map_or(0.0, |own| (self.read)(own).1)
    }
}
