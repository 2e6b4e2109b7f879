//! What people type or paste into a search box: words, quoted phrases, tests of fields, and operators. Whatever cannot be
//! read so is text, so nothing is an error.

use anyhow::Result;

use super::Tree;
use super::parser::FieldTest;
use super::readings::option_name;
use super::token::{self, Sign};
use super::words::{ANY, is_in_words};

const QUOTES: [char; 4] = ['"', '“', '”', '„'];
/// Further parentheses are passed over.
const MAX_DEPTH: usize = 8;

/// How many edits a word may be from the one that was meant. A number or a code must be typed right.
pub(crate) fn typos(word: &str) -> u8 {
    match word.chars().count() {
        _ if word.contains(char::is_numeric) => 0,
        3..=5 => 1,
        6..=40 => 2,
        _ => 0,
    }
}

/// Where the words at the end of a box begin that are no operator, exclusion or test of a field.
pub(crate) fn plain_words_start(text: &str) -> usize {
    let is_special = |piece: &&str| {
        let is_test = test(piece.trim().trim_start_matches('(')).is_some();
        is_test
            || matches!(piece.trim(), "AND" | "OR" | "NOT")
            || piece.strip_prefix('-').and_then(option_name).is_some()
    };
    let pieces = text.split_inclusive(char::is_whitespace).rev();
    text.len() - pieces.take_while(|piece| !is_special(piece)).map(str::len).sum::<usize>()
}

/// The text of a box, with the pieces that must all match in a list, and such lists as alternatives.
pub(super) struct Group<'a>(pub(super) Vec<Vec<Operand<'a>>>);

pub(super) struct Operand<'a> {
    pub(super) piece: Piece<'a>,
    pub(super) negation: Option<Negation<'a>>,
}

pub(super) enum Piece<'a> {
    /// Text without spaces, and whether it may still be being typed.
    Bare(&'a str, bool),
    Phrase(&'a str),
    /// The text, and what it means as a test of a field.
    Test(&'a str, Tree),
    Group(Group<'a>),
}

/// Each has the text that follows the sign, since a pasted line may have the sign too.
#[derive(Clone, Copy)]
pub(super) enum Negation<'a> {
    Dash(&'a str),
    Not(&'a str),
}

enum Token<'a> {
    Open,
    Close,
    Operand(Operand<'a>),
}

/// `vet` gives the tree of a test, if the index has that field and the value suits it. With `takes_lower_case`, `and` and
/// `or` are operators too.
pub(super) fn read<'a>(
    text: &'a str,
    takes_lower_case: bool,
    vet: impl Fn(FieldTest) -> Result<Option<Tree>>,
) -> Result<Group<'a>> {
    let mut tokens = tokens(text, vet)?;
    tokens.reverse();
    Ok(group(&mut tokens, takes_lower_case, 0))
}

/// Takes the `tokens`, which are in reverse order, up to the parenthesis that closes a group of this `depth`.
fn group<'a>(tokens: &mut Vec<Token<'a>>, takes_lower_case: bool, depth: usize) -> Group<'a> {
    let (mut alternatives, mut required, mut negation) = (Vec::new(), Vec::new(), None);
    while let Some(token) = tokens.pop() {
        let operand = match token {
            Token::Close if depth > 0 => break,
            Token::Open if depth < MAX_DEPTH => {
                Operand { piece: Piece::Group(group(tokens, takes_lower_case, depth + 1)), negation: None }
            }
            Token::Open | Token::Close => continue,
            Token::Operand(operand) => operand,
        };
        let next = tokens.iter().rev().find(|token| !matches!(token, Token::Open));
        let next = next.and_then(|token| if let Token::Operand(next) = token { Some(next) } else { None });
        // Without a term on each of its sides, an operator is a word.
        let is = |operator: &str| {
            matches!(operand, Operand { piece: Piece::Bare(text, _), negation: None }
                if text == operator || takes_lower_case && operator != "NOT" && text.eq_ignore_ascii_case(operator))
                && negation.is_none()
        };
        match next {
            Some(_) if is("OR") && !required.is_empty() => alternatives.push(std::mem::take(&mut required)),
            Some(_) if is("AND") && !required.is_empty() => {}
            Some(Operand {
                piece: Piece::Bare(text, _) | Piece::Phrase(text) | Piece::Test(text, _),
                negation: None,
            }) if is("NOT") => {
                negation = Some(Negation::Not(text));
            }
            _ if matches!(&operand.piece, Piece::Group(Group(inner)) if inner.is_empty()) => {}
            _ => required.push(Operand { negation: operand.negation.or(negation.take()), ..operand }),
        }
    }
    alternatives.extend((!required.is_empty()).then_some(required));
    Group(alternatives)
}

/// A quote opens a phrase only at the start of a piece, and a phrase that is never closed runs to the end.
fn tokens(mut rest: &str, vet: impl Fn(FieldTest) -> Result<Option<Tree>>) -> Result<Vec<Token<'_>>> {
    let (mut tokens, mut is_first) = (Vec::new(), true);
    while !rest.trim_start().is_empty() {
        let is_apart = std::mem::take(&mut is_first) || rest.starts_with(char::is_whitespace);
        rest = rest.trim_start();
        while is_apart && let Some(after) = rest.strip_prefix('(') {
            tokens.push(Token::Open);
            rest = after;
        }
        // In `-1`, `--force` and `->`, the dash is part of the text.
        let excluded = rest
            .strip_prefix('-')
            .filter(|after| is_apart && (after.starts_with(QUOTES) || option_name(after).is_some()));
        rest = excluded.unwrap_or(rest);
        let (piece, text, after) = if let Some(phrase) = rest.strip_prefix(QUOTES).filter(|_| is_apart) {
            let (text, after) = phrase.split_once(QUOTES).unwrap_or((phrase, ""));
            (Piece::Phrase(text), text, after)
        } else if let Some((test, len)) = test(rest).filter(|_| is_apart)
            && let Some(tree) = vet(test)?
        {
            (Piece::Test(&rest[..len], tree), &rest[..len], &rest[len..])
        } else {
            let (text, after) = rest.split_at(bare_len(rest));
            (Piece::Bare(text, after.is_empty()), text, after)
        };
        let negation = excluded.map(Negation::Dash);
        tokens.extend(text.contains(is_in_words).then_some(Token::Operand(Operand { piece, negation })));
        rest = after.trim_start_matches(')');
        tokens.extend((rest.len()..after.len()).map(|_| Token::Close));
    }
    Ok(tokens)
}

/// How far it is to the next space, without the parentheses at the end that close nothing in between.
fn bare_len(text: &str) -> usize {
    let piece = &text[..text.find(char::is_whitespace).unwrap_or(text.len())];
    let unopened = piece.matches(')').count().saturating_sub(piece.matches('(').count());
    piece.len() - unopened.min(piece.len() - piece.trim_end_matches(')').len())
}

/// The test that `text` begins with, and its length. A backslash or a `?` in its value is text, as in a pasted path or URL.
fn test(text: &str) -> Option<(FieldTest, usize)> {
    let mut rest = text;
    let (field, sign) = token::comparison(&mut rest).ok()?;
    let is_sql = token::sql_string(&mut &*rest).is_ok() || token::sql_time(&mut &*rest).is_ok();
    if is_sql || token::is_group(rest, sign) || sign == Sign::Colon && rest.starts_with(['[', '{', '<', '>']) {
        let mut after = text;
        if let Some(test) = FieldTest::read(&mut after) {
            return Some((test, text.len() - after.len()));
        }
    }
    let quoted = rest.strip_prefix(QUOTES).and_then(|inside| inside.split_once(QUOTES));
    let (value, after) = quoted.unwrap_or_else(|| rest.split_at(bare_len(rest)));
    let value = match quoted {
        Some(_) => value.to_owned(),
        None if value.is_empty() => return None,
        None => value.replace('*', &ANY.to_string()),
    };
    Some((FieldTest::of_value(field, sign, value, quoted.is_some())?, text.len() - after.len()))
}
