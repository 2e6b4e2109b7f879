//! The follower: it makes round after round, and chooses which index each of them writes.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use super::fingerprint::{Outset, Place};
use super::id_check::{self, IdFlaw};
use super::layout::{Design, Layout, followed};
use super::meter::{Meter, Task};
use super::metrics::Metrics;
use super::replica::Replicas;
use super::session::{Job, LONG_ROUND, Session};
use crate::clickhouse::server::Server;
use crate::config::Source;
use crate::engine::writer::{Fatal, Generation};
use crate::engine::{self, Backend};

/// A rebuild makes at most this many rounds before it hands its index over, however long the last one took.
const MAX_BUILDING_ROUNDS: usize = 5;

pub(crate) struct Follower<'a> {
    job: Job<'a>,
    servers: &'a Arc<[Server]>,
    replicas: Replicas,
    place: Option<Place>,
    /// What the last round read first, if it got through.
    last: Option<(Layout<'a>, Outset)>,
    /// The open index, the design that the source asked for when it was opened, and whether it has another.
    session: Option<(Session<'a>, Design, bool)>,
    /// The lock of an embedded index. A round that fails gives it up, so that each search can try for itself.
    lock: Option<fs_err::File>,
    /// The build of the next index, which gives its design.
    rebuild: Option<Task<Design>>,
    /// The design of the next index, once that has been built.
    built: Option<Design>,
    /// Whether a round has got as far as opening the index.
    has_begun: bool,
}

/// What a round has achieved for the follower's shards.
pub(crate) struct Round {
    /// The index has every row that was inserted before this time.
    pub(crate) watermark: SystemTime,
    /// The longest delay of a replica that was read, and that replica's shard. The watermark allows for it.
    pub(crate) replica_delay: (Duration, u32),
    /// A flaw of the id that shows in the table's definition.
    pub(crate) id_flaw: Option<IdFlaw>,
    /// Whether the index is an old one, which is to be replaced.
    pub(crate) is_outdated: bool,
}

impl<'a> Follower<'a> {
    pub(crate) fn new(
        source: &'a Source,
        servers: &'a Arc<[Server]>,
        shards: &'a [u32],
        metrics: &'a Metrics,
        meter: &'a Meter,
    ) -> Result<Self> {
        followed(source)?;
        let is_embedded = matches!(source.engine.backend, Backend::Tantivy(_));
        ensure!(shards.is_empty() || !is_embedded, "an embedded index has one writer, so `--shard` does not apply");
        let job = Job { source, shards, metrics, meter, is_hurried: false };
        let (replicas, place, last, session, lock, rebuild, built) = Default::default();
        Ok(Self { job, servers, replicas, place, last, session, lock, rebuild, built, has_begun: false })
    }

    /// A follower for a search that holds the index's `lock`. It builds no second index.
    pub(super) fn hurried(self, lock: fs_err::File, place: Place) -> Self {
        Self { job: Job { is_hurried: true, ..self.job }, lock: Some(lock), place: Some(place), ..self }
    }

    /// Takes the lock of an embedded index, and says whether it was free. Each round needs it.
    pub(crate) fn lock(&mut self) -> Result<bool> {
        let Some(folder) = self.job.source.engine.path().filter(|_| self.lock.is_none()) else { return Ok(true) };
        self.lock = engine::try_lock(folder)?;
        Ok(self.lock.is_some())
    }

    pub(crate) fn round(&mut self) -> Result<Round> {
        let round = self.bring_up_to_date();
        if round.is_err() {
            (self.session, self.lock) = (None, None);
        }
        let round = round?;
        self.job.metrics.complete(round.watermark);
        if round.is_outdated && !self.job.is_hurried {
            self.tend_rebuild().context("cannot build the new index, so searches stay on the old one")?;
        }
        Ok(round)
    }

    fn bring_up_to_date(&mut self) -> Result<Round> {
        let (began, source) = (SystemTime::now(), self.job.source);
        let (layout, outset) = if source.checks_table() {
            let (layout, outset) = Layout::with_outset(source, self.servers, &mut self.place, self.last.take())?;
            (layout, Some(outset))
        } else {
            (Layout::read(source, self.servers)?, None)
        };
        let wanted = Design::wanted(source, &layout.table)?;
        let id_flaw = id_check::narrow_hash(source, &layout.table, &wanted.fields);
        let is_built = self.built.as_ref() == Some(&wanted);
        self.session.take_if(|(_, opened_for, is_outdated)| *opened_for != wanted || *is_outdated && is_built);
        if self.session.is_none() {
            let (design, which, is_outdated) = self.choose(&layout, &wanted)?;
            self.session = Some((Session::open(self.job, design, which)?, wanted, is_outdated));
        }
        self.has_begun = true;
        let (session, _, is_outdated) = self.session.as_mut().expect("the index was opened");
        let replica_delay = session.round(&layout, &mut self.replicas, (began, outset.as_ref()))?;
        self.last = outset.map(|outset| (layout, outset));
        if !*is_outdated {
            (self.built, self.rebuild) = (None, None);
        }
        Ok(Round { watermark: began - replica_delay.0, replica_delay, id_flaw, is_outdated: *is_outdated })
    }

    /// The index that is to be written, and whether that is an old one.
    fn choose(&mut self, layout: &Layout, wanted: &Design) -> Result<(Design, Generation, bool)> {
        let source = self.job.source;
        let Some(served) = source.engine.served(&wanted.schema, source.timeout)?.filter(|served| served.is_outdated)
        else {
            return Ok((wanted.clone(), Generation::Served, false));
        };
        let remedy = "delete it, or give the source another `index`";
        match Design::served(source, &layout.table, &served) {
            _ if self.built.as_ref() == Some(wanted) => {}
            _ if !self.job.shards.is_empty() => bail!(Fatal(
                "the index was created for other columns, and only a follower without `--shard` can replace it".into()
            )),
            Some(design) => return Ok((design, Generation::Served, true)),
            None if self.job.is_hurried => {
                let names = Vec::from_iter(served.columns.iter().map(|(name, ..)| &name[..])).join(", ");
                bail!(
                    "it has columns that the table no longer has in that form, among {names:.400}: the follower rebuilds it"
                )
            }
            // On a search server it may be the index of another table.
            None if source.engine.path().is_none() => {
                bail!(Fatal(format!(
                    "the index was created for columns or types that the table does not have: {remedy}"
                )))
            }
            // A build that is under way may have the new index open, and is left to end first.
            None if self.rebuild.is_some() => {
                self.tend_rebuild()?;
                bail!("the old index no longer fits the table, and the new one is still being built")
            }
            None => {}
        }
        Ok((wanted.clone(), Generation::Successor, false))
    }

    /// Starts the build of the next index, or takes note of its end.
    fn tend_rebuild(&mut self) -> Result<()> {
        let (source, servers, metrics) = (self.job.source.clone(), self.servers.clone(), self.job.metrics.clone());
        let rebuild = self
            .rebuild
            .get_or_insert_with(|| Task::start(None, move |meter| build(&source, &servers, &metrics, meter)));
        let Some(outcome) = rebuild.outcome() else { return Ok(()) };
        self.rebuild = None;
        self.built = Some(outcome?);
        Ok(())
    }

    /// Whether to try again after a round's error. One that comes before the index has ever been opened is likely a
    /// mistake in the set-up, which no retry mends.
    pub(crate) fn may_recover(&self, error: &anyhow::Error) -> bool {
        self.has_begun && !error.is::<Fatal>()
    }

    /// Erases the values of removed rows to the end, if that is due.
    pub(crate) fn purge(&mut self) -> Result<()> {
        self.session.iter_mut().try_for_each(|(session, ..)| session.purge(true))
    }

    /// Closes the index between two rounds, and gives up its lock.
    pub(crate) fn close(&mut self) -> Result<()> {
        let closed = self.session.take().map_or(Ok(()), |(session, ..)| session.close());
        self.lock = None;
        closed
    }
}

/// Fills the next index until a round of it is short, and gives its design.
fn build(source: &Source, servers: &[Server], metrics: &Metrics, meter: &Meter) -> Result<Design> {
    let job = Job { source, shards: &[], metrics, meter, is_hurried: false };
    let (mut replicas, mut rounds) = (Replicas::default(), 1..);
    loop {
        let (began, now, layout) = (Instant::now(), SystemTime::now(), Layout::read(source, servers)?);
        let design = Design::wanted(source, &layout.table)?;
        let mut session = Session::open(job, design.clone(), Generation::Next)?;
        session.round(&layout, &mut replicas, (now, None))?;
        session.close()?;
        if began.elapsed() <= LONG_ROUND || rounds.next() == Some(MAX_BUILDING_ROUNDS) {
            return Ok(design);
        }
    }
}
