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
use crate::query::{self, Explanation, Leaf, Rule, Syntax, Translation, Translator, Tree, doubt};
use crate::schema::Kind;
use crate::window::Window;

/// The user's query and the filter. Each is parsed alone, so neither can change the other's meaning.
pub(super) fn timeless(settings: &Settings, search: &Search, columns: &Columns) -> Result<Box<dyn Query>> {
    let filter = settings.filter.as_ref().map(|text| filter(settings.syntax, text, columns)).transpose()?;
    Ok(narrowed(asked(settings.syntax, search, columns)?, filter))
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
    let asked = search.tree(settings.syntax)?.map_or_else(|| native(&search.query), Ok)?;
    doubt::check_keys(&asked)?;
    // Most indexes have no flag at all, which their dictionaries tell without a search.
    let mut dictionaries = searcher.segment_readers().iter().map(|segment| segment.inverted_index(flags.field));
    if dictionaries.all(|index| index.is_ok_and(|index| index.terms().num_terms() == 0)) {
        return Ok(());
    }
    let filter = settings.filter.as_ref().map(|text| tree(settings.syntax, text)).transpose()?;
    doubt::check(columns, (&asked, &search.fields, &search.rule), filter.as_ref(), |query| {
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

/// The user's query. Terms without a field search the fields of `search`, or every text column if it has none.
fn asked(syntax: Syntax, search: &Search, columns: &Columns) -> Result<Box<dyn Query>> {
    let text = &search.query;
    let query = || match search.tree(syntax)? {
        Some(tree) => {
            // For any other user, the translation gives the error, and names its term.
            for field in
                tree.terms().into_iter().filter_map(|(field, _)| field.filter(|_| search.rule.columns.is_some()))
            {
                named(columns, field, &search.rule)?;
            }
            columns.translate(&tree, &search.fields, &search.rule)
        }
        None => match columns.translate(&native(text)?, &search.fields, &search.rule)? {
            Translation::Wordless => bail!("`{text:.200}` has no word to search for; `*` matches every document"),
            translation => Ok(translation),
        },
    };
    query().map(boxed).context("bad query")
}

/// The column that a user has named. The usual error lists the index's fields, which not every user may see.
pub(super) fn named<'a>(columns: &'a Columns, name: &'a str, rule: &Rule) -> Result<Column<'a>> {
    columns.get(name).map_err(|error| match rule.columns {
        Some(_) => anyhow!("the index has no field `{name:.80}` that a term can search"),
        None => error,
    })
}

fn filter(syntax: Syntax, text: &str, columns: &Columns) -> Result<Box<dyn Query>> {
    tree(syntax, text).and_then(|tree| columns.translate_filter(&tree)).map(boxed).context("the source's `filter`")
}

/// `whole` is the query with the filter.
pub(super) fn explain(syntax: Syntax, search: &Search, columns: &Columns, whole: &dyn Query) -> Result<Explanation> {
    let tokens = columns.tokens_of_terms(&tree(syntax, &search.query)?, &search.fields)?;
    // Indentation shows the nesting well enough, so lines of brackets alone are left out.
    let shown = format!("{whole:#?}").replace("    ", " ");
    let lines = shown.lines().filter(|line| line.contains(char::is_alphanumeric) && line.trim() != "Steady(");
    Ok(Explanation {
        tokens,
        sent: Vec::from_iter(lines.map(|line| line.trim_end_matches([' ', ',', '(', '[', '{']))).join("\n"),
    })
}

fn tree(syntax: Syntax, text: &str) -> Result<Tree> {
    query::read(syntax, text)?.map_or_else(|| native(text), Ok)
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
