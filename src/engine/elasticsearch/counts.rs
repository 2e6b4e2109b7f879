//! Counts, from the server's aggregations. It would put every match of a field that it lacks into the group without a
//! value, so each field is checked first.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::mapping::{Capabilities, parents};
use super::{Elasticsearch, query};
use crate::engine::counts::{Aggregation, Dimension, Missing, too_many};
use crate::engine::{Counts, Search};
use crate::query::loss::{FLAGS, Loss};
use crate::request::Grouping;

impl Elasticsearch<'_> {
    pub(super) fn count_groups(&self, search: &Search, Grouping { by, seconds }: &Grouping) -> Result<Counts> {
        let prepared = self.prepare(search, false, *seconds > 0)?;
        let names = || by.iter().flat_map(|name| parents(name).chain([&name[..]]));
        let mut levels = Vec::new();
        if !by.is_empty() {
            let found = self.capabilities(names(), false)?;
            for name in by {
                levels.push((
                    &name[..],
                    dimension(&found, name).with_context(|| format!("cannot group by `{name:.80}`"))?,
                ));
            }
        }
        if *seconds > 0 {
            levels.push((self.settings.time_field()?, Dimension::Buckets(*seconds)));
        }
        let (aggregation, mut counts) = (Aggregation { levels, missing: Missing::Aggregated }, Counts::default());
        let (matches, results) = self.buckets(&prepared.query, aggregation.request())?.with_context(too_many)?;
        aggregation.add_to(&mut counts, matches, results)?;
        if self.own.is_followed && !by.is_empty() {
            let flags = Vec::from_iter(names().map(|name| Loss::Column.flag(name, "")));
            ensure!(
                self.count(&query::narrow(&prepared.query, json!({"terms": {FLAGS: flags}})))? == 0,
                "a match is so large that a column in `by` is not indexed: add `NOT {FLAGS}:*` to leave such rows out"
            );
        }
        Ok(counts)
    }
}

fn dimension(found: &Capabilities, name: &str) -> Result<Dimension> {
    ensure!(!found.lies_in(name, &["nested"]), "it lies in a nested object");
    ensure!(
        !found.lies_in(name, &["flat_object"]),
        "OpenSearch cannot group by a key of a map, so group in SQL, over a search"
    );
    if found.lies_in(name, &["flattened"]) {
        return Ok(Dimension::Plain);
    }
    let mut dimensions = Vec::new();
    for (mapped, capability) in found.fields.get(name).into_iter().flatten() {
        dimensions.push(match mapped.as_str() {
            "text" | "match_only_text" => bail!("the index has only its words, so group in SQL, over a search"),
            "flat_object" | "flattened" | "object" => bail!("it is a map: name a key, as in `{name}.key`"),
            "date_nanos" => bail!("the server groups it only to the millisecond"),
            _ if !capability.aggregatable => bail!("it has no doc values"),
            "date" => Dimension::Time,
            "double" | "float" | "half_float" | "scaled_float" => Dimension::Float,
            _ => Dimension::Plain,
        });
    }
    dimensions.dedup();
    ensure!(dimensions.len() <= 1, "the indexes map it in different ways");
    dimensions.pop().context("the index has no such field")
}
