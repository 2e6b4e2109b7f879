//! The range in which many integer ids lie. A lookup cannot skip granules of a table that is sorted by the id, but this can.

use anyhow::Result;

use super::{Filter, Operands, field, lookup};
use crate::answer::{Summary, widest_id_range};
use crate::config::Source;

pub(super) struct Range;

impl Filter for Range {
    fn fields(&self, source: &Source) -> Vec<String> {
        let id = source.id_type().sql_type();
        Vec::from_iter(widest_id_range(source.id_type()).map(|_| format!("low {id}, high {id}")))
    }

    fn encode(&self, source: &Source, summary: &Summary, _: &str, out: &mut Vec<u8>) -> Result<()> {
        if let Some((widest, len)) = widest_id_range(source.id_type()).zip(source.id_type().width()) {
            let (low, high) = summary.id_range.unwrap_or(widest);
            [low, high].iter().for_each(|bound| out.extend_from_slice(&bound.to_le_bytes()[..len]));
        }
        Ok(())
    }

    fn conditions(&self, source: &Source, &Operands { summary, id, .. }: &Operands) -> Vec<String> {
        let ([low, high], is_spared) = (["low", "high"].map(|name| field(summary, name)), lookup::is_spared(summary));
        Vec::from_iter(
            widest_id_range(source.id_type()).map(|_| format!("({is_spared} OR {id} BETWEEN {low} AND {high})")),
        )
    }
}
