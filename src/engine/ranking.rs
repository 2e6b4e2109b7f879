//! The best K ids of a search, each once, in an order that is the same each time.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;

use super::Settings;
use crate::id::Value;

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
    pub(crate) fn new(settings: &'a Settings, limit: u32) -> Self {
        Self { settings, limit: limit as usize, best: HashMap::new() }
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
    pub(crate) fn finish(self) -> Vec<Hit> {
        let id_type = self.settings.id.id_type;
        let mut hits: Vec<Hit> = self.best.into_iter().map(|(id, (key, score))| Hit { id, key, score }).collect();
        hits.sort_unstable_by(|a, b| {
            b.score.total_cmp(&a.score).then_with(|| id_type.decode(&a.id).cmp(&id_type.decode(&b.id)))
        });
        hits.truncate(self.limit);
        hits
    }
}
