//! What a field's own mapping says and `_field_caps` does not: its alias, and the options that change values.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{EVERY_INDEX, Elasticsearch, reply};
use crate::http::Refusal;

/// A field's mapping, summed up over all indexes.
#[derive(Default)]
pub(super) struct Definition {
    /// The fields that hold its values: itself, or those that it is an alias of.
    pub(super) targets: BTreeSet<String>,
    pub(super) has_normalizer: bool,
    pub(super) has_null_value: bool,
    /// The smallest `ignore_above` that any of the indexes sets.
    pub(super) ignore_above: Option<u64>,
    /// Whether the server is Elasticsearch 7.14 or later, which lists a keyword that is too long in `_ignored`.
    pub(super) reports_long_values: bool,
}

/// One index in the reply of `_mapping/field`.
#[derive(Deserialize)]
struct Index {
    mappings: BTreeMap<String, Field>,
}

#[derive(Deserialize)]
struct Field {
    mapping: BTreeMap<String, Options>,
}

#[derive(Deserialize)]
struct Options {
    /// Set for an alias, which cannot lead to another alias.
    path: Option<String>,
    normalizer: Option<String>,
    null_value: Option<IgnoredAny>,
    ignore_above: Option<u64>,
}

impl Elasticsearch<'_> {
    /// `None` where the server does not tell: on Elastic Serverless, for a remote cluster, for a user who may not ask,
    /// and for a key of a `flattened` field, which inherits that field's options.
    pub(super) fn definition(&self, name: &str, has_remote_index: bool) -> Result<Option<Definition>> {
        if has_remote_index {
            return Ok(None);
        }
        let mut definition = Definition::default();
        let aliased = match self.add_options(name, &mut definition) {
            Err(error) if matches!(Refusal::status_of(&error), Some(403..=405 | 410)) => return Ok(None),
            aliased => aliased.with_context(|| format!("reading the mapping of `{name}`"))?,
        };
        for target in aliased {
            self.add_options(&target, &mut definition)?;
        }
        Ok((!definition.targets.is_empty()).then_some(definition))
    }

    /// Adds the options of `name` to `definition`, and returns the fields that `name` is an alias of.
    fn add_options(&self, name: &str, definition: &mut Definition) -> Result<BTreeSet<String>> {
        let path = [&self.own.endpoint.index[..], "_mapping", "field", name];
        let ask = || {
            self.client.send(self.client.request(Method::GET, &path).query(&EVERY_INDEX), |response| {
                // The header came with 7.14, and needs no privilege, unlike the release's number.
                Ok((response.headers().contains_key("x-elastic-product"), response.bytes()?))
            })
        };
        let (is_recent_elasticsearch, body) = self.client.retry(ask).map_err(reply::explain)?;
        definition.reports_long_values = is_recent_elasticsearch;
        let indexes: BTreeMap<String, Index> = reply::parse(&body)?;
        let fields = indexes.into_values().flat_map(|index| index.mappings.into_values());
        let mut aliased = BTreeSet::new();
        for Options { path, normalizer, null_value, ignore_above } in
            fields.flat_map(|field| field.mapping.into_values())
        {
            match path {
                Some(target) => aliased.insert(target),
                None => definition.targets.insert(name.to_owned()),
            };
            definition.has_normalizer |= normalizer.is_some();
            definition.has_null_value |= null_value.is_some();
            definition.ignore_above = definition.ignore_above.into_iter().chain(ignore_above).min();
        }
        Ok(aliased)
    }
}
