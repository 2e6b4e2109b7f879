//! Catching up with one shard of a plain MergeTree table, part by part.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::copy::Rows;
use super::fields::{Block, READING};
use super::parts::Part;
use super::pass::{Pass, REST};
use crate::clickhouse::sql::literal;
use crate::engine::writer::Location;

/// A round begins to renew no further part once it has spent this long on that.
const RENEWAL: Duration = Duration::from_secs(2);

impl Pass<'_> {
    /// Says whether it got through. If not, a part was merged away before it was read, and another pass is needed.
    pub(super) fn plain(&mut self) -> Result<bool> {
        let changes = self.changes(&self.list()?)?;
        changes.disturbed.iter().for_each(|partition| self.progress.disturb(partition));
        let sources = changes.new.iter().flat_map(|(_, sources)| sources);
        let pending = changes.new.iter().map(|(part, _)| part.rows).sum::<u64>();
        self.expect(pending.saturating_sub(sources.clone().map(|source| source.rows).sum()));
        self.progress.keep(changes.same.into_iter().chain(sources.cloned()));
        for (mut part, sources) in changes.new {
            if !self.take(&mut part, &sources)? {
                return Ok(false);
            }
            self.progress.known.insert(part.key(), part);
            self.progress.save_if_due(self.copier.writer)?;
        }
        self.renew()
    }

    /// Looks through some of the parts whose documents an earlier [`READING`] made, and compares those in which that
    /// matters. They are spread over many rounds, so that the index stays current meanwhile.
    fn renew(&mut self) -> Result<bool> {
        let began = Instant::now();
        let is_due = self.progress.next_verification <= began;
        let Some(condition) = self.copier.fields.is_read_anew().filter(|_| is_due) else { return Ok(true) };
        let outdated = Vec::from_iter(self.progress.known.values().filter(|part| part.reading < READING).cloned());
        for mut part in outdated.into_iter().take_while(|_| began.elapsed() < RENEWAL) {
            let from = format!("{} WHERE _part = {}", self.table.sql_name(), literal(&part.name));
            let all = self.copier.fields.select(Block::Number(part.first), &from);
            let counts = format!("SELECT count() AS clickwit_rows, countIf({condition}) AS clickwit_anew FROM ({all})");
            let (read, anew) = self.copier.node.rows::<(u64, u64)>(&counts)?.pop().unwrap_or_default();
            if anew > 0 {
                self.progress.disturb(&part.partition);
                self.progress.forget(std::slice::from_ref(&part));
                if !self.take(&mut part, &[])? {
                    return Ok(false);
                }
            } else if read < part.rows && !self.explains_shortfall(&part, read)? {
                return Ok(false);
            }
            self.progress.known.insert(part.key(), Part { reading: READING, ..part });
            self.progress.next_verification = Instant::now() + began.elapsed() * REST;
        }
        Ok(true)
    }

    /// Brings the documents of `part` in line with its rows. `sources` are the known parts that were merged into it.
    /// Gives false if the part is gone.
    fn take(&mut self, part: &mut Part, sources: &[Part]) -> Result<bool> {
        let rows = |condition: &str| Rows {
            from: format!("{} WHERE _part = {} AND {condition}", self.table.sql_name(), literal(&part.name)),
            location: Location::new(self.progress.shard, &part.partition),
            block: Block::Number(part.first),
        };
        let is_tidy = self.progress.is_tidy(&part.partition);
        let unseen = match sources {
            [] => is_tidy.then(|| (part.rows, "1".to_owned())),
            _ if !is_tidy || self.facts.merges_change_values() => None,
            _ => match self.census(part, sources)? {
                None => return Ok(false),
                Some(census) => (census.lost_nothing && census.is_numbered).then_some(census.unseen),
            },
        };
        if let Some((expected, condition)) = unseen {
            let read = if expected > 0 { self.copier.append(&rows(&condition))? } else { 0 };
            let is_whole = read == expected || self.explains_shortfall(part, read)?;
            if is_whole {
                self.progress.forget(sources);
            } else if read > 0 {
                self.progress.disturb(&part.partition);
            }
            return Ok(is_whole);
        }

        let rows = rows("1");
        part.reading = READING;
        self.progress.disturb(&part.partition);
        self.progress.forget(sources);
        self.progress.save(self.copier.writer)?;
        let Some(found) = self.copier.compare(&rows, &part.blocks(), part.rows)? else { return Ok(false) };
        let is_whole = found.read == part.rows || self.explains_shortfall(part, found.read)?;
        if is_whole {
            self.progress.mark_stale(part.key(), part.blocks(), found.stale);
        }
        Ok(is_whole)
    }
}
