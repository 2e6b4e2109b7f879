//! `clickwit cache`: looking into this host's cache, and emptying it.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use serde_json::{Value, json};

use crate::bridge::{Bridges, Selection};
use crate::cache::{Cache, Holds};
use crate::config::Config;
use crate::log;
use crate::request::Collect;

/// Show or empty this host's cache of answers
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print JSON Lines, which ClickHouse reads as JSONEachRow
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the cache's size, and how many searches it has saved
    Stats,
    /// List the cached answers, the most recently used first
    List {
        /// Only the answers of this source
        source: Option<String>,
    },
    /// Remove cached answers, on this host and on its bridges (the `clickwit serve` processes that it asks)
    Clear {
        /// Only the answers of this source
        source: Option<String>,
        /// Only the answers to this query
        #[arg(allow_hyphen_values = true)]
        query: Option<String>,
        /// Clear only this host's cache, and not those of the bridges
        #[arg(long)]
        local: bool,
    },
}

/// A column's name, its value for a program, and its value for a person.
struct Cell(&'static str, Value, String);

impl Cell {
    fn plain(name: &'static str, value: impl Into<Value>) -> Self {
        let value = value.into();
        let text = match &value {
            Value::Null => String::new(),
            // A query may hold a terminal's control codes.
            Value::String(text) => text.chars().take(200).map(|c| if c.is_control() { ' ' } else { c }).collect(),
            other => other.to_string(),
        };
        Self(name, value, text)
    }

    fn bytes(name: &'static str, bytes: u64) -> Self {
        Self(name, bytes.into(), ByteSize(bytes).to_string())
    }

    fn age(name: &'static str, time: SystemTime) -> Self {
        let seconds = time.elapsed().unwrap_or_default().as_secs();
        Self(name, seconds.into(), humantime::format_duration(Duration::from_secs(seconds)).to_string())
    }

    fn bound(name: &'static str, seconds: Option<u32>) -> Self {
        let text =
            |seconds: u32| humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(seconds.into())).to_string();
        Self(name, seconds.unwrap_or(0).into(), seconds.map(text).unwrap_or_default())
    }
}

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    let config = super::enter(config)?;
    let (rows, failed) = match args.action {
        Action::Stats => (vec![stats(&config)?], 0),
        Action::List { source } => (list(&config, source.as_deref())?, 0),
        Action::Clear { source, mut query, local } => {
            // Entries are stored under the query's normal spelling. A source that is gone has no syntax to ask.
            if let Some((source, query)) = source.as_ref().and_then(|name| config.source(name).ok()).zip(query.as_mut())
            {
                *query = crate::query::canonical(source.engine.syntax, query)?;
            }
            clear(&config, &Selection { source, query }, local)?
        }
    };
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    if args.json {
        for row in &rows {
            let fields: Vec<String> = row.iter().map(|Cell(name, value, _)| format!("\"{name}\":{value}")).collect();
            writeln!(out, "{{{}}}", fields.join(","))?;
        }
    } else {
        writeln!(out, "{}", table(&rows))?;
    }
    out.flush()?;
    ensure!(failed == 0, "{failed} of the bridges were not cleared, and will hand their answers out again");
    Ok(())
}

fn table(rows: &[Vec<Cell>]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    match rows {
        [] => return "The cache has no such entries.".into(),
        [stats] if stats[0].0 == "dir" => table.add_rows(stats.iter().map(|Cell(name, _, text)| [name, text.as_str()])),
        [first, ..] => {
            table.set_header(first.iter().map(|Cell(name, ..)| name.trim_end_matches("_seconds")));
            table.add_rows(rows.iter().map(|row| row.iter().map(|Cell(.., text)| text)))
        }
    };
    table.trim_fmt()
}

fn cache(config: &Config) -> Cache {
    Cache::new(&config.cache.dir, config.cache.max_size.as_u64())
}

fn stats(config: &Config) -> Result<Vec<Cell>> {
    let cache = cache(config);
    let (stored, counts) = (cache.stored()?, cache.counts()?);
    let saved = counts.hits.saturating_add(counts.waits);
    let hit_rate = saved as f64 / saved.saturating_add(counts.misses).max(1) as f64;
    Ok(vec![
        Cell::plain("dir", config.cache.dir.display().to_string()),
        Cell::plain("entries", stored.len()),
        Cell::bytes("size", stored.iter().map(|file| file.size).sum()),
        Cell::bytes("max_size", config.cache.max_size.as_u64()),
        Cell::plain("hits", counts.hits),
        Cell::plain("waits", counts.waits),
        Cell::plain("misses", counts.misses),
        Cell::plain("errors", counts.errors),
        Cell("hit_rate", json!(hit_rate), format!("{:.1}%", hit_rate * 100.0)),
        Cell::plain("searches", counts.searches),
        Cell::plain("searches_saved", saved),
        Cell::bytes("bytes_fetched", counts.bytes_fetched),
        Cell::bytes("bytes_sent", counts.bytes_sent),
        Cell::bytes("bytes_saved", counts.bytes_whole.saturating_sub(counts.bytes_fetched)),
        Cell::plain("misplaced_lookups", counts.misplaced_lookups),
    ])
}

fn list(config: &Config, source: Option<&str>) -> Result<Vec<Vec<Cell>>> {
    let rows = cache(config).stored()?.into_iter().filter_map(|stored| {
        let entry = stored.read().ok().filter(|entry| source.is_none_or(|source| entry.key().source == source))?;
        let (key, search) = (entry.key(), &entry.key().search);
        let kind = match key.holds {
            _ if stored.is_snapshot(&entry) => "snapshot",
            Holds::Memo => "memo",
            _ if matches!(key.collect, Collect::Summary { .. }) => "summary",
            _ if matches!(key.collect, Collect::Counts(_)) => "counts",
            _ if matches!(key.collect, Collect::Page(..)) => "page",
            _ if key.collect == Collect::Suggestions => "suggestions",
            Holds::Search { .. } => "search",
            Holds::Shard(_) => "shard",
        };
        Some(vec![
            Cell::plain("source", &*key.source),
            Cell::plain("query", &*search.query),
            Cell::bound("since", search.window.start()),
            Cell::bound("until", search.window.end()),
            Cell::plain("top", if let Collect::Top(top) = key.collect { Some(top) } else { None }),
            Cell::plain("scored", key.collect.needs_scores()),
            Cell::plain("kind", kind),
            Cell::plain("shard", key.holds.shard()),
            Cell::plain(
                "ids",
                if ["summary", "counts", "page", "memo"].contains(&kind) {
                    entry.meta().whole.ids
                } else {
                    entry.ids()
                },
            ),
            Cell::bytes("size", stored.size),
            Cell::age("age_seconds", entry.stamp().checked),
            Cell::age("unused_seconds", stored.last_use),
        ])
    });
    let rows: Vec<_> = rows.collect();
    source.filter(|_| rows.is_empty()).map(|name| config.source(name)).transpose()?;
    Ok(rows)
}

/// Gives a row for each cache, and the number of bridges that failed.
fn clear(config: &Config, selection: &Selection, local: bool) -> Result<(Vec<Vec<Cell>>, usize)> {
    let row = |location: &str, removed: Option<usize>, note: &str| {
        let cleared = Cell::plain("cleared", removed.is_some());
        vec![Cell::plain("cache", location), cleared, Cell::plain("entries", removed), Cell::plain("note", note)]
    };
    let (mut rows, mut failed, bridges) = (Vec::new(), 0, Bridges::of(config));
    // The bridges go first, or a request in between would bring an old answer back.
    for (bridges, url) in bridges.iter().flat_map(|bridges| bridges.urls().iter().map(move |url| (bridges, url))) {
        rows.push(match (!local).then(|| bridges.clear(url, selection)) {
            None => row(url.as_str(), None, "this bridge was left alone"),
            Some(Ok(removed)) => row(url.as_str(), Some(removed), "a bridge"),
            Some(Err(error)) => {
                failed += 1;
                row(url.as_str(), None, &log::describe(&error))
            }
        });
    }
    let removed = cache(config).clear(selection.source.as_deref(), selection.query.as_deref())?;
    // Entries of a source that is gone can still be cleared, but a misspelled name should not look like success.
    if let Some(name) = selection.source.as_ref().filter(|_| removed == 0) {
        config.source(name)?;
    }
    let note =
        if bridges.is_some() { "other hosts keep theirs until they expire" } else { "no bridges are configured" };
    rows.push(row("this host", Some(removed), note));
    Ok((rows, failed))
}
