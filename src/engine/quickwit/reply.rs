//! Reading the `_elastic` API's replies, borrowing from their bytes.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::{Deserializer, Visitor};
use serde_json::value::RawValue;

use crate::id::Value;

/// 0.8 makes a double of each integer in an aggregation, prints it with `.0`, and reads that back as ten times the
/// integer, divided by ten. Below this size every step is exact.
pub(super) const EXACT_BELOW: f64 = 9e14;

pub(super) fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    // Checking all the text at once is faster than checking each string.
    let parsed = str::from_utf8(body).map_err(anyhow::Error::from).and_then(|text| Ok(serde_json::from_str(text)?));
    parsed.context("the reply is not one of Quickwit's")
}

#[derive(Deserialize)]
pub(super) struct Reply<'a, Aggregations = ()> {
    timed_out: bool,
    #[serde(rename = "_shards")]
    splits: Splits,
    #[serde(borrow)]
    pub(super) hits: Hits<'a>,
    /// Absent if no split was searched.
    pub(super) aggregations: Option<Aggregations>,
    #[serde(rename = "_scroll_id")]
    pub(super) scroll_id: Option<String>,
}

#[derive(Deserialize)]
struct Splits {
    failed: u64,
}

#[derive(Deserialize)]
pub(super) struct Hits<'a> {
    pub(super) total: Total,
    #[serde(borrow)]
    pub(super) hits: Vec<Hit<'a>>,
}

#[derive(Deserialize)]
pub(super) struct Total {
    pub(super) value: u64,
}

#[derive(Deserialize)]
pub(super) struct Hit<'a> {
    #[serde(borrow, rename = "_source")]
    pub(super) source: Option<&'a RawValue>,
    #[serde(borrow, default)]
    pub(super) sort: Vec<&'a RawValue>,
}

impl<'a, Aggregations: Deserialize<'a>> Reply<'a, Aggregations> {
    /// Refuses a reply that admits to being partial.
    pub(super) fn read(body: &'a [u8]) -> Result<Self> {
        let reply: Self = parse(body)?;
        ensure!(!reply.timed_out, "Quickwit gave up the search for lack of time");
        ensure!(reply.splits.failed == 0, "Quickwit could not search {} of the splits", reply.splits.failed);
        Ok(reply)
    }
}

/// A bucket's key, or a value in a document.
pub(super) enum Scalar<'a> {
    Unsigned(u64),
    Signed(i64),
    Double(f64),
    Text(Cow<'a, str>),
}

impl Scalar<'_> {
    /// `None` for a double that may have been rounded.
    pub(super) fn exact(&self) -> Option<Value<'_>> {
        match *self {
            Self::Unsigned(number) => Some(Value::Int(number.into())),
            Self::Signed(number) => Some(Value::Int(number.into())),
            Self::Double(number) => {
                (number.abs() < EXACT_BELOW && number.fract() == 0.0).then_some(Value::Int((number as i64).into()))
            }
            Self::Text(ref text) => Some(Value::Text(text)),
        }
    }
}

// An untagged enum would buffer each value and try the variants in turn.
impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyScalar)
    }
}

struct AnyScalar;

impl<'de> Visitor<'de> for AnyScalar {
    type Value = Scalar<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number or a text")
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Scalar::Unsigned(number))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Scalar::Signed(number))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
        Ok(Scalar::Double(number))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Scalar::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Scalar::Text(text.to_owned().into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_exact_or_refused() {
        let keys = br#"[18446744073709551615, -9007199254740993, 899999999999999.0, "a\"b", 9007199254740992.0, 0.5]"#;
        let keys: Vec<Scalar> = parse(keys).unwrap();
        let exact: Vec<_> = keys.iter().map_while(|key| Some(key.exact()?.to_string())).collect();
        assert_eq!(exact, ["18446744073709551615", "-9007199254740993", "899999999999999", "a\"b"]);
        assert_eq!(keys[5].exact(), None);
    }

    #[test]
    fn of_the_recorded_replies_only_the_one_that_lacks_a_split_is_refused() {
        #[derive(Deserialize)]
        struct Recording<'a> {
            path: String,
            status: u16,
            #[serde(borrow)]
            body: Option<&'a RawValue>,
        }
        let recordings = [
            include_str!("../../../tests/data/quickwit/0.8.2.jsonl"),
            include_str!("../../../tests/data/quickwit/0.9.0.jsonl"),
        ];
        let refusals: Vec<String> = (recordings.iter().flat_map(|lines| lines.lines()))
            .map(|line| parse::<Recording>(line.as_bytes()).unwrap())
            .filter(|recording| recording.path.contains("_elastic") && recording.status == 200)
            .filter_map(|recording| Reply::<()>::read(recording.body.unwrap().get().as_bytes()).err())
            .map(|error| error.to_string())
            .collect();
        assert_eq!(refusals, ["Quickwit could not search 1 of the splits"]);
    }
}
