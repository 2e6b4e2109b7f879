//! Operators as people type them, respelled for tantivy's grammar.
//!
//! That grammar takes `||` and `!a` for words, wants exactly one plain space after `OR`, and recurses without a limit.
//! Text that is quoted or escaped is masked, so the grammar sees no parenthesis or NOT that was not counted here.

use anyhow::{Context, Result, ensure};

const MAX_DEPTH: usize = 64;
/// A masked ASCII character is moved up by this much, into an area that Unicode keeps for private use.
const MASK: u32 = 0xf_ff00;

/// Refuses text that is nested too deeply. What the grammar makes of the result must go through [`unmask`].
pub(super) fn respell(text: &str) -> Result<String> {
    let (mut respelled, mut rest) = (String::with_capacity(text.len()), text);
    // The depth inside each open parenthesis, and how many NOTs still wait for their term.
    let (mut depths, mut negations) = (Vec::new(), 0);
    while let Some(first) = rest.chars().next() {
        let starts_a_term = respelled.is_empty() || respelled.ends_with([' ', '(', ':', '+', '-']);
        let is_value = respelled.trim_end_matches(' ').ends_with(':');
        let regex = regex_length(rest).filter(|_| starts_a_term);
        let len = match first {
            '"' | '\'' => {
                1 + length_up_to(rest, 1, |after| after.starts_with(first)).context("a quote is never closed")?
            }
            _ if let Some(len) = regex => len,
            '&' | '|' if rest[1..].starts_with(first) => 2,
            '!' if starts_a_term && !is_value && !rest.starts_with("!=") => 1,
            '(' | ')' | ':' | '+' | '-' => 1,
            _ if first.is_whitespace() => rest.len() - rest.trim_start().len(),
            _ => length_up_to(rest, 0, ends_a_word).unwrap_or(rest.len()),
        };
        let piece;
        (piece, rest) = rest.split_at(len);
        let is_apart = respelled.is_empty() || respelled.ends_with([' ', '(', ')', '"']);
        let is_word = is_apart && !is_value && !rest.starts_with(':');
        match piece {
            "||" => respelled += " OR ",
            "&&" => respelled += " AND ",
            "OR" | "|" if is_word => respelled += " OR ",
            "AND" if is_word => respelled += " AND ",
            "NOT" | "!" if starts_a_term && !is_value && !rest.starts_with(':') => {
                respelled += "NOT ";
                negations += 1;
            }
            "(" => {
                depths.push(depths.last().unwrap_or(&0) + std::mem::take(&mut negations) + 1);
                respelled.push('(');
            }
            ")" => {
                depths.pop();
                respelled.push(')');
            }
            _ if first.is_whitespace() => respelled.push(' '),
            _ => {
                // A field's name and its colon come between a NOT and its term.
                negations *= usize::from(piece == ":" || rest.trim_start().starts_with(':'));
                respelled += &match first {
                    '"' | '\'' => format!("\"{}\"", masked(&piece[1..len - 1], |_| true, |_| true)),
                    _ if regex.is_some() => format!("/{}/", masked(&piece[1..len - 1], |_| true, |_| false)),
                    _ => {
                        let signs = if rest.starts_with(':') { "^`:{}\"'[]()\\-+!*" } else { "^`:{}\"'[]()\\-" };
                        masked(
                            piece,
                            |letter| "/'".contains(letter),
                            |letter| letter.is_whitespace() || signs.contains(letter),
                        )
                    }
                };
            }
        }
        ensure!(
            depths.last().unwrap_or(&0) + negations <= MAX_DEPTH,
            "it is nested deeper than the limit of {MAX_DEPTH} levels"
        );
    }
    Ok(respelled)
}

/// Masks what is escaped and what passes `is_masked`. A backslash stays unless the next character `needs_escape`.
fn masked(text: &str, is_masked: impl Fn(char) -> bool, needs_escape: impl Fn(char) -> bool) -> String {
    let mask = |letter: char| char::from_u32(MASK + u32::from(letter)).filter(|_| letter.is_ascii()).unwrap_or(letter);
    let (mut masked, mut letters) = (String::new(), text.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' if let Some(next) = letters.next() => {
                masked.extend((!needs_escape(next)).then(|| mask('\\')).into_iter().chain([mask(next)]))
            }
            _ => masked.push(if is_masked(letter) { mask(letter) } else { letter }),
        }
    }
    masked
}

pub(super) fn unmask(text: String) -> String {
    let ascii = |letter: char| u8::try_from(u32::from(letter).checked_sub(MASK)?).ok().filter(u8::is_ascii);
    text.chars().map(|letter| ascii(letter).map_or(letter, char::from)).collect()
}

fn ends_a_word(rest: &str) -> bool {
    rest.starts_with(|next: char| next.is_whitespace() || "()\"':".contains(next))
        || rest.starts_with("&&")
        || rest.starts_with("||")
}

/// The length of the regular expression that `text` begins with, if the grammar would take it as one.
fn regex_length(text: &str) -> Option<usize> {
    text.strip_prefix('/')?;
    let (end, _) = text.match_indices('/').skip(1).find(|&(at, _)| !text[..at].ends_with('\\'))?;
    let ends_here = text[end + 1..].chars().next().is_none_or(|next| " \t\r\n)^".contains(next));
    (end > 1 && ends_here).then_some(end + 1)
}

/// The first place from `start` on that is not escaped, and at which the rest of `text` passes `is_end`.
fn length_up_to(text: &str, start: usize, is_end: impl Fn(&str) -> bool) -> Option<usize> {
    let mut letters = text.char_indices().skip(start);
    while let Some((at, letter)) = letters.next() {
        if letter == '\\' {
            letters.next();
        } else if is_end(&text[at..]) {
            return Some(at);
        }
    }
    None
}
