//! From a key's value to a shard, by the shards' weights.

use super::divisor::Divisor;
use super::integer::replace_each;

/// The most slots that are listed one by one. Beyond it a slot's shard is searched for, so weights cost no memory.
const MAX_LISTED: u64 = 4096;
/// The most slots that SQL lists one by one. It is lower because people read that SQL.
const MAX_LISTED_IN_SQL: u64 = 256;

#[derive(Clone, Debug)]
pub(super) struct Slots {
    count: Divisor,
    /// For each shard, the slot after its last.
    ends: Vec<u64>,
    /// The weight, if all shards have the same.
    common_weight: Option<u32>,
    /// Each slot's shard, unless there are too many.
    listed: Vec<u32>,
}

impl Slots {
    /// At least one weight must be above 0.
    pub(super) fn new(weights: &[u32]) -> Self {
        let (mut count, mut ends, mut listed) = (0, Vec::new(), Vec::new());
        for &weight in weights {
            count += u64::from(weight);
            ends.push(count);
        }
        if count <= MAX_LISTED {
            for (shard, &end) in (0..).zip(&ends) {
                listed.resize(end as usize, shard);
            }
        }
        let common_weight = weights.iter().all(|&weight| weight == weights[0]).then_some(weights[0]);
        Self { count: Divisor::new(count), ends, common_weight, listed }
    }

    /// Appends the shard, counted from 0, of each of `keys`, which it overwrites.
    #[inline(always)]
    pub(super) fn pick(&self, keys: &mut [u64], shards: &mut Vec<u32>) {
        let count = self.count;
        if count.get().is_power_of_two() {
            replace_each(keys, |key| key & (count.get() - 1));
        } else {
            replace_each(keys, |key| count.divide(key).1);
        }
        let slots = keys.iter();
        if self.common_weight == Some(1) {
            shards.extend(slots.map(|&slot| slot as u32));
        } else if self.listed.is_empty() {
            shards.extend(slots.map(|&slot| self.ends.partition_point(|&end| end <= slot) as u32));
        } else {
            shards.extend(slots.map(|&slot| self.listed[slot as usize]));
        }
    }

    /// SQL for the shard, counted from 1, of the unsigned integer `key`.
    pub(super) fn sql(&self, key: &str) -> String {
        let slot = format!("{key} % {}", self.count.get());
        match self.common_weight {
            Some(1) => format!("({slot} + 1)"),
            Some(weight) => format!("(intDiv({slot}, {weight}) + 1)"),
            None if self.count.get() <= MAX_LISTED_IN_SQL => {
                format!("{:?}[{slot} + 1]", self.listed.iter().map(|shard| shard + 1).collect::<Vec<_>>())
            }
            None => {
                let spans = std::iter::once(&0).chain(&self.ends).zip(&self.ends).zip(1u32..);
                let (starts, shards): (Vec<u64>, Vec<u32>) =
                    spans.filter(|((start, end), _)| start < end).map(|((&start, _), shard)| (start, shard)).unzip();
                format!("{shards:?}[indexOf({starts:?}, roundDown({slot}, {starts:?}))]")
            }
        }
    }
}
