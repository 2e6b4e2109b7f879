//! A range of time to search in, and its slices.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// A smaller number that a person gives is more likely an age or a date, as 24 or 20260131, than a Unix time.
pub(crate) const LEAST_PLAUSIBLE: u32 = 100_000_000;

/// A window that would have more slices than this is cut into slices of twice, four times... the length.
const MAX_SLICES: u32 = 1024;

/// Unix seconds: `since` is inclusive, `until` exclusive, and 0 is no bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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

    pub(crate) fn is_empty(self) -> bool {
        self.until != 0 && self.since == self.until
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

    /// This window cut at the multiples of `step` that lie in it and before `now`, and the step that was used.
    /// Without a `since`, all that lies before the last of them is one piece.
    pub(crate) fn slices(self, mut step: u32, now: u32) -> (Vec<Window>, Option<u32>) {
        let end = self.end().map_or(now, |until| until.min(now));
        while self.since != 0 && end.saturating_sub(self.since) / step >= MAX_SLICES {
            step *= 2;
        }
        let last = end - end % step;
        if self.is_unbounded() || last <= self.since {
            return (vec![self], None);
        }
        let past = Window { until: last, ..self };
        let mut windows = if self.since == 0 { vec![past] } else { past.cut(step).collect() };
        windows.extend((last != self.until).then_some(Window { since: last, ..self }));
        (windows, Some(step))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_tile_their_window() {
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..5_000 {
            let mut time = || if rng.u8(..5) == 0 { 0 } else { rng.u32(..) >> rng.u32(..28) };
            let (Ok(window), now) = (Window::new(time(), time()), time()) else { continue };
            let step = (rng.u32(..) >> rng.u32(..32)).max(1);
            let (windows, used) = window.slices(step, now);
            assert_eq!((windows[0].since, windows[windows.len() - 1].until), (window.since, window.until));
            assert!(windows.len() <= MAX_SLICES as usize + 2);
            for pair in windows.windows(2) {
                assert_eq!(pair[0].until, pair[1].since);
                assert!(pair[0].since < pair[0].until && pair[0].until % used.unwrap() == 0);
            }
        }
    }

    #[test]
    fn a_window_is_whole_slices_and_two_ends() {
        let cut = |since, until, now| -> Vec<_> {
            Window { since, until }.slices(100, now).0.iter().map(|slice| (slice.since, slice.until)).collect()
        };
        assert_eq!(cut(150, 420, 999), [(150, 200), (200, 300), (300, 400), (400, 420)]);
        assert_eq!(cut(200, 400, 999), [(200, 300), (300, 400)]);
        assert_eq!(cut(150, 0, 320), [(150, 200), (200, 300), (300, 0)]);
        assert_eq!(cut(0, 420, 999), [(0, 400), (400, 420)]);
        assert_eq!(cut(0, 0, 999), [(0, 0)]);
    }
}
