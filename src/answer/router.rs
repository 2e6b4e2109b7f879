//! Sending each of an engine's ids to its section. A search has one section for each time slice and shard.

use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::call::Call;
use super::sorter::Sorter;
use crate::config::{Layout, Source};
use crate::engine::Batch;
use crate::window::Window;

pub(super) struct Router<'a> {
    pub(super) call: &'a Call,
    pub(super) window: Window,
    /// The length of the slices, if the window has several.
    pub(super) step: Option<u32>,
    /// The shard whose own index is searched, or 0.
    pub(super) searcher: u32,
}

impl Router<'_> {
    pub(super) fn route(&self, batch: &Batch, sorter: &Sorter) -> Result<()> {
        self.check_searcher(batch)?;
        let Call { source, request, early, .. } = self.call;
        let count = source.sections();
        let offer_early = |section: usize, ids: &[u8]| {
            if request.shard == 0 || count == 1 || section % count == request.shard as usize - 1 {
                early.offer(ids);
            }
        };
        let mut shards = Vec::new();
        match (source.layout(), self.step) {
            (Layout::Everywhere | Layout::PerShard, None) => {
                offer_early(0, &batch.ids);
                return sorter.extend(0, &batch.ids);
            }
            (Layout::ById(placement), None) => {
                placement.place(&batch.ids, &mut shards);
                return sorter.scatter(&batch.ids, &shards, offer_early);
            }
            (Layout::ById(placement), Some(_)) => placement.place(&batch.ids, &mut shards),
            (Layout::ByField(placement), _) => placement.place(&batch.keys, &mut shards),
            (Layout::Everywhere | Layout::PerShard, Some(_)) => {}
        }

        // An id may go to no section or to several, so it is listed once for each.
        let (mut ids, mut sections, mut shards) = (Vec::new(), Vec::new(), shards.into_iter());
        for (row, id) in source.id_type().split(&batch.ids).enumerate() {
            let known_shard = if batch.keyed.get(row) == Some(&false) { None } else { shards.next() };
            let Some(slice) = self.slice(batch.times.get(row))? else { continue };
            for shard in known_shard.map_or(0..count as u32, |shard| shard..shard + 1) {
                ids.extend_from_slice(id);
                sections.push(slice * count as u32 + shard);
            }
        }
        sorter.scatter(&ids, &sections, offer_early)
    }

    /// Searchers in the wrong order would give each shard the ids of another's rows, and nothing later would notice.
    fn check_searcher(&self, batch: &Batch) -> Result<()> {
        let source = &self.call.source;
        let (searcher @ 1.., Some(placement)) = (self.searcher, &source.placement) else { return Ok(()) };
        let mut shards = Vec::new();
        placement.place(if source.engine.sharding_field.is_some() { &batch.keys } else { &batch.ids }, &mut shards);
        match shards.into_iter().map(|shard| shard + 1).find(|&shard| shard != searcher) {
            Some(shard) => bail!("searcher {searcher} has a match that `sharding_key` places on shard {shard}"),
            None => Ok(()),
        }
    }

    /// The slice that holds `time`. `None` for the time of a document that matched by another of its times.
    fn slice(&self, time: Option<&i64>) -> Result<Option<u32>> {
        let (Some(step), window) = (self.step, self.window) else { return Ok(Some(0)) };
        ensure!(time.is_some(), "the engine gave an id without its time");
        Ok(time.filter(|&&time| window.contains(time)).map(|&time| time as u32 / step - window.since / step))
    }
}

/// The sections that one match of a search without slices goes to. `key` is its value of the sharding field.
pub(super) fn sections_of(source: &Source, id: &[u8], key: Option<&[u8]>) -> Range<usize> {
    let mut shard = Vec::new();
    match source.layout() {
        Layout::ById(placement) => placement.place(id, &mut shard),
        Layout::ByField(placement) => placement.place(key.unwrap_or_default(), &mut shard),
        Layout::Everywhere | Layout::PerShard => {}
    }
    shard.first().map_or(0..source.sections(), |&shard| shard as usize..shard as usize + 1)
}
