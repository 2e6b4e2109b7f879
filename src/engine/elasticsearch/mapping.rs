//! How the indexes map a source's fields. The server answers a search for an unfit field with hits that lack
//! values, and not with an error, so each field is checked here first.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::engine::Settings;
use crate::engine::document::Role;
use crate::id::IdType;

const UNMAPPED: &str = "unmapped";

/// The reply of `_field_caps`: by field, then by type.
#[derive(Deserialize)]
pub(super) struct Capabilities {
    pub(super) indices: Vec<String>,
    pub(super) fields: BTreeMap<String, BTreeMap<String, Capability>>,
}

impl Capabilities {
    pub(super) fn has_remote_index(&self) -> bool {
        self.indices.iter().any(|index| index.contains(':'))
    }

    /// Whether the field `name` lies within an object of one of these `types`.
    pub(super) fn lies_in(&self, name: &str, types: &[&str]) -> bool {
        let mut around = parents(name).filter_map(|parent| self.fields.get(parent)).flat_map(BTreeMap::keys);
        around.any(|mapped| types.contains(&mapped.as_str()))
    }
}

/// The objects around the field `name`: `a` and `a.b` for `a.b.c`.
pub(super) fn parents(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').map(|(dot, _)| &name[..dot])
}

#[derive(Deserialize)]
pub(super) struct Capability {
    pub(super) searchable: bool,
    pub(super) aggregatable: bool,
    #[serde(default)]
    pub(super) meta: BTreeMap<String, Vec<String>>,
    /// Absent if all indexes agree.
    #[serde(default)]
    indices: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Signed,
    Unsigned,
    Keyword,
    Date,
    /// `_id`, which has no doc values.
    DocumentId,
    /// The indexes disagree.
    Mixed,
}

/// A field that a search uses.
pub(super) struct Column<'a> {
    pub(super) role: Role,
    pub(super) name: &'a str,
    /// The type of its values in ClickHouse, unless it is the time field.
    pub(super) id_type: Option<IdType>,
    pub(super) form: Form,
    /// The field's types in all indexes, as the server names them.
    pub(super) types: Vec<String>,
    /// The indexes that do not map it, while others do.
    pub(super) unmapped_in: Vec<String>,
}

pub(super) struct Mapping<'a> {
    /// The fields that are read from each match. The id comes first.
    pub(super) columns: Vec<Column<'a>>,
    /// The time field, if the window tests it and it is not read.
    pub(super) window_field: Option<Column<'a>>,
    pub(super) indexes: u64,
    pub(super) has_remote_index: bool,
}

/// A field's role, its name, and the type of its values in ClickHouse.
pub(super) type Wanted<'a> = (Role, &'a str, Option<IdType>);

/// The source's id, then its sharding field, and then `time`.
pub(super) fn fields<'a>(settings: &'a Settings, time: Option<&'a str>) -> Vec<Wanted<'a>> {
    let columns = settings.columns().map(|(role, name, id_type)| (role, name, Some(id_type)));
    columns.chain(time.map(|name| (Role::Time, name, None))).collect()
}

impl<'a> Mapping<'a> {
    /// The time field is always checked, but is read only `with_time`.
    pub(super) fn new(found: &Capabilities, fields: &[Wanted<'a>], with_time: bool) -> Result<Self> {
        ensure!(!found.indices.is_empty(), "none of its shards answered");
        let (mut columns, mut window_field) = (Vec::new(), None);
        for &wanted @ (role, name, _) in fields {
            let is_read = role != Role::Time || with_time;
            let column = Column::new(found, wanted, is_read).with_context(|| format!("the {role} `{name}`"))?;
            if is_read { columns.push(column) } else { window_field = Some(column) }
        }
        let has_remote_index = found.has_remote_index();
        Ok(Self { columns, window_field, indexes: found.indices.len() as u64, has_remote_index })
    }

    /// The columns of the id.
    pub(super) fn ids(&self) -> impl Iterator<Item = &Column<'a>> {
        self.columns.iter().filter(|column| column.role.is_id())
    }

    /// The first column of the id.
    pub(super) fn id(&self) -> &Column<'a> {
        &self.columns[0]
    }
}

impl<'a> Column<'a> {
    pub(super) fn new(found: &Capabilities, (role, name, id_type): Wanted<'a>, is_read: bool) -> Result<Self> {
        let unmapped = found.fields.get(name).and_then(|types| types.get(UNMAPPED));
        let unmapped_in = unmapped.map_or(Vec::new(), |unmapped| unmapped.indices.clone());
        if name == "_id" && role != Role::Time {
            return Ok(Self { role, name, id_type, form: Form::DocumentId, types: vec![name.to_owned()], unmapped_in });
        }
        ensure!(!found.lies_in(name, &["nested"]), "it lies in a nested object, which clickwit cannot read");
        let (mut form, mut types) = (None, Vec::new());
        for (mapped, capability) in found.fields.get(name).into_iter().flatten().filter(|(key, _)| *key != UNMAPPED) {
            let this = match (role, mapped.as_str()) {
                (Role::Time, "date" | "date_nanos") => Form::Date,
                (Role::Time, _) => bail!("it is mapped as {mapped}, not as date or date_nanos"),
                (_, "date" | "date_nanos") if id_type.is_some_and(IdType::is_time) => Form::Date,
                (_, "ip") if matches!(id_type, Some(IdType::IPv4 | IdType::IPv6)) => Form::Keyword,
                (_, "long" | "integer" | "short" | "byte") => Form::Signed,
                (_, "unsigned_long") => Form::Unsigned,
                (_, "keyword" | "constant_keyword") => Form::Keyword,
                (_, "text") => bail!("it is mapped as text: name a keyword field, such as `{name}.keyword`"),
                _ => bail!("it is mapped as {mapped}, not as an integer or a keyword"),
            };
            ensure!(capability.aggregatable || !is_read, "it has no doc values: map it with `doc_values: true`");
            form = Some(if form.is_none_or(|form| form == this) { this } else { Form::Mixed });
            types.push(mapped.clone());
        }
        Ok(Self { role, name, id_type, form: form.context("it is not mapped")?, types, unmapped_in })
    }

    pub(super) fn is_doc_value(&self) -> bool {
        self.form != Form::DocumentId
    }

    pub(super) fn is_integer(&self) -> bool {
        matches!(self.form, Form::Signed | Form::Unsigned)
    }

    /// The clause that sorts by this field, if the server can.
    pub(super) fn sort(&self) -> Option<Json> {
        let options = match self.form {
            Form::Signed => json!({"unmapped_type": "long", "numeric_type": "long"}),
            Form::Unsigned => json!({"unmapped_type": "unsigned_long"}),
            Form::Keyword => json!({"unmapped_type": "keyword"}),
            Form::Date | Form::DocumentId | Form::Mixed => return None,
        };
        Some(json!({self.name: options}))
    }

    pub(super) fn id_types(&self) -> Vec<IdType> {
        use IdType::{Int32, Int64, String, UInt32, UInt64, Uuid};
        match self.form {
            Form::Signed if self.types.iter().any(|mapped| mapped == "long") => vec![Int64, UInt64, UInt32, Int32],
            Form::Signed => vec![Int32, UInt32, Int64, UInt64],
            Form::Unsigned => vec![UInt64, Int64, UInt32, Int32],
            _ => vec![String, Uuid, UInt64, Int64, UInt32, Int32],
        }
    }
}
