//! A query's tree as a tantivy query.

use std::ops::Bound;

use anyhow::{Result, bail, ensure};
use tantivy::Term;
use tantivy::query::{
    AllQuery, BooleanQuery, BoostQuery, ExistsQuery, Occur, PhraseQuery, Query, RangeQuery, TermQuery,
};
use tantivy::schema::IndexRecordOption;
use tantivy::tokenizer::MAX_TOKEN_LEN;

use super::analysis::{Analyzer, Piece};
use super::column::{Column, Columns};
use super::expansion::Expansion;
use super::numbers::Numbers;
use super::phrase::{Choice, Phrase, Slot};
use super::steady::steady;
use crate::query::loss::FLAGS;
use crate::query::pattern::{self, Terms};
use crate::query::words::{self, ANY, ONE};
use crate::query::{self, Leaf, Translator};
use crate::schema::Kind;

impl Translator for Columns {
    type Query = Box<dyn Query>;

    fn default_fields(&self) -> Vec<String> {
        self.iter().filter(|column| column.kind == Kind::Text).map(|column| column.name.to_owned()).collect()
    }

    fn term(&self, field: &str, leaf: &Leaf, _: bool) -> Result<Option<Self::Query>> {
        let column = self.get(field)?;
        if column.kind == Kind::Text { in_text(column, leaf) } else { in_values(column, leaf).map(Some) }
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
    let (Column { name, kind, field, .. }, start) = (column, &column.prefix());
    let range = |lower: &Bound<String>, upper: &Bound<String>| -> Result<Box<dyn Query>> {
        let bound = |bound: &Bound<String>| match bound {
            Bound::Included(text) => column.term(text).map(Bound::Included),
            Bound::Excluded(text) => column.term(text).map(Bound::Excluded),
            Bound::Unbounded => Ok(Bound::Unbounded),
        };
        Ok(Box::new(RangeQuery::new(bound(lower)?, bound(upper)?)))
    };
    Ok(match leaf {
        Leaf::Text(text) | Leaf::Slop(text, _) if kind == Kind::Time => {
            let (lower, upper) = query::span(text);
            range(&lower, &upper)?
        }
        Leaf::Text(text) | Leaf::Slop(text, _) if !matches!(kind, Kind::Keyword | Kind::Uuid) => {
            Box::new(Numbers::one(column.term(text)?))
        }
        Leaf::Text(text) | Leaf::Slop(text, _) => term_query(column.term(text)?),
        // The flags are few, and `ExistsQuery` would look at every document.
        Leaf::Exists if column.key.is_some() || name == FLAGS => Box::new(Expansion::prefix(field, start)),
        Leaf::Exists => Box::new(ExistsQuery::new(column.stored_name(), false)),
        Leaf::Range(..) if column.key.is_some() => bail!("the values of a map are text, so `{name}` takes no range"),
        Leaf::Range(lower, upper) => range(lower, upper)?,
        _ if !matches!(kind, Kind::Keyword | Kind::Uuid) => {
            bail!("the field `{name}` is of the kind {kind}, and takes no pattern")
        }
        Leaf::Prefix(text) => Box::new(Expansion::prefix(field, &format!("{start}{text}"))),
        Leaf::Wildcard(text) => Box::new(Expansion::regex(field, start, &pattern::of_wildcard(text, Terms::Whole)?)?),
        Leaf::Regex(source) => Box::new(Expansion::regex(field, start, &pattern::of_regex(source, Terms::Whole)?)?),
        Leaf::Fuzzy(text, edits) => Box::new(Expansion::near(field, start, text, *edits)),
    })
}

fn in_text(column: Column, leaf: &Leaf) -> Result<Option<Box<dyn Query>>> {
    let Column { name, field, analyzer, .. } = column;
    let terms = if analyzer == Analyzer::Simple { Terms::Lowercased } else { Terms::Folded };
    let term = |text: &str| Term::from_field_text(field, text);
    let slot = |piece: &Piece, choice| Slot { choice, joint: piece.joint.as_deref().map(term) };
    let exactly = |piece: &Piece| slot(piece, Choice::Terms(vec![term(&piece.word)]));
    let or_stem = |piece: &Piece| {
        slot(piece, Choice::Terms([&piece.word].into_iter().chain(&piece.stem).map(|text| term(text)).collect()))
    };
    let cut = |text: &str| {
        let pieces = analyzer.cut(text);
        ensure!(
            pieces.iter().all(|piece| piece.word.len() <= MAX_TOKEN_LEN),
            "no word above {MAX_TOKEN_LEN} bytes is indexed"
        );
        Ok(pieces)
    };
    let (slots, slop) = match leaf {
        Leaf::Text(text) => (cut(text)?.iter().map(or_stem).collect(), 0),
        Leaf::Slop(text, slop) => (cut(text)?.iter().map(or_stem).collect(), *slop),
        Leaf::Prefix(text) => {
            let pieces = cut(text)?;
            let mut slots: Vec<Slot> = pieces.iter().map(exactly).collect();
            // In `10.0.*` the last word is complete.
            if let (Some(slot), Some(last)) = (slots.last_mut(), pieces.last())
                && text.ends_with(words::is_in_words)
            {
                slot.choice = Choice::Expansion(Expansion::prefix(field, &last.word));
            }
            (slots, 0)
        }
        Leaf::Wildcard(text) => {
            let is_star = |piece: &Piece| piece.word.chars().all(|letter| letter == ANY);
            // A `*` at either end may stand for nothing, so it asks for nothing.
            let mut pieces: Vec<Piece> = cut(text)?.into_iter().skip_while(is_star).collect();
            while pieces.pop_if(|piece| is_star(piece)).is_some() {}
            pieces.iter_mut().take(1).for_each(|first| first.joint = None);
            let slots = pieces.iter().map(|piece| match &piece.joint {
                Some(joint) if is_star(piece) => Ok(Slot { choice: Choice::Terms(vec![term(joint)]), joint: None }),
                None if is_star(piece) => {
                    bail!("a `*` stands for part of a word: for words in between, write `\"a b\"~2`")
                }
                _ if !piece.word.contains([ANY, ONE]) => Ok(exactly(piece)),
                _ => Ok(slot(
                    piece,
                    Choice::Expansion(Expansion::regex(field, "", &pattern::of_wildcard(&piece.word, terms)?)?),
                )),
            });
            (slots.collect::<Result<_>>()?, 0)
        }
        Leaf::Regex(source) => {
            return Ok(Some(Box::new(Expansion::regex(field, "", &pattern::of_regex(source, terms)?)?)));
        }
        Leaf::Fuzzy(text, edits) => {
            let [piece] = &cut(text)?[..] else { bail!("a fuzzy term must be one word") };
            // The word itself ranks above those that are only near it.
            let near = Box::new(Expansion::near(field, "", &piece.word, *edits)) as Box<dyn Query>;
            return Ok(Some(at_least(1, phrase(column, vec![or_stem(piece)], 0).into_iter().chain([near]).collect())));
        }
        Leaf::Exists => return Ok(Some(Box::new(Expansion::prefix(field, "")))),
        // Numbers or times that were indexed as text would be compared word by word, and in the wrong order.
        Leaf::Range(..) => bail!("the field `{name}` is of the kind text, and takes no range"),
    };
    Ok(phrase(column, slots, slop))
}

/// The fastest query that finds these slots in a row.
fn phrase(column: Column, slots: Vec<Slot>, slop: u32) -> Option<Box<dyn Query>> {
    Some(match &slots[..] {
        [] => return None,
        [Slot { choice: Choice::Expansion(expansion), .. }] => Box::new(expansion.clone()),
        [only] if only.terms().len() == 1 => term_query(only.terms()[0].clone()),
        [only] => at_least(1, only.terms().iter().cloned().map(term_query).collect()),
        _ if slop == 0 && slots.iter().all(|slot| slot.terms().len() == 1) => {
            let placed = slots.iter().enumerate().flat_map(|(place, slot)| {
                slot.terms().iter().chain(&slot.joint).map(move |term| (place, term.clone()))
            });
            Box::new(PhraseQuery::new_with_offset(placed.collect()))
        }
        _ => Box::new(Phrase { field: column.field, slots, slop }),
    })
}
