//! Versions of an index's time windows. A split never changes, so the same splits mean the same answer.

use anyhow::Result;
use reqwest::Method;
use serde::Deserialize;
use twox_hash::XxHash3_64;

use super::mapping::Index;
use super::{Quickwit, reply};
use crate::window::Window;

#[derive(Deserialize)]
struct Listing<'a> {
    #[serde(borrow)]
    splits: Vec<Split<'a>>,
}

#[derive(Deserialize)]
struct Split<'a> {
    split_id: &'a str,
    time_range: Option<Seconds>,
}

/// Both ends are inclusive.
#[derive(Deserialize)]
struct Seconds {
    start: i64,
    end: i64,
}

impl Seconds {
    fn overlaps(&self, window: Window) -> bool {
        window.start().is_none_or(|since| i64::from(since) <= self.end)
            && window.end().is_none_or(|until| self.start < i64::from(until))
    }
}

impl Quickwit<'_> {
    /// For each window, the sum of the hashes of the splits that may have documents in it. An index with none adds
    /// nothing, so a new day's index leaves earlier windows as they were.
    pub(super) fn split_sums(&self, index: &Index, windows: &[Window]) -> Result<Vec<u64>> {
        // A split knows its range of the timestamp field only.
        let time_field = self.settings.time_field.as_ref().or(index.timestamp_field.as_ref());
        let has_ranges = time_field.is_some() && time_field == index.timestamp_field.as_ref();
        let since = windows.iter().map(|window| window.start()).min().flatten().filter(|_| has_ranges);
        let until = windows.iter().try_fold(0, |until, window| Some(window.end()?.max(until))).filter(|_| has_ranges);
        let bounds = [since.map(|since| ("start_timestamp", since)), until.map(|until| ("end_timestamp", until))];
        let bounds: Vec<_> = bounds.into_iter().flatten().collect();
        let request = self.request(Method::GET, &["indexes", &index.name, "splits"]);
        let request = request.query(&[("split_states", "Published")]);
        let body = self.client.bytes(request.query(&bounds))?;

        let mut sums = vec![0u64; windows.len()];
        for split in reply::parse::<Listing>(&body)?.splits {
            let hash = XxHash3_64::oneshot_with_seed(index.identity, split.split_id.as_bytes());
            let range = split.time_range.filter(|_| has_ranges);
            for (sum, &window) in sums.iter_mut().zip(windows) {
                if range.as_ref().is_none_or(|range| range.overlaps(window)) {
                    *sum = sum.wrapping_add(hash);
                }
            }
        }
        Ok(sums)
    }
}
