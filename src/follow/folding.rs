//! Catching up with one shard of a table that folds the rows of one sorting key, as ReplacingMergeTree does.
//!
//! The index holds what `FINAL` gives. A new row can supersede one in any part, so the table counts as one partition,
//! and each document carries a hash of its sorting key in place of a block.

use std::time::{Instant, UNIX_EPOCH};

use anyhow::Result;

use super::copy::Rows;
use super::fields::{Block, short_hash};
use super::parts::{self, Listing, Part};
use super::pass::{Pass, REST};
use super::progress::WHOLE_TABLE;
use super::span::Span;
use super::survey::Census;
use crate::clickhouse::sql::literal;
use crate::engine::writer::{ANY, Location, Numbers};

/// With more new rows than this, the whole table is compared.
const MAX_KEYS: u64 = 500_000;
/// So it is with more new parts than this, since one query must name them all.
const MAX_PARTS: usize = 200;

/// ClickHouse's clock may be this many seconds ahead.
const CLOCK_SLACK: u64 = 60;

/// The rows that have been inserted: how many there are, and the condition for them.
struct Inserted(u64, String);

impl Pass<'_> {
    /// Says whether it got through. If not, a part was gone before it was read, and another pass is needed. Steady inserts
    /// may cause merges faster than passes, so a pass that `is_retry` reads whichever parts have the new rows by then.
    pub(super) fn folding(&mut self, is_retry: bool) -> Result<bool> {
        let (Listing { parts: listing, digest }, changes) = self.begin()?;
        if !parts::changes(&parts::known(self.progress.note.glimpsed.clone()), &listing).disturbed.is_empty() {
            self.progress.disturb(WHOLE_TABLE);
        }
        let (mut count, mut grown, mut conditions) = (0, Vec::new(), Vec::new());
        for (part, sources) in &changes.new {
            let Some(Inserted(rows, condition)) = self.inserted(part, sources, is_retry)? else { return Ok(false) };
            count += rows;
            if rows > 0 {
                grown.push(part);
                let own = if is_retry { part.or_its_heir() } else { format!("_part = {}", literal(&part.name)) };
                conditions.push(format!("({own} AND {condition})"));
            }
        }
        let (table, key) = (self.survey.table.sql_name(), &self.survey.facts.sorting_key);
        // The versions of new rows are found with `(key) IN (...)`, which misses NULLs and takes no `DESC`.
        let has_key =
            !key.is_empty() && !key.contains(" DESC") && !self.survey.facts.engine_full.contains("allow_nullable_key");
        let mut rows = Rows {
            from: format!("{table} FINAL"),
            location: Location::new(self.progress.shard, WHOLE_TABLE),
            block: if has_key { Block::OfKey(key) } else { Block::Number(0) },
        };
        let is_due = self.progress.note.is_unverified && self.progress.next_verification <= Instant::now();
        let is_disturbed = !changes.disturbed.is_empty() || !self.progress.is_tidy(WHOLE_TABLE);
        // An heir may lack both of two rows that cancel each other.
        let can_pick = has_key
            && !(is_retry && self.survey.facts.rows_can_cancel())
            && count <= MAX_KEYS
            && conditions.len() <= MAX_PARTS
            && !self.progress.known.is_empty();
        let is_whole = is_due || is_disturbed || count > 0 && !can_pick;
        if !is_whole && count == 0 {
            self.progress.keep(listing.into_iter());
            self.progress.note.glimpsed.clear();
            return Ok(true);
        }

        let (began, mut blocks, mut found_each) = (Instant::now(), Numbers::between(ANY), true);
        if is_whole {
            self.check_nothing_is_withheld(listing.iter(), "1")?;
            count = listing.iter().map(|part| part.rows).sum();
            self.progress.disturb(WHOLE_TABLE);
            self.progress.keep([].into_iter());
        } else {
            let new = format!("{table} WHERE {}", conditions.join(" OR "));
            let mut keys = self.copier.numbers(&format!("SELECT {} FROM {new}", short_hash(key)))?;
            found_each = keys.len() as u64 == count;
            if !found_each {
                let names = Vec::from_iter(grown.iter().map(|part| literal(&part.name)));
                self.check_nothing_is_withheld(grown.into_iter(), &format!("_part IN ({})", names.join(", ")))?;
            }
            keys.sort_unstable();
            keys.dedup();
            (count, blocks) = (keys.len() as u64, Numbers::listed(&keys));
            rows.from += &format!(" WHERE ({key}) IN (SELECT {key} FROM {new})");
        }
        self.copier.meter.expect(count);
        self.progress.save(self.copier.writer)?;
        let found = self.copier.compare(&rows, &blocks, count)?;
        let Listing { parts: mut now, digest: digest_now } = self.survey.list()?;
        let is_still_there = |(part, _): &(Part, _)| now.iter().any(|other| other.name == part.name);
        let was_only_merged = is_retry && parts::changes(&parts::known(listing.clone()), &now).disturbed.is_empty();
        let is_sound = |read| {
            is_whole
                || was_only_merged
                || !is_retry && found_each && read == count
                || changes.new.iter().all(is_still_there)
        };
        if is_whole {
            self.progress.note.is_unverified = false;
            self.progress.next_verification = Instant::now() + began.elapsed() * REST;
        }
        let found = found.filter(|found| is_sound(found.read));
        // FINAL also reads the parts that came after the listing, and these may be dropped before the next one.
        now.retain(|part| !listing.iter().any(|listed| listed.has_rows_of(part)));
        self.progress.note.glimpsed = now;
        if digest_now != digest {
            (self.progress.note.is_unverified, self.progress.listed) = (true, None);
            self.progress.note.pending = Some(Span::ALL);
        }
        let Some(found) = found else { return Ok(false) };
        self.progress.keep(listing.into_iter());
        self.progress.mark_stale((WHOLE_TABLE.to_owned(), 0), blocks, found.stale);
        Ok(true)
    }

    /// Fails if a row policy hides rows of `parts`, which `condition` selects. FINAL gives fewer rows than the parts
    /// have anyway, so only a count without it can show that.
    fn check_nothing_is_withheld<'p>(&self, parts: impl Iterator<Item = &'p Part>, condition: &str) -> Result<()> {
        let given = self.survey.given_rows(condition)?;
        for part in parts {
            let read = given.get(&part.name).copied().unwrap_or(0);
            if read < part.rows {
                self.survey.explains_shortfall(part, read)?;
            }
        }
        Ok(())
    }

    /// The rows of `part` that were not in `sources`. `None` if the part is gone.
    fn inserted(&mut self, part: &Part, sources: &[Part], is_retry: bool) -> Result<Option<Inserted>> {
        let all = Inserted(part.rows, "1".to_owned());
        if sources.is_empty() {
            return Ok(Some(all));
        }
        let census = match is_retry && !part.is_spanned_by(sources) {
            true => Census { lost_nothing: false, is_numbered: false, unseen: Default::default() },
            false => {
                let Some(census) = self.survey.census(part, sources)? else { return Ok(None) };
                census
            }
        };
        // Rows that a merge dropped were nearly always superseded, and have left the index already. But a TTL may have
        // dropped them too, which only a comparison of the whole table shows. That can wait only if the index may lag.
        let changes_values = self.survey.facts.merges_change_values();
        self.progress.note.is_unverified |= !census.lost_nothing || changes_values;
        let soon = UNIX_EPOCH.elapsed()?.as_secs() + CLOCK_SLACK;
        let has_expired = sources.iter().any(|source| (1..=soon).contains(&source.expires.into()));
        if self.is_exact && (changes_values || has_expired && !census.lost_nothing) {
            self.progress.disturb(WHOLE_TABLE);
        }
        if part.is_spanned_by(sources) {
            return Ok(Some(Inserted(census.unseen.0, census.unseen.1)));
        }
        // A row that came and went between two rounds leaves no key by which to find the row that it cancelled.
        if !census.lost_nothing && self.survey.facts.rows_can_cancel() {
            self.progress.disturb(WHOLE_TABLE);
        }
        let shows_new_rows = census.is_numbered && self.survey.facts.folds_by_choosing();
        Ok(Some(if shows_new_rows { Inserted(census.unseen.0, census.unseen.1) } else { all }))
    }
}
