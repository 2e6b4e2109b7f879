//! A search as Query DSL. The user's text is a clause of its own, so nothing in it reaches the filter or the window.

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

use crate::engine::{ElasticsearchSettings, Search, Settings};

pub(super) fn build(settings: &Settings, own: &ElasticsearchSettings, search: &Search) -> Result<Json> {
    if is_dsl(search.query) {
        ensure!(own.allow_dsl, "the query is JSON, and Query DSL needs `allow_dsl = true` in the source");
        ensure!(search.fields.is_empty(), "a Query DSL query names its own fields");
    }
    let mut filters = Vec::new();
    if let Some(filter) = &settings.filter {
        filters.push(clause(filter, &[]).context("the source's `filter`")?);
    }
    if let Some(field) = settings.time_field_for(search.window)? {
        let range = json!({"gte": search.window.start(), "lt": search.window.end(), "format": "epoch_second"});
        filters.push(json!({"range": {field: range}}));
    }
    Ok(json!({"bool": {"must": [clause(search.query, search.fields)?], "filter": filters}}))
}

/// The matches of `query` that also pass `filter`, with the same scores.
pub(super) fn narrow(query: &Json, filter: Json) -> Json {
    json!({"bool": {"must": [query], "filter": [filter]}})
}

/// A query string may begin with a brace too, as in `{1 TO 5}` or `{"a" TO "b"}`, but no colon follows its first word.
fn is_dsl(text: &str) -> bool {
    let after_key = text.trim_start().strip_prefix('{').and_then(|rest| rest.trim_start().strip_prefix('"'));
    after_key.and_then(|rest| rest.split_once('"')).is_some_and(|(_, rest)| rest.trim_start().starts_with(':'))
}

fn clause(text: &str, fields: &[String]) -> Result<Json> {
    if is_dsl(text) {
        return serde_json::from_str(text).context("the Query DSL is not valid JSON");
    }
    let mut clause = json!({"query": text, "default_operator": "AND"});
    if !fields.is_empty() {
        clause["fields"] = json!(fields);
    }
    Ok(json!({"query_string": clause}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_json_object_is_dsl() {
        assert!(is_dsl(r#" { "match" : {"body": "fox"}}"#));
        assert!(is_dsl(r#"{"match": {"#));
        for text in ["fox", "{1 TO 5}", r#"{"a" TO "b"}"#, r#""a": {"#, "{", ""] {
            assert!(!is_dsl(text), "{text}");
        }
    }
}
