//! The ranges in which integer ids lie, by which ClickHouse prunes a table that is sorted by the id.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::id::{IdType, Value};

/// The range of integer ids is first cut into at most so many buckets of equal width...
const FINEST_BUCKETS: u32 = 1 << 16;
/// ...which are then widened until at most so many hold a match.
const MAX_BUCKETS: usize = 1024;

/// Where integer ids lie: all from `low` to `high`, and, if there are `buckets`, with `id / width` among those.
#[derive(Serialize, Deserialize)]
pub(crate) struct IdRanges {
    pub(crate) low: i128,
    pub(crate) high: i128,
    pub(crate) width: i128,
    pub(crate) buckets: BTreeSet<i128>,
}

impl IdRanges {
    /// The range of all ids of this type. `None` unless they are integers of up to 64 bits, since only those have ranges.
    pub(crate) fn widest(id_type: IdType) -> Option<Self> {
        let (low, high) = id_type.range().filter(|_| id_type.width().is_some_and(|width| width <= 8))?;
        Some(Self { low, high, width: 1, buckets: BTreeSet::new() })
    }

    /// `runs` are sets of ids.
    pub(super) fn of(id_type: IdType, runs: &[&[u8]]) -> Option<Self> {
        let len = Self::widest(id_type).and(id_type.width())?;
        let number = |run: &[u8], index: usize| match id_type.decode(&run[index * len..][..len]) {
            Value::Int(number) => number,
            other => unreachable!("{other} is no integer"),
        };
        // In a set, negative ids follow the others. Each side is in rising order.
        let sides = runs.iter().flat_map(|run| {
            let (positive, negative) = run.split_at(len * first_where(0..run.len() / len, |at| number(run, at) < 0));
            [positive, negative]
        });
        let sides: Vec<&[u8]> = sides.filter(|side| !side.is_empty()).collect();
        let low = sides.iter().map(|side| number(side, 0)).min()?;
        let high = sides.iter().map(|side| number(side, side.len() / len - 1)).max()?;

        let mut width = ((high - low) as u128 / u128::from(FINEST_BUCKETS) + 1).next_power_of_two() as i128;
        // Like ClickHouse's `intDiv`, `/` rounds towards zero.
        let buckets = loop {
            let mut buckets = BTreeSet::new();
            for side in &sides {
                let (mut at, count) = (0, side.len() / len);
                while at < count && buckets.len() <= MAX_BUCKETS {
                    let bucket = number(side, at) / width;
                    buckets.insert(bucket);
                    at = first_where(at..count, |later| number(side, later) / width > bucket);
                }
            }
            if buckets.len() <= MAX_BUCKETS {
                break buckets;
            }
            width *= 4;
        };
        // Testing each row against buckets that leave little out would cost more than it saves.
        let is_sparse = (buckets.len() as i128) < (high / width - low / width) / 2;
        Some(if is_sparse {
            Self { low, high, width, buckets }
        } else {
            Self { low, high, width: 1, buckets: BTreeSet::new() }
        })
    }
}

/// The first of `range` for which `holds` is true, or its end. Once true, `holds` must stay so.
fn first_where(mut range: std::ops::Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if holds(middle) { range.start..middle } else { middle + 1..range.end };
    }
    range.start
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::id::set;

    proptest! {
        #![proptest_config(crate::fuzz::proptest_config(48))]

        #[test]
        fn every_id_lies_within_the_ranges(
            centres in prop::collection::vec((any::<i64>(), 0..64_u32), 1..5),
            offsets in prop::collection::vec(any::<i64>(), 1..3000),
            scale in 0..64_u32,
        ) {
            let around = |&(centre, shift): &(i64, u32)| -> Vec<i64> {
                offsets.iter().map(|offset| (centre >> shift).wrapping_add(offset >> scale)).collect()
            };
            let numbers: Vec<Vec<i64>> = centres.iter().map(around).collect();
            let mut runs: Vec<Vec<u8>> = numbers.iter().map(|run| bytemuck::cast_slice(run).to_vec()).collect();
            runs.iter_mut().for_each(|run| set::sort(IdType::Int64, run));
            let runs: Vec<&[u8]> = runs.iter().map(Vec::as_slice).collect();
            let IdRanges { low, high, width, buckets } = IdRanges::of(IdType::Int64, &runs).unwrap();
            prop_assert!(buckets.len() <= MAX_BUCKETS && i64::try_from(width).is_ok());
            for id in numbers.into_iter().flatten().map(i128::from) {
                prop_assert!((low..=high).contains(&id) && (buckets.is_empty() || buckets.contains(&(id / width))));
            }
        }
    }
}
