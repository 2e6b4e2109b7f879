//! What `clickwit explain` shows of a search.

use std::ops::Bound;

use anyhow::Result;

use super::loss::GAP;
use super::tree::quoted;
use super::words::{ANY, ONE};
use super::{Holding, Leaf, SearchBox, Translator, Tree, searched_by};

#[derive(Default)]
pub(crate) struct Explanation {
    /// What a row must be like to match, as indented lines.
    pub(crate) meaning: Vec<String>,
    /// A sentence on each term that is likely not what its author meant.
    pub(crate) notes: Vec<String>,
    /// Each term for a text field, and the tokens that it is cut into there.
    pub(crate) tokens: Vec<(String, Vec<String>)>,
    /// The request, if the engine is a server.
    pub(crate) sent: Option<String>,
}

impl Explanation {
    /// `tree` is resolved, and its terms without a field search `searched`.
    pub(super) fn new(engine: &impl Translator, tree: &Tree, searched: &[String], notes: Vec<String>) -> Result<Self> {
        let mut own = Self { notes, ..Self::default() };
        own.describe(engine, tree, searched, 0).map(|()| own)
    }

    fn describe(&mut self, engine: &impl Translator, tree: &Tree, searched: &[String], depth: usize) -> Result<()> {
        let line = match (tree, tree.as_term()) {
            (_, Some((field, leaf))) => {
                let fields = searched_by(field, searched);
                let has_words = field.is_none_or(|name| engine.holding(name) == Some(Holding::Words));
                if let Some(text) = leaf.text().filter(|text| has_words && !text.contains([ANY, ONE, GAP])) {
                    for name in &fields {
                        self.tokens.push((format!("{name}:{leaf}"), engine.tokens(name, text)?));
                    }
                }
                let case = if matches!(tree, Tree::AnyCase(_)) && !has_words { ", in any case" } else { "" };
                let fields = fields.join(" or ");
                let subject = fields.strip_suffix(GAP).map_or(fields.clone(), |key| format!("a word of {key}"));
                format!("{subject} {}{case}", predicate(leaf, has_words))
            }
            (Tree::All(operands), _) if operands.is_empty() => "it is any row".to_owned(),
            (Tree::AtLeast(1, _), _) => "any of these holds:".to_owned(),
            (Tree::AtLeast(count, _), _) => format!("at least {count} of these hold:"),
            (Tree::Not(_), _) => "this does not hold:".to_owned(),
            (Tree::Boost(_, weight), _) => format!("this holds, and counts {weight} times in the score:"),
            _ => "all of these hold:".to_owned(),
        };
        self.meaning.push("  ".repeat(depth) + &line);
        tree.operands().iter().try_for_each(|operand| self.describe(engine, operand, searched, depth + 1))
    }
}

fn predicate(leaf: &Leaf, has_words: bool) -> String {
    let (is, that) = if has_words { ("has", "has text that ") } else { ("is", "") };
    match leaf {
        Leaf::Text(text) if let Some(option) = text.strip_prefix(GAP) => format!("has the option {option}"),
        Leaf::Text(text) => format!("{is} {}", quoted(text)),
        Leaf::Slop(text, slop) => format!("{is} {}, with up to {slop} words between", quoted(text)),
        Leaf::Prefix(text) => format!("{that}begins with {}", quoted(text)),
        Leaf::Wildcard(_) | Leaf::Regex(_) => format!("{that}fits the pattern {leaf}"),
        Leaf::Fuzzy(text, 1) => format!("{is} {}, with up to 1 typo", quoted(text)),
        Leaf::Fuzzy(text, edits) => format!("{is} {}, with up to {edits} typos", quoted(text)),
        Leaf::Range(lower, upper) => {
            let side = |(bound, [included, excluded]): (&Bound<String>, [&str; 2])| match bound {
                Bound::Included(end) => Some(format!("{included} {end}")),
                Bound::Excluded(end) => Some(format!("{excluded} {end}")),
                Bound::Unbounded => None,
            };
            let sides = [(lower, ["at least", "above"]), (upper, ["at most", "below"])].into_iter().filter_map(side);
            format!("is {}", Vec::from_iter(sides).join(" and "))
        }
        Leaf::Exists => "is not empty".to_owned(),
    }
}

/// A sentence for a query with a backslash that has no effect. `typed` is the query as it was written.
pub(crate) fn dropped_backslash(typed: &str, tree: &Tree) -> Option<String> {
    let has_regex = tree.terms().iter().any(|(_, leaf)| matches!(leaf, Leaf::Regex(_)));
    let escapes_a_letter =
        typed.replace(r"\\", "").split('\\').skip(1).any(|rest| rest.starts_with(char::is_alphanumeric));
    let dropped = r"A backslash before a letter or digit is dropped. To search for one, as in a path, write `\\`.";
    (escapes_a_letter && !has_regex && !SearchBox::begins(typed)).then(|| dropped.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::parser::parse;

    #[test]
    fn a_backslash_that_is_dropped_is_pointed_out() {
        let is_noted = |typed: &str| dropped_backslash(typed, &parse(typed).unwrap()).is_some();
        assert_eq!([r#""C:\temp""#, r#""C:\\temp""#, r"a\(b", r"/\d+/"].map(is_noted), [true, false, false, false]);
    }
}
