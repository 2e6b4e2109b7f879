//! One match as a server sends it: any number of ids, sharding values and times.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, ensure};
use serde::de::{self, Deserialize, Deserializer};

use super::{Batch, Merit, Ranking, Settings};
use crate::id::{IdType, MAX_COLUMNS, Value};
use crate::window::Window;

/// Quickwit 0.8 makes a double of each integer in an aggregation, prints it with `.0`, and reads that back as ten times
/// the integer, divided by ten. Below this size every step is exact.
pub(super) const EXACT_BELOW: i128 = 900_000_000_000_000;
/// The most ids, or sharding values, that the arrays in one match's columns may combine to.
const MAX_COMBINATIONS: usize = 10_000;

/// A field's value. It is never a float, so an id cannot have been rounded on its way here.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Scalar<'a> {
    Int(i128),
    Text(Cow<'a, str>),
}

impl Scalar<'_> {
    pub(super) fn value(&self) -> Value<'_> {
        match self {
            Self::Int(int) => Value::Int(*int),
            Self::Text(text) => Value::Text(text),
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Scalar<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an integer or a string")
            }

            fn visit_u64<E>(self, int: u64) -> Result<Self::Value, E> {
                Ok(Scalar::Int(int.into()))
            }

            fn visit_i64<E>(self, int: i64) -> Result<Self::Value, E> {
                Ok(Scalar::Int(int.into()))
            }

            fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
                Ok(Scalar::Text(text.into()))
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(Scalar::Text(text.to_owned().into()))
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}

/// What a field is read for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// With the position among the id's columns.
    Id(usize),
    /// The same for the sharding field.
    Key(usize),
    Time,
}

impl Role {
    pub(super) fn is_key(self) -> bool {
        matches!(self, Self::Key(_))
    }

    pub(super) fn is_id(self) -> bool {
        matches!(self, Self::Id(_))
    }
}

impl Settings {
    /// The role, name and type of each column of the id, and then of the sharding field.
    pub(super) fn columns(&self) -> impl Iterator<Item = (Role, &str, IdType)> {
        let ids = self.id.columns().enumerate().map(|(column, (name, id_type))| (Role::Id(column), name, id_type));
        let keys = self.sharding_field.iter().flat_map(|field| field.columns().enumerate());
        ids.chain(keys.map(|(column, (name, id_type))| (Role::Key(column), name, id_type)))
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Id(_) => "id field",
            Self::Key(_) => "sharding field",
            Self::Time => "time field",
        })
    }
}

/// The values of one match. It is reused for all matches of a page, so that a match costs no allocation.
#[derive(Default)]
pub(super) struct Document<'a> {
    /// Each value is beside the position of its column.
    ids: Vec<(usize, Scalar<'a>)>,
    keys: Vec<(usize, Scalar<'a>)>,
    times: Vec<i64>,
}

impl<'a> Document<'a> {
    /// A time is in Unix seconds, and as text it may have a fraction.
    #[inline]
    pub(super) fn add(&mut self, role: Role, scalar: Scalar<'a>) -> Result<()> {
        match role {
            Role::Id(column) => self.ids.push((column, scalar)),
            Role::Key(column) => self.keys.push((column, scalar)),
            Role::Time => self.times.push(second(&scalar)?),
        }
        Ok(())
    }

    /// Forgets the ids if the match has times, and none of them in `window`.
    pub(super) fn confine(&mut self, window: Window) {
        if !self.times.is_empty() && !self.times.iter().any(|&time| window.contains(time)) {
            self.ids.clear();
        }
    }

    /// Moves each combination of id and key into `batch`. With a `timed` window, also with each of its times in that.
    #[inline]
    pub(super) fn drain_into(&mut self, batch: &mut Batch, timed: Option<Window>) -> Result<()> {
        let Some(window) = timed else { return self.drain_at(batch, None) };
        let mut times = std::mem::take(&mut self.times);
        times.retain(|&time| window.contains(time));
        ensure!(
            !times.is_empty() || self.ids.is_empty(),
            "the engine sent a match whose `time_field` is missing or outside the window that was asked for"
        );
        self.drain(batch.settings, |id, key| times.iter().try_for_each(|&time| batch.push(id, key, Some(time))))?;
        times.clear();
        self.times = times;
        Ok(())
    }

    /// Moves each combination of id and key into `batch`, with `time` whatever the match's own times are.
    #[inline]
    pub(super) fn drain_at(&mut self, batch: &mut Batch, time: Option<i64>) -> Result<()> {
        self.drain(batch.settings, |id, key| batch.push(id, key, time))
    }

    /// Moves each combination of id and key into `ranking`.
    pub(super) fn rank_in(&mut self, ranking: &mut Ranking, merit: Merit) -> Result<()> {
        self.drain(ranking.settings, |id, key| ranking.push(id, key, merit))
    }

    #[inline]
    fn drain(&mut self, settings: &Settings, mut take: impl FnMut(Value, Option<Value>) -> Result<()>) -> Result<()> {
        let key_columns = settings.sharding_field.as_ref().map_or(1, |field| field.id_type.columns().len());
        for_each_whole(&self.ids, settings.id.id_type.columns().len(), |id| {
            let keys = for_each_whole(&self.keys, key_columns, |key| take(id, Some(key)))?;
            if keys == 0 { take(id, None) } else { Ok(()) }
        })?;
        self.ids.clear();
        self.keys.clear();
        self.times.clear();
        Ok(())
    }
}

/// Gives `take` each way to pick one of `values` for each of that many `columns`, and returns their number.
#[inline]
fn for_each_whole(
    values: &[(usize, Scalar)],
    columns: usize,
    mut take: impl FnMut(Value) -> Result<()>,
) -> Result<usize> {
    if columns == 1 {
        return values.iter().try_for_each(|(_, value)| take(value.value())).map(|()| values.len());
    }
    let of_column = |column| values.iter().filter(move |value| value.0 == column).map(|(_, value)| value.value());
    let count = (0..columns).fold(1, |count: usize, column| count.saturating_mul(of_column(column).count()));
    ensure!(
        count <= MAX_COMBINATIONS,
        "the arrays in one document combine to more than {MAX_COMBINATIONS} ids or sharding values"
    );
    let mut picked = [Value::Int(0); MAX_COLUMNS];
    for mut number in 0..count {
        for (column, value) in picked[..columns].iter_mut().enumerate() {
            let choices = of_column(column).count();
            *value = of_column(column).nth(number % choices).expect("it is one of the choices");
            number /= choices;
        }
        take(Value::Columns(&picked[..columns]))?;
    }
    Ok(count)
}

fn second(time: &Scalar) -> Result<i64> {
    let second = match time {
        Scalar::Int(int) => i64::try_from(*int).ok(),
        // A float would round 0.999999999 up into the next second, so it serves only for exponents.
        Scalar::Text(text) if text.contains(['e', 'E']) => text.parse().ok().map(|time: f64| time as i64),
        Scalar::Text(text) => text.split('.').next().and_then(|whole| whole.parse().ok()),
    };
    second.ok_or_else(|| anyhow::anyhow!("`{:.80}` is not a time in Unix seconds", time.value().to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_integers_stay_exact_and_floats_are_refused() {
        let read = |json| serde_json::from_str::<Scalar>(json).map_err(|error| error.to_string());
        assert_eq!(read("18446744073709551615"), Ok(Scalar::Int(u64::MAX.into())));
        assert_eq!(read("-9007199254740993"), Ok(Scalar::Int(-9_007_199_254_740_993)));
        assert!(read("1.0").unwrap_err().contains("expected an integer or a string"));
        assert!(read("18446744073709551616").is_err());
    }

    #[test]
    fn a_time_stays_in_its_second() {
        for text in ["1700000000", "1700000000.999999999", "1.7e9"] {
            assert_eq!(second(&Scalar::Text(text.into())).unwrap(), 1_700_000_000);
        }
        assert!(second(&Scalar::Text("noon".into())).is_err());
    }
}
