//! The few ids of a page as a condition: their list, and their cover without any widening.

use anyhow::Result;
use byteorder::{LE, WriteBytesExt};

use super::{Filter, Operands, cover, field};
use crate::answer::Page;
use crate::config::Source;

/// A cell of one second has three buckets, since an engine may round a time either way.
const BUCKETS_PER_CELL: usize = 4;

/// The name and type of each field that a page's tuple has for this.
pub(crate) fn fields(source: &Source) -> Vec<String> {
    [cover::Cover.fields(source), vec![format!("ids Array({})", source.id_type().sql_type())]].concat()
}

pub(crate) fn encode(source: &Source, page: &Page, out: &mut Vec<u8>) -> Result<()> {
    cover::encode(source, page.cover.as_ref(), BUCKETS_PER_CELL, out)?;
    out.write_u64::<LE>(page.hits.len() as u64)?;
    out.extend(page.hits.iter().flat_map(|hit| &hit.id));
    Ok(())
}

/// SQL that is true for the rows of the page's ids. Unless it `may_hint`, each row is tested for the cover too.
pub(crate) fn condition(source: &Source, row: &Operands, may_hint: bool) -> String {
    let cover = match cover::Cover.conditions(source, row).into_iter().next() {
        Some(_) if !may_hint => Some(cover::condition(source, row.cover, row.summary)),
        hint => hint,
    };
    Vec::from_iter([format!("{} IN {}", row.id, field(row.summary, "ids"))].into_iter().chain(cover)).join("\n    AND ")
}
