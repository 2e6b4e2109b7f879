//! A phrase with slop, or with several terms to choose from in one place.
//!
//! tantivy's own phrases stop a prefix at a number of words, and with slop they miss matches of three words or more.

use tantivy::postings::{Postings, SegmentPostings};
use tantivy::query::{Bm25Weight, EnableScoring, Explanation, Query, Scorer, Weight};
use tantivy::schema::Field;
use tantivy::schema::IndexRecordOption::{Basic, WithFreqsAndPositions};
use tantivy::{DocId, DocSet, Result, Score, SegmentReader, TERMINATED, TantivyError, Term};

use super::expansion::Expansion;
use super::positions::{Cursor, PhraseScorer, SlotCursor};

/// One place of a phrase.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub(super) choice: Choice,
    /// A term that must stand at the same position.
    pub(super) joint: Option<Term>,
}

#[derive(Clone, Debug)]
pub(super) enum Choice {
    /// Any one of these. The last counts toward the score.
    Terms(Vec<Term>),
    Expansion(Expansion),
}

impl Slot {
    pub(super) fn terms(&self) -> &[Term] {
        if let Choice::Terms(terms) = &self.choice { terms } else { &[] }
    }
}

/// As in Lucene, each word's position is set against its place in the phrase, and those shifts may differ by `slop`.
#[derive(Clone, Debug)]
pub(super) struct Phrase {
    pub(super) field: Field,
    pub(super) slots: Vec<Slot>,
    pub(super) slop: u32,
}

impl Query for Phrase {
    fn weight(&self, scoring: EnableScoring) -> Result<Box<dyn Weight>> {
        let terms: Vec<Term> = self.slots.iter().filter_map(|slot| slot.terms().last().cloned()).collect();
        let bm25 = match scoring {
            EnableScoring::Enabled { statistics_provider, .. } if !terms.is_empty() => {
                Some(Bm25Weight::for_terms(statistics_provider, &terms)?)
            }
            _ => None,
        };
        Ok(Box::new(PhraseWeight { phrase: self.clone(), bm25 }))
    }
}

struct PhraseWeight {
    phrase: Phrase,
    bm25: Option<Bm25Weight>,
}

impl Weight for PhraseWeight {
    fn scorer(&self, reader: &SegmentReader, boost: Score) -> Result<Box<dyn Scorer>> {
        let Phrase { field, slots, slop } = &self.phrase;
        let index = reader.inverted_index(*field)?;
        let open = |terms: &[Term], option| -> Result<Vec<SegmentPostings>> {
            Ok(terms
                .iter()
                .filter_map(|term| index.read_postings(term, option).transpose())
                .collect::<std::io::Result<_>>()?)
        };
        // An expansion may have millions of terms, so they are read one by one, and kept only where the rarest word is.
        let mut candidates = None;
        if slots.iter().any(|slot| slot.terms().is_empty()) {
            let words = slots.iter().map(Slot::terms).filter(|terms| !terms.is_empty()).map(|terms| open(terms, Basic));
            let frequency = |any: &Vec<SegmentPostings>| any.iter().map(SegmentPostings::doc_freq).sum::<u32>();
            candidates = words.collect::<Result<Vec<_>>>()?.into_iter().min_by_key(frequency).map(|rarest| {
                let mut has_word = vec![false; reader.max_doc() as usize];
                rarest
                    .into_iter()
                    .for_each(|postings| each(postings, |postings| has_word[postings.doc() as usize] = true));
                has_word
            });
        }
        let mut cursors = Vec::new();
        for (place, slot) in slots.iter().enumerate() {
            let cursor = match &slot.choice {
                Choice::Terms(terms) => Cursor::Open(open(terms, WithFreqsAndPositions)?),
                Choice::Expansion(expansion) => {
                    let (mut found, mut positions) = (Vec::new(), Vec::new());
                    for info in expansion.terms(None, reader)? {
                        each(index.read_postings_from_terminfo(&info, WithFreqsAndPositions)?, |postings| {
                            if candidates.as_ref().is_none_or(|has_word| has_word[postings.doc() as usize]) {
                                postings.positions(&mut positions);
                                found.extend(positions.iter().map(|&position| (postings.doc(), position)));
                            }
                        });
                    }
                    found.sort_unstable_by(|a, b| b.cmp(a));
                    Cursor::Gathered(found)
                }
            };
            let joint = slot.joint.as_ref().map(|joint| open(std::slice::from_ref(joint), WithFreqsAndPositions));
            let is_same = |other: &Slot| {
                !slot.terms().is_empty() && other.terms().last() == slot.terms().last() && other.joint == slot.joint
            };
            let twin = slots[..place].iter().rposition(is_same);
            cursors.push(SlotCursor::new(cursor, joint.transpose()?.map(Cursor::Open), twin));
        }
        let bm25 = self
            .bm25
            .as_ref()
            .map(|bm25| reader.get_fieldnorms_reader(*field).map(|norms| (bm25.boost_by(boost), norms)));
        Ok(Box::new(PhraseScorer::new(cursors, *slop, bm25.transpose()?, boost)))
    }

    fn explain(&self, _: &SegmentReader, _: DocId) -> Result<Explanation> {
        Err(TantivyError::InvalidArgument("clickwit does not explain scores".to_owned()))
    }
}

fn each(mut postings: SegmentPostings, mut visit: impl FnMut(&mut SegmentPostings)) {
    while postings.doc() != TERMINATED {
        visit(&mut postings);
        postings.advance();
    }
}
