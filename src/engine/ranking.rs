//! The best K ids of a search, each once, in an order that is the same each time.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;

use super::{Collect, Collected, Settings};
use crate::id::Value;
use crate::request::MAX_SCORED;

pub(crate) struct Hit {
    pub(crate) id: Vec<u8>,
    /// The encoded value of the sharding field. `None` if the id has none, or several.
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) score: f32,
}

pub(crate) struct Ranking<'a> {
    pub(super) settings: &'a Settings,
    limit: usize,
    best: HashMap<Vec<u8>, (Option<Vec<u8>>, f32)>,
}

impl<'a> Ranking<'a> {
    /// Collects a top or all scores. `rank` gives it the matches, best first, until it wants no more or none is left.
    /// Where scores tie at the cut, the choice must be the same each time: the least ids, if the engine can sort by them.
    pub(super) fn collect(
        settings: &'a Settings,
        collect: &Collect,
        rank: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Collected> {
        // One match more than can be scored shows that there are too many.
        let limit = if let Collect::Top(count) = *collect { count } else { MAX_SCORED + 1 };
        let mut ranking = Self { settings, limit: limit as usize, best: HashMap::new() };
        rank(&mut ranking).map(|()| Collected::Ranked(ranking.finish()))
    }

    /// How many more distinct ids it needs. Pushing more than that is harmless.
    pub(crate) fn wanted(&self) -> usize {
        self.limit.saturating_sub(self.best.len())
    }

    /// Adds a match. An id that comes again keeps its best score.
    pub(crate) fn push(&mut self, id: Value, key: Option<Value>, score: f32) -> Result<()> {
        let (mut id_bytes, mut key_bytes) = (Vec::new(), Vec::new());
        self.settings.encode_id(id, &mut id_bytes)?;
        self.settings.encode_key(key, &mut key_bytes)?;
        let key = (!key_bytes.is_empty()).then_some(key_bytes);
        match self.best.entry(id_bytes) {
            Entry::Vacant(entry) => drop(entry.insert((key, score))),
            Entry::Occupied(mut entry) => {
                let (known_key, best) = entry.get_mut();
                *best = best.max(score);
                known_key.take_if(|known| Some(&*known) != key.as_ref());
            }
        }
        Ok(())
    }

    /// The hits by falling score, ties by rising id.
    fn finish(self) -> Vec<Hit> {
        let id_type = self.settings.id.id_type;
        let mut hits: Vec<Hit> = self.best.into_iter().map(|(id, (key, score))| Hit { id, key, score }).collect();
        hits.sort_unstable_by(|a, b| {
            b.score.total_cmp(&a.score).then_with(|| id_type.decode(&a.id).cmp(&id_type.decode(&b.id)))
        });
        hits.truncate(self.limit);
        hits
    }
}
