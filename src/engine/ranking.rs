//! The first K ids of a search by score or by time, each once, in an order that is the same each time.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Collect, Settings};
use crate::id::{IdType, Value};
use crate::request::{MAX_SCORED, Order};

const NANOS_PER_MILLI: i128 = 1_000_000;

/// What a match is ordered by, greatest first: its score or its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Merit(i128);

impl Merit {
    pub(crate) const TIMELESS: Self = Self::of_nanos(i64::MIN as i128 * NANOS_PER_MILLI);

    /// The bits of a float are in the order of its value once those of a negative one are flipped.
    pub(crate) fn of_score(score: f32) -> Self {
        Self(Self::flipped(score.to_bits() as i32).into())
    }

    pub(crate) fn score(self) -> f32 {
        f32::from_bits(Self::flipped(self.0 as i32) as u32)
    }

    fn flipped(bits: i32) -> i32 {
        if bits < 0 { bits ^ i32::MAX } else { bits }
    }

    /// Of a time in nanoseconds since 1970.
    pub(crate) const fn of_nanos(nanos: i128) -> Self {
        Self(nanos)
    }

    pub(crate) fn millis(self) -> i64 {
        self.0.div_euclid(NANOS_PER_MILLI) as i64
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Hit {
    pub(crate) id: Vec<u8>,
    pub(crate) merit: Merit,
    /// The encoded value of the sharding field. `None` if the id has none, or several.
    #[serde(skip)]
    pub(crate) key: Option<Vec<u8>>,
}

impl Hit {
    /// Puts `hits` in order, and keeps the first `count`.
    pub(crate) fn keep_first(hits: &mut Vec<Self>, count: usize, id_type: IdType) {
        let by_id = |a: &Self, b: &Self| {
            let values = |id| id_type.split_columns(id).zip(id_type.columns()).map(|(own, column)| column.decode(own));
            values(&a.id).cmp(values(&b.id))
        };
        hits.sort_unstable_by(|a, b| b.merit.cmp(&a.merit).then_with(|| by_id(a, b)));
        hits.truncate(count);
    }
}

/// An engine gives it the matches in its order, until it wants no more or none is left. Where they tie at the cut, the
/// choice must be the same each time: the least ids, if the engine can sort by them.
pub(crate) struct Ranking<'a> {
    pub(super) settings: &'a Settings,
    pub(super) order: Order,
    limit: usize,
    best: HashMap<Vec<u8>, (Option<Vec<u8>>, Merit)>,
}

impl<'a> Ranking<'a> {
    /// For a page, a top or all scores.
    pub(super) fn new(settings: &'a Settings, collect: &Collect) -> Self {
        let (order, limit) = match *collect {
            Collect::Page(order, count) => (order, count),
            Collect::Top(count) => (Order::Best, count),
            // One match more than can be scored shows that there are too many.
            _ => (Order::Best, MAX_SCORED + 1),
        };
        Self { settings, order, limit: limit as usize, best: HashMap::new() }
    }

    /// The hits that `rank` finds for `collect`.
    pub(super) fn collect(
        settings: &'a Settings,
        collect: &Collect,
        rank: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Vec<Hit>> {
        let mut ranking = Self::new(settings, collect);
        rank(&mut ranking).map(|()| ranking.finish())
    }

    /// How many more distinct ids it needs. Pushing more than that is harmless.
    pub(crate) fn wanted(&self) -> usize {
        self.limit.saturating_sub(self.best.len())
    }

    /// Adds a match. An id that comes again keeps its greatest merit.
    pub(crate) fn push(&mut self, id: Value, key: Option<Value>, merit: Merit) -> Result<()> {
        // A document with several times may have been found by an earlier one.
        if matches!(self.order, Order::Newest(latest) if merit.millis() > latest) {
            return Ok(());
        }
        let (mut id_bytes, mut key_bytes) = (Vec::new(), Vec::new());
        self.settings.encode_id(id, &mut id_bytes)?;
        self.settings.encode_key(key, &mut key_bytes)?;
        let key = (!key_bytes.is_empty()).then_some(key_bytes);
        match self.best.entry(id_bytes) {
            Entry::Vacant(entry) => drop(entry.insert((key, merit))),
            Entry::Occupied(mut entry) => {
                let (known_key, best) = entry.get_mut();
                *best = merit.max(*best);
                known_key.take_if(|known| Some(&*known) != key.as_ref());
            }
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Vec<Hit> {
        let mut hits = self.best.into_iter().map(|(id, (key, merit))| Hit { id, key, merit }).collect();
        Hit::keep_first(&mut hits, self.limit, self.settings.id.id_type);
        hits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::fuzz::proptest_config(500))]

        #[test]
        fn a_merit_keeps_its_score_and_the_order_of_scores(a: f32, b: f32) {
            assert_eq!(Merit::of_score(a).score().to_bits(), a.to_bits());
            assert_eq!(Merit::of_score(a).cmp(&Merit::of_score(b)), a.total_cmp(&b));
        }
    }
}
