//! A query's tree as a tantivy query.

use std::ops::Bound;

use anyhow::{Result, bail};
use tantivy::Term;
use tantivy::query::{
    AllQuery, BooleanQuery, BoostQuery, ExistsQuery, Occur, PhraseQuery, Query, RangeQuery, TermQuery,
};
use tantivy::schema::IndexRecordOption;

use super::analysis::Piece;
use super::column::{Column, Columns};
use super::expansion::Expansion;
use super::numbers::Numbers;
use super::phrase::{Choice, Phrase, Slot};
use super::sought::{phrases, values};
use super::steady::steady;
use crate::query::loss::FLAGS;
use crate::query::values::Interval;
use crate::query::{self, Holding, Leaf, Translator};
use crate::schema::Kind;

impl Translator for Columns {
    type Query = Box<dyn Query>;

    const HAS_EVERY_FORM: bool = true;

    fn default_fields(&self) -> Vec<String> {
        self.iter().filter(|column| column.kind == Kind::Text).map(|column| column.name.to_owned()).collect()
    }

    fn declared_fields(&self) -> Vec<String> {
        self.iter().map(|column| column.name.to_owned()).collect()
    }

    fn holding(&self, field: &str) -> Option<Holding> {
        Some(match self.find(field)?.kind {
            Kind::Unsigned => Holding::integer(64, false),
            Kind::Signed => Holding::integer(64, true),
            Kind::Float => Holding::Float,
            Kind::Time => Holding::Time,
            Kind::Keyword => Holding::Keyword,
            Kind::Uuid => Holding::Uuid,
            Kind::Text => Holding::Words,
            Kind::Map => Holding::Map,
        })
    }

    fn is_filled_by_us(&self) -> bool {
        true
    }

    fn term(&self, field: &str, leaf: &Leaf, _: bool) -> Result<Option<Self::Query>> {
        let column = self.get(field)?;
        if column.kind != Kind::Text {
            return in_values(column, leaf).map(Some);
        }
        let mut queries = Vec::from_iter(phrases(column, leaf)?.into_iter().map(fastest));
        Ok(if queries.len() > 1 { Some(at_least(1, queries)) } else { queries.pop() })
    }

    fn in_any_case(&self, field: &str, leaf: &Leaf, _: bool) -> Result<Self::Query> {
        Ok(Box::new(values(self.get(field)?, leaf, true)?))
    }

    fn all(&self, mut required: Vec<Self::Query>, excluded: Vec<Self::Query>) -> Self::Query {
        if required.is_empty() {
            required.push(Box::new(AllQuery));
        }
        Box::new(BooleanQuery::new(clauses(Occur::Must, required).chain(clauses(Occur::MustNot, excluded)).collect()))
    }

    fn at_least(&self, count: usize, parts: Vec<Self::Query>) -> Result<Self::Query> {
        Ok(at_least(count, if count == 1 { Numbers::joined(parts) } else { parts }))
    }

    fn boost(&self, query: Self::Query, weight: f32) -> Result<Self::Query> {
        Ok(Box::new(BoostQuery::new(query, weight)))
    }

    fn tokens(&self, field: &str, text: &str) -> Result<Vec<String>> {
        let column = self.get(field)?;
        Ok(match column.kind {
            Kind::Text => column.analyzer.cut(text).iter().map(Piece::to_string).collect(),
            _ => vec![text.to_owned()],
        })
    }
}

fn clauses(occur: Occur, parts: Vec<Box<dyn Query>>) -> impl Iterator<Item = (Occur, Box<dyn Query>)> {
    parts.into_iter().map(move |part| (occur, steady(part)))
}

fn at_least(count: usize, parts: Vec<Box<dyn Query>>) -> Box<dyn Query> {
    Box::new(BooleanQuery::with_minimum_required_clauses(clauses(Occur::Should, parts).collect(), count))
}

fn term_query(term: Term) -> Box<dyn Query> {
    Box::new(TermQuery::new(term, IndexRecordOption::WithFreqs))
}

/// A term for a column whose values match only as a whole.
fn in_values(column: Column, leaf: &Leaf) -> Result<Box<dyn Query>> {
    let Column { name, kind, .. } = column;
    let range = |lower: &Bound<String>, upper: &Bound<String>| -> Result<Box<dyn Query>> {
        let bound = |bound: &Bound<String>| match bound {
            Bound::Included(text) => column.term(text).map(Bound::Included),
            Bound::Excluded(text) => column.term(text).map(Bound::Excluded),
            Bound::Unbounded => Ok(Bound::Unbounded),
        };
        Ok(Box::new(RangeQuery::new(bound(lower)?, bound(upper)?)))
    };
    let is_text = matches!(kind, Kind::Keyword | Kind::Uuid);
    Ok(match leaf {
        Leaf::Text(text) | Leaf::Slop(text, _) if kind == Kind::Time => {
            let (lower, upper) = query::span(text);
            range(&lower, &upper)?
        }
        Leaf::Text(text) | Leaf::Slop(text, _) if !is_text => Box::new(Numbers::one(column.term(text)?)),
        Leaf::Text(text) | Leaf::Slop(text, _) if column.prefix_of_keys().is_none() => term_query(column.term(text)?),
        _ if column.key.is_some() => Box::new(values(column, leaf, false)?),
        // The flags are few, and a test of their column would look at every document.
        Leaf::Exists if name == FLAGS => Box::new(Expansion::prefix(column.field, "").unranked()),
        Leaf::Exists if kind == Kind::Keyword => range(&Bound::Excluded(String::new()), &Bound::Unbounded)?,
        Leaf::Exists => Box::new(ExistsQuery::new(column.stored_name(), false)),
        Leaf::Range(lower, upper) if kind != Kind::Keyword || Interval::of(lower, upper).is_none() => {
            range(lower, upper)?
        }
        _ if !is_text => bail!("the field `{name}` is of the kind {kind}, and takes no pattern"),
        _ => Box::new(values(column, leaf, kind == Kind::Uuid)?),
    })
}

/// The fastest query that finds `phrase`.
fn fastest(phrase: Phrase) -> Box<dyn Query> {
    let choices = Vec::from_iter(phrase.slots.iter().flat_map(Slot::choices));
    match &choices[..] {
        [Choice::Expansion(expansion)] => Box::new(expansion.clone()),
        [Choice::Terms(terms)] if terms.len() == 1 => term_query(terms[0].clone()),
        [Choice::Terms(terms)] => at_least(1, terms.iter().cloned().map(term_query).collect()),
        _ if phrase.slop == 0 && choices.iter().all(|choice| choice.terms().len() == 1) => {
            let placed = phrase
                .slots
                .iter()
                .enumerate()
                .flat_map(|(place, slot)| slot.choices().map(move |choice| (place, choice.terms()[0].clone())));
            Box::new(PhraseQuery::new_with_offset(placed.collect()))
        }
        _ => Box::new(phrase),
    }
}
