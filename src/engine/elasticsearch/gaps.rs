//! Checks for values that the server dropped or changed when it indexed them. A search would lose those matches, or
//! give wrong ids, without a sign.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};

use super::definition::Definition;
use super::mapping::{Column, Form, Mapping};
use super::query::{self, exists, lacks};
use super::reply::{ENVELOPE, Hit, Reply};
use super::{Elasticsearch, FIRST_PAGE, PAGE};
use crate::engine::document::Role;
use crate::id::IdType;
use crate::window::Window;

/// How many of the matches are compared with their `_source`, where only that shows a lost value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    EveryMatch,
    Sample,
}

/// The checks of one search.
pub(super) struct Gaps<'a> {
    engine: &'a Elasticsearch<'a>,
    query: Json,
    /// The query without its window, since a document that has lost its time would never match the window.
    timeless: Json,
    /// Whether the server ignored a value of any field in any match. Usually not, which saves several requests.
    has_ignored_values: bool,
}

impl<'a> Gaps<'a> {
    pub(super) fn new(engine: &'a Elasticsearch, timeless: &Json, window: Window) -> Result<Self> {
        let (query, timeless) = (query::within(timeless.clone(), engine.settings, window)?, timeless.clone());
        let has_ignored_values = engine.count(&query::narrow(&timeless, exists("_ignored")))? > 0;
        Ok(Self { engine, query, timeless, has_ignored_values })
    }

    pub(super) fn check(&self, mapping: &Mapping, depth: Depth) -> Result<()> {
        for column in mapping.columns.iter().chain(&mapping.window_field).filter(|column| column.is_doc_value()) {
            self.check_unmapped(column)?;
            let is_keyword = matches!(column.form, Form::Keyword | Form::Mixed);
            if !is_keyword && !self.has_ignored_values {
                continue;
            }
            let definition = self.engine.definition(column.name, mapping.has_remote_index)?;
            if self.has_ignored_values {
                self.check_ignored(column, definition.as_ref())?;
            }
            if is_keyword {
                self.check_keyword(column, definition.as_ref(), depth)?;
            }
        }
        Ok(())
    }

    fn count(&self, column: &Column, filter: Json) -> Result<u64> {
        let query = if column.role == Role::Time { &self.timeless } else { &self.query };
        self.engine.count(&query::narrow(query, filter))
    }

    /// A new, empty index under a pattern may lack a field. One that has matches would lose them.
    fn check_unmapped(&self, column: &Column) -> Result<()> {
        let Column { role, name, unmapped_in, .. } = column;
        // An id without a sharding value goes to every shard, and is not lost.
        let Some(index) = unmapped_in.first().filter(|_| !role.is_key()) else { return Ok(()) };
        let matches = self.count(column, json!({"terms": {"_index": unmapped_in}}))?;
        ensure!(matches == 0, "the {role} `{name}` is not mapped where {matches} matches lie, as in `{index}`");
        Ok(())
    }

    fn check_ignored(&self, column: &Column, definition: Option<&Definition>) -> Result<()> {
        let Column { role, name, .. } = column;
        let mut ignored = match definition {
            Some(definition) => json!({"terms": {"_ignored": definition.targets}}),
            // It may be an alias of any field, so a match that lacks it and has any ignored value counts too.
            None => {
                let suspect = query::narrow(&exists("_ignored"), lacks(name));
                json!({"bool": {"should": [{"term": {"_ignored": name}}, suspect]}})
            }
        };
        if role.is_key() {
            ignored = query::narrow(&ignored, exists(name));
        }
        let matches = self.count(column, ignored)?;
        let target = definition.and_then(|definition| definition.targets.first()).map_or(*name, String::as_str);
        ensure!(
            matches == 0,
            "the server ignored a value of the {role} `{name}` in {matches} matches (`ignore_malformed` or \
             `ignore_above`): correct those documents, or leave them out with `filter = \"NOT _ignored:{target}\"`"
        );
        Ok(())
    }

    fn check_keyword(&self, column: &Column, definition: Option<&Definition>, depth: Depth) -> Result<()> {
        let Column { role, name, id_type, .. } = column;
        // Numbers, UUIDs and addresses read the same in either case.
        let is_text = id_type.is_some_and(IdType::is_text);
        // An id without a sharding value goes to every shard, and is not lost.
        let query = if role.is_key() { &query::narrow(&self.query, exists(name)) } else { &self.query };
        let Some(definition) = definition else {
            let suspects = if is_text { query } else { &query::narrow(query, lacks(name)) };
            return self.compare_with_source(suspects, column, None, depth);
        };
        ensure!(
            !definition.has_normalizer || !is_text,
            "the {role} `{name}` has a `normalizer`, which changes its values"
        );
        let Some(limit) = definition.ignore_above.filter(|&limit| may_exceed(*id_type, limit)) else { return Ok(()) };
        let matches = if role.is_key() { 0 } else { self.count(column, lacks(name))? };
        ensure!(
            matches == 0,
            "{matches} matches have no `{name}`, perhaps for its `ignore_above` of {limit}: remove that from the \
             mapping, or leave them out with `filter = \"_exists_:{name}\"`"
        );
        // A document with several values may have lost only some of them.
        if definition.reports_long_values {
            Ok(())
        } else {
            self.compare_with_source(query, column, Some(definition), depth)
        }
    }

    /// Fails if a match was given a value that its doc values lack. This is slow, since it unpacks each document.
    fn compare_with_source(
        &self,
        query: &Json,
        column: &Column,
        definition: Option<&Definition>,
        depth: Depth,
    ) -> Result<()> {
        let Column { role, name, .. } = column;
        let paths = definition.map_or(vec![*name], |found| found.targets.iter().map(String::as_str).collect());
        // A multi-field such as `id.keyword` takes its values from its parent.
        let parents = paths.iter().filter_map(|path| Some(path.rsplit_once('.')?.0));
        let included: Vec<&str> = paths.iter().copied().chain(parents).collect();
        let compare = |hit: &Hit| {
            let indexed: Vec<String> = hit.values(name).map(|value| value.value().to_string()).collect();
            let source: Json = serde_json::from_str(hit.source.map_or("null", |source| source.get()))?;
            let given: Vec<String> = paths.iter().flat_map(|path| values_at(&source, path)).collect();
            if let Some(lost) = given.iter().find(|value| !indexed.contains(value)) {
                bail!("the server dropped or changed its value `{lost:.80}` (`ignore_above` or a `normalizer`)");
            }
            ensure!(
                definition.is_some() || indexed.is_empty() || !given.is_empty(),
                "neither its mapping nor its `_source` can be read, so its values cannot be checked: name the \
                 field itself, not an alias"
            );
            Ok(())
        };
        let compare_all =
            |hits: &[Hit]| hits.iter().try_for_each(compare).with_context(|| format!("the {role} `{name}`"));
        let mut request = json!({
            "query": query, "size": FIRST_PAGE, "sort": ["_doc"], "track_total_hits": true,
            "_source": included, "docvalue_fields": [name],
        });
        let filter = [("filter_path", format!("{ENVELOPE},hits.hits._id,hits.hits._source,hits.hits.fields"))];
        let body = self.engine.fetch(|| self.engine.search_request(&request).query(&filter))?;
        let first = Reply::<()>::whole(&body)?;
        if depth == Depth::Sample || first.hits().len() as u64 == first.total()? {
            return compare_all(first.hits());
        }
        request["size"] = json!(PAGE);
        self.engine.scroll(&request, &[], &filter, |hits| compare_all(hits).map(|()| true))
    }
}

/// Whether a value of this type can be spelled with more than `limit` characters.
pub(super) fn may_exceed(id_type: Option<IdType>, limit: u64) -> bool {
    id_type.and_then(IdType::longest_spelling).is_none_or(|longest| longest as u64 > limit)
}

/// The values at a dotted `path`, as a keyword holds them. An object's own keys may contain dots too.
fn values_at(json: &Json, path: &str) -> Vec<String> {
    match json {
        Json::Null => Vec::new(),
        Json::Array(items) => items.iter().flat_map(|item| values_at(item, path)).collect(),
        Json::Object(members) => {
            let below = members.iter().filter_map(|(key, member)| match path.strip_prefix(key)? {
                "" => Some(values_at(member, "")),
                rest => Some(values_at(member, rest.strip_prefix('.')?)),
            });
            below.flatten().collect()
        }
        Json::String(text) => vec![text.clone()],
        other => vec![other.to_string()],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_leads_through_objects_arrays_dotted_keys_and_multi_fields() {
        let source = json!({"a": [{"id": "x", "idle": "no"}, {"id": [7, null]}], "a.id": "y", "b": "z"});
        assert_eq!(values_at(&source, "a.id"), ["x", "7", "y"]);
        assert_eq!(values_at(&source, "b.keyword"), ["z"]);
    }
}
