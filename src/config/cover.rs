//! A source's `cover`: the columns of the table's order that the engine has too.
//!
//! An answer then says in which of their values its matches lie, and ClickHouse skips the other granules.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::id::{Field, IdType};
use crate::request::{CoverRequest, CoverTime};

pub(crate) const MAX_COVER_COLUMNS: usize = 4;
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// One column of the list, as written.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CoverColumn {
    pub(crate) column: String,
    /// Its name in the engine, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) field: Option<String>,
    #[serde(rename = "type")]
    pub(crate) type_name: String,
    /// For a time: the function around it in the sorting key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) rounding: Option<String>,
    /// For a time that is an integer: `s`, `ms`, `us` or `ns`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) unit: Option<String>,
}

/// A function that a sorting key may apply to a time.
#[derive(Debug)]
pub(crate) struct Rounding {
    pub(crate) function: &'static str,
    /// The most seconds by which it moves a time back, in any time zone.
    reach: i64,
    /// Whether it gives a Date, which is a number of days.
    gives_date: bool,
}

const fn rounding(function: &'static str, reach: i64, gives_date: bool) -> Rounding {
    Rounding { function, reach, gives_date }
}

static ROUNDINGS: [Rounding; 12] = [
    rounding("toDateTime", 0, false),
    rounding("toUnixTimestamp", 0, false),
    rounding("toStartOfMinute", 60, false),
    rounding("toStartOfFiveMinutes", 300, false),
    rounding("toStartOfTenMinutes", 600, false),
    rounding("toStartOfFifteenMinutes", 900, false),
    rounding("toStartOfHour", HOUR, false),
    // A day is longer when the clocks go back.
    rounding("toStartOfDay", DAY + 2 * HOUR, false),
    rounding("toDate", 0, true),
    rounding("toMonday", 6 * DAY, true),
    rounding("toStartOfWeek", 6 * DAY, true),
    rounding("toStartOfMonth", 30 * DAY, true),
];
pub(crate) const UNITS: [(&str, i64); 4] = [("s", 1), ("ms", 1000), ("us", 1_000_000), ("ns", 1_000_000_000)];

impl Rounding {
    pub(crate) fn named(function: &str) -> Option<&'static Self> {
        ROUNDINGS.iter().find(|known| known.function == function)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct CoverSettings {
    /// As they were written, in the order in which the functions take them.
    pub(crate) columns: Vec<CoverColumn>,
    /// The columns that are not times, each with its field.
    pub(crate) values: Vec<(String, Field)>,
    pub(crate) time: Option<TimeColumn>,
    /// The table is read with FINAL, so each row is tested against the cover, and not only each granule.
    pub(crate) is_final: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct TimeColumn {
    pub(crate) column: String,
    pub(crate) field: String,
    /// `None` for an integer.
    pub(crate) rounding: Option<&'static Rounding>,
    ticks_per_second: i64,
}

impl CoverSettings {
    pub(crate) fn new(columns: &[CoverColumn], is_final: bool) -> Result<Self> {
        ensure!(columns.len() <= MAX_COVER_COLUMNS, "it may have at most {MAX_COVER_COLUMNS} columns");
        let mut cover = Self { columns: columns.to_vec(), is_final, ..Self::default() };
        for (index, listed) in columns.iter().enumerate() {
            ensure!(
                columns[..index].iter().all(|other| other.column != listed.column),
                "it has `{}` twice",
                listed.column
            );
            cover.add(listed).with_context(|| format!("the column `{}`", listed.column))?;
        }
        Ok(cover)
    }

    fn add(&mut self, CoverColumn { column, field, type_name, rounding, unit }: &CoverColumn) -> Result<()> {
        let (column, field) = (column.clone(), field.as_ref().unwrap_or(column).clone());
        let (rounding, ticks_per_second) = match (type_name.starts_with("Date"), rounding.as_deref(), unit) {
            (false, None, None) => {
                self.values.push((column, Field { name: field, id_type: type_name.parse()? }));
                return Ok(());
            }
            (false, None, Some(unit)) => {
                ensure!(type_name.parse::<IdType>()?.range().is_some(), "only an integer takes a `unit`");
                let ticks = UNITS.iter().find(|(name, _)| name == unit).context("`unit` must be s, ms, us or ns")?.1;
                (None, ticks)
            }
            (true, function, None) => {
                let function =
                    function.unwrap_or(if type_name.starts_with("DateTime") { "toDateTime" } else { "toDate" });
                let known = || ROUNDINGS.each_ref().map(|known| known.function).join(", ");
                (Some(Rounding::named(function).with_context(|| format!("`rounding` must be one of {}", known()))?), 1)
            }
            _ => bail!("`rounding` is for a Date, DateTime or DateTime64, and `unit` for an integer"),
        };
        let earlier = self.time.replace(TimeColumn { column, field, rounding, ticks_per_second });
        ensure!(earlier.is_none(), "only one of the columns may be a time");
        Ok(())
    }

    /// What follows the table's name in a query.
    pub(crate) fn reading(&self) -> &'static str {
        if self.is_final { " FINAL" } else { "" }
    }

    /// What an engine is asked for: at most `limit` cells that tell the first `level` of the `values` apart.
    pub(crate) fn request(&self, level: usize, limit: usize) -> CoverRequest {
        let fields = self.values[..level].iter().map(|(_, field)| field.clone()).collect();
        CoverRequest { fields, time: self.time.as_ref().map(TimeColumn::in_engine), limit }
    }

    /// The [keys](TimeColumn::keys) of a cell that spans `seconds`. Without a time column, every cell has the key 0.
    pub(crate) fn time_keys(&self, seconds: Option<&RangeInclusive<i64>>) -> Option<RangeInclusive<i64>> {
        self.time.as_ref().map_or(Some(0..=0), |time| time.keys(seconds?))
    }

    /// How many of the leading `values` a cover may tell apart. Where their combinations are too many, the next
    /// number is tried. The SQL has a term for each.
    pub(crate) fn levels(&self) -> Vec<usize> {
        let mut levels = vec![self.values.len(), self.values.len().min(1), 0];
        levels.dedup();
        levels.retain(|&count| count > 0 || self.time.is_some());
        levels
    }
}

impl TimeColumn {
    pub(crate) fn in_engine(&self) -> CoverTime {
        CoverTime { name: self.field.clone(), ticks_per_second: self.ticks_per_second }
    }

    /// SQL for the integer by which the table sorts a row whose time is the SQL `time`.
    pub(crate) fn key_sql(&self, time: &str) -> String {
        self.rounding.map_or(time.to_owned(), |rounding| format!("toUInt32({}({time}))", rounding.function))
    }

    /// The values that [`key_sql`](Self::key_sql) may have for a time within `seconds`, in any time zone, even if
    /// the engine rounded that time by up to a second. `None` outside the years in which ClickHouse's functions agree
    /// with this arithmetic.
    pub(crate) fn keys(&self, seconds: &RangeInclusive<i64>) -> Option<RangeInclusive<i64>> {
        let (first, last) = (seconds.start().checked_sub(1)?, seconds.end().checked_add(1)?);
        let Some(&Rounding { reach, gives_date, .. }) = self.rounding else {
            let ticks = |second: i64| second.checked_mul(self.ticks_per_second).filter(|&ticks| ticks >= 0);
            return Some(ticks(first)?..=ticks(last.checked_add(1)?)? - 1);
        };
        if first < reach + 2 * DAY || last > i64::from(u32::MAX) - 2 * DAY {
            return None;
        }
        // Zones lie from 12 hours behind UTC to 14 ahead.
        Some(if gives_date {
            (first - reach - 12 * HOUR) / DAY..=(last + 14 * HOUR) / DAY
        } else {
            first - reach..=last
        })
    }

    /// The narrowest bucket of keys that is worth telling apart.
    pub(crate) fn least_step(&self) -> i64 {
        match self.rounding {
            Some(rounding) => (rounding.reach / 4 / if rounding.gives_date { DAY } else { 1 }).max(1),
            None => self.ticks_per_second,
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use jiff::tz::TimeZone;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fuzz::proptest_config(2000))]

        #[test]
        fn a_rounded_time_lies_within_its_keys_in_any_zone(
            second in 400 * DAY..4_000_000_000,
            zone in prop::sample::select(&["Etc/GMT+12", "Pacific/Kiritimati", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Havana"][..]),
        ) {
            let zone = TimeZone::get(zone).unwrap();
            let local = zone.to_datetime(Timestamp::from_second(second).unwrap());
            let days = |date: jiff::civil::Date| i64::from((date - jiff::civil::date(1970, 1, 1)).get_days());
            let within_hour = i64::from(local.minute()) * 60 + i64::from(local.second());
            for (function, key) in [
                ("toDateTime", second),
                ("toStartOfHour", second - within_hour),
                ("toStartOfDay", zone.to_timestamp(local.start_of_day()).unwrap().as_second()),
                ("toDate", days(local.date())),
                ("toMonday", days(local.date()) - i64::from(local.weekday().to_monday_zero_offset())),
                ("toStartOfMonth", days(local.date().first_of_month())),
            ] {
                let time = TimeColumn { column: "t".into(), field: "t".into(), rounding: Rounding::named(function), ticks_per_second: 1 };
                prop_assert!(time.keys(&(second..=second)).unwrap().contains(&key), "{function}");
            }
        }
    }
}
