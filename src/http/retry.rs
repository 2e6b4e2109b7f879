//! Trying again after a fault that may be temporary.

use std::time::Duration;

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;

use crate::deadline::Deadline;

/// The time that must be left for an attempt after its pause. Otherwise the fault is reported, and not the timeout.
const ROOM: Duration = Duration::from_millis(400);

/// How soon a fault may go away, which decides how often it is retried.
pub(crate) enum Recovery {
    Never,
    /// A connection that failed or broke gets four attempts in about a second, so a server that is down is reported
    /// soon.
    Quick,
    /// A server that is overloaded or starting gets seven attempts in 5 to 10 seconds. No pause is shorter than
    /// `asked`, the wait that the server asked for.
    Slow {
        asked: Option<Duration>,
    },
}

/// Repeats `attempt` as often as `recovery` allows for its error, while the next pause fits the deadline.
pub(crate) fn retry<T>(
    deadline: Deadline,
    recovery: impl Fn(&anyhow::Error) -> Recovery,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let (first, longest) = (Duration::from_millis(100), Duration::from_secs(2));
    let pauses = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).with_jitter();
    for (attempts, pause) in (1..).zip(pauses.with_max_times(6).build()) {
        let error = match attempt() {
            Err(error) => error,
            done => return done,
        };
        let pause = match recovery(&error) {
            Recovery::Quick if attempts < 4 => pause,
            Recovery::Slow { asked } => pause.max(asked.unwrap_or_default()),
            _ => return Err(error),
        };
        if !deadline.remaining().is_ok_and(|left| left.saturating_sub(pause) > ROOM) {
            return Err(error);
        }
        std::thread::sleep(pause);
    }
    attempt()
}

/// The value of `Retry-After`, which is a number of seconds or a date.
pub(super) fn wait_of(header: &str) -> Option<Duration> {
    header.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
        date.duration_since(Timestamp::now()).try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_seconds_or_a_date_to_come() {
        assert_eq!(wait_of("120"), Some(Duration::from_secs(120)));
        assert!(wait_of("Fri, 01 Jan 2100 00:00:00 GMT").unwrap() > Duration::from_secs(86_400));
        assert_eq!(["Sun, 06 Nov 1994 08:49:37 GMT", "-1", "soon"].map(wait_of), [None; 3]);
    }
}
