//! Telling that no change which the index lacks lies in a window of time, so that a search of that window need not wait.
//!
//! It asks what a round would ask, starting from the saved notes, and writes nothing. In any doubt the window is touched.

use std::collections::BTreeMap;

use anyhow::Result;

use super::layout::{Design, Layout};
use super::parts::{self, Part};
use super::progress::Note;
use super::replica::Replicas;
use super::span::Span;
use super::survey::{MAX_NAMED, Survey};
use crate::clickhouse::sql::literal;
use crate::config::Source;
use crate::window::Window;

/// Whether the index that `notes` describe has the same rows in `window` as the table.
pub(super) fn is_untouched(
    source: &Source,
    layout: &Layout,
    notes: &BTreeMap<u32, String>,
    window: Window,
) -> Result<bool> {
    let (wanted, window) = (Design::wanted(source, &layout.table)?, Span::of(window));
    let design = match source.engine.served(&wanted.schema, source.timeout)?.filter(|served| served.is_outdated) {
        Some(served) => Design::served(source, &layout.table, &served),
        None => Some(wanted),
    };
    let (Some(Design { fields, times: Some(times), .. }), Some(column)) = (&design, &source.engine.time_field) else {
        return Ok(false);
    };
    let (count, table) = (layout.table.weights.len() as u32, &layout.table.local());
    for shard in 1..=notes.keys().copied().fold(count, u32::max) {
        let Some(note) = notes.get(&shard).map(|text| Note::read(text)).transpose()? else { return Ok(false) };
        // A shard that has left the cluster has no rows any more.
        let gone = note.parts.iter().map(Part::times).filter(|_| shard > count);
        let glimpsed = note.glimpsed.iter().map(Part::times);
        if note.times.as_ref() != Some(times)
            || gone.chain(glimpsed).chain(note.pending).any(|span| span.overlaps(window))
        {
            return Ok(false);
        }
        if shard <= count {
            let own = layout.nodes.iter().filter(|node| node.shard == shard);
            let choice = Replicas::default().choose(own, &note.replica, table, fields)?;
            let survey = Survey { node: &choice.node, table, facts: &choice.facts, fields };
            let window = if choice.facts.folds_across(column) { Span::ALL } else { window };
            if choice.delay.is_some_and(|delay| delay > 0) || touches(survey, note.parts, times, window)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Whether a row in `window` has come, changed or gone since the table had the `known` parts.
fn touches(survey: Survey, known: Vec<Part>, times: &str, window: Span) -> Result<bool> {
    let (mut known, mut listing) = (parts::known(known), survey.list()?.parts);
    let before = known.clone();
    let changes = survey.changes(&mut known, &listing)?;
    let (mut kept, mut unseen) = (Vec::from_iter(changes.same.iter().map(Part::key)), Vec::new());
    for (part, sources) in &changes.new {
        let is_plain_merge = !sources.is_empty() && !survey.facts.merges_change_values();
        let census = if is_plain_merge { survey.census(part, sources)? } else { None };
        let census = census.filter(|census| census.lost_nothing && census.is_numbered);
        kept.extend(sources.iter().map(Part::key).filter(|_| census.is_some()));
        let rows = census.map_or("1".to_owned(), |census| census.unseen.1);
        unseen.push(format!("_part = {} AND {rows}", literal(&part.name)));
    }
    kept.sort_unstable();
    if before.iter().any(|(key, part)| kept.binary_search(key).is_err() && part.times().overlaps(window)) {
        return Ok(true);
    }
    for unseen in unseen.chunks(MAX_NAMED / 10) {
        let any_row = format!(
            "SELECT toUInt8(1) AS clickwit_row FROM {} WHERE ({})
                 AND arrayExists(clickwit_time -> clickwit_time BETWEEN {} AND {}, {times}) LIMIT 1",
            survey.table.sql_name(),
            unseen.join(" OR "),
            window.0,
            window.1
        );
        if !survey.node.rows::<u8>(&any_row)?.is_empty() {
            return Ok(true);
        }
    }
    // A part that is merged away gives no rows and no error.
    listing = survey.list()?.parts;
    Ok(changes.new.iter().any(|(part, _)| listing.iter().all(|listed| listed.name != part.name)))
}
