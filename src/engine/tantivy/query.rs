//! From a query's text to a tantivy query, in either syntax.
//!
//! The engine's own syntax is tantivy's grammar, but not its `QueryParser`, which leaves matches out without a sign: it
//! reads `err*` as `err`, stops a phrase's prefix at 50 words, and finds nothing for `a AND NOT b`.

use std::ops::Bound;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tantivy::query::{AllQuery, BooleanQuery, ConstScoreQuery, EmptyQuery, Occur, Query, RangeQuery};
use tantivy::query_grammar::{Delimiter, UserInputAst, UserInputBound, UserInputLeaf, UserInputLiteral, parse_query};
use tantivy::{Searcher, Term};

use super::column::{Column, Columns, MICROS};
use super::file::REBUILD;
use super::operators::{respell, unmask};
use super::steady::steady;
use crate::engine::{Search, Settings};
use crate::query::loss::FLAGS;
use crate::query::{Explanation, Leaf, Question, Rule, Translation, Translator, Tree, doubt};
use crate::schema::Kind;
use crate::window::Window;

/// The user's query and the filter. Each is parsed alone, so neither can change the other's meaning.
pub(super) fn timeless(settings: &Settings, search: &Search, columns: &Columns) -> Result<Box<dyn Query>> {
    let filter = filter(settings, search)?.map(|filter| filter.translate(columns).map(boxed));
    let filter = filter.transpose().context("the source's `filter`")?;
    Ok(narrowed(asked(settings, search, columns).context("bad query")?, filter))
}

/// The same with the window.
pub(super) fn whole(settings: &Settings, search: &Search, columns: &Columns) -> Result<Box<dyn Query>> {
    let window = window(settings, search.window, columns)?;
    Ok(narrowed(timeless(settings, search, columns)?, window))
}

/// The matches of `query` that also match `limit`, with the same scores.
fn narrowed(query: Box<dyn Query>, limit: Option<Box<dyn Query>>) -> Box<dyn Query> {
    let Some(limit) = limit else { return query };
    Box::new(BooleanQuery::intersection([query, Box::new(ConstScoreQuery::new(limit, 0.0))].map(steady).into()))
}

/// Fails if the answer depends on a part of a row that the index does not hold.
pub(super) fn check_doubts(settings: &Settings, search: &Search, columns: &Columns, searcher: &Searcher) -> Result<()> {
    let Some(flags) = columns.iter().find(|column| column.name == FLAGS) else { return Ok(()) };
    let asked = question(settings, search)?;
    doubt::check_keys(&asked.tree)?;
    // Most indexes have no flag at all, which their dictionaries tell without a search.
    let mut dictionaries = searcher.segment_readers().iter().map(|segment| segment.inverted_index(flags.field));
    if dictionaries.all(|index| index.is_ok_and(|index| index.terms().num_terms() == 0)) {
        return Ok(());
    }
    doubt::check(columns, &asked, filter(settings, search)?.as_ref(), |query| {
        // Few documents have a flag, so the window is worth working out only if one of them matches.
        let Some(window) = window(settings, search.window, columns)? else { return Ok(query.count(searcher)? > 0) };
        Ok(query.count(searcher)? > 0 && columns.all(vec![query, window], Vec::new()).count(searcher)? > 0)
    })
}

fn window(settings: &Settings, window: Window, columns: &Columns) -> Result<Option<Box<dyn Query>>> {
    let Some(column) = time(settings, window, columns)? else { return Ok(None) };
    let term = |second: u32| Term::from_field_i64(column.field, i64::from(second) * MICROS);
    let since = window.start().map(term).map_or(Bound::Unbounded, Bound::Included);
    let until = window.end().map(term).map_or(Bound::Unbounded, Bound::Excluded);
    Ok(Some(Box::new(RangeQuery::new(since, until))))
}

/// The column that `window` tests, if it has a bound.
pub(super) fn time<'a>(settings: &'a Settings, window: Window, columns: &'a Columns) -> Result<Option<Column<'a>>> {
    (!window.is_unbounded()).then(|| time_field(settings, columns)).transpose()
}

pub(super) fn time_field<'a>(settings: &'a Settings, columns: &'a Columns) -> Result<Column<'a>> {
    let name = settings.time_field()?;
    let column = columns.get(name)?;
    ensure!(column.kind == Kind::Time, "the index holds `{name}` as {}, and not as time: {REBUILD}", column.kind);
    Ok(column)
}

/// The user's query, in either syntax.
pub(super) fn question<'a>(settings: &'a Settings, search: &'a Search) -> Result<Question<'a>> {
    settings.question(search)?.map_or_else(|| Ok(settings.question_of(search, native(&search.query)?)), Ok)
}

fn asked(settings: &Settings, search: &Search, columns: &Columns) -> Result<Box<dyn Query>> {
    let (question, text) = (question(settings, search)?, &search.query);
    // For any other user, the translation gives the error, and names its term.
    let tree = question.resolve(columns)?;
    for field in tree.fields().into_iter().flatten().filter(|_| search.rule.columns.is_some()) {
        named(columns, field, &search.rule)?;
    }
    match question.translate_as(&tree, columns)? {
        Translation::Wordless if settings.question(search)?.is_none() => {
            bail!("`{text:.200}` has no word to search for; `*` matches every document")
        }
        translation => Ok(boxed(translation)),
    }
}

/// The column that a user has named. The usual error lists the index's fields, which not every user may see.
pub(super) fn named<'a>(columns: &'a Columns, name: &'a str, rule: &Rule) -> Result<Column<'a>> {
    columns.get(name).map_err(|error| match rule.columns {
        Some(_) => anyhow!("the index has no field `{name:.80}` that a term can search"),
        None => error,
    })
}

fn filter(settings: &Settings, search: &Search) -> Result<Option<Question<'static>>> {
    settings.filter_question(search, |text| native(text).map(Some))
}

/// It fails as the search would.
pub(super) fn explain(settings: &Settings, search: &Search, columns: &Columns) -> Result<Explanation> {
    whole(settings, search, columns)?;
    question(settings, search)?.explain(columns)
}

fn boxed(translation: Translation<Box<dyn Query>>) -> Box<dyn Query> {
    match translation {
        Translation::Wordless | Translation::Everything => Box::new(AllQuery),
        Translation::Nothing => Box::new(EmptyQuery),
        Translation::Query(query) => query,
    }
}

fn native(text: &str) -> Result<Tree> {
    let unreadable = || anyhow!("cannot read `{text:.200}`: put text with any of ( ) [ ] {{ }} : ^ ' in double quotes");
    let respelled = respell(text)?;
    ensure!(!respelled.trim().is_empty(), "`{text:.200}` has no word to search for; `*` matches every document");
    // The grammar takes much stack for each level, and the caller's thread may have little.
    let (thread, parse) = (std::thread::Builder::new().stack_size(8 << 20), || parse_query(&respelled).ok());
    let ast = std::thread::scope(|scope| thread.spawn_scoped(scope, parse).map(|parsing| parsing.join()))?;
    convert(ast.ok().flatten().ok_or_else(unreadable)?)
}

fn convert(ast: UserInputAst) -> Result<Tree> {
    match ast {
        UserInputAst::Leaf(leaf) => convert_leaf(*leaf),
        UserInputAst::Boost(inner, boost) => Ok(convert(*inner)?.boosted(boost.0 as f32)),
        UserInputAst::Clause(children) => {
            let (mut required, mut alternatives) = (Vec::new(), Vec::new());
            for (occur, child) in children {
                match occur.unwrap_or(Occur::Must) {
                    Occur::Must => required.push(convert(child)?),
                    Occur::MustNot => required.push(convert(child)?.negated()),
                    Occur::Should => alternatives.push(convert(child)?),
                }
            }
            // One of the alternatives must match, even beside terms that are required.
            required.extend((!alternatives.is_empty()).then(|| Tree::any(alternatives)));
            Ok(Tree::all(required))
        }
    }
}

fn convert_leaf(leaf: UserInputLeaf) -> Result<Tree> {
    let bound = |bound| match bound {
        UserInputBound::Inclusive(text) if text != "*" => Bound::Included(unmask(text)),
        UserInputBound::Exclusive(text) if text != "*" => Bound::Excluded(unmask(text)),
        _ => Bound::Unbounded,
    };
    let term = |field: Option<String>, leaf| Tree::Term(field.map(unmask), leaf);
    Ok(match leaf {
        UserInputLeaf::All => Tree::EVERYTHING,
        UserInputLeaf::Literal(literal) => term(literal.field_name.clone(), convert_literal(literal)?),
        UserInputLeaf::Exists { field } => term(Some(field), Leaf::Exists),
        UserInputLeaf::Regex { field, pattern } => term(field, Leaf::Regex(unmask(pattern))),
        UserInputLeaf::Range { field, lower, upper } => match (bound(lower), bound(upper)) {
            (Bound::Unbounded, Bound::Unbounded) => term(field, Leaf::Exists),
            (lower, upper) => term(field, Leaf::Range(lower, upper)),
        },
        UserInputLeaf::Set { field, elements } => {
            ensure!(!elements.is_empty(), "`IN []` lists no value");
            Tree::any(elements.into_iter().map(|text| term(field.clone(), Leaf::Text(unmask(text)))).collect())
        }
    })
}

fn convert_literal(UserInputLiteral { mut phrase, delimiter, slop, mut prefix, .. }: UserInputLiteral) -> Result<Leaf> {
    if delimiter == Delimiter::None {
        if phrase.ends_with('*') {
            prefix = phrase.pop().is_some();
        }
        // Text is cut into words at these signs, so they would be passed over.
        let is_wildcard = phrase.trim_end_matches('?').contains('?') && !phrase.contains(['=', '/']);
        ensure!(
            !phrase.contains(['*', '~']) && !is_wildcard,
            "`{phrase:.80}`: `*` works only at a word's end, and `~` after a phrase; \
             `syntax = \"portable\"` has other wildcards and fuzzy terms"
        );
        ensure!(
            !phrase.starts_with(['!', '|']) && !phrase.contains("!="),
            "`{phrase:.80}`: write a negation as in `NOT level:info`, and put other text in double quotes"
        );
    }
    let phrase = unmask(phrase);
    Ok(match slop {
        _ if prefix => Leaf::Prefix(phrase),
        0 => Leaf::Text(phrase),
        _ => Leaf::Slop(phrase, slop),
    })
}
