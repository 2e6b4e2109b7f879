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
use crate::cache::{Cache, Part};
use crate::config::Source;
use crate::deadline::Deadline;
use crate::log::{self, Level, Record};
use crate::parallel;
use crate::request::{Delivery, Question, Request, RequestKind};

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

/// How much of a question's answer is brought up to date.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reach {
    Searches,
    /// Also the entry that the table function reads for this shard.
    Shard(u32),
    /// Also the ticket that the SQL functions read.
    Ticket,
}

type Job = (Question, Reach);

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

    let (window, kind) = (args.window.window()?, RequestKind::from_top(args.top));
    // A cover is one more request to the engine, which the first query should not have to wait for either.
    let has_cover = !source.cover.columns.is_empty() && kind == RequestKind::Ids;
    let reach = args.shard.map_or(if has_cover { Reach::Ticket } else { Reach::Searches }, Reach::Shard);
    let given = args.queries.into_iter().chain(listed);
    let mut jobs: Vec<Job> = given.map(|query| (Question { query, fields: Vec::new(), window, kind }, reach)).collect();
    jobs.extend(args.recent.map(|count| recent(&host.cache, &source.name, count)).transpose()?.unwrap_or_default());
    let mut seen = HashSet::new();
    jobs.retain(|job| seen.insert(job.clone()));

    // It draws only on a terminal.
    let (progress, total) = (ProgressBar::new(jobs.len() as u64), jobs.len());
    progress.tick();
    let failures = parallel::map(args.parallel.into(), jobs, |(question, reach)| {
        let mut request = source.request(question, 0, args.max_age);
        request.warming = true;
        request.freshness.stale = Duration::ZERO;
        if args.max_age.is_none() {
            request.freshness.ttl /= 2;
        }
        let failure = warm(&host, &source, request.clone(), reach).err().map(|error| log::describe(&error));
        if let Some(message) = &failure {
            progress.suspend(|| eprintln!("clickwit: {:?}: {message}", format!("{:.200}", request.question.query)));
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

fn warm(host: &Arc<Host>, source: &Arc<Source>, mut request: Request, reach: Reach) -> Result<()> {
    match reach {
        Reach::Searches => {}
        Reach::Shard(shard) => request.shard = shard,
        Reach::Ticket => request.delivery = Delivery::Ticket,
    }
    let call = Call::new(host.clone(), source.clone(), request, Deadline::after(source.timeout))?;
    if reach == Reach::Searches { call.warm_searches() } else { call.warm() }.map_err(Stop::into_error)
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
        let parts = line.split('\r').map(|query| query.trim_start_matches('\u{feff}').trim());
        queries.extend(parts.filter(|query| !query.is_empty()).map(String::from));
    }
    Ok(queries)
}

fn recent(cache: &Cache, source: &str, count: usize) -> Result<Vec<Job>> {
    let keys = cache.stored()?.into_iter().filter_map(|stored| Some(stored.read().ok()?.key().clone()));
    let jobs = keys.filter(|key| key.source == source).filter_map(|key| match key.part {
        Part::Search => Some((key.question, Reach::Searches)),
        Part::Searcher(shard) | Part::Union(shard) | Part::Relayed(shard) => Some((key.question, Reach::Shard(shard))),
        Part::Ticket | Part::RelayedTicket => Some((key.question, Reach::Ticket)),
        Part::Snapshot(_) | Part::RelayedSnapshot(..) => None,
    });
    Ok(jobs.take(count).collect())
}
