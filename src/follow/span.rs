//! The stretch of time in which some rows lie, by the source's time field.

use serde::{Deserialize, Serialize};

use crate::window::Window;

const MICROS: i64 = 1_000_000;

/// The earliest and the latest time, in microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Span(pub(super) i64, pub(super) i64);

impl Span {
    /// For rows whose times are not known.
    pub(super) const ALL: Self = Self(i64::MIN, i64::MAX);

    pub(super) fn of(window: Window) -> Self {
        let micros = |second: u32| i64::from(second) * MICROS;
        Self(window.start().map_or(i64::MIN, micros), window.end().map_or(i64::MAX, |until| micros(until) - 1))
    }

    pub(super) fn join(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.0 <= other.1 && other.0 <= self.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_time_overlaps_exactly_the_windows_that_contain_it(since in 0..4u32, until in 0..4u32, quarter in -4..20i64, before in 0..2i64) {
            let (window, micros) = (Window { since, until }, quarter * MICROS / 4 - before);
            assert_eq!(Span::of(window).overlaps(Span(micros, micros)), window.contains(micros.div_euclid(MICROS)));
        }
    }
}
