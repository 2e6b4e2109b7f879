//! Reading the `_elastic` API's replies, borrowing from their bytes.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::engine::document::{EXACT_BELOW, Scalar};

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

/// The value of a bucket's key. `None` for a double that may have been rounded.
pub(super) fn exact(key: &RawValue) -> Option<Scalar<'_>> {
    match key.get().strip_suffix(".0") {
        Some(digits) => digits.parse().ok().filter(|int: &i128| int.abs() < EXACT_BELOW).map(Scalar::Int),
        None => serde_json::from_str(key.get()).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_exact_or_refused() {
        let read = |key: &str| Some(exact(parse(key.as_bytes()).unwrap())?.value().to_string());
        let whole = ["18446744073709551615", "-9007199254740993", "899999999999999.0", r#""a\"b.0""#].map(read);
        assert_eq!(
            whole.map(Option::unwrap),
            ["18446744073709551615", "-9007199254740993", "899999999999999", "a\"b.0"]
        );
        assert_eq!(["9007199254740992.0", "-9.2e+18", "0.5"].map(read), [None, None, None]);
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
