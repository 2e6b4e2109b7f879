//! The values of one row of a table, on their way into an index.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::query::words::MAX_WORD;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Unsigned(u64),
    /// Also a time, in microseconds since 1970.
    Signed(i64),
    Float(f64),
    Text(Cow<'a, str>),
    /// A key of a map, and its value.
    Pair(Cow<'a, str>, Cow<'a, str>),
}

impl Value<'_> {
    /// The same value, without a copy of its text.
    pub(crate) fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::Pair(key, text) => Value::Pair(Cow::Borrowed(key), Cow::Borrowed(text)),
            number => number.clone(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Row<'a> {
    /// Each value with the place of its column in the schema, in the order of the columns.
    pub(crate) values: Vec<(usize, Value<'a>)>,
    /// The number that the document holds in [`BLOCK`](super::BLOCK).
    pub(crate) block: u64,
    /// The number that the document holds in [`HASH`](super::HASH).
    pub(crate) hash: u64,
    /// The [flags](crate::query::loss) of the values that the index will not hold whole, each with its column's place.
    pub(crate) flags: BTreeSet<(usize, String)>,
}

impl Row<'_> {
    /// A row whose id is NULL can match no search, and is not indexed.
    pub(crate) fn has_id(&self) -> bool {
        matches!(self.values.first(), Some((0, _)))
    }
}

/// Whether `text` has a word of which an index may hold only the start.
pub(crate) fn has_long_word(text: &str) -> bool {
    text.len() > MAX_WORD && text.split(|c: char| !c.is_alphanumeric()).any(|word| word.chars().count() > MAX_WORD)
}
