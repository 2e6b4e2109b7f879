//! The moment by which a whole answer is due.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline {
    start: Instant,
    allowed: Duration,
    /// The setting that the error names.
    setting: &'static str,
}

impl Deadline {
    pub(crate) fn after(allowed: Duration) -> Self {
        Self::set_by("the source's `timeout`", allowed)
    }

    pub(crate) fn set_by(setting: &'static str, allowed: Duration) -> Self {
        Self { start: Instant::now(), allowed, setting }
    }

    /// The same deadline, `grace` later.
    pub(crate) fn extended(self, grace: Duration) -> Self {
        Self { start: self.start + grace, ..self }
    }

    /// The time left, or the error that says there is none.
    pub(crate) fn remaining(&self) -> Result<Duration> {
        let left = self.allowed.saturating_sub(self.start.elapsed());
        if left.is_zero() {
            return Err(anyhow!("no whole answer {self}"));
        }
        Ok(left)
    }
}

impl fmt::Display for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "within {} ({})", humantime::format_duration(self.allowed), self.setting)
    }
}
