//! Catching up with one shard of a plain MergeTree table, part by part.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::copy::{Rows, SLICE};
use super::fields::{Block, READING};
use super::node::literals;
use super::parts::Part;
use super::pass::{Pass, REST};
use super::span::Span;
use crate::clickhouse::sql::literal;
use crate::engine::writer::Location;

/// A round begins to renew no further part once it has spent this long on that.
const RENEWAL: Duration = Duration::from_secs(2);
/// A part with at most this many new rows is small.
const SMALL: u64 = 100_000;
/// One query reads at most this many parts.
const MAX_TOGETHER: usize = 50;

/// A part whose documents are all in the index, except for the `rows` that meet `condition`.
struct Unseen {
    part: Part,
    rows: u64,
    condition: String,
}

impl Pass<'_> {
    /// Says whether it got through. If not, a part was gone before it was read, and another pass is needed.
    pub(super) fn plain(&mut self) -> Result<bool> {
        let (_, changes) = self.begin()?;
        changes.disturbed.iter().for_each(|partition| self.progress.disturb(partition));
        let sources = changes.new.iter().flat_map(|(_, sources)| sources);
        let pending = changes.new.iter().map(|(part, _)| part.rows).sum::<u64>();
        self.copier.meter.expect(pending.saturating_sub(sources.clone().map(|source| source.rows).sum()));
        self.progress.keep(changes.same.into_iter().chain(sources.cloned()));
        let (mut appended, mut compared) = (Vec::new(), Vec::new());
        for (part, sources) in changes.new {
            let is_tidy = self.progress.is_tidy(&part.partition);
            let unseen = match &sources[..] {
                [] => is_tidy.then(|| (part.rows, "1".to_owned())),
                _ if !is_tidy || self.survey.facts.merges_change_values() => None,
                _ => {
                    let census = self.survey.census(&part, &sources)?;
                    census.filter(|census| census.lost_nothing && census.is_numbered).map(|census| census.unseen)
                }
            };
            match unseen {
                Some((rows, condition)) => appended.push(Unseen { part, rows, condition }),
                None => compared.push(part),
            }
        }
        // Small parts are the first to be merged away, so they come first, and those of a partition share one query.
        let is_small = |unseen: &Unseen| unseen.rows <= SMALL;
        appended.sort_by_key(|unseen| (!is_small(unseen), is_small(unseen).then(|| unseen.part.partition.clone())));
        let together = appended.chunk_by(|a, b| is_small(a) && is_small(b) && a.part.partition == b.part.partition);
        for parts in together.flat_map(|parts| parts.chunks(MAX_TOGETHER)) {
            compared.extend(self.append(parts)?);
            self.progress.save_if_due(self.copier.writer)?;
        }
        for part in compared {
            if !self.progress.covers(&part) && !self.compare(part)? {
                return Ok(false);
            }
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
        for part in outdated.into_iter().take_while(|_| began.elapsed() < RENEWAL) {
            let from = format!("{} WHERE _part = {}", self.survey.table.sql_name(), literal(&part.name));
            let all = self.copier.fields.select(Block::Number(part.first), &from);
            let counts = format!("SELECT count() AS clickwit_rows, countIf({condition}) AS clickwit_anew FROM ({all})");
            let (read, anew) = self.copier.node.rows::<(u64, u64)>(&counts)?.pop().unwrap_or_default();
            if anew > 0 {
                if !self.compare(part)? {
                    return Ok(false);
                }
            } else if read == part.rows || self.survey.explains_shortfall(&part, read)? {
                self.progress.known.insert(part.key(), Part { reading: READING, ..part });
            } else {
                return Ok(false);
            }
            self.progress.next_verification = Instant::now() + began.elapsed() * REST;
        }
        Ok(true)
    }

    /// Adds the new rows of `parts`, which are of one partition. Gives those that are gone.
    fn append(&mut self, parts: &[Unseen]) -> Result<Vec<Part>> {
        let grown = Vec::from_iter(parts.iter().filter(|unseen| unseen.rows > 0));
        let names = literals(grown.iter().map(|unseen| &unseen.part.name));
        let each = grown.iter().map(|own| format!("_part = {} AND {}", literal(&own.part.name), own.condition));
        let firsts = Vec::from_iter(grown.iter().map(|unseen| unseen.part.first));
        let rows = Rows {
            from: format!(
                "{} WHERE _part IN ({names}) AND ({})",
                self.survey.table.sql_name(),
                Vec::from_iter(each).join(" OR ")
            ),
            location: Location::new(self.progress.shard, &parts[0].part.partition),
            block: Block::Each(&format!("transform(toString(_part), [{names}], {firsts:?}, 0)")),
        };
        let read = if grown.is_empty() { BTreeMap::new() } else { self.copier.append(&rows)? };
        let mut gone = Vec::new();
        for Unseen { part, rows, .. } in parts {
            let read = read.get(&part.first).copied().unwrap_or(0);
            if read == *rows || read > 0 && self.survey.explains_shortfall(part, read)? {
                self.progress.forget_within(part);
                self.progress.known.insert(part.key(), part.clone());
            } else {
                gone.push(part.clone());
                if read > 0 {
                    self.progress.disturb(&part.partition);
                }
            }
        }
        Ok(gone)
    }

    /// Brings the documents of `part` in line with its rows. Gives false if the part is gone.
    ///
    /// Under steady inserts a small part may be merged again before each new listing can be acted on. So whichever part
    /// has its rows by now is compared in its place.
    fn compare(&mut self, part: Part) -> Result<bool> {
        let heir = if part.rows <= SMALL { self.survey.heir(&part, SLICE)? } else { None };
        if heir.as_ref().is_some_and(|(heir, _)| heir.name != part.name) {
            (self.progress.listed, self.progress.note.pending) = (None, Some(Span::ALL));
        }
        let (part, hashes) = heir.map_or((part, None), |(heir, hashes)| (heir, Some(hashes)));
        let condition = if hashes.is_some() { part.or_its_heir() } else { format!("_part = {}", literal(&part.name)) };
        let rows = Rows {
            from: format!("{} WHERE {condition}", self.survey.table.sql_name()),
            location: Location::new(self.progress.shard, &part.partition),
            block: Block::Number(part.first),
        };
        self.progress.disturb(&part.partition);
        self.progress.forget_within(&part);
        self.progress.save(self.copier.writer)?;
        let found = match hashes {
            Some(hashes) => self.copier.compare_listed(&rows, &part.blocks(), hashes)?,
            None => self.copier.compare(&rows, &part.blocks(), part.rows)?,
        };
        let Some(found) = found else { return Ok(false) };
        let is_whole = found.read == part.rows || self.survey.explains_shortfall(&part, found.read)?;
        if is_whole {
            self.progress.mark_stale(part.key(), part.blocks(), found.stale);
            self.progress.known.insert(part.key(), Part { reading: READING, ..part });
        }
        Ok(is_whole)
    }
}
