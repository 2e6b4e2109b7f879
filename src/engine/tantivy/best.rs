//! The best matches of one segment: by score, and the least ids where scores tie.

use std::cmp::Ordering;

use rustc_hash::FxHashSet;
use tantivy::DocId;

use super::segment::{Match, Segment};

pub(super) struct Best {
    /// How many distinct ids are kept.
    wanted: usize,
    matches: Vec<Match<f32>>,
    /// The number of matches at which those that are not among the best are dropped.
    room: usize,
    /// The score and id of the last of the best, once there are as many as are wanted.
    floor: Option<(f32, u64)>,
}

impl Best {
    pub(super) fn new(wanted: usize) -> Self {
        Self { wanted, matches: Vec::new(), room: 2 * wanted, floor: None }
    }

    pub(super) fn offer(&mut self, segment: &Segment, document: DocId, score: f32) {
        // With a sharding field, a document with a low score still counts if its id is among the best, since its
        // sharding value may send that id to one more shard.
        let floor = self.floor.filter(|_| !segment.has_keys());
        if floor.is_some_and(|(least, _)| score < least) {
            return;
        }
        segment.gather(document, score, &mut self.matches);
        self.matches.pop_if(|last| floor.is_some_and(|floor| order((last.extra, last.id), floor).is_gt()));
        if self.matches.len() >= self.room {
            self.trim();
        }
    }

    pub(super) fn finish(mut self) -> Vec<Match<f32>> {
        self.trim();
        self.matches
    }

    fn trim(&mut self) {
        self.matches.sort_by(|a, b| order((a.extra, a.id), (b.extra, b.id)));
        let mut kept = FxHashSet::default();
        self.matches.retain(|found| {
            if kept.len() < self.wanted && kept.insert(found.id) && kept.len() == self.wanted {
                self.floor = Some((found.extra, found.id));
            }
            kept.contains(&found.id)
        });
        self.room = 2 * self.matches.len().max(self.wanted);
    }
}

/// The better of two scores with their ids comes first.
fn order(a: (f32, u64), b: (f32, u64)) -> Ordering {
    b.0.total_cmp(&a.0).then(a.1.cmp(&b.1))
}
