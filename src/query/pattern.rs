//! Wildcards and regular expressions, rewritten to fit a field's terms, in a syntax that Lucene and Rust read alike.

use anyhow::{Result, anyhow, bail, ensure};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look};

use super::words::{self, ANY, ONE};
use super::{Leaf, MARK};

/// The most characters that a pattern may stand for once its counted repeats are written out. The time to compile a
/// pattern grows with the square of this.
const MAX_SIZE: u32 = 300;

/// What the terms of a field are.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Terms {
    /// Whole values, which are compared case-sensitively.
    Whole,
    /// Whole values, whose case is not to count.
    AnyCase,
    /// Words in lower case.
    Lowercased,
    /// Words as [`words`] cuts and folds them.
    Folded,
    /// The words of another program's analyzer, which may have taken their accents off, and may have left punctuation
    /// in.
    Unknown,
}

/// `letter` in each of its cases.
pub(crate) fn cases(letter: char) -> Vec<char> {
    let mut class = ClassUnicode::new([ClassUnicodeRange::new(letter, letter)]);
    class.case_fold_simple();
    class.iter().flat_map(|range| range.start()..=range.end()).collect()
}

/// The pattern for a whole value, a prefix or a wildcard, in any case.
pub(crate) fn in_any_case(leaf: &Leaf) -> Result<String> {
    let rest = if matches!(leaf, Leaf::Prefix(_)) { ANY.to_string() } else { String::new() };
    of_wildcard(&(leaf.text().unwrap_or_default().to_owned() + &rest), Terms::AnyCase)
}

pub(crate) fn of_wildcard(wildcard: &str, terms: Terms) -> Result<String> {
    let piece = |letter| match letter {
        ANY => ".*".to_owned(),
        ONE => ".".to_owned(),
        _ => escaped(letter),
    };
    // It is normalized before it is escaped, since normalizing can bring in signs such as a dot.
    let wildcard = if terms == Terms::Folded { words::normalize(wildcard) } else { wildcard.into() };
    of_regex(&wildcard.chars().map(piece).collect::<String>(), terms)
}

/// Rewrites the regular expression `source`, which must match a whole term.
pub(crate) fn of_regex(source: &str, terms: Terms) -> Result<String> {
    let rewritten = |is_folded| {
        let source = if is_folded { words::normalize(source) } else { source.into() };
        let mut parser = ParserBuilder::new();
        parser.case_insensitive(terms != Terms::Whole).dot_matches_new_line(true).nest_limit(32);
        let tree = parser.build().parse(&respelled(&source, is_folded)).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => anyhow!("bad regular expression: {}", error.kind()),
            regex_syntax::Error::Translate(error) => anyhow!("bad regular expression: {}", error.kind()),
            other => other.into(),
        })?;
        ensure!(
            size(&tree) <= MAX_SIZE,
            "with its repeats written out, a pattern may have at most {MAX_SIZE} characters"
        );
        ensure!(
            matches!(terms, Terms::Whole | Terms::AnyCase | Terms::Unknown) || can_be_a_word(&tree),
            "a pattern is matched against one word at a time, and no word has a space or punctuation in it"
        );
        print(&tree, terms, [true; 2])
    };
    match terms {
        Terms::Unknown if !source.is_ascii() => Ok(format!("({}|{})", rewritten(false)?, rewritten(true)?)),
        _ => rewritten(terms == Terms::Folded),
    }
}

/// Folds the letters, and gives `\d`, `\s` and `\w` short classes, since no engine takes Unicode's hundreds of ranges.
fn respelled(source: &str, is_folded: bool) -> String {
    let (mut respelled, mut letters) = (String::new(), source.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => match letters.next() {
                Some(name @ ('d' | 'D' | 's' | 'S' | 'w' | 'W')) => {
                    respelled += if name.is_lowercase() { "[" } else { "[^" };
                    respelled += match name.to_ascii_lowercase() {
                        'd' => "0-9]",
                        's' => r"\t-\r ]",
                        _ => r"0-9A-Za-z_\x{80}-\x{10ffff}]",
                    };
                }
                other => respelled.extend([letter].into_iter().chain(other)),
            },
            _ if is_folded && !letter.is_ascii() && letter.is_alphabetic() => {
                respelled += &words::fold(&letter.to_string())
            }
            _ => respelled.push(letter),
        }
    }
    respelled
}

fn size(tree: &Hir) -> u32 {
    match tree.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).chars().count() as u32,
        // Beyond ASCII, a class takes several states for each length that a character can have.
        HirKind::Class(Class::Unicode(class)) if class.iter().any(|range| range.len() > 1000) => {
            (class.ranges().len() as u32 / 4).max(3)
        }
        HirKind::Class(Class::Unicode(class)) => (class.ranges().len() as u32 / 4).max(1),
        HirKind::Repetition(repeat) => size(&repeat.sub).saturating_mul(repeat.max.unwrap_or(repeat.min).max(1)),
        kind => kind.subs().iter().map(size).fold(0, u32::saturating_add).max(1),
    }
}

fn can_be_a_word(tree: &Hir) -> bool {
    match tree.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).chars().all(words::is_in_words),
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().any(|range| (range.start()..=range.end()).any(words::is_in_words))
        }
        HirKind::Repetition(repeat) if repeat.min == 0 => true,
        HirKind::Alternation(choices) => choices.iter().any(can_be_a_word),
        kind => kind.subs().iter().all(can_be_a_word),
    }
}

/// `edges` tells whether `tree` stands at the start and at the end of the pattern, where `^` and `$` add nothing.
fn print(tree: &Hir, terms: Terms, edges: [bool; 2]) -> Result<String> {
    Ok(match tree.kind() {
        HirKind::Empty => "()".to_owned(),
        HirKind::Look(Look::Start) if edges[0] => "()".to_owned(),
        HirKind::Look(Look::End) if edges[1] => "()".to_owned(),
        HirKind::Look(_) => bail!("a regular expression matches a whole term, so it takes no anchor inside it"),
        HirKind::Literal(literal) => str::from_utf8(&literal.0)?.chars().map(escaped).collect(),
        HirKind::Class(Class::Unicode(class)) => print_class(class.clone(), terms)?,
        HirKind::Class(Class::Bytes(class)) => {
            print_class(class.to_unicode_class().unwrap_or_else(ClassUnicode::empty), terms)?
        }
        HirKind::Capture(group) => print(&group.sub, terms, edges)?,
        HirKind::Repetition(repeat) => {
            let max = repeat.max.map_or(String::new(), |max| max.to_string());
            format!("({}){{{},{max}}}", print(&repeat.sub, terms, [false; 2])?, repeat.min).replace("{0,}", "*")
        }
        HirKind::Concat(pieces) => {
            let edges = |place| [edges[0] && place == 0, edges[1] && place + 1 == pieces.len()];
            pieces.iter().enumerate().map(|(place, piece)| print(piece, terms, edges(place))).collect::<Result<_>>()?
        }
        HirKind::Alternation(choices) => {
            let choices = choices.iter().map(|choice| print(choice, terms, edges));
            format!("({})", choices.collect::<Result<Vec<_>>>()?.join("|"))
        }
    })
}

fn print_class(mut class: ClassUnicode, terms: Terms) -> Result<String> {
    if !matches!(terms, Terms::Whole | Terms::AnyCase) {
        class.difference(&ClassUnicode::new([ClassUnicodeRange::new(MARK, MARK)]));
    }
    if terms == Terms::Folded && class.ranges().len() <= 3 && class.iter().all(|range| range.len() == 1) {
        // Of the cases of a letter, only one is in the index.
        class = ClassUnicode::new(class.iter().copied().filter(|range| !range.start().is_uppercase()));
    }
    let Some(last) = class.ranges().last() else { bail!("a class of the regular expression holds no character") };
    let is_negated = last.end() == char::MAX;
    if is_negated {
        class.negate();
    }
    let range = |range: &ClassUnicodeRange| match range.len() {
        1 => escaped(range.start()),
        _ => format!("{}-{}", escaped(range.start()), escaped(range.end())),
    };
    let ranges: String = class.iter().map(range).collect();
    Ok(match class.ranges() {
        // Lucene's dot takes a line break, and Rust's does not.
        [] => "(.|\n)".to_owned(),
        _ if is_negated => format!("[^{ranges}]"),
        [only] if only.len() == 1 => ranges,
        _ => format!("[{ranges}]"),
    })
}

/// Lucene reads `<` and `@` as text only if its optional operators are turned off.
fn escaped(letter: char) -> String {
    if regex_syntax::is_meta_character(letter) || letter == '"' { format!("\\{letter}") } else { letter.to_string() }
}
