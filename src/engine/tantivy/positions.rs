//! Finding the documents of one segment in which a phrase's words stand near enough to their places.

use tantivy::fieldnorm::FieldNormReader;
use tantivy::postings::{Postings, SegmentPostings};
use tantivy::query::{Bm25Weight, Scorer};
use tantivy::{DocId, DocSet, Score, TERMINATED};

/// The documents and positions of any of some terms.
pub(super) enum Cursor {
    Open(Vec<SegmentPostings>),
    /// Documents and positions in descending order, so that the next one is popped from the end.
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

pub(super) struct SlotCursor {
    cursor: Cursor,
    joint: Option<Cursor>,
    /// The last slot before this one with the same word. One word of the text cannot serve both.
    twin: Option<usize>,
    positions: Vec<u32>,
    chosen: i64,
}

impl SlotCursor {
    pub(super) fn new(cursor: Cursor, joint: Option<Cursor>, twin: Option<usize>) -> Self {
        Self { cursor, joint, twin, positions: Vec::new(), chosen: 0 }
    }
}

pub(super) struct PhraseScorer {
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
    /// Without `bm25`, every match has the score `boost`.
    pub(super) fn new(
        slots: Vec<SlotCursor>,
        slop: u32,
        bm25: Option<(Bm25Weight, FieldNormReader)>,
        boost: Score,
    ) -> Self {
        let mut scorer = Self { slots, slop, bm25, boost, document: 0, count: 0, spare: Vec::new() };
        scorer.find(0);
        scorer
    }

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
