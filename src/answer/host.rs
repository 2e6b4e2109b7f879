//! What the requests of one process share: the cache, the way to the engines or bridges, and the bounds.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;

use super::output::{Outcome, Stop};
use crate::bridge::Bridges;
use crate::cache::Cache;
use crate::config::{Config, Limits};
use crate::deadline::Deadline;
use crate::engine::{Engine, Settings};

/// Makes the engine for a source's settings. Tests pass an engine of their own.
pub(super) type Connect = dyn for<'a> Fn(&'a Settings, Deadline) -> Result<Box<dyn Engine + 'a>> + Send + Sync;

pub(crate) struct Host {
    pub(crate) cache: Cache,
    pub(super) bridges: Option<Bridges>,
    pub(super) connect: Box<Connect>,
    pub(super) limits: Limits,
    /// How many more requests may begin to fill.
    free_fills: AtomicUsize,
}

/// The right to fill, until it is dropped.
pub(super) struct Admission<'a>(&'a Host);

impl Host {
    /// A host that asks its bridges if it has any, and else the engines.
    pub(crate) fn new(config: &Config) -> Arc<Self> {
        let cache = Cache::new(&config.cache.dir, config.cache.max_size.as_u64());
        let bridges = Bridges::of(config).map(|bridges| bridges.noting_silence_in(&cache));
        let connect = Box::new(Settings::connect);
        Arc::new(Self { cache, bridges, connect, limits: config.limits, free_fills: usize::MAX.into() })
    }

    /// A bridge's host, which always asks the engines itself, and lives long enough to keep entries open.
    pub(crate) fn of_bridge(config: &Config, max_fills: usize) -> Self {
        let cache = Cache::new(&config.cache.dir, config.cache.max_size.as_u64()).keeping_entries_open();
        let connect = Box::new(Settings::connect);
        Self { cache, bridges: None, connect, limits: config.limits, free_fills: max_fills.into() }
    }

    pub(super) fn admit(&self) -> Outcome<Admission<'_>> {
        let taken = self.free_fills.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1));
        taken.map(|_| Admission(self)).map_err(|_| Stop::Busy)
    }
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.0.free_fills.fetch_add(1, Relaxed);
    }
}
