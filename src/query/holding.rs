//! What a field holds, and so which values make sense for it.

use std::ops::{Bound, RangeInclusive};

use jiff::Timestamp;

use super::time::{relative, time};
use super::values::{self, Interval};
use super::{Leaf, words};

/// If a map is cut into words, they go into a field of the map's name with this ending.
pub(crate) const MAP_WORDS: &str = "_values";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Holding {
    Words,
    /// Text that matches only as a whole, such as the values under one key of a map.
    Keyword,
    Map,
    Integer(RangeInclusive<i128>),
    Float,
    Time,
    /// Numbers, which may be Unix seconds.
    NumberOrTime,
    Address,
    Uuid,
    Boolean,
    /// Only the engine knows its values.
    Other,
}

impl Holding {
    /// The integers of so many bits.
    pub(crate) fn integer(bits: u32, is_signed: bool) -> Self {
        let least = if is_signed { -(1 << (bits - 1)) } else { 0 };
        Self::Integer(least..=least + (1 << bits) - 1)
    }

    /// Whether `leaf` can be meant as a test of such a field.
    pub(super) fn suits(&self, leaf: &Leaf) -> bool {
        let is_time = |text: &str| time(text).is_ok() || relative(text, Timestamp::UNIX_EPOCH).is_some();
        let is_value = |text: &str| match self {
            Self::Integer(_) | Self::Float => values::is_number(text),
            Self::Time => is_time(text),
            Self::NumberOrTime => values::is_number(text) || is_time(text),
            Self::Address => values::is_address(text) || values::subnet(text).is_some(),
            Self::Uuid => text.parse::<uuid::Uuid>().is_ok(),
            Self::Boolean => matches!(text, "true" | "false"),
            Self::Words => words::has_word(text),
            Self::Keyword => true,
            Self::Map | Self::Other => false,
        };
        match (self, leaf) {
            (Self::Map, _) => false,
            (_, Leaf::Exists) => true,
            (Self::Integer(range), Leaf::Text(text)) => text.parse().is_ok_and(|value| range.contains(&value)),
            (_, Leaf::Text(text)) => is_value(text),
            (Self::Words, Leaf::Range(lower, upper)) => Interval::of(lower, upper).is_some(),
            (_, Leaf::Range(lower, upper)) => ends(lower, upper).all(is_value),
            (Self::Words | Self::Keyword, _) => leaf.text().is_none_or(is_value),
            _ => false,
        }
    }
}

/// The values of those bounds that have one.
pub(super) fn ends<'a>(lower: &'a Bound<String>, upper: &'a Bound<String>) -> impl Iterator<Item = &'a str> {
    [lower, upper].into_iter().filter_map(|bound| match bound {
        Bound::Included(text) | Bound::Excluded(text) => Some(&text[..]),
        Bound::Unbounded => None,
    })
}

/// The same range with bounds that lie in `all`, or `None` if it has none of those integers.
pub(super) fn integers(all: &RangeInclusive<i128>, lower: &Bound<String>, upper: &Bound<String>) -> Option<Leaf> {
    let is_fit = |text: &str| text.parse().is_ok_and(|value| all.contains(&value));
    if ends(lower, upper).all(is_fit) || !ends(lower, upper).all(values::is_number) {
        return Some(Leaf::Range(lower.clone(), upper.clone()));
    }
    let integer =
        |text: &str, round: fn(f64) -> f64| text.parse().unwrap_or_else(|_| text.parse().map_or(0.0, round) as i128);
    let first = match lower {
        Bound::Included(text) => integer(text, f64::ceil),
        Bound::Excluded(text) => integer(text, f64::floor).saturating_add(1),
        Bound::Unbounded => i128::MIN,
    };
    let last = match upper {
        Bound::Included(text) => integer(text, f64::floor),
        Bound::Excluded(text) => integer(text, f64::ceil).saturating_sub(1),
        Bound::Unbounded => i128::MAX,
    };
    let (first, last) = (first.max(*all.start()), last.min(*all.end()));
    (first <= last).then(|| Leaf::Range(Bound::Included(first.to_string()), Bound::Included(last.to_string())))
}
