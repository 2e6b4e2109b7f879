//! Times as a query writes them.

use std::ops::Bound;

use anyhow::{Context, Result};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::id::read_time;

/// Reads Unix seconds, or a date with or without a time of day. Without a zone it is in UTC.
pub(crate) fn time(text: &str) -> Result<Timestamp> {
    read_time(text, &TimeZone::UTC).with_context(|| {
        format!("`{text:.80}` is not a time such as `2026-01-31T23:59:59Z`, Unix seconds, or a bound such as `>now-1h`")
    })
}

/// The range of times that a term stands for. A date such as `2026-01-31` is its whole day, and any other text is
/// itself.
pub(crate) fn span(text: &str) -> (Bound<String>, Bound<String>) {
    let next_day = Date::strptime("%Y-%m-%d", text).and_then(Date::tomorrow);
    let start = Bound::Included(text.to_owned());
    (start.clone(), next_day.map_or(start, |day| Bound::Excluded(day.to_string())))
}

/// The time that a bound such as `now` or `now-1h` stands for.
pub(super) fn relative(text: &str, now: Timestamp) -> Option<Timestamp> {
    let text = text.to_ascii_lowercase();
    let shift = text.strip_prefix("now")?;
    let shift = shift.strip_prefix("()").unwrap_or(shift);
    let length = || SignedDuration::try_from(humantime::parse_duration(&shift[1..]).ok()?).ok();
    match shift.chars().next() {
        None => Some(now),
        Some('-') => now.checked_sub(length()?).ok(),
        Some('+') => now.checked_add(length()?).ok(),
        Some(_) => None,
    }
}

/// Whether `query` may have a [relative] bound, so that its answer depends on when it is asked.
pub(crate) fn mentions_now(query: &str) -> bool {
    query.to_ascii_lowercase().match_indices("now").any(|(at, _)| {
        let before = query[..at].trim_end_matches(|sign: char| sign.is_whitespace() || "\"'“”„\\=,".contains(sign));
        before.ends_with(['<', '>', '[', '{']) || before.ends_with("TO")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_may_count_from_now() {
        let second = |text| relative(text, Timestamp::from_second(10_000).unwrap()).map(Timestamp::as_second);
        assert_eq!(["now", "NOW()-1h", "now+90s"].map(second), [10_000, 6400, 10_090].map(Some));
        assert_eq!(["nowhere", "now-", "now/d", "now–1h"].map(second), [None; 4]);
        assert_eq!(["t:>=now", r#"t:[1 TO "now-1h"]"#, "t > 'NOW()'"].map(mentions_now), [true; 3]);
        assert_eq!(["now", "a:now", "snow > 1"].map(mentions_now), [false; 3]);
    }
}
