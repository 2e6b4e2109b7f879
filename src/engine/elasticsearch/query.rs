//! A search as Query DSL. The user's text is a clause of its own, so nothing in it reaches the filter or the window.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

use super::portable::Fields;
pub(super) use super::portable::exists;
use super::{Elasticsearch, expansion};
use crate::engine::{Search, Settings};
use crate::query::loss::FLAGS;
use crate::query::{Explanation, Question, Syntax, Translation, doubt};
use crate::window::Window;

impl Elasticsearch<'_> {
    /// The user's query and the source's filter, without the window.
    pub(super) fn timeless(&self, search: &Search) -> Result<Json> {
        let (syntax, filter) = (self.settings.syntax, self.settings.filter.as_deref());
        if syntax == Syntax::Native && is_dsl(&search.query) {
            ensure!(self.own.allow_dsl, "the query is JSON, and Query DSL needs `allow_dsl = true` in the source");
            ensure!(search.fields.is_empty(), "a Query DSL query names its own fields");
        }
        let (question, filter_question) = (self.settings.question(search)?, self.filter_question(search)?);
        let questions = Vec::from_iter(question.iter().chain(&filter_question));
        let fields = (!questions.is_empty()).then(|| Fields::fetch(self, &questions)).transpose()?;
        self.has_flags.fetch_or(fields.as_ref().is_some_and(Fields::has_flags), Ordering::Relaxed);
        let asked = match fields.as_ref().zip(question.as_ref()) {
            Some((fields, question)) => dsl(question.translate(fields).context("bad query")?),
            None => self.native(&search.query, &search.fields)?,
        };
        let filter = filter.map(|text| match fields.as_ref().zip(filter_question.as_ref()) {
            Some((fields, question)) => question.translate(fields).map(dsl),
            None => self.native(text, &[]),
        });
        let filters = Vec::from_iter(filter.transpose().context("the source's `filter`")?);
        Ok(json!({"bool": {"must": [asked], "filter": filters}}))
    }

    fn filter_question(&self, search: &Search) -> Result<Option<Question<'static>>> {
        if self.settings.filter.as_deref().is_some_and(is_dsl) {
            return Ok(None);
        }
        self.settings.filter_question(search, |_| Ok(None))
    }

    /// Fails if the answer depends on a part of a row that the index does not hold. It follows the search, so that it
    /// sees each document that the search saw.
    pub(super) fn check_doubts(&self, search: &Search) -> Result<()> {
        let asked = self.settings.question(search)?.filter(|_| self.has_flags.load(Ordering::Relaxed));
        let (Some(asked), filter) = (asked, self.filter_question(search)?) else { return Ok(()) };
        let has_match = |query| Ok(self.count(&within(query, self.settings, search.window)?)? > 0);
        doubt::check_keys(&asked.tree)?;
        if !has_match(exists(FLAGS))? {
            return Ok(());
        }
        let fields = Fields::fetch(self, &Vec::from_iter(filter.iter().chain([&asked])))?;
        doubt::check(&fields, &asked, filter.as_ref(), has_match)
    }

    fn native(&self, text: &str, fields: &[String]) -> Result<Json> {
        let (mut clause, mut probes) = (clause(text, fields)?, Vec::new());
        expansion::lift_limits(&mut clause, &mut probes);
        if !probes.is_empty() {
            let advice = "cannot make sure that the server takes all words of a fuzzy term; `syntax = \"portable\"` \
                          has no limit on them";
            self.count(&json!({"bool": {"should": probes}})).context(advice)?;
        }
        Ok(clause)
    }

    pub(super) fn explanation(&self, search: &Search) -> Result<Explanation> {
        let sent = Some(format!("{:#}", within(self.timeless(search)?, self.settings, search.window)?));
        let explained = self.settings.question(search)?.map(|asked| asked.explain(&Fields::fetch(self, &[&asked])?));
        Ok(Explanation { sent, ..explained.transpose()?.unwrap_or_default() })
    }
}

fn dsl(translation: Translation<Json>) -> Json {
    match translation {
        Translation::Wordless | Translation::Everything => json!({"match_all": {}}),
        Translation::Nothing => json!({"match_none": {}}),
        Translation::Query(query) => query,
    }
}

/// The matches of `timeless` that lie in `window`.
pub(super) fn within(timeless: Json, settings: &Settings, window: Window) -> Result<Json> {
    let Some(field) = settings.time_field_for(window)? else { return Ok(timeless) };
    let range = json!({"gte": window.start(), "lt": window.end(), "format": "epoch_second"});
    Ok(narrow(&timeless, json!({"range": {field: range}})))
}

/// The matches of `query` that also pass `filter`, with the same scores.
pub(super) fn narrow(query: &Json, filter: Json) -> Json {
    json!({"bool": {"must": [query], "filter": [filter]}})
}

pub(super) fn lacks(name: &str) -> Json {
    json!({"bool": {"must_not": exists(name)}})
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
