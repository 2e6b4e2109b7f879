//! The watermark of a followed index: the time before which it has every row.
//!
//! On a search server, several followers may each copy some ClickHouse shards, so each shard has a watermark of its own.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// What a follower records for each of its shards at the end of a round.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Watermark {
    /// The index holds every row that was inserted into the shard before this time.
    pub(crate) until: SystemTime,
    /// How many shards the table has.
    pub(crate) shards: u32,
}

/// The earliest watermark of all shards, or `None` while one has none. `read` gives those of a range of shards.
pub(super) fn earliest(
    read: impl Fn(RangeInclusive<u32>) -> Result<Vec<Option<Watermark>>>,
) -> Result<Option<SystemTime>> {
    let (mut least, mut seen, mut shards) = (None::<SystemTime>, 0, 1);
    // One follower may know of a new shard before the others do.
    while seen < shards {
        let records = read(seen + 1..=shards)?;
        anyhow::ensure!(
            records.len() as u32 == shards - seen,
            "the engine's reply does not say for each shard how current the index is"
        );
        seen = shards;
        for record in records {
            let Some(record) = record else { return Ok(None) };
            (least, shards) =
                (Some(least.map_or(record.until, |least| least.min(record.until))), shards.max(record.shards));
        }
    }
    Ok(least)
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
                records.get(shard as usize - 1).map(|&(time, shards)| Watermark { until: at(time), shards })
            };
            earliest(|shards| Ok(shards.map(record).collect())).unwrap()
        };
        assert_eq!(least(&[]), None);
        assert_eq!(least(&[(9, 2), (8, 2), (1, 3)]), Some(at(8)));
        assert_eq!(least(&[(9, 2), (8, 3), (7, 3)]), Some(at(7)));
        assert_eq!(least(&[(9, 2), (8, 3)]), None);
    }
}
