//! Checks of the engine, or of the bridges that stand between it and this host.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::lag;
use super::report::Report;
use crate::bridge::{Bridges, Reply};
use crate::config::{Config, Source};
use crate::deadline::Deadline;
use crate::request::{Collect, Search};
use crate::window::Window;

const TIMEOUT: Duration = Duration::from_secs(60);
/// A word that matches next to nothing.
const PROBE: &str = "clickwitdoctor";

/// Checks the engine or the bridges, and tries `query` on them, or else [`PROBE`]. Gives that search if it works.
pub(super) fn check<'a>(report: &Report, config: &Config, source: &Source, query: Option<&'a str>) -> Option<&'a str> {
    if let Some(cause) = &source.unknown_key {
        report.warn("key", cause, "every shard gets every id, which is right but slower: remove `sharding_key`");
    }
    let bridges = Bridges::of(config);
    // An index that does not exist yet looks like a fault of the engine.
    let mend = |usual: &str| match source.follow {
        Some(_) => format!("if `clickwit follow {}` has never run, start it; otherwise {usual}", source.name),
        None => usual.to_owned(),
    };
    let is_up = match &bridges {
        // With bridges, this host never asks the engine, and need not reach it.
        Some(bridges) => bridges.urls().iter().fold(false, |is_up, url| {
            let found = bridges.check(url, source).map(|engine| format!("{url} reaches {engine}"));
            let mend = mend("start `clickwit serve` there, with the same source and token as here");
            report.check("bridge", &mend, found.with_context(|| url.to_string())) || is_up
        }),
        None => {
            let mend = mend("start the engine, or correct the source's address, index, credentials or id");
            report.check("engine", &mend, describe(source))
        }
    };
    if !is_up {
        return None;
    }
    // A late index fails every search, so this comes before the checks that run one. With bridges this host may be
    // unable to see the index, so a failure here is ignored, and the search through a bridge below decides.
    if let Some(lag) = source.follow.as_ref().map(|_| lag::measure(source))
        && (bridges.is_none() || lag.is_ok())
        && !report.check("follow", &lag::advice(source), lag)
    {
        return None;
    }
    let text = query.unwrap_or(PROBE);
    let found = finds_any(bridges.as_ref(), source, text);
    match (query, &found) {
        (_, Err(error)) if lag::is_to_blame(source, error) => {
            report.fault("follow", &format!("{error:#}"), &lag::advice(source))
        }
        (None, Ok(_)) => {}
        // An index without default fields takes no bare word.
        (None, Err(error)) => {
            let advice = "give a search that works with `--query`";
            report.warn(
                "query",
                &format!("no search is tested, since a search for a single word fails: {error:#}"),
                advice,
            );
        }
        (Some(_), Ok(true)) => report.ok("query", "it has matches"),
        (Some(_), Ok(false)) => {
            let advice = "check its syntax and field names, and those of the source's `filter`";
            report.warn("query", "it has no match", advice);
        }
        (Some(_), Err(error)) => {
            report.fault("query", &format!("{error:#}"), "correct the query, the source or the engine")
        }
    }
    found.is_ok().then_some(text)
}

/// Whether `query` has a match. This bypasses the host's cache, which may hold an old answer or be out of order.
fn finds_any(bridges: Option<&Bridges>, source: &Source, query: &str) -> Result<bool> {
    let (window, deadline) = (Window::default(), Deadline::after(source.timeout));
    if let Some(bridges) = bridges {
        let request = source.request(Search::new(query, window), Collect::Ids, 0, Some(Duration::ZERO));
        // Only the whole answer shows that no searcher failed.
        return match bridges.ask(source, &request, false, deadline, &mut |_| Ok(()))? {
            Reply::Whole(end) => Ok(end.sent.ids > 0),
            Reply::NoBridge(why) => bail!("no bridge answers ({why})"),
        };
    }
    let (search, found) = (Search::new(query, window), AtomicBool::new(false));
    for settings in source.searchers() {
        settings.connect(deadline)?.ids(&search, &|_| {
            found.store(true, Relaxed);
            Ok(())
        })?;
    }
    Ok(found.into_inner())
}

/// Names the engine and its id field. Fails unless it can deliver the source's ids, from each shard's index if there
/// are several.
pub(crate) fn describe(source: &Source) -> Result<String> {
    describe_within(source, TIMEOUT)
}

pub(crate) fn describe_within(source: &Source, timeout: Duration) -> Result<String> {
    let deadline = Deadline::after(source.timeout.min(timeout));
    let mut found = Vec::new();
    for settings in source.searchers() {
        let engine = settings.connect(deadline)?.describe()?;
        let (id, mapping) = (&settings.id, &engine.id_mapping);
        let fitting: Vec<_> = engine.id_types.iter().map(ToString::to_string).collect();
        ensure!(
            id.id_type.fits(&engine.id_types),
            "the engine holds `{}` as {mapping}, which can be a {} in ClickHouse, but not a {}",
            id.name,
            fitting.join(" or "),
            id.id_type
        );
        found.push(format!("{}, with `{}` as {mapping}", engine.version, id.name));
    }
    found.dedup();
    Ok(found.join("; "))
}
