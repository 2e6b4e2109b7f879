//! What the follower needs of an index, whichever engine keeps it.
//!
//! Beside its columns, each document says where its row was read and holds a hash of the row. So the documents of
//! any part of the table can be compared with its rows, and those that no longer have a row can be removed.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use anyhow::Result;

use super::rows::Row;
use crate::engine::currency::Currency;

/// The names of the fields that the follower adds to each document.
pub(super) const SHARD: &str = "clickwit_shard";
pub(super) const PARTITION: &str = "clickwit_partition";
pub(super) const BLOCK: &str = "clickwit_block";
pub(super) const HASH: &str = "clickwit_hash";

/// The numbers in those fields have 63 bits, which every engine takes as an integer.
pub(super) const ANY: RangeInclusive<u64> = 0..=i64::MAX as u64;

pub(super) trait Target {
    /// Makes this process the one that writes the shard's documents, and gives the note last saved for the shard.
    fn claim(&mut self, shard: u32) -> Result<Option<String>>;

    fn add(&mut self, origin: Origin, row: &Row) -> Result<()>;

    /// The hashes of the selected documents, as of the last save. They come in any order, and may repeat.
    fn hashes(&mut self, selection: &Selection) -> Result<Vec<u64>>;

    fn remove(&mut self, selection: Selection) -> Result<()>;

    /// Makes every change so far lasting and visible to searches, and only then, or in the same step, the notes.
    /// The end of a round gives the `currency` of the shards in `notes`.
    fn save(&mut self, notes: &BTreeMap<u32, String>, currency: Option<Currency>) -> Result<()>;

    /// Gives up the claims.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Where a row was read.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) shard: u32,
    /// A hash of the shard and of the partition's id.
    pub(super) partition: u64,
}

impl Origin {
    pub(super) fn new(shard: u32, partition_id: &str) -> Self {
        Self { shard, partition: twox_hash::XxHash3_64::oneshot_with_seed(shard.into(), partition_id.as_bytes()) >> 1 }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Selection {
    /// The documents of a shard, but for those of the `kept` partitions, which are in ascending order.
    Shard { shard: u32, kept: Vec<u64> },
    /// The documents of a partition whose block and hash are each among the given numbers.
    Partition { partition: u64, blocks: Numbers, hashes: Numbers },
}

/// Ranges in ascending order that do not overlap.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Numbers(pub(super) Vec<RangeInclusive<u64>>);

impl Numbers {
    pub(super) fn between(range: RangeInclusive<u64>) -> Self {
        Self(vec![range])
    }

    /// `numbers` must be sorted, without repeats.
    pub(super) fn listed(numbers: &[u64]) -> Self {
        Self(numbers.iter().map(|&number| number..=number).collect())
    }

    pub(super) fn contains(&self, number: u64) -> bool {
        self.0.get(self.0.partition_point(|range| *range.end() < number)).is_some_and(|range| range.contains(&number))
    }

    /// All the other numbers.
    pub(super) fn complement(&self) -> Self {
        let starts = [0].into_iter().chain(self.0.iter().map(|range| range.end() + 1));
        let ends = self.0.iter().map(|range| *range.start()).chain([ANY.end() + 1]);
        Self(starts.zip(ends).filter(|(start, end)| start < end).map(|(start, end)| start..=end - 1).collect())
    }
}

/// An error that trying again cannot mend, so that the follower ends.
#[derive(Debug)]
pub(crate) struct Stop(pub(super) String);

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Stop {}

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
