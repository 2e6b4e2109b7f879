//! Looking rows up in a snapshot: whether each is a match, or its score.
//!
//! A row's shard is worked out from the row itself, and that shard's section is read. So the result is right on
//! whichever shard the row really lies, and a host needs only its own section until it meets a misplaced row.

mod members;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use lru::LruCache;

use self::members::Members;
use crate::answer::ticket::Origin;
use crate::answer::{Answer, Call, Host, Outcome, Output};
use crate::cache::Counts;
use crate::config::Source;
use crate::deadline::Deadline;
use crate::request::{Delivery, Question, RequestKind};

/// The result for a row whose section this host lacks. SQL then sends that row again, to be fetched.
pub(crate) const MISSING: f32 = -1.0;
/// The same for the first such row of a block, with which SQL also sends the ticket's origin.
pub(crate) const FIRST_MISSING: f32 = -2.0;

/// The memory for finding rows in one snapshot, and in all that a process keeps open.
const MEMORY_PER_SNAPSHOT: usize = 8 << 20;
const MEMORY: usize = 2 * MEMORY_PER_SNAPSHOT;
const MAX_OPEN: usize = 16;
/// A ticket's time is rounded, and a request takes a moment to reach a bridge.
const AGE_SLACK: Duration = Duration::from_millis(50);

/// Rows to look up. Ids and keys are encoded, end to end.
pub(crate) struct Probe<'a> {
    pub(crate) count: usize,
    pub(crate) ids: &'a [u8],
    /// The values that the source's sharding key reads, which may be the ids.
    pub(crate) keys: &'a [u8],
    /// The low byte of the number of the shard that has the rows, or 0 outside a distributed query.
    pub(crate) shard: u8,
}

/// The snapshots that a process has used last.
pub(crate) struct Snapshots(LruCache<u64, Snapshot>);

impl Snapshots {
    pub(crate) fn new() -> Self {
        Self(LruCache::unbounded())
    }

    /// The snapshot with `token`. `settings` is called only if it is not open yet.
    pub(crate) fn open(
        &mut self,
        token: u64,
        settings: impl FnOnce() -> Result<(Arc<Host>, Arc<Source>)>,
    ) -> Result<&mut Snapshot> {
        self.0.promote(&token);
        // One that is about to be used may grow to its full share.
        let others = |open: &LruCache<u64, Snapshot>| {
            open.iter().filter(|(other, _)| **other != token).map(|(_, snapshot)| snapshot.memory()).sum::<usize>()
        };
        while self.0.len() > MAX_OPEN || others(&self.0) + MEMORY_PER_SNAPSHOT > MEMORY {
            self.0.pop_lru();
        }
        self.0.try_get_or_insert_mut(token, || {
            let (host, source) = settings()?;
            let sections = std::iter::repeat_with(|| None).take(source.snapshot_sections()).collect();
            Ok(Snapshot { token, host, source, sections, shards: Vec::new() })
        })
    }
}

pub(crate) struct Snapshot {
    token: u64,
    host: Arc<Host>,
    pub(crate) source: Arc<Source>,
    /// Each shard's rows, once they have been needed.
    sections: Vec<Option<Members>>,
    /// The section of each row of the present probe. It is kept so that its memory is used again.
    shards: Vec<u32>,
}

impl Snapshot {
    /// Gives each row's result: 0 for no match, else 1 or the score, or a sign that its section is not on this host.
    pub(crate) fn find(&mut self, kind: RequestKind, probe: &Probe, results: &mut Vec<f32>) -> Result<()> {
        for section in self.missing_sections(probe)? {
            let call = self.call(Question { kind, ..Question::default() }, section, probe, None)?;
            call.cached().inspect(|answer| self.keep(section, &call, answer));
        }
        self.look_up(probe, results);
        if let Some(first) = results.iter_mut().find(|result| **result == MISSING) {
            *first = FIRST_MISSING;
        }
        Ok(())
    }

    /// As [`find`](Self::find), but it fetches the sections that are missing, and searches again if it must.
    pub(crate) fn fetch(
        &mut self,
        origin: Origin,
        probe: &Probe,
        results: &mut Vec<f32>,
        out: &mut dyn Output,
    ) -> Outcome {
        // If the snapshot is gone, another answer takes its place. That one must be at least as new, since the
        // ticket may be in use until its own answer expires.
        let age = origin.checked.elapsed().unwrap_or_default() + AGE_SLACK;
        for section in self.missing_sections(probe)? {
            let call = self.call(origin.question.clone(), section, probe, Some(age))?;
            let answer = call.respond(out)?;
            self.keep(section, &call, &answer);
        }
        self.look_up(probe, results);
        Ok(())
    }

    /// Works out each row's section, and gives those that are needed and not open.
    fn missing_sections(&mut self, probe: &Probe) -> Result<Vec<usize>> {
        self.shards.clear();
        match &self.source.placement {
            Some(placement) => placement.place(probe.keys, &mut self.shards),
            None => self.shards.resize(probe.count, 0),
        }
        ensure!(self.shards.len() == probe.count, "a lookup's sharding values do not fit the source's type");
        let mut is_needed = vec![false; self.sections.len()];
        self.shards.iter().for_each(|&section| is_needed[section as usize] = true);
        Ok((0..is_needed.len()).filter(|&section| is_needed[section] && self.sections[section].is_none()).collect())
    }

    fn call(&self, question: Question, section: usize, probe: &Probe, age: Option<Duration>) -> Result<Arc<Call>> {
        let shard = if self.source.placement.is_some() { section as u32 + 1 } else { 0 };
        let mut request = self.source.request(question, shard, None);
        request.delivery = Delivery::Snapshot(self.token);
        request.for_misplaced_row = self.is_misplaced(probe, section as u32);
        request.freshness.ttl = request.freshness.ttl.min(age.unwrap_or(Duration::MAX));
        Call::new(self.host.clone(), self.source.clone(), request, Deadline::after(self.source.timeout))
    }

    fn keep(&mut self, section: usize, call: &Call, answer: &Answer) {
        let memory = MEMORY_PER_SNAPSHOT / self.sections.len();
        self.sections[section] = Some(Members::new(call.shape(), answer.rows[0].clone(), memory));
    }

    fn look_up(&self, probe: &Probe, results: &mut Vec<f32>) {
        results.clear();
        results.resize(probe.count, MISSING);
        let first = self.shards.first().copied().unwrap_or(0);
        let mut misplaced = 0;
        if self.shards.iter().fold(0, |differs, section| differs | (section ^ first)) == 0 {
            if let Some(members) = &self.sections[first as usize] {
                members.look_up_all(probe.ids, results);
                misplaced = if self.is_misplaced(probe, first) { probe.count } else { 0 };
            }
        } else {
            let rows = self.source.id_type().split(probe.ids).zip(&self.shards).zip(results);
            for ((id, &section), result) in rows {
                if let Some(members) = &self.sections[section as usize] {
                    *result = members.look_up(id);
                    misplaced += usize::from(self.is_misplaced(probe, section));
                }
            }
        }
        if misplaced > 0 {
            self.host.cache.count(&Counts { misplaced_lookups: misplaced as u64, ..Counts::default() });
        }
    }

    fn is_misplaced(&self, probe: &Probe, section: u32) -> bool {
        self.source.placement.is_some() && probe.shard != 0 && probe.shard != (section + 1) as u8
    }

    fn memory(&self) -> usize {
        self.sections.iter().flatten().map(Members::memory).sum::<usize>() + self.shards.capacity() * size_of::<u32>()
    }
}
