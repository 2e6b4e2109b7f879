//! The cover as a condition, by which ClickHouse skips granules of a table that is not sorted by its id.
//!
//! SQL gets a set of cells. Each has values of the source's `cover` columns and a bucket of time, and every match lies in one.

use std::collections::BTreeSet;

use anyhow::Result;
use byteorder::{LE, WriteBytesExt};

use super::{Filter, Operands, field};
use crate::answer::{Cells, Summary};
use crate::config::{CoverSettings, Source};
use crate::engine::Cell;
use crate::id::IdType;

/// Buckets are widened until there are no more than this, or than a number for each of the engine's cells.
const FEW_CELLS: usize = 128;

pub(super) struct Cover;

/// Without cells it rules nothing out.
#[derive(Default)]
struct Buckets<'a> {
    level: usize,
    /// The width of a bucket of time, in the units of the sorting key.
    step: i64,
    cells: BTreeSet<(&'a [Vec<u8>], i64)>,
}

impl<'a> Buckets<'a> {
    /// `None` if a time lies outside the years for which its value in the sorting key can be worked out.
    fn of(settings: &CoverSettings, Cells { level, cells }: &'a Cells, per_cell: usize) -> Option<Self> {
        let keys: Vec<_> = cells.iter().map(|cell| settings.time_keys(cell.seconds.as_ref())).collect::<Option<_>>()?;
        let count =
            |step: i64| keys.iter().map(|keys| (keys.end() / step - keys.start() / step + 1) as u128).sum::<u128>();
        let mut step = settings.time.as_ref().map_or(1, |time| time.least_step());
        while count(step) > FEW_CELLS.max(per_cell * cells.len()) as u128 {
            step = step.saturating_mul(2);
        }
        let buckets = |(cell, keys): (&'a Cell, std::ops::RangeInclusive<i64>)| {
            (keys.start() / step..=keys.end() / step).map(move |bucket| (&cell.values[..], bucket))
        };
        Some(Self { level: *level, step, cells: cells.iter().zip(keys).flat_map(buckets).collect() })
    }
}

impl Filter for Cover {
    fn fields(&self, Source { cover, .. }: &Source) -> Vec<String> {
        let cells = cover.levels().into_iter().map(|level| {
            let values = cover.values[..level].iter().map(|(_, field)| field.id_type.sql_type());
            match &values.chain(cover.time.iter().map(|_| "Int64".to_owned())).collect::<Vec<_>>()[..] {
                [only] => format!("cells{level} Array({only})"),
                types => format!("cells{level} Array(Tuple({}))", types.join(", ")),
            }
        });
        cover.time.iter().map(|_| "step Int64".to_owned()).chain(cells).collect()
    }

    fn encode(&self, source: &Source, summary: &Summary, _: &str, out: &mut Vec<u8>) -> Result<()> {
        encode(source, summary.cover.as_ref(), 2, out)
    }

    fn conditions(&self, source: &Source, row: &Operands) -> Vec<String> {
        if row.cover.is_empty() {
            return Vec::new();
        }
        let cover = condition(source, row.cover, row.summary);
        vec![
            // In a hint the cover only chooses granules, and costs nothing for each row. But under FINAL, a granule that
            // is read for another row's sake may hold the old version of a row whose new version was skipped.
            if source.cover.is_final { cover } else { format!("indexHint{cover}") },
            // Outside WHERE, an initiator and its shards give different names to a column that stands only in a hint, and
            // the query fails. A lambda is folded only after the names are given, so the columns are not read for this.
            format!("(arrayMap(clickwit_one -> 1, [1])[1] OR ignore({}))", row.cover.join(", ")),
        ]
    }
}

/// Writes the fields for `cells`, each of which becomes up to about `per_cell` buckets.
pub(super) fn encode(
    Source { cover, .. }: &Source,
    cells: Option<&Cells>,
    per_cell: usize,
    out: &mut Vec<u8>,
) -> Result<()> {
    let buckets = cells.and_then(|cells| Buckets::of(cover, cells, per_cell)).unwrap_or_default();
    if cover.time.is_some() {
        out.write_i64::<LE>(buckets.step.max(1))?;
    }
    for level in cover.levels() {
        let cells = || buckets.cells.iter().filter(|_| level == buckets.level);
        out.write_u64::<LE>(cells().count() as u64)?;
        // Native has each element of the tuples as a column of its own.
        (0..level).for_each(|column| cells().for_each(|(values, _)| out.extend_from_slice(&values[column])));
        cells().filter(|_| cover.time.is_some()).try_for_each(|(_, bucket)| out.write_i64::<LE>(*bucket))?;
    }
    Ok(())
}

/// The condition that holds for every match of a source with a cover, over the SQL for its `columns` and for the `summary`.
pub(crate) fn condition(source: &Source, columns: &[String], summary: &str) -> String {
    let (cover, step) = (&source.cover, field(summary, "step"));
    let value = |name: &str| {
        let index = cover.columns.iter().position(|listed| listed.column == name);
        columns[index.expect("the cover lists each of its columns")].as_str()
    };
    let values = cover.values.iter().map(|(name, field)| match field.id_type {
        IdType::Enum(_) => field.id_type.sql_value(&[value(name)]),
        _ => value(name).to_owned(),
    });
    let values: Vec<String> = values.collect();
    let in_cells = |level: usize, time: &[String]| {
        let (cells, cell) = (field(summary, &format!("cells{level}")), [&values[..level], time].concat().join(", "));
        format!("empty({cells}) OR ({cell}) IN {cells}")
    };
    let key = cover.time.as_ref().map(|time| time.key_sql(value(&time.column)));
    let bucket = key.as_ref().map(|key| format!("intDiv({key}, {step})"));
    let mut terms: Vec<String> = cover.levels().into_iter().map(|level| in_cells(level, bucket.as_slice())).collect();
    // Where a granule spans two values, its times have no bound, and `intDiv` then keeps ClickHouse from skipping it.
    if cover.time.as_ref().is_some_and(|time| time.least_step() == 1) && !values.is_empty() {
        terms.push(format!("{step} != 1 OR {}", in_cells(values.len(), key.as_slice())));
    }
    format!("(({}))", terms.join(")\n        AND ("))
}
