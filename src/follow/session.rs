//! An index that is open for writing, and the round that brings it up to the table.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};

use super::copy::Copier;
use super::fields::Field;
use super::fingerprint::Outset;
use super::layout::{Design, Layout};
use super::meter::Meter;
use super::metrics::Metrics;
use super::pass::Pass;
use super::progress::Progress;
use super::replica::Replicas;
use super::survey::Survey;
use crate::config::Source;
use crate::engine::watermark::{Fingerprint, Parity, Watermark};
use crate::engine::writer::{Fatal, Generation, Writer};
use crate::schema::NANOS;

/// How often in one round a shard's parts may be listed again because one was gone before it was read.
const MAX_PASSES: usize = 1000;
/// A round that took longer is followed by another before the index is closed, for the rows that came meanwhile.
pub(crate) const LONG_ROUND: Duration = Duration::from_secs(2);
/// While the table's fingerprint stays the same, its parts are listed only this often, for the work that can wait.
const QUIET: Duration = Duration::from_secs(10);

/// What stays the same from one round to the next.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub(super) source: &'a Source,
    /// The shards that are copied. If the list is empty, all are.
    pub(super) shards: &'a [u32],
    pub(super) metrics: &'a Metrics,
    pub(super) meter: &'a Meter,
    /// Whether the work that can wait is left to a follower, because a search is waiting for this round.
    pub(super) is_hurried: bool,
}

/// It must be dropped after a round that fails, so that the next one starts from what was saved.
pub(super) struct Session<'a> {
    job: Job<'a>,
    design: Design,
    writer: Box<dyn Writer + 'a>,
    shards: BTreeMap<u32, Progress>,
    /// The fingerprint of the last round that listed the parts, and when that ended.
    last: Option<(Fingerprint, Instant)>,
}

impl<'a> Session<'a> {
    pub(super) fn open(job: Job<'a>, design: Design, which: Generation) -> Result<Self> {
        let writer = job.source.engine.writer(&design.schema, which, job.source.timeout)?;
        Ok(Self { job, design, writer, shards: BTreeMap::new(), last: None })
    }

    /// Copies what has changed, and records the watermark. `began` and `outset` must be from before `layout` was read.
    /// Gives the longest delay of a replica that was read, and that replica's shard.
    pub(super) fn round(
        &mut self,
        layout: &Layout,
        replicas: &mut Replicas,
        (began, outset): (SystemTime, Option<&Outset>),
    ) -> Result<(Duration, u32)> {
        let count = layout.table.weights.len() as u32;
        if let Some(shard) = self.job.shards.iter().find(|&&shard| shard > count) {
            bail!(Fatal(format!("`--shard {shard}`: the table has {count} shards")));
        }
        let last = self.last.as_ref().filter(|(_, ended)| ended.elapsed() < QUIET);
        if let Some(fingerprint) = outset.zip(last).and_then(|(outset, (last, _))| outset.unchanged_since(last)) {
            let (fingerprint, parity) = (Some(fingerprint), self.parity(layout)?);
            self.save(Some(Watermark { until: began, shards: count, fingerprint, parity }))?;
            return self.purge(false).map(|()| Default::default());
        }
        self.job.meter.reset();
        let (mut delay, mut listed) = ((Duration::ZERO, 0), Vec::new());
        for shard in self.claim(count)? {
            let behind = self.catch_up(shard, layout, replicas).with_context(|| format!("shard {shard}"))?;
            delay = delay.max((Duration::from_secs(behind), shard));
            listed.push(self.shards[&shard].listed);
        }
        if self.shards.values().any(Progress::has_removals) {
            // The notes are saved first, so that a crash during the removals makes the next start compare those parts again.
            self.save(None)?;
            for progress in self.shards.values_mut() {
                self.job.metrics.removed.inc_by(progress.tidy(&mut *self.writer)?);
            }
        }
        self.shards.values_mut().for_each(|progress| progress.note.pending = None);
        let fingerprint = outset.map(|outset| outset.fingerprint(&listed, delay.0));
        self.last = fingerprint.clone().zip(Some(Instant::now()));
        self.save(Some(Watermark {
            until: began - delay.0,
            shards: count,
            fingerprint,
            parity: self.parity(layout)?,
        }))?;
        self.job.meter.reset();
        self.purge(false).map(|()| delay)
    }

    /// What a round that ends now can say of the index's parity.
    fn parity(&self, Layout { table, .. }: &Layout) -> Result<Option<Parity>> {
        let typed = |field: &Field| Ok((field.name.clone(), table.declared_type(&field.column)?.to_owned()));
        let types =
            self.design.fields.all.iter().filter(|field| field.name != NANOS).map(typed).collect::<Result<_>>()?;
        let since = Some(UNIX_EPOCH.elapsed()?.as_nanos() as u64);
        let holds = self.design.fields.can_renew && self.shards.values().all(|progress| progress.note.keeps_copies);
        Ok(holds.then(|| Parity { since, types, zone: table.server_zone().to_owned() }))
    }

    /// See [`Writer::purge`].
    pub(super) fn purge(&mut self, to_the_end: bool) -> Result<()> {
        if self.job.is_hurried { Ok(()) } else { self.writer.purge(self.job.source.purge_after, to_the_end) }
    }

    /// Closes the index between two rounds, and records that, so that whoever opens it next has nothing to check.
    pub(super) fn close(mut self) -> Result<()> {
        self.shards.values_mut().for_each(|progress| progress.note.is_open = false);
        self.save(None)?;
        self.writer.close()
    }

    fn save(&mut self, watermark: Option<Watermark>) -> Result<()> {
        self.writer.save(&self.shards.values().map(Progress::text).collect(), watermark)
    }

    /// Claims the job's shards, and gives those of them that are still among the table's `count` shards.
    fn claim(&mut self, count: u32) -> Result<Vec<u32>> {
        let (mut shard, mut highest) = (0, count);
        while shard < highest {
            shard += 1;
            if !self.job.shards.is_empty() && !self.job.shards.contains(&shard) && shard <= count {
                continue;
            }
            let progress = match self.shards.entry(shard) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    entry.insert(Progress::claim(shard, self.design.times.clone(), &mut *self.writer)?)
                }
            };
            if self.job.is_hurried {
                progress.next_verification = Instant::now() + self.job.source.timeout;
            }
            // Whoever follows the first shard also empties those that have left the cluster.
            if shard == 1 {
                highest = highest.max(progress.note.shards);
                progress.note.shards = highest;
            } else if shard > count {
                progress.vacate();
            }
        }
        Ok(self.shards.keys().copied().filter(|&shard| shard <= count).collect())
    }

    /// Copies what has changed in one shard. Gives the seconds by which the replica that was read is behind the others.
    fn catch_up(&mut self, shard: u32, layout: &Layout, replicas: &mut Replicas) -> Result<u64> {
        let (progress, table) = (self.shards.get_mut(&shard).expect("the shard is claimed"), &layout.table.local());
        let (fields, Job { source, metrics, meter, .. }) = (&self.design.fields, self.job);
        let own = layout.nodes.iter().filter(|node| node.shard == shard);
        let choice = replicas.choose(own, &progress.note.replica, table, fields)?;
        let (node, facts) = (&choice.node, &choice.facts);
        progress.meet(&node.name, facts);
        let copier = Copier { node, fields, writer: &mut *self.writer, metrics, meter };
        let mut pass =
            Pass { survey: Survey { node, table, facts, fields }, copier, progress, is_exact: source.checks_table() };
        for attempt in 0..MAX_PASSES {
            // A pass that does not get through has lost a part, and the next one lists the parts again.
            let got_through = if facts.folds_rows() { pass.folding(attempt > 0)? } else { pass.plain()? };
            if got_through {
                return Ok(choice.delay.unwrap_or(0));
            }
        }
        bail!("the table's parts are merged or changed faster than they can be read")
    }
}
