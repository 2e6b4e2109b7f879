//! A phrase with slop, or with several terms to choose from in one place.
//!
//! tantivy's own phrases stop a prefix at a number of words, and with slop they miss matches of three words or more.

use tantivy::postings::{Postings, SegmentPostings};
use tantivy::query::{Bm25Weight, EnableScoring, Explanation, Query, Scorer, Weight};
use tantivy::schema::Field;
use tantivy::schema::IndexRecordOption::{Basic, WithFreqsAndPositions};
use tantivy::{DocId, DocSet, Result, Score, SegmentReader, TERMINATED, TantivyError, Term};

use super::expansion::Expansion;
use super::positions::{Cursor, PhraseScorer, Places};

/// One place of a phrase.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub(super) choice: Choice,
    /// What must stand at the same position: the joint to the word before, and the key of the value.
    pub(super) beside: Vec<Choice>,
}

#[derive(Clone, Debug)]
pub(super) enum Choice {
    /// Any one of these. The last counts toward the score.
    Terms(Vec<Term>),
    Expansion(Expansion),
}

impl Choice {
    pub(super) fn terms(&self) -> &[Term] {
        if let Self::Terms(terms) = self { terms } else { &[] }
    }
}

impl Slot {
    pub(super) fn terms(&self) -> &[Term] {
        self.choice.terms()
    }

    /// The word, and then what stands beside it.
    pub(super) fn choices(&self) -> impl Iterator<Item = &Choice> {
        [&self.choice].into_iter().chain(&self.beside)
    }
}

/// As in Lucene, each word's position is set against its place in the phrase, and those shifts may differ by `slop`.
#[derive(Clone, Debug)]
pub(super) struct Phrase {
    pub(super) field: Field,
    pub(super) slots: Vec<Slot>,
    pub(super) slop: u32,
}

impl Phrase {
    /// One for each slot, without positions as yet.
    pub(super) fn places(&self) -> Vec<Places> {
        fn lasts(slot: &Slot) -> impl Iterator<Item = Option<&Term>> {
            slot.choices().map(|choice| choice.terms().last())
        }
        let twin = |(place, slot): (usize, &Slot)| {
            self.slots[..place].iter().rposition(|other| !slot.terms().is_empty() && lasts(other).eq(lasts(slot)))
        };
        self.slots.iter().enumerate().map(twin).map(Places::new).collect()
    }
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
        let choices = || slots.iter().flat_map(Slot::choices).map(Choice::terms);
        if choices().any(<[_]>::is_empty) {
            let words = choices().filter(|terms| !terms.is_empty()).map(|terms| open(terms, Basic));
            let frequency = |any: &Vec<SegmentPostings>| any.iter().map(SegmentPostings::doc_freq).sum::<u32>();
            candidates = words.collect::<Result<Vec<_>>>()?.into_iter().min_by_key(frequency).map(|rarest| {
                let mut has_word = vec![false; reader.max_doc() as usize];
                rarest
                    .into_iter()
                    .for_each(|postings| each(postings, |postings| has_word[postings.doc() as usize] = true));
                has_word
            });
        }
        let cursor = |choice: &Choice| {
            let Choice::Expansion(expansion) = choice else {
                return open(choice.terms(), WithFreqsAndPositions).map(Cursor::Open);
            };
            let (mut found, mut positions) = (Vec::new(), Vec::new());
            expansion.each_term(None, reader, |_, _, term| {
                each(index.read_postings_from_terminfo(term, WithFreqsAndPositions)?, |postings| {
                    if candidates.as_ref().is_none_or(|has_word| has_word[postings.doc() as usize]) {
                        postings.positions(&mut positions);
                        found.extend(positions.iter().map(|&position| (postings.doc(), position)));
                    }
                });
                Ok(())
            })?;
            found.sort_unstable_by(|a, b| b.cmp(a));
            Ok(Cursor::Gathered(found))
        };
        let cursors = slots.iter().map(|slot| slot.choices().map(cursor).collect()).collect::<Result<_>>()?;
        let bm25 = self
            .bm25
            .as_ref()
            .map(|bm25| reader.get_fieldnorms_reader(*field).map(|norms| (bm25.boost_by(boost), norms)));
        Ok(Box::new(PhraseScorer::new(cursors, self.phrase.places(), *slop, bm25.transpose()?, boost)))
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
