//! `clickwit explain`: how a query is read, what the engine is sent for it, and where its matches lie.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::search::QueryArgs;
use crate::config::{Config, Source};
use crate::deadline::Deadline;
use crate::engine::{Cell, Cover};
use crate::query;
use crate::request::{Collect, Search};

/// Show how a query is understood, which words it looks for and what the engine is sent
///
/// If the source has a `cover`, the engine is also asked in which values of those columns the matches lie. Otherwise
/// no search is run.
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    asked: QueryArgs,
    /// The most lines of the cover, each of which is one combination of values and one range of times
    #[arg(long, value_name = "N", default_value = "512")]
    cover_limit: NonZeroUsize,
}

pub(super) fn run(Args { asked, cover_limit }: Args, config: &Path) -> Result<()> {
    let source = Config::load(config)?.source(&asked.source)?;
    let (settings, mut out) = (source.engine.for_shard(1), std::io::stdout().lock());
    let text = query::canonical(settings.syntax, &asked.text())?;
    match query::read(settings.syntax, &text)? {
        Some(tree) => {
            writeln!(out, "Query:\n  {tree}")?;
            query::dropped_backslash(&asked.text(), &tree)
                .iter()
                .try_for_each(|note| writeln!(out, "Note:\n  {note}"))?;
        }
        None => writeln!(out, "Query, in the engine's own syntax:\n  {text}")?,
    }
    ensure!(
        settings.is_reachable(),
        "the source has no `url` or `path` on this host: to see what the query means, run this on a bridge"
    );
    let search = Search::new(&text, asked.window.window()?);
    let explanation = settings.connect(Deadline::after(source.timeout))?.explain(&search)?;
    if !explanation.meaning.is_empty() {
        writeln!(out, "A row matches if:\n  {}", explanation.meaning.join("\n  "))?;
    }
    explanation.notes.iter().try_for_each(|note| writeln!(out, "Note:\n  {note}"))?;
    if !explanation.tokens.is_empty() {
        writeln!(out, "Tokens:")?;
    }
    for (term, tokens) in explanation.tokens {
        writeln!(out, "  {term} -> {}", if tokens.is_empty() { "no word".to_owned() } else { tokens.join(" ") })?;
    }
    if let Some(sent) = explanation.sent {
        writeln!(out, "Sent to {}:\n  {}", settings.name(), sent.replace('\n', "\n  "))?;
    }
    write_cover(&mut out, &source, &search, cover_limit.get())
}

/// Writes the cover by all of the source's `cover` columns. If there is none, it says why and tries fewer columns, as
/// a search does.
fn write_cover(out: &mut impl Write, source: &Source, search: &Search, limit: usize) -> Result<()> {
    let cover = &source.cover;
    'levels: for level in cover.levels() {
        let values = &cover.values[..level];
        let columns =
            values.iter().map(|(column, _)| &column[..]).chain(cover.time.iter().map(|time| &time.column[..]));
        writeln!(out, "Cover by {}:", columns.collect::<Vec<_>>().join(", "))?;
        let (request, mut cells) = (cover.request(level, limit), Vec::new());
        for settings in source.searchers() {
            let engine = settings.connect(Deadline::after(source.timeout))?;
            if let Err(cause) = engine.can_collect(&Collect::Cover(request.clone())) {
                writeln!(out, "  warning: {cause:#}")?;
            }
            let cause = match engine.cover(search, &request)? {
                Cover::Cells(found) => {
                    cells.extend(found);
                    continue;
                }
                Cover::TooMany => format!("the matches have more than {limit} combinations of values"),
                Cover::Unproved(cause) => cause,
            };
            writeln!(out, "  none, since {cause}")?;
            continue 'levels;
        }
        if cells.is_empty() {
            writeln!(out, "  empty, since nothing matches")?;
        }
        let at = |second: &i64| Timestamp::from_second(*second).map_or(second.to_string(), |time| time.to_string());
        for Cell { values, seconds } in cells {
            let values =
                request.fields.iter().zip(&values).map(|(field, value)| field.id_type.decode(value).to_string());
            let times = seconds.map(|seconds| format!("{} to {}", at(seconds.start()), at(seconds.end())));
            let line = values.map(|value| format!("{value:?}")).chain(times);
            writeln!(out, "  {}", line.collect::<Vec<_>>().join(", "))?;
        }
        break;
    }
    Ok(())
}
