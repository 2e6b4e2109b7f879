//! The snapshots that a lookup process has open.
//!
//! Where the id decides a row's shard, that shard's section is read. So the result is right on
//! whichever shard the row really lies, and a host needs only its own section until it meets a misplaced row.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use lru::LruCache;

use super::members::Members;
use crate::access::Seal;
use crate::answer::{Call, Host, Outcome, Output};
use crate::cache::Counts;
use crate::config::Source;
use crate::deadline::Deadline;
use crate::request::{Collect, Request, Search};
use crate::window::Window;

/// The memory for finding rows in one snapshot, and in all that a process keeps open.
const MEMORY_PER_SNAPSHOT: usize = 8 << 20;
const MEMORY: usize = 2 * MEMORY_PER_SNAPSHOT;
const MAX_OPEN: usize = 16;
/// A request takes a moment to reach a bridge.
const AGE_SLACK: Duration = Duration::from_millis(50);

/// All that any host needs to find a summary's answer again. It travels through SQL sealed, so whoever has one was
/// let in for this very search, and needs no key.
pub(crate) struct SnapshotName {
    pub(crate) search: Search,
    /// The answer's digest, and when it was last known to be right. Without them any fresh answer will do.
    pub(crate) answer: Option<(u64, SystemTime)>,
    /// Keeps apart the queries that will take any fresh answer, so that none gets the one that an earlier query opened.
    pub(crate) query_id: Option<String>,
}

impl SnapshotName {
    pub(crate) fn sealed(&self, seal: &Seal) -> Result<String> {
        let Search { query, fields, window, rule, now } = &self.search;
        let millis = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let answer = self.answer.map(|(digest, checked)| (digest, millis(checked)));
        // The fields go without their names, because only a short name can be used for a set.
        Ok(seal.seal(&serde_json::to_vec(&(
            query,
            fields,
            window.since,
            window.until,
            rule,
            now,
            answer,
            &self.query_id,
        ))?))
    }

    pub(crate) fn read(seal: &Seal, text: &[u8]) -> Result<Self> {
        ensure!(
            !text.is_empty(),
            "a lookup came without the search that it belongs to: use the functions of `clickwit sql`"
        );
        let (query, fields, since, until, rule, now, answer, query_id): (_, _, _, _, _, _, Option<(_, _)>, _) =
            serde_json::from_slice(&seal.unseal(text)?)
                .context("the search comes from a host with another release of clickwit")?;
        let answer = answer.map(|(digest, millis)| (digest, UNIX_EPOCH + Duration::from_millis(millis)));
        Ok(Self { search: Search { query, fields, window: Window { since, until }, rule, now }, answer, query_id })
    }

    /// The request for `shard`'s rows of this answer.
    pub(crate) fn request(&self, source: &Source, collect: Collect, shard: u32) -> Request {
        let mut request = source.request(self.search.clone(), collect, shard, None);
        if let Some((digest, checked)) = self.answer {
            request.snapshot = Some(digest);
            // If the snapshot is gone, another answer takes its place. That one must be at least as new, since the
            // summary may be in use until its own answer expires.
            request.freshness.ttl = request.freshness.ttl.min(checked.elapsed().unwrap_or_default() + AGE_SLACK);
        }
        request
    }
}

/// Rows to look up. The ids are encoded, end to end.
pub(crate) struct Probe<'a> {
    pub(crate) count: usize,
    pub(crate) ids: &'a [u8],
    /// The low byte of the number of the shard that has the rows, or 0 outside a distributed query.
    pub(crate) shard: u8,
}

/// The snapshots that a process has used last, by the text of their names.
pub(crate) struct Snapshots(LruCache<Vec<u8>, Snapshot>);

impl Snapshots {
    pub(crate) fn new() -> Self {
        Self(LruCache::unbounded())
    }

    /// The snapshot that `text` names. `settings` is called only if it is not open yet.
    pub(crate) fn open(
        &mut self,
        text: &[u8],
        settings: impl FnOnce() -> Result<(Seal, Arc<Host>, Arc<Source>)>,
    ) -> Result<&mut Snapshot> {
        self.0.promote(text);
        // One that is about to be used may grow to its full share.
        let others = |open: &LruCache<Vec<u8>, Snapshot>| {
            open.iter().filter(|(other, _)| *other != text).map(|(_, snapshot)| snapshot.memory()).sum::<usize>()
        };
        while self.0.len() > MAX_OPEN || others(&self.0) + MEMORY_PER_SNAPSHOT > MEMORY {
            self.0.pop_lru();
        }
        self.0.try_get_or_insert_mut_ref(text, || {
            let (seal, host, source) = settings()?;
            let name = SnapshotName::read(&seal, text)?;
            let sections = std::iter::repeat_with(|| None).take(source.snapshot_sections()).collect();
            Ok(Snapshot { name, host, source, sections, shards: Vec::new() })
        })
    }
}

pub(crate) struct Snapshot {
    pub(crate) name: SnapshotName,
    host: Arc<Host>,
    pub(crate) source: Arc<Source>,
    /// Each shard's rows, once they have been needed.
    sections: Vec<Option<Members>>,
    /// The section of each row of the present probe. It is kept so that its memory is used again.
    shards: Vec<u32>,
}

impl Snapshot {
    /// Gives each row's result: 0 for no match, and else 1 or the score, as `collect` says. `waiting` is looked after
    /// while a section that this host lacks is fetched.
    pub(crate) fn look_up(
        &mut self,
        collect: &Collect,
        probe: &Probe,
        results: &mut Vec<f32>,
        waiting: &mut dyn Output,
    ) -> Outcome {
        for section in self.missing_sections(probe)? {
            let shard = if self.source.placement_by_id().is_some() { section as u32 + 1 } else { 0 };
            let mut request = self.name.request(&self.source, collect.clone(), shard);
            request.for_misplaced_row = self.is_misplaced(probe, section as u32);
            let call =
                Call::new(self.host.clone(), self.source.clone(), request, Deadline::after(self.source.timeout))?;
            // Each of a query's processes opens the snapshot, and that should not count as so many hits.
            let answer = call.cached().map_or_else(|| call.respond(waiting), Ok)?;
            let memory = MEMORY_PER_SNAPSHOT / self.sections.len();
            self.sections[section] = Some(Members::new(call.shape(), answer.rows[0].clone(), memory));
        }
        self.find(probe, results);
        Ok(())
    }

    /// Works out each row's section, and gives those that are needed and not open.
    fn missing_sections(&mut self, probe: &Probe) -> Result<Vec<usize>> {
        self.shards.clear();
        match self.source.placement_by_id() {
            Some(placement) => placement.place(probe.ids, &mut self.shards),
            None => self.shards.resize(probe.count, 0),
        }
        ensure!(self.shards.len() == probe.count, "a lookup's ids do not fit the source's type");
        let mut is_needed = vec![false; self.sections.len()];
        self.shards.iter().for_each(|&section| is_needed[section as usize] = true);
        Ok((0..is_needed.len()).filter(|&section| is_needed[section] && self.sections[section].is_none()).collect())
    }

    fn find(&self, probe: &Probe, results: &mut Vec<f32>) {
        results.resize(probe.count, 0.0);
        let members = |section: u32| self.sections[section as usize].as_ref().expect("each row's section is open");
        let first = self.shards[0];
        let misplaced = if self.shards.iter().fold(0, |differs, section| differs | (section ^ first)) == 0 {
            members(first).look_up_all(probe.ids, results);
            if self.is_misplaced(probe, first) { probe.count } else { 0 }
        } else {
            let rows = self.source.id_type().split(probe.ids).zip(&self.shards).zip(results);
            rows.for_each(|((id, &section), result)| *result = members(section).look_up(id));
            self.shards.iter().filter(|&&section| self.is_misplaced(probe, section)).count()
        };
        if misplaced > 0 {
            self.host.cache.count(&Counts { misplaced_lookups: misplaced as u64, ..Counts::default() });
        }
    }

    fn is_misplaced(&self, probe: &Probe, section: u32) -> bool {
        self.source.placement_by_id().is_some() && probe.shard != 0 && probe.shard != (section + 1) as u8
    }

    fn memory(&self) -> usize {
        self.sections.iter().flatten().map(Members::memory).sum::<usize>() + self.shards.capacity() * size_of::<u32>()
    }
}
