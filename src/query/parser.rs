//! The grammar of the portable syntax. NOT binds most tightly, then AND, written or not, and then OR.

use std::cell::Cell;
use std::ops::Bound;

use anyhow::{Result, anyhow, ensure};
use winnow::combinator::{alt, eof, opt, peek, preceded, terminated};
use winnow::prelude::*;
use winnow::token::one_of;

use super::pattern::{self, Terms};
use super::token::{self, Fault, Parsed, Sign, bare, expect, keyword, quoted, refuse, skip, spaces, word_end};
use super::tree::{Loose, SearchBox};
use super::words::{ANY, ONE};
use super::{Leaf, Tree};

pub(super) const MAX_DEPTH: usize = 32;
/// Two values of an array lie 100 positions apart, so with this limit no phrase reaches from one into the next.
const MAX_SLOP: u32 = 50;
const MAX_TERMS: usize = 20_000;
/// Each wildcard, regular expression or fuzzy term may read a field's whole dictionary.
const MAX_PATTERNS: usize = 100;
/// The most characters in a pattern or in a field's name.
const MAX_LEN: usize = 255;

pub(super) fn parse(text: &str) -> Result<Tree> {
    parse_with(text, true)
}

/// `text` with each comparison taken for words.
pub(super) fn parse_as_words(text: &str) -> Result<Tree> {
    parse_with(text, false)
}

fn parse_with(text: &str, takes_tests: bool) -> Result<Tree> {
    let counts = Default::default();
    let tree = Scope { takes_tests, ..Scope::new(&counts) }.query(&mut &*text).map_err(|error| {
        let Fault { rest, cause } = error.into_inner().expect("the whole text is at hand");
        let (before, place) = text.split_at(text.len() - rest);
        match place {
            "" => anyhow!("cannot read the query at its end: {cause}"),
            _ => anyhow!("cannot read the query at character {}, `{place:.30}`: {cause}", before.chars().count() + 1),
        }
    })?;
    ensure!(tree.depth() <= MAX_DEPTH, "the query is nested deeper than the limit of {MAX_DEPTH} levels");
    Ok(tree)
}

/// The reading of a term such as `status>=500` in which it tests a field.
pub(super) struct FieldTest {
    pub(super) field: String,
    pub(super) sign: Sign,
    /// For [`Sign::Unequal`], the test that must fail.
    pub(super) tree: Tree,
}

impl FieldTest {
    /// Takes the test that `input` begins with, if there is one.
    pub(super) fn read(input: &mut &str) -> Option<Self> {
        Scope::new(&Default::default()).test(input)
    }

    /// `None` if `value` is a pattern, and so no bound.
    pub(super) fn of_value(field: String, sign: Sign, value: String, is_quoted: bool) -> Option<Self> {
        let leaf = if is_quoted { Leaf::Text(value) } else { Leaf::of_bare(value) };
        let leaf = match (sign, leaf) {
            (Sign::Below(is_included), Leaf::Text(end)) => Leaf::Range(Bound::Unbounded, bound(Some(end), is_included)),
            (Sign::Above(is_included), Leaf::Text(end)) => Leaf::Range(bound(Some(end), is_included), Bound::Unbounded),
            (Sign::Below(_) | Sign::Above(_), _) => return None,
            (_, Leaf::Wildcard(text)) if text.chars().count() > MAX_LEN => return None,
            (_, leaf) => leaf,
        };
        (field.chars().count() <= MAX_LEN).then(|| Self {
            tree: Tree::term(Some(&field), leaf, is_quoted),
            field,
            sign,
        })
    }
}

/// What surrounds the text that is being read.
#[derive(Clone, Copy)]
struct Scope<'a> {
    /// The field of terms that name none, as inside `title:(a OR b)`.
    field: Option<&'a str>,
    depth: usize,
    terms: &'a Cell<usize>,
    patterns: &'a Cell<usize>,
    takes_tests: bool,
}

impl<'a> Scope<'a> {
    fn new([terms, patterns]: &'a [Cell<usize>; 2]) -> Self {
        Self { field: None, depth: 0, terms, patterns, takes_tests: true }
    }

    fn query(self, input: &mut &str) -> Parsed<Tree> {
        spaces(input)?;
        let tree = if input.is_empty() { Tree::EVERYTHING } else { self.alternatives(input)? };
        expect(input, eof, "this parenthesis closes nothing").map(|_| tree)
    }

    fn alternatives(self, input: &mut &str) -> Parsed<Tree> {
        let (mut alternatives, mut required) = (Vec::new(), Vec::new());
        loop {
            required.push(self.signed(input)?);
            if skip(input, token::or)? {
                alternatives.push(Tree::all(std::mem::take(&mut required)));
            } else if !skip(input, token::and)? && (input.is_empty() || input.starts_with(')')) {
                alternatives.push(Tree::all(required));
                return Ok(Tree::any(alternatives));
            }
        }
    }

    /// A term or a group, with the signs before it, the boost after it, and the spaces around it.
    fn signed(mut self, input: &mut &str) -> Parsed<Tree> {
        spaces(input)?;
        // The exact limit is on the tree. This one keeps the parser's own recursion short.
        self.depth += 1;
        if self.depth > 2 * MAX_DEPTH {
            return refuse(input, format!("it is nested deeper than the limit of {MAX_DEPTH} levels"));
        }
        let start = *input;
        if let Some(sign) = opt(alt((keyword("NOT").value('!'), one_of(['!', '-', '+'])))).parse_next(input)? {
            if sign != '!' && input.starts_with(char::is_whitespace) {
                return refuse(start, format!("put `{sign}` right before a term, or in quotes"));
            }
            return self.signed(input).map(|tree| if sign == '+' { tree } else { tree.negated() });
        }
        if input.is_empty() || skip(input, peek(alt((token::or, token::and, ')'.void()))))? {
            return refuse(input, "a term is missing");
        }
        // In `level:'error'`, the quotes may be those of SQL.
        let may_be_test = self.takes_tests && self.field.is_none();
        let is_sql = may_be_test
            && (token::field, token::sql_string).parse_peek(start).is_ok()
            && self.test(&mut &*start).is_some();
        let mut tree = match if is_sql { None } else { opt(token::field).parse_next(input)? } {
            Some(name) if name.chars().count() > MAX_LEN => {
                return refuse(start, format!("a field's name has at most {MAX_LEN} characters"));
            }
            Some(name) => spaces(input).and_then(|()| Scope { field: Some(&name), ..self }.operand(input))?,
            None if may_be_test && self.test(input).is_some() => {
                Tree::Loose(None, Loose::Test, start[..start.len() - input.len()].to_owned())
            }
            None => self.operand(input)?,
        };
        if skip(input, '^')? {
            let weight =
                terminated(token::number, word_end).parse_to().verify(|weight| (0.001..=1000.0).contains(weight));
            tree = tree.boosted(expect(input, weight, "a boost is a number from 0.001 to 1000")?);
        }
        spaces(input).map(|()| tree)
    }

    /// Takes nothing unless a whole term can be read as a test.
    fn test(self, input: &mut &str) -> Option<FieldTest> {
        let (mut rest, before) = (*input, [self.terms, self.patterns].map(Cell::get));
        let mut read = || {
            let (field, sign) = token::comparison(&mut rest).ok()?;
            let is_operand = token::is_group(rest, sign) || sign == Sign::Colon && !rest.starts_with('\'');
            if is_operand && field.chars().count() <= MAX_LEN {
                return Some(FieldTest {
                    tree: Scope { field: Some(&field), ..self }.operand(&mut rest).ok()?,
                    field,
                    sign,
                });
            }
            let in_quotes = alt((quoted, token::sql_string, token::sql_time));
            let mut value = alt((in_quotes.map(|text| (text, true)), bare(&[]).map(|text| (text, false))));
            let (value, is_quoted) = value.parse_next(&mut rest).ok()?;
            let test = FieldTest::of_value(field, sign, value, is_quoted)?;
            test.tree.terms().into_iter().try_for_each(|(_, leaf)| self.count(rest, leaf)).ok().map(|()| test)
        };
        let test = read().filter(|_| word_end(&mut &*rest).is_ok() && !rest.starts_with(['(', '~', '"', '“', '”']));
        match test {
            Some(_) => *input = rest,
            None => [self.terms, self.patterns].into_iter().zip(before).for_each(|(count, before)| count.set(before)),
        }
        test
    }

    fn operand(self, input: &mut &str) -> Parsed<Tree> {
        let start = *input;
        let close = |input: &mut &str| {
            if skip(input, ')')? { Ok(()) } else { refuse(start, "a `)` is missing for this parenthesis") }
        };
        if skip(input, '(')? {
            let tree = self.alternatives(input)?;
            return close(input).map(|()| tree);
        }
        for kind in SearchBox::ALL {
            if let Some(text) = opt(preceded((kind.function(), '('), quoted)).parse_next(input)? {
                close(input)?;
                text.split_whitespace().try_for_each(|_| self.count(start, &Leaf::Exists))?;
                return Ok(Tree::Loose(self.field.map(str::to_owned), Loose::Box(kind), text));
            }
        }
        if let Some(count) = opt(terminated(token::number, (spaces, "OF", spaces, '('))).parse_next(input)? {
            let mut operands = vec![self.signed(input)?];
            while !input.is_empty() && !input.starts_with(')') {
                operands.push(self.signed(input)?);
            }
            close(input)?;
            return match count.parse() {
                Ok(count) if (1..=operands.len()).contains(&count) => Ok(Tree::at_least(count, operands)),
                _ => refuse(
                    start,
                    format!("the number before `OF` must be from 1 to {}, the number of terms", operands.len()),
                ),
            };
        }
        if let Some(open) = opt(token::list_start).parse_next(input)? {
            match self.field {
                Some(_) => return self.list(input, if open == '[' { ']' } else { ')' }),
                None if open == '[' => {
                    return refuse(start, "a list needs a field and a colon, as in `level:IN [a b]`");
                }
                None => *input = start,
            }
        }
        match (self.leaf(input)?, self.field) {
            (Leaf::Exists, None) => Ok(Tree::EVERYTHING),
            (leaf, _) => self.term(start, leaf),
        }
    }

    fn list(self, input: &mut &str, close: char) -> Parsed<Tree> {
        let mut values = Vec::new();
        loop {
            (spaces, opt(','), spaces).parse_next(input)?;
            if !values.is_empty() && skip(input, close)? {
                return Ok(Tree::any(values));
            }
            let start = *input;
            let text = expect(input, value, &format!("a list holds plain values, and ends with `{close}`"))?;
            values.push(self.term(start, Leaf::Text(text))?);
        }
    }

    fn leaf(self, input: &mut &str) -> Parsed<Leaf> {
        let start = *input;
        if self.field.is_some() && input.starts_with(['<', '>', '[', '{']) {
            return range(input);
        }
        if let Some(pattern) = opt(token::regex).parse_next(input)? {
            return Ok(Leaf::Regex(pattern.to_owned()));
        }
        if let Some(text) = opt(quoted).parse_next(input)? {
            if skip(input, '~')? {
                let slop = terminated(token::number, word_end).parse_to().verify(|&slop| slop <= MAX_SLOP);
                let slop = expect(
                    input,
                    slop,
                    &format!("the `~` after a phrase takes the number of words that may lie between, up to {MAX_SLOP}"),
                )?;
                return Ok(if slop == 0 { Leaf::Text(text) } else { Leaf::Slop(text, slop) });
            }
            return Ok(if skip(input, '*')? { Leaf::Prefix(text) } else { Leaf::Text(text) });
        }
        if skip(input, peek(alt((token::or, token::and, keyword("NOT"), '!'.void()))))? {
            return refuse(start, "a value is missing; an operator stands before the field, as in `NOT level:info`");
        }
        let text = expect(input, bare(&[]), "a term is missing; put text with any of ( ) ^ ~ in quotes")?;
        if start.starts_with(['<', '>', '=']) && text.chars().all(|sign| "<>=".contains(sign)) {
            return refuse(start, "write a comparison as in `status=200`, `status>=500` or `status!=200`");
        }
        let is_pattern = text.contains([ANY, ONE]);
        if input.starts_with('~') && is_pattern {
            return refuse(start, "a term cannot be both fuzzy and a wildcard");
        }
        if skip(input, '~')? {
            let edits = terminated(opt(one_of('0'..='2')), word_end);
            return Ok(
                match expect(input, edits, "a fuzzy term takes 1 or 2 edits; put other text with `~` in quotes")? {
                    Some('0') => Leaf::Text(text),
                    edits => Leaf::Fuzzy(text, if edits == Some('1') { 1 } else { 2 }),
                },
            );
        }
        Ok(Leaf::of_bare(text))
    }

    /// The term that begins at `place`.
    fn term(self, place: &str, leaf: Leaf) -> Parsed<Tree> {
        let is_quoted = place.starts_with(['"', '“', '”'])
            || place.starts_with('\'') && !leaf.text().is_some_and(|text| text.starts_with('\''));
        self.count(place, &leaf).map(|()| Tree::term(self.field, leaf, is_quoted))
    }

    /// Fails unless `leaf` keeps the query within its limits.
    fn count(self, place: &str, leaf: &Leaf) -> Parsed<()> {
        let count = |counter: &Cell<usize>| counter.replace(counter.get() + 1) + 1;
        if count(self.terms) > MAX_TERMS {
            return refuse(place, format!("a query has at most {MAX_TERMS} terms"));
        }
        if let Leaf::Wildcard(text) | Leaf::Regex(text) | Leaf::Fuzzy(text, _) = leaf {
            if count(self.patterns) > MAX_PATTERNS {
                return refuse(
                    place,
                    format!("a query has at most {MAX_PATTERNS} wildcards, regular expressions and fuzzy terms"),
                );
            }
            if text.chars().count() > MAX_LEN {
                return refuse(
                    place,
                    format!("a wildcard, regular expression or fuzzy term has at most {MAX_LEN} characters"),
                );
            }
        }
        if let Leaf::Regex(source) = leaf
            && let Err(error) = pattern::of_regex(source, Terms::Whole)
        {
            return refuse(place, error.to_string());
        }
        Ok(())
    }
}

/// A value of a list, or a bound of a range.
fn value(input: &mut &str) -> Parsed<String> {
    alt((
        quoted,
        token::sql_string,
        token::sql_time,
        bare(&[',', ']', '}']).verify(|text: &str| !text.contains([ANY, ONE])),
    ))
    .parse_next(input)
}

fn bound(value: Option<String>, is_included: bool) -> Bound<String> {
    match value {
        Some(value) if is_included => Bound::Included(value),
        Some(value) => Bound::Excluded(value),
        None => Bound::Unbounded,
    }
}

fn range(input: &mut &str) -> Parsed<Leaf> {
    let side = || preceded(spaces, alt((value.map(Some), '*'.value(None))));
    let compared = (one_of(['<', '>']), opt('='), side()).map(|(sign, equals, value)| match sign {
        '<' => (Bound::Unbounded, bound(value, equals.is_some())),
        _ => (bound(value, equals.is_some()), Bound::Unbounded),
    });
    let between = (one_of(['[', '{']), side(), (spaces, keyword("TO")), side(), spaces, one_of([']', '}']))
        .map(|(open, lower, _, upper, (), close)| (bound(lower, open == '['), bound(upper, close == ']')));
    let forms = "write a range as `>=1`, `[1 TO 5]` or `{1 TO *]`, and put other text in quotes";
    Ok(match expect(input, alt((compared, between)), forms)? {
        (Bound::Unbounded, Bound::Unbounded) => Leaf::Exists,
        (lower, upper) => Leaf::Range(lower, upper),
    })
}
