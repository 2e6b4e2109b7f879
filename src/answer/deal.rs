//! Dealing an engine's ids to their sections: one for each slice and shard.

use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::early::Early;
use super::sorter::Sorter;
use crate::cache::Part;
use crate::config::{Layout, Source};
use crate::engine::{Batch, Search};

pub(super) struct Dealer<'a> {
    source: &'a Source,
    search: &'a Search<'a>,
    /// The shard whose reader takes ids early.
    shard: u32,
    early: &'a Early,
    part: Part,
}

impl<'a> Dealer<'a> {
    pub(super) fn new(source: &'a Source, search: &'a Search, shard: u32, early: &'a Early, part: Part) -> Self {
        Self { source, search, shard, early, part }
    }

    pub(super) fn deal(&self, batch: &Batch, sorter: &Sorter) -> Result<()> {
        self.check_searcher(batch)?;
        let shards = self.source.sections();
        let is_own = |section: usize| self.shard == 0 || shards == 1 || section % shards == self.shard as usize - 1;
        let tap = |section, ids: &[u8]| {
            if is_own(section) {
                self.early.offer(ids);
            }
        };
        let mut places = Vec::new();
        match (self.source.layout(), self.search.step) {
            (Layout::Everywhere | Layout::PerShard, None) => {
                tap(0, &batch.ids);
                return sorter.extend(0, &batch.ids);
            }
            (Layout::ById(placement), None) => {
                placement.place(&batch.ids, &mut places);
                return sorter.scatter(&batch.ids, &places, tap);
            }
            (Layout::ById(placement), Some(_)) => placement.place(&batch.ids, &mut places),
            (Layout::ByField(placement), _) => placement.place(&batch.keys, &mut places),
            (Layout::Everywhere | Layout::PerShard, Some(_)) => {}
        }

        // An id may go to no section or to several, so each is listed once for each.
        let (mut ids, mut sections, mut places) = (Vec::new(), Vec::new(), places.into_iter());
        for (row, id) in self.source.id_type().split(&batch.ids).enumerate() {
            let place = if batch.keyed.get(row) == Some(&false) { None } else { places.next() };
            let Some(slice) = self.slice(batch.times.get(row))? else { continue };
            for shard in place.map_or(0..shards as u32, |place| place..place + 1) {
                ids.extend_from_slice(id);
                sections.push(slice * shards as u32 + shard);
            }
        }
        sorter.scatter(&ids, &sections, tap)
    }

    /// Searchers in the wrong order would give each shard ids that it has no rows for, and the guard sees only rows.
    fn check_searcher(&self, batch: &Batch) -> Result<()> {
        let (Part::Searcher(searcher), Some(placement)) = (self.part, &self.source.placement) else { return Ok(()) };
        let mut places = Vec::new();
        placement
            .place(if self.source.engine.sharding_field.is_some() { &batch.keys } else { &batch.ids }, &mut places);
        match places.into_iter().map(|place| place + 1).find(|&shard| shard != searcher) {
            Some(shard) => bail!("searcher {searcher} has a match that `sharding_key` places on shard {shard}"),
            None => Ok(()),
        }
    }

    /// The slice that holds `time`. `None` for the time of a document that matched by another of its times.
    fn slice(&self, time: Option<&i64>) -> Result<Option<u32>> {
        let (Some(step), window) = (self.search.step, self.search.window) else { return Ok(Some(0)) };
        ensure!(time.is_some(), "the engine gave an id without its time");
        Ok(time.filter(|&&time| window.contains(time)).map(|&time| time as u32 / step - window.since / step))
    }
}

/// The sections of an unsliced search that one match goes to.
pub(super) fn sections_of(source: &Source, id: &[u8], key: Option<&[u8]>) -> Range<usize> {
    let mut place = Vec::new();
    match source.layout() {
        Layout::ById(placement) => placement.place(id, &mut place),
        Layout::ByField(placement) => placement.place(key.unwrap_or_default(), &mut place),
        Layout::Everywhere | Layout::PerShard => {}
    }
    place.first().map_or(0..source.sections(), |&place| place as usize..place as usize + 1)
}
