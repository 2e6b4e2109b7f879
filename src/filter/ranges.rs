//! The ranges in which many integer ids lie, by which ClickHouse skips granules of a table that is sorted by the id.

use anyhow::Result;
use byteorder::{LE, WriteBytesExt};

use super::lookup::SnapshotName;
use super::{Filter, Operands, field};
use crate::answer::{IdRanges, Summary};
use crate::config::Source;

pub(super) struct Ranges;

impl Filter for Ranges {
    fn fields(&self, source: &Source) -> Vec<String> {
        let id = source.id_type().sql_type();
        let fields = format!("low {id}, high {id}, width {id}, buckets Array({id})");
        Vec::from_iter(IdRanges::widest(source.id_type()).map(|_| fields))
    }

    fn encode(&self, source: &Source, summary: &Summary, _: &SnapshotName, out: &mut Vec<u8>) -> Result<()> {
        let Some((widest, len)) = IdRanges::widest(source.id_type()).zip(source.id_type().width()) else {
            return Ok(());
        };
        let IdRanges { low, high, width, buckets } = summary.id_ranges.as_ref().unwrap_or(&widest);
        [low, high, width].iter().for_each(|number| out.extend_from_slice(&number.to_le_bytes()[..len]));
        out.write_u64::<LE>(buckets.len() as u64)?;
        buckets.iter().for_each(|bucket| out.extend_from_slice(&bucket.to_le_bytes()[..len]));
        Ok(())
    }

    fn conditions(&self, source: &Source, &Operands { summary, id, .. }: &Operands) -> Vec<String> {
        if IdRanges::widest(source.id_type()).is_none() {
            return Vec::new();
        }
        let [listed, low, high, width, buckets] =
            ["listed", "low", "high", "width", "buckets"].map(|name| field(summary, name));
        vec![
            format!("({listed} OR {id} BETWEEN {low} AND {high})"),
            format!("indexHint(empty({buckets}) OR intDiv({id}, {width}) IN {buckets})"),
        ]
    }
}
