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
    /// A term with a field, whose value has no quotes. Its case does not count, even in a keyword.
    AnyCase(Box<Tree>),
    /// A filter. Each of its terms has only its narrowest meaning.
    Exact(Box<Tree>),
    /// What was typed, with its field if it has one. Only the index's fields tell what it means.
    Loose(Option<String>, Loose, String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loose {
    /// A term such as `status=500`, which tests a field, or is words in a line.
    Test,
    Box(SearchBox),
}

/// The SQL functions that mark the text of a search box. Each returns the text inside its own name, as in
/// `clickwit_plain("a -b")`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SearchBox {
    Plain,
    /// It also tolerates typos, and completes the last word.
    Fuzzy,
}

impl SearchBox {
    pub(crate) const ALL: [Self; 2] = [Self::Plain, Self::Fuzzy];

    pub(crate) fn function(self) -> &'static str {
        match self {
            Self::Plain => "clickwit_plain",
            Self::Fuzzy => "clickwit_fuzzy",
        }
    }

    /// The query that searches for `text` in this way.
    pub(crate) fn wrap(self, text: &str) -> String {
        format!("{}({})", self.function(), quoted(text))
    }

    pub(super) fn begins(query: &str) -> bool {
        Self::ALL.iter().any(|own| query.strip_prefix(own.function()).is_some_and(|rest| rest.starts_with("(\"")))
    }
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

impl Leaf {
    /// The leaf for a value without quotes, which may have wildcards.
    pub(super) fn of_bare(text: String) -> Self {
        match text.trim_end_matches(ANY) {
            _ if !text.contains([ANY, ONE]) => Self::Text(text),
            "" => Self::Exists,
            prefix if !prefix.contains([ANY, ONE]) => Self::Prefix(prefix.to_owned()),
            _ => Self::Wildcard(text),
        }
    }

    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text)
            | Self::Slop(text, _)
            | Self::Prefix(text)
            | Self::Wildcard(text)
            | Self::Fuzzy(text, _) => Some(text),
            Self::Regex(_) | Self::Range(..) | Self::Exists => None,
        }
    }

    /// The same form with its text changed, if it has any.
    pub(crate) fn with_text(&self, change: impl FnOnce(&str) -> String) -> Self {
        let mut leaf = self.clone();
        if let Self::Text(text)
        | Self::Slop(text, _)
        | Self::Prefix(text)
        | Self::Wildcard(text)
        | Self::Fuzzy(text, _) = &mut leaf
        {
            *text = change(text);
        }
        leaf
    }

    /// Whether it makes a difference to a keyword that this is in quotes.
    fn has_case(&self) -> bool {
        matches!(self, Self::Text(text) | Self::Prefix(text) | Self::Wildcard(text)
            if text.contains(|letter: char| letter.is_lowercase() || letter.is_uppercase()))
    }
}

impl Tree {
    pub(crate) const EVERYTHING: Self = Self::All(Vec::new());

    /// A term whose case counts only if it `is_quoted`.
    pub(super) fn term(field: Option<&str>, leaf: Leaf, is_quoted: bool) -> Self {
        let is_any_case = field.is_some() && !is_quoted && leaf.has_case();
        let term = Self::Term(field.map(str::to_owned), leaf);
        if is_any_case { Self::AnyCase(term.into()) } else { term }
    }

    pub(crate) fn all(operands: Vec<Self>) -> Self {
        let operands =
            operands.into_iter().flat_map(|operand| if let Self::All(inner) = operand { inner } else { vec![operand] });
        Self::distinct(operands.collect(), Self::All)
    }

    /// Without operands, this matches nothing.
    pub(crate) fn any(operands: Vec<Self>) -> Self {
        if operands.is_empty() {
            return Self::EVERYTHING.negated();
        }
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
            Self::Not(inner) | Self::Boost(inner, _) | Self::Exact(inner) => std::slice::from_ref(inner),
            Self::Term(..) | Self::AnyCase(_) | Self::Loose(..) => &[],
        }
    }

    /// The field and the leaf, if this is one term.
    pub(crate) fn as_term(&self) -> Option<(Option<&str>, &Leaf)> {
        match self {
            Self::Term(field, leaf) => Some((field.as_deref(), leaf)),
            Self::AnyCase(term) => term.as_term(),
            _ => None,
        }
    }

    /// The same operators, over what `change` makes of each operand.
    pub(super) fn map<E>(&self, change: impl FnMut(&Self) -> Result<Self, E>) -> Result<Self, E> {
        let mut operands = self.operands().iter().map(change).collect::<Result<Vec<_>, E>>()?;
        Ok(match *self {
            Self::All(_) => Self::all(operands),
            Self::AtLeast(count, _) => Self::at_least(count, operands),
            Self::Not(_) => operands.remove(0).negated(),
            Self::Boost(_, weight) => operands.remove(0).boosted(weight),
            Self::Exact(_) => operands.remove(0),
            Self::Term(..) | Self::AnyCase(_) | Self::Loose(..) => self.clone(),
        })
    }

    /// How many operators stand above the deepest term.
    pub(super) fn depth(&self) -> usize {
        self.operands().iter().map(|operand| operand.depth() + 1).max().unwrap_or(0)
    }

    pub(crate) fn terms(&self) -> Vec<(Option<&str>, &Leaf)> {
        self.as_term().map_or_else(|| self.operands().iter().flat_map(Self::terms).collect(), |term| vec![term])
    }

    /// The terms that a document gains a match by, and does not lose one.
    pub(crate) fn wanted_terms(&self) -> Vec<(Option<&str>, &Leaf)> {
        self.signed_terms(true)
    }

    fn signed_terms(&self, is_wanted: bool) -> Vec<(Option<&str>, &Leaf)> {
        let below = self.operands().iter().flat_map(|own| own.signed_terms(is_wanted != matches!(self, Self::Not(_))));
        self.as_term().filter(|_| is_wanted).into_iter().chain(below).collect()
    }

    /// The field of each term, or `None` for one that names none.
    pub(crate) fn fields(&self) -> Vec<Option<&str>> {
        match (self, self.as_term()) {
            (Self::Loose(field, ..), _) => vec![field.as_deref()],
            (_, Some((field, _))) => vec![field],
            _ => self.operands().iter().flat_map(Self::fields).collect(),
        }
    }

    /// How tightly the spelling holds together: OR least, then AND, NOT, a boost, and all else.
    fn binding(&self) -> u8 {
        match self {
            Self::AtLeast(1, _) => 0,
            Self::All(operands) if !operands.is_empty() => 1,
            Self::Not(_) => 2,
            Self::Boost(..) => 3,
            Self::Exact(inner) => inner.binding(),
            _ => 4,
        }
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (before, between, after, binding) = match self {
            Self::Term(field @ Some(_), leaf @ Leaf::Text(text)) if leaf.has_case() => {
                return write!(f, "{}{}", named(field), quoted(text));
            }
            Self::Term(field @ Some(_), leaf @ Leaf::Prefix(text)) if leaf.has_case() => {
                return write!(f, "{}{}*", named(field), quoted(text));
            }
            Self::Term(field, leaf) => return write!(f, "{}{leaf}", named(field)),
            Self::AnyCase(term) => match &**term {
                Self::Term(field, Leaf::Text(text)) => return write!(f, "{}{}", named(field), escaped(text)),
                Self::Term(field, Leaf::Prefix(text)) => return write!(f, "{}{}*", named(field), escaped(text)),
                other => return other.fmt(f),
            },
            Self::Exact(inner) => return inner.fmt(f),
            Self::Loose(_, Loose::Test, typed) => return f.write_str(typed),
            Self::Loose(field, Loose::Box(kind), text) => return write!(f, "{}{}", named(field), kind.wrap(text)),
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

/// If `field` is `column` or one of its keys, what follows the column's name: nothing, or a dot and the key.
pub(crate) fn key_in<'a>(column: &str, field: &'a str) -> Option<&'a str> {
    field.strip_prefix(column).filter(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The fields that a term searches: its own `field`, or else the `defaults`.
pub(crate) fn searched_by<'a>(field: Option<&'a str>, defaults: &'a [String]) -> Vec<&'a str> {
    field.map_or_else(|| defaults.iter().map(String::as_str).collect(), |name| vec![name])
}

/// The field's name and its colon, if there is a field.
fn named(field: &Option<String>) -> String {
    let is_bare = |name: &str| name.starts_with(starts_a_name) && name.chars().all(is_in_names) && !is_reserved(name);
    field.as_ref().map_or(String::new(), |name| if is_bare(name) { name.clone() } else { quoted(name) } + ":")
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
            '-' | '_' | '@' if !spelled.is_empty() => spelled.push(letter),
            _ => spelled.extend(['\\', letter]),
        }
    }
    spelled
}
