//! The documents that one request is about, and the fields that it wants of them.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::cuts::{Range, rfc3339};
use super::fields::Fields;
use super::mapping::{Column, Index};
use super::portable::{Clause, NO_PHRASE_PREFIX};
use crate::engine::{Search, Settings};
use crate::schema::HASH;
use crate::window::Window;

#[derive(Clone)]
pub(super) struct Scope<'a> {
    pub(super) index: &'a Index,
    pub(super) search: &'a Search,
    /// The search's window, or one slice of it.
    pub(super) window: Window,
    /// The length of the slices whose ids must be told apart, as in [`Sink::step`](crate::engine::Sink::step).
    pub(super) step: Option<u32>,
    /// The user's query.
    pub(super) asked: Arc<Clause>,
    /// Whether the user wrote the query in Quickwit's own syntax.
    pub(super) is_native: bool,
    pub(super) filter: Option<Arc<Clause>>,
    pub(super) id: &'a Column,
    /// The sharding field, while ids are to come with it.
    pub(super) key: Option<&'a Column>,
    /// Set if the window has a bound.
    pub(super) time: Option<&'a Column>,
    /// Set if this is one time slice of a larger search. All its ids are then reported with this time.
    pub(super) second: Option<i64>,
    /// Only documents without a value in this field.
    pub(super) lacking: Option<&'a Column>,
    /// Only documents in this range of [`Self::range_field`].
    pub(super) range: Range,
}

impl<'a> Scope<'a> {
    pub(super) fn new(settings: &'a Settings, index: &'a Index, search: &'a Search) -> Result<Self> {
        let key = settings.sharding_field.as_ref().map(|field| index.ids_of_type(field, "sharding_field"));
        let time = (!search.window.is_unbounded()).then(|| index.times(settings.time_field.as_deref()));
        let question = settings.question(search)?;
        let fields = Fields::of(index)?;
        // The follower's own searches, for the hashes of its documents, name no text.
        let may_have_words = |text: &str| !matches!(text.trim(), "" | "*") && settings.id.name != HASH;
        let native = |fields: &Fields, text: &str, named: &[String]| {
            ensure!(
                !may_have_words(text) || !fields.has_spaced_text(),
                "the index `{}` was created for the portable syntax, and Quickwit's own would miss words in it: set \
                 `syntax = \"portable\"`, or give the source a new `index`",
                index.name
            );
            native(fields, text, named)
        };
        let asked = match &question {
            Some(question) => fields.clause(question.translate(&fields).context("bad query")?),
            None => native(&fields, &search.query, &search.fields)?,
        };
        let filter_question = settings.filter_question(search, |_| Ok(None))?;
        let filter = settings.filter.as_deref().map(|text| match filter_question {
            Some(question) => Ok(fields.clause(question.translate(&fields)?)),
            None => native(&fields, text, &[]),
        });
        Ok(Self {
            index,
            search,
            window: search.window,
            step: None,
            asked: asked.into(),
            is_native: question.is_none(),
            filter: filter.transpose().context("the source's `filter`")?.map(Arc::new),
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

    /// The same documents as one scope for each time slice, so that no request needs to read their times.
    pub(super) fn slices(&self) -> Vec<Self> {
        let Some(step) = self.step else { return vec![self.clone()] };
        let slice = |window: Window| Self { window, step: None, second: Some(window.since.into()), ..self.clone() };
        self.window.cut(step).map(slice).collect()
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
        let window = self.window;
        let bounds = [window.start(), window.end()].map(|bound| bound.map(|second| rfc3339(second.into())));
        let filters = [
            self.filter.as_ref().map(|filter| filter.dsl.clone()),
            self.time.and_then(|time| between(time, bounds)),
            self.range_field().and_then(|field| between(field, self.range.spelled(field.field_type))),
        ];
        let filters: Vec<Value> = filters.into_iter().flatten().collect();
        json!({ "bool": { "must": [self.asked.dsl], "filter": filters, "must_not": Vec::from_iter(self.lacking.map(exists)) } })
    }
}

/// Text in Quickwit's own syntax, whose bare terms search `fields` if there are any.
fn native(mapped: &Fields, text: &str, fields: &[String]) -> Result<Clause> {
    ensure!(!has_phrase_prefix(text), NO_PHRASE_PREFIX);
    let mut clause = Clause::of_text(if text.trim().is_empty() { "*" } else { text });
    if !fields.is_empty() {
        clause.dsl["query_string"]["fields"] = json!(fields);
    }
    Ok(mapped.guard_text(clause, text, fields))
}

fn has_phrase_prefix(text: &str) -> bool {
    let (mut letters, mut quote, mut before) = (text.chars().peekable(), None, ' ');
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => drop(letters.next()),
            _ if quote == Some(letter) && letters.peek() == Some(&'*') => return true,
            _ if quote.is_some() => quote = quote.filter(|&quote| quote != letter),
            '"' => quote = Some(letter),
            '\'' if !before.is_alphanumeric() => quote = Some(letter),
            _ => {}
        }
        before = letter;
    }
    false
}

pub(super) fn exists(column: &Column) -> Value {
    json!({ "exists": { "field": column.name } })
}

fn between(column: &Column, bounds: [Option<String>; 2]) -> Option<Value> {
    let bounds = ["gte", "lt"].into_iter().zip(bounds).filter_map(|(side, bound)| Some((side.into(), bound?.into())));
    let bounds: serde_json::Map<String, Value> = bounds.collect();
    (!bounds.is_empty()).then(|| json!({ "range": { &column.name: bounds } }))
}
