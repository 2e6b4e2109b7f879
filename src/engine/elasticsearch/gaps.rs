//! Mappings under which a search would lose matches, or change their ids, without a sign.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::mapping::{Column, Form, Mapping};
use super::reply::{self, Reply};
use super::{EVERY_INDEX, Elasticsearch, query};
use crate::engine::Search;
use crate::engine::document::Role;
use crate::id::IdType;
use crate::window::Window;

/// The longest spelling of an id that is no String.
const UUID_LEN: u64 = 36;

/// One index in the reply of `_mapping/field`.
#[derive(Deserialize)]
struct Index {
    mappings: BTreeMap<String, Field>,
}

#[derive(Deserialize)]
struct Field {
    mapping: BTreeMap<String, Keyword>,
}

#[derive(Deserialize)]
struct Keyword {
    normalizer: Option<String>,
    ignore_above: Option<u64>,
}

impl Elasticsearch<'_> {
    pub(super) fn check_gaps(&self, search: &Search, mapping: &Mapping) -> Result<()> {
        let count = |window, filter: Json| {
            let query = query::narrow(&query::build(self.settings, self.own, &Search { window, ..*search })?, filter);
            let request = json!({"query": query, "size": 0, "track_total_hits": true});
            Reply::<()>::whole(&self.fetch(|| self.search_request(&request))?)?.total()
        };
        // A new, empty index under a pattern may lack a field. One with matches would lose them.
        for (role, name, indexes) in &mapping.unmapped {
            let window = if *role == Role::Time { Window::default() } else { search.window };
            let (matches, index) = (count(window, json!({"terms": {"_index": indexes}}))?, &indexes[0]);
            ensure!(matches == 0, "the {role} `{name}` is not mapped where {matches} matches lie, as in `{index}`");
        }
        if let Some(limit) = self.check_keywords(mapping)? {
            let id = mapping.id().name;
            let matches = count(search.window, json!({"bool": {"must_not": {"exists": {"field": id}}}}))?;
            ensure!(
                matches == 0,
                "{matches} matches have no `{id}`, perhaps for its `ignore_above` of {limit}: remove that from the \
                 mapping, or leave them out with `filter = \"_exists_:{id}\"`"
            );
        }
        Ok(())
    }

    /// Refuses a normalizer on a String. Gives the length above which an id is dropped, if one can be that long.
    pub(super) fn check_keywords(&self, mapping: &Mapping) -> Result<Option<u64>> {
        let mut limits = Vec::new();
        for Column { role, name, .. } in
            mapping.columns.iter().filter(|column| matches!(column.form, Form::Keyword | Form::Mixed))
        {
            let key = self.settings.sharding_field.as_ref().filter(|_| *role == Role::Key);
            let is_text = key.unwrap_or(&self.settings.id).id_type == IdType::String;
            let path = [&self.own.endpoint.index[..], "_mapping", "field", name];
            let body = self.fetch(|| self.client.request(Method::GET, &path).query(&EVERY_INDEX));
            let indexes: BTreeMap<String, Index> =
                reply::parse(&body.with_context(|| format!("reading the mapping of the {role} `{name}`"))?)?;
            let fields = indexes.into_values().flat_map(|index| index.mappings.into_values());
            for Keyword { normalizer, ignore_above } in fields.flat_map(|field| field.mapping.into_values()) {
                ensure!(
                    normalizer.is_none() || !is_text,
                    "the {role} `{name}` has a `normalizer`, which changes its values"
                );
                limits.extend(ignore_above.filter(|&limit| *role == Role::Id && (is_text || limit < UUID_LEN)));
            }
        }
        Ok(limits.into_iter().min())
    }
}
