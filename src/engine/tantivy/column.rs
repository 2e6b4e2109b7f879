//! The columns of an embedded index, and how a value's text becomes a term, in documents and in queries alike.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tantivy::Term;
use tantivy::schema::{self, FAST, Field, IndexRecordOption, Schema, TextFieldIndexing, TextOptions};
use tantivy::tokenizer::{MAX_TOKEN_LEN, TokenizerManager};
use unicode_normalization::UnicodeNormalization;

use super::analysis::Analyzer;
use super::tokenizer::value_term;
use crate::query::Analysis;
use crate::query::loss::FLAGS;
use crate::query::words::MAX_WORD;
use crate::schema::{Kind, NANOS, has_long_word};

pub(super) const MICROS: i64 = 1_000_000;

/// A value as the index holds it.
pub(super) enum Cell {
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Text(String),
}

impl Cell {
    /// `None` if `text` is no value of this kind.
    pub(super) fn parse(kind: Kind, text: &str) -> Option<Self> {
        Some(match kind {
            Kind::Unsigned => Self::Unsigned(text.parse().ok()?),
            Kind::Signed => Self::Signed(text.parse().ok()?),
            Kind::Float => Self::Float(text.parse().ok()?),
            Kind::Time => Self::Signed(crate::query::time(text).ok()?.as_microsecond()),
            Kind::Uuid => Self::Text(text.parse::<uuid::Uuid>().ok()?.to_string()),
            Kind::Keyword | Kind::Text | Kind::Map => Self::Text(text.to_owned()),
        })
    }
}

/// `text` with only the start of each word that is too long for a term, which tantivy would drop altogether.
fn without_long_words(text: String) -> String {
    if !has_long_word(&text) {
        return text;
    }
    let shorten = |run: &str| match run.trim_end_matches(|c: char| !c.is_alphanumeric()).to_lowercase().len() {
        ..=MAX_TOKEN_LEN => run.to_owned(),
        _ => run.chars().take(MAX_WORD).chain([' ']).collect(),
    };
    text.split_inclusive(|letter: char| !letter.is_alphanumeric()).map(shorten).collect()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Columns {
    #[serde(rename = "columns")]
    kinds: BTreeMap<String, Kind>,
    /// For the text columns that are not cut into words as in format 1.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    analyzers: BTreeMap<String, Analyzer>,
}

#[derive(Clone, Copy)]
pub(super) struct Column<'a> {
    pub(super) name: &'a str,
    pub(super) kind: Kind,
    pub(super) field: Field,
    pub(super) analyzer: Analyzer,
    /// Set if this is not a whole field, but what stands under one key of a map or of a JSON text. A key that
    /// ends with `*` stands for all that begin so.
    pub(super) key: Option<&'a str>,
}

impl Columns {
    /// A text column without an analysis is cut into words as in format 1.
    pub(super) fn new(columns: impl IntoIterator<Item = (String, Kind, Option<Analysis>)>) -> Self {
        let mut all = Self::default();
        for (name, mut kind, analysis) in columns {
            match analysis.filter(|_| kind == Kind::Text).map(Analyzer::of) {
                Some(Some(analyzer)) => drop(all.analyzers.insert(name.clone(), analyzer)),
                Some(None) => kind = Kind::Keyword,
                None => {}
            }
            all.kinds.insert(name, kind);
        }
        all
    }

    /// Whether `other` has the same columns, even if it is of a release that cuts their text in another way.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.kinds == other.kinds
            && self.iter().zip(other.iter()).all(|(a, b)| a.analyzer.analysis() == b.analyzer.analysis())
    }

    /// Each column's field is its place in the order of names.
    pub(super) fn iter(&self) -> impl Iterator<Item = Column<'_>> {
        self.kinds.iter().zip(0..).map(|((name, &kind), place)| Column {
            name,
            kind,
            field: Field::from_field_id(place),
            analyzer: self.analyzers.get(name).copied().unwrap_or_default(),
            key: None,
        })
    }

    /// The column of this name, or for `map.key` that key of the map or of the text.
    pub(super) fn find<'a>(&'a self, name: &'a str) -> Option<Column<'a>> {
        let under_key = |outer: Column<'a>| {
            let key = name.strip_prefix(outer.name)?.strip_prefix('.')?;
            let kind = if outer.kind == Kind::Map { Kind::Keyword } else { Kind::Text };
            Some(Column { name, kind, key: Some(key), ..outer })
        };
        let with_keys = self.iter().filter(|column| column.kind == Kind::Map || column.analyzer.knows_keys());
        self.iter().find(|column| column.name == name).or_else(|| with_keys.filter_map(under_key).last())
    }

    /// The same, if a term can search it.
    pub(super) fn get<'a>(&'a self, name: &'a str) -> Result<Column<'a>> {
        let column = self.find(name);
        ensure!(
            column.is_none_or(|own| own.kind != Kind::Map),
            "the field `{name}` is a map: name a key, as in `{name}.key`, or all, as in `{name}.*`"
        );
        column.with_context(|| {
            let known = self
                .kinds
                .keys()
                .map(String::as_str)
                .filter(|name| ![FLAGS, NANOS].contains(name))
                .collect::<Vec<_>>()
                .join(", ");
            format!("the index has no field `{name:.80}`; it has {known:.400}")
        })
    }

    /// tantivy's schema for these columns, to which more fields may be added. A change needs a new `file::SCHEMA`.
    pub(super) fn schema(&self) -> schema::SchemaBuilder {
        // A number is tested in its column, and only the length of a text counts for a score.
        let number = || schema::NumericOptions::from(FAST);
        let whole = TextFieldIndexing::default().set_tokenizer("raw").set_fieldnorms(false);
        let keyword = || TextOptions::default().set_indexing_options(whole.clone());
        let mut schema = Schema::builder();
        for column in self.iter() {
            let name = &column.stored_name();
            match column.kind {
                Kind::Unsigned => schema.add_u64_field(name, number()),
                Kind::Signed | Kind::Time => schema.add_i64_field(name, number()),
                Kind::Float => schema.add_f64_field(name, number()),
                Kind::Keyword | Kind::Uuid => schema.add_text_field(name, keyword() | FAST),
                Kind::Map => schema.add_text_field(name, keyword()),
                Kind::Text => {
                    let words = TextFieldIndexing::default().set_tokenizer(&column.analyzer.name());
                    let words = words.set_index_option(IndexRecordOption::WithFreqsAndPositions);
                    schema.add_text_field(name, TextOptions::default().set_indexing_options(words))
                }
            };
        }
        schema
    }

    /// Tells an index that is to be written how to cut each column's text.
    pub(super) fn register_analyzers(&self, tokenizers: &TokenizerManager) {
        self.iter().for_each(|column| tokenizers.register(&column.analyzer.name(), column.analyzer.build()));
    }
}

impl Column<'_> {
    /// The field's name in tantivy, which does not take every name that ClickHouse does.
    pub(super) fn stored_name(self) -> String {
        format!("f{}", self.field.field_id())
    }

    /// What each term for a whole value of this column begins with.
    pub(super) fn prefix(self) -> String {
        match (self.key, self.kind) {
            (key, Kind::Text) => value_term(key.unwrap_or_default(), ""),
            (None, _) => String::new(),
            (Some(key), _) => format!("{key}\0"),
        }
    }

    /// If the key stands for many, what their terms begin with.
    pub(super) fn prefix_of_keys(self) -> Option<String> {
        self.name.ends_with(".*").then(|| self.prefix().strip_suffix("*\0").map(str::to_owned))?
    }

    /// What a document holds for `text`.
    pub(super) fn cell(self, text: &str) -> Option<Cell> {
        match (self.kind, self.analyzer) {
            // An accent that stood alone would end its word.
            (Kind::Text, Analyzer::Simple) => Some(Cell::Text(without_long_words(text.nfc().collect()))),
            (kind, _) => Cell::parse(kind, text),
        }
    }

    pub(super) fn term(self, text: &str) -> Result<Term> {
        let misfit = || format!("the field `{}` is of the kind {}, which `{text:.80}` is not", self.name, self.kind);
        Ok(match self.cell(text).with_context(misfit)? {
            Cell::Unsigned(value) => Term::from_field_u64(self.field, value),
            Cell::Signed(value) => Term::from_field_i64(self.field, value),
            Cell::Float(value) => Term::from_field_f64(self.field, value),
            Cell::Text(text) => Term::from_field_text(self.field, &(self.prefix() + &text)),
        })
    }
}
