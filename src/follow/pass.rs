//! One attempt to catch up with a shard, and the questions about its parts that every kind of table needs answered.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, ensure};

use super::copy::Copier;
use super::facts::Facts;
use super::parts::Part;
use super::progress::Progress;
use crate::clickhouse::sql::literal;
use crate::clickhouse::table::Local;

/// A comparison that can wait is put off for this many times as long as the last one took.
pub(super) const REST: u32 = 9;

/// One attempt to bring the index up to one listing of a shard's parts.
pub(super) struct Pass<'a> {
    pub(super) copier: Copier<'a>,
    pub(super) table: &'a Local,
    pub(super) facts: &'a Facts,
    pub(super) progress: &'a mut Progress,
}

/// What the block numbers of its rows say about a merged part.
pub(super) struct Census {
    /// Whether each known part that went into it still has as many rows.
    pub(super) lost_nothing: bool,
    /// Whether the rows kept their own numbers. Without `enable_block_number_column`, all show the part's first.
    pub(super) is_numbered: bool,
    /// How many rows are from other inserts, and the condition for them.
    pub(super) unseen: (u64, String),
}

impl Pass<'_> {
    pub(super) fn list(&self) -> Result<Vec<Part>> {
        self.copier.node.parts(self.table, self.facts, self.copier.fields)
    }

    /// Tells the progress bar how many rows are to come.
    pub(super) fn expect(&self, rows: u64) {
        self.copier.bar.set_length(self.copier.bar.position() + rows);
    }

    /// Finds out why a query gave only `read` of the rows of `part`. True means that the others are marked as deleted.
    /// False means that the part was merged away, for which ClickHouse gives no error. Otherwise something hides rows
    /// from this user, which is an error.
    pub(super) fn explains_shortfall(&self, part: &Part, read: u64) -> Result<bool> {
        let given = match part.may_hide_rows {
            true => self.given_rows(&format!("_part = {}", literal(&part.name)))?.into_values().sum(),
            false => read,
        };
        let is_there = self.list()?.iter().any(|now| now.name == part.name && now.has_rows_of(part));
        ensure!(
            !is_there || part.may_hide_rows && given == part.rows,
            "the part {} has {} rows, but this user is given {given}: exempt the user from row policies and limits",
            part.name,
            part.rows
        );
        Ok(is_there)
    }

    /// How many rows this user is given of each part that `condition` selects, with those that are marked as deleted.
    pub(super) fn given_rows(&self, condition: &str) -> Result<HashMap<String, u64>> {
        Ok(HashMap::from_iter(self.copier.node.rows(&format!(
            "SELECT toString(_part) AS clickwit_part, count() AS clickwit_rows FROM {} WHERE {condition}
             GROUP BY clickwit_part SETTINGS apply_deleted_mask = 0",
            self.table.sql_name()
        ))?))
    }

    /// Counts the rows of the merged `part` by the insert that they came from, to tell which are not from `sources`.
    /// It reads no column but the block numbers. `None` if the part is gone.
    pub(super) fn census(&self, part: &Part, sources: &[Part]) -> Result<Option<Census>> {
        if part.is_spanned_by(sources) {
            let lost_nothing = sources.iter().map(|source| source.rows).sum::<u64>() == part.rows;
            return Ok(Some(Census { lost_nothing, is_numbered: true, unseen: (0, "0".into()) }));
        }
        let edges = sources.iter().flat_map(|source| [source.first, source.last + 1]).chain([0]);
        let edge = format!("toUInt64(roundDown(_block_number, {:?}))", Vec::from_iter(BTreeSet::from_iter(edges)));
        let counts = self.copier.node.rows::<(u64, u64)>(&format!(
            "SELECT {edge} AS clickwit_edge, count() AS clickwit_rows FROM {} WHERE _part = {} GROUP BY clickwit_edge",
            self.table.sql_name(),
            literal(&part.name)
        ))?;
        let read = counts.iter().map(|(_, rows)| rows).sum();
        if read < part.rows && !self.explains_shortfall(part, read)? {
            return Ok(None);
        }
        let (is_numbered, mut counts) = (counts.len() > 1, BTreeMap::from_iter(counts));
        let kept: Vec<_> = sources.iter().map(|source| counts.remove(&source.first) == Some(source.rows)).collect();
        let firsts: Vec<_> = sources.iter().map(|source| source.first).collect();
        let unseen = (counts.values().sum(), format!("{edge} NOT IN {firsts:?}"));
        Ok(Some(Census { lost_nothing: !kept.contains(&false), is_numbered, unseen }))
    }
}
