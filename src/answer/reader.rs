//! Sending an answer, and looking after its reader until there is one.
//!
//! A hit is sent straight from its entry. On a miss the executor gets a thread of its own, so that a fill never waits
//! for a slow reader.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};

use super::call::Call;
use super::early::Sent;
use super::output::{Answer, Outcome, Output, Stop};
use super::{claims, executor, relay};
use crate::cache::{Entry, PinNames};
use crate::request::Collect;
use crate::rows::Shape;

/// How often a reader is looked after during a miss.
const TICK: Duration = Duration::from_millis(20);
/// Time for a fill that met its deadline to say why, or to fall back on a stale answer.
pub(crate) const GRACE: Duration = Duration::from_millis(500);

impl Call {
    /// Sends `out` the whole answer, or says why not.
    pub(crate) fn respond(self: &Arc<Self>, out: &mut dyn Output) -> Outcome<Answer> {
        let outcome = send(self, out);
        self.count(|counts| {
            let (missed, waited) = (counts.misses > 0, counts.waits > 0);
            let failed = matches!(outcome, Err(Stop::Failed(_)));
            let served = !self.request.warming && !failed && (outcome.is_ok() || missed);
            counts.errors = failed.into();
            counts.misses = (served && missed).into();
            counts.waits = (served && !missed && waited).into();
            counts.hits = (served && !missed && !waited).into();
        });
        self.host.cache.count(&self.counts());
        outcome
    }

    /// As [`respond`](Self::respond), but all calls with the same `names` get the answer that the first of them got.
    /// It also says whether the cache can hold that answer for them.
    pub(crate) fn respond_pinned(self: &Arc<Self>, names: &PinNames, out: &mut dyn Output) -> Outcome<(Answer, bool)> {
        let (cache, wanted) = (&self.host.cache, self.planner().answer());
        let read = |entry: Entry| Some((claims::read(self, &entry, &wanted)?, true));
        if let Some(pinned) = cache.pinned(names, &wanted.key).and_then(read) {
            return Ok(pinned);
        }
        let answer = self.respond(out)?;
        Ok(cache.pin(names, &wanted.key).and_then(read).unwrap_or((answer, false)))
    }

    /// The answer, if the cache has a fresh one. It never waits, and counts as no request.
    pub(crate) fn cached(&self) -> Option<Answer> {
        executor::cached(self)
    }

    /// Brings up to date the entry that answers the request.
    pub(crate) fn warm(&self) -> Outcome {
        let warmed = executor::run(self);
        self.count(|counts| (counts.misses, counts.waits) = (0, 0));
        self.host.cache.count(&self.counts());
        warmed?;
        let kept = self.host.cache.find(&self.planner().answer().key);
        Ok(kept.map(drop).context("the answer could not be kept: the cache is too small, full or not writable")?)
    }
}

fn send(call: &Arc<Call>, out: &mut dyn Output) -> Outcome<Answer> {
    let (request, mut sent) = (&call.request, Sent::new(call.shape()));
    let answer = match call.cached() {
        Some(answer) => answer,
        None => {
            // Ids of a fill that then fails must not be mixed with the stale answer that stands in for it.
            let streams = out.streams()
                && request.collect == Collect::Ids
                && request.snapshot.is_none()
                && request.freshness.stale.is_zero();
            if streams && request.shard == 0 && call.host.bridges.is_some() && out.may_go_unread() {
                // Every id would cross the network, so first see with one of them whether anybody reads.
                let first = attend(call, out, &mut sent, relay::first_id)?;
                sent.send_new(first.unwrap_or_default(), out)?;
                out.await_reader()?;
            }
            if streams {
                call.early.open();
            }
            attend(call, out, &mut sent, executor::run)?
        }
    };
    out.whole(&answer)?;
    answer.rows.iter().try_for_each(|rows| sent.send_rest(rows, out))?;
    out.end()?;
    if !request.warming && call.shape() != Shape::Table {
        call.count(|counts| {
            counts.bytes_sent = answer.rows.iter().map(|rows| rows.bytes.len() as u64).sum();
            counts.bytes_whole = answer.meta.whole.bytes;
        });
    }
    Ok(answer)
}

/// Runs `work` on a thread of its own, and meanwhile sends `out` the ids that come early.
fn attend<T: Send + 'static>(
    call: &Arc<Call>,
    out: &mut dyn Output,
    sent: &mut Sent,
    work: fn(&Call) -> Outcome<T>,
) -> Outcome<T> {
    let (done, outcome) = mpsc::channel();
    let shared = call.clone();
    std::thread::Builder::new().spawn(move || drop(done.send(work(&shared))))?;
    let (deadline, mut pause) = (call.deadline.extended(GRACE), TICK);
    // Why the reader takes no more, while a fill is being finished for the sake of those who wait for it.
    let mut reader_end = None;
    loop {
        match outcome.recv_timeout(pause.min(deadline.remaining()?)) {
            Ok(outcome) => return outcome.and_then(|value| reader_end.map_or(Ok(value), Err)),
            Err(RecvTimeoutError::Disconnected) => return Err(anyhow!("the search ended in a panic").into()),
            Err(RecvTimeoutError::Timeout) if reader_end.is_some() => continue,
            Err(RecvTimeoutError::Timeout) => {}
        }
        let round = Instant::now();
        match sent.send_new(call.early.take(), out).and_then(|()| out.idle()) {
            Err(stop) if out.ends_with_reader() || !call.is_filling.load(Ordering::Relaxed) => return Err(stop),
            outcome => reader_end = outcome.err(),
        }
        // A round costs more the more has been sent, and must leave the processor to the fill.
        pause = (round.elapsed() * 8).clamp(TICK, TICK * 25);
    }
}
