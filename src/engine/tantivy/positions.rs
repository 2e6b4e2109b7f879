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

/// Where one word of a phrase stands in one text.
pub(super) struct Places {
    /// The last slot before this one with the same word. One word of the text cannot serve both.
    twin: Option<usize>,
    /// In order.
    pub(super) positions: Vec<u32>,
    /// Its position in the match that was found last.
    pub(super) chosen: i64,
}

impl Places {
    pub(super) fn new(twin: Option<usize>) -> Self {
        Self { twin, positions: Vec::new(), chosen: 0 }
    }
}

/// Shows `take` each match of the phrase whose words stand at `slots`, while it returns true.
pub(super) fn each_match(slots: &mut [Places], slop: u32, mut take: impl FnMut(&[Places]) -> bool) {
    let mut least_shift = -(slots.len() as i64);
    while let Some((least, most)) = choose(slots, least_shift) {
        if most - least > i64::from(slop) {
            least_shift = most - i64::from(slop);
        } else if take(slots) {
            least_shift = least + 1;
        } else {
            break;
        }
    }
}

/// Gives each slot its first position that is shifted by `least_shift` or more, and tells the range of the shifts.
fn choose(slots: &mut [Places], least_shift: i64) -> Option<(i64, i64)> {
    let (mut least, mut most) = (i64::MAX, i64::MIN);
    for place in 0..slots.len() {
        let after_twin = slots[place].twin.map_or(0, |twin| slots[twin].chosen + 1);
        let (slot, first) = (&mut slots[place], after_twin.max(least_shift + place as i64));
        slot.chosen = (*slot.positions.get(slot.positions.partition_point(|&at| i64::from(at) < first))?).into();
        let shift = slot.chosen - place as i64;
        (least, most) = (least.min(shift), most.max(shift));
    }
    Some((least, most))
}

pub(super) struct PhraseScorer {
    /// For each slot, the cursors that must all stand at its position. The first is its word's.
    cursors: Vec<Vec<Cursor>>,
    slots: Vec<Places>,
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
        cursors: Vec<Vec<Cursor>>,
        slots: Vec<Places>,
        slop: u32,
        bm25: Option<(Bm25Weight, FieldNormReader)>,
        boost: Score,
    ) -> Self {
        let mut scorer = Self { cursors, slots, slop, bm25, boost, document: 0, count: 0, spare: Vec::new() };
        scorer.find(0);
        scorer
    }

    fn find(&mut self, mut target: DocId) -> DocId {
        while target < TERMINATED {
            let furthest = self.cursors.iter_mut().flatten().fold(target, |furthest, cursor| cursor.seek(furthest));
            if furthest == target && self.holds_phrase(target) {
                break;
            }
            target = furthest.max(target + 1);
        }
        self.document = target.min(TERMINATED);
        self.document
    }

    fn holds_phrase(&mut self, document: DocId) -> bool {
        for (cursors, slot) in self.cursors.iter_mut().zip(&mut self.slots) {
            cursors[0].read(document, &mut slot.positions);
            for beside in &mut cursors[1..] {
                beside.read(document, &mut self.spare);
                slot.positions.retain(|position| self.spare.binary_search(position).is_ok());
            }
        }
        self.count = 0;
        each_match(&mut self.slots, self.slop, |_| {
            self.count += 1;
            self.bm25.is_some()
        });
        self.count > 0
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
        let size = |cursors: &Vec<Cursor>| match &cursors[0] {
            Cursor::Open(all) => all.iter().map(SegmentPostings::doc_freq).sum(),
            Cursor::Gathered(found) => found.len() as u32,
        };
        self.cursors.iter().map(size).min().unwrap_or(0)
    }
}

impl Scorer for PhraseScorer {
    fn score(&mut self) -> Score {
        self.bm25.as_ref().map_or(self.boost, |(bm25, norms)| bm25.score(norms.fieldnorm_id(self.document), self.count))
    }
}
