//! An index's metadata: its release, its fields, and what each field can deliver.
//!
//! Quickwit answers a search for an unfit field with no ids or a dropped connection, so fields are judged here first.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;
use twox_hash::XxHash3_64;

use super::reply;
use crate::engine::Field;
use crate::id::IdType;

pub(super) struct Index {
    pub(super) name: String,
    /// Whether the server is older than 0.9: it has the stream, and no ranges over text.
    pub(super) is_old: bool,
    pub(super) timestamp_field: Option<String>,
    /// A hash of everything other than the splits on which an answer depends.
    pub(super) identity: u64,
    /// This and the next are the sections of the index's configuration with those names, as JSON.
    pub(super) doc_mapping: String,
    pub(super) search_settings: Option<String>,
    columns: Vec<Column>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FieldType {
    Unsigned,
    Signed,
    Text,
    Time,
    Ip,
    Other,
}

#[derive(PartialEq)]
pub(super) struct Column {
    /// As a query spells it.
    pub(super) name: String,
    /// The keys that lead to it in a document.
    pub(super) path: Vec<String>,
    /// Its type in Quickwit's words.
    pub(super) mapping: String,
    pub(super) field_type: FieldType,
    pub(super) is_array: bool,
    pub(super) stored: bool,
    pub(super) has_nanoseconds: bool,
    pub(super) is_stored_as_rfc3339: bool,
    fast: bool,
    pub(super) is_lowercased: bool,
}

#[derive(Deserialize)]
struct Metadata<'a> {
    /// The version of the metadata's format, which is also the server's release.
    version: String,
    index_uid: String,
    #[serde(borrow)]
    index_config: Config<'a>,
}

#[derive(Deserialize)]
struct Config<'a> {
    index_id: String,
    #[serde(borrow)]
    doc_mapping: &'a RawValue,
    search_settings: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mapping {
    name: String,
    r#type: String,
    fast: serde_json::Value,
    stored: bool,
    fast_precision: String,
    output_format: String,
    field_mappings: Vec<Mapping>,
    timestamp_field: Option<String>,
}

impl Index {
    pub(super) fn read_all(body: &[u8]) -> Result<Vec<Self>> {
        let read = |Metadata { version, index_uid, index_config: config }| {
            let (mapping, search) = (config.doc_mapping.get(), config.search_settings.map_or("", RawValue::get));
            let root: Mapping = reply::parse(mapping.as_bytes())?;
            Ok(Self {
                name: config.index_id,
                is_old: matches!(&*version, "0.7" | "0.8"),
                identity: XxHash3_64::oneshot([&index_uid, mapping, search].concat().as_bytes()),
                doc_mapping: mapping.to_owned(),
                search_settings: config.search_settings.map(|_| search.to_owned()),
                columns: columns(&root, &[]),
                timestamp_field: root.timestamp_field,
            })
        };
        reply::parse::<Vec<Metadata>>(body)?.into_iter().map(read).collect()
    }

    /// The fast field `name`, which the source's key `setting` names.
    pub(super) fn column(&self, name: &str, setting: &str) -> Result<&Column> {
        let found = self.columns.iter().find(|column| column.name == name);
        let index = &self.name;
        let column = found.with_context(|| format!("the index `{index}` maps no field `{name}` (`{setting}`)"))?;
        ensure!(column.fast, "the field `{name}` (`{setting}`) needs `fast: true` in the index `{index}`");
        Ok(column)
    }

    pub(super) fn ids(&self, name: &str, setting: &str) -> Result<&Column> {
        let column = self.column(name, setting)?;
        let mapping = &column.mapping;
        ensure!(!column.id_types().is_empty(), "the field `{name}` (`{setting}`) is {mapping}, not u64, i64 or text");
        Ok(column)
    }

    /// The last column of `field`, by whose ranges a large answer is divided. All its columns must fit their types.
    pub(super) fn ids_of_type(&self, field: &Field, setting: &str) -> Result<&Column> {
        let columns = field.columns().map(|(name, id_type)| self.column_of_type(name, id_type, setting));
        Ok(columns.collect::<Result<Vec<_>>>()?.pop().expect("a field has a column"))
    }

    pub(super) fn column_of_type(&self, name: &str, id_type: IdType, setting: &str) -> Result<&Column> {
        let time = self.column(name, setting).ok().filter(|column| column.field_type == FieldType::Time);
        let column = time.filter(|_| id_type.is_time()).map_or_else(|| self.ids(name, setting), Ok)?;
        let fits = match column.field_type {
            FieldType::Ip => matches!(id_type, IdType::IPv4 | IdType::IPv6),
            FieldType::Text => true,
            _ => !matches!(id_type, IdType::Uuid | IdType::IPv6),
        };
        ensure!(fits, "the field `{name}` (`{setting}`) is {}, which holds no {id_type}", column.mapping);
        ensure!(
            !id_type.is_text() || !column.is_lowercased,
            "Quickwit lowercases the field `{name}` (`{setting}`): it needs `fast: {{ normalizer: raw }}`"
        );
        Ok(column)
    }

    /// The field that windows test: `chosen`, or else the index's own.
    pub(super) fn times(&self, chosen: Option<&str>) -> Result<&Column> {
        let name = chosen.or(self.timestamp_field.as_deref()).with_context(|| {
            format!("`since` and `until` need `time_field`, since the index `{}` has no timestamp field", self.name)
        })?;
        let column = self.column(name, "time_field")?;
        ensure!(column.mapping == "datetime", "the field `{name}` (`time_field`) is {}, not datetime", column.mapping);
        Ok(column)
    }
}

fn columns(object: &Mapping, parents: &[String]) -> Vec<Column> {
    let within = |field: &Mapping| {
        let path = [parents, std::slice::from_ref(&field.name)].concat();
        let element = field.r#type.strip_prefix("array<").and_then(|rest| rest.strip_suffix('>'));
        let field_type = match element.unwrap_or(&field.r#type) {
            "object" => return columns(field, &path),
            "u64" => FieldType::Unsigned,
            "i64" => FieldType::Signed,
            "text" => FieldType::Text,
            "datetime" => FieldType::Time,
            "ip" => FieldType::Ip,
            _ => FieldType::Other,
        };
        vec![Column {
            name: path.iter().map(|key| key.replace('.', "\\.")).collect::<Vec<_>>().join("."),
            path,
            mapping: field.r#type.clone(),
            field_type,
            is_array: element.is_some(),
            stored: field.stored,
            has_nanoseconds: field.fast_precision == "nanoseconds",
            is_stored_as_rfc3339: field.stored && field.output_format == "rfc3339",
            fast: field.fast == true || field.fast.is_object(),
            is_lowercased: field.fast["normalizer"] == "lowercase",
        }]
    };
    object.field_mappings.iter().flat_map(within).collect()
}

impl Column {
    pub(super) fn id_types(&self) -> Vec<IdType> {
        match self.field_type {
            FieldType::Unsigned => vec![IdType::UInt64, IdType::UInt32],
            FieldType::Signed => vec![IdType::Int64, IdType::Int32],
            FieldType::Text if self.is_lowercased => vec![IdType::Uuid],
            FieldType::Text => vec![IdType::String, IdType::Uuid],
            FieldType::Ip => vec![IdType::String],
            FieldType::Time | FieldType::Other => Vec::new(),
        }
    }

    /// Whether a value of `id_type` can be so long that the fast field leaves it out.
    pub(super) fn may_omit(&self, id_type: IdType) -> bool {
        self.field_type == FieldType::Text && id_type.longest_spelling().is_none_or(|longest| longest >= 255)
    }

    /// Whether the name can be written into a query's text as it is.
    pub(super) fn has_plain_name(&self) -> bool {
        !self.name.starts_with('-') && !self.name.contains('\\')
    }

    pub(super) fn is_integer(&self) -> bool {
        matches!(self.field_type, FieldType::Unsigned | FieldType::Signed)
    }
}
