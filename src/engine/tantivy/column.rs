//! The kinds of column, and how a value's text becomes a term of each. Documents and queries both go this way.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use jiff::tz::Offset;
use jiff::{Timestamp, civil};
use serde::{Deserialize, Serialize};
use tantivy::Term;
use tantivy::schema::{self, FAST, Field, INDEXED, IndexRecordOption, STRING, Schema, TextFieldIndexing, TextOptions};
use tantivy::tokenizer::{LowerCaser, SimpleTokenizer, TextAnalyzer};
use unicode_normalization::UnicodeNormalization;

use crate::id::IdType;

pub(super) const WORDS: &str = "words";
pub(super) const MICROS: i64 = 1_000_000;

/// Runs of letters and digits, in lower case. tantivy's default would drop those of 40 bytes or more, such as hashes.
pub(super) fn words() -> TextAnalyzer {
    TextAnalyzer::builder(SimpleTokenizer::default()).filter(LowerCaser).build()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Unsigned,
    Signed,
    Float,
    /// Microseconds since 1970.
    Time,
    /// Text that matches only as a whole.
    Keyword,
    Uuid,
    Text,
}

/// A value as the index holds it.
pub(super) enum Cell {
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Text(String),
}

impl Kind {
    pub(super) fn of(id_type: IdType) -> Self {
        match id_type {
            IdType::UInt64 | IdType::UInt32 => Self::Unsigned,
            IdType::Int64 | IdType::Int32 => Self::Signed,
            IdType::Uuid => Self::Uuid,
            IdType::String => Self::Keyword,
        }
    }

    pub(super) fn id_types(self) -> Vec<IdType> {
        match self {
            Self::Unsigned => vec![IdType::UInt64, IdType::UInt32],
            Self::Signed => vec![IdType::Int64, IdType::Int32],
            Self::Uuid => vec![IdType::Uuid],
            Self::Keyword => vec![IdType::String],
            Self::Float | Self::Time | Self::Text => Vec::new(),
        }
    }

    pub(super) fn cell(self, text: &str) -> Option<Cell> {
        Some(match self {
            Self::Unsigned => Cell::Unsigned(text.parse().ok()?),
            Self::Signed => Cell::Signed(text.parse().ok()?),
            Self::Float => Cell::Float(text.parse().ok()?),
            Self::Time => Cell::Signed(time(text)?.as_microsecond()),
            Self::Uuid => Cell::Text(text.parse::<uuid::Uuid>().ok()?.to_string()),
            Self::Keyword => Cell::Text(text.to_owned()),
            // An accent that stood alone would end its word.
            Self::Text => Cell::Text(text.nfc().collect()),
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// Unix seconds, or a date with or without a time of day. Without a zone it is in UTC.
fn time(text: &str) -> Option<Timestamp> {
    if text.parse::<f64>().is_ok() {
        // As a duration, so that no digit of a fraction is lost.
        return Timestamp::from_duration(format!("{text}s").parse().ok()?).ok();
    }
    text.parse().ok().or_else(|| Offset::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Columns(pub(super) BTreeMap<String, Kind>);

#[derive(Clone, Copy)]
pub(super) struct Column<'a> {
    pub(super) name: &'a str,
    pub(super) kind: Kind,
    pub(super) field: Field,
}

impl Columns {
    /// Each column's field is its place in the order of names.
    pub(super) fn iter(&self) -> impl Iterator<Item = Column<'_>> {
        self.0.iter().zip(0..).map(|((name, &kind), place)| Column { name, kind, field: Field::from_field_id(place) })
    }

    pub(super) fn get(&self, name: &str) -> Result<Column<'_>> {
        self.iter().find(|column| column.name == name).with_context(|| {
            let known = self.0.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            format!("the index has no field `{name:.80}`; it has {known:.400}")
        })
    }

    pub(super) fn schema(&self) -> Schema {
        let positions = IndexRecordOption::WithFreqsAndPositions;
        let text = TextFieldIndexing::default().set_tokenizer(WORDS).set_index_option(positions);
        let number = || schema::NumericOptions::from(INDEXED | FAST);
        let mut schema = Schema::builder();
        for column in self.iter() {
            let name = &column.stored_name();
            match column.kind {
                Kind::Unsigned => schema.add_u64_field(name, number()),
                Kind::Signed | Kind::Time => schema.add_i64_field(name, number()),
                Kind::Float => schema.add_f64_field(name, number()),
                Kind::Keyword | Kind::Uuid => schema.add_text_field(name, STRING | FAST),
                Kind::Text => schema.add_text_field(name, TextOptions::default().set_indexing_options(text.clone())),
            };
        }
        schema.build()
    }
}

impl Column<'_> {
    /// The field's name in tantivy, which does not take every name that ClickHouse does.
    pub(super) fn stored_name(self) -> String {
        format!("f{}", self.field.field_id())
    }

    pub(super) fn term(self, text: &str) -> Result<Term> {
        let misfit = || format!("the field `{}` is of the kind {}, which `{text:.80}` is not", self.name, self.kind);
        Ok(match self.kind.cell(text).with_context(misfit)? {
            Cell::Unsigned(value) => Term::from_field_u64(self.field, value),
            Cell::Signed(value) => Term::from_field_i64(self.field, value),
            Cell::Float(value) => Term::from_field_f64(self.field, value),
            Cell::Text(text) => Term::from_field_text(self.field, &text),
        })
    }
}
