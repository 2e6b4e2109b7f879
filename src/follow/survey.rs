//! The questions about one replica's parts that every kind of table needs answered. None of them touches the index.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, ensure};
use clickhouse::Row;
use serde::Deserialize;

use super::facts::Facts;
use super::fields::{Block, Fields};
use super::node::{Node, literals};
use super::parts::{Known, Listing, Part};
use super::span::Span;
use crate::clickhouse::sql::literal;
use crate::clickhouse::table::Local;
use crate::schema::HASH;

/// One statement asks about at most this many parts, so that it fits the server's usual `max_query_size`.
pub(super) const MAX_NAMED: usize = 1000;

#[derive(Clone, Copy)]
pub(super) struct Survey<'a> {
    pub(super) node: &'a Node<'a>,
    pub(super) table: &'a Local,
    pub(super) facts: &'a Facts,
    pub(super) fields: &'a Fields,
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

#[derive(Row, Deserialize)]
struct Hashes {
    clickwit_part: String,
    clickwit_hashes: Vec<u64>,
}

impl Survey<'_> {
    pub(super) fn list(&self) -> Result<Listing> {
        self.node.parts(self.table, self.facts, self.fields)
    }

    /// The part with the rows of `part`, which may have been merged since it was listed, and the hashes of all its rows.
    /// `None` if there is no such part, or if it has more than `most` rows.
    pub(super) fn heir(&self, part: &Part, most: u64) -> Result<Option<(Part, Vec<u64>)>> {
        let from = format!("{} WHERE {}", self.table.sql_name(), part.or_its_heir());
        let all = self.fields.select_with(Block::Number(part.first), "toString(_part) AS clickwit_part, ", &from);
        let hashes = format!(
            "SELECT clickwit_part, groupArray({most})({HASH}) AS clickwit_hashes FROM ({all}) GROUP BY clickwit_part"
        );
        let found = self.node.rows::<Hashes>(&hashes)?.pop();
        let Some(Hashes { clickwit_part: name, clickwit_hashes: hashes }) =
            found.filter(|found| (found.clickwit_hashes.len() as u64) < most)
        else {
            return Ok(None);
        };
        if name == part.name {
            return Ok(Some((part.clone(), hashes)));
        }
        // ClickHouse lists a part for some minutes after that too has been merged away.
        let heir =
            self.node.listing(self.table, self.facts, self.fields, &format!("name = {}", literal(&name)))?.parts.pop();
        Ok(heir.map(|heir| {
            (Part { overlay: part.overlay, may_hide_rows: heir.may_hide_rows || part.may_hide_rows, ..heir }, hashes)
        }))
    }

    /// Gives each of `parts` its span. `times` is the SQL for an array of a row's times.
    pub(super) fn measure(&self, parts: &mut [Part], known: &Known, times: &str) -> Result<()> {
        for part in parts.iter_mut() {
            part.span = known.get(&part.key()).filter(|known| known.has_rows_of(part)).and_then(|known| known.span);
        }
        for parts in Vec::from_iter(parts.iter_mut().filter(|part| part.span.is_none())).chunks_mut(MAX_NAMED) {
            let spans = self.node.rows::<(String, i64, i64)>(&format!(
                "SELECT toString(_part) AS clickwit_part, minArray({times}) AS clickwit_least, maxArray({times}) AS clickwit_most
                 FROM {} WHERE _part IN ({}) GROUP BY clickwit_part",
                self.table.sql_name(),
                literals(parts.iter().map(|part| &part.name))
            ))?;
            let spans =
                HashMap::<_, _>::from_iter(spans.into_iter().map(|(name, least, most)| (name, Span(least, most))));
            parts.iter_mut().for_each(|part| part.span = spans.get(&part.name).copied());
        }
        Ok(())
    }

    /// Finds out why a query gave only `read` of the rows of `part`. True means that the others are marked as deleted.
    /// False means that the part was merged away, for which ClickHouse gives no error. Otherwise something hides rows
    /// from this user, which is an error.
    pub(super) fn explains_shortfall(&self, part: &Part, read: u64) -> Result<bool> {
        let given = match part.may_hide_rows {
            true => self.given_rows(&format!("_part = {}", literal(&part.name)))?.into_values().sum(),
            false => read,
        };
        let is_there = self.list()?.parts.iter().any(|now| now.name == part.name && now.has_rows_of(part));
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
        Ok(HashMap::from_iter(self.node.rows(&format!(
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
        let counts = self.node.rows::<(u64, u64)>(&format!(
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
