//! A query's tree as RediSearch's text. Every term is escaped, and every part stands in parentheses of its own.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Bound;

use anyhow::{Context, Result, bail, ensure};

use super::attempt::Attempt;
use super::connection::Release;
use super::schema::Attribute;
use crate::engine::RedisearchSettings;
use crate::query::{self, Holding, Leaf, Question, Translation, Translator, Tree, combinations};

/// The servers' default for `MINPREFIX`. A shorter prefix matches nothing.
const MIN_PREFIX: usize = 2;
/// A fuzzy term is sent once for each way to swap its letters.
const MAX_FUZZY: usize = 32;

pub(super) struct Printer<'a, 'b>(pub(super) RefCell<&'a mut Attempt<'b>>);

impl Printer<'_, '_> {
    pub(super) fn print(&self, question: &Question) -> Result<Translation<String>> {
        let (tree, searched) = (question.resolve(self)?, question.searched(self));
        for field in tree.fields() {
            let is_named = |own: &Attribute| {
                field.map_or(searched.contains(&own.name), |name| {
                    self.attribute(name).is_ok_and(|named| named.name == own.name)
                })
            };
            self.0.borrow().schema.check_named(is_named)?;
        }
        question.translate_as(&with_negated_terms(&tree, false), self)
    }

    fn is_first_generation(&self) -> bool {
        self.0.borrow().connection.release.is_first_generation()
    }

    fn attribute(&self, name: &str) -> Result<Attribute> {
        let attribute = self.0.borrow().schema.attribute(name, &["TEXT", "TAG", "NUMERIC"]).cloned();
        let attribute = attribute.with_context(|| format!("the field `{name:.80}`"))?;
        ensure!(attribute.is_indexed, "the field `{name}` is not indexed");
        Ok(attribute)
    }

    /// The server keeps no place for a stop word, and refuses a phrase that has one.
    fn without_stop_words(&self, words: Vec<String>) -> Result<Vec<String>> {
        let mut kept = Vec::new();
        for word in words {
            kept.extend(self.0.borrow_mut().has_terms(&word)?.then_some(word));
        }
        Ok(kept)
    }

    fn check_expansion(&self) -> Result<()> {
        let attempt = self.0.borrow();
        check_expansion(attempt.engine.own, attempt.connection.release)
    }

    fn prefix(&self, escaped: &str) -> Result<String> {
        self.check_expansion()?;
        ensure!(
            escaped.replace('\\', "").len() >= MIN_PREFIX,
            "RediSearch needs at least {MIN_PREFIX} characters of a prefix"
        );
        Ok(format!("{escaped}*"))
    }

    fn in_text(&self, attribute: &Attribute, leaf: &Leaf, is_negated: bool) -> Result<Option<String>> {
        let name = escape(&attribute.name);
        let within = |terms: &str| format!("(@{name}:({terms}))");
        Ok(Some(match leaf {
            Leaf::Text(text) | Leaf::Slop(text, _) => match (&self.without_stop_words(words(text))?[..], leaf) {
                ([], _) => return Ok(None),
                ([word], _) if attribute.is_stemmed => within(word),
                // Without quotes, the server would look for the word's stem even in a field that has none.
                ([word], _) => within(&format!("\"{word}\"")),
                _ if is_negated && self.is_first_generation() => {
                    bail!("RediSearch 1.x misses matches when it excludes a phrase")
                }
                ([first, second], &Leaf::Slop(_, slop)) if first != second => {
                    let near = |pair: String, slop| format!("({}=>{{$slop:{slop};$inorder:true}})", within(&pair));
                    // Swapping two words moves them by two places.
                    let swapped =
                        slop.checked_sub(2).map(|slop| format!("|{}", near(format!("{second} {first}"), slop)));
                    format!("({}{})", near(format!("{first} {second}"), slop), swapped.unwrap_or_default())
                }
                (_, Leaf::Slop(..)) => bail!("on RediSearch, a phrase with slop must be two different words"),
                (words, _) => within(&format!("\"{}\"", words.join(" "))),
            },
            Leaf::Prefix(text) if text.ends_with(is_separator) => {
                return self.in_text(attribute, &Leaf::Text(text.clone()), is_negated);
            }
            Leaf::Prefix(text) => match &words(text)[..] {
                [] => return Ok(None),
                [word] => within(&self.prefix(word)?),
                _ => bail!("RediSearch misses matches of a phrase that ends with a prefix"),
            },
            Leaf::Fuzzy(text, edits) => {
                self.check_expansion()?;
                ensure!(
                    !attribute.is_stemmed,
                    "RediSearch would match a fuzzy term against the stems of `{name}` too: it needs a field with NOSTEM"
                );
                let is_word = words(text).len() == 1 && !text.contains(|letter| is_separator(letter) || letter == '\\');
                ensure!(
                    is_word && text.chars().count() <= MAX_FUZZY,
                    "a fuzzy term must be one word, of at most {MAX_FUZZY} characters"
                );
                ensure!(
                    *edits == 1 || !self.is_first_generation(),
                    "RediSearch 1.x takes a fuzzy term only with one edit, as in `word~1`"
                );
                ensure!(text.parse::<f64>().is_err(), "RediSearch takes no number as a fuzzy term");
                // The server counts a swap of two letters as two edits, so each swap is sent as a word with one edit less.
                let (mut spellings, mut choices) = (BTreeSet::from([text.to_ascii_lowercase()]), Vec::new());
                for left in (1..=usize::from(*edits)).rev() {
                    choices.extend(spellings.iter().map(|word| format!("{0}{word}{0}", "%".repeat(left))));
                    spellings = spellings.iter().flat_map(|word| swaps(word)).collect();
                }
                choices.extend(
                    self.without_stop_words(Vec::from_iter(spellings))?.iter().map(|word| format!("\"{word}\"")),
                );
                within(&choices.join("|"))
            }
            Leaf::Range(..) => bail!("the field `{name}` holds text that is cut into words, and takes no range"),
            Leaf::Exists => bail!("on RediSearch, `field:*` works only for a NUMERIC field"),
            Leaf::Wildcard(_) | Leaf::Regex(_) => {
                bail!("RediSearch takes no regular expression, and `*` only at a term's end")
            }
        }))
    }
}

impl Translator for Printer<'_, '_> {
    type Query = String;

    fn default_fields(&self) -> Vec<String> {
        let attempt = self.0.borrow();
        let texts =
            attempt.schema.attributes.iter().filter(|attribute| attribute.field_type == "TEXT" && attribute.is_indexed);
        texts.map(|attribute| attribute.name.clone()).collect()
    }

    fn declared_fields(&self) -> Vec<String> {
        self.0.borrow().schema.attributes.iter().map(|attribute| attribute.name.clone()).collect()
    }

    fn holding(&self, field: &str) -> Option<Holding> {
        Some(match &*self.attribute(field).ok()?.field_type {
            "TEXT" => Holding::Words,
            "TAG" => Holding::Keyword,
            _ => Holding::NumberOrTime,
        })
    }

    fn is_filled_by_us(&self) -> bool {
        false
    }

    fn in_any_case(&self, field: &str, leaf: &Leaf, is_negated: bool) -> Result<String> {
        ensure!(
            self.attribute(field)?.ignores_case,
            "the TAG `{field}` is CASESENSITIVE, so RediSearch cannot ignore its case: put the value in quotes"
        );
        Ok(self.term(field, leaf, is_negated)?.expect("a TAG needs no word"))
    }

    fn term(&self, field: &str, leaf: &Leaf, is_negated: bool) -> Result<Option<String>> {
        let attribute = self.attribute(field)?;
        let name = escape(&attribute.name);
        let tag = |text: &str| {
            ensure!(
                !text.is_empty() && !text.contains(char::is_control),
                "the value for a TAG field cannot be empty or have a control character"
            );
            Ok(escape(text))
        };
        let value = match (&*attribute.field_type, leaf) {
            ("TEXT", _) => return self.in_text(&attribute, leaf, is_negated),
            ("TAG", Leaf::Text(text) | Leaf::Slop(text, _)) => format!("{{{}}}", tag(text)?),
            ("TAG", Leaf::Prefix(text)) => format!("{{{}}}", self.prefix(&tag(text)?)?),
            ("TAG", _) => bail!("the field `{field}` is a TAG, which takes only a value or a prefix"),
            (_, Leaf::Text(text) | Leaf::Slop(text, _)) => {
                let (lower, upper) = query::span(text);
                range(lower.as_ref(), upper.as_ref())?
            }
            (_, Leaf::Range(lower, upper)) => range(lower.as_ref(), upper.as_ref())?,
            (_, Leaf::Exists) => range(Bound::Unbounded, Bound::Unbounded)?,
            _ => bail!("the field `{field}` holds no text, and takes no pattern"),
        };
        Ok(Some(format!("(@{name}:{value})")))
    }

    fn all(&self, mut required: Vec<String>, excluded: Vec<String>) -> String {
        // 1.x loses documents when it excludes a term by itself, but not when it excludes a union.
        let exclusion =
            |part| if self.is_first_generation() { format!("(-({part}|{part}))") } else { format!("(-{part})") };
        required.extend(excluded.iter().map(exclusion));
        format!("({})", required.join(" "))
    }

    fn at_least(&self, count: usize, mut parts: Vec<String>) -> Result<String> {
        if count > 1 {
            parts =
                combinations(count, &parts, String::len)?.into_iter().map(|way| self.all(way, Vec::new())).collect();
        }
        Ok(format!("({})", parts.join("|")))
    }

    fn boost(&self, query: String, weight: f32) -> Result<String> {
        Ok(format!("({query}=>{{$weight:{weight}}})"))
    }

    fn tokens(&self, field: &str, text: &str) -> Result<Vec<String>> {
        if self.attribute(field)?.field_type == "TEXT" {
            self.without_stop_words(words(text))
        } else {
            Ok(vec![text.to_owned()])
        }
    }
}

/// Refuses a prefix or a fuzzy term where the server would stop expanding it without a sign.
pub(super) fn check_expansion(own: &RedisearchSettings, release: Release) -> Result<()> {
    ensure!(
        own.allow_prefix_queries || release.warns_of_expansions(),
        "{release} cuts prefix and fuzzy queries short without saying so: \
         set `allow_prefix_queries = true` in the source to run them anyway"
    );
    Ok(())
}

pub(super) fn escape(name: &str) -> String {
    let is_special = |next: char| next == ' ' || next.is_ascii_punctuation() && next != '_';
    name.chars().flat_map(|next| is_special(next).then_some('\\').into_iter().chain([next])).collect()
}

/// The same query, or its negation, with NOT only right before terms. 1.x excludes a group wrongly.
fn with_negated_terms(tree: &Tree, is_negated: bool) -> Tree {
    let parts: Vec<Tree> = match tree {
        Tree::Not(inner) => return with_negated_terms(inner, !is_negated),
        _ => tree.operands().iter().map(|part| with_negated_terms(part, is_negated)).collect(),
    };
    match tree {
        _ if parts.is_empty() && is_negated => tree.clone().negated(),
        _ if parts.is_empty() => tree.clone(),
        Tree::Boost(_, weight) => Tree::All(parts).boosted(*weight),
        Tree::AtLeast(count, _) if is_negated => Tree::AtLeast(parts.len() + 1 - count, parts),
        Tree::AtLeast(count, _) => Tree::AtLeast(*count, parts),
        _ if is_negated => Tree::AtLeast(1, parts),
        _ => Tree::All(parts),
    }
}

fn is_separator(letter: char) -> bool {
    letter.is_ascii() && !letter.is_ascii_alphanumeric() && !"_\\".contains(letter)
}

/// The words that the server makes of `text` in a document, escaped. There a backslash makes a separator part of a word.
fn words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut is_escaped) = (Vec::new(), String::new(), false);
    for letter in text.chars().chain(['\n']) {
        match letter {
            '\\' if !is_escaped => {}
            _ if letter.is_control() || is_separator(letter) && !is_escaped => {
                words.extend((!word.is_empty()).then(|| escape(&std::mem::take(&mut word))));
            }
            _ => word.push(letter.to_ascii_lowercase()),
        }
        is_escaped = !is_escaped && letter == '\\';
    }
    // In a query, an underscore alone is punctuation.
    words.into_iter().map(|word| if word == "_" { r"\_".to_owned() } else { word }).collect()
}

fn swaps(word: &str) -> Vec<String> {
    let letters: Vec<char> = word.chars().collect();
    let swapped = |at: usize| {
        letters[..at - 1].iter().chain([&letters[at], &letters[at - 1]]).chain(&letters[at + 1..]).collect()
    };
    (1..letters.len()).map(swapped).collect()
}

/// A time stands for its Unix seconds.
fn range(lower: Bound<&String>, upper: Bound<&String>) -> Result<String> {
    let side = |bound: Bound<&String>, infinity: &str| -> Result<String> {
        let (Bound::Included(text) | Bound::Excluded(text)) = bound else { return Ok(infinity.to_owned()) };
        let seconds = || query::time(text).ok().map(|time| time.as_duration().as_secs_f64());
        let number = text.parse::<f64>().ok().filter(|number| number.is_finite()).or_else(seconds);
        let number = number.with_context(|| format!("`{text:.80}` is neither a number nor a time"))?;
        Ok(format!("{}{number}", if matches!(bound, Bound::Excluded(_)) { "(" } else { "" }))
    };
    Ok(format!("[{} {}]", side(lower, "-inf")?, side(upper, "+inf")?))
}
