//! A test of a column of numbers for some values. Numbers have no postings, so it scans the column, once for all values.

use std::ops::Bound::Included;

use rustc_hash::FxHashSet;
use tantivy::columnar::{Cardinality, MonotonicallyMappableToU64};
use tantivy::query::{EnableScoring, Explanation, Query, RangeQuery, Scorer, Weight};
use tantivy::{DocId, Result, Score, SegmentReader, TantivyError, Term};

use super::listed;

/// A column is unpacked in blocks of this many values.
const BLOCK: usize = 1024;

/// `terms` are of one field, and there is at least one.
#[derive(Clone, Debug)]
pub(super) struct Numbers {
    terms: Vec<Term>,
}

impl Numbers {
    pub(super) fn one(term: Term) -> Self {
        Self { terms: vec![term] }
    }

    /// `alternatives`, with those that test the same column made into one.
    pub(super) fn joined(alternatives: Vec<Box<dyn Query>>) -> Vec<Box<dyn Query>> {
        let (mut others, mut columns) = (Vec::new(), Vec::<Self>::new());
        for query in alternatives {
            let Some(own) = query.downcast_ref::<Self>() else {
                others.push(query);
                continue;
            };
            match columns.iter_mut().find(|column| column.terms[0].field() == own.terms[0].field()) {
                Some(column) => column.terms.extend_from_slice(&own.terms),
                None => columns.push(own.clone()),
            }
        }
        others.into_iter().chain(columns.into_iter().map(|column| Box::new(column) as Box<dyn Query>)).collect()
    }
}

impl Query for Numbers {
    fn weight(&self, scoring: EnableScoring) -> Result<Box<dyn Weight>> {
        if let [only] = &self.terms[..] {
            return RangeQuery::new(Included(only.clone()), Included(only.clone())).weight(scoring);
        }
        let word = |term: &Term| {
            let value = term.value();
            value.as_u64().or(value.as_i64().map(i64::to_u64)).or(value.as_f64().map(f64::to_u64))
        };
        let name = scoring.schema().get_field_name(self.terms[0].field()).to_owned();
        Ok(Box::new(Scan { name, words: self.terms.iter().filter_map(word).collect() }))
    }
}

struct Scan {
    name: String,
    /// The values as the column holds them.
    words: FxHashSet<u64>,
}

impl Weight for Scan {
    fn scorer(&self, segment: &SegmentReader, boost: Score) -> Result<Box<dyn Scorer>> {
        let column = segment.fast_fields().u64_lenient(&self.name)?.map(|(column, _)| column);
        let column =
            column.filter(|own| self.words.iter().any(|word| (own.min_value()..=own.max_value()).contains(word)));
        let mut documents = Vec::new();
        match column {
            None => {}
            Some(column) if column.get_cardinality() == Cardinality::Full => {
                let mut block = [0; BLOCK];
                for first in (0..segment.max_doc()).step_by(BLOCK) {
                    let block = &mut block[..BLOCK.min((segment.max_doc() - first) as usize)];
                    column.values.get_range(first.into(), block);
                    documents
                        .extend((first..).zip(&*block).filter(|(_, word)| self.words.contains(word)).map(|(at, _)| at));
                }
            }
            Some(column) => {
                let has_one =
                    |&document: &DocId| column.values_for_doc(document).any(|word| self.words.contains(&word));
                documents.extend((0..segment.max_doc()).filter(has_one));
            }
        }
        Ok(listed::scorer(documents, boost))
    }

    fn explain(&self, _: &SegmentReader, _: DocId) -> Result<Explanation> {
        Err(TantivyError::InvalidArgument("a test of numbers has no score to explain".into()))
    }
}
