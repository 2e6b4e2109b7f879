//! Checks that the index is in step with the table: by the columns that `follow` copies, by the id, and by counting both.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use anyhow::Result;
use jiff::Timestamp;

use super::nodes::STRICT;
use super::report::Report;
use crate::clickhouse::server::Server;
use crate::clickhouse::sql::identifier;
use crate::clickhouse::table::{Column, Table, folds_rows, is_date_time};
use crate::config::Source;
use crate::deadline::Deadline;
use crate::engine::Backend;
use crate::follow::{IdFlaw, id_flaw};
use crate::request::Search;
use crate::window::Window;

/// A larger table is compared only in its latest rows, since every id of them is read from the engine.
const MAX_ROWS: u64 = 10_000_000;
/// Rows are compared in periods, whose boundaries lie this many seconds back: a minute, an hour, a day and a week.
const AGES: [u32; 4] = [60, 3600, 86_400, 7 * 86_400];

/// Checks that the table has what the follower copies, that its id can work, and that the index lacks no rows.
pub(super) fn check(report: &Report, server: &Server, source: &Source, table: &Table) {
    // A host that only asks bridges cannot see the index.
    if !source.engine.is_reachable() {
        return;
    }
    let mend = "make the source's `follow` name the table's columns, then restart `clickwit follow`";
    if source.follow.is_some() && report.need("follow", mend, crate::follow::check(source, table)).is_none() {
        return;
    }
    // The check of the engine has reported it if the index cannot be read.
    if source.follow.is_some() && crate::follow::is_outdated(source, table).unwrap_or(false) {
        let finding =
            "the index has other columns, analysis or format than the source asks for, and searches go by the index";
        report.warn(
            "columns",
            finding,
            &format!("start or restart `clickwit follow {}`, and let it end the rebuild", source.name),
        );
    }
    match id_flaw(server, source, table) {
        Ok(None) => report.ok("id", "it is the same at each reading, and tells the sampled rows apart"),
        Ok(Some(IdFlaw { finding, remedy, is_fault: true })) => report.fault("id", &finding, &remedy),
        Ok(Some(IdFlaw { finding, remedy, .. })) => {
            report.note("id", &format!("{finding}. If that is not meant, {remedy}"))
        }
        Err(error) => report.note("id", &format!("it cannot be tested: {error:#}")),
    }
    if source.engine.filter.is_some() {
        report.note("counts", "they are not compared, since the source's `filter` leaves documents out");
    } else if let Err(error) = compare(report, server, source, table) {
        report.note("counts", &format!("they cannot be compared: {error:#}"));
    }
}

fn compare(report: &Report, server: &Server, source: &Source, table: &Table) -> Result<()> {
    let is_time = |name: &&String| {
        let value_type = table.column(name).ok().and_then(Column::value_type);
        value_type.is_some_and(|own| is_date_time(own.remove_simple_aggregate_function()))
    };
    let time = source.engine.time_field.as_ref().filter(is_time).map(|name| identifier(name));
    let now = UNIX_EPOCH.elapsed()?.as_secs() as u32;
    // A bound of 0 leaves that end of a period open.
    let ends = Vec::from_iter([0].into_iter().chain(AGES.map(|age| now - age)));
    let periods = ends.iter().zip(ends.iter().skip(1).chain([&0])).map(|(&until, &since)| Window { since, until });
    let windows = if time.is_some() { periods.collect() } else { vec![Window::default()] };

    let is_followed = source.follow.is_some();
    // Only a followed index has one document for each row, and Quickwit keeps those of rows that are gone.
    let is_exact = is_followed && !matches!(source.engine.backend, Backend::Quickwit(_));
    let is_final = is_followed && folds_rows(&table.local_engine(server)?);
    let from = format!("{}{}", table.definition.sql_name(), if is_final { " FINAL" } else { "" });
    let (mut compared, mut short, mut surplus) = (0, Vec::new(), Vec::new());
    for window in windows {
        let bounds = [(">=", window.since), ("<", window.until)].into_iter().filter(|&(_, second)| second > 0);
        let bounds = time
            .iter()
            .flat_map(|time| bounds.clone().map(move |(sign, at)| format!(" AND {time} {sign} toDateTime({at})")));
        let condition = String::from_iter(["1".to_owned()].into_iter().chain(bounds));
        let id = Vec::from_iter(source.id_type().names(&source.id_column).map(identifier)).join(", ");
        let rows = server.one::<u64>(&format!("SELECT count() FROM {from} WHERE {condition} {STRICT}"))?;
        if compared + rows > MAX_ROWS {
            report.note(
                "counts",
                &format!("the {rows} rows {} are too many to compare, and so are older ones", period(window)?),
            );
            break;
        }
        compared += rows;
        let found = if rows > 0 || is_exact { documents(source, window)? } else { 0 };
        if is_exact && found > rows {
            surplus.push(format!("{found} documents for the {rows} rows {}", period(window)?));
        }
        // Rows that share an id may have one document.
        let ids =
            || server.one::<u64>(&format!("SELECT toUInt64(uniqExact({id})) FROM {from} WHERE {condition} {STRICT}"));
        let wanted = if found < rows { ids()? } else { 0 };
        if found < wanted {
            short.push(format!("{} of {wanted} ids {}", wanted - found, period(window)?));
        }
    }
    let again = "if the table was changing, try again; if that stays, remove the index and restart `clickwit follow`";
    if !surplus.is_empty() {
        report.warn("counts", &format!("the index has {}", surplus.join("; ")), again);
    }
    if short.is_empty() && surplus.is_empty() {
        report.ok("counts", &format!("the index has enough documents for the {compared} rows that were compared"));
    } else if !short.is_empty() {
        let fill = "no search finds those rows: index them, or let `clickwit follow` keep an index current";
        let advice = if is_followed { again } else { fill };
        report.warn("counts", &format!("the index lacks at least {}", short.join("; ")), advice);
    }
    Ok(())
}

fn period(window: Window) -> Result<String> {
    let at = |second: u32| Timestamp::from_second(second.into());
    Ok(match (window.since, window.until) {
        (0, 0) => "of the table".to_owned(),
        (since, 0) => format!("since {}, which may still be on their way", at(since)?),
        (0, until) => format!("before {}", at(until)?),
        (since, until) => format!("from {} to {}", at(since)?, at(until)?),
    })
}

/// Counts the ids that the engine has for `window`. An engine may repeat ids, so the count can be too high, but not too
/// low.
fn documents(source: &Source, window: Window) -> Result<u64> {
    let (count, search) = (AtomicU64::new(0), Search::new("*", window));
    for settings in source.searchers() {
        settings.connect(Deadline::after(source.timeout))?.ids(&search, &|batch| {
            count.fetch_add(source.id_type().split(&batch.ids).count() as u64, Relaxed);
            Ok(())
        })?;
    }
    Ok(count.into_inner())
}
