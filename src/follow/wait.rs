//! When a search stops waiting for a round.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use indicatif::HumanCount;

use super::board::Rows;
use super::meter::REPORT;
use crate::deadline::Deadline;

/// A round's speed is judged only after it has been watched for this long.
const TRIAL: Duration = Duration::from_secs(3);
/// With fewer rows to go than this, the time goes into queries, and the rows that were read say little about the rest.
const MANY: u64 = 100_000;
/// A search gives up early if the rest of a round would take this many times as long as it has left.
const HOPELESS: f64 = 2.0;

/// A search's wait for a round.
pub(super) struct Wait {
    deadline: Deadline,
    /// When the round was first seen to have read rows, and how many.
    first: Option<(Instant, u64)>,
}

impl Wait {
    pub(super) fn new(deadline: Deadline) -> Self {
        Self { deadline, first: None }
    }

    /// Fails once the round cannot end in time.
    pub(super) fn judge(&mut self, [read, all]: Rows) -> Result<()> {
        self.first = self.first.filter(|&(_, first)| first <= read).or((read > 0).then(|| (Instant::now(), read)));
        let rest = self.first.filter(|&(since, first)| since.elapsed() >= TRIAL && read > first && all >= read + MANY);
        let rest = rest.map(|(since, first)| {
            since.elapsed().as_secs_f64() * all.saturating_sub(read) as f64 / (read - first) as f64
        });
        // The last moment is left for this error to arrive before the plain one of the deadline.
        let left = self.deadline.remaining().unwrap_or_default().saturating_sub(REPORT);
        if !left.is_zero() && rest.is_none_or(|rest| rest <= left.as_secs_f64() * HOPELESS) {
            return Ok(());
        }
        ensure!(all > 0, "no round of copying ended {}", self.deadline);
        let (read, all) = (HumanCount(read), HumanCount(all.max(read)));
        let rest = rest.map(|rest| format!(", and the rest will take about {rest:.0} s")).unwrap_or_default();
        bail!("the backlog is too large to be copied {}: {read} of {all} rows are done{rest}", self.deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_gives_up_early_only_on_a_round_that_is_far_too_slow() {
        let judged = |read, all| {
            let deadline = Deadline::after(Duration::from_secs(300));
            Wait { deadline, first: Some((Instant::now() - 10 * TRIAL, 1000)) }.judge([read, all])
        };
        // A round that has begun anew, or that ClickHouse has kept waiting, says nothing of its speed.
        assert!([31_000, 1000, 10].iter().all(|&read| judged(read, 500_000).is_ok()));
        let refusal = judged(31_000, 2_031_000).unwrap_err().to_string();
        assert!(
            refusal.ends_with("31,000 of 2,031,000 rows are done, and the rest will take about 2000 s"),
            "{refusal}"
        );
    }
}
