//! A query as a tree, in a normal form, and its spelling in the portable syntax.

use std::fmt::{self, Write};
use std::ops::Bound;

use super::words::{ANY, ONE};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Tree {
    /// Without operands, this matches every document.
    All(Vec<Tree>),
    /// At least this many of the operands must match. For 1, this is OR.
    AtLeast(usize, Vec<Tree>),
    Not(Box<Tree>),
    Boost(Box<Tree>, f32),
    /// A term without a field searches the default fields.
    Term(Option<String>, Leaf),
}

/// What a term asks of a field. Text is as the user wrote it, since only the field knows how to cut it into words.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Leaf {
    /// A word, a phrase or a whole value.
    Text(String),
    /// A phrase whose words may each be moved by up to this many places.
    Slop(String, u32),
    /// Text whose last word is only the start of a word.
    Prefix(String),
    /// Text with [`ANY`] and [`ONE`] in it.
    Wildcard(String),
    Regex(String),
    /// A word with up to this many edits.
    Fuzzy(String, u8),
    Range(Bound<String>, Bound<String>),
    Exists,
}

impl Tree {
    pub(crate) const EVERYTHING: Self = Self::All(Vec::new());

    pub(crate) fn all(operands: Vec<Self>) -> Self {
        let operands =
            operands.into_iter().flat_map(|operand| if let Self::All(inner) = operand { inner } else { vec![operand] });
        Self::distinct(operands.collect(), Self::All)
    }

    pub(crate) fn any(operands: Vec<Self>) -> Self {
        let operands = operands
            .into_iter()
            .flat_map(|operand| if let Self::AtLeast(1, inner) = operand { inner } else { vec![operand] });
        Self::distinct(operands.collect(), |operands| Self::AtLeast(1, operands))
    }

    /// An operand that is listed twice counts twice.
    pub(super) fn at_least(count: usize, mut operands: Vec<Self>) -> Self {
        operands.sort_by_cached_key(Self::to_string);
        if count == 1 { Self::any(operands) } else { Self::AtLeast(count, operands) }
    }

    fn distinct(mut operands: Vec<Self>, join: impl Fn(Vec<Self>) -> Self) -> Self {
        operands.sort_by_cached_key(Self::to_string);
        operands.dedup();
        if operands.len() == 1 { operands.remove(0) } else { join(operands) }
    }

    pub(crate) fn negated(self) -> Self {
        if let Self::Not(inner) = self { *inner } else { Self::Not(Box::new(self)) }
    }

    pub(crate) fn boosted(self, weight: f32) -> Self {
        if weight == 1.0 { self } else { Self::Boost(Box::new(self), weight) }
    }

    pub(crate) fn operands(&self) -> &[Self] {
        match self {
            Self::All(operands) | Self::AtLeast(_, operands) => operands,
            Self::Not(inner) | Self::Boost(inner, _) => std::slice::from_ref(inner),
            Self::Term(..) => &[],
        }
    }

    /// How many operators stand above the deepest term.
    pub(super) fn depth(&self) -> usize {
        self.operands().iter().map(|operand| operand.depth() + 1).max().unwrap_or(0)
    }

    pub(crate) fn terms(&self) -> Vec<(Option<&str>, &Leaf)> {
        match self {
            Self::Term(field, leaf) => vec![(field.as_deref(), leaf)],
            _ => self.operands().iter().flat_map(Self::terms).collect(),
        }
    }

    /// How tightly the spelling holds together: OR least, then AND, NOT, a boost, and all else.
    fn binding(&self) -> u8 {
        match self {
            Self::AtLeast(1, _) => 0,
            Self::All(operands) if !operands.is_empty() => 1,
            Self::Not(_) => 2,
            Self::Boost(..) => 3,
            _ => 4,
        }
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (before, between, after, binding) = match self {
            Self::Term(None, leaf) => return leaf.fmt(f),
            Self::Term(Some(field), leaf) => {
                let is_bare = field.starts_with(starts_a_name) && field.chars().all(is_in_names) && !is_reserved(field);
                return write!(f, "{}:{leaf}", if is_bare { field.clone() } else { quoted(field) });
            }
            Self::All(operands) if operands.is_empty() => return f.write_char('*'),
            Self::AtLeast(1, _) => (String::new(), " OR ", String::new(), 1),
            Self::All(_) => (String::new(), " AND ", String::new(), 2),
            Self::AtLeast(count, _) => (format!("{count} OF ("), " ", ")".to_owned(), 2),
            Self::Not(_) => ("NOT ".to_owned(), "", String::new(), 3),
            Self::Boost(_, weight) => (String::new(), "", format!("^{weight}"), 4),
        };
        f.write_str(&before)?;
        for (place, operand) in self.operands().iter().enumerate() {
            f.write_str(if place == 0 { "" } else { between })?;
            if operand.binding() < binding { write!(f, "({operand})") } else { operand.fmt(f) }?;
        }
        f.write_str(&after)
    }
}

impl fmt::Display for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(&word(text)),
            Self::Slop(text, slop) => write!(f, "{}~{slop}", quoted(text)),
            Self::Prefix(text) => write!(f, "{}*", word(text)),
            Self::Wildcard(text) => f.write_str(&escaped(text)),
            Self::Regex(pattern) => write!(f, "/{pattern}/"),
            Self::Fuzzy(text, edits) => write!(f, "{}~{edits}", escaped(text)),
            Self::Range(lower, upper) => {
                let side = |bound: &Bound<String>, brackets: [char; 2]| match bound {
                    Bound::Included(value) => (brackets[0], word(value)),
                    Bound::Excluded(value) => (brackets[1], word(value)),
                    Bound::Unbounded => (brackets[0], "*".to_owned()),
                };
                let ((open, lower), (close, upper)) = (side(lower, ['[', '{']), side(upper, [']', '}']));
                write!(f, "{open}{lower} TO {upper}{close}")
            }
            Self::Exists => f.write_char('*'),
        }
    }
}

pub(super) fn starts_a_name(letter: char) -> bool {
    letter.is_alphabetic() || "_@".contains(letter)
}

pub(super) fn is_in_names(letter: char) -> bool {
    letter.is_alphanumeric() || "_@.-".contains(letter)
}

fn is_reserved(text: &str) -> bool {
    matches!(text, "AND" | "OR" | "NOT" | "OF" | "IN" | "TO")
}

pub(super) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

fn word(text: &str) -> String {
    let is_bare = !text.is_empty() && text.chars().all(char::is_alphanumeric) && !is_reserved(text);
    if is_bare { text.to_owned() } else { quoted(text) }
}

/// Spells `text` with backslashes, since in quotes `*`, `?` and `~` would have another meaning.
fn escaped(text: &str) -> String {
    let mut spelled = String::from(if is_reserved(text) { "\\" } else { "" });
    for letter in text.chars() {
        match letter {
            ANY => spelled.push('*'),
            ONE => spelled.push('?'),
            _ if letter.is_alphanumeric() || letter == '.' => spelled.push(letter),
            _ => spelled.extend(['\\', letter]),
        }
    }
    spelled
}
