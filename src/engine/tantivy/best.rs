//! The first matches of one segment: by merit, and the least ids where merits tie.

use std::cmp::Ordering;

use rustc_hash::FxHashSet;
use tantivy::DocId;

use super::segment::{Match, Segment};
use crate::engine::Merit;

pub(super) struct Best {
    segment: Segment,
    /// How many distinct ids are kept.
    wanted: usize,
    matches: Vec<Match<(Merit, DocId)>>,
    /// The number of matches at which those that are not among the first are dropped.
    room: usize,
    /// The merit and id of the last of the first, once there are as many as are wanted.
    last: Option<(Merit, u64)>,
}

impl Best {
    pub(super) fn new(segment: Segment, wanted: usize) -> Self {
        Self { segment, wanted, matches: Vec::new(), room: 2 * wanted, last: None }
    }

    /// The merit below which no match counts any more.
    ///
    /// With a sharding field there is none. A document with a low score still counts if its id is among the best, since
    /// its sharding value may send that id to one more shard.
    pub(super) fn floor(&self) -> Option<Merit> {
        self.last.filter(|_| !self.segment.has_keys()).map(|(merit, _)| merit)
    }

    pub(super) fn offer(&mut self, document: DocId, merit: Merit) {
        if Some(merit) < self.floor() {
            return;
        }
        let (segment, last) = (&self.segment, self.floor().and(self.last));
        segment.gather(document, (merit, document), &mut self.matches);
        self.matches.pop_if(|new| last.is_some_and(|last| order(segment, (merit, new.id), last).is_gt()));
        if self.matches.len() >= self.room {
            self.trim();
        }
    }

    pub(super) fn finish(self) -> (Segment, Vec<Match<(Merit, DocId)>>) {
        (self.segment, self.matches)
    }

    /// Drops all matches but the first.
    pub(super) fn trim(&mut self) {
        self.matches.sort_by(|a, b| order(&self.segment, (a.extra.0, a.id), (b.extra.0, b.id)));
        let mut kept = FxHashSet::default();
        self.matches.retain(|found| {
            if kept.len() < self.wanted && kept.insert(found.id) && kept.len() == self.wanted {
                self.last = Some((found.extra.0, found.id));
            }
            kept.contains(&found.id)
        });
        self.room = 2 * self.matches.len().max(self.wanted);
    }
}

/// The first of two merits with their ids is the lesser.
fn order(segment: &Segment, a: (Merit, u64), b: (Merit, u64)) -> Ordering {
    b.0.cmp(&a.0).then_with(|| segment.compare(a.1, b.1))
}
