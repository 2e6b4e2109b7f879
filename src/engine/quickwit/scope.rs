//! The documents that one request is about, and the fields that it wants of them.

use anyhow::Result;
use serde_json::{Value, json};

use super::cuts::{Range, rfc3339};
use super::mapping::{Column, Index};
use crate::engine::{Search, Settings};

#[derive(Clone)]
pub(super) struct Scope<'a> {
    pub(super) index: &'a Index,
    pub(super) search: Search<'a>,
    pub(super) filter: Option<&'a str>,
    pub(super) id: &'a Column,
    /// The sharding field, while ids are to come with it.
    pub(super) key: Option<&'a Column>,
    /// Set if the window has a bound.
    pub(super) time: Option<&'a Column>,
    /// In one slice of a search with a step: the time to give all its ids.
    pub(super) second: Option<i64>,
    /// Only documents without a value in this field.
    pub(super) lacking: Option<&'a Column>,
    /// Only documents in this range of [`Self::range_field`].
    pub(super) range: Range,
}

impl<'a> Scope<'a> {
    pub(super) fn new(settings: &'a Settings, index: &'a Index, search: &Search<'a>) -> Result<Self> {
        let key = settings.sharding_field.as_ref().map(|field| index.ids_of_type(field, "sharding_field"));
        let time = (!search.window.is_unbounded()).then(|| index.times(settings.time_field.as_deref()));
        Ok(Self {
            index,
            search: Search { query: if search.query.trim().is_empty() { "*" } else { search.query }, ..*search },
            filter: settings.filter.as_deref(),
            id: index.ids_of_type(&settings.id, "id_field")?,
            key: key.transpose()?,
            time: time.transpose()?,
            second: None,
            lacking: None,
            range: Range::default(),
        })
    }

    pub(super) fn lacking(&self, column: &'a Column) -> Self {
        Self { lacking: Some(column), ..self.clone() }
    }

    /// The same documents, in scopes that need not tell times apart.
    pub(super) fn slices(&self) -> Vec<Self> {
        let Some(step) = self.search.step else { return vec![self.clone()] };
        let searches = self.search.window.cut(step).map(|window| Search { window, step: None, ..self.search });
        searches.map(|search| Self { search, second: Some(search.window.since.into()), ..self.clone() }).collect()
    }

    /// Whether the window is on the index's own timestamp field.
    pub(super) fn tests_timestamp(&self) -> bool {
        self.time.is_some_and(|time| self.index.timestamp_field.as_ref() == Some(&time.name))
    }

    /// The field whose ranges divide a large answer, if there is one.
    pub(super) fn range_field(&self) -> Option<&'a Column> {
        if self.index.is_old && !self.id.is_integer() { self.index.times(None).ok() } else { Some(self.id) }
    }

    /// The query for the `_elastic` API. Each text is parsed by itself, so none can reach another.
    pub(super) fn query(&self) -> Value {
        // AND is the default of Quickwit's own API and of the stream.
        let text = |query| json!({ "query_string": { "query": query, "default_operator": "AND" } });
        let mut query = text(self.search.query);
        if !self.search.fields.is_empty() {
            query["query_string"]["fields"] = json!(self.search.fields);
        }
        let window = self.search.window;
        let bounds = [window.start(), window.end()].map(|bound| bound.map(|second| rfc3339(second.into())));
        let filters = [
            self.filter.map(text),
            self.time.and_then(|time| between(time, bounds)),
            self.range_field().and_then(|field| between(field, self.range.spelled(field.field_type))),
        ];
        let filters: Vec<Value> = filters.into_iter().flatten().collect();
        json!({ "bool": { "must": [query], "filter": filters, "must_not": Vec::from_iter(self.lacking.map(exists)) } })
    }
}

pub(super) fn exists(column: &Column) -> Value {
    json!({ "exists": { "field": column.name } })
}

fn between(column: &Column, bounds: [Option<String>; 2]) -> Option<Value> {
    let bounds = ["gte", "lt"].into_iter().zip(bounds).filter_map(|(side, bound)| Some((side.into(), bound?.into())));
    let bounds: serde_json::Map<String, Value> = bounds.collect();
    (!bounds.is_empty()).then(|| json!({ "range": { &column.name: bounds } }))
}
