//! The replies to searches, and the checks that tell a whole one from a partial one, which has HTTP 200 too.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::mapping::Mapping;
use crate::engine::document::{Document, Scalar};
use crate::http::Refusal;

/// What [`Reply::check`] and the contexts need of each reply, for `filter_path`.
pub(super) const ENVELOPE: &str = "_scroll_id,pit_id,timed_out,_shards,_clusters,hits.total";

#[derive(Deserialize)]
pub(super) struct Reply<'a, Aggregations> {
    /// What the next request must call the scroll or the point in time.
    #[serde(rename = "_scroll_id", alias = "pit_id")]
    pub(super) context: Option<String>,
    timed_out: bool,
    #[serde(rename = "_shards")]
    shards: Shards,
    #[serde(rename = "_clusters")]
    clusters: Option<Shards>,
    #[serde(borrow, default)]
    hits: Hits<'a>,
    pub(super) aggregations: Option<Aggregations>,
}

/// How many shards answered. A search across clusters counts its clusters in the same form.
#[derive(Deserialize)]
pub(super) struct Shards {
    total: u64,
    successful: u64,
    #[serde(default)]
    failed: u64,
    #[serde(default)]
    failures: Vec<Json>,
}

#[derive(Default, Deserialize)]
struct Hits<'a> {
    total: Option<Total>,
    #[serde(borrow, default)]
    hits: Vec<Hit<'a>>,
}

#[derive(Deserialize)]
struct Total {
    value: u64,
    relation: String,
}

#[derive(Deserialize)]
pub(super) struct Hit<'a> {
    #[serde(rename = "_id", borrow)]
    id: Option<Scalar<'a>>,
    #[serde(rename = "_score")]
    pub(super) score: Option<f32>,
    #[serde(rename = "_source", borrow)]
    pub(super) source: Option<&'a RawValue>,
    /// The values that it was sorted by.
    #[serde(borrow, default)]
    pub(super) sort: Vec<&'a RawValue>,
    #[serde(borrow, default)]
    fields: Fields<'a>,
}

/// Each value beside its field's name. Most hits have one, which needs no allocation.
#[derive(Default)]
struct Fields<'a> {
    last: Option<(Scalar<'a>, Scalar<'a>)>,
    rest: Vec<(Scalar<'a>, Scalar<'a>)>,
}

pub(super) fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    // One pass over the whole body is much faster than a check of each string.
    let text = str::from_utf8(body).context("the reply is not UTF-8")?;
    serde_json::from_str(text).context("the reply is not what Elasticsearch or OpenSearch would send")
}

impl<'a, Aggregations: Deserialize<'a>> Reply<'a, Aggregations> {
    pub(super) fn whole(body: &'a [u8]) -> Result<Self> {
        let reply: Self = parse(body)?;
        reply.check().map(|()| reply)
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(!self.timed_out, "the search timed out on the server, which sent a part of the answer");
        self.shards.check("shards")?;
        self.clusters.as_ref().map_or(Ok(()), |clusters| clusters.check("clusters"))
    }

    pub(super) fn total(&self) -> Result<u64> {
        let exact = self.hits.total.as_ref().filter(|total| total.relation == "eq");
        exact.map(|total| total.value).context("the reply has no exact count of the matches")
    }

    pub(super) fn shards(&self) -> u64 {
        self.shards.total
    }

    pub(super) fn hits(&self) -> &[Hit<'a>] {
        &self.hits.hits
    }
}

impl Shards {
    pub(super) fn check(&self, what: &str) -> Result<()> {
        let Self { total, successful, failed, failures } = self;
        ensure!(*total > 0, "the search reached no {what}");
        if successful != total || *failed > 0 {
            let cause = failures.first().map(|failure| format!(": {}", causes(&failure["reason"])));
            bail!("only {successful} of {total} {what} answered, and {failed} failed{}", cause.unwrap_or_default());
        }
        Ok(())
    }
}

impl Hit<'_> {
    #[inline]
    pub(super) fn read<'a>(&'a self, mapping: &Mapping, document: &mut Document<'a>) -> Result<()> {
        for column in &mapping.columns {
            if !column.is_doc_value() {
                document.add(column.role, self.id.clone().context("a hit came without its `_id`")?)?;
            }
            self.values(column.name).try_for_each(|value| document.add(column.role, value.clone()))?;
        }
        Ok(())
    }

    /// The doc values of the field `wanted`.
    #[inline]
    pub(super) fn values(&self, wanted: &str) -> impl Iterator<Item = &Scalar<'_>> {
        let fields = self.fields.last.iter().chain(&self.fields.rest);
        fields.filter(move |(name, _)| matches!(name, Scalar::Text(name) if name == wanted)).map(|(_, value)| value)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Fields<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Object;

        impl<'de> de::Visitor<'de> for Object {
            type Value = Fields<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object of fields")
            }

            fn visit_map<M: de::MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
                let mut fields = Fields::default();
                while let Some(name) = map.next_key()? {
                    map.next_value_seed(Values { name, fields: &mut fields })?;
                }
                Ok(fields)
            }
        }

        deserializer.deserialize_map(Object)
    }
}

/// Reads one field's array into `fields`.
struct Values<'de, 'f> {
    name: Scalar<'de>,
    fields: &'f mut Fields<'de>,
}

impl<'de> DeserializeSeed<'de> for Values<'de, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> de::Visitor<'de> for Values<'de, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array of values")
    }

    fn visit_seq<S: de::SeqAccess<'de>>(self, mut values: S) -> Result<(), S::Error> {
        while let Some(value) = values.next_element()? {
            self.fields.rest.extend(self.fields.last.replace((self.name.clone(), value)));
        }
        Ok(())
    }
}

/// Whether `error` is a refusal for an exception of this type, or for one that such an exception caused.
pub(super) fn has_exception(error: &anyhow::Error, exception_type: &str) -> bool {
    fn has(json: &Json, wanted: &str) -> bool {
        match json {
            Json::Object(members) => json["type"] == wanted || members.values().any(|member| has(member, wanted)),
            Json::Array(items) => items.iter().any(|item| has(item, wanted)),
            _ => false,
        }
    }
    let body = error.downcast_ref::<Refusal>().and_then(|refusal| serde_json::from_str(&refusal.body).ok());
    body.is_some_and(|body| has(&body, exception_type))
}

/// Shortens a refusal's JSON to the causes that it names.
pub(super) fn explain(error: anyhow::Error) -> anyhow::Error {
    let Some(refusal) = error.downcast_ref::<Refusal>() else { return error };
    let Ok(body) = serde_json::from_str::<Json>(&refusal.body) else { return error };
    let failure = &body["error"];
    match causes(failure.pointer("/failed_shards/0/reason").unwrap_or(failure)) {
        causes if causes.is_empty() => error,
        causes => anyhow!(Refusal { body: causes, ..*refusal }),
    }
}

/// An exception and those that caused it. Some servers send plain text instead.
fn causes(exception: &Json) -> String {
    let chain = std::iter::successors(Some(exception), |exception| exception.get("caused_by"));
    let words = chain.flat_map(|exception| [exception, &exception["type"], &exception["reason"]]);
    words.filter_map(Json::as_str).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_exception_is_known_by_its_type_and_not_by_its_reason() {
        let cause = json!({"type": "inner_exception", "reason": "quoted_exception"});
        let body = json!({"error": {"type": "outer_exception", "failed_shards": [{"reason": {"caused_by": cause}}]}});
        let status = reqwest::StatusCode::SERVICE_UNAVAILABLE;
        let error = anyhow!(Refusal { status, body: body.to_string(), retry_after: None });
        let found = ["outer_exception", "inner_exception", "quoted_exception"].map(|name| has_exception(&error, name));
        assert_eq!(found, [true, true, false]);
    }
}
