//! The way of a request, the same for the UDF, the command line and the bridge.
//!
//! [`respond`] sends a hit straight from its entry. On a miss a second thread [resolves](Call::resolve) the request
//! while this one looks after the reader, so that a fill never waits for a reader, and survives one that leaves.

mod deal;
mod early;
mod obtain;
mod plan;
mod relay;
mod search;
mod sorter;

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow, bail};

use self::early::{Early, Sent};
use crate::bridge::{Bridges, Busy, Extent};
use crate::cache::{Cache, Counts, Stamp, Summary};
use crate::config::{Config, Limits, Source};
use crate::deadline::Deadline;
use crate::request::Request;
use crate::rows::{Rows, Shape};

/// How often a reader is looked after during a miss.
const TICK: Duration = Duration::from_millis(20);
/// Time for a fill that met its deadline to say why, or to fall back on a stale answer.
pub(crate) const GRACE: Duration = Duration::from_millis(500);

/// Where an answer goes. Calls come in this order: `idle` and early `rows`; `whole`; `rows`; `end`.
pub(crate) trait Output {
    /// Whether it takes rows before the answer is whole.
    fn streams(&self) -> bool;

    /// Whether nobody may be reading, and only a first row can tell.
    fn may_go_unread(&self) -> bool {
        false
    }

    /// Returns once the reader has taken all that was written.
    fn await_reader(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called every few milliseconds while there is nothing to send.
    fn idle(&mut self) -> Result<()> {
        Ok(())
    }

    fn whole(&mut self, _answer: &Answer) -> Result<()> {
        Ok(())
    }

    fn rows(&mut self, rows: &Rows) -> Result<()>;

    fn end(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The reader wants no more. It is no failure: the output is left in a state that cannot pass for a whole answer.
#[derive(Debug)]
pub(crate) struct ReaderLeft;

impl fmt::Display for ReaderLeft {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the reader left")
    }
}

/// One shard's rows, checked and ready to send. No id is in two runs.
pub(crate) struct Answer {
    pub(crate) rows: Vec<Rows>,
    pub(crate) summary: Summary,
    pub(crate) stamp: Stamp,
}

impl Answer {
    pub(crate) fn count(&self) -> u64 {
        self.rows.iter().map(|rows| rows.count).sum()
    }
}

/// What the requests of one process share.
pub(crate) struct Host {
    pub(crate) cache: Cache,
    bridges: Option<Bridges>,
    limits: Limits,
    /// How many more requests may begin to fill; any further one is refused.
    free_fills: AtomicUsize,
}

impl Host {
    pub(crate) fn new(config: &Config) -> Arc<Self> {
        Arc::new(Self { bridges: Bridges::of(config), ..Self::alone(config, usize::MAX) })
    }

    /// A host that asks the engines itself, as a bridge does.
    pub(crate) fn alone(config: &Config, max_fills: usize) -> Self {
        Self { cache: config.cache(), bridges: None, limits: config.limits, free_fills: max_fills.into() }
    }
}

/// One request in progress.
pub(crate) struct Call {
    host: Arc<Host>,
    source: Arc<Source>,
    request: Request,
    /// The hash of the source that goes into each key.
    definition: u64,
    deadline: Deadline,
    /// Ages are measured at this moment, so whatever is filled later is fresh.
    started: SystemTime,
    early: Early,
    /// Others may be waiting for this call, so it must not end with its reader.
    is_filling: AtomicBool,
    counts: Mutex<Counts>,
}

impl Call {
    pub(crate) fn new(host: Arc<Host>, source: Arc<Source>, request: Request, deadline: Deadline) -> Arc<Self> {
        let _ = (
            crate::query::canonical,
            <dyn crate::engine::Engine>::complete_until,
            source.max_lag,
            source.identity().is_first_release,
        );
        let (definition, started) = (source.identity().definition, SystemTime::now());
        let (early, is_filling, counts) = Default::default();
        Arc::new(Self { host, source, request, definition, deadline, started, early, is_filling, counts })
    }

    pub(crate) fn shape(&self) -> Shape {
        self.source.shape(self.request.question.top.is_some())
    }

    /// What this call has added to the host's counters.
    pub(crate) fn counts(&self) -> Counts {
        *self.counts.lock().unwrap()
    }

    fn count(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut self.counts.lock().unwrap());
    }

    /// Sends `out` the whole answer, or fails.
    pub(crate) fn respond(self: &Arc<Self>, out: &mut dyn Output) -> Result<()> {
        let result = self.request.check(&self.source).and_then(|()| self.send(out));
        self.count(|counts| {
            let (missed, waited) = (counts.misses > 0, counts.waits > 0);
            let failed = result.as_ref().is_err_and(|error| !error.is::<ReaderLeft>() && !error.is::<Busy>());
            let served = !self.request.warming && !failed && (result.is_ok() || missed);
            counts.errors = failed.into();
            counts.misses = (served && missed).into();
            counts.waits = (served && !missed && waited).into();
            counts.hits = (served && !missed && !waited).into();
        });
        self.host.cache.count(&self.counts());
        result
    }

    fn send(self: &Arc<Self>, out: &mut dyn Output) -> Result<()> {
        let mut sent = Sent::new(self.shape());
        let answer = match self.fresh(&self.plan().want) {
            Some(answer) => answer,
            None => {
                // Ids of a fill that then fails must not be mixed with the stale answer that stands in for it.
                let streams = out.streams() && !self.shape().ranked && self.request.freshness.stale.is_zero();
                if streams && self.request.shard == 0 && self.host.bridges.is_some() && out.may_go_unread() {
                    // Every id would cross the network, so first see with one of them whether anybody reads.
                    let first = self.supervise(out, &mut sent, |call| call.peek(Extent::First))?;
                    sent.send_new(first.unwrap_or_default(), out)?;
                    out.await_reader()?;
                }
                self.early.open(streams, self.request.shard);
                self.supervise(out, &mut sent, Call::resolve)?
            }
        };
        out.whole(&answer)?;
        answer.rows.iter().try_for_each(|rows| sent.send_rest(rows, out))?;
        out.end()?;
        if !self.request.warming {
            self.count(|counts| {
                counts.bytes_sent = answer.rows.iter().map(|rows| rows.bytes.len() as u64).sum();
                counts.bytes_whole = answer.summary.whole.bytes;
            });
        }
        Ok(())
    }

    /// Runs `work` on a thread of its own, and meanwhile sends `out` the ids that come early.
    fn supervise<T: Send + 'static>(
        self: &Arc<Self>,
        out: &mut dyn Output,
        sent: &mut Sent,
        work: fn(&Call) -> Result<T>,
    ) -> Result<T> {
        let (done, result) = mpsc::channel();
        let call = self.clone();
        std::thread::Builder::new().spawn(move || drop(done.send(work(&call))))?;
        let (deadline, mut pause) = (self.deadline.extended(GRACE), TICK);
        loop {
            match result.recv_timeout(pause.min(deadline.remaining()?)) {
                Ok(result) => return result,
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => bail!("the search ended in a panic"),
            }
            let round = Instant::now();
            if let Err(error) = sent.send_new(self.early.take(), out).and_then(|()| out.idle()) {
                if self.is_filling.load(Ordering::Relaxed) {
                    let filled = result.recv_timeout(deadline.remaining()?);
                    filled
                        .map_err(|_| deadline.remaining().err().unwrap_or(anyhow!("the search ended in a panic")))??;
                }
                return Err(error);
            }
            // A round costs more the more has been sent, and must leave the processor to the fill.
            pause = (round.elapsed() * 8).clamp(TICK, TICK * 25);
        }
    }
}
