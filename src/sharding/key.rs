//! A sharding key as a tree, and as SQL.

use std::fmt;

use super::hash::Hash;
use crate::id::spelling::identifier;

/// The functions of one argument that are not hashes.
pub(super) static CONVERSIONS: [(&str, Conversion); 11] = [
    ("assumeNotNull", Conversion::NotNull),
    ("toString", Conversion::Text),
    ("toUInt32", Conversion::Cast { bytes: 4 }),
    ("toUInt64", Conversion::Cast { bytes: 8 }),
    ("reinterpretAsUInt32", Conversion::Reinterpret { bytes: 4 }),
    ("reinterpretAsUInt64", Conversion::Reinterpret { bytes: 8 }),
    ("reinterpretAsUInt128", Conversion::Reinterpret { bytes: 16 }),
    ("toDate", Conversion::Calendar(Calendar::DayNumber)),
    ("toYear", Conversion::Calendar(Calendar::Year)),
    ("toYYYYMM", Conversion::Calendar(Calendar::Month)),
    ("toYYYYMMDD", Conversion::Calendar(Calendar::Day)),
];

#[derive(Clone, Debug)]
pub(super) enum Key {
    Column(String),
    Hash(&'static Hash, Vec<Key>),
    Arithmetic(Arithmetic, Box<Key>),
    Conversion(&'static (&'static str, Conversion), Box<Key>),
}

/// A function of an integer and a constant, with that constant. A divisor is not 0, and fits 64 bits.
#[derive(Clone, Copy, Debug)]
pub(super) enum Arithmetic {
    Modulo(i128),
    IntDiv(i128),
    Jump(u32),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Conversion {
    NotNull,
    Text,
    Cast { bytes: u32 },
    Reinterpret { bytes: u32 },
    Calendar(Calendar),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Calendar {
    /// A Date, which counts the days since 1970.
    DayNumber,
    Year,
    Month,
    Day,
}

impl Key {
    /// The columns that it reads, each once, from left to right.
    pub(super) fn columns(&self) -> Vec<&str> {
        match self {
            Self::Column(name) => vec![name],
            Self::Arithmetic(_, inner) | Self::Conversion(_, inner) => inner.columns(),
            Self::Hash(_, arguments) => arguments.iter().flat_map(Self::columns).fold(Vec::new(), |mut found, name| {
                found.extend((!found.contains(&name)).then_some(name));
                found
            }),
        }
    }

    /// The key as SQL, with `value` of each column's name. It needs no parentheses to the left of a `%`.
    pub(super) fn sql(&self, value: &impl Fn(&str) -> String) -> String {
        match self {
            Self::Column(name) => value(name),
            Self::Hash(hash, arguments) => {
                format!("{}({})", hash.name, arguments.iter().map(|key| key.sql(value)).collect::<Vec<_>>().join(", "))
            }
            Self::Arithmetic(Arithmetic::Modulo(divisor), inner) => format!("{} % {divisor}", inner.sql(value)),
            Self::Arithmetic(Arithmetic::IntDiv(divisor), inner) => format!("intDiv({}, {divisor})", inner.sql(value)),
            Self::Arithmetic(Arithmetic::Jump(count), inner) => {
                format!("jumpConsistentHash({}, {count})", inner.sql(value))
            }
            Self::Conversion((name, _), inner) => format!("{name}({})", inner.sql(value)),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.sql(&|name| match is_bare(name) {
            true => name.to_owned(),
            false => identifier(name),
        }))
    }
}

pub(super) fn is_word_letter(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub(super) fn is_bare(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_word_letter)
}
