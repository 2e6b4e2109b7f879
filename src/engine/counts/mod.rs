//! Counts: how many matches each group has. Every group is there, and each count is exact.

mod aggregation;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub(super) use self::aggregation::{Aggregation, Dimension, Missing};
use crate::request::MAX_GROUPS;

/// A match with several values of a field is in a group for each distinct one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Group(
    /// The start of its bucket in Unix seconds, if there are buckets and its matches have a time.
    pub(crate) Option<i64>,
    /// Its value of each field, or `None` where it has none. A time is in RFC 3339.
    pub(crate) Vec<Option<String>>,
);

#[derive(Default, Serialize, Deserialize)]
#[serde(from = "Vec<(Group, u64)>", into = "Vec<(Group, u64)>")]
#[derive(Clone)]
pub(crate) struct Counts(BTreeMap<Group, u64>);

impl Counts {
    pub(crate) fn add(&mut self, group: Group, count: u64) -> Result<()> {
        if count > 0 {
            *self.0.entry(group).or_default() += count;
        }
        check_size(self.0.len())
    }

    pub(crate) fn add_all(&mut self, groups: impl IntoIterator<Item = (Group, u64)>) -> Result<()> {
        groups.into_iter().try_for_each(|(group, count)| self.add(group, count))
    }

    /// The groups by time, and then by their keys.
    pub(crate) fn groups(self) -> Vec<(Group, u64)> {
        self.0.into_iter().collect()
    }
}

impl From<Vec<(Group, u64)>> for Counts {
    fn from(groups: Vec<(Group, u64)>) -> Self {
        Self(groups.into_iter().collect())
    }
}

impl From<Counts> for Vec<(Group, u64)> {
    fn from(counts: Counts) -> Self {
        counts.groups()
    }
}

pub(super) fn check_size(groups: usize) -> Result<()> {
    ensure!(groups <= MAX_GROUPS, too_many());
    Ok(())
}

pub(super) fn too_many() -> String {
    format!(
        "the counts have more groups than the limit of {MAX_GROUPS}, or than the search server allows: take more \
         `seconds`, a shorter window, or fewer columns in `by`"
    )
}

/// A float as ClickHouse's `toString` spells it.
pub(super) fn float_key(value: f64) -> String {
    if value == 0.0 || (1e-6..1e21).contains(&value.abs()) { value.to_string() } else { format!("{value:e}") }
}

/// The key for a time in microseconds since 1970.
pub(super) fn time_key(micros: i64) -> Result<String> {
    Ok(jiff::Timestamp::from_microsecond(micros)?.to_string())
}
