//! Whether the index is close enough to its table to be searched, and if not, whether more rounds will help.
//!
//! A round holds the rows from before it began, so a long round leaves the index as far behind as the round took. The
//! next one copies only what came meanwhile, and is usually much shorter.

use std::time::Duration;

/// After this many rounds in a row that bring the index no closer, more of them are not expected to.
const PATIENCE: u32 = 3;
/// A round brings the index closer if its lag is less than this share of the least lag so far.
const GAIN: f64 = 0.9;

/// Where the index stands at the end of a round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Standing {
    /// The lag is at most half of `max_lag`, so searches are answered until another such round has ended.
    Current,
    /// The lag is larger, and the next round may make it smaller.
    CatchingUp,
    /// Rounds no longer make the lag smaller. Searches are answered now, but may be refused before the next one ends.
    Tight,
    /// Rounds no longer make the lag smaller, and searches are refused.
    Stuck,
}

pub(crate) struct Lateness {
    max_lag: Duration,
    /// The least lag since the index was last current, and how many rounds have failed to better it.
    best: Option<(Duration, u32)>,
}

impl Lateness {
    pub(crate) fn new(max_lag: Duration) -> Self {
        Self { max_lag, best: None }
    }

    /// Takes the lag at the end of each round.
    pub(crate) fn judge(&mut self, lag: Duration) -> Standing {
        self.best = match self.best {
            _ if lag <= self.max_lag / 2 => None,
            Some((least, failed)) if lag >= least.mul_f64(GAIN) => Some((least, failed.saturating_add(1))),
            _ => Some((lag, 0)),
        };
        match self.best {
            None => Standing::Current,
            Some((_, ..PATIENCE)) => Standing::CatchingUp,
            Some(_) if lag <= self.max_lag => Standing::Tight,
            Some(_) => Standing::Stuck,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;

    fn standings<const N: usize>(lags: [u64; N]) -> [Standing; N] {
        let mut lateness = Lateness::new(Duration::from_secs(60));
        lags.map(|seconds| lateness.judge(Duration::from_secs(seconds)))
    }

    #[test]
    fn rounds_go_on_for_as_long_as_they_bring_the_index_closer() {
        assert_eq!(standings([30]), [Current]);
        assert_eq!(standings([59, 2]), [CatchingUp, Current]);
        let slowly = standings([900, 950, 700, 400, 410, 405, 100, 40, 20]);
        assert_eq!(slowly.split_last(), Some((&Current, &[CatchingUp; 8][..])));
    }

    #[test]
    fn rounds_that_gain_nothing_are_told_apart_by_whether_searches_are_answered() {
        assert_eq!(standings([50, 49, 48, 47])[2..], [CatchingUp, Tight]);
        // The lag on a replica that has stopped fetching only grows.
        assert_eq!(standings([70, 71, 72, 73, 74, 1, 70])[2..], [CatchingUp, Stuck, Stuck, Current, CatchingUp]);
    }
}
