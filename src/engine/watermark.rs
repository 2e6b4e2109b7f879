//! The watermark of a followed index: the time before which it has every row.
//!
//! On a search server, several followers may each copy some ClickHouse shards, so each shard has a watermark of its own.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// What a follower records for each of its shards at the end of a round.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Watermark {
    /// The index holds every row that was inserted into the shard before this time.
    pub(crate) until: SystemTime,
    /// How many shards the table has.
    pub(crate) shards: u32,
    /// The table as the round found it. Only a source whose searches check the table has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) fingerprint: Option<Fingerprint>,
    /// It is left out for an index that never has parity: one of Quickwit, or one that an earlier release began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) parity: Option<Parity>,
}

/// An index has *parity* while no row has more documents than one, and no replaced row still has its old document. Only
/// then is a count of documents a count of rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Parity {
    /// Since when it has held without a break, in nanoseconds. `None` while a round is replacing documents.
    pub(crate) since: Option<u64>,
    /// The ClickHouse type of each field's column.
    pub(crate) types: BTreeMap<String, String>,
    /// The time zone of the server, for the times whose type names none.
    pub(crate) zone: String,
}

/// The state of a table on all its servers, from which a search can tell whether the index is current.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    /// Where the table lies, as JSON that only the follower's code reads.
    pub(crate) place: String,
    /// A hash of the table's definition and parts on each server. It is left out unless the index holds exactly that state.
    pub(crate) digest: Option<u64>,
    /// The time on each server's own clock, in microseconds, by a hash of the server's name.
    pub(crate) clocks: BTreeMap<u64, i64>,
}

impl Watermark {
    /// Records that the documents are no longer as the round left them.
    pub(super) fn outdate(&mut self) {
        self.fingerprint.iter_mut().for_each(|fingerprint| fingerprint.digest = None);
    }

    /// Records that the index is about to lose its parity, and says whether it had any.
    pub(super) fn break_parity(&mut self) -> bool {
        self.outdate();
        self.parity.as_mut().and_then(|parity| parity.since.take()).is_some()
    }

    /// The watermark to save after `last`, given the one of a round that has `ended`, if any has.
    pub(super) fn next(last: Option<Self>, ended: Option<Self>) -> Option<Self> {
        let Some(mut next) = ended else { return last };
        let unbroken = last.and_then(|last| last.parity?.since);
        next.parity.iter_mut().for_each(|parity| parity.since = unbroken.or(parity.since));
        Some(next)
    }
}

/// How current a followed index is, once its first copy has ended.
pub(crate) struct Followed {
    /// One for each shard, or one for all.
    pub(crate) watermarks: Vec<Watermark>,
    /// A number that changes whenever the documents do.
    pub(crate) version: u64,
    /// Whether some shard is known to have no follower at work.
    pub(crate) is_abandoned: bool,
}

impl Followed {
    /// The index holds every row that was inserted before this time.
    pub(crate) fn until(&self) -> SystemTime {
        self.watermarks.iter().map(|watermark| watermark.until).min().expect("a table has a shard")
    }
}

/// The follower's notes on what it has copied, by shard, and the [version](Followed::version) that they describe.
pub(crate) type Notes = (BTreeMap<u32, String>, u64);

/// The record of every shard, or `None` while one has no watermark. `read` gives those of a range of shards.
pub(super) fn of_all_shards<T>(
    read: impl Fn(RangeInclusive<u32>) -> Result<Vec<Option<(Watermark, T)>>>,
) -> Result<Option<(Vec<Watermark>, Vec<T>)>> {
    let (mut all, mut shards) = (Vec::new(), 1);
    // One follower may know of a new shard before the others do.
    while all.len() < shards as usize {
        let records = read(all.len() as u32 + 1..=shards)?;
        anyhow::ensure!(
            all.len() + records.len() == shards as usize,
            "the engine's reply does not say for each shard how current the index is"
        );
        for record in records {
            let Some(record) = record else { return Ok(None) };
            shards = shards.max(record.0.shards);
            all.push(record);
        }
    }
    Ok(Some(all.into_iter().unzip()))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn every_shard_that_any_record_knows_of_counts() {
        let at = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
        let least = |records: &[(u64, u32)]| {
            let record = |shard: u32| {
                let &(time, shards) = records.get(shard as usize - 1)?;
                Some((Watermark { until: at(time), shards, fingerprint: None, parity: None }, ()))
            };
            let (watermarks, _) = of_all_shards(|shards| Ok(shards.map(record).collect())).unwrap()?;
            Some(Followed { watermarks, version: 0, is_abandoned: false }.until())
        };
        assert_eq!(least(&[]), None);
        assert_eq!(least(&[(9, 2), (8, 2), (1, 3)]), Some(at(8)));
        assert_eq!(least(&[(9, 2), (8, 3), (7, 3)]), Some(at(7)));
        assert_eq!(least(&[(9, 2), (8, 3)]), None);
    }
}
