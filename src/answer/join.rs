//! Making one entry of the answers of several searches.

use anyhow::Result;

use super::claims::Claim;
use super::sorter::Sorter;
use super::{Answer, Call};
use crate::cache::{Draft, Size, Stamp, Summary};
use crate::config::Layout;
use crate::rows::Rows;

/// Fills `claim` with one section, which has each id of `parts` once.
pub(super) fn union(call: &Call, parts: &[Answer], claim: &mut Claim) -> Result<()> {
    let (summary, stamp) = sum_up(call, parts)?;
    write_sections(call, &[parts.iter().flat_map(|part| &part.rows).collect()], claim.draft())?;
    claim.publish(call, summary, stamp)
}

/// Fills `claim` with a section for each shard. Each of `parts` must have all sections of its search.
pub(super) fn snapshot(call: &Call, parts: &[Answer], claim: &mut Claim) -> Result<()> {
    let (summary, stamp) = sum_up(call, parts)?;
    write_snapshot(call, parts, claim.draft())?;
    claim.publish(call, summary, stamp)
}

pub(super) fn write_snapshot(call: &Call, parts: &[Answer], draft: &Draft) -> Result<()> {
    let mut sections = vec![Vec::new(); call.source.snapshot_sections()];
    let (is_per_shard, count) = (matches!(call.source.layout(), Layout::PerShard), sections.len());
    for (number, part) in parts.iter().enumerate() {
        for (section, rows) in part.rows.iter().enumerate() {
            // Searchers come in the order of their shards, and each has as many parts as the others.
            sections[if is_per_shard { number * count / parts.len() } else { section }].push(rows);
        }
    }
    write_sections(call, &sections, draft)
}

/// The size of the whole answer, and a stamp that is as old as its oldest part.
pub(super) fn sum_up(call: &Call, parts: &[Answer]) -> Result<(Summary, Stamp)> {
    let whole = parts.iter().fold(Size::default(), |sum, part| sum + part.summary.whole);
    call.source.check_size(whole.ids)?;
    let mut stamp = Stamp::now();
    for part in parts {
        stamp.oldest = stamp.oldest.min(part.stamp.oldest);
        if !part.summary.settled || call.source.settled.is_none() {
            stamp.checked = stamp.checked.min(part.stamp.checked);
        }
    }
    Ok((Summary { whole, ..Summary::default() }, stamp))
}

fn write_sections(call: &Call, sections: &[Vec<&Rows>], draft: &Draft) -> Result<()> {
    for (section, runs) in sections.iter().enumerate() {
        if let [only] = runs[..] {
            draft.write(section, &only.bytes, only.count)?;
            continue;
        }
        let (sorter, shape) = (Sorter::new(&call.host.cache, &call.source, 1), call.source.id_shape());
        runs.iter().flat_map(|rows| rows.chunks(shape, 1 << 16)).try_for_each(|rows| sorter.extend(0, &rows.bytes))?;
        sorter.finish(|_| (draft, section))?;
    }
    Ok(())
}
