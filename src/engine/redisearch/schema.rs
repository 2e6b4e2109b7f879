//! What `FT.INFO` says of an index, and how the values of its attributes are read from a row.

use anyhow::{Context, Result, bail, ensure};
use redis::Value;
use serde_json::value::RawValue;

use super::connection::{Connection, Release};
use super::page::{Row, find, get, items, number, text};
use crate::engine::document::{Document, Role, Scalar};
use crate::engine::{RedisearchSettings, Settings};
use crate::id::IdType;

/// The name of a document's Redis key, where a field's name is expected.
pub(super) const KEY: &str = "__key";

pub(super) struct Schema {
    pub(super) is_json: bool,
    /// The number that the index gave to the last document it took.
    pub(super) last_document: Option<f64>,
    pub(super) attributes: Vec<Attribute>,
    /// Whether it was created with `NOFIELDS`, and so does not know in which TEXT field a word stands.
    pub(super) ignores_fields: bool,
}

#[derive(Clone)]
pub(super) struct Attribute {
    /// What queries call it.
    pub(super) name: String,
    /// The hash's field, or the JSON path.
    path: String,
    /// TEXT, TAG, NUMERIC and so on.
    pub(super) field_type: String,
    pub(super) is_indexed: bool,
    pub(super) is_stemmed: bool,
    pub(super) ignores_case: bool,
    separator: Option<char>,
}

/// A value that is read from each match.
pub(super) struct Column {
    pub(super) role: Role,
    /// What the request and the reply call it.
    pub(super) name: String,
    pub(super) field_type: String,
    separator: Option<char>,
    /// What to remove from the start of a key.
    prefix: String,
    is_json: bool,
    is_double: bool,
}

impl Schema {
    pub(super) fn fetch(connection: &mut Connection, index: &str) -> Result<Self> {
        let schema = connection.call(redis::cmd("FT.INFO").arg(index)).and_then(|info| Self::read(&info));
        schema.with_context(|| format!("the index `{index}`"))
    }

    fn read(info: &Value) -> Result<Self> {
        let is_building = get(info, "indexing").and_then(number).is_some_and(|flag| flag != 0.0);
        ensure!(!is_building, "it is still being built, so a search would miss documents");
        let listed = get(info, "attributes").or_else(|| get(info, "fields")).and_then(items);
        let attributes = listed.and_then(|listed| listed.iter().map(Attribute::read).collect());
        let key_type = get(info, "index_definition").and_then(|definition| text(get(definition, "key_type")?));
        let options = get(info, "index_options").and_then(items).unwrap_or_default();
        Ok(Self {
            ignores_fields: options.iter().any(|option| text(option) == Some("NOFIELDS")),
            is_json: key_type == Some("JSON"),
            last_document: get(info, "max_doc_id").and_then(number),
            attributes: attributes.context("`FT.INFO` names no fields")?,
        })
    }

    /// The attribute with this name or path, which must be of one of `field_types`.
    pub(super) fn attribute(&self, name: &str, field_types: &[&str]) -> Result<&Attribute> {
        let by_name = self.attributes.iter().find(|attribute| attribute.name == name);
        let found = by_name.or_else(|| self.attributes.iter().find(|attribute| attribute.path == name));
        let found = found.context("it is not in the index's schema")?;
        ensure!(
            field_types.contains(&found.field_type.as_str()),
            "it is {}, not {}",
            found.field_type,
            field_types.join(" or ")
        );
        Ok(found)
    }

    /// Fails unless the server can keep a search to the TEXT fields that pass `is_named`.
    pub(super) fn check_named(&self, is_named: impl Fn(&Attribute) -> bool) -> Result<()> {
        let texts =
            || self.attributes.iter().filter(|attribute| attribute.field_type == "TEXT" && attribute.is_indexed);
        ensure!(
            !self.ignores_fields || texts().all(&is_named) || !texts().any(&is_named),
            "the index was created with NOFIELDS, so it cannot search only some of its TEXT fields"
        );
        Ok(())
    }

    pub(super) fn time(&self, name: &str) -> Result<&Attribute> {
        self.attribute(name, &["NUMERIC"]).with_context(|| format!("the time field `{name}`"))
    }

    /// The id, and the sharding field if there is one.
    pub(super) fn columns(
        &self,
        settings: &Settings,
        own: &RedisearchSettings,
        release: Release,
    ) -> Result<Vec<Column>> {
        let prefix = own.key_prefix.as_deref().unwrap_or_default();
        let column = |(role, name, id_type): (Role, &str, IdType)| -> Result<Column> {
            if name == KEY {
                return Ok(Column { prefix: prefix.to_owned(), ..Column::plain(role, KEY) });
            }
            let attribute = self.attribute(name, &["TAG", "NUMERIC", "TEXT"]);
            let attribute = attribute.with_context(|| format!("the {role} `{name}`"))?;
            let is_double = attribute.field_type == "NUMERIC" && !release.is_first_generation();
            ensure!(
                !is_double || !id_type.is_time(),
                "the {role} `{name}` is NUMERIC, whose times the server may round into the next day: make it a TAG"
            );
            Ok(Column { is_double, ..self.column(role, attribute) })
        };
        settings.columns().map(column).collect()
    }

    pub(super) fn column(&self, role: Role, attribute: &Attribute) -> Column {
        // By its name, a sortable attribute would give only the first of a JSON array's values.
        let name = if self.is_json { &attribute.path } else { &attribute.name };
        let Attribute { field_type, separator, .. } = attribute.clone();
        Column { field_type, separator, is_json: self.is_json, ..Column::plain(role, name) }
    }
}

impl Attribute {
    fn read(listed: &Value) -> Option<Self> {
        let (name, path, options) = match get(listed, "identifier") {
            Some(path) => (get(listed, "attribute")?, path, None),
            // Before 2.2 the name comes first, and alone.
            None => items(listed)?.split_first().map(|(name, options)| (name, name, Some(options)))?,
        };
        let option = |key| text(options.map_or_else(|| get(listed, key), |options| find(options, key))?);
        let flags = get(listed, "flags").and_then(items).or_else(|| items(listed)).unwrap_or_default();
        let lacks = |wanted| !flags.iter().any(|flag| text(flag) == Some(wanted));
        Some(Self {
            is_indexed: lacks("NOINDEX"),
            is_stemmed: lacks("NOSTEM"),
            ignores_case: lacks("CASESENSITIVE"),
            name: text(name)?.to_owned(),
            path: text(path)?.to_owned(),
            field_type: option("type")?.to_owned(),
            separator: option("SEPARATOR").and_then(|separator| separator.chars().next()),
        })
    }
}

impl Column {
    pub(super) fn plain(role: Role, name: &str) -> Self {
        let (name, field_type, prefix) = (name.to_owned(), "key".to_owned(), String::new());
        Self { role, name, field_type, separator: None, prefix, is_json: false, is_double: false }
    }

    pub(super) fn read<'a>(&self, row: &Row<'a>, document: &mut Document<'a>) -> Result<()> {
        let value = row.key.filter(|_| self.name == KEY).or_else(|| get(row.fields, &self.name));
        let Some(value) = value.filter(|value| **value != Value::Nil) else { return Ok(()) };
        let name = &self.name;
        let value = text(value).with_context(|| format!("a value of `{name}` is not UTF-8 text"))?;
        if self.is_json && value.starts_with('[') {
            return self.read_json(value, document).with_context(|| format!("the value of `{name}`"));
        }
        let Some(value) = value.strip_prefix(&self.prefix) else {
            bail!("the key `{value:.80}` does not begin with the source's `key_prefix`");
        };
        ensure!(
            !self.is_double || value.parse::<i64>().is_ok_and(|int| int.unsigned_abs() < 1 << 53),
            "`{name}` is NUMERIC, which holds only integers below 2^53 exactly, and a match has {value:.80}: \
             make it a TAG, or take the id from `{KEY}`"
        );
        self.values(value).try_for_each(|value| document.add(self.role, Scalar::Text(value.into())))
    }

    /// Dialect 3 sends an array of what the path finds, as JSON text that has not passed through a double.
    fn read_json<'a>(&self, json: &'a str, document: &mut Document<'a>) -> Result<()> {
        match json.as_bytes().first() {
            Some(b'[') => {
                let found: Vec<&RawValue> = serde_json::from_str(json)?;
                found.into_iter().try_for_each(|item| self.read_json(item.get(), document))
            }
            Some(b'"') => {
                let value: String = serde_json::from_str(json)?;
                self.values(&value).try_for_each(|value| document.add(self.role, Scalar::Text(value.to_owned().into())))
            }
            Some(b'n') => Ok(()),
            _ => document.add(self.role, Scalar::Text(json.into())),
        }
    }

    /// A TAG holds as many values as the index sees in it.
    fn values<'a>(&self, value: &'a str) -> impl Iterator<Item = &'a str> {
        let tags = self.separator.map(|separator| value.split(separator).map(str::trim_ascii));
        let whole = tags.is_none().then_some(value);
        tags.into_iter().flatten().filter(|tag| !tag.is_empty()).chain(whole)
    }
}
