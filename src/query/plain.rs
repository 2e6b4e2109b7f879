//! What people type into a search box: words, quoted phrases, `-word` and `or`. All else is text, so nothing is an
//! error.

use super::Tree;
use super::tree::quoted;
use super::words::is_in_words;

/// The SQL function that marks text as plain. It returns the text inside its own name, as in `clickwit_plain("a -b")`.
pub(crate) const FUNCTION: &str = "clickwit_plain";
pub(crate) const OPENING: &str = "clickwit_plain(\"";

const QUOTES: [char; 4] = ['"', '“', '”', '„'];

/// The query that searches for `text` as plain text.
pub(crate) fn wrap(text: &str) -> String {
    format!("{FUNCTION}({})", quoted(text))
}

/// The tree of `text`, with the terms that `term` makes.
pub(super) fn read<E>(text: &str, mut term: impl FnMut(&str) -> Result<Tree, E>) -> Result<Tree, E> {
    let mut pieces = pieces(text).into_iter().filter(|piece| piece.text.contains(is_in_words)).peekable();
    let (mut alternatives, mut required) = (Vec::new(), Vec::new());
    while let Some(Piece { text, is_bare, is_excluded }) = pieces.next() {
        // Without a term on each side, `or` is a word.
        if is_bare && !is_excluded && text.eq_ignore_ascii_case("or") && !required.is_empty() && pieces.peek().is_some()
        {
            alternatives.push(Tree::all(std::mem::take(&mut required)));
        } else {
            required.push(if is_excluded { term(text)?.negated() } else { term(text)? });
        }
    }
    alternatives.push(Tree::all(required));
    Ok(Tree::any(alternatives))
}

struct Piece<'a> {
    text: &'a str,
    is_bare: bool,
    is_excluded: bool,
}

/// A quote opens a phrase only at the start of a piece, and a phrase that is never closed runs to the end.
fn pieces(mut rest: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while !rest.trim_start().is_empty() {
        let is_apart = pieces.is_empty() || rest.starts_with(char::is_whitespace);
        rest = rest.trim_start();
        // In `-1`, `--force` and `->`, the dash is part of the text.
        let starts_a_term = |letter: char| QUOTES.contains(&letter) || is_in_words(letter) && !letter.is_numeric();
        let excluded = rest.strip_prefix('-').filter(|after| is_apart && after.starts_with(starts_a_term));
        rest = excluded.unwrap_or(rest);
        let phrase = rest.strip_prefix(QUOTES).filter(|_| is_apart);
        let (text, after) = match phrase {
            Some(phrase) => phrase.split_once(QUOTES).unwrap_or((phrase, "")),
            None => rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len())),
        };
        pieces.push(Piece { text, is_bare: phrase.is_none(), is_excluded: excluded.is_some() });
        rest = after;
    }
    pieces
}
