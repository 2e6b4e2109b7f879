//! Counts and pages as the tuples that ClickHouse is given, each as a Native column of one row.

use anyhow::Result;
use byteorder::{LE, WriteBytesExt};

use super::cursor::{Cursor, Endings};
use crate::answer::Page;
use crate::config::Source;
use crate::engine::Group;
use crate::filter;
use crate::id::write_text;
use crate::request::Order;

/// The default value, which ClickHouse takes while it only works out types, is no real answer.
pub(super) const COUNTS_TYPE: &str = "Tuple(error String, is_real UInt8, \
    groups Array(Tuple(time Nullable(Int64), keys Array(Nullable(String)), count UInt64)))";

/// `if_short` is the error for a page that has too few rows, or empty if that is as it should be.
pub(super) fn page_type(source: &Source) -> String {
    let paging =
        "endings String, spans Array(Tuple(UInt32, UInt32)), begun Array(UInt32), shown Array(Tuple(UInt64, UInt64))";
    let rows = filter::page::fields(source).join(", ");
    format!("Tuple(if_short String, {rows}, scores Array(Float32), has_more UInt8, {paging})")
}

pub(crate) fn encode_counts(groups: Option<Vec<(Group, u64)>>, error: &str) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    write_text(error.as_bytes(), &mut out);
    out.push(groups.is_some().into());
    let groups = groups.unwrap_or_default();
    let (times, keys) = (groups.iter().map(|(group, _)| group.0), groups.iter().flat_map(|(group, _)| &group.1));
    out.write_u64::<LE>(groups.len() as u64)?;
    // Native has a column's NULLs before its values, and the ends of its arrays before their elements.
    out.extend(times.clone().map(|time| u8::from(time.is_none())));
    out.extend(times.flat_map(|time| time.unwrap_or_default().to_le_bytes()));
    out.extend(groups.iter().zip(1..).flat_map(|((group, _), number)| (number * group.1.len() as u64).to_le_bytes()));
    out.extend(keys.clone().map(|key| u8::from(key.is_none())));
    keys.for_each(|key| write_text(key.as_deref().unwrap_or_default().as_bytes(), &mut out));
    out.extend(groups.iter().flat_map(|(_, count)| count.to_le_bytes()));
    Ok(out)
}

/// The hits that follow a cursor.
pub(crate) struct Leaf<'a> {
    pub(crate) page: Page,
    pub(crate) cursor: Cursor<'a>,
    /// Whether the engine may have further hits.
    pub(crate) has_more: bool,
    /// Whether the view will say where its page ends.
    pub(crate) is_paged: bool,
}

pub(crate) fn encode_page(source: &Source, leaf: Option<Leaf>, if_short: &str) -> Result<Vec<u8>> {
    let (mut out, blank) = (Vec::new(), Cursor::read("", false)?);
    write_text(if_short.as_bytes(), &mut out);
    let Leaf { page, cursor, has_more, is_paged } =
        leaf.unwrap_or(Leaf { page: Page::default(), cursor: blank, has_more: false, is_paged: false });
    filter::page::encode(source, &page, &mut out)?;
    let scored = if cursor.order == Order::Best { &page.hits[..] } else { &[] };
    out.write_u64::<LE>(scored.len() as u64)?;
    out.extend(scored.iter().flat_map(|hit| hit.merit.score().to_le_bytes()));
    out.push(has_more.into());

    let Endings { text, spans } = if is_paged { cursor.endings(&page.hits) } else { Endings::default() };
    write_text(text.as_bytes(), &mut out);
    out.write_u64::<LE>(spans.len() as u64)?;
    out.extend(spans.iter().map(|span| span.0).chain(spans.iter().map(|span| span.1)).flat_map(u32::to_le_bytes));
    // The ranks of the hits that an earlier page has begun with, and how far it got with each.
    let begun = (1u32..).zip(&page.hits).filter_map(|(rank, hit)| Some((rank, cursor.last_shown(hit)?)));
    let (ranks, shown): (Vec<_>, Vec<_>) = begun.unzip();
    out.write_u64::<LE>(ranks.len() as u64)?;
    out.extend(ranks.into_iter().flat_map(u32::to_le_bytes));
    out.write_u64::<LE>(shown.len() as u64)?;
    out.extend(shown.iter().map(|copy| copy.0).chain(shown.iter().map(|copy| copy.1)).flat_map(u64::to_le_bytes));
    Ok(out)
}
