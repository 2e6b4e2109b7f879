//! One request's call on a bridge, with its metrics and its line in the log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Connection;
use crate::answer::{Call, GRACE, Outcome, Stop};
use crate::cache::Counts;
use crate::config::Source;
use crate::deadline::Deadline;
use crate::log::{self, Level, Record};
use crate::request::Request;

pub(super) struct Job {
    connection: Arc<Connection>,
    source: Arc<Source>,
    request: Request,
    deadline: Deadline,
    began: Instant,
}

impl Job {
    pub(super) fn new(connection: &Arc<Connection>, source: Source, request: Request, timeout: Duration) -> Self {
        connection.allow(timeout + 2 * GRACE);
        let (deadline, began) = (Deadline::after(timeout), Instant::now());
        Self { connection: connection.clone(), source: source.into(), request, deadline, began }
    }

    /// It blocks.
    pub(super) fn run<T>(self, work: impl FnOnce(&Arc<Call>) -> Outcome<T>) -> Outcome<T> {
        let (bridge, name) = (&self.connection.bridge, &self.source.name);
        let (outcome, counts) =
            match Call::new(bridge.host.clone(), self.source.clone(), self.request.clone(), self.deadline) {
                Ok(call) => (work(&call), call.counts()),
                Err(error) => (Err(error.into()), Counts { errors: 1, ..Counts::default() }),
            };
        let (counts, took) =
            (Counts { misplaced_lookups: self.request.for_misplaced_row.into(), ..counts }, self.began.elapsed());
        bridge.metrics.record(name, &counts, took);
        let (level, message) = match &outcome {
            Err(Stop::Busy) => {
                bridge.metrics.rejected.inc();
                (Level::Info, Stop::Busy.into_error().to_string())
            }
            Err(Stop::Failed(error)) => (Level::Error, log::describe(error)),
            _ if counts.searches > 0 => (Level::Info, "miss".into()),
            _ if counts.waits > 0 => (Level::Info, "wait".into()),
            Ok(_) => (Level::Info, "hit".into()),
            Err(Stop::ReaderLeft) => (Level::Info, "left".into()),
        };
        let (peer, seconds, bytes) = (Some(self.connection.peer), Some(took.as_secs_f32()), Some(counts.bytes_sent));
        Record { peer, seconds, bytes, ..Record::new(level, message).about(name, Some(self.request.subject())) }
            .write();
        outcome
    }
}
