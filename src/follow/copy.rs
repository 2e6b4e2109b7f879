//! The two ways in which rows get into the index: new rows are appended, and all others are compared.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};

use super::difference::Difference;
use super::fields::{Block, Fields};
use super::meter::Meter;
use super::metrics::Metrics;
use super::node::Node;
use super::rows::{CUT, Decoder};
use crate::engine::writer::{ANY, Location, Numbers, Selection, Writer};
use crate::schema::{BLOCK, HASH, Row};

/// At most this many hashes are held in memory at a time. More rows than that are compared in several scans.
pub(super) const SLICE: u64 = 4 << 20;
/// A list of this many hashes fits the server's usual `max_query_size`.
const MAX_LISTED: usize = 5000;

pub(super) struct Copier<'a> {
    pub(super) node: &'a Node<'a>,
    pub(super) fields: &'a Fields,
    pub(super) writer: &'a mut dyn Writer,
    pub(super) metrics: &'a Metrics,
    pub(super) meter: &'a Meter,
}

/// Some rows of a table, and where their documents belong.
pub(super) struct Rows<'a> {
    /// What follows FROM in a query for them.
    pub(super) from: String,
    pub(super) location: Location,
    pub(super) block: Block<'a>,
}

pub(super) struct Comparison {
    /// How many rows there were.
    pub(super) read: u64,
    /// The hashes of the documents that have no row, in ascending order.
    pub(super) stale: Vec<u64>,
}

/// Cuts the range of all hashes into equal slices, so that of `count` rows at most about [`SLICE`] fall into each. A hash
/// and its twin share a slice.
fn slices(count: u64) -> impl Iterator<Item = RangeInclusive<u64>> {
    let slices = count.div_ceil(SLICE).max(1);
    let width = (ANY.end() + 1).div_ceil(slices).next_multiple_of(2);
    (0..slices).map(move |slice| slice * width..=(slice * width + (width - 1)).min(*ANY.end()))
}

impl Copier<'_> {
    /// Adds all of `rows`, and says how many there were of each block.
    pub(super) fn append(&mut self, rows: &Rows) -> Result<BTreeMap<u64, u64>> {
        let mut read = BTreeMap::new();
        let count = |row: &Row| {
            *read.entry(row.block).or_default() += 1;
            Some(row.hash)
        };
        self.copy(rows, "1", count).map(|_| read)
    }

    /// Compares those of `rows` that are within `blocks`, which are about `count`, with the documents there, and adds the
    /// rows that have no document. It removes nothing, since a row that has moved must first be added in its new place.
    /// `None` if the rows changed while they were read.
    pub(super) fn compare(&mut self, rows: &Rows, blocks: &Numbers, count: u64) -> Result<Option<Comparison>> {
        let mut all = Comparison { read: 0, stale: Vec::new() };
        for slice in slices(count) {
            let in_slice = format!("{HASH} BETWEEN {} AND {}", slice.start(), slice.end());
            let held = self.held(rows, blocks, slice)?;
            if held.is_empty() {
                self.writer.break_parity()?;
                self.copy(rows, &in_slice, |row| {
                    all.read += u64::from(blocks.contains(row.block));
                    blocks.contains(row.block).then_some(row.hash)
                })?;
                continue;
            }
            let every = self.fields.select(rows.block, &rows.from);
            let pairs = self.numbers(&format!("SELECT {BLOCK}, {HASH} FROM ({every}) WHERE {in_slice}"))?;
            let present =
                pairs.as_chunks().0.iter().filter(|&&[block, _]| blocks.contains(block)).map(|&[_, hash]| hash);
            let Some(found) = self.reconcile(rows, blocks, held, present.collect(), in_slice)? else { return Ok(None) };
            all.read += found.read;
            all.stale.extend(found.stale);
        }
        Ok(Some(all))
    }

    /// The same for those of `rows` whose hashes are `present`.
    pub(super) fn compare_listed(
        &mut self,
        rows: &Rows,
        blocks: &Numbers,
        present: Vec<u64>,
    ) -> Result<Option<Comparison>> {
        let held = self.held(rows, blocks, ANY)?;
        self.reconcile(rows, blocks, held, present, "1".into())
    }

    fn held(&mut self, rows: &Rows, blocks: &Numbers, hashes: RangeInclusive<u64>) -> Result<Vec<u64>> {
        let (partition, blocks, hashes) = (rows.location.partition, blocks.clone(), Numbers::between(hashes));
        self.writer.hashes(&Selection::Partition { partition, blocks, hashes })
    }

    /// `held` are the hashes of some documents, and `present` those of their rows, which all meet `condition`.
    fn reconcile(
        &mut self,
        rows: &Rows,
        blocks: &Numbers,
        mut held: Vec<u64>,
        mut present: Vec<u64>,
        condition: String,
    ) -> Result<Option<Comparison>> {
        let read = present.len() as u64;
        self.metrics.compared.inc_by(read);
        self.meter.advance(read)?;
        for hashes in [&mut held, &mut present] {
            hashes.sort_unstable();
            // In an engine that cannot remove a document, a row that has several is left as it is.
            if !self.fields.can_renew {
                hashes.dedup();
            }
        }
        let Difference { missing, in_the_way, stale } = Difference::between(&held, &present);
        if !missing.is_empty() {
            self.writer.break_parity()?;
        }
        if !in_the_way.is_empty() {
            let (partition, blocks, hashes) = (rows.location.partition, blocks.clone(), Numbers::listed(&in_the_way));
            self.writer.remove(Selection::Partition { partition, blocks, hashes })?;
        }
        let is_whole = missing.is_empty() || self.copy_missing(rows, blocks, missing, condition)?;
        Ok(is_whole.then_some(Comparison { read, stale }))
    }

    /// Adds the [missing](Difference::missing) documents, and says whether a row was found for each.
    fn copy_missing(
        &mut self,
        rows: &Rows,
        blocks: &Numbers,
        mut missing: BTreeMap<u64, (u64, usize)>,
        mut condition: String,
    ) -> Result<bool> {
        if missing.len() <= MAX_LISTED {
            condition = format!("{HASH} IN {:?}", Vec::from_iter(missing.keys()));
        }
        self.copy(rows, &condition, |row| {
            let (hash, left) = missing.get_mut(&row.hash).filter(|_| blocks.contains(row.block))?;
            *left = left.checked_sub(1)?;
            Some(*hash)
        })?;
        Ok(missing.values().all(|&(_, left)| left == 0))
    }

    /// The answer to a query for columns of the type UInt64, row after row.
    pub(super) fn numbers(&self, select: &str) -> Result<Vec<u64>> {
        let (mut numbers, mut unread) = (Vec::new(), Vec::new());
        self.node.stream(select, |piece| {
            unread.extend_from_slice(piece);
            let (whole, rest) = unread.as_chunks();
            numbers.extend(whole.iter().copied().map(u64::from_le_bytes));
            unread = rest.to_vec();
            Ok(())
        })?;
        ensure!(unread.is_empty(), CUT);
        Ok(numbers)
    }

    /// Reads the rows that meet `condition`, and says how many it read. It adds those for which `wanted` gives a hash.
    fn copy(&mut self, rows: &Rows, condition: &str, mut wanted: impl FnMut(&Row) -> Option<u64>) -> Result<u64> {
        let (sent, all) = (self.fields.sent(), self.fields.select(rows.block, &rows.from));
        let (mut decoder, mut read) = (Decoder::new(self.fields), 0);
        self.node.stream(&format!("SELECT {sent} FROM ({all}) WHERE {condition}"), |piece| {
            let before = read;
            decoder.feed(piece, |row| {
                read += 1;
                if let Some(hash) = wanted(row).filter(|_| row.has_id()) {
                    row.hash = hash;
                    self.writer.add(rows.location, row)?;
                    self.metrics.added.inc();
                    self.metrics.shortened.inc_by((!row.flags.is_empty()).into());
                }
                Ok(())
            })?;
            self.meter.advance(read - before)
        })?;
        decoder.finish().map(|()| read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn each_hash_is_in_exactly_one_slice(count in 0..100 * SLICE) {
            let slices = Vec::from_iter(slices(count));
            assert!(slices.is_sorted_by(|a, b| a.end() < b.start()) && slices.len() as u64 * SLICE >= count);
            assert_eq!(Numbers(slices).complement().0, []);
        }
    }
}
