//! From a query's text to a tantivy query.
//!
//! The grammar is tantivy's, but not its `QueryParser`, which leaves matches out without a sign: it reads `err*` as
//! `err`, stops a phrase's prefix at 50 words, and finds nothing for `a AND NOT b`.

use std::ops::Bound;

use anyhow::{Context, Result, anyhow, ensure};
use tantivy::query::{
    AllQuery, BooleanQuery, BoostQuery, ExistsQuery, Occur, PhraseQuery, Query, RangeQuery, RegexPhraseQuery,
    RegexQuery, TermQuery,
};
use tantivy::query_grammar::{Delimiter, UserInputAst, UserInputBound, UserInputLeaf, UserInputLiteral, parse_query};
use tantivy::schema::IndexRecordOption;
use tantivy::tokenizer::MAX_TOKEN_LEN;
use unicode_normalization::UnicodeNormalization;

use super::column::{Column, Columns, Kind, words};
use super::steady::steady;

const MAX_DEPTH: usize = 64;

/// `None` stands for text without a word, such as `&`, which asks for nothing.
type Part = Option<Box<dyn Query>>;

/// Bare terms search `fields`, or every text column if there are none.
pub(super) fn parse(text: &str, columns: &Columns, fields: &[String]) -> Result<Box<dyn Query>> {
    let bare = match fields {
        [] => columns.iter().filter(|column| column.kind == Kind::Text).collect(),
        _ => fields.iter().map(|name| columns.get(name)).collect::<Result<_>>()?,
    };
    let unreadable = || anyhow!("cannot read `{text:.200}`: put text with any of ( ) [ ] {{ }} : ^ ' in double quotes");
    // The grammar neither takes a no-break space as a space nor as part of a word.
    let spaced = text.replace('\u{a0}', " ");
    let translate = || Translator { columns, bare }.tree(&parse_query(&spaced).map_err(|_| unreadable())?, 0);
    // The grammar recurses without a limit, so it gets a stack for the deepest tree that this text could be.
    let levels = text.matches('(').count() + text.matches("NOT").count();
    let thread = std::thread::Builder::new().stack_size((2 << 20) + levels * (32 << 10));
    let query = std::thread::scope(|scope| thread.spawn_scoped(scope, translate)?.join().map_err(|_| unreadable())?)?;
    query.with_context(|| format!("`{text:.200}` has no word to search for; `*` matches every document"))
}

struct Translator<'a> {
    columns: &'a Columns,
    bare: Vec<Column<'a>>,
}

impl Translator<'_> {
    fn tree(&self, tree: &UserInputAst, depth: usize) -> Result<Part> {
        ensure!(depth <= MAX_DEPTH, "it is nested deeper than the limit of {MAX_DEPTH} levels");
        match tree {
            UserInputAst::Leaf(leaf) => self.leaf(leaf),
            UserInputAst::Boost(tree, boost) => {
                Ok(self.tree(tree, depth + 1)?.map(|query| Box::new(BoostQuery::new(query, boost.0 as f32)) as _))
            }
            UserInputAst::Clause(children) => {
                let mut parts = Vec::new();
                for (occur, child) in children {
                    parts.extend(self.tree(child, depth + 1)?.map(|query| (occur.unwrap_or(Occur::Must), query)));
                }
                Ok(combine(parts))
            }
        }
    }

    fn leaf(&self, leaf: &UserInputLeaf) -> Result<Part> {
        match leaf {
            UserInputLeaf::All => Ok(Some(Box::new(AllQuery))),
            UserInputLeaf::Literal(literal) => self.any_of(&literal.field_name, |column| phrase(column, literal)),
            UserInputLeaf::Exists { field } => exists(self.columns.get(field)?),
            UserInputLeaf::Regex { field, pattern } => self.any_of(field, |column| regex(column, pattern)),
            UserInputLeaf::Range { field, lower, upper } => self.any_of(field, |column| range(column, lower, upper)),
            UserInputLeaf::Set { field, elements } => self.any_of(field, |column| {
                let literal = |element: &String| UserInputLiteral {
                    field_name: None,
                    phrase: element.clone(),
                    delimiter: Delimiter::DoubleQuotes,
                    slop: 0,
                    prefix: false,
                };
                ensure!(!elements.is_empty(), "`IN []` lists no value");
                either(elements.iter().map(|element| phrase(column, &literal(element))))
            }),
        }
    }

    fn any_of(&self, field: &Option<String>, query: impl Fn(Column) -> Result<Part>) -> Result<Part> {
        if let Some(name) = field {
            // To drop this term would widen a filter such as `tenant:"-"` to everything.
            let part = query(self.columns.get(name)?)?;
            return part.with_context(|| format!("the term for the text field `{name}` has no word")).map(Some);
        }
        ensure!(!self.bare.is_empty(), "the index has no text field: name one, as in `field:value`");
        either(self.bare.iter().copied().map(query))
    }
}

fn either(parts: impl Iterator<Item = Result<Part>>) -> Result<Part> {
    let parts = parts.filter_map(Result::transpose).map(|query| Ok((Occur::Should, query?)));
    Ok(combine(parts.collect::<Result<_>>()?))
}

/// One of the alternatives must match, and exclusions alone are taken from all documents.
fn combine(mut parts: Vec<(Occur, Box<dyn Query>)>) -> Part {
    if parts.len() <= 1 && parts.first()?.0 != Occur::MustNot {
        return parts.pop().map(|(_, query)| query);
    }
    if parts.iter().all(|(occur, _)| *occur == Occur::MustNot) {
        parts.push((Occur::Must, Box::new(AllQuery)));
    }
    let alternatives = parts.iter().any(|(occur, _)| *occur == Occur::Should);
    let parts = parts.into_iter().map(|(occur, query)| (occur, steady(query))).collect();
    Some(Box::new(BooleanQuery::with_minimum_required_clauses(parts, alternatives.into())))
}

fn phrase(column: Column, literal: &UserInputLiteral) -> Result<Part> {
    let (mut text, mut is_prefix) = (&literal.phrase[..], literal.prefix);
    if literal.delimiter == Delimiter::None {
        if let Some(start) = text.strip_suffix('*') {
            (text, is_prefix) = (start, true);
        }
        ensure!(!text.contains(['*', '~']), "`{text:.80}`: `*` works only at a word's end, and `~` after a phrase");
    }
    let pieces = pieces(column, text)?;
    let term = |piece: &String| column.term(piece);
    Ok(Some(match (&pieces[..], is_prefix) {
        ([], _) => return Ok(None),
        ([piece], false) => Box::new(TermQuery::new(term(piece)?, IndexRecordOption::WithFreqs)),
        ([piece], true) => return regex(column, &format!("{}(?s:.*)", escaped(piece))),
        (_, false) => {
            let terms = pieces.iter().map(term).collect::<Result<Vec<_>>>()?;
            Box::new(PhraseQuery::new_with_offset_and_slop(terms.into_iter().enumerate().collect(), literal.slop))
        }
        ([start @ .., last], true) => {
            // This query fails where a prefix has too many words, which `PhrasePrefixQuery` would pass over.
            let patterns = start.iter().map(|piece| escaped(piece)).chain([escaped(last) + ".*"]);
            Box::new(RegexPhraseQuery::new(column.field, patterns.collect()))
        }
    }))
}

/// The words of `text` for a text column, and all of it for any other.
fn pieces(column: Column, text: &str) -> Result<Vec<String>> {
    let mut pieces = Vec::new();
    match column.kind {
        Kind::Text => {
            words().token_stream(&text.nfc().collect::<String>()).process(&mut |word| pieces.push(word.text.clone()))
        }
        _ => pieces.push(text.to_owned()),
    }
    ensure!(pieces.iter().all(|piece| piece.len() <= MAX_TOKEN_LEN), "no word above {MAX_TOKEN_LEN} bytes is indexed");
    Ok(pieces)
}

fn escaped(text: &str) -> String {
    text.chars().map(|letter| format!("\\x{{{:x}}}", u32::from(letter))).collect()
}

fn is_textual(column: Column) -> bool {
    matches!(column.kind, Kind::Text | Kind::Keyword | Kind::Uuid)
}

fn regex(column: Column, pattern: &str) -> Result<Part> {
    ensure!(is_textual(column), "the field `{}` is of the kind {}, and takes no pattern", column.name, column.kind);
    Ok(Some(Box::new(RegexQuery::from_pattern(pattern, column.field)?)))
}

fn exists(column: Column) -> Result<Part> {
    match column.kind {
        Kind::Text => regex(column, ".*"),
        _ => Ok(Some(Box::new(ExistsQuery::new(column.stored_name(), false)))),
    }
}

fn range(column: Column, lower: &UserInputBound, upper: &UserInputBound) -> Result<Part> {
    // Numbers or times that were indexed as text would be compared word by word, and in the wrong order.
    ensure!(column.kind != Kind::Text, "the field `{}` is of the kind text, and takes no range", column.name);
    let term = |text: &str| column.term(text);
    let bound = |bound: &UserInputBound| match bound {
        _ if bound.term_str() == "*" => Ok(Bound::Unbounded),
        UserInputBound::Exclusive(text) => term(text).map(Bound::Excluded),
        _ => term(bound.term_str()).map(Bound::Included),
    };
    match (bound(lower)?, bound(upper)?) {
        (Bound::Unbounded, Bound::Unbounded) => exists(column),
        (lower, upper) => Ok(Some(Box::new(RangeQuery::new(lower, upper)))),
    }
}
