//! A few matches: the summary lists their ids, and the condition is a plain `IN`.

use anyhow::Result;
use byteorder::{LE, WriteBytesExt};

use super::{Filter, Operands, field};
use crate::answer::Summary;
use crate::config::Source;

pub(super) struct List;

impl Filter for List {
    fn fields(&self, source: &Source) -> Vec<String> {
        vec!["listed UInt8".into(), format!("ids Array({})", source.id_type().sql_type())]
    }

    fn encode(&self, source: &Source, summary: &Summary, _: &str, out: &mut Vec<u8>) -> Result<()> {
        // The other filters stand back unless this is 0, and this one does unless it is 1.
        out.push(if summary.admits_all { 2 } else { summary.is_listed().into() });
        let ids = summary.listed_ids()?;
        out.write_u64::<LE>(source.id_type().split(&ids).count() as u64)?;
        out.extend(ids);
        Ok(())
    }

    fn conditions(&self, _: &Source, row: &Operands) -> Vec<String> {
        vec![format!("({} != 1 OR {} IN {})", field(row.summary, "listed"), row.id, field(row.summary, "ids"))]
    }
}
