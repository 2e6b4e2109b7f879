//! The way of a request, the same for the UDF, the command line and the bridge.
//!
//! [`plan`] decides which cache entry answers a request and how that entry is made. [`executor`] carries a plan out.
//! [`reader`] sends the answer, and looks after the reader while the executor works on another thread.

mod claims;
mod early;
mod executor;
mod host;
mod join;
mod merge;
mod output;
mod plan;
mod reader;
mod relay;
mod router;
mod search;
mod sorter;
#[cfg(test)]
mod tests;
pub(crate) mod ticket;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;

use self::early::Early;
pub(crate) use self::host::Host;
pub(crate) use self::output::{Answer, Outcome, Output, Stop};
use self::plan::{Plan, Planner};
pub(crate) use self::reader::GRACE;
use crate::cache::{Counts, Key};
use crate::config::Source;
use crate::deadline::Deadline;
use crate::engine::Cover;
use crate::request::Request;
use crate::rows::Shape;

/// One request in progress: what was asked, and what the threads that work on it share.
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
    /// Set once this call has begun to fill an entry, for which others may be waiting.
    is_filling: AtomicBool,
    counts: Mutex<Counts>,
    /// The finest cover of a ticket's answer, if this call's own search found it on the way.
    found_cover: Mutex<Option<Cover>>,
}

impl Call {
    /// Refuses a request that the source cannot answer.
    pub(crate) fn new(host: Arc<Host>, source: Arc<Source>, request: Request, deadline: Deadline) -> Result<Arc<Self>> {
        let request = source.checked(request)?;
        let (definition, started) = (source.identity().definition, SystemTime::now());
        let (early, is_filling, counts, found_cover) = Default::default();
        Ok(Arc::new(Self {
            host,
            source,
            request,
            definition,
            deadline,
            started,
            early,
            is_filling,
            counts,
            found_cover,
        }))
    }

    /// Sends `out` the whole answer, or says why not.
    pub(crate) fn respond(self: &Arc<Self>, out: &mut dyn Output) -> Outcome<Answer> {
        let outcome = reader::send(self, out);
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

    /// The answer, if the cache has a fresh one. It never waits, and counts as no request.
    pub(crate) fn cached(&self) -> Option<Answer> {
        claims::fresh(self, &self.plan().target)
    }

    /// Brings up to date the entry that answers the request.
    pub(crate) fn warm(&self) -> Outcome {
        let plan = self.plan();
        self.end_warming(executor::run(self, &plan).map(|_| vec![plan.target.key]))
    }

    /// Brings up to date only the searches that the request needs, here or on a bridge.
    pub(crate) fn warm_searches(&self) -> Outcome {
        self.end_warming(executor::search_only(self, self.planner().searches()))
    }

    fn end_warming(&self, warmed: Outcome<Vec<Key>>) -> Outcome {
        self.count(|counts| (counts.misses, counts.waits) = (0, 0));
        self.host.cache.count(&self.counts());
        if warmed?.iter().all(|key| self.host.cache.find(key).is_some()) {
            return Ok(());
        }
        Err(anyhow::anyhow!("the answer could not be kept: the cache is too small, full or not writable").into())
    }

    /// The key of the entry that answers the request.
    pub(crate) fn key(&self) -> Key {
        self.plan().target.key
    }

    pub(crate) fn shape(&self) -> Shape {
        self.source.shape(&self.request)
    }

    /// What this call has added to the host's counters.
    pub(crate) fn counts(&self) -> Counts {
        *self.counts.lock().unwrap()
    }

    fn count(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut self.counts.lock().unwrap());
    }

    fn planner(&self) -> Planner<'_> {
        let now = self.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as u32;
        Planner { source: &self.source, definition: self.definition, request: &self.request, now }
    }

    fn plan(&self) -> Plan {
        if self.host.bridges.is_some() { self.planner().relayed() } else { self.planner().local() }
    }
}
