//! A range of time to search in.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// Unix seconds: `since` is inclusive, `until` exclusive, and 0 is no bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Window {
    pub(crate) since: u32,
    pub(crate) until: u32,
}

impl Window {
    pub(crate) fn new(since: u32, until: u32) -> Result<Self> {
        ensure!(until == 0 || since <= until, "`since` ({since}) is after `until` ({until})");
        Ok(Self { since, until })
    }

    pub(crate) fn start(self) -> Option<u32> {
        (self.since != 0).then_some(self.since)
    }

    pub(crate) fn end(self) -> Option<u32> {
        (self.until != 0).then_some(self.until)
    }

    pub(crate) fn is_unbounded(self) -> bool {
        self == Self::default()
    }

    pub(crate) fn contains(self, second: i64) -> bool {
        self.start().is_none_or(|since| i64::from(since) <= second)
            && self.end().is_none_or(|until| second < i64::from(until))
    }

    /// This window, cut at each multiple of `step` inside it. Both bounds must be set.
    pub(crate) fn cut(self, step: u32) -> impl Iterator<Item = Window> {
        let from = move |since: u32| {
            let until = (since - since % step).saturating_add(step).min(self.until);
            (since < until).then_some(Window { since, until })
        };
        std::iter::successors(from(self.since), move |slice| from(slice.until))
    }
}
