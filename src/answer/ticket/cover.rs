//! The part of a ticket that says where the matches lie in the table's order.
//!
//! It is a set of cells: values of the source's `cover` columns, and a bucket of time. Every match lies in a cell.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use byteorder::{LE, WriteBytesExt};

use crate::answer::Call;
use crate::config::CoverSettings;
use crate::engine::{self, Cover, CoverRequest, Engine, Search, Sink};
use crate::request::Delivery;

/// The most cells that an engine is asked for. Each costs ClickHouse some microseconds of planning.
const MAX_CELLS: usize = 512;
/// Buckets are widened until there are no more than this, or than two for each of the engine's cells.
const FEW_CELLS: usize = 128;

/// Runs one of the searches of `call`. If that search is a ticket's whole answer, the engine is asked for the cover too.
pub(in crate::answer) fn search(call: &Call, engine: &dyn Engine, search: &Search, sink: &Sink) -> Result<()> {
    let (cover, request) = (&call.source.cover, &call.request);
    let is_whole = search.window == request.question.window && !call.source.engine.is_per_shard();
    if request.delivery != Delivery::Ticket || cover.columns.is_empty() || !is_whole {
        return engine.search(search, sink);
    }
    let (fields, time) = (cover.fields(), cover.time.as_ref().map(|time| time.in_engine()));
    let finest = CoverRequest { fields: &fields, time: time.as_ref(), limit: MAX_CELLS };
    *call.found_cover.lock().unwrap() = engine.search_with_cover(search, sink, &finest)?;
    Ok(())
}

/// Without cells it rules nothing out.
#[derive(Default)]
pub(super) struct Cells {
    /// How many of the leading value columns the cells tell apart.
    level: usize,
    /// The width of a bucket of time, in the units of the sorting key.
    step: i64,
    cells: BTreeSet<(Vec<Vec<u8>>, i64)>,
}

impl Cells {
    /// Asks the engine. Its index is no older than it was for the ids, so each of those that still matches is covered.
    pub(super) fn find(call: &Call) -> Result<Self> {
        let (source, question) = (&call.source, &call.request.question);
        let search = Search { query: &question.query, fields: &question.fields, window: question.window, step: None };
        let (fields, time) = (source.cover.fields(), source.cover.time.as_ref().map(|time| time.in_engine()));
        let _permit = call.host.cache.search_permit(call.host.limits.searches.get(), call.deadline)?;
        'levels: for level in source.cover.levels() {
            let (request, mut found) =
                (CoverRequest { fields: &fields[..level], time: time.as_ref(), limit: MAX_CELLS }, Vec::new());
            for settings in source.searchers() {
                let ask = || (call.host.connect)(&settings, call.deadline)?.cover(&search, &request);
                let found_already = call.found_cover.lock().unwrap().take();
                match without_mended_text(found_already.map_or_else(ask, Ok)?) {
                    Cover::Cells(cells) if found.len() + cells.len() <= 4 * MAX_CELLS => found.extend(cells),
                    Cover::Cells(_) | Cover::TooMany => continue 'levels,
                    // A column that some matches lack may be one that the next level does without.
                    Cover::Unproved(_) if level > 1 || level == 1 && time.is_some() => continue 'levels,
                    Cover::Unproved(cause) => bail!(cause),
                }
            }
            return Self::of(&source.cover, level, found);
        }
        Ok(Self::default())
    }

    fn of(settings: &CoverSettings, level: usize, found: Vec<engine::Cell>) -> Result<Self> {
        let keys = |cell: &engine::Cell| match &settings.time {
            Some(time) => cell.seconds.as_ref().and_then(|seconds| time.keys(seconds)),
            None => Some(0..=0),
        };
        let keys: Vec<_> =
            found.iter().map(keys).collect::<Option<_>>().context("a match's time is not from 1970 to 2106")?;
        let count =
            |step: i64| keys.iter().map(|keys| (keys.end() / step - keys.start() / step + 1) as u128).sum::<u128>();
        let mut step = settings.time.as_ref().map_or(1, |time| time.least_step());
        while count(step) > FEW_CELLS.max(2 * found.len()) as u128 {
            step = step.saturating_mul(2);
        }
        let buckets = |(cell, keys): (engine::Cell, std::ops::RangeInclusive<i64>)| {
            (keys.start() / step..=keys.end() / step).map(move |bucket| (cell.values.clone(), bucket))
        };
        Ok(Self { level, step, cells: found.into_iter().zip(keys).flat_map(buckets).collect() })
    }

    /// The names and types of its parts of the ticket.
    pub(super) fn parts(settings: &CoverSettings) -> Vec<String> {
        let cells = settings.levels().into_iter().map(|level| {
            let values = settings.values[..level].iter().map(|(_, field)| field.id_type.sql_type());
            match &values.chain(settings.time.iter().map(|_| "Int64".to_owned())).collect::<Vec<_>>()[..] {
                [only] => format!("cells{level} Array({only})"),
                types => format!("cells{level} Array(Tuple({}))", types.join(", ")),
            }
        });
        settings.time.iter().map(|_| "step Int64".to_owned()).chain(cells).collect()
    }

    pub(super) fn encode(&self, settings: &CoverSettings, out: &mut Vec<u8>) -> Result<()> {
        if settings.time.is_some() {
            out.write_i64::<LE>(self.step.max(1))?;
        }
        for level in settings.levels() {
            let cells = || self.cells.iter().filter(|_| level == self.level);
            out.write_u64::<LE>(cells().count() as u64)?;
            // Native has each element of the tuples as a column of its own.
            (0..level).for_each(|column| cells().for_each(|(values, _)| out.extend_from_slice(&values[column])));
            cells().filter(|_| settings.time.is_some()).try_for_each(|(_, bucket)| out.write_i64::<LE>(*bucket))?;
        }
        Ok(())
    }
}

/// No engine holds bytes that are not UTF-8. They reach it as the replacement character, which no row has.
fn without_mended_text(cover: Cover) -> Cover {
    let is_mended = |value: &Vec<u8>| value.windows(3).any(|bytes| bytes == "\u{fffd}".as_bytes());
    match &cover {
        Cover::Cells(cells) if cells.iter().flat_map(|cell| &cell.values).any(is_mended) => {
            Cover::Unproved("a match has a value that is not UTF-8 in the table".into())
        }
        _ => cover,
    }
}
