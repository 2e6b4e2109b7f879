//! `clickwit warm`: refreshing entries before they expire, from cron.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::ProgressBar;

use super::time::WindowArgs;
use crate::answer::{Call, Host, Stop};
use crate::cache::{Cache, Key, Stored};
use crate::config::Source;
use crate::deadline::Deadline;
use crate::log::{self, Level, Record};
use crate::parallel;
use crate::request::{Collect, Request, Search};

/// Refresh cached answers before they expire; queries go on using the old ones meanwhile
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub(super) struct Args {
    /// The name of a source in the configuration
    source: String,
    /// A query, written as it will be in SQL
    #[arg(value_name = "QUERY", group = "what")]
    queries: Vec<String>,
    /// Take queries from a file, one to a line; - is stdin
    #[arg(long, group = "what")]
    file: Option<PathBuf>,
    /// Refresh the source's N most recently used answers, each for its own time window and shard
    #[arg(long, value_name = "N", group = "what")]
    recent: Option<usize>,
    /// Also store this shard's ids on this host; otherwise a host that uses a bridge fetches them at the first query
    #[arg(long, value_name = "N")]
    shard: Option<u32>,
    #[command(flatten)]
    window: WindowArgs,
    /// Refresh the list of the best K matches, and not that of all matches
    #[arg(long, value_name = "K")]
    top: Option<u32>,
    /// Refresh what is older than this [default: half of the source's ttl]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
    /// How many queries to run at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    parallel: u16,
}

/// A search, what to collect, and for which shard.
type Job = (Search, Collect, u32);

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    // Before root becomes the cache's owner, who may not be able to read the list.
    let listed = args.file.as_deref().map(read_list).transpose()?.unwrap_or_default();
    let config = super::enter(config)?;
    let (source, host) = (Arc::new(config.source(&args.source)?), Host::new(&config));
    let Some(_lock) = host.cache.lock_run(&format!("{args:?} {listed:?}")) else {
        let skipped = anyhow!("an earlier `clickwit warm {}` is still running, so this one is skipped", source.name);
        log::warn(&skipped);
        if std::io::stderr().is_terminal() {
            eprintln!("clickwit: {skipped}");
        }
        return Ok(());
    };

    let collect = match (args.top, args.shard) {
        // A summary is small, and making one runs the search, on this host or on its bridge.
        (None, None) => Collect::Summary { scored: false },
        (top, _) => Collect::top_or_ids(top),
    };
    let (window, shard) = (args.window.window()?, args.shard.unwrap_or(0));
    let given = args.queries.into_iter().chain(listed);
    let mut jobs: Vec<Job> = given.map(|query| (Search::new(query, window), collect.clone(), shard)).collect();
    jobs.extend(args.recent.map(|count| recent(&host.cache, &source.name, count)).transpose()?.unwrap_or_default());
    let mut seen = HashSet::new();
    jobs.retain(|job| seen.insert(format!("{job:?}")));

    // It draws only on a terminal.
    let (progress, total) = (ProgressBar::new(jobs.len() as u64), jobs.len());
    progress.tick();
    let failures = parallel::map(args.parallel.into(), jobs, |(search, collect, shard)| {
        let mut request = source.request(search, collect, shard, args.max_age);
        request.warming = true;
        request.freshness.stale = Duration::ZERO;
        if args.max_age.is_none() {
            request.freshness.ttl /= 2;
        }
        let failure = warm(&host, &source, request.clone()).err().map(|error| log::describe(&error));
        if let Some(message) = &failure {
            progress.suspend(|| eprintln!("clickwit: {:?}: {message}", format!("{:.200}", request.search.query)));
            Record::new(Level::Error, message.clone()).about(&source.name, Some(request.subject())).write();
        }
        progress.inc(1);
        Ok(failure)
    })?;
    progress.finish();
    let failed = failures.iter().flatten().count();
    ensure!(failed == 0, "{failed} of {total} queries failed");
    Ok(())
}

fn warm(host: &Arc<Host>, source: &Arc<Source>, request: Request) -> Result<()> {
    Call::new(host.clone(), source.clone(), request, Deadline::after(source.timeout))?.warm().map_err(Stop::into_error)
}

/// A `#` begins no comment, since it may begin a query.
fn read_list(path: &Path) -> Result<Vec<String>> {
    let input: Box<dyn BufRead> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin().lock()),
        _ => Box::new(BufReader::new(fs_err::File::open(path)?)),
    };
    let mut queries = Vec::new();
    for (line, number) in input.lines().zip(1..) {
        let location = || format!("{}, line {number}", path.display());
        let line = line.with_context(location)?;
        ensure!(!line.contains('\0'), "{}: it has a NUL byte; save the file as UTF-8", location());
        let pieces = line.split('\r').map(|query| query.trim_start_matches('\u{feff}').trim());
        queries.extend(pieces.filter(|query| !query.is_empty()).map(String::from));
    }
    Ok(queries)
}

fn recent(cache: &Cache, source: &str, count: usize) -> Result<Vec<Job>> {
    let job = |stored: Stored| {
        let entry = stored.read().ok().filter(|entry| entry.key().source == source && !stored.is_snapshot(entry))?;
        let Key { search, collect, holds, .. } = entry.key().clone();
        Some((search, collect, holds.shard()?))
    };
    Ok(cache.stored()?.into_iter().filter_map(job).take(count).collect())
}
