//! Making one entry of the answers of several searches.

use anyhow::{Result, ensure};
use serde::Serialize;
use twox_hash::XxHash3_64;

use super::call::Call;
use super::claims::Claim;
use super::output::Answer;
use super::sorter::Sorter;
use crate::cache::{Draft, Meta, Size, Stamp};
use crate::config::Layout;
use crate::rows::{Rows, Shape};

/// Fills `claim` with one section, which has each row of `answers` once.
pub(super) fn union(call: &Call, answers: &[Answer], claim: &mut Claim) -> Result<()> {
    let (meta, stamp) = sum_up(call, answers)?;
    let runs: Vec<&Rows> = answers.iter().flat_map(|answer| &answer.rows).collect();
    write_section(call, &runs, claim.draft(), 0)?;
    claim.publish(call, meta, stamp)
}

/// Fills `claim` with a `table` that is made of `answers`.
pub(super) fn table(call: &Call, answers: &[Answer], table: &impl Serialize, claim: &mut Claim) -> Result<()> {
    let ((meta, stamp), table) = (sum_up(call, answers)?, serde_json::to_vec(table)?);
    claim.draft().write(0, &table, table.len() as u64)?;
    claim.publish(call, meta, stamp)
}

/// Writes the sections of a snapshot. Each of `answers` must have all sections of its search.
pub(super) fn write_by_shard(call: &Call, answers: &[Answer], draft: &Draft) -> Result<()> {
    let mut sections = vec![Vec::new(); call.source.snapshot_sections()];
    let (is_per_shard, count) = (matches!(call.source.layout(), Layout::PerShard), sections.len());
    for (number, answer) in answers.iter().enumerate() {
        for (section, rows) in answer.rows.iter().enumerate() {
            // Searchers come in the order of their shards, and each has as many slices as the others.
            sections[if is_per_shard { number * count / answers.len() } else { section % count }].push(rows);
        }
    }
    sections.iter().enumerate().try_for_each(|(section, runs)| write_section(call, runs, draft, section))
}

/// The size and digest of the whole answer, and a stamp that is as old as the oldest of `answers`.
pub(super) fn sum_up(call: &Call, answers: &[Answer]) -> Result<(Meta, Stamp)> {
    let whole = answers.iter().fold(Size::default(), |sum, answer| sum + answer.meta.whole);
    call.source.check_size(whole.ids)?;
    let digests = answers.iter().map(|answer| answer.meta.digest);
    let digest = digests.reduce(|sum, next| XxHash3_64::oneshot_with_seed(sum, &next.to_le_bytes()));
    let mut stamp = Stamp::now();
    for answer in answers {
        stamp.oldest = stamp.oldest.min(answer.stamp.oldest);
        if !answer.meta.settled || call.source.settled.is_none() {
            stamp.checked = stamp.checked.min(answer.stamp.checked);
        }
    }
    let version = call.current_version.get().copied();
    Ok((Meta { whole, digest: digest.unwrap_or_default(), version, ..Meta::default() }, stamp))
}

fn write_section(call: &Call, runs: &[&Rows], draft: &Draft, section: usize) -> Result<()> {
    if let [only] = runs {
        return draft.write(section, &only.bytes, only.count).map(drop);
    }
    let shape = call.request.collect.of_engine().shape(call.source.id_type());
    ensure!(matches!(shape, Shape::Ids(_)), "only ids can be joined from several shards or indexes");
    let sorter = Sorter::new(&call.host.cache, &call.source, 1);
    runs.iter().flat_map(|rows| rows.chunks(shape, 1 << 16)).try_for_each(|rows| sorter.extend(0, &rows.bytes))?;
    sorter.finish(|_| (draft, section)).map(drop)
}
