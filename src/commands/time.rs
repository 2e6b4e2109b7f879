//! Times as people type them.

use anyhow::{Context, Result, anyhow, ensure};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::window::{LEAST_PLAUSIBLE, Window};

#[derive(Debug, clap::Args)]
pub(super) struct WindowArgs {
    /// Only documents from this time on: an age (24h), a time in UTC (2026-01-31 08:00), one with an offset, or Unix seconds
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// Only documents from before this time, written as for --since or as `now`
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
}

impl WindowArgs {
    pub(super) fn window(&self) -> Result<Window> {
        let now = Timestamp::from_second(Timestamp::now().as_second())?;
        let bound = |text: &Option<String>, name, round_up| match text {
            Some(text) => seconds(text.trim(), now, round_up).with_context(|| format!("--{name} `{text}`")),
            None => Ok(0),
        };
        Window::new(bound(&self.since, "since", false)?, bound(&self.until, "until", true)?)
    }
}

fn seconds(text: &str, now: Timestamp, round_up: bool) -> Result<u32> {
    let age = text.trim_start_matches("now").trim_start().trim_start_matches('-').trim_end_matches("ago").trim();
    let time = if let Ok(seconds) = text.parse() {
        ensure!(
            seconds == 0 || seconds >= i64::from(LEAST_PLAUSIBLE),
            "as Unix seconds it is in 1973 or earlier: write 24h or 2026-01-31"
        );
        Timestamp::from_second(seconds)?
    } else if text == "now" {
        now
    } else if let Ok(age) = humantime::parse_duration(age) {
        now.checked_sub(SignedDuration::try_from(age)?)?
    } else {
        let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
        text.parse().or_else(|_| in_utc()).map_err(|_| anyhow!("expected 24h, 2026-01-31 08:00, or Unix seconds"))?
    };
    let seconds = time.as_second() + i64::from(round_up && time.subsec_nanosecond() > 0);
    seconds.try_into().map_err(|_| anyhow!("it is not between 1970 and 2106"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        let read = |text| seconds(text, Timestamp::from_second(100_000).unwrap(), true).ok();
        for (texts, expected) in [
            (&["now", "1970-01-02 03:46:40", "1970-01-02T04:46:39.5+01:00"][..], Some(100_000)),
            (&["1h", "-1h", "now-1h", "now - 60m", "1 hour ago"], Some(96_400)),
            (&["1970-01-02"], Some(86_400)),
            (&["1767225600"], Some(1_767_225_600)),
            (&["", "24", "20260131", "-5", "2d", "yesterday", "2200-01-01"], None),
        ] {
            assert!(texts.iter().all(|text| read(text) == expected), "{texts:?}");
        }
    }
}
