//! Where the matches lie, from aggregations over each index.

use anyhow::{Result, ensure};
use serde_json::Value as Json;

use super::Quickwit;
use super::mapping::{FieldType, Index};
use super::reply::Reply;
use super::scope::Scope;
use super::terms::is_over_limit;
use crate::engine::Search;
use crate::engine::cover::{Aggregation, Clock, Cover, CoverBuilder, CoverRequest};
use crate::id::IdType;

const SETTING: &str = "a column of the table's order";

impl Index {
    /// Fails unless the fast fields of `request` keep their columns' values exactly. Tells how the index holds the time.
    pub(super) fn check_cover(&self, request: &CoverRequest) -> Result<Option<Clock>> {
        let find = |name: &str, id_type: IdType| {
            let column = self.column_of_type(name, id_type, SETTING)?;
            // In an array, one value could be missing without a change in any count. An integer field takes "007" for 7.
            let fits = match id_type {
                _ if column.is_array => false,
                IdType::String | IdType::FixedString(_) => !column.is_integer(),
                _ => !id_type.is_time() || column.field_type != FieldType::Text,
            };
            ensure!(fits, "the field `{name}` is {}, which does not keep its column's values", column.mapping);
            Ok(column)
        };
        request.fields.iter().try_for_each(|field| find(&field.name, field.id_type).map(drop))?;
        let Some(time) = &request.time else { return Ok(None) };
        let is_date = find(&time.name, IdType::Date)?.field_type == FieldType::Time;
        Ok(Some(Clock { is_date, ticks_per_second: if is_date { 1_000_000_000 } else { time.ticks_per_second } }))
    }
}

impl Quickwit<'_> {
    pub(super) fn find_cover(&self, search: &Search, request: &CoverRequest) -> Result<Cover> {
        let mut cover = CoverBuilder::new(request);
        for index in self.client.retry(|| self.indexes())? {
            let scope = Scope::new(self.settings, &index, search)?;
            let time = request.time.as_ref().and_then(|time| index.times(Some(&time.name)).ok());
            let ask = |aggs| {
                let body = match self.aggregate(&scope, aggs) {
                    Err(error) if error.downcast_ref().is_some_and(is_over_limit) => return Ok(None),
                    body => body?,
                };
                let reply = Reply::<Json>::read(&body)?;
                let mut results = reply.aggregations.unwrap_or_default();
                if time.is_some_and(|time| time.has_nanoseconds) {
                    widen(&mut results);
                }
                Ok(Some((reply.hits.total.value, results)))
            };
            match index.check_cover(request) {
                Ok(clock) => Aggregation { clock, has_arrays: false, ask: &ask }.add_to(&mut cover)?,
                Err(cause) => cover.fail(Cover::Unproved(format!("{cause:#}"))),
            }
            if cover.has_failed() {
                break;
            }
        }
        Ok(cover.finish())
    }
}

/// Makes each earliest time in `results` a microsecond earlier. As a double, one of a second's last nanoseconds has become
/// the next second.
fn widen(results: &mut Json) {
    if let Some(least) = results.pointer_mut("/time/min")
        && let Some(nanos) = least.as_f64()
    {
        *least = Json::from(nanos - 1000.0);
    }
    results.pointer_mut("/by/buckets").and_then(Json::as_array_mut).into_iter().flatten().for_each(widen);
}
