//! A phrase with slop, or with several terms to choose from in one place.
//!
//! tantivy's own phrases stop a prefix at a number of words, and with slop they miss matches of three words or more.

use tantivy::fieldnorm::FieldNormReader;
use tantivy::postings::{Postings, SegmentPostings};
use tantivy::query::{Bm25Weight, EnableScoring, Explanation, Query, Scorer, Weight};
use tantivy::schema::Field;
use tantivy::schema::IndexRecordOption::{Basic, WithFreqsAndPositions};
use tantivy::{DocId, DocSet, Result, Score, SegmentReader, TERMINATED, TantivyError, Term};

use super::expansion::Expansion;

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
                    for info in expansion.automaton_weight().get_match_term_infos(reader)? {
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
            cursors.push(SlotCursor {
                cursor,
                joint: joint.transpose()?.map(Cursor::Open),
                twin,
                positions: Vec::new(),
                chosen: 0,
            });
        }
        let bm25 = self
            .bm25
            .as_ref()
            .map(|bm25| reader.get_fieldnorms_reader(*field).map(|norms| (bm25.boost_by(boost), norms)));
        let mut scorer = PhraseScorer {
            slots: cursors,
            slop: *slop,
            bm25: bm25.transpose()?,
            boost,
            document: 0,
            count: 0,
            spare: Vec::new(),
        };
        scorer.find(0);
        Ok(Box::new(scorer))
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

/// The documents and positions of any of some terms.
enum Cursor {
    Open(Vec<SegmentPostings>),
    /// The last is the first to come.
    Gathered(Vec<(DocId, u32)>),
}

impl Cursor {
    fn seek(&mut self, target: DocId) -> DocId {
        let next = match self {
            Self::Open(all) => {
                all.iter_mut().map(|one| if one.doc() < target { one.seek(target) } else { one.doc() }).min()
            }
            Self::Gathered(found) => {
                while found.pop_if(|(document, _)| *document < target).is_some() {}
                found.last().map(|&(document, _)| document)
            }
        };
        next.unwrap_or(TERMINATED)
    }

    /// The positions in the document that the cursor stands at, in order.
    fn read(&mut self, document: DocId, positions: &mut Vec<u32>) {
        positions.clear();
        match self {
            Self::Open(all) => {
                all.iter_mut()
                    .filter(|one| one.doc() == document)
                    .for_each(|one| one.append_positions_with_offset(0, positions));
                positions.sort_unstable();
                positions.dedup();
            }
            Self::Gathered(found) => {
                positions.extend(found.iter().rev().take_while(|at| at.0 == document).map(|at| at.1))
            }
        }
    }
}

struct SlotCursor {
    cursor: Cursor,
    joint: Option<Cursor>,
    /// The last slot before this one with the same word. One word of the text cannot serve both.
    twin: Option<usize>,
    positions: Vec<u32>,
    chosen: i64,
}

struct PhraseScorer {
    slots: Vec<SlotCursor>,
    slop: u32,
    bm25: Option<(Bm25Weight, FieldNormReader)>,
    boost: Score,
    document: DocId,
    /// How often the phrase stands in the document.
    count: u32,
    spare: Vec<u32>,
}

impl PhraseScorer {
    fn find(&mut self, mut target: DocId) -> DocId {
        while target < TERMINATED {
            let cursors = self.slots.iter_mut().flat_map(|slot| [&mut slot.cursor].into_iter().chain(&mut slot.joint));
            let furthest = cursors.fold(target, |furthest, cursor| cursor.seek(furthest));
            if furthest == target && self.holds_phrase(target) {
                break;
            }
            target = furthest.max(target + 1);
        }
        self.document = target.min(TERMINATED);
        self.document
    }

    fn holds_phrase(&mut self, document: DocId) -> bool {
        for slot in &mut self.slots {
            slot.cursor.read(document, &mut slot.positions);
            if let Some(joint) = &mut slot.joint {
                joint.read(document, &mut self.spare);
                slot.positions.retain(|position| self.spare.binary_search(position).is_ok());
            }
        }
        let mut least_shift = -(self.slots.len() as i64);
        self.count = 0;
        while let Some((least, most)) = self.choose(least_shift) {
            if most - least > i64::from(self.slop) {
                least_shift = most - i64::from(self.slop);
                continue;
            }
            self.count += 1;
            least_shift = least + 1;
            if self.bm25.is_none() {
                break;
            }
        }
        self.count > 0
    }

    /// Gives each slot its first position that is shifted by `least_shift` or more, and tells the range of the shifts.
    fn choose(&mut self, least_shift: i64) -> Option<(i64, i64)> {
        let (mut least, mut most) = (i64::MAX, i64::MIN);
        for place in 0..self.slots.len() {
            let after_twin = self.slots[place].twin.map_or(0, |twin| self.slots[twin].chosen + 1);
            let (slot, first) = (&mut self.slots[place], after_twin.max(least_shift + place as i64));
            slot.chosen = (*slot.positions.get(slot.positions.partition_point(|&at| i64::from(at) < first))?).into();
            let shift = slot.chosen - place as i64;
            (least, most) = (least.min(shift), most.max(shift));
        }
        Some((least, most))
    }
}

impl DocSet for PhraseScorer {
    fn advance(&mut self) -> DocId {
        self.find(self.document + 1)
    }

    fn seek(&mut self, target: DocId) -> DocId {
        if target <= self.document { self.document } else { self.find(target) }
    }

    fn doc(&self) -> DocId {
        self.document
    }

    fn size_hint(&self) -> u32 {
        let size = |slot: &SlotCursor| match &slot.cursor {
            Cursor::Open(all) => all.iter().map(SegmentPostings::doc_freq).sum(),
            Cursor::Gathered(found) => found.len() as u32,
        };
        self.slots.iter().map(size).min().unwrap_or(0)
    }
}

impl Scorer for PhraseScorer {
    fn score(&mut self) -> Score {
        self.bm25.as_ref().map_or(self.boost, |(bm25, norms)| bm25.score(norms.fieldnorm_id(self.document), self.count))
    }
}
