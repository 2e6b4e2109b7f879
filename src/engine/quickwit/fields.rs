//! The fields of an index, as a query may name them.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value as Json;

use super::mapping::Index;
use super::reply;
use super::words::SPACES;
use crate::query::loss::{FLAGS, GAP};
use crate::query::pattern::Terms;
use crate::query::{Holding, TOKENIZER};

const PRECISIONS: [(&str, i64); 4] =
    [("seconds", 1_000_000_000), ("milliseconds", 1_000_000), ("microseconds", 1000), ("nanoseconds", 1)];

pub(super) struct Fields {
    pub(super) is_old: bool,
    pub(super) defaults: Vec<String>,
    root: Mapping,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mapping {
    name: String,
    r#type: String,
    tokenizer: Option<String>,
    indexed: Json,
    fast: Json,
    fast_precision: String,
    field_mappings: Vec<Mapping>,
    mode: String,
    dynamic_mapping: Option<Box<Mapping>>,
    index_field_presence: bool,
    tokenizers: Vec<Mapping>,
    timestamp_field: Option<String>,
    tag_fields: Vec<String>,
    partition_key: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Words(Terms),
    Keyword(Terms),
    Time,
    /// Numbers, booleans, addresses and the like, whose values the server reads.
    Other,
}

pub(super) struct Field {
    /// As Quickwit spells it, with a backslash before a dot that is part of a name.
    pub(super) name: String,
    pub(super) content: Content,
    pub(super) holding: Holding,
    pub(super) is_array: bool,
    /// Whether its values may be of any type, as those of a JSON object are.
    pub(super) is_untyped: bool,
    /// Whether words end at every sign of punctuation.
    pub(super) has_plain_words: bool,
    /// Whether text must be [cut into words](super::words) before it is sent.
    pub(super) is_spaced: bool,
    pub(super) knows_presence: bool,
    /// A key of a map that clickwit filled. Its values are text, whatever they look like.
    pub(super) is_map_key: bool,
    /// The unit of a time, as Quickwit names it and in nanoseconds.
    pub(super) precision: (&'static str, i64),
}

impl Field {
    /// Whether the name can be written into a query's text as it is.
    pub(super) fn has_plain_name(&self) -> bool {
        !self.name.starts_with('-')
            && self.name.chars().all(|letter| letter.is_alphanumeric() || "_.-@".contains(letter))
    }
}

impl Fields {
    pub(super) fn of(index: &Index) -> Result<Self> {
        #[derive(Deserialize)]
        struct SearchSettings {
            #[serde(default)]
            default_search_fields: Vec<String>,
        }
        let search = index.search_settings.as_ref().map(|text| reply::parse::<SearchSettings>(text.as_bytes()));
        let defaults = search.transpose()?.map(|search| search.default_search_fields).unwrap_or_default();
        Ok(Self { is_old: index.is_old, defaults, root: reply::parse(index.doc_mapping.as_bytes())? })
    }

    pub(super) fn get(&self, name: &str) -> Result<Field> {
        if let Some(map) =
            name.strip_suffix(".*").filter(|map| self.has_readings() && self.declared().contains(&map.to_string()))
        {
            return self.get(&format!("{map}.{GAP}"));
        }
        // An index in the dynamic mode takes any field, so it cannot tell an unknown one.
        let dynamic = || self.root.dynamic_mapping.as_deref().filter(|_| self.root.mode == "dynamic");
        let found = find(&self.root, &name.replace("\\.", ".")).or_else(|| Some((dynamic()?, name.to_owned())));
        let (mapping, name) = found.with_context(|| {
            format!("the index has no field `{name:.80}`; to search for text with a colon, put it in quotes")
        })?;
        let element = mapping.r#type.trim_start_matches("array<").trim_end_matches('>');
        let tokenizer = mapping.tokenizer.as_deref().unwrap_or("raw");
        let is_spaced = tokenizer == SPACES && self.has_flags();
        let tokenizer = if is_spaced { TOKENIZER } else { tokenizer };
        let content = match (element, tokenizer) {
            ("datetime", _) => Content::Time,
            _ if !matches!(element, "text" | "json" | "concatenate" | "") => Content::Other,
            (_, "raw") => Content::Keyword(Terms::Whole),
            (_, "lowercase" | "raw_lowercase") => Content::Keyword(Terms::Unknown),
            (_, "default") => Content::Words(Terms::Lowercased),
            (_, TOKENIZER) => Content::Words(Terms::Folded),
            _ => Content::Words(Terms::Unknown),
        };
        let is_map_key =
            element == "json" && (self.has_flags() || self.root.tokenizers.iter().any(|own| own.name == TOKENIZER));
        let holding = match (content, element) {
            (_, "json") if self.declared().contains(&name.replace("\\.", ".")) => Holding::Map,
            (Content::Words(_), _) => Holding::Words,
            (Content::Keyword(_), _) => Holding::Keyword,
            (Content::Time, _) => Holding::Time,
            (_, "u64" | "i64") => Holding::integer(64, element == "i64"),
            (_, "f64") => Holding::Float,
            (_, "ip") => Holding::Address,
            (_, "bool") => Holding::Boolean,
            _ => Holding::Other,
        };
        Ok(Field {
            name,
            content,
            holding,
            is_array: mapping.r#type.starts_with("array<"),
            is_untyped: matches!(element, "json" | "") && !is_map_key,
            has_plain_words: matches!(tokenizer, "default" | TOKENIZER),
            is_spaced,
            knows_presence: self.root.index_field_presence || mapping.fast == true || mapping.fast.is_object(),
            is_map_key,
            precision: PRECISIONS
                .into_iter()
                .find(|(unit, _)| *unit == mapping.fast_precision)
                .unwrap_or(PRECISIONS[0]),
        })
    }

    /// The fields that the index maps and indexes.
    pub(super) fn declared(&self) -> Vec<String> {
        fn within(object: &Mapping) -> Vec<String> {
            let each = object.field_mappings.iter().filter(|field| field.indexed != false).flat_map(|field| {
                match &*field.r#type {
                    "object" => within(field).into_iter().map(|inner| format!("{}.{inner}", field.name)).collect(),
                    _ => vec![field.name.clone()],
                }
            });
            each.collect()
        }
        within(&self.root)
    }

    /// Whether `clickwit follow` marks the rows that the index does not hold whole.
    pub(super) fn has_flags(&self) -> bool {
        self.root.field_mappings.iter().any(|field| field.name == FLAGS)
    }

    pub(super) fn has_spaced_text(&self) -> bool {
        self.has_flags() && self.root.field_mappings.iter().any(|field| field.tokenizer.as_deref() == Some(SPACES))
    }

    /// Whether the follower sends it [more than the written text](crate::engine::writer::texts).
    pub(super) fn has_readings(&self) -> bool {
        let is_list = |field: &Mapping| field.tokenizer.as_deref() == Some(SPACES) && field.r#type == "array<text>";
        self.has_flags() && self.root.field_mappings.iter().any(is_list)
    }

    /// The fields whose values each split may list as its tags. Those of the `partition_key` are among them.
    pub(super) fn tags(&self) -> impl Iterator<Item = &str> {
        let in_key = self.root.partition_key.iter().flat_map(|key| key.split(['(', ')', ',', ' ']));
        self.root
            .tag_fields
            .iter()
            .map(String::as_str)
            .chain(in_key.filter(|name| self.get(name).is_ok() && !name.is_empty()))
    }

    pub(super) fn timestamp(&self) -> Option<Field> {
        self.get(self.root.timestamp_field.as_ref()?).ok()
    }
}

/// The mapping that holds the field `name` of `object`, and the field's name as Quickwit spells it.
fn find<'a>(object: &'a Mapping, name: &str) -> Option<(&'a Mapping, String)> {
    object.field_mappings.iter().find_map(|field| {
        let (rest, spelled) = (name.strip_prefix(&field.name)?, field.name.replace('.', "\\."));
        match (&*field.r#type, rest.strip_prefix('.')) {
            ("object", inner) => find(field, inner?).map(|(found, inner)| (found, format!("{spelled}.{inner}"))),
            ("json" | "array<json>", Some(_)) => Some((field, spelled + rest)),
            _ => rest.is_empty().then_some((field, spelled)),
        }
    })
}
