//! Which documents a writer is to list or to remove, by the fields that say where their rows were read.

use std::ops::RangeInclusive;

/// Every number that those fields can hold.
pub(crate) const ANY: RangeInclusive<u64> = 0..=i64::MAX as u64;

#[derive(Clone, Debug)]
pub(crate) enum Selection {
    /// The documents of a shard, except those of the `kept` partitions, which are in ascending order.
    Shard { shard: u32, kept: Vec<u64> },
    /// The documents of a partition whose block and hash are each among the given numbers.
    Partition { partition: u64, blocks: Numbers, hashes: Numbers },
}

/// Ranges in ascending order that do not overlap.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Numbers(pub(crate) Vec<RangeInclusive<u64>>);

impl Numbers {
    pub(crate) fn between(range: RangeInclusive<u64>) -> Self {
        Self(vec![range])
    }

    /// `numbers` must be sorted, without repeats.
    pub(crate) fn listed(numbers: &[u64]) -> Self {
        Self(numbers.iter().map(|&number| number..=number).collect())
    }

    pub(crate) fn contains(&self, number: u64) -> bool {
        self.0.get(self.0.partition_point(|range| *range.end() < number)).is_some_and(|range| range.contains(&number))
    }

    /// All the other numbers.
    pub(crate) fn complement(&self) -> Self {
        let starts = [0].into_iter().chain(self.0.iter().map(|range| range.end() + 1));
        let ends = self.0.iter().map(|range| *range.start()).chain([ANY.end() + 1]);
        Self(starts.zip(ends).filter(|(start, end)| start < end).map(|(start, end)| start..=end - 1).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn each_number_is_in_a_set_or_in_its_complement(set in proptest::collection::btree_set(0..20u64, 0..20)) {
            let numbers = Numbers::listed(&Vec::from_iter(set.iter().copied()));
            for number in (0..22).chain([*ANY.end()]) {
                assert_eq!(numbers.contains(number), set.contains(&number));
                assert_eq!(numbers.complement().contains(number), !set.contains(&number));
            }
        }
    }
}
