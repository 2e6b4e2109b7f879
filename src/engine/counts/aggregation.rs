//! Counts from the aggregations that Elasticsearch and Quickwit share: `terms` for each field, nested, with a
//! `date_histogram` inside. It is one request, so all groups are of one state of the index.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

use super::{Counts, Group, float_key, time_key, too_many};
use crate::engine::document::EXACT_BELOW;
use crate::request::MAX_GROUPS;

const STRANGE: &str = "the aggregation is not nested as it was asked to be";

/// One level of the nesting, by the form of its keys.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Dimension {
    /// Text, integers, booleans and addresses.
    Plain,
    Float,
    Time,
    /// Buckets of so many seconds.
    Buckets(u32),
}

/// How the matches that lack a field are counted.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Missing {
    /// By the aggregation of that name.
    Aggregated,
    /// As all matches less those that have a value. That is right only if none has several.
    Subtracted,
}

pub(in crate::engine) struct Aggregation<'a> {
    /// Each with its field.
    pub(in crate::engine) levels: Vec<(&'a str, Dimension)>,
    pub(in crate::engine) missing: Missing,
}

/// Counts by the keys of the levels from some level on.
type Tally = BTreeMap<Vec<Option<String>>, u64>;

impl Aggregation<'_> {
    /// The request's `aggs`.
    pub(in crate::engine) fn request(&self) -> Json {
        let nest = |inner: Json, (level, &(field, dimension)): (usize, &(&str, Dimension))| {
            let mut aggs = match self.missing {
                Missing::Aggregated => json!({format!("none{level}"): {"missing": {"field": field}, "aggs": inner}}),
                Missing::Subtracted => inner.clone(),
            };
            aggs[format!("by{level}")] = match dimension {
                Dimension::Buckets(seconds) => {
                    let buckets = json!({"field": field, "fixed_interval": format!("{seconds}s"), "min_doc_count": 1});
                    json!({"date_histogram": buckets, "aggs": inner})
                }
                _ => json!({"terms": {"field": field, "size": MAX_GROUPS}, "aggs": inner}),
            };
            aggs
        };
        self.levels.iter().enumerate().rev().fold(json!({}), nest)
    }

    /// Adds the groups of a reply that has so many `matches` and these `results`.
    pub(in crate::engine) fn add_to(&self, counts: &mut Counts, matches: u64, mut results: Json) -> Result<()> {
        results["doc_count"] = json!(matches);
        for (mut keys, count) in self.tally(&results, 0)? {
            let has_buckets = matches!(self.levels.last(), Some((_, Dimension::Buckets(_))));
            let start = keys.pop_if(|_| has_buckets).flatten().map(|second| second.parse()).transpose()?;
            counts.add(Group(start, keys), count)?;
        }
        Ok(())
    }

    fn tally(&self, bucket: &Json, level: usize) -> Result<Tally> {
        let count = bucket["doc_count"].as_u64().context(STRANGE)?;
        let Some(&(field, dimension)) = self.levels.get(level).filter(|_| count > 0) else {
            return Ok(Tally::from_iter((count > 0).then_some((Vec::new(), count))));
        };
        let by = &bucket[format!("by{level}")];
        let is_cut = |sign: &str| by[sign].as_i64().is_some_and(|left_out| left_out != 0);
        ensure!(!is_cut("sum_other_doc_count") && !is_cut("doc_count_error_upper_bound"), too_many());
        let others = if self.missing == Missing::Aggregated { &bucket[format!("none{level}")] } else { bucket };
        let (mut lacking, mut tally) = (self.tally(others, level + 1)?, Tally::new());
        for inner in by["buckets"].as_array().context(STRANGE)? {
            let key = key_of(inner, dimension).with_context(|| format!("cannot group by `{field}`"))?;
            for (keys, count) in self.tally(inner, level + 1)? {
                if self.missing == Missing::Subtracted {
                    let left = lacking.get_mut(&keys).filter(|left| **left >= count);
                    *left.with_context(|| format!("cannot group by `{field}`: a match has several values"))? -= count;
                }
                *tally.entry([&[Some(key.clone())], &keys[..]].concat()).or_default() += count;
            }
        }
        let lacking = lacking.into_iter().filter(|&(_, count)| count > 0);
        tally.extend(lacking.map(|(keys, count)| ([&[None], &keys[..]].concat(), count)));
        Ok(tally)
    }
}

fn key_of(bucket: &Json, dimension: Dimension) -> Result<String> {
    let (key, spelled) = (&bucket["key"], bucket["key_as_string"].as_str());
    let number = || key.as_f64().context(STRANGE);
    Ok(match (dimension, key) {
        (Dimension::Buckets(_), _) => ((number()? / 1000.0).floor() as i64).to_string(),
        (_, Json::String(text)) => text.clone(),
        (Dimension::Time, _) => time_key(key.as_i64().context(STRANGE)? * 1000)?,
        (Dimension::Float, _) => float_key(number()?),
        _ if matches!(spelled, Some("true" | "false")) => spelled.unwrap_or_default().to_owned(),
        _ if key.is_f64() => {
            ensure!((number()?.abs() as i128) < EXACT_BELOW, "the engine rounds its large values");
            float_key(number()?)
        }
        _ => key.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(missing: Missing, matches: u64, results: Json) -> Result<Vec<(Group, u64)>> {
        let (aggregation, mut counts) =
            (Aggregation { levels: vec![("f", Dimension::Plain)], missing }, Counts::default());
        aggregation.add_to(&mut counts, matches, results).map(|()| counts.groups())
    }

    #[test]
    fn a_reply_that_leaves_out_or_rounds_anything_is_refused() {
        let by = |key: Json, others: u64| json!({"by0": {"sum_other_doc_count": others, "buckets": [{"key": key, "doc_count": 2}]}});
        let expected = [(Group(None, vec![None]), 1), (Group(None, vec![Some("7".into())]), 2)];
        assert_eq!(groups(Missing::Subtracted, 3, by(json!(7.0), 0)).unwrap(), expected);
        for (matches, reply, cause) in [
            (3, by(json!(7), 1), "more groups"),
            (3, by(json!(1e15), 0), "rounds"),
            (1, by(json!("a"), 0), "several values"),
            (3, json!({}), "not nested"),
        ] {
            assert!(
                format!("{:#}", groups(Missing::Subtracted, matches, reply).unwrap_err()).contains(cause),
                "{cause}"
            );
        }
    }
}
