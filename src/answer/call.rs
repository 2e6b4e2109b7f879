//! One request in progress: what was asked, and what the threads that work on it share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;

use super::early::Early;
use super::host::Host;
use super::plan::Planner;
use crate::cache::Counts;
use crate::config::Source;
use crate::deadline::Deadline;
use crate::request::Request;
use crate::rows::Shape;

pub(crate) struct Call {
    pub(super) host: Arc<Host>,
    pub(super) source: Arc<Source>,
    pub(super) request: Request,
    /// The hash of the source that goes into each key.
    definition: u64,
    pub(super) deadline: Deadline,
    /// Ages are measured at this moment, so whatever is filled later is fresh.
    pub(super) started: SystemTime,
    /// The version of a followed index, once that has been found current for this call.
    pub(super) current_version: OnceLock<u64>,
    pub(super) early: Early,
    /// Set once this call has begun to fill an entry, for which others may be waiting.
    pub(super) is_filling: AtomicBool,
    counts: Mutex<Counts>,
}

impl Call {
    /// Refuses a request that the source cannot answer.
    pub(crate) fn new(host: Arc<Host>, source: Arc<Source>, request: Request, deadline: Deadline) -> Result<Arc<Self>> {
        let request = source.checked(request)?;
        let (definition, started) = (source.definition(), SystemTime::now());
        let (current_version, early, is_filling, counts) = Default::default();
        Ok(Arc::new(Self {
            host,
            source,
            request,
            definition,
            deadline,
            started,
            current_version,
            early,
            is_filling,
            counts,
        }))
    }

    pub(crate) fn request(&self) -> &Request {
        &self.request
    }

    pub(crate) fn shape(&self) -> Shape {
        self.request.collect.shape(self.source.id_type())
    }

    /// What this call has added to the host's counters.
    pub(crate) fn counts(&self) -> Counts {
        *self.counts.lock().unwrap()
    }

    pub(super) fn count(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut self.counts.lock().unwrap());
    }

    pub(super) fn planner(&self) -> Planner<'_> {
        let now = self.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as u32;
        let (definition, is_relayed) = (self.definition, self.host.bridges.is_some());
        Planner { source: &self.source, definition, request: &self.request, now, is_relayed }
    }
}
