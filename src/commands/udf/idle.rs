//! Ending a process that ClickHouse keeps but no longer uses.
//!
//! If it merely exited, ClickHouse would fail the next query that it gave to it. So it asks ClickHouse to reload its
//! function, which closes the input of all that function's processes.

use std::time::Duration;

use anyhow::{Context, Result};

use super::Udf;
use crate::answer::Host;
use crate::config::{Config, Source};
use crate::udf::{Executable, xml};
use crate::{log, wire};

/// A process that has had no request for this long lets go of what it holds, such as snapshots that have been evicted since.
const QUIET: Duration = Duration::from_secs(10);
/// How often a process looks whether it is its turn to ask.
const TURN: Duration = Duration::from_secs(1);

impl Udf {
    /// Returns once the input has a request, or has ended. It calls `let_go` if that takes a while.
    pub(super) fn await_request(&self, function: Executable, let_go: impl FnOnce()) -> Result<()> {
        if wire::await_input(QUIET)? {
            return Ok(());
        }
        let_go();
        // If the configuration cannot be read, the next request will say so.
        if let Ok((config, source)) = self.settings()
            && source.reaches_clickhouse
            && !wire::await_input(config.limits.idle_timeout.saturating_sub(QUIET))?
        {
            // A request may come meanwhile, and must not wait.
            std::thread::spawn(move || ask_for_reload(&config, &source, function).inspect_err(log::warn));
        }
        Ok(())
    }
}

fn ask_for_reload(config: &Config, source: &Source, function: Executable) -> Result<()> {
    let (host, name) = (Host::new(config), function.name(source));
    // The processes of a burst fall idle together. They take turns, and the first one's reload ends the others.
    let _turn = loop {
        match host.cache.lock_run(&name) {
            Some(turn) => break turn,
            None => std::thread::sleep(TURN),
        }
    };
    xml::reload(function, source).context("an idle process stays")
}
