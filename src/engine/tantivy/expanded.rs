//! The documents that have any term of an [`Expansion`], and their scores.
//!
//! A nearer term always scores higher. Among terms that are equally near, BM25 decides. All of them count as one word for
//! its rarity, or a rare misspelling would rank above the word that was meant.

use std::collections::BTreeMap;

use tantivy::fieldnorm::FieldNormReader;
use tantivy::postings::TermInfo;
use tantivy::query::{
    BitSetDocSet, Bm25Weight, ConstScorer, EmptyScorer, EnableScoring, Explanation, Query, Scorer, Weight,
};
use tantivy::schema::IndexRecordOption::{Basic, WithFreqs};
use tantivy::{BitSet, DocId, Index, InvertedIndexReader, Result, Score, Searcher, SegmentReader, TantivyError};

use super::expansion::Expansion;
use super::listed;
use crate::parallel;

/// With this factor, a word that stands once in a text of the usual length scores as it does as a plain term.
const SCALE: Score = 1.0 / 3.2;

impl Query for Expansion {
    fn weight(&self, scoring: EnableScoring) -> Result<Box<dyn Weight>> {
        let scored = scoring.searcher().filter(|_| self.is_ranked && scoring.is_scoring_enabled());
        let (bm25, index) =
            (scored.map(|searcher| bm25(self, searcher)).transpose()?, scoring.searcher().map(Searcher::index));
        Ok(Box::new(Expanded { expansion: self.clone(), index: index.cloned(), bm25 }))
    }
}

/// The weight of a word that is as frequent as the nearest terms are together.
fn bm25(expansion: &Expansion, searcher: &Searcher) -> Result<Bm25Weight> {
    let survey = |segment: &SegmentReader| {
        let mut frequencies = BTreeMap::<u8, u64>::new();
        expansion.each_term(Some(searcher.index()), segment, |_, distance, term| {
            *frequencies.entry(distance).or_default() += u64::from(term.doc_freq);
            Ok(())
        })?;
        Ok((frequencies.pop_first(), segment.inverted_index(expansion.field)?.total_num_tokens()))
    };
    let surveys = parallel::map(parallel::cores(), searcher.segment_readers(), survey);
    let surveys = surveys.map_err(|error| TantivyError::InternalError(format!("{error:#}")))?;
    let found = || surveys.iter().filter_map(|(nearest, _)| *nearest);
    let least = found().map(|(distance, _)| distance).min();
    let frequency: u64 = found().filter(|own| Some(own.0) == least).map(|(_, frequency)| frequency).sum();
    let documents: u64 = searcher.segment_readers().iter().map(|segment| u64::from(segment.max_doc())).sum();
    let length = surveys.iter().map(|(_, words)| words).sum::<u64>().max(1) as Score / documents as Score;
    Ok(Bm25Weight::for_one_term_without_explain(frequency.min(documents), documents, length))
}

struct Expanded {
    expansion: Expansion,
    index: Option<Index>,
    bm25: Option<Bm25Weight>,
}

/// Gives `take` each document of `term`.
pub(super) fn each_document(
    inverted: &InvertedIndexReader,
    term: &TermInfo,
    mut take: impl FnMut(DocId),
) -> Result<()> {
    let mut blocks = inverted.read_block_postings_from_terminfo(term, Basic)?;
    while !blocks.docs().is_empty() {
        blocks.docs().iter().copied().for_each(&mut take);
        blocks.advance();
    }
    Ok(())
}

impl Expanded {
    fn unscored(&self, segment: &SegmentReader, score: Score) -> Result<Box<dyn Scorer>> {
        let inverted = segment.inverted_index(self.expansion.field)?;
        // A value in any case is mostly one term, whose postings can then be skipped through.
        let (mut first, mut documents) = (None, None);
        self.expansion.each_term(self.index.as_ref(), segment, |_, _, term| {
            let Some(earlier) = first.replace(term.clone()) else { return Ok(()) };
            let documents = documents.get_or_insert_with(|| BitSet::with_max_value(segment.max_doc()));
            each_document(&inverted, &earlier, |document| _ = documents.insert(document))
        })?;
        Ok(match (first, documents) {
            (None, _) => Box::new(EmptyScorer),
            (Some(only), None) => {
                Box::new(ConstScorer::new(inverted.read_postings_from_terminfo(&only, Basic)?, score))
            }
            (Some(last), Some(mut documents)) => {
                each_document(&inverted, &last, |document| _ = documents.insert(document))?;
                Box::new(ConstScorer::new(BitSetDocSet::from(documents), score))
            }
        })
    }

    fn scored(&self, segment: &SegmentReader, bm25: &Bm25Weight) -> Result<Box<dyn Scorer>> {
        let field = self.expansion.field;
        let (inverted, norms) = (segment.inverted_index(field)?, segment.fieldnorms_readers().get_field(field)?);
        let norms = norms.unwrap_or_else(|| FieldNormReader::constant(segment.max_doc(), 1));
        // With this added, the worst score is half the best, and each step in distance halves them all.
        let (ceiling, mut found) = (bm25.score(0, u32::MAX), Vec::new());
        self.expansion.each_term(self.index.as_ref(), segment, |_, distance, term| {
            let (mut blocks, factor) =
                (inverted.read_block_postings_from_terminfo(term, WithFreqs)?, SCALE / Score::from(1u8 << distance));
            while !blocks.docs().is_empty() {
                found.extend(blocks.docs().iter().enumerate().map(|(place, &document)| {
                    (document, factor * (ceiling + bm25.score(norms.fieldnorm_id(document), blocks.freq(place))))
                }));
                blocks.advance();
            }
            Ok(())
        })?;
        // A document with several of the terms keeps its best score.
        found.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        found.dedup_by_key(|(document, _)| *document);
        Ok(listed::scored(found))
    }
}

impl Weight for Expanded {
    fn scorer(&self, segment: &SegmentReader, boost: Score) -> Result<Box<dyn Scorer>> {
        match &self.bm25 {
            Some(bm25) => self.scored(segment, &bm25.boost_by(boost)),
            None => self.unscored(segment, boost),
        }
    }

    fn explain(&self, _: &SegmentReader, _: DocId) -> Result<Explanation> {
        Err(TantivyError::InvalidArgument("clickwit does not explain scores".to_owned()))
    }
}
