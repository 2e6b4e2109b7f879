//! What has happened to a table, as far as two listings of its parts can tell.
//!
//! Each insert makes a part with a new block number. A merge makes one part of several, whose range of blocks spans
//! theirs, and a mutation makes a part with the same range and a higher version. A document carries the first block
//! of the part that it was read from, so it lies within the range of every part that descends from that one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::span::Span;
use crate::clickhouse::sql::literal;
use crate::engine::writer::Numbers;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Part {
    #[serde(skip)]
    pub(super) name: String,
    pub(super) partition: String,
    pub(super) first: u64,
    pub(super) last: u64,
    /// The last mutation that the part has had, or else its first block.
    pub(super) version: u64,
    pub(super) rows: u64,
    /// A hash of the part's files.
    pub(super) files: u64,
    /// A hash of all else that decides what a query reads from the part: patches, and the columns' definitions.
    pub(super) overlay: u64,
    /// `version` if the partition has patches, and else 0. A patch applies only to parts of an earlier version than its own.
    #[serde(default)]
    pub(super) patched_version: u64,
    /// The earliest [`READING`](super::fields::READING) by which one of the part's documents may have been made.
    #[serde(default)]
    pub(super) reading: u32,
    /// The times of its rows, once they have been measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) span: Option<Span>,
    /// The earliest time at which the table's TTL may drop one of its rows, in Unix seconds. It is 0 if none will.
    #[serde(default)]
    pub(super) expires: u32,
    /// Whether a query may get fewer than `rows`, since some are marked as deleted.
    #[serde(skip)]
    pub(super) may_hide_rows: bool,
}

impl Part {
    pub(super) fn key(&self) -> (String, u64) {
        (self.partition.clone(), self.first)
    }

    /// Whether both give the same rows. Their names may differ, since a mutation renames even a part that it leaves as
    /// it is.
    pub(super) fn has_rows_of(&self, other: &Self) -> bool {
        let traits = |part: &Self| (part.first, part.last, part.files, part.overlay, part.patched_version);
        self.partition == other.partition && traits(self) == traits(other)
    }

    pub(super) fn times(&self) -> Span {
        self.span.unwrap_or(Span::ALL)
    }

    pub(super) fn blocks(&self) -> Numbers {
        Numbers::between(self.first..=self.last)
    }

    /// The condition for the rows of this part, or of the one that it has been merged into by the time that they are read.
    pub(super) fn or_its_heir(&self) -> String {
        let bound = |place| format!("toUInt64OrZero(splitByChar('_', toString(_part))[{place}])");
        let partition = literal(&self.partition);
        format!("_partition_id = {partition} AND {} <= {} AND {} >= {}", bound(2), self.first, bound(3), self.last)
    }

    /// Whether `sources` have each of this part's blocks, so that no other insert can be in it.
    pub(super) fn is_spanned_by(&self, sources: &[Self]) -> bool {
        sources.iter().map(|source| source.last - source.first + 1).sum::<u64>() == self.last - self.first + 1
    }
}

/// The parts whose rows are all in the index, by [`Part::key`].
pub(super) type Known = BTreeMap<(String, u64), Part>;

pub(super) fn known(parts: impl IntoIterator<Item = Part>) -> Known {
    parts.into_iter().map(|part| (part.key(), part)).collect()
}

/// A table's parts that have rows, at one moment.
pub(super) struct Listing {
    pub(super) parts: Vec<Part>,
    /// A hash of their names and files, and of those of their patches.
    pub(super) digest: u64,
}

#[derive(Debug, Default)]
pub(super) struct Changes {
    /// The parts that are known as they are, under their present names.
    pub(super) same: Vec<Part>,
    /// Each other part, smallest first, with the known parts that a plain merge has put into it, if any.
    pub(super) new: Vec<(Part, Vec<Part>)>,
    /// The partitions in which a known part was dropped or altered.
    pub(super) disturbed: BTreeSet<String>,
}

pub(super) fn changes(known: &Known, listing: &[Part]) -> Changes {
    let (mut changes, mut accounted) = (Changes::default(), BTreeSet::new());
    for part in listing {
        let within = known.range(part.key()..=(part.partition.clone(), part.last));
        let mut sources: Vec<Part> = within.map(|(_, source)| source.clone()).collect();
        let is_merged = |source: &Part| {
            source.last <= part.last && source.version >= part.version && source.overlay == part.overlay
        };
        let is_same = sources.first().is_some_and(|source| source.has_rows_of(part));
        // A part that is merged with no other is rewritten to drop rows or to change them.
        let is_rewritten = sources.len() == 1 && part.is_spanned_by(&sources);
        if !is_same && (is_rewritten || !sources.iter().all(is_merged)) {
            sources.clear();
        }
        accounted.extend(sources.iter().map(Part::key));
        let reading = sources.iter().map(|source| source.reading).fold(part.reading, u32::min);
        let part = Part { reading, ..part.clone() };
        if is_same { changes.same.push(part) } else { changes.new.push((part, sources)) }
    }
    changes.disturbed = known.keys().filter(|key| !accounted.contains(key)).map(|(name, _)| name.clone()).collect();
    // Small parts are the first to be merged away.
    changes.new.sort_by_key(|(part, sources)| part.rows.saturating_sub(sources.iter().map(|known| known.rows).sum()));
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A part by its name. Its files are told by its name too, unless the name ends in `=`.
    fn part(name: &str) -> Part {
        let fields: Vec<_> = name.trim_end_matches('=').split('_').collect();
        let [first, last, level] = [1, 2, 3].map(|place| fields[place].parse().unwrap());
        let version = fields.get(4).map_or(first, |version| version.parse().unwrap());
        let files = level * 1000 + if name.ends_with('=') { first } else { version };
        Part { name: name.into(), partition: fields[0].into(), first, last, version, files, ..Part::default() }
    }

    #[test]
    fn each_kind_of_change_is_told_from_the_others() {
        let known = known(["a_1_1_0", "a_3_3_0", "b_2_2_0"].map(part));
        for (listing, new, disturbed) in [
            ("a_1_1_0 a_3_3_0 b_2_2_0", "", ""),
            ("a_1_1_0 a_3_3_0 b_2_2_0 b_4_4_0", "b_4_4_0:0", ""),
            ("a_1_5_1 b_2_2_0", "a_1_5_1:2", ""),
            ("a_1_1_0_4= a_3_3_0_4 b_2_2_0_4=", "a_3_3_0_4:0", "a"),
            ("a_1_3_1_4 b_2_2_0", "a_1_3_1_4:0", "a"),
            ("a_1_1_0 a_3_3_0 b_2_2_1", "b_2_2_1:0", "b"),
            ("a_3_3_0 b_5_5_0", "b_5_5_0:0", "ab"),
        ] {
            let found = changes(&known, &Vec::from_iter(listing.split(' ').map(part)));
            let named = found.new.iter().map(|(part, sources)| format!("{}:{}", part.name, sources.len()));
            assert_eq!((&String::from_iter(named)[..], &String::from_iter(found.disturbed)[..]), (new, disturbed));
        }
    }
}
