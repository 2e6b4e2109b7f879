//! Counts, from aggregations over each index.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value as Json;

use super::Quickwit;
use super::mapping::{Column, FieldType};
use super::reply::Reply;
use super::scope::Scope;
use super::terms::is_over_limit;
use crate::engine::counts::{Aggregation, Dimension, Missing, too_many};
use crate::engine::{Counts, Search};
use crate::request::Grouping;

impl Quickwit<'_> {
    pub(super) fn count_groups(&self, search: &Search, Grouping { by, seconds }: &Grouping) -> Result<Counts> {
        let mut counts = Counts::default();
        for index in self.client.retry(|| self.indexes())? {
            let mut levels = Vec::new();
            for name in by {
                let dimension = index.column(name, "by").and_then(dimension);
                levels.push((&name[..], dimension.with_context(|| format!("cannot group by `{name:.80}`"))?));
            }
            if *seconds > 0 {
                let time = index.times(self.settings.time_field.as_deref())?;
                ensure!(
                    !time.has_nanoseconds,
                    "Quickwit's histograms put the last nanoseconds of a bucket into the next, and `{}` has a \
                     `fast_precision` of nanoseconds: group in SQL, over a search",
                    time.name
                );
                levels.push((&time.name, Dimension::Buckets(*seconds)));
            }
            let aggregation = Aggregation { levels, missing: Missing::Subtracted };
            let body = match self.aggregate(&Scope::new(self.settings, &index, search)?, aggregation.request()) {
                Err(error) if error.downcast_ref().is_some_and(is_over_limit) => bail!(too_many()),
                body => body?,
            };
            let reply = Reply::<Json>::read(&body)?;
            aggregation.add_to(&mut counts, reply.hits.total.value, reply.aggregations.unwrap_or_default())?;
            self.check_doubts(&index, search)?;
        }
        Ok(counts)
    }
}

fn dimension(column: &Column) -> Result<Dimension> {
    ensure!(!column.is_array, "Quickwit counts each element of an array, and cannot tell which matches have none");
    ensure!(!column.is_lowercased, "Quickwit lowercases it: it needs `fast: {{ normalizer: raw }}`");
    Ok(match (column.field_type, &column.mapping[..]) {
        (FieldType::Unsigned | FieldType::Signed | FieldType::Text, _) => Dimension::Plain,
        (_, "f64") => Dimension::Float,
        (_, mapping) => bail!("it is {mapping}, and only text and numbers are grouped on Quickwit"),
    })
}
