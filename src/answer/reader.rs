//! Sending an answer, and looking after its reader until there is one.
//!
//! A hit is sent straight from its entry. On a miss the executor gets a thread of its own, so that a fill never waits
//! for a slow reader.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::anyhow;

use super::early::Sent;
use super::{Answer, Call, Outcome, Output, executor, relay};
use crate::bridge::Extent;
use crate::request::{Delivery, RequestKind};

/// How often a reader is looked after during a miss.
const TICK: Duration = Duration::from_millis(20);
/// Time for a fill that met its deadline to say why, or to fall back on a stale answer.
pub(crate) const GRACE: Duration = Duration::from_millis(500);

pub(super) fn send(call: &Arc<Call>, out: &mut dyn Output) -> Outcome<Answer> {
    let (request, mut sent) = (&call.request, Sent::new(call.shape()));
    let answer = match call.cached() {
        Some(answer) => answer,
        None => {
            let is_plain = request.question.kind == RequestKind::Ids && request.delivery == Delivery::Rows;
            // Ids of a fill that then fails must not be mixed with the stale answer that stands in for it.
            let streams = out.streams() && is_plain && request.freshness.stale.is_zero();
            if streams && request.shard == 0 && call.host.bridges.is_some() && out.may_go_unread() {
                // Every id would cross the network, so first see with one of them whether anybody reads.
                let first = attend(call, out, &mut sent, |call| relay::ask_briefly(call, Extent::First))?;
                sent.send_new(first.unwrap_or_default(), out)?;
                out.await_reader()?;
            }
            if streams {
                call.early.open();
            }
            attend(call, out, &mut sent, |call| executor::run(call, &call.plan()))?
        }
    };
    out.whole(&answer)?;
    answer.rows.iter().try_for_each(|rows| sent.send_rest(rows, out))?;
    out.end()?;
    if !request.warming && request.delivery != Delivery::Ticket {
        call.count(|counts| {
            counts.bytes_sent = answer.rows.iter().map(|rows| rows.bytes.len() as u64).sum();
            counts.bytes_whole = answer.summary.whole.bytes;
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
